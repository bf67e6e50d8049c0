"""Fits on Nyström centres, against Nystroem + LogisticRegression on the same centres."""

import warnings
from unittest.mock import patch

import numpy as np
import peer_logistic
from harness import measure_in_subprocess, time_call
from input_data import generate_large_table, sample_standardized
from markdown_table import (
    LOSS_TOLERANCE,
    format_seconds,
    format_time_ratio,
    print_header,
    print_row,
)
from scipy.optimize import minimize
from sklearn.kernel_approximation import Nystroem

from klrbench import KernelLogisticRegression

CENTRE_COUNT, HELD_OUT_ROWS = 2000, 4000


def _load_aloi_problem(row_count):
    """Return X, y, C and gamma. The last `HELD_OUT_ROWS` rows are held out."""
    return *sample_standardized("aloi", row_count, held_out_count=HELD_OUT_ROWS), 10, 1 / 64


def _generate_problem(row_count):
    """Return X, y, C and gamma. The last `HELD_OUT_ROWS` rows are held out."""
    X, y = generate_large_table(HELD_OUT_ROWS)
    rows = slice(-row_count - HELD_OUT_ROWS, None)
    return X[rows] / X.std(axis=0), y[rows], 1, 1 / 20


def _fit_klrbench(load_problem, row_count):
    """Return the seconds, the iterations, the held-out cross-entropy and the centres' indices."""
    X, y, C, gamma = load_problem(row_count)
    model = KernelLogisticRegression(C, gamma, centres=CENTRE_COUNT)
    seconds, _ = time_call(model.fit, X[:row_count], y[:row_count])
    scores = model.decision_function(X[row_count:])
    loss = peer_logistic.compute_cross_entropy(scores, y[row_count:])
    return seconds, model.n_iter_, loss, model.centres_


def _fit_peer(load_problem, row_count, centres, target_loss):
    """Return the peer's seconds, iterations and held-out cross-entropy.

    It is stopped once that loss is within `LOSS_TOLERANCE` of `target_loss`. The time of computing
    the loss after each iteration is not counted.
    """
    X, y, C, gamma = load_problem(row_count)
    X, nystroem = X.astype(np.float32), Nystroem(gamma=gamma, n_components=CENTRE_COUNT)
    feature_seconds, features = time_call(lambda: nystroem.fit(X[centres]).transform(X))
    losses, evaluation_seconds = [], []

    def compute_loss(weights):
        scores = features[row_count:] @ weights.reshape(CENTRE_COUNT, -1).astype(np.float32)
        return peer_logistic.compute_cross_entropy(scores, y[row_count:])

    def stop_at_target_loss(weights):
        seconds, loss = time_call(compute_loss, weights)
        losses.append(loss)
        evaluation_seconds.append(seconds)
        if loss <= target_loss * (1 + LOSS_TOLERANCE):
            raise StopIteration

    def minimize_with_callback(*arguments, **options):
        return minimize(*arguments, **options | {"callback": stop_at_target_loss})

    model = peer_logistic.make_logistic_regression().set_params(alpha=1 / C, tol=1e-12)
    with (
        patch("scipy.optimize.minimize", minimize_with_callback),
        peer_logistic.SCIPY_BLAS.limit(limits=1),
        warnings.catch_warnings(action="ignore"),
    ):
        fit_seconds, _ = time_call(model.fit, features[:row_count], y[:row_count])
    return feature_seconds + fit_seconds - sum(evaluation_seconds), len(losses), losses[-1]


def _compare_fits(title, load_problem, row_counts):
    """Print one row for each of `row_counts`. Each fit runs in a new process."""
    print_header(
        f"One fit on {CENTRE_COUNT} Nyström centres",
        *["data", "n", "ours", "Nystroem + LogisticRegression", "iterations, ours / peer"],
        *["cross-entropy, ours / peer", "peak memory, ours / peer"],
    )
    for row_count in row_counts:
        (seconds, iterations, loss, centres), peak = measure_in_subprocess(
            _fit_klrbench, load_problem, row_count
        )
        (peer_seconds, peer_iterations, peer_loss), peer_peak = measure_in_subprocess(
            _fit_peer, load_problem, row_count, centres, loss
        )
        print_row(
            *[title, row_count, format_seconds(seconds), format_time_ratio(peer_seconds, seconds)],
            *[f"{iterations} / {peer_iterations}", f"{loss:.4f} / {peer_loss:.4f}"],
            f"{peak:.1f} / {peer_peak:.1f} GB",
        )


def benchmark_many_classes():
    """Compare the fits on 100,000 rows of ALOI with 1000 classes."""
    _compare_fits("ALOI: 1000 classes", _load_aloi_problem, [100_000])


def benchmark_many_rows():
    """Compare the fits on up to 400,000 generated rows."""
    _compare_fits("generated: 10 classes", _generate_problem, [40_000, 130_000, 400_000])
