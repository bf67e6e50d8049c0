"""Generation of complementary labels from true labels.

"Assumption 1" is that of Nie, Wang and Xie: the true class is ruled out with a lower probability
than any other class.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.kernel.transition import make_uniform_transition

LabelGeneratorName = Literal["uniform", "random_size", "flip", "biased", "dependent"]
DEFAULT_FLIP_PROBABILITY = 0.3


def draw_transition(
    rng: np.random.Generator, class_count: int, alpha: float, support_size: int | None
) -> FloatArray:
    """Return a transition matrix with a zero diagonal and Dirichlet(`alpha`) rows.

    Each row is positive on `support_size` random wrong classes, or with None on all of them.
    """
    # With a small `alpha`, a gamma variate can underflow to 0.
    weights = np.maximum(rng.gamma(alpha, size=(class_count, class_count)), np.finfo(float).tiny)
    np.fill_diagonal(weights, 0)
    if support_size:
        ranks = (rng.random(weights.shape) + np.eye(class_count)).argsort(axis=1).argsort(axis=1)
        weights[ranks >= support_size] = 0
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class LabelGenerator:
    """A distribution of candidate sets, given a row's true class and features.

    Attributes
    ----------
    n_ruled_out
        The number of classes ruled out in each row, unless `name` is "random_size" or "flip".
    transition
        For "biased": `transition[y, k]` is the probability that k is ruled out for true class y.
    projection
        For "dependent": the matrix from standardised features to the classes' log-odds of being
        ruled out.
    wrong_share, full_share, empty_share
        The fractions of rows in which the true class replaces one ruled-out class, no class is
        ruled out, and every class is ruled out.
    flip_probability
        For "flip": the probability that each wrong class, independently, is a candidate.
    """

    name: LabelGeneratorName
    class_count: int
    n_ruled_out: int = 1
    transition: FloatArray | None = None
    projection: FloatArray | None = None
    wrong_share: float = 0.0
    full_share: float = 0.0
    empty_share: float = 0.0
    flip_probability: float = DEFAULT_FLIP_PROBABILITY

    def compute_size_probabilities(self) -> FloatArray:
        """Return the probabilities of ruling out 0, 1, ..., `class_count` - 1 classes."""
        sizes = np.arange(self.class_count)
        if self.name == "flip":
            from scipy.stats import binom

            return np.asarray(binom.pmf(sizes, self.class_count - 1, 1 - self.flip_probability))
        if self.name != "random_size":
            return (sizes == self.n_ruled_out) * 1.0
        # C(M, s) / (2^M - 2), computed in logarithms because both terms overflow.
        log_counts = np.cumsum(np.log((self.class_count - sizes[:-1]) / sizes[1:]))
        counts = np.r_[0, np.exp(log_counts - log_counts.max())]
        return counts / counts.sum()

    def generate_candidates(
        self, labels: IntArray, features: FloatArray, rng: np.random.Generator
    ) -> BoolArray:
        """Return a (rows, classes) mask of the classes that are not ruled out.

        A row's set depends on its index and not on later rows, so samples are nested.
        """
        rows, uniforms = np.arange(len(labels)), rng.random((len(labels), self.class_count + 4))
        size_uniform, wrong_uniform, swap_uniform, extreme_uniform = uniforms[:, :4].T
        # The classes with the largest Gumbel keys are a weighted sample without replacement.
        with np.errstate(divide="ignore"):
            keys = -np.log(-np.log(uniforms[:, 4:]))
            if self.transition is not None:
                keys += np.log(self.transition[labels])
        if self.projection is not None:
            keys += 2 * np.tanh(features @ self.projection)
        if self.transition is None:
            keys[rows, labels] = -np.inf
        size_cdf = self.compute_size_probabilities().cumsum()[:-1]
        sizes = (size_cdf <= size_uniform[:, None]).sum(axis=1)
        order = np.argsort(-keys, axis=1)
        candidates = np.argsort(order, axis=1) >= sizes[:, None]

        wrong_rows = rows[wrong_uniform < self.wrong_share]
        swapped_ranks = (swap_uniform * sizes).astype(int)[wrong_rows]
        candidates[wrong_rows, order[wrong_rows, swapped_ranks]] = True
        candidates[wrong_rows, labels[wrong_rows]] = False
        candidates[extreme_uniform < self.full_share] = True
        candidates[1 - extreme_uniform <= self.empty_share] = False
        return candidates

    def compute_rule_out_probabilities(self) -> FloatArray | None:
        """Return P(k is ruled out | true class y) at [y, k], or None if it depends on x."""
        if self.projection is not None:
            return None
        identity, error_rate = np.eye(self.class_count), self.wrong_share
        if self.transition is None:
            size_probabilities = self.compute_size_probabilities()
            mean_size = size_probabilities @ np.arange(self.class_count)
            # A wrong label replaces a ruled-out class only in a row that has one.
            wrong_class_count = mean_size - error_rate * (1 - size_probabilities[0])
            other_classes = (1 - identity) * wrong_class_count / (self.class_count - 1)
        else:
            other_classes = (1 - error_rate) * self.transition
        probabilities = error_rate * identity + other_classes
        return (1 - self.full_share - self.empty_share) * probabilities + self.empty_share

    def compute_transition(self) -> FloatArray | None:
        """Return the transition matrix for forward correction, or None if it depends on x."""
        if self.projection is not None:
            return None
        if self.transition is None:
            return make_uniform_transition(self.class_count)
        error_rate = self.wrong_share
        return (1 - error_rate) * self.transition + error_rate * np.eye(self.class_count)

    def compute_margins(self) -> FloatArray | None:
        """Return P(k is ruled out | y) - P(y is ruled out | y) at [y, k], or None if unknown.

        Assumption 1 requires every margin to be positive. The diagonal is infinite.
        """
        if (probabilities := self.compute_rule_out_probabilities()) is None:
            return None
        margins = probabilities - probabilities.diagonal()[:, None]
        np.fill_diagonal(margins, np.inf)
        return margins

    def find_ambiguous_pairs(self) -> list[list[int]]:
        """Return the pairs [true class, other class] that are known to violate Assumption 1."""
        margins = self.compute_margins()
        return [] if margins is None else np.argwhere(margins < 1e-12).tolist()
