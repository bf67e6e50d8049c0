"""`klrbench run` on complementary labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_blobs, read_csv, write_config

from klrbench.experiment.scenarios.label_generators import LabelGenerator
from klrbench.io.archive import load_state

COMPLEMENTARY = {"kind": "complementary", "n_source": 300, "n_test": 200}


def write_candidate_files(classes=None):
    X, y = make_blobs(500, 4, separation=2.5)
    candidates = LabelGenerator("uniform", 4).generate_candidates(y, X, np.random.default_rng(0))
    frame = pd.DataFrame(X.round(4), columns=list("abcd"))
    if classes is not None:
        frame["class"] = np.array(list("wxyz"))[classes(y)]
    frame.to_csv("own.csv", index=False)
    pd.DataFrame(candidates * 1, columns=list("wxyz")).to_csv("sets.csv", index=False)
    frame.assign(ruled=np.array(list("wxyz"))[candidates.argmin(axis=1)]).to_csv(
        "listed.csv", index=False
    )


def run_on_candidate_files(cli, out, **dataset):
    dataset = dataset or {"path": "own.csv", "candidates": "sets.csv"}
    config = write_config(
        dataset=dataset,
        scenario=COMPLEMENTARY,
        model={"C": None, "gamma": None},
        seeds={"sources": 2},
    )
    return cli("run", config, "--out", out, "--jobs", 1)


@pytest.mark.slow
def test_true_labels_do_not_affect_fitted_models(cli):
    models = []
    for out, classes in enumerate([lambda y: y, lambda y: y[::-1], None]):
        write_candidate_files(classes)
        status, output, _ = run_on_candidate_files(cli, out)
        assert status == 0
        assert ("accuracy (%)" in output) == (classes is not None)
        models.append(
            {
                load_state(path)["model"]["coef"].tobytes()
                for path in Path(str(out)).rglob("models/*.npz")
            }
        )
    assert run_on_candidate_files(cli, "listed", path="listed.csv", ruled_out="ruled")[0] == 0
    assert len(models[0]) == 4
    assert models[1] == models[0]
    assert models[2] == models[0]
    assert Path("listed/a/repeats.csv").read_bytes() == Path("2/a/repeats.csv").read_bytes()
    assert "among the candidates" in output
    for row in read_csv("0/a/repeats.csv"):
        assert float(row["accuracy"]) > 0.7
        assert (row["cross_entropy"] == "") == (row["method"] == "krr")


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("sets.csv", lambda lines: lines[:-1], "sets.csv: the candidate matrix has 499 rows"),
        ("sets.csv", lambda lines: lines[1:], "499 rows excluding its header"),
        (
            "sets.csv",
            lambda lines: [*lines[:3], "1,2,1,0", *lines[4:]],
            "row 4, column 'x': expected 0 or 1",
        ),
        ("sets.csv", lambda lines: ["w,x,y,q", *lines[1:]], "no column for the class 'z'"),
        (
            "listed.csv",
            lambda lines: [*lines, "0,0,0,0,w,x;v"],
            "row 502, column 'ruled': unknown class 'v'",
        ),
    ],
)
def test_invalid_label_file_error_names_the_location(cli, file, corrupt, message):
    write_candidate_files(lambda y: y)
    Path(file).write_text("\n".join(corrupt(Path(file).read_text().splitlines())))
    listed = {"path": "listed.csv", "ruled_out": "ruled"} if file == "listed.csv" else {}
    status, _, messages = run_on_candidate_files(cli, "out", **listed)
    assert status == 2
    assert message in messages


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        ({"n_ruled_out": 2}, "constant 1.5"),
        ({"wrong_share": 0.3}, "violate Assumption 1"),
        (
            {"transition": [[0, 1, 0, 0], *((1 - np.eye(4)[1:]) / 3).tolist()]},
            "'c0' and 'c2', 'c0' and 'c3'.",
        ),
    ],
)
def test_run_reports_status_of_assumptions(cli, generator, message):
    config = write_config(scenario=COMPLEMENTARY | generator, methods=["krr"], seeds={"sources": 1})
    assert cli("run", config, "--jobs", 1)[0] == 0
    assert message in Path("results/a/manifest.json").read_text("utf-8")
    assert message in Path("results/a/summary.md").read_text("utf-8")


def test_ridge_schedule_follows_theorem_3(cli):
    model = {"ridge_schedule": {"r": 0.25, "s": 1}}
    cli("run", write_config(scenario=COMPLEMENTARY, methods=["krr"], model=model), "--jobs", 1)
    assert float(read_csv("results/a/repeats.csv")[0]["ridge"]) == pytest.approx(300 ** (2 / 3))
