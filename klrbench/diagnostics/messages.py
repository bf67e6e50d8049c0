"""Warning messages for a `Diagnosis`, shared by the CLI and `LabelShiftClassifier`."""

import numpy as np
from numpy.typing import ArrayLike

from klrbench.data.schema import Schema
from klrbench.diagnostics.column_checks import ColumnChange
from klrbench.diagnostics.diagnosis import Diagnosis
from klrbench.errors import format_list

MAX_EXAMPLE_COUNT = 5
SERIAL_DEPENDENCE_MESSAGE = (
    "adjacent training rows are nearly equal, as in a time series, so the cross-validated accuracy "
    "is likely overestimated and the probabilities overconfident. Specify the groups of dependent "
    "rows, such as days or subjects, with {option}"
)
CHANGE_TEMPLATES = {
    "missing": "has missing values in {observed:.0%} of target rows ({expected:.0%} in training)",
    "unseen": "has unseen categories in {observed:.0%} of target rows ({expected:.0%} expected)",
    "scale": "has a different scale or offset (median {observed:.3g}, {expected:.3g} in training)",
    "range": "is out of its training range in {observed:.0%} of target rows",
    "moved": "has a distribution that no mixture of the training classes explains",
}
NOVELTY_CAUSES = {
    "class": "They form a cluster, so they are probably a new class",
    "column": "They differ mostly in column {column_name!r}, which has probably changed",
    "scattered": "They may be outliers, or a new class with a large variance",
    "drift": "The other rows have changed too, so this is general drift",
}


def format_warnings(
    diagnosis: Diagnosis, schema: Schema, row_names: ArrayLike, keep_option: str, consequence: str
) -> list[str]:
    """Return one warning per failed check. `consequence` is appended to the label-shift one."""

    def describe_change(change: ColumnChange) -> str:
        description = CHANGE_TEMPLATES[change.kind].format(**change._asdict())
        return f"column {schema[change.column].name!r} {description}"

    messages = [
        f"{describe_change(change)}, so the model is fitted without it ({keep_option} retains it)"
        for change in diagnosis.dropped
    ]
    if novelty := diagnosis.novelty:
        examples = [*dict.fromkeys(map(str, np.asarray(row_names)[novelty.rows]))]
        messages.append(
            f"at least {100 * novelty.fraction:.2g}% of target rows are novel (far from all "
            f"training rows), such as {format_list(examples[:MAX_EXAMPLE_COUNT])}. "
            + NOVELTY_CAUSES[novelty.cause].format(column_name=novelty.column_name)
        )
        if diagnosis.test and novelty.cause != "drift":
            messages[-1] += f". The class prior estimate excludes {len(novelty.rows)} novel rows"
    if not diagnosis.assumption_holds:
        findings = [
            "the label-shift assumption fails: the target is not a mixture of the training classes"
        ]
        if (test := diagnosis.test) and test.is_rejected():
            figures = f"p = {test.p_value:.3f}, squared distance {test.distance:.3f}"
            findings[0] += f" ({'non-finite features' if np.isnan(test.p_value) else figures})"
        findings += map(describe_change, diagnosis.changed[:MAX_EXAMPLE_COUNT])
        if remaining_count := len(diagnosis.changed[MAX_EXAMPLE_COUNT:]):
            findings.append(f"{remaining_count} more columns have changed")
        messages.append(f"{'; '.join(findings)}. {consequence}")
    # A date or a list gives several features of one name.
    return [*dict.fromkeys(messages)]
