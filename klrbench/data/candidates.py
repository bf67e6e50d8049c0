"""Reading of complementary labels: a 0/1 candidate matrix, or a column of ruled-out classes."""

import re
from collections.abc import Sequence

import numpy as np

from klrbench.compute.arrays import BoolArray
from klrbench.data.columns import (
    NUMBER_PATTERN,
    factorize_column,
    find_name_indices,
    normalize_text,
    sort_naturally,
)
from klrbench.data.raw_table import RawTable
from klrbench.errors import InputError, format_list, suggest_match


def _parse_indicator(value: str) -> float | None:
    """Parse `value` as a number or a boolean literal. Return None if it is neither."""
    if re.match(NUMBER_PATTERN, value):
        return float(value)
    return {"false": 0, "true": 1}.get(value.lower())


def read_candidate_matrix(
    raw_table: RawTable, row_count: int, known_classes: Sequence[str]
) -> tuple[BoolArray, tuple[str, ...]]:
    """Return the candidate matrix and the header's class names, a superset of `known_classes`."""
    if raw_table.table.num_rows != row_count:
        raise InputError(
            f"the candidate matrix has {raw_table.table.num_rows} rows excluding its header, "
            f"but the dataset has {row_count} rows"
        )
    # An unnamed column is a saved index.
    indices = [index for index, name in enumerate(raw_table.names) if name]
    header = [normalize_text(raw_table.names[index]) for index in indices]
    classes = resolve_class_names(header, known_classes)
    candidates = np.empty((row_count, len(classes)), bool)
    for class_index, index in enumerate(indices):
        codes, values = factorize_column(raw_table.table.column(index), missing_markers=())
        indicators = [_parse_indicator(value) for value in values]
        for code, indicator in enumerate(indicators):
            if indicator not in (0, 1):
                location = raw_table.format_location(int((codes == code).argmax()), index)
                raise InputError(f"{location}: expected 0 or 1, got {values[code]!r}")
        candidates[:, class_index] = np.array(indicators, bool)[codes]
    return candidates, classes


def resolve_class_names(header: list[str], known_classes: Sequence[str]) -> tuple[str, ...]:
    """Return the names in `header`, without their common prefix if that matches more classes."""
    if len(set(header)) < max(2, len(header)):
        raise InputError(f"expected at least two unique class names, got {format_list(header)}")

    def count_matches(names: list[str]) -> int:
        return sum(bool(find_name_indices(names, name)) for name in known_classes)

    # The prefix is the "c" of "c1", or the "is_" of "is_cat".
    prefix = re.split(r"(?<=[_ .])|(?=\d)", header[0], maxsplit=1)[0]
    is_common = all(name.startswith(prefix) for name in header)
    stems = [name.removeprefix(prefix) for name in header] if is_common else header
    names = list(max(header, stems, key=count_matches))
    for name in known_classes:
        indices = find_name_indices(names, name)
        if len(indices) != 1 or names[indices[0]] in set(known_classes) - {name}:
            raise InputError(f"no column for the class {name!r}; {suggest_match(name, header)}")
        names[indices[0]] = name
    return tuple(names)


def read_ruled_out_lists(
    raw_table: RawTable, index: int, known_classes: Sequence[str]
) -> tuple[BoolArray, tuple[str, ...]]:
    """Return the candidate sets and the classes, from column `index` of ruled-out classes.

    If `known_classes` is empty, the classes are the distinct names in the column.
    """
    codes, values = factorize_column(raw_table.table.column(index), missing_markers=())
    lists = [[value] if value in known_classes else _split_class_list(value) for value in values]
    classes = tuple(known_classes) or sort_naturally({name for names in lists for name in names})
    if len(classes) < 2:
        raise InputError(
            f"ruled_out column {raw_table.names[index]!r} has fewer than two classes: {classes}"
        )
    class_indices = {name: class_index for class_index, name in enumerate(classes)}
    candidates = np.ones((len(values), len(classes)), bool)
    for code, names in enumerate(lists):
        for name in names:
            if name not in class_indices:
                location = raw_table.format_location(int((codes == code).argmax()), index)
                hint = suggest_match(name, classes)
                raise InputError(f"{location}: unknown class {name!r}; {hint}")
            candidates[code, class_indices[name]] = False
    return candidates[codes], classes


def _split_class_list(value: str) -> list[str]:
    """Split `value` at semicolons, commas or pipes. The `repr` of a list or set is accepted."""
    names = (name.strip(" '\"") for name in re.split("[;,|]", value.strip("[]{}")))
    return [name for name in names if name]
