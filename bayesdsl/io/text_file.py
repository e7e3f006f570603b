"""A file of text in a declared encoding, which may be gzipped."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl

from bayesdsl import limits
from bayesdsl.errors import DataError

ENCODING_ADVICE = (
    "name its encoding with --encoding (for training, also data.encoding in a spec): "
    "Excel on Windows writes cp1252, cp949 in Korea, and utf-16 for Unicode text"
)


@dataclass(frozen=True)
class OpenText:
    """Reads whole lines, with their own line ends. `share` is how much of the file is read."""

    stream: io.TextIOWrapper
    name: str
    share: Callable[[], float]

    def line(self) -> str:
        line = self.stream.readline(limits.RECORD_CHARACTERS)
        if len(line) == limits.RECORD_CHARACTERS:
            raise DataError(
                f"{self.name}: a line is over the limit of {limits.RECORD_CHARACTERS:,} characters"
            )
        return line

    def chunk(self, size: int) -> str:
        text = self.stream.read(size) + self.line()
        return text if not text or text.endswith(("\n", "\r")) else text + "\n"


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str
    gzipped: bool = False

    @contextmanager
    def opened(self) -> Iterator[OpenText]:
        size = max(1, self.path.stat().st_size)
        try:
            self._refuse_false_encoding()
            with self.path.open("rb") as raw, self._decoded(raw, "strict") as stream:
                yield OpenText(stream, self.name, lambda: raw.tell() / size)
        except UnicodeError:
            raise DataError(self._undecodable()) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{self.name} is a damaged or unfinished gzip file ({error}); get it again"
            ) from None

    def head(self, size: int) -> str:
        """The first characters, to tell the format by. What is wrong with them is left for the reading."""
        with (
            suppress(UnicodeError, EOFError, zlib.error, gzip.BadGzipFile),
            self.path.open("rb") as raw,
            self._decoded(raw, "replace") as stream,
        ):
            return stream.read(size).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        return ""

    def _decoded(self, raw: IO[bytes], errors: str) -> io.TextIOWrapper:
        binary = gzip.GzipFile(fileobj=raw) if self.gzipped else raw
        return io.TextIOWrapper(binary, encoding=self.encoding, errors=errors, newline="")

    def _refuse_false_encoding(self) -> None:
        if codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig"):
            return
        with gzip.open(self.path) if self.gzipped else self.path.open("rb") as file:
            start = file.read(len(codecs.BOM_UTF8))
        if start == codecs.BOM_UTF8:
            raise DataError(
                f"{self.name} starts with the mark of UTF-8, and {self.encoding} would garble it; "
                "pass --encoding utf-8 (data.encoding in a spec)"
            )

    def _undecodable(self) -> str:
        where = ""
        with suppress(UnicodeError), self.path.open("rb") as raw, self._decoded(raw, "replace") as stream:
            where = next((f":{at}" for at, line in enumerate(stream, 1) if "\ufffd" in line), "")
        return f"{self.name}{where}: the text is not valid {self.encoding.upper()}; {ENCODING_ADVICE}"


def with_plain_line_ends(cells: pl.Series) -> pl.Series:
    """Cells as a feature reads them: which system wrote a file is no part of its meaning."""
    return cells.str.replace_all("\r\n?", "\n")
