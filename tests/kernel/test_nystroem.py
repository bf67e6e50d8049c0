"""Nyström fits, compared with scikit-learn on explicit features."""

import tracemalloc

import numpy as np
import pytest
from helpers import compute_gaussian_kernel, make_blobs, parametrize_devices
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestCentroid

from klrbench import (
    ComplementaryKernelLogisticRegressionCV,
    ComplementaryKernelRidge,
    ComplementaryKernelRidgeCV,
    KernelLogisticRegression,
    KernelLogisticRegressionCV,
    LabelShiftClassifier,
)
from klrbench.kernel.kernels import Kernel
from klrbench.kernel.nystroem import NystroemMatrices, choose_centres
from klrbench.kernel.search import subsample
from klrbench.kernel.solver import preconditioner
from klrbench.models import approximation


def compute_nystroem_features(X, centres, gamma):
    return Nystroem(gamma=gamma, n_components=len(centres)).fit(X[centres]).transform(X)


def create_reference_model(C):
    return LogisticRegression(alpha=1 / C, fit_intercept=False, solver="newton-cg", tol=1e-10)


def sample_complementary_labels(y, class_count):
    shift = np.random.default_rng(1).integers(1, class_count, len(y))
    return 1 - np.eye(class_count)[(y + shift) % class_count]


@parametrize_devices
@pytest.mark.parametrize("class_count", [2, 3, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("C", [0.01, 10])
def test_probabilities_match_logistic_regression_on_nystroem_features(class_count, C, device):
    X, y = make_blobs(2600, class_count, 8)
    model = KernelLogisticRegression(C, 0.3, tol=1e-10, centres=60, device=device)
    model.fit(X[:2500], y[:2500])
    features = compute_nystroem_features(X, model.centres_, 0.3)
    reference_model = create_reference_model(2 * C if class_count == 2 else C).fit(
        features[:2500], y[:2500]
    )
    np.testing.assert_allclose(
        model.predict_proba(X), reference_model.predict_proba(features), atol=1e-4
    )
    expected = softmax(compute_gaussian_kernel(X, model.X_fit_, 0.3) @ model.dual_coef_, axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-8)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 10**6),
    class_count=st.sampled_from([2, 3, 12, 50]),
    feature_count=st.sampled_from([1, 2, 20]),
    separation=st.sampled_from([0, 0.5, 3]),
    log_C=st.floats(-6, 3),
    log_gamma=st.floats(-4, 1.5),
    tol=st.sampled_from([1e-4, 1e-7, 1e-10]),
    reference_class=st.booleans(),
)
@pytest.mark.slow
def test_duality_gap_recomputed_in_float64_is_within_tolerance(
    seed, class_count, feature_count, separation, log_C, log_gamma, tol, reference_class
):
    X, y = make_blobs(110 + seed % 2000, class_count, feature_count, seed, separation)
    C, gamma = 10**log_C, 10**log_gamma / feature_count
    model = KernelLogisticRegression(
        C, gamma, tol=tol, reference_class=reference_class, centres=1 + seed % 100
    ).fit(X, y)
    cross_kernel, whitening, eigenvalues = NystroemMatrices(X, model.X_fit_).get_features(
        Kernel("gaussian", gamma)
    )
    features, weights = cross_kernel @ whitening, (whitening * eigenvalues).T @ model.dual_coef_
    scores, one_hot = features @ weights, np.eye(class_count)[y]
    gradient = weights + C * features.T @ (softmax(scores, axis=1) - one_hot)
    loss = logsumexp(scores, axis=1).sum() - np.vdot(scores, one_hot)
    gap = (gradient[:, : class_count - reference_class] ** 2).sum() / (
        2 * C * loss + (weights**2).sum()
    )
    assert gap < 1.5 * tol


@parametrize_devices
@pytest.mark.parametrize("reference_class", [False, True])
@pytest.mark.slow
def test_preconditioner_reaches_same_optimum_in_fewer_iterations(
    reference_class, device, monkeypatch
):
    X, y = make_blobs(8000, 3)
    model = KernelLogisticRegression(30, 0.3, tol=1e-8, centres=100, device=device)
    proba = model.set_params(reference_class=reference_class).fit(X, y).predict_proba(X)
    iterations = model.n_iter_
    monkeypatch.setattr(preconditioner, "RANK_FACTOR", 0)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), proba, atol=1e-3)
    assert iterations < model.n_iter_ / 2


def test_fit_approaches_exact_model_as_centre_count_reaches_row_count():
    X, y = make_blobs(200, 3)
    exact = KernelLogisticRegression(5, 0.1, tol=1e-9).fit(X, y).predict_proba(X)
    for count, error in [(199, 5e-3), (200, 0), (10**6, 0)]:
        model = KernelLogisticRegression(5, 0.1, tol=1e-9, centres=count).fit(X, y)
        assert np.abs(model.predict_proba(X) - exact).max() <= error
        assert (model.centres_ is None) == (count >= 200)


def test_choose_centres_stratifies_by_class():
    labels = np.repeat([0, 1, 2], [5000, 30, 2])
    centres = choose_centres(labels, 42)
    assert len(set(centres)) == 42
    assert np.bincount(labels[centres]).tolist() == [20, 20, 2]


@parametrize_devices
@pytest.mark.parametrize("search", ["certified", "exhaustive"])
def test_grid_search_matches_scikit_learn_on_nystroem_features(search, device):
    X, y = make_blobs(400, 4, seed=2)
    Cs, gammas, cv = [0.01, 1, 100], [0.03, 0.3], KFold(3, shuffle=True, random_state=0)
    model = KernelLogisticRegressionCV(Cs, gammas, cv, search, centres=40, device=device).fit(X, y)
    expected = []
    for features in (compute_nystroem_features(X, model.centres_, gamma) for gamma in gammas):
        for C in Cs:
            fits = [
                (create_reference_model(C).fit(features[train], y[train]), test)
                for train, test in cv.split(X)
            ]
            expected.append(
                np.mean(
                    [log_loss(y[test], fit.predict_proba(features[test])) for fit, test in fits]
                )
            )
    results = model.cv_results_
    assert np.nanargmin(results["loss"]) == np.argmin(expected)
    assert (results["lower_bound"] <= expected).all()
    assert (expected <= results["upper_bound"]).all()


@parametrize_devices
@pytest.mark.parametrize("search", ["certified", "adaptive"])
def test_large_search_uses_subsample_without_losing_accuracy(search, device, monkeypatch):
    X, y = make_blobs(1500, 4)
    grid = ([1e-3, 3], [0.1, 30]) if search == "certified" else (None, None)
    model = KernelLogisticRegressionCV(*grid, search=search, centres=50, device=device)
    full_accuracy = model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    full_loss = model.best_loss_
    monkeypatch.setattr(subsample, "MAX_GRID_SCORES", 1000)
    monkeypatch.setattr(subsample, "MAX_NYSTROEM_SUBSAMPLE_ROWS", 500)
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > full_accuracy - 0.02
    assert model.best_loss_ != full_loss
    assert model.held_out_scores_.shape == (1000, 4)


@parametrize_devices
def test_ridge_matches_nystroem_and_brute_force_leave_one_out(device):
    X, y = make_blobs(70, 4)
    X, candidates = np.vstack([X, X[:10]]), sample_complementary_labels(np.r_[y, y[:10]], 4)
    model = ComplementaryKernelRidgeCV([0.1, 3], [0.2], centres=15, device=device).fit(
        X, candidates
    )
    features, centred = compute_nystroem_features(X, model.centres_, 0.2), candidates - 3 / 4
    for alpha, loss in zip([0.1, 3], model.cv_results_["loss"], strict=True):
        error = 0
        for row in range(70):
            is_left_out = np.arange(80) % 70 == row
            reference_model = Ridge(alpha, fit_intercept=False).fit(
                features[~is_left_out], centred[~is_left_out]
            )
            error += (
                (reference_model.predict(features[is_left_out]) - centred[is_left_out]) ** 2
            ).sum() / 80
        assert loss == pytest.approx(error, rel=1e-7)
    reference_model = Ridge(model.alpha_, fit_intercept=False).fit(features, candidates)
    np.testing.assert_allclose(
        model.decision_function(X), reference_model.predict(features), atol=1e-7
    )


@parametrize_devices
@pytest.mark.parametrize(
    "estimator_class", [ComplementaryKernelLogisticRegressionCV, ComplementaryKernelRidgeCV]
)
def test_nystroem_fit_learns_from_complementary_labels(estimator_class, device):
    X, y = make_blobs(3000, 3, separation=3)
    model = estimator_class(centres=30, device=device).fit(
        X.astype(np.float32), sample_complementary_labels(y, 3)
    )
    assert model.score(X, y) > NearestCentroid().fit(X, y).score(X, y) - 0.015
    assert model.dual_coef_.shape == (30, 3)


def test_label_shift_classifier_forwards_centres_to_default_model_only():
    X, y = make_blobs(300, 3)
    assert len(LabelShiftClassifier(centres=25).fit(X, y).estimator_.X_fit_) == 25
    with pytest.raises(ValueError, match="apply to the preset"):
        LabelShiftClassifier(LogisticRegression(), centres=25).fit(X, y)


@pytest.mark.parametrize("estimator_class", [KernelLogisticRegression, ComplementaryKernelRidge])
def test_peak_memory_is_linear_in_row_count(estimator_class):
    X, y = make_blobs(60_000, 3)
    tracemalloc.start()
    estimator_class(centres=200).fit(
        X, y if estimator_class is KernelLogisticRegression else sample_complementary_labels(y, 3)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4 * 60_000 * 200


def test_row_count_above_exact_limit_falls_back_to_nystroem_with_warning(monkeypatch):
    monkeypatch.setattr(approximation, "MAX_DENSE_ROWS", 100)
    monkeypatch.setattr(approximation, "list_centre_counts", lambda _: [40])
    X, y = make_blobs(200, 3)
    with pytest.warns(UserWarning, match="40 Nyström centres, since the exact kernel would take"):
        assert len(LabelShiftClassifier().fit(X, y).estimator_.dual_coef_) == 40
    assert len(LabelShiftClassifier(centres=200).fit(X, y).estimator_.dual_coef_) == 200
