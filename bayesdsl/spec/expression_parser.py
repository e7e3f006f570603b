"""Parsing the expressions of derived columns. They are never run as Python code.

A recursive descent parser follows this grammar:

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
    NUMBER_FUNCTIONS,
    SECONDS_PER_DAY,
    TIME_PARTS,
    Arithmetic,
    Column,
    Constant,
    DerivedColumn,
    Length,
    Node,
    NullIf,
    TimePart,
    UnaryFunction,
)
from bayesdsl.errors import did_you_mean, quoted

_FUNCTIONS = (*TIME_PARTS, "length", *NUMBER_FUNCTIONS, "null_if")
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*)*)
    |(?P<column>`(?:[^`]|``)+`)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<mark>\*\*|\S)
    |(?P<end>\Z))""",
    re.VERBOSE,
)
_BACKTICK_HINT = "put a column's name in backticks if it is not one plain word"


class ExpressionError(Exception):
    """An error in an expression's text, about the characters `text[start:stop]`."""

    def __init__(self, message: str, hint: str, start: int, stop: int) -> None:
        self.message, self.hint, self.start, self.stop = message, hint, start, stop


class ParsedExpression(NamedTuple):
    """An expression tree with its size, measured as if the derived columns that it reads were written out.

    Attributes:
        node: The root of the tree.
        parts: The number of operators, function calls and operands.
        depth: The number of levels of nesting.
    """

    node: Node
    parts: int = 1
    depth: int = 1


def parse_expression(
    name: str, text: str, earlier: Mapping[str, ParsedExpression], derived_names: Collection[str], target: str
) -> ParsedExpression:
    """Parse the expression `text` that defines the derived column `name`.

    `derived_names` names all of the spec's derived columns, and `earlier` holds those defined above this one.
    An `ExpressionError` is raised if the text is malformed or too large, or if it reads the target or a
    derived column that is not in `earlier`.
    """
    if len(text) > limits.EXPRESSION_CHARACTERS:
        message = f"it is over the limit of {limits.EXPRESSION_CHARACTERS:,} characters"
        raise ExpressionError(message, "split it into several derived columns", 0, len(text))
    return _Parser(name, text, earlier, derived_names, target).parse()


def parse_derived_columns(derived: Mapping[str, str], target: str) -> dict[str, Node]:
    """Parse the `derived` section of a valid spec, and return the expression tree of each column."""
    expressions: dict[str, ParsedExpression] = {}
    for name, text in derived.items():
        expressions[name] = parse_expression(name, text, expressions, derived, target)
    return {name: expression.node for name, expression in expressions.items()}


def find_missing_column(text: str, missing_columns: Collection[str]) -> ExpressionError | None:
    """Return an error at the expression's first mention of a missing column, or None if it has none."""
    for match in _TOKEN.finditer(text):
        if (token := _build_token(match)).kind in ("name", "column") and token.name in missing_columns:
            return token.build_error(f"{quoted(token.name)} is not a column of the table")
    return None


def quote_column_name(column: str) -> str:
    """Spell a column's name for use in an expression: in backticks, unless it is one plain word."""
    return column if re.fullmatch(r"[^\W\d]\w*", column) else f"`{column.replace('`', '``')}`"


class _Token(NamedTuple):
    """The characters `start:stop` of an expression. `kind` is the group of `_TOKEN` that matched them."""

    kind: str
    text: str
    start: int
    stop: int

    @property
    def name(self) -> str:
        """The column that the token names, without any backticks."""
        return self.text[1:-1].replace("``", "`") if self.kind == "column" else self.text

    def build_error(self, message: str, hint: str = "") -> ExpressionError:
        """Build an error that points at this token."""
        return ExpressionError(message, hint, self.start, self.stop)


def _build_token(match: re.Match[str] | None) -> _Token:
    assert match is not None and match.lastgroup, "every character is part of some token"
    return _Token(match.lastgroup, match[match.lastgroup], *match.span(match.lastgroup))


class _Parser:
    """A recursive descent parser for one expression, which looks one token ahead, at `_next`."""

    def __init__(
        self,
        name: str,
        text: str,
        earlier: Mapping[str, ParsedExpression],
        derived_names: Collection[str],
        target: str,
    ) -> None:
        self._name = name
        self._text = text
        self._earlier = earlier
        self._derived_names = derived_names
        self._target = target
        self._nesting = 0
        self._next = self._read_token(0)

    def parse(self) -> ParsedExpression:
        """Parse the whole text, which must hold one expression and nothing after it."""
        result = self._parse_sum()
        if self._next.kind != "end":
            raise self._build_unexpected_error("an operator")
        return result

    def _read_token(self, position: int) -> _Token:
        return _build_token(_TOKEN.match(self._text, position))

    def _advance(self) -> _Token:
        """Consume the next token and return it."""
        token, self._next = self._next, self._read_token(self._next.stop)
        return token

    def _expect(self, mark: str) -> None:
        """Consume the next token, which must be the punctuation `mark`."""
        if self._next.text != mark:
            raise self._build_unexpected_error(repr(mark))
        self._advance()

    def _build_unexpected_error(self, expected: str) -> ExpressionError:
        """Build the error for a next token that is not what `expected` describes."""
        token = self._next
        if token.kind == "end":
            return token.build_error(f"it ends where {expected} is expected")
        hint = _BACKTICK_HINT
        if token.text in ("`", '"', "'"):
            hint = "close the quote"
        elif token.kind == "text":
            hint = "quotes are for a time zone; put a column's name in backticks"
        elif token.kind == "mark":
            hint = "the operators are + - * /"
        return token.build_error(f"{quoted(token.text)} stands where {expected} is expected", hint)

    def _combine(self, token: _Token, node: Node, *operands: ParsedExpression) -> ParsedExpression:
        """Return `node` with the size that its operands give it, or raise at `token` if that is too large."""
        parts = 1 + sum(operand.parts for operand in operands)
        depth = 1 + max(operand.depth for operand in operands)
        self._check_size(token, parts, depth)
        return ParsedExpression(node, parts, depth)

    def _check_size(self, token: _Token, parts: int, depth: int) -> None:
        if parts > limits.EXPRESSION_PARTS or depth > limits.EXPRESSION_DEPTH:
            limit = f"{limits.EXPRESSION_PARTS} parts or {limits.EXPRESSION_DEPTH} levels of nesting"
            raise token.build_error(f"it is over the limit of {limit}", "simplify it")

    def _parse_chain(
        self, operators: tuple[str, str], parse_operand: Callable[[], ParsedExpression]
    ) -> ParsedExpression:
        """Parse operands joined by either of two operators, which associate to the left."""
        left = parse_operand()
        while self._next.text in operators:
            token, right = self._advance(), parse_operand()
            left = self._combine(token, Arithmetic(token.text, left.node, right.node), left, right)
        return left

    def _parse_sum(self) -> ParsedExpression:
        return self._parse_chain(("+", "-"), self._parse_product)

    def _parse_product(self) -> ParsedExpression:
        return self._parse_chain(("*", "/"), self._parse_signed)

    def _parse_signed(self) -> ParsedExpression:
        """Parse an operand while counting the nesting, so that deep input cannot overflow the stack."""
        self._nesting += 1
        self._check_size(self._next, 0, self._nesting)
        result = self._parse_operand()
        self._nesting -= 1
        return result

    def _parse_operand(self) -> ParsedExpression:
        """Parse a number, a column, a function call, a sum in parentheses, or any of these with a sign."""
        if self._next.kind not in ("number", "name", "column") and self._next.text not in ("(", "+", "-"):
            raise self._build_unexpected_error("a number, a column or a function")
        token = self._advance()
        if token.text == "(":
            inner = self._parse_sum()
            self._expect(")")
            return inner
        if token.text == "+":
            return self._parse_signed()
        if token.text == "-":
            inner = self._parse_signed()
            return self._combine(token, Arithmetic("-", Constant(0.0), inner.node), inner)
        if token.kind == "number":
            if float(token.text) > limits.NUMBER:
                raise token.build_error(f"{quoted(token.text)} is beyond {limits.NUMBER:g}")
            return ParsedExpression(Constant(float(token.text)))
        if token.kind == "name" and self._next.text == "(":
            return self._parse_call(token)
        if (earlier := self._earlier.get(token.name)) is not None:
            return earlier._replace(node=DerivedColumn(token.name, earlier.node))
        return ParsedExpression(Column(self._check_table_column(token)))

    def _check_table_column(self, token: _Token) -> str:
        """Return the column of the table that a token names, or raise if the expression may not read it."""
        if token.name == self._name:
            raise token.build_error(
                f"it reads {quoted(token.name)}, its own name", "give the new column another name"
            )
        if token.name in self._derived_names:
            message = f"it reads {quoted(token.name)}, which is derived later, so it may form a cycle"
            raise token.build_error(message, "a derived column reads only those above it")
        if token.name == self._target:
            raise token.build_error(
                f"it reads the target {quoted(token.name)}", "that is unknown when predicting"
            )
        return token.name

    def _parse_call(self, token: _Token) -> ParsedExpression:
        """Parse a function call whose name, `token`, has already been consumed."""
        function = token.text.lower()
        if function not in _FUNCTIONS:
            suggestion = did_you_mean({"log": "ln", "len": "length"}.get(function, function), _FUNCTIONS)
            hint = suggestion or f"the functions are {', '.join(_FUNCTIONS)}"
            raise token.build_error(f"unknown function {quoted(token.text)}", hint)
        self._advance()
        if function == "length":
            result = ParsedExpression(Length(self._parse_column_argument(function, "text")))
        elif function in TIME_PARTS:
            column = self._parse_column_argument(function, "dates or times")
            result = ParsedExpression(
                TimePart(column, function, self._parse_time_zone() if self._next.text == "," else None)
            )
        else:
            result = self._parse_numeric_arguments(token, function)
        if self._next.text == ",":
            raise self._next.build_error(f"{function}() has too many arguments")
        self._expect(")")
        return result

    def _parse_numeric_arguments(self, token: _Token, function: str) -> ParsedExpression:
        """Parse the arguments of a function of numbers, and return the call. `token` is its name."""
        argument = self._parse_sum()
        if function == "null_if":
            self._expect(",")
            marker = self._parse_sum()
            return self._combine(token, NullIf(argument.node, marker.node), argument, marker)
        node = (
            Arithmetic("/", argument.node, Constant(SECONDS_PER_DAY))
            if function == "days"
            else UnaryFunction(function, argument.node)
        )
        return self._combine(token, node, argument)

    def _parse_column_argument(self, function: str, contents: str) -> str:
        """Parse an argument that must be a bare column of the table, and return the column's name.

        `contents` says what the column must hold, for the error message.
        """
        token = self._next
        names_column = token.kind in ("name", "column") and token.name not in self._earlier
        if names_column and self._read_token(token.stop).text not in ("(", "+", "-", "*", "/"):
            return self._check_table_column(self._advance())
        # Anything else is a number. It is parsed only to find its end, so that the error can quote it.
        self._parse_sum()
        argument = quoted(self._text[token.start : self._next.start].strip())
        message = f"{function}() takes a table's column of {contents}, but {argument} is a number"
        raise ExpressionError(message, "", token.start, self._next.start)

    def _parse_time_zone(self) -> str:
        """Parse a comma and a quoted time zone, and return the zone's name."""
        self._advance()
        token = self._advance()
        if token.kind == "text" and _is_time_zone(token.text[1:-1]):
            return token.text[1:-1]
        raise token.build_error(
            f"{quoted(token.text)} is not a time zone", 'write one in quotes, as "Europe/Paris"'
        )


def _is_time_zone(name: str) -> bool:
    """Tell whether Polars knows this time zone by name. A bare offset such as "+01:00" does not count."""
    try:
        pl.Series([0]).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(name)
    except (pl.exceptions.PolarsError, UnicodeError):
        return False
    # SQL engines disagree on the sign of a bare offset.
    return bool(re.fullmatch(r"[A-Za-z][\w/+-]*", name, re.ASCII))
