"""The problem restricted to an active set, solved by subspace Newton steps.

A function is a (2, pairs) array of coefficients and scores, so an inner product needs no product
with the kernel, and an iteration needs one.
"""

from typing import NamedTuple

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.kernel.active_set.blocks import KernelBlocks
from klrbench.kernel.active_set.subspace import ClassSubspaces
from klrbench.kernel.losses import MIN_EXPONENT
from klrbench.kernel.solver.subspace import MAX_SCORE_INCREASE

# The subspace holds the gradient, the iterate and this many previous steps.
HISTORY_LENGTH = 6
MAX_LINE_SEARCH_STEPS, ARMIJO_FRACTION, OBJECTIVE_ROUNDING = 20, 1e-4, 1e-7
# Keeps a row's sum of exponentials finite.
MAX_EXPONENT = 600.0


class Iterate(NamedTuple):
    """A function with its restricted objective and each row's restricted cross-entropy.

    `proba` is each pair's restricted probability, and `weighted_proba` is that times the weight
    of its row's loss.
    """

    function: FloatArray
    objective: float
    row_losses: FloatArray
    proba: FloatArray
    weighted_proba: FloatArray


class RestrictedSolution(NamedTuple):
    """The last iterate, and the absolute duality gap of the restricted problem."""

    iterate: Iterate
    duality_gap: float
    iteration_count: int
    converged: bool


def _compute_inner_product(first: FloatArray, second: FloatArray) -> float:
    return float((first[0] * second[1]).sum(dtype=np.float64))


class RestrictedProblem:
    """Minimise sum_i loss_weights[i] CE_i + |f|^2 / 2, with each softmax over the active classes.

    `loss_weights` is C times the rows' weights. `class_offsets` are added within the loss.
    """

    def __init__(
        self, blocks: KernelBlocks, loss_weights: FloatArray, class_offsets: FloatArray | None
    ) -> None:
        self._blocks, self._loss_weights = blocks, loss_weights
        self._active_set = active_set = blocks.active_set
        self._pair_weights = loss_weights.astype(np.float32)[active_set.rows]
        self._offsets = active_set.log_weights
        if class_offsets is not None:
            self._offsets = self._offsets + class_offsets.astype(np.float32)[active_set.classes]
        self._class_starts = np.flatnonzero(np.diff(active_set.classes, prepend=-1))
        self._class_lengths = np.diff(self._class_starts, append=len(active_set.classes))

    def solve(self, tol: float, max_iter: int) -> RestrictedSolution:
        """Iterate from zero until the relative duality gap is at most `tol`.

        The solution on another active set is a worse start: its scores are far too high at the
        new pairs.
        """
        iterate = self._evaluate_objective(np.zeros((2, len(self._active_set.rows)), np.float32))
        directions = np.empty((2 + HISTORY_LENGTH, *iterate.function.shape), np.float32)
        for iteration in range(max_iter + 1):
            gradient = self._compute_gradient(iterate)
            duality_gap = _compute_inner_product(gradient, gradient) / 2
            converged = abs(duality_gap) <= tol * iterate.objective
            if converged or iteration == max_iter:
                break
            directions[0], directions[1] = gradient, iterate.function
            subspaces = ClassSubspaces(self._active_set, directions[: 2 + iteration])
            step = subspaces.compute_newton_step(gradient[0], iterate.proba, iterate.weighted_proba)
            successor = self._run_line_search(iterate, gradient, self._clip_step(step, gradient))
            if successor is None:
                break
            directions[2 + iteration % HISTORY_LENGTH] = successor.function - iterate.function
            iterate = successor
        return RestrictedSolution(iterate, duality_gap, iteration, converged)

    def _evaluate_objective(self, function: FloatArray) -> Iterate:
        rows, label_pairs = self._active_set.rows, self._active_set.label_pairs
        terms = np.add(function[1], self._offsets, dtype=np.float64)
        terms -= terms[label_pairs][rows]
        np.exp(terms.clip(MIN_EXPONENT, MAX_EXPONENT, out=terms), out=terms)
        totals = np.bincount(rows, terms)
        proba = (terms / totals[rows]).astype(np.float32)
        row_losses = np.log(totals)
        objective = self._loss_weights @ row_losses + _compute_inner_product(function, function) / 2
        return Iterate(function, float(objective), row_losses, proba, proba * self._pair_weights)

    def _compute_gradient(self, iterate: Iterate) -> FloatArray:
        coef = iterate.function[0] + iterate.weighted_proba
        coef[self._active_set.label_pairs] -= self._pair_weights[self._active_set.label_pairs]
        return self._blocks.build_function(coef)

    def _clip_step(self, direction: FloatArray, gradient: FloatArray) -> FloatArray:
        """Scale each class to `MAX_SCORE_INCREASE`, unless the result is no descent direction."""
        increases = np.maximum.reduceat(direction[1], self._class_starts)
        factors = MAX_SCORE_INCREASE / np.maximum(increases, MAX_SCORE_INCREASE)
        clipped = direction * factors.repeat(self._class_lengths)
        return clipped if _compute_inner_product(gradient, clipped) < 0 else direction

    def _run_line_search(
        self, start: Iterate, gradient: FloatArray, direction: FloatArray
    ) -> Iterate | None:
        """Backtrack until Armijo's condition holds. Return None if no step satisfies it."""
        slope, length = _compute_inner_product(gradient, direction), 1.0
        if not slope < 0:
            return None
        for _ in range(MAX_LINE_SEARCH_STEPS):
            candidate = self._evaluate_objective(start.function + length * direction)
            increase = candidate.objective - start.objective
            if increase <= ARMIJO_FRACTION * length * slope + OBJECTIVE_ROUNDING * start.objective:
                return candidate
            # The minimum of the interpolating parabola, within safeguards.
            length *= min(max(-slope * length / (2 * (increase - slope * length)), 0.1), 0.5)
        return None
