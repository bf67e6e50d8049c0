"""Memory limits of the current process: physical memory, cgroups, `ulimit -v` and the GPU."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from klrbench.compute.devices import Device

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# The controller directory and the name of the limit file, for cgroup v2 and v1.
CGROUP_LIMIT_FILES = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))
USABLE_MEMORY_FRACTION = 0.85
INTERPRETER_BYTES = 110e6


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's cgroups and their ancestors.

    A container sets its limit on the root cgroup, and SLURM on an ancestor of the process's cgroup.
    """
    lines = PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.is_file() else []
    cgroups = [PurePosixPath(line.split(":", 2)[-1].lstrip("/")) for line in lines]
    ancestors = (parent for cgroup in cgroups for parent in cgroup.parents)
    for cgroup in {PurePosixPath(), *cgroups, *ancestors}:
        for directory, file_name in CGROUP_LIMIT_FILES:
            path = CGROUP_ROOT / directory / cgroup / file_name
            if path.is_file() and (text := path.read_text().strip()).isdigit():
                yield int(text)


def get_total_memory() -> int:
    """Return the physical memory in bytes, capped by the limits of a container or cluster job."""
    return min([psutil.virtual_memory().total, *_iter_cgroup_limits()])


def _get_available_address_space() -> float:
    """Return the `ulimit -v` limit in bytes, minus what libraries and threads have reserved."""
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(process, "rlimit") else -1
    usage = process.memory_info()
    return max(0, limit - (usage.vms - usage.rss)) if limit >= 0 else float("inf")


def get_usable_memory(device: Device) -> float:
    """Return the memory budget, in bytes, for a computation on `device`."""
    limit = min(get_total_memory(), _get_available_address_space(), device.get_free_bytes())
    return USABLE_MEMORY_FRACTION * limit
