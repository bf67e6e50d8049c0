"""`ModelSpec`, the only map from a preset and its settings to a `Learner`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from klrbench.compute.devices import Device
from klrbench.compute.memory import INTERPRETER_BYTES, get_usable_memory
from klrbench.data.outputs import OutputKind
from klrbench.kernel.losses import DEFAULT_NOISE_FLOOR
from klrbench.kernel.search.trials import SearchSpace
from klrbench.kernel.solver.descent import DEFAULT_MAX_ITER, DEFAULT_TOL
from klrbench.models.approximation import MemoryBudget, plan_approximation
from klrbench.models.base import DataShape, Learner
from klrbench.models.blend import BlendLearner
from klrbench.models.encoding import Scaling
from klrbench.models.external import EstimatorLearner
from klrbench.models.logistic import ADAPTIVE_SPACE, LogisticLearner, Rebalancing
from klrbench.models.ridge import RidgeLearner
from klrbench.models.saved_outputs import SavedOutputsLearner
from klrbench.models.training_set import DEFAULT_FOLD_COUNT

Preset = Literal["blend", "tuned"]


@dataclass(frozen=True)
class ModelSpec:
    """The settings of a model. docs/reference/configs.md describes them.

    Attributes
    ----------
    preset
        "tuned" is kernel logistic regression over `space`, and "blend" adds boosted trees.
    outputs
        If set, the features are a trained model's outputs, and only their calibration is fitted.
    make_estimator, grid
        If set, the factory of an external classifier that replaces the preset, and its parameter
        grid.
    fallback_centres
        The number of Nyström centres if the active-set solver does not apply.
    """

    preset: Preset = "blend"
    folds: int = DEFAULT_FOLD_COUNT
    calibrate: bool = True
    centres: int | None = None
    outputs: OutputKind | None = None
    space: SearchSpace = ADAPTIVE_SPACE
    scaling: Scaling = "standard"
    prefers_float32: bool = False
    reference_class: bool = False
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    noise_floor: float = DEFAULT_NOISE_FLOOR
    make_estimator: Callable[[int], Any] | None = None
    grid: dict[str, list[Any]] = field(default_factory=dict)
    fallback_centres: int | None = None

    def build_learner(self) -> Learner:
        """Return the learner of the saved outputs, of the external classifier or of the preset."""
        if self.outputs:
            return SavedOutputsLearner(self.outputs, self.calibrate)
        if self.make_estimator:
            return EstimatorLearner(
                self.make_estimator, self.grid, self.folds, self.calibrate, self.scaling
            )
        kernel_learner = self.build_logistic_learner()
        return BlendLearner(kernel_learner) if self.preset == "blend" else kernel_learner

    def build_logistic_learner(self, rebalancing: Rebalancing | None = None) -> LogisticLearner:
        """Return the learner of kernel logistic regression without trees."""
        return LogisticLearner(
            self.space,
            self.scaling,
            self.centres,
            self.prefers_float32,
            folds=self.folds,
            calibrate=self.calibrate,
            reference_class=self.reference_class,
            tol=self.tol,
            max_iter=self.max_iter,
            noise_floor=self.noise_floor,
            rebalancing=rebalancing,
            fallback_centres=self.fallback_centres,
        )

    def build_ridge_learner(self, ridges: Sequence[float] | None = None) -> RidgeLearner:
        """Return the learner of kernel ridge regression, with `ridges` as the space's Cs."""
        space = replace(self.space, Cs=ridges)
        centres = self.centres or self.fallback_centres
        return RidgeLearner(space, self.scaling, centres, self.prefers_float32)

    def plan_for_machine(self, shape: DataShape, device: Device) -> tuple[Self, str | None]:
        """Return the spec with `centres` chosen for the memory of `device`, and a message.

        The message is None unless the fit is approximate. Raises `InputError` if no model of this
        `shape` fits in memory.
        """
        if self.outputs or self.make_estimator:
            return self, None

        def estimate_bytes(centres: int | None) -> float:
            learner = replace(self, centres=centres).build_learner()
            return INTERPRETER_BYTES + learner.estimate_cost(shape).bytes

        hint = "Train on a smaller sample, or with fewer centres"
        budget = MemoryBudget(get_usable_memory(device), "this machine", hint)
        plan = plan_approximation(
            estimate_bytes, budget, shape, device, self.centres, allow_approximation=True
        )
        return replace(
            self, centres=plan.centres, fallback_centres=plan.fallback_centres
        ), plan.message
