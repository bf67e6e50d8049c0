"""`FitTask`: one learner fitted on one source draw and scored on all of its target draws."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from klrbench.compute.devices import Device
from klrbench.data.dataset import Dataset
from klrbench.experiment.methods import LearnerFactory, Method
from klrbench.experiment.runner.cache import Cache
from klrbench.experiment.runner.cached_model import CachedModel
from klrbench.experiment.runner.scoring import RepeatScorer, ScoreRecord
from klrbench.experiment.scenarios.draws import SourceDraw
from klrbench.experiment.settings import Experiment
from klrbench.experiment.user_metric import UserMetric
from klrbench.models.base import Learner

# The keys are "search", "fit_seconds", "has_own_decision_rule", "source_counts", "source_prior"
# and "records", which holds a `ScoreRecord` per target draw and method.
TaskResult = dict[str, Any]


def _make_record_key(target_index: int, method_name: str) -> str:
    # Keys in an archive cannot contain a dot, which a method's name may.
    return f"{target_index}-{method_name.encode().hex()}"


def get_record(result: TaskResult, target_index: int, method: Method) -> ScoreRecord:
    """Return the record of `method` on the target draw `target_index`."""
    return result["records"][_make_record_key(target_index, method.name)]


def merge_results(earlier: TaskResult | None, later: TaskResult) -> TaskResult:
    """Return the task result `later`, merged with the score records of `earlier`."""
    return later | {"records": earlier["records"] | later["records"]} if earlier else later


@dataclass(frozen=True)
class FitTask:
    """The fit of `learner` on the source draw `source_index`, and the scoring of `methods`.

    Attributes
    ----------
    methods
        The learner's methods, except those that call a user's function.
    estimator_reference
        The user's estimator that `learner` fits, if any.
    user_metrics
        The config's metrics, with absolute file paths.
    min_probability
        The level at which probabilities are truncated.
    model_key, result_key
        The cache keys of the model and of the `TaskResult`.
    """

    experiment: Experiment
    source_index: int
    learner_factory: LearnerFactory
    learner: Learner
    methods: Sequence[Method]
    estimator_reference: str | None
    user_metrics: Sequence[UserMetric]
    min_probability: float
    device: Device
    model_key: str
    result_key: str

    @property
    def code_references(self) -> list[str]:
        """The references to all of the user's code that `run` loads."""
        references = [self.estimator_reference, *(metric.function for metric in self.user_metrics)]
        return [reference for reference in references if reference]

    @property
    def is_result_cacheable(self) -> bool:
        """Whether the task has no user metric, whose inputs a cache key cannot fully hash."""
        return not self.user_metrics

    def list_missing_methods(self, result: TaskResult | None, target_index: int) -> list[Method]:
        """Return the methods that have no record in `result` for the draw `target_index`."""
        records = result["records"] if result else {}
        return [m for m in self.methods if _make_record_key(target_index, m.name) not in records]

    def is_finished(self, result: TaskResult) -> bool:
        """Return whether `result` has a record of every method on every target draw."""
        target_indices = range(self.experiment.seeds.targets)
        return not any(self.list_missing_methods(result, index) for index in target_indices)

    def run(
        self, dataset: Dataset, cache: Cache, cached_result: TaskResult | None, refit: bool
    ) -> TaskResult:
        """Compute the records missing from `cached_result`, and return the complete result."""
        new_result = self._score_methods(
            dataset, cache, refit, lambda index: self.list_missing_methods(cached_result, index)
        )
        result = merge_results(cached_result, new_result)
        if self.is_result_cacheable:
            cache.save(self.result_key, result)
        return result

    def run_user_function(self, dataset: Dataset, cache: Cache, method: Method) -> TaskResult:
        """Score `method`, which calls a user's function, without caching the result."""
        return self._score_methods(dataset, cache, False, lambda index: [method])

    def _score_methods(
        self,
        dataset: Dataset,
        cache: Cache,
        refit: bool,
        select_methods: Callable[[int], Sequence[Method]],
    ) -> TaskResult:
        """Score `select_methods(target_index)` on each target draw."""
        experiment = self.experiment
        sampler = experiment.scenario.make_sampler(dataset, experiment.seeds.base)
        source = sampler.draw_source(self.source_index)
        model = self._load_or_fit_model(dataset, source, cache, refit)
        metrics = [metric.load_metric() for metric in self.user_metrics]
        scorer = RepeatScorer(experiment, dataset, source, model, self.min_probability, metrics)
        records = {}
        for index in range(experiment.seeds.targets):
            target = sampler.draw_target(source, self.source_index, index)
            for name, record in scorer.score_repeat(target, index, select_methods(index)).items():
                records[_make_record_key(index, name)] = record
        if model.has_new_predictions:
            cache.save(self.model_key, model.entry)
        return {
            "search": model.attributes.search,
            "fit_seconds": model.fit_seconds,
            "has_own_decision_rule": model.attributes.has_own_decision_rule,
            "source_counts": source.class_counts.tolist(),
            "source_prior": source.prior.tolist(),
            "records": records,
        }

    def _load_or_fit_model(
        self, dataset: Dataset, source: SourceDraw, cache: Cache, refit: bool
    ) -> CachedModel:
        """Return the cached model. If there is none or `refit` is True, fit and cache one."""
        if not refit and (entry := cache.load(self.model_key)):
            return CachedModel(entry, lambda state: self.learner.restore_model(state, self.device))
        start_time = time.perf_counter()
        uses_candidates = self.learner_factory.uses_candidates
        fitted = self.learner.fit(source.build_training_set(dataset, uses_candidates, self.device))
        model = CachedModel.from_model(
            fitted, time.perf_counter() - start_time, bool(self.estimator_reference)
        )
        cache.save(self.model_key, model.entry)
        return model


@dataclass(frozen=True)
class PendingTask:
    """An unfinished `task` of the sweep point `point_index`, and its estimated `flops`."""

    point_index: int
    task: FitTask
    cached_result: TaskResult | None
    needs_fit: bool
    flops: float
