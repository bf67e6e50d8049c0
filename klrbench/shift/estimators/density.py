"""KDEy-ML (Moreo, González and del Coz, 2025).

The target's probability vectors are modelled as a mixture of per-class kernel density estimates.
"""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.compute.threads import run_in_parallel, split_into_blocks
from klrbench.shift.estimators.likelihood import estimate_em_weights

BANDWIDTH = 0.1
MAX_BLOCK_ENTRIES = 2**18
# Exponents are clipped here to avoid subnormal float32 values, which are slow.
MIN_EXPONENT = -80.0


def estimate_kdey_weights(
    proba: FloatArray, source_prior: FloatArray, out_of_fold_proba: FloatArray, labels: IntArray
) -> FloatArray:
    """Return the importance weights that maximise the mixture's likelihood of `proba`."""
    densities = estimate_class_densities(proba, out_of_fold_proba, labels, BANDWIDTH)
    return estimate_em_weights(densities * source_prior, source_prior)


def estimate_class_densities(
    proba: FloatArray, out_of_fold_proba: FloatArray, labels: IntArray, bandwidth: float
) -> FloatArray:
    """Return each class's density at each row of `proba`, up to a constant factor per row.

    A class's density is the Gaussian kernel density estimate on its rows of `out_of_fold_proba`.
    """
    classes, class_counts = np.unique(labels, return_counts=True)
    kernel_means = out_of_fold_proba[np.argsort(labels, kind="stable")]
    slopes = (kernel_means.T / bandwidth**2).astype(np.float32)
    offsets = (np.vecdot(kernel_means, kernel_means) / (2 * bandwidth**2)).astype(np.float32)
    densities = np.full(proba.shape, np.exp(MIN_EXPONENT))

    def compute_density_block(rows: slice) -> None:
        exponents = proba[rows].astype(np.float32) @ slopes
        exponents -= offsets
        exponents -= exponents.max(axis=1, keepdims=True)
        np.exp(np.maximum(exponents, MIN_EXPONENT, out=exponents), out=exponents)
        densities[rows, classes] = (
            np.add.reduceat(exponents, class_counts.cumsum() - class_counts, 1) / class_counts
        )

    run_in_parallel(
        compute_density_block,
        split_into_blocks(len(proba), max(64, MAX_BLOCK_ENTRIES // len(kernel_means))),
    )
    return densities
