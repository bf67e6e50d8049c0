"""Preconditioner for the Nyström form: a per-class Newton step in the leading features.

Without it, the condition number and the iteration count grow with the number of rows per class.
"""

import itertools
import math

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import cast_array, convert_like, get_namespace, to_numpy
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.losses import Curvature
from klrbench.kernel.nystroem import NystroemFeatures
from klrbench.kernel.solver.problem import LARGE_CLASS_COUNT, Problem

SAMPLED_ROWS_PER_FEATURE = 6
# At rank sqrt(RANK_FACTOR * rows per class), an update costs about one product with the features.
RANK_FACTOR = 8
MIN_RANK = 64


def choose_preconditioner_rank(shape: tuple[int, int, int], coef_count: int) -> int:
    """Return the rank for `shape` (fits, classes, rows), or 0 if preconditioning does not pay."""
    _, class_count, row_count = shape
    rank = int(math.sqrt(RANK_FACTOR * row_count / class_count))
    return min(rank, coef_count) if rank >= MIN_RANK and class_count < LARGE_CLASS_COUNT else 0


class Preconditioner:
    """The inverse Hessian of each fit and class in the `rank` features of largest eigenvalue."""

    def __init__(self, problem: Problem, rank: int) -> None:
        self._rank, self._batch_shape = rank, problem.shape[:2]
        self._inverses = problem.device.allocate_array((*self._batch_shape, rank, rank), np.float64)
        self.is_initialised = False

    def update(self, features: NystroemFeatures, curvature: Curvature) -> None:
        """Estimate and invert each Hessian, from rows sampled in proportion to their curvature."""
        cross_kernel, sample_size = features.cross_kernel, SAMPLED_ROWS_PER_FEATURE * self._rank
        leading_whitening = convert_like(features.whitening[:, -self._rank :], cross_kernel)

        def invert_hessian(index: tuple[int, ...]) -> None:
            diagonal = curvature.compute_diagonal(*(slice(i, i + 1) for i in index))
            cumulative = np.maximum(to_numpy(diagonal)[0, 0], 0).cumsum(dtype=np.float64)
            sample_weight = cumulative[-1] / sample_size
            rows = np.searchsorted(cumulative, (np.arange(sample_size) + 0.5) * sample_weight)
            sample = cast_array(cross_kernel[rows] @ leading_whitening, np.float64)
            hessian = sample.T @ sample * float(sample_weight)
            hessian.reshape(-1)[:: self._rank + 1] += 1
            self._inverses[index] = get_namespace(hessian).linalg.inv(hessian)

        run_in_parallel(invert_hessian, list(itertools.product(*map(range, self._batch_shape))))
        self.is_initialised = True

    def apply(self, gradient: FloatArray) -> None:
        """Multiply the leading features of `gradient` in place by the inverse Hessians."""
        leading = gradient[..., -self._rank :]
        leading[...] = (self._inverses @ cast_array(leading, np.float64)[..., None])[..., 0]
