"""Orange's .tab: under the names, a row of types and a row of roles."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import polars as pl

from bayesdsl.errors import listed, warn
from bayesdsl.tables.batch import Batch, Wanted
from bayesdsl.tables.layout import Layout, Record

_DISCRETE, _STRING = ("d", "discrete"), ("s", "string", "text")
_TYPES = (*_DISCRETE, *_STRING, "c", "continuous", "t", "time")
_LONG_ROLES = {"class", "meta", "ignore", "weight"}
_ROLES = {*_LONG_ROLES, "c", "m", "i", "w"}
_MARKERS = ["?", "~"]
# A space parts the levels of a discrete column, unless a backslash is before it.
_BETWEEN_LEVELS = re.compile(r"(?<!\\) +")


@dataclass(frozen=True)
class Declared:
    """A column's type, which may be a list of its levels, and its roles."""

    kind: str
    roles: frozenset[str]

    @property
    def levels(self) -> list[str]:
        words = _BETWEEN_LEVELS.split(self.kind)
        return [word.replace("\\ ", " ") for word in words] if len(words) > 1 else []

    @property
    def discrete(self) -> bool:
        return self.kind in _DISCRETE or bool(self.levels)

    @property
    def unused(self) -> bool:
        """Orange learns from no meta column, but keeps a corpus's text in one."""
        if self.roles & {"m", "meta"}:
            return self.kind not in _STRING
        return bool(self.roles & {"i", "ignore", "w", "weight"})


@dataclass(frozen=True)
class OrangeHeader:
    columns: dict[str, Declared]
    first_line: int

    def applied(
        self, batches: Iterator[Batch], wanted: Wanted, again: Callable[[], Iterator[Batch]]
    ) -> Iterator[Batch]:
        """Batches with Orange's markers made null. A first spec also gets the types and the roles."""
        unused: list[str] = []
        types: dict[str, pl.Enum] = {}
        if wanted.inferring:
            unused = [name for name, own in self.columns.items() if own.unused and name not in wanted.names]
            types = self._enums(again())
        for batch in batches:
            if unused and batch.rows[:1] == range(1):
                warn(f"{batch.source}: left out {listed(unused)}, which its third row marks as not features")
            columns = {name: _unmarked(cells) for name, cells in batch.columns.items() if name not in unused}
            columns |= {n: columns[n].str.strip_chars().cast(types[n]) for n in columns if n in types}
            yield replace(batch, columns=columns)

    def _enums(self, batches: Iterator[Batch]) -> dict[str, pl.Enum]:
        """The declared levels of each discrete column, and then any others that it has."""
        seen: dict[str, set[str]] = {name: set() for name, own in self.columns.items() if own.discrete}
        for batch in batches:
            for name, levels in seen.items():
                levels.update(_unmarked(batch.columns[name]).drop_nulls().unique().str.strip_chars())
        return {
            name: pl.Enum(list(dict.fromkeys([*self.columns[name].levels, *sorted(levels)])))
            for name, levels in seen.items()
        }


def orange_header(records: Sequence[Record], layout: Layout, *, tabbed: bool) -> OrangeHeader | None:
    """What the two rows under the names declare, or None if they are data."""
    below = [record for record in records if record.line >= layout.first_line]
    if not layout.headed or len(below) < 2:
        return None
    declared = [
        Declared(kind.strip(), frozenset(word for word in _BETWEEN_LEVELS.split(roles.strip()) if word))
        for kind, roles, _ in zip_longest(below[0].cells, below[1].cells, layout.names, fillvalue="")
    ]
    roles = {role for own in declared for role in own.roles if "=" not in role}
    if roles - _ROLES or not all(own.kind in ("", *_TYPES) or own.levels for own in declared):
        return None
    # Single letters and blanks could be data. They would then turn up again further down.
    named = {(at, own.kind) for at, own in enumerate(declared) if own.kind in _TYPES}
    later = {(at, cell.strip()) for record in below[2:] for at, cell in enumerate(record.cells)}
    spelled_out = roles & _LONG_ROLES or any(kind in ("continuous", "discrete") for _, kind in named)
    if not (spelled_out or (tabbed and len(layout.names) > 1 and named - later)):
        return None
    columns = {name: declared[at] for name, at in layout.positions.items()}
    return OrangeHeader(columns, below[1].last_line + 1)


def _unmarked(cells: pl.Series) -> pl.Series:
    return cells.set(cells.str.strip_chars().is_in(_MARKERS).fill_null(False), None)
