"""The default's choice among the dense solver, the active set and Nyström centres."""

import numpy as np
import pytest
from helpers import compute_gaussian_kernel, make_blobs

import klrbench
from klrbench import KernelLogisticRegressionCV, LabelShiftClassifier
from klrbench.compute.devices import CPU, Device
from klrbench.kernel.active_set import policy, selection
from klrbench.kernel.search import subsample
from klrbench.models import approximation, presets
from klrbench.models.base import DataShape
from klrbench.models.presets import ModelSpec
from klrbench.models.serialization import deserialize_coef


def plan_spec(monkeypatch, row_count, class_count, gigabytes=20, device=CPU):
    monkeypatch.setattr(presets, "get_usable_memory", lambda _: gigabytes * 1e9)
    return ModelSpec().plan_for_machine(DataShape(row_count, 128, class_count), device)


@pytest.mark.parametrize(
    ("row_count", "class_count", "gigabytes", "centres", "fallback_centres"),
    [
        (60_000, 10, 20, None, None),
        (60_001, 10, 20, 2000, None),
        (60_001, 50, 20, 3000, None),
        (30_000, 1000, 20, None, None),
        (96_000, 1000, 20, None, 8000),
        (96_000, 1000, 12, None, 3500),
        (1_000_000, 100, 60, 4000, None),
    ],
)
def test_centre_count_depends_on_rows_classes_and_memory(
    monkeypatch, row_count, class_count, gigabytes, centres, fallback_centres
):
    spec, message = plan_spec(monkeypatch, row_count, class_count, gigabytes)
    assert (spec.centres, spec.fallback_centres) == (centres, fallback_centres)
    assert (message is None) == (centres is None)


def test_gpu_uses_the_exact_kernel_while_it_fits_in_memory(monkeypatch):
    assert plan_spec(monkeypatch, 96_000, 1000, 68, Device("cuda")) == (ModelSpec(), None)
    spec, message = plan_spec(monkeypatch, 96_000, 1000, 20, Device("cuda"))
    assert spec.centres == 8000
    assert "would not fit in memory" in message


def test_estimated_time_is_continuous_at_the_dense_row_limit(monkeypatch):
    flops = [
        plan_spec(monkeypatch, rows, 1000)[0]
        .build_learner()
        .estimate_cost(DataShape(rows, 128, 1000))
        .flops
        for rows in (60_000, 60_001)
    ]
    assert flops[1] == pytest.approx(flops[0], rel=0.01)


def test_majority_class_disables_active_set_solver():
    class_sizes = np.full(1000, 50)
    assert policy.is_active_set_preferred(class_sizes, 128, 8000)
    class_sizes[0] = 40_000
    assert not policy.is_active_set_preferred(class_sizes, 128, 8000)


@pytest.fixture
def small_thresholds(monkeypatch):
    """Lower the thresholds, so that 600 rows of 40 classes count as a large sample."""
    for module in (policy, subsample):
        monkeypatch.setattr(module, "MAX_SUBSAMPLE_ROWS", 500)
        monkeypatch.setattr(module, "MAX_SUBSAMPLE_CLASSES", 40)
    monkeypatch.setattr(policy, "FLOPS_PER_BLOCK_ENTRY", 0)
    monkeypatch.setattr(selection, "RANDOM_ROW_COUNT", 20)
    monkeypatch.setattr(approximation, "MAX_DENSE_ROWS", 500)
    monkeypatch.setattr(approximation, "list_centre_counts", lambda _: [60])


def test_default_fit_is_sparse_and_round_trips_through_model_file(small_thresholds, tmp_path):
    X, y = make_blobs(1200, 40, n_features=3, separation=4)
    model = LabelShiftClassifier(preset="tuned").fit(X[:600], y[:600])
    assert model.estimator_.centres_ is None
    assert np.mean(model.estimator_.dual_coef_ != 0) < 0.3
    dense = LabelShiftClassifier(preset="tuned", centres=600).fit(X[:600], y[:600])
    assert np.mean(dense.estimator_.dual_coef_ != 0) > 0.9
    assert model.score(X[600:], y[600:]) == pytest.approx(dense.score(X[600:], y[600:]), abs=0.02)
    assert model.cv_accuracy_ == pytest.approx(dense.cv_accuracy_, abs=0.02)
    model.save(tmp_path / "model.klr")
    loaded = klrbench.load(tmp_path / "model.klr")
    np.testing.assert_array_equal(loaded.predict_proba(X[600:]), model.predict_proba(X[600:]))


def test_estimator_exposes_sparse_coefficients_in_row_order(small_thresholds):
    X, y = make_blobs(600, 40, separation=3)
    model = KernelLogisticRegressionCV([100], [0.05], search="adaptive", calibrate=False).fit(X, y)
    assert np.mean(model.dual_coef_ != 0) < 0.3
    expected = compute_gaussian_kernel(X, X, 0.05) @ model.dual_coef_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-2)


def test_overlapping_classes_fall_back_to_centres_with_a_warning(small_thresholds, caplog):
    X, y = make_blobs(600, 40, n_features=60, separation=0.3)
    model = LabelShiftClassifier(preset="tuned").fit(X, y)
    assert len(model.estimator_.centres_) == 60
    assert "it uses 60 Nyström centres" in caplog.text


def test_stored_class_index_out_of_range_raises_value_error():
    state = {"data": np.ones(1), "indices": np.array([7]), "indptr": np.arange(2), "shape": [1, 3]}
    with pytest.raises(ValueError, match="indices"):
        deserialize_coef(state)
