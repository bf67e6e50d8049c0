"""Bayesian estimate of the target class prior: its posterior mean.

The prior over the target's class proportions is a mixture of a point mass at "no shift" and several
Dirichlet components. Each component's posterior mean and marginal likelihood are approximated
without sampling.
"""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.shift.estimators.likelihood import estimate_em_weights

# Prior probability of no shift. It is high because adapting without a shift costs much accuracy.
NO_SHIFT_PROBABILITY = 0.9
# Mean Dirichlet parameter of each component. Small values favour targets with one or two classes,
# and large values favour targets near the component's mean.
CONCENTRATIONS = (0.03, 0.1, 0.3, 1, 3, 10, 30)
# Relative variance of a class's mean predicted probability, multiplied by the class's row count.
# It models the difference between the calibrated fold models and the final model.
CALIBRATION_VARIANCE = 0.1
# Weight of the squared mean of the rows' log likelihood ratios, relative to their variance.
SQUARED_MEAN_WEIGHT = 0.1
EM_ITERATIONS = 20


def estimate_posterior_weights(
    proba: FloatArray,
    source_prior: FloatArray,
    out_of_fold_proba: FloatArray | None,
    class_sizes: IntArray | None,
    target_size: float,
) -> FloatArray:
    """Return the posterior mean of the target prior divided by the source prior; all are positive.

    `proba` holds the target rows' probabilities, and `target_size` is their effective sample size.
    `class_sizes` is the number of independent source rows per class; if it is None, the
    calibration is treated as exact.
    """
    from scipy.special import softmax

    # The mean prediction without shift. For a small class it can be far from `source_prior`.
    unshifted_prior = (
        source_prior
        if out_of_fold_proba is None
        else out_of_fold_proba.mean(axis=0) + 1e-9 * source_prior
    )
    mle_prior = unshifted_prior * estimate_em_weights(proba, unshifted_prior)
    mle_prior /= mle_prior.sum()
    likelihood_ratios = proba / unshifted_prior
    effective_size = _compute_effective_sample_size(
        likelihood_ratios, mle_prior, unshifted_prior, class_sizes, target_size
    )
    means, log_bayes_factors = _fit_dirichlet_components(
        likelihood_ratios, mle_prior, unshifted_prior, effective_size
    )
    log_component_prior = np.log((1 - NO_SHIFT_PROBABILITY) / len(log_bayes_factors))
    mixture_weights = softmax(
        np.r_[log_bayes_factors + log_component_prior, np.log(NO_SHIFT_PROBABILITY)]
    )
    if mixture_weights[-1] >= NO_SHIFT_PROBABILITY:
        # The data favour no shift, so the predictions stay bitwise unchanged.
        return np.ones(len(unshifted_prior))
    return np.c_[means, unshifted_prior] @ mixture_weights / unshifted_prior


def _compute_effective_sample_size(
    likelihood_ratios: FloatArray,
    mle_prior: FloatArray,
    unshifted_prior: FloatArray,
    class_sizes: IntArray | None,
    target_size: float,
) -> float:
    """Return `target_size` reduced to account for the calibration error on the source.

    The reduction is largest for a shift towards small classes that the model separates poorly.
    """
    if class_sizes is None:
        return target_size
    class_count, class_sizes = len(unshifted_prior), np.maximum(class_sizes, 1)
    smoothed_counts = target_size * mle_prior + class_count * unshifted_prior
    smoothed_prior = smoothed_counts / (target_size + class_count)
    log_ratios = np.log(likelihood_ratios @ smoothed_prior)
    # If all rows belong to one well-separated class, their log ratios have zero variance.
    signal = max(float(log_ratios.var() + SQUARED_MEAN_WEIGHT * log_ratios.mean() ** 2), 1e-12)
    noise = CALIBRATION_VARIANCE * ((smoothed_prior - unshifted_prior) ** 2 / class_sizes).sum()
    return float(1 / (1 / target_size + 1 / class_sizes.sum() + noise / signal))


def _fit_dirichlet_components(
    likelihood_ratios: FloatArray,
    mle_prior: FloatArray,
    unshifted_prior: FloatArray,
    effective_size: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the (classes, components) posterior means and the log Bayes factors against no shift.

    Each component's mean is `unshifted_prior` or the uniform prior. The target's likelihood is
    tempered to that of `effective_size` rows.
    """
    from scipy.special import gammaln

    class_count, row_weight = len(unshifted_prior), effective_size / len(likelihood_ratios)
    prior_means = (unshifted_prior, np.full(class_count, 1 / class_count))
    alphas = np.array(
        [
            concentration * class_count * prior_mean
            for prior_mean in prior_means
            for concentration in CONCENTRATIONS
        ]
    ).T
    alpha_sums = alphas.sum(axis=0)
    expected_counts = np.repeat(effective_size * mle_prior[:, None], len(alpha_sums), axis=1)
    # EM, in which each component adds its Dirichlet parameters to the expected class counts.
    for _ in range(EM_ITERATIONS):
        means = (expected_counts + alphas) / (effective_size + alpha_sums)
        likelihoods = likelihood_ratios @ means
        expected_counts = row_weight * means * (likelihood_ratios.T @ (1 / likelihoods))

    # The Cheeseman-Stutz approximation treats the expected counts as observed.
    log_bayes_factors = row_weight * np.log(likelihoods).sum(axis=0)
    log_bayes_factors -= (expected_counts * np.log(means)).sum(axis=0)
    log_bayes_factors += (gammaln(alphas + expected_counts) - gammaln(alphas)).sum(axis=0)
    log_bayes_factors += gammaln(alpha_sums) - gammaln(alpha_sums + effective_size)
    # The counts are latent, so the posterior is wider. Correct by the ratio of the determinants of
    # the complete-data and the observed-data information.
    scaled_ratios = likelihood_ratios / likelihoods[:, log_bayes_factors.argmax(), None]
    information = row_weight * (scaled_ratios.T @ scaled_ratios)
    for component, (mean, alpha) in enumerate(zip(means.T, alphas.T, strict=True)):
        observed_information = np.diag(alpha) + mean[:, None] * information * mean
        observed_log_det = np.linalg.slogdet(observed_information)[1]
        complete_log_det = np.log(expected_counts[:, component] + alpha).sum()
        log_bayes_factors[component] += max(0, complete_log_det - observed_log_det) / 2
    return (expected_counts + alphas) / (effective_size + alpha_sums), log_bayes_factors
