"""Tables that compare measured results with Table 1 of Wen, Betken and Hang."""

from dataclasses import replace

from klrbench.data.sources.catalogue import CATALOGUE
from klrbench.papers.agreement import (
    PRESET_SUFFIXES,
    PUBLISHED_METHODS,
    SPARSE_SUFFIX,
    CellComparison,
    RunsByName,
    get_method_result,
    select_run_with_most_draws,
    summarize_agreement,
)
from klrbench.papers.published import DEVIATIONS_NOTE, TABLE_1, PublishedRow
from klrbench.report.captions import GAIN_NOTE, SPREAD_CAPTION, SPREAD_NOTE
from klrbench.report.cells import (
    DRAWS_HEADING,
    build_draws_cell,
    build_gain_cell,
    build_published_cell,
    build_score_cell,
    prefix_cell_values,
)
from klrbench.report.notes import METHOD_DESCRIPTIONS, collect_run_notes, collect_run_warnings
from klrbench.report.render import EMPTY_CELL, Table, TableCell
from klrbench.report.statistics import IntervalEstimate, ScoreSummary
from klrbench.report.tables import TableRow
from klrbench.results.run import Run

CCP_CAPTION = f"ccp is {METHOD_DESCRIPTIONS['ccp']}."
ORACLE_NOTE = f"oracle is {METHOD_DESCRIPTIONS['oracle']}; the paper does not report it."
AGREEMENT_CAPTION = (
    "A mean agrees with the published one if they differ by at most the tolerance, which is two "
    "standard errors of their difference."
)
AGREEMENT_NOTE = (
    "Standard errors treat each source draw as one sample. The gain that the paper reports is "
    "confirmed, inconclusive or reversed if the measured interval lies above, across or below "
    "zero. If a row has a run with more source draws, its statuses and gains come from that run."
)
SPARSE_CAPTION = "A sparse target has a Dirichlet(0.1) prior; the paper states Dirichlet(1)."


def build_table1(runs: RunsByName, include_missing_rows: bool = True) -> list[Table]:
    """Return the accuracy table with the published values, and the cross-entropy table.

    If `include_missing_rows` is False, the rows of Table 1 that have no run are omitted.
    """
    accuracy_rows, entropy_rows, included_runs = [], [], []
    for row in TABLE_1:
        largest_run = select_run_with_most_draws(runs, row)
        run = runs.get(row.config_name, largest_run)
        for method in (*PUBLISHED_METHODS, "oracle"):
            labels = _build_label_cells(row, method)
            if run and largest_run and method in run.methods and method in largest_run.methods:
                included_runs.append(run)
                labels[DRAWS_HEADING] = build_draws_cell(run.draw_counts)
                cells = _build_comparison_cells(runs, run, largest_run, row, method)
                accuracy_rows.append(labels | cells)
                result = get_method_result(run, method, "cross_entropy")
                cells = {"cross-entropy": build_score_cell(result), "gain": build_gain_cell(result)}
                entropy_rows.append(labels | cells)
            elif include_missing_rows and (published := row.get_accuracy(method)):
                status = TableCell.from_text("cell_verdict", "not run")
                cells = {"published": build_published_cell(published), "status": status}
                accuracy_rows.append(labels | cells)
    accuracy_table, entropy_table = _build_table_pair(
        "Table 1 of Wen, Betken and Hang",
        accuracy_rows,
        entropy_rows,
        "the baseline",
        [*collect_run_notes(included_runs, with_sampling=False), ORACLE_NOTE],
        collect_run_warnings(included_runs, with_duplicates=False),
    )
    has_sparse_target = any("sparse target" in cells for cells in accuracy_rows)
    accuracy_table = replace(
        accuracy_table,
        caption=[*accuracy_table.caption, AGREEMENT_CAPTION, *[SPARSE_CAPTION] * has_sparse_target],
        notes=[*accuracy_table.notes, AGREEMENT_NOTE],
        conclusions=summarize_agreement(runs),
    )
    return [table for table in (accuracy_table, entropy_table) if table.rows]


def build_beyond_table1(runs: RunsByName, include_missing_rows: bool = True) -> list[Table]:
    """Return tables that compare the paper preset with the other presets on the same rows.

    `runs` must include the variants of each config, named with `PRESET_SUFFIXES`.
    """
    accuracy_rows, entropy_rows = [], []
    included_runs: list[Run] = []
    for row in TABLE_1:
        paper_run = runs.get(row.config_name)
        variants = {
            preset: variant
            for preset, suffix in PRESET_SUFFIXES.items()
            if paper_run and (variant := runs.get(row.config_name + suffix))
            if variant.pairing_key == paper_run.pairing_key
            and set(PUBLISHED_METHODS) <= {*variant.methods} & {*paper_run.methods}
        }
        included_runs += variants.values()
        for method in PUBLISHED_METHODS:
            labels = _build_label_cells(row, method)
            published = {"published": build_published_cell(ScoreSummary(*row.accuracies[method]))}
            if paper_run and variants:
                labels[DRAWS_HEADING] = build_draws_cell(paper_run.draw_counts)
                presets = {"paper preset": paper_run} | variants
                accuracy_cells = _build_preset_cells(presets, method, "accuracy")
                accuracy_rows.append(labels | published | accuracy_cells)
                entropy_rows.append(labels | _build_preset_cells(presets, method, "cross_entropy"))
            elif include_missing_rows:
                status = {"paper preset": TableCell.from_text("status", "not run")}
                accuracy_rows.append(labels | published | status)
    tables = _build_table_pair(
        "Beyond Table 1",
        accuracy_rows,
        entropy_rows,
        "the paper preset by the rightmost preset",
        collect_run_notes(included_runs),
        collect_run_warnings(included_runs),
    )
    return [table for table in tables if table.rows]


def _build_table_pair(
    title: str,
    accuracy_rows: list[TableRow],
    entropy_rows: list[TableRow],
    reference: str,
    notes: list[str],
    warnings: list[str],
) -> tuple[Table, Table]:
    """Return the accuracy table, which has all the notes, and the cross-entropy table."""
    gain_caption = f"Gain: improvement over {reference}, with its 95% confidence interval."
    caption = [SPREAD_CAPTION, CCP_CAPTION, gain_caption]
    notes = [SPREAD_NOTE, GAIN_NOTE.format(reference=reference), *notes, DEVIATIONS_NOTE]
    return (
        Table(
            f"{title}: accuracy (%)",
            accuracy_rows,
            notes,
            {"metric": "accuracy"},
            caption=caption,
            warnings=warnings,
        ),
        Table(f"{title}: cross-entropy", entropy_rows, [], {"metric": "cross_entropy"}, caption),
    )


def _build_preset_cells(presets: RunsByName, method: str, metric: str) -> TableRow:
    """Return a score cell for each of `presets`, and the gain of the last over the first."""
    results = {name: get_method_result(run, method, metric) for name, run in presets.items()}
    first, *_, last = results.values()
    last.gain = IntervalEstimate.from_scores(last.metric.sign * (last.scores - first.scores))
    cells = {
        name: prefix_cell_values(build_score_cell(result), f"{name.split()[0]}_")
        for name, result in results.items()
    }
    return cells | {"gain": build_gain_cell(last)}


def _build_comparison_cells(
    runs: RunsByName, run: Run, largest_run: Run, row: PublishedRow, method: str
) -> TableRow:
    """Return the measured and published accuracy of `method`, and whether they agree."""
    result = get_method_result(largest_run, method)
    cells = {"measured": build_score_cell(get_method_result(run, method))}
    if largest_run is not run:
        heading = f"measured, {build_draws_cell(largest_run.draw_counts).text}"
        cells[heading] = prefix_cell_values(build_score_cell(result), "many_draws_")
    if method in PUBLISHED_METHODS:
        comparison = CellComparison.from_run(largest_run, method, row)
        cells["published"] = build_published_cell(comparison.published)
        cells["tolerance"] = TableCell(
            f"{comparison.tolerance:.2f}", {"tolerance": comparison.tolerance}
        )
        status = "agrees" if comparison.is_within_tolerance else "differs"
        cells["status"] = TableCell.from_text("cell_verdict", status)
    cells["gain"] = build_gain_cell(result)
    cells["gain status"] = EMPTY_CELL
    if method == "ccp" and result.gain:
        cells["gain status"] = TableCell.from_text("gain_verdict", result.gain.verdict)
    sparse_run = runs.get(row.config_name + SPARSE_SUFFIX)
    if sparse_run and method in sparse_run.methods:
        cell = build_score_cell(get_method_result(sparse_run, method))
        cells["sparse target"] = prefix_cell_values(cell, "sparse_target_")
    return cells


def _build_label_cells(row: PublishedRow, method: str) -> TableRow:
    return {
        "dataset": TableCell.from_text("dataset", CATALOGUE[row.dataset].title),
        "scenario": TableCell(row.kind.replace("_", " "), {"scenario": row.kind}),
        "method": TableCell.from_text("method", method),
    }
