"""Radial kernels, their matrices and their expansions, computed in cache-sized tiles."""

import math
from typing import Literal, NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray, FloatType, IntArray
from klrbench.compute.devices import CPU, Device, cast_array, convert_like, get_namespace, to_numpy
from klrbench.compute.progress import advance_progress
from klrbench.compute.threads import run_in_parallel, use_thread_pool
from klrbench.kernel.losses import MIN_EXPONENT
from klrbench.kernel.symmetric import MAX_FULL_STORAGE_ROWS, SymmetricMatrix

TILE_SIZE = 384
# Prediction uses float32 distances while gamma |x|^2 is below this. The worst error is 5e-4.
MAX_FLOAT32_EXPONENT = 4000

KernelName = Literal["gaussian", "laplace"]


class Kernel(NamedTuple):
    """A radial kernel: `gaussian` is exp(-gamma |x - x'|^2), `laplace` is exp(-gamma |x - x'|)."""

    name: KernelName
    gamma: float

    @classmethod
    def from_decay(cls, name: KernelName, decay: float, squared_distance: float) -> "Kernel":
        """Return the kernel whose value at `squared_distance` is exp(-decay)."""
        return cls(name, decay / squared_distance ** (1 if name == "gaussian" else 0.5))

    @property
    def has_extreme_scale(self) -> bool:
        """Whether the squared length scale risks overflow or underflow in float32."""
        return abs(math.log10(self.gamma)) * (1 if self.name == "gaussian" else 2) > 25

    def evaluate(self, squared_distances: FloatArray, dtype: FloatType) -> FloatArray:
        """Return the kernel values at `squared_distances` as a new array of `dtype`."""
        xp = get_namespace(squared_distances)
        with np.errstate(over="ignore"):
            if self.has_extreme_scale and dtype == np.float32:
                return cast_array(self.evaluate(squared_distances, np.float64), dtype)
            if self.name == "laplace":
                exponent = xp.abs(cast_array(squared_distances, dtype))
                xp.sqrt(exponent, out=exponent)
                exponent *= -float(self.gamma)
            else:
                exponent = cast_array(squared_distances, dtype) * -float(self.gamma)
        xp.clip(exponent, MIN_EXPONENT, 0.0, out=exponent)
        return xp.exp(exponent, out=exponent)


def compute_jitter(row_count: int, dtype: FloatType) -> float:
    """Return the diagonal jitter, which offsets negative eigenvalues caused by rounding."""
    return float(np.finfo(dtype).eps * np.sqrt(row_count))


def _subsample_rows(X: FloatArray) -> FloatArray:
    return X[:: max(1, len(X) // 64)]


def build_left_factor(X: FloatArray, origin: FloatArray) -> FloatArray:
    """Return L such that `L @ build_right_factor(L).T` is the matrix of squared distances.

    The product suffers from cancellation, so L is float64 and its rows are centred on `origin`.
    """
    left = np.ones((len(X), X.shape[1] + 2))
    centred = np.subtract(X, origin, out=left[:, :-2], dtype=np.float64)
    left[:, -2] = np.einsum("ij,ij->i", centred, centred)
    return left


def build_right_factor(left: FloatArray) -> FloatArray:
    """Map each row [x, |x|^2, 1] of `left` to [-2 x, 1, |x|^2]."""
    right = left * -2
    right[:, -2], right[:, -1] = 1, left[:, -2]
    return right


def estimate_column_medians(X: FloatArray) -> FloatArray:
    """Return the column medians of a subsample of `X`, a centre that is robust to outliers."""
    sample = np.sort(_subsample_rows(X), axis=0)
    return np.asarray(sample[len(sample) // 2])


def estimate_median_squared_distance(X: FloatArray) -> float:
    """Return the median squared distance between distinct rows of a subsample, or 1 if none."""
    left = build_left_factor(_subsample_rows(X), estimate_column_medians(X))
    distances = left @ build_right_factor(left).T
    distances = np.sort(distances[distances > 1e-12 * left[:, -2]])
    return float(distances[len(distances) // 2]) if len(distances) else 1.0


def should_cache_distances(row_count: int, class_count: int, feature_count: int) -> bool:
    """Return whether the time saved by reusing distances across kernels justifies their memory."""
    return row_count <= MAX_FULL_STORAGE_ROWS or feature_count > 4 * class_count + 100


def estimate_kernel_flops(entry_count: float, feature_count: int) -> float:
    """Return the cost of `entry_count` kernel entries, in float32 matrix-product flops."""
    return entry_count * (4 * feature_count + 350)


class KernelMatrices:
    """The kernel matrices of `X`, cached for one kernel at a time in a reused buffer.

    With `cache_distances`, float32 matrices reuse one triangle of squared distances across kernels.
    With `store_full`, both triangles are stored regardless of the row count.
    """

    def __init__(
        self,
        X: FloatArray,
        device: Device = CPU,
        *,
        cache_distances: bool = False,
        store_full: bool = False,
    ) -> None:
        self.X, self.device, self._store_full = X, device, store_full
        left = build_left_factor(X, estimate_column_medians(X))
        self._left, self._right = device.put_array(left), device.put_array(build_right_factor(left))
        self._matrix: SymmetricMatrix | None = SymmetricMatrix(
            len(X), np.float32, device, store_full
        )
        self._dtype: FloatType = np.float32
        self._kernel: Kernel | None = None
        blocks = [
            slice(band.start + block.start, min(band.start + block.stop, band.stop))
            for band in self._matrix.bands
            for block in device.split_into_blocks(band.stop - band.start, TILE_SIZE)
        ]
        self._tiles = [(rows, columns) for i, rows in enumerate(blocks) for columns in blocks[i:]]
        self._distance_cache: FloatArray | None = None
        if cache_distances:
            size = max(block.stop - block.start for block in blocks)
            self._distance_cache = device.allocate_array((len(self._tiles), size, size), np.float32)
        self._has_cached_distances = False

    def compute_rows(self, kernel: Kernel, rows: IntArray) -> FloatArray:
        """Return the given `rows` of the kernel matrix in float64."""
        return kernel.evaluate(self._left[rows] @ self._right.T, np.float64)

    def get_matrix(self, kernel: Kernel, dtype: FloatType) -> SymmetricMatrix:
        """Return the kernel matrix. A call with another `kernel` or `dtype` invalidates it."""
        row_count = len(self._left)
        if self._matrix is None or self._dtype != dtype:
            # PyTorch allocates eagerly, so the previous matrix must be released first.
            self._matrix = self._kernel = None
            self._matrix = SymmetricMatrix(row_count, dtype, self.device, self._store_full)
            self._dtype = dtype
        matrix = self._matrix
        if self._kernel == kernel:
            return matrix
        cache = (
            self._distance_cache if dtype == np.float32 and not kernel.has_extreme_scale else None
        )

        def compute_kernel_tile(index: int) -> None:
            rows, columns = self._tiles[index]
            cache_index = index, slice(rows.stop - rows.start), slice(columns.stop - columns.start)
            if cache is not None and self._has_cached_distances:
                distances = cache[cache_index]
            else:
                distances = self._left[rows] @ self._right[columns].T
                if cache is not None:
                    with np.errstate(over="ignore"):
                        cache[cache_index] = distances
            matrix.set_tile(rows, columns, kernel.evaluate(distances, dtype))

        run_in_parallel(compute_kernel_tile, range(len(self._tiles)))
        matrix.fill_diagonal(1 + compute_jitter(row_count, dtype))
        self._has_cached_distances |= cache is not None
        self._kernel = kernel
        advance_progress(estimate_kernel_flops(row_count**2 / 2, self.X.shape[1]))
        return matrix


class KernelExpansion:
    """The function `f(x) = sum_i coef[i] k(x, X[i])`, evaluated in the dtype of `coef`.

    `coef` has shape (rows, outputs).
    """

    def __init__(
        self, X: FloatArray, kernel: Kernel, coef: FloatArray, device: Device = CPU
    ) -> None:
        self._origin, self._device = estimate_column_medians(X), device
        right = build_right_factor(build_left_factor(X, self._origin))
        # The error of a squared distance is about eps times the squared norms. It matters only near
        # a row of X, where the square root in the Laplace kernel amplifies it.
        needs_float64 = (
            kernel.name == "laplace"
            or kernel.gamma * right[:, -1].max() > MAX_FLOAT32_EXPONENT
            or kernel.has_extreme_scale
        )
        self._right = right if needs_float64 else right.astype(coef.dtype, copy=False)
        self._kernel, self._coef = kernel, coef

    @use_thread_pool()
    def __call__(self, X: FloatArray) -> FloatArray:
        """Return the scores of `X`, using one tile of working memory per thread."""
        device, dtype = self._device, self._coef.dtype.type
        coef, right = device.put_array(self._coef), device.put_array(self._right)
        scores = np.zeros((len(X), coef.shape[1]), dtype)

        def score_block(rows: slice) -> None:
            left = build_left_factor(X[rows], self._origin)
            may_overflow = left[:, -2].max() >= 1e30
            left = device.put_array(left, np.float64 if may_overflow else self._right.dtype.type)
            for columns in device.split_into_blocks(len(coef), TILE_SIZE):
                tile = self._kernel.evaluate(left @ convert_like(right[columns], left).T, dtype)
                scores[rows] += to_numpy(tile @ coef[columns])

        run_in_parallel(score_block, device.split_into_blocks(len(X), TILE_SIZE))
        return scores
