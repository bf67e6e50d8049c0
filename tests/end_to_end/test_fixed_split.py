"""Significance tests of runs on a training file and a test file."""

import numpy as np
import pytest
from helpers import make_table
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier

import klrbench

TRAIN_ROW_COUNT = 150


def run_knn_comparison(test_class_counts):
    """Compare 5 with 6 nearest neighbours, each fitted on the whole training file."""
    files = {"train.csv": [TRAIN_ROW_COUNT // 3] * 3, "test.csv": test_class_counts}
    for seed, (name, class_counts) in enumerate(files.items()):
        X, y = make_table(class_counts, separation=0.6, seed=seed)
        X.assign(**{"class": y}).to_csv(name, index=False)
    config = {
        "dataset": {"path": "train.csv", "test": "test.csv"},
        "scenario": {"kind": "long_tail", "source_prior": "natural"},
        "seeds": {"sources": 3, "targets": 2},
        "model": KNeighborsClassifier(5),
        "methods": ["baseline", {"name": "six", "model": KNeighborsClassifier(6)}],
        "save_predictions": True,
    }
    return klrbench.run_experiment(config, n_jobs=1)


def test_identical_repeats_count_once_and_use_per_row_significance_tests():
    results = run_knn_comparison([70] * 3)
    summary = results.summary.query("method == 'six'").set_index("metric")
    assert summary[["source_draws", "target_draws"]].to_numpy().tolist() == [[1, 1]] * 2

    predictions = results.predictions.query("source == 0 and target == 0").sort_values("row")
    hits, losses = [], []
    for _, rows in predictions.groupby("method"):
        hits.append((rows["label"] == rows["prediction"]).to_numpy())
        proba = rows.filter(like="probability_").to_numpy()
        losses.append(-np.log(proba[np.arange(len(rows)), rows["label"].astype(int)]))
    mcnemar = stats.binomtest((hits[1] > hits[0]).sum(), (hits[1] != hits[0]).sum())
    assert summary.loc["accuracy", "p_holm"] == pytest.approx(mcnemar.pvalue)
    assert summary.loc["cross_entropy", "p_holm"] == pytest.approx(stats.ttest_rel(*losses).pvalue)

    markdown = results.to_markdown("accuracy", notes="full")
    assert "McNemar's test over test rows" in markdown
    assert "search" not in markdown
    assert "calibrated" not in markdown
    assert "not tested, because the repeats are identical" in results.to_markdown(rows="class")


def test_confidence_interval_includes_sampling_error_of_fixed_test_set():
    results = run_knn_comparison([75, 70, 65])
    assert "over test rows and source draws" in results.to_markdown("accuracy")
    predictions = results.predictions.drop_duplicates(["method", "row"]).sort_values("row")
    hits = [rows["label"] == rows["prediction"] for _, rows in predictions.groupby("method")]
    interval = stats.ttest_rel(*(100.0 * x.to_numpy() for x in hits)).confidence_interval()
    gain = results.summary.query("method == 'six' and metric == 'accuracy'").iloc[0]
    assert gain["gain_high"] - gain["gain_low"] == pytest.approx(np.ptp(interval), rel=0.25)
