"""Writing a run directory atomically."""

import json
import logging
import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from klrbench.errors import InputError
from klrbench.io.atomic import open_atomic, write_text_atomic
from klrbench.io.spreadsheet import format_csv
from klrbench.results.formats import FORMAT_VERSION
from klrbench.results.reading import read_runs

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

Row = dict[str, Any]
# Adds the summary tables to a directory that already holds the other files of a run.
SummaryWriter = Callable[[Path], None]


def check_run_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent, empty or a run that may be replaced."""
    is_free = not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
    if not is_free and not _is_run_directory(directory):
        raise InputError(
            f"{directory} exists and is not a run directory; choose another --out or config name"
        )
    if blocking_file := next((path for path in directory.parents if path.is_file()), None):
        raise InputError(f"--out: {blocking_file} is a file, not a directory")


def _is_run_directory(directory: Path) -> bool:
    """Return whether `directory` has a run's manifest or, as a fallback, its `repeats.csv`."""
    try:
        manifest = json.loads((directory / "manifest.json").read_bytes())
        return "format_version" in manifest and "klrbench" in manifest["versions"]
    except (LookupError, TypeError):
        return False
    except (OSError, ValueError):
        repeats = directory / "repeats.csv"
        return repeats.is_file() and b"source,target,method,accuracy" in repeats.read_bytes()[:9999]


def write_run(
    directory: Path,
    manifest: Row,
    tables: Mapping[str, Sequence[Row]],
    write_summary: SummaryWriter,
    staging_root: Path,
    parquet_tables: Mapping[str, Iterable["pa.Table"]] | None = None,
) -> None:
    """Write the manifest, `tables` as NAME.csv and `parquet_tables` as NAME.parquet.

    The files are staged under `staging_root`, so that `directory` is never partly written. An
    existing run with different results is renamed to `NAME.replaced-TIME`.
    """
    texts = {f"{name}.csv": _format_rows(rows) for name, rows in tables.items()}
    manifest = {"format_version": FORMAT_VERSION} | manifest
    texts["manifest.json"] = json.dumps(manifest, indent=1, ensure_ascii=False) + "\n"
    staging_root.mkdir(parents=True, exist_ok=True)
    # On Windows, a directory from `tempfile` would keep its owner-only permissions when moved.
    staging_directory = staging_root / f"staged-{uuid.uuid4().hex}"
    with FileLock(staging_root / "output.lock"):
        try:
            staging_directory.mkdir()
            for name, text in texts.items():
                write_text_atomic(staging_directory / name, text)
            for name, chunks in (parquet_tables or {}).items():
                _write_parquet(staging_directory / f"{name}.parquet", chunks)
            write_summary(staging_directory)
            _publish_run(staging_directory, directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _format_rows(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row)) or ["source", "method"]
    return format_csv([columns, *(map(row.get, columns) for row in rows)])


def _write_parquet(path: Path, chunks: Iterable["pa.Table"]) -> None:
    """Stream `chunks`, which share one schema, to `path`. If empty, write no file."""
    iterator = iter(chunks)
    if (first_chunk := next(iterator, None)) is None:
        return
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(path, first_chunk.schema, compression="zstd") as writer:
        writer.write_table(first_chunk)
        for chunk in iterator:
            writer.write_table(chunk)


def _publish_run(staging_directory: Path, directory: Path) -> None:
    if _has_same_results(staging_directory, directory):
        for path in staging_directory.iterdir():
            with path.open("rb") as source, open_atomic(directory / path.name) as destination:
                shutil.copyfileobj(source, destination)
        return
    check_run_directory(directory)
    # Keep a symbolic link, and replace its target.
    directory = directory.resolve() if directory.is_symlink() else directory
    if directory.is_dir() and not any(directory.iterdir()):
        directory.rmdir()
    if directory.exists():
        timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        backup_directory = directory.with_name(f"{directory.name}.replaced-{timestamp}")
        directory.rename(backup_directory)
        logger.info(
            f"Moved the previous run, whose settings or results differ, to {backup_directory}"
        )
    shutil.move(staging_directory, directory)


def _has_same_results(*directories: Path) -> bool:
    try:
        new, old = (
            [(run.config, run.checksum, run.repeats) for run in read_runs(directory)]
            for directory in directories
        )
    except InputError:
        return False
    return new == old
