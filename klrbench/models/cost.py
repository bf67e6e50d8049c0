"""Memory and time estimates from a problem's size. The constants are fitted to measured runs."""

import time

import numpy as np

from klrbench.compute.threads import use_thread_pool
from klrbench.kernel.active_set.policy import (
    estimate_active_set_bytes,
    estimate_active_set_flops,
    make_balanced_sizes,
)
from klrbench.kernel.kernels import estimate_kernel_flops, should_cache_distances
from klrbench.kernel.nystroem import estimate_whitening_flops
from klrbench.kernel.search.subsample import (
    MAX_SUBSAMPLE_CENTRES,
    MAX_SUBSAMPLE_CLASSES,
    MAX_SUBSAMPLE_ROWS,
    choose_calibration_fold_count,
    choose_search_fold_count,
    choose_subsample_size,
)
from klrbench.kernel.search.trials import GRID_CS, GRID_GAMMA_EXPONENTS, SearchSpace
from klrbench.kernel.solver.problem import estimate_iteration_flops
from klrbench.kernel.solver.subspace import FIRST_STEP_SLOT, choose_history_length
from klrbench.kernel.symmetric import count_stored_entries
from klrbench.models.base import Cost, DataShape

# Above this C, the solver is expected to finish in float64.
MAX_FLOAT32_C = 10
# SEARCH_ITERATIONS includes the time of the adaptive search's calibrations.
SEARCH_ITERATIONS, SEARCH_KERNEL_COUNT, FINAL_ITERATIONS = 250, 12, 30
# A grid search skips each fold's validation rows, and its first steps need no kernel product.
GRID_WORK_FRACTION = 0.7
# Interpreter overhead in flops: of one task, of scoring one method once, and of each scored entry.
TASK_FLOPS, SCORING_FLOPS, SCORE_FLOPS = 3e9, 1.4e8, 2000
STARTUP_FLOPS = 1.5e11
SCIPY_BYTES = 45e6
SCIKIT_LEARN_BYTES = 120e6


def _estimate_sample_bytes(shape: DataShape) -> float:
    return 4 * 8 * shape.row_count * shape.feature_count


def _estimate_whitening_cost(width: int) -> Cost:
    """Estimate the cost of the centres' kernel matrix, its eigenvectors and LAPACK's workspace."""
    return Cost(40 * width**2, estimate_whitening_flops(width))


def estimate_external_cost(shape: DataShape, fit_count: int) -> Cost:
    """Return a nominal cost of `fit_count` fits of an external estimator, whose cost is unknown."""
    return Cost(
        SCIKIT_LEARN_BYTES + _estimate_sample_bytes(shape), 2e7 * shape.row_count * fit_count
    )


def estimate_ridge_cost(shape: DataShape, centres: int | None) -> Cost:
    """Estimate the cost of a ridge search and fit. `centres` is None for the exact kernel."""
    row_count, fixed_bytes = shape.row_count, SCIPY_BYTES + _estimate_sample_bytes(shape)
    if not centres or centres >= row_count:
        return Cost(fixed_bytes + 14 * row_count**2, 12 * row_count**3)
    whitening = _estimate_whitening_cost(centres)
    matrix_bytes = (
        4 * row_count * centres + 40 * row_count * shape.class_count + 3 * whitening.bytes
    )
    return Cost(fixed_bytes + matrix_bytes, 30 * row_count * centres**2 + 10 * whitening.flops)


def estimate_logistic_cost(
    shape: DataShape,
    space: SearchSpace,
    folds: int,
    centres: int | None,
    calibrate: bool,
    has_tight_tolerance: bool,
) -> Cost:
    """Estimate the cost of a search over `space` and of the final logistic fit.

    `has_tight_tolerance` means that `tol` is below its default, which may require float64.
    """
    row_count, feature_count, class_count = shape
    width = min(row_count, centres or row_count)
    is_nystroem, is_adaptive = width < row_count, space.kind == "adaptive"
    Cs = space.Cs or GRID_CS
    subsample_size = choose_subsample_size(space.kind, (folds, class_count, row_count), is_nystroem)
    if is_adaptive or subsample_size:
        rows = min(row_count, subsample_size or row_count)
        classes = min(class_count, MAX_SUBSAMPLE_CLASSES) if subsample_size else class_count
        search_shape = min(folds, choose_search_fold_count(rows / folds, classes)), classes, rows
        fit_count = (
            choose_calibration_fold_count(
                folds, row_count, class_count, row_count / class_count / 2
            )
            + 1
        )
        search_centres = (
            min(centres, MAX_SUBSAMPLE_CENTRES) if centres and subsample_size else centres
        )
        flops = _estimate_phase_flops(
            search_shape, feature_count, search_centres, SEARCH_ITERATIONS, SEARCH_KERNEL_COUNT
        )
        flops += _estimate_phase_flops(
            (fit_count, class_count, row_count), feature_count, centres, FINAL_ITERATIONS, 1
        )
        problem_shape, itemsize = (
            (fit_count, class_count, row_count),
            8 if has_tight_tolerance and not is_nystroem else 4,
        )
    else:
        gamma_count = len(space.gammas or GRID_GAMMA_EXPONENTS)
        iterations = gamma_count * (4 + sum(min(1 + 6 * C**0.3, 60) for C in Cs if C > 1e-3))
        iterations *= 1 if space.kind == "exhaustive" else 1.2 / class_count**0.35
        problem_shape = folds, class_count, row_count
        itemsize = 8 if max(Cs) > MAX_FLOAT32_C and not is_nystroem else 4
        flops = _estimate_phase_flops(
            problem_shape,
            feature_count,
            centres,
            GRID_WORK_FRACTION * iterations * itemsize / 4,
            gamma_count,
        )

    iterate_bytes = itemsize * problem_shape[0] * class_count * (width + row_count)
    steps = choose_history_length(problem_shape, width, itemsize)
    # The solver stores its subspace (short at a small C), direction, probabilities and gradient.
    slot_count = FIRST_STEP_SLOT + (steps if is_adaptive or max(Cs) > 1 else min(steps, 5))
    solver_bytes = iterate_bytes * (slot_count + (6.5 if is_nystroem else 3))
    if is_nystroem:
        kernel_bytes = 4 * row_count * width + _estimate_whitening_cost(width).bytes
    else:
        kernel_bytes = itemsize * count_stored_entries(row_count)
        if should_cache_distances(row_count, class_count, feature_count) and not subsample_size:
            kernel_bytes += 2 * row_count**2
    library_bytes = SCIPY_BYTES if is_adaptive or calibrate else 0
    return Cost(library_bytes + _estimate_sample_bytes(shape) + kernel_bytes + solver_bytes, flops)


def estimate_active_set_cost(shape: DataShape) -> Cost:
    """Estimate the cost of an adaptive search and of a final fit by the active-set solver."""
    row_count, feature_count, class_count = shape
    search_rows = min(MAX_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_CLASSES * row_count // class_count)
    search_flops = _estimate_phase_flops(
        (1, MAX_SUBSAMPLE_CLASSES, search_rows),
        feature_count,
        None,
        SEARCH_ITERATIONS,
        SEARCH_KERNEL_COUNT,
    )
    class_sizes = make_balanced_sizes(row_count, class_count)
    return Cost(
        SCIPY_BYTES
        + _estimate_sample_bytes(shape)
        + estimate_active_set_bytes(row_count, class_count),
        search_flops + estimate_active_set_flops(class_sizes, feature_count),
    )


def _estimate_phase_flops(
    problem_shape: tuple[int, int, int],
    feature_count: int,
    centres: int | None,
    iterations: float,
    kernel_count: int,
) -> float:
    """Estimate the flops of `iterations` solver steps and of `kernel_count` kernel matrices.

    `problem_shape` is (fits, classes, rows).
    """
    row_count = problem_shape[2]
    if centres and centres < row_count:
        width = centres
        kernel_flops = (
            estimate_kernel_flops(row_count * width, feature_count)
            + _estimate_whitening_cost(width).flops
        )
    else:
        width, kernel_flops = row_count, estimate_kernel_flops(row_count**2 / 2, feature_count)
    return iterations * estimate_iteration_flops(problem_shape, width) + kernel_count * kernel_flops


def estimate_scoring_cost(
    shape: DataShape,
    centres: int | None,
    distinct_row_count: int,
    repeat_row_count: int,
    scoring_count: int,
) -> Cost:
    """Estimate the cost of scoring a model. `scoring_count` is methods times repeats."""
    width = min(shape.row_count, centres or shape.row_count)
    prediction_flops = (
        distinct_row_count * width * (4 * shape.feature_count + 2 * shape.class_count + 200)
    )
    metric_flops = scoring_count * (
        SCORING_FLOPS + SCORE_FLOPS * repeat_row_count * shape.class_count
    )
    return Cost(
        8 * shape.class_count * (distinct_row_count + 6 * repeat_row_count + 4 * shape.row_count),
        TASK_FLOPS + prediction_flops + metric_flops,
    )


def measure_flops_per_second() -> float:
    """Measure the float32 matrix multiplication speed of one thread."""
    matrix = np.ones((600, 600), np.float32)
    durations = []
    with use_thread_pool(1):
        for _ in range(3):
            start = time.perf_counter()
            np.matmul(matrix, matrix + 1)
            durations.append(time.perf_counter() - start)
    return 2 * 600**3 / min(durations)
