"""Significance tests on a fixed split, where repeats are not independent."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from klrbench.report.comparison import compare_methods
from klrbench.report.render import render_tables
from klrbench.report.tables import build_summary_tables
from klrbench.results.metrics import METRICS, compute_metrics
from klrbench.results.outcome import Outcome
from klrbench.results.reading import read_runs
from klrbench.results.row_scores import compute_row_scores


@pytest.fixture(scope="module")
def stored_run():
    """A run of 5 source draws and 3 target draws, without per-row results."""
    return read_runs(Path(__file__).parents[1] / "formats" / "version-3")[0]


def make_fixed_split_run(stored_run, seed):
    """Return a run of two deterministic methods of equal true accuracy on 600 fixed test rows."""
    rng = np.random.default_rng(seed)
    labels, scores, row_scores = rng.integers(3, size=600), {}, {}
    for method in ("baseline", "ccp"):
        proba = softmax(np.eye(3)[labels] + rng.normal(size=(600, 3)), axis=1)
        outcome = Outcome(np.array([50, 30, 10]), np.ones(3) / 3, 1e-12, proba, labels=labels)
        for metric, value in compute_metrics(outcome).items():
            scores[method, metric] = np.full(stored_run.draw_counts, value)
        for metric, values in compute_row_scores(outcome, np.arange(600), np.arange(600)).items():
            row_scores[method, metric] = values
    return replace(stored_run, methods=["baseline", "ccp"], scores=scores, row_scores=row_scores)


@pytest.mark.slow
def test_false_positive_rate_on_fixed_split_matches_significance_level(stored_run):
    runs = [make_fixed_split_run(stored_run, seed) for seed in range(300)]
    for metric in ("accuracy", "cross_entropy", "balanced_accuracy", "macro_f1"):
        marks = [compare_methods([run], METRICS[metric])[1].significance_mark for run in runs]
        # The central 99% of a binomial distribution with 300 trials and probability 0.05.
        assert 6 <= sum(map(bool, marks)) <= 26, metric


def test_significance_test_is_skipped_for_identical_repeats_without_row_scores(stored_run):
    run = replace(make_fixed_split_run(stored_run, 0), row_scores={})
    markdown = render_tables(build_summary_tables([run]), "md", "short")
    assert not set("†‡±") & set(markdown)
    assert "| 1 × 1 " in markdown
    assert "the repeats are identical and no per-row results are stored" in markdown


def test_stored_fixed_split_without_row_scores_has_no_significance_mark(stored_run):
    noise = np.random.default_rng(0).normal(0, 0.001, size=(5, 1))
    scores = {("baseline", "accuracy"): np.full((5, 3), 0.9)}
    scores["ccp", "accuracy"] = scores["baseline", "accuracy"] + 0.01 + noise
    run = replace(stored_run, scores=scores)
    assert compare_methods([run], METRICS["accuracy"])[1].significance_mark == "†"
    scenario = run.config["scenario"]
    fixed_run = replace(
        run,
        config=run.config | {"dataset": {"path": "train.csv", "test": "test.csv"}},
        shape=(scenario["n_source"] + scenario["n_test"] + scenario["n_unlabelled"], 64, 10),
    )
    assert compare_methods([fixed_run], METRICS["accuracy"])[1].significance_mark == ""


def test_identical_target_draws_are_counted_once(stored_run):
    scores = {key: np.repeat(values[:, :1], 3, axis=1) for key, values in stored_run.scores.items()}
    row = build_summary_tables([replace(stored_run, scores=scores)])[0].rows[0]
    assert row["source × target draws"].text == "5 × 1"
    expected_std = 100 * scores["baseline", "accuracy"][:, 0].std(ddof=1)
    assert row["accuracy (%)"].values["std"] == pytest.approx(expected_std)
