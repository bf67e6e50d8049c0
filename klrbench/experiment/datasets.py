"""Loading of an experiment's dataset, and resolution of the defaults that depend on it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from klrbench.data.dataset import Dataset, DatasetSettings
from klrbench.data.load import load_dataset
from klrbench.data.outputs import convert_to_outputs
from klrbench.experiment.settings import Experiment
from klrbench.experiment.train_counts import load_train_counts


class ResolvedExperiment(NamedTuple):
    """An experiment with all sizes resolved, its filtered dataset, and any warnings."""

    experiment: Experiment
    dataset: Dataset
    warnings: list[str]


class DatasetLoader:
    """A loader that reads and filters each dataset once, and caches it across experiments."""

    def __init__(self) -> None:
        self._datasets: dict[tuple[DatasetSettings, Path], Dataset] = {}
        self._filtered_datasets: dict[tuple[object, ...], tuple[Dataset, list[str]]] = {}

    def resolve_experiment(
        self, experiment: Experiment, base_directory: Path
    ) -> ResolvedExperiment:
        """Load the dataset of `experiment`, resolving relative paths against `base_directory`."""
        dataset, warnings = self._load_filtered_dataset(experiment, base_directory)
        scenario, seeds = experiment.scenario.resolve_defaults(dataset), experiment.seeds
        warnings = warnings + scenario.list_warnings(dataset, seeds.base)
        if seeds.targets > 1 and scenario.has_identical_target_draws(dataset):
            if "targets" in seeds.model_fields_set:
                warnings.append(
                    f"seeds.targets is reduced from {seeds.targets} to 1, because scenario.n_test "
                    "covers all available test rows and every target draw would be the same."
                )
            seeds = seeds.model_copy(update={"targets": 1})
        resolved = experiment.model_copy(update={"scenario": scenario, "seeds": seeds})
        return ResolvedExperiment(resolved, dataset, warnings)

    def _load_filtered_dataset(
        self, experiment: Experiment, base_directory: Path
    ) -> tuple[Dataset, list[str]]:
        key = experiment.dataset, base_directory
        if key not in self._datasets:
            self._datasets[key] = load_dataset(*key)
        scenario, output_kind = experiment.scenario, experiment.output_kind
        train_counts = experiment.model.train_counts
        filter_key = (*key, scenario.kind, output_kind, train_counts)
        if filter_key not in self._filtered_datasets:
            dataset = self._datasets[key]
            if output_kind:
                dataset = convert_to_outputs(dataset, output_kind)
            if train_counts is not None:
                counts = load_train_counts(train_counts, dataset.classes, base_directory)
                dataset = replace(dataset, train_counts=counts)
            self._filtered_datasets[filter_key] = scenario.select_usable_rows(dataset)
        return self._filtered_datasets[filter_key]
