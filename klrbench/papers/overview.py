"""The part of the HTML report that compares runs with Table 1."""

from collections.abc import Sequence

from klrbench.papers.agreement import build_comparison_chart
from klrbench.papers.published import find_published_row
from klrbench.papers.table1 import build_beyond_table1, build_table1
from klrbench.report.page import Overview
from klrbench.results.run import Run


def build_published_overview(runs: Sequence[Run]) -> Overview | None:
    """Return the comparison, or None if no run follows the protocol of a row of Table 1.

    A run is matched to a row by its config, regardless of its name.
    """
    runs_by_name = {run.name: run for run in runs if not run.sweep_values}
    matching_runs = {
        row.config_name: run for run in runs_by_name.values() if (row := find_published_row(run))
    }
    if not matching_runs:
        return None
    for name, run in matching_runs.items():
        if name not in runs_by_name or not find_published_row(runs_by_name[name]):
            runs_by_name[name] = run
    tables = [
        *build_table1(runs_by_name, include_missing_rows=False)[:1],
        *build_beyond_table1(runs_by_name, include_missing_rows=False)[:1],
    ]
    if not tables:
        return None
    charts = [build_comparison_chart(runs_by_name)]
    return Overview("Comparison with the published values", tables, charts)
