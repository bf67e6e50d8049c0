"""Terminal output of tables, in which each sentence of the legend appears once."""

from collections.abc import Sequence
from dataclasses import replace

from klrbench.report.render import Table, render_tables
from klrbench.report.tables import build_combined_table
from klrbench.results.run import Run


def format_terminal_tables(tables: Sequence[Table], shown_notes: set[str]) -> str:
    """Return `tables` as terminal text, with their legends and warnings.

    Sentences of a legend that are in `shown_notes` are omitted, and the others are added to it.
    """
    shortened = []
    for table in tables:
        caption = [sentence for sentence in table.caption if sentence not in shown_notes]
        bold_meaning = "" if table.bold_meaning in shown_notes else table.bold_meaning
        shown_notes.update([*caption, bold_meaning])
        shortened.append(replace(table, caption=caption, bold_meaning=bold_meaning))
    return render_tables(shortened, "terminal", "short")


def format_run_summary(runs: Sequence[Run], shown_notes: set[str]) -> str:
    """Return one table of the main metrics of `runs`; see `format_terminal_tables`."""
    return format_terminal_tables([build_combined_table(runs)], shown_notes)
