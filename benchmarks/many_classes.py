"""The default fit, its prediction and the paper's grid with hundreds of classes.

It uses only the public API, and reads aloi.csv.gz from KLRBENCH_DATA_DIR, so it measures whichever
klrbench is on the path. Each measurement runs in a new process.
"""

import argparse
import os
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import SEED, measure_in_subprocess, time_call
from markdown_table import format_seconds, print_header, print_row
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale

import klrbench

# ALOI has 108 rows of each of its 1000 classes. The last 12 of a random order are the test rows.
MAX_TRAINING_ROWS_PER_CLASS = 96
ALOI_CLASS_SIZES = {
    "30k": [30] * 1000,
    "58k": [58] * 1000,
    "96k": [96] * 1000,
    "balanced": [40] * 355,
    "longtail": np.round(96 * 0.1167 ** (np.arange(355) / 354)).astype(int),
}
CASES = (*ALOI_CLASS_SIZES, "overlapping")
# A class with fewer training rows is a few-shot class.
MIN_MEDIUM_SHOT_ROWS = 20
PREDICTED_ROWS = 100_000


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def _load_aloi():
    table = pd.read_csv(Path(os.environ["KLRBENCH_DATA_DIR"], "aloi.csv.gz")).to_numpy()
    return table[:, :-1].astype(float, order="C"), np.unique(table[:, -1], return_inverse=True)[1]


def load_split(case):
    """Return the `Split` of one of the `CASES`."""
    rng = np.random.default_rng(SEED)
    if case == "overlapping":
        means = rng.normal(size=(1000, 512)) * 0.16
        y = rng.permutation(np.arange(60_000) % 1000)
        X = (means[y] + rng.normal(size=(60_000, 512))).astype(np.float32)
        return Split(X[:50_000], y[:50_000], X[50_000:], y[50_000:])
    (X, y), sizes = _load_aloi(), ALOI_CLASS_SIZES[case]
    rows = np.array([rng.permutation(np.flatnonzero(y == label)) for label in range(1000)])
    train = rng.permutation(np.concatenate([rows[label, :n] for label, n in enumerate(sizes)]))
    test = rows[: len(sizes), MAX_TRAINING_ROWS_PER_CLASS:].ravel()
    return Split(X[train], y[train], X[test], y[test])


def fit_default_model(case, device="cpu", model_path=None):
    """Return the training row count, the fit's seconds and CPU seconds, and three test scores."""
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = load_split(case)
    cpu_start = time.process_time()
    seconds, model = time_call(klrbench.LabelShiftClassifier(device=device).fit, X, y)
    cpu_seconds = time.process_time() - cpu_start
    proba = model.predict_proba(X_test)
    is_correct = proba.argmax(axis=1) == y_test
    is_few_shot = np.bincount(y)[y_test] < MIN_MEDIUM_SHOT_ROWS
    few_shot_accuracy = is_correct[is_few_shot].mean() if is_few_shot.any() else None
    loss = -np.log(np.maximum(proba[np.arange(len(y_test)), y_test], 1e-15)).mean()
    if model_path:
        model.save(model_path)
    return len(y), seconds, cpu_seconds, is_correct.mean(), few_shot_accuracy, loss


def benchmark_many_class_fit(tables=CASES, device="cpu", model_path=None):
    """Print the default fit on each case in `tables`. The 30k model is saved to `model_path`."""
    print_header(
        f"The default fit with many classes, on {device}",
        *["case", "n", "time", "CPU time", "accuracy", "few-shot accuracy", "cross-entropy"],
        "peak memory",
    )
    for case in tables:
        result, peak_gigabytes = measure_in_subprocess(
            fit_default_model, case, device, model_path if case == "30k" else None
        )
        row_count, seconds, cpu_seconds, accuracy, few_shot_accuracy, loss = result
        print_row(
            *[case, row_count, f"{seconds:.1f} s", f"{cpu_seconds:.1f} s", f"{accuracy:.2%}"],
            "" if few_shot_accuracy is None else f"{few_shot_accuracy:.2%}",
            *[f"{loss:.4f}", f"{peak_gigabytes:.2f} GB"],
        )


def _time_prediction(model_path):
    X = _load_aloi()[0][:PREDICTED_ROWS]
    load_seconds, model = time_call(klrbench.load, model_path)
    return load_seconds, time_call(model.predict_proba, X)[0]


def benchmark_many_class_prediction(model_path=None):
    """Print the size and the prediction time of the 30k model, fitted if the file is absent."""
    print_header(
        f"Predicting {PREDICTED_ROWS} rows of ALOI with the 30k model",
        *["model file", "load", "predict_proba", "peak memory"],
    )
    with TemporaryDirectory() as directory:
        path = Path(model_path or Path(directory, "model.klr"))
        if not path.exists():
            measure_in_subprocess(fit_default_model, "30k", "cpu", path)
        durations, peak_gigabytes = measure_in_subprocess(_time_prediction, path)
        megabytes = path.stat().st_size / 1e6
    print_row(f"{megabytes:.1f} MB", *map(format_seconds, durations), f"{peak_gigabytes:.2f} GB")


def _search_paper_grid(case):
    X, y, _, _ = load_split(case)
    Cs, gammas = 10.0 ** np.arange(-6, 1), 2.0 ** np.arange(-6, 1)
    search = klrbench.KernelLogisticRegressionCV(Cs, gammas, cv=StratifiedKFold(5))
    return time_call(search.fit, scale(X), y)[0], search.C_, search.gamma_, search.best_loss_


def benchmark_many_class_grid(tables=("balanced", "longtail")):
    """Print the time and the result of the paper's grid search on each case in `tables`."""
    print_header(
        "The paper's grid with 355 classes: search and refit",
        *["case", "time", "C", "gamma", "validation cross-entropy", "peak memory"],
    )
    for case in tables:
        (seconds, C, gamma, loss), peak_gigabytes = measure_in_subprocess(_search_paper_grid, case)
        print_row(
            case, format_seconds(seconds), C, gamma, f"{loss:.4f}", f"{peak_gigabytes:.2f} GB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fit", "prediction", "grid"])
    parser.add_argument("cases", nargs="*", choices=CASES, help="Cases of fit or grid.")
    parser.add_argument("--device", default="cpu", help="Device of fit.")
    parser.add_argument("--model", help="File of the 30k model: fit saves it, prediction loads it.")
    options = parser.parse_args()
    cases = {"tables": options.cases} if options.cases else {}
    if options.part == "fit":
        benchmark_many_class_fit(**cases, device=options.device, model_path=options.model)
    elif options.part == "prediction":
        benchmark_many_class_prediction(options.model)
    else:
        benchmark_many_class_grid(**cases)


if __name__ == "__main__":
    main()
