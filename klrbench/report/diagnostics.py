"""Diagnostic charts of one run: calibration, accuracy by class frequency and estimated priors."""

from collections.abc import Sequence

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.report.charts import Chart, MethodColors, Series, needs_log_scale
from klrbench.report.curves import find_numeric_key
from klrbench.results.reading import unescape_text
from klrbench.results.run import CsvRows, Run, format_value

# Bins with fewer test rows are too noisy to plot.
MIN_BIN_ROWS = 10
CLASS_SIZE_BIN_COUNT = 8
MAX_SCATTER_POINTS = 400


def select_diagnostic_runs(runs: Sequence[Run]) -> list[Run]:
    """Return the sweep points of `runs` for which diagnostic charts are drawn.

    A sweep with a numeric key is covered by its curves, so each dataset gets only its last point
    at the largest value of that key. In any other sweep, every point is selected.
    """
    if (numeric_key := find_numeric_key(runs)) is None:
        return list(runs)
    run_by_dataset = {}
    for run in sorted(runs, key=lambda run: run.sweep_values[numeric_key]):
        dataset_values = [
            value
            for key, value in run.sweep_values.items()
            if key != numeric_key and key.split(".")[0] == "dataset"
        ]
        run_by_dataset[format_value(dataset_values)] = run
    return list(run_by_dataset.values())


def build_diagnostic_charts(
    run: Run, calibration: CsvRows, classes: CsvRows, colors: MethodColors
) -> list[Chart]:
    """Return the non-empty charts for the run's rows of `calibration.csv` and `classes.csv`."""
    charts = [
        _build_reliability_chart(run, calibration, colors),
        _build_class_size_chart(run, classes, colors),
        _build_prior_chart(run, classes, colors),
    ]
    return [chart for chart in charts if chart.series]


def _extract_columns(rows: CsvRows, method: str, names: Sequence[str]) -> FloatArray:
    """Return the columns `names` of the rows of `method`, with shape (columns, rows)."""
    stored_name = unescape_text(method)
    method_rows = [row for row in rows if row["method"] == stored_name]
    return np.array([[float(row.get(name) or 0) for row in method_rows] for name in names])


def _compute_bin_means(
    bins: FloatArray, counts: FloatArray, *sums: FloatArray
) -> list[list[float]]:
    """Return each of `sums` divided by `counts` per bin, without bins below `MIN_BIN_ROWS`."""
    bin_indices = np.unique(bins, return_inverse=True)[1]
    totals = np.bincount(bin_indices, counts)
    is_large = totals >= MIN_BIN_ROWS
    return [(np.bincount(bin_indices, x)[is_large] / totals[is_large]).tolist() for x in sums]


def _build_reliability_chart(run: Run, rows: CsvRows, colors: MethodColors) -> Chart:
    series, names = [], ("bin_low", "test_rows", "correct_rows", "mean_confidence")
    for method in run.methods:
        bin_lows, test_counts, correct_counts, confidences = _extract_columns(rows, method, names)
        x, y = _compute_bin_means(bin_lows, test_counts, confidences * test_counts, correct_counts)
        if x:
            series.append(Series(run.get_display_name(method), x, y, colors[method]))
    title = f"{run.dataset_name}\nreliability diagram"
    return Chart(title, "confidence", "fraction correct", series, has_diagonal=True)


def _build_class_size_chart(run: Run, rows: CsvRows, colors: MethodColors) -> Chart:
    series, names = [], ("source_rows", "test_rows", "correct_rows")
    for method in run.methods:
        sizes, test_counts, correct_counts = _extract_columns(rows, method, names)
        if sizes.any():
            edges = np.quantile(sizes, np.linspace(0, 1, CLASS_SIZE_BIN_COUNT + 1)[1:-1])
            bins = np.searchsorted(edges, sizes).astype(float)
            x, y = _compute_bin_means(bins, test_counts, sizes * test_counts, 100 * correct_counts)
            if x:
                series.append(Series(run.get_display_name(method), x, y, colors[method]))
    log_x = needs_log_scale([x for line in series for x in line.x])
    title = f"{run.dataset_name}\naccuracy by class frequency"
    return Chart(title, "training rows of the class", "accuracy (%)", series, log_x=log_x)


def _build_prior_chart(run: Run, rows: CsvRows, colors: MethodColors) -> Chart:
    """Chart estimated against true priors: the source prior in transfer, else the target."""
    series, domain = [], "source" if run.kind == "transfer" else "target"
    names = ("source", "source_rows", "first_weight", "source_prior", "first_target_prior")
    for method in run.methods if run.kind in ("label_shift", "transfer") else ():
        draws, sizes, weights, source_prior, target_prior = _extract_columns(rows, method, names)
        # A method that has no weights, or leaves them all at 1, estimates no prior.
        if method in run.oracles or len(np.unique(weights)) < 2 or not sizes.any():
            continue
        estimates = 1 / weights if domain == "source" else weights * sizes
        estimates /= np.bincount(draws.astype(int), estimates)[draws.astype(int)]
        true_prior = source_prior if domain == "source" else target_prior
        x, y = true_prior[:MAX_SCATTER_POINTS].tolist(), estimates[:MAX_SCATTER_POINTS].tolist()
        series.append(Series(run.get_display_name(method), x, y, colors[method], "points"))
    title = f"{run.dataset_name}\nestimated {domain} prior (first target draws)"
    return Chart(title, "true class prior", "estimated class prior", series, has_diagonal=True)
