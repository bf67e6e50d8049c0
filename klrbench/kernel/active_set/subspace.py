"""Subspace Newton steps on an active set: `solver.subspace` for classes of unequal row counts."""

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.active_set.selection import ActiveSet
from klrbench.kernel.solver.newton_system import (
    RIDGE_FACTOR,
    make_positive_definite,
    run_conjugate_gradient,
)

COEF, SCORES = range(2)


class ClassSubspaces:
    """The span of the (slots, 2, pairs) `directions`, with a factor for each class and slot.

    Classes are indexed in the order of the active set's batches.
    """

    def __init__(self, active_set: ActiveSet, directions: FloatArray) -> None:
        self._batches, self._rows = active_set.batches, active_set.rows
        # Each batch's view has shape (2, classes, slots, rows).
        self._bases = [batch.get_view(directions).transpose(1, 2, 0, 3) for batch in self._batches]
        self._batch_starts = np.cumsum(
            [len(batch.classes) for batch in self._batches[:-1]], dtype=int
        )

    def compute_newton_step(
        self, gradient_coef: FloatArray, proba: FloatArray, weighted_proba: FloatArray
    ) -> FloatArray:
        """Return the function in the span that minimises the objective's quadratic model."""
        hessians = self._build_class_hessians(weighted_proba * (1 - proba))

        def multiply_by_hessian(factors: FloatArray) -> FloatArray:
            """Multiply by the diagonal blocks, and add the coupling between a row's classes."""
            changes = self._combine_directions(factors, SCORES) * proba
            changes -= np.bincount(self._rows, changes).astype(np.float32)[self._rows]
            return hessians @ factors + self._compute_projections(changes * weighted_proba)

        factors = run_conjugate_gradient(
            multiply_by_hessian, np.linalg.inv(hessians), -self._compute_projections(gradient_coef)
        )
        return np.stack(
            [self._combine_directions(factors, COEF), self._combine_directions(factors, SCORES)]
        )

    def _build_class_hessians(self, curvature: FloatArray) -> FloatArray:
        """Return each class's damped Hessian in its directions, with the other classes fixed."""
        blocks: dict[int, FloatArray] = {}

        def compute_batch_hessians(index: int) -> None:
            coef, scores = self._bases[index]
            weights = self._batches[index].get_view(curvature)[:, None]
            blocks[index] = (scores * weights + coef) @ scores.mT

        run_in_parallel(compute_batch_hessians, range(len(self._batches)))
        hessians = np.concatenate([blocks[index] for index in sorted(blocks)], dtype=float)[None]
        diagonals = np.abs(hessians.diagonal(axis1=2, axis2=3))
        ridge = RIDGE_FACTOR * np.finfo(np.float32).eps * diagonals
        return make_positive_definite((hessians + hessians.mT) / 2, ridge)

    def _combine_directions(self, factors: FloatArray, part: int) -> FloatArray:
        """Return the `part` (`COEF` or `SCORES`) of the directions' linear combination."""
        batch_factors = np.split(factors[0].mT.astype(np.float32), self._batch_starts)
        pairs = zip(batch_factors, self._bases, strict=True)
        return np.concatenate([values @ basis[part] for values, basis in pairs], axis=None)

    def _compute_projections(self, coef: FloatArray) -> FloatArray:
        """Return each class's RKHS inner products of its directions with the function of `coef`."""
        pairs = zip(self._batches, self._bases, strict=True)
        products = [basis[SCORES] @ batch.get_view(coef)[..., None] for batch, basis in pairs]
        return np.concatenate(products, dtype=float)[None]
