"""The blend of the kernel model and boosted trees."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_blobs, read_csv, run_predict, write_config

from klrbench import LabelShiftClassifier
from klrbench.compute.devices import CPU
from klrbench.compute.threads import use_thread_pool
from klrbench.data.schema import make_numeric_schema
from klrbench.experiment.model_settings import ModelSettings
from klrbench.io import archive
from klrbench.models import blend, trees
from klrbench.models.base import DataShape
from klrbench.models.blend import BlendLearner
from klrbench.models.logistic import LogisticLearner
from klrbench.models.training_set import TrainingSet

LEARNER = BlendLearner(LogisticLearner())


def make_threshold_data(row_count, seed=0):
    """Return rows whose class is determined by thresholds on three of twelve columns."""
    X = np.random.default_rng(seed).exponential(size=(row_count, 12)).round(1)
    return X, np.where(X[:, 0] < 0.3, 0, np.where(X[:, 1] < 0.5, 1, 2 + (X[:, 2] < 0.7)))


def read_summary(output_directory):
    return Path(output_directory, "a/summary.md").read_text("utf-8")


def make_training_set(X, y):
    return TrainingSet(X, make_numeric_schema(X.shape[1]), y.max() + 1, labels=y)


@pytest.mark.slow
def test_blend_halves_kernel_error_on_threshold_classes():
    (X, y), (X_test, y_test) = make_threshold_data(800), make_threshold_data(2000, seed=1)
    models = [LabelShiftClassifier(preset=preset).fit(X, y) for preset in ("blend", "tuned")]
    assert models[0].tree_weight_ >= 0.7
    assert models[1].tree_weight_ == 0
    errors = [1 - model.score(X_test, y_test) for model in models]
    assert errors[0] < min(0.02, errors[1] / 2)


def test_useless_trees_are_trained_on_one_fold_only(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1200, 30))
    y = (X.sum(axis=1) > 0).astype(int)
    monkeypatch.setattr(trees.BoosterTrainer, "train_remaining_folds", None)
    model = LEARNER.fit(make_training_set(X, y))
    assert model.search.choice["tree_weight"] == 0
    np.testing.assert_array_equal(
        model.predict_scores(X), LEARNER.kernel.fit(make_training_set(X, y)).predict_scores(X)
    )


@pytest.mark.slow
def test_useless_kernel_model_is_fitted_on_subsample_only(monkeypatch):
    monkeypatch.setattr(blend, "should_run_pilot", lambda shape, _: shape.row_count > 5000)
    monkeypatch.setattr(blend, "PILOT_ROW_COUNT", 1000)
    (X, y), (X_test, y_test) = make_threshold_data(6000), make_threshold_data(2000, seed=1)
    model = LEARNER.fit(make_training_set(X, y))
    assert len(model.kernel.rows) < 1010
    assert np.mean(model.predict_scores(X_test).argmax(axis=1) == y_test) > 0.99
    assert np.mean(model.out_of_fold_scores.argmax(axis=1) == y[model.out_of_fold_rows]) > 0.99


def test_useless_trees_of_wide_table_are_dropped_after_probe(monkeypatch):
    X, y = make_blobs(300, 4, 120, separation=0.25)
    monkeypatch.setattr(trees.BoosterTrainer, "train_first_fold", None)
    assert LEARNER.fit(make_training_set(X, y)).trees is None


@pytest.mark.parametrize("class_count", [2, 4])
def test_probe_does_not_change_useful_trees_of_wide_table(monkeypatch, class_count):
    X, y = make_threshold_data(300)
    X = np.c_[X, np.random.default_rng(1).normal(size=(300, 110))]
    training = make_training_set(X, y % class_count)
    model = LEARNER.fit(training)
    monkeypatch.setattr(blend, "MAX_UNPROBED_COLUMNS", 1000)
    assert model.trees.weight >= 0.5
    np.testing.assert_array_equal(model.predict_scores(X), LEARNER.fit(training).predict_scores(X))


def test_fit_is_independent_of_cost_estimates(monkeypatch):
    monkeypatch.setattr(BlendLearner, "estimate_cost", None)
    monkeypatch.setattr(LogisticLearner, "estimate_cost", None)
    assert LEARNER.fit(make_training_set(*make_threshold_data(150))).trees


@pytest.mark.parametrize(
    ("row_count", "class_count", "centres", "expected"),
    [
        (10_000, 2, None, False),
        (30_000, 2, None, True),
        (30_000, 10, None, False),
        (100_000, 2, 2000, True),
        (100_000, 26, 2000, False),
        (2000, 2, 1999, False),
    ],
)
def test_pilot_runs_only_on_large_training_sets(row_count, class_count, centres, expected):
    assert blend.should_run_pilot(DataShape(row_count, 20, class_count), centres) == expected


def test_cost_of_many_classes_excludes_trees():
    many_classes, few_classes = DataShape(14_200, 128, 355), DataShape(14_200, 128, 26)
    assert LEARNER.estimate_cost(many_classes) == LEARNER.kernel.estimate_cost(many_classes)
    assert (
        LEARNER.estimate_cost(few_classes).flops > LEARNER.kernel.estimate_cost(few_classes).flops
    )


def test_scores_are_identical_across_thread_counts_and_serialization(tmp_path):
    X, y = make_threshold_data(400)
    with use_thread_pool(1):
        model = LEARNER.fit(make_training_set(X, y))
    with use_thread_pool(3):
        archive.save_state(tmp_path / "m.npz", LEARNER.fit(make_training_set(X, y)).to_state())
    restored = LEARNER.restore_model(archive.load_state(tmp_path / "m.npz"), CPU)
    assert model.trees
    np.testing.assert_array_equal(restored.predict_scores(X), model.predict_scores(X))
    np.testing.assert_array_equal(restored.out_of_fold_scores, model.out_of_fold_scores)


def test_booster_prints_nothing_in_worker_thread(capfd):
    training = make_training_set(*make_threshold_data(100))
    splits = training.make_splits(5)
    trainer = trees.BoosterTrainer(training, splits)
    booster = trainer._create_booster(splits[0], "best", seed=0)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(trainer._train_stage, booster).result()
    assert capfd.readouterr() == ("", "")


def test_trees_are_not_trained_on_validation_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 6)
    X = rng.normal(size=(100, 5))[groups] + 0.01 * rng.normal(size=(600, 5))
    y = rng.integers(2, size=100)[groups]
    assert LabelShiftClassifier().fit(X, y, groups).cv_accuracy_ < 0.65


def test_class_score_averages_only_folds_that_contain_the_class():
    X, y = make_blobs(200, 3)
    y[0] = 3
    trainer = trees.BoosterTrainer(data := make_training_set(X, y), splits := data.make_splits(5))
    boosters = trainer.train_remaining_folds(trainer.train_first_fold(splits[0]), splits)
    with_class = [fit for fit in boosters if 0 in fit.training_rows]
    assert len(with_class) == 4
    np.testing.assert_allclose(
        trainer.average_boosters(boosters)(X)[:, 3],
        trainer.average_boosters(with_class)(X)[:, 3],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("model", "preset"),
    [
        ({}, "blend"),
        ({"centres": 50}, "blend"),
        ({"C": 1}, "tuned"),
        ({"C": 1, "preset": "blend"}, "blend"),
    ],
)
def test_kernel_setting_implies_tuned_preset_unless_blend_is_requested(model, preset):
    assert ModelSettings.model_validate(model).preset == preset


@pytest.mark.slow
def test_run_reports_blend_weight_identically_for_any_job_count(cli):
    config = write_config(model={"preset": "blend", "centres": 60})
    for job_count in (1, 2):
        cli("run", config, f"--out={job_count}", f"--jobs={job_count}")
    assert "Model blend on 60 centres" in read_summary("1")
    assert "weight of the trees in the blend" in read_summary("1")
    first, second = (read_csv(f"{jobs}/a/repeats.csv") for jobs in (1, 2))
    assert first == second
    assert any(float(row["tree_weight"]) for row in first)


def test_complementary_scenario_trains_no_trees(cli):
    model = {"preset": "blend"}
    config = write_config(
        scenario={"kind": "complementary"}, model=model, methods=["klr", "supervised"]
    )
    cli("run", config, "--jobs=1")
    assert "Model tuned" in read_summary("results")
    assert "tree_weight" not in read_csv("results/a/repeats.csv")[0]


def test_missing_lightgbm_falls_back_to_kernel_model_with_warning(cli, monkeypatch, request):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    trees.is_lightgbm_available.cache_clear()
    request.addfinalizer(trees.is_lightgbm_available.cache_clear)
    status, _, messages = cli("run", write_config(model={"preset": "blend"}), "--jobs=1")
    assert status == 0
    assert "Model tuned" in read_summary("results")
    assert "libomp" in messages
    assert "libgomp1" in messages
    X, y = make_blobs(100, 2)
    frame = pd.DataFrame(X).add_prefix("x")
    assert "libomp" in run_predict(cli, frame, y, frame)[2]
    with pytest.warns(UserWarning, match="libomp"):
        LabelShiftClassifier().fit(X, y)
