"""Source-free transfer and `model.train_counts`, against direct computations from the logits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import klrbench
from klrbench.errors import InputError
from klrbench.experiment.runner import fit_task

# Both ends of the medium-shot range are included, and the order is not that of the classes.
TRAIN_COUNTS = [20, 900, 4, 100, 101, 19]
CLASS_COUNT = len(TRAIN_COUNTS)


def sample_logits(rows_per_class, seed):
    """Return the Bayes logits under the prior `TRAIN_COUNTS` on balanced rows, and the labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(CLASS_COUNT), rows_per_class))
    features = rng.normal(size=(len(labels), CLASS_COUNT)) + 2 * np.eye(CLASS_COUNT)[labels]
    return 2 * features + np.log(TRAIN_COUNTS), labels


@pytest.fixture(autouse=True)
def saved_test_outputs():
    """Write valid.npz and test.npz, and return the logits and labels of the latter."""
    for name, seed in (("valid", 0), ("test", 1)):
        logits, labels = sample_logits(50, seed)
        np.savez(f"{name}.npz", X=logits, y=labels)
    return logits, labels


def make_config(kind, methods=None, train_counts=None, **scenario):
    return {
        "dataset": {"path": "valid.npz", "test": "test.npz"},
        "scenario": {"kind": kind, **scenario},
        "seeds": {"sources": 1, "targets": 1},
        "model": {"outputs": "logits", "train_counts": train_counts},
        "save_predictions": True,
    } | ({"methods": methods} if methods else {})


def run_config(config, output_directory="results"):
    return klrbench.run_experiment(config, output_directory=output_directory, n_jobs=1)


def get_probabilities(results, method):
    """Return the probabilities of `method`, in the order of the file's rows."""
    rows = results.predictions.query("method == @method").sort_values("row")
    return rows.filter(like="probability_").to_numpy()


def test_transfer_ccp_equals_stationary_distribution_of_auxiliary_rows(saved_test_outputs):
    config = make_config("transfer", n_auxiliary=60)
    results, split = run_config(config), next(klrbench.iter_splits(config))
    assert len(split.y_source) == 0
    assert set(results.repeats["method"]) == {"baseline", "ccp", "calibrated"}
    proba = softmax(split.X_auxiliary, axis=1)
    matrix = np.array([proba[split.y_auxiliary == label].mean(0) for label in range(CLASS_COUNT)])
    prior = np.linalg.matrix_power(matrix, 2**16)[0]
    for method, offsets in (("baseline", 0), ("ccp", np.log(prior))):
        expected = softmax(saved_test_outputs[0] - offsets, axis=1)
        np.testing.assert_allclose(get_probabilities(results, method), expected, atol=1e-6)
    accuracy = results.repeats.set_index("method")["accuracy"]
    assert accuracy["calibrated"] > accuracy["baseline"] + 0.05


@pytest.mark.parametrize(("scope", "is_unchanged"), [("other", True), ("auxiliary", False)])
def test_transfer_reads_no_label_outside_auxiliary_rows(monkeypatch, scope, is_unchanged):
    config = make_config("transfer", n_auxiliary=60) | {"dataset": "valid.npz"}
    original = run_config(config).predictions.filter(like="probability_")
    scorer_class = fit_task.RepeatScorer

    def make_corrupted_scorer(experiment, dataset, source, *arguments):
        """Change the labels of `scope` after sampling, which must read them to stratify."""
        assert len(source.rows) == 0
        sampler = experiment.scenario.make_sampler(dataset, experiment.seeds.base)
        rows = sampler.draw_target(source, 0, 0).adaptation_rows
        is_corrupted = np.isin(np.arange(len(dataset.X)), rows, invert=scope == "other")
        corrupted = replace(dataset, labels=(dataset.labels + is_corrupted) % CLASS_COUNT)
        return scorer_class(experiment, corrupted, source, *arguments)

    monkeypatch.setattr(fit_task, "RepeatScorer", make_corrupted_scorer)
    corrupted = run_config(config, "corrupted")
    assert original.equals(corrupted.predictions.filter(like="probability_")) == is_unchanged
    assert corrupted.repeats["accuracy"].max() < 0.3 or not is_unchanged


@pytest.mark.parametrize(
    ("kind", "adjusted_methods", "dataset"),
    [
        ("long_tail", ["ccp", "logit_adjusted", "oracle"], "test.npz"),
        ("transfer", ["logit_adjusted", "oracle"], {"path": "valid.npz", "test": "test.npz"}),
    ],
)
def test_shot_groups_and_logit_adjustment_use_train_counts(
    saved_test_outputs, kind, adjusted_methods, dataset
):
    config = make_config(kind, ["baseline", *adjusted_methods], TRAIN_COUNTS)
    results, (logits, labels) = run_config(config | {"dataset": dataset}), saved_test_outputs
    repeats = results.repeats.set_index("method")
    groups = {"many": [1, 4], "medium": [0, 3], "few": [2, 5], "head": [1, 4], "tail": [2, 5]}
    for method in config["methods"]:
        scores = logits if method == "baseline" else logits - np.log(TRAIN_COUNTS)
        expected = softmax(scores, axis=1)
        np.testing.assert_allclose(get_probabilities(results, method), expected, atol=1e-6)
        expected_loss = -log_softmax(scores, axis=1)[np.arange(len(labels)), labels].mean()
        assert repeats.loc[method, "cross_entropy"] == pytest.approx(expected_loss, abs=1e-5)
        for name, classes in groups.items():
            expected = (scores.argmax(axis=1) == labels)[np.isin(labels, classes)].mean()
            assert repeats.loc[method, f"{name}_accuracy"] == pytest.approx(expected, abs=1e-5)
    assert results.classes.query("method == 'baseline'")["source_rows"].tolist() == TRAIN_COUNTS


def test_label_shift_reports_shot_groups_only_with_train_counts(saved_test_outputs):
    config = make_config("label_shift", ["baseline"], target_alpha=None)
    assert run_config(config).repeats.filter(regex="(few|tail)_accuracy").isna().all(axis=None)
    config["model"]["train_counts"] = TRAIN_COUNTS
    results = run_config(config)
    is_correct = results.predictions.eval("label == prediction")
    is_few_shot = results.predictions["label"].astype(int).isin([2, 5])
    expected = is_correct[is_few_shot].mean()
    assert results.repeats["few_accuracy"].item() == pytest.approx(expected, abs=1e-5)


def test_changed_counts_file_invalidates_cached_scores(saved_test_outputs):
    config, (logits, _) = make_config("long_tail", ["ccp"], "counts.npy"), saved_test_outputs
    for counts in (TRAIN_COUNTS, TRAIN_COUNTS[::-1]):
        np.save("counts.npy", counts)
        expected = softmax(logits - np.log(counts), axis=1)
        np.testing.assert_allclose(
            get_probabilities(run_config(config), "ccp"), expected, atol=1e-6
        )


def test_train_counts_stay_aligned_with_classes_when_small_class_is_excluded():
    logits, labels = sample_logits(20, seed=0)
    is_kept = (labels != 1) | (np.cumsum(labels == 1) == 1)
    np.savez("valid.npz", X=logits[is_kept], y=labels[is_kept])
    config = make_config("transfer", ["oracle"], TRAIN_COUNTS) | {"dataset": "valid.npz"}
    assert run_config(config).classes["source_rows"].tolist() == [20, 4, 100, 101, 19]


def test_source_free_run_warns_of_source_keys_and_supports_table_and_report(cli):
    Path("study.yaml").write_text(
        "dataset: {path: valid.npz, test: test.npz}\n"
        "scenario: {kind: transfer, n_source: 100, n_auxiliary: 30}\n"
        "seeds: {sources: 2, targets: 1}\n"
        "model: {outputs: logits}"
    )
    assert "n_source 0, n_test 300, n_auxiliary 30" in cli("run", "study.yaml", "--dry-run")[1]
    status, _, errors = cli("run", "study.yaml", "--jobs=1")
    assert status == 0
    assert "Ignoring scenario.n_source" in errors
    assert cli("table", "results/study", "--rows=class")[0] == 0
    assert cli("report", "results/study", "--out=report.html")[0] == 0


def test_user_function_receives_auxiliary_rows_only(saved_test_outputs):
    def estimate_prior(source_proba, source_labels, target_proba, auxiliary_labels):
        assert source_proba.shape == (0, CLASS_COUNT)
        assert len(auxiliary_labels) == len(target_proba)
        return 1 / np.array(TRAIN_COUNTS)

    results = run_config(make_config("transfer", [estimate_prior]))
    expected = softmax(saved_test_outputs[0] - np.log(TRAIN_COUNTS), axis=1)
    np.testing.assert_allclose(get_probabilities(results, "estimate_prior"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"methods": ["oracle"]}, "oracle needs the class counts.*model.train_counts"),
        (
            {"methods": [{"name": "mine", "weights": "oracle", "model": {"outputs": "logits"}}]},
            "mine needs the class counts",
        ),
        ({"methods": [{"name": "mine", "model": {"preset": "tuned"}}]}, "mine needs model.outputs"),
        ({"methods": ["class_weighted"]}, "transfer with model.outputs has no method"),
        ({"methods": ["calibrated"], "model": {}}, "transfer has no method 'calibrated'"),
        ({"model": {"train_counts": TRAIN_COUNTS}}, "requires the key outputs"),
        ({"model.train_counts": [5, 0]}, "train_counts: expected one integer from 1"),
        ({"model.train_counts": [5, 4]}, "got 2 counts, but the dataset has 6 classes"),
        ({"model.train_counts": "absent.txt"}, "train_counts: absent.txt: expected a file"),
    ],
)
def test_invalid_settings_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        next(klrbench.iter_splits(make_config("transfer"), overrides))
