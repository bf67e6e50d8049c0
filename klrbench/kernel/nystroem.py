"""The Nyström approximation: functions in the span of the kernel at a subset of the rows."""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, FloatType, IntArray
from klrbench.compute.devices import CPU, Device, get_namespace
from klrbench.compute.progress import advance_progress
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.kernels import (
    Kernel,
    build_left_factor,
    build_right_factor,
    compute_jitter,
    estimate_column_medians,
    estimate_kernel_flops,
)

TILE_ENTRIES = 2**18
# Rows per block in a matrix product with the Nyström features.
ROW_BLOCK_SIZE = 2048


def choose_centres(strata: IntArray, centre_count: int | None) -> IntArray | None:
    """Return the sorted indices of `centre_count` random rows, or None to use all rows.

    Rows are drawn round-robin from the `strata`, so small strata are represented.
    """
    if centre_count is None or centre_count >= len(strata):
        return None
    shuffled = np.random.default_rng(0).permutation(len(strata))
    order = np.argsort(strata[shuffled], kind="stable")
    sorted_strata, rank_in_stratum = strata[shuffled[order]], np.empty_like(shuffled)
    rank_in_stratum[order] = np.arange(len(strata)) - np.searchsorted(sorted_strata, sorted_strata)
    return np.sort(shuffled[np.argsort(rank_in_stratum, kind="stable")[:centre_count]])


def estimate_whitening_flops(centre_count: int) -> float:
    """Return the cost of the eigendecomposition of the centres' kernel matrix."""
    return 15 * centre_count**3


class NystroemFeatures(NamedTuple):
    """The factors of the features `cross_kernel @ whitening`, whose Gram matrix approximates K.

    `cross_kernel` is the float32 kernel matrix between the rows and the centres. The columns of
    `whitening` are the eigenvectors of the centres' kernel matrix, divided by `sqrt(eigenvalues)`.
    """

    cross_kernel: FloatArray
    whitening: FloatArray
    eigenvalues: FloatArray


class NystroemMatrices:
    """The Nyström features of `X`, cached for one kernel at a time in a reused buffer."""

    def __init__(self, X: FloatArray, centres: FloatArray, device: Device = CPU) -> None:
        self.X, self.device, self._origin = X, device, estimate_column_medians(centres)
        left = build_left_factor(centres, self._origin)
        self._left, self._right = device.put_array(left), device.put_array(build_right_factor(left))
        self._cached: tuple[Kernel, NystroemFeatures] | None = None

    def get_features(self, kernel: Kernel) -> NystroemFeatures:
        """Return the features for `kernel`. A call with another kernel overwrites them."""
        if self._cached and self._cached[0] == kernel:
            return self._cached[1]
        device, (row_count, feature_count), centre_count = (
            self.device,
            self.X.shape,
            len(self._left),
        )
        if self._cached:
            cross_kernel = self._cached[1].cross_kernel
        else:
            cross_kernel = device.allocate_array((row_count, centre_count), np.float32)
        decomposition: list[FloatArray] = []

        def compute_tile_or_whitening(rows: slice | None) -> None:
            if rows is None:
                decomposition.extend(self.compute_whitening(kernel))
            else:
                cross_kernel[rows] = self.compute_tile(kernel, rows, np.float32)

        # One thread computes the eigendecomposition (task None) while the others compute tiles.
        tiles = device.split_into_blocks(row_count, max(16, TILE_ENTRIES // centre_count))
        run_in_parallel(compute_tile_or_whitening, [None, *tiles])
        self._cached = kernel, NystroemFeatures(cross_kernel, *decomposition)
        kernel_flops = estimate_kernel_flops(row_count * centre_count, feature_count)
        advance_progress(kernel_flops + estimate_whitening_flops(centre_count))
        return self._cached[1]

    def compute_tile(self, kernel: Kernel, rows: slice, dtype: FloatType) -> FloatArray:
        """Return the kernel matrix between `X[rows]` and the centres."""
        left = self.device.put_array(build_left_factor(self.X[rows], self._origin))
        return kernel.evaluate(left @ self._right.T, dtype)

    def compute_whitening(self, kernel: Kernel) -> tuple[FloatArray, FloatArray]:
        """Return `whitening` and `eigenvalues`, as defined in `NystroemFeatures`."""
        matrix = kernel.evaluate(self._left @ self._right.T, np.float64)
        eigenvalues, eigenvectors = get_namespace(matrix).linalg.eigh(matrix)
        # Drop the directions whose eigenvalue is below the rounding error of `cross_kernel`.
        threshold = compute_jitter(len(eigenvalues), np.float32)
        retained = slice(int((eigenvalues < threshold).sum()), None)
        return eigenvectors[:, retained] / eigenvalues[retained] ** 0.5, eigenvalues[retained]
