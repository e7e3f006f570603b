"""Parsing the expressions of derived columns. They are never run as Python code.

A recursive descent parser follows this grammar:

    expression  = conjunction ("or" conjunction)*
    conjunction = negation ("and" negation)*
    negation    = "not" negation | comparison
    comparison  = sum [("==" | "!=" | "<" | "<=" | ">" | ">=") sum | ["not"] "in" "[" constants "]"]
    sum         = product (("+" | "-") product)*
    product     = signed (("*" | "/") signed)*
    signed      = ("+" | "-") signed | operand
    operand     = number | text | column | function "(" arguments ")" | "(" expression ")"

No word is reserved: "and", "or", "not" and "in" name columns wherever no operator fits. A column is read as
numbers, unless it is compared with text or stands beside text in an `if`.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import polars as pl

from bayesdsl import limits
from bayesdsl.columns.conditions import (
    COMPARISONS,
    AmongLevels,
    AmongNumbers,
    Choice,
    Comparison,
    Connective,
    Not,
    SameValue,
    TextConstant,
)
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
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.related import AGGREGATES, Aggregate, Link
from bayesdsl.errors import did_you_mean, listed, quoted
from bayesdsl.spec.expression_tokens import ExpressionError, Token, read_token

_FUNCTIONS = (*TIME_PARTS, "length", *NUMBER_FUNCTIONS, "null_if", "if", *AGGREGATES)
_FUNCTION_SYNONYMS = {"log": "ln", "len": "length", "avg": "mean", "average": "mean", "n_unique": "distinct"}
_MARK_SYNONYMS = {"=": "==", "<>": "!=", "&": "and", "|": "or", "!": "not"}
_BACKTICK_HINT = "put a column's name in backticks if it is not one plain word"


@dataclass(frozen=True)
class Scope:
    """What an expression needs to know of its spec.

    Attributes:
        target: The target column, which it may not read.
        derived: The names of all the derived columns.
        links: How each related table is joined, by its name.
        as_of: The main table's column of moments, if the spec names one.
        case_sensitive: Whether letter case tells texts apart.
    """

    target: str = ""
    derived: Collection[str] = ()
    links: Mapping[str, Link] = field(default_factory=dict)
    as_of: str | None = None
    case_sensitive: bool = False


class ParsedExpression(NamedTuple):
    """An expression tree with its size, measured as if the derived columns that it reads were written out.

    Attributes:
        node: The root of the tree.
        parts: The number of operators, function calls and operands.
        depth: The number of levels of nesting.
        quote: Its token, if the expression is nothing but quoted text.
    """

    node: Node
    parts: int = 1
    depth: int = 1
    quote: Token | None = None


def parse_expression(
    name: str, text: str, earlier: Mapping[str, ParsedExpression], scope: Scope
) -> ParsedExpression:
    """Parse the expression `text` that defines the derived column `name`.

    `earlier` holds the derived columns that are defined above this one. An `ExpressionError` is raised if the
    text is malformed or too large, or if it reads the target or a derived column that is not in `earlier`.
    """
    if len(text) > limits.EXPRESSION_CHARACTERS:
        message = f"it is over the limit of {limits.EXPRESSION_CHARACTERS:,} characters"
        raise ExpressionError(message, "split it into several derived columns", 0, len(text))
    return _Parser(name, text, earlier, scope).parse()


class _Parser:
    """A recursive descent parser for one expression, which looks one token ahead, at `_next`."""

    def __init__(self, name: str, text: str, earlier: Mapping[str, ParsedExpression], scope: Scope) -> None:
        self._name = name
        self._text = text
        self._earlier = earlier
        self._scope = scope
        self._nesting = 0
        # Inside an aggregate, the related tables that it has read so far. Elsewhere, None.
        self._aggregated: list[str] | None = None
        self._next = read_token(text, 0)

    def parse(self) -> ParsedExpression:
        """Parse the whole text, which must hold one expression and nothing after it."""
        result = self._parse_expression()
        if self._next.kind != "end":
            raise self._build_unexpected_error("an operator")
        if result.quote is not None:
            raise result.quote.build_error("it is only quoted text", "put a column's name in backticks")
        return result

    def _peek(self, token: Token) -> Token:
        """Return the token that follows this one."""
        return read_token(self._text, token.stop)

    def _advance(self) -> Token:
        """Consume the next token and return it."""
        token, self._next = self._next, self._peek(self._next)
        return token

    def _get_text_since(self, first: Token) -> str:
        """Return the text from a token up to the next one to be consumed."""
        return self._text[first.start : self._next.start].strip()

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
        elif token.text in _MARK_SYNONYMS:
            hint = f"did you mean {_MARK_SYNONYMS[token.text]!r}?"
        elif token.text in COMPARISONS:
            hint = "join two comparisons with 'and'"
        elif token.word == "in":
            hint = "put the values in square brackets, as in x in [1, 2]"
        elif token.kind == "mark":
            hint = "the operators are + - * / == != < <= > >= in and or not"
        return token.build_error(f"{quoted(token.text)} stands where {expected} is expected", hint)

    def _combine(self, token: Token, node: Node, *operands: ParsedExpression) -> ParsedExpression:
        """Return `node` with the size that its operands give it, or raise at `token` if that is too large."""
        parts = 1 + sum(operand.parts for operand in operands)
        depth = 1 + max((operand.depth for operand in operands), default=0)
        self._check_size(token, parts, depth)
        return ParsedExpression(node, parts, depth)

    def _check_size(self, token: Token, parts: int, depth: int) -> None:
        if parts > limits.EXPRESSION_PARTS or depth > limits.EXPRESSION_DEPTH:
            limit = f"{limits.EXPRESSION_PARTS} parts or {limits.EXPRESSION_DEPTH} levels of nesting"
            raise token.build_error(f"it is over the limit of {limit}", "simplify it")

    def _nest(self, parse: Callable[[], ParsedExpression]) -> ParsedExpression:
        """Parse something while counting the nesting, so that deep input cannot overflow the stack."""
        self._nesting += 1
        self._check_size(self._next, 0, self._nesting)
        result = parse()
        self._nesting -= 1
        return result

    # Operators

    def _parse_chain(
        self,
        operators: tuple[str, ...],
        parse_operand: Callable[[], ParsedExpression],
        build: Callable[[str, Node, Node], Node],
    ) -> ParsedExpression:
        """Parse operands joined by some operators of numbers, which associate to the left."""
        left = parse_operand()
        while self._next.word in operators:
            token, right = self._advance(), parse_operand()
            node = build(token.word, _require_number(token, left), _require_number(token, right))
            left = self._combine(token, node, left, right)
        return left

    def _parse_expression(self) -> ParsedExpression:
        return self._parse_chain(("or",), self._parse_conjunction, Connective)

    def _parse_conjunction(self) -> ParsedExpression:
        return self._parse_chain(("and",), self._parse_negation, Connective)

    def _parse_negation(self) -> ParsedExpression:
        if not self._is_at_negation():
            return self._parse_comparison()
        token, operand = self._advance(), self._nest(self._parse_negation)
        return self._combine(token, Not(_require_number(token, operand)), operand)

    def _is_at_negation(self) -> bool:
        """Tell whether the next token is the operator "not", and not a column of that name."""
        if self._next.word != "not":
            return False
        following = self._peek(self._next)
        if following.word in ("and", "or", "in"):
            after = self._peek(following)
            return not (_starts_operand(after) or after.text == "[")
        return _starts_operand(following)

    def _parse_comparison(self) -> ParsedExpression:
        left = self._parse_sum()
        is_negated = self._next.word == "not" and self._peek(self._next).word == "in"
        if is_negated:
            self._advance()
        if self._next.word == "in" and (is_negated or self._peek(self._next).text == "["):
            token = self._advance()
            among = self._build_membership(token, left, self._parse_list())
            return self._combine(token, Not(among) if is_negated else among, left)
        if self._next.text not in COMPARISONS:
            return left
        token, right = self._advance(), self._parse_sum()
        return self._combine(token, self._build_comparison(token, left, right), left, right)

    def _parse_list(self) -> list[float | str]:
        """Parse numbers and quoted texts between square brackets."""
        self._expect("[")
        constants: list[float | str] = []
        while not constants or self._next.text != "]":
            sign = self._advance().text if self._next.text in ("+", "-") else ""
            if self._next.kind == "text" and not sign:
                constants.append(self._advance().content)
            elif self._next.kind == "number":
                constants.append(_parse_number(self._advance()) * (-1 if sign == "-" else 1))
            else:
                error = self._build_unexpected_error("a number or quoted text")
                raise ExpressionError(error.message, 'write a list as ["FR", "BE"]', error.start, error.stop)
            if self._next.text != "]":
                self._expect(",")
        self._advance()
        return constants

    def _build_membership(
        self, token: Token, operand: ParsedExpression, constants: list[float | str]
    ) -> Node:
        """Return the condition that an operand is one of some constants, as numbers if they all are."""
        numbers = [_parse_date(item) if isinstance(item, str) else item for item in constants]
        if None not in numbers and not operand.node.is_text:
            return AmongNumbers(operand.node, tuple(number for number in numbers if number is not None))
        levels = tuple(item if isinstance(item, str) else repr(item) for item in constants)
        if not all(level.strip() for level in levels):
            message = "an empty text is a missing value, which equals nothing"
            raise token.build_error(message, "write if(x == x, 0, 1) to find missing values")
        return AmongLevels(_require_text(token, operand), levels, self._scope.case_sensitive)

    def _build_comparison(self, token: Token, left: ParsedExpression, right: ParsedExpression) -> Node:
        """Return a comparison of numbers, of a date with a quoted one, or of texts for equality."""
        if token.text not in ("==", "!="):
            return Comparison(token.text, _require_ordered(token, left), _require_ordered(token, right))
        if left.quote is not None:
            left, right = right, left
        one, other = left.node.to_text(), right.node.to_text()
        if right.quote is not None:
            equal = self._build_membership(token, left, [right.quote.content])
        elif one and other:
            equal = SameValue(one, other, self._scope.case_sensitive)
        else:
            return Comparison(token.text, _require_number(token, left), _require_number(token, right))
        return equal if token.text == "==" else Not(equal)

    def _parse_sum(self) -> ParsedExpression:
        return self._parse_chain(("+", "-"), self._parse_product, Arithmetic)

    def _parse_product(self) -> ParsedExpression:
        return self._parse_chain(("*", "/"), lambda: self._nest(self._parse_operand), Arithmetic)

    # Operands

    def _parse_operand(self) -> ParsedExpression:
        """Parse a constant, a column, a call or an expression in parentheses, with any signs before it."""
        if not _starts_operand(self._next) and self._next.text not in ("+", "-"):
            raise self._build_unexpected_error("a number, a column or a function")
        token = self._advance()
        if token.text == "(":
            inner = self._parse_expression()
            self._expect(")")
            return inner
        if token.text in ("+", "-"):
            inner = self._nest(self._parse_operand)
            negative = Arithmetic("-", Constant(0.0), _require_number(token, inner))
            return inner if token.text == "+" else self._combine(token, negative, inner)
        if token.kind == "number":
            return ParsedExpression(Constant(_parse_number(token)))
        if token.kind == "text":
            return ParsedExpression(TextConstant(token.content), quote=token)
        if token.kind == "name" and self._next.text == "(":
            return self._parse_call(token)
        if self._aggregated is None and (earlier := self._earlier.get(token.name)) is not None:
            return earlier._replace(node=DerivedColumn(token.name, earlier.node))
        return ParsedExpression(Column(self._check_table_column(token)))

    def _check_table_column(self, token: Token) -> str:
        """Return the column of the table that a token names, or raise if the expression may not read it."""
        if self._aggregated is not None:
            return self._check_related_column(token, self._aggregated)
        if token.name == self._name:
            raise token.build_error(
                f"it reads {quoted(token.name)}, its own name", "give the new column another name"
            )
        if token.name in self._scope.derived:
            message = f"it reads {quoted(token.name)}, which is derived later, so it may form a cycle"
            raise token.build_error(message, "a derived column reads only those above it")
        if token.name == self._scope.target:
            raise token.build_error(
                f"it reads the target {quoted(token.name)}", "that is unknown when predicting"
            )
        return token.name

    def _check_related_column(self, token: Token, tables: list[str]) -> str:
        """Return the related table's own name for a column in an aggregate, and add the table to `tables`."""
        table, _, column = token.name.partition(".")
        if table not in self._scope.links or not column:
            example = f"{(tables or [*self._scope.links])[0]}.{column or table}"
            hint = "" if table in self._scope.links else did_you_mean(table, self._scope.links)
            raise token.build_error(
                f"{quoted(token.name)} is not a column of a related table",
                hint or f"an aggregate reads only those, written as {quoted(example)}",
            )
        if tables and table != tables[0]:
            message = f"one aggregate reads both {quoted(tables[0])} and {quoted(table)}"
            raise token.build_error(message, "write an aggregate for each")
        tables.append(table)
        return column

    # Functions

    def _parse_call(self, token: Token) -> ParsedExpression:
        """Parse a function call whose name, `token`, has already been consumed."""
        function = token.word
        if function not in _FUNCTIONS:
            suggestion = did_you_mean(_FUNCTION_SYNONYMS.get(function, function), _FUNCTIONS)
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
        elif function == "if":
            result = self._parse_choice(token)
        elif function in AGGREGATES:
            result = self._parse_aggregate(token)
        else:
            result = self._parse_numeric_arguments(token, function)
        if self._next.text == ",":
            raise self._next.build_error(f"{function}() has too many arguments")
        self._expect(")")
        return result

    def _parse_numeric_arguments(self, token: Token, function: str) -> ParsedExpression:
        """Parse the arguments of a function of numbers, and return the call. `token` is its name."""
        argument = self._parse_expression()
        number = _require_number(token, argument)
        if function == "null_if":
            self._expect(",")
            marker = self._parse_expression()
            return self._combine(
                token, _mask_marker(number, _require_number(token, marker)), argument, marker
            )
        node = (
            Arithmetic("/", number, Constant(SECONDS_PER_DAY))
            if function == "days"
            else UnaryFunction(function, number)
        )
        return self._combine(token, node, argument)

    def _parse_choice(self, token: Token) -> ParsedExpression:
        """Parse the arguments of `if`, whose name is `token`."""
        condition = self._parse_expression()
        self._expect(",")
        then = self._parse_expression()
        self._expect(",")
        otherwise = self._parse_expression()
        require = _require_text if then.node.is_text or otherwise.node.is_text else _require_number
        node = Choice(_require_number(token, condition), require(token, then), require(token, otherwise))
        return self._combine(token, node, condition, then, otherwise)

    def _parse_aggregate(self, token: Token) -> ParsedExpression:
        """Parse the arguments of an aggregate, whose name is `token`."""
        function, links = token.word, self._scope.links
        if not links:
            message = f"{function}() sums up the rows of a related table, but the spec has none"
            raise token.build_error(message, "declare it under 'related'")
        if self._aggregated is not None:
            raise token.build_error("one aggregate stands inside another", "aggregate only columns")
        self._aggregated, first, value = [], self._next, None
        if first.kind in ("name", "column") and first.name in links and self._peek(first).text in ",)":
            self._aggregated.append(self._advance().name)
        else:
            value = self._parse_expression()
        value_text = self._get_text_since(first) if value else ""
        days, where, where_text = self._parse_aggregate_options(token)
        tables, self._aggregated = self._aggregated, None
        if not tables:
            raise first.build_error(f"{function}() names no related table", f"they are {listed(list(links))}")
        link = links[table := tables[0]]
        if value is None and function not in ("count", "days_since"):
            raise first.build_error(f"{function}() needs a column", f"write {function}({table}.COLUMN)")
        if value is not None and function == "days_since":
            raise first.build_error("days_since() takes a table", f"write days_since({table})")
        if link.time is None and (days is not None or function in ("last", "days_since")):
            raise token.build_error(f"{quoted(table)} has no times", "give it a 'time' under 'related'")
        node = value.node if value else None
        if value and function in ("count", "distinct"):
            node = value.node.to_text() or node
        elif value and function != "last":
            node = _require_number(token, value)
        aggregate = Aggregate(
            self._text[token.start : self._next.stop],
            function,
            table,
            node,
            where and _require_number(token, where),
            days,
            (*link.keys, *filter(None, [link.time and self._scope.as_of])),
            value_text,
            where_text,
        )
        return self._combine(token, aggregate, *filter(None, (value, where)))

    def _parse_aggregate_options(self, token: Token) -> tuple[float | None, ParsedExpression | None, str]:
        """Parse any `days=` and `where=`. Return the days, the condition and the condition's text."""
        days, where, where_text = None, None, ""
        while self._next.text == ",":
            self._advance()
            option = self._advance()
            if option.word not in ("days", "where") or self._next.text != "=":
                hint = did_you_mean(option.text, ["days", "where"]) if self._next.text == "=" else ""
                message = f"{token.word}() takes only days=N and where=CONDITION after its first argument"
                raise option.build_error(message, hint)
            if (days if option.word == "days" else where) is not None:
                raise option.build_error(f"{quoted(option.word)} is given twice", "remove one")
            self._advance()
            first = self._next
            if option.word == "where":
                where, where_text = self._parse_expression(), self._get_text_since(first)
            elif first.kind != "number" or not (days := _parse_number(self._advance())):
                raise first.build_error("'days' must be a number above 0")
        return days, where, where_text

    def _parse_column_argument(self, function: str, contents: str) -> str:
        """Parse an argument that must be a bare column of the table, and return the column's name.

        `contents` says what the column must hold, for the error message.
        """
        token = self._next
        names_column = token.kind in ("name", "column") and token.name not in self._earlier
        if names_column and self._peek(token).text not in ("(", "+", "-", "*", "/"):
            return self._check_table_column(self._advance())
        # Anything else is parsed only to find its end, so that the error can quote it.
        kind = "computed text" if self._parse_sum().node.is_text else "a number"
        argument = quoted(self._get_text_since(token))
        message = f"{function}() takes a table's column of {contents}, but {argument} is {kind}"
        raise ExpressionError(message, "", token.start, self._next.start)

    def _parse_time_zone(self) -> str:
        """Parse a comma and a quoted time zone, and return the zone's name."""
        self._advance()
        token = self._advance()
        if token.kind == "text" and _is_time_zone(token.content):
            return token.content
        raise token.build_error(
            f"{quoted(token.text)} is not a time zone", 'write one in quotes, as "Europe/Paris"'
        )


def _starts_operand(token: Token) -> bool:
    """Tell whether a token can only be the start of an operand. A sign may also be an operator."""
    return token.kind in ("number", "name", "column", "text") or token.text == "("


def _require_number(token: Token, operand: ParsedExpression) -> Node:
    """Return an operand of the operator or function `token`, or raise if it is text."""
    if operand.node.is_text:
        hint = "text is compared only by ==, != and in; put a column's name in backticks"
        message = f"{quoted(token.text)} needs numbers, but is given text"
        raise (operand.quote or token).build_error(message, hint)
    return operand.node


def _mask_marker(operand: Node, marker: Node) -> Node:
    """Return `null_if(operand, marker)`. A literal marker also matches what a 32-bit float makes of it."""
    match marker:
        case Constant(number):
            numbers = find_numeric_markers((repr(number),))
        case Arithmetic("-", Constant(0.0), Constant(number)):
            numbers = find_numeric_markers((repr(-number),))
        case _:
            return NullIf(operand, marker)
    return reduce(NullIf, map(Constant, numbers), operand)


def _require_text(token: Token, operand: ParsedExpression) -> Node:
    """Return an operand of the operator or function `token` as text, or raise if it is a number."""
    if (text := operand.node.to_text()) is None:
        message = f"{quoted(token.text)} is given both text and a number"
        raise token.build_error(message, "put all of them in quotes, or none")
    return text


def _require_ordered(token: Token, operand: ParsedExpression) -> Node:
    """Return a side of a comparison of order, in which a quoted date is a number of seconds."""
    if operand.quote is None:
        return _require_number(token, operand)
    if (seconds := _parse_date(operand.quote.content)) is None:
        message = (
            f"{quoted(token.text)} compares numbers and dates, but {quoted(operand.quote.content)} is neither"
        )
        raise token.build_error(message, 'write a number without quotes, and a date as "2024-12-31"')
    return Constant(seconds)


def _parse_number(token: Token) -> float:
    if float(token.text) > limits.NUMBER:
        raise token.build_error(f"{quoted(token.text)} is beyond {limits.NUMBER:g}")
    return float(token.text)


def _parse_date(text: str) -> float | None:
    """Return the seconds since 1970 of an ISO date or timestamp, in UTC by default, or else None."""
    try:
        moment = dt.datetime.fromisoformat(text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp() if moment else None


def _is_time_zone(name: str) -> bool:
    """Tell whether Polars knows this time zone by name. A bare offset such as "+01:00" does not count."""
    try:
        pl.Series([0]).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(name)
    except (pl.exceptions.PolarsError, UnicodeError):
        return False
    # SQL engines disagree on the sign of a bare offset.
    return bool(re.fullmatch(r"[A-Za-z][\w/+-]*", name, re.ASCII))
