"""The subset of rows, classes and folds on which a large problem is searched and calibrated."""

import math
from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.search.trials import SearchKind
from klrbench.kernel.search.validation import ValidationScorer
from klrbench.kernel.solver.problem import Problem

MAX_SUBSAMPLE_ROWS = 5000
# A Nyström fit costs less per row, and its subsample represents a much larger sample.
MAX_NYSTROEM_SUBSAMPLE_ROWS = 20_000
# Each kernel that is searched needs an eigendecomposition, whose cost is cubic in the centres.
MAX_SUBSAMPLE_CENTRES = 2000
MAX_SUBSAMPLE_CLASSES = 100
# A Nyström grid search also uses a subsample if folds * classes * rows exceeds this.
MAX_GRID_SCORES = 50_000_000
# A search uses the fewest folds for which held-out rows * classes reaches this.
MIN_HELD_OUT_SCORES = 40_000
# On a subsampled problem, a larger C would double the run time to lower the loss by a few percent.
MAX_LARGE_SAMPLE_C = 1000.0
# Calibration uses the fewest folds that hold out MIN_CALIBRATION_ROWS rows. It adds folds to hold
# out MIN_CALIBRATION_CLASS_ROWS rows of each class, while the stacked matrix product has at most
# MAX_MEMORY_BOUND_COLUMNS columns, because further columns then cost little.
MIN_CALIBRATION_ROWS, MIN_CALIBRATION_CLASS_ROWS, MAX_MEMORY_BOUND_COLUMNS = 2500, 30, 32


def choose_search_fold_count(rows_per_fold: float, class_count: int) -> int:
    """Return the number of folds that hold out at least `MIN_HELD_OUT_SCORES` scores."""
    return math.ceil(MIN_HELD_OUT_SCORES / rows_per_fold / class_count)


def choose_subsample_size(
    kind: SearchKind, shape: tuple[int, int, int], is_nystroem: bool
) -> int | None:
    """Return the search's row limit for `shape` (folds, classes, rows), or None for all rows."""
    if not is_nystroem:
        return MAX_SUBSAMPLE_ROWS if kind == "adaptive" and shape[2] > MAX_SUBSAMPLE_ROWS else None
    exceeds_row_limit = kind == "adaptive" and shape[2] > MAX_NYSTROEM_SUBSAMPLE_ROWS
    if exceeds_row_limit or math.prod(shape) > MAX_GRID_SCORES:
        return MAX_NYSTROEM_SUBSAMPLE_ROWS
    return None


def choose_calibration_fold_count(
    fold_count: int, row_count: int, class_count: int, min_class_size: float
) -> int:
    """Return how many of the `fold_count` folds to fit for calibrating the selected trial."""
    for_all_rows = math.ceil(MIN_CALIBRATION_ROWS * fold_count / row_count)
    for_rarest_class = math.ceil(MIN_CALIBRATION_CLASS_ROWS * fold_count / max(min_class_size, 1))
    max_memory_bound_folds = MAX_MEMORY_BOUND_COLUMNS // (class_count - 1) - 1
    return min(fold_count, max(for_all_rows, min(for_rarest_class, max_memory_bound_folds)))


@dataclass(frozen=True)
class SearchSubsample:
    """A `problem` with the first folds of the full problem, restricted to the given `rows`."""

    rows: IntArray
    problem: Problem
    scorer: ValidationScorer

    @classmethod
    def from_problem(
        cls,
        full_problem: Problem,
        held_out_weights: FloatArray,
        weights: FloatArray,
        max_rows: int | None,
    ) -> "SearchSubsample":
        """Select at most `max_rows` evenly spaced rows, or all rows if `max_rows` is None."""
        rows: IntArray = np.arange(len(weights))
        loss = full_problem.loss
        if max_rows:
            if isinstance(loss, CrossEntropyLoss) and loss.class_count > MAX_SUBSAMPLE_CLASSES:
                # Select classes of all sizes. Subsampling every class would favour a smaller gamma.
                class_sizes = np.bincount(loss.codes, minlength=loss.class_count)
                classes_by_size = np.argsort(class_sizes, kind="stable")
                classes = np.sort(_select_evenly_spaced(classes_by_size, MAX_SUBSAMPLE_CLASSES))
                rows = np.flatnonzero(np.isin(loss.codes, classes))
                loss = loss.select_classes(classes)
            rows = _select_evenly_spaced(rows, min(len(rows), max_rows))
        loss, held_out_weights = loss[rows], held_out_weights[:, rows]
        training_weights = full_problem.weights[:, rows]
        rows_per_fold = max(1, int(np.count_nonzero(held_out_weights[0])))
        folds = slice(choose_search_fold_count(rows_per_fold, loss.class_count))
        problem = Problem(
            loss,
            training_weights[folds],
            full_problem.reference_class,
            full_problem.device,
            uses_early_stopping=True,
        )
        scorer = ValidationScorer.from_folds(
            loss, weights[rows], held_out_weights[folds], training_weights
        )
        return cls(rows, problem, scorer)


def _select_evenly_spaced(values: IntArray, count: int) -> IntArray:
    return values[np.linspace(0, len(values) - 1, count).astype(int)]
