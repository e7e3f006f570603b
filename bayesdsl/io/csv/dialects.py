"""Finding the dialects in which a text file might be written.

Each candidate is returned with the first records that it gives, and `find_layout` chooses among them. A
candidate is judged by how consistent it is, that is, by how many records get the same number of fields.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from bayesdsl import limits
from bayesdsl.io.csv.records import Dialect, normalize_newlines
from bayesdsl.io.header import NUMBERED_COLUMNS, Record
from bayesdsl.io.table import ColumnRequest
from bayesdsl.spec.definition import WHITESPACE, DataSettings

SEPARATORS = ",;\t|"
# What may separate aligned columns: tabs; a tab or several spaces; any spaces or tabs. The first two
# allow single spaces inside a value.
_GAP_PATTERNS = (r"(?<! ) *+\t[ \t]*+", r"(?:\t| [ \t])[ \t]*+", r"[ \t]++")
_SAMPLE_RECORDS = 2 * limits.TITLE_LINES + 100
# A sample ends after this many characters, provided that it has the minimum number of records.
_SAMPLE_CHARACTERS, _MIN_SAMPLE_RECORDS = 1 << 20, 3
_NUMBER = r"[-+]?[0-9.,]*[0-9]\.?"
_NEARLY_ALL = 0.9

RecordsByDialect = dict[Dialect, list[Record]]


def find_candidate_dialects(
    text: str, skipped: int, settings: DataSettings, wanted: ColumnRequest
) -> RecordsByDialect:
    """Return the dialects worth trying on `text`, which starts after `skipped` lines, with their records.

    Dialects with a single separator come first. Aligned ones are added only if none of those splits every
    record alike, or if the file mixes tabs with padding.
    """
    quote = None if settings.quote == "none" else settings.quote or '"'
    text = normalize_newlines(text)
    separators = "" if settings.separator == WHITESPACE else settings.separator or SEPARATORS
    delimited = _sample_dialects([Dialect(separator, quote) for separator in separators], text, skipped)
    if settings.separator not in (None, WHITESPACE, " "):
        return delimited
    filled = [[record for record in records if record.filled] for records in delimited.values()]
    padded = _is_padded(delimited.get(Dialect("\t", quote), []))
    if not padded and any(_count_consistent_rows(records) == len(records) > 0 for records in filled):
        return delimited
    sampled_lines = max(
        (record.last_line - skipped for records in filled for record in records), default=_SAMPLE_RECORDS
    )
    head = "\n".join(text.split("\n", sampled_lines)[:sampled_lines])
    aligned = _sample_dialects(make_aligned_dialects(quote), head, skipped)
    if not delimited:
        return _keep_most_consistent(aligned)
    # Words between commas are not columns, even if each row happens to have as many.
    if any(dialect.separator in ",;|" and _is_consistent(records) for dialect, records in delimited.items()):
        aligned = {dialect: records for dialect, records in aligned.items() if has_numeric_column(records)}
    if settings.columns not in (None, NUMBERED_COLUMNS) and len(wanted.required) == 1:
        aligned = {
            dialect: records
            for dialect, records in aligned.items()
            if dialect.gap != _GAP_PATTERNS[-1] or has_numeric_column(records)
        }
    best = max(map(_count_consistent_rows, delimited.values()))
    if padded:
        return delimited | {
            dialect: records
            for dialect, records in aligned.items()
            if _count_consistent_rows(records) >= best
        }
    better = {
        dialect: records
        for dialect, records in aligned.items()
        if _is_consistent(records) and _count_consistent_rows(records) > best
    }
    if not better:
        return delimited
    # Single tabs and spaces would name the same columns as their runs do, and then fail on the rows.
    return {
        dialect: records for dialect, records in delimited.items() if not dialect.separator.isspace()
    } | _keep_most_consistent(better)


def make_aligned_dialects(quote: str | None) -> list[Dialect]:
    """Return a dialect for each way of aligning columns with whitespace."""
    return [Dialect("\t", quote, gap) for gap in _GAP_PATTERNS]


def read_first_records(text: str, dialect: Dialect, skipped: int = 0) -> list[Record]:
    """Return a sample of the first records. Their line numbers allow for `skipped` lines before `text`."""
    records: list[Record] = []
    last_line, size = skipped, 0
    for row in islice(dialect.split_rows(dialect.collapse_gaps(text)), _SAMPLE_RECORDS):
        starts_quoted = dialect.quote is not None and row.text.startswith(dialect.quote)
        first_line = last_line + 1
        last_line = first_line + row.text.count("\n")
        records.append(Record(first_line, last_line, row.cells, starts_quoted))
        if (size := size + len(row.text)) > _SAMPLE_CHARACTERS and len(records) >= _MIN_SAMPLE_RECORDS:
            break
    return records


def _sample_dialects(dialects: Sequence[Dialect], text: str, skipped: int) -> RecordsByDialect:
    return {dialect: read_first_records(text, dialect, skipped) for dialect in dialects}


def _keep_most_consistent(candidates: RecordsByDialect) -> RecordsByDialect:
    """Return the candidates that tie for the most records of one width."""
    most = max(map(_count_consistent_rows, candidates.values()))
    return {
        dialect: records for dialect, records in candidates.items() if _count_consistent_rows(records) == most
    }


def _count_consistent_rows(records: Sequence[Record]) -> int:
    """Count the records that have the commonest number of fields, among those with more than one field."""
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1 and record.filled)
    return max(widths.values(), default=0)


def _is_consistent(records: Sequence[Record]) -> bool:
    """Return whether nearly all records have one width. One exception, such as a title, is always allowed."""
    filled, consistent = sum(1 for record in records if record.filled), _count_consistent_rows(records)
    return consistent > 1 and consistent >= min(_NEARLY_ALL * filled, filled - 1)


def _is_padded(records: Sequence[Record]) -> bool:
    """Return whether every tab-separated row but the first starts with numbers that are aligned by spaces."""
    rows = [record.cells for record in records if record.filled][1:]
    aligned = rf" *{_NUMBER}(?: {_NUMBER})*  +\S"
    return bool(rows) and all(len(cells) > 1 and re.match(aligned, cells[0][:100]) for cells in rows)


def has_numeric_column(records: Sequence[Record]) -> bool:
    """Return whether some column holds only numbers, apart from the first row, which may be a header."""
    rows = [record.cells for record in records if record.filled][1:]
    return any(
        all(re.fullmatch(_NUMBER, cell[:100]) for cell in column) for column in zip(*rows, strict=False)
    )
