"""Rendering of tables as terminal text, Markdown, LaTeX, HTML and CSV, with user text escaped."""

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import groupby, pairwise
from pathlib import Path
from typing import Self

from klrbench.io.atomic import write_text_atomic
from klrbench.io.spreadsheet import format_csv

NOTE_LEVELS = ("none", "short", "full")
TERMINAL_WIDTH = 100
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        '"': r"\texttt{\char34}",
    }
)
# Characters that could open Markdown markup. A lone bracket or an underscore in a word cannot.
MARKDOWN_MARKUP = re.compile(r"[\\`*<>|&$~#@]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|:(?=//)")


@dataclass(frozen=True)
class TableCell:
    """The display `text` of a cell, and the raw `values` by column name for CSV output."""

    text: str
    values: dict[str, object]
    is_bold: bool = False

    @classmethod
    def from_text(cls, column: str, text: str) -> Self:
        """Return a cell with `text` as both its display text and its CSV value in `column`."""
        return cls(text, {column: text})


EMPTY_CELL = TableCell("", {})


@dataclass(frozen=True)
class Table:
    """The content of a table, independent of the output format.

    Attributes
    ----------
    rows
        Cells by column key. A row may omit columns.
    notes
        Sentences that are shown only at the note level "full".
    tags
        Constant CSV columns that distinguish its rows from those of other tables.
    caption, bold_meaning, warnings
        What is shown at the levels "short" and "full": the legend's sentences, the meaning of bold
        type, and problems with the results.
    conclusions
        Paragraphs that precede the table.
    headers
        For a column whose heading is not its key: the heading's levels, outermost first.
    subtitle, subtitle_columns
        Text that replaces these constant columns in every format but Markdown and CSV.
    """

    title: str
    rows: list[dict[str, TableCell]]
    notes: list[str]
    tags: dict[str, object]
    caption: Sequence[str] = ()
    bold_meaning: str = ""
    warnings: Sequence[str] = ()
    conclusions: Sequence[str] = ()
    headers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    subtitle: str = ""
    subtitle_columns: Sequence[str] = ()

    def list_columns(self, *, is_compact: bool) -> list[str]:
        """Return the column keys; with `is_compact`, without the `subtitle_columns`."""
        hidden = self.subtitle_columns if is_compact else ()
        return [key for key in _merge_key_orders(self.rows) if key not in hidden]

    def format_caption(self, bold_label: str = "Bold") -> str:
        """Return the legend. `bold_label` is the output format's marker for bold cells."""
        bold_sentence = [f"{bold_label}: {self.bold_meaning}."] if self.bold_meaning else []
        return " ".join([*self.caption, *bold_sentence])

    def list_notes(self, level: str, bold_label: str = "Bold") -> list[str]:
        """Return the paragraphs that follow the table at the note `level`."""
        short = [self.format_caption(bold_label), *self.warnings]
        paragraphs = {"none": [], "short": short, "full": [*short, *self.notes]}[level]
        return [paragraph for paragraph in paragraphs if paragraph]

    def format_grid(
        self, escape: Callable[[str], str], bold_template: str, *, is_compact: bool
    ) -> list[list[str]]:
        """Return the heading row and the body as text. `bold_template` has %s for a cell's text."""
        columns = self.list_columns(is_compact=is_compact)
        headings = [escape(", ".join(self.headers.get(key, [key]))) for key in columns]
        body = [
            [
                (bold_template if cell.is_bold else "%s") % escape(cell.text)
                for cell in (row.get(key, EMPTY_CELL) for key in columns)
            ]
            for row in self.rows
        ]
        return [headings, *body]

    @property
    def full_title(self) -> str:
        return f"{self.title}; {self.subtitle}" if self.subtitle else self.title


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())


def _merge_key_orders(rows: Iterable[Iterable[str]]) -> list[str]:
    """Return the keys of all `rows` in an order that is consistent with each row's order."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for keys in map(list, rows):
        sorter.add(keys[0])
        for earlier, later in pairwise(keys):
            sorter.add(later, earlier)
    return list(sorter.static_order())


def _align_columns(grid: list[list[str]]) -> list[list[str]]:
    """Pad each column to one width, and insert a rule below the heading row."""
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    rows = [grid[0], ["-" * width for width in widths], *grid[1:]]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in rows]


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, TERMINAL_WIDTH, break_on_hyphens=False, break_long_words=False)


def _render_terminal(table: Table, note_level: str) -> str:
    grid = _align_columns(table.format_grid(_normalize_whitespace, "%s *", is_compact=True))
    blocks = [
        *map(_wrap_text, table.conclusions),
        table.full_title,
        "\n".join("  ".join(row).rstrip() for row in grid),
        "\n".join(map(_wrap_text, table.list_notes(note_level, "*"))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape_markdown(text: str) -> str:
    return MARKDOWN_MARKUP.sub(r"\\\g<0>", _normalize_whitespace(text))


def _render_markdown(table: Table, note_level: str) -> str:
    grid = _align_columns(table.format_grid(_escape_markdown, "**%s**", is_compact=False))
    blocks = [
        *map(_escape_markdown, table.conclusions),
        f"## {_escape_markdown(table.title)}",
        "\n".join("| " + " | ".join(row) + " |" for row in grid),
        "\n".join(f"- {_escape_markdown(note)}" for note in table.list_notes(note_level)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_html(table: Table, note_level: str) -> str:
    headings, *body = table.format_grid(html.escape, "<strong>%s</strong>", is_compact=True)
    heading_cells = "".join(f'<th scope="col">{text}</th>' for text in headings)
    notes = html.escape(" ".join(table.list_notes(note_level)))
    return "\n".join(
        [
            f"<h3>{html.escape(table.full_title)}</h3>",
            '<div class="scroll" tabindex="0"><table>',
            f"<thead><tr>{heading_cells}</tr></thead>",
            "<tbody>",
            *("<tr>" + "".join(f"<td>{text}</td>" for text in row) + "</tr>" for row in body),
            "</tbody></table></div>",
            f'<p class="note">{notes}</p>',
        ]
    )


def _escape_latex(text: str) -> str:
    return _normalize_whitespace(text).translate(LATEX_ESCAPES)


def _format_latex_heading(key: str) -> str:
    """Return a column key as a capitalised heading, with a config path reduced to its last key."""
    if re.match(r"(dataset|scenario|seeds|model)\.", key):
        key = key.split(".")[-1].replace("_", " ")
    return key[:1].upper() + key[1:] if len(key) > 1 else key


def _format_latex_header(table: Table, columns: Sequence[str]) -> list[str]:
    """Return the header lines, in which adjacent columns with equal outer headings are grouped."""
    paths = [table.headers.get(key, (_format_latex_heading(key),)) for key in columns]
    depth = max(map(len, paths))
    paths = [("",) * (depth - len(path)) + path for path in paths]
    lines = []
    for level in range(1, depth):
        cells, rules, start = [], [], 1
        for prefix, members in groupby(path[:level] for path in paths):
            span = len(list(members))
            if not prefix[-1]:
                cells += [""] * span
            else:
                cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_escape_latex(prefix[-1])}}}")
                rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
            start += span
        lines += [" & ".join(cells) + r" \\", " ".join(rules)]
    return [*lines, " & ".join(_escape_latex(path[-1]) for path in paths) + r" \\"]


def _count_integer_digits(text: str) -> int:
    """Return the number of digits before the decimal point, or 0 if `text` is not a score."""
    match = re.match(r"[+-]?(\d+)(\.\d+)?( [±[†‡(]|$)", text)
    return len(match[1]) if match else 0


def _format_latex_column(cells: Sequence[TableCell]) -> list[str]:
    """Return the escaped cells of one column, padded so that their decimal points align."""
    digit_counts, texts = [_count_integer_digits(cell.text) for cell in cells], []
    max_digit_count = max(digit_counts)
    for cell, digit_count in zip(cells, digit_counts, strict=True):
        text, padding = _escape_latex(cell.text), ""
        if digit_count:
            text = re.sub(r"(?<![\w.])([+-])(?=\d)", r"$\1$", text)
            padding = "0" * (max_digit_count - digit_count)
        text = rf"\textbf{{{text}}}" if cell.is_bold else text
        texts.append(rf"\phantom{{{padding}}}{text}" if padding else text)
    return texts


def _render_latex(table: Table, note_level: str) -> str:
    """Render a floating table. Below the level "full", its warnings are LaTeX comments."""
    columns = table.list_columns(is_compact=True)
    cells = [
        _format_latex_column([row.get(key, EMPTY_CELL) for row in table.rows]) for key in columns
    ]
    label = "-".join(re.findall(r"[a-z0-9]+", table.title.lower()))
    caption = f"{table.full_title}. {table.format_caption() if note_level != 'none' else ''}"
    comments, footer = [r"Requires \usepackage{booktabs, graphicx}."], []
    if note_level == "full":
        text = _escape_latex(" ".join([*table.conclusions, *table.warnings, *table.notes]))
        footer = [r"\par\smallskip\parbox{\linewidth}{\footnotesize", text + "}"]
    else:
        comments += map(_normalize_whitespace, table.warnings)
    return "\n".join(
        [
            *(f"% {comment}" for comment in comments),
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escape_latex(caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
            r"\toprule",
            *_format_latex_header(table, columns),
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in zip(*cells, strict=True)),
            r"\bottomrule",
            r"\end{tabular}}",
            *footer,
            r"\end{table}",
            "",
        ]
    )


def collect_records(tables: Sequence[Table]) -> tuple[list[str], list[list[object]]]:
    """Return the column names and the raw values of the rows of all `tables`."""
    records = [
        table.tags | {key: value for cell in row.values() for key, value in cell.values.items()}
        for table in tables
        for row in table.rows
    ]
    columns = _merge_key_orders(records)
    return columns, [[record.get(key) for key in columns] for record in records]


def drop_repeated_notes(tables: Sequence[Table]) -> list[Table]:
    """Return `tables` with each of their notes kept only in the first table that has it."""
    shown_notes: set[str] = set()
    result = []
    for table in tables:
        notes = [text for text in table.notes if text not in shown_notes]
        result.append(replace(table, notes=notes))
        shown_notes.update(notes)
    return result


RENDERERS = {
    "terminal": _render_terminal,
    "md": _render_markdown,
    "tex": _render_latex,
    "html": _render_html,
}


def render_tables(tables: Sequence[Table], output_format: str, note_level: str = "full") -> str:
    """Return `tables` as text.

    `output_format` is "csv" or a key of `RENDERERS`, and `note_level` is one of `NOTE_LEVELS`.
    """
    if output_format == "csv":
        columns, rows = collect_records(tables)
        return format_csv([columns, *rows])
    # LaTeX tables float and are pasted one at a time, so each keeps all of its notes.
    tables = tables if output_format == "tex" else drop_repeated_notes(tables)
    return "\n".join(RENDERERS[output_format](table, note_level) for table in tables)


def write_table_files(stem: Path, tables: Sequence[Table]) -> None:
    """Write STEM.md with all notes, STEM.tex with short captions, and STEM.csv."""
    for output_format, note_level in {"md": "full", "tex": "short", "csv": "none"}.items():
        text = render_tables(tables, output_format, note_level)
        write_text_atomic(stem.with_name(f"{stem.name}.{output_format}"), text)
