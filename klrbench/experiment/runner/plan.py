"""Planning of a config's fit tasks, with their cache keys and estimated costs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from klrbench.compute.devices import CPU
from klrbench.compute.memory import INTERPRETER_BYTES, get_usable_memory
from klrbench.data.dataset import Dataset
from klrbench.errors import InputError, prefix_errors
from klrbench.experiment.candidate_estimator import CandidateEstimatorFactory
from klrbench.experiment.config import Config, SweepPoint
from klrbench.experiment.datasets import DatasetLoader, ResolvedExperiment
from klrbench.experiment.methods import LearnerFactory, Method
from klrbench.experiment.model_settings import ModelSettings
from klrbench.experiment.runner import keys
from klrbench.experiment.runner.cache import DiskCache
from klrbench.experiment.runner.executor import Executor, Resources
from klrbench.experiment.runner.fit_task import FitTask
from klrbench.experiment.settings import Experiment
from klrbench.experiment.user_code.references import (
    compute_code_digest,
    load_object,
    resolve_reference,
)
from klrbench.experiment.user_estimator import EstimatorFactory
from klrbench.experiment.user_method import UserWeightFunction
from klrbench.experiment.user_metric import UserMetric
from klrbench.models import cost
from klrbench.models.approximation import MemoryBudget, plan_approximation
from klrbench.models.base import Cost, DataShape
from klrbench.models.encoding import count_encoded_features
from klrbench.models.trees import LIGHTGBM_UNAVAILABLE_MESSAGE, is_lightgbm_available


@dataclass(frozen=True)
class LearnerPlan:
    """One learner's `tasks`, one for each source draw, and the costs of a single task.

    `function_methods` are the methods that apply a user's function to the tasks' models.
    """

    title: str
    tasks: list[FitTask]
    function_methods: list[Method]
    fit_cost: Cost
    scoring_cost: Cost


@dataclass(frozen=True)
class PointPlan:
    """The plan of one sweep point.

    Attributes
    ----------
    values
        The value of each swept key.
    experiment
        The settings, with all defaults resolved.
    warnings
        Messages to log before the run starts, which are also stored in the manifest.
    learners
        The plan of each learner, by the name of its factory.
    """

    values: dict[str, Any]
    experiment: Experiment
    dataset: Dataset
    warnings: list[str]
    learners: dict[str, LearnerPlan]

    @property
    def worker_bytes(self) -> float:
        """The estimated peak memory of one worker, in bytes."""
        return max(
            _estimate_worker_bytes(self.dataset, plan.fit_cost, plan.scoring_cost)
            for plan in self.learners.values()
        )

    @property
    def prediction_bytes(self) -> int:
        """The size in bytes of the probabilities that `save_predictions` buffers in memory."""
        experiment, seeds = self.experiment, self.experiment.seeds
        repeat_count = seeds.sources * seeds.targets * len(experiment.methods)
        value_count = experiment.scenario.get_size("n_test") * (len(self.dataset.classes) + 2)
        return 8 * repeat_count * value_count if experiment.save_predictions else 0


@dataclass(frozen=True)
class RunPlan:
    """The execution plan of one config: its sweep points, run directory and resources."""

    name: str
    run_directory: Path
    points: list[PointPlan]
    resources: Resources

    @property
    def cache(self) -> DiskCache:
        """The cache that all runs in the same output directory share."""
        return DiskCache(self.run_directory.parent / ".cache")


def _estimate_worker_bytes(dataset: Dataset, *phases: Cost) -> float:
    return INTERPRETER_BYTES + dataset.X.nbytes + max(phase.bytes for phase in phases)


class Planner:
    """A planner of runs that `executor` computes and that are written to `output_directory`."""

    def __init__(self, output_directory: Path, executor: Executor) -> None:
        self._output_directory, self._executor = output_directory, executor
        self._loader = DatasetLoader()

    def plan_run(self, config: Config) -> RunPlan:
        """Return the plan of all sweep points of `config`."""
        points = [self.plan_point(config, point) for point in config.points]
        return self.combine_points(config, points)

    def plan_point(self, config: Config, point: SweepPoint) -> PointPlan:
        """Load the dataset of `point`, validate its settings against it, and return its plan."""
        with prefix_errors(config.name):
            resolved = self._loader.resolve_experiment(point.experiment, config.base_directory)
            planner = _PointPlanner(resolved, config.base_directory, self._executor)
            return planner.plan_point(point.values)

    def combine_points(self, config: Config, points: list[PointPlan]) -> RunPlan:
        """Return the plan of `points`. Its resources are independent of the cache state."""
        learners = [plan for point in points for plan in point.learners.values()]
        model_count = len({task.model_key for plan in learners for task in plan.tasks})
        worker_bytes = max(point.worker_bytes for point in points)
        with prefix_errors(config.name):
            _check_prediction_memory(sum(point.prediction_bytes for point in points))
            resources = self._executor.allocate_resources(model_count, worker_bytes)
        return RunPlan(config.name, self._output_directory / config.name, points, resources)


def _check_prediction_memory(required_bytes: int) -> None:
    if required_bytes > (limit := get_usable_memory(CPU)):
        raise InputError(
            f"save_predictions needs about {required_bytes / 1e9:.1f} GB, but this machine's limit "
            f"is {limit / 1e9:.1f} GB. Lower seeds.sources, seeds.targets or scenario.n_test"
        )


class _PointPlanner:
    """The planner of one sweep point. Relative paths are resolved against `base_directory`."""

    def __init__(
        self, resolved: ResolvedExperiment, base_directory: Path, executor: Executor
    ) -> None:
        self._experiment, self._dataset, self._warnings = resolved
        self._base_directory, self._executor = base_directory, executor
        self._shape = DataShape(
            self._experiment.scenario.get_size("n_source"),
            count_encoded_features(self._dataset.schema),
            len(self._dataset.classes),
        )

    def plan_point(self, sweep_values: dict[str, Any]) -> PointPlan:
        methods_by_factory: dict[LearnerFactory, list[Method]] = {}
        for method in self._experiment.resolved_methods:
            methods_by_factory.setdefault(method.learner_factory, []).append(method)
        method_models, shared_model = self._experiment.method_models, self._experiment.model
        if all(factory.is_kernel_only for factory in methods_by_factory):
            shared_model = shared_model.disable_trees()
        if shared_factories := [f for f in methods_by_factory if f.name not in method_models]:
            shared_model = self._apply_memory_limit(shared_model, shared_factories)
        self._experiment = self._experiment.model_copy(update={"model": shared_model})
        metrics = [self._resolve_metric(metric) for metric in self._experiment.metrics]
        learners = {}
        for factory, methods in methods_by_factory.items():
            settings = shared_model
            if factory.name in method_models:
                settings = self._apply_memory_limit(method_models[factory.name], [factory])
            settings = factory.adjust_settings(settings)
            learners[factory.name] = self._plan_learner(factory, settings, methods, metrics)
        return PointPlan(sweep_values, self._experiment, self._dataset, self._warnings, learners)

    def _resolve_function(self, reference: str, location: str) -> str:
        """Return `reference` with an absolute path, after checking that it is a function."""
        reference = resolve_reference(reference, self._base_directory)
        with prefix_errors(location):
            if hasattr(load_object(reference), "fit"):
                raise InputError(
                    f"expected a function for the key 'function', got the estimator {reference}"
                )
        return reference

    def _resolve_metric(self, metric: UserMetric) -> UserMetric:
        function = self._resolve_function(metric.function, f"metrics: {metric.name}")
        return metric.model_copy(update={"function": function})

    def _estimate_costs(
        self, factory: LearnerFactory, settings: ModelSettings
    ) -> tuple[Cost, Cost]:
        """Return the costs of one task's fit and of its scoring."""
        experiment, scenario = self._experiment, self._experiment.scenario
        settings, target_count = factory.adjust_settings(settings), experiment.seeds.targets
        repeat_size = scenario.get_size("n_test") + scenario.get_size(scenario.adaptation_size_key)
        method_count = sum(m.learner_factory == factory for m in experiment.resolved_methods)
        scoring_cost = cost.estimate_scoring_cost(
            self._shape,
            1 if settings.outputs else settings.centres,
            min(len(self._dataset.X), target_count * repeat_size),
            repeat_size,
            target_count * method_count,
        )
        return factory.build(settings, self._shape).estimate_cost(self._shape), scoring_cost

    def _apply_memory_limit(
        self, settings: ModelSettings, factories: list[LearnerFactory]
    ) -> ModelSettings:
        """Return `settings` with Nyström centres if the exact kernel is too large."""
        self._check_model(settings)

        def estimate_bytes(centres: int | None) -> float:
            candidate = settings.model_copy(update={"centres": centres})
            return max(
                _estimate_worker_bytes(self._dataset, *self._estimate_costs(factory, candidate))
                for factory in factories
            )

        hint = "Lower scenario.n_source, or set model.centres for an approximate fit"
        if settings.centres:
            hint = "Lower scenario.n_source or model.centres"
        approximation = plan_approximation(
            estimate_bytes,
            MemoryBudget(self._executor.memory_limit, self._executor.host_name, hint),
            self._shape,
            self._executor.device,
            settings.centres,
            settings.allows_approximation,
        )
        if approximation.message:
            self._warnings.append(approximation.message)
        return settings.apply_approximation(approximation)

    def _check_model(self, settings: ModelSettings) -> None:
        row_count, _, class_count = self._shape
        if row_count < settings.folds and not self._experiment.scenario.is_source_free:
            raise InputError(
                f"scenario.n_source must be at least model.folds, {settings.folds}, got {row_count}"
            )
        if (truncation := self._experiment.model.truncation or 0) >= 1 / (2 * class_count):
            raise InputError(
                f"model.truncation must be less than 1/{2 * class_count} for {class_count} "
                f"classes, got {truncation:g}"
            )
        if settings.is_external and (device_name := self._executor.device.name) != "cpu":
            raise InputError(
                f"--device {device_name} applies only to the kernel models; model.estimator and "
                "model.outputs require --device cpu"
            )

    def _plan_learner(
        self,
        factory: LearnerFactory,
        settings: ModelSettings,
        methods: list[Method],
        metrics: list[UserMetric],
    ) -> LearnerPlan:
        experiment, device = self._experiment, self._executor.device
        input_digests = [self._dataset.checksum, device.name]
        if settings.estimator:
            reference = resolve_reference(settings.estimator, self._base_directory)
            settings = settings.model_copy(update={"estimator": reference})
            factory_type = (
                CandidateEstimatorFactory if factory.uses_candidates else EstimatorFactory
            )
            with prefix_errors("model.estimator"):
                factory_type(reference, settings.params).validate_grid(settings.grid)
            input_digests.append(compute_code_digest(reference))
        if settings.uses_trees and not is_lightgbm_available():
            self._warnings.append(f"{LIGHTGBM_UNAVAILABLE_MESSAGE}.")
            settings = settings.disable_trees()
        builtin_methods, function_methods = [], []
        for method in methods:
            if isinstance(function := method.compute_weights, UserWeightFunction):
                reference = self._resolve_function(function.reference, f"methods: {method.name}")
                function = replace(function, reference=reference)
                function_methods.append(replace(method, compute_weights=function))
            else:
                builtin_methods.append(method)

        learner = factory.build(settings, self._shape)
        min_probability = experiment.model.truncation or settings.choose_min_probability(
            self._shape
        )
        model_key = keys.compute_model_key(experiment, factory, learner, input_digests)
        score_key = keys.compute_score_key(experiment, factory, model_key, min_probability)
        tasks = [
            FitTask(
                experiment,
                source_index,
                factory,
                learner,
                builtin_methods,
                settings.estimator,
                metrics,
                min_probability,
                device,
                model_key=f"models/{model_key}-{source_index}",
                result_key=f"scores/{score_key}-{source_index}",
            )
            for source_index in range(experiment.seeds.sources)
        ]
        costs = self._estimate_costs(factory, settings)
        return LearnerPlan(settings.title, tasks, function_methods, *costs)
