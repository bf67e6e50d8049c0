"""Selection of alpha and gamma for kernel ridge regression by leave-one-out error."""

from collections.abc import Sequence

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import CPU, Device
from klrbench.kernel.kernels import Kernel, estimate_median_squared_distance
from klrbench.kernel.ridge import LeaveOneOut, NystroemLeaveOneOut
from klrbench.kernel.search.trials import SearchSpace, Trial, find_nearest_index, run_hill_climbing

GRID_ALPHAS = tuple(10.0**exponent for exponent in range(-2, 4))
ADAPTIVE_ALPHAS = tuple(10 ** (exponent / 2) for exponent in range(-8, 9))
INITIAL_ALPHA, INITIAL_DECAY = 1.0, 2.0
# Hill climbing continues while a step lowers the error by this fraction. The threshold is small
# because label noise accounts for most of the error.
MIN_RELATIVE_GAIN = 1e-5


def search_ridge(
    X: FloatArray,
    targets: FloatArray,
    space: SearchSpace,
    centres: IntArray | None = None,
    device: Device = CPU,
    replicate_ids: IntArray | None = None,
) -> list[Trial]:
    """Search `space` and return the evaluated trials. `Trial.C` and `space.Cs` hold alpha.

    Equal rows are left out together, unless their `replicate_ids` differ.
    """
    leave_one_out = (
        LeaveOneOut(X, targets, device, replicate_ids)
        if centres is None
        else NystroemLeaveOneOut(X, targets, centres, device, replicate_ids)
    )
    name, is_adaptive = space.kernel or "gaussian", space.kind == "adaptive"
    squared_distance = estimate_median_squared_distance(leave_one_out.sample.X)
    kernels = space.list_kernels(name, squared_distance)
    alphas = sorted(set(space.Cs or (ADAPTIVE_ALPHAS if is_adaptive else GRID_ALPHAS)))
    trials: list[Trial] = []

    def run_trials(kernel: Kernel, alphas: Sequence[float]) -> float:
        errors = leave_one_out.compute_errors(kernel, alphas)
        for alpha, error in zip(alphas, errors, strict=True):
            trials.append(
                Trial(alpha, kernel, space.transform_params, "solved", error, error, error)
            )
        return min(errors)

    def should_continue(error: float, gain: float) -> bool:
        return gain > MIN_RELATIVE_GAIN * error

    def search_alphas(kernel_index: int) -> float:
        initial_alpha = min(trials, key=lambda trial: trial.loss).C if trials else INITIAL_ALPHA
        return run_hill_climbing(
            len(alphas),
            find_nearest_index(alphas, initial_alpha),
            lambda index: run_trials(kernels[kernel_index], [alphas[index]]),
            should_continue,
        )

    if is_adaptive:
        initial_gamma = Kernel.from_decay(name, INITIAL_DECAY, squared_distance).gamma
        start = find_nearest_index([kernel.gamma for kernel in kernels], initial_gamma)
        run_hill_climbing(len(kernels), start, search_alphas, should_continue)
    else:
        for kernel in kernels:
            run_trials(kernel, alphas)
    return trials
