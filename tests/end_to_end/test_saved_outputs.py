"""`run` and `predict` on the saved outputs of a trained model."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    make_logits,
    read_csv,
)
from scipy.special import softmax


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_saved_outputs_are_scored_unchanged_and_after_adaptation(cli, kind):
    (source, y), (target, y_target) = make_logits(900, 0), make_logits(600, 1, [0.9, 0.05, 0.05])
    if kind == "probabilities":
        source, target = (softmax(logits, axis=1).round(2) for logits in (source, target))
    np.savez("valid.npz", X=source, y=y)
    np.savez("test.npz", X=target, y=y_target)
    Path("a.yaml").write_text(
        "dataset: {path: valid.npz, test: test.npz}\n"
        "scenario: {kind: long_tail, target_prior: natural, source_prior: natural}\n"
        "seeds: {sources: 1, targets: 1}\nmethods: [baseline, oracle]\n"
        f"model: {{outputs: {kind}}}"
    )
    assert cli("run", "a.yaml")[0] == 0
    baseline, oracle = read_csv("results/a/repeats.csv")
    unadapted_accuracy = np.mean(target.argmax(axis=1) == y_target)
    assert float(baseline["accuracy"]) == pytest.approx(unadapted_accuracy)
    assert float(oracle["accuracy"]) > unadapted_accuracy + 0.1
    assert float(oracle["cross_entropy"]) < 0.3

    status, output, _ = cli("predict", "valid.npz", "test.npz", f"--outputs={kind}", "--out=p.csv")
    assert status == 0
    assert f"{unadapted_accuracy:.2%} before adapting and calibrating," in output
    assert np.mean(pd.read_csv("p.csv")["y"] == y_target) > unadapted_accuracy + 0.1
    other_kind = {"logits": "probabilities", "probabilities": "logits"}[kind]
    status, _, message = cli(
        "predict", "valid.npz", "test.npz", f"--outputs={other_kind}", "--out=p.csv"
    )
    assert status == 2
    assert "logits" in message


def test_output_columns_are_matched_to_classes_by_name(cli):
    logits, y = make_logits(300, 0)
    names = np.array(["dog", "cat", "bee"])
    pd.DataFrame(logits, columns="z_" + names).assign(**{"class": names[y]}).to_csv("d.csv")
    output = cli("predict", "d.csv", "d.csv", "--outputs=logits", "--out=p.csv")[1]
    assert "nothing is adapted" in output
    assert f"{np.mean(logits.argmax(axis=1) == y):.2%} before calibrating," in output


def test_alexandari_cifar10_outputs_reach_published_accuracy(cli, real_data):
    directory = Path(os.environ["KLRBENCH_DATA_DIR"])
    files = [directory / f"alexandari-cifar10-{part}.csv.gz" for part in ("valid", "shifted-test")]
    output = cli("predict", *files, "--outputs=probabilities", "--out=p.csv")[1]
    assert "70.70% before" in output
    assert np.mean(pd.read_csv("p.csv")["class"] == pd.read_csv(files[1])["class"]) >= 0.986
