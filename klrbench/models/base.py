"""Abstract base classes for fitting: a `Learner` fits a `Model` on a `TrainingSet`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.io.archive import State
from klrbench.models.training_set import TrainingSet


class DataShape(NamedTuple):
    """The size of a training set. `feature_count` counts the encoded features."""

    row_count: int
    feature_count: int
    class_count: int


class Cost(NamedTuple):
    """Estimated peak memory, and run time as the equivalent float32 matrix flops."""

    bytes: float
    flops: float


@dataclass(frozen=True)
class SearchSummary:
    """The hyperparameter search that was run, which can differ from the one requested.

    Attributes
    ----------
    kind
        "adaptive", "certified" or "exhaustive"; "none" if no trials could be compared; or "given"
        for a model that was trained elsewhere.
    choice
        The selected hyperparameters, by name.
    trials
        One record per trial, with its hyperparameters, `status` and `loss`.
    converged
        Whether every fit reached its tolerance.
    on_subsample
        Whether the trials were compared on a subsample of the rows.
    calibrated
        Whether the model was calibrated on out-of-fold scores.
    """

    kind: str
    choice: dict[str, Any]
    trials: list[dict[str, Any]]
    converged: bool = True
    on_subsample: bool = False
    calibrated: bool = False


@dataclass(frozen=True)
class Model(ABC):
    """A fitted model. It owns its arrays and holds no reference to the caller's data.

    Attributes
    ----------
    search
        The search that selected its hyperparameters.
    out_of_fold_scores, out_of_fold_rows
        The out-of-fold scores and the ascending indices of their training rows, or None without
        cross-validation. For a large training set they cover only the first folds.
    """

    # Whether the softmax of the scores is a probability. Otherwise only their order is meaningful.
    is_probabilistic: ClassVar[bool] = True
    # Whether `predict_uncalibrated` can differ from `predict_scores`.
    has_own_decision_rule: ClassVar[bool] = False

    search: SearchSummary
    out_of_fold_scores: FloatArray | None
    out_of_fold_rows: IntArray | None

    @abstractmethod
    def predict_scores(self, X: Any) -> FloatArray:
        """Return the (rows, classes) scores of `X`, which has the form of the training input."""

    def predict_uncalibrated(self, X: Any) -> tuple[FloatArray, IntArray]:
        """Return the scores and the class indices that the model predicts without calibration.

        An external model's scores are not clipped, so a class of probability 0 has the score -inf.
        """
        scores = self.predict_scores(X)
        return scores, scores.argmax(axis=1)

    @abstractmethod
    def to_state(self) -> State:
        """Return the input of `Learner.restore_model`, as JSON values and arrays."""


class Learner(ABC):
    """A procedure that fits a `Model`.

    A learner is a frozen dataclass whose fields determine it completely, because its `repr` is
    part of the cache key of its models.
    """

    @abstractmethod
    def fit(self, training: TrainingSet) -> Model:
        """Select the hyperparameters, and fit the model on all rows of `training`."""

    @abstractmethod
    def restore_model(self, state: State, device: Device) -> Model:
        """Rebuild a model on `device` from the result of `Model.to_state`."""

    @abstractmethod
    def estimate_cost(self, shape: DataShape) -> Cost:
        """Estimate the memory and time of `fit` for a training set of this `shape`."""
