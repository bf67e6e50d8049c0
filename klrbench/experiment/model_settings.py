"""The `model` block of a config."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from klrbench.data.outputs import OutputKind
from klrbench.experiment.candidate_estimator import CandidateEstimatorFactory
from klrbench.experiment.train_counts import TrainCounts
from klrbench.experiment.user_code.objects import ObjectReference
from klrbench.experiment.user_code.references import CodeReference, get_object_name
from klrbench.experiment.user_estimator import EstimatorFactory
from klrbench.fields import (
    ConfigModel,
    FiniteFloat,
    JsonParameters,
    PositiveFloat,
    PositiveInt,
    parse_numeric_strings,
    wrap_in_list,
)
from klrbench.kernel.feature_transform import Warp
from klrbench.kernel.kernels import KernelName
from klrbench.kernel.losses import DEFAULT_NOISE_FLOOR
from klrbench.kernel.search.trials import SearchKind, SearchSpace
from klrbench.kernel.solver.descent import DEFAULT_MAX_ITER, DEFAULT_TOL
from klrbench.models.approximation import ApproximationPlan
from klrbench.models.base import DataShape, Learner
from klrbench.models.candidate_estimator import CandidateEstimatorLearner
from klrbench.models.embedding_baselines import (
    build_linear_probe_learner,
    build_nearest_class_mean_learner,
)
from klrbench.models.encoding import Scaling
from klrbench.models.forward import ForwardLearner
from klrbench.models.plknn import NEIGHBOUR_GRID, PartialLabelKNNFactory
from klrbench.models.presets import ModelSpec
from klrbench.models.saved_outputs import FrozenOutputsLearner
from klrbench.models.training_set import DEFAULT_FOLD_COUNT
from klrbench.shift.weighting import compute_default_min_probability

MAX_GRID_VALUES = 100
# The default truncation level of every model other than kernel logistic regression.
FIXED_MIN_PROBABILITY = 1e-12

HyperparameterGrid = Annotated[
    tuple[Annotated[FiniteFloat, Field(ge=1e-12, le=1e12)], ...],
    BeforeValidator(wrap_in_list),
    Field(min_length=1, max_length=MAX_GRID_VALUES),
    AfterValidator(lambda values: tuple(sorted(set(values)))),
]
# None is a valid value of an estimator's parameter, so it is wrapped in a list too.
ParameterValues = Annotated[
    list[JsonValue],
    BeforeValidator(lambda value: [None] if value is None else wrap_in_list(value)),
    Field(min_length=1, max_length=MAX_GRID_VALUES),
]
ParameterGrid = Annotated[dict[str, ParameterValues], BeforeValidator(parse_numeric_strings)]

# The keys that each preset sets, unless the config sets them.
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "C": (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0),
        "gamma": tuple(2.0**power for power in range(-6, 1)),
        "search": "certified",
        "calibrate": False,
    },
    "tuned": {},
    "blend": {},
    "linear_probe": {"scaling": "l2", "calibrate": False},
    "nearest_class_mean": {"scaling": "l2"},
}
# The presets that have no kernel model, and the function that builds each one's learner.
EMBEDDING_PRESETS = {
    "linear_probe": build_linear_probe_learner,
    "nearest_class_mean": build_nearest_class_mean_learner,
}
# These keys specify a particular kernel model, so they change the default preset to `tuned`.
KEYS_IMPLYING_TUNED = ("C", "gamma", "kernel", "schedule", "search", "reference_class")
KERNEL_KEYS = (
    "C",
    "gamma",
    "kernel",
    "warp",
    "whiten",
    "ridge",
    "schedule",
    "ridge_schedule",
    "centres",
)


class BandwidthSchedule(ConfigModel):
    """The bandwidth schedule of Wen, Betken and Hang. A fixed C is their lambda of order 1/n."""

    alpha: Annotated[PositiveFloat, Field(le=1)]
    beta: Annotated[FiniteFloat, Field(ge=0)]
    bandwidth: PositiveFloat = 1.0

    def compute_smoothness(self) -> float:
        """Return the effective smoothness exponent (1 + min(beta, 1)) * alpha."""
        return (1 + min(self.beta, 1)) * self.alpha

    def compute_gamma(self, row_count: float, dimension: int) -> float:
        """Return the kernel's gamma for `row_count` training rows of `dimension` features."""
        exponent = -1 / (self.compute_smoothness() + dimension)
        return float((self.bandwidth * row_count**exponent) ** -2)


class RidgeSchedule(ConfigModel):
    """The regularisation schedule in Theorem 3 of Nie, Wang and Xie."""

    r: PositiveFloat
    s: PositiveFloat

    def compute_alpha(self, row_count: float) -> float:
        """Return the ridge penalty m * lambda for m = `row_count` training rows."""
        return float(row_count ** (1 - 1 / ((1 + self.s) * min(2 * self.r + 1, 2))))

    def compute_error_exponent(self) -> float:
        """Return the exponent of m in the theorem's bound on the excess error."""
        return -min(1 / 4, self.r / (2 * self.r + 1)) / (1 + self.s)


class ModelSettings(ConfigModel):
    """The validated `model` block. The search selects each hyperparameter that is None."""

    preset: Literal["blend", "tuned", "paper", "linear_probe", "nearest_class_mean"] = "blend"
    C: HyperparameterGrid | None = None
    gamma: HyperparameterGrid | None = None
    kernel: KernelName | None = None
    warp: Warp | None = None
    whiten: bool | None = None
    centres: PositiveInt | None = None
    calibrate: bool = True
    folds: Annotated[PositiveInt, Field(ge=2, le=20)] = DEFAULT_FOLD_COUNT
    search: SearchKind = "adaptive"
    scaling: Scaling = "standard"
    reference_class: bool = False
    truncation: Annotated[FiniteFloat, Field(ge=1e-30)] | None = None
    tol: Annotated[PositiveFloat, Field(lt=1)] = DEFAULT_TOL
    max_iter: PositiveInt = DEFAULT_MAX_ITER
    schedule: BandwidthSchedule | None = None
    ridge: HyperparameterGrid | None = None
    ridge_schedule: RidgeSchedule | None = None
    noise_floor: Annotated[FiniteFloat, Field(ge=1e-6, lt=1)] = DEFAULT_NOISE_FLOOR
    outputs: OutputKind | None = None
    train_counts: TrainCounts | None = None
    estimator: CodeReference | None = None
    params: JsonParameters = Field(default_factory=dict)
    grid: ParameterGrid = Field(default_factory=dict)
    # Set by the planner. It is private because it is not a config key.
    _fallback_centres: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        if isinstance(data, ObjectReference):
            data = {"estimator": data}
        if not isinstance(data, dict):
            return data
        kernel_keys = [key for key in KERNEL_KEYS if data.get(key)]
        if data.get("estimator") and kernel_keys:
            raise ValueError(
                f"{kernel_keys[0]} applies only to the kernel models; put an estimator's "
                "parameters under params or grid"
            )
        if data.get("outputs") and (kernel_keys or data.get("estimator")):
            key = kernel_keys[0] if kernel_keys else "estimator"
            raise ValueError(f"{key} cannot be combined with outputs, for which no model is fitted")
        other_keys = [*kernel_keys, *filter(data.get, ("estimator", "outputs"))]
        if str(data.get("preset")) in EMBEDDING_PRESETS and other_keys:
            raise ValueError(f"{other_keys[0]} cannot be combined with preset {data['preset']}")
        has_full_grid = data.get("C") and (data.get("gamma") or data.get("schedule"))
        implied = {"search": "certified"} if has_full_grid else {}
        if any(map(data.get, KEYS_IMPLYING_TUNED)):
            implied["preset"] = "tuned"
        return implied | PRESETS.get(str(data.get("preset")), {}) | data

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.grid or self.params) and not self.estimator:
            raise ValueError("grid and params require the key estimator")
        if self.train_counts is not None and not self.outputs:
            raise ValueError("train_counts describes saved outputs, and requires the key outputs")
        if self.ridge and self.ridge_schedule:
            raise ValueError("ridge and ridge_schedule are mutually exclusive")
        return self

    @property
    def title(self) -> str:
        """The name of the preset, the estimator or the kind of saved outputs."""
        if self.outputs:
            return f"saved {self.outputs}"
        return get_object_name(self.estimator) if self.estimator else self.preset

    @property
    def is_external(self) -> bool:
        """Whether the model is not one of the kernel models."""
        return self.external_key is not None

    @property
    def external_key(self) -> str | None:
        """The key that replaces the kernel model, if any."""
        if self.preset in EMBEDDING_PRESETS:
            return f"preset {self.preset}"
        return "outputs" if self.outputs else "estimator" if self.estimator else None

    @property
    def allows_approximation(self) -> bool:
        """Whether Nyström centres are chosen automatically if the exact kernel is too large."""
        return not (self.preset == "paper" or self.is_external or self.centres)

    @property
    def uses_trees(self) -> bool:
        return self.preset == "blend" and not self.is_external

    def disable_trees(self) -> Self:
        """Return these settings with the `blend` preset replaced by `tuned`."""
        return self.model_copy(update={"preset": "tuned"}) if self.preset == "blend" else self

    def apply_approximation(self, approximation: ApproximationPlan) -> Self:
        """Return these settings with the Nyström centres of `approximation`."""
        settings = self.model_copy(update={"centres": approximation.centres})
        settings._fallback_centres = approximation.fallback_centres
        return settings

    def choose_min_probability(self, shape: DataShape) -> float:
        """Return the default truncation level of this model's probabilities.

        The level of Eq. (8) depends on the source size and is part of the paper's estimator,
        kernel logistic regression. Any other model gets `FIXED_MIN_PROBABILITY`.
        """
        if self.is_external or self.uses_trees:
            return FIXED_MIN_PROBABILITY
        return compute_default_min_probability(shape.row_count, shape.class_count)

    def build_classifier(self, shape: DataShape) -> Learner:
        """Return the learner of the external model if there is one, and else of the preset."""
        if build_learner := EMBEDDING_PRESETS.get(self.preset):
            learner = build_learner(self.folds)
            return replace(learner, calibrate=self.calibrate, scaling=self.scaling)
        return self._build_spec(shape).build_learner()

    def build_frozen_outputs(self, shape: DataShape) -> Learner:
        """Return the learner that leaves the saved outputs unchanged."""
        assert self.outputs
        return FrozenOutputsLearner(self.outputs)

    def build_class_weighted(self, shape: DataShape) -> Learner:
        """Return a kernel learner whose loss weights give all classes equal total weight."""
        return self._build_spec(shape).build_logistic_learner("weights")

    def build_logit_adjusted(self, shape: DataShape) -> Learner:
        """Return a kernel learner that adds the log source prior to its training scores."""
        return self._build_spec(shape).build_logistic_learner("logits")

    def build_ridge(self, shape: DataShape) -> Learner:
        """Return the kernel ridge learner for complementary labels."""
        schedule = self.ridge_schedule
        ridges = (schedule.compute_alpha(shape.row_count),) if schedule else self.ridge
        return self._build_spec(shape).build_ridge_learner(ridges)

    def build_candidate_classifier(self, shape: DataShape) -> Learner:
        """Return the learner of `estimator` on candidate sets, or else that of the method klr."""
        if self.estimator:
            factory = CandidateEstimatorFactory(self.estimator, self.params)
            return self._build_candidate_estimator(factory, self.grid)
        return replace(self._build_spec(shape).build_logistic_learner(), uses_transition=False)

    def build_forward(self, shape: DataShape) -> Learner:
        """Return the learner of forward correction, which estimates an unknown matrix."""
        return ForwardLearner(self._build_spec(shape).build_logistic_learner())

    def build_estimated_forward(self, shape: DataShape) -> Learner:
        """Return the learner of forward correction that estimates even a known matrix."""
        return ForwardLearner(self._build_spec(shape).build_logistic_learner(), True)

    def build_plknn(self, shape: DataShape) -> Learner:
        """Return the learner of PL-KNN, which selects its number of neighbours."""
        return self._build_candidate_estimator(PartialLabelKNNFactory(), NEIGHBOUR_GRID)

    def _build_candidate_estimator(self, factory: Any, grid: dict[str, list[Any]]) -> Learner:
        return CandidateEstimatorLearner(factory, grid, self.folds, self.scaling, self.noise_floor)

    def _build_spec(self, shape: DataShape) -> ModelSpec:
        gammas = self.gamma
        if self.schedule:
            gammas = (self.schedule.compute_gamma(shape.row_count, shape.feature_count),)
        factory = EstimatorFactory(self.estimator, self.params) if self.estimator else None
        return ModelSpec(
            # The `paper` preset is `tuned` with the keys in `PRESETS`.
            preset="blend" if self.preset == "blend" else "tuned",
            folds=self.folds,
            calibrate=self.calibrate,
            centres=self.centres,
            fallback_centres=self._fallback_centres,
            outputs=self.outputs,
            space=SearchSpace(self.search, self.C, gammas, self.kernel, self.warp, self.whiten),
            scaling=self.scaling,
            prefers_float32=True,
            reference_class=self.reference_class,
            tol=self.tol,
            max_iter=self.max_iter,
            noise_floor=self.noise_floor,
            make_estimator=factory,
            grid=self.grid,
        )
