"""Kernel ridge regression on complementary labels, and its exact leave-one-out error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from klrbench.compute.arrays import FloatArray, FloatType, IntArray
from klrbench.compute.devices import CPU, Device, cast_array, convert_like, get_namespace, to_numpy
from klrbench.compute.threads import run_in_parallel, sum_terms_in_parallel, use_thread_pool
from klrbench.kernel.kernels import Kernel, KernelMatrices
from klrbench.kernel.nystroem import ROW_BLOCK_SIZE, NystroemMatrices

# One eigendecomposition serves every alpha, and costs about this many Cholesky inversions.
EIGENDECOMPOSITION_RELATIVE_COST = 10


@dataclass(frozen=True)
class DeduplicatedSample:
    """Distinct rows with their mean targets, so that duplicates are left out together.

    `targets` are row-centred and multiplied by `sqrt_counts`, the square root of each row's
    multiplicity. `within_sum_of_squares` is the total squared deviation of the centred targets from
    the mean of their duplicates. `row_count` includes duplicates.
    """

    X: FloatArray
    targets: FloatArray
    sqrt_counts: FloatArray
    within_sum_of_squares: float
    row_count: int

    @classmethod
    def from_rows(
        cls, X: FloatArray, targets: FloatArray, replicate_ids: IntArray | None = None
    ) -> "DeduplicatedSample":
        """Merge equal rows of `X`. If `replicate_ids` are given, those must be equal too."""
        keys = X if replicate_ids is None else np.c_[X, replicate_ids]
        _, first_indices, inverse_indices, counts = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        X_unique = X[first_indices]
        means = np.zeros((len(X_unique), targets.shape[1]))
        np.add.at(means, inverse_indices, targets)
        means /= counts[:, None]
        sqrt_counts = np.sqrt(counts)[:, None]
        sum_of_squares = float((_centre_rows(targets - means[inverse_indices]) ** 2).sum())
        return cls(X_unique, _centre_rows(means) * sqrt_counts, sqrt_counts, sum_of_squares, len(X))

    def compute_mean_squared_error(self, residuals: FloatArray) -> float:
        """Return the error over all rows, given the `residuals` of `targets`."""
        sum_of_squares = np.square(to_numpy(residuals), dtype=np.float64).sum()
        return (float(sum_of_squares) + self.within_sum_of_squares) / self.row_count


def _centre_rows(targets: FloatArray) -> FloatArray:
    """Subtract each row's mean, which does not affect the arg max but would dominate the error."""
    return targets - targets.mean(axis=1, keepdims=True)


def solve_ridge(
    X: FloatArray,
    targets: FloatArray,
    kernel: Kernel,
    alpha: float,
    centres: IntArray | None = None,
    device: Device = CPU,
) -> FloatArray:
    """Return `(K + alpha I)^-1 targets`, or the Nyström coefficients of the rows `centres`."""
    targets = device.put_array(targets, np.float64)
    if centres is None:
        matrix = KernelMatrices(X, device, store_full=True).get_matrix(kernel, np.float64)
        return _solve_regularised_system(matrix.panels[0], alpha, targets)
    with use_thread_pool():
        matrices = NystroemMatrices(X, X[centres], device)
        whitening = matrices.compute_whitening(kernel)[0]

        def compute_moments(rows: slice) -> FloatArray:
            features = matrices.compute_tile(kernel, rows, np.float64) @ whitening
            xp = get_namespace(features)
            return xp.concat([features.T @ features, targets[rows].T @ features])

        moments = sum_terms_in_parallel(
            compute_moments, device.split_into_blocks(len(X), ROW_BLOCK_SIZE)
        )
        rank = whitening.shape[1]
        weights = _solve_regularised_system(moments[:rank], alpha, moments[rank:].T)
        return to_numpy(whitening) @ weights


def _solve_regularised_system(matrix: FloatArray, alpha: float, targets: FloatArray) -> FloatArray:
    """Return `(matrix + alpha I)^-1 targets` as a NumPy array. `matrix` is overwritten."""
    matrix.reshape(-1)[:: len(matrix) + 1] += float(alpha)
    if not isinstance(matrix, np.ndarray):
        return to_numpy(get_namespace(matrix).linalg.solve(matrix, targets))
    factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, targets, check_finite=False)


class LeaveOneOut:
    """The leave-one-out mean squared error of the exact model on the row-centred targets.

    It is computed in the dtype of `X` if that is numerically safe, and in float64 otherwise.
    """

    def __init__(
        self,
        X: FloatArray,
        targets: FloatArray,
        device: Device = CPU,
        replicate_ids: IntArray | None = None,
    ) -> None:
        self.sample = DeduplicatedSample.from_rows(X, targets, replicate_ids)
        self._dtype = X.dtype.type
        self._matrices = KernelMatrices(
            self.sample.X, device, cache_distances=X.dtype == np.float32, store_full=True
        )

    def compute_errors(self, kernel: Kernel, alphas: Sequence[float]) -> list[float]:
        """Return the error of `kernel` for each of `alphas`."""
        sample = self.sample
        # Rounding perturbs the eigenvalues of K by up to about eps * row_count.
        is_safe = min(alphas) > 20 * np.finfo(self._dtype).eps * sample.row_count
        dtype: FloatType = self._dtype if is_safe else np.float64
        matrix = self._matrices.get_matrix(kernel, dtype).panels[0]
        targets = convert_like(sample.targets, matrix)
        sqrt_counts = convert_like(sample.sqrt_counts, matrix)
        if len(matrix) < sample.row_count:
            matrix = matrix * sqrt_counts.T * sqrt_counts
        if not isinstance(matrix, np.ndarray):
            eigenvalues, vectors = get_namespace(matrix).linalg.eigh(matrix)
            solutions = _solve_by_eigendecomposition(eigenvalues, vectors, targets, alphas)
        elif len(alphas) > EIGENDECOMPOSITION_RELATIVE_COST:
            # SciPy's `eigh` computes in float32, whereas NumPy's upcasts to float64.
            eigenvalues, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
            with use_thread_pool(1):
                solutions = iter(
                    [*_solve_by_eigendecomposition(eigenvalues, vectors, targets, alphas)]
                )
        else:
            solutions = _solve_by_cholesky(matrix, targets, alphas)
        # A leave-one-out residual is the row's coefficient over its diagonal entry of the inverse.
        return [sample.compute_mean_squared_error(coef / diagonal) for coef, diagonal in solutions]


class NystroemLeaveOneOut:
    """The leave-one-out error of the Nyström model. A left-out row remains a centre."""

    def __init__(
        self,
        X: FloatArray,
        targets: FloatArray,
        centres: IntArray,
        device: Device = CPU,
        replicate_ids: IntArray | None = None,
    ) -> None:
        self.sample = DeduplicatedSample.from_rows(X, targets, replicate_ids)
        self._dtype = X.dtype.type
        self._matrices = NystroemMatrices(self.sample.X, X[centres], device)
        self._cached: tuple[Kernel, FloatArray, FloatArray] | None = None

    @use_thread_pool()
    def compute_errors(self, kernel: Kernel, alphas: Sequence[float]) -> list[float]:
        """Return the error of `kernel` for each of `alphas`."""
        if self._cached is None or self._cached[0] != kernel:
            # Release the previous features before allocating new ones.
            self._cached = None
            self._cached = kernel, *self._compute_orthogonal_features(kernel)
        _, eigenvalues, features = self._cached
        targets = convert_like(self.sample.targets, features)
        solutions = _solve_by_eigendecomposition(eigenvalues, features, targets, alphas)
        return [
            self.sample.compute_mean_squared_error((targets - fitted) / (1 - leverage))
            for fitted, leverage in solutions
        ]

    def _compute_orthogonal_features(self, kernel: Kernel) -> tuple[FloatArray, FloatArray]:
        """Return the squared column norms, and the features rotated to orthogonal columns."""
        matrices, device, sqrt_counts = (
            self._matrices,
            self._matrices.device,
            self.sample.sqrt_counts,
        )
        whitening = cast_array(matrices.compute_whitening(kernel)[0], self._dtype)
        features = device.allocate_array((len(sqrt_counts), whitening.shape[1]), self._dtype)

        def compute_block_features_and_gram(rows: slice) -> FloatArray:
            features[rows] = matrices.compute_tile(kernel, rows, self._dtype) @ whitening
            features[rows] *= convert_like(sqrt_counts[rows], features)
            return cast_array(features[rows].T @ features[rows], np.float64)

        def transform_block(rows: slice) -> None:
            features[rows] = features[rows] @ rotation

        blocks = device.split_into_blocks(len(sqrt_counts), ROW_BLOCK_SIZE)
        gram = sum_terms_in_parallel(compute_block_features_and_gram, blocks)
        eigenvalues, eigenvectors = get_namespace(features).linalg.eigh(gram)
        rotation = convert_like(eigenvectors, features)
        run_in_parallel(transform_block, blocks)
        return convert_like(eigenvalues, features), features


def _solve_by_cholesky(
    matrix: FloatArray, targets: FloatArray, alphas: Sequence[float]
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield `H @ targets` and diag(H) as a column, for each H = (matrix + alpha I)^-1."""
    invert_triangular = linalg.get_lapack_funcs("trtri", (matrix,))
    for alpha in alphas:
        shifted = matrix.copy().T
        shifted[np.diag_indices_from(shifted)] += alpha
        factor = linalg.cholesky(shifted, lower=True, overwrite_a=True, check_finite=False)
        inverse = invert_triangular(factor, lower=True, overwrite_c=True)[0]
        # Use SciPy's BLAS, like the factorisation: NumPy's thread pool would contend with it.
        multiply = partial(linalg.get_blas_funcs("trmm", (inverse,)), 1, inverse, lower=True)
        diagonal = np.einsum("ij,ij->j", inverse, inverse)
        yield multiply(multiply(targets), trans_a=True), diagonal[:, None]


def _solve_by_eigendecomposition(
    eigenvalues: FloatArray, vectors: FloatArray, targets: FloatArray, alphas: Sequence[float]
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield `H @ targets` and diag(H) as a column, for each of `alphas`.

    H is `vectors @ diag(1 / (eigenvalues + alpha)) @ vectors.T`.
    """
    inverses = 1 / (eigenvalues[:, None] + convert_like(np.array(alphas), eigenvalues))
    starts = range(0, len(vectors), ROW_BLOCK_SIZE)
    squares = (vectors[start : start + ROW_BLOCK_SIZE] ** 2 for start in starts)
    diagonals = get_namespace(vectors).concat([block @ inverses for block in squares])
    projected = vectors.T @ targets
    for index in range(len(alphas)):
        yield vectors @ (inverses[:, index, None] * projected), diagonals[:, index, None]
