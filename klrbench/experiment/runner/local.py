"""The executor that runs jobs in joblib processes on this machine."""

import os
import platform
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import psutil

from klrbench.compute.devices import Device
from klrbench.compute.memory import get_total_memory, get_usable_memory
from klrbench.compute.threads import get_blas_thread_count, use_thread_pool
from klrbench.errors import InputError, configure_logging
from klrbench.experiment.runner.cache import DiskCache
from klrbench.experiment.runner.executor import Job, Resources

PARENT_POLL_INTERVAL_SECONDS = 0.2


class LocalExecutor:
    """An executor with `worker_count` processes, by default limited by cores and memory."""

    host_name = "this machine"

    def __init__(self, device: Device, worker_count: int | None = None) -> None:
        self.device, self._worker_count = device.check_available(), worker_count

    @property
    def memory_limit(self) -> float:
        return get_usable_memory(self.device)

    def allocate_resources(self, job_count: int, worker_bytes: float) -> Resources:
        """Allocate cores to processes, which scale better, and any remainder to threads."""
        core_count, memory_limit = joblib.cpu_count(), self.memory_limit
        worker_count = self._worker_count
        if worker_count is None:
            free_bytes = min(memory_limit, psutil.virtual_memory().available)
            max_count = max(1, min(core_count, int(free_bytes / worker_bytes)))
            worker_count = 1 if self.device.is_gpu else max_count
        worker_count = min(worker_count, job_count)
        if worker_count * worker_bytes > memory_limit:
            raise InputError(
                f"{worker_count} workers need about {worker_count * worker_bytes / 1e9:.1f} GB, "
                f"but this machine's limit is {memory_limit / 1e9:.1f} GB. Lower --jobs to "
                f"{int(memory_limit / worker_bytes)}"
            )
        thread_count = max(1, min(core_count // worker_count, get_blas_thread_count()))
        return Resources(worker_count, thread_count)

    def describe_hardware(self) -> dict[str, Any]:
        return {
            "system": platform.system(),
            "machine": platform.machine(),
            "cores": joblib.cpu_count(),
            "memory_gb": round(get_total_memory() / 1e9, 1),
            "device": self.device.name,
        }

    def run_jobs(
        self,
        jobs: Sequence[Job],
        cache: DiskCache,
        resources: Resources,
        requires_subprocess: bool = False,
    ) -> Iterator[Any]:
        arguments = cache, resources.threads, Path.cwd(), list(sys.path)
        calls = (joblib.delayed(_run_job)(job, *arguments) for job in jobs)
        worker_count: int = resources.workers
        options: dict[str, Any] = {"batch_size": 1, "return_as": "generator_unordered"}
        if requires_subprocess:
            # With one worker, joblib would run the jobs in this process.
            worker_count, options["pre_dispatch"] = max(2, worker_count), worker_count
        with (
            joblib.parallel_config(
                "loky",
                inner_max_num_threads=1,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
            ),
            warnings.catch_warnings(),
        ):
            # After an error or an interrupt, joblib warns about the cancelled jobs.
            warnings.filterwarnings("ignore", module="joblib")
            yield from joblib.Parallel(worker_count, **options)(calls)


def _run_job(
    job: Job, cache: DiskCache, thread_count: int, working_directory: Path, import_paths: list[str]
) -> Any:
    """Run `job` with the parent process's current `working_directory` and `import_paths`."""
    os.chdir(working_directory)
    sys.path += [entry for entry in import_paths if entry not in sys.path]
    with use_thread_pool(thread_count):
        return job.function(job.dataset, cache)


def _initialize_worker(parent_pid: int) -> None:
    configure_logging()
    # Ctrl-C reaches the whole process group. The parent reports it and terminates the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when the process `parent_pid` terminates, so that this worker is not orphaned."""
    try:
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    except psutil.NoSuchProcess:
        pass
    os._exit(1)
