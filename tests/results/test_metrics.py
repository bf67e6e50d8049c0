"""Metrics and their per-row terms, against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr
from sklearn import metrics

from klrbench.results.metrics import METRICS, Metric, compute_metrics
from klrbench.results.outcome import Outcome
from klrbench.results.row_scores import JACKKNIFE_BLOCK_COUNT, compute_row_scores

CLASS_COUNT = 8


def make_outcome(seed, row_count=120):
    """Return an outcome whose probabilities have many ties, like those of nearest neighbours."""
    rng = np.random.default_rng(seed)
    votes = rng.integers(1, 4, size=(row_count, CLASS_COUNT))
    proba = votes / votes.sum(axis=1, keepdims=True)
    labels = rng.integers(CLASS_COUNT, size=row_count)
    counts, prior = 3 * 2 ** np.arange(CLASS_COUNT), np.ones(CLASS_COUNT) / CLASS_COUNT
    return Outcome(counts, prior, 0.06, proba, labels=labels, prediction_sets=proba > 0.1)


@given(st.integers(0, 999))
def test_top5_brier_and_set_metrics_match_definitions(seed):
    outcome, classes = make_outcome(seed), np.arange(CLASS_COUNT)
    labels, proba, values = outcome.labels, outcome.proba, compute_metrics(outcome)
    top5 = metrics.top_k_accuracy_score(labels, proba, k=5, labels=classes)
    assert values["top5_accuracy"] == pytest.approx(top5)
    squared_errors = (proba - np.eye(CLASS_COUNT)[labels]) ** 2
    assert values["brier_score"] == pytest.approx(squared_errors.sum(axis=1).mean())
    sets = [set(classes[row]) for row in outcome.prediction_sets]
    assert values["set_coverage"] == pytest.approx(np.mean([*map(set.__contains__, sets, labels)]))
    assert values["set_size"] == pytest.approx(np.mean([*map(len, sets)]))


def test_excess_risk_is_divergence_from_posterior():
    posterior = np.random.default_rng(0).dirichlet(np.ones(3), size=1000)

    def compute_excess_risks(proba):
        outcome = Outcome(np.ones(3), posterior.mean(axis=0), 0, proba, posterior=posterior)
        return compute_metrics(outcome)

    assert compute_excess_risks(posterior) == {"excess_error": 0, "excess_cross_entropy": 0}
    risks = compute_excess_risks(posterior[::-1])
    divergence = rel_entr(posterior, posterior[::-1]).sum(axis=1).mean()
    assert risks["excess_cross_entropy"] == pytest.approx(divergence)
    assert risks["excess_error"] > 0.1


def test_user_metric_receives_array_copies_and_must_return_scalar():
    def overwrite_arguments(labels, proba):
        labels[:], proba[:] = 0, 0
        return 3

    outcome = make_outcome(0)
    assert compute_metrics(outcome, [Metric.from_function("x", overwrite_arguments)])["x"] == 3
    assert compute_metrics(outcome) == pytest.approx(compute_metrics(make_outcome(0)))
    with pytest.raises(TypeError, match="'x' must return one number"):
        compute_metrics(outcome, [Metric.from_function("x", lambda labels, proba: labels)])


@pytest.mark.parametrize("group_size", [1, 7])
def test_mean_of_row_scores_equals_metric_value(group_size):
    outcome = make_outcome(0)
    group_ids, values = np.arange(120) // group_size, compute_metrics(outcome)
    row_scores = compute_row_scores(outcome, group_ids, np.r_[group_ids, -1])
    assert row_scores.keys() == values.keys()
    for name in (name for name in values if METRICS[name].compute_rows):
        assert len(row_scores[name]) == group_ids.max() + 2
        assert row_scores[name].mean() == pytest.approx(values[name]), name


def test_row_scores_do_not_depend_on_row_order():
    outcome, order = make_outcome(0), np.random.default_rng(1).permutation(120)
    expected = compute_row_scores(outcome, np.arange(120), order)
    for name, values in compute_row_scores(outcome.select_rows(order), order, order).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-12)


def test_jackknife_of_a_mean_recovers_its_centred_terms():
    outcome = make_outcome(0, row_count=JACKKNIFE_BLOCK_COUNT)
    metric = Metric.from_function("mean_label", lambda labels, proba: labels.mean())
    group_ids = np.arange(JACKKNIFE_BLOCK_COUNT)
    scores = compute_row_scores(outcome, group_ids, group_ids, [metric])["mean_label"]
    np.testing.assert_allclose(np.sort(scores), np.sort(outcome.labels - outcome.labels.mean()))
