"""Duplicate rows, groups of rows and serially dependent rows, from fit to output."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, read_csv, run_predict
from scipy.signal import lfilter

from klrbench import KernelLogisticRegressionCV, LabelShiftClassifier
from klrbench.data.schema import make_numeric_schema
from klrbench.diagnostics.row_order import has_serial_dependence


def test_resampled_training_rows_change_no_prediction_or_interval(cli):
    (train, y), target = make_table([270, 30]), make_table([500, 500], seed=1)[0]
    expected = run_predict(cli, train, y, target)
    rare = np.random.default_rng(0).choice(np.flatnonzero(y == 1), 240)
    for rows in (np.r_[np.arange(300), rare], np.tile(np.arange(300), 3)):
        actual = run_predict(cli, train.iloc[rows], y[rows], target)
        pd.testing.assert_frame_equal(actual[0], expected[0])
        assert actual[1] == expected[1]
        assert f"{len(rows) - 300} of {len(rows)} rows" in actual[2]


def test_duplicates_in_target_do_not_narrow_intervals():
    model, target = (
        LabelShiftClassifier().fit(*make_table([500, 500])),
        make_table([30, 30], seed=1)[0],
    )
    width, repeated_width = (
        np.ptp(model.adapt(t).target_prior_interval_) for t in (target, pd.concat([target] * 9))
    )
    assert repeated_width == pytest.approx(width, rel=0.1)


def run_experiment_on_frame(cli, frame, dataset="", kind="label_shift"):
    frame.to_csv("d.csv", index=False)
    Path("a.yaml").write_text(
        f"dataset: {{path: d.csv, label: y, {dataset}}}\nseeds: {{sources: 3, targets: 5}}\n"
        f"scenario: {{kind: {kind}}}"
    )
    status, output, messages = cli("run", "a.yaml", "--jobs=1")
    assert status == 0, messages
    rows = read_csv("results/a/repeats.csv")
    return np.mean([float(row["balanced_accuracy"]) for row in rows]), " ".join(
        (output + messages).split()
    )


@pytest.mark.parametrize("kind", ["label_shift", "complementary"])
def test_duplicated_noise_table_has_chance_level_accuracy(cli, kind):
    frame, y = make_table([100] * 3, 8, separation=0)
    accuracy, output = run_experiment_on_frame(cli, pd.concat([frame.assign(y=y)] * 2), kind=kind)
    assert accuracy < 0.4
    assert "300 of" in output


def make_grouped_table(counts, separation, seed):
    patients, y = make_table(counts, 8, separation, seed)
    rows = np.repeat(np.arange(len(y)), 6)
    noise = np.random.default_rng(seed).normal(0, 0.15, (len(rows), 8))
    return (patients.iloc[rows] + noise).assign(patient=[f"p{seed}-{i}" for i in rows]), y[rows]


def test_grouped_noise_has_chance_level_accuracy_with_group_column(cli):
    frame, y = make_grouped_table([40] * 3, 0, 0)
    assert run_experiment_on_frame(cli, frame.assign(y=y), "ignore: patient")[0] > 0.6
    assert run_experiment_on_frame(cli, frame.assign(y=y), "group: patient")[0] < 0.42


@pytest.mark.parametrize("has_target_groups", [True, False])
def test_groups_give_unbiased_cv_accuracy_and_no_warning(cli, has_target_groups):
    (train, y), (target, truth) = (
        make_grouped_table([60, 40], 0.35, 1),
        make_grouped_table([60, 40], 0.35, 2),
    )
    assert "add --group patient" in run_predict(cli, train, y, target, "--id=patient")[2]
    if not has_target_groups:
        target = target.drop(columns="patient")
    actual, output, messages = run_predict(
        cli, train, y, target, "--group=patient", "--shares=s.csv"
    )
    cv_accuracy = float(re.search(r"accuracy: (.*)%", output)[1]) / 100
    assert cv_accuracy == pytest.approx((actual.y == truth).mean(), abs=0.12)
    assert "warning" not in messages
    share = read_csv("s.csv")[0]
    assert float(share["low"]) < 0.5 < 0.7 < float(share["high"])
    model = LabelShiftClassifier().fit(train.drop(columns="patient"), y, groups=train.patient)
    model.adapt(target, groups=target.get("patient"))
    np.testing.assert_allclose(model.predict_proba(target), actual.iloc[:, 1:-1], atol=1e-6)


def test_default_folds_keep_duplicates_and_groups_together():
    frame, y = make_table([100, 100], separation=0)
    twice, noisy = np.tile(frame, (2, 1)), np.r_[frame, frame + 0.01]
    for X, groups in ((twice, None), (noisy, np.tile(np.arange(200), 2))):
        model = KernelLogisticRegressionCV([100], [10]).fit(X, np.tile(y, 2), groups)
        assert model.best_loss_ > 0.65


def make_table_with_natural_duplicates(row_count, seed):
    """Return independent rows with 20 distinct feature vectors, their labels and P(y = 1 | x)."""
    cars = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)).round(2)).add_prefix("x")
    rng = np.random.default_rng(seed)
    X = cars.iloc[rng.integers(20, size=row_count)]
    probability = np.where(X.x0 > 0.5, 0.7, 0.05)
    return X, rng.random(row_count) < probability, probability


def test_natural_duplicates_are_not_merged():
    (X, y, probability), (target, _, _) = (
        make_table_with_natural_duplicates(1000, 1),
        make_table_with_natural_duplicates(1000, 2),
    )
    with warnings.catch_warnings(action="error"):
        model = LabelShiftClassifier(preset="tuned").fit(X, y).adapt(target)
    assert model.merged_row_count_ == 0
    assert model.source_prior_[1] == y.mean()
    assert np.abs(model.predict_proba(X)[:, 1] - probability).mean() < 0.05
    assert np.ptp(model.target_prior_interval_[1]) < 0.2


def test_duplicates_option_overrides_the_automatic_rule(cli):
    X, y, _ = make_table_with_natural_duplicates(300, 1)
    with pytest.warns(UserWarning, match="merged"):
        model = LabelShiftClassifier(preset="tuned", duplicates="drop").fit(X, y)
    assert model.merged_row_count_ == X.assign(y=y).duplicated().sum()
    train, y = make_table([30, 30])
    doubled = pd.concat([train] * 2), np.tile(y, 2), train, "--preset=tuned"
    assert "60 of 120 rows" in run_predict(cli, *doubled)[2]
    assert "merged" not in run_predict(cli, *doubled, "--duplicates=keep")[2]


def test_serially_dependent_rows_trigger_warning_that_suggests_group_option(cli):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(lfilter([0.24], [1, -0.97], rng.normal(size=(400, 6)), axis=0)).add_prefix("x")
    y = np.repeat(rng.integers(2, size=20), 20)
    assert "--group" in run_predict(cli, X, y, X, "--preset=tuned")[2]
    grouped = X.assign(day=np.arange(400) // 20)
    assert (
        "adjacent" not in run_predict(cli, grouped, y, grouped, "--preset=tuned", "--group=day")[2]
    )


@pytest.mark.parametrize("counts", [[200, 200], [3] * 60])
@pytest.mark.parametrize("sort_keys", [["y"], ["y", "x0"], ["x0"]])
def test_sorted_independent_rows_are_not_serially_dependent(counts, sort_keys):
    X, y = make_table(counts, separation=3)
    frame = X.assign(y=y).sort_values(sort_keys)
    labels = frame.pop("y").to_numpy()
    assert not has_serial_dependence(frame.to_numpy(), make_numeric_schema(4), labels)
