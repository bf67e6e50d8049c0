"""The comparison with Table 1, and the stored reference results."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import read_csv

from klrbench.data import load
from klrbench.data.sources import download
from klrbench.papers.published import TABLE_1, compute_tolerance, find_published_row
from klrbench.papers.summaries import attach_published_values, read_runs_with_published_values
from klrbench.papers.table1 import build_table1
from klrbench.report.render import render_tables
from klrbench.report.statistics import ScoreSummary
from klrbench.report.tables import build_summary_tables
from klrbench.results.reading import read_runs

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "results" / "reference"


def read_run(directory):
    (run,) = read_runs(directory)
    return run


def render_summary(run):
    return render_tables(build_summary_tables([attach_published_values(run)]), "md")


def test_tolerance_is_two_standard_errors_of_the_difference():
    assert compute_tolerance(ScoreSummary(0, 6), 4, ScoreSummary(0, 160**0.5)) == pytest.approx(10)


@pytest.mark.parametrize(
    ("block", "change"),
    [
        ("model", {"C": [1.0, 10.0]}),
        ("model", {"scaling": "minmax"}),
        ("model", {"tol": 0.1}),
        ("scenario", {"n_source": 1400}),
        ("scenario", {"min_per_class": 10}),
        ("dataset", {"name": "letter"}),
        ("dataset", {"ignore": ["x"]}),
    ],
)
def test_published_value_is_shown_only_for_paper_protocol(block, change):
    run = read_run(REFERENCE_DIRECTORY / "satimage_longtail")
    assert "84.56 ± 1.32" in render_summary(run)
    modified_run = replace(run, config=run.config | {block: run.config[block] | change})
    assert find_published_row(modified_run) is None
    assert "84.56 ± 1.32" not in render_summary(modified_run)


@pytest.mark.parametrize(("offset", "expected_status"), [(0.8, "agrees"), (0.9, "differs")])
def test_cell_agrees_only_within_tolerance(offset, expected_status):
    run = read_run(REFERENCE_DIRECTORY / "satimage_longtail")
    # The measured scores are constant, so the tolerance is 2 * 1.32 / sqrt(10) = 0.83.
    scores = run.scores | {("ccp", "accuracy"): np.full((10, 10), (84.56 + offset) / 100)}
    row = build_table1({run.name: replace(run, scores=scores)})[0].rows[1]
    assert row["status"].text == expected_status
    assert row["gain status"].text == "confirmed"


def test_reference_summaries_match_their_repeats():
    directories = [path.parent for path in REFERENCE_DIRECTORY.glob("*/repeats.csv")]
    assert len(directories) >= 6
    for directory in directories:
        tables = build_summary_tables(read_runs_with_published_values(directory))
        assert render_tables(tables, "md") == (directory / "summary.md").read_text("utf-8")


def test_reproduce_without_datasets_reports_the_cause(cli, monkeypatch):
    monkeypatch.setattr(download, "MAX_ATTEMPTS", 1)
    status, _, messages = cli("reproduce", "table1")
    assert status == 1
    assert "KLRBENCH_DATA_DIR" in messages
    assert [row["cell_verdict"] for row in read_csv("results/table1.csv")] == ["not run"] * 18


@pytest.mark.slow
def test_reproduce_writes_available_rows_and_matches_reference(cli, real_data, monkeypatch):
    monkeypatch.setattr(download, "MAX_ATTEMPTS", 1)
    # Hide any local file of Dionis, which takes minutes to run.
    find_file = load._find_local_file
    monkeypatch.setattr(load, "_find_local_file", lambda name: name != "dionis" and find_file(name))
    assert cli("reproduce", "table1", "--sources", 2)[0] == 1
    rows = read_csv("results/table1.csv")
    assert {row["dataset"] for row in rows if row["cell_verdict"] == "not run"} == {"Dionis"}
    assert sum(row["cell_verdict"] in ("agrees", "differs") for row in rows) == 12
    for name in (row.config_name for row in TABLE_1 if row.dataset != "dionis"):
        actual, expected = read_run(Path("results", name)), read_run(REFERENCE_DIRECTORY / name)
        for key in itertools.product(actual.methods, ["accuracy", "cross_entropy"]):
            np.testing.assert_allclose(
                actual.scores[key], expected.scores[key][:2], atol=0.01, rtol=0.02
            )


def test_conclusions_flag_few_draws_and_omit_an_oracle_below_ccp():
    run = read_run(REFERENCE_DIRECTORY / "satimage_labelshift")
    assert "unreliable" not in build_table1({run.name: run})[0].conclusions[0]
    scores = {key: values[:2] for key, values in run.scores.items()}
    scores["oracle", "accuracy"] = scores["ccp", "accuracy"] - 0.01
    small_run = replace(run, scores=scores, draw_counts=(2, 10))
    summary, *differences = build_table1({run.name: small_run})[0].conclusions
    assert "unreliable" in summary
    assert any("ccp differs" in text and "true weights" not in text for text in differences)


def test_conclusions_use_run_with_most_source_draws(cli):
    run = read_run(REFERENCE_DIRECTORY / "satimage_labelshift")
    conclusions = build_table1({run.name: run})[0].conclusions
    assert "1 of the 2 cells that were run agree" in conclusions[0]
    assert "label shift, ccp differs" in conclusions[1]
    assert "Even the true weights" in conclusions[1]
    assert conclusions[-1] == "Dionis was not run (long tail, label shift, transfer)."

    higher_scores = {key: np.tile(scores, (10, 1)) for key, scores in run.scores.items()}
    higher_scores["ccp", "accuracy"] += 0.06
    larger_run = replace(run, scores=higher_scores, draw_counts=(100, 10))
    runs = {run.name: run, f"{run.name}_100_draws": larger_run}
    conclusions = build_table1(runs)[0].conclusions
    assert "2 of the 2 cells" in conclusions[0]
    assert "100 source draws" in conclusions[0]

    assert cli("report", run.directory, "--out=report.html")[0] == 0
    assert "Dionis was not run" in Path("report.html").read_text("utf-8")
