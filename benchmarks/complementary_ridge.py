"""The time of `ComplementaryKernelRidgeCV`, against himalaya's `KernelRidgeCV`."""

import numpy as np
from harness import SEED, measure_time
from input_data import sample_standardized
from markdown_table import format_seconds, format_time_ratio, print_header, print_row

from klrbench import ComplementaryKernelRidgeCV
from klrbench.experiment.scenarios.label_generators import LabelGenerator

GAMMAS = [1 / 32, 1 / 16, 1 / 8]


def _fit_himalaya(X, candidates, alphas):
    """Return the best of one model for each of `GAMMAS`, since himalaya searches only `alphas`."""
    from himalaya.kernel_ridge import KernelRidgeCV

    targets = (candidates - candidates.mean(axis=1, keepdims=True)).astype(X.dtype)
    options = {"kernel": "rbf", "solver_params": {"local_alpha": False}, "cv": 5}
    models = [
        KernelRidgeCV(alphas, kernel_params={"gamma": gamma}, **options).fit(X, targets)
        for gamma in GAMMAS
    ]
    return max(models, key=lambda model: model.cv_scores_.mean())


def benchmark_ridge():
    """Print the time of selection and refit, and the accuracy, for three problem sizes."""
    from himalaya.backend import set_backend

    set_backend("torch")  # This imports PyTorch before any timing.
    print_header(
        "Ridge selection and refit on pendigits in float32, with one class ruled out",
        *["n", "alphas × gammas", "ours", "himalaya", "accuracy, ours / peer"],
    )
    for row_count, alpha_count in [(1000, 6), (1000, 21), (3000, 6)]:
        X, y = sample_standardized("pendigits", row_count, held_out_count=3000)
        X, X_test = np.split(X.astype(np.float32), [row_count])
        (y, y_test), alphas = np.split(y, [row_count]), np.logspace(-1, 3, alpha_count)
        rng = np.random.default_rng(SEED)
        candidates = LabelGenerator("uniform", 10).generate_candidates(y, X, rng)
        seconds, model = measure_time(ComplementaryKernelRidgeCV(alphas, GAMMAS).fit, X, candidates)
        peer_seconds, peer = measure_time(_fit_himalaya, X, candidates, alphas)
        peer_accuracy = np.mean(peer.predict(X_test).numpy().argmax(axis=1) == y_test)
        print_row(
            *[row_count, f"{alpha_count} × {len(GAMMAS)}", format_seconds(seconds)],
            format_time_ratio(peer_seconds, seconds),
            f"{model.score(X_test, y_test):.2%} / {peer_accuracy:.2%}",
        )
