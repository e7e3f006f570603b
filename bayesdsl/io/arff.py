"""Weka's ARFF, dense or sparse, with the types and levels that it declares.

liac-arff splits the rows. It has no dates and truncates an integer attribute's fractions, so it is told
that every attribute but a nominal one is a string, and Polars gives the types.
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
from bayesdsl.io.table import Batch, Wanted
from bayesdsl.io.text_file import OpenText, TextFile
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
_KINDS = ("numeric", "real", "integer", "string", "date")
_ISO_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"
# Java's date patterns, in strftime's terms.
_DATE_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"},
    **{"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p", "mm": "%M", "ss": "%S", "SSS": "%3f"},
}
_DATE_DEFAULTS = {("%Y", "%y"): 1970, ("%m", "%b", "%B"): 1, ("%d",): 1, ("%H", "%I"): 0, ("%M",): 0}


def is_arff(head: str) -> bool:
    return re.match(r"(?i)(?:\s++|%.*+)*+@relation\b", head) is not None


class _Attribute(NamedTuple):
    name: str
    kind: str
    date_pattern: str = ""
    levels: tuple[str, ...] = ()


class _Block(NamedTuple):
    """Some rows as text, with the line of each."""

    attributes: Sequence[_Attribute]
    rows: list[list[str | None]]
    lines: list[int]
    share: float

    def cells(self, at: int) -> pl.Series:
        return pl.Series("", [row[at] for row in self.rows], pl.String)


@dataclass(frozen=True)
class Arff:
    file: TextFile
    settings: DataSettings

    @property
    def name(self) -> str:
        return self.file.name

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        start, positions = 0, None
        locale = Locale(self.settings.decimal, self.settings.date_order)
        for block in self._blocks():
            if positions is None:
                positions = wanted.positions([attribute.name for attribute in block.attributes], self.name)
            columns = {name: self._typed(block, at) for name, at in positions.items()}
            rows, start = range(start, start + len(block.rows)), start + len(block.rows)
            yield Batch(columns, rows, self.name, np.array(block.lines, np.intp), locale), block.share

    def _typed(self, block: _Block, at: int) -> pl.Series:
        attribute, cells = block.attributes[at], block.cells(at)
        if attribute.kind == "nominal":
            # An empty level is a missing value, as an empty cell is in any other format.
            return cells.replace("", None).cast(pl.Enum(attribute.levels))
        if attribute.kind == "string":
            return cells
        if attribute.kind == "date":
            values, expected = _dates(cells, attribute.date_pattern), f"a date like {attribute.date_pattern}"
        else:
            whole = attribute.kind == "integer" and at not in self._fractional
            values, expected = cells.cast(pl.Int64 if whole else pl.Float64, strict=False), "a number"
        if len(wrong := (values.is_null() & cells.is_not_null()).arg_true()):
            raise DataError(
                f"{self.name}:{block.lines[wrong[0]]}: {quoted(attribute.name)} "
                f"has {quoted(cells[wrong[0]])}, which is not {expected}; "
                "correct it, or write ? for a missing value"
            )
        return values

    @cached_property
    def _fractional(self) -> set[int]:
        """The integer attributes that hold other numbers too, as Weka allows."""
        return {
            at
            for block in self._blocks()
            for at, attribute in enumerate(block.attributes)
            if attribute.kind == "integer"
            and (cells := block.cells(at)).cast(pl.Int64, strict=False).null_count() > cells.null_count()
        }

    def _blocks(self) -> Iterator[_Block]:
        with self.file.opened() as text:
            lines = _Lines(text)
            try:
                decoded = arff.load(iter(lines), return_type=arff.DENSE_GEN)
                attributes = [
                    own._replace(levels=tuple(dict.fromkeys(filter(None, levels))))
                    if own.kind == "nominal"
                    else own
                    for own, (_, levels) in zip(lines.attributes, decoded["attributes"], strict=True)
                ]
                block, full = _Block(attributes, [], [], 1.0), _BATCH_CHARACTERS
                for row in decoded["data"]:
                    if len(block.rows) * len(attributes) >= _BATCH_CELLS or lines.characters > full:
                        yield block._replace(share=text.share())
                        block, full = _Block(attributes, [], [], 1.0), lines.characters + _BATCH_CHARACTERS
                    block.rows.append(row)
                    block.lines.append(lines.number)
                yield block
            except (UnicodeError, DataError):
                raise
            except (arff.ArffException, ValueError, IndexError, csv.Error) as error:
                raise DataError(f"{self.name}:{lines.number}: {lines.fault(error)}") from None


@dataclass
class _Lines:
    """The lines as liac-arff wants them. It notes the attributes, and the line that it has reached."""

    text: OpenText
    attributes: list[_Attribute] = field(default_factory=list)
    number: int = 0
    characters: int = 0
    last: str = ""
    in_data: bool = False

    def __iter__(self) -> Iterator[str]:
        for line in iter(self.text.line, ""):
            self.number, self.characters = self.number + 1, self.characters + len(line)
            self.last = line.lstrip("\ufeff").strip()
            # liac-arff knows the escape of a character only in lower case.
            text = _ESCAPE.sub(lambda found: found[0].lower() if found[1] else found[0], self.last)
            yield _with_commas(text) if self.in_data else self._declared(text)

    def fault(self, error: Exception) -> str:
        shown = quoted(self.last)
        if isinstance(error, arff.BadNominalValue):
            return f"{shown} has a value that its @attribute does not list; correct it, or list it there"
        if not self.in_data:
            return (
                f"{shown} does not fit an ARFF header, which has @relation, each @attribute, and then @data"
            )
        if re.search(r"[,}]\s*\{[^\s{}]+\}$", self.last):
            return "the row ends with a weight in braces, which is not read; make the weight an attribute"
        return (
            f"{shown} is not a row of {counted(len(self.attributes), 'value')}; "
            "put commas between values, and quotes around one that holds a space or a comma"
        )

    def _declared(self, line: str) -> str:
        keyword = line.lower()
        self.in_data = keyword.startswith("@data")
        if keyword.startswith("@relation"):
            return "@relation table"
        if not keyword.startswith("@attribute"):
            return line
        found = _DECLARATION.match(line)
        kind = (found["kind"] or "nominal").lower() if found else None
        if found is None or (kind not in _KINDS and not found["levels"]):
            raise DataError(
                f"{self.text.name}:{self.number}: cannot read {quoted(line)}; "
                f"an attribute has a name, and then its levels in braces or one of {', '.join(_KINDS)}"
            )
        pattern = _unquoted(found["pattern"] or _ISO_PATTERN)
        self.attributes.append(_Attribute(_unquoted(found["name"]), str(kind), pattern))
        return f"@attribute a{len(self.attributes)} {found['levels'] or 'string'}"


def _with_commas(row: str) -> str:
    """Weka also allows a comment after the values, and spaces or tabs between them."""
    if "%" in row:
        row = re.sub(rf"({_QUOTED})|(?<=\s)%.*", r"\1", row).rstrip()
    if row.startswith(("%", "{")) or "," in re.sub(_QUOTED, "", row):
        return row
    return ",".join(re.findall(rf"{_QUOTED}|\S+", row))


def _unquoted(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word


def _dates(cells: pl.Series, pattern: str) -> pl.Series:
    """Under a pattern with fields that strftime lacks, the cells stay text, to be read as any dates are."""
    layout = ""
    for found in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", pattern):
        if found[2] and found[0] not in _DATE_FIELDS:
            return cells
        layout += _DATE_FIELDS[found[0]] if found[2] else (found[1] or found[0]).replace("%", "%%")
    # Polars wants a whole date and a whole time, so the fields that the pattern lacks are added.
    for choices, start in _DATE_DEFAULTS.items():
        if not any(choice in layout for choice in choices):
            cells, layout = cells + f" {start}", f"{layout} {choices[0]}"
    if "%I" in layout and "%p" not in layout:
        cells, layout = cells + " AM", f"{layout} %p"
    try:
        moments = cells.str.to_datetime(layout, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        return cells.clear(len(cells))
    return _in_javas_century(moments) if "%y" in layout else moments


def _in_javas_century(moments: pl.Series) -> pl.Series:
    """Put two-digit years within the 80 years before this one and the 20 from it on, as Weka does."""
    years, earliest = moments.dt.year(), dt.date.today().year - 80
    return moments.dt.offset_by(((years - earliest) % 100 + earliest - years).cast(pl.String) + "y")
