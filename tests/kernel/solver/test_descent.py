"""The solver on the exact kernel, compared with independent float64 implementations."""

import numpy as np
import pytest
from helpers import (
    compute_gaussian_kernel,
    compute_relative_duality_gap,
    make_blobs,
    parametrize_devices,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from klrbench import KernelLogisticRegression, KernelLogisticRegressionCV


@pytest.mark.parametrize("class_count", [2, 3, 50])
@pytest.mark.parametrize("C", [0.01, 1, 100])
@parametrize_devices
def test_gaussian_kernel_fit_matches_scikit_learn_on_kernel_features(class_count, C, device):
    X, y = make_blobs(260, class_count)
    train, gamma = slice(200), 0.3
    values, vectors = np.linalg.eigh(compute_gaussian_kernel(X[train], X[train], gamma))
    features = compute_gaussian_kernel(X, X[train], gamma) @ vectors / np.sqrt(values)
    # scikit-learn fits one score for two classes, which halves the penalty's effect.
    reference_model = LogisticRegression(
        alpha=(0.5 if class_count == 2 else 1) / C,
        fit_intercept=False,
        solver="newton-cg",
        tol=1e-10,
    ).fit(features[train], y[train])
    model = KernelLogisticRegression(C, gamma, tol=1e-10, device=device).fit(X[train], y[train])
    np.testing.assert_allclose(
        model.predict_proba(X), reference_model.predict_proba(features), atol=1e-4
    )


@parametrize_devices
def test_laplace_kernel_fit_matches_scikit_learn_on_kernel_features(device):
    X, y = make_blobs(260, 3)
    kernel = np.exp(-0.4 * cdist(X, X[:200]))
    values, vectors = np.linalg.eigh(kernel[:200])
    features = kernel @ vectors / np.sqrt(values)
    reference_model = LogisticRegression(
        alpha=1 / 30, fit_intercept=False, solver="newton-cg", tol=1e-10
    )
    reference_model.fit(features[:200], y[:200])
    model = KernelLogisticRegression(30, 0.4, kernel="laplace", tol=1e-10, device=device).fit(
        X[:200], y[:200]
    )
    np.testing.assert_allclose(
        model.predict_proba(X), reference_model.predict_proba(features), atol=1e-4
    )


@parametrize_devices
def test_reference_class_matches_scipy(device):
    X, y = make_blobs(40, 3)
    cholesky_factor = np.linalg.cholesky(compute_gaussian_kernel(X, X, 0.5))

    def compute_scores(flat):
        return np.column_stack([cholesky_factor @ flat.reshape(40, 2), np.zeros(40)])

    def evaluate_objective(flat):
        values = compute_scores(flat)
        return 3 * (logsumexp(values, axis=1) - values[np.arange(40), y]).sum() + flat @ flat / 2

    expected = softmax(compute_scores(minimize(evaluate_objective, np.zeros(80)).x), axis=1)
    model = KernelLogisticRegression(3, 0.5, tol=1e-10, reference_class=True, device=device).fit(
        X, y
    )
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)
    assert not model.decision_function(X)[:, -1].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@parametrize_devices
def test_predictions_match_kernel_sums_at_small_C(dtype, device):
    X, y = make_blobs(300, 5)
    # As C tends to 0, the scores tend to C times the per-class kernel sums.
    expected = (compute_gaussian_kernel(X, X, 0.5) @ np.eye(5)[y]).argmax(axis=1)
    model = KernelLogisticRegression(1e-6, 0.5, device=device).fit(X.astype(dtype), y)
    assert len(set(expected)) == 5
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@parametrize_devices
def test_reported_duality_gap_is_accurate_at_large_C(dtype, device):
    X, y = make_blobs(400, 4)
    X = X.astype(dtype)
    model = KernelLogisticRegression(1e4, 0.1, device=device).fit(X, y)
    assert model.duality_gap_ <= 1e-4
    assert compute_relative_duality_gap(X, y, model.dual_coef_, 1e4, 0.1) == pytest.approx(
        model.duality_gap_, 0.01
    )


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    class_count=st.sampled_from([2, 3, 12, 50]),
    feature_count=st.sampled_from([1, 2, 20]),
    separation=st.sampled_from([0, 0.5, 3]),
    log_C=st.floats(-6, 3),
    log_gamma=st.floats(-4, 1.5),
    tol=st.sampled_from([1e-4, 1e-7]),
    reference_class=st.booleans(),
)
@parametrize_devices
@pytest.mark.slow
def test_duality_gap_recomputed_in_float64_is_within_tolerance(
    seed, class_count, feature_count, separation, log_C, log_gamma, tol, reference_class, device
):
    X, y = make_blobs(60 + seed % 300, class_count, feature_count, seed, separation)
    C, gamma = 10**log_C, 10**log_gamma / feature_count
    model = KernelLogisticRegression(
        C, gamma, tol=tol, reference_class=reference_class, device=device
    ).fit(X, y)
    assert (
        compute_relative_duality_gap(X, y, model.dual_coef_, C, gamma, reference_class) < 1.5 * tol
    )


@pytest.mark.parametrize(
    "corrupt_features",
    [
        lambda X: X.round() + 1e9,
        lambda X: np.vstack([X[:1] * 1e12, X[1:]]),
        lambda X: X * [1e6, 1, 1e-6, 1],
        lambda X: X * 0 + 7,
        lambda X: np.resize(X[:20], X.shape),
    ],
    ids=["near 1e9", "far outlier", "mixed scales", "constant", "duplicates"],
)
@parametrize_devices
def test_solver_converges_on_ill_conditioned_features(corrupt_features, device):
    X, y = make_blobs(200, 3)
    X = corrupt_features(X)
    model = KernelLogisticRegression(5, 0.3, tol=1e-8, device=device).fit(X, y)
    assert compute_relative_duality_gap(X, y, model.dual_coef_, 5, 0.3) < 2e-8
    expected = softmax(compute_gaussian_kernel(X[1:], X, 0.3) @ model.dual_coef_, axis=1)
    np.testing.assert_allclose(model.predict_proba(X[1:]), expected, atol=1e-3)


@parametrize_devices
def test_reaching_max_iter_emits_convergence_warning(device):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KernelLogisticRegression(100, max_iter=2, device=device).fit(*make_blobs(200, 3))


def make_noisy_labels(row_count, class_count):
    rng = np.random.default_rng(class_count)
    X = rng.normal(size=(row_count, 3))
    return X, (
        X @ rng.normal(size=(3, class_count)) + rng.gumbel(size=(row_count, class_count))
    ).argmax(1)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("C", [1e4, 1e6])
@parametrize_devices
def test_large_C_on_noisy_labels_converges_from_cold_start(C, class_count, device):
    X, y = make_noisy_labels(500, class_count)
    model = KernelLogisticRegression(C, 0.1, device=device).fit(X, y)
    kernel, coef = compute_gaussian_kernel(X, X, 0.1), model.dual_coef_
    log_proba = log_softmax(kernel @ coef, axis=1)
    gradient = coef + C * (np.exp(log_proba) - np.eye(class_count)[y])
    objective = -C * log_proba[np.arange(len(y)), y].sum() + np.vdot(coef, kernel @ coef) / 2
    assert np.vdot(gradient, kernel @ gradient) / 2 < 1.1e-4 * objective
    # Without the preconditioner the solver needs thousands of iterations.
    assert model.n_iter_ < 400


@pytest.mark.parametrize("class_count", [2, 3])
def test_certified_search_matches_exhaustive_search_on_noisy_labels(class_count):
    X, y = make_noisy_labels(300, class_count)
    certified, exhaustive = (
        KernelLogisticRegressionCV([0.01, 1, 100, 1e4], [0.02, 0.3], 3, kind).fit(X, y)
        for kind in ("certified", "exhaustive")
    )
    assert (certified.C_, certified.gamma_) == (exhaustive.C_, exhaustive.gamma_)
    results = certified.cv_results_
    assert (results["lower_bound"] <= exhaustive.cv_results_["upper_bound"]).all()
    assert (results["upper_bound"] >= exhaustive.cv_results_["lower_bound"]).all()
