"""Reading stored run directories."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from helpers import read_csv

from klrbench.results.formats import FORMAT_VERSION

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"


@pytest.fixture
def run_directory():
    return shutil.copytree(FORMATS_DIRECTORY / "version-3", Path("results/a"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_version_reproduces_summary_and_renders_complete_report(cli, version):
    directory = FORMATS_DIRECTORY / f"version-{version}"
    output = cli("table", directory, "--format=csv")[1]
    actual_rows = csv.DictReader(io.StringIO(output))
    for expected, actual in zip(read_csv(directory / "summary.csv"), actual_rows, strict=True):
        assert expected.items() <= actual.items()
    assert cli("report", directory, "--out=a.html")[0] == 0
    page = Path("a.html").read_text("utf-8")
    assert "is partial" not in page
    assert page.count("<img") == 3
    assert "★" in page


def test_run_with_missing_repeat_is_rejected(cli, run_directory):
    lines = (run_directory / "repeats.csv").read_text().splitlines(keepends=True)
    (run_directory / "repeats.csv").write_text("".join(lines[:-1]))
    status, output, messages = cli("table", run_directory)
    assert (status, output) == (2, "")
    assert "has missing repeats" in messages


def test_glob_skips_replaced_runs_and_files(cli, run_directory):
    replaced = shutil.copytree(run_directory, Path("results/a.replaced-20270108T120000123456"))
    Path("results/table1.md").write_text("text")
    expected = cli("table", run_directory, "--columns=method")[1]
    status, output, messages = cli("table", *Path("results").iterdir(), "--columns=method")
    assert (status, output) == (0, expected)
    assert replaced.name in messages
    assert cli("table", replaced, "--columns=method")[1] == expected
    assert cli("report", *Path("results").iterdir(), "--out=a.html")[0] == 0
    assert Path("a.html").read_text("utf-8").count("<h2") == 1


@pytest.mark.parametrize(
    ("grid", "expected"),
    [({}, "fitted with the given hyperparameters"), ({"p": [1, 2]}, "chosen by an exhaustive")],
)
def test_format_3_estimator_note_reports_search_kind_and_calibration(
    cli, run_directory, grid, expected
):
    manifest = json.loads((run_directory / "manifest.json").read_bytes())
    manifest["config"]["model"] |= {"estimator": "my.py:Mine", "grid": grid}
    search = {"kind": "exhaustive", "on_part": False, "calibrated": True}
    manifest["learners"]["supervised"] = {"title": "Mine", "searches": [search]}
    (run_directory / "manifest.json").write_text(json.dumps(manifest))
    lines = cli("table", run_directory, "--notes=full")[1].splitlines()
    baseline_note, ccp_note = (line for line in lines if line.startswith("- Model Mine"))
    assert f"for baseline: {expected}" in baseline_note
    assert "calibrated" not in baseline_note
    assert "calibrated" in ccp_note


def test_stored_format_4_run_has_timings_user_metric_and_row_scores(cli):
    directory = FORMATS_DIRECTORY / "version-4"
    output = cli("table", directory, "--metric=fit_seconds", "--format=csv")[1]
    timings = read_csv(directory / "timings.csv")
    for row in csv.DictReader(io.StringIO(output)):
        seconds = [float(x["fit_seconds"]) for x in timings if x["method"] == row["method"]]
        assert float(row["mean"]) == pytest.approx(sum(seconds) / len(seconds))
    assert output.count("fit_seconds") == 3
    assert "over test rows" in cli("table", directory, "--metric=mcc")[1]
