"""The automatic choice between the exact kernel and Nyström centres, from sizes and memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

from klrbench.compute.devices import CPU, Device
from klrbench.errors import InputError
from klrbench.kernel.active_set.policy import is_active_set_preferred, make_balanced_sizes
from klrbench.models.base import DataShape
from klrbench.models.cost import estimate_active_set_cost

# The dense solver takes too long on more rows, except on a GPU.
MAX_DENSE_ROWS = 60_000
# The centre count is BASE_CENTRE_COUNT up to BASE_CLASS_COUNT classes, and doubles for each factor
# of 10 beyond. It is a multiple of CENTRE_COUNT_STEP, and is lowered until it fits in memory.
BASE_CENTRE_COUNT, BASE_CLASS_COUNT, MAX_CENTRE_COUNT, CENTRE_COUNT_STEP = 2000, 10, 8000, 500


class MemoryBudget(NamedTuple):
    """The memory limit of one model, with the host name and the hint for the error message."""

    bytes: float
    host_name: str
    hint: str


class ApproximationPlan(NamedTuple):
    """The `centres` and `fallback_centres` of a learner, of which at most one is set.

    `message` is None unless the fit is expected to use Nyström centres.
    """

    centres: int | None
    fallback_centres: int | None = None
    message: str | None = None


def list_centre_counts(class_count: int) -> range:
    """Return the automatic numbers of Nyström centres, from the preferred one downwards."""
    growth = 2 ** math.log10(max(1, class_count / BASE_CLASS_COUNT))
    step_count = round(min(MAX_CENTRE_COUNT, BASE_CENTRE_COUNT * growth) / CENTRE_COUNT_STEP)
    return range(step_count * CENTRE_COUNT_STEP, 0, -CENTRE_COUNT_STEP)


def is_active_set_expected(shape: DataShape, centres: int | None) -> bool:
    """Return whether a balanced sample of `shape` favours the active set over the dense solver."""
    class_sizes = make_balanced_sizes(shape.row_count, shape.class_count)
    return is_active_set_preferred(class_sizes, shape.feature_count, centres)


def plan_approximation(
    estimate_bytes: Callable[[int | None], float],
    memory_budget: MemoryBudget,
    shape: DataShape,
    device: Device,
    requested_count: int | None,
    allow_approximation: bool,
) -> ApproximationPlan:
    """Choose the Nyström centres of a model. Raise `InputError` if it exceeds `memory_budget`.

    `estimate_bytes` maps a centre count, or None for the dense exact kernel, to peak memory. With
    `allow_approximation` and no `requested_count`, the dense exact kernel is preferred if it is
    feasible, and otherwise the largest count that fits.
    """
    centres, is_too_slow = requested_count, shape.row_count > MAX_DENSE_ROWS and not device.is_gpu
    if allow_approximation and not requested_count:
        options = [*([] if is_too_slow else [None]), *list_centre_counts(shape.class_count)]
        feasible = (count for count in options if estimate_bytes(count) <= memory_budget.bytes)
        centres = next(feasible, options[-1])
    if estimate_bytes(centres) > memory_budget.bytes:
        raise InputError(
            f"a model of {shape.row_count} rows and {shape.class_count} classes requires about "
            f"{estimate_bytes(centres) / 1e9:.1f} GB, but the memory limit of "
            f"{memory_budget.host_name} is "
            f"{memory_budget.bytes / 1e9:.1f} GB. {memory_budget.hint}"
        )
    if not centres or centres >= shape.row_count:
        return ApproximationPlan(centres)
    message = f"The fit is approximate: it uses {centres} Nyström centres"
    if requested_count:
        return ApproximationPlan(centres, message=f"{message}.")
    limitation = "take too long" if is_too_slow else "not fit in memory"
    message += f", since the exact kernel would {limitation}."
    if (
        device == CPU
        and is_active_set_expected(shape, centres)
        and estimate_active_set_cost(shape).bytes <= memory_budget.bytes
    ):
        return ApproximationPlan(None, centres)
    return ApproximationPlan(centres, message=message)
