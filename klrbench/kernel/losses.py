"""Loss functions for class labels and for candidate sets, with their gradients and curvatures.

Scores have shape (..., classes, rows). `evaluate` returns the loss of each row and writes the
softmax probabilities to `out`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.devices import CPU, Device, convert_like, copy_array, get_namespace
from klrbench.kernel.transition import compute_set_likelihood

# exp(-40) is 4e-18: negligible relative to 1, but far above the slow subnormal range.
MIN_EXPONENT = -40.0
DEFAULT_NOISE_FLOOR = 0.01


class SoftmaxCurvature:
    """The per-row Hessian `weight * (diag(p) - p p')`. `proba` has shape (fits, classes, rows)."""

    def __init__(self, proba: FloatArray, weights: FloatArray) -> None:
        self._proba, self._weights = proba, weights

    def compute_diagonal(self, fits: slice, classes: slice) -> FloatArray:
        """Return the diagonal entries for `fits` and `classes`, of shape (fits, classes, rows)."""
        proba = self._proba[fits, classes]
        return proba * (1 - proba) * self._weights[fits, None]

    def apply_off_diagonal(self, scores: FloatArray, fits: slice, rows: slice) -> None:
        """Multiply `scores` in place by the off-diagonal entries for `fits` and `rows`."""
        proba = self._proba[fits, :, rows]
        scores *= proba
        scores -= scores.sum(axis=1, keepdims=True)
        scores *= proba
        scores *= self._weights[fits, None, rows]


class CandidateCurvature:
    """The softmax Hessian at `proba` minus `marginal_likelihood` times that at `posterior`.

    The true Hessian has the factor 1 instead, and is not positive semi-definite.
    """

    def __init__(
        self,
        proba: FloatArray,
        posterior: FloatArray,
        weights: FloatArray,
        marginal_likelihood: FloatArray,
    ) -> None:
        self._prior = SoftmaxCurvature(proba, weights)
        self._posterior = SoftmaxCurvature(posterior, weights * marginal_likelihood)

    def compute_diagonal(self, fits: slice, classes: slice) -> FloatArray:
        prior_term = self._prior.compute_diagonal(fits, classes)
        return prior_term - self._posterior.compute_diagonal(fits, classes)

    def apply_off_diagonal(self, scores: FloatArray, fits: slice, rows: slice) -> None:
        self._posterior.apply_off_diagonal(posterior_term := copy_array(scores), fits, rows)
        self._prior.apply_off_diagonal(scores, fits, rows)
        scores -= posterior_term


Curvature = SoftmaxCurvature | CandidateCurvature


def _subtract_max(scores: FloatArray, out: FloatArray) -> None:
    xp = get_namespace(out)
    xp.subtract(scores, xp.amax(scores, axis=-2, keepdims=True), out=out)


def _apply_softmax(scores: FloatArray) -> FloatArray:
    """Apply the softmax in place to `scores` with maximum 0. Return the normalising constants."""
    xp = get_namespace(scores)
    xp.clip(scores, MIN_EXPONENT, 0.0, out=scores)
    xp.exp(scores, out=scores)
    total = scores.sum(axis=-2, keepdims=True)
    scores *= 1 / total
    return total[..., 0, :]


@dataclass(frozen=True)
class CrossEntropyLoss:
    """The softmax cross-entropy for the labels `codes` in `range(class_count)`.

    A class may have no rows. `offsets` are added to the scores of each class inside the loss.
    `codes` is always a NumPy array, and `device` is the device of the scores.
    """

    codes: IntArray
    class_count: int
    offsets: FloatArray | None = None
    device: Device = CPU

    def __getitem__(self, rows: IntArray | slice) -> "CrossEntropyLoss":
        return replace(self, codes=self.codes[rows])

    def to_device(self, device: Device) -> "CrossEntropyLoss":
        return replace(self, device=device)

    def select_classes(self, classes: IntArray) -> "CrossEntropyLoss":
        """Re-index the labels into the sorted array `classes`, which must contain every label."""
        offsets = None if self.offsets is None else self.offsets[classes]
        return CrossEntropyLoss(np.searchsorted(classes, self.codes), len(classes), offsets)

    @cached_property
    def true_class_index(self) -> tuple[Any, ...]:
        """The index tuple that selects each row's score for its true class."""
        row_indices = np.arange(len(self.codes))
        return ..., self.device.put_array(self.codes), self.device.put_array(row_indices)

    def evaluate(self, scores: FloatArray, out: FloatArray) -> FloatArray:
        """Return the loss of each row, and write the probabilities to `out`."""
        xp = get_namespace(out)
        if self.offsets is not None:
            scores = xp.add(scores, convert_like(self.offsets[:, None], out), out=out)
        _subtract_max(scores, out)
        true_class_scores = out[self.true_class_index]
        return xp.log(_apply_softmax(out)) - true_class_scores

    def compute_gradient(self, proba: FloatArray, weights: FloatArray, out: FloatArray) -> None:
        """Write the gradient of the weighted loss with respect to the scores to `out`."""
        get_namespace(out).multiply(proba, weights[..., None, :], out=out)
        out[self.true_class_index] -= weights

    def build_curvature(self, proba: FloatArray, weights: FloatArray) -> Curvature:
        return SoftmaxCurvature(proba, weights)


@dataclass(frozen=True)
class CandidateSetLoss:
    """The non-convex loss `-log sum_y likelihood[y] p(y|x)`.

    `likelihood` has shape (classes, rows). Its entries are in (0, 1]; see `compute_set_likelihood`.
    """

    likelihood: FloatArray

    @classmethod
    def from_candidates(
        cls, candidates: BoolArray, noise_floor: float, transition: FloatArray | None = None
    ) -> "CandidateSetLoss":
        """Build the loss from a (rows, classes) mask. An empty set is treated as the full set."""
        likelihood = compute_set_likelihood(candidates, noise_floor, transition)
        return cls(likelihood.T.astype(np.float32, order="C"))

    def __getitem__(self, rows: IntArray | slice) -> "CandidateSetLoss":
        return CandidateSetLoss(np.ascontiguousarray(self.likelihood[:, rows]))

    def to_device(self, device: Device) -> "CandidateSetLoss":
        return CandidateSetLoss(device.put_array(self.likelihood))

    @property
    def class_count(self) -> int:
        return len(self.likelihood)

    def evaluate(self, scores: FloatArray, out: FloatArray) -> FloatArray:
        """Return the loss of each row, and write the probabilities to `out`."""
        _subtract_max(scores, out)
        _apply_softmax(out)
        xp = get_namespace(out)
        return -xp.log(xp.einsum("...mi,mi->...i", out, convert_like(self.likelihood, out)))

    def compute_gradient(self, proba: FloatArray, weights: FloatArray, out: FloatArray) -> None:
        """Write the gradient of the weighted loss with respect to the scores to `out`."""
        get_namespace(out).subtract(proba, self._compute_posterior(proba)[0], out=out)
        out *= weights[..., None, :]

    def build_curvature(self, proba: FloatArray, weights: FloatArray) -> Curvature:
        posterior, marginal_likelihood = self._compute_posterior(proba)
        return CandidateCurvature(proba, posterior, weights, marginal_likelihood)

    def _compute_posterior(self, proba: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the class posterior given each candidate set, and the marginal likelihood."""
        posterior = proba * self.likelihood
        total = posterior.sum(axis=-2, keepdims=True)
        posterior *= 1 / total
        return posterior, total[..., 0, :]


Loss = CrossEntropyLoss | CandidateSetLoss
