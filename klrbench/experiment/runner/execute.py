"""Execution of pending runs, and writing of their run directories."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from klrbench.compute.progress import create_progress_bar
from klrbench.data.dataset import Dataset
from klrbench.errors import RunError, format_list
from klrbench.experiment.methods import Method
from klrbench.experiment.runner import records
from klrbench.experiment.runner.executor import Executor, Job
from klrbench.experiment.runner.fit_task import FitTask, merge_results
from klrbench.experiment.runner.manifest import build_manifest
from klrbench.experiment.runner.pending import PendingRun
from klrbench.experiment.runner.plan import RunPlan
from klrbench.experiment.runner.records import RunResults
from klrbench.experiment.runner.worker import run_pending_tasks, run_user_function
from klrbench.experiment.user_method import UserWeightFunction
from klrbench.results.writing import SummaryWriter, write_run

logger = logging.getLogger(__name__)


def execute_runs(
    runs: Sequence[PendingRun], executor: Executor, write_summary: SummaryWriter
) -> Iterator[Path]:
    """Execute `runs`, and yield each run directory as soon as it is written.

    A failed draw or method does not stop the other runs; it raises `RunError` at the end.
    """
    failures = []
    with create_progress_bar("", sum(run.flops for run in runs)) as progress_bar:
        for run in runs:
            plan, start_time = run.plan, time.perf_counter()
            progress_bar.set_description_str(plan.name)
            results, draw_errors = _run_pending_tasks(run, executor, progress_bar)
            if draw_errors:
                failures.append(
                    f"{plan.name}: source draw {format_list([*draw_errors])} failed, so no run "
                    f"directory was written; the other draws are cached. "
                    f"{next(iter(draw_errors.values()))}"
                )
                continue
            method_errors = _run_user_functions(plan, executor, results)
            failures += [f"{plan.name}: {name} failed: {e}" for name, e in method_errors.items()]
            if any(set(p.experiment.method_names) <= set(method_errors) for p in plan.points):
                continue
            with tqdm.external_write_mode(file=sys.stderr):
                seconds, hardware = time.perf_counter() - start_time, executor.describe_hardware()
                write_run(
                    plan.run_directory,
                    build_manifest(
                        plan, results, method_errors, hardware, run.search_count, seconds
                    ),
                    records.build_csv_tables(plan, results, method_errors),
                    write_summary,
                    plan.cache.path,
                    records.build_parquet_tables(plan, results, method_errors),
                )
                logger.info(
                    f"{plan.name}: {run.search_count} model searches, {run.pending_draw_count} "
                    f"source draws scored, {run.cached_draw_count} reused; wrote "
                    f"{plan.run_directory}"
                )
                yield plan.run_directory
    if failures:
        raise RunError("; ".join(failures))


def _run_pending_tasks(
    run: PendingRun, executor: Executor, progress_bar: "tqdm[Any]"
) -> tuple[RunResults, dict[str, str]]:
    """Return the cached and new results of `run`, and the error of each failed source draw."""
    plan, results, errors = run.plan, dict(run.cached_results), {}
    if not run.pending_tasks:
        return results, {}
    jobs = [
        Job(
            partial(run_pending_tasks, group),
            plan.points[group[0].point_index].dataset,
            [] if group[0].needs_fit else [group[0].task.model_key],
            list({name: None for pending in group for name in pending.task.code_references}),
        )
        for group in run.task_groups
    ]
    try:
        for outcomes in executor.run_jobs(jobs, plan.cache, plan.resources):
            for point_index, source_index, learner_name, flops, result in outcomes:
                if isinstance(result, str):
                    errors[str(source_index)] = result
                else:
                    results.setdefault((point_index, source_index), {})[learner_name] = result
                progress_bar.update(min(flops, (progress_bar.total or 0) - progress_bar.n))
    except BrokenExecutor as error:
        raise RunError(
            f"{plan.name}: a worker process was killed, usually for lack of memory. Completed fits "
            "are cached: run the command again, with a lower --jobs if it fails again"
        ) from error
    return results, errors


def _run_user_functions(plan: RunPlan, executor: Executor, results: RunResults) -> dict[str, str]:
    """Add the methods that call a user's function to `results`. Return the errors by method."""
    errors = {}
    for point_index, point in enumerate(plan.points):
        for learner_name, learner in point.learners.items():
            for method in learner.function_methods:
                jobs = [_make_function_job(task, method, point.dataset) for task in learner.tasks]
                try:
                    outcomes = dict(
                        executor.run_jobs(
                            jobs, plan.cache, plan.resources, requires_subprocess=True
                        )
                    )
                except BrokenExecutor:
                    outcomes = {0: "the function crashed its worker process"}
                for source_index, result in sorted(outcomes.items()):
                    if isinstance(result, str):
                        errors[method.name] = result
                    else:
                        draw = results[point_index, source_index]
                        draw[learner_name] = merge_results(draw[learner_name], result)
    return errors


def _make_function_job(task: FitTask, method: Method, dataset: Dataset) -> Job:
    assert isinstance(method.compute_weights, UserWeightFunction)
    references = [method.compute_weights.reference, *task.code_references]
    return Job(partial(run_user_function, task, method), dataset, [task.model_key], references)
