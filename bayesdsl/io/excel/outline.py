"""Scanning a workbook's raw contents for what fastexcel does not report.

fastexcel allocates memory for the whole rectangle around a sheet's cells, so a sheet's size must be checked
before it is loaded. It also says nothing of merged cells, leading zeros or formulas without a saved result,
and it gives a duration as a date. An xlsx file is scanned for all of these, and an ods or xlsb file for its
size only.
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

# Called for every cell that holds a value, with its sheet and its row and column, counting from 1.
_CellCallback = Callable[[str, int, int], None]

# The types of xlsb record that start a row, and that hold a cell's value. Each begins with its position.
_XLSB_ROW, _XLSB_VALUES = 0, range(2, 12)

_Attributes = dict[str, str]

_DIGITS = "0123456789"
# The built-in number formats that show a time and no date.
_TIME_FORMATS = {"18": "h:mm", "19": "h:mm:ss", "20": "h:mm", "21": "h:mm:ss", "45": "mm:ss", "47": "mm:ss.0"}
_TIME_FORMATS["46"] = "[h]:mm:ss"
_ELAPSED_FORMAT = re.compile(r"\[(h+|m+|s+)\]")
_FORMAT_LITERALS = re.compile(r'"[^"]*"|[\\_*].')
_XLSB_SHEET = re.compile(r"xl/worksheets/(?!binaryindex)([^/]+)\.bin")
_CSV_ADVICE = "save the table as CSV, or choose a smaller sheet with --sheet"


class MergedRange(NamedTuple):
    """A range of merged cells. Rows and columns count from 0, and both ends are included."""

    top: int
    left: int
    bottom: int
    right: int


@dataclass
class SheetOutline:
    """What a sheet's XML shows beyond its values. Each dict maps a column to some of its rows, from 0."""

    merges: list[MergedRange] = field(default_factory=list)
    # Cells in an elapsed-time format such as [h]:mm, which counts on past 24 hours.
    elapsed: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Cells in a time-of-day format such as h:mm.
    clock: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Formulas that were saved without a result, as programs other than spreadsheets write them.
    uncalculated: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Cells in a format such as 00000, which shows a code's leading zeros, by column and number of digits.
    padded: dict[tuple[int, int], list[int]] = field(default_factory=lambda: defaultdict(list))


class WorkbookArchive:
    """The zip archive of a workbook. Creating it checks the unpacked size against the limits.

    Any workbook is accepted, but the outlines of its sheets are empty unless it is an xlsx file.
    """

    def __init__(self, path: Path, source: str) -> None:
        self._path, self._source = path, source
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._cell_count = self._text_bytes = 0
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
        if zipped:
            with self._open_archive() as archive:
                self._members = {
                    member.filename.replace("\\", "/").lower(): member for member in archive.infolist()
                }
        if sum(member.file_size for member in self._members.values()) > limits.WORKBOOK_BYTES:
            raise DataError(
                f"{source} unpacks to more than the limit of {limits.WORKBOOK_BYTES:,} bytes; "
                "save the table as CSV"
            )
        self._shared_string_lengths = self._read_shared_string_lengths()
        if zipped:
            self._refuse_large_ods_or_xlsb()

    def _refuse_large_ods_or_xlsb(self) -> None:
        """Refuse an ods or xlsb file with too many cells. All sheets count, since an ods is loaded whole."""
        extents: dict[str, tuple[int, int]] = {}
        cells = 0

        def on_cell(sheet: str, rows: int, columns: int) -> None:
            nonlocal cells
            height, width = extents.get(sheet, (0, 0))
            if rows > height or columns > width:
                extents[sheet] = rows, columns = max(rows, height), max(columns, width)
                cells += rows * columns - height * width
                if cells > limits.WORKBOOK_CELLS:
                    raise make_cell_limit_error(
                        self._source, sheet, rows, columns, "or save the table as CSV"
                    )

        with self._open_archive() as archive:
            for name, member in self._members.items():
                if name == "content.xml":
                    with archive.open(member) as content:
                        _measure_ods(content, on_cell)
                elif xlsb_sheet := _XLSB_SHEET.fullmatch(name):
                    _measure_xlsb(xlsb_sheet[1], archive.read(member), on_cell)

    def list_sheets(self) -> list[str]:
        """Return the names of the sheets of an xlsx file, and none for another workbook."""
        return list(self._sheet_members)

    def read_outline(self, sheet: str) -> SheetOutline:
        """Scan one sheet and return its outline.

        Raise DataError if this sheet, together with those scanned before, passes a limit on cells or text.
        """
        outline, lengths, formats = SheetOutline(), self._shared_string_lengths, self._number_formats
        rows_by_style = {
            style: outline.elapsed if _ELAPSED_FORMAT.search(code) else outline.clock
            for style, code in formats.items()
            if _shows_only_time(code)
        }
        digits_by_style = {style: len(code) for style, code in formats.items() if re.fullmatch("000+", code)}
        row = column = -1
        height = width = 0
        cell: _Attributes = {}
        # Whether the open element is the index of a shared string, whether the cell has a formula whose
        # value element has not yet come, and whether that element is open but has shown no text.
        is_shared_string = has_formula = awaits_result = False
        # By column, the rows of formulas that have a result, and whether any of those is other than 0.
        rows_with_results: dict[int, list[int]] = defaultdict(list)
        has_nonzero_result = False

        # In a sheet's XML, <c> is a cell, <f> its formula, <v> its value and <is> an inline string. Every
        # formula is listed as uncalculated, and is taken off the list when its result is seen.
        def on_element(tag: str, attributes: _Attributes) -> None:
            nonlocal row, column, height, width, cell, is_shared_string, has_formula, awaits_result
            tag, is_shared_string, awaits_result = _strip_namespace(tag), False, False
            if tag == "c":
                cell, column, has_formula = attributes, column + 1, False
                if "r" in cell:
                    row, column = _parse_cell_reference(cell["r"])
            elif tag == "f" and cell:
                outline.uncalculated[column].append(row)
                has_formula = True
            elif tag in ("v", "is"):
                # A cell that has only a style takes no room.
                is_shared_string = cell.get("t") == "s"
                # Only a formula that gives text can have an empty result.
                if has_formula and cell.get("t") in ("str", "inlineStr"):
                    outline.uncalculated[column].pop()
                else:
                    awaits_result = has_formula
                has_formula = False
                if cell.get("s") in rows_by_style:
                    rows_by_style[cell["s"]][column].append(row)
                elif cell.get("s") in digits_by_style:
                    outline.padded[column, digits_by_style[cell["s"]]].append(row)
                if row >= height or column >= width:
                    height, width = max(height, row + 1), max(width, column + 1)
                    if self._cell_count + height * width > limits.WORKBOOK_CELLS:
                        raise make_cell_limit_error(self._source, sheet, height, width)
            elif tag == "extLst":
                # Formulas in here belong to validations and formats.
                cell = {}
            elif tag == "row":
                row, column = int(attributes.get("r", row + 2)) - 1, -1
            elif tag == "mergeCell":
                first, _, last = attributes["ref"].partition(":")
                outline.merges.append(
                    MergedRange(*_parse_cell_reference(first), *_parse_cell_reference(last or first))
                )
                if len(outline.merges) > limits.MERGED_RANGES:
                    raise DataError(
                        f"{self._source}: the sheet {quoted(sheet)} passes the limit of "
                        f"{limits.MERGED_RANGES:,} merged ranges; unmerge them"
                    )

        def on_text(characters: str) -> None:
            nonlocal awaits_result, has_nonzero_result
            if awaits_result and characters.strip():
                rows_with_results[column].append(outline.uncalculated[column].pop())
                has_nonzero_result |= characters.strip() != "0"
                awaits_result = False
            # The file holds a shared string once, but it is copied for every cell that uses it.
            self._text_bytes += lengths[int(characters)] if is_shared_string and characters.strip() else 0
            if self._text_bytes > limits.WORKBOOK_TEXT_BYTES:
                raise self._make_text_limit_error()

        self._parse_xml(self._sheet_members.get(sheet, ""), on_element, on_text)
        self._cell_count += height * width
        # XlsxWriter saves 0 for every formula, and asks the spreadsheet program to calculate them on opening.
        if rows_with_results and not has_nonzero_result and self._requests_recalculation():
            for index, rows in rows_with_results.items():
                outline.uncalculated[index] += rows
        return outline

    def _requests_recalculation(self) -> bool:
        """Return whether the workbook asks for all formulas to be calculated when it is opened."""
        answers: list[str] = []

        def on_element(tag: str, attributes: _Attributes) -> None:
            if _strip_namespace(tag) == "calcPr":
                answers.append(attributes.get("fullCalcOnLoad", ""))

        self._parse_xml("xl/workbook.xml", on_element)
        return not {"1", "true"}.isdisjoint(answers)

    def _make_text_limit_error(self) -> DataError:
        return DataError(
            f"{self._source} passes the limit of {limits.WORKBOOK_TEXT_BYTES:,} bytes of text; {_CSV_ADVICE}"
        )

    def _read_shared_string_lengths(self) -> array[int]:
        """Return the length in bytes of each string in the workbook's table of shared strings."""
        lengths = array("q")

        def on_element(tag: str, _: _Attributes) -> None:
            if _strip_namespace(tag) == "si":
                lengths.append(0)
                if len(lengths) > limits.WORKBOOK_CELLS:
                    raise DataError(
                        f"{self._source} passes the limit of {limits.WORKBOOK_CELLS:,} cells; "
                        "save the table as CSV"
                    )

        def on_text(characters: str) -> None:
            if lengths:
                lengths[-1] += len(characters.encode())

        self._parse_xml("xl/sharedstrings.xml", on_element, on_text)
        return lengths

    @cached_property
    def _sheet_members(self) -> dict[str, str]:
        """The name of the archive member that holds each sheet, by sheet name."""
        targets: dict[str, str] = {}
        members: dict[str, str] = {}

        def on_element(tag: str, attributes: _Attributes) -> None:
            if _strip_namespace(tag) == "Relationship":
                targets[attributes["Id"]] = attributes["Target"].lower().lstrip("/").removeprefix("xl/")
            elif _strip_namespace(tag) == "sheet":
                link = {_strip_namespace(name): value for name, value in attributes.items()}.get("id", "")
                members[attributes["name"]] = str(PurePosixPath("xl", targets.get(link, "")))

        self._parse_xml("xl/_rels/workbook.xml.rels", on_element)
        self._parse_xml("xl/workbook.xml", on_element)
        return members

    @cached_property
    def _number_formats(self) -> dict[str, str]:
        """The number format of each cell style, by style index. Built-in ones are empty, but for times."""
        codes, section = dict(_TIME_FORMATS), ""
        styles: list[str] = []

        def on_element(tag: str, attributes: _Attributes) -> None:
            nonlocal section
            tag = _strip_namespace(tag)
            if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
                section = tag
            elif (section, tag) == ("numFmts", "numFmt"):
                codes[attributes["numFmtId"]] = _FORMAT_LITERALS.sub("", attributes["formatCode"].lower())
            elif (section, tag) == ("cellXfs", "xf"):
                styles.append(codes.get(attributes.get("numFmtId", ""), ""))

        self._parse_xml("xl/styles.xml", on_element)
        return {str(style): code for style, code in enumerate(styles)}

    def _parse_xml(
        self,
        member: str,
        on_element: Callable[[str, _Attributes], None],
        on_text: Callable[[str], None] | None = None,
    ) -> None:
        """Stream an XML member through these handlers. Do nothing if the archive has no such member."""
        if member in self._members:
            parser = expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler, parser.CharacterDataHandler = on_element, on_text
            with self._open_archive() as archive, archive.open(self._members[member]) as file:
                while chunk := file.read(1 << 20):
                    parser.Parse(chunk)

    @contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        """Open the zip archive, and turn any sign of damage within the block into a DataError."""
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except DataError:
            raise
        except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, RuntimeError) as error:
            raise make_unreadable_error(self._source, error) from None
        except (LookupError, ValueError, struct.error):
            raise make_unreadable_error(self._source, ValueError("a part of it is malformed")) from None


def _measure_ods(content: IO[bytes], on_cell: _CellCallback) -> None:
    """Call `on_cell` for each element of an ods file's content.xml that holds a value.

    One element may stand for any number of repeated rows or cells, so a tiny file can be a huge sheet. The
    position of the last repeat is the one reported.
    """
    sheet, rows, columns = "", 0, 0

    def on_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet, rows, columns
        if tag == "table:table":
            sheet, rows = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            rows, columns = rows + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            columns += int(attributes.get("table:number-columns-repeated", 1))
            if any(name.startswith("office:") or name == "table:formula" for name in attributes):
                on_cell(sheet, rows, columns)

    parser = expat.ParserCreate()
    parser.StartElementHandler = on_element
    parser.ParseFile(content)


def _measure_xlsb(sheet: str, records: bytes, on_cell: _CellCallback) -> None:
    """Call `on_cell` for each cell with a value among the binary records of an xlsb sheet."""
    offset = row = 0
    while offset < len(records):
        record_type, offset = _read_varint(records, offset)
        size, offset = _read_varint(records, offset)
        if record_type == _XLSB_ROW:
            (row,) = struct.unpack_from("<I", records, offset)
        elif record_type in _XLSB_VALUES:
            on_cell(sheet, row + 1, struct.unpack_from("<I", records, offset)[0] + 1)
        offset += size


def _read_varint(records: bytes, offset: int) -> tuple[int, int]:
    """Return a number stored in up to four bytes of seven bits each, and the offset after it."""
    number = 0
    for index in range(4):
        byte = records[offset + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return number, offset + index + 1


def make_cell_limit_error(
    source: str, sheet: str, rows: int, columns: int, advice: str = _CSV_ADVICE
) -> DataError:
    """Return the error for a sheet whose extent takes the workbook over the limit on cells."""
    return DataError(
        f"{source}: the sheet {quoted(sheet)} reaches row {rows:,} "
        f"and column {_format_column_letters(columns)}, which "
        f"passes the limit of {limits.WORKBOOK_CELLS:,} cells in a workbook, empty ones included; "
        f"delete any stray cells outside the table, {advice}"
    )


def format_cell_reference(row: int, column: int) -> str:
    """Return a reference such as B7 for a row and a column that count from 0."""
    return f"{_format_column_letters(column + 1)}{row + 1}"


def make_unreadable_error(source: str, error: BaseException) -> DataError:
    """Return the error for a damaged workbook, with the first line of the underlying error."""
    reason = str(error).partition("\n")[0]
    return DataError(f"{source} is not a readable workbook ({reason}); save it again, or unzip it")


def _shows_only_time(code: str) -> bool:
    """Return whether a number format shows a duration or a time of day, and no year."""
    # Brackets also hold colours and locales, whose letters mean nothing here.
    letters = set(re.sub(r"\[[^\]]*\]", "", code))
    return bool(_ELAPSED_FORMAT.search(code)) or ("y" not in letters and not letters.isdisjoint("hs"))


@cache
def _strip_namespace(tag: str) -> str:
    return tag.rpartition(":")[2]


def _parse_cell_reference(reference: str) -> tuple[int, int]:
    """Return the row and the column, counting from 0, of a reference such as B7."""
    letters = reference.rstrip(_DIGITS)
    return int(reference[len(letters) :]) - 1, _parse_column_letters(letters)


@cache
def _parse_column_letters(letters: str) -> int:
    """Return the index of a column from its letters: 0 for A, and 26 for AA."""
    return sum((int(letter, 36) - 9) * 26**power for power, letter in enumerate(reversed(letters[:7]))) - 1


def _format_column_letters(number: int) -> str:
    """Return the letters of a column from its number: A for 1, and AA for 27."""
    before, last = divmod(number - 1, 26)
    return (_format_column_letters(before) if before else "") + chr(ord("A") + last)
