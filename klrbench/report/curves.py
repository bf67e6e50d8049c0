"""Charts of one metric: curves over a swept key, or one interval per method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from klrbench.report.charts import (
    LINE_STYLES,
    Chart,
    IntervalChart,
    IntervalSeries,
    MethodColors,
    Series,
    needs_log_scale,
)
from klrbench.report.statistics import IntervalEstimate
from klrbench.results.metrics import Metric
from klrbench.results.run import Run, format_value

AXIS_LABELS = {
    "scenario.n_source": "labelled source rows",
    "scenario.n_unlabelled": "unlabelled target rows",
    "scenario.n_auxiliary": "auxiliary rows",
    "scenario.imbalance_ratio": "imbalance ratio",
    "scenario.target_classes": "classes in the target",
    "dataset.synthetic.classes": "classes",
}
# Keys whose numeric values are identifiers, and are never used as an axis.
IDENTIFIER_KEYS = ("dataset", "dataset.openml")


def find_numeric_key(runs: Sequence[Run]) -> str | None:
    """Return the last swept key that has several values, all of them numbers."""
    for key in reversed(runs[0].sweep_values):
        values = [run.sweep_values[key] for run in runs]
        is_numeric = all(type(value) in (int, float) for value in values)
        if is_numeric and key not in IDENTIFIER_KEYS and len(set(values)) > 1:
            return key
    return None


def group_into_curves(runs: Sequence[Run], key: str) -> dict[str, list[Run]]:
    """Group `runs` by a label for their other swept values, and sort each group by `key`."""
    groups: dict[tuple[str, ...], list[Run]] = {}
    labels = {}
    for run in runs:
        other_values = {name: value for name, value in run.sweep_values.items() if name != key}
        group_key = tuple(map(format_value, other_values.values()))
        groups.setdefault(group_key, []).append(run)
        labels[group_key] = ", ".join(map(run.format_sweep_value, other_values))
    # Two datasets may have the same title.
    has_unique_labels = len(set(labels.values())) == len(labels)
    return {
        labels[group_key] if has_unique_labels else ", ".join(group_key): sorted(
            group, key=lambda run: run.sweep_values[key]
        )
        for group_key, group in groups.items()
    }


def _estimate_interval(run: Run, method: str, metric: Metric) -> tuple[float, float, float]:
    """Return the mean in display units and its 95% interval over the source draws, or NaNs."""
    if (method, metric.name) not in run.scores:
        return np.nan, np.nan, np.nan
    scores = metric.display_scale * run.get_distinct_scores(method, metric.name)
    estimate = IntervalEstimate.from_scores(scores)
    # A user's metric may be negative.
    minimum = 0 if (scores >= 0).all(where=~np.isnan(scores)) else -np.inf
    maximum = 100 if metric.is_percent else np.inf
    low, high = np.clip([estimate.low, estimate.high], minimum, maximum).tolist()
    return estimate.mean, low, high


def _format_chart_title(runs: Sequence[Run]) -> str:
    datasets = list(dict.fromkeys(run.dataset_name for run in runs))
    scenarios = list(dict.fromkeys(run.scenario for run in runs))
    subject = ": ".join(names[0] for names in (datasets, scenarios) if len(names) == 1)
    return f"{subject}\nmeans with 95% intervals over source draws"


def build_sweep_chart(runs: Sequence[Run], metric: Metric, colors: MethodColors) -> Chart:
    """Return the curves of `metric` over the numeric key that `runs` must have.

    The color identifies the method; the line style and the marker identify the other swept values.
    """
    key = str(find_numeric_key(runs))
    groups, series = group_into_curves(runs, key), []
    for group_index, (group_label, group) in enumerate(groups.items()):
        for method in dict.fromkeys(method for run in group for method in run.methods):
            if points := [run for run in group if (method, metric.name) in run.scores]:
                intervals = [_estimate_interval(run, method, metric) for run in points]
                means, lows, highs = zip(*intervals, strict=True)
                series.append(
                    Series(
                        ", ".join(filter(None, [points[0].get_display_name(method), group_label])),
                        [run.sweep_values[key] for run in points],
                        means,
                        colors[method],
                        LINE_STYLES[group_index % len(LINE_STYLES)],
                        (lows, highs),
                        group_index if len(groups) > 1 else None,
                    )
                )
    return Chart(
        _format_chart_title(runs),
        runs[0].get_display_name(key, default=AXIS_LABELS.get(key)),
        runs[0].get_display_name(metric.name, default=metric.heading),
        series,
        log_x=needs_log_scale([run.sweep_values[key] for run in runs]),
    )


def build_sweep_charts(runs: Sequence[Run], metric: Metric, colors: MethodColors) -> list[Chart]:
    """Return one sweep chart per dataset."""
    runs_by_dataset: dict[str, list[Run]] = {}
    for run in runs:
        other_values = {key: value for key, value in run.sweep_values.items() if key != "dataset"}
        dataset = format_value(run.sweep_values.get("dataset"))
        runs_by_dataset.setdefault(dataset, []).append(replace(run, sweep_values=other_values))
    key = find_numeric_key(runs)
    return [
        build_sweep_chart(group, metric, colors)
        for group in runs_by_dataset.values()
        if find_numeric_key(group) == key
    ]


def build_interval_chart(
    runs: Sequence[Run], metric: Metric, colors: MethodColors
) -> IntervalChart:
    """Return each method's interval for `metric`, with one row for each of `runs`."""
    labels = {
        method: run.get_display_name(method)
        for run in runs
        for method in run.methods
        if (method, metric.name) in run.scores
    }
    series = [
        IntervalSeries(label, [_estimate_interval(r, method, metric) for r in runs], colors[method])
        for method, label in labels.items()
    ]
    x_label = runs[0].get_display_name(metric.name, default=metric.heading)
    return IntervalChart(_format_chart_title(runs), x_label, [run.label for run in runs], series)
