"""Estimators of the importance weights that use only the target rows' probabilities.

Class probability matching (CPM) and expectation maximisation (EM) solve implied(w) = p(y) for the
weights w = q(y) / p(y). This is Eq. (4) of Wen, Betken and Hang, with
implied(w)[y] = mean_i p(y|x_i) / sum_m w[m] p(m|x_i).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.shift.estimators.nonnegative import solve_nonnegative_step

EM_ITERATIONS = 20
MAX_NEWTON_ITERATIONS = 300
# Thresholds on the largest change of a class's target prior in one step.
TOLERANCE = 1e-8
LARGE_STEP = 1e-2
MAX_MAP_ITERATIONS = 2000


def _compute_implied_prior(proba: FloatArray, weights: FloatArray) -> FloatArray:
    """Return implied(weights), the source prior that `weights` and `proba` imply."""
    return (1 / (proba @ weights)) @ proba / len(proba)


def _compute_jacobian(proba: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the negative Jacobian of `_compute_implied_prior` with respect to `weights`."""
    scaled_proba = proba * (1 / (proba @ weights))[:, None]
    return scaled_proba.T @ scaled_proba / len(proba)


def _run_em(proba: FloatArray, source_prior: FloatArray) -> tuple[FloatArray, bool]:
    """Return the weights after at most `EM_ITERATIONS` iterations, and whether EM converged."""
    weights = np.ones(len(source_prior))
    for _ in range(EM_ITERATIONS):
        previous_iterate = weights
        weights = weights * _compute_implied_prior(proba, weights) / source_prior
        if np.abs((weights - previous_iterate) * source_prior).max() < TOLERANCE / 100:
            return weights, True
    return weights, False


def estimate_em_weights(proba: FloatArray, source_prior: FloatArray) -> FloatArray:
    """Return the maximum likelihood weights: EM, then Newton steps if EM has not converged."""

    def compute_objective(weights: FloatArray) -> tuple[float, FloatArray]:
        value = float(source_prior @ weights - np.log(proba @ weights).mean())
        return value, source_prior - _compute_implied_prior(proba, weights)

    weights, has_converged = _run_em(proba, source_prior)
    if has_converged:
        return weights
    compute_hessian = partial(_compute_jacobian, proba)
    return _minimize_nonnegative(compute_objective, compute_hessian, weights, source_prior)


def estimate_cpm_weights(proba: FloatArray, source_prior: FloatArray) -> FloatArray:
    """Return the CPM weights, which minimise |implied(w) - source_prior|^2 subject to w >= 0.

    The solver starts from the EM iterate, because the objective is not convex and the two
    estimates are close.
    """

    def compute_objective(weights: FloatArray) -> tuple[float, FloatArray]:
        inverse_likelihoods = 1 / (proba @ weights)
        residual = source_prior - inverse_likelihoods @ proba / len(proba)
        gradient = (proba @ residual * inverse_likelihoods**2) @ proba / len(proba)
        return float(residual @ residual) / 2, gradient

    def compute_gauss_newton_matrix(weights: FloatArray) -> FloatArray:
        jacobian = _compute_jacobian(proba, weights)
        return jacobian.T @ jacobian

    start, _ = _run_em(proba, source_prior)
    return _minimize_nonnegative(
        compute_objective, compute_gauss_newton_matrix, start, source_prior
    )


def estimate_mapls_weights(proba: FloatArray, source_prior: FloatArray) -> FloatArray:
    """Return the maximum a posteriori weights under an adaptive Dirichlet prior.

    This is MAPLS (Ye, Tsuchida, Petersson and Barnes, 2024).
    """
    uniform = np.full(len(source_prior), 1 / len(source_prior))

    def compute_bounded_divergence(
        first: FloatArray, second: FloatArray, value_at_half: float
    ) -> float:
        """Return KL(first || second) mapped to [0, 1], such that 1/2 maps to `value_at_half`."""
        divergence = max(float(first[first > 0] @ np.log((first / second)[first > 0])), 0)
        scaled_divergence = divergence * value_at_half
        return scaled_divergence / (scaled_divergence + (1 - value_at_half) / 2 or 1)

    mle_prior = source_prior * estimate_em_weights(proba, source_prior)
    source_uniformity = 1 - compute_bounded_divergence(source_prior, uniform, 0.2)
    uniform_divergence, source_divergence = (
        compute_bounded_divergence(mle_prior, reference, source_uniformity)
        for reference in (uniform, source_prior)
    )
    likelihood_weight = 0.9 * uniform_divergence + 0.1 * (1 - source_divergence)
    prior = mle_prior
    for _ in range(MAX_MAP_ITERATIONS):
        em_prior = prior / source_prior * _compute_implied_prior(proba, prior / source_prior)
        previous_iterate = prior
        prior = likelihood_weight * em_prior + (1 - likelihood_weight) * uniform
        if np.abs(prior - previous_iterate).max() < TOLERANCE:
            break
    return prior / source_prior


def _minimize_nonnegative(
    compute_objective: Callable[[FloatArray], tuple[float, FloatArray]],
    compute_hessian: Callable[[FloatArray], FloatArray],
    weights: FloatArray,
    source_prior: FloatArray,
) -> FloatArray:
    """Minimise over non-negative weights by damped Newton steps, starting from `weights`.

    `compute_objective` returns the value and the gradient. `compute_hessian` costs about ten times
    as much, so BFGS updates replace it while the steps are at most `LARGE_STEP`.
    """
    (value, gradient), hessian = compute_objective(weights), compute_hessian(weights)
    for _ in range(MAX_NEWTON_ITERATIONS):
        step = solve_nonnegative_step(hessian, gradient, weights)
        while (step_size := np.abs(step * source_prior).max()) > TOLERANCE:
            # The objective is infinite or NaN if the step gives some row zero probability.
            with np.errstate(all="ignore"):
                trial_value, trial_gradient = compute_objective(weights + step)
            if trial_value < value:
                break
            step /= 2
        else:
            break
        gradient_change, hessian_step = trial_gradient - gradient, hessian @ step
        weights, value, gradient = weights + step, trial_value, trial_gradient
        if step_size > LARGE_STEP or min(gradient_change @ step, hessian_step @ step) <= 0:
            hessian = compute_hessian(weights)
        else:
            hessian += np.outer(gradient_change, gradient_change / (gradient_change @ step))
            hessian -= np.outer(hessian_step, hessian_step / (hessian_step @ step))
    return weights
