"""The table cells that display a method's result."""

import numpy as np

from klrbench.report.comparison import MethodResult
from klrbench.report.render import EMPTY_CELL, TableCell
from klrbench.report.statistics import ScoreSummary

DRAWS_HEADING = "source × target draws"


def build_key_cell(result: MethodResult, key: str) -> TableCell:
    """Return the cell for the value of `key`: its display name, and its raw value for CSV."""
    value = result.run.kind if key == "scenario" else result.get_key_value(key)
    return TableCell(result.get_key_label(key), {key: value})


def build_draws_cell(draw_counts: tuple[int, ...]) -> TableCell:
    source_count, target_count = draw_counts
    values: dict[str, object] = {"source_draws": source_count, "target_draws": target_count}
    return TableCell(f"{source_count} × {target_count}", values)


def build_score_cell(result: MethodResult) -> TableCell:
    """Return the mean ± standard deviation, with the repeat count if some scores are undefined."""
    summary, decimals = ScoreSummary.from_scores(result.scores), result.decimals
    text = f"{summary.mean:.{decimals}f} ± {summary.std:.{decimals}f}".removesuffix(" ± nan")
    defined_count = np.count_nonzero(~np.isnan(result.scores))
    if defined_count < result.scores.size:
        text = f"{text} (defined in {defined_count} repeats)" if defined_count else ""
    return TableCell(text, {"mean": summary.mean, "std": summary.std})


def build_marked_score_cell(result: MethodResult) -> TableCell:
    """Return the score cell with its significance mark, in bold if the result is the best."""
    cell = build_score_cell(result)
    values = cell.values | {"best": result.is_best, "p_holm": result.p_holm}
    return TableCell(f"{cell.text} {result.significance_mark}".strip(), values, result.is_best)


def build_gain_cell(result: MethodResult) -> TableCell:
    """Return the gain over the reference, with its confidence interval if it has one."""
    if (gain := result.gain) is None:
        return EMPTY_CELL
    mean, low, high = (f"{x:+.{result.decimals}f}" for x in (gain.mean, gain.low, gain.high))
    text = mean if np.isnan(gain.low) else f"{mean} [{low}, {high}]"
    return TableCell(text, {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high})


def build_published_cell(published: ScoreSummary, decimals: int = 2) -> TableCell:
    """Return a paper's mean ± standard deviation, with at most two decimal places."""
    decimals = min(decimals, 2)
    text = f"{published.mean:.{decimals}f} ± {published.std:.{decimals}f}"
    return TableCell(text, {"published": published.mean, "published_std": published.std})


def prefix_cell_values(cell: TableCell, prefix: str) -> TableCell:
    """Return `cell` with `prefix` before the name of each of its CSV columns."""
    values = {f"{prefix}{name}".strip(): value for name, value in cell.values.items()}
    return TableCell(cell.text, values, cell.is_bold)
