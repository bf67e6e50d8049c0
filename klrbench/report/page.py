"""The self-contained HTML report on stored runs."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files

import jinja2
from joblib import Parallel, cpu_count, delayed

from klrbench import __version__
from klrbench.errors import InputError
from klrbench.report.charts import AnyChart, Chart, MethodColors, assign_method_colors
from klrbench.report.curves import build_sweep_charts, find_numeric_key
from klrbench.report.diagnostics import build_diagnostic_charts, select_diagnostic_runs
from klrbench.report.heat_maps import HeatMap, build_heat_maps
from klrbench.report.plots import render_svg
from klrbench.report.ranks import Ranking, compute_rankings
from klrbench.report.render import Table, drop_repeated_notes, render_tables
from klrbench.report.tables import build_overview_table, build_summary_tables, select_metrics
from klrbench.results.reading import read_rows
from klrbench.results.run import CsvRows, Run

# With fewer sections, starting a worker process takes longer than building them.
MIN_SECTIONS_PER_WORKER = 4


@dataclass(frozen=True)
class PageHooks:
    """Functions that add content to the section of one run directory.

    The charts of `build_curves` replace the default sweep curves, and the tables of
    `build_tables` precede the default tables.
    """

    build_curves: Callable[[Sequence[Run]], list[Chart]]
    build_tables: Callable[[Sequence[Run]], list[Table]]


@dataclass(frozen=True)
class RunDiagnostics:
    """The diagnostic charts and the search heat maps of one sweep point."""

    run: Run
    charts: list[Chart]
    heat_maps: list[HeatMap]


@dataclass(frozen=True)
class PageSection:
    """The page section of one run directory. `images` are its `charts` as base64 SVG."""

    runs: list[Run]
    incomplete_reasons: list[str]
    tables: list[Table]
    curves: list[Chart]
    diagnostics: list[RunDiagnostics]
    images: list[str] = field(default_factory=list)

    @property
    def charts(self) -> list[Chart]:
        return [*self.curves, *(chart for point in self.diagnostics for chart in point.charts)]


@dataclass(frozen=True)
class Overview:
    """A leading page section with tables and charts that compare several runs."""

    title: str
    tables: list[Table]
    charts: Sequence[AnyChart]


def build_rank_overview(sections: Sequence[PageSection]) -> Overview | None:
    """Rank the methods over all runs, or else within each section that sweeps over datasets."""

    def compute_rankings_or_empty(runs: Sequence[Run]) -> list[Ranking]:
        try:
            return compute_rankings(runs, select_metrics(runs)[0])
        except InputError:
            return []

    rankings = compute_rankings_or_empty([run for section in sections for run in section.runs]) or [
        ranking for section in sections for ranking in compute_rankings_or_empty(section.runs)
    ]
    tables = [ranking.build_rank_table() for ranking in rankings]
    charts = [ranking.build_chart() for ranking in rankings]
    return Overview("Comparison across datasets", tables, charts) if rankings else None


def _build_section(runs: list[Run], hooks: PageHooks, colors: MethodColors) -> PageSection:
    directory = runs[0].directory
    reasons = [f"{run.label}: {reason}" for run in runs for reason in run.incomplete_reasons]
    if (missing_count := len(runs[0].manifest.get("points", [])) - len(runs)) > 0:
        reasons.append(f"{missing_count} sweep points have no complete source draw.")
    rows_by_file: dict[str, dict[int, CsvRows]] = {}
    for name in ("search", "classes", "calibration"):
        try:
            rows_by_file[name] = read_rows(directory / f"{name}.csv")
        except (OSError, ValueError, EOFError):
            rows_by_file[name] = {}
            reasons.append(f"{name}.csv is missing or unreadable, so its figures are omitted.")

    curves = hooks.build_curves(runs)
    if not curves and find_numeric_key(runs):
        metrics = select_metrics(runs)[:2]
        curves = [chart for metric in metrics for chart in build_sweep_charts(runs, metric, colors)]
    diagnostics = []
    for run in select_diagnostic_runs(runs):
        trials, classes, bins = (rows.get(run.point_index, []) for rows in rows_by_file.values())
        try:
            charts = build_diagnostic_charts(run, bins, classes, colors)
            diagnostics.append(RunDiagnostics(run, charts, build_heat_maps(run, trials)))
        except (ValueError, LookupError) as error:
            raise InputError(f"run directory {directory} is corrupted: {error!r}") from error
    tables = [*hooks.build_tables(runs), *build_summary_tables(runs), build_overview_table(runs)]
    section = PageSection(runs, reasons, drop_repeated_notes(tables), curves, diagnostics)
    return replace(section, images=[*map(_encode_image, section.charts)])


def _encode_image(chart: AnyChart) -> str:
    return base64.b64encode(render_svg(chart)).decode()


def build_sections(run_groups: Sequence[list[Run]], hooks: PageHooks) -> list[PageSection]:
    """Build one section for the runs of each directory, in parallel and with shared colors."""
    colors = assign_method_colors(run for runs in run_groups for run in runs)
    worker_count = max(1, min(cpu_count(), len(run_groups) // MIN_SECTIONS_PER_WORKER))
    # Submit the largest first, to balance the load.
    sizes = [sum(len(run.repeats) for run in runs) for runs in run_groups]
    order = sorted(range(len(run_groups)), key=sizes.__getitem__, reverse=True)
    sections = Parallel(worker_count, batch_size=1)(
        delayed(_build_section)(run_groups[index], hooks, colors) for index in order
    )
    return [sections[order.index(index)] for index in range(len(order))]


def render_page(sections: Sequence[PageSection], overviews: Sequence[Overview]) -> str:
    images = {
        id(chart): image
        for section in sections
        for chart, image in zip(section.charts, section.images, strict=True)
    }
    images |= {id(chart): _encode_image(chart) for part in overviews for chart in part.charts}
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        sections=sections,
        overviews=overviews,
        render_table=lambda table: render_tables([table], "html"),
        get_image=lambda chart: images[id(chart)],
        format_json=lambda value: json.dumps(value, indent=1, ensure_ascii=False),
        version=__version__,
    )
