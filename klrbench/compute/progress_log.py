"""A substitute for the progress bar when standard error is redirected to a file or a pipe."""

import sys
from time import monotonic

from tqdm import tqdm

LINE_FORMAT = "{desc}: {percentage:.0f}%, {elapsed} elapsed, {remaining} left"
LOG_INTERVAL_SECONDS = 60.0


class ProgressLog(tqdm):  # type: ignore[type-arg]
    """A disabled `tqdm` that prints at most one plain line every `LOG_INTERVAL_SECONDS`."""

    def __init__(self, title: str, total: float) -> None:
        super().__init__(total=total, disable=True)
        self.desc = title
        self._start_time = self._last_line_time = monotonic()

    def update(self, n: float | None = 1) -> None:
        """Add `n` to the progress, and print a line if the interval has elapsed."""
        self.n += n or 0
        now = monotonic()
        if self.total and now - self._last_line_time >= LOG_INTERVAL_SECONDS:
            self._last_line_time = now
            line = self.format_meter(
                self.n, self.total, now - self._start_time, prefix=self.desc, bar_format=LINE_FORMAT
            )
            print(line, file=sys.stderr, flush=True)
