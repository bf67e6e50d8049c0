"""Primal form of the Nyström model: weights W, features Phi, scores W Phi' and norm |W|.

Forming Phi would cost as much as many iterations, so its two factors are applied in sequence. The
small factor is applied in float64.
"""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import (
    cast_array,
    convert_like,
    get_namespace,
    multiply_into,
    to_numpy,
)
from klrbench.compute.threads import run_in_parallel, split_into_blocks, sum_terms_in_parallel
from klrbench.kernel.kernels import Kernel
from klrbench.kernel.losses import Curvature
from klrbench.kernel.nystroem import ROW_BLOCK_SIZE, NystroemFeatures, NystroemMatrices
from klrbench.kernel.solver.preconditioner import Preconditioner, choose_preconditioner_rank
from klrbench.kernel.solver.problem import Problem, compute_inner_products, flatten_and_pad

COLUMN_BLOCK_SIZE = 512
# Well-conditioned fits converge before this iteration. It is a power of two, and the preconditioner
# is updated at each later power of two.
FIRST_PRECONDITIONED_ITERATION = 4


def _multiply_in_parallel(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left @ right`, computed in parallel over column blocks."""
    shape = (*left.shape[:-1], right.shape[1])
    out = get_namespace(left).empty(shape, dtype=left.dtype, device=left.device)
    run_in_parallel(
        lambda columns: multiply_into(out[..., columns], left, right[:, columns]),
        split_into_blocks(shape[-1], COLUMN_BLOCK_SIZE),
    )
    return out


class NystroemForm:
    """Primal form of the Nyström model: `scores = coef @ Phi'`.

    Any row order is valid. Shuffled rows have the least rounding error, because their partial sums
    stay small.
    """

    is_dual = False
    true_class_kernel_sums = None
    has_used_preconditioner = False

    def __init__(self, problem: Problem, matrices: NystroemMatrices, kernel: Kernel) -> None:
        self._problem, self._matrices, self._kernel = problem, matrices, kernel
        self.coef_count = len(self._features.eigenvalues)
        self._row_blocks = problem.device.split_into_blocks(problem.shape[2], ROW_BLOCK_SIZE)
        rank = choose_preconditioner_rank(problem.shape, self.coef_count)
        self._preconditioner = Preconditioner(problem, rank) if rank else None

    @property
    def _features(self) -> NystroemFeatures:
        return self._matrices.get_features(self._kernel)

    def _to_centre_coef(self, coef: FloatArray) -> FloatArray:
        """Convert the feature weights `coef` to kernel coefficients of the centres."""
        return _multiply_in_parallel(cast_array(coef, np.float64), self._features.whitening.T)

    def compute_scores(self, coef: FloatArray, out: FloatArray) -> None:
        """Write `coef @ Phi'` to `out`. The last class of `coef` must be filled."""
        cross_kernel, (fit_count, class_count, _) = self._features.cross_kernel, out.shape
        flat_coef = flatten_and_pad(convert_like(self._to_centre_coef(coef[:, :-1]), out))

        def score_block(rows: slice) -> None:
            product = flat_coef @ convert_like(cross_kernel[rows], flat_coef).T
            product = product[: fit_count * (class_count - 1)]
            out[:, :-1, rows] = product.reshape(fit_count, class_count - 1, -1)
            self._problem.fill_last_class(out[..., rows])

        run_in_parallel(score_block, self._row_blocks)

    def _multiply_by_features(self, values: FloatArray, out: FloatArray) -> None:
        """Write `values @ Phi` to `out`, for all classes except the last."""
        (cross_kernel, whitening, _), (fit_count, class_count, _) = self._features, values.shape

        def multiply_block(rows: slice) -> FloatArray:
            product = flatten_and_pad(values[:, :-1, rows]) @ convert_like(
                cross_kernel[rows], values
            )
            return cast_array(product[: fit_count * (class_count - 1)], np.float64)

        weights = _multiply_in_parallel(
            sum_terms_in_parallel(multiply_block, self._row_blocks), whitening
        )
        out[:, :-1] = weights.reshape(fit_count, class_count - 1, -1)

    def _compute_rkhs_gradient(self, gradient: FloatArray, out: FloatArray) -> None:
        """Combine the partial derivatives in `gradient` into the gradient in the weights."""
        self._multiply_by_features(gradient[..., self.coef_count :], out=out)
        out[:, :-1] += gradient[:, :-1, : self.coef_count]
        self._problem.fill_last_class(out)

    def compute_initial_direction(self, gradient: FloatArray, out: FloatArray) -> None:
        """Write the RKHS gradient at zero and its scores to `out`."""
        self._compute_rkhs_gradient(gradient, out=out[..., : self.coef_count])
        self.compute_scores(out[..., : self.coef_count], out=out[..., self.coef_count :])

    def compute_next_directions(
        self, gradient: FloatArray, curvature: Curvature, C: float, iteration: int, out: FloatArray
    ) -> FloatArray:
        """Write the RKHS gradient and its scores to `out[0]`. Return its squared norm per fit.

        The preconditioned gradient may overwrite `out[1]`. One pass over the features scores both.
        """
        rkhs_gradient, preconditioned_gradient = out[..., : self.coef_count]
        self._compute_rkhs_gradient(gradient, out=rkhs_gradient)
        preconditioner = (
            self._preconditioner if iteration >= FIRST_PRECONDITIONED_ITERATION else None
        )
        if preconditioner:
            if iteration.bit_count() == 1 or not preconditioner.is_initialised:
                preconditioner.update(self._features, curvature)
            preconditioned_gradient[...], self.has_used_preconditioner = rkhs_gradient, True
            preconditioner.apply(preconditioned_gradient)
            self._problem.centre_classes(preconditioned_gradient)
            self._problem.fill_last_class(preconditioned_gradient)
        stacked = out[: 2 if preconditioner else 1].reshape(-1, *out.shape[2:])
        self.compute_scores(stacked[..., : self.coef_count], out=stacked[..., self.coef_count :])
        return compute_inner_products(rkhs_gradient, rkhs_gradient)

    def bound_rounding_error(self, coef: FloatArray, C: float) -> FloatArray:
        """Return the duality gap that errors in the accumulated scores could hide, over eps^2.

        These errors scale with the centres' coefficients, which cancel each other. The whitening
        amplifies the errors of the gradient in the same way.
        """
        eigenvalues = self._features.eigenvalues
        centre_coef = coef / convert_like(eigenvalues**0.5, coef)
        squared_norms = compute_inner_products(centre_coef, centre_coef)
        amplification = squared_norms / coef.shape[1] / 10 + float((1 / eigenvalues).sum())
        return C**2 * self._problem.squared_weight_sums * amplification

    def compute_jitter_error(self, gradient: FloatArray) -> float:
        """Return 0, because the Nyström features have no diagonal jitter."""
        return 0.0

    def compute_squared_norm(self, coef: FloatArray, rows: slice | IntArray) -> float:
        """Return the squared RKHS norm of the expansion on `rows` with `coef` (classes, rows)."""
        cross_kernel, whitening, _ = self._features
        weights = cast_array(coef @ convert_like(cross_kernel[rows], coef), np.float64) @ whitening
        return float((weights**2).sum())

    def bound_max_eigenvalue(self, rows: slice | IntArray, weights: FloatArray) -> float:
        """Bound the eigenvalues of `K[rows, rows] @ diag(weights)` by its trace: diag(K) <= 1."""
        return float(weights.sum())

    def to_expansion_coef(self, coef: FloatArray) -> FloatArray:
        """Convert one fit's `coef` to a NumPy array of shape (centres, classes)."""
        return to_numpy(self._to_centre_coef(coef)).T
