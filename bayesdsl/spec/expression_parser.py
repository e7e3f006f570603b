"""The text of a derived column to its expression. It is parsed here, and never run as code.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | number | column | function "(" arguments ")" | "(" sum ")"
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import polars as pl

from bayesdsl import limits
from bayesdsl.columns.expressions import (
    DAY,
    OF_A_NUMBER,
    TIME_PARTS,
    Applied,
    Arithmetic,
    Column,
    Constant,
    Derived,
    Length,
    Node,
    NullIf,
    TimePart,
)
from bayesdsl.errors import did_you_mean, quoted

FUNCTIONS = (*TIME_PARTS, "length", *OF_A_NUMBER, "null_if")

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*)*)
    |(?P<column>`(?:[^`]|``)+`)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<mark>\*\*|\S)
    |(?P<end>\Z))""",
    re.VERBOSE,
)
_BACKTICKS = "put a column's name in backticks if it is not one plain word"


def as_operand(column: str) -> str:
    """A column's name as an expression must spell it."""
    return column if re.fullmatch(r"[^\W\d]\w*", column) else f"`{column.replace('`', '``')}`"


class ExpressionError(Exception):
    """A fault in the characters of an expression from `start` to before `stop`."""

    def __init__(self, message: str, hint: str, start: int, stop: int) -> None:
        self.message, self.hint, self.start, self.stop = message, hint, start, stop


class Parsed(NamedTuple):
    """An expression with its number of parts and its depth, the earlier columns being written out."""

    node: Node
    parts: int = 1
    depth: int = 1


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    stop: int

    @property
    def name(self) -> str:
        return self.text[1:-1].replace("``", "`") if self.kind == "column" else self.text

    def fault(self, message: str, hint: str = "") -> ExpressionError:
        return ExpressionError(message, hint, self.start, self.stop)


def parsed(
    name: str, text: str, earlier: Mapping[str, Parsed], derived: Collection[str], target: str
) -> Parsed:
    """The derived column `name`. Of all the `derived` ones, it may read the `earlier`."""
    if len(text) > limits.EXPRESSION_CHARACTERS:
        limit = f"it is over the limit of {limits.EXPRESSION_CHARACTERS:,} characters"
        raise ExpressionError(limit, "split it into several derived columns", 0, len(text))
    return _Parser(name, text, earlier, derived, target).whole()


def derivations(derived: Mapping[str, str], target: str) -> dict[str, Node]:
    """The expressions of a valid spec."""
    done: dict[str, Parsed] = {}
    for name, text in derived.items():
        done[name] = parsed(name, text, done, derived, target)
    return {name: own.node for name, own in done.items()}


def unknown_name(text: str, columns: Collection[str]) -> ExpressionError | None:
    """Where an expression first reads one of these columns, which a table does not have."""
    for found in _TOKEN.finditer(text):
        if (token := _token(found)).kind in ("name", "column") and token.name in columns:
            return token.fault(f"{quoted(token.name)} is not a column of the table")
    return None


def _token(found: re.Match[str] | None) -> _Token:
    assert found is not None and found.lastgroup, "every character is part of some token"
    return _Token(found.lastgroup, found[found.lastgroup], *found.span(found.lastgroup))


class _Parser:
    def __init__(
        self, name: str, text: str, earlier: Mapping[str, Parsed], derived: Collection[str], target: str
    ) -> None:
        self._name, self._text, self._earlier, self._derived, self._target = (
            name,
            text,
            earlier,
            derived,
            target,
        )
        self._open = 0
        self._next = self._token_at(0)

    def whole(self) -> Parsed:
        result = self._sum()
        if self._next.kind != "end":
            raise self._unexpected("an operator")
        return result

    def _token_at(self, position: int) -> _Token:
        return _token(_TOKEN.match(self._text, position))

    def _take(self) -> _Token:
        token, self._next = self._next, self._token_at(self._next.stop)
        return token

    def _expect(self, mark: str) -> None:
        if self._next.text != mark:
            raise self._unexpected(repr(mark))
        self._take()

    def _unexpected(self, expected: str) -> ExpressionError:
        token = self._next
        if token.kind == "end":
            return token.fault(f"it ends where {expected} is expected")
        hint = _BACKTICKS
        if token.text in ("`", '"', "'"):
            hint = "close the quote"
        elif token.kind == "text":
            hint = "quotes are for a time zone; put a column's name in backticks"
        elif token.kind == "mark":
            hint = "the operators are + - * /"
        return token.fault(f"{quoted(token.text)} stands where {expected} is expected", hint)

    def _joined(self, token: _Token, node: Node, *operands: Parsed) -> Parsed:
        result = Parsed(node, 1 + sum(own.parts for own in operands), 1 + max(own.depth for own in operands))
        self._refuse_oversized(token, result.parts, result.depth)
        return result

    def _refuse_oversized(self, token: _Token, parts: int, depth: int) -> None:
        if parts > limits.EXPRESSION_PARTS or depth > limits.EXPRESSION_DEPTH:
            limit = f"{limits.EXPRESSION_PARTS} parts or {limits.EXPRESSION_DEPTH} levels of nesting"
            raise token.fault(f"it is over the limit of {limit}", "simplify it")

    def _chain(self, symbols: tuple[str, str], operand: Callable[[], Parsed]) -> Parsed:
        left = operand()
        while self._next.text in symbols:
            token, right = self._take(), operand()
            left = self._joined(token, Arithmetic(token.text, left.node, right.node), left, right)
        return left

    def _sum(self) -> Parsed:
        return self._chain(("+", "-"), self._product)

    def _product(self) -> Parsed:
        return self._chain(("*", "/"), self._signed)

    def _signed(self) -> Parsed:
        self._open += 1
        self._refuse_oversized(self._next, 0, self._open)
        result = self._operand()
        self._open -= 1
        return result

    def _operand(self) -> Parsed:
        if self._next.kind not in ("number", "name", "column") and self._next.text not in ("(", "+", "-"):
            raise self._unexpected("a number, a column or a function")
        token = self._take()
        if token.text == "(":
            inner = self._sum()
            self._expect(")")
            return inner
        if token.text == "+":
            return self._signed()
        if token.text == "-":
            inner = self._signed()
            return self._joined(token, Arithmetic("-", Constant(0.0), inner.node), inner)
        if token.kind == "number":
            if float(token.text) > limits.NUMBER:
                raise token.fault(f"{quoted(token.text)} is beyond {limits.NUMBER:g}")
            return Parsed(Constant(float(token.text)))
        if token.kind == "name" and self._next.text == "(":
            return self._call(token)
        if (earlier := self._earlier.get(token.name)) is not None:
            return earlier._replace(node=Derived(token.name, earlier.node))
        return Parsed(Column(self._table_column(token)))

    def _table_column(self, token: _Token) -> str:
        if token.name == self._name:
            raise token.fault(
                f"it reads {quoted(token.name)}, its own name", "give the new column another name"
            )
        if token.name in self._derived:
            message = f"it reads {quoted(token.name)}, which is derived later, so it may form a cycle"
            raise token.fault(message, "a derived column reads only those above it")
        if token.name == self._target:
            raise token.fault(f"it reads the target {quoted(token.name)}", "that is unknown when predicting")
        return token.name

    def _call(self, token: _Token) -> Parsed:
        function = token.text.lower()
        if function not in FUNCTIONS:
            near = did_you_mean({"log": "ln", "len": "length"}.get(function, function), FUNCTIONS)
            hint = near or f"the functions are {', '.join(FUNCTIONS)}"
            raise token.fault(f"unknown function {quoted(token.text)}", hint)
        self._take()
        if function == "length":
            result = Parsed(Length(self._column_argument(function, "text")))
        elif function in TIME_PARTS:
            column = self._column_argument(function, "dates or times")
            result = Parsed(TimePart(column, function, self._zone() if self._next.text == "," else None))
        else:
            result = self._of_numbers(token, function)
        if self._next.text == ",":
            raise self._next.fault(f"{function}() has too many arguments")
        self._expect(")")
        return result

    def _of_numbers(self, token: _Token, function: str) -> Parsed:
        x = self._sum()
        if function == "null_if":
            self._expect(",")
            marker = self._sum()
            return self._joined(token, NullIf(x.node, marker.node), x, marker)
        node = Arithmetic("/", x.node, Constant(DAY)) if function == "days" else Applied(function, x.node)
        return self._joined(token, node, x)

    def _column_argument(self, function: str, holding: str) -> str:
        token = self._next
        named = token.kind in ("name", "column") and token.name not in self._earlier
        if named and self._token_at(token.stop).text not in ("(", "+", "-", "*", "/"):
            return self._table_column(self._take())
        self._sum()
        number = quoted(self._text[token.start : self._next.start].strip())
        message = f"{function}() takes a table's column of {holding}, but {number} is a number"
        raise ExpressionError(message, "", token.start, self._next.start)

    def _zone(self) -> str:
        self._take()
        token = self._take()
        if token.kind == "text" and _is_zone(token.text[1:-1]):
            return token.text[1:-1]
        raise token.fault(
            f"{quoted(token.text)} is not a time zone", 'write one in quotes, as "Europe/Paris"'
        )


def _is_zone(name: str) -> bool:
    try:
        pl.Series([0]).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(name)
    except (pl.exceptions.PolarsError, UnicodeError):
        return False
    # SQL engines disagree on the sign of a bare offset.
    return bool(re.fullmatch(r"[A-Za-z][\w/+-]*", name, re.ASCII))
