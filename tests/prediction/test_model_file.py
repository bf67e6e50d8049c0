"""Saving and loading of model files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, run_predict
from sklearn.linear_model import LogisticRegression

import klrbench
from klrbench import LabelShiftClassifier, LabelShiftWarning
from klrbench.prediction import model_file

STORED_DIRECTORY = Path(__file__).parents[1] / "formats" / "model-1"


def make_mixed_table(counts, seed):
    """Return a table with a categorical column and missing values."""
    X, y = make_table(counts, 5, seed=seed)
    rng = np.random.default_rng(seed)
    X["kind"] = np.where(rng.random(len(y)) < 0.7, np.array(["a", "b", "c"])[y], "d")
    X.loc[rng.random(len(y)) < 0.1, "x4"] = np.nan
    return X, y


@pytest.mark.parametrize("corrupted_columns", [{}, {"x0": np.nan}])
def test_saved_model_matches_direct_prediction(cli, corrupted_columns):
    (train, y), (target, _) = make_mixed_table([70] * 3, 0), make_mixed_table([150, 30, 10], 1)
    target = target.assign(**corrupted_columns)
    direct, output, _ = run_predict(cli, train, y, target, "--shares=direct.csv")
    status, _, messages = cli("fit", "train.csv", "--label=y", "--out=m.klr")
    assert status == 0
    assert "contains the training rows" in messages
    Path("train.csv").unlink()
    assert cli("predict", "m.klr", "new.csv", "--out=q.csv", "--shares=s.csv")[:2] == (0, output)
    pd.testing.assert_frame_equal(pd.read_csv("q.csv"), direct)
    assert Path("s.csv").read_text() == Path("direct.csv").read_text()
    model = klrbench.load("m.klr")
    with pytest.warns(LabelShiftWarning) if corrupted_columns else np.errstate():
        model.adapt(target)
    np.testing.assert_allclose(model.predict_proba(target), direct.iloc[:, 1:4], atol=1e-6)
    np.testing.assert_allclose(model.novelty_p_values(target), direct.novelty_p_value, atol=1e-6)
    assert list(model.predict(target)) == list(direct.y)


def test_complementary_model_round_trips(cli):
    (train, y), (target, _) = make_table([60] * 3), make_table([20] * 3, seed=1)
    train.assign(no=(y + 1 + np.arange(180) % 2) % 3).to_csv("train.csv", index=False)
    target.to_csv("new.csv", index=False)
    assert cli("predict", "train.csv", "new.csv", "--ruled-out=no", "--out=p.csv")[0] == 0
    assert cli("fit", "train.csv", "--ruled-out=no", "--out=m.klr")[0] == 0
    assert cli("predict", "m.klr", "new.csv", "--out=q.csv")[0] == 0
    assert Path("p.csv").read_text() == Path("q.csv").read_text()
    assert list(klrbench.load("m.klr").predict(target)) == list(pd.read_csv("p.csv")["class"])


@pytest.mark.parametrize("classes", [["10", "9", "x"], [2.0, 10.0, 3.0], [7, 8, 9]])
def test_load_restores_classes_and_adaptation(cli, classes):
    (train, y), (target, _) = make_table([50] * 3, 5), make_table([150, 20, 5], 5, seed=1)
    model = LabelShiftClassifier(preset="tuned").fit(train, pd.Series(classes, name="k")[y])
    with pytest.warns(LabelShiftWarning, match="'x1'"):
        model.adapt(target.assign(x1=np.nan)).save("m.klr")
    loaded = klrbench.load("m.klr")
    np.testing.assert_array_equal(loaded.predict_proba(target), model.predict_proba(target))
    np.testing.assert_array_equal(loaded.target_prior_, model.target_prior_)
    assert list(loaded.predict(target)) == list(model.predict(target))
    assert loaded.get_params() == model.get_params()
    assert loaded.changed_columns_ == ["x1"]
    target.to_csv("new.csv", index=False)
    assert cli("predict", "m.klr", "new.csv", "--out=p.csv")[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("p.csv")[[f"probability_{name}" for name in model.classes_]],
        loaded.adapt(target).predict_proba(target),
        atol=1e-6,
    )


def test_format_1_blend_reproduces_stored_predictions(cli):
    assert (
        cli("predict", STORED_DIRECTORY / "model.klr", STORED_DIRECTORY / "new.csv", "--out=p.csv")[
            0
        ]
        == 0
    )
    expected = pd.read_csv(STORED_DIRECTORY / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=1e-4)
    assert klrbench.load(STORED_DIRECTORY / "model.klr").tree_weight_ > 0


def test_corrupted_file_gives_one_error_line(cli):
    original = (STORED_DIRECTORY / "model.klr").read_bytes()
    offsets = np.linspace(0, len(original) - 1, 25).astype(int)
    flipped = [
        original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]
        for offset in offsets
    ]
    for content in [*flipped, *(original[:offset] for offset in offsets), b"x,y\n1,2\n"]:
        Path("m.klr").write_bytes(content)
        status, _, message = cli("predict", "m.klr", STORED_DIRECTORY / "new.csv", "--out=p.csv")
        assert (status, message.count("\n")) == (2, 1)
        assert "corrupt" in message
    with pytest.raises(ValueError, match="corrupt"):
        klrbench.load("m.klr")


def test_invalid_use_of_model_file_is_reported(cli, monkeypatch):
    pd.read_csv(STORED_DIRECTORY / "new.csv").drop(columns="x2").to_csv("new.csv", index=False)
    command = "predict", STORED_DIRECTORY / "model.klr", "new.csv", "--out=p.csv"
    assert cli(*command)[0] == 2
    assert "column 'x2' is missing" in cli(*command)[2]
    assert "pass --preset to `klrbench fit`" in cli(*command, "--preset=tuned")[2]
    with pytest.raises(ValueError, match="exists and is not a model file"):
        klrbench.load(STORED_DIRECTORY / "model.klr").save("new.csv")
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    assert cli(*command)[0] == 2
    assert "newer format of klrbench" in cli(*command)[2]
    with pytest.raises(ValueError, match=r"LogisticRegression\) cannot be saved.*joblib"):
        LabelShiftClassifier(LogisticRegression()).fit(*make_table([20, 20])).save("m.klr")


def test_new_model_file_contains_only_json_and_numeric_arrays():
    X, y = make_mixed_table([40] * 3, 0)
    LabelShiftClassifier().fit(X, np.array(["a", "b", "c"], object)[y]).save("m.klr")
    with zipfile.ZipFile("m.klr") as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".npy"}
    with np.load("m.klr", allow_pickle=False) as arrays:
        assert {arrays[name].dtype.kind for name in arrays} <= set("biufU")
        assert json.loads(arrays["record"].tobytes())["format_version"] == model_file.FORMAT_VERSION


def test_checksum_is_verified_before_the_archive_is_opened(monkeypatch):
    Path("m.klr").write_bytes(b"x" + (STORED_DIRECTORY / "model.klr").read_bytes())
    opened_files = []
    monkeypatch.setattr(model_file, "unpack_state", opened_files.append)
    with pytest.raises(ValueError, match="corrupt"):
        klrbench.load("m.klr")
    assert opened_files == []
