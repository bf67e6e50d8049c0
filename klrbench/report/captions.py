"""The short caption of a table of method results, and the notes on its statistics."""

from collections.abc import Sequence

from klrbench.report.comparison import SIGNIFICANCE_LEVEL, MethodResult
from klrbench.report.statistics import MCNEMAR_TEST, ROW_AND_DRAW_TEST, ROW_TEST

SPREAD_CAPTION = "Mean ± standard deviation."
GAIN_CAPTION = "Brackets: 95% confidence interval."
SPREAD_NOTE = (
    "A repeat is one target draw of one source draw. The mean and the standard deviation are over "
    "all repeats, with identical repeats counted once."
)
CLASS_SPREAD_NOTE = (
    "The accuracy on a class is pooled over the target draws of each source draw. The mean and the "
    "standard deviation are over the source draws."
)
GAIN_NOTE = (
    "The gain is the paired improvement over {reference}, with a 95% t interval over the source "
    "draws. A single source draw gives no interval."
)
FIXED_TEST_NOTE = (
    "All repeats share one test file, so the intervals and the tests of the gain over {reference} "
    "use the variation over its rows, plus any variation over the source draws."
)


def build_caption(results: Sequence[MethodResult], reference: str, *, has_gains: bool) -> list[str]:
    """Return the sentences that explain the entries, the marks and the intervals of `results`."""
    sentences = []
    if any(result.scores.size > 1 for result in results):
        sentences.append(SPREAD_CAPTION if has_gains else _describe_spread(results))
    if any(result.method in result.run.centre_counts for result in results):
        sentences.append("Kernel fits are approximate (Nyström).")
    if test_names := _list_test_names(results):
        if MCNEMAR_TEST in test_names and len(test_names) == 1:
            test_names = [f"{MCNEMAR_TEST} over test rows"]
        elif ROW_AND_DRAW_TEST in test_names:
            test_names = [name for name in test_names if name not in (ROW_TEST, MCNEMAR_TEST)]
            test_names = [name.replace("t-test", "test") for name in test_names]
        sentences.append(
            f"†/‡: better/worse than {reference} ({' or '.join(test_names)}, Holm-corrected, "
            f"{SIGNIFICANCE_LEVEL:.0%} level)."
        )
        sentences += [GAIN_CAPTION] * has_gains
    return sentences + _explain_missing_tests(results)


def _describe_spread(results: Sequence[MethodResult]) -> str:
    """Return `SPREAD_CAPTION` with the number of draws, if it is the same for all `results`."""
    if len(shapes := {result.scores.shape for result in results}) > 1:
        return SPREAD_CAPTION
    source_count, target_count = shapes.pop()
    count = f"{source_count} × {target_count}" if target_count > 1 else f"{source_count} source"
    return f"{SPREAD_CAPTION.removesuffix('.')} over {count} draws."


def _list_test_names(results: Sequence[MethodResult]) -> list[str]:
    return sorted({result.gain.test_name for result in results if result.gain} - {""})


def _explain_missing_tests(results: Sequence[MethodResult]) -> list[str]:
    """Return the reason for omitted significance tests in runs with several source draws."""
    untested = [
        result
        for result in results
        if result.gain and not result.gain.test_name and result.run.draw_counts[0] > 1
    ]
    if not untested:
        return []
    reason = "the repeats give identical differences"
    if any(result.run.has_fixed_test_rows for result in untested):
        reason = "the repeats share their test rows"
    if any(len(result.scores) == 1 for result in untested):
        reason = "the repeats are identical"
    if not any(result.run.row_scores for result in untested):
        reason += " and no per-row results are stored"
    scope = "Some gains are" if _list_test_names(results) else "Gains are"
    return [f"{scope} not tested, because {reason}."]


def describe_bold_cells(results: Sequence[MethodResult]) -> str:
    """Return the legend for bold cells in a table of `results`, or "" if there are none."""
    if not any(result.is_best for result in results):
        return ""
    oracles = {
        result.get_key_label("method") for result in results if result.method in result.run.oracles
    }
    return f"best, excluding {' and '.join(sorted(oracles))}" if oracles else "best"


def describe_statistics(
    results: Sequence[MethodResult], reference: str, *, has_gains: bool
) -> list[str]:
    """Return the full notes on how the entries, bold type, gains and marks are computed."""
    notes = [SPREAD_NOTE if results[0].class_name is None else CLASS_SPREAD_NOTE]
    if any(result.is_best for result in results):
        notes.append(
            "Bold entries have the best displayed mean among the methods that ran on the same rows."
        )
    if {MCNEMAR_TEST, ROW_TEST, ROW_AND_DRAW_TEST} & {*_list_test_names(results)}:
        notes.append(FIXED_TEST_NOTE.format(reference=reference))
    elif has_gains and any(result.gain for result in results):
        notes.append(GAIN_NOTE.format(reference=reference))
    if _list_test_names(results):
        is_one_metric = len({result.metric.name for result in results}) == 1
        scope = "each table" if is_one_metric else "each metric"
        notes.append(f"Holm's correction is over all comparisons in {scope}.")
    return notes
