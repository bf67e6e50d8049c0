"""Calibration of the saved outputs of a model that was trained elsewhere."""

from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.data.outputs import OutputKind, check_output_values
from klrbench.io.archive import State
from klrbench.kernel.calibration import Calibration, Calibrator
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.models.base import Cost, DataShape, Learner, Model, SearchSummary
from klrbench.models.cost import SCIPY_BYTES
from klrbench.models.raw_scores import ScoreNormalizer
from klrbench.models.serialization import (
    deserialize_calibration,
    deserialize_normalizer,
    deserialize_search,
    serialize_calibration,
    serialize_normalizer,
    serialize_search,
)
from klrbench.models.training_set import TrainingSet

# The cost of fitting, for each entry of the (rows, classes) output matrix.
BYTES_PER_OUTPUT, FLOPS_PER_OUTPUT = 56, 30_000


def _convert_to_raw_scores(X: FloatArray, kind: OutputKind) -> FloatArray:
    """Return logits with a row maximum of 0. A single column is that of the second class."""
    check_output_values(X, kind)
    if X.shape[1] == 1:
        X = np.c_[np.maximum(1 - X, 0) if kind == "probabilities" else 0 * X, X]
    with np.errstate(divide="ignore"):
        scores = np.log(X) if kind == "probabilities" else X
    return scores - scores.max(axis=1, keepdims=True)


@dataclass(frozen=True)
class SavedOutputsModel(Model):
    """A model whose input rows are the probabilities or logits of another model."""

    has_own_decision_rule = True

    kind: OutputKind
    normalizer: ScoreNormalizer
    calibration: Calibration

    def predict_scores(self, X: FloatArray) -> FloatArray:
        return self.calibration(self.normalizer(_convert_to_raw_scores(X, self.kind)))

    def predict_uncalibrated(self, X: FloatArray) -> tuple[FloatArray, IntArray]:
        raw_scores = _convert_to_raw_scores(X, self.kind)
        return raw_scores, raw_scores.argmax(axis=1)

    def to_state(self) -> State:
        return {
            "search": serialize_search(self.search),
            "reading": serialize_normalizer(self.normalizer),
            "calibration": serialize_calibration(self.calibration),
            "held_out": self.out_of_fold_scores,
            "held_out_rows": self.out_of_fold_rows,
        }


@dataclass(frozen=True)
class SavedOutputsLearner(Learner):
    """Fits only the calibration. The saved outputs must be of rows not used in training."""

    kind: OutputKind
    calibrate: bool = True

    def estimate_cost(self, shape: DataShape) -> Cost:
        output_count = shape.row_count * shape.class_count
        return Cost(SCIPY_BYTES + BYTES_PER_OUTPUT * output_count, FLOPS_PER_OUTPUT * output_count)

    def fit(self, training: TrainingSet) -> SavedOutputsModel:
        assert training.labels is not None
        raw_scores, rows = _convert_to_raw_scores(training.X, self.kind), np.arange(len(training.X))
        normalizer = ScoreNormalizer.from_scores(
            raw_scores, self.kind == "probabilities", allow_rescaling=False
        )
        scores, calibration = (
            normalizer(raw_scores),
            Calibration.create_identity(training.class_count),
        )
        if self.calibrate:
            loss = CrossEntropyLoss(training.labels, training.class_count)
            weights = np.ones(len(rows))
            calibration = Calibrator(loss, weights, rows, weights[None])(scores)
        search = SearchSummary("given", {}, [], calibrated=calibration.is_fitted)
        calibrated_scores = calibration(scores).astype(np.float32)
        return SavedOutputsModel(
            search, calibrated_scores, rows, self.kind, normalizer, calibration
        )

    def restore_model(self, state: State, device: Device) -> SavedOutputsModel:
        return SavedOutputsModel(
            deserialize_search(state["search"]),
            state["held_out"],
            state["held_out_rows"],
            self.kind,
            deserialize_normalizer(state["reading"]),
            deserialize_calibration(state["calibration"]),
        )


@dataclass(frozen=True)
class FrozenOutputsModel(Model):
    """A model whose scores are another model's unchanged logits or log-probabilities."""

    kind: OutputKind

    def predict_scores(self, X: FloatArray) -> FloatArray:
        return _convert_to_raw_scores(X, self.kind)

    def to_state(self) -> State:
        return {"kind": self.kind}


@dataclass(frozen=True)
class FrozenOutputsLearner(Learner):
    """A learner without parameters, for a model whose training set is unavailable."""

    kind: OutputKind

    def estimate_cost(self, shape: DataShape) -> Cost:
        return Cost(SCIPY_BYTES, 0)

    def fit(self, training: TrainingSet) -> FrozenOutputsModel:
        return self.restore_model({}, training.device)

    def restore_model(self, state: State, device: Device) -> FrozenOutputsModel:
        return FrozenOutputsModel(SearchSummary("given", {}, []), None, None, self.kind)
