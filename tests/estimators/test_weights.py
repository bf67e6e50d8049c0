"""`sample_weight` and `class_weight`, against scikit-learn and against repeated rows."""

import numpy as np
import pytest
from helpers import compute_gaussian_kernel, make_blobs, parametrize_devices
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.utils.class_weight import compute_sample_weight

from klrbench import (
    ComplementaryKernelLogisticRegressionCV,
    KernelLogisticRegression,
    KernelLogisticRegressionCV,
)

X, Y = make_blobs(200, 3, separation=0.8, class_prior=[0.7, 0.2, 0.1])
WEIGHTS = np.random.default_rng(0).gamma(1, size=200) * (np.arange(200) % 9 > 0)


@parametrize_devices
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.2, 2: 7}])
def test_weights_match_scikit_learn_on_kernel_features(class_weight, device):
    features = np.linalg.cholesky(compute_gaussian_kernel(X, X, 0.3))
    reference = LogisticRegression(
        alpha=1 / 3, fit_intercept=False, solver="newton-cg", tol=1e-10, class_weight=class_weight
    ).fit(features, Y, WEIGHTS)
    model = KernelLogisticRegression(3, 0.3, tol=1e-11, class_weight=class_weight, device=device)
    model.fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(features), atol=1e-4)
    expected_scores = compute_gaussian_kernel(X, model.X_fit_, 0.3) @ model.dual_coef_
    np.testing.assert_allclose(model.decision_function(X), expected_scores, atol=1e-8)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), centres=st.sampled_from([None, 20]))
def test_integer_weights_equal_repeated_rows_bitwise(seed, centres):
    rng = np.random.default_rng(seed)
    repeat_counts, model = rng.integers(4, size=200), KernelLogisticRegression(centres=centres)
    rows = rng.permutation(np.repeat(np.arange(200), repeat_counts))
    expected = model.fit(X[rows], Y[rows]).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, Y, repeat_counts).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (KernelLogisticRegressionCV([1, 10], [0.3]), Y),
        (KernelLogisticRegressionCV(gammas=[0.3], search="adaptive"), Y),
        (ComplementaryKernelLogisticRegressionCV([1], [0.3]), 1 - np.eye(3)[(Y + 1) % 3]),
    ],
)
def test_integer_weights_equal_replicates_in_cross_validation(model, targets):
    repeat_counts = np.random.default_rng(0).integers(4, size=200)
    rows = np.repeat(np.arange(200), repeat_counts)
    expected = model.fit(X[rows], targets[rows]).predict_proba(X)
    actual = model.fit(X, targets, sample_weight=repeat_counts).predict_proba(X)
    np.testing.assert_array_equal(actual, expected)


def test_validation_loss_is_weighted():
    cv, expected = KFold(3), []
    for train, test in cv.split(X):
        fold = KernelLogisticRegression(3, 0.3, tol=1e-10).fit(X[train], Y[train], WEIGHTS[train])
        expected.append(log_loss(Y[test], fold.predict_proba(X[test]), sample_weight=WEIGHTS[test]))
    model = KernelLogisticRegressionCV([3], [0.3], cv, tol=1e-10).fit(X, Y, sample_weight=WEIGHTS)
    assert model.best_loss_ == pytest.approx(np.mean(expected), rel=1e-4)
    assert len(model.held_out_scores_) == np.count_nonzero(WEIGHTS)


def test_calibration_preserves_balanced_class_weights():
    model = KernelLogisticRegressionCV(search="adaptive", class_weight="balanced").fit(X, Y)
    balanced_weights = compute_sample_weight("balanced", Y)
    mean_proba = np.average(model.predict_proba(X), axis=0, weights=balanced_weights)
    np.testing.assert_allclose(mean_proba, 1 / 3, atol=0.05)


def test_candidates_of_zero_weight_rows_are_ignored():
    candidates = 1 - np.eye(3)[(Y + 1) % 3]
    model = ComplementaryKernelLogisticRegressionCV([1], [0.3], tol=1e-9)
    expected = model.fit(X, candidates, sample_weight=WEIGHTS).predict_proba(X)
    candidates[WEIGHTS == 0] = [1, 0, 0]
    actual = model.fit(X, candidates, sample_weight=WEIGHTS).predict_proba(X)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [(None, -WEIGHTS, "negative"), ({"zero": 2}, None, "'zero'"), ("even", None, "class_weight")],
)
def test_invalid_weights_raise_value_error(class_weight, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        KernelLogisticRegression(class_weight=class_weight).fit(X, Y, sample_weight)
