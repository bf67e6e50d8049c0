"""Atomic file writes: a file is replaced only after its new content is complete."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from klrbench.errors import InputError


def check_replaceable(path: Path) -> None:
    """Raise `InputError` if `path` cannot be written, or is a pipe, a device or read-only.

    An atomic rename would replace a pipe, a device or a read-only file without an error.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"output path {path} exists and is not a regular file")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"output file {path} is read-only; choose a different path")
    # Missing directories are created, so the nearest existing ancestor must be writable.
    ancestor = next(parent for parent in path.resolve().parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: {ancestor} is not a writable directory")


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block exits without an exception."""
    check_replaceable(path)
    # A symbolic link is preserved, and its target is replaced.
    resolved_path = path.resolve()
    resolved_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = resolved_path.with_name(f".{resolved_path.name}.{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(resolved_path, temporary_path)
            yield file
        temporary_path.replace(resolved_path)
    except OSError as error:
        # Errors such as ENOSPC do not name the file.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text_atomic(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with open_atomic(path) as file:
        file.write(text.encode())
