"""Chunked reading of the file to classify, so that it need not fit in memory."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.data.columns import cast_to_text, factorize_column
from klrbench.data.files import read_chunks
from klrbench.data.headerless import align_headerless_columns
from klrbench.data.inference.features import UnseenCounts, format_unseen_warnings, read_features
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.data.row_sample import RowSample
from klrbench.data.schema import Schema
from klrbench.errors import prefix_errors

logger = logging.getLogger(__name__)


class TargetSample(NamedTuple):
    """A file's total `row_count` and a sample of its rows. `row_names` are IDs or row numbers."""

    row_count: int
    X: FloatArray
    row_names: NDArray[Any]
    groups: IntArray | None


class TargetChunk(NamedTuple):
    """A batch of consecutive target rows. `ids` maps the ID column's name to its values."""

    X: FloatArray
    ids: dict[str, pa.ChunkedArray]
    labels: pa.ChunkedArray | None


@dataclass(frozen=True)
class TargetFile:
    """Chunked reader of the file to classify.

    `id_column`, `group_column` and `label_column` are used if the file has them. If `needs_id` is
    True, a missing `id_column` raises `InputError`.
    """

    path: Path
    schema: Schema
    dialect: Dialect
    id_column: str | None
    group_column: str | None
    label_column: str
    needs_id: bool

    def _iter_raw_tables(self) -> Iterator[RawTable]:
        names = [column.name for column in self.schema if column.name]
        for raw_table in read_chunks(self.path, names, self.dialect):
            yield align_headerless_columns(
                raw_table, self.schema, self.label_column, [self.id_column, self.group_column]
            )

    def _read_ids(self, raw_table: RawTable) -> dict[str, pa.ChunkedArray]:
        if not self.id_column or not (self.needs_id or raw_table.find_columns(self.id_column)):
            return {}
        index = raw_table.find_column(self.id_column, "id")
        return {raw_table.names[index]: cast_to_text(raw_table.table.column(index))}

    def sample_rows(self, max_row_count: int) -> TargetSample:
        """Validate every row, and return a random sample of at most `max_row_count` of them."""
        sample, group_encoder = RowSample(max_row_count), _GroupEncoder()
        unseen_counts = UnseenCounts()
        with prefix_errors(self.path):
            for raw_table in self._iter_raw_tables():
                X, chunk_unseen_counts = read_features(raw_table, self.schema)
                unseen_counts.update(chunk_unseen_counts)
                ids = [values.to_numpy() for values in self._read_ids(raw_table).values()]
                arrays = [X, ids[0] if ids else raw_table.row_numbers]
                if self.group_column and raw_table.find_columns(self.group_column):
                    index = raw_table.find_column(self.group_column, "group")
                    arrays.append(group_encoder.encode_chunk(raw_table.table.column(index)))
                sample.add_rows(*arrays)
        for message in format_unseen_warnings(unseen_counts, sample.row_count):
            logger.info("%s: %s", self.path.name, message)
        X, row_names, *groups = sample.get_arrays()
        return TargetSample(sample.row_count, X, row_names, groups[0] if groups else None)

    def iter_chunks(self) -> Iterator[TargetChunk]:
        """Yield the features, IDs and labels of all rows as chunks, in file order."""
        for raw_table in self._iter_raw_tables():
            with prefix_errors(self.path):
                X, ids = read_features(raw_table, self.schema)[0], self._read_ids(raw_table)
            indices = raw_table.find_columns(self.label_column)
            has_labels = len(indices) == 1 and raw_table.is_scalar_column(indices[0])
            yield TargetChunk(X, ids, raw_table.table.column(indices[0]) if has_labels else None)


class _GroupEncoder:
    """Encoder of group names as integer IDs that are consistent across chunks."""

    def __init__(self) -> None:
        self._id_by_name: dict[str, int] = {}
        self._row_count = 0

    def encode_chunk(self, column: pa.ChunkedArray) -> IntArray:
        """Return the group IDs of `column`. A missing value forms a singleton group."""
        codes, names = factorize_column(column)
        ids = [self._id_by_name.setdefault(name, len(self._id_by_name)) for name in names]
        singleton_ids = -1 - self._row_count - np.arange(len(codes))
        self._row_count += len(codes)
        return np.where(codes < 0, singleton_ids, np.array([*ids, 0])[codes])
