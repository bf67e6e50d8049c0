"""The split of planned tasks into cached and pending ones, and the `--dry-run` summary."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from klrbench.errors import InputError
from klrbench.experiment.config import Config
from klrbench.experiment.runner.executor import Executor
from klrbench.experiment.runner.fit_task import PendingTask
from klrbench.experiment.runner.plan import Planner, PointPlan, RunPlan
from klrbench.experiment.runner.records import RunResults
from klrbench.models.cost import STARTUP_FLOPS, measure_flops_per_second
from klrbench.results.writing import check_run_directory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingRun:
    """A plan, the results of its cached tasks, and its pending tasks."""

    plan: RunPlan
    cached_results: RunResults
    pending_tasks: list[PendingTask]

    @property
    def flops(self) -> float:
        return sum(pending.flops for pending in self.pending_tasks)

    @property
    def search_count(self) -> int:
        """The number of models to fit."""
        return sum(pending.needs_fit for pending in self.pending_tasks)

    @property
    def pending_draw_count(self) -> int:
        """The number of source draws with a pending task, summed over the sweep points."""
        return len({(p.point_index, p.task.source_index) for p in self.pending_tasks})

    @property
    def cached_draw_count(self) -> int:
        draw_count = sum(point.experiment.seeds.sources for point in self.plan.points)
        return draw_count - self.pending_draw_count

    @property
    def task_groups(self) -> list[list[PendingTask]]:
        """The pending tasks grouped by model, most expensive first. Each group is one job."""
        groups: dict[str, list[PendingTask]] = {}
        for pending in self.pending_tasks:
            groups.setdefault(pending.task.model_key, []).append(pending)
        return sorted(groups.values(), key=lambda group: -sum(pending.flops for pending in group))


def prepare_runs(
    configs: Sequence[Config], output_directory: Path, executor: Executor, force: bool = False
) -> list[PendingRun]:
    """Validate and plan all `configs`, log their warnings, and return their pending runs."""
    name, count = Counter(config.name.casefold() for config in configs).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{count} configs are named {name!r} and would share a run directory; rename one"
        )
    planner = Planner(output_directory, executor)
    plans = [planner.plan_run(config) for config in configs]
    runs = find_pending_work(plans, force)
    for plan in plans:
        for message in dict.fromkeys(text for point in plan.points for text in point.warnings):
            logger.warning("%s: %s", plan.name, message)
    return runs


def find_pending_work(plans: Sequence[RunPlan], force: bool) -> list[PendingRun]:
    """Look up the tasks of `plans` in the cache, unless `force` is True.

    A model that several tasks share is fitted by the first of them.
    """
    scheduled_model_keys: set[str] = set()

    def add_point(run: PendingRun, point_index: int, point: PointPlan) -> None:
        cache = run.plan.cache
        for name, learner in point.learners.items():
            for task in learner.tasks:
                uses_cache = task.is_result_cacheable and not force
                result = cache.load(task.result_key) if uses_cache else None
                if result and task.is_finished(result):
                    draw_key = point_index, task.source_index
                    run.cached_results.setdefault(draw_key, {})[name] = result
                    continue
                needs_fit = task.model_key not in scheduled_model_keys and (
                    force or not cache.has_key(task.model_key)
                )
                scheduled_model_keys.add(task.model_key)
                flops = learner.scoring_cost.flops + (learner.fit_cost.flops if needs_fit else 0)
                run.pending_tasks.append(PendingTask(point_index, task, result, needs_fit, flops))

    runs = [PendingRun(plan, {}, []) for plan in plans]
    for run in runs:
        check_run_directory(run.plan.run_directory)
        for point_index, point in enumerate(run.plan.points):
            add_point(run, point_index, point)
    return runs


def describe_pending_work(runs: Sequence[PendingRun]) -> str:
    """Return the `--dry-run` summary of the sizes, pending work, memory and time of `runs`."""
    flops_per_second, lines, total_seconds = measure_flops_per_second(), [], 0.0
    for run in runs:
        plan, resources, first_point = run.plan, run.plan.resources, run.plan.points[0]
        scenario, seeds = first_point.experiment.scenario, first_point.experiment.seeds
        busy_worker_count = max(1, min(resources.workers, len(run.task_groups)))
        seconds = run.flops / (flops_per_second * busy_worker_count * resources.threads**0.8)
        seconds += STARTUP_FLOPS / flops_per_second / len(runs)
        total_seconds += seconds
        size_keys = filter(None, ("n_source", "n_test", scenario.adaptation_size_key))
        worker_bytes = max(point.worker_bytes for point in plan.points)
        lines.append(f"{plan.name}: {scenario.title} on {first_point.dataset}")
        if swept_keys := ", ".join(first_point.values):
            point_count = len(plan.points)
            lines.append(f"  sweep:   {point_count} points over {swept_keys}; the first is shown")
        lines += [
            "  sizes:   " + ", ".join(f"{key} {scenario.get_size(key)}" for key in size_keys),
            f"  repeats: {seeds.sources} source draws × {seeds.targets} target draws",
            f"  work:    {run.search_count} model searches, "
            f"{run.pending_draw_count} source draws to score, {run.cached_draw_count} cached",
            f"  workers: {resources.workers}, with {resources.threads} threads each",
            f"  memory:  about {worker_bytes / 1e9:.2f} GB per worker",
            f"  time:    roughly {_format_duration(seconds)}",
        ]
    return "\n".join([*lines, f"Total time: roughly {_format_duration(total_seconds)}"])


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
