"""Write WordNet's noun definitions, labelled by their category, as the input of examples/embed.py.

Usage: python wordnet_glosses.py /usr/share/wordnet/data.noun wordnet.csv
"""

import csv
import random
import sys
from pathlib import Path

ROWS_PER_CLASS = 600
# The lexicographer files of WordNet 3.0 that have at least 2500 nouns, by file number.
CATEGORIES = {
    **{"04": "act", "05": "animal", "06": "artifact", "07": "attribute", "09": "cognition"},
    **{"10": "communication", "13": "food", "14": "group", "15": "location", "18": "person"},
    **{"20": "plant", "26": "state", "27": "substance"},
}


def write_glosses(noun_path, output_path):
    glosses, rng = {name: set() for name in CATEGORIES.values()}, random.Random(0)
    for line in Path(noun_path).read_text("utf-8").splitlines():
        # The licence's lines are indented, and usage examples follow a definition in quotes.
        if not line.startswith(" ") and (name := CATEGORIES.get(line.split()[1])):
            glosses[name].add(line.split(" | ", 1)[1].split('; "')[0].strip())
    rows = [
        (text, name)
        for name, texts in glosses.items()
        for text in rng.sample(sorted(texts), ROWS_PER_CLASS)
    ]
    rng.shuffle(rows)
    with Path(output_path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


if __name__ == "__main__":
    write_glosses(*sys.argv[1:])
