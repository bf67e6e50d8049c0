"""Built-in methods, users' estimators and functions, and sweeps, through the `run` command."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import read_csv, write_config
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss, recall_score

from klrbench.compute.devices import CPU
from klrbench.experiment.config import load_config
from klrbench.experiment.runner.local import LocalExecutor
from klrbench.experiment.runner.plan import Planner
from klrbench.results.reading import read_runs

SHIFT = {"kind": "label_shift", "n_unlabelled": 100}
USER_METHOD = {"name": "mine", "function": "mine.py:estimate"}
FUNCTION = "import os, numpy as np\ndef estimate(source, labels, target, power=1):\n    %s\n"


def read_method_rows(method, name="a"):
    return [row for row in read_csv(f"results/{name}/repeats.csv") if row["method"] == method]


def test_estimator_metrics_match_scikit_learn(cli):
    model = {"C": None, "gamma": None, "calibrate": False, "truncation": 1e-20}
    model |= {"estimator": "sklearn.linear_model.LogisticRegression", "grid": {"alpha": ["1e6", 1]}}
    config = write_config(n_classes=6, model=model, scenario={"min_per_class": 5})
    assert cli("run", config, "--jobs", 1)[0] == 0
    plan = Planner(Path("results"), LocalExecutor(CPU)).plan_run(load_config(config)).points[0]
    X, y, sampler = (
        plan.dataset.X,
        plan.dataset.labels,
        plan.experiment.scenario.make_sampler(plan.dataset, 0),
    )
    for row in read_method_rows("baseline"):
        source = sampler.draw_source(int(row["source"]))
        test = sampler.draw_target(source, int(row["source"]), int(row["target"])).test_rows
        scaled = (X - X[source.rows].mean(0)) / X[source.rows].std(0)
        proba = (
            LogisticRegression()
            .fit(scaled[source.rows], y[source.rows])
            .predict_proba(scaled[test])
        )
        recalls = recall_score(y[test], proba.argmax(1), average=None)[
            np.argsort(-source.class_counts, kind="stable")
        ]
        bins, residuals = (
            (proba.max(1) * 15).astype(int),
            proba.max(1) - (proba.argmax(1) == y[test]),
        )
        expected = {
            "cross_entropy": log_loss(y[test], proba),
            "balanced_accuracy": balanced_accuracy_score(y[test], proba.argmax(1)),
            "head_accuracy": recalls[:2].mean(),
            "middle_accuracy": recalls[2:4].mean(),
            "tail_accuracy": recalls[4:].mean(),
            "calibration_error": sum(abs(residuals[bins == b].sum()) for b in range(15)) / 100,
            "prior_error": np.abs(source.class_counts / 150 - 1 / 6).sum() / 2,
        }
        assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=1e-3)
        assert json.loads(row["parameters"]) == {"alpha": 1}


@pytest.mark.parametrize("estimator", ["sklearn.svm.SVC", "sklearn.tree.ExtraTreeClassifier"])
def test_estimator_handles_small_classes_deterministically(cli, estimator):
    model = {"C": None, "gamma": None, "estimator": estimator}
    config = write_config(n_classes=8, model=model, scenario={"n_source": 60, "source_alpha": 0.3})
    assert (
        cli("run", config, "--jobs", 1)[0] == cli("run", config, "--jobs", 1, "--out", "b")[0] == 0
    )
    assert Path("b/a/repeats.csv").read_bytes() == Path("results/a/repeats.csv").read_bytes()
    assert all(0 < float(row["cross_entropy"]) < 4 for row in read_method_rows("ccp"))


def test_prior_estimators_have_lower_prior_error_than_baseline(cli):
    estimators = ["ccp", "ccp_shrunk", "em", "mapls", "bbse", "rlls"]
    cli("run", write_config(scenario=SHIFT, methods=["baseline", *estimators]), "--jobs", 1)
    errors = {
        m: np.mean([float(r["prior_error"]) for r in read_method_rows(m)])
        for m in ["baseline", *estimators]
    }
    assert all(errors[method] < 0.6 * errors["baseline"] for method in estimators)
    assert len({row["rows_digest"] for row in read_csv("results/a/repeats.csv")}) == 6


def test_edited_function_is_reevaluated_without_refitting(cli):
    methods = ["baseline", USER_METHOD | {"params": {"power": 1}}]
    config, errors = write_config(scenario=SHIFT, methods=methods), []
    for body in ("np.bincount(labels) ** power", "target.mean(axis=0) ** power"):
        Path("mine.py").write_text(
            FUNCTION % f"print('noise'); assert len(source) == 150; return {body}"
        )
        status, output, messages = cli("run", config, "--jobs", 1)
        assert status == 0
        assert "noise" not in output
        errors.append([float(row["prior_error"]) for row in read_method_rows("mine")])
    assert "0 model searches" in messages
    assert errors[0] == pytest.approx(
        [float(row["prior_error"]) for row in read_method_rows("baseline")]
    )
    assert np.mean(errors[1]) < np.mean(errors[0])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return 1 / 0", "ZeroDivisionError: division by zero (line 3)"),
        ("raise SystemExit(3)", "SystemExit"),
        ("os._exit(9)", "crashed its worker process"),
        ("target[:] = 0; return [np.nan] * 4", "not finite"),
        ("return [1]", "shape (1,) for 4 classes"),
    ],
)
@pytest.mark.slow
def test_function_failure_does_not_affect_other_methods(cli, body, reason):
    Path("mine.py").write_text(FUNCTION % body)
    status, output, messages = cli(
        "run", write_config(scenario=SHIFT, methods=[USER_METHOD, "ccp"]), "--jobs", 1
    )
    assert status == 1, messages
    assert reason in messages
    assert "mine failed" in output
    assert len(read_method_rows("ccp")) == 6
    assert read_method_rows("mine") == []
    assert cli("table", "results/a")[0] == 0


@pytest.mark.slow
def test_sweep_point_matches_separate_run_and_shares_models(cli):
    sweep = {"scenario.n_source": [100, 150], "scenario.n_unlabelled": [20, 60, 100]}
    config = write_config(scenario=SHIFT, sweep=sweep, model={"C": None, "gamma": None})
    assert "6 model searches, 18 source draws" in cli("run", config, "--jobs", 1)[2]
    alone = ["--set=scenario.n_source=150", "--set=scenario.n_unlabelled=60", "--out=alone"]
    assert cli("run", config, "--jobs", 1, *alone)[0] == 0
    for name in ("repeats", "search", "classes", "calibration"):
        swept = [
            row
            for row in read_csv(f"results/a/{name}.csv")
            if [row.pop(key) for key in ("point", *sweep)][1:] == ["150", "60"]
        ]
        assert swept == read_csv(f"alone/a/{name}.csv")


def test_dataset_key_can_be_swept(cli):
    sweep = {"dataset": ["digits", {"path": "data.csv"}]}
    status, output, _ = cli("run", write_config(sweep=sweep, seeds={"sources": 1}), "--jobs", 1)
    assert status == 0
    assert output.count("\ndigits ") == 2
    assert output.count("\ndata.csv ") == 2


@pytest.mark.parametrize("kind", ["long_tail", "label_shift", "transfer"])
def test_per_method_model_matches_standalone_run(cli, kind):
    model = {"estimator": "sklearn.naive_bayes.GaussianNB"}
    methods = ["ccp", {"name": "plain", "model": model}]
    methods.append({"name": "weighted", "model": model, "weights": "ccp"})
    status, _, messages = cli(
        "run", write_config(scenario={"kind": kind}, methods=methods), "--jobs", 1
    )
    assert status == 0
    assert "6 model searches" in messages
    assert "GaussianNB, for plain" in Path("results/a/summary.md").read_text("utf-8")
    alone = write_config("b", scenario={"kind": kind}, model={"C": None, "gamma": None} | model)
    assert "0 model searches" in cli("run", alone, "--jobs", 1)[2]
    for method, separate_method in (("plain", "baseline"), ("weighted", "ccp")):
        actual, expected = read_method_rows(method), read_method_rows(separate_method, "b")
        assert [r["cross_entropy"] for r in actual] == [r["cross_entropy"] for r in expected]
    methods[2]["weights"] = "baseline"
    cli("run", write_config(scenario={"kind": kind}, methods=methods), "--jobs", 1)
    assert [r["accuracy"] for r in read_method_rows("weighted")] == [
        r["accuracy"] for r in read_method_rows("plain")
    ]


def test_summary_names_search_kind_of_each_learner(cli):
    config = write_config(
        scenario={"kind": "complementary"},
        model={"preset": "paper"},
        methods=["krr", "klr", "supervised"],
    )
    assert cli("run", config, "--jobs", 1)[0] == 0
    text = " ".join(Path("results/a/summary.md").read_text("utf-8").split())
    assert "for krr and klr: chosen by an exhaustive search of the grid." in text
    assert "for supervised: chosen by a certified search of the grid." in text


def test_rebalancing_methods_improve_few_shot_accuracy(cli):
    Path("my.py").write_text(
        "def equal(source, labels, target, auxiliary_labels):\n"
        "    assert len(target) == len(auxiliary_labels) == 0\n"
        "    return [1] * source.shape[1]\n"
    )
    methods = [
        "baseline",
        "ccp",
        "class_weighted",
        "logit_adjusted",
        {"name": "kdey", "function": "my.py:equal"},
    ]
    config = write_config(scenario={"imbalance_ratio": 30}, methods=methods, model={"C": [0.1, 1]})
    assert cli("run", config, "--jobs=1", "--set=model.calibrate=false")[0] == 0
    scores = read_runs(Path("results/a"))[0].scores
    np.testing.assert_array_equal(scores["kdey", "accuracy"], scores["ccp", "accuracy"])
    for name in ("class_weighted", "logit_adjusted"):
        assert scores[name, "few_accuracy"].mean() > scores["baseline", "few_accuracy"].mean() + 0.1
    assert cli("report", "results/a", "--out=r.html")[0] == 0
