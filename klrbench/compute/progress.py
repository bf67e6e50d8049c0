"""Progress reporting on standard error: a bar on a terminal, or periodic lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
DISPLAY_DELAY_SECONDS = 2.0
# If the work exceeds its estimate, the total is raised to keep the progress at this fraction, so
# the remaining time is never displayed as zero.
MAX_PROGRESS_FRACTION = 0.85

_active_bar: "ContextVar[tqdm[Any] | None]" = ContextVar("active_bar", default=None)


def create_progress_bar(title: str, total: float, delay: float = 0) -> "tqdm[Any]":
    """Return a progress bar that appears after `delay` seconds, or never if `total` is 0.

    If standard error is not a terminal, return a `ProgressLog`, which has the same interface.
    """
    from tqdm import tqdm

    from klrbench.compute.progress_log import ProgressLog

    if not sys.stderr.isatty():
        return ProgressLog(title, total)
    return tqdm(
        desc=title,
        total=total,
        bar_format=BAR_FORMAT,
        disable=not total,
        delay=delay,
        smoothing=0,
        leave=False,
    )


@contextmanager
def track_progress(title: str, expected_flops: float) -> Iterator[None]:
    """Display the progress that `advance_progress` reports within this context.

    Nothing is displayed during the first `DISPLAY_DELAY_SECONDS`.
    """
    with create_progress_bar(title, expected_flops, DISPLAY_DELAY_SECONDS) as bar:
        token = _active_bar.set(bar)
        try:
            yield
        finally:
            _active_bar.reset(token)


def advance_progress(flops: float) -> None:
    """Add `flops` to the progress of the enclosing `track_progress` context, if there is one."""
    if (bar := _active_bar.get()) is not None:
        bar.total = max(bar.total or 0, (bar.n + flops) / MAX_PROGRESS_FRACTION)
        bar.update(flops)
