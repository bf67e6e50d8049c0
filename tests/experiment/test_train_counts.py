from pathlib import Path

import pytest

from klrbench.errors import InputError
from klrbench.experiment.train_counts import load_train_counts


def load_counts_from_text(text, name="counts.csv", classes=("ant", "bee", "cat")):
    Path(name).write_text(text)
    return load_train_counts(name, classes, Path()).tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("counts.txt", "500\n120\n15\n"),
        ("counts.txt", "5.000e+02 1.200e+02 1.500e+01"),
        ("counts.json", "[500, 120, 15]"),
        ("counts.csv", "count\n500\n120\n15\n"),
        ("counts.csv", "class,count\ncat,15\nant,500\nbee,120\n"),
    ],
)
def test_counts_are_read_in_class_order(name, text):
    assert load_counts_from_text(text, name) == [500, 120, 15]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,0.3,0.2", "one integer from 1"),
        ("500,120", "got 2 counts, but the dataset has 3 classes"),
        ("", "got 0 counts"),
        ("class,count\nant,5\nbee,4\n", "class 'cat' has no count"),
        ("class,count\nant,5\nbee,4\ncow,3\n", "unknown class 'cow'"),
    ],
)
def test_invalid_counts_file_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        load_counts_from_text(text)
