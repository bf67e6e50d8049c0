"""Kernel logistic regression in scikit-learn, optimised for speed.

The pipeline computes distances once and Cholesky features once per gamma and fold, then
runs LogisticRegression warm-started along C. SciPy's and NumPy's BLAS thread pools slow each other
severalfold, so SciPy's is limited to one thread during L-BFGS.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances
from threadpoolctl import ThreadpoolController

JITTER = 1e-8
_controller = ThreadpoolController()
SCIPY_BLAS = _controller.select(
    filepath=[lib["filepath"] for lib in _controller.info() if "scipy.libs" in lib["filepath"]]
)


def make_logistic_regression():
    return LogisticRegression(fit_intercept=False, warm_start=True, tol=1e-5, max_iter=10_000)


def solve_dual_path(kernel, y, Cs, dtype):
    """Return the dual coefficients (rows, classes) for each of `Cs`. Overwrites `kernel`."""
    kernel.flat[:: len(kernel) + 1] += JITTER
    upper = cholesky(kernel.T, overwrite_a=True, check_finite=False)
    features = upper.T.astype(dtype, copy=False)
    model, weights = make_logistic_regression(), []
    is_binary = y.max() == 1
    with SCIPY_BLAS.limit(limits=1):
        for C in Cs:
            # One score at 2C is the same model as two free scores at C.
            coef = model.set_params(alpha=(0.5 if is_binary else 1) / C).fit(features, y).coef_
            weights.append(np.vstack([-coef, coef]) / 2 if is_binary else coef.copy())
        duals = solve_triangular(upper, np.vstack(weights).T, check_finite=False)
    return np.hsplit(duals, len(Cs))


def fit_dual_coefficients(X, y, C, gamma, dtype=np.float64):
    """Return the dual coefficients (rows, classes) of one fit with a Gaussian kernel."""
    kernel = euclidean_distances(X, squared=True)
    kernel *= -gamma
    return solve_dual_path(np.exp(kernel, out=kernel), y, [C], dtype)[0]


def compute_cross_entropy(scores, y):
    return float(-log_softmax(scores, axis=1)[np.arange(len(y)), y].mean())


def compute_validation_losses(X, y, splits, Cs, gammas, dtype=np.float64, distances=None):
    """Return the mean cross-entropy over `splits`, with the shape (gammas, Cs)."""
    if distances is None:
        distances = euclidean_distances(X, squared=True)
    losses = np.zeros((len(gammas), len(Cs)))
    for gamma_losses, gamma in zip(losses, gammas, strict=True):
        kernel = np.exp(-gamma * distances)
        for train, test in splits:
            cross_kernel = kernel[np.ix_(test, train)]
            path = solve_dual_path(kernel[np.ix_(train, train)], y[train], Cs, dtype)
            gamma_losses += [
                compute_cross_entropy(cross_kernel @ dual, y[test]) / len(splits) for dual in path
            ]
    return losses


def search_grid(X, y, splits, Cs, gammas, dtype=np.float64):
    """Search the grid and refit. Return the selected C and gamma, and their cross-entropy."""
    distances = euclidean_distances(X, squared=True)
    losses = compute_validation_losses(X, y, splits, Cs, gammas, dtype, distances)
    gamma_index, C_index = np.unravel_index(losses.argmin(), losses.shape)
    solve_dual_path(np.exp(-gammas[gamma_index] * distances), y, [Cs[C_index]], dtype)
    return Cs[C_index], gammas[gamma_index], losses[gamma_index, C_index]
