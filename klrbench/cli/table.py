"""`klrbench table`: prints the summary tables or the ranks of stored runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from klrbench.api.results import load_runs, split_names
from klrbench.errors import InputError
from klrbench.report.ranks import compute_rankings
from klrbench.report.render import render_tables
from klrbench.report.tables import build_summary_tables, check_precision, select_metrics

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableOptions:
    """The options of `klrbench table` that apply with and without `--ranks`."""

    output_format: str
    metrics: str | None
    against: str | None
    precision: int | None
    note_level: str


def print_tables(
    paths: Sequence[Path], options: TableOptions, rows: str | None, columns: str | None
) -> None:
    tables = build_summary_tables(
        load_runs(paths),
        split_names(options.metrics),
        options.against,
        split_names(rows),
        split_names(columns),
        options.precision,
    )
    print(render_tables(tables, options.output_format, options.note_level), end="")


def print_ranks(paths: Sequence[Path], options: TableOptions, figure_path: Path | None) -> None:
    """Print the rank tables; with `figure_path`, also write the critical-difference diagrams."""
    check_precision(options.precision)
    runs, names = load_runs(paths), split_names(options.metrics)
    metrics = select_metrics(runs, names)[: len(names) or 1]
    rankings = [
        ranking for metric in metrics for ranking in compute_rankings(runs, metric, options.against)
    ]
    if not rankings:
        raise InputError(f"--ranks excludes oracles, and no other method has the metrics {metrics}")
    tables = [ranking.build_rank_table(options.precision) for ranking in rankings]
    # A CSV file holds one kind of record, so it omits the means.
    if options.output_format != "csv":
        tables += [ranking.build_means_table(options.precision) for ranking in rankings]
    print(render_tables(tables, options.output_format, options.note_level), end="")
    if figure_path:
        from klrbench.report.plots import write_figure

        has_suffix = figure_path.suffix in (".pdf", ".png")
        stem = figure_path.with_suffix("") if has_suffix else figure_path
        write_figure(stem, [ranking.build_chart() for ranking in rankings])
        logger.info(f"Wrote {stem}.pdf and .png")
