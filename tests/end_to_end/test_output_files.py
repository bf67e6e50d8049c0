"""Output files of the CLI: their content, and the protection of existing files."""

import os
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, read_csv, write_config

from klrbench import LabelShiftClassifier
from klrbench.data.formats import delimited
from klrbench.prediction import pipeline

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX links, pipes and modes")


@pytest.fixture
def predict_runner(cli):
    """A function that runs `predict` with a given `--out` on labels that resemble formulas."""
    frame, y = make_table([30] * 3, separation=3)
    frame.assign(y=np.array(["+", "-", "-1e3"])[y]).to_csv("train.csv", index=False)
    frame.assign(key=[f"=k{i}" for i in range(90)]).to_csv("new.csv", index=False)
    return lambda output_path: cli(
        "predict", "train.csv", "new.csv", "--label=y", "--id=key", "--out", output_path
    )


def test_predict_does_not_overwrite_file_of_different_type(predict_runner):
    Path("thesis.docx").write_text("user content")
    assert predict_runner("thesis.docx")[0] == 2
    assert Path("thesis.docx").read_text() == "user content"


def test_predict_overwrites_its_previous_output_with_other_extension(predict_runner):
    assert predict_runner("predictions.txt")[0] == 0
    assert predict_runner("predictions.txt")[0] == 0


@pytest.mark.parametrize(
    ("output_path", "expected_message"),
    [
        (".", "output path . is a directory"),
        ("train.csv", "output path train.csv is the same file as the input train.csv"),
        ("p.XLSX", "output path p.XLSX has the unsupported extension .xlsx"),
    ],
)
def test_predict_rejects_invalid_output_path(predict_runner, output_path, expected_message):
    exit_code, _, stderr = predict_runner(output_path)
    assert exit_code == 2
    assert expected_message in stderr


@posix_only
def test_predict_preserves_permissions_symlinks_and_fifos(predict_runner):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    os.mkfifo("pipe.csv")
    assert predict_runner("link.csv")[0] == 0
    assert predict_runner("pipe.csv")[0] == 2
    assert Path("link.csv").is_symlink()
    assert Path("pipe.csv").is_fifo()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    assert len(read_csv("private.csv")) == 90
    Path("thesis.docx").write_text("user content")
    Path("document_link.csv").symlink_to("thesis.docx")
    assert predict_runner("document_link.csv")[0] == 2
    assert Path("thesis.docx").read_text() == "user content"


def test_predict_escapes_formulas_in_csv_but_not_in_parquet(predict_runner):
    assert "90 cells would be evaluated as spreadsheet formulas" in predict_runner("p.csv")[2]
    rows = read_csv("p.csv")
    assert {row["y"] for row in rows} == {"+", "-", "-1e3"}
    assert rows[0]["key"] == "'=k0"
    assert "formulas" not in predict_runner("p.parquet")[2]
    parquet_frame = pd.read_parquet("p.parquet")
    assert list(parquet_frame.y) == [row["y"] for row in rows]
    assert parquet_frame.key[0] == "=k0"


@pytest.mark.parametrize("content", ['{"name": "my web app"}', "[]", "not JSON"])
def test_run_does_not_overwrite_directory_with_unrecognized_manifest(cli, content):
    Path("results/a").mkdir(parents=True)
    Path("results/a/manifest.json").write_text(content)
    assert cli("run", write_config(), "--jobs=1")[0] == 2
    assert [path.read_text() for path in Path("results").rglob("*.*")] == [content]


@posix_only
def test_run_preserves_symlinked_run_directory_and_file_permissions(cli):
    Path("link_target").mkdir()
    Path("results").mkdir()
    Path("results/a").symlink_to("../link_target")
    assert cli("run", write_config(), "--jobs=1")[0] == 0
    Path("link_target/repeats.csv").chmod(0o600)
    assert cli("run", "a.yaml", "--jobs=1")[0] == 0
    assert Path("results/a").is_symlink()
    assert stat.S_IMODE(Path("link_target/repeats.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("file_name", ["new.csv", "new.parquet"])
def test_predict_on_chunked_target_matches_estimator(cli, monkeypatch, file_name):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(pipeline, "TARGET_SAMPLE_BOUNDS", (400, 400))
    (train, y), target = make_table([60] * 3), make_table([2500, 400, 100], seed=1)[0]
    train.assign(y=y).to_csv("train.csv", index=False)
    target.to_csv(file_name, index=False) if file_name.endswith("csv") else target.to_parquet(
        file_name
    )
    arguments = ["predict", "train.csv", file_name, "--label=y", "--out=p.csv"]
    assert "Wrote 3000 predictions" in cli(*arguments)[2]
    expected = LabelShiftClassifier().fit(train, y).adapt(target).predict_proba(target)
    np.testing.assert_allclose(pd.read_csv("p.csv").iloc[:, 1:-1], expected, atol=1e-6)
    if file_name.endswith("csv"):
        with Path(file_name).open("a") as file:
            file.write("\n1,2,oops,4\n")
        assert "row 3003, column 'x2'" in cli(*arguments)[2]
