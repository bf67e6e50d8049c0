"""Test data generators, CLI helpers and float64 reference implementations."""

import csv
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

COMMAND = [sys.executable, "-m", "klrbench"]

seeds = st.integers(0, 10**6)

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the 'gpu' extra")
# With KLRBENCH_TEST_DEVICE=cuda, the tests marked `tensors` run on a GPU.
TENSOR_DEVICE = os.environ.get("KLRBENCH_TEST_DEVICE", "torch-cpu")
parametrize_devices = pytest.mark.parametrize(
    "device", ["cpu", pytest.param(TENSOR_DEVICE, marks=[needs_torch, pytest.mark.tensors])]
)


def make_blobs(n_rows, n_classes, n_features=4, seed=0, separation=1.5, class_prior=None):
    """Return `X, y` with one unit-variance Gaussian per class and at least one row of each."""
    rng = np.random.default_rng(seed)
    y = rng.choice(n_classes, n_rows, p=class_prior)
    y[:n_classes] = np.arange(n_classes)
    class_means = separation * rng.normal(size=(n_classes, n_features))
    return class_means[y] + rng.normal(size=(n_rows, n_features)), y


def sample_posteriors(rng, source_prior, target_prior, row_count, separation=2.0):
    """Sample rows with the prior `target_prior`; return their source posteriors and labels.

    Class k is a unit Gaussian whose mean is `separation` times the k-th basis vector.
    """
    labels = rng.choice(len(target_prior), row_count, p=target_prior)
    X = separation * np.eye(len(target_prior))[labels] + rng.normal(
        size=(row_count, len(target_prior))
    )
    return softmax(separation * X + np.log(source_prior), axis=1), labels


def compute_gaussian_kernel(X, Z, gamma):
    """Return the matrix exp(-gamma |x - z|^2) for the rows x of `X` and z of `Z`."""
    return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))


def compute_relative_duality_gap(X, y, coef, C, gamma, reference_class=False):
    """Return the duality gap of kernel logistic regression at `coef`, divided by its objective."""
    kernel, one_hot = compute_gaussian_kernel(X, X, gamma), np.eye(coef.shape[1])[y]
    scores = kernel @ coef
    gradient = coef + C * (softmax(scores, axis=1) - one_hot)
    if reference_class:
        gradient[:, -1] = 0
    loss = logsumexp(scores, axis=1).sum() - np.vdot(scores, one_hot)
    return np.vdot(gradient, kernel @ gradient) / (2 * C * loss + np.vdot(coef, scores))


def write_config(name="a", n_classes=4, n_rows=600, **sections):
    """Write data.csv and a minimal config `name`.yaml to the working directory; return its path.

    `sections` are merged into the config's top-level sections.
    """
    X, y = make_blobs(n_rows, n_classes)
    rows = [[*row.round(4), f"c{label}"] for row, label in zip(X, y, strict=True)]
    with Path("data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["a", "b", "c", "d", "class"], *rows])
    config = {
        "dataset": {"path": "data.csv"},
        "scenario": {"kind": "long_tail", "n_source": 150, "n_test": 100},
        "seeds": {"sources": 3, "targets": 2},
        "model": {"C": [1, 10], "gamma": [0.1, 0.4]},
    }
    for key, value in sections.items():
        config[key] = config[key] | value if key in config else value
    path = Path(f"{name}.yaml")
    path.write_text(yaml.safe_dump(config))
    return path


def read_csv(path):
    """Return the rows of the CSV file at `path` as dictionaries of strings."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def make_table(counts, n_columns=4, separation=1.2, seed=0):
    """Return a shuffled data frame with `counts[k]` rows of class k, and its labels.

    The class-conditional distributions do not depend on `seed`.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    class_means = separation * np.random.default_rng(99).normal(size=(len(counts), n_columns))
    values = class_means[y] + rng.normal(size=(len(y), n_columns))
    return pd.DataFrame(values.round(4)).add_prefix("x"), y


def run_predict(cli, train, y, target, *options):
    """Run `klrbench predict` on data frames, and return the predictions, stdout and stderr."""
    train.assign(y=y).to_csv("train.csv", index=False)
    target.to_csv("new.csv", index=False)
    exit_code, stdout, stderr = cli(
        "predict", "train.csv", "new.csv", "--label=y", "--out=p.csv", *options
    )
    assert exit_code == 0, stderr
    return pd.read_csv("p.csv"), stdout, stderr


def compile_latex(body):
    """Compile `body` with pdflatex in the working directory; skip the test if it is absent."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("document.tex").write_text("\n".join([preamble, body, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "document.tex"]
    subprocess.run(command, check=True, timeout=60, stdin=subprocess.DEVNULL)


CLASS_MEANS = 1.2 * np.random.default_rng(5).normal(size=(4, 3))
UNIFORM, SHIFTED = np.full(4, 0.25), np.array([0.6, 0.25, 0.1, 0.05])


def sample_gaussians(row_count, class_prior, seed):
    """Return `X, y` from four fixed Gaussian classes in three dimensions."""
    rng = np.random.default_rng(seed)
    y = rng.choice(4, row_count, p=class_prior)
    return CLASS_MEANS[y] + rng.normal(size=(row_count, 3)), y


def make_logits(row_count, seed, prior=None):
    """Return overconfident logits of three classes, and the labels."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, row_count, p=prior)
    return 4 * (1.5 * np.eye(3)[y] + rng.normal(size=(row_count, 3))), y


def make_biased_data(row_count, true_labels_per_class=0):
    """Return `X, y`, candidate sets and their transition matrix, for five separable classes.

    Class y rules out only y + 1 or y + 2, so every class is ruled out equally often overall.
    """
    X, y = make_blobs(row_count, 5, separation=4)
    transition = (np.roll(np.eye(5), 1, axis=1) + np.roll(np.eye(5), 2, axis=1)) / 2
    candidates = np.random.default_rng(0).multinomial(1, transition[y]) == 0
    for label in range(5):
        candidates[np.flatnonzero(y == label)[:true_labels_per_class]] = np.arange(5) == label
    return X, y, candidates, transition
