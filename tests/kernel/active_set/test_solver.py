"""The active-set solver against the dense solver and against direct formulas."""

import numpy as np
import pytest
from helpers import compute_gaussian_kernel, make_blobs
from scipy.special import log_softmax, softmax, xlogy

from klrbench import KernelLogisticRegression
from klrbench.compute.threads import use_thread_pool
from klrbench.kernel.active_set import selection
from klrbench.kernel.active_set.solver import ActiveSetSolver
from klrbench.kernel.kernels import Kernel
from klrbench.kernel.losses import CrossEntropyLoss

C, GAMMA, CLASS_COUNT = 30.0, 0.05, 30


@pytest.fixture(autouse=True)
def few_random_rows(monkeypatch):
    monkeypatch.setattr(selection, "RANDOM_ROW_COUNT", 20)


@pytest.fixture(scope="module")
def sample():
    X, y = make_blobs(450, CLASS_COUNT, separation=3)
    return X, y, np.random.default_rng(0).uniform(0.5, 2, len(y))


@pytest.fixture(scope="module")
def dense_scores(sample):
    X, y, weights = sample
    return KernelLogisticRegression(C, GAMMA, tol=1e-10).fit(X, y, weights).decision_function(X)


def make_solver(X, y, weights, class_count=CLASS_COUNT, offsets=None):
    loss = CrossEntropyLoss(y, class_count, offsets)
    return ActiveSetSolver(X, loss, weights, Kernel("gaussian", GAMMA), max_iter=500)


def compute_scores(X, coef):
    return compute_gaussian_kernel(X, X, GAMMA) @ coef.toarray()


def compute_objective(X, y, weights, coef, offsets=0):
    scores = compute_scores(X, coef)
    row_losses = -log_softmax(scores + offsets, axis=1)[np.arange(len(y)), y]
    return C * weights @ row_losses + np.vdot(coef.toarray(), scores) / 2


def compute_optimal_objective(X, y, weights, optimal_scores):
    """Return the dual objective at the probabilities of the optimum."""
    proba = softmax(optimal_scores, axis=1)
    coef = C * weights[:, None] * (np.eye(CLASS_COUNT)[y] - proba)
    squared_norm = np.vdot(coef, compute_gaussian_kernel(X, X, GAMMA) @ coef)
    return -C * weights @ xlogy(proba, proba).sum(axis=1) - squared_norm / 2


def test_tight_tolerance_reaches_the_dense_solvers_optimum(sample, dense_scores):
    solver = make_solver(*sample)
    for resolution in (1e2, 1e4, 1e7, 1e7):
        solution = solver.run_round(C, 1e-7, resolution)
    # The jitter on the float32 blocks' diagonal leaves a gap of about 4e-5.
    assert solution.relative_gap < 1e-4
    proba = softmax(compute_scores(sample[0], solution.coef), axis=1)
    np.testing.assert_allclose(proba, softmax(dense_scores, axis=1), atol=1e-3)
    optimum = compute_optimal_objective(*sample, dense_scores)
    assert solution.objective == pytest.approx(optimum, rel=1e-4)


def test_reported_gap_bounds_the_full_problems_suboptimality(sample, dense_scores):
    solver, optimum = make_solver(*sample), compute_optimal_objective(*sample, dense_scores)
    gaps = []
    for tol, resolution in [(0.5, 3), (1e-4, 30), (1e-4, 1000), (1e-4, 1000)]:
        solution = solver.run_round(C, tol, resolution)
        objective = compute_objective(*sample, solution.coef)
        assert solution.objective == pytest.approx(objective, rel=1e-4)
        assert 0 < 1 - optimum / objective <= solution.relative_gap
        gaps.append(solution.relative_gap)
    assert gaps[-1] < gaps[1] / 10


def test_default_solution_is_sparse_and_matches_dense_predictions(sample, dense_scores):
    solution = make_solver(*sample).solve(C)
    assert solution.converged
    assert solution.coef.nnz < 0.3 * dense_scores.size
    predicted = compute_scores(sample[0], solution.coef).argmax(axis=1)
    assert np.mean(predicted == dense_scores.argmax(axis=1)) > 0.97


def test_objective_includes_class_offsets_and_empty_class(sample):
    offsets = np.linspace(-2, 0, CLASS_COUNT + 1)
    solution = make_solver(*sample, CLASS_COUNT + 1, offsets).solve(C)
    objective = compute_objective(*sample, solution.coef, offsets)
    assert solution.objective == pytest.approx(objective, rel=1e-4)
    assert solution.relative_gap < 0.2


def test_fold_scores_match_a_dense_fit_without_the_held_out_rows(sample):
    X, y, weights = sample
    is_held_out = np.arange(len(y)) >= 360
    solver = make_solver(*sample)
    solver.solve(C)
    scores = solver.score_fold(C, weights * ~is_held_out, np.flatnonzero(is_held_out))
    dense = KernelLogisticRegression(C, GAMMA).fit(X[:360], y[:360], weights[:360])
    difference = softmax(scores, axis=1) - dense.predict_proba(X[is_held_out])
    assert np.abs(difference).sum(axis=1).mean() < 0.06


def test_solve_returns_none_for_near_uniform_probabilities(monkeypatch):
    monkeypatch.setattr(selection, "MAX_NEGATIVE_ROWS", 40)
    X, y = make_blobs(450, CLASS_COUNT, n_features=40, separation=0.1)
    assert make_solver(X, y, np.ones(len(y))).solve(0.1) is None


def test_solution_is_bitwise_independent_of_the_thread_count(sample):
    solutions = []
    for thread_count in (1, 3):
        with use_thread_pool(thread_count):
            solutions.append(make_solver(*sample).solve(C).coef.toarray())
    np.testing.assert_array_equal(*solutions)
