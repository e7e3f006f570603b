"""The ways in which a text file might be cut into fields, each with the first records that it gives."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from bayesdsl import limits
from bayesdsl.io.csv.records import Dialect, with_newlines
from bayesdsl.io.header import NUMBERED, Record
from bayesdsl.io.table import Wanted
from bayesdsl.spec.definition import WHITESPACE, DataSettings

SEPARATORS = ",;\t|"
# Runs of tabs, and then of two or more spaces, leave a value its single spaces.
_GAPS = (r"(?<! ) *+\t[ \t]*+", r"(?:\t| [ \t])[ \t]*+", r"[ \t]++")
_RECORDS = 2 * limits.TITLE_LINES + 100
# No more records are looked at past this many characters, once there are a few.
_HEAD, _FEW = 1 << 20, 3
_NUMBER = r"[-+]?[0-9.,]*[0-9]\.?"
_NEARLY_ALL = 0.9

Ways = dict[Dialect, list[Record]]


def aligned_dialects(quote: str | None) -> list[Dialect]:
    return [Dialect("\t", quote, gap) for gap in _GAPS]


def ways_to_read(text: str, skipped: int, settings: DataSettings, wanted: Wanted) -> Ways:
    """The dialects worth trying on `text`, which starts after `skipped` lines."""
    quote = None if settings.quote == "none" else settings.quote or '"'
    text = with_newlines(text)
    marks = "" if settings.separator == WHITESPACE else settings.separator or SEPARATORS
    plain = _tried([Dialect(mark, quote) for mark in marks], text, skipped)
    if settings.separator not in (None, WHITESPACE, " "):
        return plain
    filled = [[record for record in records if record.filled] for records in plain.values()]
    padded = _is_padded(plain.get(Dialect("\t", quote), []))
    if not padded and any(_even_rows(records) == len(records) > 0 for records in filled):
        return plain
    looked_at = max(
        (record.last_line - skipped for records in filled for record in records), default=_RECORDS
    )
    head = "\n".join(text.split("\n", looked_at)[:looked_at])
    aligned = _tried(aligned_dialects(quote), head, skipped)
    if not plain:
        return _most_even(aligned)
    # Words between commas are not columns, even if each row happens to have as many.
    if any(dialect.separator in ",;|" and _is_even(records) for dialect, records in plain.items()):
        aligned = {dialect: records for dialect, records in aligned.items() if has_numbers(records)}
    if settings.columns not in (None, NUMBERED) and len(wanted.required) == 1:
        aligned = {d: records for d, records in aligned.items() if d.gap != _GAPS[-1] or has_numbers(records)}
    best = max(map(_even_rows, plain.values()))
    if padded:
        return plain | {d: records for d, records in aligned.items() if _even_rows(records) >= best}
    better = {
        d: records for d, records in aligned.items() if _is_even(records) and _even_rows(records) > best
    }
    if not better:
        return plain
    # Single tabs and spaces would name the same columns as their runs do, and then fail on the rows.
    return {d: records for d, records in plain.items() if not d.separator.isspace()} | _most_even(better)


def first_records(text: str, dialect: Dialect, skipped: int = 0) -> list[Record]:
    records: list[Record] = []
    done, size = skipped, 0
    for row in islice(dialect.rows(dialect.closed_up(text)), _RECORDS):
        starts_quoted = dialect.quote is not None and row.text.startswith(dialect.quote)
        records.append(Record(done + 1, done := done + 1 + row.text.count("\n"), row.cells, starts_quoted))
        if (size := size + len(row.text)) > _HEAD and len(records) >= _FEW:
            break
    return records


def _tried(dialects: Sequence[Dialect], text: str, skipped: int) -> Ways:
    return {dialect: first_records(text, dialect, skipped) for dialect in dialects}


def _most_even(ways: Ways) -> Ways:
    most = max(map(_even_rows, ways.values()))
    return {dialect: records for dialect, records in ways.items() if _even_rows(records) == most}


def _even_rows(records: Sequence[Record]) -> int:
    """How many records have the commonest number of fields, above one."""
    return max(Counter(len(r.cells) for r in records if len(r.cells) > 1 and r.filled).values(), default=0)


def _is_even(records: Sequence[Record]) -> bool:
    """Whether nearly all records are alike, or all but one, which may be a title or a short header."""
    filled, even = sum(1 for record in records if record.filled), _even_rows(records)
    return even > 1 and even >= min(_NEARLY_ALL * filled, filled - 1)


def _is_padded(records: Sequence[Record]) -> bool:
    """Whether every tab-separated row, below what may be a header, starts with several aligned numbers."""
    rows = [record.cells for record in records if record.filled][1:]
    aligned = rf" *{_NUMBER}(?: {_NUMBER})*  +\S"
    return bool(rows) and all(len(cells) > 1 and re.match(aligned, cells[0][:100]) for cells in rows)


def has_numbers(records: Sequence[Record]) -> bool:
    """Whether some column, below what may be a header, is all numbers."""
    rows = [record.cells for record in records if record.filled][1:]
    return any(
        all(re.fullmatch(_NUMBER, cell[:100]) for cell in column) for column in zip(*rows, strict=False)
    )
