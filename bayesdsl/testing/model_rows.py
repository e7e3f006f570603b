"""Rows that are drawn from what a trained model knows, and that the model accepts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from random import Random
from typing import Any

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Job, open_for_scoring, score
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import DataError, SpecError, collected_warnings, listed
from bayesdsl.progress import listening
from bayesdsl.tables.batch import Wanted, lists_among
from bayesdsl.terms.plan import Plan
from bayesdsl.testing.choices import elements, integers
from bayesdsl.testing.model_columns import find_cells

Row = dict[str, Any]

# Hypothesis has a budget for each example, so it chooses at most so many cells of a row one by one.
_CHOSEN_CELLS = 60
_PLAIN_ROW_TRIES = 500


class ModelRows:
    """Draws rows for one model. `overrides` has a strategy for some of its columns."""

    def __init__(self, fitted: Fitted, overrides: Mapping[str, st.SearchStrategy[Any]]) -> None:
        self._fitted = fitted
        self._columns = find_cells(fitted)
        self._overrides = {name: cells for name, cells in overrides.items() if name in self._columns}
        self._free = [name for name in self._columns if name not in overrides]
        # A feature of weight 0 scores nothing, but training still reads its columns.
        self._plan = replace(fitted.plan, factors=tuple(replace(f, weight=1.0) for f in fitted.plan.factors))
        self._plain = self._find_plain_row()

    def strategy(self) -> st.SearchStrategy[Row]:
        """Return a strategy for rows, which `table` then makes acceptable."""
        cells = {name: self._columns[name].strategy() for name in self._free}
        if len(cells) <= _CHOSEN_CELLS:
            free = st.tuples(*cells.values()).map(lambda row: dict(zip(cells, row, strict=True)))
        else:
            change = elements(self._free).flatmap(lambda name: st.tuples(st.just(name), cells[name]))
            changes = st.lists(change, max_size=_CHOSEN_CELLS // 3).map(dict)
            free = st.builds(dict.__or__, integers(0, 9999).map(self._seeded_row), changes)
        return st.builds(dict.__or__, free, st.fixed_dictionaries(self._overrides))

    def table(self, rows: Sequence[Row]) -> pl.DataFrame:
        """Return the rows as a table, with plain cells in place of any that the model refuses."""
        if self._accepts(self._plan, table := self._frame(rows)):
            return table
        kept: list[Row] = []
        for row in rows:
            if (mended := self._mend(kept, row)) is not None:
                kept.append(mended)
        assume(kept)
        return self._frame(kept)

    def _mend(self, earlier: list[Row], row: Row) -> Row | None:
        """Return the row as the model accepts it after the earlier ones, or None if it cannot."""
        while refusing := self._refusing(self._frame([*earlier, row])):
            changed = [name for name in self._blamed(refusing) if row[name] != self._plain[name]]
            if not changed:
                # An override may make a cell invalid on purpose.
                forced = all(any(w.column in self._overrides for w in plan.inputs) for plan in refusing)
                return row if forced else None
            row = row | {name: self._plain[name] for name in changed}
        return row

    def _find_plain_row(self) -> Row:
        """Return the first cell of each column, or others where the model refuses those together."""
        row, random = {name: cells.usual[0] for name, cells in self._columns.items()}, Random(0)
        for _ in range(_PLAIN_ROW_TRIES):
            table = self._frame([row], overridden=False)
            refusing = [] if self._accepts(self._plan, table) else self._refusing(table)
            # Whether a feature accepts a row cannot be told before the overrides are drawn.
            refusing = [p for p in refusing if not any(w.column in self._overrides for w in p.sources)]
            if not refusing:
                return row
            blamed = self._blamed(refusing)
            name = random.choice(blamed)
            row[name] = random.choice(self._columns[name].every_cell)
        raise SpecError(
            f"found no values of {listed(blamed)} that the model accepts; give some with overrides"
        )

    def _seeded_row(self, seed: int) -> Row:
        """Return the plain row for the seed 0, and any cells of the columns for another."""
        random = Random(seed)
        return {
            name: random.choice(self._columns[name].every_cell) if seed else self._plain[name]
            for name in self._free
        }

    def _frame(self, rows: Sequence[Row], *, overridden: bool = True) -> pl.DataFrame:
        inferred = self._overrides if overridden else ()
        return pl.DataFrame(
            [
                pl.Series(
                    name, [row[name] for row in rows], None if name in inferred else cells.dtype, strict=False
                )
                for name, cells in self._columns.items()
            ]
        )

    @cached_property
    def _feature_plans(self) -> list[Plan]:
        return [replace(self._plan, factors=(factor,)) for factor in self._plan.factors]

    def _refusing(self, table: pl.DataFrame) -> list[Plan]:
        """Return a plan for each feature that refuses the table."""
        return [plan for plan in self._feature_plans if not self._accepts(plan, table)]

    def _blamed(self, plans: Sequence[Plan]) -> list[str]:
        """Return the columns that the plans read, apart from the overridden ones."""
        names = dict.fromkeys(wanted.column for plan in plans for wanted in plan.sources)
        return [name for name in names if name not in self._overrides]

    def _accepts(self, plan: Plan, frame: pl.DataFrame) -> bool:
        wanted = Wanted(tuple(source.column for source in plan.sources), lists=lists_among(plan.sources))
        try:
            with collected_warnings(), listening(None):
                table = open_for_scoring(self._fitted, frame)
                reader = reader_for(self._fitted.spec, table)
                for batch in table.batches(wanted):
                    score([plan], reader, Job(batch), "joint")
        except DataError:
            return False
        return True
