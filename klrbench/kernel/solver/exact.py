"""Dual form of the exact model: coefficients A per row, scores KA and squared norm <A, KA>."""

from collections.abc import Sequence

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, FloatType, IntArray
from klrbench.compute.devices import CPU, get_namespace, to_numpy
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.kernels import Kernel, KernelMatrices, compute_jitter
from klrbench.kernel.losses import CrossEntropyLoss, Curvature
from klrbench.kernel.solver.fold_products import (
    ClassSums,
    TriangularProduct,
    compute_shared_direction,
)
from klrbench.kernel.solver.low_rank import LowRankPreconditioner
from klrbench.kernel.solver.problem import (
    LARGE_CLASS_COUNT,
    Problem,
    compute_inner_products,
    find_constant_slices,
    flatten_and_pad,
)
from klrbench.kernel.symmetric import SymmetricMatrix, split_columns

# With fewer folds, a product that they share saves too little.
MIN_SHARING_FOLDS = 3


def _find_row_segments(is_training_row: BoolArray) -> list[tuple[IntArray, slice]]:
    """Return (fit indices, row slice) for each run of rows that the same fits train on.

    `is_training_row` has shape (fits, rows). With more runs than fits, return a single segment.
    """
    is_boundary = np.diff(is_training_row, prepend=is_training_row[:, :1]).any(axis=0)
    slices = find_constant_slices(np.cumsum(is_boundary))
    if len(slices) > len(is_training_row):
        return [(np.arange(len(is_training_row)), slice(None))]
    return [(np.flatnonzero(is_training_row[:, rows.start]), rows) for rows in slices]


class ExactForm:
    """Dual form of the exact model: `scores = coef @ K`.

    Any row order is valid; rows sorted by fold and then by class are fastest.
    """

    # There is one coefficient per row, so those of the RKHS gradient need no product with K.
    is_dual = True

    def __init__(
        self, problem: Problem, matrices: KernelMatrices, kernel: Kernel, dtype: FloatType
    ) -> None:
        self._problem, self._matrices, self._kernel, self._dtype = problem, matrices, kernel, dtype
        self.coef_count = problem.shape[2]
        # Each row's kernel sum over its true class. Set only for cross-entropy without offsets.
        self.true_class_kernel_sums: FloatArray | None = None
        self._preconditioner = LowRankPreconditioner(problem, matrices, kernel)
        self.has_used_preconditioner = False
        self._column_blocks = split_columns(self.coef_count, problem.device)
        is_training_row = problem.weights > 0
        self._row_segments = _find_row_segments(is_training_row)
        self._row_slices_by_fit: Sequence[Sequence[slice]] = []
        if problem.shape[1] >= LARGE_CLASS_COUNT:
            row_slices_by_fit = [
                [rows for rows in find_constant_slices(mask) if mask[rows.start]]
                for mask in is_training_row
            ]
            if max(map(len, row_slices_by_fit)) <= 2:
                self._row_slices_by_fit = row_slices_by_fit
        self._triangular_product = None
        if self._row_slices_by_fit and problem.device == CPU and len(self._matrix.panels) > 1:
            self._triangular_product = TriangularProduct(problem, self._row_slices_by_fit)
        self._has_partial_scores = False
        self.has_shared_direction = (
            self._triangular_product is not None
            and len(self._row_segments) >= MIN_SHARING_FOLDS
            and isinstance(problem.loss, CrossEntropyLoss)
            and not (problem.reference_class or problem.uses_early_stopping)
        )

    @property
    def _matrix(self) -> SymmetricMatrix:
        return self._matrices.get_matrix(self._kernel, self._dtype)

    def compute_scores(self, coef: FloatArray, out: FloatArray) -> None:
        """Write `coef @ K` to `out`. `coef` must be 0 on held-out rows, with its last class filled.

        Below `LARGE_CLASS_COUNT` classes, `coef` may stack several directions, each with all fits.
        """
        (fit_count, class_count, _), matrix = self._problem.shape, self._matrix

        def multiply_by_fit(columns: slice) -> None:
            for fit, (first_rows, *other_rows) in enumerate(self._row_slices_by_fit):
                result = out[fit, :-1, columns]
                matrix.multiply_block(coef[fit, :-1, first_rows], first_rows, columns, out=result)
                for rows in other_rows:
                    result += matrix.multiply_block(coef[fit, :-1, rows], rows, columns)

        def multiply_by_segment(columns: slice) -> None:
            result = get_namespace(out).zeros_like(out[:, :-1, columns])
            for (fits, rows), flat_coef in zip(segments, segment_coefs, strict=True):
                product = matrix.multiply_block(flat_coef, rows, columns)
                product = product[: len(fits) * (class_count - 1)]
                result[fits] += product.reshape(-1, *result.shape[1:])
            out[:, :-1, columns] = result

        if self._row_slices_by_fit:
            run_in_parallel(multiply_by_fit, self._column_blocks)
        else:
            offsets = np.arange(0, len(coef), fit_count)[:, None]
            segments = [((offsets + fits).ravel(), rows) for fits, rows in self._row_segments]
            segment_coefs = [flatten_and_pad(coef[fits, :-1, rows]) for fits, rows in segments]
            run_in_parallel(multiply_by_segment, self._column_blocks)
        self._problem.fill_last_class(out)

    def compute_initial_direction(self, gradient: FloatArray, out: FloatArray) -> None:
        """Write `gradient`, the RKHS gradient at zero, and its scores to `out`."""
        out[..., : self.coef_count] = gradient
        problem, loss = self._problem, self._problem.device_loss
        scores = out[..., self.coef_count :]
        weights = problem.device.put_array(problem.weights, self._dtype)
        if isinstance(loss, CrossEntropyLoss) and loss.offsets is None:
            # The gradient is constant within each class, so its scores are class sums of K.
            self._sum_kernel_by_class(loss.codes, weights, out=scores)
            self.true_class_kernel_sums = to_numpy(scores[loss.true_class_index])
            mean = scores.mean(axis=1, keepdims=True)
            scores -= mean
            problem.fill_last_class(scores)
            mean_row_sum = float(mean.mean()) * loss.class_count
        else:
            self.compute_scores(gradient, out=scores)
            row_sums = self._matrix.multiply_principal_submatrix(weights, slice(0, self.coef_count))
            mean_row_sum = float(row_sums.mean())
        # Errors scale with the row sums of K. Cancellation amplifies them if K is nearly constant.
        mean_entry = mean_row_sum * problem.shape[0] / float(problem.weights.sum())
        self._error_amplification = mean_row_sum / max(1 - mean_entry, 1e-7)

    def _sum_kernel_by_class(self, labels: IntArray, weights: FloatArray, out: FloatArray) -> None:
        """Set `out[b, m, i]` to the sum of `weights[b, j] * K[j, i]` over the rows j of class m.

        The cost is O(rows^2), independent of the class count.
        """
        matrix, class_slices = self._matrix, find_constant_slices(labels)
        if self._triangular_product:
            sums = ClassSums(labels, weights, out.shape[1])
            run_in_parallel(
                lambda columns: np.copyto(out[..., columns], sums.compute_sums(matrix, columns)),
                self._column_blocks,
            )
            return
        out[...] = 0

        def accumulate_block(columns: slice) -> None:
            for rows in class_slices:
                label = int(labels[rows.start])
                out[:, label, columns] += matrix.multiply_block(weights[:, rows], rows, columns)

        run_in_parallel(accumulate_block, self._column_blocks)

    def compute_next_directions(
        self, gradient: FloatArray, curvature: Curvature, C: float, iteration: int, out: FloatArray
    ) -> FloatArray:
        """Write the scores of `gradient` to `out[0]`. Return its squared RKHS norm per fit.

        `gradient` is a view of the coefficients of `out[0]`. The preconditioned gradient may
        overwrite `out[1]`. One pass over K scores both. Until `complete_gradient_scores` is
        called, a fit's scores may be valid only on the rows that it holds out.
        """
        if self._triangular_product:
            self._has_partial_scores = True
            return self._triangular_product.multiply_upper_triangle(
                self._matrix, gradient, out[0, ..., self.coef_count :]
            )
        if is_preconditioned := self._preconditioner.update(curvature, C, iteration):
            self._preconditioner.apply(gradient, out=out[1, ..., : self.coef_count])
            self.has_used_preconditioner = True
        stacked = out[: 1 + is_preconditioned].reshape(-1, *out.shape[2:])
        self.compute_scores(stacked[..., : self.coef_count], out=stacked[..., self.coef_count :])
        return compute_inner_products(gradient, out[0, ..., self.coef_count :])

    def complete_gradient_scores(self, direction: FloatArray) -> None:
        """Finish the scores that `compute_next_directions` wrote to the gradient's `direction`."""
        if self._triangular_product and self._has_partial_scores:
            coef, scores = np.split(direction, 2, axis=-1)
            self._triangular_product.add_lower_triangle(self._matrix, coef, scores)
            self._has_partial_scores = False

    def compute_shared_direction(
        self, gradient: FloatArray, out: FloatArray, corrects_labels: bool
    ) -> None:
        """Write an approximate `gradient` and its scores. Requires `has_shared_direction`."""
        problem = self._problem
        assert isinstance(problem.loss, CrossEntropyLoss)
        compute_shared_direction(
            problem,
            self._matrix,
            problem.loss.codes,
            self._row_segments,
            gradient,
            out,
            corrects_labels,
        )

    def bound_rounding_error(self, coef: FloatArray, C: float) -> FloatArray:
        """Return the duality gap that errors in the accumulated scores could hide, over eps^2.

        These errors propagate through K and are multiplied by C (P - Y), which is about -A.
        """
        return 5 * self._error_amplification * compute_inner_products(coef, coef) ** 2

    def compute_jitter_error(self, gradient: FloatArray) -> float:
        """Return the part of the duality gap that is due to the jitter on the diagonal of K."""
        squared_norm = float(compute_inner_products(gradient, gradient).sum())
        return compute_jitter(self.coef_count, self._dtype) * squared_norm

    def compute_squared_norm(self, coef: FloatArray, rows: slice | IntArray) -> float:
        """Return the squared RKHS norm of the expansion on `rows` with `coef` (classes, rows)."""
        scores = self._matrix.multiply_principal_submatrix(coef, rows)
        return float(coef.reshape(-1) @ scores.reshape(-1))

    def bound_max_eigenvalue(self, rows: slice | IntArray, weights: FloatArray) -> float:
        """Return the Collatz-Wielandt bound for the positive `K[rows, rows] @ diag(weights)`."""
        weights, matrix = self._problem.device.put_array(weights, self._dtype), self._matrix
        row_sums = matrix.multiply_principal_submatrix(weights, rows)
        return float(
            (matrix.multiply_principal_submatrix(weights * row_sums, rows) / row_sums).max()
        )

    def to_expansion_coef(self, coef: FloatArray) -> FloatArray:
        """Convert one fit's `coef` to a NumPy array of shape (rows, classes)."""
        return to_numpy(coef).T
