"""Deterministic multithreading for the numerical code.

A thread pool of the size of the BLAS pool runs fixed blocks of work on single-threaded BLAS.
Element-wise operations then run in parallel too, without competing with busy-waiting BLAS threads,
and results are bitwise identical for any thread count.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from operator import iadd
from typing import Any

import numpy  # noqa: F401  (ThreadpoolController detects only libraries that are already loaded)
from threadpoolctl import ThreadpoolController

PARTIAL_SUM_COUNT = 8


class _ThreadState(threading.local):
    """The calling thread's active pool. `worker_count` excludes the calling thread."""

    pool: ThreadPoolExecutor | None = None
    worker_count = 0


_state = _ThreadState()
_blas_limit_lock = threading.Lock()


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def get_blas_thread_count() -> int:
    """Return the current BLAS thread limit, or 1 if BLAS does not expose it (Apple Accelerate)."""
    libraries = _get_blas_controller().lib_controllers
    return int(min((library.num_threads for library in libraries), default=1))


@contextmanager
def _limit_blas_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread within this context.

    The limit can be process-wide, so only the caller that sets it restores the previous value.
    """
    controller = _get_blas_controller()
    with ExitStack() as stack:
        with _blas_limit_lock:
            if any(library.num_threads > 1 for library in controller.lib_controllers):
                stack.enter_context(controller.limit(limits=1))
        yield


@contextmanager
def use_thread_pool(thread_count: int | None = None) -> Iterator[None]:
    """Make `run_in_parallel` use `thread_count` threads within this context.

    The default is the current BLAS thread limit. A nested context reuses the outer pool.
    """
    if _state.pool is not None:
        yield
        return
    _state.worker_count = worker_count = (thread_count or get_blas_thread_count()) - 1
    try:
        with _limit_blas_to_one_thread(), ThreadPoolExecutor(max(1, worker_count)) as _state.pool:
            yield
    finally:
        _state.pool, _state.worker_count = None, 0


def run_in_parallel[Item](function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call `function` on each of `items`. The calls must write to disjoint memory.

    Outside `use_thread_pool` the calls are sequential.
    """
    pool, worker_count = _state.pool, min(_state.worker_count, len(items) - 1)
    if pool is None or worker_count < 1:
        for item in items:
            function(item)
        return
    pending_indices, lock = iter(range(len(items))), threading.Lock()

    def process_pending_items() -> None:
        while True:
            with lock:
                index = next(pending_indices, None)
            if index is None:
                return
            function(items[index])

    def run_worker() -> None:
        # In some BLAS libraries the limit is thread-local.
        with _limit_blas_to_one_thread():
            process_pending_items()

    futures = [pool.submit(run_worker) for _ in range(worker_count)]
    process_pending_items()
    for future in futures:
        future.result()


def sum_terms_in_parallel[Item](compute_term: Callable[[Item], Any], items: Sequence[Item]) -> Any:
    """Return the sum of `compute_term(item)` over `items`. The terms may be overwritten.

    The summation order is fixed, so the result is bitwise identical for any thread count.
    """
    partial_sums: list[Any] = [None] * min(PARTIAL_SUM_COUNT, len(items))

    def compute_partial_sum(index: int) -> None:
        partial_sums[index] = reduce(iadd, map(compute_term, items[index :: len(partial_sums)]))

    run_in_parallel(compute_partial_sum, range(len(partial_sums)))
    return reduce(iadd, partial_sums)


def split_into_blocks(length: int, max_size: int) -> list[slice]:
    """Return slices of at most `max_size` elements that cover `range(length)`.

    Their sizes are nearly equal, for load balancing. The last slice's stop may exceed `length`.
    """
    block_count = max(1, -(-length // max_size))
    size = min(max_size, -(-length // (16 * block_count)) * 16) or 1
    return [slice(start, start + size) for start in range(0, length, size)]
