"""How far the cells of ods and xlsb sheets reach, found without loading them.

Each function calls `reach(sheet, rows, columns)` for every cell that holds a value.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import IO
from xml.parsers import expat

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
