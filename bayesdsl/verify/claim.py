"""One demand on one model: the rows that it covers, and how the real model answers them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Job, pieces_for, score
from bayesdsl.errors import SpecError, listed
from bayesdsl.inputs.measured import Numbers
from bayesdsl.inputs.values import Derivation, Input
from bayesdsl.spec.expectation import Expectation
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.terms.plan import Factor, Plan
from bayesdsl.verify.conditions import Condition
from bayesdsl.verify.display import as_lines
from bayesdsl.verify.domains import Domain, Use, has_gaps, number_domain, trained_domain
from bayesdsl.verify.goals import Goal

Row = Mapping[str, Any]

# What is tried in a column that no feature reads but through a derived one.
_MAGNITUDES = [sign * float(f"{10 ** (step / 8):.2g}") for sign in (1, -1) for step in range(-32, 81)]
_MOST_SETTINGS, _DRAWN = 48, 2_000


class Example(NamedTuple):
    """A row and, where two are compared, the cells in which the second differs."""

    row: Row
    change: Row


class Claim:
    """`domains` has every column that a feature reads, derived or not.

    An example sets the columns of `cells`, and the model computes the other derived ones from those.
    """

    def __init__(self, fitted: Fitted, expectation: Expectation, goal: Goal) -> None:
        self.fitted, self.goal = fitted, goal
        factors = {factor.name: factor for factor in fitted.plan.factors}
        changed = [name for name in [goal.changed()] if name is not None]
        if absent := [name for name in (*expectation.given, *changed) if name not in factors]:
            raise SpecError(f"the model has no feature {listed(absent)}")
        self.conditions = [
            Condition(fitted, use, written)
            for name, written in expectation.given.items()
            for use in self._own(factors[name])
        ]
        self.varied = [use.wanted.column for name in changed for use in self._own(factors[name])]
        self.uses: dict[str, list[Use]] = defaultdict(list)
        # A feature that the claim names comes first, since its order and its kind of value count.
        for factor in sorted(factors.values(), key=lambda own: own.name not in changed):
            for at, wanted in enumerate(factor.inputs):
                self.uses[wanted.column].append(Use(factor, at))
        needed = [*(own.use.wanted.column for own in self.conditions), *self.varied]
        needed += [wanted.column for wanted in (*fitted.plan.inputs, *fitted.plan.sources)]
        self.domains = {name: self._domain(name) for name in dict.fromkeys(needed) if name in self.uses}
        self.computed = self._computed()
        self.cells = self._cells()
        self.domains |= {name: self._reached(name) for name in self.computed}
        self.plan = self.plan_setting([name for name in self.domains if name not in self.computed])

    def _own(self, factor: Factor) -> list[Use]:
        """Its columns, without those of its parents."""
        return [Use(factor, at) for at in range(len(self.fitted.spec.features[factor.name].column_names()))]

    def _domain(self, column: str) -> Domain:
        uses = self.uses[column]
        rising = column in self.varied and self.goal.direction()
        for condition in self.conditions:
            if condition.use.wanted.column == column:
                domain = condition.domain(uses, self.goal.label)
                return _stepped(domain, uses) if rising else domain.with_markers([condition.use], gaps=False)
        domain = trained_domain(uses, self.goal.label)
        if rising and domain.span is None and uses[0].wanted.accepts.kind == "numbers":
            numbers = (
                uses[0].read(domain.series(domain.choices), self.fitted.spec.case_sensitive).as_numbers()
            )
            return (
                domain
                if numbers is None
                else replace(domain, choices=[domain.choices[at] for at in np.argsort(numbers)])
            )
        gaps = None not in domain.choices and has_gaps(self.fitted, uses)
        if rising:
            return _stepped(domain, uses)
        return (domain.or_missing() if gaps else domain).with_markers((), gaps)

    def _computed(self) -> dict[str, Derivation]:
        """A derived column may be set freely only if it has a source that nothing else reads."""
        derived = {name: own for name in self.domains if (own := self.uses[name][0].wanted.derivation)}
        sources = {name: {source.column: source for source in own.sources()} for name, own in derived.items()}
        readers = Counter(column for own in sources.values() for column in own)

        def free(name: str) -> bool:
            hidden = [source for source in sources[name].values() if source.column not in self.domains]
            if name in self.varied or any(
                source.accepts.kind != "numbers" or _is_time(source) for source in hidden
            ):
                return True
            if sources[name].keys() & {*self.varied}:
                return False
            return any(readers[source.column] == 1 for source in hidden)

        return {name: own for name, own in derived.items() if not free(name)}

    def _cells(self) -> dict[str, Domain]:
        cells = {name: own for name, own in self.domains.items() if name not in self.computed}
        for name, derivation in self.computed.items():
            sources = list(dict.fromkeys(derivation.sources()))
            for source in sources:
                domain = cells.setdefault(source.column, Domain("", pl.Float64, _MAGNITUDES, unbounded=True))
                # Bins keep no range of their own, so the derived column's shows which numbers training saw.
                if len(sources) == 1 and domain.unbounded and not domain.dates:
                    tried = sorted({*_MAGNITUDES, *(x for x in domain.landmarks if x is not None)})
                    inside = self._inside(name, derivation.computed({source: pl.Series(tried)}, len(tried)))
                    numbers = np.array(tried)[inside].tolist() or tried
                    choices = [*numbers, *(own for own in domain.choices if own is None)]
                    cells[source.column] = replace(domain, choices=choices, span=None, tried=())
        return cells

    def _reached(self, column: str) -> Domain:
        """A computed column's domain, widened to wherever `given` takes it through its sources."""
        domain, given = self.domains[column], {own.use.wanted.column for own in self.conditions}
        sources = list({source.column: None for source in self.computed[column].sources()})
        if (
            domain.span is None
            or column in given
            or given.isdisjoint(sources)
            or {*sources} - {*self.domains}
        ):
            return domain
        random = np.random.default_rng(0)
        rows = [self.drawn(sources, random) for _ in range(_DRAWN)]
        batch = Batch(
            {name: self.cells[name].shown([row[name] for row in rows]) for name in sources}, range(_DRAWN)
        )
        x = self._derived(column, batch).to_numpy()
        ends = [*domain.span, *x[~np.isnan(x)]]
        wider = domain if domain.unbounded else number_domain(self.uses[column], min(ends), max(ends))
        return wider.or_missing() if np.isnan(x).any() and None not in wider.choices else wider

    def _derived(self, column: str, batch: Batch) -> pl.Series:
        wanted = Input(column, Numbers(), derivation=self.computed[column])
        return Reader((), self.fitted.spec.case_sensitive).read(wanted, batch).columns()[0]

    def is_empty(self) -> bool:
        """Whether conditions on the same or on tied columns left none of many rows."""
        random = np.random.default_rng(0)
        rows = [self.drawn(list(self.cells), random) for _ in range(_DRAWN if self._unsure else 0)]
        return bool(rows and np.isnan(self._answers(rows)).all())

    def _inside(self, column: str, derived: pl.Series) -> Bools:
        domain, x = self.domains[column], derived.to_numpy()
        if domain.span is None:
            return np.ones(len(x), bool)
        low, high = (-np.inf, np.inf) if domain.unbounded else domain.span
        return np.asarray(((low <= x) & (x <= high)) | (np.isnan(x) & (None in domain.choices)))

    def plan_setting(self, columns: Sequence[str]) -> Plan:
        """The model's plan, reading these columns from a table even if they are derived."""
        factors = [
            replace(factor, inputs=tuple(_as_set(wanted, columns) for wanted in factor.inputs))
            for factor in self.fitted.plan.factors
        ]
        return replace(self.fitted.plan, factors=tuple(factors))

    @cached_property
    def settings(self) -> list[Row]:
        """Values for the varied columns. Given a direction, each should give no less than the last."""
        if len(self.varied) > 1:
            random = np.random.default_rng(0)
            return [self.drawn(self.varied, random) for _ in range(_MOST_SETTINGS)]
        values = [{name: value} for name in self.varied for value in self.cells[name].landmarks]
        kept = np.unique(np.linspace(0, len(values) - 1, _MOST_SETTINGS).round().astype(int))
        return [values[at] for at in kept[:: self.goal.direction() or 1]] if values else []

    @cached_property
    def pairs(self) -> list[tuple[Row, Row]]:
        """Values for the varied columns in a first and a second row."""
        steps = [*pairwise(self.settings), *zip(self.settings, self.settings[4:], strict=False)]
        return steps + ([] if self.goal.direction() else [(b, a) for a, b in steps]) or [({}, {})]

    def drawn(self, columns: Sequence[str], random: np.random.Generator) -> Row:
        marks = [self.cells[name].landmarks for name in columns]
        return {name: own[random.integers(len(own))] for name, own in zip(columns, marks, strict=True)}

    def _table(self, rows: Sequence[Row]) -> dict[str, pl.Series]:
        return {name: domain.shown([row[name] for row in rows]) for name, domain in self.cells.items()}

    def _answers(self, rows: Sequence[Row]) -> Floats:
        """Log-posteriors by row and class; NaN for a row that is impossible, or outside the domain."""
        reader, answers = Reader((), self.fitted.spec.case_sensitive), []
        for batch in pieces_for(self.plan, [Batch(self._table(rows), range(len(rows)))]):
            covered = np.ones(len(batch), bool)
            for name in self.computed:
                covered &= self._inside(name, self._derived(name, batch))
            for condition in self._unsure:
                covered &= condition.met(reader, batch)
            logs = np.full((len(batch), len(self.plan.classes)), np.nan)
            if covered.any():
                job = Job(batch if covered.all() else batch.take(np.flatnonzero(covered)))
                logs[covered] = score([self.plan], reader, job, "log_posterior")[0].scores.T
            answers.append(logs)
        return np.vstack(answers)

    @cached_property
    def _unsure(self) -> list[Condition]:
        """The conditions that an example may miss: on a computed column, or the second on any."""
        factors, seen, unsure = {factor.name: factor for factor in self.plan.factors}, set[str](), []
        for condition in self.conditions:
            (factor, at), column = condition.use, condition.use.wanted.column
            if column in seen or column in self.computed:
                unsure.append(replace(condition, use=Use(factors[factor.name], at)))
            seen.add(column)
        return unsure

    def measures(self, examples: Sequence[Example]) -> Floats:
        """The goal's measure of each example, by the real model."""
        rows = [own.row for own in examples] + [{**own.row, **own.change} for own in examples if self.varied]
        answers = self._answers(rows)
        return measured(self.goal, answers[: len(examples)], answers[-len(examples) :])

    def broken_among(self, examples: Sequence[Example]) -> str | None:
        """The worst of the examples in words, if it breaks the claim."""
        measures = self.measures(examples)
        if not measures.max() > self.goal.limit():
            return None
        row, change = examples[int(measures.argmax())]
        rows = [row, {**row, **change}] if self.varied else [row]
        return described(self.goal, self._table(rows), self._answers(rows))


def measured(goal: Goal, first: Floats, second: Floats) -> Floats:
    """No class can produce a row of NaN, so the claim is not about it."""
    measures = goal.measure(np.nan_to_num(first, neginf=-np.inf), np.nan_to_num(second, neginf=-np.inf))
    return np.where(np.isnan(first[:, 0] + second[:, 0]) | np.isnan(measures), -np.inf, measures)


def described(goal: Goal, columns: Mapping[str, pl.Series], answers: Floats) -> str:
    """A complaint, and the one or two rows that it is about."""
    chances = pl.Series(goal.chance, [float(f"{chance:.9g}") for chance in np.exp(answers[:, goal.label])])
    shown = [*(cells.alias(name) for name, cells in columns.items()), chances]
    return f"{goal.complaint(answers[0])}\n{as_lines([own[:: goal.direction() or 1] for own in shown])}"


def _stepped(domain: Domain, uses: Sequence[Use]) -> Domain:
    """Another feature's marker is a number like any other to the one that rises."""
    markers = domain.with_markers(uses[:1], gaps=False).choices if domain.span else ()
    return replace(domain, tried=[*domain.tried, *markers])


def _is_time(source: Input) -> bool:
    return source.reading != Numbers()


def _as_set(wanted: Input, columns: Sequence[str]) -> Input:
    return replace(
        wanted, refuse_unseen=False, derivation=None if wanted.column in columns else wanted.derivation
    )
