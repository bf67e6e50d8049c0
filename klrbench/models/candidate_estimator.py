"""A learner for any estimator with `fit(X, candidates)`, tuned without true labels."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from klrbench.compute.arrays import FloatArray
from klrbench.compute.devices import Device
from klrbench.errors import InputError
from klrbench.io.archive import State
from klrbench.kernel.calibration import Calibrator
from klrbench.kernel.losses import DEFAULT_NOISE_FLOOR, CandidateSetLoss
from klrbench.models import cost
from klrbench.models.base import Cost, DataShape, Learner, Model, SearchSummary
from klrbench.models.encoding import FeatureEncoder, Scaling
from klrbench.models.raw_scores import MIN_PROBABILITY, ScoreNormalizer
from klrbench.models.serialization import (
    deserialize_encoding,
    deserialize_search,
    serialize_encoding,
    serialize_search,
)
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, TrainingSet

# The methods that can supply an estimator's class scores, in order of preference.
OUTPUT_METHODS = ("predict_proba", "decision_function", "predict")


def _predict_raw_scores(estimator: Any, X: FloatArray, class_count: int) -> FloatArray:
    """Return log-probabilities, decision scores or one-hot predictions, with row maxima of 0."""
    method = next(name for name in OUTPUT_METHODS if hasattr(estimator, name))
    qualified_name = f"{type(estimator).__name__}.{method}"
    outputs = np.asarray(getattr(estimator, method)(X), float)
    if method == "predict" and outputs.ndim == 1:
        if not np.isin(outputs, range(class_count)).all():
            raise InputError(
                f"{qualified_name} must return column indices from 0 to {class_count - 1}, got "
                f"{np.setdiff1d(outputs, range(class_count))[0]:g}"
            )
        outputs = np.eye(class_count)[outputs.astype(int)]
    elif method == "decision_function" and outputs.ndim == 1:
        outputs = np.c_[-outputs, outputs] / 2
    if outputs.shape != (len(X), class_count):
        raise InputError(
            f"{qualified_name} returned the shape {outputs.shape} for {len(X)} rows and "
            f"{class_count} classes"
        )
    if not np.isfinite(outputs).all():
        raise InputError(f"{qualified_name} returned NaN or infinity")
    if method == "predict_proba":
        outputs = np.log(np.maximum(outputs, MIN_PROBABILITY))
    return outputs - outputs.max(axis=1, keepdims=True)


@dataclass(frozen=True)
class CandidateEstimatorModel(Model):
    """A fitted partial-label estimator, whose raw scores are multiplied by `score_factor`.

    `refit_arguments` are stored in place of `estimator`, which could only be stored as a pickle.
    """

    estimator: Any
    encoder: FeatureEncoder | None
    score_factor: float
    refit_arguments: State

    def predict_scores(self, X: Any) -> FloatArray:
        class_count = self.refit_arguments["candidates"].shape[1]
        with threadpool_limits(self.refit_arguments["threads"]):
            encoded = self.encoder(X) if self.encoder else X
            return self.score_factor * _predict_raw_scores(self.estimator, encoded, class_count)

    def to_state(self) -> State:
        return {
            "search": serialize_search(self.search),
            "encoding": serialize_encoding(self.encoder),
            "score_factor": self.score_factor,
            "refit": self.refit_arguments,
        }


@dataclass(frozen=True)
class CandidateEstimatorLearner(Learner):
    """A learner that selects from `grid` by the out-of-fold likelihood of the candidate sets.

    Each trial's scores are temperature-scaled before they are compared. The fitted model keeps
    the estimator's own predictions, and its own probabilities if it has any.

    Attributes
    ----------
    make_estimator
        Returns an unfitted estimator for a seed and one parameter combination of `grid`. If its
        attribute `transition` is None, the attribute is set to the training set's matrix, and the
        likelihood that selects from `grid` uses that matrix too.
    """

    make_estimator: Callable[[int, dict[str, Any]], Any]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    folds: int = DEFAULT_FOLD_COUNT
    scaling: Scaling = "standard"
    noise_floor: float = DEFAULT_NOISE_FLOOR

    def estimate_cost(self, shape: DataShape) -> Cost:
        fit_count = self.folds * math.prod(map(len, self.grid.values()))
        return cost.estimate_external_cost(shape, fit_count)

    def fit(self, training: TrainingSet) -> CandidateEstimatorModel:
        # Importing scikit-learn takes a second, which the kernel models avoid.
        from sklearn.model_selection import ParameterGrid

        combinations = list(ParameterGrid(self.grid))
        template = self.make_estimator(training.seed, combinations[0])
        has_proba = hasattr(template, "predict_proba")
        encoder = FeatureEncoder.from_training_data(training.X, training.schema, self.scaling)
        arguments = {
            "X": encoder(training.X),
            "candidates": training.candidates,
            "transition": training.transition if _has_unset_transition(template) else None,
            "seed": training.seed,
            "threads": 1 if training.single_threaded else None,
        }
        # With one combination, cross-validation is needed only to turn scores into probabilities.
        results = [(np.nan, 1.0)]
        if len(combinations) > 1 or not has_proba:
            results = [
                self._cross_validate(training, arguments | {"parameters": parameters})
                for parameters in combinations
            ]
        best_index = int(np.argmin([loss for loss, _ in results]))
        trials = [
            {
                "parameters": json.dumps(combinations[index]),
                "status": "solved",
                "loss": loss,
                "chosen": index == best_index,
            }
            for index, (loss, _) in enumerate(results)
        ]
        choice = {"parameters": trials[best_index]["parameters"]}
        arguments["parameters"] = combinations[best_index]
        return CandidateEstimatorModel(
            SearchSummary("exhaustive", choice, trials, calibrated=not has_proba),
            None,
            None,
            self._fit_estimator(arguments),
            encoder,
            1.0 if has_proba else results[best_index][1],
            arguments,
        )

    def restore_model(self, state: State, device: Device) -> CandidateEstimatorModel:
        return CandidateEstimatorModel(
            search=deserialize_search(state["search"]),
            out_of_fold_scores=None,
            out_of_fold_rows=None,
            estimator=self._fit_estimator(state["refit"]),
            encoder=deserialize_encoding(state["encoding"]),
            score_factor=state["score_factor"],
            refit_arguments=state["refit"],
        )

    def _fit_estimator(self, arguments: State, rows: Any = slice(None)) -> Any:
        """Return a new estimator, fitted on copies of the `rows` of the data in `arguments`."""
        estimator = self.make_estimator(arguments["seed"], arguments["parameters"])
        if arguments["transition"] is not None and _has_unset_transition(estimator):
            estimator.transition = arguments["transition"].copy()
        with threadpool_limits(arguments["threads"]):
            estimator.fit(arguments["X"][rows].copy(), arguments["candidates"][rows].astype(int))
        return estimator

    def _cross_validate(self, training: TrainingSet, arguments: State) -> tuple[float, float]:
        """Return the out-of-fold loss at the best factor on the raw scores, and that factor."""
        X, candidates = arguments["X"], arguments["candidates"]
        scores = np.zeros(candidates.shape)
        for train, test in training.make_splits(self.folds):
            estimator = self._fit_estimator(arguments, train)
            with threadpool_limits(arguments["threads"]):
                scores[test] = _predict_raw_scores(estimator, X[test], training.class_count)
        scale = ScoreNormalizer.from_scores(scores, hasattr(estimator, "predict_proba"), True).scale
        loss = CandidateSetLoss.from_candidates(
            candidates, self.noise_floor, arguments["transition"]
        )
        weights = np.ones(training.row_count)
        calibrator = Calibrator(loss, weights, np.arange(training.row_count), weights[None])
        factor = scale * calibrator(scale * scores, class_biases=False).factor
        return calibrator.compute_loss(factor * scores), factor


def _has_unset_transition(estimator: Any) -> bool:
    return getattr(estimator, "transition", False) is None
