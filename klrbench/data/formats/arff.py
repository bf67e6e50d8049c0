"""Reader of Weka's ARFF format and of its KEEL variant.

The available ARFF libraries truncate decimal values in `integer` attributes, or lack support for
dates, ranges or sparse rows.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from klrbench.data.columns import NUMBER_PATTERN
from klrbench.data.formats.text import iter_text_chunks, open_file
from klrbench.data.raw_table import Dialect, RawTable
from klrbench.errors import InputError

# A quote opens a string only at the start of a value.
QUOTED_OR_COMMENT_PATTERN = re.compile(r"""(?<![^\s,{])(['"])((?:\\.|(?!\1)[^\\])*)\1|%.*""")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# While a line is split, each quoted string is replaced by this character and its index.
PLACEHOLDER = "\0"
ATTRIBUTE_PATTERN = re.compile(
    r"(?is)@attribute\s+([^\s{]+)\s*(?:\{(.*)\}|(numeric|real|integer)\b.*|(?:string|date)\b.*)$"
)
MISSING_MARKERS = ("", "?", "<null>")

NumberedLines = Iterator[tuple[int, str]]


class Attribute(NamedTuple):
    """An @attribute declaration. `nominal_values` is None unless the attribute is nominal."""

    name: str
    is_numeric: bool
    nominal_values: list[str] | None

    @property
    def sparse_default(self) -> str:
        """The default value of this attribute when a sparse row omits it."""
        return self.nominal_values[0] if self.nominal_values else "0" if self.is_numeric else ""


class MaskedLine:
    """An ARFF line with its comment removed and its quoted strings replaced by placeholders."""

    def __init__(self, line: str) -> None:
        self._strings: list[str] = []
        if "'" in line or '"' in line or "%" in line:
            line = QUOTED_OR_COMMENT_PATTERN.sub(self._mask_match, line)
        self.text = line.strip()

    def _mask_match(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return ""
        unescaped = re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), match[2])
        self._strings.append(unescaped)
        return f"{PLACEHOLDER}{len(self._strings) - 1}"

    def restore_strings(self, fragment: str) -> str:
        """Strip `fragment`, a substring of `text`, and replace its placeholders."""
        pattern = rf"{PLACEHOLDER}(\d+)"
        return re.sub(pattern, lambda match: self._strings[int(match[1])], fragment.strip())

    def split_values(self, fragment: str) -> list[str]:
        """Split `fragment`, a substring of `text`, at commas or else at whitespace."""
        values = fragment.removesuffix(",").split("," if "," in fragment else None)
        return list(map(self.restore_strings if self._strings else str.strip, values))


def is_arff(head_lines: list[str]) -> bool:
    """Return whether the first statement of `head_lines` is @relation."""
    first_statement = next(filter(None, (MaskedLine(line).text for line in head_lines)), "")
    return first_statement.lower().startswith("@relation")


def read_arff(path: Path, known_names: set[str], dialect: Dialect) -> Iterator[RawTable]:
    """Yield the rows of `path` in chunks, with the declared column types."""
    with open_file(path, dialect) as file:
        lines = enumerate(file, 1)
        attributes, label = _parse_declarations(lines)
        names = [attribute.name for attribute in attributes]
        for chunk in iter_text_chunks(_parse_rows(lines, attributes), names, dialect):
            columns = [_cast_column(chunk, *item) for item in enumerate(attributes)]
            yield replace(chunk, table=pa.table(columns, names), default_label=label)


def _parse_declarations(lines: NumberedLines) -> tuple[list[Attribute], str | None]:
    """Consume `lines` up to @data. Return the attributes and the name of the label.

    The label is KEEL's @output, or else the last attribute if it is nominal, as in Weka.
    """
    attributes: list[Attribute] = []
    outputs: list[str] = []
    for line_number, source in lines:
        line = MaskedLine(source)
        keyword, *arguments = line.text.split(None, 1) or [""]
        keyword = keyword.lower()
        # A list of nominal values may span several lines.
        if keyword == "@attribute" and "{" in line.text and "}" not in line.text:
            statement = [source]
            for _, continuation in lines:
                statement.append(continuation)
                if re.search("}|^@", MaskedLine(continuation).text):
                    break
            line = MaskedLine("".join(statement))
        if match := ATTRIBUTE_PATTERN.match(line.text):
            values = None if match[2] is None else line.split_values(match[2].strip())
            attributes.append(Attribute(line.restore_strings(match[1]), bool(match[3]), values))
        elif keyword in ("@output", "@outputs"):
            outputs = line.split_values("".join(arguments))
        elif keyword == "@data" and attributes:
            outputs = outputs or [last.name for last in attributes[-1:] if last.nominal_values]
            return attributes, outputs[0] if len(outputs) == 1 else None
        elif keyword not in ("", "@relation", "@input", "@inputs"):
            raise InputError(
                f"invalid ARFF declaration at line {line_number}: {source.strip()[:80]!r}"
            )
    raise InputError("invalid ARFF file: the @data declaration is missing")


def _parse_rows(
    lines: NumberedLines, attributes: list[Attribute]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the values of each dense or sparse row."""
    defaults = [attribute.sparse_default for attribute in attributes]
    for line_number, source in lines:
        line = MaskedLine(source)
        if re.search(r"[,\s}]\s*\{[\d.]+\}$", line.text[-40:]):
            raise InputError(f"row {line_number} has an ARFF instance weight, which is unsupported")
        if line.text.startswith("{") and line.text.endswith("}"):
            yield line_number, _parse_sparse_row(line, line_number, defaults)
        elif line.text:
            values = line.split_values(line.text)
            # A trailing comma may also precede an empty last value.
            is_last_empty = len(values) == len(defaults) - 1 and line.text.endswith(",")
            yield line_number, [*values, ""] if is_last_empty else values


def _parse_sparse_row(line: MaskedLine, line_number: int, defaults: list[str]) -> list[str]:
    values = defaults.copy()
    for pair in filter(str.strip, line.text[1:-1].split(",")):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s+(.+)", pair)
        if not match or int(match[1]) >= len(values):
            raise InputError(
                f"row {line_number}: expected a column index below {len(values)} and a value, got "
                f"{line.restore_strings(pair)!r}"
            )
        values[int(match[1])] = line.restore_strings(match[2])
    return values


def _cast_column(chunk: RawTable, index: int, attribute: Attribute) -> pa.ChunkedArray:
    """Validate string column `index` of `chunk`, and cast it to the type of `attribute`."""
    values = chunk.table.column(index)
    values = pc.if_else(pc.is_in(values, pa.array(MISSING_MARKERS)), None, values)
    if attribute.nominal_values is not None:
        is_valid = pc.is_in(values, pa.array([*attribute.nominal_values, None], pa.string()))
    elif attribute.is_numeric:
        is_valid = pc.match_substring_regex(values, f"{NUMBER_PATTERN}|^(?i:nan)$")
    else:
        return values
    if (row_index := pc.index(is_valid, False).as_py()) >= 0:
        expected = "a number" if attribute.is_numeric else "among its declared values"
        location = chunk.format_location(row_index, index)
        raise InputError(f"{location}: {values[row_index].as_py()!r} is not {expected}")
    return values.cast(pa.float64()) if attribute.is_numeric else values.dictionary_encode()
