"""Biased complementary labels in the commands `fit`, `predict` and `run`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_biased_data, read_csv, write_config

NAMES = np.array(list("abcde"))
PREDICT = ("new.csv", "--out", "p.csv")


def write_biased_files(true_labels_per_class=0):
    """Write train.csv, new.csv and matrix.csv. Return the true labels and the matrix."""
    X, y, candidates, transition = make_biased_data(250, true_labels_per_class)
    frame = pd.DataFrame(X, columns=list("wxyz"))
    frame.to_csv("new.csv", index=False)
    frame["not"] = [";".join(NAMES[~row]) for row in candidates]
    frame.to_csv("train.csv", index=False)
    frame.assign(**{"class": NAMES[y]}).to_csv("labelled.csv", index=False)
    pd.DataFrame(transition, NAMES, NAMES).to_csv("matrix.csv")
    return NAMES[y], transition


def compute_accuracy(labels):
    return (pd.read_csv("p.csv")["class"] == labels).mean()


def read_accuracies():
    return {row["method"]: float(row["accuracy"]) for row in read_csv("results/a/repeats.csv")}


def write_biased_config(scenario, path="labelled.csv", **sections):
    return write_config(
        dataset={"path": path, "ruled_out": "not"},
        scenario={"kind": "complementary", "n_source": 200, "n_test": 50} | scenario,
        seeds={"sources": 1, "targets": 1},
        model={"gamma": [0.1]},
        **sections,
    )


def test_model_file_stores_the_given_transition_matrix(cli):
    labels, _ = write_biased_files()
    options = "--ruled-out", "not", "--transition", "matrix.csv"
    assert cli("fit", "train.csv", *options, "--out", "m.klr")[0] == 0
    status, output, messages = cli("predict", "m.klr", *PREDICT, "--strict")
    assert status == 0, messages
    assert "forward correction" in output
    assert compute_accuracy(labels) > 0.9
    assert "already fitted" in cli("predict", "m.klr", *PREDICT, *options[2:])[2]


def test_predictions_without_a_matrix_are_reported_as_unreliable(cli):
    write_biased_files()
    assert "--transition" in cli("fit", "train.csv", "--ruled-out", "not", "--out", "m.klr")[2]
    status, output, messages = cli("predict", "m.klr", *PREDICT, "--strict")
    assert status == 1
    assert "unidentifiable" in messages
    assert "predictions are unreliable" in output
    assert "not a ruled-out class" not in output


def test_predict_estimates_the_matrix_from_rows_with_a_true_label(cli):
    labels, _ = write_biased_files(true_labels_per_class=3)
    status, _, messages = cli("predict", "train.csv", *PREDICT, "--ruled-out", "not", "--strict")
    assert status == 0, messages
    assert "the 15 rows" in messages
    assert compute_accuracy(labels) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ignore=not", "--transition=matrix.csv"], "needs complementary labels"),
        (["--ruled-out=not", "--transition=estimate"], "needs true labels"),
        (["--ruled-out=not", "--transition=absent.csv"], "--transition absent.csv"),
        (["--ruled-out=not", "--transition=ones.csv"], "row 1 sums to 5"),
    ],
)
def test_invalid_transition_option_is_an_input_error(cli, options, message):
    write_biased_files()
    Path("ones.csv").write_text("1,1,1,1,1\n" * 5)
    status, _, messages = cli("fit", "labelled.csv", *options, "--out", "m.klr")
    assert status == 2
    assert message in messages


@pytest.mark.parametrize("labels", ["biased", "given"])
def test_forward_is_a_default_method_and_uses_the_scenario_matrix(cli, labels):
    _, transition = write_biased_files()
    config = write_biased_config({"labels": labels, "transition": transition.tolist()})
    assert cli("run", config, "--jobs", 1)[0] == 0
    accuracies = read_accuracies()
    assert set(accuracies) == {"krr", "klr", "forward"}
    assert accuracies["klr"] < 0.7
    assert accuracies["forward"] > 0.9


def test_run_estimates_the_matrix_from_revealed_labels(cli):
    write_biased_files()
    config = write_biased_config({"true_labels_per_class": 3}, methods=["forward"])
    assert "are biased" in cli("run", config, "--jobs", 1)[2]
    assert read_accuracies()["forward"] > 0.9


def test_run_warns_about_biased_labels_without_a_matrix(cli):
    write_biased_files()
    config = write_biased_config({}, "train.csv", methods=["krr"])
    assert "scenario.transition" in cli("run", config, "--jobs", 1)[2]
    assert "unidentifiable" in Path("results/a/summary.md").read_text("utf-8")
