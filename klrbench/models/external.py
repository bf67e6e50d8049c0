"""A learner for any scikit-learn classifier, tuned and calibrated on out-of-fold scores."""

import json
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.devices import Device
from klrbench.io.archive import State
from klrbench.kernel.calibration import Calibration, Calibrator
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.models import cost
from klrbench.models.base import Cost, DataShape, Learner, Model, SearchSummary
from klrbench.models.encoding import FeatureEncoder, Scaling
from klrbench.models.raw_scores import (
    ScoreNormalizer,
    find_class_indices,
    predict_raw_scores,
    validate_outputs,
)
from klrbench.models.serialization import (
    deserialize_calibration,
    deserialize_encoding,
    deserialize_normalizer,
    deserialize_search,
    serialize_calibration,
    serialize_encoding,
    serialize_normalizer,
    serialize_search,
)
from klrbench.models.training_set import DEFAULT_FOLD_COUNT, TrainingSet, select_rows


@dataclass(frozen=True)
class EstimatorCloner:
    """A factory of unfitted clones of `estimator`. The clones keep its `random_state`."""

    estimator: Any

    def __call__(self, seed: int) -> Any:
        from sklearn.base import clone

        return clone(self.estimator)


@dataclass(frozen=True)
class EstimatorModel(Model):
    """A fitted scikit-learn classifier.

    Attributes
    ----------
    classes
        The label that `estimator` was given for each class index.
    normalizer
        Converts its outputs to finite scores on a standard scale.
    refit_arguments
        The arguments of the final fit. They are stored in place of `estimator`, which could only
        be stored as a pickle.
    """

    has_own_decision_rule = True

    estimator: Any
    classes: NDArray[Any]
    encoder: FeatureEncoder | None
    normalizer: ScoreNormalizer
    calibration: Calibration
    refit_arguments: State

    def predict_scores(self, X: Any) -> FloatArray:
        with threadpool_limits(self.refit_arguments["threads"]):
            raw_scores = predict_raw_scores(self.estimator, self._encode(X), self.classes)
            return self.calibration(self.normalizer(raw_scores))

    def predict_uncalibrated(self, X: Any) -> tuple[FloatArray, IntArray]:
        """Return the estimator's scores and predictions.

        No class biases are added, because they would cancel the estimator's own rebalancing.
        """
        X = self._encode(X)
        with threadpool_limits(self.refit_arguments["threads"]):
            scores = predict_raw_scores(self.estimator, X, self.classes)
            predicted = scores.argmax(axis=1)
            if hasattr(self.estimator, "predict"):
                predicted = find_class_indices(self.estimator.predict(X), self.classes)
        if not hasattr(self.estimator, "predict_proba"):
            # Decision scores need a temperature to be log-probabilities.
            scores = self.calibration.factor * self.normalizer(scores)
        return scores, predicted

    def _encode(self, X: Any) -> Any:
        return self.encoder(X) if self.encoder else X

    def to_state(self) -> State:
        return {
            "held_out": self.out_of_fold_scores,
            "held_out_rows": self.out_of_fold_rows,
            "classes": self.classes,
            "refit": self.refit_arguments,
            "search": serialize_search(self.search),
            "encoding": serialize_encoding(self.encoder),
            "reading": serialize_normalizer(self.normalizer),
            "calibration": serialize_calibration(self.calibration),
        }


@dataclass(frozen=True)
class EstimatorLearner(Learner):
    """Cross-validates each parameter combination of `grid`, and calibrates the best.

    Attributes
    ----------
    make_estimator
        Returns a new, unfitted classifier for a seed.
    scaling
        "none" encodes categories and imputes missing values, but leaves numbers unchanged. None
        passes `X` to the classifier unchanged.
    classes
        The label to give the classifier for each class index. None gives it the indices.
    is_pairwise
        Whether `X` is a precomputed kernel matrix, with one column per training row.
    """

    make_estimator: Callable[[int], Any]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    folds: int = DEFAULT_FOLD_COUNT
    calibrate: bool = True
    scaling: Scaling | None = "standard"
    classes: NDArray[Any] | None = None
    is_pairwise: bool = False

    def estimate_cost(self, shape: DataShape) -> Cost:
        fit_count = self.folds * math.prod(map(len, self.grid.values()))
        return cost.estimate_external_cost(shape, fit_count)

    def fit(self, training: TrainingSet) -> EstimatorModel:
        if self.classes is not None:
            return self._search_and_fit(training, self.classes)
        indices = np.arange(training.class_count)
        try:
            return self._search_and_fit(training, indices)
        except ValueError:
            # If a class has no rows, the indices are not contiguous, as XGBoost needs. Renumbering
            # is only the second attempt, because parameters such as class_weight refer to indices.
            contiguous_labels = np.argsort(~np.isin(indices, training.strata), kind="stable")
            if (contiguous_labels == indices).all():
                raise
            return self._search_and_fit(training, contiguous_labels.argsort())

    def restore_model(self, state: State, device: Device) -> EstimatorModel:
        return EstimatorModel(
            search=deserialize_search(state["search"]),
            out_of_fold_scores=state["held_out"],
            out_of_fold_rows=state["held_out_rows"],
            estimator=self._fit_final_estimator(state["refit"]),
            classes=state["classes"],
            encoder=deserialize_encoding(state["encoding"]),
            normalizer=deserialize_normalizer(state["reading"]),
            calibration=deserialize_calibration(state["calibration"]),
            refit_arguments=state["refit"],
        )

    def _search_and_fit(self, training: TrainingSet, classes: NDArray[Any]) -> EstimatorModel:
        """Fit the model, giving the classifier the label `classes[index]` for each class index."""
        # Importing scikit-learn takes a second, which the kernel models avoid.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.model_selection import ParameterGrid

        assert training.labels is not None
        assert training.weights is None
        labels, distinct, encoder = training.labels, training.distinct, None
        if self.scaling:
            encoder = FeatureEncoder.from_training_data(
                training.X, training.schema, self.scaling, centre=False
            )
            training = replace(training, X=encoder(training.X))
        thread_count = 1 if training.single_threaded else None
        cross_entropy = CrossEntropyLoss(labels[distinct.rows], training.class_count)
        fold_weights = [
            np.bincount(distinct.inverse_indices[train], minlength=len(distinct.rows))
            for train, _ in training.make_splits(self.folds)
        ]
        calibrator = Calibrator(
            cross_entropy, distinct.weights, np.arange(len(distinct.rows)), np.array(fold_weights)
        )
        is_calibrated = self.calibrate and calibrator.has_minimum_rows

        trials: list[dict[str, Any]] = []
        for parameters in ParameterGrid(self.grid):
            with threadpool_limits(thread_count), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                scores = self._predict_out_of_fold(training, classes, parameters)[distinct.rows]
            estimator = self._create_estimator(training.seed, parameters)
            normalizer = ScoreNormalizer.from_scores(
                scores, hasattr(estimator, "predict_proba"), allow_rescaling=is_calibrated
            )
            scores = normalizer(scores)
            if is_calibrated:
                loss = calibrator(scores, class_biases=False).loss
            else:
                row_losses = cross_entropy.evaluate(scores.T, np.empty_like(scores.T))
                loss = float(np.average(row_losses, weights=distinct.weights))
            if not trials or loss < min(trial["loss"] for trial in trials):
                best = len(trials), parameters, scores, normalizer
            is_unconverged = any(issubclass(item.category, ConvergenceWarning) for item in caught)
            status = "unconverged" if is_unconverged else "solved"
            trials.append({"parameters": json.dumps(parameters), "status": status, "loss": loss})

        best_index, parameters, scores, normalizer = best
        calibration = Calibration.create_identity(len(classes))
        if is_calibrated:
            calibration = calibrator(scores)
        search = SearchSummary(
            "exhaustive",
            {"parameters": trials[best_index]["parameters"]},
            [trial | {"chosen": index == best_index} for index, trial in enumerate(trials)],
            converged=all(trial["status"] == "solved" for trial in trials),
            calibrated=is_calibrated,
        )
        refit_arguments = {
            "X": training.X,
            "y": classes[labels],
            "parameters": parameters,
            "seed": training.seed,
            "threads": thread_count,
        }
        estimator = self._fit_final_estimator(refit_arguments)
        validate_outputs(estimator, training.X, classes)
        return EstimatorModel(
            search,
            calibration(scores).astype(np.float32)[distinct.inverse_indices],
            np.arange(training.row_count),
            estimator,
            classes,
            encoder,
            normalizer,
            calibration,
            refit_arguments,
        )

    def _create_estimator(self, seed: int, parameters: dict[str, Any]) -> Any:
        estimator = self.make_estimator(seed)
        return estimator.set_params(**parameters) if parameters else estimator

    def _fit_final_estimator(self, refit_arguments: State) -> Any:
        estimator = self._create_estimator(refit_arguments["seed"], refit_arguments["parameters"])
        with threadpool_limits(refit_arguments["threads"]), warnings.catch_warnings():
            if self.scaling:
                # In an experiment, the search summary already reports convergence failures.
                warnings.simplefilter("ignore")
            estimator.fit(refit_arguments["X"], refit_arguments["y"])
        return estimator

    def _predict_out_of_fold(
        self, training: TrainingSet, classes: NDArray[Any], parameters: dict[str, Any]
    ) -> FloatArray:
        """Return the raw scores of each row from the fold that validates on it.

        Every fold is trained on all classes, because a classifier may require contiguous labels or
        have a parameter for each class. A class whose rows are all held out is therefore added to
        the fold's training rows, and its scores are discarded so that they do not leak.
        """
        from sklearn.frozen import FrozenEstimator

        labels = training.strata
        scores = np.zeros((training.row_count, len(classes)))
        for train, test in training.make_splits(self.folds):
            fold_classes = np.unique(labels[train])
            # A fold with a single class has no information, so its scores stay 0.
            if len(fold_classes) < 2:
                continue
            rows = np.r_[train, np.flatnonzero(~np.isin(labels, fold_classes))]
            X_train, X_test = select_rows(training.X, rows), select_rows(training.X, test)
            if self.is_pairwise:
                X_train, X_test = X_train[:, rows], X_test[:, rows]
            estimator = self._create_estimator(training.seed, parameters)
            estimator.fit(X_train, classes[labels[rows]])
            if isinstance(estimator, FrozenEstimator):
                fold_classes = np.arange(len(classes))
            scores[test] = -np.inf
            scores[np.ix_(test, fold_classes)] = predict_raw_scores(
                estimator, X_test, classes[fold_classes]
            )
        return scores
