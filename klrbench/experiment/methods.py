"""The built-in methods. A method is a learner and a rule for weighting its class probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.experiment.auxiliary_calibration import calibrate_on_auxiliary_rows
from klrbench.experiment.model_settings import EMBEDDING_PRESETS, ModelSettings
from klrbench.models.base import DataShape, Learner
from klrbench.shift.adaptation import estimate_shrunken_weights
from klrbench.shift.data import ShiftData
from klrbench.shift.priors import PRIOR_ESTIMATORS, estimate_prior
from klrbench.shift.stationary import compute_stationary_prior
from klrbench.shift.weighting import compute_balancing_weights, compute_prior_ratio


@dataclass(frozen=True)
class MethodInputs:
    """The inputs of a method's weighting rule in one repeat.

    Attributes
    ----------
    data
        The model's probabilities. Its target rows are the adaptation set: the unlabelled rows in
        label shift, the auxiliary rows in transfer, and no rows in the long-tail scenario.
    auxiliary_labels
        The labels of the adaptation set, or None in label shift.
    true_weights
        The true ratio of the target prior to the source prior, which only an oracle may read.
    get_source_features, get_target_features
        Return a copy of the features of the rows of `data.source_proba` and `data.target_proba`.
    """

    data: ShiftData
    auxiliary_labels: IntArray | None
    true_weights: FloatArray
    get_source_features: Callable[[], FloatArray]
    get_target_features: Callable[[], FloatArray]


@dataclass(frozen=True)
class LearnerFactory:
    """A map from a config's `model` block to a learner. Methods with equal factories share models.

    Attributes
    ----------
    name
        The value of the `learner` column in `search.csv`.
    uses_candidates
        Whether the learner gets candidate sets instead of true labels.
    is_kernel_only
        Whether the `blend` preset is replaced by `tuned`.
    is_balanced
        Whether the learner is trained for a uniform class prior.
    preset
        If set, the learner is that of this preset, with only the `folds` of the `model` block.
    """

    name: str
    build: Callable[[ModelSettings, DataShape], Learner]
    uses_candidates: bool = False
    is_kernel_only: bool = False
    is_balanced: bool = False
    preset: str | None = None

    def adjust_settings(self, settings: ModelSettings) -> ModelSettings:
        """Return the settings of `preset`, or `settings` without trees if `is_kernel_only`."""
        if self.preset:
            return ModelSettings.model_validate({"preset": self.preset, "folds": settings.folds})
        return settings.disable_trees() if self.is_kernel_only else settings


@dataclass(frozen=True)
class Method:
    """A method that a run scores.

    Attributes
    ----------
    compute_weights
        Returns the weight of each class's probability. If None, probabilities are not reweighted.
    is_oracle
        Whether it reads what other methods must estimate, which excludes it from comparisons.
    uses_uncalibrated_predictions
        Whether it scores an external model's own predictions instead of the calibrated ones.
    recalibrate
        Returns new test scores from the test scores, the auxiliary scores and the auxiliary labels.
    requires_train_counts
        Whether it is defined only if `model.train_counts` is set.
    """

    name: str
    learner_factory: LearnerFactory
    compute_weights: Callable[[MethodInputs], FloatArray] | None = None
    is_oracle: bool = False
    uses_uncalibrated_predictions: bool = False
    recalibrate: Callable[[FloatArray, FloatArray, IntArray], FloatArray] | None = None
    requires_train_counts: bool = False


def _make_unit_weights(inputs: MethodInputs) -> FloatArray:
    return np.ones(len(inputs.data.source_prior))


def _get_true_weights(inputs: MethodInputs) -> FloatArray:
    return inputs.true_weights


def _compute_long_tail_weights(inputs: MethodInputs) -> FloatArray:
    """Return the weights from the known source prior to a uniform prior."""
    return compute_balancing_weights(inputs.data.source_prior)


def _compute_transfer_weights(inputs: MethodInputs) -> FloatArray:
    """Return the weights from the source prior, estimated on the auxiliary set, to uniform."""
    assert inputs.auxiliary_labels is not None
    source_prior = compute_stationary_prior(inputs.data.target_proba, inputs.auxiliary_labels)
    return compute_balancing_weights(source_prior)


def _estimate_weights(estimator_name: str, inputs: MethodInputs) -> FloatArray:
    """Return the weights from the source prior to the target prior of `estimator_name`."""
    target_prior = estimate_prior(inputs.data, estimator_name)
    return compute_prior_ratio(target_prior, inputs.data.source_prior)


def _estimate_shrunken_weights(inputs: MethodInputs) -> FloatArray:
    """Return the weights that `LabelShiftClassifier(method="cpm")` would use."""
    return estimate_shrunken_weights(inputs.data, "cpm")


def _make_balanced_method(
    name: str, build: Callable[[ModelSettings, DataShape], Learner]
) -> Method:
    return Method(name, LearnerFactory(name, build, is_kernel_only=True, is_balanced=True))


def _make_complementary_method(
    name: str, build: Callable[[ModelSettings, DataShape], Learner]
) -> Method:
    return Method(name, LearnerFactory(name, build, uses_candidates=True, is_kernel_only=True))


SUPERVISED_FACTORY = LearnerFactory("supervised", ModelSettings.build_classifier)

FROZEN_FACTORY = replace(SUPERVISED_FACTORY, build=ModelSettings.build_frozen_outputs)

BASELINE = Method(
    "baseline", SUPERVISED_FACTORY, _make_unit_weights, uses_uncalibrated_predictions=True
)
COMMON_SHIFT_METHODS = (
    BASELINE,
    Method("oracle", SUPERVISED_FACTORY, _get_true_weights, is_oracle=True),
    _make_balanced_method("class_weighted", ModelSettings.build_class_weighted),
    _make_balanced_method("logit_adjusted", ModelSettings.build_logit_adjusted),
    *(
        replace(
            BASELINE, name=name, learner_factory=replace(SUPERVISED_FACTORY, name=name, preset=name)
        )
        for name in EMBEDDING_PRESETS
    ),
)
LONG_TAIL_METHODS = (
    *COMMON_SHIFT_METHODS,
    Method("ccp", SUPERVISED_FACTORY, _compute_long_tail_weights),
)
TRANSFER_METHODS = (
    *COMMON_SHIFT_METHODS,
    Method("ccp", SUPERVISED_FACTORY, _compute_transfer_weights),
)
COMMON_SOURCE_FREE_METHODS = (
    replace(BASELINE, learner_factory=FROZEN_FACTORY),
    Method("oracle", FROZEN_FACTORY, _get_true_weights, is_oracle=True, requires_train_counts=True),
    Method(
        "logit_adjusted", FROZEN_FACTORY, _compute_long_tail_weights, requires_train_counts=True
    ),
)
SOURCE_FREE_LONG_TAIL_METHODS = (
    *COMMON_SOURCE_FREE_METHODS,
    Method("ccp", FROZEN_FACTORY, _compute_long_tail_weights),
)
SOURCE_FREE_TRANSFER_METHODS = (
    *COMMON_SOURCE_FREE_METHODS,
    Method("ccp", FROZEN_FACTORY, _compute_transfer_weights),
    Method("calibrated", FROZEN_FACTORY, recalibrate=calibrate_on_auxiliary_rows),
)
LABEL_SHIFT_METHODS = (
    *COMMON_SHIFT_METHODS,
    *(
        Method(name, SUPERVISED_FACTORY, partial(_estimate_weights, name))
        for name in PRIOR_ESTIMATORS
    ),
    Method("ccp_shrunk", SUPERVISED_FACTORY, _estimate_shrunken_weights),
)
COMPLEMENTARY_METHODS = (
    _make_complementary_method("krr", ModelSettings.build_ridge),
    _make_complementary_method("klr", ModelSettings.build_candidate_classifier),
    _make_complementary_method("forward", ModelSettings.build_forward),
    _make_complementary_method("forward_estimated", ModelSettings.build_estimated_forward),
    _make_complementary_method("plknn", ModelSettings.build_plknn),
    Method("supervised", replace(SUPERVISED_FACTORY, is_kernel_only=True), is_oracle=True),
)
