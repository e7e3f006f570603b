"""Reading a folder of documents, one in each file, with a subfolder for each class."""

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
from bayesdsl.io.csv.dialects import SEPARATORS, has_numeric_column, make_aligned_dialects, read_first_records
from bayesdsl.io.csv.records import Dialect
from bayesdsl.io.folders import is_documentation, is_partitioned, list_files
from bayesdsl.io.formats import is_arff, is_json
from bayesdsl.io.table import STREAM_ROWS, Batch, ColumnRequest, normalize_column_name
from bayesdsl.io.text_file import ENCODING_ADVICE, TextFile, normalize_line_endings
from bayesdsl.spec.definition import DataSettings

_TABLE_FILE_NAME = re.compile(
    r"(?i).*\.(csv|tsv|tab|psv|dat|data|test|arff|json|jsonl|ndjson|parquet|pq|arrow|ipc|feather"
    r"|xls[xmb]?|ods|gz|zip|bz2|xz|zst|tar)"
)
_SAMPLED_FILES, _HEAD_CHARACTERS = 10, 1 << 14
_BATCH_CHARACTERS = 1 << 23
_FOLDER_ADVICE = (
    "It was read as a folder of documents. If its files are tables, "
    "pass --separator, or name the files themselves."
)


@dataclass(frozen=True)
class DocumentFolderPart:
    """A folder read as a table with one row for each document.

    Its columns are `text`, `label` if there are subfolders, and `file` if that is requested by name.
    """

    name: str
    settings: DataSettings

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        files = self._files
        header = ["label", "text"] if any(len(file.parts) > 1 for file in files) else ["text"]
        if not wanted.all_columns or "file" in map(normalize_column_name, wanted.names):
            header.append("file")
        positions = wanted.find_positions(header, self.name, _FOLDER_ADVICE)
        locale = Locale(self.settings.decimal, self.settings.date_order)
        start = 0
        for texts in self._read_texts():
            rows, start = range(start, start + len(texts)), start + len(texts)
            batch_files = files[rows.start : rows.stop]
            cells: dict[str, list[str | None]] = {
                "label": [
                    _escape_file_name(file.parts[0]) if len(file.parts) > 1 else None for file in batch_files
                ],
                "text": texts,
                "file": [_escape_file_name(file.as_posix()) for file in batch_files],
            }
            columns = {
                name: pl.Series("", cells[header[index]], pl.String) for name, index in positions.items()
            }
            columns |= {
                name: normalize_line_endings(columns[name])
                for name in columns
                if not wanted.copies_to_output(name)
            }
            yield Batch(columns, rows, self.name, locale=locale), start / len(files)

    @cached_property
    def _files(self) -> list[Path]:
        """The path of each document, relative to the folder. The first part of a longer path is the class."""
        folder = Path(self.name)
        paths, top_level = _separate_documents(folder, list_files(folder))
        # A document outside the folders of the classes is a row without a label.
        suffixes = {path.suffix for path in paths}
        unlabelled = [
            name for name in top_level if Path(name).suffix in suffixes and not is_documentation(name)
        ]
        files = [*map(Path, unlabelled), *(path.relative_to(folder) for path in paths)]
        top_level = [name for name in top_level if name not in unlabelled]
        if top_level:
            warn(f"{self.name}: skipped {listed(top_level)}, outside the folders of the classes")
        subfolders: dict[str, set[str]] = {}
        for file in files:
            if len(file.parts) > 2:
                subfolders.setdefault(file.parts[0], set()).add(file.parts[1])
        # As in train/spam and test/spam, where the classes are one level further down.
        if subfolders and (len(shared := set.intersection(*subfolders.values())) > 1):
            raise DataError(
                f"{self.name}: the folders {listed(sorted(shared))} lie within {listed(sorted(subfolders))}, "
                "so the classes are unclear; pass a folder that has one for each class, "
                f"such as {folder / min(subfolders)}"
            )
        return files

    def _read_texts(self) -> Iterator[list[str | None]]:
        """Yield the texts of the documents in order, in lists of bounded size."""
        texts: list[str | None] = []
        size = 0
        for file in self._files:
            if size > _BATCH_CHARACTERS or len(texts) == STREAM_ROWS:
                yield texts
                texts, size = [], 0
            texts.append(text := self._read_text(Path(self.name, file)))
            size += len(text)
        yield texts

    def _read_text(self, path: Path) -> str:
        """Return one document's text, and refuse a file that is too long or is binary."""
        try:
            with TextFile(path, str(path), self.settings.encoding).open_stream() as file:
                text = file.stream.read(min(path.stat().st_size, limits.RECORD_CHARACTERS) + 1)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from None
        if len(text) > limits.RECORD_CHARACTERS:
            raise DataError(f"{path} is over the limit of {limits.RECORD_CHARACTERS:,} characters; split it")
        if "\0" in text[:200]:
            raise DataError(
                f"{path} is not {self.settings.encoding.upper()} text; remove it, or {ENCODING_ADVICE}"
            )
        return text.removeprefix("\ufeff")


def holds_documents(folder: Path, files: Sequence[str], settings: DataSettings) -> bool:
    """Return whether a folder holds text documents, as opposed to the files of a table.

    They are documents unless the settings, the file names or the first lines of a sample suggest tables.
    """
    paths, _ = _separate_documents(folder, files)
    if settings.separator or settings.columns or is_partitioned(str(paths[0])):
        return False
    if 2 * sum(1 for path in paths if _TABLE_FILE_NAME.fullmatch(path.name)) >= len(paths):
        return False
    sample = paths[:: -(-len(paths) // _SAMPLED_FILES)]
    try:
        heads = [TextFile(path, "", settings.encoding).read_head(_HEAD_CHARACTERS) for path in sample]
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}") from None
    if all("\0" in head or is_arff(head) or is_json(head.encode(errors="replace")) for head in heads):
        return False
    # Without classes, the same first line in every file is sign enough of a header.
    if paths[0].parent == folder and len({head.partition("\n")[0] for head in heads}) == 1:
        return False
    heads = [head.split("\n", settings.skip_rows)[-1] for head in heads]
    dialects = [*(Dialect(separator, '"') for separator in SEPARATORS), *make_aligned_dialects('"')]
    return not any(_share_a_header(heads, dialect) for dialect in dialects)


def _separate_documents(folder: Path, files: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Return the paths of the documents, and the names of the files that lie outside the class folders.

    If there are no subfolders, or most files lie outside them, every file is returned as a document.
    """
    paths = list(map(Path, files))
    in_subfolders = [path for path in paths if path.parent != folder]
    top_level = [path.name for path in paths if path.parent == folder]
    if len(in_subfolders) < sum(1 for name in top_level if not is_documentation(name)) or not in_subfolders:
        return paths, []
    return in_subfolders, top_level


def _share_a_header(heads: Sequence[str], dialect: Dialect) -> bool:
    """Return whether this dialect splits the start of every file into a table with the same column names."""
    headers = set()
    for head in heads:
        records = read_first_records(head, dialect)
        # Prose also has spaces between its words, so aligned columns count only if one has numbers.
        if dialect.gap and not has_numeric_column(records):
            return False
        rows = [record.cells for record in records if record.filled]
        # The last row may be cut short.
        rows = rows[:-1] if len(head) > _HEAD_CHARACTERS // 2 and len(rows) > 2 else rows
        if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
            return False
        headers.add(frozenset(map(normalize_column_name, rows[0])))
    return len(headers) == 1


def _escape_file_name(name: str) -> str:
    """Escape any bytes of a file name that are not valid Unicode."""
    return name.encode(errors="backslashreplace").decode()
