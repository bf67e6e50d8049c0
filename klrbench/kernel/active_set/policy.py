"""The cost of the active-set solver, and the conditions under which it replaces the dense one."""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.kernel.active_set.selection import compute_max_sizes
from klrbench.kernel.nystroem import estimate_whitening_flops
from klrbench.kernel.search.subsample import MAX_SUBSAMPLE_CLASSES, MAX_SUBSAMPLE_ROWS
from klrbench.kernel.solver.problem import estimate_iteration_flops
from klrbench.kernel.sparse_expansion import estimate_expansion_flops

# Two or three rounds score all rows, and each shortlisted trial scores its held-out rows.
SCORING_PASSES = 3.5
# The cost of building and iterating on the kernel blocks, per entry of the largest possible ones.
FLOPS_PER_BLOCK_ENTRY = 7000
# The iterations of a dense final fit with many classes, which stacks one fold with all rows.
DENSE_ITERATIONS, DENSE_FIT_COUNT = 15, 2
# The exact kernel is more accurate than Nyström centres, so it may take this many times as long.
MAX_TIME_RATIO_TO_NYSTROEM = 2
# Unequal class sizes may enlarge the kernel blocks by this factor. The memory estimate allows it.
MAX_IMBALANCE_FACTOR = 1.5
# Coefficients are sparse if this fraction of the classes has MIN_CONCENTRATION of the rows' mass.
TOP_CLASS_FRACTION, MIN_CONCENTRATION = 0.05, 0.5


def make_balanced_sizes(row_count: int, class_count: int) -> IntArray:
    """Return the class sizes of a balanced sample."""
    return np.diff(np.linspace(0, row_count, class_count + 1).astype(int))


def _count_block_entries(class_sizes: IntArray) -> float:
    return float(np.square(compute_max_sizes(class_sizes), dtype=float).sum())


def estimate_active_set_bytes(row_count: int, class_count: int) -> float:
    """Return the memory of the kernel blocks, the pairs' vectors and the importance matrix."""
    class_sizes = make_balanced_sizes(row_count, class_count)
    block_bytes = 4 * MAX_IMBALANCE_FACTOR * _count_block_entries(class_sizes)
    return (
        block_bytes + 400 * int(compute_max_sizes(class_sizes).sum()) + 6 * row_count * class_count
    )


def estimate_active_set_flops(class_sizes: IntArray, feature_count: int) -> float:
    """Return the cost of the final fit and its calibration folds, in float32 matrix flops."""
    row_count, pair_count = int(class_sizes.sum()), int(compute_max_sizes(class_sizes).sum())
    pass_flops = row_count * estimate_expansion_flops(row_count, feature_count, pair_count)
    return SCORING_PASSES * pass_flops + FLOPS_PER_BLOCK_ENTRY * _count_block_entries(class_sizes)


def is_active_set_preferred(class_sizes: IntArray, feature_count: int, centres: int | None) -> bool:
    """Return whether the sizes favour the active set over the dense solver.

    The dense solver would use `centres` Nyström centres, or the exact kernel if that is None.
    """
    row_count, class_count = int(class_sizes.sum()), len(class_sizes)
    if class_count < MAX_SUBSAMPLE_CLASSES or row_count <= MAX_SUBSAMPLE_ROWS:
        return False
    balanced_entries = _count_block_entries(make_balanced_sizes(row_count, class_count))
    if _count_block_entries(class_sizes) > MAX_IMBALANCE_FACTOR * balanced_entries:
        return False
    shape = DENSE_FIT_COUNT, class_count, row_count
    max_flops = DENSE_ITERATIONS * estimate_iteration_flops(shape, centres or row_count)
    if centres:
        max_flops = MAX_TIME_RATIO_TO_NYSTROEM * (max_flops + estimate_whitening_flops(centres))
    return estimate_active_set_flops(class_sizes, feature_count) < max_flops


def has_sparse_coefficients(coef: FloatArray) -> bool:
    """Return whether a few classes of each row have most of the negative entries' sum in `coef`.

    `coef` is (classes, rows). Its negative entries are proportional to the probabilities of the
    classes other than the label, which are nearly uniform if the classes overlap or C is small.
    """
    mass = np.sort(np.maximum(-coef, 0), axis=0)
    top_count = max(1, round(TOP_CLASS_FRACTION * len(coef)))
    return bool(mass[-top_count:].sum() > MIN_CONCENTRATION * mass.sum())
