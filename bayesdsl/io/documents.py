"""A folder of documents, one in each file, with a subfolder for each class."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from bayesdsl import limits
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError, listed, warn
from bayesdsl.io.arff import is_arff
from bayesdsl.io.csv.dialects import SEPARATORS, aligned_dialects, first_records, has_numbers
from bayesdsl.io.csv.records import Dialect
from bayesdsl.io.folders import files_below, is_note, is_partitioned
from bayesdsl.io.json import is_json
from bayesdsl.io.table import STREAM_ROWS, Batch, Wanted, name_key
from bayesdsl.io.text_file import ENCODING_ADVICE, TextFile, with_plain_line_ends
from bayesdsl.spec.definition import DataSettings

_TABLE_NAME = re.compile(
    r"(?i).*\.(csv|tsv|tab|psv|dat|data|test|arff|json|jsonl|ndjson|parquet|pq|arrow|ipc|feather"
    r"|xls[xmb]?|ods|gz|zip|bz2|xz|zst|tar)"
)
_SAMPLED_FILES, _HEAD_CHARACTERS = 10, 1 << 14
_BATCH_CHARACTERS = 1 << 23
_ADVICE = (
    "It was read as a folder of documents. If its files are tables, "
    "pass --separator, or name the files themselves."
)


def holds_documents(folder: Path, files: Sequence[str], settings: DataSettings) -> bool:
    """Whether a folder's files are text that shows no sign of being tables."""
    paths, _ = _sorted_out(folder, files)
    if settings.separator or settings.columns or is_partitioned(str(paths[0])):
        return False
    if 2 * sum(1 for path in paths if _TABLE_NAME.fullmatch(path.name)) >= len(paths):
        return False
    sample = paths[:: -(-len(paths) // _SAMPLED_FILES)]
    try:
        heads = [TextFile(path, "", settings.encoding).head(_HEAD_CHARACTERS) for path in sample]
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}") from None
    if all("\0" in head or is_arff(head) or is_json(head.encode(errors="replace")) for head in heads):
        return False
    # Without classes, the same first line in every file is sign enough of a header.
    if paths[0].parent == folder and len({head.partition("\n")[0] for head in heads}) == 1:
        return False
    heads = [head.split("\n", settings.skip_rows)[-1] for head in heads]
    dialects = [*(Dialect(mark, '"') for mark in SEPARATORS), *aligned_dialects('"')]
    return not any(_share_a_header(heads, dialect) for dialect in dialects)


def _sorted_out(folder: Path, files: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The documents, and the names of the files that lie beside the classes' folders."""
    paths = list(map(Path, files))
    filed = [path for path in paths if path.parent != folder]
    loose = [path.name for path in paths if path.parent == folder]
    if len(filed) < sum(1 for name in loose if not is_note(name)) or not filed:
        return paths, []
    return filed, loose


def _share_a_header(heads: Sequence[str], dialect: Dialect) -> bool:
    headers = set()
    for head in heads:
        records = first_records(head, dialect)
        # Any words have spaces between them.
        if dialect.gap and not has_numbers(records):
            return False
        rows = [record.cells for record in records if record.filled]
        # The last row may be cut short.
        rows = rows[:-1] if len(head) > _HEAD_CHARACTERS // 2 and len(rows) > 2 else rows
        if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
            return False
        headers.add(frozenset(map(name_key, rows[0])))
    return len(headers) == 1


@dataclass(frozen=True)
class DocumentFolder:
    """The columns are `label`, `text` and, for whoever asks for it by name, `file`."""

    name: str
    settings: DataSettings

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        files = self._files
        header = ["label", "text"] if any(len(file.parts) > 1 for file in files) else ["text"]
        if not wanted.everything or "file" in map(name_key, wanted.names):
            header.append("file")
        positions = wanted.positions(header, self.name, _ADVICE)
        locale = Locale(self.settings.decimal, self.settings.date_order)
        start = 0
        for texts in self._texts():
            rows, start = range(start, start + len(texts)), start + len(texts)
            own = files[rows.start : rows.stop]
            cells: dict[str, list[str | None]] = {
                "label": [_shown(file.parts[0]) if len(file.parts) > 1 else None for file in own],
                "text": texts,
                "file": [_shown(file.as_posix()) for file in own],
            }
            columns = {name: pl.Series("", cells[header[at]], pl.String) for name, at in positions.items()}
            columns |= {
                name: with_plain_line_ends(columns[name]) for name in columns if not wanted.keeps(name)
            }
            yield Batch(columns, rows, self.name, locale=locale), start / len(files)

    @cached_property
    def _files(self) -> list[Path]:
        folder = Path(self.name)
        paths, loose = _sorted_out(folder, files_below(folder))
        # A document outside the folders of the classes is a row without a label.
        suffixes = {path.suffix for path in paths}
        unlabelled = [name for name in loose if Path(name).suffix in suffixes and not is_note(name)]
        files = [*map(Path, unlabelled), *(path.relative_to(folder) for path in paths)]
        loose = [name for name in loose if name not in unlabelled]
        if loose:
            warn(f"{self.name}: skipped {listed(loose)}, outside the folders of the classes")
        inner: dict[str, set[str]] = {}
        for file in files:
            if len(file.parts) > 2:
                inner.setdefault(file.parts[0], set()).add(file.parts[1])
        # As in train/spam and test/spam, where the classes are one level further down.
        if inner and (len(shared := set.intersection(*inner.values())) > 1):
            raise DataError(
                f"{self.name}: the folders {listed(sorted(shared))} lie within {listed(sorted(inner))}, "
                "so the classes are unclear; pass a folder that has one for each class, "
                f"such as {folder / min(inner)}"
            )
        return files

    def _texts(self) -> Iterator[list[str | None]]:
        texts: list[str | None] = []
        size = 0
        for file in self._files:
            if size > _BATCH_CHARACTERS or len(texts) == STREAM_ROWS:
                yield texts
                texts, size = [], 0
            texts.append(text := self._text(Path(self.name, file)))
            size += len(text)
        yield texts

    def _text(self, path: Path) -> str:
        try:
            with TextFile(path, str(path), self.settings.encoding).opened() as opened:
                text = opened.stream.read(min(path.stat().st_size, limits.RECORD_CHARACTERS) + 1)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from None
        if len(text) > limits.RECORD_CHARACTERS:
            raise DataError(f"{path} is over the limit of {limits.RECORD_CHARACTERS:,} characters; split it")
        if "\0" in text[:200]:
            raise DataError(
                f"{path} is not {self.settings.encoding.upper()} text; remove it, or {ENCODING_ADVICE}"
            )
        return text.removeprefix("\ufeff")


def _shown(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="backslashreplace").decode()
