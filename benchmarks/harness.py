"""Measurement of time and peak memory, and sampling of batches, for all benchmarks."""

import subprocess
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import psutil

# The solver was not developed on this seed.
SEED = 2027
MAX_REPEATS, TIME_BUDGET_SECONDS = 9, 4
# Idle BLAS threads spin for a short time after a call, which would slow the next measurement.
BLAS_SPIN_SECONDS = 0.3
MEMORY_POLL_SECONDS = 0.01


def time_call(function, *arguments):
    """Call `function(*arguments)` once. Return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def measure_time(function, *arguments):
    """Return the median seconds of `function(*arguments)` after a warm-up call, and its result.

    The call is repeated up to `MAX_REPEATS` times within `TIME_BUDGET_SECONDS`. If the warm-up call
    alone exceeds that budget, its own time is returned.
    """
    time.sleep(BLAS_SPIN_SECONDS)
    warm_up_seconds, result = time_call(function, *arguments)
    if warm_up_seconds >= TIME_BUDGET_SECONDS:
        return warm_up_seconds, result
    durations = []
    while len(durations) < MAX_REPEATS and sum(durations) < TIME_BUDGET_SECONDS:
        seconds, result = time_call(function, *arguments)
        durations.append(seconds)
    return median(durations), result


def measure_peak_allocation(function, *arguments):
    """Return the peak gigabytes that `function(*arguments)` allocates in Python and NumPy."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1] / 1e9
    finally:
        tracemalloc.stop()


def measure_command_memory(command):
    """Run `command`. Return the peak resident gigabytes of its process, without its children."""
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(MEMORY_POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_bytes / 1e9


def measure_in_subprocess(function, *arguments):
    """Call `function(*arguments)` in a new process.

    Return its result and the peak resident gigabytes of that process. Requires Linux.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_call_and_read_peak_memory, function, *arguments).result()


def _call_and_read_peak_memory(function, *arguments):
    result = function(*arguments)
    # `ru_maxrss` would include the parent's peak, because it is preserved across exec.
    kibibytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return result, int(kibibytes) * 1024 / 1e9


def sample_prior(labels, concentration, rng):
    """Return a Dirichlet(`concentration`) prior over the sorted distinct values of `labels`."""
    return rng.dirichlet(np.full(len(np.unique(labels)), concentration))


def sample_batch(labels, prior, row_count, rng, replace="never"):
    """Return the indices of about `row_count` rows of `labels`, drawn with the class `prior`.

    Parameters
    ----------
    prior
        One probability for each sorted distinct value of `labels`. None draws a simple random
        sample without replacement, which has no label shift.
    replace : {"never", "if_exhausted", "always"}
        When a class is sampled with replacement. With "never", a class that has too few rows gives
        all of them, so the batch is smaller than `row_count`.
    """
    if prior is None:
        return rng.permutation(len(labels))[:row_count]
    classes, codes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if replace == "always":
        row_weights = (prior / class_sizes)[codes]
        return rng.choice(len(labels), row_count, p=row_weights / row_weights.sum())
    samples = []
    for label, count in zip(classes, rng.multinomial(row_count, prior), strict=True):
        class_rows = np.flatnonzero(labels == label)
        if replace == "if_exhausted":
            samples.append(rng.choice(class_rows, count, replace=count > len(class_rows)))
        else:
            samples.append(rng.permutation(class_rows)[:count])
    return np.concatenate(samples)


def sample_shifted_batch(labels, concentration, row_count, rng, replace="never"):
    """Return `sample_batch` for a Dirichlet(`concentration`) prior, or with no shift if None."""
    prior = None if concentration is None else sample_prior(labels, concentration, rng)
    return sample_batch(labels, prior, row_count, rng, replace)
