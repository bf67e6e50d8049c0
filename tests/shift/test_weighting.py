"""Reweighting, truncation and the validation of their arguments."""

import numpy as np
import pytest
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from klrbench import estimate_target_prior, reweight
from klrbench.shift.weighting import compute_balancing_weights, truncate_probabilities


@given(seeds, st.integers(2, 30), st.floats(0.01, 0.99))
def test_truncation_matches_equation_8(seed, class_count, fraction):
    proba = softmax(8 * np.random.default_rng(seed).normal(size=(5, class_count)), axis=1)
    min_probability = fraction / (2 * class_count)
    truncated = truncate_probabilities(proba, min_probability)
    np.testing.assert_allclose(truncated.sum(axis=1), 1)
    assert truncated.min() >= min_probability
    for row, result in zip(proba, truncated, strict=True):
        ratio = (min_probability - row[row < min_probability]).sum() / (
            row[row >= min_probability] - min_probability
        ).sum()
        np.testing.assert_allclose(
            result,
            np.where(row < min_probability, min_probability, row - (row - min_probability) * ratio),
        )


@given(seeds)
def test_balancing_weights_equal_logit_adjustment(seed):
    rng = np.random.default_rng(seed)
    scores, prior = 3 * rng.normal(size=(50, 7)), rng.dirichlet(np.ones(7))
    adjusted = reweight(softmax(scores, axis=1), compute_balancing_weights(prior))
    np.testing.assert_allclose(adjusted, softmax(scores - np.log(prior), axis=1))


def test_reweight_returns_normalized_weights_for_zero_mass_row():
    np.testing.assert_allclose(
        reweight([[1, 0, 0], [0.5, 0.5, 0]], [0, 1, 3]), [[0, 0.25, 0.75], [0, 1, 0]]
    )


@pytest.mark.parametrize(
    ("proba", "prior", "message"),
    [
        ([0.5, 0.5], [0.5, 0.5], "shape"),
        ([[0.5, 0.5]], [1], "one value per class"),
        ([[np.nan, 0.5]], [0.5, 0.5], "finite"),
        ([[0.5, 0.5]], [-1, 2], "non-negative"),
        ([[0.5, 0.5]], [0, 0], "not all zero"),
    ],
)
@pytest.mark.parametrize("function", [reweight, estimate_target_prior])
def test_invalid_arrays_raise_value_error(function, proba, prior, message):
    with pytest.raises(ValueError, match=message):
        function(proba, prior)
