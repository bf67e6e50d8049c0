"""`LabelShiftClassifier`: adaptation, intervals and accepted inputs."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import SHIFTED, UNIFORM, make_blobs, make_table, sample_gaussians
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from klrbench import (
    LabelShiftClassifier,
    LabelShiftWarning,
)


@pytest.mark.parametrize(
    "corrupt",
    [lambda X: X + 0.7, lambda X: X * 1.6],
    ids=["moved", "scaled"],
)
def test_failed_check_disables_adaptation_unless_forced(corrupt):
    model = LabelShiftClassifier(LogisticRegression()).fit(*sample_gaussians(800, UNIFORM, 0))
    target = corrupt(sample_gaussians(600, SHIFTED, 1)[0])
    before = model.predict_proba(target)
    model.adapt(sample_gaussians(600, SHIFTED, 2)[0])
    with pytest.warns(LabelShiftWarning, match="nothing is adapted"):
        model.adapt(target)
    assert model.target_prior_ is None
    assert not model.assumption_holds_
    np.testing.assert_array_equal(model.predict_proba(target), before)
    with pytest.warns(LabelShiftWarning):
        assert model.adapt(target, force=True).target_prior_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "estimator", [None, LogisticRegression(), SVC(), ExtraTreesClassifier(30, random_state=0)]
)
def test_adapt_improves_accuracy_under_shift_and_has_unit_weights_without_shift(estimator):
    names = np.array(["d", "c", "b", "a"])
    X, y = sample_gaussians(900, UNIFORM, 0)
    model = LabelShiftClassifier(estimator).fit(X, names[y])
    target, truth = sample_gaussians(2000, SHIFTED, 1)
    before = model.score(target, names[truth])
    assert model.adapt(target).score(target, names[truth]) > before + 0.02
    np.testing.assert_allclose(model.target_prior_[::-1], SHIFTED, atol=0.06)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(target), model.predict(target)
    )
    assert (model.adapt(sample_gaussians(300, UNIFORM, 2)[0]).weights_ == 1).all()


def test_intervals_cover_target_prior_and_are_narrow():
    covered, widths = [], []
    for seed in range(40):
        class_prior = np.random.default_rng(seed).dirichlet(np.ones(4))
        model = LabelShiftClassifier(LogisticRegression()).fit(
            *sample_gaussians(400, UNIFORM, seed)
        )
        with warnings.catch_warnings(action="ignore"):
            model.adapt(sample_gaussians(400, class_prior, 100 + seed)[0], force=True)
        low, high = model.target_prior_interval_.T
        covered += list((low <= class_prior) & (class_prior <= high))
        widths += list(high - low)
    assert np.mean(covered) > 0.92
    assert np.mean(widths) < 0.25


def test_preset_accepts_frame_with_categories_and_missing_values():
    X, y = make_blobs(400, 3, separation=0.3)
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame["colour"] = np.array(["red", "green", "blue"])[y]
    frame["name"] = [f"row {i}" for i in range(400)]
    frame.loc[::7, "a"], frame.loc[::9, "colour"] = np.nan, None
    with pytest.warns(UserWarning, match="'name' is a row number"):
        model = LabelShiftClassifier().fit(frame[:300], y[:300])
    target = frame[300:][frame.columns[::-1]].copy()
    assert model.adapt(target).score(target, y[300:]) > 0.85
    target.loc[300, "colour"] = "mauve"
    with pytest.warns(UserWarning, match="mauve"):
        model.predict(target)


def test_wrapped_pipeline_accepts_text():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    texts = [" ".join(rng.choice(["aa", "bb"], 4, p=[0.8 - 0.6 * m, 0.2 + 0.6 * m])) for m in y]
    model = LabelShiftClassifier(make_pipeline(CountVectorizer(), LogisticRegression()))
    model.fit(texts[:400], y[:400]).adapt(
        [t for t, m in zip(texts[400:], y[400:], strict=True) if m]
    )
    assert model.target_prior_[1] > 0.85


def test_cv_must_hold_out_each_row_once():
    with pytest.raises(ValueError, match="exactly once"):
        LabelShiftClassifier(cv=ShuffleSplit(3)).fit(*sample_gaussians(100, UNIFORM, 0))


def test_bayes_adapts_to_single_class_batch():
    model = LabelShiftClassifier().fit(*make_table([100] * 3, 5, separation=4, seed=0))
    model.adapt(make_table([300, 0, 0], 5, separation=4, seed=1)[0])
    np.testing.assert_allclose(model.weights_, [3, 0, 0], atol=0.05)


@pytest.mark.parametrize("separation", [0.4, 1.2])
def test_interval_covers_class_of_ten_training_rows_at_high_prevalence(separation):
    is_covered, novelty_count = [], 0
    for seed in range(15):
        model = LabelShiftClassifier(LogisticRegression())
        model.fit(*make_table([590, 10], 4, separation, seed))
        for count in (100, 250, 500):
            target = make_table([500 - count, count], 4, separation, 100 + seed)[0]
            with warnings.catch_warnings(action="ignore"):
                low, high = model.adapt(target, force=True).target_prior_interval_[1]
            is_covered.append(low <= count / 500 <= high)
            novelty_count += model.novel_share_ > 0
    assert np.mean(is_covered) >= 0.9
    assert novelty_count <= 3


def test_estimator_attribute_is_the_unadapted_blend():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 8))).add_prefix("x").assign(kind=["a", "b"] * 200)
    model = LabelShiftClassifier().fit(X, (X.x0 > 0.3) ^ (X.kind == "a"))
    assert model.tree_weight_ > 0
    np.testing.assert_allclose(model.estimator_.predict_proba(X), model.predict_proba(X))
    assert model.estimator_.C_ > 0


def test_ccp_is_alias_of_cpm():
    (X, y), target = sample_gaussians(200, UNIFORM, 0), sample_gaussians(300, SHIFTED, 1)[0]
    ccp, cpm = (
        LabelShiftClassifier(LogisticRegression(), method).fit(X, y).adapt(target).weights_
        for method in ("ccp", "cpm")
    )
    np.testing.assert_array_equal(ccp, cpm)
