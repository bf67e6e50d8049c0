"""Reading runs together with the published values, and writing their summary files."""

from dataclasses import replace
from pathlib import Path

from klrbench.papers.published import DEVIATIONS_NOTE, find_published_row
from klrbench.report.render import write_table_files
from klrbench.report.tables import build_summary_tables
from klrbench.results.reading import read_runs
from klrbench.results.run import Run


def attach_published_values(run: Run) -> Run:
    """Return `run` with the values of Table 1, if it follows the protocol of one of its rows."""
    row = find_published_row(run)
    if row is None:
        return run
    return replace(run, published=row.accuracies, published_note=DEVIATIONS_NOTE)


def read_runs_with_published_values(directory: Path, *, allow_partial: bool = False) -> list[Run]:
    """Call `read_runs`, and attach the published values to each run."""
    return [*map(attach_published_values, read_runs(directory, allow_partial=allow_partial))]


def write_summary(directory: Path) -> None:
    """Write summary.md, summary.tex and summary.csv into the run `directory`."""
    tables = build_summary_tables(read_runs_with_published_values(directory))
    write_table_files(directory / "summary", tables)
