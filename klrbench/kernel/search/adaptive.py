"""Local search: choose the feature transform, then hill-climb gamma and C for each kernel."""

from collections.abc import Callable
from typing import get_args

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import copy_array, to_numpy
from klrbench.kernel.feature_transform import FeatureTransformParams, Warp
from klrbench.kernel.kernels import Kernel, KernelName, estimate_median_squared_distance
from klrbench.kernel.search.early_stopping import (
    SEARCH_PLATEAU_SLOPE,
    SEARCH_TOL,
    solve_with_early_stopping,
)
from klrbench.kernel.search.trials import (
    GRID_CS,
    SearchSpace,
    Trial,
    find_nearest_index,
    run_hill_climbing,
)
from klrbench.kernel.solver.descent import Descent
from klrbench.kernel.solver.problem import Problem
from klrbench.kernel.sorted_sample import MatricesFactory

ADAPTIVE_CS = tuple(10.0**exponent for exponent in range(-3, 7))
INITIAL_C = 100.0
# Kernels are compared up to this C. A larger C is slow, and can compensate for a wrong gamma.
MAX_COMPARISON_C = 1000.0
# A decay is -log of the kernel value at the median distance; see `Kernel.from_decay`.
INITIAL_DECAY: dict[KernelName, float] = {"gaussian": 1.5, "laplace": 0.7}
DEFAULT_C, DEFAULT_DECAY = 100.0, 4.0
# Hill climbing continues while a step gains MIN_RELATIVE_GAIN * min(loss, uniform loss - loss) plus
# MIN_UNIFORM_LOSS_GAIN * uniform loss. The uniform loss is the loss of zero scores.
MIN_RELATIVE_GAIN, MIN_UNIFORM_LOSS_GAIN = 0.02, 0.001
# A trial that needs more iterations has a very large C that compensates for a wrong gamma.
MAX_TRIAL_ITERATIONS = 100


class AdaptiveSearch:
    """A search that compares early-stopped fits by their validation loss.

    `get_matrices(params)` returns the sample's matrices under a feature transform, and
    `compute_loss(scores)` returns a trial's validation loss. The search uses no bounds, so it also
    supports a non-convex loss. If `space.kind` is not "adaptive", every grid point is evaluated.
    """

    def __init__(
        self,
        get_matrices: MatricesFactory,
        problem: Problem,
        compute_loss: Callable[[FloatArray], float],
        space: SearchSpace,
        tol: float,
        max_iter: int,
    ) -> None:
        self._get_matrices, self._problem, self._compute_loss = get_matrices, problem, compute_loss
        self._space, self._tol, self._max_iter = space, tol, max_iter
        Cs = sorted(set(space.Cs or (ADAPTIVE_CS if space.kind == "adaptive" else GRID_CS)))
        max_C = max(Cs[0], MAX_COMPARISON_C) if space.kind == "adaptive" else np.inf
        self._Cs, self._larger_Cs = [C for C in Cs if max_C >= C], [C for C in Cs if max_C < C]
        self._kernel_losses: dict[tuple[Kernel, FeatureTransformParams], float] = {}
        zeros = np.zeros(problem.shape[1:], np.float32)
        self._uniform_loss = float(problem.loss.evaluate(zeros, out=zeros).mean())
        self.kind = "adaptive" if space.kind == "adaptive" else "exhaustive"
        self.trials: list[Trial] = []

    @property
    def best_trial(self) -> Trial:
        completed = (trial for trial in self.trials if trial.status != "abandoned")
        return min(completed, key=lambda trial: trial.loss)

    def run(self) -> None:
        """Run the search. Afterwards `best_trial.iterate` is set."""
        space, params = self._space, self._space.transform_params
        names = [space.kernel or "gaussian"]
        if space.is_kernel_searched and space.kernel is None:
            names.append("laplace")
        if space.is_kernel_searched and space.warp is None:
            options = [params._replace(warp=warp) for warp in get_args(Warp)]
            params = self._choose_transform(names[0], options)
        if space.is_kernel_searched and space.whiten is None:
            params = self._choose_transform(names[0], [params, params._replace(whiten=True)])
        for name in names:
            self._search_gammas(name, params)
        if self._larger_Cs and self._Cs[-1] == self.best_trial.C:
            self._search_larger_Cs(self.best_trial)

    def run_default_trial(self) -> None:
        """Run a single trial, for a sample with too few held-out rows to compare trials.

        The default kernel is narrow, so the model resembles a nearest-neighbour classifier.
        """
        space, self.kind = self._space, "none"
        params, name = space.transform_params, space.kernel or "gaussian"
        kernels, index = self._list_kernels(name, params, DEFAULT_DECAY)
        trial = Trial(self._Cs[find_nearest_index(self._Cs, DEFAULT_C)], kernels[index], params)
        self._run_trial(Descent(self._problem, self._get_matrices(params), trial.kernel), trial)

    def _search_larger_Cs(self, start: Trial) -> None:
        """Increase C beyond `MAX_COMPARISON_C`, warm-started from the trial `start`."""
        descent = Descent(self._problem, self._get_matrices(start.transform_params), start.kernel)
        descent.restart(start.iterate, start.C)
        previous_loss = start.loss
        for C in self._larger_Cs:
            loss = self._run_trial(descent, Trial(C, start.kernel, start.transform_params))
            if not self._should_continue(loss, previous_loss - loss):
                break
            previous_loss = loss

    def _choose_transform(
        self, name: KernelName, options: list[FeatureTransformParams]
    ) -> FeatureTransformParams:
        """Evaluate each of `options` at the initial gamma, and return the best transform so far."""
        for params in options:
            if all(trial.transform_params != params for trial in self.trials):
                kernels, index = self._list_kernels(name, params, INITIAL_DECAY[name])
                self._search_Cs(kernels[index], params)
        return self.best_trial.transform_params

    def _list_kernels(
        self, name: KernelName, params: FeatureTransformParams, decay: float
    ) -> tuple[list[Kernel], int]:
        """Return the kernels of the search space, and the index of the one nearest to `decay`."""
        squared_distance = estimate_median_squared_distance(self._get_matrices(params).X)
        kernels = self._space.list_kernels(name, squared_distance)
        gamma = Kernel.from_decay(name, decay, squared_distance).gamma
        return kernels, find_nearest_index([kernel.gamma for kernel in kernels], gamma)

    def _search_gammas(self, name: KernelName, params: FeatureTransformParams) -> None:
        kernels, start = self._list_kernels(name, params, INITIAL_DECAY[name])
        self._search_axis(len(kernels), start, lambda i: self._search_Cs(kernels[i], params))

    def _search_Cs(self, kernel: Kernel, params: FeatureTransformParams) -> float:
        """Return the lowest loss found over C for `kernel` and `params`. The result is cached."""
        if (kernel, params) not in self._kernel_losses:
            descent = Descent(self._problem, self._get_matrices(params), kernel)
            # Start one index below the best C so far: only an increasing C gets a warm start.
            expected_C = min(self.best_trial.C, 10 * INITIAL_C) if self.trials else INITIAL_C
            self._kernel_losses[kernel, params] = self._search_axis(
                len(self._Cs),
                max(0, find_nearest_index(self._Cs, expected_C) - 1),
                lambda index: self._run_trial(descent, Trial(self._Cs[index], kernel, params)),
            )
        return self._kernel_losses[kernel, params]

    def _search_axis(self, length: int, start: int, compute_loss: Callable[[int], float]) -> float:
        """Minimise `compute_loss` over `range(length)`, by hill climbing or exhaustively."""
        if self._space.kind == "adaptive":
            return run_hill_climbing(length, start, compute_loss, self._should_continue)
        return min(map(compute_loss, range(length)))

    def _should_continue(self, loss: float, gain: float) -> bool:
        """Return whether to take another step after one that lowered the loss by `gain` to `loss`.

        Gains diminish, so a `loss` that exceeds the best by more than `gain` will not reach it.
        """
        uniform_loss = self._uniform_loss
        min_gain = (
            MIN_RELATIVE_GAIN * max(0, min(loss, uniform_loss - loss))
            + MIN_UNIFORM_LOSS_GAIN * uniform_loss
        )
        return gain > min_gain and loss - gain < self.best_trial.loss

    def _run_trial(self, descent: Descent, trial: Trial) -> float:
        """Fit and record `trial`. Return its loss, or infinity if it is abandoned."""
        is_optional = self._space.kind == "adaptive" and len(self.trials) > 0
        may_abandon = is_optional and self._max_iter > MAX_TRIAL_ITERATIONS
        max_iter = MAX_TRIAL_ITERATIONS if may_abandon else self._max_iter
        tol = max(self._tol, SEARCH_TOL)
        converged = solve_with_early_stopping(
            descent, trial.C, self._compute_loss, tol, max_iter, SEARCH_PLATEAU_SLOPE
        )
        self.trials.append(trial)
        trial.iteration_count = descent.iteration_count
        if may_abandon and not converged:
            trial.status = "abandoned"
            return np.inf
        trial.status = "solved" if converged else "unconverged"
        trial.loss = self._compute_loss(to_numpy(descent.scores))
        if self.best_trial is trial:
            for other in self.trials:
                other.iterate = None
            trial.iterate = copy_array(descent.iterate)
        return trial.loss
