"""Execution of configs from Python: `run_experiment` and `iter_splits`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, get_args

import joblib

from klrbench.api.results import Results, load_results
from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.devices import CPU
from klrbench.data.schema import Schema
from klrbench.errors import InputError, prefix_errors
from klrbench.experiment.config import Config, Overrides, build_config, find_config, load_config
from klrbench.experiment.datasets import DatasetLoader, ResolvedExperiment
from klrbench.experiment.runner.execute import execute_runs
from klrbench.experiment.runner.local import LocalExecutor
from klrbench.experiment.runner.pending import prepare_runs
from klrbench.models.encoding import FeatureEncoder, Scaling
from klrbench.papers.summaries import write_summary

type ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


def run_experiment(
    config: ConfigSource,
    overrides: Overrides | None = None,
    output_directory: str | os.PathLike[str] = "results",
    n_jobs: int | None = None,
) -> Results:
    """Run a config, write its run directory, and return its results.

    It writes the same files and uses the same cache as `klrbench run`.

    Parameters
    ----------
    config : str, path or dict
        A YAML file, the name of a shipped config, or a dict with a config's keys. In a dict, a
        scikit-learn classifier may be given as a `model` or an `estimator`, and a Python function
        as a `function`. Either may also be an entry of `methods` by itself, and a function an
        entry of `metrics`. A dict's relative paths are resolved against the working directory.
    overrides : dict or list of str, optional
        Overrides of the config's settings, as `{"seeds.sources": 2}` or `["seeds.sources=2"]`.
    output_directory : str or path, default="results"
        The parent of the run directory and of the cache. The run directory is named by the key
        `name`, or else after the file, or for a dict "experiment_" and a hash of its settings.
    n_jobs : int, optional
        The number of worker processes; -1 means all cores. By default, as many as the cores and
        the free memory allow. The results do not depend on it.

    Returns
    -------
    Results

    Raises
    ------
    klrbench.errors.InputError
        If the config or its dataset is invalid, or a metric's function fails.
    klrbench.errors.RunError
        If a fit or a method's function fails. Completed fits are cached.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import klrbench
    >>> config = {
    ...     "dataset": "digits",
    ...     "scenario": {"kind": "long_tail", "n_source": 200, "n_test": 100},
    ...     "seeds": {"sources": 2, "targets": 1},
    ...     "methods": [{"name": "naive_bayes", "model": GaussianNB(var_smoothing=0.1)}],
    ... }
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     results = klrbench.run_experiment(config, output_directory=directory, n_jobs=1)
    ...     results.repeats["method"].tolist()
    ['naive_bayes', 'naive_bayes']
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")
    if n_jobs is not None and n_jobs < 0:
        n_jobs = max(1, joblib.cpu_count() + 1 + n_jobs)
    executor = LocalExecutor(CPU, None if n_jobs is None else int(n_jobs))
    pending_runs = prepare_runs([_read_config(config, overrides)], Path(output_directory), executor)
    return load_results(*execute_runs(pending_runs, executor, write_summary))


@dataclass(frozen=True, eq=False)
class Split:
    """The samples of one repeat, as yielded by `iter_splits`.

    A feature matrix holds the dataset's unscaled values, with NaN for a missing value and integer
    codes for a categorical column. Labels are indices into `classes`. An array that the scenario
    does not have is None, and so are the labels of a dataset that has only candidate sets.

    Attributes
    ----------
    point, source, target : int
        The indices of the sweep point, source draw and target draw, as in `repeats.csv`.
    sweep_values : dict
        The value of each swept key.
    classes : tuple of str
        The class names.
    seed : int
        The value that a run assigns to an estimator's unset `random_state` on this source draw.
    X_source, y_source, X_test, y_test : ndarray
        The training and test samples.
    source_rows, test_rows : ndarray
        The 0-based index of each of their rows in its file, as in `predictions.parquet`.
    X_unlabelled : ndarray or None
        The unlabelled target rows, in the label-shift scenario.
    X_auxiliary, y_auxiliary : ndarray or None
        The auxiliary sample, in the transfer scenario.
    transition : ndarray or None
        The transition matrix of the complementary labels, if the scenario knows it.
    candidates_source, candidates_test : ndarray or None
        The (rows, classes) masks of the classes not ruled out, in the complementary scenario.
    """

    point: int
    source: int
    target: int
    sweep_values: dict[str, Any]
    classes: tuple[str, ...] = field(repr=False)
    seed: int = field(repr=False)
    X_source: FloatArray = field(repr=False)
    y_source: IntArray | None = field(repr=False)
    X_test: FloatArray = field(repr=False)
    y_test: IntArray | None = field(repr=False)
    source_rows: IntArray = field(repr=False)
    test_rows: IntArray = field(repr=False)
    X_unlabelled: FloatArray | None = field(repr=False)
    X_auxiliary: FloatArray | None = field(repr=False)
    y_auxiliary: IntArray | None = field(repr=False)
    candidates_source: BoolArray | None = field(repr=False)
    candidates_test: BoolArray | None = field(repr=False)
    transition: FloatArray | None = field(repr=False)
    _schema: Schema = field(repr=False)

    def encode_features(self, X: FloatArray, scaling: Scaling = "standard") -> FloatArray:
        """Return `X` encoded as for a user's estimator whose `model.scaling` is `scaling`.

        Missing values are imputed, categories are one-hot encoded and columns are scaled, all
        with the statistics of `X_source`.
        """
        if scaling not in (choices := get_args(Scaling)):
            raise InputError(f"scaling must be one of {', '.join(choices)}, got {scaling!r}")
        encoder = FeatureEncoder.from_training_data(
            self.X_source, self._schema, scaling, centre=False
        )
        return encoder(X)


def iter_splits(config: ConfigSource, overrides: Overrides | None = None) -> Iterator[Split]:
    """Yield the samples of each repeat of a config, without fitting anything.

    They are the rows that `run_experiment` uses, in the order of `repeats.csv`. All target draws
    of one source draw have the same source sample.

    Parameters
    ----------
    config : str, path or dict
        As for `run_experiment`.
    overrides : dict or list of str, optional
        As for `run_experiment`.

    Yields
    ------
    Split

    Examples
    --------
    >>> import klrbench
    >>> scenario = {"kind": "label_shift", "n_source": 200, "n_unlabelled": 50, "n_test": 100}
    >>> split = next(klrbench.iter_splits({"dataset": "digits", "scenario": scenario}))
    >>> split.X_source.shape, split.X_unlabelled.shape, split.y_test.shape
    ((200, 64), (50, 64), (100,))
    """
    validated, loader = _read_config(config, overrides), DatasetLoader()
    for point_index, point in enumerate(validated.points):
        with prefix_errors(validated.name):
            resolved = loader.resolve_experiment(point.experiment, validated.base_directory)
        yield from _iter_point_splits(point_index, point.values, resolved)


def _iter_point_splits(
    point_index: int, sweep_values: dict[str, Any], resolved: ResolvedExperiment
) -> Iterator[Split]:
    dataset, file_rows = resolved.dataset, resolved.dataset.get_file_rows()
    scenario, seeds = resolved.experiment.scenario, resolved.experiment.seeds
    has_auxiliary_set = scenario.adaptation_size_key and not scenario.adapts_on_target
    sampler = scenario.make_sampler(dataset, seeds.base)
    for source_index in range(seeds.sources):
        source = sampler.draw_source(source_index)
        for target_index in range(seeds.targets):
            target = sampler.draw_target(source, source_index, target_index)
            adaptation_rows = target.adaptation_rows
            yield Split(
                point=point_index,
                source=source_index,
                target=target_index,
                sweep_values=dict(sweep_values),
                classes=dataset.classes,
                seed=source.seed,
                X_source=dataset.X[source.rows],
                y_source=dataset.labels[source.rows] if dataset.has_labels else None,
                X_test=dataset.X[target.test_rows],
                y_test=dataset.labels[target.test_rows] if dataset.has_labels else None,
                source_rows=file_rows[source.rows],
                test_rows=file_rows[target.test_rows],
                X_unlabelled=dataset.X[adaptation_rows] if scenario.adapts_on_target else None,
                X_auxiliary=dataset.X[adaptation_rows] if has_auxiliary_set else None,
                y_auxiliary=dataset.labels[adaptation_rows] if has_auxiliary_set else None,
                candidates_source=None if source.candidates is None else source.candidates.copy(),
                candidates_test=target.candidates,
                transition=source.transition,
                _schema=dataset.schema,
            )


def _read_config(config: ConfigSource, overrides: Overrides | None) -> Config:
    overrides = [overrides] if isinstance(overrides, str) else overrides or ()
    if isinstance(config, Mapping):
        return build_config(config, overrides)
    if not isinstance(config, str | os.PathLike):
        raise InputError(
            f"config must be a path, a shipped config's name or a dict, got {type(config).__name__}"
        )
    return load_config(find_config(os.fspath(config)), overrides)
