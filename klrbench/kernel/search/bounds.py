"""Bounds on the held-out loss of a trial's exact optimum, computed from an inexact iterate.

docs/explanation/solver.md derives the bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import convert_like, to_numpy
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.solver.descent import Descent
from klrbench.kernel.solver.problem import find_constant_slices

# Relative margin for float32 rounding in the held-out scores and their loss.
ROUNDING_MARGIN = 2e-6


@dataclass(frozen=True)
class Interval:
    lower: float
    upper: float


def _to_slice_if_contiguous(rows: IntArray) -> slice | IntArray:
    """Return `rows` as a slice if they are consecutive, so that indexing returns a view."""
    is_contiguous = len(find_constant_slices(rows - np.arange(len(rows)))) == 1
    return slice(rows[0], rows[-1] + 1) if is_contiguous else rows


class HeldOutLossBounds:
    """The held-out loss V of the folds stacked in `descent`, and bounds on V at the optimum.

    V is the mean over the folds of each fold's mean cross-entropy on its held-out rows.
    """

    def __init__(
        self, descent: Descent, loss: CrossEntropyLoss, held_out_weights: FloatArray
    ) -> None:
        self.descent, self._problem = descent, descent.problem
        fold_totals = held_out_weights.sum(axis=1, keepdims=True)
        self._normalized_weights = held_out_weights / fold_totals / len(held_out_weights)
        self._rows = [_to_slice_if_contiguous(np.flatnonzero(fold)) for fold in held_out_weights]
        self._losses = [loss[rows].to_device(self._problem.device) for rows in self._rows]
        self._eigenvalue_bounds: dict[int, float] = {}

    def compute_current_loss(self) -> float:
        """Return V at the current iterate."""
        return float(np.vdot(self._normalized_weights, self.descent.row_loss))

    def compute_a_priori_lower_bounds(self, Cs: Sequence[float]) -> list[float]:
        """Return a lower bound for each of `Cs` that needs no iterate and holds for larger gammas.

        At the optimum A = C (Y - P), so a row's true-class score is at most C times its kernel sum
        over that class, and its scores sum to zero.
        """
        class_count, kernel_sums = self._problem.shape[1], self.descent.form.true_class_kernel_sums
        if self._problem.reference_class or kernel_sums is None:
            return [0.0] * len(Cs)
        is_held_out = self._normalized_weights > 0
        margins = kernel_sums[is_held_out].astype(np.float64) * class_count / (class_count - 1)
        losses = np.log1p((class_count - 1) * np.exp(-np.minimum(np.outer(Cs, margins), 700)))
        bounds = losses @ self._normalized_weights[is_held_out]
        return [float(bound) * (1 - ROUNDING_MARGIN) for bound in bounds]

    def compute_interval(self) -> Interval:
        """Return bounds from the ball that contains the optimum: centre A - G/2, radius |G|/2."""
        descent, form = self.descent, self.descent.form
        if np.vdot(self._normalized_weights, self._problem.weights):
            # A custom split validates on some of its training rows.
            descent.complete_gradient_scores()
        rounding_bound = descent.rounding_error_bound
        radii = (np.sqrt(np.abs(descent.duality_gap)) + np.sqrt(rounding_bound)) / np.sqrt(2)
        centre_loss = linear_term = quadratic_term = 0.0
        for fold, (rows, radius) in enumerate(zip(self._rows, radii, strict=True)):
            loss, weights = self._losses[fold], self._normalized_weights[fold, rows]
            scores = descent.scores[fold][:, rows] - descent.gradient_scores[fold][:, rows] / 2
            centre_loss += float(to_numpy(loss.evaluate(scores, out=scores)) @ weights)
            residual = scores
            residual[loss.true_class_index] -= 1
            residual *= convert_like(weights, residual)
            if self._problem.reference_class:
                residual = residual[:-1]
            linear_term += radius * np.sqrt(max(form.compute_squared_norm(residual, rows), 0))
            if fold not in self._eigenvalue_bounds:
                self._eigenvalue_bounds[fold] = form.bound_max_eigenvalue(rows, weights)
            quadratic_term += radius**2 * self._eigenvalue_bounds[fold] / 4
        slack = ROUNDING_MARGIN * (1 + centre_loss)
        return Interval(
            max(0.0, float(centre_loss - linear_term - slack)),
            float(centre_loss + linear_term + quadratic_term + slack),
        )
