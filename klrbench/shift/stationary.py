"""Estimation of a pre-trained model's source prior from labelled auxiliary rows.

The estimate is the stationary distribution in Eq. (5) of Wen, Betken and Hang.
"""

import numpy as np
from numpy.typing import ArrayLike

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.shift.weighting import (
    compute_class_means,
    truncate_probabilities,
    validate_labels,
    validate_proba_and_vector,
)

MIN_PROBABILITY = 1e-15


def estimate_source_prior(auxiliary_proba: ArrayLike, auxiliary_labels: ArrayLike) -> FloatArray:
    """Estimate the class prior of the data that a pre-trained model was trained on.

    `reweight(proba, 1 / prior)` then adapts its probabilities to a uniform class prior.

    Parameters
    ----------
    auxiliary_proba : array-like of shape (n_rows, n_classes)
        The model's probabilities on labelled rows that it was not trained on.
    auxiliary_labels : array-like of shape (n_rows,)
        The rows' classes, as column indices of `auxiliary_proba`. Their class proportions are
        arbitrary.

    Returns
    -------
    ndarray of shape (n_classes,)
        The class prior: positive values that sum to 1.

    References
    ----------
    Wen, Betken and Hang, "Optimal learning of kernel logistic regression for complex
    classification scenarios", Eq. (5).

    Examples
    --------
    >>> from klrbench import estimate_source_prior
    >>> estimate_source_prior([[0.9, 0.1], [0.3, 0.7]], [0, 1]).round(2)
    array([0.75, 0.25])
    """
    ones = np.ones(np.shape(auxiliary_proba)[1:])
    proba = validate_proba_and_vector(
        auxiliary_proba, ones, ("auxiliary_proba", "auxiliary_proba")
    )[0]
    if proba.shape[1] < 2:
        raise ValueError(f"auxiliary_proba must have at least 2 columns, got shape {proba.shape}")
    row_sums = proba.sum(axis=1)
    if len(invalid_rows := np.flatnonzero(~np.isclose(row_sums, 1, atol=1e-2))):
        raise ValueError(
            f"each row of auxiliary_proba must sum to 1, but row {invalid_rows[0]} sums to "
            f"{row_sums[invalid_rows[0]]:g}"
        )
    labels = validate_labels(auxiliary_labels, proba.shape, "auxiliary_labels")
    return compute_stationary_prior(truncate_probabilities(proba, MIN_PROBABILITY), labels)


def compute_transition_matrix(proba: FloatArray, labels: IntArray) -> FloatArray:
    """Return the matrix whose column j is the mean of `proba` over the rows of class j.

    For a class without rows, the diagonal entry is the mean of the other classes' diagonal entries,
    and the remaining probability is distributed uniformly.
    """
    class_count = proba.shape[1]
    present_classes = np.unique(labels)
    class_means = compute_class_means(proba, labels, class_count)[present_classes]
    mean_diagonal = class_means[np.arange(len(present_classes)), present_classes].mean()
    matrix = np.full((class_count, class_count), (1 - mean_diagonal) / (class_count - 1))
    np.fill_diagonal(matrix, mean_diagonal)
    matrix[:, present_classes] = class_means.T
    return matrix


def compute_stationary_prior(proba: FloatArray, labels: IntArray) -> FloatArray:
    """Return the distribution p with C p = p, where C is the transition matrix.

    `proba` must be positive, as it is after truncation; p is then unique and positive.
    """
    matrix = compute_transition_matrix(proba, labels)
    # Summing the off-diagonal entries avoids the cancellation in 1 - C[j, j] for a confident model.
    np.fill_diagonal(matrix, 0)
    np.fill_diagonal(matrix, -matrix.sum(axis=0))
    matrix[-1] = 1
    right_side = np.zeros(len(matrix))
    right_side[-1] = 1
    prior: FloatArray = np.maximum(np.linalg.solve(matrix, right_side), proba.min())
    return prior / prior.sum()
