"""Row and column selection of a `TrainingSet`, and its default folds."""

import numpy as np
import pandas as pd
import pytest

from klrbench.data.schema import make_numeric_schema
from klrbench.models.training_set import TrainingSet

X, LABELS = np.arange(18.0).reshape(6, 3), np.arange(6) % 2


def test_default_folds_stratify_equal_rows_as_independent_cases():
    labels = np.repeat([0, 1], [40, 10])
    training = TrainingSet(np.zeros((50, 2)), (), 2, labels=labels)
    class_counts = [np.bincount(labels[test]).tolist() for _, test in training.make_splits(5)]
    assert class_counts == [[8, 2]] * 5


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, np.ndarray.tolist])
def test_take_rows_reindexes_splits(convert):
    splits = [(np.delete(np.arange(6), test), np.array(test)) for test in ([0, 1], [2, 3], [4, 5])]
    subset = TrainingSet(convert(X), (), 2, labels=LABELS, splits=splits).take_rows([1, 4, 5])
    np.testing.assert_array_equal(subset.X, X[[1, 4, 5]])
    assert subset.labels.tolist() == [1, 0, 1]
    actual = [(train.tolist(), test.tolist()) for train, test in subset.splits]
    assert actual == [([1, 2], [0]), ([0], [1, 2])]


def test_drop_columns_updates_schema():
    training = TrainingSet(X, make_numeric_schema(3), 2, labels=LABELS).drop_columns((1,))
    np.testing.assert_array_equal(training.X, X[:, [0, 2]])
    assert [column.name for column in training.schema] == ["0", "2"]
