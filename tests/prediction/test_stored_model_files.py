"""Stored model files of each format, with the predictions of the version that wrote them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import klrbench
from klrbench.io import archive
from klrbench.prediction import model_file

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"
VARIANTS = (
    "adapted",
    "centres",
    "complementary",
    "duplicates",
    "groups",
    "logits",
    "probabilities",
)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("expected_file", "options"), [("predictions.csv", []), ("unadapted.csv", ["--no-adapt"])]
)
def test_predict_command_reproduces_stored_predictions(cli, variant, expected_file, options):
    directory = FORMATS_DIRECTORY / f"model-1-{variant}"
    status, _, messages = cli(
        "predict", directory / "model.klr", directory / "new.csv", "--out=p.csv", *options
    )
    assert status == 0, messages
    expected = pd.read_csv(directory / expected_file)
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=1e-4)


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant != "adapted"])
def test_loaded_estimator_reproduces_stored_probabilities(variant):
    directory = FORMATS_DIRECTORY / f"model-1-{variant}"
    model = klrbench.load(directory / "model.klr")
    X = pd.read_csv(directory / "new.csv")[model.feature_names_in_]
    expected = pd.read_csv(directory / "unadapted.csv").filter(like="probability_")
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


def test_loaded_estimator_keeps_stored_adaptation():
    directory = FORMATS_DIRECTORY / "model-1-adapted"
    model = klrbench.load(directory / "model.klr")
    expected = pd.read_csv(directory / "adaptation.csv")
    np.testing.assert_array_equal(model.classes_, expected["class"])
    np.testing.assert_allclose(model.weights_, expected["weight"])
    np.testing.assert_allclose(model.target_prior_, expected["prior"])
    np.testing.assert_allclose(model.target_prior_interval_, expected[["lower", "upper"]])
    np.testing.assert_allclose(
        model.predict_proba(pd.read_csv(directory / "new.csv")),
        pd.read_csv(directory / "predict_proba.csv"),
        atol=1e-4,
    )


@pytest.mark.parametrize("name", ["model-1", *(f"model-1-{variant}" for variant in VARIANTS)])
def test_saving_a_loaded_model_writes_the_same_keys_and_values(tmp_path, name):
    stored_path, new_path = FORMATS_DIRECTORY / name / "model.klr", tmp_path / "model.klr"
    model_file.save_model(new_path, model_file.load_model(stored_path))
    expected = archive.load_state(stored_path) | {
        "klrbench": klrbench.__version__,
        "format_version": model_file.FORMAT_VERSION,
        "duplicates": "auto",
    }
    expected["choice"]["fallback_centres"] = None
    expected["training"]["transition"] = None
    np.testing.assert_equal(archive.load_state(new_path), expected)


def test_format_2_model_with_sparse_rows_reproduces_stored_predictions(cli):
    directory = FORMATS_DIRECTORY / "model-2"
    status, _, messages = cli(
        "predict", directory / "model.klr", directory / "new.csv", "--out=p.csv"
    )
    assert status == 0, messages
    expected = pd.read_csv(directory / "predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=1e-4)
