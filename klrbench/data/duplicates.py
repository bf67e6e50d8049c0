"""Detection and merging of duplicate rows.

Equal rows are independent samples and are kept, unless the duplicate counts show that the table
was resampled. A duplicate count is the number of rows that equal one distinct row in features,
label and group. Two patterns are evidence of resampling:

- Tiling, such as a file concatenated with itself: the counts of the table or of one class are
  multiples of a common factor. They are divided by it, so natural duplicates remain.
- Random oversampling: the distinct rows of one class repeat evenly, and far more often than those
  of another class or than their values explain. One row of each is kept. If every class was
  oversampled, none is a reference; the counts must then follow a Poisson distribution closely, and
  equal features must imply equal labels.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import bdtrc

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray

DuplicatesMode = Literal["auto", "keep", "drop"]
DUPLICATES_MODES: tuple[DuplicatesMode, ...] = get_args(DuplicatesMode)

SIGNIFICANCE_LEVEL = 1e-6
# A class with fewer distinct rows is no evidence of resampling.
MIN_DISTINCT_ROW_COUNT = 10
# Fraction of the duplicate counts that a tiling factor must divide. The other rows may have been
# added or removed after tiling.
MIN_DIVISIBLE_FRACTION = 0.9
# Fraction of the distinct rows that repeat in an oversampled class.
MIN_REPEATED_FRACTION = 0.4
# Variance of the duplicate counts relative to that of uniform random sampling.
MAX_DISPERSION = 3.0
# Fraction of its possible value combinations at which a class has duplicates by chance.
MAX_OCCUPANCY = 0.1
# Limits for a table in which every class was oversampled: the distinct rows that repeat, the
# dispersion, the mean count in the largest class, and the rows whose features have another label.
MIN_REPEATED_ROW_COUNT, MAX_POISSON_DISPERSION, MAX_MEAN_COUNT = 50, 1.25, 3.0
MAX_CONFLICTING_FRACTION = 0.15


class DeduplicationResult(NamedTuple):
    """The result of `deduplicate_rows`.

    `kept_indices` are the ascending indices of the rows to keep. `representative_indices` has, for
    each input row, the index of the kept row that it was merged into, or its own index. `message`
    is None if all rows are kept.
    """

    kept_indices: IntArray
    representative_indices: IntArray
    message: str | None


def compute_row_ids(X: FloatArray) -> IntArray:
    """Return a 0-based ID per row of `X`. Equal rows share an ID, independent of row order."""
    # Equal values must have equal bytes, which -0.0 and the different NaN encodings do not.
    canonical = np.ascontiguousarray(np.where(np.isnan(X), np.nan, X + 0.0))
    row_bytes = canonical.view(np.dtype((np.void, canonical.itemsize * canonical.shape[1])))[:, 0]
    return np.unique(row_bytes, return_inverse=True)[1]


def deduplicate_rows(
    X: FloatArray,
    labels: IntArray | BoolArray | None = None,
    groups: IntArray | None = None,
    mode: DuplicatesMode = "auto",
) -> DeduplicationResult:
    """Return the indices of the rows of `X` that remain after merging duplicates.

    `labels` is a vector of class indices, a (rows, classes) candidate matrix, or None. Rows are
    equal if their features, `labels` and `groups` are. `mode` "auto" merges only resampled rows,
    "keep" keeps all rows, and "drop" keeps one of each set of equal rows.
    """
    if mode not in DUPLICATES_MODES:
        raise ValueError(f"duplicates must be 'auto', 'keep' or 'drop', got {mode!r}")
    indices = np.arange(len(X))
    if mode == "keep" or (row_ids := compute_row_ids(X)).max() + 1 == len(X):
        return DeduplicationResult(indices, indices, None)
    key_columns = [column for column in (row_ids, labels, groups) if column is not None]
    keys = compute_row_ids(np.column_stack(key_columns).astype(float))
    counts = np.bincount(keys)
    order, starts = np.argsort(keys, kind="stable"), counts.cumsum() - counts
    if mode == "drop":
        kept_counts: IntArray = np.ones_like(counts)
    else:
        has_classes = labels is not None and labels.ndim == 1
        class_labels = np.asarray(labels if has_classes else np.zeros_like(indices), int)
        kept_counts = _estimate_original_counts(X, order[starts], class_labels, counts)
    occurrences = order.argsort() - starts[keys]
    representatives = order[starts[keys] + occurrences % kept_counts[keys]]
    kept_indices = np.flatnonzero(representatives == indices)
    message = None
    if merged_count := len(X) - len(kept_indices):
        reason = (
            "duplicates is set to drop"
            if mode == "drop"
            else "the duplicate counts show that the table was oversampled or appended to itself; "
            "set duplicates to keep to use all rows"
        )
        message = (
            f"{merged_count} of {len(X)} rows are duplicates and were merged, because {reason}"
        )
    return DeduplicationResult(kept_indices, representatives, message)


def _estimate_original_counts(
    X: FloatArray, first_indices: IntArray, labels: IntArray, counts: IntArray
) -> IntArray:
    """Return the duplicate counts before resampling, of the distinct rows at `first_indices`."""
    counts = _divide_by_tiling_factor(counts)
    distinct_labels = labels[first_indices]
    members = [np.flatnonzero(distinct_labels == label) for label in np.unique(distinct_labels)]
    is_tiled = np.zeros(len(members), bool)
    for index, member in enumerate(members):
        divided = _divide_by_tiling_factor(counts[member])
        is_tiled[index] = (divided < counts[member]).any()
        counts[member] = divided

    if _is_every_class_oversampled(X[first_indices], members, counts):
        return np.ones_like(counts)
    sizes = np.array([len(member) for member in members])
    repeated_counts = np.array([(counts[member] > 1).sum() for member in members])
    repeated_fractions = repeated_counts / sizes
    # The reference is the class that repeats least, among those large enough to show natural
    # duplicates. A class may repeat naturally at twice the reference's rate, plus 10 points.
    is_large = sizes >= sizes.max() / 2
    natural_fraction = min(1.0, 2 * repeated_fractions[is_large].min() + 0.1)
    flagged_classes = [
        index
        for index in np.flatnonzero(repeated_fractions > natural_fraction).tolist()
        if _compute_occupancy(X[first_indices[members[index]]]) <= MAX_OCCUPANCY
    ]
    is_oversampled = is_tiled.any() or any(
        sizes[index] >= MIN_DISTINCT_ROW_COUNT
        and repeated_fractions[index] >= MIN_REPEATED_FRACTION
        and bdtrc(repeated_counts[index] - 1, sizes[index], natural_fraction) < SIGNIFICANCE_LEVEL
        and _compute_dispersion(counts[members[index]]) <= MAX_DISPERSION
        for index in flagged_classes
    )
    # If one class is significantly oversampled, the smaller flagged classes are merged too.
    for index in flagged_classes if is_oversampled else ():
        counts[members[index]] = 1
    return counts


def _is_every_class_oversampled(
    distinct_rows: FloatArray, members: Sequence[IntArray], counts: IntArray
) -> bool:
    """Return whether `counts - 1` is Poisson-distributed in each index array of `members`."""
    classes = [member for member in members if len(member) >= MIN_DISTINCT_ROW_COUNT]
    min_repeated_count = max(MIN_REPEATED_ROW_COUNT, MIN_REPEATED_FRACTION * len(counts))
    if len(classes) < 2 or np.count_nonzero(counts > 1) < min_repeated_count:
        return False
    largest, row_ids = max(classes, key=len), compute_row_ids(distinct_rows)
    if not all(counts[member].max() > 1 for member in classes):
        return False
    dispersions = [_compute_dispersion(counts[member]) for member in classes]
    is_conflicting = np.bincount(row_ids)[row_ids] > 1
    return bool(
        np.average(dispersions, weights=[*map(len, classes)]) <= MAX_POISSON_DISPERSION
        and counts[largest].mean() <= MAX_MEAN_COUNT
        and np.mean([is_conflicting[member].mean() for member in classes])
        <= MAX_CONFLICTING_FRACTION
        and _compute_occupancy(distinct_rows[largest]) <= MAX_OCCUPANCY
    )


def _divide_by_tiling_factor(counts: IntArray) -> IntArray:
    """Return `counts` divided by their largest significant common factor, rounded up."""
    if len(counts) >= MIN_DISTINCT_ROW_COUNT:
        for factor in range(int(np.median(counts)), 1, -1):
            divisible_count = int((counts % factor == 0).sum())
            # A natural count is a multiple of `factor` with probability at most about 1 / factor.
            if (
                divisible_count >= MIN_DIVISIBLE_FRACTION * len(counts)
                and bdtrc(divisible_count - 1, len(counts), 1 / factor) < SIGNIFICANCE_LEVEL
            ):
                return -(-counts // factor)
    return counts.copy()


def _compute_dispersion(counts: IntArray) -> float:
    """Return the index of dispersion of `counts - 1`, which is 1 for random oversampling.

    Natural duplicates are concentrated in a few frequent rows, so their index is larger.
    """
    return float(counts.var() / (counts.mean() - 1))


def _compute_occupancy(distinct_rows: FloatArray) -> float:
    """Estimate the fraction of all possible value combinations that occur in `distinct_rows`.

    The left and right halves of the non-constant columns are assumed to be independent. The result
    is near 1 for a few discrete columns, and 0 for continuous measurements.
    """
    row_count = len(distinct_rows)
    is_equal = (distinct_rows == distinct_rows[0]) | (
        np.isnan(distinct_rows) & np.isnan(distinct_rows[0])
    )
    varying = distinct_rows[:, ~is_equal.all(axis=0)]
    if varying.shape[1] < 2:
        return 1.0
    occupancy = float(row_count)
    for half in np.array_split(varying, 2, axis=1):
        counts = np.bincount(compute_row_ids(half))
        occupancy *= (counts * (counts - 1)).sum() / (row_count * (row_count - 1))
    return occupancy
