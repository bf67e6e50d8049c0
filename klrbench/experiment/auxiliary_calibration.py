"""The method `calibrated`: a temperature and class biases that are fitted on auxiliary rows."""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.kernel.calibration import PRIOR_PRECISIONS, Calibrator
from klrbench.kernel.losses import CrossEntropyLoss
from klrbench.models.raw_scores import ScoreNormalizer

# The biases must cancel the log of the model's training prior. Under an exponential prior with an
# imbalance ratio of 100, that has a variance of about 2.
BIAS_PRECISION = 0.5
# This fixes the slope on log(class size) at 0, since auxiliary sizes do not depend on the model.
SLOPE_PRECISION = 1e9


def calibrate_on_auxiliary_rows(
    test_scores: FloatArray, auxiliary_scores: FloatArray, auxiliary_labels: IntArray
) -> FloatArray:
    """Return `test_scores` calibrated for a uniform class prior.

    The loss gives all auxiliary classes equal total weight, so their proportions are arbitrary.
    A class without auxiliary rows has the bias 0. A score of -inf denotes a probability of 0.
    """
    row_count, class_count = auxiliary_scores.shape
    if np.isinf(auxiliary_scores).any():
        normalizer = ScoreNormalizer.from_scores(auxiliary_scores, True, allow_rescaling=False)
        test_scores, auxiliary_scores = normalizer(test_scores), normalizer(auxiliary_scores)
    weights = 1 / np.bincount(auxiliary_labels)[auxiliary_labels]
    weights /= weights.mean()
    loss = CrossEntropyLoss(auxiliary_labels, class_count)
    calibrator = Calibrator(loss, weights, np.arange(row_count), weights[None])
    precisions = (PRIOR_PRECISIONS[0], SLOPE_PRECISION, BIAS_PRECISION)
    return calibrator(auxiliary_scores, prior_precisions=precisions)(test_scores)
