"""Tests of the smoothness and margin exponents of the synthetic distributions."""

import numpy as np
import pytest

from klrbench.data.dataset import SyntheticSettings
from klrbench.data.sources.synthetic import compute_posterior, generate_dataset
from klrbench.experiment.scenarios import SCENARIOS

parametrize_settings = pytest.mark.parametrize(
    "settings",
    [
        SyntheticSettings(dimension=dimension, alpha=alpha, beta=beta)
        for dimension, alpha, beta in [
            (1, 1, 1),
            (2, 1, 0.5),
            (2, 0.5, 1),
            (1, 0.3, 2),
            (3, 0.7, 0.25),
        ]
    ],
)


def fit_log_slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


@parametrize_settings
def test_holder_exponent_alpha_is_tight(settings):
    """First and second finite differences scale as step^alpha, so no larger exponent holds."""
    steps = 2.0 ** -np.arange(8, 21, 2)
    X = np.full((3072, settings.dimension), 0.3)
    X[:, -1] = np.arange(3072) / 3072
    first_differences, second_differences = [], []
    for step in steps:
        shift = step * np.eye(settings.dimension)[-1]
        left, centre, right = (compute_posterior(X + k * shift, settings) for k in (-1, 0, 1))
        first_differences.append(np.abs(right - centre).max())
        second_differences.append(np.abs(right - 2 * centre + left).max())
    assert fit_log_slope(steps, first_differences) == pytest.approx(settings.alpha, abs=0.07)
    assert fit_log_slope(steps, second_differences) == pytest.approx(settings.alpha, abs=0.07)


@parametrize_settings
def test_small_value_exponent_beta_is_tight(settings):
    """P(p <= t) / t^beta is bounded above and below, so no larger beta holds."""
    rng, row_count = np.random.default_rng(0), 20_000
    # Importance sampling: rows concentrate near the first class's zero, with weights `offsets`.
    offsets = 0.5 * 10 ** -rng.uniform(0, 9, row_count)
    first_column = 0.5 + offsets * rng.choice([-1, 1], row_count)
    X = np.c_[first_column, rng.random((row_count, settings.dimension - 1))]
    posterior, expected_masses = compute_posterior(X, settings)[:, 0], np.geomspace(1e-7, 1e-2, 6)
    thresholds = expected_masses ** (1 / settings.beta)
    masses = np.array([offsets[posterior <= t].sum() / offsets.sum() for t in thresholds])
    assert (masses / expected_masses).min() > 0.1
    assert (masses / expected_masses).max() < 100
    assert fit_log_slope(thresholds, masses) == pytest.approx(settings.beta, rel=0.1)


def test_shifted_posterior_matches_distribution_of_sampled_labels():
    dataset = generate_dataset(SyntheticSettings(dimension=1, alpha=1, beta=1, rows=400_000))
    scenario = SCENARIOS["label_shift"](kind="label_shift", n_source=10, n_test=40_000)
    scenario = scenario.resolve_defaults(dataset)
    sampler = scenario.make_sampler(dataset, 0)
    target = sampler.draw_target(sampler.draw_source(0), 0, 0)
    posterior = scenario.compute_ground_truth(dataset, 0, target)[0]
    one_hot = np.eye(3)[dataset.labels[target.test_rows]]
    assert np.ptp(target.prior) > 0.2
    for rows in np.array_split(np.argsort(dataset.X[target.test_rows, 0]), 8):
        np.testing.assert_allclose(posterior[rows].mean(0), one_hot[rows].mean(0), atol=0.025)
