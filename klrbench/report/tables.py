"""The content of the summary tables of a set of runs."""

from collections.abc import Sequence

from klrbench.errors import InputError, format_list, suggest_match
from klrbench.report.captions import build_caption, describe_bold_cells, describe_statistics
from klrbench.report.cells import (
    DRAWS_HEADING,
    build_draws_cell,
    build_gain_cell,
    build_key_cell,
    build_marked_score_cell,
    build_published_cell,
    prefix_cell_values,
)
from klrbench.report.comparison import (
    NAMED_KEYS,
    MethodResult,
    compare_methods,
    matches_method_spec,
    resolve_key,
)
from klrbench.report.notes import collect_run_notes, collect_run_warnings, describe_methods
from klrbench.report.render import EMPTY_CELL, Table, TableCell
from klrbench.report.statistics import ScoreSummary
from klrbench.results.metrics import METRICS, TIMING_METRICS, Metric
from klrbench.results.run import Run, format_value, list_available_metrics

MAIN_METRICS = ("accuracy", "cross_entropy", "excess_error", "excess_cross_entropy")
# Abbreviations that the short caption spells out; the full notes define the other methods.
CAPTION_METHODS = ("ccp", "krr", "klr")
MAX_PRECISION = 12

type TableRow = dict[str, TableCell]
type Headers = dict[str, tuple[str, ...]]


def select_metrics(runs: Sequence[Run], names: Sequence[str] = ()) -> list[Metric]:
    """Return the metrics of `runs` with the given `names`.

    By default, return the `MAIN_METRICS` and the user's own. Runs without true labels have none of
    those, and get their label-free metrics.
    """
    available = list_available_metrics(runs)
    for name in names:
        if name not in available:
            raise InputError(f"--metric: no run has {name!r}; {suggest_match(name, available)}")
    scores = [name for name in available if name not in TIMING_METRICS]
    main = [name for name in scores if name in MAIN_METRICS or name not in METRICS]
    return [available[name] for name in dict.fromkeys(names) or main or scores]


def check_precision(precision: int | None) -> None:
    if precision is not None and not (type(precision) is int and 0 <= precision <= MAX_PRECISION):
        raise InputError(
            f"--precision must be an integer from 0 to {MAX_PRECISION}, got {precision!r}"
        )


def build_summary_tables(
    runs: Sequence[Run],
    metrics: Sequence[str] = (),
    against: str | None = None,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    precision: int | None = None,
) -> list[Table]:
    """Return one table per metric, or a single table if `rows` or `columns` has "metric".

    A table has one row per run and method, unless the keys `rows` and `columns` pivot it.
    `against` is the reference method, and `precision` is the number of decimal places.
    """
    check_precision(precision)
    if against and not any(
        matches_method_spec(run, method, against) for run in runs for method in run.methods
    ):
        methods = dict.fromkeys(method for run in runs for method in run.methods)
        raise InputError(f"--against: no run has {against!r}; {suggest_match(against, methods)}")
    rows, columns = ([resolve_key(key, runs) for key in keys] for keys in (rows, columns))
    by_class = "class" in (*rows, *columns)
    if by_class and (unsupported := [name for name in metrics if name != "accuracy"]):
        raise InputError(
            f"--metric {unsupported[0]} is not stored per class; the key 'class' supports "
            "only accuracy"
        )
    result_groups = [
        compare_methods(runs, metric, against, precision, by_class=by_class)
        for metric in select_metrics(runs, ["accuracy"] if by_class else metrics)
    ]
    if not all(result_groups):
        raise InputError("classes.csv has no rows, so there are no results for the key 'class'")
    if "metric" in (*rows, *columns):
        result_groups = [[result for group in result_groups for result in group]]
    tables = []
    for results in result_groups:
        if rows or columns:
            table_rows, headers = _pivot_results(runs, results, rows, columns)
        else:
            keys = _list_row_keys(runs)
            table_rows, headers = [_build_result_row(result, keys) for result in results], {}
        tables.append(_build_table(runs, results, against, table_rows, headers))
    return tables


def build_combined_table(runs: Sequence[Run]) -> Table:
    """Return one table with the main metrics side by side, and the gain on the first of them."""
    results = [result for m in select_metrics(runs) for result in compare_methods(runs, m)]
    keys = _list_row_keys(runs)
    row_by_method: dict[tuple[int, str], TableRow] = {}
    for result in results:
        row = row_by_method.setdefault((id(result.run), result.method), {})
        if row:
            row[result.metric.heading] = build_marked_score_cell(result)
        else:
            row |= _build_result_row(result, keys)
    return _build_table(runs, results, None, list(row_by_method.values()), {})


def build_overview_table(runs: Sequence[Run]) -> Table:
    """Return the mean of every metric, with one row per run and method."""
    rows, metrics = [], list_available_metrics(runs)
    for run in runs:
        for method in run.methods:
            row: TableRow = {}
            for name, metric in metrics.items():
                if (scores := run.scores.get((method, name))) is None:
                    continue
                if not row:
                    result = MethodResult(run, method, metric, scores, metric.decimals)
                    row = {k: build_key_cell(result, k) for k in [*run.sweep_values, "method"]}
                mean = metric.display_scale * ScoreSummary.from_scores(scores).mean
                heading = metric.heading.replace("accuracy on ", "")
                row[heading] = TableCell(f"{mean:.{metric.decimals}f}", {name: mean})
            rows.append(row)
    return Table("Means of all metrics", rows, [], {})


def _build_table(
    runs: Sequence[Run],
    results: Sequence[MethodResult],
    against: str | None,
    rows: list[TableRow],
    headers: Headers,
) -> Table:
    """Add the title, the caption and the notes to the `rows` that display `results`."""
    references = (run.get_display_name(against or run.reference) for run in runs)
    reference = " or ".join(dict.fromkeys(references))
    columns = {key for row in rows for key in row}
    has_gains, definitions = "gain" in columns, describe_methods(runs)
    caption = build_caption(results, reference, has_gains=has_gains)
    caption += [definitions.pop(name) for name in CAPTION_METHODS if name in definitions]
    notes = describe_statistics(results, reference, has_gains=has_gains)
    draws = dict.fromkeys(build_draws_cell(result.scores.shape).text for result in results)
    if DRAWS_HEADING not in columns and results[0].class_name is None:
        notes.append(f"The numbers of {DRAWS_HEADING} are {format_list([*draws])}.")
    notes += [" ".join(definitions.values()), *collect_run_notes(runs)]
    if "published" in columns:
        notes += dict.fromkeys(run.published_note for run in runs if run.published)
    constant_texts = {
        key: texts.pop() + (" draws" if key == DRAWS_HEADING else "")
        for key in ("dataset", "scenario", DRAWS_HEADING)
        if DRAWS_HEADING in columns and len(texts := {row[key].text for row in rows}) == 1
    }
    display_names = {key: runs[0].get_display_name(key) for key in columns}
    is_one_metric = len({result.metric.name for result in results}) == 1
    return Table(
        _format_title(runs, results[0] if is_one_metric else None),
        rows,
        notes,
        {"metric": results[0].metric.name} if is_one_metric else {},
        caption=caption,
        bold_meaning=describe_bold_cells(results),
        warnings=collect_run_warnings(runs),
        headers={key: (name,) for key, name in display_names.items() if name != key} | headers,
        subtitle=", ".join(constant_texts.values()),
        subtitle_columns=list(constant_texts),
    )


def _format_title(runs: Sequence[Run], result: MethodResult | None) -> str:
    """Return the run name if there is only one, followed by the metric of `result` if given."""
    names = {run.get_display_name(run.name) for run in runs}
    parts = [*names] if len(names) == 1 else []
    if result:
        suffix = "" if result.class_name is None else " by class"
        parts.append(result.get_key_label("metric") + suffix)
    return ": ".join(parts) or "Results"


def _list_row_keys(runs: Sequence[Run]) -> list[str]:
    """Return the keys that identify a row of a table that is not pivoted."""
    keys = ["dataset", "scenario", *(key for run in runs for key in run.sweep_values)]
    if any(run.directory != runs[0].directory for run in runs):
        keys.insert(0, "run")
    if len({model for run in runs for model in run.models.values()}) > 1:
        keys.append("model")
    return list(dict.fromkeys([*keys, "method"]))


def _build_result_row(result: MethodResult, keys: Sequence[str]) -> TableRow:
    row = {key: build_key_cell(result, key) for key in keys}
    row[DRAWS_HEADING] = build_draws_cell(result.scores.shape)
    row[result.metric.heading] = build_marked_score_cell(result)
    if result.metric.better:
        row["gain"] = build_gain_cell(result)
    if result.metric.name == "accuracy" and result.method in result.run.published:
        published = ScoreSummary(*result.run.published[result.method])
        row["published"] = build_published_cell(published, result.decimals)
    return row


def _complete_pivot_keys(
    runs: Sequence[Run], results: Sequence[MethodResult], rows: list[str], columns: list[str]
) -> tuple[list[str], list[str]]:
    """Return `rows` and `columns`, with an empty one set to the keys that identify a result."""

    def count_cells(keys: Sequence[str]) -> int:
        return len({tuple(map(result.get_key_value, keys)) for result in results})

    swept_keys = [key for result in results for key in result.run.sweep_values]
    remaining: list[str] = []
    for key in dict.fromkeys(["dataset", "scenario", *swept_keys, "model", "method", "run"]):
        keys = [*rows, *columns, *remaining]
        if count_cells([*keys, key]) > count_cells(keys):
            remaining.append(key)
    if (remaining and rows and columns) or count_cells([*rows, *columns, *remaining]) < len(
        results
    ):
        missing = ", ".join(remaining) or "a key in which they differ"
        raise InputError(f"multiple results map to one cell; add {missing} to --rows or --columns")
    # A metric may be defined at only one value of a swept key, which its label must still show.
    for key in dict.fromkeys(swept_keys):
        values = {format_value(run.sweep_values[key]) for run in runs if key in run.sweep_values}
        if len(values) > 1 and count_cells([key]) == 1 and key not in (*rows, *columns):
            remaining.append(key)
    return rows or remaining or ["dataset"], columns or remaining


def _pivot_results(
    runs: Sequence[Run], results: Sequence[MethodResult], rows: list[str], columns: list[str]
) -> tuple[list[TableRow], Headers]:
    """Return one row per value of the keys `rows`, with a column for each of `columns`."""
    rows, columns = _complete_pivot_keys(runs, results, rows, columns)

    def format_heading(result: MethodResult, key: str) -> str:
        label = result.get_key_label(key)
        if key in NAMED_KEYS or len(columns) == 1:
            return label
        return f"{result.run.get_display_name(key, default=key.split('.')[-1])} = {label}"

    column_values = [tuple(map(result.get_key_value, columns)) for result in results]
    # Sort by each key's first appearance, so that the columns of one group are adjacent.
    orders = [list(dict.fromkeys(values)) for values in zip(*column_values, strict=True)]
    sorted_values = sorted(
        set(column_values), key=lambda values: [*map(list.index, orders, values)]
    )
    # The repr of a tuple cannot collide with the key of a row label.
    empty_cells = dict.fromkeys(map(repr, sorted_values), EMPTY_CELL)
    headers: Headers = {}
    row_by_values: dict[tuple[str, ...], TableRow] = {}
    for result, values in zip(results, column_values, strict=True):
        headings = tuple(format_heading(result, key) for key in columns)
        headers.setdefault(repr(values), headings or (result.get_key_label("metric"),))
        row_values = tuple(map(result.get_key_value, rows))
        if row_values not in row_by_values:
            row_by_values[row_values] = {k: build_key_cell(result, k) for k in rows} | empty_cells
        cell = prefix_cell_values(build_marked_score_cell(result), f"{', '.join(values)} ")
        row_by_values[row_values][repr(values)] = cell
    return list(row_by_values.values()), headers
