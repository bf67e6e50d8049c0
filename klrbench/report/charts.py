"""Data classes for charts, independent of their rendering in `plots`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from klrbench.results.run import Run

LineStyle = Literal["solid", "dashed", "dash-dotted", "guide", "points"]
LINE_STYLES: tuple[LineStyle, ...] = ("solid", "dashed", "dash-dotted")


@dataclass(frozen=True)
class Series:
    """One line of a chart. A series with an empty `label` is omitted from the legend.

    `band` holds the lower and upper bounds of an interval, and `marker_index` defaults to
    `color_index`.
    """

    label: str
    x: Sequence[float]
    y: Sequence[float]
    color_index: int
    style: LineStyle = "solid"
    band: tuple[Sequence[float], Sequence[float]] | None = None
    marker_index: int | None = None


@dataclass(frozen=True)
class Chart:
    """A line or scatter chart."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False
    has_diagonal: bool = False


@dataclass(frozen=True)
class RankChart:
    """A critical-difference diagram, with `names` and `ranks` sorted from best to worst.

    Each of `bars` is the first and last index of a range of methods of which no two differ
    significantly.
    """

    title: str
    names: Sequence[str]
    ranks: Sequence[float]
    bars: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class IntervalSeries:
    """A (mean, low, high) triple for each row of an `IntervalChart`, with NaN where absent."""

    label: str
    intervals: Sequence[tuple[float, float, float]]
    color_index: int


@dataclass(frozen=True)
class IntervalChart:
    """Horizontal confidence intervals, grouped into labelled `rows`."""

    title: str
    x_label: str
    rows: Sequence[str]
    series: list[IntervalSeries]


AnyChart = Chart | RankChart | IntervalChart
# The palette index of each method, by name.
type MethodColors = dict[str, int]


def assign_method_colors(runs: Iterable[Run]) -> MethodColors:
    """Return one palette index per method of `runs`, for use in all of their charts."""
    methods = dict.fromkeys(method for run in runs for method in run.methods)
    return {method: index for index, method in enumerate(methods)}


def needs_log_scale(values: Sequence[float]) -> bool:
    """Return whether `values` are positive and span more than a factor of 5."""
    return bool(values) and 0 < 5 * min(values) < max(values)
