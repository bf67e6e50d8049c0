"""Novelty scores, the test for an excess of novel rows, and its warnings."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, run_predict
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from klrbench import LabelShiftClassifier, LabelShiftWarning
from klrbench.data.schema import make_numeric_schema
from klrbench.diagnostics.diagnosis import Diagnosis
from klrbench.diagnostics.messages import format_warnings
from klrbench.diagnostics.novelty import NoveltyDetector, NoveltyResult
from klrbench.kernel.neighbours import NeighbourIndex
from klrbench.shift.groups import Groups


def make_batch(counts, seed):
    """Return a table whose fourth class is absent from the `model` fixture's training rows."""
    return make_table(counts, 10, separation=1.6, seed=seed)


@pytest.fixture(scope="module")
def model():
    return LabelShiftClassifier(preset="tuned").fit(*make_batch([200, 200, 200, 0], 0))


@given(st.integers(0, 999))
def test_neighbour_index_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    X, labels, group_ids = rng.normal(size=(40, 3)), rng.integers(3, size=40), np.arange(40) // 2
    actual = NeighbourIndex(X, labels, group_ids).find_nearest(X, 3, group_ids)
    squared = np.where(group_ids[:, None] == group_ids, np.inf, cdist(X, X, "sqeuclidean"))
    np.testing.assert_allclose(actual.squared_distances, np.sort(squared)[:, :3], atol=1e-5)
    is_other_class = labels[squared.argmin(axis=1), None] != labels
    np.testing.assert_allclose(
        actual.other_class_squared_distances,
        np.where(is_other_class, squared, np.inf).min(1),
        atol=1e-5,
    )


def test_p_values_are_uniform_for_known_classes_and_small_for_unseen_class(model):
    X, y = make_batch([700, 700, 700, 100], 1)
    p_values = model.novelty_p_values(X)
    for level in (0.05, 0.5):
        assert np.mean(p_values[y < 3] <= level) == pytest.approx(level, abs=0.2 * level**0.5)
    assert p_values.min() > 0
    assert np.median(p_values[y == 3]) < 0.01


def test_shift_to_high_variance_class_is_rarely_reported_as_novel():
    def make_rows(counts, seed):
        X, y = make_batch(counts, seed)
        noise = np.random.default_rng([seed, 1]).normal(size=X.shape)
        return X.to_numpy() + 2 * (y == 2)[:, None] * noise, y

    false_alarm_count = 0
    for seed in range(100):
        (X, y), (target, _) = (
            make_rows([300, 300, 100], seed),
            make_rows([10, 10, 280], 1000 + seed),
        )
        detector = NoveltyDetector(X, make_numeric_schema(10), y, Groups(np.arange(700)))
        false_alarm_count += bool(
            detector.find_novel_rows(target, Groups(np.arange(300)), np.array([10, 10, 280]) / 300)
        )
    assert false_alarm_count <= 10


def test_new_class_is_reported_and_excluded_from_prior(model):
    X, y = make_batch([160, 80, 30, 60], 1)
    with pytest.warns(LabelShiftWarning, match="probably a new class") as caught:
        model.adapt(X)
    assert len(caught) == 1
    assert 0.05 < model.novel_share_ <= 60 / 330
    example = int(str(caught[0].message).split("such as ")[1].split(",")[0])
    assert y[example] == 3
    assert model.changed_columns_ == []
    np.testing.assert_allclose(model.target_prior_, np.array([160, 80, 30]) / 270, atol=0.03)
    low, high = model.target_prior_interval_.T
    for total in (270, 330):
        np.testing.assert_array_less(low, np.array([160, 80, 30]) / total)
        np.testing.assert_array_less(np.array([160, 80, 30]) / total, high)


def test_new_class_is_detected_despite_sparse_indicator_columns():
    rng = np.random.default_rng(0)
    X, target = (np.c_[rng.normal(size=(n, 5)), rng.random((n, 100)) < 0.002] for n in (900, 200))
    target[:, :5] += 6
    detector = NoveltyDetector(
        X, make_numeric_schema(105), np.zeros(900, int), Groups(np.arange(900))
    )
    assert np.mean(detector.compute_p_values(target) < 0.05) > 0.7


def test_novelty_warning_lists_duplicate_row_id_once():
    diagnosis = Diagnosis((), (), None, NoveltyResult(0.5, np.array([2, 0, 1]), "class"))
    (message,) = format_warnings(diagnosis, (), ["ann", "bob", "ann"], "keep", "")
    assert message.count("ann") == 1
    assert message.count("bob") == 1


def test_drift_and_invalid_column_are_distinguished_from_new_class(model):
    X, _ = make_batch([200, 200, 200, 0], 1)
    with pytest.warns(LabelShiftWarning) as caught:
        model.adapt(X + 3)
    assert "general drift" in str(caught[0].message)
    assert model.target_prior_ is None
    with pytest.warns(LabelShiftWarning, match="column 'x3'") as caught:
        model.adapt(X.assign(x3=np.where(np.arange(600) < 25, -999, X.x3)))
    assert "new class" not in " ".join(str(warning.message) for warning in caught)
    with pytest.warns(LabelShiftWarning, match="different scale"):
        assert model.adapt(X.assign(x3=X.x3 * 100)).novel_share_ == 0


def test_predict_lists_novel_ids_and_strict_sets_exit_code(cli):
    (train, y), (new, truth) = make_batch([100, 100, 100, 0], 0), make_batch([90, 90, 90, 30], 1)
    new = new.assign(key=[f"{'new' if c == 3 else 'old'}{i}" for i, c in enumerate(truth)])
    unlabelled_result, _, messages = run_predict(cli, train, y, new, "--id=key", "--preset=tuned")
    assert "such as new" in messages
    new.assign(y=truth).to_csv("new.csv", index=False)
    command = "predict", "train.csv", "new.csv", "--label=y", "--out=p.csv", "--preset=tuned"
    status, output, _ = cli(*command, "--id=key", "--strict")
    assert status == 1
    assert f"{np.mean(unlabelled_result.y == truth):.2%} after; 30 of them" in output
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), unlabelled_result)
    new[truth < 3].to_csv("new.csv", index=False)
    assert cli(*command, "--strict")[0] == 0


@pytest.mark.filterwarnings("error::klrbench.LabelShiftWarning")
def test_class_augmented_with_near_duplicates_is_not_novel():
    (X, y), (target, _) = make_batch([200, 200, 80], 0), make_batch([100, 100, 100], 1)
    rows = np.r_[np.arange(len(y)), np.tile(np.flatnonzero(y == 2), 3)]
    X = X.iloc[rows] + 0.02 * np.random.default_rng(5).normal(size=(len(rows), 10))
    model = LabelShiftClassifier(preset="tuned").fit(X, y[rows]).adapt(target)
    assert model.novel_share_ == 0
    np.testing.assert_allclose(model.target_prior_, 1 / 3, atol=0.03)


def test_unseen_categories_of_a_nearly_unique_column_are_not_novel():
    def make_cabins(counts, seed):
        X, y = make_table(counts, 3, seed=seed)
        codes = np.random.default_rng(seed).integers(3000, size=len(y))
        return X.assign(cabin=[f"cabin {code}" for code in codes]), y

    numeric_columns = make_column_transformer(("passthrough", ["x0", "x1", "x2"]))
    estimator = make_pipeline(numeric_columns, LogisticRegression())
    model = LabelShiftClassifier(estimator).fit(*make_cabins([800, 800], 0))
    with pytest.warns(UserWarning, match="cabin"):
        model.adapt(make_cabins([300, 100], 1)[0])
    assert model.novel_share_ == 0
    assert model.assumption_holds_
