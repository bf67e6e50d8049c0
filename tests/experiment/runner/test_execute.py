"""Execution and caching of runs, through the `run` command in this process."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import read_csv, write_config

from klrbench import KernelLogisticRegression
from klrbench.compute import memory
from klrbench.compute.devices import CPU
from klrbench.experiment.config import load_config
from klrbench.experiment.runner import keys, local, scoring
from klrbench.experiment.runner.executor import Resources
from klrbench.experiment.runner.local import LocalExecutor
from klrbench.experiment.runner.plan import Planner
from klrbench.models.logistic import LogisticLearner

REPEATS = Path("results/a/repeats.csv")
ALL_METHODS = ["baseline", "ccp", "oracle"]


@pytest.fixture
def run_and_count_fits(cli, monkeypatch):
    """A function that calls `klrbench run` in this process and returns the number of fits."""
    searches, search = [], LogisticLearner.fit
    monkeypatch.setattr(LogisticLearner, "fit", lambda *a: searches.append(1) or search(*a))

    def call(*arguments):
        searches.clear()
        status, _, messages = cli("run", *arguments, "--jobs", 1)
        assert status == 0, messages
        return len(searches)

    return call


def test_run_writes_consistent_output_files(run_and_count_fits):
    run_and_count_fits(write_config(methods=["oracle", "baseline"]))
    names = {"repeats.csv", "search.csv", "classes.csv", "calibration.csv", "timings.csv"}
    names |= {"manifest.json"}
    assert {p.name for p in REPEATS.parent.iterdir()} == names | {
        f"summary.{s}" for s in ("md", "tex", "csv")
    }
    repeats = read_csv(REPEATS)
    keys = [(int(row["source"]), int(row["target"]), row["method"]) for row in repeats]
    assert keys == [(s, t, m) for s in range(3) for t in range(2) for m in ("baseline", "oracle")]
    chosen = [
        (r["C"], r["gamma"]) for r in read_csv("results/a/search.csv") if r["chosen"] == "True"
    ]
    assert chosen == [(row["C"], row["gamma"]) for row in repeats[::4]]
    correct = sum(100 * float(row["accuracy"]) for row in repeats)
    for name in ("classes", "calibration"):
        rows = read_csv(f"results/a/{name}.csv")
        assert sum(int(row["test_rows"]) for row in rows) == 1200
        assert sum(int(row["correct_rows"]) for row in rows) == round(correct)
    manifest = json.loads(Path("results/a/manifest.json").read_text())
    assert manifest["format_version"] == 4
    assert manifest["data"]["shape"]["rows"] == 600


def test_ccp_scores_equal_logit_adjusted_estimator(run_and_count_fits):
    config = write_config(
        model={"C": [3], "gamma": [0.2], "tol": 1e-10, "truncation": 1e-20, "calibrate": False}
    )
    run_and_count_fits(config)
    plan = Planner(Path("results"), LocalExecutor(CPU)).plan_run(load_config(config)).points[0]
    X, y = plan.dataset.X, plan.dataset.labels
    sampler = plan.experiment.scenario.make_sampler(plan.dataset, 0)
    for row in read_csv(REPEATS):
        source = sampler.draw_source(int(row["source"]))
        test = sampler.draw_target(source, int(row["source"]), int(row["target"])).test_rows
        scaled = (X - X[source.rows].mean(0)) / X[source.rows].std(0)
        model = KernelLogisticRegression(3, 0.2, tol=1e-10).fit(scaled[source.rows], y[source.rows])
        logits = model.decision_function(scaled[test]) - (row["method"] == "ccp") * np.log(
            source.class_counts
        )
        entropy = np.log(np.exp(logits).sum(1)) - logits[np.arange(100), y[test]]
        assert float(row["accuracy"]) == (logits.argmax(1) == y[test]).mean()
        assert float(row["cross_entropy"]) == pytest.approx(entropy.mean(), abs=1e-4)


def test_incremental_run_fits_only_new_models_and_matches_fresh_run(run_and_count_fits):
    config = write_config()
    assert run_and_count_fits(config) == 3
    assert run_and_count_fits(config) == 0
    assert not list(Path("results").glob("a.replaced-*"))
    overrides = ["--set=seeds.sources=4", "--set=seeds.targets=4", "--set=methods=[ccp, oracle]"]
    assert run_and_count_fits(config, *overrides) == 1
    assert run_and_count_fits(config, *overrides, "--out", "fresh") == 4
    assert REPEATS.read_bytes() == Path("fresh/a/repeats.csv").read_bytes()
    assert run_and_count_fits(config, "--set=scenario.kind=transfer") == 0
    assert (
        run_and_count_fits(config, "--set=scenario.n_test=50", "--set=model.truncation=1e-3") == 0
    )
    assert run_and_count_fits(config, "--force") == 3


def test_scenarios_in_one_command_share_cached_models(run_and_count_fits):
    assert (
        run_and_count_fits(
            write_config(), write_config("b", scenario={"kind": "transfer"}), "--force"
        )
        == 3
    )


@pytest.mark.parametrize(
    "change",
    [
        "model.C=5",
        "model.scaling=minmax",
        "model.reference_class=true",
        "model.folds=3",
        "seeds.base=1",
        "scenario.n_source=140",
        "scenario.source_alpha=2",
        "scenario.min_per_class=9",
    ],
)
def test_changed_setting_refits_and_preserves_previous_run(run_and_count_fits, change):
    run_and_count_fits(write_config())
    before = REPEATS.read_bytes()
    assert run_and_count_fits("a.yaml", "--set", change) == 3
    (replaced_directory,) = Path("results").glob("a.replaced-*")
    assert (replaced_directory / "repeats.csv").read_bytes() == before


def test_changed_data_or_code_invalidates_cache(run_and_count_fits, monkeypatch):
    run_and_count_fits(write_config())
    with Path("data.csv").open("a", newline="") as file:
        file.write("0,0,0,0,c1\r\n")
    assert run_and_count_fits("a.yaml") == 3
    monkeypatch.setattr(keys, "hash_fitting_code", lambda: "later")
    assert run_and_count_fits("a.yaml") == 3


def test_corrupt_cache_entries_are_recomputed(run_and_count_fits):
    run_and_count_fits(write_config())
    before = REPEATS.read_bytes()
    for path in Path("results/.cache").rglob("*.npz"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert run_and_count_fits("a.yaml") == 3
    assert REPEATS.read_bytes() == before


@pytest.mark.parametrize("min_per_class", [0, 1])
@pytest.mark.parametrize(
    "scenario",
    [
        {"kind": "long_tail"},
        {"kind": "label_shift", "n_unlabelled": 5, "target_alpha": 0.2},
        {"kind": "transfer", "n_auxiliary": 5},
    ],
    ids=lambda scenario: scenario["kind"],
)
def test_metrics_are_finite_with_empty_and_small_classes(
    run_and_count_fits, scenario, min_per_class
):
    sparse = {"n_source": 40, "source_alpha": 0.1, "min_per_class": min_per_class}
    run_and_count_fits(write_config(n_classes=12, scenario=scenario | sparse, methods=ALL_METHODS))
    repeats = read_csv(REPEATS)
    assert all(0 < float(row["cross_entropy"]) <= np.log(40**2) + 1e-9 for row in repeats)
    assert all(bool(int(row["empty_source_classes"])) == (min_per_class == 0) for row in repeats)
    assert str(min_per_class) in {row["source_rows"] for row in read_csv("results/a/classes.csv")}
    if scenario["kind"] != "long_tail":
        assert all(int(row["empty_extra_classes"]) >= 7 for row in repeats)
    if scenario["kind"] != "transfer" and min_per_class == 0:
        assert any(int(row["floored_test_rows"]) for row in repeats if row["method"] == "ccp")


def test_unconverged_fit_is_reported(run_and_count_fits):
    run_and_count_fits(write_config(model={"max_iter": 1}))
    assert {row["converged"] for row in read_csv(REPEATS)} == {"False"}
    assert "did not converge in 3 of 3" in Path("results/a/summary.md").read_text("utf-8")


def test_dry_run_prints_pending_tasks_and_writes_no_file(cli):
    transfer = write_config("b", scenario={"kind": "transfer"})
    status, output, _ = cli("run", write_config(), transfer, "--dry-run")
    assert status == 0
    assert output.index("3 model searches") < output.index("0 model searches")
    assert "GB per worker" in output
    assert "Total time" in output
    assert not Path("results").exists()


def test_worker_count_is_limited_by_cores_and_memory(monkeypatch, cli):
    monkeypatch.setattr(local.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(local, "get_blas_thread_count", lambda: 8)
    monkeypatch.setattr(memory, "get_total_memory", lambda: 100)
    assert LocalExecutor(CPU).allocate_resources(10, 1) == Resources(8, 1)
    assert LocalExecutor(CPU).allocate_resources(2, 1) == Resources(2, 4)
    assert LocalExecutor(CPU).allocate_resources(10, 40) == Resources(2, 4)
    status, _, messages = cli("run", write_config())
    assert status == 2
    assert "Lower scenario.n_source" in messages


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_cgroup_memory_limit_is_enforced(monkeypatch, cli, membership, file):
    Path("groups", file).parent.mkdir(parents=True)
    Path("groups", file).write_text("50000000\n")
    Path("own").write_text(membership)
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path("groups"))
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", Path("own"))
    status, _, messages = cli("run", write_config())
    assert status == 2
    assert "limit of this machine is 0.0 GB" in messages


def test_existing_non_run_directory_is_not_modified(cli):
    Path("results/a").mkdir(parents=True)
    Path("results/a/thesis.tex").write_text("mine")
    assert cli("run", write_config())[0] == 2
    assert Path("results/a/thesis.tex").read_text() == "mine"


def test_smoke_check_passes(cli):
    assert cli("run", "smoke", "--check", "--jobs", 1)[0] == 0


@pytest.mark.parametrize("power", [0, -1], ids=["ignored", "inverted"])
def test_smoke_check_fails_with_incorrect_reweighting(cli, monkeypatch, power):
    assert cli("run", "smoke", "--jobs", 1)[0] == 0
    reweight = scoring.reweight
    monkeypatch.setattr(scoring, "reweight", lambda proba, weights: reweight(proba, weights**power))
    status, _, messages = cli("run", "smoke", "--check", "--jobs", 1)
    assert status == 1
    assert "ccp's mean" in messages


def test_check_requires_expect_ranges(cli):
    assert cli("run", write_config(), "--check")[0] == 2
