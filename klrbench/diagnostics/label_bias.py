"""A test for biased complementary labels that needs no true label.

Null hypothesis: given the true class and their number, the ruled-out classes are a uniform sample
of the M - 1 other classes. For any non-negative class weights w, the mean weight of the ruled-out
classes then has an expectation of at most (sum(w) - min(w)) / (M - 1), whatever the true class is.
Their ratio is thus an e-value. Each row's weights favour the classes that its nearest earlier rows
rule out, so the product over the rows is a supermartingale with mean at most 1. By Markov's
inequality its reciprocal is a p-value, for any features, class prior and sample size.
"""

from typing import Literal

import numpy as np

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.threads import split_into_blocks
from klrbench.data.duplicates import compute_row_ids
from klrbench.data.schema import Schema, make_numeric_schema
from klrbench.diagnostics.thresholds import BIAS_SIGNIFICANCE_LEVEL, MAX_TEST_ROWS
from klrbench.kernel.transition import has_true_label
from klrbench.models.encoding import FeatureEncoder

# The test averages one product for each neighbourhood size and each mixing fraction f, which
# replaces an e-value e by 1 + f (e - 1).
NEIGHBOUR_COUNTS = (8, 16, 32, 64, 128, 256)
MIXING_FRACTIONS = np.array([1, 0.5, 0.25])
BLOCK_ROWS = 256

# "estimable" and "unidentified" labels are both biased. Only the former have a true label of each
# class, from which the transition matrix can be estimated.
LabelBias = Literal["none", "estimable", "unidentified"]

BIASED_LABELS_MESSAGE = (
    "the complementary labels are biased: which classes are ruled out depends on the true class "
    "(p < {level:g}). Without the transition matrix the classes may be unidentifiable, so the "
    "predictions are unreliable, however well they agree with the candidate sets. Supply the "
    "matrix with {option}, or about 5 true labels of each class, as rows with exactly one candidate"
)


def format_bias_warning(option: str) -> str:
    """Return the warning about biased labels. `option` is how the user supplies the matrix."""
    return BIASED_LABELS_MESSAGE.format(level=BIAS_SIGNIFICANCE_LEVEL, option=option)


def diagnose_label_bias(
    X: FloatArray, schema: Schema, candidates: BoolArray, groups: IntArray | None = None
) -> LabelBias:
    """Test `candidates` for bias at `BIAS_SIGNIFICANCE_LEVEL`. An empty `schema` is all numeric."""
    if compute_bias_p_value(X, schema, candidates, groups) >= BIAS_SIGNIFICANCE_LEVEL:
        return "none"
    is_class_labelled = candidates[has_true_label(candidates)].any(axis=0)
    return "estimable" if is_class_labelled.all() else "unidentified"


def compute_bias_p_value(
    X: FloatArray, schema: Schema, candidates: BoolArray, groups: IntArray | None = None
) -> float:
    """Return the p-value of the hypothesis that the ruled-out classes are uniform."""
    from scipy.special import logsumexp

    rows = _select_independent_rows(X, candidates, groups)
    if len(rows) <= NEIGHBOUR_COUNTS[0]:
        return 1.0
    encoder = FeatureEncoder.from_training_data(X[rows], schema or make_numeric_schema(X.shape[1]))
    features, class_count = encoder(X[rows]).astype(np.float32), candidates.shape[1]
    is_ruled_out = ~candidates[rows]
    # Each row's ruled-out classes, as a distribution.
    outcomes = is_ruled_out / is_ruled_out.sum(axis=1, keepdims=True)
    log_products = np.zeros((len(NEIGHBOUR_COUNTS), len(MIXING_FRACTIONS)))
    for block in split_into_blocks(len(rows), BLOCK_ROWS):
        indices = np.arange(len(rows))[block]
        neighbours = _find_earlier_neighbours(features, indices)
        for size_index, neighbour_count in enumerate(NEIGHBOUR_COUNTS):
            is_testable = indices >= neighbour_count
            rates = outcomes[neighbours[is_testable, :neighbour_count]].mean(axis=1)
            # Only a rate above 1 / (M - 1) is evidence, since the true class explains a lower one.
            weights = np.maximum(rates * (class_count - 1), 1)
            bounds = (weights.sum(axis=1) - weights.min(axis=1)) / (class_count - 1)
            rows_tested = indices[is_testable]
            observed = outcomes[rows_tested]
            e_values = (weights * observed).sum(axis=1) / bounds
            log_products[size_index] += np.log1p(np.outer(e_values - 1, MIXING_FRACTIONS)).sum(0)
    return float(np.exp(min(0, np.log(log_products.size) - logsumexp(log_products))))


def _select_independent_rows(
    X: FloatArray, candidates: BoolArray, groups: IntArray | None
) -> IntArray:
    """Return up to `MAX_TEST_ROWS` shuffled rows that rule out at most half of the classes.

    A smaller candidate set limits the error that a bias can cause. One row of each group and of
    each set of equal rows is used, because their labels may be copies.
    """
    ruled_out_counts, class_count = (~candidates).sum(axis=1), candidates.shape[1]
    is_complementary = (ruled_out_counts > 0) & (ruled_out_counts <= class_count / 2)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_complementary))
    if class_count == 2 or not len(rows):
        return rows[:0]
    if groups is not None:
        rows = rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
    return rows[np.sort(np.unique(compute_row_ids(X[rows]), return_index=True)[1])][:MAX_TEST_ROWS]


def _find_earlier_neighbours(features: FloatArray, indices: IntArray) -> IntArray:
    """Return the nearest rows before each of the ascending `indices`, nearest first.

    Only the first `index` entries of a row are valid.
    """
    earlier = features[: indices[-1] + 1]
    sort_keys = np.vecdot(earlier, earlier) - 2 * features[indices] @ earlier.T
    sort_keys[np.arange(len(earlier)) >= indices[:, None]] = np.inf
    return np.argsort(sort_keys, axis=1)[:, : NEIGHBOUR_COUNTS[-1]]
