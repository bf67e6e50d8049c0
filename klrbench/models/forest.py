"""Boosted trees as plain arrays.

Prediction and stored models therefore do not need LightGBM, which takes over a second to import.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from klrbench.compute.arrays import BoolArray, FloatArray, IntArray
from klrbench.compute.threads import run_in_parallel, split_into_blocks, use_thread_pool

# The leaf indices of a block of this many rows and trees fit in the CPU cache.
ROW_BLOCK_SIZE, TREE_BLOCK_SIZE = 512, 256
# The leaf index of a split that a smaller tree does not have.
NO_LEAF = 255
# Pads a list of category codes.
NO_CATEGORY = -1
# The bits of LightGBM's `decision_type`.
IS_CATEGORICAL, MISSING_GOES_LEFT = 1, 2
# LightGBM writes a set of categories as a bitset of words with this many bits.
WORD_BITS = 32


@dataclass(frozen=True)
class Forest:
    """A sum of decision trees whose splits refer to one shared list of split conditions.

    A tree starts as leaf 0. Its split j moves the rows that go right from an earlier leaf to leaf
    j + 1. Tree t adds to output t % output_count.

    Attributes
    ----------
    column, threshold, missing_goes_left
        One entry for each condition. Categorical conditions come last, with the threshold NaN.
    left_categories
        For each categorical condition, the category codes that go left, padded with `NO_CATEGORY`.
    split_condition, split_leaf
        Of shape (trees, splits): the index of each split's condition, and the leaf that it splits.
    leaf_values
        Of shape (trees, leaves).
    """

    column: IntArray
    threshold: FloatArray
    missing_goes_left: BoolArray
    left_categories: IntArray
    split_condition: IntArray
    split_leaf: IntArray
    leaf_values: FloatArray
    output_count: int

    @classmethod
    def from_lightgbm(cls, texts: Sequence[str], factors: FloatArray) -> Self:
        """Return the weighted sum of the LightGBM models `texts`.

        `factors` has the shape (models, outputs), and multiplies the models' outputs.
        """
        text, output_count = "".join(texts), factors.shape[1]
        leaf_counts = _parse_numbers(text, "num_leaves", int)
        is_leaf = np.arange(max(2, int(leaf_counts.max()))) < leaf_counts[:, None]
        is_split = is_leaf[:, 1:]
        leaf_values = np.zeros(is_leaf.shape)
        leaf_values[is_leaf] = _parse_numbers(text, "leaf_value", float)
        round_counts = [model_text.count("\nTree=") // output_count for model_text in texts]
        leaf_values *= np.repeat(factors, round_counts, axis=0).reshape(-1, 1)

        # The left child of a split keeps the leaf's index. LightGBM writes leaf k as ~k.
        leftmost = np.full(is_split.shape, ~NO_LEAF)
        leftmost[is_split] = _parse_numbers(text, "left_child", int)
        for children in leftmost.T[::-1]:
            trees = np.flatnonzero(children >= 0)
            children[trees] = leftmost[trees, children[trees]]

        split_condition = np.zeros(is_split.shape, np.int32)
        conditions, split_condition[is_split] = _parse_conditions(text)
        split_leaf = (~leftmost).astype(np.uint8)
        return cls(
            *conditions, split_condition, split_leaf, leaf_values.astype(np.float32), output_count
        )

    @use_thread_pool()
    def __call__(self, X: FloatArray) -> FloatArray:
        """Return the sum of the trees' leaf values, of shape (rows, outputs)."""
        sums = np.zeros((len(X), self.output_count), np.float32)
        block_size = self.output_count * max(1, TREE_BLOCK_SIZE // self.output_count)

        def predict_block(rows: slice) -> None:
            goes_right = self._evaluate_conditions(np.ascontiguousarray(X[rows].T))
            for start in range(0, len(self.leaf_values), block_size):
                values = self._find_leaf_values(goes_right, slice(start, start + block_size))
                sums[rows] += values.reshape(-1, self.output_count, values.shape[1]).sum(axis=0).T

        run_in_parallel(predict_block, split_into_blocks(len(X), ROW_BLOCK_SIZE))
        return sums

    def _evaluate_conditions(self, columns: FloatArray) -> BoolArray:
        """Return whether each row goes right, of shape (conditions, rows)."""
        goes_right = np.zeros((max(1, len(self.column)), columns.shape[1]), bool)
        numeric_count = len(self.column) - len(self.left_categories)
        for block in split_into_blocks(numeric_count, TREE_BLOCK_SIZE):
            block = slice(*block.indices(numeric_count))
            values = columns[self.column[block]]
            goes_right[block] = values > self.threshold[block, None]
            goes_right[block] |= np.isnan(values) & ~self.missing_goes_left[block, None]
        for column in np.unique(self.column[numeric_count:]):
            conditions = np.flatnonzero(self.column[numeric_count:] == column)
            goes_right[numeric_count + conditions] = _evaluate_categorical_conditions(
                self.left_categories[conditions], columns[column].astype(int)
            )
        return goes_right

    def _find_leaf_values(self, goes_right: BoolArray, trees: slice) -> FloatArray:
        """Return the value of the leaf that each row reaches, of shape (trees, rows)."""
        values = self.leaf_values[trees]
        leaves = np.zeros((len(values), goes_right.shape[1]), np.uint8)
        splits = zip(self.split_condition[trees].T, self.split_leaf[trees].T, strict=True)
        for new_leaf, (condition, split_leaf) in enumerate(splits, 1):
            moves = goes_right[condition]
            moves &= leaves == split_leaf[:, None]
            np.maximum(leaves, moves.view(np.uint8) * np.uint8(new_leaf), out=leaves)
        return values.take(leaves + np.arange(0, values.size, values.shape[1])[:, None])


def pack_category_lists(list_indices: IntArray, codes: IntArray, list_count: int) -> IntArray:
    """Return `list_count` padded rows of `codes`. `list_indices` gives their rows, ascending."""
    positions = np.arange(len(codes)) - np.searchsorted(list_indices, list_indices)
    lists = np.full((list_count, positions.max(initial=0) + 1), NO_CATEGORY, np.int32)
    lists[list_indices, positions] = codes
    return lists


def _evaluate_categorical_conditions(left_categories: IntArray, codes: IntArray) -> BoolArray:
    """Return whether each of `codes` goes right, of shape (conditions, rows)."""
    unique_codes, inverse_indices = np.unique(codes, return_inverse=True)
    # Maps a category to its column in `table`. Padding and categories without a row map to the
    # last column, which is never read.
    table_columns = np.full(max(left_categories.max(), unique_codes.max()) + 2, len(unique_codes))
    is_known = unique_codes >= 0
    table_columns[unique_codes[is_known]] = np.flatnonzero(is_known)
    table = np.ones((len(left_categories), len(unique_codes) + 1), bool)
    np.put_along_axis(table, table_columns[left_categories], False, axis=1)
    return table.take(inverse_indices, axis=1)


class _Conditions(NamedTuple):
    """The fields of a `Forest` that describe its split conditions."""

    column: IntArray
    threshold: FloatArray
    missing_goes_left: BoolArray
    left_categories: IntArray


def _find_lines(text: str, key: str) -> list[str]:
    return re.findall(rf"\n{key}=(.*)", text)


def _parse_numbers(text: str, key: str, dtype: DTypeLike) -> NDArray[Any]:
    """Return the concatenated values of `key` in all trees of `text`."""
    return np.fromstring(" ".join(_find_lines(text, key)).strip(), dtype, sep=" ")


def _parse_left_categories(text: str) -> IntArray:
    """Return the padded list of categories that go left, for each categorical split in `text`."""
    boundaries = [np.array(line.split(), int) for line in _find_lines(text, "cat_boundaries")]
    word_counts = np.concatenate([np.zeros(0, int), *map(np.diff, boundaries)])
    starts = word_counts.cumsum() - word_counts
    words = _parse_numbers(text, "cat_threshold", "<u4")
    nonzero_indices = np.flatnonzero(words)
    is_set = np.unpackbits(words[nonzero_indices].view(np.uint8), bitorder="little")
    word_ranks, bits = np.divmod(np.flatnonzero(is_set), WORD_BITS)
    word_indices = nonzero_indices[word_ranks]
    splits = np.searchsorted(starts, word_indices, side="right") - 1
    codes = WORD_BITS * (word_indices - starts[splits]) + bits
    return pack_category_lists(splits, codes, len(word_counts))


def _parse_conditions(text: str) -> tuple[_Conditions, IntArray]:
    """Return the distinct split conditions in `text`, and the condition index of each split."""
    decision_types = _parse_numbers(text, "decision_type", int)
    is_categorical = decision_types & IS_CATEGORICAL > 0
    missing_goes_left = decision_types & MISSING_GOES_LEFT > 0
    column = _parse_numbers(text, "split_feature", int)
    category_lists, list_indices = np.unique(
        _parse_left_categories(text), axis=0, return_inverse=True
    )
    # In place of a threshold, a categorical split is identified by the index of its category list.
    threshold = _parse_numbers(text, "threshold", float)
    threshold[is_categorical] = list_indices
    keys = np.c_[is_categorical, column, threshold, missing_goes_left]
    order = np.lexsort(keys.T[::-1])
    is_first = np.r_[True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)][: len(order)]
    distinct = order[is_first]
    conditions = _Conditions(
        column[distinct].astype(np.int32),
        np.where(is_categorical, np.nan, threshold)[distinct],
        missing_goes_left[distinct],
        category_lists[threshold[distinct[is_categorical[distinct]]].astype(int)],
    )
    return conditions, (is_first.cumsum() - 1)[order.argsort()]
