"""`FittedPipeline`, the implementation of `klrbench predict` and `LabelShiftClassifier`."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.progress import track_progress
from klrbench.compute.threads import split_into_blocks
from klrbench.data.duplicates import DuplicatesMode, compute_row_ids, deduplicate_rows
from klrbench.data.frames import replace_columns_with_constants
from klrbench.data.schema import make_numeric_schema
from klrbench.diagnostics.diagnosis import Columns, Diagnosis, TargetChecker
from klrbench.diagnostics.label_bias import LabelBias, diagnose_label_bias
from klrbench.diagnostics.messages import SERIAL_DEPENDENCE_MESSAGE
from klrbench.diagnostics.row_order import has_serial_dependence
from klrbench.errors import InputError
from klrbench.models.base import DataShape, Model
from klrbench.models.encoding import count_encoded_features
from klrbench.models.external import EstimatorLearner
from klrbench.models.presets import ModelSpec
from klrbench.models.training_set import TrainingSet, select_rows
from klrbench.models.trees import LIGHTGBM_UNAVAILABLE_MESSAGE, is_lightgbm_available
from klrbench.shift.adaptation import PriorEstimate, estimate_adaptation
from klrbench.shift.conformal import compute_set_threshold, regularize_prior
from klrbench.shift.data import ShiftData
from klrbench.shift.groups import Groups
from klrbench.shift.weighting import compute_softmax, reweight

MAX_BLOCK_ENTRIES, TARGET_SAMPLE_BOUNDS = 4_000_000, (10_000, 100_000)


class Batch(NamedTuple):
    """Target rows: a feature matrix, the `raw` input of a wrapped estimator, or both."""

    X: FloatArray | None
    raw: Any = None
    groups: IntArray | None = None


@dataclass
class FittedPipeline:
    """A training set, and the models fitted on it with and without a target's invalid columns.

    `training.X` is None for input that is not a table, and `raw` is a wrapped estimator's input.
    `models` maps dropped columns to a model, which is fitted on first use. `approximation`
    describes the Nyström centres, if any.
    """

    spec: ModelSpec | EstimatorLearner
    training: TrainingSet
    class_names: tuple[str, ...]
    label_name: str
    protected_columns: Collection[int] = ()
    duplicates: DuplicatesMode = "auto"
    raw: Any = None
    show_progress: bool = False
    approximation: str | None = None
    models: dict[Columns, Model] = field(default_factory=dict)

    def prepare_training(self, group_option: str) -> tuple[Self, IntArray, list[str]]:
        """Deduplicate and plan memory. Return the pipeline, retained row indices and warnings."""
        training, spec, approximation = self.training, self.spec, None
        rows: IntArray = np.arange(training.row_count)
        messages: list[str | None] = []
        # A confident model gives equal outputs for different rows, so they imply no resampling.
        if training.X is not None and not (self.has_saved_outputs and self.duplicates == "auto"):
            known = training.candidates if training.labels is None else training.labels
            rows, _, message = deduplicate_rows(training.X, known, training.groups, self.duplicates)
            training, messages = training.take_rows(rows) if message else training, [message]
            is_ungrouped = training.groups is None and training.splits is None
            if is_ungrouped and has_serial_dependence(training.X, training.schema, training.strata):
                messages.append(SERIAL_DEPENDENCE_MESSAGE.format(option=group_option))
        if isinstance(spec, ModelSpec) and not spec.outputs:
            if spec.preset == "blend" and not is_lightgbm_available():
                messages.append(LIGHTGBM_UNAVAILABLE_MESSAGE)
            spec, approximation = spec.plan_for_machine(_get_shape(training), training.device)
        is_merged = len(rows) < self.training.row_count
        raw = select_rows(self.raw, rows) if is_merged and self.raw is not None else self.raw
        pipeline = replace(self, spec=spec, training=training, raw=raw, approximation=approximation)
        return pipeline, rows, [*filter(None, messages)]

    @property
    def has_saved_outputs(self) -> bool:
        return isinstance(self.spec, ModelSpec) and self.spec.outputs is not None

    @property
    def max_target_rows(self) -> int:
        """The maximum size of the target sample used for the checks and the prior estimate."""
        width = max(len(self.training.schema), self.training.class_count)
        return int(np.clip(MAX_BLOCK_ENTRIES // width, *TARGET_SAMPLE_BOUNDS))

    @cached_property
    def source_prior(self) -> FloatArray:
        return np.bincount(self.training.strata) / self.training.row_count

    @cached_property
    def groups(self) -> Groups:
        ids = self.training.groups
        return Groups.from_ids(np.arange(self.training.row_count) if ids is None else ids)

    @cached_property
    def label_bias(self) -> LabelBias:
        """The bias of the complementary labels that no transition matrix accounts for."""
        training = self.training
        if training.candidates is None or training.transition is not None:
            return "none"
        return diagnose_label_bias(
            training.X, training.schema, training.candidates, training.groups
        )

    def get_model(self, dropped: Columns = ()) -> Model:
        """Return the model without the `dropped` columns. Cache it and the full model."""
        if dropped not in self.models:
            learner = self.spec.build_learner() if isinstance(self.spec, ModelSpec) else self.spec
            training = self.training.drop_columns(dropped)
            if self.raw is not None:
                training = replace(training, X=self._mask_columns(self.raw, dropped))
            flops = learner.estimate_cost(_get_shape(training)).flops
            with track_progress("fitting", flops) if self.show_progress else nullcontext():
                model = learner.fit(training)
            self.models = {key: self.models[key] for key in self.models if not key}
            self.models[dropped] = model
        return self.models[dropped]

    def compute_cv_accuracy(self, known: NDArray[Any], dropped: Columns) -> tuple[float, int]:
        """Return the out-of-fold accuracy against the labels or candidate sets `known`.

        A class with one group is absent from its fold's training rows. Such classes are excluded,
        and their number is returned too. The accuracy is NaN if no class remains.
        """
        scores, rows = self._get_out_of_fold_scores(dropped)
        predicted, strata = scores.argmax(axis=1), self.training.strata
        is_correct = predicted == known[rows] if known.ndim == 1 else known[rows, predicted]
        is_testable = self.groups.count_by_class(strata, len(self.source_prior)) > 1
        counted = is_correct[is_testable[strata[rows]]]
        return float(counted.mean()) if len(counted) else np.nan, int((~is_testable).sum())

    def predict_proba(self, batch: Batch, dropped: Columns) -> FloatArray:
        """Return the unadapted probabilities of `batch`. Each row is predicted independently."""
        model = self.get_model(dropped)
        if batch.X is None or batch.raw is not None:
            return compute_softmax(model.predict_scores(self._mask_columns(batch.raw, dropped)))
        X, width = np.delete(batch.X, dropped, axis=1), _get_shape(self.training).feature_count
        blocks = split_into_blocks(len(X), max(1000, MAX_BLOCK_ENTRIES // width))
        return np.concatenate([compute_softmax(model.predict_scores(X[rows])) for rows in blocks])

    def compute_novelty_p_values(self, batch: Batch, dropped: Columns) -> FloatArray:
        return self._checker.compute_novelty_p_values(self._get_checked_rows(batch), dropped)

    def calibrate_sets(
        self, dropped: Columns, prior: FloatArray, interval: FloatArray | None, coverage: float
    ) -> Callable[[FloatArray], BoolArray]:
        """Return the map from unadapted probabilities to prediction sets, for a target `prior`."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}")
        prior = prior if interval is None else regularize_prior(prior, interval)
        (scores, rows), weights = self._get_out_of_fold_scores(dropped), prior / self.source_prior
        proba, labels = reweight(compute_softmax(scores), weights), self.training.strata[rows]
        threshold = compute_set_threshold(proba, labels, prior, coverage)
        return lambda unadapted: reweight(unadapted, weights) >= threshold

    def adapt(
        self, batch: Batch, method: str = "bayes", force: bool | None = None
    ) -> tuple[Diagnosis, PriorEstimate | None]:
        """Check `batch`, and estimate its prior if it passes. A boolean `force` overrides that."""
        X = self._get_checked_rows(batch)
        groups = self._find_target_groups(batch, len(X))
        # Out-of-fold probabilities come from other fits, so distances to them show no novelty.
        diagnosis = self._checker.diagnose(X, groups, detect_novelty=batch.X is not None)
        should_estimate = diagnosis.assumption_holds if force is None else force
        if self.training.labels is None or not should_estimate:
            return diagnosis, None
        dropped, novelty = diagnosis.dropped_columns, diagnosis.novelty
        scores, rows = self._get_out_of_fold_scores(dropped)
        source = compute_softmax(scores), self.training.labels[rows], self.groups[rows]
        data = ShiftData(self.source_prior, self.predict_proba(batch, dropped), groups, *source)
        estimate = estimate_adaptation(data, method)
        if novelty and novelty.cause != "drift":
            known = np.delete(np.arange(len(X)), novelty.rows)
            weights, prior, interval = estimate_adaptation(data.select_target_rows(known), method)
            # The novel rows may be of known classes after all, or may count towards the total.
            bounds = np.c_[interval, estimate.interval, interval * len(known) / len(X)]
            estimate = PriorEstimate(weights, prior, np.c_[bounds.min(axis=1), bounds.max(axis=1)])
        return diagnosis, estimate

    def _get_out_of_fold_scores(self, dropped: Columns) -> tuple[FloatArray, IntArray]:
        model = self.get_model(dropped)
        assert model.out_of_fold_scores is not None and model.out_of_fold_rows is not None
        return model.out_of_fold_scores, model.out_of_fold_rows

    def _mask_columns(self, raw: Any, dropped: Columns) -> Any:
        """Make the `dropped` columns constant, since a wrapped estimator may require them."""
        names = [self.training.schema[index].name for index in dropped]
        return replace_columns_with_constants(raw, names, self.raw) if names else raw

    @cached_property
    def _checker(self) -> TargetChecker:
        """The target checker. It uses probabilities for saved outputs and non-tabular input."""
        training = self.training
        if training.X is not None and not self.has_saved_outputs:
            return TargetChecker(
                training.X, training.schema, training.labels, self.groups, self.protected_columns
            )
        scores, rows = self._get_out_of_fold_scores(())
        schema = make_numeric_schema(training.class_count)
        labels, groups = training.strata[rows], self.groups[rows]
        return TargetChecker(compute_softmax(scores), schema, labels, groups, check_columns=False)

    def _get_checked_rows(self, batch: Batch) -> FloatArray:
        if batch.X is None or self.has_saved_outputs:
            return self.predict_proba(batch, ())
        return batch.X

    def _find_target_groups(self, batch: Batch, row_count: int) -> Groups:
        """Return the groups of dependent target rows, which determine the effective sample size."""
        if batch.groups is not None:
            return Groups.from_ids(batch.groups)
        ids = np.arange(row_count)
        if self.training.groups is not None:
            return Groups(ids, assumed_size=self.groups.mean_size)
        if batch.X is not None and not self.has_saved_outputs and self.duplicates != "keep":
            # Rows that repeat a training row are common cases. Other equal rows may be one case.
            row_ids = compute_row_ids(np.r_[self.training.X, batch.X])
            source_ids, target_ids = np.split(row_ids, [-row_count])
            ids = np.where(np.isin(target_ids, source_ids), -1 - ids, target_ids)
        return Groups.from_ids(ids)


def _get_shape(training: TrainingSet) -> DataShape:
    width = count_encoded_features(training.schema)
    return DataShape(training.row_count, width, training.class_count)
