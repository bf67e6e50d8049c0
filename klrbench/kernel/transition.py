"""Transition matrices of complementary labels, and the likelihood of a candidate set under one.

`transition[y, k]` is the probability that class k is the one ruled out for a row of true class y.
"""

import numpy as np
from numpy.typing import ArrayLike

from klrbench.compute.arrays import BoolArray, FloatArray

# The tolerance on a row's sum, which allows for values rounded to two decimals.
ROW_SUM_TOLERANCE = 0.011
# Zero entries are raised to this value, so that every candidate set has a positive likelihood.
MIN_TRANSITION_PROBABILITY = 1e-12
# The Dirichlet prior's count for each off-diagonal entry of an estimated matrix.
PSEUDO_COUNT = 0.1
EM_ITERATIONS = 50


def validate_transition(transition: ArrayLike, class_count: int) -> FloatArray:
    """Return `transition` with rows that sum to exactly 1, or raise `ValueError`."""
    expected = f"transition must be a square matrix of numbers for the {class_count} classes"
    try:
        matrix = np.array(transition, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}: {error}") from error
    if matrix.shape != (class_count, class_count):
        raise ValueError(f"{expected}, but has the shape {matrix.shape}")
    for row_number, row in enumerate(matrix, 1):
        if row.min() < 0 or not abs(row.sum() - 1) <= ROW_SUM_TOLERANCE:
            reason = "has a negative value" if row.min() < 0 else f"sums to {row.sum():g}, not 1"
            raise ValueError(f"transition must be row-stochastic, but row {row_number} {reason}")
    return matrix / matrix.sum(axis=1, keepdims=True)


def make_uniform_transition(class_count: int) -> FloatArray:
    """Return the matrix under which every wrong class is ruled out with equal probability."""
    return (1 - np.eye(class_count)) / (class_count - 1)


def has_true_label(candidates: BoolArray) -> BoolArray:
    """Return a mask of the rows with exactly one candidate, which is their true label."""
    return np.asarray(candidates.sum(axis=1) == 1)


def compute_set_likelihood(
    candidates: BoolArray, noise_floor: float, transition: FloatArray | None = None
) -> FloatArray:
    """Return the (rows, classes) likelihood of each row's candidate set, given each true class.

    A row's maximum is 1 and its minimum at least `noise_floor`. Without `transition`, every
    candidate has the likelihood 1. With it, the ruled-out classes are independent draws from the
    true class's row. An empty set is treated as the full set.
    """
    is_possible = candidates | ~candidates.any(axis=1, keepdims=True)
    likelihood = is_possible.astype(float)
    if transition is not None:
        # With two classes, a single candidate is an ordinary complementary label.
        rows = ~has_true_label(candidates) | (len(transition) == 2)
        logs = ~is_possible[rows] @ np.log(np.maximum(transition, MIN_TRANSITION_PROBABILITY)).T
        likelihood[rows] = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.maximum(likelihood, noise_floor)


def fit_transition(proba: FloatArray, candidates: BoolArray, weights: FloatArray) -> FloatArray:
    """Estimate the transition matrix from `candidates` and the class probabilities `proba`.

    Expectation-maximisation maximises the weighted likelihood, with `PSEUDO_COUNT` added to each
    off-diagonal entry. The diagonal is 0. Rows with a true label or an empty set are not counted.
    """
    rows, class_count = candidates.sum(axis=1) > 1, candidates.shape[1]
    proba, candidates = proba[rows], candidates[rows]
    weighted_ruled_out = ~candidates * weights[rows, None]
    transition = make_uniform_transition(class_count)
    for _ in range(EM_ITERATIONS):
        posterior = proba * compute_set_likelihood(
            candidates, MIN_TRANSITION_PROBABILITY, transition
        )
        posterior /= posterior.sum(axis=1, keepdims=True)
        counts = posterior.T @ weighted_ruled_out + PSEUDO_COUNT
        np.fill_diagonal(counts, 0)
        transition = counts / counts.sum(axis=1, keepdims=True)
    return transition
