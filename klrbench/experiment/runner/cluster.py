"""The executor that runs jobs on a Dask cluster, whose workers need no shared file system."""

import logging
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import joblib
from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker

from klrbench.compute.devices import Device
from klrbench.compute.memory import USABLE_MEMORY_FRACTION
from klrbench.compute.threads import get_blas_thread_count, use_thread_pool
from klrbench.data.dataset import Dataset
from klrbench.errors import InputError, RunError
from klrbench.experiment.runner.cache import Cache, DiskCache, InMemoryCache
from klrbench.experiment.runner.executor import Job, Resources
from klrbench.experiment.runner.keys import hash_scoring_code
from klrbench.experiment.runner.local import LocalExecutor
from klrbench.experiment.user_code.references import provide_objects, serialize_objects
from klrbench.io.archive import State

CONNECT_TIMEOUT_SECONDS = 10
FIRST_WORKER_TIMEOUT_SECONDS = 60

logger = logging.getLogger(__name__)
# The user's code need not be thread-safe.
_user_code_lock = threading.Lock()


@contextmanager
def connect_to_cluster(
    address: str, device: Device, max_concurrent_jobs: int | None
) -> Iterator["DaskExecutor"]:
    """Yield an executor on the Dask scheduler at `address`, and release its datasets on exit."""
    # Dask's failures reach this process as exceptions, so its log is redundant.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError as error:
        raise RunError(f"cannot connect to a Dask scheduler at {address}") from error
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"--scheduler must have the form tcp://HOST:PORT, got {address!r}: {error}"
        ) from error
    with client:
        executor = DaskExecutor(client, device, max_concurrent_jobs)
        try:
            yield executor
        finally:
            executor.release_datasets()


class DaskExecutor:
    """An executor on the workers of `client`. `max_concurrent_jobs=None` sets no limit."""

    host_name = "a thread of the smallest worker"

    def __init__(self, client: Client, device: Device, max_concurrent_jobs: int | None) -> None:
        self._client, self.device, self._max_concurrent_jobs = client, device, max_concurrent_jobs
        # The name of the worker plugin that holds each dataset, by checksum.
        self._plugin_names: dict[str, str] = {}
        timeout = FIRST_WORKER_TIMEOUT_SECONDS
        try:
            if not client.nthreads():
                logger.info("Waiting up to %s s for the scheduler's first worker", timeout)
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError as error:
            raise RunError(
                f"the Dask scheduler has no worker after {timeout} s; start one with `dask worker`"
            ) from error
        try:
            self._workers = list(client.run(_describe_worker, hash_scoring_code(), device).values())
        except (ImportError, AttributeError) as error:
            raise InputError(f"a worker cannot load this version of klrbench: {error}") from error

    @property
    def memory_limit(self) -> float:
        return float(min(worker.memory_limit for worker in self._workers))

    def allocate_resources(self, job_count: int, worker_bytes: float) -> Resources:
        slot_count = self._max_concurrent_jobs or sum(worker.slot_count for worker in self._workers)
        thread_count = min(worker.thread_count for worker in self._workers)
        return Resources(min(slot_count, job_count), thread_count)

    def describe_hardware(self) -> dict[str, Any]:
        return self._workers[0].hardware | {"cluster": "dask"}

    def run_jobs(
        self,
        jobs: Sequence[Job],
        cache: DiskCache,
        resources: Resources,
        requires_subprocess: bool = False,
    ) -> Iterator[Any]:
        remote_jobs = [self._make_remote_job(job, cache) for job in jobs]
        futures = (
            self._client.submit(_RemoteJob.run_on_worker, job, pure=False) for job in remote_jobs
        )
        # Without a limit all jobs are submitted at once, so that workers that join later get some.
        first_futures = list(islice(futures, self._max_concurrent_jobs))
        running = as_completed(first_futures, loop=self._client.loop)
        try:
            for future in running:
                result, saved_entries = future.result()
                future.release()
                for key, state in saved_entries.items():
                    cache.save(key, state)
                running.update(list(islice(futures, 1)))
                yield result
        except KilledWorker as error:
            raise BrokenExecutor from error
        except CancelledError as error:
            reason = getattr(error, "reason", None) or repr(error)
            raise RunError(
                f"the cluster cancelled a job ({reason}). Completed fits are cached"
            ) from error
        finally:
            for future in list(running.futures):
                future.release()

    def _make_remote_job(self, job: Job, cache: DiskCache) -> "_RemoteJob":
        checksum = job.dataset.checksum
        if checksum not in self._plugin_names:
            name = self._plugin_names[checksum] = f"klrbench-{uuid.uuid4().hex}"
            self._client.register_plugin(_DatasetPlugin(job.dataset), name=name)
        return _RemoteJob(
            job.function,
            self._plugin_names[checksum],
            {key: cache.load(key) for key in job.model_keys},
            serialize_objects(job.code_references) if job.code_references else None,
            hash_scoring_code(),
            self.device,
        )

    def release_datasets(self) -> None:
        """Remove this executor's datasets from the workers, if the scheduler is still reachable."""
        if self._client.status != "running":
            return
        for name in self._plugin_names.values():
            with suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(name)


class _DatasetPlugin(WorkerPlugin):
    """A dataset that the scheduler sends once to each worker, including those that join later.

    Scattered data would be evicted from idle workers, and lost if its last worker died.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset


@dataclass(frozen=True)
class _RemoteJob:
    """A job with its required cache entries and serialised user code."""

    function: Callable[[Dataset, Cache], Any]
    plugin_name: str
    cache_entries: dict[str, State | None]
    user_code: bytes | None
    code_hash: str
    device: Device

    def run_on_worker(self) -> tuple[Any, dict[str, State]]:
        """Return the job's result and the cache entries that it saved."""
        _check_code_hash(self.code_hash)
        self.device.check_available()
        cache = InMemoryCache(self.cache_entries)
        with (
            _user_code_lock if self.user_code else nullcontext(),
            provide_objects(self.user_code),
            # Otherwise an estimator's own joblib calls would be submitted to the scheduler.
            joblib.parallel_config("sequential"),
            use_thread_pool(),
        ):
            return self.function(get_worker().plugins[self.plugin_name].dataset, cache), cache.saved


@dataclass(frozen=True)
class _WorkerInfo:
    """A worker that runs `slot_count` jobs, each with `thread_count` and `memory_limit` bytes."""

    slot_count: int
    thread_count: int
    memory_limit: float
    hardware: dict[str, Any]


def _describe_worker(code_hash: str, device: Device, dask_worker: Any) -> _WorkerInfo:
    _check_code_hash(code_hash)
    executor, slot_count = LocalExecutor(device), dask_worker.state.nthreads
    dask_limit = USABLE_MEMORY_FRACTION * (dask_worker.memory_manager.memory_limit or float("inf"))
    return _WorkerInfo(
        slot_count,
        get_blas_thread_count(),
        min(dask_limit, executor.memory_limit) / slot_count,
        executor.describe_hardware(),
    )


def _check_code_hash(code_hash: str) -> None:
    """Raise `InputError` if this worker's code hash differs from the client's `code_hash`."""
    if code_hash != hash_scoring_code():
        raise InputError(
            f"a worker has another version of klrbench, NumPy or LightGBM (code hash "
            f"{hash_scoring_code()[:8]}, expected {code_hash[:8]}); install the same "
            "versions as on the client"
        )
