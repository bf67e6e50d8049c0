"""Cross-validated grid search over C and gamma, with optional certified pruning."""

from collections.abc import Sequence

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import copy_array
from klrbench.kernel.feature_transform import FeatureTransformParams
from klrbench.kernel.kernels import Kernel, estimate_median_squared_distance
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.search.bounds import HeldOutLossBounds
from klrbench.kernel.search.trials import Trial
from klrbench.kernel.solver.descent import Descent, solve
from klrbench.kernel.solver.forms import Matrices
from klrbench.kernel.solver.problem import MAX_WELL_CONDITIONED_C, Problem

# The kernel nearest to this decay is evaluated first. It affects the run time, never the result.
INITIAL_DECAY = 4.0
# Trials whose intervals overlap that of the best trial are refined to these multiples of `tol`.
TIE_BREAK_TOL_FACTORS = (1e-1, 1e-2, 1e-4)
ITERATE_CACHE_BYTES = 100e6


class GridSearch:
    """A grid search that bounds the held-out loss of each trial.

    If `is_certified`, a trial is pruned once its lower bound exceeds the best upper bound.
    Otherwise every trial is solved to `tol`.
    """

    def __init__(
        self,
        matrices: Matrices,
        problem: Problem,
        held_out_weights: FloatArray,
        is_certified: bool,
        tol: float,
        max_iter: int,
    ) -> None:
        assert isinstance(problem.loss, CrossEntropyLoss), "the bounds require a convex loss"
        self._loss = problem.loss
        self._matrices, self._problem, self._held_out_weights = matrices, problem, held_out_weights
        self._is_certified, self._tol, self._max_iter = is_certified, tol, max_iter
        self._bounds: HeldOutLossBounds | None = None
        self.kind = "certified" if is_certified else "exhaustive"
        self.trials: list[Trial] = []

    @property
    def best_trial(self) -> Trial:
        return self._rank_trials()[0]

    @property
    def _best_upper_bound(self) -> float:
        """An upper bound on the loss of the optimal trial."""
        return min(trial.upper_bound for trial in self.trials)

    def run(
        self, Cs: Sequence[float], kernels: Sequence[Kernel], params: FeatureTransformParams
    ) -> None:
        """Search `Cs` for each of `kernels`, which may differ only in gamma.

        Afterwards `best_trial.iterate` is set.
        """
        grid = {kernel: [Trial(C, kernel, params) for C in Cs] for kernel in kernels}
        self.trials = [trial for trials in grid.values() for trial in trials]
        squared_distance = estimate_median_squared_distance(self._matrices.X)
        initial_gamma = Kernel.from_decay(kernels[0].name, INITIAL_DECAY, squared_distance).gamma
        for kernel in sorted(kernels, key=lambda kernel: abs(np.log(kernel.gamma / initial_gamma))):
            if not all(map(self._is_prunable, grid[kernel])):
                if self._is_certified:
                    self._apply_a_priori_bounds(Cs, kernel)
                self._sweep_Cs(grid[kernel])
        self._resolve_ties()
        while self.best_trial.iterate is None:
            self._solve_trial(self.best_trial, target_gap=self._tol)
        self._bounds = None

    def _get_bounds(self, kernel: Kernel) -> HeldOutLossBounds:
        """Return the bounds and solver state for `kernel`, releasing those of any other kernel."""
        if self._bounds is None or self._bounds.descent.kernel != kernel:
            self._bounds = None
            descent = Descent(self._problem, self._matrices, kernel)
            self._bounds = HeldOutLossBounds(descent, self._loss, self._held_out_weights)
        return self._bounds

    def _apply_a_priori_bounds(self, Cs: Sequence[float], kernel: Kernel) -> None:
        """Raise the lower bounds of all trials whose gamma is at least that of `kernel`."""
        lower_bounds = self._get_bounds(kernel).compute_a_priori_lower_bounds(Cs)
        lower_bound_by_C = dict(zip(Cs, lower_bounds, strict=True))
        for trial in self.trials:
            if trial.kernel >= kernel:
                trial.lower_bound = max(trial.lower_bound, lower_bound_by_C[trial.C])

    def _sweep_Cs(self, trials: list[Trial]) -> None:
        """Solve one kernel's `trials` in increasing order of C, with warm starts.

        A certified search defers the small values of C, which are rarely optimal, to the end.
        """
        small_C_count = sum(trial.C <= MAX_WELL_CONDITIONED_C for trial in trials)
        start = max(0, small_C_count - 1) if self._is_certified else 0
        for trial in trials[start:] + trials[:start][::-1]:
            if not self._is_prunable(trial):
                self._solve_trial(trial)

    def _resolve_ties(self) -> None:
        """Refine the contenders to tighter tolerances until only one remains."""
        for factor in TIE_BREAK_TOL_FACTORS:
            for trial in self._list_contenders():
                if len(self._list_contenders()) == 1:
                    return
                if trial.lower_bound <= self._best_upper_bound and trial.status == "solved":
                    self._get_bounds(trial.kernel).descent.restart(trial.iterate, trial.C)
                    self._solve_trial(trial, target_gap=factor * self._tol)

    def _solve_trial(self, trial: Trial, target_gap: float | None = None) -> None:
        """Solve `trial` and update its bounds. With a `target_gap` it is never pruned."""
        bounds, best_upper_bound = self._get_bounds(trial.kernel), self._best_upper_bound
        descent = bounds.descent
        next_check_ratio = np.inf

        def is_certified_suboptimal() -> bool:
            nonlocal next_check_ratio
            excess = bounds.compute_current_loss() - best_upper_bound
            radius = np.sqrt(abs(descent.duality_gap.sum()))
            if excess <= 0 or radius > next_check_ratio * excess:
                return False
            lower_bound = bounds.compute_interval().lower
            trial.lower_bound = max(trial.lower_bound, lower_bound)
            # The loss minus its bound is proportional to the radius: skip checks that must fail.
            slack = max(excess + best_upper_bound - lower_bound, 1e-300)
            next_check_ratio = float(2 * radius / slack)
            return trial.lower_bound > best_upper_bound

        def is_best_or_prunable() -> bool:
            return bounds.compute_current_loss() <= best_upper_bound or is_certified_suboptimal()

        may_prune = self._is_certified and target_gap is None
        descent.start_at(trial.C)
        converged = solve(
            descent,
            self._tol,
            self._max_iter,
            target_gap=target_gap,
            should_stop=is_certified_suboptimal if may_prune else None,
        )
        if converged and may_prune and trial.C > MAX_WELL_CONDITIONED_C:
            # The duality gap, and hence the interval, grows with C. For a trial that appears
            # suboptimal, narrowing it here is cheaper than rebuilding this kernel later.
            solve(
                descent,
                self._tol,
                self._max_iter,
                target_gap=TIE_BREAK_TOL_FACTORS[-1] * self._tol,
                should_stop=is_best_or_prunable,
            )
        trial.iteration_count += descent.iteration_count
        if converged or not (may_prune and trial.lower_bound > best_upper_bound):
            interval = bounds.compute_interval()
            trial.lower_bound = max(trial.lower_bound, interval.lower)
            trial.upper_bound = min(trial.upper_bound, interval.upper)
            trial.loss = min(
                max(bounds.compute_current_loss(), trial.lower_bound), trial.upper_bound
            )
            trial.status = "solved" if converged else "unconverged"
            self._cache_iterate(trial, descent)

    def _cache_iterate(self, trial: Trial, descent: Descent) -> None:
        """Cache the iterate of `trial` for tie-breaking and the refit, if it is a contender.

        Beyond `ITERATE_CACHE_BYTES`, only the best trial and the contenders that took the most
        iterations retain their iterates.
        """
        capacity = max(2, int(ITERATE_CACHE_BYTES / descent.iterate.nbytes))
        best = self.best_trial
        contenders = [other for other in self._list_contenders() if other is not best]
        retained = [best, *sorted(contenders, key=lambda other: -other.iteration_count)][:capacity]
        for other in self.trials:
            if other not in retained:
                other.iterate = None
        if trial in retained:
            trial.iterate = copy_array(descent.iterate)

    def _rank_trials(self) -> list[Trial]:
        """Return the trials that were not pruned, sorted by loss."""
        evaluated = (trial for trial in self.trials if trial.status != "pruned")
        return sorted(evaluated, key=lambda trial: trial.loss)

    def _list_contenders(self) -> list[Trial]:
        """Return the evaluated trials that may still be optimal, sorted by loss."""
        best_upper_bound = self._best_upper_bound
        return [trial for trial in self._rank_trials() if trial.lower_bound <= best_upper_bound]

    def _is_prunable(self, trial: Trial) -> bool:
        return self._is_certified and trial.lower_bound > self._best_upper_bound
