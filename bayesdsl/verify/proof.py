"""Proving a claim: bound the scores over cells, and cut the cells that leave it in doubt."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.errors import quoted
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.ranges import Range, margins
from bayesdsl.verify.cells import Cells
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.domains import Use
from bayesdsl.verify.elimination import CALL, Budget, Table, UnprovedError, suspects
from bayesdsl.verify.tabling import IMPOSSIBLE, Tabling

# The numbers that a proof may compute: with two classes, and with more.
_BUDGET, _BUDGET_FOR_MANY = 1.5e8, 1e9
# Cells are cut for this many of the likeliest suspects.
_CUT_FOR = 256
# Where a bound cannot be tightened, the others are tightened only so many times.
_LOOSE_ROUNDS = 2


class Proof:
    """Each column is a variable. Under `ignores`, a varied column has a second one for the second row."""

    def __init__(self, claim: Claim) -> None:
        self._claim, self._goal = claim, claim.goal
        self._budget = Budget(_BUDGET if len(claim.plan.classes) <= 2 else _BUDGET_FOR_MANY)
        self._cells = {
            name: Cells.of(domain, self._scoring(name), self._goal.direction() * (name in claim.varied))
            for name, domain in claim.domains.items()
        }
        self._variable = {name: at for at, name in enumerate(self._cells)}
        twice = [] if self._goal.direction() else claim.varied
        self._second = {name: at for at, name in enumerate(twice, len(self._cells))}
        self._tables: dict[str, list[Table]] = {}
        self._loose = ""
        self._impossible = not claim.plan.prior.all()
        self._largest: dict[str, float] = {}

    def _scoring(self, column: str) -> Sequence[Use]:
        return [use for use in self._claim.uses[column] if use.factor.weight]

    def doubts(self) -> Iterator[list[Example]]:
        """Examples that may break the claim. If none does and no UnprovedError comes, it is proved."""
        for name, derivation in self._claim.computed.items():
            if moved := {source.column for source in derivation.sources()} & {*self._claim.varied}:
                raise UnprovedError(f"the derived column {quoted(name)} moves with {quoted(min(moved))}")
        for name in self._claim.varied if self._goal.direction() else ():
            domain = self._claim.domains[name]
            if domain.with_markers((), gaps=False).choices != domain.choices:
                raise UnprovedError(f"a number in the range of {quoted(name)} stands for a missing value")
        if not all(own.each for own in self._cells.values()):
            return
        if len(self._claim.plan.classes) == 1:
            yield [self._example([0] * (len(self._cells) + len(self._second)))]
            return
        rounds = 0
        while (doubtful := (yield from self._round())) is not None:
            rounds += 1
            refined = self._refine(doubtful)
            if self._loose and (rounds == _LOOSE_ROUNDS or not refined):
                raise UnprovedError(self._loose)
            if not refined:
                raise UnprovedError("the claim is too close to call")

    def _round(self) -> Generator[list[Example], None, Ints | None]:
        """Ends with the first suspects that are not single rows, since the model cannot clear those."""
        columns = [*self._cells, *self._second]
        sizes = [len(self._cells[name].each) for name in columns]
        first = [*(self._variable[name] for name in self._claim.varied), *self._second.values()]
        for found in suspects(self._all_tables(), sizes, first, self._goal.at_worst, self._budget):
            wide = np.any(
                [self._cells[name].wide[own] for name, own in zip(columns, found.T, strict=True)], axis=0
            )
            if self._claim.computed:
                self._loose = self._loose or f"{quoted(min(self._claim.computed))} is tied to other columns"
            unclear = bool(wide.any() or self._claim.computed)
            found = found[:_CUT_FOR] if unclear else found
            self._budget.spend((40 * len(found) + 10 * CALL) * (len(columns) + len(self._tables)))
            yield [self._example(row) for row in found.tolist()]
            if unclear:
                return found
        return None

    def _example(self, cells: Sequence[int]) -> Example:
        row = {name: own.standing_for(cells[self._variable[name]]) for name, own in self._cells.items()}
        row |= {name: own.landmarks[0] for name, own in self._claim.cells.items() if name not in row}
        change = {name: self._cells[name].standing_for(cells[at]) for name, at in self._second.items()}
        for name in self._claim.varied if self._goal.direction() else ():
            step = self._cells[name].each[cells[self._variable[name]]]
            row[name], change[name] = (step.first, step.last)[:: self._goal.direction()]
        return Example(row, change)

    def _refine(self, doubtful: Ints) -> bool:
        before = dict(self._cells)
        for name, at in (*self._variable.items(), *self._second.items()):
            both = [at, self._second.get(name, at), self._variable[name]]
            self._cells[name] = before[name].refined(set(doubtful[:, both].ravel().tolist()))
        changed = {name for name, own in self._cells.items() if own is not before[name]}
        for factor in self._claim.plan.active:
            if any(wanted.column in changed for wanted in factor.inputs):
                del self._tables[factor.name]
        return bool(changed)

    def _all_tables(self) -> list[Table]:
        prior = margins(np.maximum(self._claim.plan.log_prior, IMPOSSIBLE)[None], self._goal.label)
        tables = [self._table({}, [], Range(prior, prior), 0 * prior)]
        for factor in self._claim.plan.active:
            if factor.name not in self._tables:
                self._tables[factor.name] = list(self._tables_of(factor))
            tables += self._tables[factor.name]
        if self._impossible and sum(self._largest.values()) > -IMPOSSIBLE / 4:
            raise UnprovedError("the model has both impossible classes and huge scores")
        return tables

    def _tables_of(self, factor: Factor) -> Iterator[Table]:
        tabling = Tabling(self._claim, factor, self._cells, self._budget)
        if tabling.left_open:
            self._loose = f"{factor} has too many columns to bound closely"
        elif any(self._cells[name].domain.words for name in tabling.slots):
            self._loose = f"{factor} cannot be bounded more closely"
        slots = {self._variable[name]: own for name, own in tabling.slots.items()}
        bounds, nothing = tabling.margins(), np.zeros((1, 1))
        varied = [wanted.column for wanted in factor.inputs if wanted.column in self._claim.varied]
        if not varied:
            yield self._table(slots, tabling.shape, bounds, 0 * bounds.low)
        elif self._goal.direction():
            yield self._table(slots, tabling.shape, bounds, tabling.rise(varied[0]))
        else:
            yield self._table(slots, tabling.shape, bounds, -bounds.low)
            second = {
                self._second.get(name, self._variable[name]): own for name, own in tabling.slots.items()
            }
            yield self._table(second, tabling.shape, Range.of(nothing * bounds.high), bounds.high)
        self._impossible |= tabling.impossible
        self._largest[factor.name] = tabling.largest

    def _table(self, slots: dict[int, Ints], shape: Sequence[int], bounds: Range, rise: Floats) -> Table:
        low, high, rise = (np.delete(own, self._goal.label, axis=1) for own in (*bounds, rise))
        values = self._goal.coordinates(Range(low, high), rise)
        return Table(slots, values.reshape(*shape, values.shape[-1]))
