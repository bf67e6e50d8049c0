"""Convergence rates measured on synthetic data, compared with the exponents of the theorems.

Theorems 3.2, 3.4 and 3.6, inequality (1) and appendix E are those of Wen, Betken and Hang.
Theorems 2 and 3 and Assumptions 1 and 2 are those of Nie, Wang and Xie.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.experiment.model_settings import BandwidthSchedule, RidgeSchedule
from klrbench.experiment.scenarios import SCENARIOS
from klrbench.experiment.scenarios.complementary import ComplementaryScenario
from klrbench.report.charts import Chart, Series
from klrbench.report.curves import AXIS_LABELS, find_numeric_key, group_into_curves
from klrbench.report.render import Table, TableCell
from klrbench.report.statistics import IntervalEstimate, estimate_log_slope
from klrbench.report.tables import TableRow
from klrbench.results.metrics import METRICS
from klrbench.results.run import Run

THEOREM_BY_SCENARIO = {"long_tail": "3.2", "label_shift": "3.4", "transfer": "3.6"}
ADAPTATION_SIZE_KEYS = ("scenario.n_unlabelled", "scenario.n_auxiliary")
SLOPE_CAPTION = (
    "Slope of the log mean excess risk against the log size, with a 95% jackknife interval over "
    "the source draws."
)
SLOPE_NOTES = [
    "For an unlabelled or auxiliary sample, the excess risk is relative to that of the largest "
    "such sample.",
    "The exponents are asymptotic worst-case bounds: the risk may fall faster on an easy "
    "distribution, and more slowly over a short range of sizes.",
    "Theorem 3 and Assumption 1 (the true class is ruled out less often than any other) are from "
    "Nie, Wang and Xie. The other theorems and appendix E are from Wen, Betken and Hang.",
]
INEQUALITY_CAPTION = "An inequality holds if the ratio of its left to its right side is at most 1."
INEQUALITY_NOTES = [
    "Inequality (1) of Wen, Betken and Hang bounds the excess error by the square root of 8 times "
    "the excess cross-entropy, so it is vacuous when the latter exceeds 1/8.",
    "Theorem 2 of Nie, Wang and Xie bounds the excess error by the constant of their Assumption 2 "
    "times the square root of twice the excess squared error.",
]


@dataclass(frozen=True)
class ConvergenceRate:
    """The excess risk of one method as a function of the swept `key`.

    `excess` has shape (source draws, sizes). `exponent` is the theoretical slope, or None if no
    theorem applies, and `citation` names its source.
    """

    label: str
    key: str
    metric: str
    sizes: FloatArray
    excess: FloatArray
    exponent: float | None
    citation: str


def _get_analysed_method(run: Run) -> str:
    """Return the method that the theorems of the run's scenario analyse."""
    return "krr" if run.kind == "complementary" else "ccp"


def _is_assumption_violated(run: Run) -> bool:
    """Return whether the run's complementary labels violate Assumption 1."""
    scenario = SCENARIOS[run.kind].model_validate(run.config["scenario"])
    if not isinstance(scenario, ComplementaryScenario):
        return False
    _, feature_count, class_count = run.shape
    generator = scenario.make_label_generator(
        feature_count, class_count, run.config["seeds"]["base"]
    )
    return bool(generator and generator.find_ambiguous_pairs())


def _get_theoretical_exponent(run: Run, key: str, metric: str) -> tuple[float | None, str]:
    """Return the exponent of `metric` in the swept `key`, and its citation."""
    model = run.config["model"]
    if _is_assumption_violated(run):
        return None, "violates Assumption 1"
    if run.kind == "complementary" and model["ridge_schedule"]:
        schedule = RidgeSchedule(**model["ridge_schedule"])
        exponents = {"scenario.n_source": schedule.compute_error_exponent()}
        if run.config["scenario"]["n_ruled_out"] == 1:
            exponents["dataset.synthetic.classes"] = 1.5
        return exponents.get(key), "Theorem 3"
    if run.kind in THEOREM_BY_SCENARIO and model["schedule"]:
        smoothness = BandwidthSchedule(**model["schedule"]).compute_smoothness()
        exponents = dict.fromkeys(ADAPTATION_SIZE_KEYS, -1.0)
        exponents["scenario.n_source"] = -smoothness / (smoothness + run.shape[1])
        if key in exponents and metric == "excess_error":
            return exponents[key] / 2, "appendix E"
        if key in exponents:
            return exponents[key], f"Theorem {THEOREM_BY_SCENARIO[run.kind]}"
    return None, ""


def iter_rates(runs: Sequence[Run]) -> Iterator[ConvergenceRate]:
    """Yield the rates of a sweep on synthetic data that has three or more positive values."""
    key = find_numeric_key(runs)
    if key is None:
        return
    for metric in ("excess_cross_entropy", "excess_error"):
        for label, group in group_into_curves(runs, key).items():
            scores = [
                run.scores.get((_get_analysed_method(run), metric), np.empty(0)) for run in group
            ]
            if not scores[0].size or len({len(values) for values in scores}) > 1:
                continue
            excess = np.array([values.mean(axis=1) for values in scores]).T
            sizes = np.array([run.sweep_values[key] for run in group], float)
            if key in ADAPTATION_SIZE_KEYS:
                # The excess at the largest sample estimates the part due to the model alone.
                excess, sizes = excess[:, :-1] - excess[:, -1:], sizes[:-1]
            if "model.ridge_schedule" in group[0].sweep_values:
                has_schedule = group[0].config["model"]["ridge_schedule"]
                label = "ridge by Theorem 3" if has_schedule else "ridge by leave-one-out"
            is_positive = (excess.mean(axis=0) > 0) & (sizes > 0)
            if is_positive.sum() >= 3:
                theory = _get_theoretical_exponent(group[0], key, metric)
                yield ConvergenceRate(
                    label, key, metric, sizes[is_positive], excess[:, is_positive], *theory
                )


def build_rate_charts(runs: Sequence[Run]) -> list[Chart]:
    """Return a log-log chart of each excess risk, with the theoretical slopes as dotted lines."""
    rates_by_metric: dict[str, list[ConvergenceRate]] = {}
    for rate in iter_rates(runs):
        rates_by_metric.setdefault(rate.metric, []).append(rate)
    charts = []
    for metric, rates in rates_by_metric.items():
        series = [line for index, rate in enumerate(rates) for line in _build_series(rate, index)]
        key, heading = rates[0].key, METRICS[metric].heading
        y_label = f"added {heading}" if key in ADAPTATION_SIZE_KEYS else heading
        is_violated = _is_assumption_violated(runs[0])
        remark = "with Assumption 1 violated" if is_violated else "dotted: the slope of the bound"
        title = f"{runs[0].scenario}, {_get_analysed_method(runs[0])}\n{remark}"
        x_label = AXIS_LABELS.get(key, key)
        charts.append(Chart(title, x_label, y_label, series, log_x=True, log_y=True))
    return charts


def _build_series(rate: ConvergenceRate, color_index: int) -> list[Series]:
    """Return the measured curve of `rate`, preceded by a line of the theoretical slope if any."""
    estimates = [IntervalEstimate.from_scores(column[:, None]) for column in rate.excess.T]
    x, y = rate.sizes.tolist(), [estimate.mean for estimate in estimates]
    # The lower end must stay positive on a log axis.
    lows = [max(estimate.low, estimate.mean / 5) for estimate in estimates]
    band = lows, [estimate.high for estimate in estimates]
    slope = estimate_log_slope(rate.sizes, rate.excess)
    label = f"{rate.label}\n".lstrip() + f"slope {_format_slope(slope)}"
    if rate.exponent is None:
        return [Series(label, x, y, color_index, band=band)]
    bound = y[0] * (rate.sizes / x[0]) ** rate.exponent
    return [
        Series("", x, bound.tolist(), color_index, "guide"),
        Series(f"{label}, bound {rate.exponent:+.2f}", x, y, color_index, band=band),
    ]


def _format_slope(slope: IntervalEstimate) -> str:
    interval = "" if np.isnan(slope.low) else f" [{slope.low:+.2f}, {slope.high:+.2f}]"
    return f"{slope.mean:+.2f}{interval}"


def build_rate_tables(*sweeps: Sequence[Run]) -> list[Table]:
    """Return the tables of slopes and of inequalities. Each sweep is one directory's runs."""
    tables = [
        Table(
            "Measured slopes and the theorems' exponents",
            [_build_slope_row(runs[0], rate) for runs in sweeps for rate in iter_rates(runs)],
            SLOPE_NOTES,
            {"table": "slopes"},
            caption=[SLOPE_CAPTION],
        ),
        Table(
            "The two sides of the inequalities",
            [row for runs in sweeps if (row := _build_inequality_row(runs))],
            INEQUALITY_NOTES,
            {"table": "inequalities"},
            caption=[INEQUALITY_CAPTION],
        ),
    ]
    return [table for table in tables if table.rows]


def _build_slope_row(run: Run, rate: ConvergenceRate) -> TableRow:
    slope, exponent = estimate_log_slope(rate.sizes, rate.excess), rate.exponent
    size_range = f"{AXIS_LABELS.get(rate.key, rate.key)}, {rate.sizes[0]:g} to {rate.sizes[-1]:g}"
    slope_values = {"slope": slope.mean, "slope_low": slope.low, "slope_high": slope.high}
    exponent_text = "" if exponent is None else f"{exponent:+.3f}"
    return {
        "scenario": TableCell.from_text("scenario", run.scenario),
        "case": TableCell.from_text("case", rate.label),
        "swept size": TableCell.from_text("against", size_range),
        "metric": TableCell.from_text("of", METRICS[rate.metric].heading),
        "slope": TableCell(_format_slope(slope), dict(slope_values)),
        "exponent": TableCell(exponent_text, {"exponent": exponent}),
        "source": TableCell.from_text("from", rate.citation),
    }


def _compute_inequality_sides(run: Run) -> tuple[FloatArray, FloatArray] | None:
    """Return the left and the right side of the applicable inequality for every repeat."""
    analysed_method = _get_analysed_method(run)
    scores = {name: x for (method, name), x in run.scores.items() if method == analysed_method}
    if "excess_cross_entropy" in scores:
        return scores["excess_error"], np.sqrt(8 * scores["excess_cross_entropy"])
    scenario = run.config["scenario"]
    has_noise = any(scenario.get(f"{kind}_share") for kind in ("wrong", "full", "empty"))
    if "excess_squared_error" in scores and scenario["labels"] == "uniform" and not has_noise:
        constant = (run.shape[2] - 1) / scenario["n_ruled_out"]
        return scores["excess_error"], constant * np.sqrt(2 * scores["excess_squared_error"])
    return None


def _build_inequality_row(runs: Sequence[Run]) -> TableRow | None:
    if not (pairs := [sides for run in runs if (sides := _compute_inequality_sides(run))]):
        return None
    left, right = (np.concatenate(arrays, axis=None) for arrays in zip(*pairs, strict=True))
    name = "Theorem 2" if runs[0].kind == "complementary" else "inequality (1)"
    statistics = {
        "mean left": left.mean(),
        "mean right": right.mean(),
        "mean ratio": (left / right).mean(),
        "largest ratio": (left / right).max(),
    }
    vacuous_count = int((right > 1).sum())
    counts: dict[str, object] = {"vacuous": vacuous_count, "repeats": len(right)}
    return {
        "run": TableCell.from_text("run", runs[0].name),
        "bound": TableCell.from_text("bound", name),
        **{key: TableCell(f"{x:.3f}", {key: float(x)}) for key, x in statistics.items()},
        "vacuous in": TableCell(f"{vacuous_count} of {len(right)} repeats", counts),
    }
