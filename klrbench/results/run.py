"""The stored results of one sweep point, which are the input of tables and charts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.results.metrics import METRICS, TIMING_METRICS, Metric
from klrbench.results.row_scores import RowScores

CsvRows = list[dict[str, str]]

# Two repeats of a method are identical if these metrics agree to the relative tolerance, which
# allows for the rounding and solver errors that a different row order causes.
FINGERPRINT_METRICS = ("accuracy", "cross_entropy", "balanced_accuracy", "macro_f1")
IDENTICAL_REPEAT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Run:
    """One experiment. The directory of a sweep holds one per sweep point.

    Attributes
    ----------
    title, checksum, shape, caveat
        Describe the dataset; `shape` is (rows, features, classes).
    reference, oracles
        The method that the others are compared with, and the methods that use ground truth.
    learners
        Each learner's `title`, and the `searches` that it ran.
    draw_counts
        The number of complete source draws, and of target draws in each.
    scores
        An array of shape `draw_counts` for each (method, metric), with NaN where undefined.
    row_scores
        The per-row scores for each (method, metric), if the dataset has a test file.
    published, published_note
        If the run follows a paper's protocol: the published mean and standard deviation of each
        method's accuracy, and a note on how the implementation deviates from the paper.
    model_variant
        The swept settings that distinguish its `model` block from others with the same title.
    """

    name: str
    directory: Path
    point_index: int
    sweep_values: dict[str, Any]
    config: dict[str, Any]
    manifest: dict[str, Any]
    title: str
    checksum: str
    shape: tuple[int, ...]
    caveat: str | None
    notes: list[str]
    methods: list[str]
    reference: str
    oracles: list[str]
    uncalibrated_methods: list[str]
    learner_by_method: dict[str, str]
    learners: dict[str, dict[str, Any]]
    draw_counts: tuple[int, int]
    repeats: CsvRows
    scores: dict[tuple[str, str], FloatArray]
    row_scores: RowScores
    published: dict[str, tuple[float, float]] = field(default_factory=dict)
    published_note: str = ""
    model_variant: str = ""

    @property
    def label(self) -> str:
        """The name, followed by the sweep values."""
        values = ", ".join(self.format_sweep_value(key) for key in self.sweep_values)
        return f"{self.name} ({values})" if values else self.name

    def format_sweep_value(self, key: str) -> str:
        """Return display text for the value of the swept `key`."""
        if key == "dataset":
            return self.dataset_name.removeprefix("synthetic, ")
        if key == "model":
            return self.get_display_name(self.model_title)
        key_name = self.get_display_name(key, default=key.split(".")[-1])
        return f"{key_name} = {self.get_display_name(format_value(self.sweep_values[key]))}"

    def get_display_name(self, *names: str, default: str | None = None) -> str:
        """Return the first entry of the config's `display_names` that matches one of `names`.

        Without a match, return `default`, or else the first of `names`.
        """
        display_names = self.config.get("display_names") or {}
        matches = (display_names[name] for name in names if name in display_names)
        return str(next(matches, default or names[0]))

    @property
    def dataset_name(self) -> str:
        """The display name of the dataset, looked up by its title, name or file name."""
        dataset = self.config["dataset"]
        file_name = PurePath(dataset.get("path") or "").name
        return self.get_display_name(self.title, dataset.get("name") or "", file_name)

    @property
    def kind(self) -> str:
        """The scenario's `kind`, such as "long_tail"."""
        return str(self.config["scenario"]["kind"])

    @property
    def scenario(self) -> str:
        """The scenario's `kind` as display text, such as "long tail"."""
        return self.kind.replace("_", " ")

    @cached_property
    def _methods_with_default_model(self) -> list[str]:
        """The methods that use the config's top-level `model` block."""
        specs = [spec for spec in self.config["methods"] if isinstance(spec, dict)]
        overriding = {spec["name"] for spec in specs if spec.get("model")}
        return [method for method in self.methods if method not in overriding]

    @property
    def model_title(self) -> str:
        """The name of the config's top-level model, or "" if no method uses it."""
        return "".join(map(self.get_model_name, self._methods_with_default_model[:1]))

    def get_model_name(self, method: str) -> str:
        """Return the title of the model of `method`, with its `model_variant`.

        The preset `tuned` is displayed as "fixed" if its search had a single trial.
        """
        learner = self.learners[self.learner_by_method[method]]
        title = str(learner["title"])
        if title == "tuned" and {search["kind"] for search in learner["searches"]} == {"fixed"}:
            title = "fixed"
        has_variant = self.model_variant and method in self._methods_with_default_model
        return f"{title} ({self.model_variant})" if has_variant else title

    @cached_property
    def centre_counts(self) -> dict[str, str]:
        """The number of Nyström centres of each method that was fitted approximately."""
        return {row["method"]: row["centres"] for row in self.repeats if row.get("centres")}

    @cached_property
    def models(self) -> dict[str, str]:
        """Display text for each method's model."""
        suffixes = {name: f" on {count} centres" for name, count in self.centre_counts.items()}
        return {name: self.get_model_name(name) + suffixes.get(name, "") for name in self.methods}

    @cached_property
    def pairing_key(self) -> tuple[object, ...]:
        """A value that is equal for two runs exactly when their repeats sampled the same rows."""
        digests = {
            (int(row["source"]), int(row["target"])): row["rows_digest"] for row in self.repeats
        }
        return self.checksum, *sorted(digests.items())

    @cached_property
    def has_fixed_test_rows(self) -> bool:
        """Whether the repeats are known to share their test rows, so that they are dependent.

        A run without `row_scores` counts if it has a test file and its source draws give the same
        model: saved outputs, or every row of the training file once. Complementary runs generate
        new labels for each source draw, so they do not.
        """
        if self.row_scores:
            return True
        if not self.config["dataset"].get("test") or self.kind == "complementary":
            return False
        sizes = (
            self.config["scenario"].get(key) or 0 for key in ("n_source", "n_test", "n_unlabelled")
        )
        has_duplicates = any(float(row["repeated_source_share"] or 0) for row in self.repeats)
        uses_all_rows = sum(sizes) == self.shape[0] and not has_duplicates
        return uses_all_rows or bool(self.config["model"].get("outputs"))

    def get_distinct_scores(self, method: str, metric: str) -> FloatArray:
        """Return `scores[method, metric]`, with length 1 on each axis of identical repeats."""
        fingerprint = () if metric in TIMING_METRICS else FINGERPRINT_METRICS
        names = [name for name in (metric, *fingerprint) if (method, name) in self.scores]
        stacked = np.array([self.scores[method, name] for name in names])
        for axis in (2, 1):
            means = stacked.mean(axis=axis, keepdims=True)
            if np.allclose(stacked, means, IDENTICAL_REPEAT_TOLERANCE, 0, equal_nan=True):
                stacked = means
        return stacked[0]

    @property
    def unconverged_draw_count(self) -> int:
        return len({row["source"] for row in self.repeats if row["converged"] != "True"})

    @property
    def incomplete_reasons(self) -> list[str]:
        """One sentence per failed method, and one if source draws are missing."""
        reasons = [
            f"The method {name} failed and is excluded: {cause}."
            for name, cause in self.manifest.get("failed_methods", {}).items()
        ]
        if (count := self.draw_counts[0]) < (planned_count := self.config["seeds"]["sources"]):
            reasons.append(f"Only {count} of {planned_count} source draws are complete.")
        return reasons


def list_config_metrics(config: dict[str, Any]) -> dict[str, Metric]:
    """Return every metric that a run of the resolved `config` can store, by name."""
    user_metrics = {
        spec["name"]: Metric.from_function(spec["name"], None, spec.get("better", "higher"))
        for spec in config.get("metrics", ())
    }
    return METRICS | user_metrics | TIMING_METRICS


def list_available_metrics(runs: Sequence[Run]) -> dict[str, Metric]:
    """Return the metrics for which at least one of `runs` has scores, by name."""
    stored_names = {name for run in runs for _, name in run.scores}
    return {
        name: metric
        for run in runs
        for name, metric in list_config_metrics(run.config).items()
        if name in stored_names
    }


def format_value(value: Any) -> str:
    """Return a swept config value as it appears in tables and CSV files."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def flatten_config(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return every block and value of `config`, keyed by its dotted path."""
    flat = {}
    for key, value in config.items():
        flat[prefix + key] = value
        if isinstance(value, dict):
            flat |= flatten_config(value, f"{prefix}{key}.")
    return flat
