"""Detection of row numbers and unique identifiers.

Such a column can predict the class in a sorted file, but does not generalize to other rows. A
column is flagged only on strong evidence: for numbers, sorted or unique values are insufficient.
"""

import re

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.data.columns import MAX_EXACT_INTEGER

# With one of these names, unique integers need no further evidence.
IDENTIFIER_NAME_PATTERN = (
    r"(?i:id|idx|index|level_0|row|row[ _]?(id|names?|number)|__index_level_0__|.*[ _.-]id)"
    r"|.*[a-z]I[Dd]"
)
# An identifier may have a few missing or repeated values. Names repeat more often than numbers.
MIN_UNIQUE_NUMBER_FRACTION, MIN_UNIQUE_TEXT_FRACTION = 0.98, 0.95
# Fewer values than these can be unique, or consecutive, by chance.
MIN_UNIQUE_TEXT_COUNT, MIN_CONSECUTIVE_COUNT, MIN_DENSE_COUNT = 6, 8, 20
# Integers are too dense to be unique by chance if a measurement would have this many ties.
MIN_EXPECTED_TIE_COUNT = 10


def is_text_identifier(codes: FloatArray) -> bool:
    """Return whether the fraction of distinct `codes` is at least `MIN_UNIQUE_TEXT_FRACTION`."""
    present = codes[~np.isnan(codes)]
    min_count = max(MIN_UNIQUE_TEXT_COUNT, MIN_UNIQUE_TEXT_FRACTION * len(present))
    return len(np.unique(present)) >= min_count


def is_row_identifier(name: str, values: FloatArray) -> bool:
    """Return whether the numeric column `name` is a row number or a unique identifier.

    `values` must be unique integers. In addition, `name` must match `IDENTIFIER_NAME_PATTERN`, or
    `values` must be consecutive in row order, or so dense that random values would collide.
    """
    present = values[~np.isnan(values)]
    if (present % 1).any():
        return False
    distinct, first_indices = np.unique(present, return_index=True)
    if len(distinct) < max(2, MIN_UNIQUE_NUMBER_FRACTION * len(values)):
        return False
    if re.fullmatch(IDENTIFIER_NAME_PATTERN, name):
        return True
    differences, index_steps = np.diff(distinct), np.diff(first_indices)
    is_sorted = (index_steps > 0).all() or (index_steps < 0).all()
    if is_sorted and len(distinct) >= MIN_CONSECUTIVE_COUNT and (differences == 1).all():
        return True
    if len(distinct) < MIN_DENSE_COUNT or np.abs(distinct).max() > MAX_EXACT_INTEGER:
        return False
    steps = differences / np.gcd.reduce(differences.astype(np.int64))
    expected_tie_count = len(distinct) / (2 * np.median(steps))
    tie_count = len(present) - len(distinct)
    return bool(expected_tie_count >= MIN_EXPECTED_TIE_COUNT + 5 * tie_count)
