"""Statistics of score arrays of shape (source draws, target draws), with NaN where undefined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from klrbench.compute.arrays import FloatArray

DRAW_TEST = "paired t-test over source draws"
ROW_TEST = "paired t-test over test rows"
ROW_AND_DRAW_TEST = "paired t-test over test rows and source draws"
MCNEMAR_TEST = "McNemar's test"
# A standard error below this fraction of the mean is rounding error.
MIN_RELATIVE_ERROR = 1e-9


@dataclass(frozen=True)
class ScoreSummary:
    """The mean and the sample standard deviation of a set of scores."""

    mean: float
    std: float

    @classmethod
    def from_scores(cls, scores: FloatArray) -> Self:
        """Summarise the entries that are not NaN. The `std` of a single entry is NaN."""
        scores = scores[~np.isnan(scores)]
        mean = float(scores.mean()) if scores.size else np.nan
        return cls(mean, float(scores.std(ddof=1)) if scores.size > 1 else np.nan)


@dataclass(frozen=True)
class IntervalEstimate:
    """A mean with its 95% confidence interval, and the two-sided p-value against zero.

    The interval and `p_value` are NaN, and `test_name` is empty, if the error cannot be estimated.
    """

    mean: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    test_name: str = ""

    @classmethod
    def from_scores(cls, scores: FloatArray) -> Self:
        """Estimate the mean over independent source draws, whose repeats share one model."""
        mean, variance, draw_count = _compute_draw_mean(scores)
        if draw_count < 2 or (mean and not variance):
            return cls(mean)
        return cls._from_variance(mean, variance, draw_count - 1, DRAW_TEST)

    @classmethod
    def from_row_differences(cls, differences: FloatArray, row_differences: FloatArray) -> Self:
        """Estimate the mean of the paired `differences` of repeats that share their test rows.

        The variance is that of the mean of `row_differences`, plus that over the source draws,
        with Satterthwaite's degrees of freedom. If the draws are identical and every row is a
        win, a loss or a tie, the p-value is that of McNemar's exact test.
        """
        from scipy.special import bdtr

        mean, draw_variance, draw_count = _compute_draw_mean(differences)
        row_count = len(row_differences)
        row_variance = float(row_differences.var(ddof=1)) / row_count
        if draw_variance:
            variance = row_variance + draw_variance
            denominator = row_variance**2 / (row_count - 1) + draw_variance**2 / (draw_count - 1)
            return cls._from_variance(mean, variance, variance**2 / denominator, ROW_AND_DRAW_TEST)
        estimate = cls._from_variance(mean, row_variance, row_count - 1, ROW_TEST)
        wins, losses = np.count_nonzero(row_differences > 0), np.count_nonzero(row_differences < 0)
        magnitudes = np.unique(np.abs(row_differences[row_differences != 0]))
        if len(magnitudes) > 1 or not np.isclose(row_differences.mean(), mean, atol=1e-6):
            return estimate
        tail = bdtr(min(wins, losses), wins + losses, 0.5)
        return replace(estimate, p_value=min(1.0, 2 * float(tail)), test_name=MCNEMAR_TEST)

    @classmethod
    def _from_variance(
        cls, mean: float, variance: float, degrees_of_freedom: float, test_name: str
    ) -> Self:
        from scipy.special import stdtr, stdtrit

        error = variance**0.5
        half_width = float(stdtrit(degrees_of_freedom, 0.975)) * error
        p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean) / (error or 1e-300)))
        return cls(mean, mean - half_width, mean + half_width, p_value, test_name)

    @property
    def verdict(self) -> str:
        """The test outcome for a positive mean: "confirmed", "reversed" or "inconclusive"."""
        return "confirmed" if self.low > 0 else "reversed" if self.high < 0 else "inconclusive"


def _compute_draw_mean(scores: FloatArray) -> tuple[float, float, int]:
    """Return the mean over source draws, its variance (0 if they are equal), and their count."""
    draw_means = np.array([np.nanmean(row) for row in scores if not np.isnan(row).all()])
    summary, draw_count = ScoreSummary.from_scores(draw_means), len(draw_means)
    has_variance = summary.std > MIN_RELATIVE_ERROR * abs(summary.mean)
    return summary.mean, summary.std**2 / draw_count if has_variance else 0.0, draw_count


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values. A NaN does not count as a test, and stays NaN."""
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.minimum(
        np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)), 1
    )
    return values.tolist()


def estimate_log_slope(sizes: FloatArray, values: FloatArray) -> IntervalEstimate:
    """Regress the log mean of `values` on log `sizes`; return the slope with a jackknife interval.

    `values` has shape (source draws, sizes).
    """

    def fit_slope(means: FloatArray) -> float:
        return float(np.polyfit(np.log(sizes), np.log(np.maximum(means, 1e-12)), 1)[0])

    slope, draw_count = fit_slope(values.mean(axis=0)), len(values)
    total = values.sum(axis=0)
    slopes = np.array([fit_slope((total - row) / max(1, draw_count - 1)) for row in values])
    pseudo_values = slope - (draw_count - 1) * (slopes - slopes.mean())
    return IntervalEstimate.from_scores(pseudo_values[:, None])
