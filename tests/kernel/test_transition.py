"""Transition matrices, and the likelihood of a candidate set under one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax

from klrbench.kernel.losses import CandidateSetLoss
from klrbench.kernel.transition import (
    PSEUDO_COUNT,
    compute_set_likelihood,
    fit_transition,
    make_uniform_transition,
    validate_transition,
)

TRANSITION = np.array(
    [[0, 0.5, 0.5, 0], [0.1, 0, 0.2, 0.7], [0.6, 0.3, 0, 0.1], [0.2, 0.2, 0.5, 0.1]]
)


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([1, 1, 1, 0], [0.01, 1, 1 / 7, 1 / 7]),
        ([0, 1, 0, 1], [0.01, 0.2, 0.01, 1]),
        ([0, 0, 1, 0], [0.01, 0.01, 1, 0.01]),
        ([1, 1, 1, 1], [1, 1, 1, 1]),
        ([0, 0, 0, 0], [1, 1, 1, 1]),
    ],
    ids=["one_ruled_out", "two_ruled_out", "true_label", "full_set", "empty_set"],
)
def test_likelihood_is_the_scaled_product_of_transition_columns(candidates, expected):
    likelihood = compute_set_likelihood(np.array([candidates], bool), 0.01, TRANSITION)
    np.testing.assert_allclose(likelihood, [expected])


def test_binary_likelihood_uses_the_transition_matrix():
    transition = np.array([[0.2, 0.8], [0.9, 0.1]])
    likelihood = compute_set_likelihood(np.array([[True, False]]), 0.01, transition)
    np.testing.assert_allclose(likelihood, [[1, 1 / 8]])


@given(seed=st.integers(0, 10**6), class_count=st.integers(2, 40))
def test_uniform_transition_gives_the_candidate_mask(seed, class_count):
    candidates = np.random.default_rng(seed).random((20, class_count)) < 0.4
    np.testing.assert_allclose(
        compute_set_likelihood(candidates, 0.01, make_uniform_transition(class_count)),
        compute_set_likelihood(candidates, 0.01),
    )


def test_forward_loss_and_gradient_match_definition_and_finite_differences():
    rng = np.random.default_rng(0)
    scores, ruled_out = rng.normal(size=(4, 12)), np.arange(12) % 4
    loss = CandidateSetLoss.from_candidates(~np.eye(4, dtype=bool)[ruled_out], 1e-9, TRANSITION)

    def compute_reference_loss(scores):
        return -np.log((TRANSITION.T @ softmax(scores, axis=0))[ruled_out, np.arange(12)])

    proba, gradient = np.empty_like(scores), np.empty_like(scores)
    np.testing.assert_allclose(
        loss.evaluate(scores, proba),
        compute_reference_loss(scores) + np.log(TRANSITION.max(axis=0)[ruled_out]),
        atol=1e-6,
    )
    loss.compute_gradient(proba, np.ones(12), gradient)
    differences = [
        (compute_reference_loss(scores + step) - compute_reference_loss(scores - step)) / 2e-6
        for step in 1e-6 * np.eye(4)[:, :, None]
    ]
    np.testing.assert_allclose(gradient, differences, atol=1e-6)


def test_fitted_transition_matches_a_general_optimizer():
    rng = np.random.default_rng(0)
    proba, weights = rng.dirichlet(np.full(3, 0.2), 300), rng.uniform(0.5, 2, 300)
    true_transition = np.array([[0, 0.8, 0.2], [0.3, 0, 0.7], [0.5, 0.5, 0]])
    ruled_out = rng.multinomial(1, proba @ true_transition).argmax(axis=1)

    def build_matrix(values):
        a, b, c = values
        return np.array([[0, a, 1 - a], [b, 0, 1 - b], [c, 1 - c, 0]])

    def compute_objective(values):
        likelihoods = (proba @ build_matrix(values))[np.arange(300), ruled_out]
        return -weights @ np.log(likelihoods) - PSEUDO_COUNT * np.log(values * (1 - values)).sum()

    optimum = minimize(compute_objective, np.full(3, 0.5), bounds=[(0.01, 0.99)] * 3).x
    fitted = fit_transition(proba, ~np.eye(3, dtype=bool)[ruled_out], weights)
    np.testing.assert_allclose(fitted, build_matrix(optimum), atol=1e-3)


@pytest.mark.parametrize(
    ("transition", "message"),
    [
        (np.eye(3), r"for the 2 classes, but has the shape \(3, 3\)"),
        ([[0, 1], [1]], "square matrix of numbers"),
        ([[0, 1], [0.5, 0.2]], "row 2 sums to 0.7"),
        ([[-1, 2], [1, 0]], "row 1 has a negative value"),
        ([[np.nan, 1], [1, 0]], "row 1 sums to nan"),
    ],
)
def test_invalid_transition_is_rejected(transition, message):
    with pytest.raises(ValueError, match=message):
        validate_transition(transition, 2)
