"""Comparison of methods across datasets."""

import csv
import io
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import make_table, write_config
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import friedmanchisquare, rankdata, wilcoxon

from klrbench.report.charts import assign_method_colors
from klrbench.report.curves import build_sweep_charts
from klrbench.report.ranks import Ranking
from klrbench.results.metrics import METRICS
from klrbench.results.reading import read_runs


def make_ranking(means, metric="accuracy"):
    datasets, competitors = ([*map(str, range(size))] for size in means.shape)
    return Ranking("setting", METRICS[metric], datasets, competitors, means, 0)


@given(st.integers(0, 999), st.integers(3, 5))
def test_ranks_and_p_values_match_scipy(seed, method_count):
    rng = np.random.default_rng(seed)
    means = rng.integers(6, size=(15, method_count)) + np.arange(method_count)
    ranking = make_ranking(means.astype(float), "cross_entropy")
    np.testing.assert_array_equal(ranking.ranks, rankdata(means, axis=1))
    assert ranking.friedman_p == pytest.approx(friedmanchisquare(*means.T).pvalue)
    pairs = combinations(range(method_count), 2)
    raw_tests = sorted((wilcoxon(means[:, i], means[:, j]).pvalue, i, j) for i, j in pairs)
    expected = 0
    for index, (p_value, i, j) in enumerate(raw_tests):
        expected = min(1, max(expected, p_value * (len(raw_tests) - index)))
        assert ranking.holm_p[i, j] == ranking.holm_p[j, i] == pytest.approx(expected)


def test_rank_chart_groups_only_methods_without_significant_difference():
    means = np.random.default_rng(0).normal(size=(20, 4)) + np.array([0, 9, 0, 9])
    chart = make_ranking(means).build_chart()
    assert chart.bars == [(0, 1), (2, 3)]
    assert set(chart.names[:2]) == {"1", "3"}


def test_tied_mean_ranks_are_all_bold():
    table = make_ranking(np.array([[2.0, 1, 0], [1, 2, 0]])).build_rank_table()
    assert [row["mean rank"].is_bold for row in table.rows] == [True, True, False]


@pytest.mark.slow
def test_dataset_sweep_has_ranks_per_setting_and_diagnostics_per_dataset(cli):
    for seed in range(3):
        X, y = make_table([120] * 3, seed=seed)
        X.assign(**{"class": y}).to_csv(f"{seed}.csv", index=False)
    sweep = {
        "dataset": ["0.csv", "1.csv", "2.csv"],
        "model": [{"C": C, "gamma": 0.2, "calibrate": False} for C in (0.01, 10)],
        "scenario.imbalance_ratio": [5, 20],
    }
    config = write_config(sweep=sweep, seeds={"sources": 1}, methods=["baseline", "oracle"])
    assert cli("run", config, "--jobs=1")[0] == 0

    status, output, _ = cli("table", "results/a", "--ranks", "--format=csv", "--figure=ranks")
    rows = list(csv.DictReader(io.StringIO(output)))
    assert (status, len(rows), rows[0]["wins"]) == (0, 4, "3")
    assert [(row["setting"], row["method"], row["mean_rank"]) for row in rows[:2]] == [
        ("long tail, imbalance_ratio = 5", "baseline, fixed (C = 10)", "1"),
        ("long tail, imbalance_ratio = 5", "baseline, fixed (C = 0.01)", "2"),
    ]
    assert Path("ranks.png").exists()

    runs = read_runs(Path("results/a"))
    charts = build_sweep_charts(runs, METRICS["accuracy"], assign_method_colors(runs))
    assert [[line.color_index for line in chart.series] for chart in charts] == [[0, 1, 0, 1]] * 3

    assert cli("report", "results/a", "--out=report.html")[0] == 0
    page = Path("report.html").read_text("utf-8")
    assert page.count("mean rank by accuracy") == 2
    assert [page.count(f"{seed}.csv\nreliability diagram") for seed in range(3)] == [1, 1, 1]


def test_ranks_require_two_datasets(cli):
    status, _, message = cli("table", Path(__file__).parents[1] / "formats/version-3", "--ranks")
    assert status == 2
    assert "two or more datasets" in message
