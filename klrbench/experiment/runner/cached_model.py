"""A fitted model's cache entry, which also times and caches its predictions."""

import hashlib
import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.io.archive import State
from klrbench.models.base import Model
from klrbench.models.serialization import serialize_search


class ModelAttributes(NamedTuple):
    """The attributes of a `Model` that scoring needs, with `search` in serialised form."""

    search: State
    out_of_fold_scores: FloatArray | None
    out_of_fold_rows: IntArray | None
    is_probabilistic: bool
    has_own_decision_rule: bool

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(
            serialize_search(model.search),
            model.out_of_fold_scores,
            model.out_of_fold_rows,
            model.is_probabilistic,
            model.has_own_decision_rule,
        )


class Prediction(NamedTuple):
    """A model's output on a batch of rows, and its wall-clock time in seconds."""

    scores: FloatArray
    decisions: IntArray | None
    seconds: float


class CachedModel:
    """A model that is restored from the cache entry `entry` on first use.

    Restoring a user's estimator refits it, because the cache holds no pickles. Its entry therefore
    also stores its attributes and predictions, so that scoring the same rows again needs no fit.
    """

    def __init__(self, entry: State, restore_model: Callable[[State], Model]) -> None:
        self.entry, self._restore_model = dict(entry), restore_model
        self.has_new_predictions = False

    @classmethod
    def from_model(cls, model: Model, fit_seconds: float, caches_predictions: bool) -> Self:
        """Create the cache entry of the newly fitted `model`, whose fit took `fit_seconds`."""
        entry: State = {"model": model.to_state(), "fit_seconds": fit_seconds}
        if caches_predictions:
            entry |= {"attributes": ModelAttributes.from_model(model)._asdict(), "predictions": {}}
        return cls(entry, lambda state: model)

    @property
    def fit_seconds(self) -> float:
        """The wall-clock time of the fit, including its hyperparameter search."""
        return float(self.entry["fit_seconds"])

    @cached_property
    def attributes(self) -> ModelAttributes:
        if "attributes" in self.entry:
            return ModelAttributes(**self.entry["attributes"])
        return ModelAttributes.from_model(self._model)

    @cached_property
    def _model(self) -> Model:
        return self._restore_model(self.entry["model"])

    def predict_rows(self, X: FloatArray, rows: IntArray, is_calibrated: bool = True) -> Prediction:
        """Return the prediction on `X[rows]`, where `X` is the matrix that the model key covers.

        `decisions` is None unless `is_calibrated` is False.
        """
        key = hashlib.sha256(bytes([is_calibrated]) + rows.astype("<i8").tobytes()).hexdigest()
        if stored := self.entry.get("predictions", {}).get(key):
            return Prediction(**stored)
        model, start_time = self._model, time.perf_counter()
        if is_calibrated:
            scores, decisions = model.predict_scores(X[rows]), None
        else:
            scores, decisions = model.predict_uncalibrated(X[rows])
        prediction = Prediction(scores, decisions, time.perf_counter() - start_time)
        if "predictions" in self.entry:
            self.entry["predictions"] = self.entry["predictions"] | {key: prediction._asdict()}
            self.has_new_predictions = True
        return prediction
