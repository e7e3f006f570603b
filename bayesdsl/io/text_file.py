"""Reading a text file in a declared encoding, with or without gzip compression."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, cast

import polars as pl

from bayesdsl import limits
from bayesdsl.errors import DataError

ENCODING_ADVICE = (
    "name its encoding with --encoding (for training, also data.encoding in a spec): "
    "Excel on Windows writes cp1252, cp949 in Korea, and utf-16 for Unicode text"
)


@dataclass(frozen=True)
class TextFile:
    """A text file that can be opened many times. `name` is what messages call it."""

    path: Path
    name: str
    encoding: str
    gzipped: bool = False

    @contextmanager
    def open_stream(self) -> Iterator[TextStream]:
        """Open the file, and turn any decoding or gzip error within the block into a DataError."""
        size = max(1, self.path.stat().st_size)
        try:
            self._refuse_wrong_encoding()
            with self.path.open("rb") as raw, self._decode(raw, "strict") as stream:
                yield TextStream(stream, self.name, lambda: raw.tell() / size)
        except UnicodeError:
            raise DataError(self._describe_decoding_error()) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{self.name} is a damaged or unfinished gzip file ({error}); get it again"
            ) from None

    @contextmanager
    def open_chunks(self, skipped_lines: int) -> Iterator[ChunkStream]:
        """Open the file as `open_stream` does, to be read in chunks that follow its first `skipped_lines`."""
        with self.open_stream() as text:
            skipped = skipped_bytes = 0
            for line in islice(iter(text.read_line, ""), skipped_lines):
                skipped, skipped_bytes = skipped + 1, skipped_bytes + len(line.encode())
            if self.gzipped or codecs.lookup(self.encoding).name != "utf-8":
                yield ChunkStream(text.transcode_lines, skipped, text.progress)
            else:
                text.file.seek(skipped_bytes)
                yield ChunkStream(text.copy_lines, skipped, text.progress)

    def read_head(self, size: int) -> str:
        """Return the first `size` characters, with plain newlines, for detecting the file's format.

        Decoding and gzip errors are ignored here, because reading the file will report them.
        """
        with (
            suppress(UnicodeError, EOFError, zlib.error, gzip.BadGzipFile),
            self.path.open("rb") as raw,
            self._decode(raw, "replace") as stream,
        ):
            return stream.read(size).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        return ""

    def _decode(self, raw: IO[bytes], errors: str) -> io.TextIOWrapper:
        binary = gzip.GzipFile(fileobj=raw) if self.gzipped else raw
        return io.TextIOWrapper(binary, encoding=self.encoding, errors=errors, newline="")

    def _refuse_wrong_encoding(self) -> None:
        """Refuse a file that starts with the byte order mark of UTF-8 if another encoding was declared."""
        if codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig"):
            return
        with gzip.open(self.path) if self.gzipped else self.path.open("rb") as file:
            start = file.read(len(codecs.BOM_UTF8))
        if start == codecs.BOM_UTF8:
            raise DataError(
                f"{self.name} starts with the mark of UTF-8, and {self.encoding} would garble it; "
                "pass --encoding utf-8 (data.encoding in a spec)"
            )

    def _describe_decoding_error(self) -> str:
        """Return the message for text that cannot be decoded, with the first bad line if it can be found."""
        location = ""
        with suppress(UnicodeError), self.path.open("rb") as raw, self._decode(raw, "replace") as stream:
            location = next((f":{number}" for number, line in enumerate(stream, 1) if "\ufffd" in line), "")
        return f"{self.name}{location}: the text is not valid {self.encoding.upper()}; {ENCODING_ADVICE}"


@dataclass(frozen=True)
class TextStream:
    """An open text file that is read in whole lines, which keep their original line endings.

    Calling `progress` returns the fraction of the file that has been read.
    """

    stream: io.TextIOWrapper
    name: str
    progress: Callable[[], float]

    @property
    def file(self) -> IO[bytes]:
        """The bytes below the decoder."""
        return cast("IO[bytes]", self.stream.buffer)

    def read_line(self) -> str:
        """Return the next line, or "" at the end of the file. Refuse a line that is over the limit."""
        line = self.stream.readline(limits.RECORD_CHARACTERS)
        if len(line) == limits.RECORD_CHARACTERS:
            raise DataError(
                f"{self.name}: a line is over the limit of {limits.RECORD_CHARACTERS:,} characters"
            )
        return line

    def transcode_lines(self, size: int) -> bytes:
        """Return `size` characters and the rest of their last line, in UTF-8."""
        return (self.stream.read(size) + self.read_line()).encode()

    def copy_lines(self, size: int) -> bytes:
        """Return `size` bytes and the rest of their last line, from a plain file that is in UTF-8 already.

        The end of the line is found first, so that the bytes are read once and never copied. They are read
        from below the decoder, so no other method may be used afterwards.
        """
        file, start = self.file, self.file.tell()
        file.seek(start + size)
        # This may start within a character, whose bytes are then escaped and still counted.
        tail = io.TextIOWrapper(file, encoding="utf-8", errors="surrogateescape", newline="")
        try:
            size += len(replace(self, stream=tail).read_line().encode(errors="surrogateescape"))
        finally:
            tail.detach()
        file.seek(start)
        data = file.read(size)
        if not data.isascii():
            # This raises an error if the text is not valid.
            data.decode()
        return data


class ChunkStream(NamedTuple):
    """An open text file that is read in chunks of whole lines, as UTF-8 with the original line endings.

    Attributes:
        read_lines: Given a size, it returns about so many bytes.
        skipped: The number of lines before the first chunk.
        progress: It returns the fraction of the file that has been read.
    """

    read_lines: Callable[[int], bytes]
    skipped: int
    progress: Callable[[], float]

    def read_chunk(self, size: int) -> bytes:
        """Return the next chunk, which is empty at the end. A newline is added if the last line lacks one."""
        data = self.read_lines(size)
        return data if not data or data.endswith((b"\n", b"\r")) else data + b"\n"


def normalize_line_endings(cells: pl.Series) -> pl.Series:
    """Replace CRLF and CR within cells by LF, so that features do not depend on who wrote the file."""
    return cells.str.replace_all("\r\n?", "\n")
