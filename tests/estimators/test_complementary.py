"""The estimators for complementary labels."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import compute_gaussian_kernel, make_blobs
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from klrbench import (
    ComplementaryKernelLogisticRegressionCV,
    ComplementaryKernelRidge,
    ComplementaryKernelRidgeCV,
)
from klrbench.experiment.scenarios.label_generators import LabelGenerator


def make_candidate_data(row_count, class_count=4, generator=None, **options):
    X, y = make_blobs(row_count, class_count, **options)
    generator = generator or LabelGenerator("uniform", class_count)
    return X, y, generator.generate_candidates(y, X, np.random.default_rng(0))


def test_ridge_matches_scikit_learn():
    X, _, candidates = make_candidate_data(300)
    model = ComplementaryKernelRidge(0.3, 0.2).fit(X[:200], candidates[:200])
    reference = KernelRidge(alpha=0.3, kernel="rbf", gamma=0.2).fit(X[:200], candidates[:200] * 1.0)
    np.testing.assert_allclose(model.decision_function(X), reference.predict(X), atol=1e-10)


@given(
    seed=st.integers(0, 10**6), has_replicates=st.booleans(), alpha_count=st.sampled_from([2, 12])
)
def test_leave_one_out_error_matches_brute_force(seed, has_replicates, alpha_count):
    X, _, candidates = make_candidate_data(25, seed=seed)
    X = X[np.arange(25) % 17] if has_replicates else X
    alphas, centred = (
        np.logspace(-3, 2, alpha_count),
        candidates - candidates.mean(1, keepdims=True),
    )
    kernel, expected = compute_gaussian_kernel(X, X, 0.3), np.zeros(alpha_count)
    for row in range(25):
        is_training_row = (X[row] != X).any(axis=1)
        for i, alpha in enumerate(alphas):
            coef = np.linalg.solve(
                kernel[is_training_row][:, is_training_row] + alpha * np.eye(is_training_row.sum()),
                centred[is_training_row],
            )
            expected[i] += ((kernel[row, is_training_row] @ coef - centred[row]) ** 2).sum() / 25
    for dtype, error in ((np.float64, 1e-8), (np.float32, 1e-3)):
        model = ComplementaryKernelRidgeCV(alphas, [0.3]).fit(X.astype(dtype), candidates)
        np.testing.assert_allclose(model.cv_results_["loss"], expected, rtol=error)


def test_leave_one_out_treats_natural_duplicates_as_independent():
    _, _, candidates = make_candidate_data(40)
    X = np.random.default_rng(0).integers(3, size=(40, 2)).astype(float)
    centred = candidates - candidates.mean(axis=1, keepdims=True)
    reference = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.3)
    residuals = cross_val_predict(reference, X, centred, cv=LeaveOneOut()) - centred
    model = ComplementaryKernelRidgeCV([0.5], [0.3]).fit(X, candidates)
    assert model.best_loss_ == pytest.approx((residuals**2).sum() / 40)


@pytest.mark.slow
def test_adaptive_ridge_search_is_near_best_of_wide_grid():
    X, _, candidates = make_candidate_data(400)
    wide = ComplementaryKernelRidgeCV(np.logspace(-2, 3, 11), 2.0 ** np.arange(-9, 2))
    adaptive = ComplementaryKernelRidgeCV().fit(X, candidates)
    assert adaptive.best_loss_ < 1.002 * wide.fit(X, candidates).best_loss_


def test_logistic_fit_is_stationary_point_of_candidate_likelihood():
    X, _, candidates = make_candidate_data(200)
    model = ComplementaryKernelLogisticRegressionCV([20], [0.2], noise_floor=0.25, tol=1e-10)
    coef, kernel = model.fit(X, candidates).dual_coef_, compute_gaussian_kernel(X, X, 0.2)

    def compute_objective(coef):
        likelihood = (softmax(kernel @ coef, axis=1) * np.where(candidates, 1, 0.25)).sum(axis=1)
        return -20 * np.log(likelihood).sum() + np.vdot(coef, kernel @ coef) / 2

    for step in 1e-3 * np.random.default_rng(0).normal(size=(10, *coef.shape)):
        assert compute_objective(coef) < min(
            compute_objective(coef + step), compute_objective(coef - step)
        )


@pytest.mark.parametrize(
    "estimator", [ComplementaryKernelRidgeCV(), ComplementaryKernelLogisticRegressionCV()]
)
def test_estimator_tolerates_wrong_empty_and_full_candidate_sets(estimator):
    generator = LabelGenerator("uniform", 4, 2, wrong_share=0.1, full_share=0.1, empty_share=0.1)
    X, y, candidates = make_candidate_data(1000, generator=generator, separation=2.5)
    candidate_frame = pd.DataFrame(candidates[:700] * 1, columns=list("dcba"))
    model = make_pipeline(StandardScaler(), clone(estimator)).fit(X[:700], candidate_frame)
    assert model.score(X[700:], np.array(list("dcba"))[y[700:]]) > 0.85


@pytest.mark.slow
def test_final_fit_loss_is_at_most_search_loss(real_data):
    """On Lost, a different sequence of C values leads to a minimum of higher validation loss."""
    data_directory = Path(os.environ["KLRBENCH_DATA_DIR"])
    if not (data_directory / "lost.csv.gz").exists():
        pytest.skip("needs lost.csv.gz and its candidates")
    X = StandardScaler().fit_transform(
        pd.read_csv(data_directory / "lost.csv.gz").drop(columns="class")
    )
    candidates = pd.read_csv(data_directory / "lost.candidates.csv.gz").to_numpy()
    model = ComplementaryKernelLogisticRegressionCV().fit(X, candidates)
    likelihood = np.where(candidates[model.held_out_rows_], 1, model.noise_floor)
    loss = -np.log((softmax(model.held_out_scores_, axis=1) * likelihood).sum(axis=1)).mean()
    assert loss <= model.best_loss_


def test_grid_search_works_without_true_labels():
    X, _, candidates = make_candidate_data(300)
    search = GridSearchCV(ComplementaryKernelRidge(), {"gamma": [1e3, 0.1]}).fit(X, candidates * 1)
    assert search.best_params_ == {"gamma": 0.1}


@pytest.mark.parametrize(
    ("candidates", "message"),
    [(np.zeros(5), "shape"), (np.ones((4, 2)), "5 rows"), (2 * np.eye(5), r"\[0, 0\]")],
)
def test_invalid_candidates_raise_value_error(candidates, message):
    with pytest.raises(ValueError, match=message):
        ComplementaryKernelRidge().fit(np.eye(5), candidates)
