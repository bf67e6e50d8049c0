"""Detection of replicated rows, which must share a fold to prevent leakage in cross-validation."""

import numpy as np

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.duplicates import MIN_DISTINCT_ROW_COUNT, compute_row_ids, deduplicate_rows


def find_replicated_rows(X: FloatArray, labels: IntArray) -> IntArray:
    """Return, for each row of `X`, the index of the row that it replicates, or its own index.

    Rows with equal features and `labels` are independent cases, except in two situations:

    - Their duplicate counts show that the table was oversampled or appended to itself.
    - Half of the columns uniquely identify every distinct row. Independent rows would agree on
      those columns more often than on all, so the equal rows are replicates.
    """
    keys = compute_row_ids(np.column_stack([compute_row_ids(X), labels]).astype(float))
    _, first_indices = np.unique(keys, return_index=True)
    distinct_count = len(first_indices)
    if distinct_count == len(X):
        return np.arange(len(X))
    if distinct_count >= MIN_DISTINCT_ROW_COUNT and X.shape[1] > 1:
        halves = np.array_split(X[first_indices], 2, axis=1)
        if any(compute_row_ids(half).max() + 1 == distinct_count for half in halves):
            return first_indices[keys]
    return deduplicate_rows(X, labels).representative_indices
