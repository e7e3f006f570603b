"""The `data` section: how files are read."""

from __future__ import annotations

import io
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from bayesdsl.errors import quoted
from bayesdsl.families.options import Options, Word, Words

# The separator of aligned columns: any run of spaces and tabs.
WHITESPACE = "whitespace"
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "point": "."}


def _named(value: object) -> object:
    return _NAMED.get(value.lower(), value) if isinstance(value, str) else value


def _separator(value: str) -> str:
    if value.lower() == WHITESPACE:
        return WHITESPACE
    if len(value) != 1 or not value.isascii() or value in '\r\n"':
        raise ValueError(
            "'separator' must be one ASCII character, or tab, comma, semicolon, pipe, space or whitespace"
        )
    return value


def _quote(value: str) -> str:
    if value.lower() in ("", "none", "false", "no", "off"):
        return "none"
    if len(value) != 1 or not value.isascii() or value.isalnum() or value.isspace() or value in ",;":
        raise ValueError("'quote' must be one ASCII mark, or none")
    return value


def _encoding(value: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=value)
    except LookupError:
        raise ValueError(
            f"unknown encoding {quoted(value)}; common ones are utf-8, cp1252 and utf-16"
        ) from None
    return value


class DataSettings(Options):
    """How files are read. Whatever is left out is worked out from the file."""

    separator: Annotated[str, BeforeValidator(_named), AfterValidator(_separator)] | None = None
    """The character between fields, or tab, comma, semicolon, pipe, space, or whitespace if aligned."""
    columns: Annotated[tuple[Word, ...], Field(min_length=1)] | None = None
    """The column names, in order, for a file without a header."""
    missing: Words = ()
    """Values that mean "missing", in any column."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The text encoding, such as cp1252, cp949 or utf-16."""
    decimal: Annotated[Literal[".", ","], BeforeValidator(_named)] | None = None
    """The decimal mark. The other one then groups thousands."""
    quote: Annotated[Word, AfterValidator(_quote)] | None = None
    """The character that quotes a field, or none to read quotes as ordinary text."""
    skip_rows: Annotated[int, Field(ge=0, le=10**9)] = 0
    """How many lines to ignore at the top of a file."""
    sheet: Word | None = None
    """The worksheet of an Excel file: its name, or its number from 1."""
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read a date such as 01/02/2024."""

    def portable(self) -> DataSettings:
        """What a trained model applies to new files, which need not share its training file's format."""
        return DataSettings(missing=self.missing, columns=self.columns)
