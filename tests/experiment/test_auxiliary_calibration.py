import numpy as np
from scipy.special import softmax

from klrbench.experiment.auxiliary_calibration import calibrate_on_auxiliary_rows


def sample_bayes_logits(class_sizes):
    """Return the Bayes logits of Gaussian classes under a uniform prior, and the labels."""
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    features = np.random.default_rng(0).normal(size=(len(labels), len(class_sizes)))
    return 1.5 * (features + 1.5 * np.eye(len(class_sizes))[labels]), labels


def test_calibration_recovers_uniform_posterior_from_imbalanced_rows():
    logits, labels = sample_bayes_logits([6000, 2000, 1000])
    distorted = 2.5 * logits + [-3, 0, 4]
    calibrated = calibrate_on_auxiliary_rows(distorted, distorted, labels)
    assert np.abs(softmax(calibrated, axis=1) - softmax(logits, axis=1)).max() < 0.04


def test_calibrated_scores_are_finite_with_missing_class_and_zero_probabilities():
    logits, labels = sample_bayes_logits([30, 30, 0])
    logits[0, 0] = -np.inf
    calibrated = calibrate_on_auxiliary_rows(np.r_[logits, [[0, 0, 0]]], logits, labels)
    assert np.isfinite(calibrated).all()
    assert abs(calibrated[-1, 2]) < 1e-6
