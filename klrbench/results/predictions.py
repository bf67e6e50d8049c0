"""The layout of `predictions.parquet`: one row per repeat, method and test row."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from klrbench.compute.arrays import FloatArray, IntArray


def build_prediction_table(
    keys: Mapping[str, int | str],
    class_names: Sequence[str],
    rows: IntArray,
    labels: IntArray | None,
    predicted: IntArray,
    proba: FloatArray | None,
    all_class_names: Sequence[str] = (),
) -> pa.Table:
    """Return the rows of `predictions.parquet` for one method in one repeat.

    Parameters
    ----------
    keys
        The leading constant columns, such as `source`, `target` and `method`.
    class_names
        The classes that `labels`, `predicted` and the columns of `proba` index.
    rows
        The index of each test row in its dataset.
    labels
        The true class indices. None, or -1 for one row, is written as null.
    proba
        The class probabilities. None is written as null.
    all_class_names
        The classes of all datasets in the run, which share one schema. Defaults to `class_names`.
    """
    row_count, names = len(rows), pa.array(class_names, pa.string())
    labels = np.full(row_count, -1) if labels is None else labels
    probabilities = {} if proba is None else dict(zip(class_names, proba.T, strict=True))
    columns = {key: pa.repeat(value, row_count) for key, value in keys.items()}
    columns["row"] = pa.array(rows, pa.int64())
    columns["label"] = names.take(pa.array(labels, mask=labels < 0))
    columns["prediction"] = names.take(predicted)
    for name in all_class_names or class_names:
        values = probabilities.get(name, pa.nulls(row_count))
        columns[f"probability_{name}"] = pa.array(values).cast(pa.float64())
    return pa.table(columns)
