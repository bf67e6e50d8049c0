"""Detection of serial dependence between adjacent training rows, as in a time series."""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.schema import Schema
from klrbench.diagnostics import thresholds
from klrbench.kernel.neighbours import NeighbourIndex
from klrbench.models.encoding import FeatureEncoder

# The check uses this many evenly spaced blocks of consecutive rows.
BLOCK_COUNT, BLOCK_SIZE = 4, 500


def has_serial_dependence(X: FloatArray, schema: Schema, labels: IntArray) -> bool:
    """Return whether a row's nearest neighbour is often an adjacent row of the same class.

    Random folds then hold out rows whose near-duplicates are in training, and inflate the accuracy.
    """
    starts = np.linspace(0, max(len(X) - BLOCK_SIZE, 0), BLOCK_COUNT).astype(int)
    rows = np.unique(starts[:, None] + np.arange(min(BLOCK_SIZE, len(X))))
    if len(schema) < 3 or len(rows) < 50:
        return False  # sorting by one of a few columns has the same effect
    encoded, labels = FeatureEncoder.from_training_data(X[rows], schema)(X[rows]), labels[rows]
    nearest = NeighbourIndex(encoded, labels, rows).find_nearest(encoded, 1, rows)
    offsets, window = abs(rows[nearest.indices[:, 0]] - rows), thresholds.MAX_ADJACENT_OFFSET
    is_adjacent = (offsets <= window) & (labels[nearest.indices[:, 0]] == labels)
    # In a file that is sorted by class, the rows of a small class are adjacent by chance.
    chance = np.minimum(2 * window / np.bincount(labels)[labels], 1).mean()
    observed = np.mean(is_adjacent & (nearest.squared_distances[:, 0] > 0))
    return bool(observed - chance > thresholds.MIN_ADJACENT_EXCESS)
