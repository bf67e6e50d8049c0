"""Comparison of each cell of Table 1 with its published value, and analysis of the differences."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np

from klrbench.data.sources.catalogue import CATALOGUE
from klrbench.errors import format_list
from klrbench.papers.published import (
    PAPER_DRAW_COUNT,
    TABLE_1,
    PublishedRow,
    compute_tolerance,
    find_published_row,
)
from klrbench.report.charts import IntervalChart, IntervalSeries
from klrbench.report.comparison import MethodResult, compare_methods
from klrbench.report.statistics import IntervalEstimate, ScoreSummary
from klrbench.results.metrics import MEDIUM_SHOT_RANGE, METRICS
from klrbench.results.run import Run

# The variants of a row's config have these suffixes on their names.
MANY_DRAWS_SUFFIX, SPARSE_SUFFIX = "_100_draws", "_sparse"
PRESET_SUFFIXES = {"tuned": "_tuned", "blend": "_blend"}
PUBLISHED_METHODS = ("baseline", "ccp")

# Runs by the name of their config.
RunsByName = dict[str, Run]


def get_method_result(run: Run, method: str, metric: str = "accuracy") -> MethodResult:
    """Return the result of `method` in `run`, with its gain over the run's reference."""
    results = compare_methods([run], METRICS[metric])
    return next(result for result in results if result.method == method)


def select_run_with_most_draws(runs: RunsByName, row: PublishedRow) -> Run | None:
    """Return the run with the most source draws among those that follow the protocol of `row`."""
    names = (row.config_name, row.config_name + MANY_DRAWS_SUFFIX)
    matching = [runs[name] for name in names if name in runs]
    matching = [run for run in matching if find_published_row(run) == row]
    return max(matching, key=lambda run: run.draw_counts[0], default=None)


@dataclass(frozen=True)
class CellComparison:
    """The measured and the published accuracy of one cell, and the tolerance on their means."""

    measured: ScoreSummary
    published: ScoreSummary
    tolerance: float

    @classmethod
    def from_run(cls, run: Run, method: str, row: PublishedRow) -> Self:
        measured = ScoreSummary.from_scores(get_method_result(run, method).scores)
        published = ScoreSummary(*row.accuracies[method])
        return cls(measured, published, compute_tolerance(measured, run.draw_counts[0], published))

    @property
    def is_within_tolerance(self) -> bool:
        return abs(self.measured.mean - self.published.mean) <= self.tolerance


def summarize_agreement(runs: RunsByName) -> list[str]:
    """Return paragraphs on the overall result, each differing cell and each missing dataset."""
    run_by_row = {row: run for row in TABLE_1 if (run := select_run_with_most_draws(runs, row))}
    cells = [
        (run, method, row)
        for row, run in run_by_row.items()
        for method in PUBLISHED_METHODS
        if method in run.methods
    ]
    differing = [cell for cell in cells if not CellComparison.from_run(*cell).is_within_tolerance]
    paragraphs = ["No cell of Table 1 was run."]
    if cells:
        draw_counts = sorted({run.draw_counts[0] for run in run_by_row.values()})
        paragraphs = [
            f"Table 1: {len(cells) - len(differing)} of the {len(cells)} cells that were run agree "
            f"with the paper and {len(differing)} differ, based on "
            f"{' or '.join(map(str, draw_counts))} source draws. {_summarize_gains(run_by_row)}"
        ]
        if draw_counts[0] < PAPER_DRAW_COUNT:
            paragraphs[0] += (
                f" These comparisons are unreliable with fewer than the paper's {PAPER_DRAW_COUNT} "
                "source draws."
            )
    paragraphs += [_explain_difference(runs, *cell) for cell in differing]
    missing_scenarios = defaultdict(list)
    for row in TABLE_1:
        if row not in run_by_row:
            missing_scenarios[row.dataset].append(row.kind.replace("_", " "))
    for name, scenarios in missing_scenarios.items():
        paragraphs.append(f"{CATALOGUE[name].title} was not run ({', '.join(scenarios)}).")
    return paragraphs


def _summarize_gains(run_by_row: dict[PublishedRow, Run]) -> str:
    titles_by_status = defaultdict(list)
    for row, run in run_by_row.items():
        if "ccp" in run.methods and (gain := get_method_result(run, "ccp").gain):
            titles_by_status[gain.verdict].append(row.title)
    row_count = sum(map(len, titles_by_status.values()))
    confirmed_count = len(titles_by_status.pop("confirmed", []))
    exceptions = "".join(
        f"; it is {status} in {format_list(titles)}" for status, titles in titles_by_status.items()
    )
    return (
        "The gain of conditional class probability reweighting (ccp) over the baseline is "
        f"confirmed in {confirmed_count} of {row_count} rows{exceptions}."
    )


def _explain_difference(runs: RunsByName, run: Run, method: str, row: PublishedRow) -> str:
    """Return the results that may explain why `method` in `run` differs from `row`'s value."""
    comparison = CellComparison.from_run(run, method, row)
    measured, published = comparison.measured.mean, comparison.published.mean
    sentences = [
        f"{row.title}, {method} differs: {measured:.2f} against the published {published:.2f}."
    ]
    if measured > published:
        return (
            f"{sentences[0]} The measured value is higher, and the tolerance is only "
            f"{comparison.tolerance:.2f}."
        )
    if method == "ccp" and "oracle" in run.methods:
        oracle_mean = ScoreSummary.from_scores(get_method_result(run, "oracle").scores).mean
        if measured <= oracle_mean < published - comparison.tolerance:
            sentences.append(f"Even the true weights give only {oracle_mean:.2f}.")
    sparse_run = runs.get(row.config_name + SPARSE_SUFFIX)
    if sparse_run and method in sparse_run.methods:
        sparse_mean = CellComparison.from_run(sparse_run, method, row).measured.mean
        sentences.append(f"A sparser target prior, Dirichlet(0.1), gives {sparse_mean:.2f}.")
    if (few_shot_scores := run.scores.get((method, "few_accuracy"))) is not None:
        scores = 100 * run.scores[method, "accuracy"][np.isnan(few_shot_scores).all(axis=1)]
        if len(scores):
            sentences.append(
                f"The {len(scores)} source draws in which every class has at least "
                f"{MEDIUM_SHOT_RANGE[0]} rows give {scores.mean():.2f}."
            )
    return " ".join(sentences)


def build_comparison_chart(runs: RunsByName) -> IntervalChart:
    """Return the published accuracy of ccp beside that of each preset that was run."""
    rows = [row for row in TABLE_1 if select_run_with_most_draws(runs, row)]

    def estimate_interval(run: Run | None) -> tuple[float, float, float]:
        if run is None or "ccp" not in run.methods:
            return np.nan, np.nan, np.nan
        estimate = IntervalEstimate.from_scores(get_method_result(run, "ccp").scores)
        return estimate.mean, estimate.low, min(estimate.high, 100)

    intervals = {
        "published": [row.compute_interval("ccp") for row in rows],
        "paper preset": [estimate_interval(select_run_with_most_draws(runs, row)) for row in rows],
    }
    if any(blend_runs := [runs.get(row.config_name + PRESET_SUFFIXES["blend"]) for row in rows]):
        intervals["default preset"] = [*map(estimate_interval, blend_runs)]
    # Colors from the end of the palette, since these series are not methods.
    series = [IntervalSeries(*item, -1 - index) for index, item in enumerate(intervals.items())]
    title = (
        "Table 1: class probability reweighting (ccp)\nmeans with 95% intervals over source draws"
    )
    return IntervalChart(title, "accuracy (%)", [row.title for row in rows], series)
