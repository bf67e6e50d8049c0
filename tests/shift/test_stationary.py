"""Estimation of a pre-trained model's source prior."""

import numpy as np
import pytest
from helpers import sample_posteriors

from klrbench import estimate_source_prior
from klrbench.shift.stationary import compute_stationary_prior


def test_stationary_prior_matches_eigenvector_and_source_prior():
    source_prior = np.array([0.6, 0.25, 0.1, 0.05])
    proba, labels = sample_posteriors(
        np.random.default_rng(0), source_prior, np.full(4, 0.25), 20_000
    )
    eigenvalues, eigenvectors = np.linalg.eig(
        np.column_stack([proba[labels == j].mean(0) for j in range(4)])
    )
    eigenvector = eigenvectors[:, eigenvalues.real.argmax()].real
    np.testing.assert_allclose(
        compute_stationary_prior(proba, labels), eigenvector / eigenvector.sum()
    )
    np.testing.assert_allclose(eigenvector / eigenvector.sum(), source_prior, atol=0.02)


def test_stationary_prior_imputes_class_without_auxiliary_rows():
    uniform = np.full(5, 0.2)
    proba, labels = sample_posteriors(np.random.default_rng(0), uniform, [0.25] * 4 + [0], 5000)
    np.testing.assert_allclose(compute_stationary_prior(proba, labels), uniform, atol=0.02)


@pytest.mark.parametrize(
    ("proba", "labels", "expected_message"),
    [
        ([[1.0], [1.0]], [0, 0], r"at least 2 columns, got shape \(2, 1\)"),
        ([[0.5, 0.5], [0.5, 0.2]], [0, 1], "row 1 sums to 0.7"),
        ([[0.5, 0.5], [0.5, 0.5]], [0], r"2 column indices from 0 to 1, got shape \(1,\)"),
        ([[0.5, 0.5], [0.5, 0.5]], [0, 2], "from 0 to 1, got 2"),
        ([[0.5, 0.5], [0.5, 0.5]], ["cat", "dog"], "from 0 to 1, got 'cat'"),
    ],
)
def test_estimate_source_prior_error_includes_invalid_value(proba, labels, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        estimate_source_prior(proba, labels)
