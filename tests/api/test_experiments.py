"""`run_experiment`, `iter_splits`, saved predictions, timings and users' metrics."""

import json
import runpy
import subprocess
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import make_logits, make_table, write_config
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss, top_k_accuracy_score
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import ExtraTreeClassifier

import klrbench
from klrbench.errors import InputError, RunError
from klrbench.models.logistic import LogisticLearner

EXAMPLE = Path(__file__).parents[2] / "examples" / "compare_methods.py"
MIN_PROBABILITY = 1e-12


def make_config(**sections):
    """Return `write_config`'s experiment as a dict."""
    return yaml.safe_load(write_config(**sections).read_text())


def run_in_process(config, **options):
    return klrbench.run_experiment(config, n_jobs=1, **options)


def read_manifest(results):
    return json.loads((results.directories[0] / "manifest.json").read_bytes())


def compute_micro_f1(labels, proba, factor=1):
    return factor * f1_score(labels, proba.argmax(axis=1), average="micro")


@pytest.mark.slow
def test_example_writes_table_figure_and_class_results_without_subprocess(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    directory = Path("results/compare_methods")
    table = (directory / "table.tex").read_text("utf-8")
    assert table.count(r"\begin{tabular}") == 1
    assert "Shrunken centroids" in table
    assert "mcc" in table
    assert (directory / "figure.pdf").read_bytes().startswith(b"%PDF")
    per_class = pd.read_csv(directory / "per_class.csv")
    assert len(per_class) == 20
    assert per_class["mine"].mean() > 0.6


def test_config_path_dict_and_cli_write_identical_repeats_csv(cli):
    config = make_config()
    assert cli("run", "a.yaml", "--jobs=1", "--out=command", "--set=seeds.sources=2")[0] == 0
    from_path = run_in_process(Path("a.yaml"), overrides=["seeds.sources=2"])
    config["model"]["C"], config["dataset"] = np.array([1, 10]), Path("data.csv")
    from_dict = run_in_process(config, overrides={"seeds.sources": np.int64(2)})
    for results in (from_path, from_dict):
        actual = (results.directories[0] / "repeats.csv").read_bytes()
        assert actual == Path("command/a/repeats.csv").read_bytes()
    assert config["seeds"]["sources"] == 3


def test_distinct_dict_configs_write_distinct_run_directories():
    config = make_config(seeds={"sources": 1})
    first, second = (run_in_process(config, overrides={"seeds.base": base}) for base in (0, 1))
    assert first.directories != second.directories
    assert run_in_process(config, overrides={"seeds.base": 0}).directories == first.directories


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (3, {}, "config must be a path"),
        ("smoke", {"n_jobs": 0}, "n_jobs must be"),
        ("smoke", {"overrides": {"seeds": {1, 2}}}, "seeds: a value of type set"),
        ("smoke", {"overrides": {"model.params.f": len}}, "model.params.f: a value of type"),
        ("smoke", {"overrides": {"model": GaussianNB(priors=threading.Lock())}}, "serialised"),
    ],
)
def test_invalid_arguments_raise_input_error(config, options, message):
    with pytest.raises(InputError, match=message):
        klrbench.run_experiment(config, **options)


def test_metrics_recomputed_from_predictions_equal_repeats():
    methods = ["baseline", "ccp", {"name": "naive.bayes", "model": GaussianNB()}]
    config = make_config(n_classes=7, scenario={"kind": "label_shift"}, save_predictions=True)
    for _ in ("fresh", "cached"):
        results = run_in_process(config | {"methods": methods})
        repeats = results.repeats.set_index(["source", "target", "method"])
        groups = results.predictions.groupby(["source", "target", "method"])
        assert len(groups) == len(repeats) == 18
        classes = [f"c{index}" for index in range(7)]
        for key, rows in groups:
            labels, proba = rows["label"], rows[[f"probability_{c}" for c in classes]].to_numpy()
            one_hot = labels.to_numpy()[:, None] == np.array(classes)
            expected = {
                "accuracy": np.mean(labels == rows["prediction"]),
                "cross_entropy": log_loss(labels, proba, labels=classes),
                "brier_score": ((proba - one_hot) ** 2).sum(axis=1).mean(),
                "macro_f1": f1_score(labels, rows["prediction"], average="macro"),
            }
            if key[2] == "baseline":
                expected["top5_accuracy"] = top_k_accuracy_score(labels, proba, k=5, labels=classes)
            assert repeats.loc[key, list(expected)].to_dict() == pytest.approx(expected, abs=1e-9)
    file_labels = pd.read_csv("data.csv")["class"].to_numpy()
    assert (file_labels[results.predictions["row"]] == results.predictions["label"]).all()


@pytest.mark.parametrize(
    ("kind", "scaling"), [("long_tail", "none"), ("label_shift", "standard"), ("transfer", "none")]
)
@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_loop_over_iter_splits_reproduces_method_scores(kind, scaling):
    config = make_config(scenario={"kind": kind}, methods=["baseline"])
    config["model"] = {"estimator": ExtraTreeClassifier(), "scaling": scaling}
    repeats = run_in_process(config).repeats
    for split, row in zip(klrbench.iter_splits(config), repeats.itertuples(), strict=True):
        X_source, X_test = split.X_source, split.X_test
        if scaling != "none":
            X_source, X_test = map(split.encode_features, (X_source, X_test))
        estimator = ExtraTreeClassifier(random_state=split.seed).fit(X_source, split.y_source)
        predicted = estimator.predict(X_test)
        assert (split.source, split.target) == (row.source, row.target)
        assert np.mean(predicted == split.y_test) == pytest.approx(row.accuracy)
        expected = balanced_accuracy_score(split.y_test, predicted)
        assert row.balanced_accuracy == pytest.approx(expected)
        assert (split.X_unlabelled is not None) == (kind == "label_shift")
        assert (split.y_auxiliary is not None) == (kind == "transfer")


def test_iter_splits_yields_candidates_that_contain_true_class():
    config = make_config(scenario={"kind": "complementary"}, sweep={"scenario.n_ruled_out": [1, 2]})
    splits = list(klrbench.iter_splits(config))
    assert [split.point for split in splits] == [0] * 6 + [1] * 6
    for split in splits:
        assert split.candidates_source[np.arange(150), split.y_source].all()
        ruled_out_counts = (~split.candidates_test).sum(axis=1)
        assert set(ruled_out_counts) == {split.sweep_values["scenario.n_ruled_out"]}


def test_adding_metric_refits_neither_kernel_model_nor_estimator(monkeypatch):
    config = make_config() | {"methods": ["baseline", "ccp", GaussianNB()]}
    before = run_in_process(config).repeats
    monkeypatch.setattr(LogisticLearner, "fit", None)
    monkeypatch.setattr(GaussianNB, "_partial_fit", None)
    scaled = {"name": "scaled", "function": compute_micro_f1, "params": {"factor": 3}}
    after = run_in_process(config | {"metrics": [compute_micro_f1, scaled]}).repeats
    pd.testing.assert_frame_equal(after[before.columns], before)
    np.testing.assert_allclose(after["compute_micro_f1"], after["accuracy"])
    np.testing.assert_allclose(after["scaled"], 3 * after["accuracy"])
    assert "scaled" not in run_in_process(config).repeats


def test_edited_metric_file_is_reevaluated_and_its_failure_is_reported(cli):
    metrics = [{"name": "mine", "function": "my.py:compute"}]
    config = write_config(metrics=metrics, seeds={"sources": 1})
    for value in (1, 2):
        Path("my.py").write_text(f"def compute(labels, proba):\n    return {value}\n")
        assert set(run_in_process(config).repeats["mine"]) == {value}
    Path("my.py").write_text("def compute(labels, proba):\n    return 1 / 0\n")
    status, _, messages = cli("run", config, "--jobs=1")
    assert status == 2
    assert "'mine' failed: ZeroDivisionError: division by zero (line 2)" in messages


def test_timings_are_recorded_per_repeat_and_restored_from_cache():
    config = write_config()
    first, second = (run_in_process(config).timings for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert len(first) == 12
    assert (first[["fit_seconds", "predict_seconds"]] > 0).all(axis=None)


@pytest.mark.slow
def test_python_objects_run_in_worker_processes_and_invalidate_cache_when_modified():
    namespace = {"__name__": "__main__"}
    exec(
        "from sklearn.linear_model import LogisticRegression\n"
        "class Scaled(LogisticRegression):\n"
        "    def fit(self, X, y): return super().fit(X * FACTOR, y)\n"
        "def estimate(source_proba, labels, target_proba):\n"
        "    return target_proba.mean(axis=0) ** FACTOR\n",
        namespace,
    )
    config = make_config(scenario={"kind": "label_shift"}, seeds={"sources": 2})
    config["methods"] = [namespace["Scaled"](), namespace["estimate"]]
    losses = []
    for factor in (1, 0.01):
        namespace["FACTOR"] = factor
        parallel = klrbench.run_experiment(config, n_jobs=2).repeats
        serial = run_in_process(config, output_directory=f"serial_{factor}").repeats
        pd.testing.assert_frame_equal(parallel, serial)
        losses.append(parallel.groupby("method")["cross_entropy"].mean())
    assert (losses[0] < losses[1]).all()


def test_failing_estimator_raises_run_error():
    with pytest.raises(RunError, match="Negative values"):
        run_in_process(make_config() | {"model": {"estimator": "sklearn.naive_bayes.ComplementNB"}})


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_fixed_model_cross_entropy_is_independent_of_source_size(kind):
    (source, y), (test, y_test) = make_logits(900, 0), make_logits(600, 1)
    proba = softmax(test, axis=1)
    if kind == "probabilities":
        source, test = softmax(source, axis=1), proba
    np.savez("valid.npz", X=source, y=y)
    np.savez("test.npz", X=test, y=y_test)
    config = {
        "dataset": {"path": "valid.npz", "test": "test.npz"},
        "scenario": {"kind": "long_tail", "source_prior": "natural", "target_prior": "natural"},
        "sweep": {"scenario.n_source": [20, 900]},
        "seeds": {"sources": 1, "targets": 1},
        "model": {"outputs": kind},
        "methods": ["baseline"],
    }
    losses = run_in_process(config).repeats["cross_entropy"]
    np.testing.assert_allclose(losses, log_loss(y_test, proba), rtol=1e-6)


def test_manifest_records_truncation_calibration_and_search_of_each_method():
    model = LogisticRegression()
    methods = ["ccp", {"name": "raw", "model": model}]
    methods.append({"name": "adjusted", "model": model, "weights": "ccp"})
    config = make_config(seeds={"sources": 1}, display_names={"ccp": "Logit adjustment"})
    manifest = read_manifest(run_in_process(config | {"methods": methods}))
    learners = manifest["learners"]
    assert learners["supervised"]["min_probability"] == 1 / 150**2
    assert learners["raw"]["min_probability"] == MIN_PROBABILITY
    assert learners["raw"]["searches"][0]["kind"] == "fixed"
    assert [method["uses_calibration"] for method in manifest["methods"].values()] == [1, 0, 1]
    assert manifest["config"]["display_names"] == {"ccp": "Logit adjustment"}


def test_prediction_set_coverage_matches_nominal_level():
    scenario = {"kind": "label_shift", "n_source": 600, "n_unlabelled": 300, "n_test": 400}
    config = make_config(n_rows=3000, scenario=scenario, methods=["em"], seeds={"targets": 5})
    repeats = run_in_process(config | {"model": LogisticRegression()}).repeats
    assert repeats["set_coverage"].mean() == pytest.approx(0.9, abs=0.03)
    assert repeats["set_size"].mean() < 2


@pytest.mark.parametrize(("n_test", "target_count"), [(100, 2), (450, 1)])
def test_identical_complementary_target_draws_are_scored_once(n_test, target_count):
    config = make_config(scenario={"kind": "complementary", "n_test": n_test}, methods=["krr"])
    results = run_in_process(config)
    assert len(results.repeats) == 3 * target_count
    assert read_manifest(results)["config"]["seeds"]["targets"] == target_count


@pytest.mark.parametrize("kind", ["long_tail", "transfer"])
def test_fixed_test_file_retains_duplicate_rows_and_small_classes(kind):
    (train, y), (test, y_test) = make_table([90, 60, 2, 1]), make_table([10] * 4, seed=1)
    train.assign(label=y).to_csv("train.csv", index=False)
    pd.concat([test.assign(label=y_test)] * 2).to_csv("test.csv", index=False)
    config = {
        "dataset": {"path": "train.csv", "test": "test.csv", "label": "label"},
        "scenario": {"kind": kind, "source_prior": "natural"},
        "seeds": {"sources": 2, "targets": 1},
        "model": {"C": 1, "gamma": 0.1},
        "save_predictions": True,
    }
    results = run_in_process(config)
    for _, rows in results.predictions.groupby(["source", "method"]):
        assert sorted(rows["row"]) == list(range(80))
    assert (results.directories[0] / "row_scores.parquet").exists()
    for split in klrbench.iter_splits(config):
        if kind == "transfer":
            assert not {*map(tuple, split.X_auxiliary)} & {*map(tuple, split.X_source)}
