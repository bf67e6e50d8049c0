"""Runs on a real `dask scheduler` with `dask worker` processes on the loopback interface."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import COMMAND, write_config

distributed = pytest.importorskip("distributed", reason="needs the 'cluster' extra")

# Each worker preloads this code to simulate a remote host: the project directory is unreadable,
# and each deserialisation of a dataset is logged.
PRELOAD = """
import os, sys
from klrbench.data.dataset import Dataset

def deny_project_files(event, arguments):
    if event == "open" and str(arguments[0]).startswith(os.environ["FORBIDDEN"]):
        raise PermissionError("no shared disk")

def log_transfer(dataset, state):
    with open("transfers", "a") as file:
        print(os.getpid(), file=file)
    vars(dataset).update(state)

sys.addaudithook(deny_project_files)
Dataset.__setstate__ = log_transfer
"""
FILES = ("repeats.csv", "search.csv", "classes.csv", "calibration.csv", "summary.md")


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Cluster:
    def __init__(self, directory):
        self.directory, self.processes, self.workers = directory, [], []
        (directory / "preload.py").write_text(PRELOAD)
        options = ["--port=0", "--no-dashboard", "--scheduler-file=scheduler.json"]
        self.scheduler = self._start("scheduler", *options)
        file = directory / "scheduler.json"
        text = wait_until(
            lambda: file.exists() and file.read_text().endswith("}") and file.read_text()
        )
        self.address = json.loads(text)["address"]

    def _start(self, *arguments):
        environment = {
            "FORBIDDEN": str(self.directory.parent / "project"),
            "OMP_NUM_THREADS": "1",
            "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1",
        }
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0"]
        with (self.directory / "log").open("a") as log:
            process = psutil.Popen(
                command, cwd=self.directory, env=os.environ | environment, stderr=log
            )
        self.processes.append(process)
        return process

    def add_workers(self, count, *options):
        common = ["--nthreads=1", "--no-dashboard", "--preload=preload.py", "--local-directory=."]
        self.workers += [
            self._start("worker", self.address, *common, *options) for _ in range(count)
        ]
        with self.connect_client() as client:
            client.wait_for_workers(sum(worker.poll() is None for worker in self.workers), 60)

    def connect_client(self):
        return distributed.Client(self.address, set_as_default=False)

    def count_dataset_transfers(self):
        """Return the number of datasets that each worker has deserialised."""
        path = self.directory / "transfers"
        pids = path.read_text().split() if path.exists() else []
        return [pids.count(str(worker.pid)) for worker in self.workers]

    def stop(self):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name in ("cluster", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    started = Cluster(tmp_path / "cluster")
    yield started
    started.stop()


@contextmanager
def start_run(config, cluster):
    command = [*COMMAND, "run", config, "--scheduler", cluster.address]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            wait_until(
                lambda: run.poll() is not None or any(Path().glob("results/.cache/scores/*.npz"))
            )
            yield run
        finally:
            run.kill()


def assert_matches_local(cli, config, *options):
    assert cli("run", config, "--out=local", "--jobs=1", *options)[0] == 0
    for name in FILES:
        assert Path("results/a", name).read_bytes() == Path("local/a", name).read_bytes()


def write_slow_config():
    scenario, seeds = {"n_source": 900}, {"sources": 14}
    return write_config(n_rows=2000, scenario=scenario, seeds=seeds, model={"C": [1, 100]})


@pytest.mark.slow
def test_cluster_run_matches_local_run_after_worker_is_killed(cli, cluster):
    cluster.add_workers(2, "--no-nanny")
    config = write_slow_config()
    with start_run(config, cluster) as run, cluster.connect_client() as client:
        assert len(list(Path().glob("results/.cache/scores/*.npz"))) < 12
        cluster.workers[0].kill()
        messages = run.communicate(timeout=120)[1]
        assert run.returncode == 0
        assert "Traceback" not in messages
        plugin_names = client.run(lambda dask_worker: [*dask_worker.plugins])
    assert len(plugin_names) == 1
    assert "klrbench" not in str([*plugin_names.values()])
    assert cluster.count_dataset_transfers() == [1, 1]
    assert_matches_local(cli, config)
    assert json.loads(Path("results/a/manifest.json").read_bytes())["hardware"]["cluster"] == "dask"


@pytest.mark.slow
def test_cached_models_and_user_code_are_sent_to_workers(cli, cluster):
    """Jobs must run on the worker even if the cluster has a single thread."""
    cluster.add_workers(1, "--no-nanny")
    Path("lib").mkdir()
    Path("lib/constants.py").write_text("POWER = 1\n")
    Path("my.py").write_text(
        "import lib.constants\nfrom sklearn.linear_model import LogisticRegression\n"
        "class Mine(LogisticRegression): pass\n"
        "def mean(source, labels, target): return target.mean(axis=0) ** lib.constants.POWER\n"
        "def compute_max(labels, proba): return proba.max()\n"
    )
    methods = ["ccp", {"name": "mine", "function": "my.py:mean"}]
    config = write_config(scenario={"kind": "label_shift"}, methods=methods)
    metric = "--set=metrics=[{name: top, function: 'my.py:compute_max'}]"
    remote = ["--scheduler", cluster.address]
    assert "3 model searches" in cli("run", config, *remote)[2]
    assert (
        "0 model searches, 3 source draws"
        in cli("run", config, *remote, "--set=seeds.targets=3")[2]
    )
    assert_matches_local(cli, config, "--set=seeds.targets=3")
    estimator = "--set=model={estimator: 'my.py:Mine'}"
    assert cli("run", config, *remote, estimator, metric)[0] == 0
    assert_matches_local(cli, config, estimator, metric)
    assert cluster.count_dataset_transfers() == [3]

    Path("my.py").write_text("import os\ndef mean(*arguments): os._exit(1)\n")
    cluster.add_workers(1)
    status, _, messages = cli("run", config, *remote, "--jobs=1")
    assert status == 1
    assert "mine failed: the function crashed its worker process" in messages


@pytest.mark.slow
def test_cluster_failures_report_specific_error_messages(cli, cluster, monkeypatch):
    monkeypatch.setattr("klrbench.experiment.runner.cluster.FIRST_WORKER_TIMEOUT_SECONDS", 0.3)
    config, remote = write_slow_config(), ["--scheduler", cluster.address]
    status, _, messages = cli("run", config, *remote)
    assert status == 1
    assert "has no worker" in messages

    cluster.add_workers(1, "--no-nanny", "--memory-limit=1GB")
    large = "--set=dataset={synthetic: {}}", "--set=scenario.n_source=30000"
    assert "centres, since" in cli("run", config, *remote, *large, "--dry-run")[2]
    with monkeypatch.context() as other:
        other.setattr("klrbench.experiment.runner.cluster.hash_scoring_code", lambda: "other")
        status, _, messages = cli("run", config, *remote)
    assert status == 2
    assert "another version" in messages

    with start_run(config, cluster) as run:
        cluster.scheduler.kill()
        messages = run.communicate(timeout=60)[1]
    assert run.returncode == 1, messages
    assert "Traceback" not in messages
    assert "Completed fits are cached" in messages
    assert " 0 reused" not in cli("run", config, "--jobs=1")[2]


def test_invalid_scheduler_address_exits_with_error(cli, refusing_server, monkeypatch):
    monkeypatch.setattr("klrbench.experiment.runner.cluster.CONNECT_TIMEOUT_SECONDS", 0.3)
    silent = refusing_server.split("/")[2]
    for address, expected in [
        (silent, 1),
        ("", 2),
        ("tcp://127.0.0.1:port", 2),
        ("ftp://127.0.0.1:1", 2),
    ]:
        status, _, messages = cli("run", write_config(), "--scheduler", address)
        assert status == expected
        assert "scheduler" in messages
