"""`klrbench table`: layouts, captions, marks and pairing."""

import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import compile_latex, read_csv, write_config
from scipy import stats

from klrbench.report.render import render_tables
from klrbench.report.statistics import adjust_holm
from klrbench.report.tables import build_summary_tables
from klrbench.results.reading import read_runs

STORED_RUN = Path(__file__).parents[1] / "formats" / "version-3"


def read_table(cli, *arguments, metric="accuracy"):
    status, output, messages = cli("table", *arguments, "--format=csv", f"--metric={metric}")
    assert status == 0, messages
    return list(csv.DictReader(io.StringIO(output)))


def test_summary_files_match_repeats(cli):
    _, output, _ = cli("run", write_config(), "--jobs", 1)
    repeats = read_csv("results/a/repeats.csv")
    for row in read_csv("results/a/summary.csv"):
        scale = 100 if row["metric"] == "accuracy" else 1
        values = [scale * float(r[row["metric"]]) for r in repeats if r["method"] == row["method"]]
        assert float(row["mean"]) == pytest.approx(np.mean(values))
        assert float(row["std"]) == pytest.approx(np.std(values, ddof=1))
        assert row["source_draws"] == "3"
    assert "3 × 2" in output
    assert "published" not in output
    summary = Path("results/a/summary.md").read_text("utf-8")
    assert cli("table", "results/a", "--notes=full")[1] == summary


def test_run_prints_one_table_per_config_and_one_legend(cli):
    _, output, _ = cli("run", write_config("a"), write_config("b"), "--jobs=1")
    assert len(re.findall("^method +accuracy.* cross-entropy$", output, re.MULTILINE)) == 2
    assert output.count("Mean ± standard deviation") == 1


def test_significance_marks_match_paired_t_tests_over_source_draws(cli):
    config = write_config(
        n_classes=8,
        scenario={"source_alpha": 0.3},
        methods=["baseline", "ccp", "oracle"],
        seeds={"sources": 12},
    )
    cli("run", config, "--jobs=1")
    accuracies = np.array([float(row["accuracy"]) for row in read_csv("results/a/repeats.csv")])
    baseline, *others = accuracies.reshape(12, 2, 3).mean(axis=1).T
    expected = adjust_holm([stats.ttest_rel(other, baseline).pvalue for other in others])
    rows = read_table(cli, "results/a")
    assert [float(row["p_holm"]) for row in rows[1:]] == pytest.approx(expected)
    assert [row["best"] for row in rows] == ["False", "True", "False"]
    markdown = cli("table", "results/a", "--metric=accuracy", "--against=ccp")[1].splitlines()
    assert "‡" in markdown[4]
    assert "**" in markdown[5]
    assert "**" not in markdown[6]
    latex = cli("table", "results/a", "--format=tex")[1]
    assert "Holm" in next(line for line in latex.splitlines() if line.startswith(r"\caption"))


def test_pivoted_table_means_equal_unpivoted_means(cli):
    cli("run", write_config(sweep={"scenario.n_source": [100, 150]}), "--jobs=1")
    rows_by_size = read_table(cli, "results/a", "--columns=method")
    rows_by_method = read_table(cli, "results/a", "--rows=method", "--columns=n_source")
    for row in read_table(cli, "results/a"):
        size, method = row["scenario.n_source"], row["method"]
        assert rows_by_size[size == "150"][f"{method} mean"] == row["mean"]
        assert rows_by_method[method == "ccp"][f"{size} mean"] == row["mean"]
    assert "one cell" in cli("table", "results/a", "--rows=dataset", "--columns=method")[2]
    assert "did you mean 'method'" in cli("table", "results/a", "--rows=metod")[2]


@pytest.mark.parametrize("base_seed", [0, 1])
def test_runs_are_paired_only_if_sampled_rows_are_identical(cli, base_seed):
    other_config = write_config("b", methods=["ccp"], seeds={"base": base_seed}, model={"C": 100})
    cli("run", write_config(methods=["baseline"]), other_config, "--jobs=1")
    is_paired = base_seed == 0
    for against in ("baseline", "a:baseline"):
        status, output, messages = cli("table", "results/a", "results/b", "--against", against)
        assert status == (0 if is_paired else 2)
        assert ("sampled different rows" in messages) != is_paired
        assert ("[" in output) == is_paired
    assert bool(read_table(cli, "results/a", "results/b")[1].get("gain")) == is_paired


def test_metric_columns_equal_the_separate_tables(cli):
    metrics = "accuracy,calibration_error"
    wide_rows = read_table(cli, STORED_RUN, "--columns=metric", metric=metrics)
    row_by_method = {row["method"]: row for row in wide_rows}
    long_rows = read_table(cli, STORED_RUN, metric=metrics)
    assert (len(wide_rows), len(long_rows)) == (3, 6)
    for row in long_rows:
        for column in ("mean", "std", "best", "p_holm"):
            assert row_by_method[row["method"]][f"{row['metric']} {column}"] == row[column]


def test_class_rows_are_mean_accuracies_from_classes_csv(cli):
    stored_rows = read_csv(STORED_RUN / "classes.csv")
    table_rows = read_table(cli, STORED_RUN, "--rows=class")
    assert [row["class"] for row in table_rows] == list("0123456789")
    for table_row in table_rows:
        accuracies = [
            100 * int(row["correct_rows"]) / int(row["test_rows"])
            for row in stored_rows
            if (row["method"], row["class"]) == ("ccp", table_row["class"])
        ]
        assert float(table_row["ccp mean"]) == pytest.approx(np.mean(accuracies))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rows=class", "--metric=macro_f1"], "supports only accuracy"),
        (["--precision=-1"], "from 0 to 12, got -1"),
        (["--metric=fit_seconds"], "no run has 'fit_seconds'"),
    ],
)
def test_invalid_option_is_reported(cli, options, message):
    status, _, messages = cli("table", STORED_RUN, *options)
    assert status == 2
    assert message in messages


@pytest.mark.parametrize(("precision", "expected"), [(1, ["97.3", "97.3"]), (2, ["97.31"])])
def test_means_tied_at_display_precision_are_all_bold(precision, expected):
    (run,) = read_runs(STORED_RUN)
    scores = run.scores | {("ccp", "accuracy"): run.scores["baseline", "accuracy"] + 0.0004}
    tables = build_summary_tables([replace(run, scores=scores)], ["accuracy"], precision=precision)
    assert re.findall(r"\*\*([\d.]+)", render_tables(tables, "md")) == expected


def test_display_names_replace_names_except_in_csv():
    (run,) = read_runs(STORED_RUN)
    names = {"ccp": "Logit adjustment", "baseline": "ERM", "digits": "UCI Digits"}
    tables = build_summary_tables([replace(run, config=run.config | {"display_names": names})])
    markdown = render_tables(tables, "md")
    assert "| UCI Digits | label shift | Logit adjustment |" in markdown
    assert "than ERM" in markdown
    assert "ccp" not in markdown
    assert "digits,label_shift,ccp," in render_tables(tables, "csv")


def test_sweep_emits_single_warning_for_sampling_with_replacement():
    (run,) = read_runs(STORED_RUN)
    repeats = [row | {"repeated_test_share": "0.5"} for row in run.repeats]
    runs = [run, replace(run, repeats=repeats, sweep_values={"scenario.n_test": 900})]
    table = build_summary_tables(runs, rows=["n_test"])[0]
    (warning,) = table.warnings
    assert warning.startswith("In 2 of 2 settings, up to 50% of a sample's rows")
    assert sum("sampled with replacement" in note for note in table.notes) == 2


def test_pivoted_table_shows_swept_value_if_metric_is_defined_at_one_sweep_point():
    (run,) = read_runs(STORED_RUN)
    scores = {("ccp", "medium_accuracy"): run.scores["ccp", "accuracy"]}
    runs = [
        replace(run, sweep_values={"scenario.imbalance_ratio": 10}, scores=scores),
        replace(run, sweep_values={"scenario.imbalance_ratio": 100}, scores={}),
    ]
    (table,) = build_summary_tables(runs, ["medium_accuracy"], columns=["method"])
    assert [row["scenario.imbalance_ratio"].text for row in table.rows] == ["10"]


@pytest.mark.parametrize(("C", "label"), [(1, "fixed"), ([1, 10], "tuned")])
def test_model_is_labelled_tuned_only_if_hyperparameters_were_searched(cli, C, label):
    cli("run", write_config(model={"C": C, "gamma": 0.1}, seeds={"sources": 1}), "--jobs=1")
    assert f"Model {label}:" in cli("table", "results/a", "--notes=full")[1]
    manifest = json.loads(Path("results/a/manifest.json").read_bytes())
    assert manifest["learners"]["supervised"]["title"] == "tuned"


def test_two_column_keys_produce_grouped_latex_header():
    (run,) = read_runs(STORED_RUN)
    runs = [
        replace(run, sweep_values={"scenario.n_source": size, "scenario.target_alpha": alpha})
        for alpha in (0.1, 1)
        for size in (100, 200)
    ]
    tables = build_summary_tables(runs, ["accuracy"], columns=["n_source", "target_alpha"])
    latex = render_tables(tables, "tex", "short")
    assert latex.partition("\\toprule\n")[2].splitlines()[:3] == [
        r" & \multicolumn{2}{c}{n\_source = 100} & \multicolumn{2}{c}{n\_source = 200} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        "Method" + r" & target\_alpha = 0.1 & target\_alpha = 1" * 2 + r" \\",
    ]
    compile_latex(latex)


def test_five_row_latex_table_compiles_with_caption_under_50_words(cli):
    methods = ["baseline", "ccp", "em", "bbse", "oracle"]
    cli("run", write_config(scenario={"kind": "label_shift"}, methods=methods), "--jobs=1")
    latex = cli("table", "results/a", "--format=tex", "--metric=accuracy")[1]
    assert len(re.search(r"\\midrule\n(.*)\\bottomrule", latex, re.DOTALL)[1].splitlines()) == 5
    assert len(re.search(r"\\caption\{(.*)\}", latex)[1].split()) < 50
    assert latex.endswith("\\end{tabular}}\n\\end{table}\n")
    compile_latex(latex)
