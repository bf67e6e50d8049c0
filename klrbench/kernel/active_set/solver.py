"""The active-set solver: rounds of selecting pairs, solving on them, and scoring all classes.

docs/explanation/solver.md derives the duality gap.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.progress import advance_progress
from klrbench.kernel.active_set.blocks import KernelBlocks
from klrbench.kernel.active_set.restricted import RestrictedProblem, RestrictedSolution
from klrbench.kernel.active_set.selection import (
    ActiveSet,
    estimate_initial_importance,
    sample_active_set,
)
from klrbench.kernel.kernels import Kernel
from klrbench.kernel.losses import MIN_EXPONENT, CrossEntropyLoss
from klrbench.kernel.search.early_stopping import FINAL_TOL, SEARCH_TOL
from klrbench.kernel.sparse_expansion import SparseKernelExpansion, estimate_expansion_flops

# A pair is active for certain if its coefficient is at least the mean coefficient of the rows'
# labels over this number, which is therefore the most negative pairs that a row has on average.
DEFAULT_RESOLUTION = 30.0
# The rounds end when the restricted objective is within this fraction of the full one.
MAX_OBJECTIVE_ERROR = 0.02
MAX_ROUNDS = 5
# With a larger relative duality gap, the sampled pairs carry too much of the solution.
MAX_RELATIVE_GAP = 0.35
MIN_IMPORTANCE = 1e-20
# Without this limit, a region of inactive rows with too high a score could displace the active
# pairs that keep the class's scores low everywhere else.
MAX_INACTIVE_IMPORTANCE = 4


class SparseSolution(NamedTuple):
    """The (rows, classes) coefficients after a round, and their measures on the full problem.

    `objective_error` is the fraction of `objective` by which the restricted problem underestimates
    it. It is large while an important pair is inactive. `converged` is of the restricted problem.
    """

    coef: sparse.csr_array
    objective: float
    relative_gap: float
    objective_error: float
    converged: bool


class ActiveSetSolver:
    """Minimise C sum_i weights[i] CE_i + |f|^2 / 2 over functions with sparse coefficients."""

    def __init__(
        self,
        X: FloatArray,
        loss: CrossEntropyLoss,
        weights: FloatArray,
        kernel: Kernel,
        max_iter: int,
    ) -> None:
        self._X, self._loss, self._weights = X, loss, weights
        self._kernel, self._max_iter = kernel, max_iter
        self._importance = estimate_initial_importance(X, loss.codes, loss.class_count)
        self._active_set: ActiveSet | None = None
        self._blocks: KernelBlocks | None = None
        self.iteration_count = 0

    def set_kernel(self, X: FloatArray, kernel: Kernel) -> None:
        """Replace the rows' features and the kernel, and keep the active set and the importance."""
        self._X, self._kernel, self._blocks = X, kernel, None

    def solve(self, C: float) -> SparseSolution | None:
        """Run rounds until the active set represents the full problem.

        Return None if the solution is not sparse. A later call starts from this importance.
        """
        if self._active_set is None:
            self.run_round(C, SEARCH_TOL)
        for _ in range(MAX_ROUNDS - 1):
            solution = self.run_round(C, FINAL_TOL)
            if solution.objective_error <= MAX_OBJECTIVE_ERROR:
                return solution if solution.relative_gap <= MAX_RELATIVE_GAP else None
        return None

    def run_round(
        self, C: float, tol: float, resolution: float = DEFAULT_RESOLUTION
    ) -> SparseSolution:
        """Select an active set, solve on it to the relative gap `tol`, and score all classes.

        The scores give the full problem's duality gap, and the next round's importance at this
        `resolution`. The gap tends to 0 as `tol` falls and `resolution` grows.
        """
        # Free the previous blocks first: they are the largest arrays.
        self._blocks = None
        self._active_set = active_set = sample_active_set(self._importance, self._loss.codes)
        self._blocks = KernelBlocks(active_set, self._X, self._kernel)
        loss_weights = C * self._weights
        problem = RestrictedProblem(self._blocks, loss_weights, self._loss.offsets)
        restricted = problem.solve(tol, self._max_iter)
        self.iteration_count += restricted.iteration_count
        iterate = restricted.iterate
        coef = active_set.build_matrix(iterate.function[0]).T

        label_coef = loss_weights - iterate.weighted_proba[active_set.label_pairs]
        threshold = np.maximum(label_coef.mean(), 1e-7 * loss_weights.mean()) / resolution
        row_losses = self._score_all_classes(coef, restricted, loss_weights / threshold)
        # An active pair's importance is not limited by MAX_INACTIVE_IMPORTANCE.
        importance = iterate.weighted_proba * np.exp(-active_set.log_weights) / threshold
        importance[active_set.label_pairs] = 0
        self._importance[active_set.classes, active_set.rows] = np.maximum(
            importance, MIN_IMPORTANCE
        )
        excess = float(loss_weights @ (row_losses - iterate.row_losses))
        # The weighted Kullback-Leibler divergence of the restricted softmax from the full one.
        divergence = excess + float(np.vdot(iterate.weighted_proba, active_set.log_weights))
        objective = iterate.objective + excess
        relative_gap = (restricted.duality_gap + divergence) / objective
        return SparseSolution(
            coef, objective, relative_gap, excess / objective, restricted.converged
        )

    def score_fold(self, C: float, weights: FloatArray, held_out_rows: IntArray) -> FloatArray:
        """Fit a fold with these row `weights` on the last active set, and score `held_out_rows`.

        The fit starts from zero, so it has no coefficient on a row whose weight is 0.
        """
        active_set = self._active_set
        assert active_set is not None
        self._blocks = self._blocks or KernelBlocks(active_set, self._X, self._kernel)
        problem = RestrictedProblem(self._blocks, C * weights, self._loss.offsets)
        solution = problem.solve(FINAL_TOL, self._max_iter)
        coef = active_set.build_matrix(solution.iterate.function[0]).T
        is_used = weights > 0
        expansion = SparseKernelExpansion(self._X[is_used], self._kernel, coef[is_used])
        return expansion(self._X[held_out_rows])

    def _score_all_classes(
        self, coef: sparse.csr_array, restricted: RestrictedSolution, row_scales: FloatArray
    ) -> FloatArray:
        """Return each row's full cross-entropy, and set the importance to probability * scale."""
        row_losses = np.empty(len(self._X))

        def update_loss_and_importance(rows: slice, scores: FloatArray) -> None:
            loss = self._loss[rows]
            row_losses[rows] = loss.evaluate(scores, out=scores)
            # Relative to the restricted softmax's denominator: otherwise one inactive class with a
            # high score would make the row's other classes look unimportant.
            excess: FloatArray = row_losses[rows] - restricted.iterate.row_losses[rows]
            ratios: FloatArray = np.exp(np.minimum(excess, -MIN_EXPONENT))
            proba: FloatArray = np.minimum(scores * ratios, 1)
            importance = proba * row_scales[rows]
            self._importance[:, rows] = importance.clip(MIN_IMPORTANCE, MAX_INACTIVE_IMPORTANCE)

        SparseKernelExpansion(self._X, self._kernel, coef).process_scores(
            self._X, update_loss_and_importance
        )
        row_count, feature_count = self._X.shape
        advance_progress(row_count * estimate_expansion_flops(row_count, feature_count, coef.nnz))
        return row_losses
