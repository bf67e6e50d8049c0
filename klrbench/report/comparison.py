"""Paired comparison of methods: the best method per setting, and gains over a reference method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.errors import InputError, suggest_match
from klrbench.report.statistics import IntervalEstimate, ScoreSummary, adjust_holm
from klrbench.results.metrics import Metric
from klrbench.results.reading import read_rows, unescape_text
from klrbench.results.run import CsvRows, Run, flatten_config, format_value

SIGNIFICANCE_LEVEL = 0.05
# The keys of `--rows` and `--columns` that are not config paths.
NAMED_KEYS = ("run", "dataset", "scenario", "model", "method", "metric", "class")


@dataclass(eq=False)
class MethodResult:
    """The scores of one method of one run on one metric, optionally for a single class.

    `scores` are in display units, with identical repeats counted once. A positive `gain` is an
    improvement over the reference method.
    """

    run: Run
    method: str
    metric: Metric
    scores: FloatArray
    decimals: int
    class_name: str | None = None
    gain: IntervalEstimate | None = None
    p_holm: float = np.nan
    is_best: bool = False

    @property
    def significance_mark(self) -> str:
        if self.gain is None or not self.p_holm < SIGNIFICANCE_LEVEL:
            return ""
        return "†" if self.gain.mean > 0 else "‡"

    def get_key_value(self, key: str) -> str:
        """Return the value of `key`, which is one of `NAMED_KEYS` or a dotted config path."""
        run = self.run
        named_values = {
            "run": run.name,
            "dataset": run.title,
            "scenario": run.scenario,
            "model": run.models[self.method],
            "method": self.method,
            "metric": self.metric.name,
            "class": self.class_name or "",
        }
        if key in named_values:
            return named_values[key]
        settings = run.sweep_values if key in run.sweep_values else flatten_config(run.config)
        return format_value(settings.get(key, ""))

    def get_key_label(self, key: str) -> str:
        """Return the display name of the value of `key`."""
        if key == "dataset":
            return self.run.dataset_name
        default = self.metric.heading if key == "metric" else None
        return self.run.get_display_name(self.get_key_value(key), default=default)


def resolve_key(name: str, runs: Sequence[Run]) -> str:
    """Return the full key for `name`, which may be the unique last part of a config path."""
    paths = list(
        dict.fromkeys(
            key for run in runs for key in [*run.sweep_values, *flatten_config(run.config)]
        )
    )
    if name in (*NAMED_KEYS, *paths):
        return name
    if len(matches := [path for path in paths if path.endswith(f".{name}")]) == 1:
        return matches[0]
    hint = suggest_match(name, [*NAMED_KEYS, *paths])
    raise InputError(f"--rows or --columns: unknown key {name!r}; {hint}")


def matches_method_spec(run: Run, method: str, spec: str) -> bool:
    """Return whether `spec`, of the form METHOD or RUN:METHOD, names `method` of `run`."""
    return spec in (method, f"{run.name}:{method}")


def compare_methods(
    runs: Sequence[Run],
    metric: Metric,
    against: str | None = None,
    precision: int | None = None,
    *,
    by_class: bool = False,
) -> list[MethodResult]:
    """Return a result per method that has `metric`, with its gain, p-value and `is_best`.

    `against` is the reference, as METHOD or RUN:METHOD; it defaults to each run's own. Means that
    are equal to `precision` decimal places are tied. With `by_class`, there is one result for the
    accuracy on each class.
    """
    decimals = metric.decimals if precision is None else precision
    results = [
        MethodResult(run, method, metric, metric.display_scale * scores, decimals, class_name)
        for run, method, class_name, scores in (
            _iter_class_scores(runs) if by_class else _iter_scores(runs, metric.name)
        )
    ]
    if metric.better is None:
        return results
    results_by_class = defaultdict(list)
    for result in results:
        results_by_class[result.class_name].append(result)
    for class_results in results_by_class.values():
        _set_gains(class_results, against)
        _mark_best_results(class_results)
    p_values = [result.gain.p_value if result.gain else np.nan for result in results]
    for result, p_value in zip(results, adjust_holm(p_values), strict=True):
        result.p_holm = p_value
    return results


type _ScoreRecord = tuple[Run, str, str | None, FloatArray]


def _iter_scores(runs: Sequence[Run], metric: str) -> Iterator[_ScoreRecord]:
    for run in runs:
        for method in run.methods:
            if (method, metric) in run.scores:
                yield run, method, None, run.get_distinct_scores(method, metric)


def _iter_class_scores(runs: Sequence[Run]) -> Iterator[_ScoreRecord]:
    """Yield the accuracy on each class in each source draw, pooled over its target draws."""
    directories = dict.fromkeys(run.directory for run in runs)
    try:
        rows_by_directory = {path: read_rows(path / "classes.csv") for path in directories}
        for run in runs:
            rows = rows_by_directory[run.directory].get(run.point_index, [])
            yield from _iter_run_class_scores(run, rows)
    except (ValueError, LookupError, EOFError, FileNotFoundError) as error:
        raise InputError(f"classes.csv is missing or corrupted: {error}") from error


def _iter_run_class_scores(run: Run, rows: CsvRows) -> Iterator[_ScoreRecord]:
    accuracies = defaultdict(list)
    for row in rows:
        test_count = int(row["test_rows"])
        accuracy = int(row["correct_rows"]) / test_count if test_count else np.nan
        accuracies[row["method"], row["class"]].append([accuracy])
    class_names = dict.fromkeys(row["class"] for row in rows)
    for method in run.methods if rows else ():
        distinct_draw_count = len(run.get_distinct_scores(method, "accuracy"))
        for name in class_names:
            scores = np.reshape(accuracies[unescape_text(method), name], (run.draw_counts[0], 1))
            yield run, method, name, scores[:distinct_draw_count]


def _set_gains(results: Sequence[MethodResult], against: str | None) -> None:
    candidates_by_spec = {
        spec: [result for result in results if matches_method_spec(result.run, result.method, spec)]
        for spec in {against or result.run.reference for result in results}
    }
    for result in results:
        candidates = candidates_by_spec[against or result.run.reference]
        reference = _find_reference(result.run, candidates, against)
        if reference and reference is not result:
            result.gain = _estimate_gain(result, reference)


def _estimate_gain(result: MethodResult, reference: MethodResult) -> IntervalEstimate:
    """Return the paired gain, tested over the test rows if all repeats share them."""
    metric = result.metric
    differences = metric.sign * (result.scores - reference.scores)
    estimate = IntervalEstimate.from_scores(differences)
    if not (metric.uses_test_rows and result.run.has_fixed_test_rows):
        return estimate
    row_scores, reference_row_scores = (
        side.run.row_scores.get((side.method, metric.name)) for side in (result, reference)
    )
    if row_scores is None or reference_row_scores is None or result.class_name is not None:
        return IntervalEstimate(estimate.mean)
    row_differences = metric.sign * metric.display_scale * (row_scores - reference_row_scores)
    return IntervalEstimate.from_row_differences(differences, row_differences)


def _find_reference(
    run: Run, candidates: Sequence[MethodResult], against: str | None
) -> MethodResult | None:
    """Return the entry of `candidates` from `run`, otherwise from a run with the same rows."""
    paired = [candidate for candidate in candidates if candidate.run is run] or [
        candidate for candidate in candidates if candidate.run.pairing_key == run.pairing_key
    ]
    if len(paired) > 1 and against:
        labels = " and ".join(candidate.run.label for candidate in paired[:2])
        raise InputError(f"--against {against} is ambiguous: it matches {labels}; use RUN:METHOD")
    if not paired and against and candidates:
        raise InputError(
            f"--against {against}: cannot pair {run.label} with {candidates[0].run.label}, because "
            "they sampled different rows; give them the same dataset, scenario and seeds"
        )
    return paired[0] if len(paired) == 1 else None


def _mark_best_results(results: Sequence[MethodResult]) -> None:
    """Set `is_best` on every non-oracle result whose displayed mean is the best of its setting."""
    competitors_by_setting = defaultdict(list)
    for result in results:
        run = result.run
        if result.method not in run.oracles and not np.isnan(result.scores).all():
            # The scenario is part of the key: the same rows may have different generated labels.
            setting = run.pairing_key, format_value(run.config["scenario"])
            competitors_by_setting[setting].append(result)
    for competitors in competitors_by_setting.values():
        means = [
            result.metric.sign
            * round(ScoreSummary.from_scores(result.scores).mean, result.decimals)
            for result in competitors
        ]
        for result, mean in zip(competitors, means, strict=True):
            result.is_best = len(competitors) > 1 and mean == max(means)
