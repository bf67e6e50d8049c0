"""Scoring of one fitted model's methods on the target draws."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.data.dataset import Dataset
from klrbench.experiment.methods import Method, MethodInputs
from klrbench.experiment.runner.cached_model import CachedModel
from klrbench.experiment.scenarios.draws import SourceDraw, TargetDraw
from klrbench.experiment.settings import Experiment
from klrbench.results.metrics import SET_COVERAGE, Metric, compute_metrics
from klrbench.results.outcome import Outcome
from klrbench.results.row_scores import compute_row_scores
from klrbench.shift.conformal import compute_set_threshold
from klrbench.shift.data import ShiftData
from klrbench.shift.groups import Groups
from klrbench.shift.weighting import (
    compute_prior_ratio,
    compute_softmax,
    reweight,
    truncate_probabilities,
)

# The result of one method in one repeat. Only the first two keys are always present.
#   "repeat": its metrics and sample statistics, for repeats.csv
#   "predict_seconds": for timings.csv
#   "classes", "weights", "target_prior": for classes.csv
#   "bins": for calibration.csv
#   "predictions": for predictions.parquet
#   "row_scores": for row_scores.parquet
ScoreRecord = dict[str, Any]


class RepeatScorer:
    """A scorer of the methods that share `model`, which was fitted on the source draw `source`."""

    def __init__(
        self,
        experiment: Experiment,
        dataset: Dataset,
        source: SourceDraw,
        model: CachedModel,
        min_probability: float,
        user_metrics: Sequence[Metric],
    ) -> None:
        self._experiment, self._dataset, self._source = experiment, dataset, source
        self._model, self._min_probability = model, min_probability
        self._user_metrics = user_metrics
        # The scores predicted so far, and each dataset row's index into them, or -1.
        self._scores: FloatArray = np.empty((0, len(dataset.classes)), np.float32)
        self._score_indices = np.full(len(dataset.X), -1)
        # The prediction time per row, averaged over its batch.
        self._row_seconds = np.zeros(len(dataset.X))

    def score_repeat(
        self, target: TargetDraw, target_index: int, methods: Sequence[Method]
    ) -> dict[str, ScoreRecord]:
        """Return the record of each of `methods` on the target draw `target`, by method name.

        Call it for every target draw in order, with empty `methods` for a cached draw, because
        rounding errors depend on which rows are predicted in one batch.
        """
        scores = self._predict_scores(np.concatenate([target.test_rows, target.adaptation_rows]))
        if not methods:
            return {}
        outcome, test_count = self._build_outcome(target), len(target.test_rows)
        if self._model.attributes.is_probabilistic:
            test_proba, adaptation_proba = np.split(
                self._compute_probabilities(scores), [test_count]
            )
            outcome = replace(outcome, proba=test_proba)
        else:
            outcome = replace(outcome, fitted_candidates=scores[:test_count])
        statistics, records = self._compute_draw_statistics(target), {}
        for method in methods:
            weights, seconds = None, float(self._row_seconds[target.test_rows].sum())
            method_outcome = outcome
            if method.recalibrate:
                start_time, labels = (
                    time.perf_counter(),
                    self._dataset.labels[target.adaptation_rows],
                )
                test_scores = method.recalibrate(scores[:test_count], scores[test_count:], labels)
                method_outcome = replace(outcome, proba=self._compute_probabilities(test_scores))
                seconds += time.perf_counter() - start_time
                seconds += self._row_seconds[target.adaptation_rows].sum()
            if method.compute_weights:
                inputs = self._build_method_inputs(target, adaptation_proba)
                start_time = time.perf_counter()
                weights = method.compute_weights(inputs)
                method_outcome = self._apply_weights(outcome, weights)
                seconds += time.perf_counter() - start_time
                if not (method.uses_uncalibrated_predictions or method.is_oracle):
                    seconds += self._row_seconds[target.adaptation_rows].sum()
            prediction_sets = self._predict_sets(method, method_outcome, weights)
            method_outcome = replace(method_outcome, prediction_sets=prediction_sets)
            if (
                method.uses_uncalibrated_predictions
                and self._model.attributes.has_own_decision_rule
            ):
                raw_scores, decisions, seconds = self._model.predict_rows(
                    self._dataset.X, target.test_rows, is_calibrated=False
                )
                proba = self._compute_probabilities(raw_scores)
                method_outcome = replace(method_outcome, proba=proba, decisions=decisions)
            record = self._build_record(method_outcome, target, target_index)
            record["repeat"] |= statistics
            record["predict_seconds"] = float(seconds)
            if weights is not None:
                record |= {"weights": weights.tolist(), "target_prior": target.prior.tolist()}
            records[method.name] = record
        return records

    def _predict_scores(self, rows: IntArray) -> FloatArray:
        """Return the model's scores of `rows`, predicting each distinct row only once."""
        new_rows = np.unique(rows[self._score_indices[rows] < 0])
        if len(new_rows):
            prediction = self._model.predict_rows(self._dataset.X, new_rows)
            self._score_indices[new_rows] = len(self._scores) + np.arange(len(new_rows))
            self._scores = np.concatenate([self._scores, prediction.scores])
            self._row_seconds[new_rows] = prediction.seconds / len(new_rows)
        return self._scores[self._score_indices[rows]]

    def _compute_probabilities(self, scores: FloatArray) -> FloatArray:
        return truncate_probabilities(compute_softmax(scores), self._min_probability)

    def _get_features(self, rows: IntArray) -> FloatArray:
        return self._dataset.X[rows]

    def _get_group_ids(self, rows: IntArray) -> IntArray:
        """Return the group ID of each of `rows`, or its index if the dataset has no groups."""
        return rows if self._dataset.groups is None else self._dataset.groups[rows]

    @cached_property
    def _source_prior(self) -> FloatArray:
        counts = self._source.class_counts
        return counts / counts.sum() if counts.any() else self._source.prior

    @cached_property
    def _out_of_fold_rows(self) -> IntArray:
        """The dataset indices of the source rows that have out-of-fold scores."""
        indices = self._model.attributes.out_of_fold_rows
        return self._source.rows[:0] if indices is None else self._source.rows[indices]

    @cached_property
    def _out_of_fold_data(self) -> tuple[FloatArray, IntArray, Groups]:
        """The probabilities, labels and groups of the source's out-of-fold rows."""
        rows, scores = self._out_of_fold_rows, self._model.attributes.out_of_fold_scores
        class_count = len(self._dataset.classes)
        proba = (
            np.empty((0, class_count)) if scores is None else self._compute_probabilities(scores)
        )
        return proba, self._dataset.labels[rows], Groups.from_ids(self._get_group_ids(rows))

    def _build_outcome(self, target: TargetDraw) -> Outcome:
        """Return an `Outcome` with the ground truth of `target` and no predictions."""
        dataset, scenario = self._dataset, self._experiment.scenario
        posterior, expected_candidates = scenario.compute_ground_truth(
            dataset, self._experiment.seeds.base, target
        )
        # The source rows of saved outputs only calibrate the model, which was trained on others.
        has_outputs = self._experiment.output_kind is not None
        outcome = Outcome(
            dataset.train_counts if has_outputs else self._source.class_counts,
            target.prior,
            self._min_probability,
            candidates=target.candidates,
            posterior=posterior,
            expected_candidates=expected_candidates,
        )
        if not dataset.has_labels:
            return outcome
        batch_rows = target.adaptation_rows if scenario.adapts_on_target else target.test_rows
        batch_counts = np.bincount(dataset.labels[batch_rows], minlength=len(dataset.classes))
        return replace(outcome, labels=dataset.labels[target.test_rows], batch_counts=batch_counts)

    def _build_method_inputs(
        self, target: TargetDraw, adaptation_proba: FloatArray
    ) -> MethodInputs:
        source, rows = self._source, target.adaptation_rows
        groups = Groups.from_ids(self._get_group_ids(rows))
        return MethodInputs(
            ShiftData(self._source_prior, adaptation_proba, groups, *self._out_of_fold_data),
            None if self._experiment.scenario.adapts_on_target else self._dataset.labels[rows],
            compute_prior_ratio(target.prior, np.where(source.class_counts > 0, source.prior, 0)),
            partial(self._get_features, self._out_of_fold_rows),
            partial(self._get_features, rows),
        )

    def _reweight_probabilities(self, proba: FloatArray, weights: FloatArray | None) -> FloatArray:
        # All weights are zero if the source has none of the target's classes.
        if weights is None or not weights.any() or (weights == 1).all():
            return proba
        return truncate_probabilities(reweight(proba, weights), self._min_probability)

    def _apply_weights(self, outcome: Outcome, weights: FloatArray) -> Outcome:
        """Return `outcome` with reweighted probabilities and the prior that `weights` imply."""
        proba = self._reweight_probabilities(outcome.proba, weights)
        if not self._source.class_counts.any():
            return replace(outcome, proba=proba)
        prior: FloatArray = weights * self._source_prior
        if not prior.any():
            prior = self._source_prior
        return replace(outcome, proba=proba, estimated_prior=prior / prior.sum())

    def _predict_sets(
        self, method: Method, outcome: Outcome, weights: FloatArray | None
    ) -> BoolArray | None:
        """Return conformal prediction sets for the target prior that `method` assumes.

        Returns None if the learner has no out-of-fold scores or may not read true labels.
        """
        factory = method.learner_factory
        if factory.uses_candidates or self._model.attributes.out_of_fold_scores is None:
            return None
        proba, labels, _ = self._out_of_fold_data
        prior = self._source_prior if weights is None else outcome.estimated_prior
        if factory.is_balanced:
            prior = np.full(len(prior), 1 / len(prior))
        calibration_proba = self._reweight_probabilities(proba, weights)
        return outcome.proba >= compute_set_threshold(
            calibration_proba, labels, prior, SET_COVERAGE
        )

    def _build_record(self, outcome: Outcome, target: TargetDraw, target_index: int) -> ScoreRecord:
        record: ScoreRecord = {"repeat": compute_metrics(outcome, self._user_metrics)}
        if outcome.labels is not None:
            record["classes"] = [counts.tolist() for counts in outcome.class_counts]
            if outcome.proba is not None:
                record["bins"] = [sums.tolist() for sums in outcome.confidence_bins]
        rows, is_test = target.test_rows, self._dataset.is_test
        if self._experiment.save_predictions:
            arrays = {"rows": rows, "predicted": outcome.predicted, "proba": outcome.proba}
            record["predictions"] = arrays
        if is_test is not None and target_index == 0:
            group_ids, all_group_ids = map(self._get_group_ids, (rows, np.flatnonzero(is_test)))
            record["row_scores"] = compute_row_scores(
                outcome, group_ids, all_group_ids, self._user_metrics
            )
        return record

    def _compute_draw_statistics(self, target: TargetDraw) -> dict[str, Any]:
        """Return the columns of `repeats.csv` that describe the sampled rows."""
        source, dataset, adaptation_rows = self._source, self._dataset, target.adaptation_rows
        empty_source_count = int((source.class_counts == 0).sum())
        empty_adaptation_count = len(dataset.classes) - len(set(dataset.labels[adaptation_rows]))
        all_rows = np.concatenate([source.rows, target.test_rows, adaptation_rows]).astype("<i8")
        return {
            "empty_source_classes": empty_source_count if dataset.has_labels else None,
            "empty_extra_classes": empty_adaptation_count if len(adaptation_rows) else None,
            "repeated_source_share": _compute_repeated_fraction(source.rows),
            "repeated_extra_share": _compute_repeated_fraction(adaptation_rows),
            "repeated_test_share": _compute_repeated_fraction(target.test_rows),
            "rows_digest": "r" + hashlib.sha256(all_rows.tobytes()).hexdigest()[:11],
        }


def _compute_repeated_fraction(rows: IntArray) -> float | None:
    """Return the fraction of `rows` that repeat an earlier index, or None if `rows` is empty."""
    return 1 - len(np.unique(rows)) / len(rows) if len(rows) else None
