"""Selection of the executor from the options `--jobs`, `--scheduler` and `--device`."""

from contextlib import AbstractContextManager, nullcontext

from klrbench.compute.devices import Device
from klrbench.errors import InputError
from klrbench.experiment.runner.executor import Executor
from klrbench.experiment.runner.local import LocalExecutor


def open_executor(
    jobs: int | None, scheduler: str | None, device: str
) -> AbstractContextManager[Executor]:
    """Return a Dask executor if `scheduler` is an address, or a local executor if it is None."""
    if scheduler is None:
        return nullcontext(LocalExecutor(Device(device), jobs))
    if not scheduler.strip():
        # With an empty address, Dask would start a local cluster.
        raise InputError("--scheduler must have the form tcp://HOST:PORT, got an empty string")
    try:
        from klrbench.experiment.runner.cluster import connect_to_cluster
    except ImportError as error:
        raise InputError(
            f"--scheduler requires Dask ({error}); install klrbench with its 'cluster' extra: "
            'pip install ".[cluster]" in a clone'
        ) from error
    return connect_to_cluster(scheduler, Device(device), jobs)
