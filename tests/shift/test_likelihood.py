"""The CPM and EM estimators of the target prior."""

import numpy as np
import pytest
from helpers import sample_posteriors, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from scipy.special import softmax

from klrbench import estimate_target_prior


def run_reference_em(proba, source_prior, iteration_count):
    """Return the target prior after `iteration_count` steps of textbook EM."""
    prior = source_prior
    for _ in range(iteration_count):
        joint = proba * prior / source_prior
        prior = (joint / joint.sum(axis=1, keepdims=True)).mean(axis=0)
    return prior


@given(seeds, st.integers(2, 8))
def test_cpm_and_em_match_reference_em_on_interior_solutions(seed, class_count):
    rng = np.random.default_rng(seed)
    source_prior, target_prior = rng.dirichlet(np.full(class_count, 10), 2)
    proba, _ = sample_posteriors(rng, source_prior, target_prior, 1500)
    expected = run_reference_em(proba, source_prior, 500)
    assert expected.min() > 1e-3
    np.testing.assert_allclose(expected, target_prior, atol=0.08)
    for method in ("cpm", "em"):
        np.testing.assert_allclose(
            estimate_target_prior(proba, source_prior, method), expected, atol=1e-6
        )


@pytest.mark.parametrize("seed", range(4))
def test_boundary_solutions_match_independent_solvers(seed):
    rng = np.random.default_rng(seed)
    source_prior, target_prior = (
        rng.dirichlet(np.full(8, 10)),
        np.array([0.5, 0.3, 0.2, 0, 0, 0, 0, 0]),
    )
    proba = softmax(
        0.6 * np.log(sample_posteriors(rng, source_prior, target_prior, 400)[0]), axis=1
    )

    def compute_residual(weights):
        return source_prior - (proba / (proba @ weights)[:, None]).mean(axis=0)

    tolerances = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
    expected = (
        source_prior
        * least_squares(compute_residual, np.ones(8), bounds=(0, np.inf), **tolerances).x
    )
    cpm_prior = estimate_target_prior(proba, source_prior)
    assert (cpm_prior == 0).any()
    np.testing.assert_allclose(cpm_prior, expected / expected.sum(), atol=1e-5)
    em_prior = estimate_target_prior(proba, source_prior, "em")
    np.testing.assert_allclose(em_prior, run_reference_em(proba, source_prior, 3000), atol=1e-5)


@given(seeds, st.integers(1, 12), st.integers(1, 30), st.sampled_from([0, 1e-6, 1, 1000]))
def test_estimated_prior_is_valid_distribution_for_any_probabilities(
    seed, class_count, row_count, logit_scale
):
    rng = np.random.default_rng(seed)
    proba = softmax(logit_scale * rng.normal(size=(row_count, class_count)), axis=1)
    for method in ("cpm", "em"):
        prior = estimate_target_prior(proba, rng.dirichlet(np.ones(class_count)), method)
        assert prior.min() >= 0
        assert prior.sum() == pytest.approx(1)


def test_one_hot_probabilities_give_predicted_class_frequencies():
    for method in ("cpm", "em"):
        prior = estimate_target_prior(np.eye(4)[[0, 0, 0, 1]], [5, 20, 7, 0], method)
        np.testing.assert_allclose(prior, [0.75, 0.25, 0, 0], atol=1e-7)
