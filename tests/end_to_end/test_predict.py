"""The `predict` command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_blobs, read_csv

from klrbench import LabelShiftClassifier
from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset

CLASS_NAMES = np.array(["007", "NA", "été"])


@pytest.fixture
def target_labels():
    """Write a training table and a shifted target, and return the target's true classes."""
    X, y = make_blobs(2500, 3, 3, separation=0.8)
    frame = pd.DataFrame(X.round(4), columns=["a", "b", "c"])
    frame["shade"] = np.where(X[:, 0] + X[:, 1] > 0, "dark", "light")
    frame["key"] = [f"k{i:04}" for i in range(2500)]
    frame.loc[::11, "b"] = np.nan
    frame.assign(kind=CLASS_NAMES[y])[:500].to_csv("train.csv", index=False)
    kept = 500 + np.flatnonzero((y[500:] == 0) | (np.arange(2000) % 8 == 0))
    frame.iloc[kept, ::-1].to_csv("target.csv", index=False)
    frame[500:900].to_csv("unshifted.csv", index=False)
    return CLASS_NAMES[y[kept]]


def call_predict(cli, *options, target="target.csv"):
    Path("out.csv").unlink(missing_ok=True)
    status, output, messages = cli(
        "predict", "train.csv", target, "--label", "kind", "--out", "out.csv", *options
    )
    assert status == 0, messages
    return pd.read_csv("out.csv", dtype={"kind": str}, keep_default_na=False), output, messages


def test_predict_adapts_and_preserves_row_order_and_class_names(cli, target_labels):
    adapted, output, messages = call_predict(cli, "--id", "key", "--shares", "shares.csv")
    assert list(adapted) == [
        "key",
        "kind",
        *(f"probability_{name}" for name in CLASS_NAMES),
        "novelty_p_value",
    ]
    assert list(adapted["key"]) == list(pd.read_csv("target.csv")["key"])
    np.testing.assert_array_equal(
        CLASS_NAMES[adapted.iloc[:, 2:-1].to_numpy().argmax(1)], adapted["kind"]
    )
    assert "Cross-validated accuracy" in output
    assert "'shade' (2)" in messages
    for row in read_csv("shares.csv"):
        assert float(row["low"]) < (target_labels == row["class"]).mean() < float(row["high"])
    unadapted, output, messages = call_predict(cli, "--no-adapt")
    assert "Class prior" not in output
    assert "'key' is a row number or unique identifier" in messages
    assert (adapted["kind"] == target_labels).mean() > (
        unadapted["kind"] == target_labels
    ).mean() + 0.03
    with_known_prior = call_predict(cli, "--prior", "shares.csv")[0]
    assert (with_known_prior["kind"] == adapted["kind"]).mean() > 0.95


@pytest.mark.parametrize("names", [["b", "c", "a"], ["9", "10", "11"]])
def test_estimator_matches_command(cli, target_labels, names):
    """The table has categories, Booleans, missing values and numbers that pandas rounds."""
    train, target = pd.read_csv("train.csv", dtype={"kind": str}), pd.read_csv("target.csv")
    train["kind"] = train["kind"].fillna("NA").map(dict(zip(CLASS_NAMES, names, strict=True)))
    for name, frame in {"train.csv": train, "target.csv": target}.items():
        frame.loc[::13, "shade"] = None
        frame.assign(flag=frame["c"] > 0, a=frame["a"] / 3).drop(columns="key").to_csv(
            name, index=False
        )
    train, target = pd.read_csv("train.csv", converters={"kind": str}), pd.read_csv("target.csv")
    model = LabelShiftClassifier().fit(train.drop(columns="kind"), train["kind"]).adapt(target)
    written = call_predict(cli)[0][[f"probability_{name}" for name in model.classes_]]
    np.testing.assert_allclose(written, model.predict_proba(target), atol=1e-6, rtol=0)


def test_unshifted_target_is_not_adapted(cli, target_labels):
    adapted, unadapted = (
        call_predict(cli, *flag, target="unshifted.csv")[0] for flag in ([], ["--no-adapt"])
    )
    pd.testing.assert_frame_equal(adapted, unadapted)


def test_failed_check_disables_adaptation_unless_forced(cli, target_labels):
    target = pd.read_csv("target.csv")
    target.assign(a=target["a"] - 3, b=target["b"] * 3, c=target["c"] + 3).to_csv(
        "target.csv", index=False
    )
    declined, output, messages = call_predict(cli, "--shares", "shares.csv")
    assert "assumption fails" in messages
    assert "estimated" not in output
    assert not Path("shares.csv").exists()
    pd.testing.assert_frame_equal(declined, call_predict(cli, "--no-adapt")[0])
    assert "estimated" in call_predict(cli, "--adapt")[1]


def test_unseen_categories_are_reported_and_target_labels_unused(cli, target_labels):
    expected = call_predict(cli, "--no-adapt")[0]
    target = pd.read_csv("target.csv").assign(kind="007")
    target["shade"] = target["shade"].str.upper()
    target.loc[0, "shade"] = "grey"
    target.to_csv("target.csv", index=False)
    actual, _, messages = call_predict(cli, "--no-adapt")
    assert "'grey' (1 of" in messages
    pd.testing.assert_frame_equal(actual[1:], expected[1:], atol=1e-4)


@pytest.mark.parametrize("option", [["--ruled-out", "not"], ["--candidates", "sets.csv"]])
def test_predict_learns_from_complementary_labels(cli, option):
    X, y = make_blobs(700, 3, seed=4, separation=3)
    ruled_out = (y + np.random.default_rng(0).integers(1, 3, 700)) % 3
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame[500:].to_csv("target.csv", index=False)
    pd.DataFrame(1 - np.eye(3, dtype=int)[ruled_out[:500]], columns=CLASS_NAMES).to_csv(
        "sets.csv", index=False
    )
    listed = {"not": CLASS_NAMES[ruled_out]} if "not" in option else {}
    frame.assign(**listed)[:500].to_csv("train.csv", index=False)
    actual, output, _ = call_predict(cli, *option)
    assert (actual["kind"] == CLASS_NAMES[y[500:]]).mean() > 0.9
    assert "not a ruled-out class" in output


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ([], "a,b,shade\n1,2,dark\n", "the training column 'c' is missing"),
        ([], "a,b,c,shade\n1,2,x,dark\n", "row 2, column 'c': 'x' is not a number"),
        ([], "a;b;c;shade\n1,5;2;3;dark\n", "set --decimal"),
        ([], "", "the file is empty"),
        (["--ignore", "z"], None, "no column 'z' (--ignore)"),
        (["--id", "z"], None, "no column 'z' (--id)"),
        (["--out", "train.csv"], None, "is the same file as"),
        (["--shares", "out.csv"], None, "is the same file as"),
        (["--prior", "prior.csv"], None, "row 3: unknown class 'ete'"),
        (["--prior", "uniform", "--no-adapt"], None, "cannot be combined"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(
    cli, target_labels, options, target, message
):
    if target is not None:
        Path("target.csv").write_text(target)
    Path("prior.csv").write_text("class,share\n007,1\nete,2\n")
    before = Path("train.csv").read_bytes()
    status, _, messages = cli(
        "predict", "train.csv", "target.csv", "--label", "kind", "--out", "out.csv", *options
    )
    assert status == 2, messages
    assert message in messages, messages
    assert Path("train.csv").read_bytes() == before
    assert not Path("out.csv").exists()


def test_gas_sensor_drift_fails_label_shift_check(cli, real_data):
    dataset = load_dataset(DatasetSettings(name="gas-drift"))
    frame = pd.DataFrame(dataset.X).add_prefix("x").assign(kind=dataset.labels)
    # OpenML's file has batch 10 in rows 0 to 3599, and batches 1 to 3 in the next 3275 rows.
    frame[3600:6875:4].to_csv("train.csv", index=False)
    frame[:3600:4].to_csv("target.csv", index=False)
    _, output, messages = call_predict(cli, "--preset=tuned")
    assert "assumption fails" in messages
    assert "estimated" not in output
