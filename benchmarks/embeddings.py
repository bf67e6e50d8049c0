"""The default model against a tuned linear probe on frozen embeddings, with the same folds.

KLRBENCH_EMBEDDINGS_DIR has one subdirectory for each set, with the `features.npy` and `labels.npy`
that examples/embed.py writes. Times are CPU seconds on one thread, and include the search.
Each row gives the probe the lowest mean test error of its four variants, and the times of the
two that select by log loss.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from batch_evaluation import fit_classifier
from harness import SEED
from markdown_table import print_header, print_row
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

ROWS_PER_CLASS, ROW_COUNTS = (4, 16), (1000, 3000, 6000)
MIN_TEST_ROWS, FOLD_COUNT = 1000, 5
# The probe's regularisation path 1 / C, which it follows with warm starts.
PROBE_ALPHAS, PROBE_MAX_ITER = np.logspace(1, -5, 13), 2000


def _fit_probe(X, y, alpha, fit_intercept):
    probe = LogisticRegression(alpha=alpha, fit_intercept=fit_intercept, max_iter=PROBE_MAX_ITER)
    return probe.fit(X, y)


def _search_probe(X, y, folds, fit_intercept):
    """Return the alphas with the best cross-validated log loss and accuracy.

    The path is warm-started, and ends at the first alpha that does not lower the log loss.
    """
    template = LogisticRegression(
        fit_intercept=fit_intercept, max_iter=PROBE_MAX_ITER, warm_start=True
    )
    probes, losses, accuracies = [clone(template) for _ in folds], [], []
    for alpha in PROBE_ALPHAS:
        proba = np.zeros((len(y), y.max() + 1))
        for probe, (train, test) in zip(probes, folds, strict=True):
            proba[test] = (
                probe.set_params(alpha=alpha).fit(X[train], y[train]).predict_proba(X[test])
            )
        losses.append(-np.log(np.maximum(proba[np.arange(len(y)), y], 1e-15)).mean())
        accuracies.append((proba.argmax(axis=1) == y).mean())
        if len(losses) > 1 and losses[-1] >= losses[-2]:
            break
    return PROBE_ALPHAS[np.argmin(losses)], PROBE_ALPHAS[np.argmax(accuracies)]


def _compare_models(X, y, X_test, y_test):
    """Return the errors in percent and the fit times, of the default and then of each probe.

    The four probes have an intercept or none, and select alpha by log loss or by accuracy.
    """
    fold_count = min(FOLD_COUNT, np.bincount(y).min())
    folds = list(StratifiedKFold(fold_count, shuffle=True, random_state=SEED).split(X, y))
    start = time.process_time()
    model = fit_classifier(X, y, cv=folds)
    seconds, accuracies = [time.process_time() - start], [model.score(X_test, y_test)]
    unit_rows, unit_test_rows = normalize(X), normalize(X_test)
    for fit_intercept in (True, False):
        start = time.process_time()
        alphas = _search_probe(unit_rows, y, folds, fit_intercept)
        search_seconds = time.process_time() - start
        for alpha in alphas:
            start = time.process_time()
            probe = _fit_probe(unit_rows, y, alpha, fit_intercept)
            seconds.append(search_seconds + time.process_time() - start)
            accuracies.append(probe.score(unit_test_rows, y_test))
    return 100 * (1 - np.array(accuracies)), seconds


def _iter_training_rows(labels, rng):
    """Yield the training rows of each size that leaves at least `MIN_TEST_ROWS` test rows."""
    order = rng.permutation(len(labels))
    for count in ROWS_PER_CLASS:
        yield np.concatenate([order[labels[order] == label][:count] for label in np.unique(labels)])
    yield from (order[:count] for count in ROW_COUNTS if count + MIN_TEST_ROWS <= len(labels))


def benchmark_embeddings(tables=None, seed=SEED, splits=3):
    """Print each set's mean errors and times at each size. All other rows are the test rows."""
    directory = Path(os.environ.get("KLRBENCH_EMBEDDINGS_DIR", ""))
    names = tables or sorted(path.parent.name for path in directory.glob("*/features.npy"))
    if not names or not all((directory / name / "features.npy").is_file() for name in names):
        sys.exit(f"KLRBENCH_EMBEDDINGS_DIR is '{directory}'; it must contain NAME/features.npy")
    print_header(
        f"Frozen embeddings: mean of {splits} splits",
        *("set", "rows", "error (%): default", "probe"),
        *("error ratio", "CPU seconds: default", "probe", "probe without intercept"),
    )
    errors = []
    # The first fit imports LightGBM and SciPy, which must not count towards its time.
    fit_classifier(np.random.default_rng(seed).normal(size=(40, 2)), np.arange(40) % 2)
    for name in names:
        X = np.load(directory / name / "features.npy").astype(np.float32)
        y = np.unique(np.load(directory / name / "labels.npy"), return_inverse=True)[1]
        samples = [_iter_training_rows(y, np.random.default_rng([seed, i])) for i in range(splits)]
        for row_sets in zip(*samples, strict=True):
            with threadpool_limits(1):
                records = [
                    _compare_models(X[rows], y[rows], np.delete(X, rows, 0), np.delete(y, rows))
                    for rows in row_sets
                ]
            mean_errors, seconds = np.mean(records, axis=0)
            errors.append((mean_errors[0], mean_errors[1:].min()))
            figures = *errors[-1], np.divide(*errors[-1]), *seconds[[0, 1, 3]]
            print_row(name, len(row_sets[0]), *(f"{value:.2f}" for value in figures))
    model_errors, probe_errors = np.transpose(errors)
    print(
        f"\nGeometric mean of the error ratios: {gmean(model_errors / probe_errors):.3f}. "
        f"Largest excess error: {(model_errors - probe_errors).max():+.2f} points."
    )
