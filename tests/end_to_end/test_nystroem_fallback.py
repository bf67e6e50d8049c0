"""Selection and reporting of the Nyström approximation by the CLI commands."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import make_blobs, read_csv, write_config
from sklearn.neighbors import NearestCentroid

from klrbench.compute import memory
from klrbench.kernel.search import subsample
from klrbench.models import approximation


@pytest.mark.parametrize("kind", ["label_shift", "complementary"])
def test_every_output_reports_nystroem_fit_as_approximate(cli, kind):
    config = write_config(scenario={"kind": kind}, model={"centres": 40})
    status, tables, messages = cli("run", config, "--jobs", 1)
    assert status == 0
    assert cli("report", "results/a", "--out", "a.html")[0] == 0
    files = [
        "a.html",
        *(f"results/a/{name}" for name in ("summary.md", "summary.tex", "manifest.json")),
    ]
    for text in (tables, messages, *(Path(file).read_text("utf-8") for file in files)):
        assert "approximate" in text
    repeats = read_csv("results/a/repeats.csv")
    assert {row["centres"] for row in repeats} == {"40"}
    # The rerun loads the cached models, which have one coefficient row per Nyström centre.
    assert "0 model searches" in cli("run", config, "--jobs", 1, "--set", "seeds.targets=3")[2]
    assert [row for row in read_csv("results/a/repeats.csv") if row["target"] != "2"] == repeats
    assert "approximate" not in cli("run", config, "--jobs", 1, "--set", "model.centres=150")[1]


def test_grid_search_on_subsample_is_not_reported_as_certified(cli, monkeypatch):
    monkeypatch.setattr(subsample, "MAX_GRID_SCORES", 1000)
    cli("run", write_config(model={"preset": "paper", "centres": 40}), "--jobs", 1)
    tables = Path("results/a/summary.md").read_text("utf-8")
    assert "on a subsample of the rows" in tables
    assert "certified" not in tables


@pytest.fixture
def low_memory_limit(monkeypatch):
    monkeypatch.setattr(memory, "get_total_memory", lambda: 300e6)
    monkeypatch.setattr(approximation, "list_centre_counts", lambda _: [2000, 50])


def test_only_tuned_preset_falls_back_to_nystroem_under_memory_limit(cli, low_memory_limit):
    config = write_config(n_rows=12000, scenario={"n_source": 8500}, seeds={"sources": 1})
    status, _, messages = cli("run", config)
    assert status == 0
    assert "50 Nyström centres, since the exact kernel would not fit" in " ".join(messages.split())
    assert (
        json.loads(Path("results/a/manifest.json").read_bytes())["config"]["model"]["centres"] == 50
    )
    status, _, message = cli("run", config, "--set", "model.preset=paper")
    assert status == 2
    assert "set model.centres" in message


@pytest.mark.slow
def test_predict_falls_back_to_nystroem_under_memory_limit(cli, low_memory_limit):
    write_config(n_rows=6000)
    arguments = ["predict", "data.csv", "data.csv", "--label", "class", "--out", "p.csv"]
    arguments.append("--preset=tuned")
    assert "50 Nyström centres, since" in cli(*arguments)[1]
    assert "20 Nyström centres." in cli(*arguments, "--centres", 20)[1]
    baseline_accuracy = NearestCentroid().fit(*make_blobs(6000, 4)).score(*make_blobs(6000, 4))
    pairs = zip(read_csv("p.csv"), read_csv("data.csv"), strict=True)
    assert (
        np.mean([predicted["class"] == true["class"] for predicted, true in pairs])
        > baseline_accuracy - 0.02
    )
