"""Replicated rows share a fold, and natural duplicates do not."""

import numpy as np
import pytest
from helpers import make_blobs
from sklearn.model_selection import StratifiedKFold

from klrbench import KernelLogisticRegressionCV
from klrbench.estimators.validation import make_default_splits
from klrbench.models.replicates import find_replicated_rows


def make_discrete_data(row_count, column_count):
    """Return binary features, and labels that are the noisy XOR of the first two."""
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(row_count, column_count)).astype(float)
    return X, (X[:, 0] + X[:, 1] + (rng.random(row_count) < 0.2)).astype(int) % 2


@pytest.mark.parametrize("column_count", [2, 7, 10])
def test_natural_duplicates_get_scikit_learn_folds(column_count):
    X, y = make_discrete_data(500, column_count)
    splits = make_default_splits(StratifiedKFold(), X, y, None, np.ones(500))
    for actual, expected in zip(splits, StratifiedKFold().split(X, y), strict=True):
        np.testing.assert_array_equal(actual[0], expected[0])
        np.testing.assert_array_equal(actual[1], expected[1])


def test_appended_discrete_table_maps_to_its_original_rows():
    X, y = make_discrete_data(300, 7)
    originals = find_replicated_rows(np.tile(X, (2, 1)), np.tile(y, 2))
    np.testing.assert_array_equal(originals, np.tile(np.arange(300), 2))


def test_oversampled_rows_do_not_leak_and_are_all_validated():
    X, y = make_blobs(200, 2, separation=0, class_prior=[0.8, 0.2])
    rows = np.r_[np.arange(200), np.random.default_rng(0).choice(np.flatnonzero(y), 120)]
    model = KernelLogisticRegressionCV([100], [10]).fit(X[rows], y[rows])
    assert model.best_loss_ > 0.65
    np.testing.assert_array_equal(model.held_out_rows_, np.arange(320))


def test_replicated_classes_may_have_fewer_distinct_rows_than_folds():
    X, y = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 4
    splits = make_default_splits(
        StratifiedKFold(), np.tile(X, (3, 1)), np.tile(y, 3), None, np.ones(36)
    )
    assert len(splits) == 5
    for train, test in splits:
        assert set(train % 12).isdisjoint(test % 12)
