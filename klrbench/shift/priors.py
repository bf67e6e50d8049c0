"""The registry of estimators of a target's class prior from a source model's probabilities."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from klrbench.compute.arrays import FloatArray
from klrbench.shift.data import ShiftData
from klrbench.shift.estimators import bayes, confusion, density, likelihood
from klrbench.shift.groups import Groups
from klrbench.shift.weighting import validate_labels, validate_proba_and_vector


class PriorEstimator(NamedTuple):
    """An estimator of the ratios of the target prior to the source prior, up to a constant factor.

    If `has_shrinkage` is True, it shrinks the ratios towards 1 when the evidence of shift is weak.
    """

    estimate_weights: Callable[[ShiftData], FloatArray]
    needs_out_of_fold: bool = False
    has_shrinkage: bool = False


def _wrap_likelihood_estimator(
    estimate: Callable[[FloatArray, FloatArray], FloatArray],
) -> PriorEstimator:
    """Return the estimator that calls `estimate(target_proba, source_prior)`."""
    return PriorEstimator(lambda data: estimate(data.target_proba, data.source_prior))


def _wrap_confusion_estimator(
    estimate: Callable[[confusion.ConfusionStatistics], FloatArray],
) -> PriorEstimator:
    """Return the estimator that calls `estimate` on the out-of-fold confusion statistics."""

    def estimate_weights(data: ShiftData) -> FloatArray:
        arguments = *data.get_source()[:2], data.target_proba, data.source_prior
        return estimate(confusion.ConfusionStatistics.from_predictions(*arguments))

    return PriorEstimator(estimate_weights, needs_out_of_fold=True)


def _estimate_bayes_weights(data: ShiftData) -> FloatArray:
    target_size = data.target_groups.effective_sample_size
    return bayes.estimate_posterior_weights(
        data.target_proba, data.source_prior, data.source_proba, data.class_sizes, target_size
    )


def _estimate_kdey_weights(data: ShiftData) -> FloatArray:
    proba, labels, _ = data.get_source()
    return density.estimate_kdey_weights(data.target_proba, data.source_prior, proba, labels)


# Each entry is also a method of the label-shift scenario and of `LabelShiftClassifier`.
PRIOR_ESTIMATORS = {
    "cpm": _wrap_likelihood_estimator(likelihood.estimate_cpm_weights),
    "em": _wrap_likelihood_estimator(likelihood.estimate_em_weights),
    "bayes": PriorEstimator(_estimate_bayes_weights, has_shrinkage=True),
    "mapls": _wrap_likelihood_estimator(likelihood.estimate_mapls_weights),
    "bbse": _wrap_confusion_estimator(confusion.estimate_bbse_weights),
    "rlls": _wrap_confusion_estimator(confusion.estimate_rlls_weights),
    "kdey": PriorEstimator(_estimate_kdey_weights, needs_out_of_fold=True),
}
# Wen, Betken and Hang call the estimator CPM, and the classifier that uses it CCP.
PRIOR_ESTIMATORS["ccp"] = PRIOR_ESTIMATORS["cpm"]


def estimate_prior(data: ShiftData, method: str) -> FloatArray:
    """Estimate the target prior by `method`. It is 0 for a class whose source prior is 0."""
    is_known = data.source_prior > 0
    known = data if is_known.all() else data.select_classes(is_known)
    known = replace(known, source_prior=known.source_prior / data.source_prior.sum())
    prior = np.zeros(len(is_known))
    prior[is_known] = known.source_prior * PRIOR_ESTIMATORS[method].estimate_weights(known)
    return prior / prior.sum()


def estimate_target_prior(
    target_proba: ArrayLike,
    source_prior: ArrayLike,
    method: str = "cpm",
    *,
    source_proba: ArrayLike | None = None,
    source_labels: ArrayLike | None = None,
) -> FloatArray:
    """Estimate the class prior of unlabelled target rows under label shift.

    Parameters
    ----------
    target_proba : array-like of shape (n_rows, n_classes)
        The source model's probabilities on the target rows.
    source_prior : array-like of shape (n_classes,)
        The class proportions or counts of the model's training rows.
    method : {"cpm", "em", "bayes", "mapls", "bbse", "rlls", "kdey"}, default="cpm"
        "cpm", also spelt "ccp", is class probability matching: the non-negative weights that bring
        Eq. (4) of the reference closest to the source prior. "em" is the maximum-likelihood
        estimate, which equals "cpm" when no proportion is zero. "bayes" is a posterior mean, which
        is never zero; it accounts for small classes if `source_prior` holds counts or
        `source_labels` is given. "mapls" is a maximum a posteriori estimate that shrinks towards
        the uniform prior. "bbse" (black-box shift estimation) and its regularised form "rlls"
        invert the confusion matrix. "kdey" fits a mixture of kernel density estimates.
    source_proba : array-like of shape (n_source_rows, n_classes), default=None
        Out-of-fold probabilities of labelled rows. "bbse", "rlls" and "kdey" require them.
    source_labels : array-like of shape (n_source_rows,), default=None
        The classes of those rows, as column indices.

    Returns
    -------
    ndarray of shape (n_classes,)
        Proportions that sum to 1. They are 0 where `source_prior` is 0.

    References
    ----------
    Wen, Betken and Hang, "Optimal learning of kernel logistic regression for complex
    classification scenarios".

    Examples
    --------
    >>> from klrbench import estimate_target_prior
    >>> proba = [[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.1, 0.9]]
    >>> estimate_target_prior(proba, [0.5, 0.5]).round(4)
    array([0.8125, 0.1875])
    """
    if method not in PRIOR_ESTIMATORS:
        raise ValueError(f"method must be one of {', '.join(PRIOR_ESTIMATORS)}, not {method!r}")
    proba, prior = validate_proba_and_vector(
        target_proba, source_prior, ("target_proba", "source_prior")
    )
    if not (totals := proba @ (prior > 0)).all():
        raise ValueError(
            f"row {totals.argmin()} of target_proba is zero wherever source_prior is positive"
        )
    data = ShiftData(prior, proba, Groups.from_row_count(len(proba)))
    if source_proba is not None and source_labels is not None:
        proba = validate_proba_and_vector(source_proba, prior, ("source_proba", "source_prior"))[0]
        labels = validate_labels(source_labels, proba.shape, "source_labels")
        if not prior[labels].all():
            label = labels[prior[labels].argmin()]
            raise ValueError(f"source_labels has the class {label}, whose source_prior is zero")
        groups = Groups.from_row_count(len(labels))
        data = replace(data, source_proba=proba, source_labels=labels, source_groups=groups)
    elif PRIOR_ESTIMATORS[method].needs_out_of_fold:
        raise ValueError(f"method={method!r} requires source_proba and source_labels")
    elif not (prior % 1).any() and prior.max() > 1:
        data = replace(data, source_counts=prior.astype(int))
    return estimate_prior(data, method)
