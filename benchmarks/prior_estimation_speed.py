"""The time of `estimate_target_prior`, against QuaPy's implementations of the same estimates."""

import sys
from functools import partial

import numpy as np
from harness import SEED, measure_time, sample_batch
from input_data import load_table, sample_standardized
from markdown_table import format_seconds, format_time_ratio, print_header, print_row
from peer_quantifiers import fit_quantifier

from klrbench import KernelLogisticRegression, estimate_target_prior

SOURCE_ROWS, HELD_OUT_ROWS, TARGET_ROWS, CLASS_COUNT = 5000, 24_000, 7100, 355


def _run_em_to_convergence(proba, source_prior):
    """Return the fixed point of plain EM, iterated until no entry changes by more than 1e-13."""
    prior, previous = source_prior, 0
    while np.abs(prior - previous).max() > 1e-13:
        weights, previous = prior / source_prior, prior
        prior = weights * ((1 / (proba @ weights)) @ proba) / len(proba)
    return prior


def benchmark_em():
    """Print the time and the error of the "cpm" and "em" estimates with many classes."""
    from quapy.method.aggregative import EMQ

    print_header(
        f"Prior estimation, {TARGET_ROWS} rows × {CLASS_COUNT} classes",
        *["model", "matching", "our EM", "QuaPy's EM", "largest error, ours / QuaPy"],
    )
    X, y = sample_standardized("aloi", SOURCE_ROWS, CLASS_COUNT, HELD_OUT_ROWS)
    (X, X_held_out), (y, y_held_out) = np.split(X, [SOURCE_ROWS]), np.split(y, [SOURCE_ROWS])
    rng = np.random.default_rng(SEED)
    # Each class has its held-out size times a Dirichlet(1) weight.
    target_prior = np.bincount(y_held_out) * rng.dirichlet(np.ones(CLASS_COUNT))
    target_prior /= target_prior.sum()
    X_target = X_held_out[sample_batch(y_held_out, target_prior, TARGET_ROWS, rng, "always")]
    source_prior = np.bincount(y) / SOURCE_ROWS
    EMQ.MAX_ITER = sys.maxsize
    for C in (10, 100):
        proba = KernelLogisticRegression(C, 1 / 32).fit(X, y).predict_proba(X_target)
        matching_seconds, _ = measure_time(estimate_target_prior, proba, source_prior, "cpm")
        em_seconds, prior = measure_time(estimate_target_prior, proba, source_prior, "em")
        exact_prior = _run_em_to_convergence(proba, source_prior)
        # QuaPy gets its loosest tolerance with an error below 1e-6, although our error is smaller.
        for tolerance in 10.0 ** np.arange(-7, -14, -1):
            peer_seconds, (peer_prior, _) = measure_time(EMQ.EM, source_prior, proba, tolerance)
            if np.abs(peer_prior - exact_prior).max() < 1e-6:
                break
        errors = [np.abs(estimate - exact_prior).max() for estimate in (prior, peer_prior)]
        print_row(
            *[f"ALOI, C = {C}", format_seconds(matching_seconds), format_seconds(em_seconds)],
            format_time_ratio(peer_seconds, em_seconds, decimals=0),
            "{:.0e} / {:.0e}".format(*errors),
        )


def _estimate_peer_kdey(source_proba, source_labels, target_proba):
    return fit_quantifier("KDEy-ML", source_proba, source_labels, 0.1)(target_proba)


def benchmark_kdey():
    """Print the time of one "kdey" estimate, and its difference from QuaPy's."""
    # The import can exceed the time budget that `measure_time` has for warm-up.
    import quapy  # noqa: F401

    print_header(
        "One KDEy-ML estimate on a network's outputs",
        *["source, target rows", "ours", "QuaPy", "largest difference"],
    )
    dataset = load_table("alexandari-cifar10-valid")
    for source_count, target_count in [(1000, 500), (8000, 2000)]:
        source, y = dataset.X[:source_count], dataset.labels[:source_count]
        target = dataset.X[-target_count:]
        estimate = partial(estimate_target_prior, source_proba=source, source_labels=y)
        seconds, prior = measure_time(estimate, target, np.bincount(y), "kdey")
        peer_seconds, peer_prior = measure_time(_estimate_peer_kdey, source, y, target)
        print_row(
            *[f"{source_count}, {target_count}", format_seconds(seconds)],
            format_time_ratio(peer_seconds, seconds, decimals=0),
            f"{np.abs(prior - peer_prior).max():.0e}",
        )
