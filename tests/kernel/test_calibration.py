"""Temperature scaling with class biases."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from klrbench.kernel.calibration import PRIOR_PRECISIONS, Calibrator
from klrbench.kernel.losses import CrossEntropyLoss


def sample_labels(scores, rng):
    return (softmax(scores, axis=1).cumsum(axis=1) < rng.random((len(scores), 1))).sum(axis=1)


def test_calibration_recovers_temperature_and_biases():
    rng, bias = np.random.default_rng(0), np.array([1, 0, -1.0, 0])
    scores = 2 * rng.normal(size=(20_000, 4))
    labels = CrossEntropyLoss(sample_labels(2.5 * scores + bias, rng), 4)
    calibration = Calibrator(labels, np.ones(20_000), np.arange(20_000), np.ones((1, 20_000)))(
        scores
    )
    assert calibration.factor == pytest.approx(2.5, rel=0.05)
    np.testing.assert_allclose(calibration.bias - calibration.bias.mean(), bias, atol=0.1)


@pytest.mark.parametrize("block_entries", [100, 10_000])
def test_calibration_matches_scipy_minimisation(monkeypatch, block_entries):
    monkeypatch.setattr("klrbench.kernel.calibration.MAX_BLOCK_ENTRIES", block_entries)
    rng = np.random.default_rng(1)
    scores, weights = 3 * rng.normal(size=(150, 3)), rng.integers(1, 4, 150) * 1.0
    y = sample_labels(0.5 * scores + np.array([2, 0, 0]), rng)
    size = np.log(np.bincount(y, weights))

    def compute_logits(params):
        return np.exp(params[0]) * scores + params[1] * (size - size.mean()) + params[2:]

    def evaluate_objective(params):
        loss = -weights @ log_softmax(compute_logits(params), axis=1)[np.arange(150), y]
        return loss + np.repeat(PRIOR_PRECISIONS, (1, 1, 3)) @ params**2 / 2

    calibration = Calibrator(CrossEntropyLoss(y, 3), weights, np.arange(150), weights[None])(scores)
    np.testing.assert_allclose(
        calibration(scores), compute_logits(minimize(evaluate_objective, np.zeros(5)).x), atol=0.02
    )
