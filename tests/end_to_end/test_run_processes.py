"""The `run` command in a subprocess, with worker processes, signals and resource limits."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import COMMAND, make_blobs, read_csv, write_config

FAST_MODEL = {"C": 1, "calibrate": False}
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


def run_and_read_repeats(output_directory, *arguments):
    subprocess.run(
        [*COMMAND, "run", "a.yaml", "--out", output_directory, *arguments], check=True, timeout=120
    )
    return Path(output_directory, "a", "repeats.csv").read_bytes()


@pytest.mark.slow
def test_repeats_are_bitwise_identical_for_any_worker_count():
    scenario = {"kind": "label_shift", "n_source": 1300, "n_test": 500}
    write_config(n_rows=3000, scenario=scenario, seeds={"sources": 2})
    assert (
        run_and_read_repeats("one", "--jobs=1")
        == run_and_read_repeats("two", "--jobs=2")
        == run_and_read_repeats("again", "--jobs=2")
    )


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_exit(processes):
    deadline = time.monotonic() + 10
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def list_cache_entries():
    return {path: path.stat().st_mtime_ns for path in Path("results/.cache").rglob("*.npz")}


@posix
@pytest.mark.parametrize("failure_mode", ["interrupt", "terminate", "kill parent", "kill worker"])
@pytest.mark.slow
def test_interrupted_run_terminates_workers_and_resumes(failure_mode):
    write_config(n_rows=2000, scenario={"n_source": 900}, seeds={"sources": 16}, model=FAST_MODEL)
    command = [*COMMAND, "run", "a.yaml", "--jobs=2"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as parent:
        while not list(Path("results/.cache/scores").glob("*.npz")):
            assert parent.poll() is None
            time.sleep(0.01)
        children = psutil.Process(parent.pid).children()
        if failure_mode == "interrupt":
            os.killpg(parent.pid, signal.SIGINT)
        elif failure_mode == "terminate":
            parent.terminate()
        elif failure_mode == "kill parent":
            parent.kill()
        else:
            next(child for child in children if "LokyProcess" in " ".join(child.cmdline())).kill()
        messages = parent.communicate(timeout=30)[1]
    if failure_mode != "kill parent":
        assert parent.returncode == 1
        assert "Completed fits are cached" in messages
        assert "Traceback" not in messages
    wait_for_exit(children)
    cache_entries = list_cache_entries()
    assert run_and_read_repeats("results") == run_and_read_repeats("fresh")
    assert cache_entries.items() <= list_cache_entries().items()


@posix
@pytest.mark.slow
def test_signals_at_random_times_do_not_corrupt_cache():
    write_config(n_rows=2000, scenario={"n_source": 900}, seeds={"sources": 30}, model=FAST_MODEL)
    started, expected = time.monotonic(), run_and_read_repeats("fresh", "--jobs=2")
    duration, rng, cache_entries, signal_count = time.monotonic() - started, random.Random(0), {}, 0
    while signal_count < 20:
        command = [*COMMAND, "run", "a.yaml", "--jobs=2"]
        with psutil.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as parent:
            time.sleep(rng.uniform(0.05, 0.55) * duration)
            children = parent.children()
            parent.send_signal(rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
            signal_count += parent.wait(30) != 0
        wait_for_exit(children)
        assert cache_entries.items() <= (cache_entries := list_cache_entries()).items()
        if Path("results/a").exists():
            assert run_and_read_repeats("results") == expected
            shutil.rmtree("results")
            cache_entries = {}
    assert run_and_read_repeats("results") == expected
    assert cache_entries.items() <= list_cache_entries().items()


def run_command(*arguments, **options):
    process = subprocess.run(
        [*COMMAND, "run", "a.yaml", *arguments],
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert "Traceback" not in process.stderr
    return process.returncode, process.stderr


@posix
@pytest.mark.slow
def test_write_failure_is_reported_and_preserves_previous_run():
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    write_config()
    before, cache_entries = run_and_read_repeats("results"), list_cache_entries()
    for change in ("seeds.sources=4", "seeds.sources=2"):
        status, messages = run_command("--set", change, "--jobs=1", preexec_fn=limit_file_size)
        assert status == 1
        assert "File too large: " in messages
        assert Path("results/a/repeats.csv").read_bytes() == before
        assert list_cache_entries() == cache_entries


@pytest.mark.slow
def test_failed_draw_is_reported_and_other_draws_are_cached():
    Path("flaky.py").write_text(
        "from pathlib import Path\n"
        "from sklearn.naive_bayes import GaussianNB\n"
        "class Flaky(GaussianNB):\n"
        "    def fit(self, X, y):\n"
        "        if not Path('failed').exists():\n"
        "            Path('failed').touch()\n"
        "            raise RuntimeError('injected failure')\n"
        "        return super().fit(X, y)\n"
    )
    write_config(model={"C": None, "gamma": None, "estimator": "flaky.py:Flaky"})
    status, messages = run_command("--jobs=1")
    assert status == 1
    assert "source draw 0 failed" in messages
    assert "injected failure" in messages
    assert not Path("results/a").exists()
    assert "1 model searches, 1 source draws scored, 2 reused" in run_command("--jobs=1")[1]


@pytest.mark.slow
def test_corrupt_cache_entry_is_reported_and_only_that_entry_is_recomputed():
    write_config()
    before = run_and_read_repeats("results")
    corrupt_path = next(Path("results/.cache/scores").iterdir())
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:100])
    Path("results/a/repeats.csv").write_bytes(before[:300])
    status, messages = run_command()
    assert status == 0
    assert corrupt_path.name in messages
    assert "1 source draws scored" in messages
    assert Path("results/a/repeats.csv").read_bytes() == before


@pytest.mark.slow
def test_concurrent_runs_in_one_output_directory_are_both_preserved():
    write_config(seeds={"sources": 10})
    changes = ["--set=seeds.targets=2", "--set=seeds.targets=3"]
    runs = [subprocess.Popen([*COMMAND, "run", "a.yaml", "--jobs=1", change]) for change in changes]
    assert [run.wait(60) for run in runs] == [0, 0]
    contents = {path.read_bytes() for path in Path("results").glob("a*/repeats.csv")}
    assert contents == {run_and_read_repeats("fresh", "--jobs=1", change) for change in changes}


def test_run_exceeding_memory_is_rejected_with_memory_estimate():
    Path("a.yaml").write_text(
        "dataset: {synthetic: {rows: 900000}}\nscenario: {kind: long_tail, n_source: 800000}\n"
        "model: {preset: paper}"
    )
    status, messages = run_command()
    assert status == 2
    assert "GB. Lower scenario.n_source" in messages


@pytest.mark.parametrize(
    ("transform", "min_accuracy"),
    [
        (lambda X, y: np.c_[1e9 + y, X * 0], 0.99),
        (lambda X, y: X * [1e-80, 1, 1e80, 1e9], 0.9),
        (lambda X, y: np.vstack([X[:3] * 1e12, X[3:]]), 0.9),
        (lambda X, y: np.c_[y, y % 2], 0.99),
        (lambda X, y: X * 0 + 7, 0.25),
    ],
    ids=["near 1e9", "mixed scales", "far outliers", "three patterns", "constant"],
)
def test_ill_conditioned_features_give_accurate_predictions(cli, transform, min_accuracy):
    config = write_config(
        model={"C": None, "gamma": None}, scenario={"n_source": 300, "source_alpha": None}
    )
    X, y = make_blobs(600, 3, separation=3)
    pd.DataFrame(transform(X, y)).add_prefix("x").assign(**{"class": y}).to_csv(
        "data.csv", index=False
    )
    assert cli("run", config, "--jobs=1")[0] == 0
    for row in read_csv("results/a/repeats.csv"):
        assert float(row["accuracy"]) > min_accuracy
        assert row["converged"] == "True"
        assert row["method"] == "baseline" or float(row["cross_entropy"]) < np.log(3) + 0.02


def test_dataset_with_one_distinct_row_per_class_is_rejected(cli):
    config = write_config(dataset={"duplicates": "drop"})
    X, y = make_blobs(600, 3)
    pd.DataFrame(X[y]).add_prefix("x").assign(**{"class": y}).to_csv("data.csv", index=False)
    status, _, message = cli("run", config)
    assert status == 2
    assert "distinct rows" in message


def test_cli_import_does_not_import_numpy():
    code = "import sys, klrbench.cli.app; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_address_space_limit_is_respected():
    write_config(n_rows=70_000, scenario={"n_source": 60_000}, model={"preset": "paper"})
    command = ["sh", "-c", 'ulimit -v 6000000; exec "$@"', "sh", *COMMAND, "run", "a.yaml"]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(
        [*command, "--dry-run"], capture_output=True, text=True, env=os.environ | threads
    )
    assert process.returncode == 2
    assert "this machine" in process.stderr
