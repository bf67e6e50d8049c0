"""The search space, the record of each trial, and one-dimensional hill climbing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.kernel.feature_transform import FeatureTransformParams, Warp
from klrbench.kernel.kernels import Kernel, KernelName

SearchKind = Literal["adaptive", "certified", "exhaustive"]
TrialStatus = Literal["solved", "pruned", "abandoned", "unconverged"]

GRID_CS = (0.1, 1.0, 10.0, 100.0, 1000.0)
# Base-2 exponents of the kernel's decay at the median distance; see `Kernel.from_decay`.
GRID_GAMMA_EXPONENTS = range(-1, 5)
ADAPTIVE_GAMMA_EXPONENTS = range(-8, 9)


@dataclass(frozen=True)
class SearchSpace:
    """The hyperparameter values to search.

    An adaptive search chooses each field that is None. A grid search uses its default instead.
    """

    kind: SearchKind
    Cs: Sequence[float] | None = None
    gammas: Sequence[float] | None = None
    kernel: KernelName | None = None
    warp: Warp | None = None
    whiten: bool | None = None

    @property
    def transform_params(self) -> FeatureTransformParams:
        """`warp` and `whiten`, with None replaced by the identity transform."""
        return FeatureTransformParams(self.warp or "none", bool(self.whiten))

    @property
    def is_kernel_searched(self) -> bool:
        """Whether the search may choose the kernel type and the feature transform.

        Explicit `gammas` are meaningful only for one kernel type and one distance.
        """
        return self.kind == "adaptive" and self.gammas is None

    def get_single_trial(self) -> "Trial":
        """Return the only trial of a space with exactly one C and one gamma."""
        (C,), (gamma,) = self.Cs or (), self.gammas or ()
        return Trial(C, Kernel(self.kernel or "gaussian", gamma), self.transform_params, "solved")

    def list_kernels(self, name: KernelName, median_squared_distance: float) -> list[Kernel]:
        """Return the kernels of type `name` to search, sorted by gamma."""
        if self.gammas is not None:
            return [Kernel(name, gamma) for gamma in sorted(set(self.gammas))]
        base_exponent = round(np.log2(Kernel.from_decay(name, 1, median_squared_distance).gamma))
        exponents = ADAPTIVE_GAMMA_EXPONENTS if self.kind == "adaptive" else GRID_GAMMA_EXPONENTS
        return [Kernel(name, 2.0 ** (base_exponent + exponent)) for exponent in exponents]


@dataclass(eq=False)
class Trial:
    """One hyperparameter setting and its result.

    `lower_bound` and `upper_bound` enclose the held-out loss of the exact optimum.
    """

    C: float
    kernel: Kernel
    transform_params: FeatureTransformParams
    status: TrialStatus = "pruned"
    loss: float = np.nan
    lower_bound: float = 0.0
    upper_bound: float = np.inf
    iteration_count: int = 0
    iterate: FloatArray | None = field(default=None, repr=False)

    def has_same_kernel(self, other: "Trial") -> bool:
        """Return whether `other` has the same kernel and feature transform."""
        return (self.kernel, self.transform_params) == (other.kernel, other.transform_params)

    def get_hyperparameters(self) -> dict[str, Any]:
        """Return `C`, `gamma`, `kernel`, `warp` and `whiten` under their stored keys."""
        return {
            "C": self.C,
            "gamma": self.kernel.gamma,
            "kernel": self.kernel.name,
            "warp": self.transform_params.warp,
            "whiten": self.transform_params.whiten,
        }

    def to_record(self) -> dict[str, Any]:
        """Return the hyperparameters and the result as one row of `cv_results_`."""
        return self.get_hyperparameters() | {
            "status": self.status,
            "loss": self.loss,
            "lower_bound": self.lower_bound,
            "upper_bound": self.upper_bound,
            "iterations": self.iteration_count,
        }


def find_nearest_index(grid: Sequence[float], value: float) -> int:
    """Return the index of the element of `grid` that is nearest to `value` on a log scale."""
    return int(np.abs(np.log(np.divide(grid, value))).argmin())


def run_hill_climbing(
    length: int,
    start: int,
    compute_loss: Callable[[int], float],
    should_continue: Callable[[float, float], bool],
) -> float:
    """Return the lowest `compute_loss(index)` found by hill climbing on `range(length)`.

    The index increases from `start`, or decreases if increasing it gave no improvement. Either
    direction continues while `should_continue(lowest loss, gain of the last step)` is True.
    """
    best_loss = compute_loss(start)
    for indices in (range(start + 1, length), range(start - 1, -1, -1)):
        has_improved = False
        for index in indices:
            previous_loss, best_loss = best_loss, min(best_loss, compute_loss(index))
            has_improved |= best_loss < previous_loss
            if not should_continue(best_loss, previous_loss - best_loss):
                break
        if has_improved:
            break
    return best_loss
