"""The commands on classes that have only a few rows."""

from pathlib import Path

import numpy as np
import pytest
from helpers import make_table, read_csv, run_predict


@pytest.mark.parametrize("first_class_size", [1, 2, 10])
@pytest.mark.parametrize("class_count", [15, 60])
def test_predict_works_with_one_row_per_class(cli, first_class_size, class_count):
    train, y = make_table([first_class_size] + [1] * (class_count - 1), 8, 6, seed=1)
    target, target_labels = make_table([10] * class_count, 8, 6, seed=2)
    predictions, output, _ = run_predict(cli, train, [f"c{label}" for label in y], target)
    assert (predictions.y == [f"c{label}" for label in target_labels]).mean() > 0.98
    assert "classes with a single row or group" in output


@pytest.mark.slow
@pytest.mark.parametrize("counts", [[12, 10, 4, 1, 1, 1, 1], [300, 200, 50] + [1] * 7])
def test_singleton_classes_do_not_reduce_adapted_accuracy_without_shift(cli, counts):
    train, y = make_table(counts, 8, 0.7, seed=3)
    target, target_labels = make_table(
        [count * (2000 // sum(counts)) for count in counts], 8, 0.7, seed=4
    )
    unadapted_accuracy, adapted_accuracy = (
        (run_predict(cli, train, y, target, *options)[0].y == target_labels).mean()
        for options in (["--no-adapt"], [])
    )
    assert adapted_accuracy > max(0.6, unadapted_accuracy - 0.01)


def run_label_shift_experiment(cli, counts, separation, *options):
    frame, y = make_table(counts, 8, separation)
    frame.assign(y=[f"c{label}" for label in y]).to_csv("d.csv", index=False)
    Path("a.yaml").write_text(
        "dataset: {path: d.csv, label: y}\nscenario: {kind: label_shift}\n"
        "seeds: {sources: 3, targets: 3}"
    )
    status, output, messages = cli("run", "a.yaml", "--jobs=1", *options)
    return status, " ".join((output + messages).split())


def read_mean_metric(metric, method):
    rows = read_csv("results/a/repeats.csv")
    return np.mean([float(row[metric]) for row in rows if row["method"] == method])


def test_run_with_three_rows_per_class_uses_default_hyperparameters(cli):
    run_label_shift_experiment(cli, [3] * 20, 6)
    assert "fixed defaults" in Path("results/a/summary.md").read_text("utf-8")
    assert min(read_mean_metric("accuracy", method) for method in ("baseline", "bayes")) > 0.98


def test_run_drops_classes_too_small_to_split(cli):
    status, text = run_label_shift_experiment(cli, [60, 1, 60, 2], 2)
    assert status == 0
    assert "are excluded: 'c1', 'c3'." in text
    assert {row["class"] for row in read_csv("results/a/classes.csv")} == {"c0", "c2"}
    status, text = run_label_shift_experiment(cli, [60, 2], 2)
    assert status == 2
    assert "fewer than two classes have" in text


@pytest.mark.slow
def test_run_reports_clipped_probabilities_and_resampled_test_rows(cli):
    text = run_label_shift_experiment(cli, [400, 400, 200, 100, 40, 40, 30, 20], 0.6)[1]
    assert read_mean_metric("cross_entropy", "bayes") < read_mean_metric(
        "cross_entropy", "baseline"
    )
    assert read_mean_metric("floored_test_rows", "bayes") == 0
    assert read_mean_metric("floored_test_rows", "ccp") > 0
    assert "clipped at the minimum probability" in Path("results/a/summary.md").read_text("utf-8")
    assert "of the test rows were sampled with replacement" in text
