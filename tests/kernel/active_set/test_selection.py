"""The sampling of active pairs."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from klrbench.kernel.active_set import selection
from klrbench.kernel.active_set.selection import sample_active_set


@pytest.fixture(params=range(3))
def inputs(request):
    rng = np.random.default_rng(request.param)
    labels = rng.choice(40, 2000, p=rng.dirichlet(np.ones(40)))
    return rng.lognormal(-4, 2, (40, 2000)).astype(np.float32), labels


def test_labels_and_important_pairs_are_active_with_unit_weight(inputs):
    importance, labels = inputs
    active_set = sample_active_set(importance, labels)
    np.testing.assert_array_equal(active_set.rows[active_set.label_pairs], np.arange(len(labels)))
    np.testing.assert_array_equal(active_set.classes[active_set.label_pairs], labels)
    weights = active_set.build_matrix(np.exp(active_set.log_weights)).toarray()
    assert (weights[labels, np.arange(len(labels))] == 1).all()
    assert (weights[importance > 2] == 1).all()


def test_weighted_pairs_estimate_the_total_importance(inputs):
    importance, labels = inputs
    importance = np.minimum(importance, 1)
    active_set = sample_active_set(importance, labels)
    sampled = importance[active_set.classes, active_set.rows]
    assert sampled.sum() < 0.7 * importance.sum()
    assert sampled @ np.exp(active_set.log_weights) == pytest.approx(importance.sum(), rel=0.04)


def test_initial_importance_marks_the_classes_of_the_nearest_rows():
    labels = np.arange(200) % 20
    X = 1e6 + np.random.default_rng(0).normal(size=(200, 3))
    importance = selection.estimate_initial_importance(X, labels, 21)
    distances = cdist(X, X).reshape(200, 10, 20).min(axis=1)
    # The nearest class is the row's own.
    expected = np.sort(distances.argsort(axis=1)[:, 1:5], axis=1)
    np.testing.assert_array_equal(np.nonzero(importance.T > 1)[1].reshape(200, 4), expected)


def test_class_with_many_important_rows_uses_the_other_classes_unused_entries(monkeypatch):
    monkeypatch.setattr(selection, "MAX_NEGATIVE_ROWS", 100)
    monkeypatch.setattr(selection, "MAX_BATCH_CLASSES", 1)
    importance = np.full((40, 800), 1e-3, np.float32)
    importance[0, :400] = 1
    sizes = np.bincount(sample_active_set(importance, np.arange(800) % 40).classes)
    assert sizes[0] > 400
    assert sizes @ sizes <= 40 * (20 + 100) ** 2


def test_negative_rows_are_capped(monkeypatch):
    monkeypatch.setattr(selection, "MAX_NEGATIVE_ROWS", 50)
    active_set = sample_active_set(np.ones((40, 800), np.float32), np.arange(800) % 40)
    assert set(np.bincount(active_set.classes)) == {20 + 50}
