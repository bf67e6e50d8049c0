"""Minimisation of J = C * sum(cross-entropy) + 1/2 <A, KA>, with one product with K per iteration.

With the RKHS gradient G = A + C (P - Y), the duality gap is 1/2 <G, KG>. For a non-convex loss this
quantity only measures stationarity. In the Nyström form the coefficients are feature weights, and
the duality gap is half the squared Euclidean norm of the gradient.
"""

from collections.abc import Callable

import numpy as np

from klrbench.compute.arrays import FloatArray, FloatType
from klrbench.compute.devices import convert_like, copy_array, get_namespace, to_numpy
from klrbench.compute.progress import advance_progress
from klrbench.compute.threads import run_in_parallel
from klrbench.kernel.kernels import Kernel
from klrbench.kernel.solver.exact import ExactForm
from klrbench.kernel.solver.forms import Matrices, create_form
from klrbench.kernel.solver.problem import (
    MAX_WELL_CONDITIONED_C,
    Block,
    Problem,
    compute_inner_products,
    estimate_iteration_flops,
)
from klrbench.kernel.solver.subspace import GRADIENT_SLOT, ITERATE_SLOT, LABELS_SLOT, Subspace

DEFAULT_TOL = 1e-4
DEFAULT_MAX_ITER = 2000
MAX_LINE_SEARCH_ITERATIONS = 30
# The line search ends when |slope| is at most this fraction of its initial value.
WOLFE_CURVATURE_FACTOR = 0.3
MAX_STEP_LENGTH = 8
# The solver has stalled if neither the objective nor the gap improves for this many iterations.
STALL_ITERATIONS = 5
# An increase of C by more than MAX_C_RATIO goes through intermediate values from MIN_STAGE_C. Each
# stage ends at the relative gap STAGE_TOL or after MAX_STAGE_ITERATIONS.
MAX_C_RATIO, MIN_STAGE_C, STAGE_TOL, MAX_STAGE_ITERATIONS = 100, 10.0, 0.5, 10
# The actual rounding error is typically below this fraction of `Descent.rounding_error_bound`.
TYPICAL_ROUNDING_FRACTION = 0.02
# Above MIN_SHARING_C, folds begin with steps along a direction that they share. The last one is
# taken at an estimated relative gap of SHARED_STEP_TOL, after which the folds' gradients differ.
MIN_SHARING_C, SHARED_STEP_TOL, MAX_SHARED_STEPS = 0.1, 5e-3, 6
# Above this estimated relative gap, the folds' differences are too small a part of it to correct.
LABEL_CORRECTION_TOL = 0.05


class Descent:
    """The optimiser state of the stacked fits of `problem` with one `kernel`.

    `iterate` has shape (fits, classes, coefficients + rows), and `coef` and `scores` are views of
    its two parts. `start_at` sets C, with a warm start from the solution at a smaller C.
    """

    def __init__(self, problem: Problem, matrices: Matrices, kernel: Kernel) -> None:
        self.problem, self.matrices, self.kernel = problem, matrices, kernel
        self._allocate_state(np.float32)
        self.C = 0.0

    def _allocate_state(self, dtype: FloatType) -> None:
        """Allocate all arrays in `dtype`, and set the iterate to zero."""
        problem, self.dtype = self.problem, dtype
        self.form = form = create_form(problem, self.matrices, self.kernel, dtype)
        self._subspace = subspace = Subspace(problem, form, dtype)
        self.proba = problem.device.allocate_array(problem.shape, dtype)
        self.iterate = subspace.directions[ITERATE_SLOT]
        self.coef = self.iterate[..., : form.coef_count]
        self.scores = self.iterate[..., form.coef_count :]
        self.gradient_scores = subspace.directions[GRADIENT_SLOT, ..., form.coef_count :]
        self.iterate[...] = 0
        # Up to scale, the gradient at zero is the same for every C.
        self._evaluate_loss(-1.0)
        form.compute_initial_direction(subspace.gradient, out=subspace.directions[LABELS_SLOT])

    @property
    def relative_gap(self) -> float:
        """The total duality gap of all fits, divided by their total objective."""
        return float(self.duality_gap.sum()) / self.objective

    def restart(self, iterate: FloatArray | None = None, C: float = 0.0) -> None:
        """Reset to zero, or to an `iterate` that was found with `C` or a smaller value."""
        if iterate is not None and iterate.itemsize > self.iterate.itemsize:
            self._allocate_state(np.float64)
        elif iterate is None and self.form.has_used_preconditioner:
            # The preconditioned gradient has overwritten LABELS_SLOT, which the first step needs.
            self._allocate_state(self.dtype)
        self.iterate[...] = 0 if iterate is None else iterate
        self._subspace.clear_history()
        self.C = 0.0 if iterate is None else C

    def start_at(self, C: float) -> None:
        """Set `C` and take a first step, since at a tiny C the gap criterion would accept A = 0.

        A large increase can overshoot into a flat region of the loss, so C is raised in stages.
        """
        if C < self.C:
            self.restart()
        stage_iterations, stage_C = 0, max(10 * self.C, MIN_STAGE_C)
        while MAX_C_RATIO * max(self.C, 1) < C and stage_C < C:
            self._start_stage(stage_C)
            while self.relative_gap > STAGE_TOL and self.iteration_count < MAX_STAGE_ITERATIONS:
                self.take_step()
            stage_iterations, stage_C = stage_iterations + self.iteration_count, 10 * stage_C
        self._start_stage(C)
        self.iteration_count += stage_iterations

    def _start_stage(self, C: float) -> None:
        self.C, self.iteration_count = C, 0
        # The objective and the total duality gap after each iteration.
        self._history: list[tuple[float, float]] = []
        self._evaluate_loss(C)
        self._update_curvature()
        self._update_iterate(has_gradient_scores=False)
        if (
            isinstance(self.form, ExactForm)
            and self.form.has_shared_direction
            and MIN_SHARING_C < C <= MAX_WELL_CONDITIONED_C
        ):
            self._run_shared_steps(self.form)
        self._finish_iteration()

    def _run_shared_steps(self, form: ExactForm) -> None:
        """Take steps that cost one product for all folds together, and measure no duality gap."""
        subspace = self._subspace
        direction, relative_gap = subspace.directions[GRADIENT_SLOT], np.inf
        with subspace.detach_gradient():
            for _ in range(MAX_SHARED_STEPS):
                corrects_labels = relative_gap <= LABEL_CORRECTION_TOL
                form.compute_shared_direction(subspace.gradient, direction, corrects_labels)
                estimated_gap = float(subspace.compute_slope(direction).sum()) / 2
                relative_gap = estimated_gap / self._compute_objective()
                self._update_curvature()
                self._update_iterate(has_gradient_scores=True)
                if relative_gap <= SHARED_STEP_TOL:
                    break

    def take_step(self) -> None:
        """Run one iteration."""
        self.complete_gradient_scores()
        self._update_iterate(has_gradient_scores=True)
        self._finish_iteration()

    def complete_gradient_scores(self) -> None:
        """Make `gradient_scores` valid on each fit's training rows, as on its held-out rows."""
        if isinstance(self.form, ExactForm):
            self.form.complete_gradient_scores(self._subspace.directions[GRADIENT_SLOT])

    def _update_iterate(self, has_gradient_scores: bool) -> None:
        """Take a Newton step. `has_gradient_scores` is whether GRADIENT_SLOT is up to date."""
        direction = self._subspace.compute_newton_direction(self._curvature, has_gradient_scores)
        self._run_line_search(direction, has_gradient_scores)

    def promote_to_float64(self) -> None:
        """Continue in float64, recomputing the scores to discard accumulated rounding errors."""
        coef = copy_array(self.coef)
        self._allocate_state(np.float64)
        self.coef[...] = coef
        self.problem.fill_last_class(self.coef)
        self.form.compute_scores(self.coef, out=self.scores)
        self._evaluate_loss(self.C)
        self._finish_iteration()

    def _evaluate_loss(self, C: float) -> None:
        """Update `proba`, `row_loss` and the subspace's `gradient` at the current iterate."""
        problem, gradient, is_dual = self.problem, self._subspace.gradient, self.form.is_dual
        self._scaled_weights = problem.device.put_array(C * problem.weights, self.dtype)
        self.row_loss = np.empty(problem.weights.shape, self.dtype)
        row_gradient = gradient[..., -problem.shape[2] :]

        def evaluate_block(block: Block) -> None:
            proba, out = block.get_view(self.proba), block.get_view(row_gradient)
            row_loss = block.loss.evaluate(block.get_view(self.scores), proba)
            block.get_view(self.row_loss)[...] = to_numpy(row_loss)
            block.loss.compute_gradient(proba, block.get_view(self._scaled_weights), out)
            if is_dual:
                out += block.get_view(self.coef)
            problem.fill_last_class(out)

        run_in_parallel(evaluate_block, problem.blocks)
        if not is_dual:
            gradient[..., : self.form.coef_count] = self.coef

    def _update_curvature(self) -> None:
        self._curvature = self.problem.device_loss.build_curvature(self.proba, self._scaled_weights)

    def _finish_iteration(self) -> None:
        """Compute the gradient's scores (the product with K), `duality_gap` and `objective`."""
        form, subspace = self.form, self._subspace
        self.iteration_count += 1
        self._update_curvature()
        out = subspace.directions[GRADIENT_SLOT : LABELS_SLOT + 1]
        self.duality_gap = 0.5 * form.compute_next_directions(
            subspace.gradient, self._curvature, self.C, self.iteration_count, out
        )
        self.objective = self._compute_objective()
        advance_progress(estimate_iteration_flops(self.problem.shape, form.coef_count))
        self._history.append((self.objective, float(self.duality_gap.sum())))

    def _compute_objective(self) -> float:
        loss = float(np.vdot(self.problem.weights, self.row_loss))
        squared_norms = compute_inner_products(
            self.coef, self.scores if self.form.is_dual else self.coef
        )
        return self.C * loss + 0.5 * float(squared_norms.sum())

    @property
    def rounding_error_bound(self) -> FloatArray:
        """The duality gap of each fit that rounding errors could hide.

        Errors in the scores accumulate over the iterations, and errors in P are multiplied by C.
        The constants are empirical, and the tests validate them against float64.
        """
        accumulation = 1 + self.iteration_count / 100
        score_error = accumulation * self.form.bound_rounding_error(self.coef, self.C)
        softmax_error = 50 * self.C**2 * self.problem.squared_weight_sums
        return float(np.finfo(self.dtype).eps) ** 2 * (score_error + softmax_error)

    def is_at_precision_limit(self, rounding_bound: float) -> bool:
        """Return whether `STALL_ITERATIONS` gave no decrease, or rounding dominates the gap."""
        if len(self._history) > STALL_ITERATIONS:
            history = np.array(self._history)
            if (history[-STALL_ITERATIONS:] >= history[:-STALL_ITERATIONS].min(axis=0)).all():
                return True
        jitter_error = self.form.compute_jitter_error(self._subspace.gradient)
        noise_level = TYPICAL_ROUNDING_FRACTION * rounding_bound + jitter_error
        return bool(self.duality_gap.sum() <= noise_level)

    def _run_line_search(self, direction: FloatArray, has_gradient_scores: bool) -> None:
        """Take the full Newton step of each fit, then refine its length by the secant method."""
        subspace = self._subspace
        initial_slope = subspace.compute_slope(direction, has_gradient_scores)
        # In the primal form, an exact slope needs a product with the features, but the change in
        # the slope does not.
        offset = 0 if self.form.is_dual else initial_slope - subspace.compute_slope(direction)
        subspace.apply_step(direction)
        self._evaluate_loss(self.C)
        slope = subspace.compute_slope(direction) + offset
        slope_tol = WOLFE_CURVATURE_FACTOR * np.abs(initial_slope)
        is_active = (np.abs(slope) > slope_tol) & (initial_slope < 0)
        if not is_active.any():
            return
        # Each end of the bracket is (step length, slope). `upper` is NaN until it is found.
        lower = np.array([0 * initial_slope, -np.abs(initial_slope)])
        upper = np.full((2, len(initial_slope)), np.nan)
        length = np.ones_like(initial_slope)
        for _ in range(MAX_LINE_SEARCH_ITERATIONS):
            lower = np.where(slope < 0, (length, slope), lower)
            upper = np.where(slope < 0, upper, (length, slope))
            fraction = np.clip(lower[1] / np.minimum(lower[1] - upper[1], -1e-300), 0.1, 0.9)
            interpolated = lower[0] + fraction * (upper[0] - lower[0])
            extrapolated = np.minimum(2 * length, MAX_STEP_LENGTH)
            next_length = np.where(np.isnan(fraction), extrapolated, interpolated)
            change = np.where(is_active, next_length - length, 0)
            length = length + change
            # GRADIENT_SLOT is recomputed after the line search, so it can serve as a buffer.
            buffer = subspace.directions[GRADIENT_SLOT]
            factor = convert_like(change, direction)[:, None, None]
            self.iterate += get_namespace(direction).multiply(direction, factor, out=buffer)
            self._evaluate_loss(self.C)
            slope = subspace.compute_slope(direction) + offset
            is_active &= (np.abs(slope) > slope_tol) & (np.abs(change) > 1e-2 * np.abs(length))
            if not is_active.any():
                return


def solve(
    descent: Descent,
    tol: float,
    max_iter: int,
    *,
    target_gap: float | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> bool:
    """Iterate until the relative duality gap is at most `tol`. Return whether it was reached.

    The solver switches from float32 to float64 if rounding errors could hide a gap of `tol`. It
    continues towards a smaller `target_gap` as far as the current precision allows. It also stops
    after `max_iter` iterations, or when `should_stop()` returns True.
    """
    while True:
        gap = descent.relative_gap
        if not np.isfinite(gap):
            raise FloatingPointError(f"the solver overflowed at C={descent.C:g}; use a smaller C")
        # K is positive semi-definite, so a gap below -tol is a numerical failure.
        converged, is_at_precision_limit = abs(gap) <= tol, gap <= 0
        is_float32 = descent.dtype == np.float32
        if is_float32 or converged:
            # An early-stopped fit certifies no gap, so it needs float64 only if it stalls.
            rounding_bound = 0.0
            if not descent.problem.uses_early_stopping:
                rounding_bound = float(descent.rounding_error_bound.sum())
            is_unreliable = (
                is_float32 and converged and rounding_bound > tol / 20 * descent.objective
            )
            is_at_precision_limit = (
                is_at_precision_limit
                or is_unreliable
                or descent.is_at_precision_limit(rounding_bound)
            )
            converged = converged and not is_unreliable
        if converged and (target_gap is None or gap <= target_gap or is_at_precision_limit):
            return True
        if descent.iteration_count >= max_iter or (should_stop and should_stop()):
            return converged
        if not is_at_precision_limit:
            descent.take_step()
        elif is_float32:
            descent.promote_to_float64()
        else:
            return False
