"""Conformal prediction sets: the threshold, the estimator and the command."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, run_predict, sample_posteriors
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from klrbench import LabelShiftClassifier, reweight
from klrbench.shift.conformal import compute_set_threshold


@given(st.integers(0, 10**6), st.integers(3, 200), st.sampled_from([0.51, 0.803, 0.901]))
def test_threshold_without_shift_is_the_split_conformal_order_statistic(seed, row_count, coverage):
    rng = np.random.default_rng(seed)
    proba, labels = rng.dirichlet(np.ones(3), row_count), np.arange(row_count) % 3
    scores = np.r_[np.sort(1 - proba[np.arange(row_count), labels]), 1]
    rank = coverage * (row_count + 1)
    actual = compute_set_threshold(proba, labels, np.bincount(labels) / row_count, coverage)
    # Where the rank is an integer, rounding may choose the next, more conservative score.
    assert (
        scores[int(np.ceil(rank - 1e-9)) - 1] - 1e-12
        <= 1 - actual
        <= scores[int(rank + 1e-9)] + 1e-12
    )


def test_weighted_threshold_keeps_coverage_under_label_shift():
    rng, source, target = (
        np.random.default_rng(0),
        np.array([0.9, 0.08, 0.02]),
        np.array([0.1, 0.3, 0.6]),
    )
    calibration, labels = sample_posteriors(rng, source, source, 20_000, separation=1.0)
    proba, truth = sample_posteriors(rng, source, target, 20_000, separation=1.0)
    true_proba = reweight(proba, target / source)[np.arange(len(truth)), truth]
    threshold = compute_set_threshold(reweight(calibration, target / source), labels, target, 0.9)
    assert np.mean(true_proba >= threshold) == pytest.approx(0.9, abs=0.02)


def test_command_and_estimator_give_the_same_sets_with_the_requested_coverage(cli):
    names = np.array(["c10", "c2", "c1"])
    (train, y), (target, truth) = (
        make_table([300] * 3, 4, 0.5),
        make_table([800, 150, 50], 4, 0.5, 1),
    )
    output = run_predict(cli, train, names[y], target, "--preset=tuned", "--coverage=0.9")[1]
    written = pd.read_csv("p.csv", keep_default_na=False).prediction_set
    model = LabelShiftClassifier(preset="tuned").fit(train, names[y]).adapt(target)
    sets = model.predict_set(target, coverage=0.9)
    assert [set(model.classes_[row]) for row in sets] == [
        set(text.split(";")) - {""} for text in written
    ]
    assert f"size at --coverage 0.9: {sets.sum(axis=1).mean():.2f} classes" in output
    assert sets[names[truth, None] == model.classes_].mean() == pytest.approx(0.9, abs=0.04)
    with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
        model.predict_set(target, coverage=90)
    exit_code, _, message = cli("predict", "train.csv", "new.csv", "--out=q.csv", "--coverage=90")
    assert exit_code == 2
    assert "--coverage must be between 0 and 1" in message


def test_sets_keep_coverage_when_poorly_separated_minority_class_becomes_frequent():
    coverages = []
    for seed in range(8):
        model = LabelShiftClassifier(LogisticRegression()).fit(*make_table([400, 5], 4, 0.4, seed))
        target, truth = make_table([200, 200], 4, 0.4, 100 + seed)
        sets = model.adapt(target, force=True).predict_set(target)
        coverages.append(sets[np.arange(400), truth].mean())
    assert np.mean(coverages) > 0.85
