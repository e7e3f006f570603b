"""The tokens of a derived column's expression, and errors that point at them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bayesdsl.errors import quoted

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<column>(?:[^\W\d]\w*\.)?`(?:[^`]|``)+`)
    |(?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*)*)
    |(?P<text>(?:"[^"]*")+|(?:'[^']*')+)
    |(?P<mark>\*\*|[=!<>]=|<>|\S)
    |(?P<end>\Z))""",
    re.VERBOSE,
)


class ExpressionError(Exception):
    """An error in an expression's text, about the characters `text[start:stop]`."""

    def __init__(self, message: str, hint: str, start: int, stop: int) -> None:
        self.message, self.hint, self.start, self.stop = message, hint, start, stop


class Token(NamedTuple):
    """The characters `start:stop` of an expression. `kind` is the group of `_TOKEN` that matched them."""

    kind: str
    text: str
    start: int
    stop: int

    @property
    def name(self) -> str:
        """The column that the token names, without any backticks."""
        head, _, rest = self.text.partition("`")
        return head + rest[:-1].replace("``", "`") if self.kind == "column" else self.text

    @property
    def word(self) -> str:
        """The token as an operator. A word such as AND may be in any letter case."""
        return self.text.lower() if self.kind == "name" else self.text

    @property
    def content(self) -> str:
        """The text between the quotes, in which a doubled quote stands for one."""
        return self.text[1:-1].replace(self.text[0] * 2, self.text[0])

    def build_error(self, message: str, hint: str = "") -> ExpressionError:
        """Build an error that points at this token."""
        return ExpressionError(message, hint, self.start, self.stop)


def read_token(text: str, position: int) -> Token:
    """Return the first token at or after a position."""
    match = _TOKEN.match(text, position)
    assert match is not None and match.lastgroup, "every character is part of some token"
    return Token(match.lastgroup, match[match.lastgroup], *match.span(match.lastgroup))


def _iter_tokens(text: str) -> Iterator[Token]:
    token = read_token(text, 0)
    while token.kind != "end":
        yield token
        token = read_token(text, token.stop)


def list_names(text: str) -> list[str]:
    """Return the words of an expression that may name columns."""
    return [token.name for token in _iter_tokens(text) if token.kind in ("name", "column")]


def find_missing_column(text: str, missing_columns: Collection[str]) -> ExpressionError | None:
    """Return an error at the expression's first mention of a missing column, or None if it has none."""
    for token in _iter_tokens(text):
        if token.kind in ("name", "column") and token.name in missing_columns:
            return token.build_error(f"{quoted(token.name)} is not a column of the table")
    return None


def quote_column_name(column: str) -> str:
    """Spell a column's name for use in an expression: in backticks, unless it is one plain word."""
    return column if re.fullmatch(r"[^\W\d]\w*", column) else f"`{column.replace('`', '``')}`"


def quote_text(text: str) -> str:
    """Spell a text for use in an expression."""
    return '"' + text.replace('"', '""') + '"'
