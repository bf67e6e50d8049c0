"""Entry points of worker jobs. They return errors as strings, so that other draws can finish."""

from typing import NamedTuple

from klrbench.data.dataset import Dataset
from klrbench.errors import InputError
from klrbench.experiment.methods import Method
from klrbench.experiment.runner.cache import Cache
from klrbench.experiment.runner.fit_task import FitTask, PendingTask, TaskResult
from klrbench.experiment.user_code.references import describe_exception


class TaskOutcome(NamedTuple):
    """A pending task's identifiers and estimated cost, and its result or error message."""

    point_index: int
    source_index: int
    learner_name: str
    flops: float
    result: TaskResult | str


def run_pending_tasks(
    pending_tasks: list[PendingTask], dataset: Dataset, cache: Cache
) -> list[TaskOutcome]:
    """Run `pending_tasks` in order. Only `InputError` and `OSError` propagate."""
    outcomes = []
    for pending in pending_tasks:
        task = pending.task
        result: TaskResult | str
        try:
            result = task.run(dataset, cache, pending.cached_result, pending.needs_fit)
        except (InputError, OSError):
            raise
        except Exception as error:  # a user's estimator may raise anything
            result = describe_exception(error)
        identifiers = pending.point_index, task.source_index, task.learner_factory.name
        outcomes.append(TaskOutcome(*identifiers, pending.flops, result))
    return outcomes


def run_user_function(
    task: FitTask, method: Method, dataset: Dataset, cache: Cache
) -> tuple[int, TaskResult | str]:
    """Return the source index of `task`, and the result or error message of `method` on it."""
    try:
        return task.source_index, task.run_user_function(dataset, cache, method)
    except (Exception, SystemExit) as error:  # a user's function may raise anything
        return task.source_index, describe_exception(error)
