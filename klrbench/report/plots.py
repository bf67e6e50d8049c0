"""Drawing of charts with Matplotlib, as SVG, PDF and PNG."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from klrbench.io.atomic import open_atomic
from klrbench.report.charts import AnyChart, Chart, IntervalChart, RankChart

# Okabe and Ito's palette for colour-blind readers, followed by darker colours.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288", "#888888"),
)
MARKERS = "os^DvP"
MATPLOTLIB_LINE_STYLES = {
    "solid": "-",
    "dashed": "--",
    "dash-dotted": "-.",
    "guide": ":",
    "points": "none",
}
GRID_COLOR, GUIDE_COLOR = "#e6e6e6", "#777777"
# All lengths are in inches.
CHART_WIDTH, CHART_HEIGHT = 3.9, 3.1
LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 0.78, 0.2, 0.5, 0.5
ROW_LABEL_WIDTH = 1.45
LEGEND_LINE_HEIGHT, RANK_ROW_HEIGHT, INTERVAL_HEIGHT = 0.15, 0.28, 0.14


@contextmanager
def _use_chart_style() -> Iterator[None]:
    settings: Any = {
        "font.size": 8.5,
        "axes.titlesize": 9,
        "axes.titley": 1.0,
        "xtick.bottom": False,
        "ytick.left": False,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "axes.spines.top": False,
        "axes.spines.right": False,
        # A dollar sign in a user's name must not start math text.
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "klrbench",
        "pdf.fonttype": 42,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


class ChartFigure(Figure):
    """A figure that is saved with the charts' style, and that displays itself in a notebook."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with _use_chart_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


@_use_chart_style()
def draw_figure(charts: Sequence[AnyChart]) -> Figure:
    """Return a figure with `charts` in a grid, each with its legend below it.

    The axes are positioned explicitly, because a layout engine doubles the drawing time.
    """
    column_count = 4 if len(charts) > 6 else min(3, len(charts))
    rows = [charts[start : start + column_count] for start in range(0, len(charts), column_count)]
    row_heights = [max(map(_compute_chart_height, row)) for row in rows]
    figure = ChartFigure((CHART_WIDTH * column_count, sum(row_heights)))
    figure_width, figure_height = figure.get_size_inches()
    for row, row_top in zip(rows, figure_height - np.cumsum([0, *row_heights]), strict=False):
        for column, chart in enumerate(row):
            margin = LEFT_MARGIN if isinstance(chart, Chart) else ROW_LABEL_WIDTH
            left, width = column * CHART_WIDTH + margin, CHART_WIDTH - margin - RIGHT_MARGIN
            height = _compute_axes_height(chart)
            bottom = row_top - TOP_MARGIN - height
            axes = figure.add_axes(
                (
                    left / figure_width,
                    bottom / figure_height,
                    width / figure_width,
                    height / figure_height,
                )
            )
            if isinstance(chart, RankChart):
                _draw_ranks(axes, chart)
            elif isinstance(chart, IntervalChart):
                _draw_intervals(axes, chart)
            else:
                _draw_lines(axes, chart)
    return figure


def _compute_axes_height(chart: AnyChart) -> float:
    if isinstance(chart, RankChart):
        return RANK_ROW_HEIGHT * (len(chart.names) + 0.4 * len(chart.bars) + 1)
    if isinstance(chart, IntervalChart):
        return max(1, INTERVAL_HEIGHT * max(3, len(chart.series)) * len(chart.rows))
    return CHART_HEIGHT - TOP_MARGIN - BOTTOM_MARGIN


def _compute_chart_height(chart: AnyChart) -> float:
    height = TOP_MARGIN + _compute_axes_height(chart) + BOTTOM_MARGIN
    if isinstance(chart, RankChart):
        return height
    labels = [series.label for series in chart.series if series.label]
    line_count = sum(label.count("\n") + 1.2 for label in labels) / _count_legend_columns(chart)
    return height + LEGEND_LINE_HEIGHT * (line_count + 0.8)


def _count_legend_columns(chart: Chart | IntervalChart) -> int:
    return min(3, max(1, 46 // (6 + max(len(series.label) for series in chart.series))))


def _compute_chart_centre(left_margin: float) -> float:
    """Return the horizontal centre of a whole chart in the coordinates of its axes."""
    return 0.5 - (left_margin - RIGHT_MARGIN) / 2 / (CHART_WIDTH - left_margin - RIGHT_MARGIN)


def _truncate_title(title: str) -> str:
    return "\n".join(textwrap.shorten(line, 52) for line in title.splitlines())


def _draw_legend(axes: Axes, chart: Chart | IntervalChart, lines: Sequence[Line2D]) -> None:
    """Draw the legend below the axes. `lines` has the artist of each of the chart's series."""
    # The leading space stops Matplotlib from hiding a label that starts with an underscore.
    labels = {
        line: " " + label.replace("\n", "\n ")
        for line, label in zip(lines, [series.label for series in chart.series], strict=True)
        if label
    }
    centre = _compute_chart_centre(LEFT_MARGIN if isinstance(chart, Chart) else ROW_LABEL_WIDTH)
    axes.legend(
        labels,
        labels.values(),
        loc="upper center",
        bbox_to_anchor=(centre, -0.42 / _compute_axes_height(chart)),
        ncols=_count_legend_columns(chart),
        frameon=False,
        fontsize=8,
        handletextpad=0.3,
        columnspacing=1,
    )


def _set_row_labels(axes: Axes, names: Sequence[str], title: str, x_label: str) -> None:
    axes.set_yticks(range(len(names)), [textwrap.fill(name, 22, max_lines=2) for name in names])
    axes.set_title(_truncate_title(title), x=_compute_chart_centre(ROW_LABEL_WIDTH))
    axes.set_xlabel(x_label)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color=GRID_COLOR, linewidth=0.5)


def _draw_ranks(axes: Axes, chart: RankChart) -> None:
    """Draw the critical-difference diagram `chart` on `axes`."""
    method_count = len(chart.names)
    bottom = method_count + 0.4 * len(chart.bars)
    for index, rank in enumerate(chart.ranks):
        axes.plot([0.8, rank, rank], [index, index, bottom], color=GUIDE_COLOR, linewidth=0.7)
        axes.plot(rank, index, "o", color=GUIDE_COLOR, markersize=4)
        axes.annotate(f"{rank:.2f}", (rank, index), (4, 0), textcoords="offset points", va="center")
    for index, (first, last) in enumerate(chart.bars):
        ends = chart.ranks[first] - 0.03, chart.ranks[last] + 0.03
        axes.plot(ends, [method_count - 0.3 + 0.4 * index] * 2, color="black", linewidth=3)
    axes.set(xlim=(0.8, method_count * 1.12), ylim=(bottom, -0.6))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    _set_row_labels(axes, chart.names, chart.title, "bars: no significant difference")


def _draw_intervals(axes: Axes, chart: IntervalChart) -> None:
    offsets, lines = np.linspace(-0.47, 0.47, len(chart.series) + 2)[1:-1], []
    for series, offset in zip(chart.series, offsets, strict=True):
        means, lows, highs = np.array(series.intervals).T
        y = np.arange(len(means)) + offset
        color = COLORS[series.color_index % len(COLORS)]
        marker = MARKERS[series.color_index % len(MARKERS)]
        axes.hlines(y, lows, highs, color=color, linewidth=1.3)
        lines += axes.plot(means, y, marker, color=color, markersize=3.5)
    for index in range(1, len(chart.rows)):
        axes.axhline(index - 0.5, color=GRID_COLOR, linewidth=0.5)
    axes.set_ylim(len(chart.rows) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)
    _set_row_labels(axes, chart.rows, chart.title, chart.x_label)
    _draw_legend(axes, chart, lines)


def _draw_lines(axes: Axes, chart: Chart) -> None:
    lines = []
    for series in chart.series:
        color, is_scatter = COLORS[series.color_index % len(COLORS)], series.style == "points"
        marker_index = series.color_index if series.marker_index is None else series.marker_index
        lines += axes.plot(
            series.x,
            series.y,
            color=color,
            linestyle=MATPLOTLIB_LINE_STYLES[series.style],
            linewidth=1.3,
            marker=None if series.style == "guide" else MARKERS[marker_index % len(MARKERS)],
            markersize=2.5 if is_scatter else 3.5,
            alpha=0.6 if is_scatter else 1,
        )
        if series.band:
            axes.fill_between(series.x, *series.band, color=color, alpha=0.11, linewidth=0)
    if chart.has_diagonal:
        limits = (*axes.get_xlim(), *axes.get_ylim())
        ends = min(limits), max(limits)
        axes.plot(ends, ends, color=GUIDE_COLOR, linewidth=0.7, zorder=0)
    # Each tick takes as long to draw as a series.
    axes.locator_params(nbins=6)
    if chart.log_x:
        axes.set_xscale("log")
        _set_log_ticks(axes.xaxis, sorted({x for series in chart.series for x in series.x}))
    if chart.log_y:
        axes.set_yscale("log")
        _set_log_ticks(axes.yaxis, [])
    axes.set_title(_truncate_title(chart.title))
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    # Automatic label positions would measure every tick again.
    axes.xaxis.set_label_coords(0.5, -0.13)
    axes.yaxis.set_label_coords(-0.2 if chart.log_y else -0.15, 0.5)
    axes.grid(color=GRID_COLOR, linewidth=0.5)
    _draw_legend(axes, chart, lines)


def _set_log_ticks(axis: Axis, values: Sequence[float]) -> None:
    """Set decimal ticks on the log `axis`, at the sorted `values` if their labels fit."""
    low, high = axis.get_data_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else (1, 1.5, 2, 3, 4, 6, 8)
    is_sparse = (
        0 < len(values) <= 7 and np.diff(np.log(values)).min(initial=9) > np.log(high / low) / 8
    )
    locator = ticker.FixedLocator(values) if is_sparse else ticker.LogLocator(subs=steps)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def render_svg(chart: AnyChart) -> bytes:
    image = io.BytesIO()
    draw_figure([chart]).savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def write_figure(stem: Path, charts: Sequence[AnyChart]) -> None:
    """Write `charts` as one figure to STEM.pdf and STEM.png."""
    figure, dpi = draw_figure(charts), 200 if len(charts) < 7 else 130
    for file_format, metadata in {"pdf": {"CreationDate": None}, "png": None}.items():
        with open_atomic(stem.with_name(f"{stem.name}.{file_format}")) as file:
            figure.savefig(file, format=file_format, dpi=dpi, metadata=metadata)
