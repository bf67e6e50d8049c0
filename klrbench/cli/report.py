"""`klrbench report`: writes stored runs as one HTML page, and optionally their figures as files."""

import logging
from collections.abc import Sequence
from pathlib import Path

from klrbench.errors import InputError
from klrbench.io.atomic import write_text_atomic
from klrbench.papers.overview import build_published_overview
from klrbench.papers.rates import build_rate_charts, build_rate_tables
from klrbench.papers.summaries import read_runs_with_published_values
from klrbench.report.page import (
    PageHooks,
    PageSection,
    build_rank_overview,
    build_sections,
    render_page,
)
from klrbench.report.plots import write_figure
from klrbench.results.reading import select_run_directories

logger = logging.getLogger(__name__)


def write_report(paths: Sequence[Path], output_path: Path, figure_directory: Path | None) -> None:
    """Write the report on the run directories among `paths` to `output_path`."""
    if output_path.is_dir() or output_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must be the path of an .html file, got {output_path}")
    run_groups = [
        read_runs_with_published_values(directory, allow_partial=True)
        for directory in select_run_directories(paths)
    ]
    sections = build_sections(run_groups, PageHooks(build_rate_charts, build_rate_tables))
    overviews = {
        "table1": build_published_overview([run for runs in run_groups for run in runs]),
        "ranks": build_rank_overview(sections),
    }
    write_text_atomic(output_path, render_page(sections, [*filter(None, overviews.values())]))
    for section in sections:
        if reasons := section.incomplete_reasons:
            logger.warning(f"{section.runs[0].name} is partial. {' '.join(reasons)}")
    if figure_directory is None:
        logger.info(f"Wrote {output_path}")
        return
    for name, overview in overviews.items():
        if overview:
            write_figure(figure_directory / name, overview.charts)
    for section in sections:
        _write_section_figures(section, figure_directory)
    logger.info(f"Wrote {output_path}, and the figures in {figure_directory}")


def _write_section_figures(section: PageSection, figure_directory: Path) -> None:
    name, is_sweep = section.runs[0].directory.resolve().name, section.runs[0].sweep_values
    charts_by_suffix = {"curves": section.curves}
    for point in section.diagnostics:
        charts_by_suffix[f"point-{point.run.point_index}"] = point.charts
    for suffix, charts in charts_by_suffix.items():
        if charts:
            write_figure(figure_directory / (f"{name}-{suffix}" if is_sweep else name), charts)
