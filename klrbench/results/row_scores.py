"""Per-row scores on a fixed test set, stored in `row_scores.parquet` for significance tests.

When every repeat takes its test rows from one test file, the repeats carry no information about
the sampling error of that file. A method's row scores for a metric are a vector of independent
terms, in the same order for every method, whose mean has the standard error of the metric.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.results.metrics import Metric, select_applicable_metrics
from klrbench.results.outcome import Outcome

if TYPE_CHECKING:
    import pyarrow as pa

JACKKNIFE_BLOCK_COUNT = 20

# By (method, metric).
type RowScores = dict[tuple[str, str], FloatArray]


def compute_row_scores(
    outcome: Outcome,
    group_ids: IntArray,
    all_group_ids: IntArray,
    user_metrics: Iterable[Metric] = (),
) -> dict[str, FloatArray]:
    """Return the row scores of each metric of the test rows, by metric name.

    `group_ids` has the group of each row of `outcome`, and `all_group_ids` that of each row of the
    test file. Each group contributes one term, which is 0 if none of its rows was sampled. A
    metric that is not a mean over rows, such as macro-F1, gets jackknife pseudo-values instead.
    """
    unique_ids = np.unique(all_group_ids)
    group_count, group_indices = len(unique_ids), np.searchsorted(unique_ids, group_ids)
    # Random blocks, since a file may be sorted by class or list the classes in rotation.
    block_count = min(group_count, JACKKNIFE_BLOCK_COUNT)
    block_indices = np.random.default_rng(0).permutation(group_count)[group_indices] % block_count
    if not np.ptp(block_indices):
        return {}
    metrics = [m for m in select_applicable_metrics(outcome, user_metrics) if m.uses_test_rows]
    scale = group_count / len(group_ids)
    row_scores: dict[str, FloatArray] = {
        metric.name: scale * np.bincount(group_indices, metric.compute_rows(outcome), group_count)
        for metric in metrics
        if metric.compute_rows
    }
    other_metrics = [metric for metric in metrics if not metric.compute_rows]
    return row_scores | _compute_pseudo_values(outcome, block_indices, block_count, other_metrics)


def _compute_pseudo_values(
    outcome: Outcome, block_indices: IntArray, block_count: int, metrics: Sequence[Metric]
) -> dict[str, FloatArray]:
    """Return the centred pseudo-values of a jackknife that deletes one block of rows at a time.

    A metric that is undefined on any of the subsamples is omitted.
    """
    values = np.full((len(metrics), block_count), np.nan)
    for block in range(block_count):
        subsample = outcome.select_rows(block_indices != block)
        for index, metric in enumerate(metrics):
            assert metric.compute
            # A user's metric may reject a subsample that lacks a class.
            with suppress(ValueError):
                values[index, block] = metric.compute(subsample)
    return {
        metric.name: (block_count - 1) * (row.mean() - row)
        for metric, row in zip(metrics, values, strict=True)
        if np.isfinite(row).all()
    }


def build_row_score_table(
    point_index: int, method: str, draws: Sequence[Mapping[str, ArrayLike]]
) -> "pa.Table":
    """Return the rows of `row_scores.parquet` for one method: the mean over its source `draws`."""
    import pyarrow as pa

    metrics = [name for name in draws[0] if all(name in draw for draw in draws)]
    means = [np.mean([np.asarray(draw[name]) for draw in draws], axis=0) for name in metrics]
    return pa.table(
        {
            "point": pa.array([point_index] * len(metrics), pa.int64()),
            "method": pa.array([method] * len(metrics), pa.string()),
            "metric": pa.array(metrics, pa.string()),
            "scores": pa.array(means, pa.list_(pa.float64())),
        }
    )


def read_row_scores(directory: Path) -> dict[int, RowScores]:
    """Return the row scores of a run by sweep point index, or none if the file is missing."""
    scores_by_point: dict[int, RowScores] = defaultdict(dict)
    if (path := directory / "row_scores.parquet").exists():
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path) as file:
            for row in file.read().to_pylist():
                key = row["method"], row["metric"]
                scores_by_point[row["point"]][key] = np.array(row["scores"])
    return scores_by_point
