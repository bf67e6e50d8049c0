"""Interval estimates and significance tests, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from klrbench.report.statistics import (
    MCNEMAR_TEST,
    ROW_AND_DRAW_TEST,
    ROW_TEST,
    IntervalEstimate,
    adjust_holm,
    estimate_log_slope,
)


def test_gain_interval_matches_scipy_paired_t_test_over_source_draws():
    first, second = np.random.default_rng(0).normal(size=(2, 7, 10))
    expected = stats.ttest_rel(first.mean(1), second.mean(1)).confidence_interval()
    gain = IntervalEstimate.from_scores(first - second)
    assert (gain.low, gain.high) == pytest.approx(tuple(expected))
    gains = [IntervalEstimate.from_scores(first - second + shift) for shift in (5, 0, -5)]
    assert [gain.verdict for gain in gains] == ["confirmed", "inconclusive", "reversed"]


@pytest.mark.parametrize("shape", [(1, 10), (10, 10)])
def test_constant_differences_have_no_p_value(shape):
    gain = IntervalEstimate.from_scores(np.full(shape, 0.1))
    assert np.isnan(gain.p_value)
    assert gain.verdict == "inconclusive"


@given(st.integers(0, 40), st.integers(0, 40))
def test_binary_row_differences_use_exact_mcnemar_test(wins, losses):
    rows = np.repeat([100.0, -100.0, 0.0], [wins, losses, 50])
    gain = IntervalEstimate.from_row_differences(np.full((3, 2), rows.mean()), rows)
    expected = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert gain.test_name == MCNEMAR_TEST
    assert gain.p_value == pytest.approx(expected)


def test_continuous_row_differences_use_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 80))
    rows, expected = first - second, stats.ttest_rel(first, second)
    gain = IntervalEstimate.from_row_differences(np.full((1, 1), rows.mean()), rows)
    assert gain.test_name == ROW_TEST
    assert gain.p_value == pytest.approx(expected.pvalue)
    assert (gain.low, gain.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_row_and_draw_variances_combine_as_in_welch_test():
    rng = np.random.default_rng(0)
    draws, rows = rng.normal(0.1, 0.1, size=5), rng.normal(size=200)
    gain = IntervalEstimate.from_row_differences(draws[:, None], rows)
    expected = stats.ttest_ind(draws, rows - rows.mean(), equal_var=False)
    assert gain.test_name == ROW_AND_DRAW_TEST
    assert gain.p_value == pytest.approx(expected.pvalue)


def test_holm_adjustment_matches_expected_p_values():
    adjusted = adjust_holm([0.04, 0.01, np.nan, 0.03, 0.5])
    np.testing.assert_allclose(adjusted, [0.09, 0.04, np.nan, 0.09, 0.5])


def test_slope_interval_covers_known_exponent():
    sizes, rng = 2.0 ** np.arange(5), np.random.default_rng(0)
    samples = sizes**-0.6 * rng.gamma(8, size=(200, 10, 5))
    slopes = [estimate_log_slope(sizes, values) for values in samples]
    assert 0.9 < np.mean([slope.low < -0.6 < slope.high for slope in slopes]) < 0.99
