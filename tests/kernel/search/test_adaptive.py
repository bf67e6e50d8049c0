"""The adaptive search and the refit that follows it."""

import numpy as np
import pytest
from helpers import make_blobs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, cross_val_predict

from klrbench import KernelLogisticRegression, KernelLogisticRegressionCV
from klrbench.kernel import refit
from klrbench.kernel.search import subsample
from klrbench.kernel.search.trials import run_hill_climbing


def create_adaptive_model(**parameters):
    return KernelLogisticRegressionCV(search="adaptive", **parameters)


@given(length=st.integers(1, 12), start=st.integers(0, 11), optimum=st.integers(0, 11))
def test_hill_climbing_minimises_unimodal_loss_without_repeated_evaluations(length, start, optimum):
    evaluated_indices = []

    def compute_loss(index):
        evaluated_indices.append(index)
        return abs(index - optimum % length)

    assert run_hill_climbing(length, start % length, compute_loss, lambda loss, gain: gain > 0) == 0
    assert (
        len(set(evaluated_indices))
        == len(evaluated_indices)
        <= abs(start % length - optimum % length) + 3
    )


def test_search_finds_gamma_far_from_initial_value():
    X = np.random.default_rng(0).random((900, 1))
    y = (X[:, 0] * 16).astype(int) % 2
    model = create_adaptive_model(kernel="gaussian").fit(X[:600], y[:600])
    gammas = model.cv_results_["gamma"]
    assert 8 * gammas[0] <= model.gamma_
    assert model.best_loss_ == np.nanmin(model.cv_results_["loss"])
    assert model.score(X[600:], y[600:]) > 0.95


def test_search_is_invariant_to_feature_scale():
    X, y = make_blobs(300, 3)
    small, large = (create_adaptive_model().fit(X * scale, y) for scale in (2.0**-20, 2.0**20))
    assert set(small.cv_results_["kernel"]) == {"gaussian", "laplace"}
    np.testing.assert_allclose(
        small.predict_proba(X * 2.0**-20), large.predict_proba(X * 2.0**20), atol=0.01
    )


def test_search_selects_log_warp_and_whitening_for_shared_multiplicative_factor():
    X, y = make_blobs(900, 4, 12, separation=0.7)
    X = np.exp(0.1 * X + np.random.default_rng(1).normal(size=(900, 1)))
    transformed, baseline = (
        create_adaptive_model(**params).fit(X[:300], y[:300])
        for params in ({}, {"warp": "none", "whiten": False})
    )
    assert (transformed.warp_, transformed.whiten_) == ("log", True)
    assert transformed.score(X[300:], y[300:]) > baseline.score(X[300:], y[300:]) + 0.05


@pytest.mark.parametrize("search", ["certified", "adaptive", "one fold", "subsampled"])
def test_held_out_scores_are_out_of_fold(search, monkeypatch):
    if search == "one fold":
        monkeypatch.setattr(subsample, "MIN_HELD_OUT_SCORES", 1)
    elif search == "subsampled":
        monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_CLASSES", 2)
        monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_ROWS", 90)
    X, y = make_blobs(200, 3, separation=0.7)
    cv, kind = (
        KFold(4, shuffle=True, random_state=0),
        search if search == "certified" else "adaptive",
    )
    model = KernelLogisticRegressionCV([10], [0.5], cv, kind, calibrate=False, tol=1e-9).fit(X, y)
    reference_model = KernelLogisticRegression(10, 0.5, tol=1e-9)
    expected = cross_val_predict(reference_model, X, y, cv=cv, method="decision_function")
    np.testing.assert_allclose(model.held_out_scores_, expected, atol=2e-3)


@pytest.mark.parametrize("rare_class_size", [1, 2, 3])
def test_calibration_preserves_recall_of_rare_class(rare_class_size):
    X, y = make_blobs(1500, 4, separation=4)
    train = np.r_[np.flatnonzero(y < 3)[:300], np.flatnonzero(y == 3)[:rare_class_size]]
    model = create_adaptive_model(cv=KFold(5, shuffle=True, random_state=0)).fit(X[train], y[train])
    balanced = model.predict_proba(X[-500:]) / np.bincount(y[train])
    assert np.abs(model.calibration_.bias).max() < 3
    assert (balanced.argmax(axis=1) == y[-500:])[y[-500:] == 3].mean() > 0.8


def test_large_sample_fits_only_folds_required_for_calibration(monkeypatch):
    monkeypatch.setattr(subsample, "MIN_CALIBRATION_ROWS", 100)
    X, y = make_blobs(600, 3, separation=1.5)
    model = KernelLogisticRegressionCV(search="adaptive", calibrate=True).fit(X, y)
    rows = model.held_out_rows_
    assert len(rows) == len(model.held_out_scores_) == 120
    assert (model.held_out_scores_.argmax(axis=1) == y[rows]).mean() > 0.8
    exact = KernelLogisticRegressionCV(search="adaptive", calibrate=True, tol=1e-6).fit(X, y)
    assert exact.duality_gap_ <= 1e-6 < model.duality_gap_
    assert (model.predict(X) == exact.predict(X)).mean() > 0.98


def test_unconverged_first_trial_can_be_selected():
    model = KernelLogisticRegressionCV([1e4], [0.1], search="adaptive", max_iter=2)
    with pytest.warns(ConvergenceWarning):
        assert model.fit(*make_blobs(200, 3, separation=0.5)).C_ == 1e4


def test_refit_on_all_rows_resolves_near_tie_from_subsample(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_ROWS", 100)
    monkeypatch.setattr(refit, "NEAR_TIE_LOSS_RATIO", np.inf)
    recorded, solve = [], refit.solve_with_early_stopping

    def record_loss(descent, C, compute_loss, *limits):
        converged = solve(descent, C, compute_loss, *limits)
        recorded.append((compute_loss(descent.scores), C))
        return converged

    monkeypatch.setattr(refit, "solve_with_early_stopping", record_loss)
    X, y = make_blobs(500, 3, separation=0.5)
    model = KernelLogisticRegressionCV(search="adaptive", calibrate=True).fit(X, y)
    assert len(recorded) == 2
    assert min(recorded)[1] == model.C_
