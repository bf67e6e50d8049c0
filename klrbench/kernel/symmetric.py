"""A symmetric matrix that stores only its upper triangle above a size threshold."""

from collections.abc import Iterator

import numpy as np

from klrbench.compute.arrays import FloatArray, FloatType, IntArray
from klrbench.compute.devices import Device, get_namespace, multiply_into
from klrbench.compute.threads import split_into_blocks

COLUMN_BLOCK_SIZE = 800
# Up to this row count the memory saving is negligible, and a full matrix is multiplied faster.
MAX_FULL_STORAGE_ROWS = 5000


def split_columns(row_count: int, device: Device) -> list[slice]:
    """Split the columns into 2**k blocks, which divide evenly among common thread counts."""
    block_count = 2 ** max(
        0, round(np.log2(row_count / device.scale_block_size(COLUMN_BLOCK_SIZE)))
    )
    size = -(-row_count // (16 * block_count)) * 16
    return [slice(*block.indices(row_count)[:2]) for block in split_into_blocks(row_count, size)]


def count_stored_entries(row_count: int) -> float:
    """Return the approximate number of entries that a `SymmetricMatrix` of `row_count` stores."""
    if row_count <= MAX_FULL_STORAGE_ROWS:
        return row_count**2
    return row_count * (row_count + COLUMN_BLOCK_SIZE) / 2


class SymmetricMatrix:
    """A symmetric matrix stored as row panels: `panels[i]` is `matrix[bands[i], bands[i].start:]`.

    Products are computed for one of `column_blocks` at a time, and each block lies within one band.
    A matrix with full storage has a single band.
    """

    def __init__(
        self, row_count: int, dtype: FloatType, device: Device, store_full: bool = False
    ) -> None:
        self.row_count, self.column_blocks = row_count, split_columns(row_count, device)
        is_full = store_full or row_count <= MAX_FULL_STORAGE_ROWS
        self.bands = [slice(0, row_count)] if is_full else self.column_blocks
        self.panels = [
            device.allocate_array((band.stop - band.start, row_count - band.start), dtype)
            for band in self.bands
        ]

    def _find_panel(self, row: int) -> tuple[slice, FloatArray]:
        """Return the band that contains `row`, and its panel."""
        index = row // self.bands[0].stop
        return self.bands[index], self.panels[index]

    def set_tile(self, rows: slice, columns: slice, tile: FloatArray) -> None:
        """Set a `tile` on or above the diagonal, and its transpose. `rows` must lie in one band."""
        band, panel = self._find_panel(rows.start)
        panel_rows, panel_columns = (
            _translate_slice(rows, band.start),
            _translate_slice(columns, band.start),
        )
        panel[panel_rows, panel_columns] = tile
        if rows != columns and columns.start < band.stop:
            panel[panel_columns, panel_rows] = tile.T

    def fill_diagonal(self, value: float) -> None:
        for panel in self.panels:
            panel.reshape(-1)[:: panel.shape[1] + 1] = value

    def _iter_views(
        self, rows: slice, columns: slice, prefer_transposed: bool
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield views that make up `matrix[rows, columns]`, with rows relative to `rows.start`."""
        column_band, _ = self._find_panel(columns.start)
        for band, panel in zip(self.bands, self.panels, strict=True):
            is_column_band = band.start == column_band.start
            panel_columns = _translate_slice(columns, band.start)
            # The panel of the band that contains `columns` stores all later rows, transposed.
            transposed_start = band.start if prefer_transposed else band.stop
            direct = _find_overlap(
                rows, slice(band.start, transposed_start) if is_column_band else band
            )
            if direct.stop > direct.start:
                yield (
                    _translate_slice(direct, rows.start),
                    panel[_translate_slice(direct, band.start), panel_columns],
                )
            if is_column_band:
                transposed = _find_overlap(rows, slice(transposed_start, self.row_count))
                if transposed.stop > transposed.start:
                    view = panel[panel_columns, _translate_slice(transposed, band.start)]
                    yield _translate_slice(transposed, rows.start), view.T
                return

    def multiply_block(
        self, left: FloatArray, rows: slice, columns: slice, out: FloatArray | None = None
    ) -> FloatArray:
        """Return `left @ matrix[rows, columns]`. `columns` must lie in one band."""
        # A matrix-vector product reads the stored rows faster than the stored columns.
        is_vector = left.ndim == 2 and len(left) == 1
        rows = slice(*rows.indices(self.row_count)[:2])
        (view_rows, view), *other_views = self._iter_views(rows, columns, is_vector)
        if out is None:
            out = left[..., view_rows] @ view
        else:
            multiply_into(out, left[..., view_rows], view)
        for view_rows, view in other_views:
            out += left[..., view_rows] @ view
        return out

    def multiply_principal_submatrix(self, left: FloatArray, rows: slice | IntArray) -> FloatArray:
        """Return `left @ matrix[rows][:, rows]`."""
        xp = get_namespace(left)
        if len(self.panels) == 1:
            index = (rows, rows) if isinstance(rows, slice) else np.ix_(rows, rows)
            return left @ self.panels[0][index]
        if isinstance(rows, slice):
            blocks = (_find_overlap(rows, band) for band in self.bands)
            products = [self.multiply_block(left, rows, b) for b in blocks if b.stop > b.start]
            return xp.concat(products, axis=-1)
        padded = xp.zeros((*left.shape[:-1], self.row_count), dtype=left.dtype, device=left.device)
        padded[..., rows] = left
        return self.multiply_principal_submatrix(padded, slice(0, self.row_count))[..., rows]


def _translate_slice(indices: slice, origin: int) -> slice:
    """Return `indices` relative to `origin`."""
    return slice(indices.start - origin, indices.stop - origin)


def _find_overlap(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))
