"""What differs between databases.

Literals, cleaning text, reading numbers, and joining a subquery to a row.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from bayesdsl.inputs.spelling import WHOLE_DECIMAL
from bayesdsl.terms.plan import Label

_SPACES = (
    9,
    10,
    11,
    12,
    13,
    32,
    0x85,
    0xA0,
    0x1680,
    *range(0x2000, 0x200B),
    0x2028,
    0x2029,
    0x202F,
    0x205F,
    0x3000,
)
_NUMBER = r"^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?[0-9]+)?$"
_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ZONED = r":[0-9.]+ ?(z|[+-][0-9:]+)$"
# Expressions are nested in groups of this size, since databases limit both depth and arguments.
_GROUP = 50


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _nested(parts: Sequence[str], combine: Callable[[Sequence[str]], str]) -> str:
    while len(parts) > 1:
        groups = [parts[at : at + _GROUP] for at in range(0, len(parts), _GROUP)]
        parts = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def total(parts: Sequence[str]) -> str:
    return _nested(parts, lambda group: "(" + "\n    + ".join(group) + ")")


class Dialect:
    """DuckDB, and what the others share with it."""

    name = "DuckDB"
    notes: tuple[str, ...] = ()
    most_columns, most_joins, longest_name = 100_000, 500, 1 << 20
    case_sensitive_names = False
    has_regex = True
    folds_unicode = True
    # Whether its regular expressions take the longest match, where Polars takes the first.
    longest_match = False
    fence = ""
    _extremes = ("greatest", "least")
    _character = "chr"

    def number(self, value: float) -> str:
        # Without an exponent DuckDB reads a DECIMAL.
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"

    def string(self, text: str) -> str:
        pieces = re.split(r"([\x00-\x1f\x7f-\x9f])", text)
        spelled = [
            f"{self._character}({ord(p)})" if at % 2 else self._quoted(p) for at, p in enumerate(pieces) if p
        ]
        return f"({' || '.join(spelled)})" if len(spelled) > 1 else spelled[0] if spelled else "''"

    def _quoted(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def can_hold(self, text: str) -> bool:
        return True

    def label(self, label: Label) -> str:
        return self.string(label) if isinstance(label, str) else str(label).upper()

    def greatest(self, parts: Sequence[str]) -> str:
        return _nested(parts, lambda group: f"{self._extremes[0]}({', '.join(group)})")

    def least(self, parts: Sequence[str]) -> str:
        return _nested(parts, lambda group: f"{self._extremes[1]}({', '.join(group)})")

    def code_point(self, number: int) -> str:
        """One character in a regular expression."""
        return f"\\x{{{number:x}}}"

    def composed(self, text: str) -> str:
        return f"nfc_normalize({text})"

    def lower(self, text: str) -> str:
        return f"lower({text})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {self.string(pattern)})"

    def tokens(self, table: str, text: str, pattern: str) -> str:
        """A query of `id`, each match `w` of the pattern in the text of that row, and its position `n`."""
        lists = f"SELECT id, regexp_extract_all({text}, {self.string(pattern)}) AS m FROM {table}"
        return f"SELECT id, unnest(m) AS w, generate_subscripts(m, 1) AS n FROM ({lists})"

    def _is_nan(self, column: str) -> str:
        return f"typeof({column}) IN ('DOUBLE', 'FLOAT') AND CAST({column} AS TEXT) IN ('nan', '-nan')"

    def trimmed(self, column: str) -> str:
        """A cell of any type as trimmed text, '' if it is null."""
        spaces = "".join(map(self.code_point, _SPACES))
        return (
            f"regexp_replace(coalesce(CAST({column} AS TEXT), ''), "
            f"{self.string(f'^[{spaces}]+|[{spaces}]+$')}, '', 'g')"
        )

    def key(self, column: str, case_sensitive: bool) -> str:
        """The key by which a cell is compared as a level."""
        text = (
            f"regexp_replace({self.composed(self.trimmed(column))}, "
            f"{self.string(WHOLE_DECIMAL)}, {self.string(chr(92) + '1')})"
        )
        return (
            f"CASE WHEN {self._is_nan(column)} THEN '' ELSE "
            f"{text if case_sensitive else self.lower(text)} END"
        )

    def numeric_cell(self, column: str) -> str:
        return f"lower(trim(coalesce(CAST({column} AS TEXT), '')))"

    def as_number(self, cell: str) -> str:
        """The number that a `numeric_cell` holds, a date's seconds since 1970 UTC, or NULL."""
        moment = (
            f"CASE WHEN {self.matches(cell, _ZONED)} THEN "
            f"extract(epoch FROM CAST(upper({cell}) AS TIMESTAMPTZ)) "
        )
        moment += f"ELSE extract(epoch FROM CAST(upper({cell}) AS TIMESTAMP)) END"
        return (
            f"CASE WHEN {self.matches(cell, _NUMBER)} THEN CAST({cell} AS DOUBLE PRECISION) "
            f"WHEN {self.matches(cell, _DATE)} THEN CAST({moment} AS DOUBLE PRECISION) "
            f"WHEN {cell} = 'true' THEN 1 WHEN {cell} = 'false' THEN 0 END"
        )

    def failure(self, message: str, cell: str) -> str:
        """A numeric expression that stops the query with a message that ends in the cell."""
        return f"error({self.string(message)} || {cell})"

    def beside(self, steps: str, names: Sequence[str]) -> tuple[list[str], str]:
        """Expressions for the named columns of the step `result`, and the join that computes it for
        each row.
        """
        return [
            f"nb.{name}" for name in names
        ], f"CROSS JOIN LATERAL (\n{steps}\nSELECT * FROM result\n) AS nb"


class Postgres(Dialect):
    name = "PostgreSQL"
    notes = ("It needs PostgreSQL 13 or later with ICU, and a UTF-8 database.",)
    most_columns, longest_name = 1_500, 63
    case_sensitive_names = True
    longest_match = True
    fence = " OFFSET 0"

    def number(self, value: float) -> str:
        return f"{float(value)!r}::float8"

    def _quoted(self, text: str) -> str:
        # An E string means the same whatever standard_conforming_strings is.
        return "E" + super()._quoted(text.replace("\\", "\\\\")) if "\\" in text else super()._quoted(text)

    def can_hold(self, text: str) -> bool:
        return "\0" not in text

    def code_point(self, number: int) -> str:
        return f"\\u{number:04x}" if number <= 0xFFFF else f"\\U{number:08x}"

    def composed(self, text: str) -> str:
        return f"normalize({text}, NFC)"

    def lower(self, text: str) -> str:
        return f'(lower({text} COLLATE "und-x-icu") COLLATE "C")'

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} ~ {self.string(pattern)}"

    def tokens(self, table: str, text: str, pattern: str) -> str:
        matches = f"regexp_matches({text} COLLATE \"C\", {self.string(pattern)}, 'g')"
        return f"SELECT id, u.m[1] AS w, u.n FROM {table}, {matches} WITH ORDINALITY AS u(m, n)"

    def _is_nan(self, column: str) -> str:
        return (
            f"CAST({column} AS TEXT) = 'NaN' AND CAST(pg_typeof({column}) "
            "AS TEXT) IN ('double precision', 'real', 'numeric')"
        )

    def failure(self, message: str, cell: str) -> str:
        return f"CAST({self.string(message)} || {cell} AS DOUBLE PRECISION)"


class Sqlite(Dialect):
    name = "SQLite"
    notes = (
        "SQLite matches the spellings seen in training, up to ASCII case and trimming.",
        "It needs SQLite 3.38 or later, with the math functions.",
    )
    most_columns, most_joins = 1_900, 60
    has_regex = False
    folds_unicode = False
    fence = " LIMIT -1 OFFSET 0"
    _extremes = ("max", "min")
    _character = "char"

    def trimmed(self, column: str) -> str:
        return f"trim(coalesce(CAST({column} AS TEXT), ''), char({', '.join(map(str, _SPACES))}))"

    def key(self, column: str, case_sensitive: bool) -> str:
        text = self.trimmed(column)
        whole = f"CAST(CAST({text} AS INTEGER) AS TEXT)"
        zeros = f"{text} GLOB '*.*0' AND rtrim({text}, '0') = {whole} || '.'"
        return f"CASE WHEN {zeros} THEN {whole} ELSE {text if case_sensitive else self.lower(text)} END"

    def numeric_cell(self, column: str) -> str:
        # A REAL would lose digits on its way through text.
        return (
            f"CASE WHEN typeof({column}) IN ('integer', "
            f"'real') THEN {column} ELSE {super().numeric_cell(column)} END"
        )

    def as_number(self, cell: str) -> str:
        moment = f"unixepoch(upper({cell})) + strftime('%f', upper({cell})) - strftime('%S', upper({cell}))"
        return (
            f"CASE WHEN CAST({cell} AS REAL) = {cell} THEN CAST({cell} AS REAL) "
            f"WHEN {cell} GLOB '[0-9][0-9][0-9][0-9]-*' THEN {moment} "
            f"WHEN {cell} = 'true' THEN 1.0 WHEN {cell} = 'false' THEN 0.0 END"
        )

    def failure(self, message: str, cell: str) -> str:
        # SQLite can raise an error only by making one, and it quotes a bad JSON path in full.
        return f"json_extract('{{}}', {self.string(message)} || {cell})"

    def beside(self, steps: str, names: Sequence[str]) -> tuple[list[str], str]:
        # There is no LATERAL, but the argument of a table-valued function may refer to the row.
        groups = (f"json_array({', '.join(names[at : at + _GROUP])})" for at in range(0, len(names), _GROUP))
        packed = f"json_array(json_array({', '.join(groups)}))"
        values = [f"json_extract(nb.value, '$[{at // _GROUP}][{at % _GROUP}]')" for at in range(len(names))]
        return values, f"CROSS JOIN json_each((\n{steps}\nSELECT {packed} FROM result\n)) AS nb"


DIALECTS = {"duckdb": Dialect(), "postgres": Postgres(), "sqlite": Sqlite()}
