"""`load_results` and the `Results` object."""

import gzip
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import write_config

import klrbench
from klrbench.errors import InputError
from klrbench.results.formats import FORMAT_VERSION

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"
STORED_RUN = FORMATS_DIRECTORY / "version-3"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_frames_of_each_stored_format_match_its_files(version):
    directory = FORMATS_DIRECTORY / f"version-{version}"
    results = klrbench.load_results(str(directory))
    pd.testing.assert_frame_equal(results.repeats, pd.read_csv(directory / "repeats.csv"))
    expected_summary = pd.read_csv(directory / "summary.csv")
    pd.testing.assert_frame_equal(results.summary[expected_summary.columns], expected_summary)
    totals = results.classes.groupby("method")[["correct_rows", "test_rows"]].sum()
    accuracies = results.repeats.groupby("method")["accuracy"].mean()
    assert [*totals["correct_rows"] / totals["test_rows"]] == pytest.approx([*accuracies])


def test_latex_and_markdown_tables_equal_cli_output(cli):
    results = klrbench.load_results(STORED_RUN)
    options = ["--columns=metric", "--precision=1", "--notes=none", "--against=ccp"]
    latex = results.to_latex(columns="metric", precision=1, notes="none", against="ccp")
    assert latex == cli("table", STORED_RUN, "--format=tex", *options)[1]
    assert results.to_markdown(rows=["class"]) == cli("table", STORED_RUN, "--rows=class")[1]
    with pytest.raises(InputError, match="notes must be one of none, short, full, got 'all'"):
        results.to_latex(notes="all")


def test_results_display_as_table_in_terminal_and_notebook():
    results = klrbench.load_results(STORED_RUN)
    assert "97.70 ± 1.12 *" in repr(results)
    assert "<td><strong>97.70 ± 1.12</strong></td>" in results._repr_html_()


def test_plotted_values_equal_summary_means():
    results = klrbench.load_results(STORED_RUN)
    figure = results.plot()
    means = [line.get_xdata()[0] for line in figure.axes[0].lines]
    assert means == pytest.approx([*results.summary.query("metric == 'accuracy'")["mean"]])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(results.plot_diagnostics().axes) == 3


def test_missing_predictions_error_names_config_key():
    with pytest.raises(InputError, match="save_predictions: true"):
        _ = klrbench.load_results(STORED_RUN).predictions


def test_repeats_of_compressed_and_uncompressed_runs_are_concatenated():
    path = shutil.copytree(STORED_RUN, Path("run")) / "repeats.csv"
    Path("run/repeats.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    repeats = klrbench.load_results("run", FORMATS_DIRECTORY / "version-1").repeats
    assert repeats.columns[0] == "run"
    assert len(repeats) == 5 * 3 * 3 + 2 * 2 * 3


def test_results_read_original_data_after_run_directory_is_replaced(cli):
    cli("run", write_config(seeds={"sources": 1}), "--jobs=1")
    results = klrbench.load_results("results/a")
    cli("run", write_config(seeds={"sources": 2}), "--jobs=1")
    assert set(results.repeats["source"]) == {0}


def test_stored_predictions_and_timings_match_repeats():
    results = klrbench.load_results(FORMATS_DIRECTORY / "version-4")
    predictions, keys = results.predictions, ["source", "target", "method"]
    predictions["is_correct"] = predictions["label"] == predictions["prediction"]
    accuracies = predictions.groupby(keys)["is_correct"].mean()
    assert [*accuracies] == pytest.approx([*results.repeats["accuracy"]])
    pd.testing.assert_frame_equal(results.timings[keys], results.repeats[keys])
