"""The time, memory and accuracy of the presets of `LabelShiftClassifier`, against CatBoost."""

import warnings
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import SEED, measure_in_subprocess, time_call
from input_data import generate_large_table, load_frame
from markdown_table import format_seconds, print_header, print_row

from klrbench import LabelShiftClassifier

ROW_COUNTS = {
    "satimage": 1000,
    "waveform-noise": 1500,
    "optdigits": 2000,
    "spambase": 3000,
    "theorem-proving": 4000,
    "wall-robot": 4000,
    "pendigits": 7000,
    "dry-bean": 10_000,
    "letter": 16_000,
    "kropt": 24_000,
    "adult": 25_000,
}
HELD_OUT_ROWS, WARM_UP_ROWS = 4000, 60


class FitResult(NamedTuple):
    """The seconds of one fit, its held-out accuracy and cross-entropy, and its peak memory."""

    seconds: float
    accuracy: float
    loss: float
    peak_gigabytes: float


def _fit_and_score(model_name, X, y, X_test, y_test):
    """Return the fit's seconds, accuracy and cross-entropy for a preset or for "catboost"."""
    warnings.simplefilter("ignore")
    if model_name == "catboost":
        from catboost import CatBoostClassifier

        text_columns = list(X.select_dtypes(exclude="number"))
        X, X_test = (frame.fillna(dict.fromkeys(text_columns, "")) for frame in (X, X_test))
        # On a CPU, the default computes target statistics for each class, which is much slower.
        options = {"cat_features": text_columns, "one_hot_max_size": 255}
        make_model = partial(CatBoostClassifier, **options, verbose=0, allow_writing_files=False)
    else:
        make_model = partial(LabelShiftClassifier, preset=model_name)
    model = make_model()
    # A small fit loads the libraries that the model imports on first use.
    make_model().fit(X[:WARM_UP_ROWS], np.arange(WARM_UP_ROWS) % 2)
    seconds, _ = time_call(model.fit, X, y)
    proba, codes = model.predict_proba(X_test), np.searchsorted(model.classes_, y_test)
    loss = -np.log(proba[np.arange(len(codes)), codes]).mean()
    return seconds, (proba.argmax(axis=1) == codes).mean(), loss


def _measure_fit(model_name, X, y, row_count):
    """Fit `model_name` on `row_count` random rows in a new process, and return a `FitResult`."""
    rows = np.random.default_rng(SEED).permutation(len(X))
    train, test = rows[:row_count], rows[row_count:][:HELD_OUT_ROWS]
    test = test[np.isin(y[test], y[train])]
    scores, peak_gigabytes = measure_in_subprocess(
        _fit_and_score, model_name, X.iloc[train], y[train], X.iloc[test], y[test]
    )
    return FitResult(*scores, peak_gigabytes)


def benchmark_blend_fit(tables=tuple(ROW_COUNTS)):
    """Compare the default preset with CatBoost on tables of 1000 to 25,000 rows."""
    print_header(
        "The default preset against CatBoost's defaults; pairs are ours / CatBoost's",
        *["data", "n", "ours", "CatBoost", "accuracy", "cross-entropy", "peak memory"],
    )
    time_ratios, loss_ratios = [], []
    for name in tables:
        (X, y), row_count = load_frame(name), ROW_COUNTS[name]
        result, peer = (_measure_fit(model, X, y, row_count) for model in ("blend", "catboost"))
        time_ratios.append(result.seconds / peer.seconds)
        loss_ratios.append(result.loss / peer.loss)
        print_row(
            *[name, row_count, format_seconds(result.seconds), format_seconds(peer.seconds)],
            f"{100 * result.accuracy:.2f} / {100 * peer.accuracy:.2f}",
            f"{result.loss:.4f} / {peer.loss:.4f}",
            f"{result.peak_gigabytes:.2f} / {peer.peak_gigabytes:.2f} GB",
        )
    print(
        f"\nOurs / CatBoost's: time {geometric_mean(time_ratios):.2f} in the geometric mean and "
        f"{max(time_ratios):.2f} at worst; cross-entropy {geometric_mean(loss_ratios):.2f}."
    )


def benchmark_tuned_growth():
    """Print the time of the "tuned" preset on n generated rows and on n / 10."""
    print_header(
        "The tuned preset, generated data",
        *["n", "time", "time at n / 10", "ratio", "cross-entropy, n / (n / 10)"],
    )
    features, y = generate_large_table(HELD_OUT_ROWS)
    X = pd.DataFrame(features)
    for row_count in (100_000, 400_000):
        large, small = (_measure_fit("tuned", X, y, size) for size in (row_count, row_count // 10))
        print_row(
            *[row_count, format_seconds(large.seconds), format_seconds(small.seconds)],
            *[f"{large.seconds / small.seconds:.1f}", f"{large.loss:.4f} / {small.loss:.4f}"],
        )
