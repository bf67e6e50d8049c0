"""The interface for running jobs, on this machine or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from klrbench.compute.devices import Device
from klrbench.data.dataset import Dataset
from klrbench.experiment.runner.cache import Cache, DiskCache


@dataclass(frozen=True)
class Resources:
    """The number of concurrent `workers`, and of `threads` in each."""

    workers: int
    threads: int


@dataclass(frozen=True)
class Job:
    """The call `function(dataset, cache)`.

    The function may load the cache entries `model_keys` and the user's objects `code_references`.
    """

    function: Callable[[Dataset, Cache], Any]
    dataset: Dataset
    model_keys: Sequence[str]
    code_references: Sequence[str]


class Executor(Protocol):
    """A set of workers. `host_name` identifies their host in memory-limit error messages."""

    host_name: str
    device: Device

    @property
    def memory_limit(self) -> float:
        """The maximum memory of one job, in bytes."""

    def allocate_resources(self, job_count: int, worker_bytes: float) -> Resources:
        """Return the resources for `job_count` jobs that each need `worker_bytes` of memory."""

    def describe_hardware(self) -> dict[str, Any]:
        """Return the `hardware` entry of the manifest."""

    def run_jobs(
        self,
        jobs: Sequence[Job],
        cache: DiskCache,
        resources: Resources,
        requires_subprocess: bool = False,
    ) -> Iterator[Any]:
        """Yield the results of `jobs` in order of completion.

        With `requires_subprocess`, no job runs in this process.
        Raises `BrokenExecutor` if a worker dies.
        """
