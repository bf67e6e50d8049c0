"""Reader of the LIBSVM format: a label, followed by index:value per non-zero feature."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from klrbench.data.formats.arrays import check_matrix_size, convert_matrix_to_table
from klrbench.data.formats.text import open_file
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError


def is_libsvm(head_lines: list[str]) -> bool:
    """Return whether `head_lines` start with a numeric label, followed by index:value pairs."""
    rows = [tokens for line in head_lines if (tokens := line.partition("#")[0].split())]
    pairs = [token for tokens in rows for token in tokens[1:3]]
    return (
        bool(pairs)
        and all(re.fullmatch(r"[+-]?[\d.]+([eE][+-]?\d+)?", tokens[0]) for tokens in rows)
        and all(re.fullmatch(r"(\d+|qid):[^:,;]+", pair) for pair in pairs)
    )


def read_libsvm(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield `path` as a table with columns named by index, zero-filling absent `known_names`."""
    from sklearn.datasets import load_svmlight_file

    with open_file(path, dialect) as file:
        content = io.BytesIO(file.read().encode())
    try:
        X, labels = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"not a readable LIBSVM file: {error}") from error
    width = max([X.shape[1], *(int(name) + 1 for name in known_names if name.isdecimal())])
    check_matrix_size((X.shape[0], width))
    X.resize(X.shape[0], width)
    first_index = 0 if "0" in known_names or 0 in X.indices else 1
    X = X[:, first_index:].toarray()
    yield convert_matrix_to_table(X, labels, "class", dialect, first_index)
