"""`klrbench reproduce`: runs the papers' configs, and writes the comparison tables and figures."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from klrbench.errors import InputError, RunError
from klrbench.experiment.config import Config, list_shipped_configs, load_config
from klrbench.experiment.runner.execute import execute_runs
from klrbench.experiment.runner.executor import Executor
from klrbench.experiment.runner.pending import find_pending_work
from klrbench.experiment.runner.plan import Planner
from klrbench.papers.agreement import (
    MANY_DRAWS_SUFFIX,
    PRESET_SUFFIXES,
    SPARSE_SUFFIX,
    RunsByName,
    build_comparison_chart,
)
from klrbench.papers.published import TABLE_1
from klrbench.papers.rates import build_rate_charts, build_rate_tables
from klrbench.papers.summaries import read_runs_with_published_values, write_summary
from klrbench.papers.table1 import build_beyond_table1, build_table1
from klrbench.report.charts import AnyChart, assign_method_colors
from klrbench.report.curves import build_sweep_chart
from klrbench.report.render import Table, write_table_files
from klrbench.report.tables import build_summary_tables
from klrbench.report.terminal import format_terminal_tables
from klrbench.results.metrics import METRICS
from klrbench.results.run import Run

logger = logging.getLogger(__name__)

FIGURE1_SCENARIOS = ("longtail", "labelshift", "transfer")
RATE_STUDIES = (
    "labelshift",
    "labelshift_unlabelled",
    "transfer",
    "transfer_auxiliary",
    "longtail",
    "with_candidates",
    "without_assumption",
    "with_classes",
)


@dataclass
class Reproducer:
    """Runs shipped configs, and writes tables and figures to `output_directory`.

    `source_draw_count` overrides each config's `seeds.sources`. `skip_reasons` records, by
    dataset, why it could not be run.
    """

    output_directory: Path
    source_draw_count: int | None
    executor: Executor
    skip_reasons: dict[str, str] = field(default_factory=dict)

    def load_config(self, name: str, *overrides: str) -> Config:
        if self.source_draw_count:
            overrides = (*overrides, f"seeds.sources={self.source_draw_count}")
        return load_config(list_shipped_configs()[name], overrides)

    def run_configs(self, configs: Sequence[Config]) -> Iterator[list[Run]]:
        """Yield each config's runs as it finishes, skipping points whose dataset is unavailable."""
        planner, plans = Planner(self.output_directory, self.executor), []
        for config in configs:
            points = []
            for point in config.points:
                dataset = point.experiment.dataset.name or config.name
                try:
                    if dataset not in self.skip_reasons:
                        points.append(planner.plan_point(config, point))
                except (InputError, RunError) as error:
                    self.skip_reasons[dataset] = str(error)
                    logger.warning(f"Skipping {dataset}: {error}")
            if points:
                plans.append(planner.combine_points(config, points))
        pending_runs = find_pending_work(plans, force=False)
        directories = execute_runs(pending_runs, self.executor, write_summary)
        return map(read_runs_with_published_values, directories)

    def run_named_configs(self, *names: str) -> list[list[Run]]:
        return list(self.run_configs([self.load_config(name) for name in names]))

    def write_figure(self, stem: str, charts: Sequence[AnyChart]) -> None:
        from klrbench.report.plots import write_figure

        write_figure(self.output_directory / stem, charts)
        logger.info(f"Wrote {self.output_directory / stem}.pdf and .png")

    def write_tables(self, stem: str, tables: list[Table], print_count: int | None = None) -> None:
        """Write all `tables` and print the first `print_count`; raise if a dataset was skipped."""
        if tables:
            write_table_files(self.output_directory / stem, tables)
            print(format_terminal_tables(tables[:print_count], set()))
            logger.info(f"Wrote {self.output_directory / stem}.md, .tex and .csv")
        if self.skip_reasons:
            reasons = [
                f"{name} could not be run: {reason}" for name, reason in self.skip_reasons.items()
            ]
            raise RunError(f"{stem} is incomplete: " + "\n".join(reasons))


def _compare_with_table1(
    reproducer: Reproducer,
    stem: str,
    configs: Sequence[Config],
    build_tables: Callable[[RunsByName], list[Table]],
) -> None:
    """Run `configs`, and rewrite the tables after each so that partial results persist."""
    runs: RunsByName = {}
    for (run,) in reproducer.run_configs(configs):
        runs[run.name] = run
        write_table_files(reproducer.output_directory / stem, build_tables(runs))
    if (chart := build_comparison_chart(runs)).rows:
        reproducer.write_figure(stem, [chart])
    reproducer.write_tables(stem, build_tables(runs), print_count=1)


def _load_table1_configs(reproducer: Reproducer, *variant_suffixes: str) -> list[Config]:
    """Load each row's config and its shipped variants; `--sources` omits the 100-draw variant."""
    suffixes = ["", *variant_suffixes]
    if not reproducer.source_draw_count:
        suffixes.append(MANY_DRAWS_SUFFIX)
    names = [row.config_name + suffix for row in TABLE_1 for suffix in suffixes]
    return [reproducer.load_config(name) for name in names if name in list_shipped_configs()]


def _build_accuracy_tables(sweeps: Sequence[list[Run]]) -> list[Table]:
    """Return a table for each sweep, with a row for each point and a column for each method."""
    return [
        table
        for runs in sweeps
        for table in build_summary_tables(
            runs, ["accuracy"], rows=list(runs[0].sweep_values), columns=["method"]
        )
    ]


def reproduce_table1(reproducer: Reproducer) -> None:
    configs = _load_table1_configs(reproducer, SPARSE_SUFFIX)
    _compare_with_table1(reproducer, "table1", configs, build_table1)


def reproduce_beyond_table1(reproducer: Reproducer) -> None:
    variants = [
        # Replace the whole block, since the paper's configs list their grid explicitly.
        replace(
            reproducer.load_config(row.config_name, f"model={{preset: {preset}}}"),
            name=row.config_name + suffix,
        )
        for row in TABLE_1
        for preset, suffix in PRESET_SUFFIXES.items()
    ]
    configs = [*_load_table1_configs(reproducer), *variants]
    _compare_with_table1(reproducer, "beyond-table1", configs, build_beyond_table1)


def reproduce_figure1(reproducer: Reproducer) -> None:
    tables = []
    for dataset in ("aloi", "dionis"):
        names = (f"{dataset}_figure1_{scenario}" for scenario in FIGURE1_SCENARIOS)
        if sweeps := reproducer.run_named_configs(*names):
            colors = assign_method_colors(run for runs in sweeps for run in runs)
            charts = [build_sweep_chart(runs, METRICS["accuracy"], colors) for runs in sweeps]
            reproducer.write_figure(f"figure1-{dataset}", charts)
            tables += _build_accuracy_tables(sweeps)
    reproducer.write_tables("figure1", tables)


def reproduce_rates(reproducer: Reproducer) -> None:
    sweeps = reproducer.run_named_configs(*(f"rates_{name}" for name in RATE_STUDIES))
    reproducer.write_figure(
        "rates", [chart for runs in sweeps for chart in build_rate_charts(runs)]
    )
    reproducer.write_tables("rates", build_rate_tables(*sweeps))


def reproduce_complementary(reproducer: Reproducer) -> None:
    names = (name for name in list_shipped_configs() if name.startswith("complementary_"))
    tables = _build_accuracy_tables(reproducer.run_named_configs(*names))
    reproducer.write_tables("complementary", tables)


# By the argument of `klrbench reproduce`.
TARGETS = {
    "table1": reproduce_table1,
    "beyond-table1": reproduce_beyond_table1,
    "figure1": reproduce_figure1,
    "rates": reproduce_rates,
    "complementary": reproduce_complementary,
}
