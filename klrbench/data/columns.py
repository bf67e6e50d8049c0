"""Conversion of Arrow columns to text, category codes, group ids and labels."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klrbench.compute.arrays import IntArray
from klrbench.errors import InputError

NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
BLANK_MARKERS = ("", "?")
# Lower-case strings that denote a missing value.
MISSING_MARKERS = (*BLANK_MARKERS, "na", "n/a", "#n/a", "nan", "null", "none")
# float64 represents all integers below this exactly.
MAX_EXACT_INTEGER = 2**53


def normalize_text(text: str) -> str:
    """Collapse the whitespace of `text` and apply Unicode NFC normalization."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def fold_case(text: str) -> str:
    """Return `text` normalized and case-folded, for case-insensitive comparison."""
    return normalize_text(text).casefold()


def find_name_indices(names: Sequence[str], name: str) -> list[int]:
    """Return the indices of `name` in `names`, ignoring case if none matches exactly."""
    exact = [index for index, other in enumerate(names) if other == name]
    return exact or [i for i, other in enumerate(names) if fold_case(other) == fold_case(name)]


def cast_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as stripped strings, with "" for nulls and NaN."""
    return pc.fill_null(pc.utf8_trim_whitespace(_cast_to_string(column)), "")


def _cast_to_string(column: pa.ChunkedArray) -> pa.ChunkedArray:
    string_type = pa.large_string()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        column = pc.if_else(pc.is_nan(column), None, column)
        # Arrow writes large integral floats, such as a workbook's ids, in scientific notation.
        is_exact = pc.less(pc.abs(column), float(MAX_EXACT_INTEGER))
        is_integer = pc.and_(is_exact, pc.equal(pc.floor(column), column))
        integers = pc.if_else(is_integer, column, None).cast(pa.int64(), safe=False)
        return pc.coalesce(integers.cast(string_type), column.cast(string_type))
    if not isinstance(column.type, pa.BaseExtensionType):
        try:
            return column.cast(string_type)
        except pa.ArrowException:
            pass
    # Arrow cannot format UUIDs, binary values, lists or records.
    strings = [
        value.hex() if isinstance(value, bytes) else None if value is None else str(value)
        for value in column.to_pylist()
    ]
    return pa.chunked_array([strings], string_type)


def cast_to_nullable_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as stripped strings, with `MISSING_MARKERS` replaced by null."""
    text = cast_to_text(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING_MARKERS)), None, text)


def factorize_column(
    column: pa.ChunkedArray, missing_markers: Iterable[str] = BLANK_MARKERS
) -> tuple[IntArray, tuple[str, ...]]:
    """Return each row's code and the sorted distinct strings. A missing value has the code -1."""
    encoded = cast_to_text(column).combine_chunks().dictionary_encode()
    strings = [normalize_text(string) for string in encoded.dictionary.to_pylist()]
    markers = set(missing_markers)
    values = sort_naturally({string for string in strings if string.lower() not in markers})
    code_by_value = {value: code for code, value in enumerate(values)}
    codes = np.array([code_by_value.get(string, -1) for string in strings], int)
    return codes[encoded.indices.to_numpy()], values


def sort_naturally(names: Iterable[str]) -> tuple[str, ...]:
    """Sort the numeric `names` by value, followed by the others in lexicographic order."""
    return tuple(
        sorted(
            names,
            key=lambda name: (float(name) if re.match(NUMBER_PATTERN, name) else np.inf, name),
        )
    )


def read_groups(column: pa.ChunkedArray) -> IntArray:
    """Return one group ID per row of `column`. A missing value forms a singleton group."""
    codes, names = factorize_column(column)
    return np.where(codes < 0, len(names) + np.cumsum(codes < 0) - 1, codes)


def read_labels(column: pa.ChunkedArray, name: str) -> tuple[IntArray, tuple[str, ...]]:
    """Return the class indices, with -1 for a missing label, and the classes of column `name`."""
    labels, classes = factorize_column(column)
    if len(classes) < 2:
        raise InputError(f"label column {name!r} has fewer than two classes: {list(classes)}")
    counts = np.bincount(labels[labels >= 0])
    numbers = [float(value) for value in classes if re.match(NUMBER_PATTERN, value)]
    has_non_integers = any(number % 1 for number in numbers)
    # A class may have one row, but many numbers that occur once are far more likely a measurement.
    max_class_count = 20 if len(numbers) == len(classes) and counts.min() == 1 else 300
    if len(classes) > max(max_class_count, counts.sum() / 3) or (
        has_non_integers and len(classes) > 50
    ):
        raise InputError(
            f"label column {name!r} has {len(classes)} distinct values in {counts.sum()} rows: it "
            "contains continuous values or identifiers, not classes"
        )
    return labels, classes
