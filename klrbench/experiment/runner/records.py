"""Conversion of task results to the rows of a run's CSV and Parquet files."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from klrbench.experiment.methods import Method
from klrbench.experiment.runner.fit_task import TaskResult, get_record
from klrbench.experiment.runner.plan import PointPlan, RunPlan
from klrbench.experiment.runner.scoring import ScoreRecord
from klrbench.results.predictions import build_prediction_table
from klrbench.results.row_scores import build_row_score_table
from klrbench.results.run import format_value
from klrbench.results.writing import Row

# The results of one source draw, by learner name.
DrawResults = dict[str, TaskResult]
# The results of a run, by sweep point index and source index.
RunResults = dict[tuple[int, int], DrawResults]


def _list_methods(point: PointPlan, failed_methods: Collection[str]) -> list[Method]:
    """Return the methods of `point` that did not fail, sorted by name."""
    methods = [m for m in point.experiment.resolved_methods if m.name not in failed_methods]
    return sorted(methods, key=lambda method: method.name)


def _iter_draws(
    plan: RunPlan, results: RunResults, failed_methods: Collection[str]
) -> Iterator[tuple[Row, PointPlan, DrawResults, list[Method]]]:
    """Yield the leading columns, sweep point, results and methods of each source draw."""
    for (point_index, source_index), draw in sorted(results.items()):
        point = plan.points[point_index]
        swept = {key: format_value(value) for key, value in point.values.items()}
        columns = ({"point": point_index} | swept if swept else {}) | {"source": source_index}
        yield columns, point, draw, _list_methods(point, failed_methods)


def _iter_records(
    point: PointPlan, draw: DrawResults, methods: Sequence[Method]
) -> Iterator[tuple[Row, TaskResult, ScoreRecord]]:
    """Yield the `target` and `method` columns, the task result and the record of each repeat."""
    for target_index in range(point.experiment.seeds.targets):
        for method in methods:
            result = draw[method.learner_factory.name]
            columns = {"target": target_index, "method": method.name}
            yield columns, result, get_record(result, target_index, method)


def _list_method_records(point: PointPlan, draw: DrawResults, method: Method) -> list[ScoreRecord]:
    return [record for _, _, record in _iter_records(point, draw, [method])]


def _iter_repeat_rows(
    point: PointPlan, draw: DrawResults, methods: Sequence[Method]
) -> Iterator[Row]:
    column_order = dict.fromkeys(("accuracy", "cross_entropy", "C", "gamma", "converged"))
    for columns, result, record in _iter_records(point, draw, methods):
        selected = result["search"]["choice"] | {"converged": result["search"]["converged"]}
        yield columns | column_order | selected | record["repeat"]


def _iter_timing_rows(
    point: PointPlan, draw: DrawResults, methods: Sequence[Method]
) -> Iterator[Row]:
    for columns, result, record in _iter_records(point, draw, methods):
        yield columns | {
            "fit_seconds": f"{result['fit_seconds']:.4g}",
            "predict_seconds": f"{record['predict_seconds']:.4g}",
        }


def _iter_search_rows(
    point: PointPlan, draw: DrawResults, methods: Sequence[Method]
) -> Iterator[Row]:
    for learner_name in sorted({method.learner_factory.name for method in methods}):
        for trial in draw[learner_name]["search"]["cells"]:
            yield trial | {"learner": learner_name}


def _iter_class_rows(
    point: PointPlan, draw: DrawResults, methods: Sequence[Method]
) -> Iterator[Row]:
    if not point.dataset.has_labels:
        return
    for method in methods:
        result = draw[method.learner_factory.name]
        records = _list_method_records(point, draw, method)
        test_counts, correct_counts = np.sum([r["classes"] for r in records], axis=0, dtype=int)
        has_counts = any(result["source_counts"])
        for index, class_name in enumerate(point.dataset.classes):
            row = {
                "method": method.name,
                "class": class_name,
                "source_rows": result["source_counts"][index] if has_counts else None,
                "test_rows": test_counts[index],
                "correct_rows": correct_counts[index],
                "source_prior": f"{result['source_prior'][index]:.5g}" if has_counts else None,
            }
            if "weights" in records[0]:
                row["first_target_prior"] = f"{records[0]['target_prior'][index]:.5g}"
                row["first_weight"] = f"{records[0]['weights'][index]:.5g}"
            yield row


def _iter_calibration_rows(
    point: PointPlan, draw: DrawResults, methods: Sequence[Method]
) -> Iterator[Row]:
    for method in methods:
        bins = [r["bins"] for r in _list_method_records(point, draw, method) if "bins" in r]
        totals = np.sum(bins, axis=0).T if bins else np.empty((0, 3))
        for index, (test_count, correct_count, confidence_sum) in enumerate(totals):
            yield {
                "method": method.name,
                "bin_low": round(index / len(totals), 4),
                "bin_high": round((index + 1) / len(totals), 4),
                "test_rows": int(test_count),
                "correct_rows": int(correct_count),
                "mean_confidence": f"{confidence_sum / test_count:.5g}" if test_count else None,
            }


ROW_GENERATORS: dict[str, Callable[[PointPlan, DrawResults, Sequence[Method]], Iterator[Row]]] = {
    "repeats": _iter_repeat_rows,
    "timings": _iter_timing_rows,
    "search": _iter_search_rows,
    "classes": _iter_class_rows,
    "calibration": _iter_calibration_rows,
}


def build_csv_tables(
    plan: RunPlan, results: RunResults, failed_methods: Collection[str]
) -> dict[str, list[Row]]:
    """Return the rows of each CSV file by file stem, without `failed_methods`."""
    return {
        name: [
            columns | row
            for columns, point, draw, methods in _iter_draws(plan, results, failed_methods)
            for row in iter_rows(point, draw, methods)
        ]
        for name, iter_rows in ROW_GENERATORS.items()
    }


def _iter_prediction_tables(
    plan: RunPlan, results: RunResults, failed_methods: Collection[str]
) -> Iterator[Any]:
    all_classes = list({name: None for point in plan.points for name in point.dataset.classes})
    for draw_columns, point, draw, methods in _iter_draws(plan, results, failed_methods):
        dataset, file_rows = point.dataset, point.dataset.get_file_rows()
        for columns, _, record in _iter_records(point, draw, methods):
            if predictions := record.get("predictions"):
                yield build_prediction_table(
                    draw_columns | columns,
                    dataset.classes,
                    file_rows[predictions["rows"]],
                    dataset.labels[predictions["rows"]],
                    predictions["predicted"],
                    predictions["proba"],
                    all_classes,
                )


def _iter_row_score_tables(
    plan: RunPlan, results: RunResults, failed_methods: Collection[str]
) -> Iterator[Any]:
    """Yield the row scores of each method of the sweep points that have a test file."""
    for point_index, point in enumerate(plan.points):
        draws = [results[point_index, index] for index in range(point.experiment.seeds.sources)]
        for method in _list_methods(point, failed_methods):
            records = [get_record(draw[method.learner_factory.name], 0, method) for draw in draws]
            if all(record.get("row_scores") for record in records):
                row_scores = [record["row_scores"] for record in records]
                yield build_row_score_table(point_index, method.name, row_scores)


def build_parquet_tables(
    plan: RunPlan, results: RunResults, failed_methods: Collection[str]
) -> dict[str, Iterator[Any]]:
    """Return the Arrow tables of each Parquet file by file stem, without `failed_methods`."""
    return {
        "predictions": _iter_prediction_tables(plan, results, failed_methods),
        "row_scores": _iter_row_score_tables(plan, results, failed_methods),
    }
