"""What a pass over a workbook's own XML shows and fastexcel does not, such as its size and merged cells.

Each function calls `reach(sheet, rows, columns)` for every cell that holds a value.

fastexcel sets aside memory for the whole rectangle around a sheet's cells, so the size must be known first.
It also says nothing of merged cells, and gives a duration as a date.
"""

from __future__ import annotations

import re
import struct
import zipfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from xml.parsers import expat

from bayesdsl import limits
from bayesdsl.errors import DataError, quoted

Reach = Callable[[str, int, int], None]

# The types of xlsb record that start a row, and that hold a cell's value. Each begins with its position.
_ROW, _VALUES = 0, range(2, 12)


def measure_ods(content: IO[bytes], reach: Reach) -> None:
    """One element may stand for any number of like rows or cells, so a tiny file can be a huge sheet."""
    sheet, rows, columns = "", 0, 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet, rows, columns
        if tag == "table:table":
            sheet, rows = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            rows, columns = rows + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            columns += int(attributes.get("table:number-columns-repeated", 1))
            if any(name.startswith("office:") or name == "table:formula" for name in attributes):
                reach(sheet, rows, columns)

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.ParseFile(content)


def measure_xlsb(sheet: str, records: bytes, reach: Reach) -> None:
    at = row = 0
    while at < len(records):
        kind, at = _varint(records, at)
        size, at = _varint(records, at)
        if kind == _ROW:
            (row,) = struct.unpack_from("<I", records, at)
        elif kind in _VALUES:
            reach(sheet, row + 1, struct.unpack_from("<I", records, at)[0] + 1)
        at += size


def _varint(records: bytes, start: int) -> tuple[int, int]:
    """A number of up to four bytes, seven bits in each, and where it ends."""
    number = 0
    for nth in range(4):
        byte = records[start + nth]
        number |= (byte & 0x7F) << 7 * nth
        if byte < 0x80:
            break
    return number, start + nth + 1


Attributes = dict[str, str]

_DIGITS = "0123456789"
# The built-in number formats that show a time and no date.
_TIME_FORMATS = {"18": "h:mm", "19": "h:mm:ss", "20": "h:mm", "21": "h:mm:ss", "45": "mm:ss", "47": "mm:ss.0"}
_TIME_FORMATS["46"] = "[h]:mm:ss"
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_LITERALS = re.compile(r'"[^"]*"|[\\_*].')
_XLSB_SHEET = re.compile(r"xl/worksheets/(?!binaryindex)([^/]+)\.bin")
_AS_CSV = "save the table as CSV, or choose a smaller sheet with --sheet"


class Merge(NamedTuple):
    """A merged range. Rows and columns count from 0, and both ends are included."""

    top: int
    left: int
    bottom: int
    right: int


@dataclass
class Outline:
    """A sheet's merged ranges and, by column, the rows that have each kind of time format."""

    merges: list[Merge] = field(default_factory=list)
    # Such as [h]:mm, which counts on past 24 hours.
    elapsed: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Such as h:mm.
    clock: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Formulas that were saved without a result, as programs other than spreadsheets write them.
    uncalculated: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))


def too_many_cells(source: str, sheet: str, rows: int, columns: int, advice: str = _AS_CSV) -> DataError:
    return DataError(
        f"{source}: the sheet {quoted(sheet)} reaches row {rows:,} and column {_letters(columns)}, which "
        f"passes the limit of {limits.WORKBOOK_CELLS:,} cells in a workbook, empty ones included; "
        f"delete any stray cells outside the table, {advice}"
    )


def cell_name(row: int, column: int) -> str:
    """Such as B7, from a position that counts from 0."""
    return f"{_letters(column + 1)}{row + 1}"


def unreadable(source: str, error: BaseException) -> DataError:
    reason = str(error).partition("\n")[0]
    return DataError(f"{source} is not a readable workbook ({reason}); save it again, or unzip it")


class Package:
    """The parts of a zipped workbook. One in another format than xlsx has only empty outlines."""

    def __init__(self, path: Path, source: str) -> None:
        self._path, self._source = path, source
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._cells = self._characters = 0
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
        if zipped:
            with self._opened() as archive:
                self._members = {m.filename.replace("\\", "/").lower(): m for m in archive.infolist()}
        if sum(member.file_size for member in self._members.values()) > limits.WORKBOOK_BYTES:
            raise DataError(
                f"{source} unpacks to more than the limit of {limits.WORKBOOK_BYTES:,} bytes; "
                "save the table as CSV"
            )
        self._lengths = self._string_lengths()
        if zipped:
            self._refuse_large_ods_or_xlsb()

    def _refuse_large_ods_or_xlsb(self) -> None:
        """All their sheets count, since an ods file is loaded whole."""
        extents: dict[str, tuple[int, int]] = {}
        cells = 0

        def reach(sheet: str, rows: int, columns: int) -> None:
            nonlocal cells
            height, width = extents.get(sheet, (0, 0))
            if rows > height or columns > width:
                extents[sheet] = rows, columns = max(rows, height), max(columns, width)
                cells += rows * columns - height * width
                if cells > limits.WORKBOOK_CELLS:
                    raise too_many_cells(self._source, sheet, rows, columns, "or save the table as CSV")

        with self._opened() as archive:
            for name, member in self._members.items():
                if name == "content.xml":
                    with archive.open(member) as content:
                        measure_ods(content, reach)
                elif binary := _XLSB_SHEET.fullmatch(name):
                    measure_xlsb(binary[1], archive.read(member), reach)

    def outline(self, sheet: str) -> Outline:
        """Refuses the sheet if, with those before it, it passes a limit."""
        outline, lengths, formats = Outline(), self._lengths, self._time_formats
        rows_by_style = {
            style: outline.elapsed if _ELAPSED.search(code) else outline.clock
            for style, code in formats.items()
        }
        row = column = -1
        height = width = 0
        cell: Attributes = {}
        shared = formula = awaited = False
        # By column, the rows of formulas that have a result, and whether any of those is other than 0.
        results: dict[int, list[int]] = defaultdict(list)
        calculated = False

        def start(tag: str, attributes: Attributes) -> None:
            nonlocal row, column, height, width, cell, shared, formula, awaited
            tag, shared, awaited = _local(tag), False, False
            if tag == "c":
                cell, column, formula = attributes, column + 1, False
                if "r" in cell:
                    row, column = _position(cell["r"])
            elif tag == "f" and cell:
                outline.uncalculated[column].append(row)
                formula = True
            elif tag in ("v", "is"):
                # A cell that has only a style takes no room.
                shared = cell.get("t") == "s"
                # Only a formula that gives text can have an empty result.
                if formula and cell.get("t") in ("str", "inlineStr"):
                    outline.uncalculated[column].pop()
                else:
                    awaited = formula
                formula = False
                if cell.get("s") in rows_by_style:
                    rows_by_style[cell["s"]][column].append(row)
                if row >= height or column >= width:
                    height, width = max(height, row + 1), max(width, column + 1)
                    if self._cells + height * width > limits.WORKBOOK_CELLS:
                        raise too_many_cells(self._source, sheet, height, width)
            elif tag == "extLst":
                # Formulas in here belong to validations and formats.
                cell = {}
            elif tag == "row":
                row, column = int(attributes.get("r", row + 2)) - 1, -1
            elif tag == "mergeCell":
                first, _, last = attributes["ref"].partition(":")
                outline.merges.append(Merge(*_position(first), *_position(last or first)))
                if len(outline.merges) > limits.MERGED_RANGES:
                    raise DataError(
                        f"{self._source}: the sheet {quoted(sheet)} passes the limit of "
                        f"{limits.MERGED_RANGES:,} merged ranges; unmerge them"
                    )

        def text(characters: str) -> None:
            nonlocal awaited, calculated
            if awaited and characters.strip():
                results[column].append(outline.uncalculated[column].pop())
                calculated |= characters.strip() != "0"
                awaited = False
            # The file holds a shared string once, but it is copied for every cell that uses it.
            self._characters += lengths[int(characters)] if shared and characters.strip() else 0
            if self._characters > limits.WORKBOOK_TEXT_BYTES:
                raise self._too_much_text()

        self._parse(self._sheet_parts.get(sheet, ""), start, text)
        self._cells += height * width
        # XlsxWriter saves 0 for every formula, and asks the spreadsheet program to calculate them on opening.
        if results and not calculated and self._awaits_calculation():
            for index, rows in results.items():
                outline.uncalculated[index] += rows
        return outline

    def _awaits_calculation(self) -> bool:
        answers: list[str] = []

        def start(tag: str, attributes: Attributes) -> None:
            if _local(tag) == "calcPr":
                answers.append(attributes.get("fullCalcOnLoad", ""))

        self._parse("xl/workbook.xml", start)
        return not {"1", "true"}.isdisjoint(answers)

    def _too_much_text(self) -> DataError:
        return DataError(
            f"{self._source} passes the limit of {limits.WORKBOOK_TEXT_BYTES:,} bytes of text; {_AS_CSV}"
        )

    def _string_lengths(self) -> array[int]:
        lengths = array("q")

        def start(tag: str, _: Attributes) -> None:
            if _local(tag) == "si":
                lengths.append(0)
                if len(lengths) > limits.WORKBOOK_CELLS:
                    raise DataError(
                        f"{self._source} passes the limit of {limits.WORKBOOK_CELLS:,} cells; "
                        "save the table as CSV"
                    )

        def text(characters: str) -> None:
            if lengths:
                lengths[-1] += len(characters.encode())

        self._parse("xl/sharedstrings.xml", start, text)
        return lengths

    @cached_property
    def _sheet_parts(self) -> dict[str, str]:
        """The member that holds each sheet."""
        targets: dict[str, str] = {}
        parts: dict[str, str] = {}

        def start(tag: str, attributes: Attributes) -> None:
            if _local(tag) == "Relationship":
                targets[attributes["Id"]] = attributes["Target"].lower().lstrip("/").removeprefix("xl/")
            elif _local(tag) == "sheet":
                link = {_local(name): value for name, value in attributes.items()}.get("id", "")
                parts[attributes["name"]] = str(PurePosixPath("xl", targets.get(link, "")))

        self._parse("xl/_rels/workbook.xml.rels", start)
        self._parse("xl/workbook.xml", start)
        return parts

    @cached_property
    def _time_formats(self) -> dict[str, str]:
        """The number format of each cell style that shows a time and no year."""
        codes, section = dict(_TIME_FORMATS), ""
        styles: list[str] = []

        def start(tag: str, attributes: Attributes) -> None:
            nonlocal section
            tag = _local(tag)
            if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
                section = tag
            elif (section, tag) == ("numFmts", "numFmt"):
                codes[attributes["numFmtId"]] = _LITERALS.sub("", attributes["formatCode"].lower())
            elif (section, tag) == ("cellXfs", "xf"):
                styles.append(codes.get(attributes.get("numFmtId", ""), ""))

        self._parse("xl/styles.xml", start)
        return {str(style): code for style, code in enumerate(styles) if _shows_only_time(code)}

    def _parse(
        self, member: str, start: Callable[[str, Attributes], None], text: Callable[[str], None] | None = None
    ) -> None:
        if member in self._members:
            parser = expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler, parser.CharacterDataHandler = start, text
            with self._opened() as archive, archive.open(self._members[member]) as file:
                while chunk := file.read(1 << 20):
                    parser.Parse(chunk)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except DataError:
            raise
        except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, RuntimeError) as error:
            raise unreadable(self._source, error) from None
        except (LookupError, ValueError, struct.error):
            raise unreadable(self._source, ValueError("a part of it is malformed")) from None


def _shows_only_time(code: str) -> bool:
    # Brackets also hold colours and locales, whose letters mean nothing here.
    letters = set(re.sub(r"\[[^\]]*\]", "", code))
    return bool(_ELAPSED.search(code)) or ("y" not in letters and not letters.isdisjoint("hs"))


@cache
def _local(tag: str) -> str:
    return tag.rpartition(":")[2]


def _position(reference: str) -> tuple[int, int]:
    """The row and column of a cell such as B7, from 0."""
    letters = reference.rstrip(_DIGITS)
    return int(reference[len(letters) :]) - 1, _column(letters)


@cache
def _column(letters: str) -> int:
    return sum((int(letter, 36) - 9) * 26**power for power, letter in enumerate(reversed(letters[:7]))) - 1


def _letters(columns: int) -> str:
    """The name of the last of so many columns."""
    before, last = divmod(columns - 1, 26)
    return (_letters(before) if before else "") + chr(ord("A") + last)
