"""The commands `run`, `fetch` and `init`. Results go to standard output, messages to the log."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from klrbench.data.dataset import DatasetSettings, expand_dataset_shorthand
from klrbench.data.load import load_dataset
from klrbench.errors import InputError, RunError
from klrbench.experiment.config import Config, find_config, list_shipped_configs, load_config
from klrbench.experiment.runner.execute import execute_runs
from klrbench.experiment.runner.executor import Executor
from klrbench.experiment.runner.pending import describe_pending_work, prepare_runs
from klrbench.fields import validate_config
from klrbench.papers.summaries import read_runs_with_published_values, write_summary
from klrbench.report.statistics import ScoreSummary
from klrbench.report.terminal import format_run_summary
from klrbench.results.run import Run

# The shipped configs that `klrbench init` lists.
STARTER_CONFIGS = (
    "template",
    "digits_longtail",
    "digits_labelshift",
    "digits_transfer",
    "digits_complementary",
    "satimage_labelshift",
    "ranked_longtail",
    "ranked_labelshift",
    "saved_outputs",
)

logger = logging.getLogger(__name__)


def run_configs(
    names_or_paths: Sequence[str],
    output_directory: Path,
    executor: Executor,
    overrides: Sequence[str],
    *,
    dry_run: bool,
    force: bool,
    check: bool,
) -> None:
    """Run the configs and print one table per config. With `check`, verify `expect` ranges."""
    configs = [load_config(find_config(name), overrides) for name in names_or_paths]
    if check:
        for config in configs:
            _require_expectations(config)
    pending_runs = prepare_runs(configs, output_directory, executor, force or check)
    if dry_run:
        print(describe_pending_work(pending_runs))
        return
    failures: list[str] = []
    shown_notes: set[str] = set()
    for run_directory in execute_runs(pending_runs, executor, write_summary):
        runs = read_runs_with_published_values(run_directory)
        print(format_run_summary(runs, shown_notes), flush=True)
        if check:
            failures += [failure for run in runs for failure in _find_failed_expectations(run)]
    if failures:
        raise RunError("check failed: " + "; ".join(failures))
    if check:
        logger.info("Check passed: every result is in its expected range.")


def _require_expectations(config: Config) -> None:
    for experiment in (point.experiment for point in config.points):
        if not any(experiment.expect.values()):
            raise InputError(f"{config.name}: --check needs ranges under the key 'expect'")
        for method in experiment.expect:
            if method not in experiment.method_names:
                raise InputError(f"{config.name}: expect.{method} is not listed under 'methods'")


def _find_failed_expectations(run: Run) -> list[str]:
    """Return a message for each mean of `run` that is outside its `expect` range."""
    failures = []
    for method, ranges in run.config["expect"].items():
        for metric, (low, high) in ranges.items():
            mean = ScoreSummary.from_scores(run.scores.get((method, metric), np.empty(0))).mean
            if not low <= mean <= high:
                failures.append(
                    f"{run.label}: {method}'s mean {metric} is {mean:.4f}, outside the expected "
                    f"range [{low:g}, {high:g}]"
                )
    return failures


def fetch_datasets(names: Sequence[str]) -> None:
    """Download the datasets `names`, which may be OpenML ids, and print their shapes."""
    for name in names:
        data = expand_dataset_shorthand(int(name) if name.isdecimal() else name)
        dataset = load_dataset(validate_config(DatasetSettings, data))
        print(f"{dataset}, from {dataset.origin}")


def init_config(name: str | None) -> None:
    """Copy the shipped config `name`, or the template to NAME.yaml; list them if it is None."""
    shipped = list_shipped_configs()
    if name is None:
        width = max(map(len, STARTER_CONFIGS))
        for stem in STARTER_CONFIGS:
            first_line = shipped[stem].read_text("utf-8").partition("\n")[0]
            print(stem.ljust(width), first_line.removeprefix("#"))
        logger.info("All shipped configs run by name; docs/reference/configs.md lists them.")
        return
    stem = name.removesuffix(".yaml")
    path = Path(f"{stem}.yaml")
    try:
        with path.open("xb") as file:
            file.write(shipped.get(stem, shipped["template"]).read_bytes())
    except FileExistsError as error:
        raise InputError(f"{path} already exists; move it or choose another NAME") from error
    logger.info("Wrote %s. Edit it, and then run: klrbench run %s", path, path)
