"""Reader of the separate label file specified by `dataset.labels`."""

import csv
from pathlib import Path

import pyarrow as pa

from klrbench.data.formats.arrays import convert_labels, load_arrays
from klrbench.data.formats.text import get_format_suffix, open_file
from klrbench.data.raw_table import Dialect
from klrbench.errors import InputError


def read_label_file(path: Path, row_count: int, dialect: Dialect) -> pa.Array:
    """Return `row_count` labels from a .npy file, or from text with one label per line.

    If a text file has `row_count + 1` lines and the first is unique, it is skipped as a header.
    """
    if not path.is_file():
        raise InputError(f"dataset.labels: no such file in {path.resolve().parent}")
    if path.suffix.lower() == ".npy":
        return pa.array(convert_labels(load_arrays(path)["X"], "dataset.labels", (row_count,)))
    try:
        with open_file(path, dialect) as file:
            labels = file.read().rstrip("\n").split("\n")
        if get_format_suffix(path) == ".csv":
            labels = [",".join(cells) for cells in csv.reader(labels)]
    except (UnicodeError, OSError, EOFError, csv.Error) as error:
        raise InputError(f"expected a .npy file or {dialect.encoding} text: {error}") from error
    if len(labels) == row_count + 1 and labels[0] not in labels[1:]:
        labels = labels[1:]
    if len(labels) != row_count:
        raise InputError(
            f"dataset.labels: expected {row_count} labels, one per row, got {len(labels)}"
        )
    return pa.array(labels)
