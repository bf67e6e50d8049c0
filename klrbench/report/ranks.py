"""Comparison of methods across datasets by their ranks (Demšar, 2006)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from klrbench.compute.arrays import FloatArray
from klrbench.errors import InputError, format_list
from klrbench.report.charts import RankChart
from klrbench.report.comparison import (
    SIGNIFICANCE_LEVEL,
    MethodResult,
    compare_methods,
    matches_method_spec,
)
from klrbench.report.notes import describe_methods
from klrbench.report.render import Table, TableCell
from klrbench.report.statistics import ScoreSummary, adjust_holm
from klrbench.results.metrics import Metric
from klrbench.results.run import Run, format_value

# Sample sizes depend on the dataset, so they distinguish settings only when they are swept.
SAMPLE_SIZE_KEYS = ("n_source", "n_test", "n_unlabelled", "n_auxiliary")
# Means that agree to this many decimal places have equal ranks.
TIE_DECIMALS = 10


@dataclass(frozen=True)
class Ranking:
    """The ranks of the `competitors` in one scenario `setting`.

    `means` has shape (datasets, competitors), and `reference_index` is the competitor that the
    others are compared with. `display_names` maps competitors to their labels.
    """

    setting: str
    metric: Metric
    datasets: list[str]
    competitors: list[str]
    means: FloatArray
    reference_index: int
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    display_names: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def labels(self) -> list[str]:
        return [self.display_names.get(name, name) for name in self.competitors]

    @cached_property
    def signed_means(self) -> FloatArray:
        """The rounded means, multiplied by `metric.sign` so that higher is better."""
        return self.metric.sign * self.means.round(TIE_DECIMALS)

    @cached_property
    def ranks(self) -> FloatArray:
        """The rank on each dataset, where 1 is the best and ties get their average rank."""
        from scipy.stats import rankdata

        return rankdata(-self.signed_means, axis=1)

    @cached_property
    def friedman_p(self) -> float:
        """The p-value of Friedman's test, by the tie-corrected chi-squared approximation."""
        from scipy.special import chdtrc

        centred, degrees_of_freedom = self.ranks - self.ranks.mean(), len(self.competitors) - 1
        ratio = (centred.sum(axis=0) ** 2).sum() / ((centred**2).sum() or 1)
        return float(chdtrc(degrees_of_freedom, degrees_of_freedom * ratio))

    @cached_property
    def wilcoxon_p(self) -> FloatArray:
        """The p-value of Wilcoxon's signed-rank test for each pair of competitors."""
        from scipy.stats import wilcoxon

        p_values = np.ones((len(self.competitors),) * 2)
        for i, j in combinations(range(len(self.competitors)), 2):
            differences = (self.signed_means[:, i] - self.signed_means[:, j]).round(TIE_DECIMALS)
            if differences.any():
                p_values[i, j] = p_values[j, i] = wilcoxon(differences).pvalue
        return p_values

    @cached_property
    def holm_p(self) -> FloatArray:
        """`wilcoxon_p`, Holm-corrected for all pairs (Benavoli, Corani and Mangili, 2016)."""
        p_values, pairs = self.wilcoxon_p.copy(), np.triu_indices(len(self.competitors), 1)
        p_values[pairs] = p_values[pairs[::-1]] = adjust_holm(p_values[pairs].tolist())
        return p_values

    @property
    def sorted_indices(self) -> list[int]:
        """The indices of the competitors, from the best mean rank to the worst."""
        return np.argsort(self.ranks.mean(axis=0), kind="stable").tolist()

    def build_chart(self) -> RankChart:
        """Return the critical-difference diagram."""
        order, bars = self.sorted_indices, list[tuple[int, int]]()
        is_similar = self.holm_p[np.ix_(order, order)] >= SIGNIFICANCE_LEVEL
        for first in range(len(order)):
            ends = range(first + 1, len(order) + 1)
            last = max(end for end in ends if is_similar[first:end, first:end].all()) - 1
            if last > max(first, bars[-1][1] if bars else 0):
                bars.append((first, last))
        heading = self.metric.heading.removesuffix(" (%)")
        title = f"{self.setting}\nmean rank by {heading}, {len(self.datasets)} datasets"
        mean_ranks = self.ranks.mean(axis=0)[order].tolist()
        return RankChart(title, [self.labels[index] for index in order], mean_ranks, bars)

    def build_rank_table(self, precision: int | None = None) -> Table:
        """Return each competitor's mean and mean rank, and its tests against the reference."""
        metric, mean_ranks = self.metric, self.ranks.mean(axis=0)
        decimals, rows = metric.decimals if precision is None else precision, []
        for index in self.sorted_indices:
            mean, rank = self.means[:, index].mean(), mean_ranks[index]
            is_best = bool(round(rank, 2) == round(mean_ranks.min(), 2))
            row = {
                "method": TableCell(self.labels[index], {"method": self.competitors[index]}),
                f"mean {metric.heading}": TableCell(f"{mean:.{decimals}f}", {"mean": mean}),
                "mean rank": TableCell(f"{rank:.2f}", {"mean_rank": rank}, is_best),
            }
            is_reference = index == self.reference_index
            rows.append(row if is_reference else row | self._compare_with_reference(index))
        caption = [
            f"Friedman's test over {len(self.datasets)} datasets: p = {self.friedman_p:.3g}.",
            f"Wins, ties, losses and p (Wilcoxon's signed-rank test, Holm-corrected for all pairs) "
            f"are against {self.labels[self.reference_index]}.",
        ]
        return Table(
            f"Ranks by {metric.heading}: {self.setting}",
            rows,
            [f"The datasets are {format_list(self.datasets)}.", *self.notes],
            {"metric": metric.name, "setting": self.setting, "friedman_p": self.friedman_p},
            caption=caption,
            bold_meaning="best mean rank",
            warnings=self.warnings,
        )

    def _compare_with_reference(self, index: int) -> dict[str, TableCell]:
        signs = np.sign(self.signed_means[:, index] - self.signed_means[:, self.reference_index])
        cells = {}
        for name, sign in {"wins": 1, "ties": 0, "losses": -1}.items():
            count = np.count_nonzero(signs == sign)
            cells[name] = TableCell(str(count), {name: count})
        raw_p, holm_p = (p[index, self.reference_index] for p in (self.wilcoxon_p, self.holm_p))
        return cells | {"p": TableCell(f"{holm_p:.4f}", {"p_wilcoxon": raw_p, "p_holm": holm_p})}

    def build_means_table(self, precision: int | None = None) -> Table:
        """Return the mean of each competitor on each dataset."""
        decimals, rows = self.metric.decimals if precision is None else precision, []
        headers = {str(index): (label,) for index, label in enumerate(self.labels)}
        for dataset, means in zip(self.datasets, self.means, strict=True):
            texts = [f"{mean:.{decimals}f}" for mean in means]
            best_text = texts[np.argmax(self.metric.sign * means)]
            cells = [TableCell(text, {}, text == best_text) for text in texts]
            rows.append(
                {"dataset": TableCell(dataset, {})} | dict(zip(headers, cells, strict=True))
            )
        title = f"Mean {self.metric.heading}: {self.setting}"
        return Table(title, rows, [], {}, bold_meaning="best", headers=headers)


def compute_rankings(
    runs: Sequence[Run], metric: Metric, against: str | None = None
) -> list[Ranking]:
    """Return one ranking of the non-oracle methods for each setting of the scenario."""
    if metric.better is None:
        raise InputError(
            f"--ranks requires a metric to maximise or minimise, got --metric {metric.name}"
        )
    results_by_setting = defaultdict(list)
    for result in compare_methods(runs, metric):
        if result.method not in result.run.oracles:
            results_by_setting[tuple(_get_setting(result.run).items())].append(result)
    common_items = set.intersection(*map(set, results_by_setting)) if results_by_setting else set()
    rankings = []
    for setting, results in results_by_setting.items():
        parts = [f"{key} = {text}" for key, text in setting[1:] if (key, text) not in common_items]
        label = ", ".join([results[0].run.scenario, *parts])
        rankings.append(_build_ranking(label, results, against))
    return rankings


def _get_setting(run: Run) -> dict[str, str]:
    """Return the values that must be equal for runs to be ranked together, "kind" first."""
    scenario = {
        key: value
        for key, value in run.config["scenario"].items()
        if key not in SAMPLE_SIZE_KEYS and value is not None
    }
    ignored_blocks = ("dataset", "model", "methods", "scenario")
    swept = {
        key.split(".")[-1]: value
        for key, value in run.sweep_values.items()
        if key.split(".")[0] not in ignored_blocks or key.split(".")[-1] in SAMPLE_SIZE_KEYS
    }
    return {
        key: format_value(value).removesuffix(".0")
        for key, value in ({"kind": run.kind} | scenario | swept).items()
    }


def _describe_model(result: MethodResult) -> str:
    run = result.run
    swept = [run.format_sweep_value(key) for key in run.sweep_values if key.startswith("model.")]
    return ", ".join([run.get_model_name(result.method), *swept])


def _make_unique_names(results: Sequence[MethodResult]) -> list[str]:
    """Return the method names, extended by the model and then the run where they are ambiguous."""
    names = [result.method for result in results]
    for suffixes in (map(_describe_model, results), [result.run.name for result in results]):
        keys = [(result.run.checksum, name) for result, name in zip(results, names, strict=True)]
        ambiguous = {name for checksum, name in keys if keys.count((checksum, name)) > 1}
        names = [
            f"{name}, {suffix}" if name in ambiguous else name
            for name, suffix in zip(names, suffixes, strict=True)
        ]
    return names


def _build_ranking(setting: str, results: list[MethodResult], against: str | None) -> Ranking:
    names, runs = _make_unique_names(results), [result.run for result in results]
    competitors, reference = list(dict.fromkeys(names)), against or runs[0].reference
    titles = {run.checksum: run.dataset_name for run in runs}
    means_by_dataset = defaultdict[str, dict[str, float]](dict)
    display_names, reference_names = {}, []
    for name, result in zip(names, results, strict=True):
        means = means_by_dataset[result.run.checksum]
        if name in means:
            raise InputError(f"--ranks: {name} has two results on {result.run.title} in {setting}")
        means[name] = ScoreSummary.from_scores(result.scores).mean
        display_names[name] = result.get_key_label("method") + name.removeprefix(result.method)
        if name == reference or matches_method_spec(result.run, result.method, reference):
            reference_names.append(name)
    complete = [key for key in titles if len(means_by_dataset[key]) == len(competitors)]
    if len(complete) < 2 or len(competitors) < 2:
        raise InputError(
            f"--ranks needs two or more methods that all ran on two or more datasets; {setting} "
            f"has {format_list(competitors)} on {len(complete)}. Sweep over dataset, or name more "
            "runs"
        )
    if against and not reference_names:
        raise InputError(
            f"--against: {setting} has no {against!r}; choose from {format_list(competitors)}"
        )
    warnings = list(dict.fromkeys(run.caveat for run in runs if run.caveat))
    if excluded := [title for key, title in titles.items() if key not in complete]:
        warnings.append(
            f"These datasets are excluded, because some methods have no result on them: "
            f"{format_list(excluded)}."
        )
    definitions = [text for name, text in describe_methods(runs).items() if name != "oracle"]
    return Ranking(
        setting,
        results[0].metric,
        [titles[key] for key in complete],
        competitors,
        np.array([[means_by_dataset[key][name] for name in competitors] for key in complete]),
        competitors.index(reference_names[0]) if reference_names else 0,
        warnings,
        [" ".join(definitions)],
        display_names,
    )
