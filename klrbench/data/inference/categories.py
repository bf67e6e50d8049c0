"""Detection and encoding of categorical columns."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klrbench.compute.arrays import FloatArray
from klrbench.data.columns import (
    BLANK_MARKERS,
    MISSING_MARKERS,
    NUMBER_PATTERN,
    cast_to_nullable_text,
    factorize_column,
    sort_naturally,
)
from klrbench.data.schema import UNSEEN_CODE

# A number, possibly with a unit, a currency symbol or thousands separators, or infinity. An
# interval such as <100 does not match.
NUMBER_LIKE_PATTERN = (
    r"(?i)^[-+−($€£]{0,2} ?[.,]?\d[\d.,' ]*(e[-+]?\d+)?( ?[%$€£)]| \pL{1,3})?$"
    r"|^[-+]?inf(inity)?$"
)
# A column with more distinct numbers than this holds measurements, not category codes.
MAX_NUMERIC_CODE_COUNT = 30
# Missing-value markers that are also category names: a symptom can be "none", and a region "NA".
AMBIGUOUS_MISSING_MARKERS = ("none", "na")


def has_categorical_type(column: pa.ChunkedArray) -> bool:
    """Return whether the Arrow type of `column` declares it categorical."""
    return bool(pa.types.is_dictionary(column.type) or pa.types.is_boolean(column.type))


def is_categorical(column: pa.ChunkedArray) -> bool:
    """Return whether `column`, which has non-numeric values, is inferred to be categorical.

    If False, the column is numeric, and its non-numeric values are parse errors.
    """
    values, counts = pc.value_counts(pc.drop_null(cast_to_nullable_text(column))).flatten()
    if not len(values):
        # All values are missing-value markers, some of which may be category names.
        return bool(find_categories(column, is_declared=False))
    is_number = pc.match_substring_regex(values, NUMBER_LIKE_PATTERN).to_numpy(zero_copy_only=False)
    if is_number.sum() > MAX_NUMERIC_CODE_COUNT:
        return bool((~is_number).sum() > is_number.sum())
    word_count, row_count = counts.to_numpy()[~is_number].sum(), counts.to_numpy().sum()
    return bool(
        word_count >= 3 or word_count > row_count / 2 or (word_count == 2 and row_count <= 40)
    )


def _strip_zero_decimals(value: str) -> str:
    """Convert "1.0" to "1". pandas writes integer codes as floats if one of them is missing."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", value)


def _make_comparison_key(value: str) -> str | float:
    """Return a key that is equal for equivalent literals, such as TRUE and 1, or 007 and 7."""
    if re.match(NUMBER_PATTERN, value):
        return float(value)
    return {"true": 1.0, "false": 0.0}.get(value.casefold(), value.casefold())


def find_categories(column: pa.ChunkedArray, is_declared: bool) -> tuple[str, ...]:
    """Return the sorted distinct values of `column`, excluding missing-value markers.

    If `is_declared` is True (the type is explicitly categorical), only `BLANK_MARKERS` are missing.
    """
    values = factorize_column(column, missing_markers=())[1]
    markers = {value.lower() for value in values}
    markers &= set(BLANK_MARKERS if is_declared else MISSING_MARKERS)
    # An ambiguous marker is a category if the column also marks missing values in another way.
    for marker in AMBIGUOUS_MISSING_MARKERS:
        if len(markers) > 1:
            markers.discard(marker)
    return sort_naturally(
        {_strip_zero_decimals(value) for value in values if value.lower() not in markers}
    )


def encode_categories(
    column: pa.ChunkedArray, categories: tuple[str, ...]
) -> tuple[FloatArray, dict[str, int]]:
    """Return each row's index in `categories`, and the row count of each unseen value.

    A missing value is encoded as NaN, and an unseen one as `UNSEEN_CODE`.
    """
    markers = set(MISSING_MARKERS) - {category.lower() for category in categories}
    value_indices, values = factorize_column(column, markers)
    code_by_value = {category: code for code, category in enumerate(categories)}
    code_by_key = {_make_comparison_key(category): code for code, category in enumerate(categories)}
    codes = [
        code_by_value.get(
            _strip_zero_decimals(value), code_by_key.get(_make_comparison_key(value), UNSEEN_CODE)
        )
        for value in values
    ]
    counts = np.bincount(value_indices[value_indices >= 0], minlength=len(values)).tolist()
    unseen_counts = {
        values[index]: counts[index] for index, code in enumerate(codes) if code == UNSEEN_CODE
    }
    # The value index of a missing value is -1, which selects the trailing NaN.
    return np.array([*codes, np.nan])[value_indices], unseen_counts
