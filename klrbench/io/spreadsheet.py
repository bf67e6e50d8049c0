"""CSV formatting that prevents a spreadsheet from evaluating text as a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable

FORMULA_PREFIX_PATTERN = re.compile(r"\s*[=+\-@]")
# Text with a formula prefix is not evaluated if it is a number, or consists only of operators.
INERT_TEXT_PATTERN = re.compile(r"[\s=+\-@]*|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate `text` as a formula."""
    return bool(FORMULA_PREFIX_PATTERN.match(text)) and not INERT_TEXT_PATTERN.fullmatch(text)


def _format_field(value: object) -> str:
    if isinstance(value, float):
        # Adding zero turns -0.0 into 0.0.
        return f"{value + 0.0:.10g}" if math.isfinite(value) else ""
    text = "" if value is None else str(value)
    return "'" + text if is_formula(text) else text


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV text.

    Floats have 10 significant digits, None and non-finite floats are empty, and formulas are
    escaped with a leading apostrophe.
    """
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_format_field, row) for row in rows)
    return buffer.getvalue()
