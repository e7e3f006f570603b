"""Reading Weka's ARFF, dense or sparse, with the types and levels that it declares.

liac-arff splits the rows. It has no dates and truncates an integer attribute's fractions, so it is told that
every attribute but a nominal one is a string, and Polars converts the types.
"""

from __future__ import annotations

import csv
import datetime as dt
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import arff
import numpy as np
import polars as pl

from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError, counted, quoted
from bayesdsl.io.table import Batch, ColumnRequest
from bayesdsl.io.text_file import TextFile, TextStream
from bayesdsl.spec.definition import DataSettings

_BATCH_CELLS = 1 << 19
_BATCH_CHARACTERS = 1 << 23
_QUOTED = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'"""
_DECLARATION = re.compile(
    r"""(?ix) @attribute \s+ (?P<name> '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" | [^\s{]+ ) \s*
    (?: (?P<levels> \{.*\} )
      | (?P<kind> [a-z]+ ) \s* (?P<pattern> '(?:\\.|[^'\\])*' | "[^"]*" | [^\s%]* ) )"""
)
_ESCAPE = re.compile(r"\\(?:(u[0-9a-fA-F]{4})|.)")
_ATTRIBUTE_TYPES = ("numeric", "real", "integer", "string", "date")
_ISO_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"
# Java's date patterns, in strftime's terms.
_DATE_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"},
    **{"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p", "mm": "%M", "ss": "%S", "SSS": "%3f"},
}
# For each part of a timestamp: the directives that give it, and its value if the pattern has none of them.
_DATE_DEFAULTS = {("%Y", "%y"): 1970, ("%m", "%b", "%B"): 1, ("%d",): 1, ("%H", "%I"): 0, ("%M",): 0}


@dataclass(frozen=True)
class ArffPart:
    """An ARFF file."""

    file: TextFile
    settings: DataSettings

    @property
    def name(self) -> str:
        return self.file.name

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        start, positions = 0, None
        locale = Locale(self.settings.decimal, self.settings.date_order)
        for block in self._read_blocks():
            if positions is None:
                positions = wanted.find_positions(
                    [attribute.name for attribute in block.attributes], self.name
                )
            columns = {name: self._convert_column(block, index) for name, index in positions.items()}
            rows, start = range(start, start + len(block.rows)), start + len(block.rows)
            yield Batch(columns, rows, self.name, np.array(block.lines, np.intp), locale), block.progress

    def _convert_column(self, block: _Block, index: int) -> pl.Series:
        """Return a column of a block in its declared type, and refuse a cell that does not fit it."""
        attribute, cells = block.attributes[index], block.get_column(index)
        if attribute.kind == "nominal":
            # An empty level is a missing value, as an empty cell is in any other format.
            return cells.replace("", None).cast(pl.Enum(attribute.levels))
        if attribute.kind == "string":
            return cells
        if attribute.kind == "date":
            values, expected = (
                _parse_dates(cells, attribute.date_pattern),
                f"a date like {attribute.date_pattern}",
            )
        else:
            is_integer = attribute.kind == "integer" and index not in self._fractional_attributes
            values, expected = cells.cast(pl.Int64 if is_integer else pl.Float64, strict=False), "a number"
        if len(invalid := (values.is_null() & cells.is_not_null()).arg_true()):
            raise DataError(
                f"{self.name}:{block.lines[invalid[0]]}: {quoted(attribute.name)} "
                f"has {quoted(cells[invalid[0]])}, which is not {expected}; "
                "correct it, or write ? for a missing value"
            )
        return values

    @cached_property
    def _fractional_attributes(self) -> set[int]:
        """The indices of the integer attributes that also hold other numbers, as Weka allows.

        Finding them takes a separate pass over the file.
        """
        return {
            index
            for block in self._read_blocks()
            for index, attribute in enumerate(block.attributes)
            if attribute.kind == "integer"
            and (cells := block.get_column(index)).cast(pl.Int64, strict=False).null_count()
            > cells.null_count()
        }

    def _read_blocks(self) -> Iterator[_Block]:
        """Read the file in blocks of bounded size, of which there is at least one."""
        with self.file.open_stream() as text:
            lines = _LineAdapter(text)
            try:
                decoded = arff.load(iter(lines), return_type=arff.DENSE_GEN)
                attributes = [
                    attribute._replace(levels=tuple(dict.fromkeys(filter(None, levels))))
                    if attribute.kind == "nominal"
                    else attribute
                    for attribute, (_, levels) in zip(lines.attributes, decoded["attributes"], strict=True)
                ]
                block, block_end = _Block(attributes, [], [], 1.0), _BATCH_CHARACTERS
                for row in decoded["data"]:
                    if len(block.rows) * len(attributes) >= _BATCH_CELLS or lines.characters > block_end:
                        yield block._replace(progress=text.progress())
                        block, block_end = (
                            _Block(attributes, [], [], 1.0),
                            lines.characters + _BATCH_CHARACTERS,
                        )
                    block.rows.append(row)
                    block.lines.append(lines.number)
                yield block
            except (UnicodeError, DataError):
                raise
            except (arff.ArffException, ValueError, IndexError, csv.Error) as error:
                raise DataError(f"{self.name}:{lines.number}: {lines.describe_error(error)}") from None


class _Attribute(NamedTuple):
    """A declared column. `kind` is "nominal" or one of `_ATTRIBUTE_TYPES`."""

    name: str
    kind: str
    date_pattern: str = ""
    levels: tuple[str, ...] = ()


class _Block(NamedTuple):
    """Some rows as text, with the line number of each and the fraction of the file read so far."""

    attributes: Sequence[_Attribute]
    rows: list[list[str | None]]
    lines: list[int]
    progress: float

    def get_column(self, index: int) -> pl.Series:
        return pl.Series("", [row[index] for row in self.rows], pl.String)


@dataclass
class _LineAdapter:
    """Rewrites a file's lines into a form that liac-arff accepts.

    It records the attributes as they were really declared, and the current line for error messages.
    """

    text: TextStream
    attributes: list[_Attribute] = field(default_factory=list)
    number: int = 0
    characters: int = 0
    last_line: str = ""
    in_data: bool = False

    def __iter__(self) -> Iterator[str]:
        for line in iter(self.text.read_line, ""):
            self.number, self.characters = self.number + 1, self.characters + len(line)
            self.last_line = line.lstrip("\ufeff").strip()
            # liac-arff knows the escape of a character only in lower case.
            text = _ESCAPE.sub(lambda found: found[0].lower() if found[1] else found[0], self.last_line)
            yield _normalize_row(text) if self.in_data else self._rewrite_header_line(text)

    def describe_error(self, error: Exception) -> str:
        """Explain an error that liac-arff raised on the current line, and say how to correct it."""
        shown = quoted(self.last_line)
        if isinstance(error, arff.BadNominalValue):
            return f"{shown} has a value that its @attribute does not list; correct it, or list it there"
        if not self.in_data:
            return (
                f"{shown} does not fit an ARFF header, which has @relation, each @attribute, and then @data"
            )
        if re.search(r"[,}]\s*\{[^\s{}]+\}$", self.last_line):
            return "the row ends with a weight in braces, which is not read; make the weight an attribute"
        return (
            f"{shown} is not a row of {counted(len(self.attributes), 'value')}; "
            "put commas between values, and quotes around one that holds a space or a comma"
        )

    def _rewrite_header_line(self, line: str) -> str:
        """Record any attribute that a header line declares, and return the line that liac-arff should see."""
        keyword = line.lower()
        self.in_data = keyword.startswith("@data")
        if keyword.startswith("@relation"):
            return "@relation table"
        if not keyword.startswith("@attribute"):
            return line
        match = _DECLARATION.match(line)
        kind = (match["kind"] or "nominal").lower() if match else None
        if match is None or (kind not in _ATTRIBUTE_TYPES and not match["levels"]):
            raise DataError(
                f"{self.text.name}:{self.number}: cannot read {quoted(line)}; "
                "an attribute has a name, and then its levels in braces "
                f"or one of {', '.join(_ATTRIBUTE_TYPES)}"
            )
        pattern = _unquote(match["pattern"] or _ISO_PATTERN)
        self.attributes.append(_Attribute(_unquote(match["name"]), str(kind), pattern))
        return f"@attribute a{len(self.attributes)} {match['levels'] or 'string'}"


def _normalize_row(row: str) -> str:
    """Return a row with commas between its values and no trailing comment.

    Weka also allows spaces or tabs between values, and a comment after them, but liac-arff does not.
    """
    if "%" in row:
        row = re.sub(rf"({_QUOTED})|(?<=\s)%.*", r"\1", row).rstrip()
    if row.startswith(("%", "{")) or "," in re.sub(_QUOTED, "", row):
        return row
    return ",".join(re.findall(rf"{_QUOTED}|\S+", row))


def _unquote(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word


def _parse_dates(cells: pl.Series, pattern: str) -> pl.Series:
    """Parse text under a Java date pattern, giving null for a cell that does not match.

    If the pattern has a field that strftime lacks, the cells stay text and their format is detected later.
    """
    strftime_format = ""
    for match in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", pattern):
        if match[2] and match[0] not in _DATE_FIELDS:
            return cells
        strftime_format += _DATE_FIELDS[match[0]] if match[2] else (match[1] or match[0]).replace("%", "%%")
    # Polars wants a whole date and a whole time, so the fields that the pattern lacks are added.
    for directives, default in _DATE_DEFAULTS.items():
        if not any(choice in strftime_format for choice in directives):
            cells, strftime_format = cells + f" {default}", f"{strftime_format} {directives[0]}"
    if "%I" in strftime_format and "%p" not in strftime_format:
        cells, strftime_format = cells + " AM", f"{strftime_format} %p"
    try:
        datetimes = cells.str.to_datetime(strftime_format, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        return cells.clear(len(cells))
    return _resolve_two_digit_years(datetimes) if "%y" in strftime_format else datetimes


def _resolve_two_digit_years(datetimes: pl.Series) -> pl.Series:
    """Put two-digit years within the 80 years before this one and the 20 from it on, as Weka does."""
    years, earliest = datetimes.dt.year(), dt.date.today().year - 80
    return datetimes.dt.offset_by(((years - earliest) % 100 + earliest - years).cast(pl.String) + "y")
