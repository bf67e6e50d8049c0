"""Preconditioner for the exact form: a per-class Newton step with a low-rank kernel approximation.

At a large C the many small eigenvalues of K matter in the Hessian, and the unpreconditioned
gradient needs about one iteration for each. With K approximated by L L' + D, for a low-rank L and a
diagonal D, the Woodbury identity handles them in one step. The result is only a search direction:
the duality gap is still computed with K.
"""

import itertools

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import cast_array, copy_array, get_namespace, to_numpy
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.kernels import Kernel, KernelMatrices
from klrbench.kernel.losses import Curvature
from klrbench.kernel.solver.problem import (
    LARGE_CLASS_COUNT,
    MAX_WELL_CONDITIONED_C,
    Problem,
    estimate_iteration_flops,
)

MAX_RANK, PIVOT_BATCH_SIZE = 384, 64
# The rank of L stops growing when the curvature-weighted trace of K - L L' is at most this.
MAX_RESIDUAL_TRACE = 100
# If D holds more than this fraction of the weighted trace, the step is not worth its product.
MAX_RESIDUAL_FRACTION = 0.3
# Rows with less curvature contribute little to the Hessian, and are ignored.
MIN_CURVATURE = 0.3
FIRST_PRECONDITIONED_ITERATION, MIN_UPDATE_INTERVAL = 8, 6


def _invert_lower_triangular(lower: FloatArray) -> FloatArray:
    """Invert `lower` in place by block recursion, several times faster than `linalg.inv`."""
    half = len(lower) // 2
    if half < 24:
        lower[...] = get_namespace(lower).linalg.inv(lower)
    else:
        first, second = map(_invert_lower_triangular, (lower[:half, :half], lower[half:, half:]))
        lower[half:, :half] = -second @ lower[half:, :half] @ first
    return lower


def _compute_pivoted_cholesky(
    matrices: KernelMatrices, kernel: Kernel, curvature: FloatArray, max_rank: int
) -> tuple[FloatArray, FloatArray]:
    """Return L and the diagonal of D. Pivots are sampled in proportion to `curvature` times D."""
    shape = (max_rank + PIVOT_BATCH_SIZE, len(curvature))
    factor = matrices.device.allocate_array(shape, np.float64)
    rank, residual_diagonal = 0, np.ones(len(curvature))
    while rank < max_rank and (rank == 0 or residual_diagonal @ curvature > MAX_RESIDUAL_TRACE):
        cumulative = np.cumsum(residual_diagonal * curvature)
        quantiles = (np.arange(PIVOT_BATCH_SIZE) + 0.5) * cumulative[-1] / PIVOT_BATCH_SIZE
        pivots = np.unique(np.searchsorted(cumulative, quantiles))
        residual = matrices.compute_rows(kernel, pivots) - factor[:rank, pivots].T @ factor[:rank]
        eigenvalues, eigenvectors = get_namespace(residual).linalg.eigh(residual[:, pivots])
        retained = slice(int((eigenvalues < 1e-10).sum()), None)
        new_rows = (eigenvectors[:, retained] / eigenvalues[retained] ** 0.5).T @ residual
        if not len(new_rows):
            break
        factor[rank : rank + len(new_rows)] = new_rows
        rank += len(new_rows)
        residual_diagonal = np.maximum(residual_diagonal - to_numpy((new_rows**2).sum(axis=0)), 0)
    return copy_array(factor[:rank].T), residual_diagonal


class LowRankPreconditioner:
    """A preconditioner that activates once a fit converges slowly.

    It is refreshed at an interval whose iterations cost about as much as one refresh.
    """

    def __init__(self, problem: Problem, matrices: KernelMatrices, kernel: Kernel) -> None:
        self._problem, self._matrices, self._kernel = problem, matrices, kernel
        fit_count, class_count, row_count = problem.shape
        # With two classes, both have the same Hessian.
        self._hessians_per_fit = 1 if class_count == 2 else class_count
        self._max_rank = rank = min(MAX_RANK, row_count // 2)
        hessian_count = fit_count * self._hessians_per_fit
        refresh_flops = hessian_count * 2 * rank**2 * (row_count / class_count + rank / 2)
        iteration_flops = estimate_iteration_flops(problem.shape, row_count)
        self._update_interval = max(MIN_UPDATE_INTERVAL, round(refresh_flops / iteration_flops))
        self._C, self._iterations_since_refresh = 0.0, 0
        self.is_active = False

    def update(self, curvature: Curvature, C: float, iteration: int) -> bool:
        """Refresh the preconditioner if due, and return `is_active`. Call it once per iteration."""
        problem = self._problem
        first_iteration = max(FIRST_PRECONDITIONED_ITERATION, self._update_interval)
        has_many_classes = problem.shape[1] >= LARGE_CLASS_COUNT
        if C <= MAX_WELL_CONDITIONED_C or problem.uses_early_stopping or has_many_classes:
            self.is_active = False
        elif self._C != C and (self.is_active or iteration >= first_iteration):
            self._C, row_curvature = C, self._compute_row_curvature(curvature)
            mean = np.maximum(to_numpy(row_curvature.mean(axis=(0, 1))), 1e-30)
            self._factor, residual_diagonal = _compute_pivoted_cholesky(
                self._matrices, self._kernel, mean, self._max_rank
            )
            self._residual_diagonal = problem.device.put_array(residual_diagonal)
            self.is_active = bool(residual_diagonal @ mean < MAX_RESIDUAL_FRACTION * mean.sum())
            if self.is_active:
                self._refresh_inverses(row_curvature)
        elif self.is_active and self._iterations_since_refresh >= self._update_interval:
            self._refresh_inverses(self._compute_row_curvature(curvature))
        self._iterations_since_refresh += 1
        return self.is_active

    def _compute_row_curvature(self, curvature: Curvature) -> FloatArray:
        """Return the second derivative of each row's loss in each class's score."""
        class_count = self._problem.shape[1]
        diagonal = curvature.compute_diagonal(slice(None), slice(self._hessians_per_fit))
        diagonal = cast_array(diagonal, np.float64)
        if self._problem.reference_class:
            return diagonal
        # Under the sum-to-zero constraint, raising one class's score lowers all the others.
        return diagonal * class_count / (class_count - 1)

    def _refresh_inverses(self, row_curvature: FloatArray) -> None:
        """Invert the Woodbury capacitance matrix of each fit and class."""
        row_curvature = row_curvature * (row_curvature > MIN_CURVATURE)
        self._damping = 1 / (1 + row_curvature * self._residual_diagonal)
        self._curvature, self._iterations_since_refresh = row_curvature * self._damping, 0
        rank, batch_shape = self._factor.shape[1], row_curvature.shape[:2]
        self._inverses = self._problem.device.allocate_array((*batch_shape, rank, rank), np.float64)

        def invert_hessian(index: tuple[int, ...]) -> None:
            rows = np.flatnonzero(to_numpy(self._curvature[index]))
            scaled = self._factor[rows] * self._curvature[index][rows][:, None] ** 0.5
            hessian = scaled.T @ scaled
            hessian.reshape(-1)[:: rank + 1] += 1
            inverse_factor = _invert_lower_triangular(
                get_namespace(hessian).linalg.cholesky(hessian)
            )
            self._inverses[index] = inverse_factor.T @ inverse_factor

        run_in_parallel(invert_hessian, list(itertools.product(*map(range, batch_shape))))

    def apply(self, gradient: FloatArray, out: FloatArray) -> None:
        """Write `(I + W (L L' + D))^-1 gradient` to `out`, where W is each class's curvature.

        The formula suffers from cancellation, so it is evaluated in float64.
        """
        damped = cast_array(gradient, np.float64) * self._damping
        fit_count, class_count, row_count = damped.shape
        projected = damped.reshape(-1, row_count) @ self._factor
        projected = projected.reshape(fit_count, class_count, -1, 1)
        solved = (self._inverses @ projected).reshape(fit_count * class_count, -1)
        damped -= self._curvature * (solved @ self._factor.T).reshape(damped.shape)
        self._problem.centre_classes(damped)
        out[...] = damped
        self._problem.fill_last_class(out)
