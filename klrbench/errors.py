"""Exceptions that the CLI reports without a traceback, error formatting and logging setup."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED_ITEM_COUNT = 20


class InputError(Exception):
    """An invalid config, input file or argument. The command exits with status 2."""


class RunError(Exception):
    """A failed or incomplete run with valid input. The command exits with status 1."""


def suggest_match(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest valid name, or all `valid_names`."""
    valid_names = list(valid_names)
    if close_matches := get_close_matches(name, valid_names, n=1, cutoff=0.7):
        return f"did you mean {close_matches[0]!r}?"
    return f"choose from {format_list(valid_names)}"


def format_list(items: Sequence[str]) -> str:
    """Join `items` with commas, truncating after `MAX_LISTED_ITEM_COUNT` items."""
    ellipsis = ["..."] if len(items) > MAX_LISTED_ITEM_COUNT else []
    return ", ".join([*items[:MAX_LISTED_ITEM_COUNT], *ellipsis])


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix the message of an `InputError` raised in the block with `location`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error


class _StderrHandler(logging.Handler):
    """Log handler that resolves `sys.stderr` per record, to support stream redirection."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


_STDERR_HANDLER = _StderrHandler()


def configure_logging() -> None:
    """Print the package's log records of level INFO and above to standard error. Idempotent."""
    logger = logging.getLogger("klrbench")
    logger.setLevel(logging.INFO)
    logger.addHandler(_STDERR_HANDLER)
