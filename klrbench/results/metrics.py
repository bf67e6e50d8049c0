"""The metrics of a repeat, under the names used by `repeats.csv`, `expect` and `--metric`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.results.outcome import Outcome

type MetricFunction = Callable[[Outcome], float | np.number]
type RowFunction = Callable[[Outcome], FloatArray | IntArray | BoolArray]
type Direction = Literal["higher", "lower"]

# The nominal coverage of the prediction sets for `set_coverage` and `set_size`.
SET_COVERAGE = 0.9
# The inclusive range of training rows of a medium-shot class; few-shot is below, many-shot above.
MEDIUM_SHOT_RANGE = (20, 100)


@dataclass(frozen=True)
class Metric:
    """A score of one repeat, and how tables display it.

    Attributes
    ----------
    better
        The direction of an improvement. Methods are not compared on a metric where it is None.
    required_fields
        The fields of an `Outcome` that must be set for the metric to apply.
    compute
        Returns the value, or NaN where it is undefined. None for a metric that is only read.
    compute_rows
        Returns one term per test row, whose mean is the metric. None if it has no such form.
    """

    name: str
    heading: str
    better: Direction | None
    required_fields: tuple[str, ...] = ()
    compute: MetricFunction | None = None
    compute_rows: RowFunction | None = None

    @classmethod
    def from_function(
        cls, name: str, function: Callable[..., Any] | None, better: Direction = "higher"
    ) -> Self:
        """Wrap a user's `function(labels, proba)`. With None, the metric can only be displayed."""
        compute = partial(_call_user_function, name, function) if function else None
        return cls(name, name, better, ("labels", "proba"), compute)

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes an improvement positive."""
        return -1 if self.better == "lower" else 1

    @property
    def is_percent(self) -> bool:
        """Whether tables display the metric in percent."""
        return self.heading.endswith(" (%)") and self.heading != self.name

    @property
    def display_scale(self) -> int:
        return 100 if self.is_percent else 1

    @property
    def decimals(self) -> int:
        """The default number of decimal places in tables."""
        return 2 if self.is_percent else 4

    @property
    def uses_test_rows(self) -> bool:
        """Whether the value depends on the test rows, unlike timings and prior errors."""
        return bool(self.required_fields) and "estimated_prior" not in self.required_fields


def _call_user_function(name: str, function: Callable[..., Any], outcome: Outcome) -> float:
    """Call `function` on copies of the labels and probabilities, which it may modify."""
    value = np.asarray(function(outcome.labels.copy(), outcome.proba.copy()))
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise TypeError(
            f"the function of metric {name!r} must return one number, but returned a value of "
            f"shape {value.shape} and dtype {value.dtype}"
        )
    return float(value.item())


def _select_classes_with_test_rows(subset: str, outcome: Outcome) -> IntArray:
    """Return the indices of the classes in `subset` that have test rows.

    `subset` is "all"; "head", "middle" or "tail" (thirds by training rows); or "many", "medium"
    or "few" (see `MEDIUM_SHOT_RANGE`).
    """
    counts = outcome.source_counts
    if counts is None:
        # Without training counts, the only subset with a metric is "all".
        return np.flatnonzero(outcome.class_counts[0])
    descending = np.argsort(-counts, kind="stable")
    third, (low, high) = round(len(counts) / 3), MEDIUM_SHOT_RANGE
    head, middle, tail = np.split(descending, [third, len(counts) - third])
    bands = np.digitize(counts, [low, high + 1])
    few, medium, many = (np.flatnonzero(bands == band) for band in range(3))
    thirds = {"head": head, "middle": middle, "tail": tail}
    classes = (thirds | {"all": descending, "many": many, "medium": medium, "few": few})[subset]
    return classes[outcome.class_counts[0][classes] > 0]


def _compute_mean_class_accuracy(subset: str, outcome: Outcome) -> float:
    classes = _select_classes_with_test_rows(subset, outcome)
    test_counts, correct_counts = outcome.class_counts
    return (correct_counts[classes] / test_counts[classes]).mean() if len(classes) else np.nan


def _compute_class_weighted_correctness(subset: str, outcome: Outcome) -> FloatArray:
    """Return `is_correct`, weighted so that its mean is the mean class accuracy of `subset`."""
    classes, test_counts = _select_classes_with_test_rows(subset, outcome), outcome.class_counts[0]
    weights = np.zeros(len(test_counts))
    weights[classes] = len(outcome.labels) / (len(classes) * test_counts[classes])
    return weights[outcome.labels] * outcome.is_correct


def _compute_top5_correctness(outcome: Outcome) -> BoolArray:
    """Return whether each true class is in the top five.

    Ties go to the higher class index, as in scikit-learn's `top_k_accuracy_score`.
    """
    scores, true_scores = outcome.scores, outcome.true_class_scores[:, None]
    has_higher_index = np.arange(scores.shape[1]) > outcome.labels[:, None]
    is_ahead = (scores > true_scores) | ((scores == true_scores) & has_higher_index)
    return np.count_nonzero(is_ahead, axis=1) < 5


def _compute_brier_scores(outcome: Outcome) -> FloatArray:
    """Return each row's squared distance between its probabilities and its one-hot label."""
    return np.vecdot(outcome.proba, outcome.proba) - 2 * outcome.true_class_scores + 1


def _compute_macro_f1(outcome: Outcome) -> float:
    """Return the mean F1 score of the classes that occur among the labels or the predictions."""
    test_counts, correct_counts = outcome.class_counts
    totals = test_counts + np.bincount(outcome.predicted, minlength=len(test_counts))
    return (2 * correct_counts[totals > 0] / totals[totals > 0]).mean()


def _compute_prevalence_errors(outcome: Outcome) -> FloatArray:
    return np.abs(outcome.estimated_prior - outcome.batch_counts / outcome.batch_counts.sum())


def _compute_relative_prevalence_error(outcome: Outcome) -> float:
    """Return the mean relative error, with additive smoothing of 0.5 rows for each class."""
    counts = outcome.batch_counts
    return (_compute_prevalence_errors(outcome) * counts.sum() / (counts + 0.5)).mean()


def _compute_calibration_error(outcome: Outcome) -> float:
    _, correct_counts, confidence_sums = outcome.confidence_bins
    return np.abs(correct_counts - confidence_sums).sum() / len(outcome.scores)


def _compute_prior_error(outcome: Outcome) -> float:
    """Return the total variation distance between the estimated and the true target prior."""
    return np.abs(outcome.estimated_prior - outcome.target_prior).sum() / 2


def _compute_candidate_loss(outcome: Outcome) -> float:
    """Return the mean negative log-probability of the candidate sets that are not empty."""
    has_candidates = outcome.candidates.any(axis=1)
    if not has_candidates.any():
        return np.nan
    return -np.log(np.vecdot(outcome.scores, outcome.candidates)[has_candidates]).mean()


def _compute_centred_squared_error(outcome: Outcome) -> float:
    return (outcome.scores - outcome.candidates).var(axis=1).mean() * outcome.scores.shape[1]


def _compute_kl_divergences(outcome: Outcome) -> FloatArray:
    log_ratios = np.log(np.maximum(outcome.posterior, 1e-300) / outcome.scores)
    return np.vecdot(outcome.posterior, log_ratios)


def _compute_excess_errors(outcome: Outcome) -> FloatArray:
    return outcome.posterior.max(axis=1) - outcome.select_predicted_entries(outcome.posterior)


def _make_row_mean_metric(
    name: str,
    heading: str,
    better: Direction | None,
    required_fields: tuple[str, ...],
    compute_rows: RowFunction,
) -> Metric:
    """Return the metric that is the mean of `compute_rows` over the test rows."""

    def compute_mean(outcome: Outcome) -> float:
        return float(compute_rows(outcome).mean())

    return Metric(name, heading, better, required_fields, compute_mean, compute_rows)


def _make_class_accuracy_metric(name: str, heading: str, subset: str) -> Metric:
    compute = partial(_compute_mean_class_accuracy, subset)
    compute_rows = partial(_compute_class_weighted_correctness, subset)
    required_fields = ("labels",) if subset == "all" else ("labels", "source_counts")
    return Metric(name, f"{heading} (%)", "higher", required_fields, compute, compute_rows)


_LABELS, _PROBA, _PRIOR = ("labels",), ("labels", "proba"), ("estimated_prior",)

# The built-in columns of `repeats.csv`.
METRICS = {
    metric.name: metric
    for metric in (
        _make_row_mean_metric(
            "accuracy", "accuracy (%)", "higher", _LABELS, lambda outcome: outcome.is_correct
        ),
        _make_row_mean_metric(
            "cross_entropy",
            "cross-entropy",
            "lower",
            _PROBA,
            lambda outcome: -np.log(outcome.true_class_scores),
        ),
        _make_class_accuracy_metric("balanced_accuracy", "balanced accuracy", "all"),
        *(
            _make_class_accuracy_metric(f"{name}_accuracy", f"accuracy on {name} classes", name)
            for name in ("head", "middle", "tail")
        ),
        *(
            _make_class_accuracy_metric(
                f"{name}_accuracy", f"accuracy on {name}-shot classes", name
            )
            for name in ("many", "medium", "few")
        ),
        Metric("macro_f1", "macro-F1 (%)", "higher", _LABELS, _compute_macro_f1),
        _make_row_mean_metric(
            "top5_accuracy", "top-5 accuracy (%)", "higher", _LABELS, _compute_top5_correctness
        ),
        _make_row_mean_metric("brier_score", "Brier score", "lower", _PROBA, _compute_brier_scores),
        Metric(
            "calibration_error", "calibration error", "lower", _PROBA, _compute_calibration_error
        ),
        _make_row_mean_metric(
            "set_coverage",
            "prediction set coverage (%)",
            None,
            ("labels", "prediction_sets"),
            lambda outcome: outcome.select_true_class_entries(outcome.prediction_sets),
        ),
        _make_row_mean_metric(
            "set_size",
            "prediction set size",
            "lower",
            ("prediction_sets",),
            lambda outcome: outcome.prediction_sets.sum(axis=1),
        ),
        Metric(
            "floored_test_rows",
            "clipped test rows",
            "lower",
            _PROBA,
            lambda outcome: (outcome.true_class_scores <= outcome.min_probability).sum(),
            lambda outcome: (
                len(outcome.labels) * (outcome.true_class_scores <= outcome.min_probability)
            ),
        ),
        Metric("prior_error", "prior error", "lower", _PRIOR, _compute_prior_error),
        Metric(
            "share_error",
            "prevalence error",
            "lower",
            _PRIOR,
            lambda outcome: _compute_prevalence_errors(outcome).mean(),
        ),
        Metric(
            "relative_share_error",
            "relative prevalence error",
            "lower",
            _PRIOR,
            _compute_relative_prevalence_error,
        ),
        _make_row_mean_metric(
            "candidate_accuracy",
            "predictions among the candidates (%)",
            "higher",
            ("candidates",),
            lambda outcome: outcome.select_predicted_entries(outcome.candidates),
        ),
        Metric(
            "candidate_loss",
            "candidate loss",
            "lower",
            ("candidates", "proba"),
            _compute_candidate_loss,
        ),
        Metric(
            "candidate_squared_error",
            "centred squared error",
            "lower",
            ("candidates", "fitted_candidates"),
            _compute_centred_squared_error,
        ),
        _make_row_mean_metric(
            "excess_cross_entropy",
            "excess cross-entropy",
            "lower",
            ("posterior", "proba"),
            _compute_kl_divergences,
        ),
        _make_row_mean_metric(
            "excess_error", "excess error", "lower", ("posterior",), _compute_excess_errors
        ),
        _make_row_mean_metric(
            "excess_squared_error",
            "excess squared error",
            "lower",
            ("expected_candidates", "fitted_candidates"),
            lambda outcome: ((outcome.scores - outcome.expected_candidates) ** 2).sum(axis=1),
        ),
    )
}
# The columns of `timings.csv`.
TIMING_METRICS = {
    "fit_seconds": Metric("fit_seconds", "fit time (s)", "lower"),
    "predict_seconds": Metric("predict_seconds", "prediction time (s)", "lower"),
}
# Names that a user's metric must not take.
RESERVED_COLUMNS = frozenset(
    {
        *METRICS,
        *TIMING_METRICS,
        *("run", "point", "dataset", "scenario", "model", "source", "target", "method", "gain"),
        *("C", "gamma", "kernel", "warp", "whiten", "scaling", "ridge", "parameters", "converged"),
        *("tree_weight", "centres", "empty_source_classes", "empty_extra_classes", "rows_digest"),
        *("repeated_source_share", "repeated_extra_share", "repeated_test_share", "published"),
    }
)


def select_applicable_metrics(outcome: Outcome, user_metrics: Iterable[Metric]) -> list[Metric]:
    """Return the built-in and user metrics whose `required_fields` are set in `outcome`."""
    return [
        metric
        for metric in (*METRICS.values(), *user_metrics)
        if all(getattr(outcome, field) is not None for field in metric.required_fields)
    ]


def compute_metrics(outcome: Outcome, user_metrics: Iterable[Metric] = ()) -> dict[str, float]:
    """Return the value of every metric that applies to `outcome`, by name."""
    return {
        metric.name: np.asarray(metric.compute(outcome)).item()
        for metric in select_applicable_metrics(outcome, user_metrics)
        if metric.compute
    }
