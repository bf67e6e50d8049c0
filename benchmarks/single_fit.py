"""The time and memory of `KernelLogisticRegression` at fixed hyperparameters."""

from itertools import product

import numpy as np
import peer_logistic
from harness import measure_peak_allocation, measure_time
from input_data import sample_standardized
from markdown_table import (
    format_loss_pair,
    format_seconds,
    format_time_ratio,
    print_header,
    print_row,
)
from sklearn.metrics.pairwise import rbf_kernel

from klrbench import KernelLogisticRegression

TITLES = {
    "letter": "letter, A-M or N-Z: 2 classes",
    "pendigits": "pendigits: 10 classes",
    "aloi": "ALOI: 100 classes",
}


def benchmark_fit():
    """Print the time of one fit, against the optimised scikit-learn pipeline."""
    print_header(
        "One fit",
        *["data", "n", "C", "ours", "optimised scikit-learn, float64"],
        "cross-entropy, ours / peer",
    )
    for name, row_count in product(TITLES, (500, 3000, 10000)):
        X, y = sample_standardized(name, row_count, 100 if name == "aloi" else None, 800)
        y = (y >= 13).astype(int) if name == "letter" else y
        classes, labels = np.unique(y[:row_count], return_inverse=True)
        # Neither model scores a class that is absent from the training rows.
        held_out = row_count + np.flatnonzero(np.isin(y[row_count:], classes))
        held_out_labels, gamma = np.searchsorted(classes, y[held_out]), 1 / X.shape[1]
        X_train = X[:row_count]
        cross_kernel = rbf_kernel(X[held_out], X_train, gamma=gamma)
        for C in (1, 100):
            seconds, model = measure_time(KernelLogisticRegression(C, gamma).fit, X_train, labels)
            peer_seconds, peer_coef = measure_time(
                peer_logistic.fit_dual_coefficients, X_train, labels, C, gamma
            )
            losses = [
                peer_logistic.compute_cross_entropy(cross_kernel @ coef, held_out_labels)
                for coef in (model.dual_coef_, peer_coef)
            ]
            print_row(
                *[TITLES[name], row_count, C, format_seconds(seconds)],
                *[format_time_ratio(peer_seconds, seconds), format_loss_pair(*losses)],
            )


def benchmark_prediction():
    """Print the time and the working memory of `decision_function`."""
    print_header(
        "Prediction: Gas Sensor, n = 3000",
        *["test rows", "ours", "rbf_kernel and a product", "our memory excluding the scores"],
    )
    X, y = sample_standardized("gas-drift", 3000)
    model = KernelLogisticRegression(1, 1 / 32).fit(X, y)

    def compute_peer_scores(X_test):
        return rbf_kernel(X_test, X, gamma=1 / 32) @ model.dual_coef_

    for row_count in (1000, 10_000, 100_000):
        X_test = np.resize(X, (row_count, X.shape[1]))
        seconds, scores = measure_time(model.decision_function, X_test)
        peer_seconds, _ = measure_time(compute_peer_scores, X_test)
        peak_megabytes = 1e3 * measure_peak_allocation(model.decision_function, X_test)
        print_row(
            *[row_count, format_seconds(seconds), format_time_ratio(peer_seconds, seconds)],
            f"{peak_megabytes - scores.nbytes / 1e6:.0f} MB",
        )
