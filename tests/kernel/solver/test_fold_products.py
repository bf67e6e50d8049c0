"""The products of large stacked fits against full matrix products."""

import numpy as np
import pytest
from helpers import compute_gaussian_kernel, compute_relative_duality_gap, make_blobs
from sklearn.model_selection import PredefinedSplit

from klrbench import KernelLogisticRegressionCV
from klrbench.kernel import symmetric
from klrbench.kernel.kernels import Kernel, KernelMatrices
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.kernel.solver.descent import Descent
from klrbench.kernel.solver.problem import Problem

GAMMA, CLASS_COUNT = 0.2, 50
X, y = make_blobs(500, CLASS_COUNT)
FOLDS = np.arange(500) // 100


def use_triangular_storage(monkeypatch):
    monkeypatch.setattr(symmetric, "MAX_FULL_STORAGE_ROWS", 100)
    monkeypatch.setattr(symmetric, "COLUMN_BLOCK_SIZE", 64)


def start_descent(reference_class=False):
    weights = (np.arange(5)[:, None] != FOLDS).astype(float)
    problem = Problem(CrossEntropyLoss(y, CLASS_COUNT), weights, reference_class)
    descent = Descent(problem, KernelMatrices(X), Kernel("gaussian", GAMMA))
    descent.start_at(1.0)
    return descent


@pytest.mark.parametrize("reference_class", [False, True])
def test_scores_and_duality_gap_match_full_products(monkeypatch, reference_class):
    use_triangular_storage(monkeypatch)
    descent, kernel = start_descent(reference_class), compute_gaussian_kernel(X, X, GAMMA)
    descent.take_step()
    np.testing.assert_allclose(descent.scores, descent.coef @ kernel, atol=1e-4)
    gaps = [
        compute_relative_duality_gap(
            X[fold != FOLDS], y[fold != FOLDS], coef.T[fold != FOLDS], 1, GAMMA, reference_class
        )
        for fold, coef in enumerate(descent.coef)
    ]
    assert descent.relative_gap == pytest.approx(np.mean(gaps), rel=0.02)
    held_out_scores = descent.gradient_scores[FOLDS, :, np.arange(500)]
    descent.complete_gradient_scores()
    np.testing.assert_array_equal(
        descent.gradient_scores[FOLDS, :, np.arange(500)], held_out_scores
    )


def test_shared_steps_lower_the_gap_of_the_first_iteration(monkeypatch):
    unshared_gap = start_descent().relative_gap
    use_triangular_storage(monkeypatch)
    assert start_descent().relative_gap < unshared_gap / 10


def test_grid_search_selects_the_same_trial_in_fewer_iterations(monkeypatch):
    search = KernelLogisticRegressionCV([0.1, 1], [0.1, 0.4], PredefinedSplit(FOLDS))
    expected = dict(vars(search.fit(X, y)))
    use_triangular_storage(monkeypatch)
    search.fit(X, y)
    assert (search.C_, search.gamma_) == (expected["C_"], expected["gamma_"])
    assert search.best_loss_ == pytest.approx(expected["best_loss_"], rel=2e-3)
    assert search.cv_results_["iterations"].sum() < expected["cv_results_"]["iterations"].sum()
