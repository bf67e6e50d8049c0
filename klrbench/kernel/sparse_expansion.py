"""Evaluation of a kernel expansion whose coefficients are sparse."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from klrbench.compute.arrays import FloatArray
from klrbench.compute.threads import run_in_parallel, split_into_blocks, use_thread_pool
from klrbench.kernel.kernels import (
    Kernel,
    build_left_factor,
    build_right_factor,
    estimate_column_medians,
)

# A tile has this many training rows and query rows.
TILE_HEIGHT, TILE_WIDTH = 2048, 192
# A float32 squared distance has an error of a few epsilons times the query's squared norm. It is
# recomputed in float64 if it is under this fraction of that norm, so kernel errors are below 1e-4.
MIN_FLOAT32_DISTANCE_FRACTION = 1e-2
# The time of one multiplication and addition in a sparse product, in float32 matrix flops.
SPARSE_PRODUCT_FLOPS = 16


def estimate_expansion_flops(row_count: int, feature_count: int, nonzero_count: float) -> float:
    """Return the cost of scoring one query row, in float32 matrix flops."""
    return row_count * (2 * feature_count + 220) + SPARSE_PRODUCT_FLOPS * nonzero_count


class SparseKernelExpansion:
    """f(x) = sum_i coef[i] k(x, X[i]) in float32, for a sparse (rows, classes) matrix `coef`."""

    def __init__(self, X: FloatArray, kernel: Kernel, coef: sparse.csr_array) -> None:
        self._kernel, self._class_count = kernel, coef.shape[1]
        self._centre = estimate_column_medians(X)
        self._right = build_right_factor(build_left_factor(X, self._centre))
        with np.errstate(over="ignore"):
            self._right_float32 = self._right.astype(np.float32)
        self._coef_blocks = [
            (block, coef[block].T.tocsr()) for block in split_into_blocks(len(X), TILE_HEIGHT)
        ]

    def __call__(self, X: FloatArray) -> FloatArray:
        """Return the (rows, classes) scores of the rows of `X`."""
        scores = np.empty((len(X), self._class_count), np.float32)
        self.process_scores(X, lambda rows, block: np.copyto(scores[rows], block.T))
        return scores

    @use_thread_pool()
    def process_scores(self, X: FloatArray, callback: Callable[[slice, FloatArray], None]) -> None:
        """Call `callback(rows, scores)` in parallel, with (classes, rows) blocks of the scores."""

        def score_block(rows: slice) -> None:
            left = build_left_factor(X[rows], self._centre)
            scores = np.zeros((self._class_count, len(left)), np.float32)
            for block, coef in self._coef_blocks:
                scores += coef @ self._compute_tile(block, left)
            callback(rows, scores)

        run_in_parallel(score_block, split_into_blocks(len(X), TILE_WIDTH))

    def _compute_tile(self, block: slice, left: FloatArray) -> FloatArray:
        """Return the kernel between the training rows `block` and the queries of factor `left`."""
        if self._kernel.has_extreme_scale:
            return self._kernel.evaluate(self._right[block] @ left.T, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            distances = self._right_float32[block] @ left.T.astype(np.float32)
            # An overflow gives NaN, which fails the comparison too.
            is_precise = distances.min(axis=0) > MIN_FLOAT32_DISTANCE_FRACTION * left[:, -2]
            if not is_precise.all():
                distances[:, ~is_precise] = self._right[block] @ left[~is_precise].T
        return self._kernel.evaluate(distances, np.float32)
