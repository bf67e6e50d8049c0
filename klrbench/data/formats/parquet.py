"""Reader of Parquet files and directories, including the metadata that pandas stores."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

CHUNK_CELL_COUNT = 2**20
# The assumed length of a list column, such as an embedding, when sizing chunks.
LIST_CELL_COUNT = 512


def read_parquet(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield the rows of the Parquet file `path` in chunks."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        batches = file.iter_batches(_choose_batch_size(file.schema_arrow))
        yield from _convert_batches(batches, file.schema_arrow, dialect, restore_ranges=True)


def read_parquet_directory(path: Path, dialect: Dialect) -> Iterator[RawTable]:
    """Yield the rows of all Parquet files under `path`, with key=value directories as columns."""
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    # Zero-padding the numbers sorts part-2 before part-10.
    fragments = sorted(
        dataset.get_fragments(),
        key=lambda fragment: re.sub(r"\d+", lambda match: match[0].zfill(20), fragment.path),
    )
    if not fragments:
        raise InputError("expected at least 1 Parquet file in the dataset directory, found 0")
    for fragment in fragments:
        if set(fragment.physical_schema.names) != set(fragments[0].physical_schema.names):
            raise InputError(f"{fragment.path} and {fragments[0].path} have different columns")
    batch_size = _choose_batch_size(dataset.schema)
    batches = (
        batch
        for fragment in fragments
        for batch in fragment.to_batches(dataset.schema, batch_size=batch_size)
    )
    # The range index in the metadata describes only one of the files.
    yield from _convert_batches(batches, dataset.schema, dialect, restore_ranges=False)


def _choose_batch_size(schema: pa.Schema) -> int:
    width = sum(LIST_CELL_COUNT if pa.types.is_nested(field.type) else 1 for field in schema)
    return max(1000, CHUNK_CELL_COUNT // max(1, width))


def _convert_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, dialect: Dialect, restore_ranges: bool
) -> Iterator[RawTable]:
    """Yield `batches` with pandas' categorical columns and named index columns restored."""
    metadata = schema.pandas_metadata or {}
    index_levels = metadata.get("index_columns", [])
    # Parquet itself marks only string columns as categorical.
    categorical_names = {
        column.get("field_name")
        for column in metadata.get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    unnamed_levels = [name for name in schema.names if name.startswith("__index_level_")]
    # A range index is stored only in the metadata, as its start and step.
    ranges = {
        str(level["name"]): level
        for level in index_levels
        if restore_ranges and isinstance(level, dict) and level["name"]
        if str(level["name"]) not in schema.names
    }
    index_columns = (*(level for level in index_levels if isinstance(level, str)), *ranges)
    row_count = 0
    for batch in batches:
        table, row_indices = pa.Table.from_batches([batch]), row_count + np.arange(len(batch))
        for index, name in enumerate(table.column_names):
            if name in categorical_names:
                table = table.set_column(index, name, table.column(index).dictionary_encode())
        for name, level in ranges.items():
            values = pa.array(level["start"] + level["step"] * row_indices)
            table = table.append_column(name, values)
        table = table.drop_columns(unnamed_levels)
        yield RawTable(table, row_indices + 1, dialect, index_columns=index_columns)
        row_count += len(batch)
