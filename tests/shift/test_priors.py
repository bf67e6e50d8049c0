"""The estimators of the target prior, against independent implementations."""

import numpy as np
import pytest
from helpers import CLASS_MEANS, SHIFTED, UNIFORM, sample_gaussians
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import beta, entropy
from sklearn.metrics import confusion_matrix

from klrbench import (
    estimate_source_prior,
    estimate_target_prior,
)
from klrbench.shift.estimators import bayes, confusion
from klrbench.shift.priors import PRIOR_ESTIMATORS


def compute_posterior(X, prior=UNIFORM):
    return softmax(X @ CLASS_MEANS.T - (CLASS_MEANS**2).sum(axis=1) / 2 + np.log(prior), axis=1)


def run_estimator(method, row_count=4000, class_prior=SHIFTED):
    (X, y), target = (
        sample_gaussians(row_count, UNIFORM, 0),
        compute_posterior(sample_gaussians(row_count, class_prior, 1)[0]),
    )
    prior = np.bincount(y) / row_count
    actual = estimate_target_prior(
        target, prior, method, source_proba=compute_posterior(X), source_labels=y
    )
    joint = confusion_matrix(y, compute_posterior(X).argmax(axis=1)).T / row_count
    return actual, prior, target, joint, np.bincount(target.argmax(axis=1), minlength=4) / row_count


def test_bbse_solves_confusion_matrix_linear_system():
    actual, prior, _, joint, predicted = run_estimator("bbse")
    np.testing.assert_allclose(actual, np.linalg.solve(joint, predicted) * prior)


@pytest.mark.parametrize("fraction", [0.01, 1, 100])
def test_rlls_matches_slsqp_solution(fraction, monkeypatch):
    monkeypatch.setattr(confusion, "PENALTY_FRACTION", fraction / 10)
    actual, prior, _, joint, predicted = run_estimator("rlls", 300, [0.7, 0.3, 0, 0])
    term = 2 * np.log(8 / 0.05) / 300
    penalty = fraction / 10 * 3 * (term / 3 + term**0.5)

    def compute_objective(change):
        residual = joint @ (1 + change) - predicted
        return np.hypot(np.linalg.norm(residual), 1e-7) + penalty * np.hypot(
            np.linalg.norm(change), 1e-7
        )

    change = minimize(
        compute_objective, np.full(4, 0.1), method="SLSQP", bounds=[(-1, None)] * 4, tol=1e-14
    ).x
    np.testing.assert_allclose(actual, (1 + change) * prior / ((1 + change) @ prior), atol=1e-3)


def test_mapls_maximises_its_posterior():
    target = compute_posterior(
        sample_gaussians(500, SHIFTED, 1)[0], source := np.array([0.1, 0.2, 0.3, 0.4])
    )
    em_prior = estimate_target_prior(target, source, "em")

    def compute_bounded_divergence(divergence, at_half):
        slope = 2 * at_half / (1 - at_half)
        return slope * divergence / (1 + slope * divergence)

    source_weight = 1 - compute_bounded_divergence(entropy(source, UNIFORM), 0.2)
    fraction = 0.9 * compute_bounded_divergence(entropy(em_prior, UNIFORM), source_weight)
    fraction += 0.1 * (1 - compute_bounded_divergence(entropy(em_prior, source), source_weight))

    def compute_objective(logits):
        prior = softmax(logits)
        return (
            -fraction * np.log(target @ (prior / source)).mean()
            - (1 - fraction) * np.log(prior).mean()
        )

    expected = softmax(minimize(compute_objective, np.zeros(4), tol=1e-10).x)
    np.testing.assert_allclose(estimate_target_prior(target, source, "mapls"), expected, atol=1e-4)


@given(
    seed=st.integers(0, 10**6),
    method=st.sampled_from([*PRIOR_ESTIMATORS]),
    predicted=st.integers(1, 5),
)
def test_singular_confusion_matrix_gives_valid_prior(seed, method, predicted):
    rng = np.random.default_rng(seed)
    source = rng.dirichlet(np.ones(6), 30) + 2 * np.eye(6)[rng.integers(predicted, size=30)]
    labels, target = rng.integers(5, size=30), rng.dirichlet(np.full(6, 0.3), 1 + seed % 20)
    prior = estimate_target_prior(
        target,
        np.bincount(labels, minlength=6),
        method,
        source_proba=source / 3,
        source_labels=labels,
    )
    assert prior.min() == 0
    assert prior[5] == 0
    assert prior.sum() == pytest.approx(1)


def test_confusion_estimator_requires_source_proba():
    with pytest.raises(ValueError, match="source_proba"):
        estimate_target_prior(np.eye(2), [1, 1], "bbse")


def test_estimate_source_prior_recovers_model_prior():
    X, y = sample_gaussians(40_000, UNIFORM, 0)
    np.testing.assert_allclose(
        estimate_source_prior(compute_posterior(X, SHIFTED), y), SHIFTED, atol=0.015
    )
    assert estimate_source_prior(np.eye(3), [0, 1, 2]).min() > 0
    with pytest.raises(ValueError, match="column indices"):
        estimate_source_prior(np.eye(3), [1, 2, 3])


@pytest.mark.parametrize("row_count", [20, 100, 1000])
@pytest.mark.parametrize("fraction", [0.5, 0.7, 0.97])
def test_bayes_matches_posterior_mean_by_quadrature(row_count, fraction):
    rng = np.random.default_rng(row_count)
    x = rng.normal(2 * (rng.random(row_count) < fraction) - 1)
    proba = softmax(np.c_[-x, x], axis=1)
    levels, terms = (
        (np.arange(4000) + 0.5) / 4000,
        [(bayes.NO_SHIFT_PROBABILITY, bayes.NO_SHIFT_PROBABILITY / 2)],
    )
    for a in bayes.CONCENTRATIONS:
        q = beta(a, a).ppf(levels)
        likelihood = np.exp(np.log(2 * proba @ [1 - q, q]).sum(axis=0))
        weight = (1 - bayes.NO_SHIFT_PROBABILITY) / len(bayes.CONCENTRATIONS)
        terms.append((weight * likelihood.mean(), weight * (q * likelihood).mean()))
    total, first_moment = np.sum(terms, axis=0)
    actual = estimate_target_prior(proba, [0.5, 0.5], "bayes")[1]
    assert actual == pytest.approx(first_moment / total, abs=0.3 / row_count**0.5)


def test_bayes_is_positive_and_shrinks_more_for_small_classes():
    proba = compute_posterior(sample_gaussians(300, [0.9, 0.1, 0, 0], 1)[0])
    assert estimate_target_prior(proba, UNIFORM, "cpm").min() == 0
    many, few = (estimate_target_prior(proba, [count] * 4, "bayes") for count in (1000, 5))
    assert 0 < many.min() < few.min()
    np.testing.assert_allclose(many, [0.9, 0.1, 0, 0], atol=0.05)
