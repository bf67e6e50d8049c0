"""Reading of the transition matrix that `--transition` specifies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.candidates import resolve_class_names
from klrbench.data.columns import cast_to_text, normalize_text
from klrbench.data.files import read_table
from klrbench.data.inference.numbers import infer_unit, read_numbers
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError, format_list


def read_transition(
    path: Path, known_classes: Sequence[str], dialect: Dialect
) -> tuple[FloatArray, tuple[str, ...]]:
    """Return the matrix at `path` as [true class, ruled-out class], and its classes.

    An optional header names the ruled-out classes, and an optional first column the true classes.
    If only one is present, it gives the order of both. The result is in the order of
    `known_classes`, followed by any other classes that the file names.
    """
    dialect = replace(dialect, delimiter=None, header=False)
    raw_table = read_table(path, (), dialect)
    row_count, column_count = raw_table.table.num_rows, len(raw_table.names)
    if min(row_count, column_count) < len(known_classes) or abs(row_count - column_count) > 1:
        raise InputError(
            f"expected a transition matrix with one row and column per class "
            f"({len(known_classes)} classes: {format_list(known_classes)}), "
            f"got shape ({row_count}, {column_count})"
        )
    has_both_names = row_count == column_count > len(known_classes)
    first_index = int(has_both_names or column_count > row_count)
    row_names = column_names = None
    if has_both_names or row_count > column_count:
        raw_table = read_table(path, (), replace(dialect, header=True))
        column_names = _resolve_axis_labels(raw_table.names[first_index:], known_classes)
    if first_index:
        names = cast_to_text(raw_table.table.column(0)).to_pylist()
        row_names = _resolve_axis_labels(names, column_names or known_classes)
    file_classes = row_names or column_names or known_classes
    classes = tuple(dict.fromkeys([*known_classes, *file_classes]))
    rows, columns = (
        [(order or file_classes).index(name) for name in classes]
        for order in (row_names, column_names)
    )
    values = [
        _read_probability_column(raw_table, index) for index in range(first_index, column_count)
    ]
    return np.column_stack(values)[np.ix_(rows, columns)], classes


def _resolve_axis_labels(
    names: Sequence[str | None], known_classes: Sequence[str]
) -> tuple[str, ...]:
    return resolve_class_names([normalize_text(name or "") for name in names], known_classes)


def _read_probability_column(raw_table: RawTable, index: int) -> FloatArray:
    unit = infer_unit(raw_table, index)
    values = read_numbers(raw_table, index, unit)
    if (is_missing := np.isnan(values)).any():
        location = raw_table.format_location(int(is_missing.argmax()), index)
        raise InputError(f"{location}: missing transition probability; expected a value in [0, 1]")
    return values
