"""The header of Orange's .tab files, in which two rows under the names give each column's type and roles."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import polars as pl

from bayesdsl.errors import listed, warn
from bayesdsl.io.header import Layout, Record
from bayesdsl.io.table import Batch, ColumnRequest

_DISCRETE_TYPES, _STRING_TYPES = ("d", "discrete"), ("s", "string", "text")
_TYPES = (*_DISCRETE_TYPES, *_STRING_TYPES, "c", "continuous", "t", "time")
_LONG_ROLES = {"class", "meta", "ignore", "weight"}
_ROLES = {*_LONG_ROLES, "c", "m", "i", "w"}
_MISSING_MARKERS = ["?", "~"]
# Spaces separate the levels of a discrete column, unless a backslash escapes them.
_BETWEEN_LEVELS = re.compile(r"(?<!\\) +")


@dataclass(frozen=True)
class _Declaration:
    """What the header declares about one column: its type, which may be a list of levels, and its roles."""

    kind: str
    roles: frozenset[str]

    @property
    def levels(self) -> list[str]:
        """The declared levels, or an empty list if the type is a single word."""
        words = _BETWEEN_LEVELS.split(self.kind)
        return [word.replace("\\ ", " ") for word in words] if len(words) > 1 else []

    @property
    def is_discrete(self) -> bool:
        return self.kind in _DISCRETE_TYPES or bool(self.levels)

    @property
    def is_unused(self) -> bool:
        """Whether the roles say that the column is not a feature.

        Orange learns from no meta column, but it keeps a corpus's text in one, so that is used.
        """
        if self.roles & {"m", "meta"}:
            return self.kind not in _STRING_TYPES
        return bool(self.roles & {"i", "ignore", "w", "weight"})


@dataclass(frozen=True)
class OrangeHeader:
    """The declaration of each requested column, and the line on which the data starts."""

    columns: dict[str, _Declaration]
    first_line: int

    def apply_to(
        self, batches: Iterator[Batch], wanted: ColumnRequest, read_again: Callable[[], Iterator[Batch]]
    ) -> Iterator[Batch]:
        """Yield the batches with Orange's missing-value markers replaced by null.

        When a spec is being inferred, columns that are not features are dropped, and discrete ones become
        Enums. Finding their levels takes another pass, whose batches `read_again` returns.
        """
        unused: list[str] = []
        types: dict[str, pl.Enum] = {}
        if wanted.inferring:
            unused = [
                name
                for name, declaration in self.columns.items()
                if declaration.is_unused and name not in wanted.names
            ]
            types = self._build_enum_types(read_again())
        for batch in batches:
            if unused and batch.rows[:1] == range(1):
                warn(f"{batch.source}: left out {listed(unused)}, which its third row marks as not features")
            columns = {
                name: _replace_missing_markers(cells)
                for name, cells in batch.columns.items()
                if name not in unused
            }
            columns |= {
                name: columns[name].str.strip_chars().cast(types[name]) for name in columns if name in types
            }
            yield replace(batch, columns=columns)

    def _build_enum_types(self, batches: Iterator[Batch]) -> dict[str, pl.Enum]:
        """Return an Enum for each discrete column, with its declared levels and then any others it has."""
        seen: dict[str, set[str]] = {
            name: set() for name, declaration in self.columns.items() if declaration.is_discrete
        }
        for batch in batches:
            for name, levels in seen.items():
                levels.update(
                    _replace_missing_markers(batch.columns[name]).drop_nulls().unique().str.strip_chars()
                )
        return {
            name: pl.Enum(list(dict.fromkeys([*self.columns[name].levels, *sorted(levels)])))
            for name, levels in seen.items()
        }


def parse_orange_header(
    records: Sequence[Record], layout: Layout, *, is_tab_separated: bool
) -> OrangeHeader | None:
    """Parse the rows of types and roles under the column names. Return None if those rows are data."""
    below = [record for record in records if record.line >= layout.first_line]
    if not layout.has_header or len(below) < 2:
        return None
    declared = [
        _Declaration(kind.strip(), frozenset(word for word in _BETWEEN_LEVELS.split(roles.strip()) if word))
        for kind, roles, _ in zip_longest(below[0].cells, below[1].cells, layout.names, fillvalue="")
    ]
    roles = {role for declaration in declared for role in declaration.roles if "=" not in role}
    if roles - _ROLES or not all(
        declaration.kind in ("", *_TYPES) or declaration.levels for declaration in declared
    ):
        return None
    # Single letters and blanks could be data. They would then turn up again further down.
    named_types = {
        (index, declaration.kind) for index, declaration in enumerate(declared) if declaration.kind in _TYPES
    }
    later_cells = {(index, cell.strip()) for record in below[2:] for index, cell in enumerate(record.cells)}
    spelled_out = roles & _LONG_ROLES or any(kind in ("continuous", "discrete") for _, kind in named_types)
    if not (spelled_out or (is_tab_separated and len(layout.names) > 1 and named_types - later_cells)):
        return None
    columns = {name: declared[index] for name, index in layout.positions.items()}
    return OrangeHeader(columns, below[1].last_line + 1)


def _replace_missing_markers(cells: pl.Series) -> pl.Series:
    return cells.set(cells.str.strip_chars().is_in(_MISSING_MARKERS).fill_null(False), None)
