"""One demand on one model: the rows that it covers, and how the real model answers them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.base import Input
from bayesdsl.columns.expressions import Column
from bayesdsl.columns.numbers import numeric_markers
from bayesdsl.errors import SpecError, listed
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Plan
from bayesdsl.model.scoring import Job, pieces_for, score
from bayesdsl.spec.definition import Expectation, Within, reached_columns, reached_terms
from bayesdsl.spec.expression_parser import derivations
from bayesdsl.verify.conditions import Condition
from bayesdsl.verify.domains import (
    UNSEEN_LEVEL,
    ColumnReaders,
    Domain,
    Use,
    known_levels,
    leaf_domain,
    number_levels,
)
from bayesdsl.verify.goals import Goal

Row = Mapping[str, Any]

_MOST_SETTINGS, _DRAWN = 48, 2_000


class Example(NamedTuple):
    """A row and, where two are compared, the cells in which the second differs."""

    row: Row
    change: Row


class Claim:
    """An example sets the columns of `cells`, and the model computes the derived columns of `computed`.

    A computed column that is in `limits` must stay within that domain, or the row is outside the claim.
    The claim changes the `varied` columns. That reaches the columns `moved`, and the terms `moved_terms`.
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
        self.given = [condition.use.wanted.column for condition in self.conditions]
        self.varied = [use.wanted.column for name in changed for use in self._own(factors[name])]
        self.moved = reached_columns(fitted.spec, self.varied)
        self.moved_terms = reached_terms(fitted.spec, self.varied)
        uses = defaultdict(list)
        # A feature that the claim names comes first, since its order and its kind of value count.
        for factor in sorted(factors.values(), key=lambda own: own.name not in changed):
            for at, wanted in enumerate(factor.inputs):
                uses[wanted.column].append(Use(factor, at))
        self.uses: dict[str, list[Use]] = dict(uses)

        needed = list(dict.fromkeys([*self.given, *self.varied, *(w.column for w in fitted.plan.inputs)]))
        self._expressions = derivations(fitted.spec.derived, fitted.spec.target)
        hidden = self._hidden_leaves(needed)
        free = self._free_columns(needed)
        self.computed = {
            name: self._expressions[name].reading_directly({*free, *hidden})
            for name in needed
            if name in self._expressions and name not in free
        }
        profiles = fitted.summary.profiles
        self.cells = {
            name: leaf_domain(hidden[name], profiles.get(hidden[name].name))
            if name in hidden
            else self._domain(name)
            for name in self.columns_behind(needed)
        }
        # Where the claim gives or changes a source, the derived column goes wherever that takes it.
        carried = reached_columns(fitted.spec, [*self.given, *self.varied]).difference(self.given)
        self.limits = {name: self._domain(name) for name in self.computed if name not in carried}
        self.plan = self.plan_setting({*free, *hidden})

    def _own(self, factor: Factor) -> list[Use]:
        """Return a factor's columns, without those of its parents."""
        return [Use(factor, at) for at in range(len(self.fitted.spec.features[factor.name].column_names()))]

    def _hidden_leaves(self, needed: Sequence[str]) -> dict[str, Column]:
        """Find the lengths and parts of times whose column no feature reads. Examples set them directly."""
        leaves = (
            leaf for name in needed if name in self._expressions for leaf in self._expressions[name].leaves()
        )
        return {leaf.label: leaf for leaf in leaves if leaf.label != leaf.name and leaf.name not in self.uses}

    def _free_columns(self, needed: Sequence[str]) -> set[str]:
        """Find the derived columns that an example sets directly.

        They are those that the claim changes, and those that the change does not reach and that have a
        source which nothing else reads, so that any value of theirs goes with any of the other columns.
        """
        derived = [name for name in needed if name in self._expressions]
        free = set(self.varied).intersection(derived)

        def leaves_of(name: str, set_directly: Collection[str]) -> set[Column]:
            return set(self._expressions[name].reading_directly(set_directly).leaves())

        behind = {source for name in derived for source in (name, *self._expressions[name].names())}
        for name in self._expressions:
            if name in behind and name in self.uses and name not in self.moved:
                private = {leaf for leaf in leaves_of(name, free) if leaf.name not in self.uses}
                for other in set(derived) - free - {name} if private else ():
                    private -= leaves_of(other, free | {name})
                if private:
                    free.add(name)
        return free

    def columns_behind(self, columns: Iterable[str]) -> list[str]:
        """Return the columns that an example sets to give these their values."""
        behind: list[str] = []
        for name in columns:
            behind += (
                [leaf.name for leaf in self.computed[name].leaves()] if name in self.computed else [name]
            )
        return list(dict.fromkeys(behind))

    def is_read_by_interval(self, use: Use) -> bool:
        """Tell whether a cell may reach several of the bins or levels that a feature has for a column."""
        column = use.wanted.column
        return column in self.computed or (
            use.wanted.accepts.kind != "numbers" and self.cells[column].span is not None
        )

    def _domain(self, column: str) -> Domain:
        uses = self.uses.get(column, [])
        leaves = [leaf for node in self.computed.values() for leaf in node.leaves() if leaf.name == column]
        readers = ColumnReaders(self.fitted, column, uses, leaves, column in self.computed)
        rising = column in self.varied and self.goal.direction()
        if conditions := [
            condition for condition in self.conditions if condition.use.wanted.column == column
        ]:
            # The other conditions sift single values exactly, but not a number that stands for its bin.
            first, *others = sorted(
                conditions,
                key=lambda own: (isinstance(own.written, Within), own.use.factor.name != self.goal.changed()),
            )
            domain = first.domain(readers, self.goal.label, others)
            if not rising:
                return domain.with_markers([first.use])
            if domain.dtype == pl.String and uses[0].wanted.accepts.kind == "numbers":
                domain = _in_rising_order(domain, uses[0])
            return _stepped(domain, uses)
        domain = readers.trained_domain(self.goal.label)
        if rising:
            return _stepped(readers.respell(_in_rising_order(domain, uses[0]), uses[0]), uses)
        gaps = None not in domain.choices and readers.has_gaps()
        return (domain.or_missing() if gaps else domain).with_markers(())

    def describe_domains(self) -> dict[str, str]:
        """Put the values of each column into words."""
        return {name: domain.description for name, domain in (self.cells | self.limits).items()}

    def is_empty(self) -> bool:
        """Tell whether conditions on the same or on tied columns left none of many rows."""
        random = np.random.default_rng(0)
        rows = [self.drawn(list(self.cells), random) for _ in range(_DRAWN if self._unsure else 0)]
        return bool(rows and np.isnan(self.answers(rows)).all())

    def plan_setting(self, columns: Collection[str]) -> Plan:
        """Return the model's plan, reading these columns from a table even if they are derived."""

        def as_set(wanted: Input) -> Input:
            derived = wanted.derivation is not None and wanted.column not in columns
            expression = self._expressions[wanted.column].reading_directly(columns) if derived else None
            return replace(wanted, refuse_unseen=False, derivation=expression)

        factors = (
            replace(factor, inputs=tuple(map(as_set, factor.inputs))) for factor in self.fitted.plan.factors
        )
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

    def table_of(self, rows: Sequence[Row]) -> Batch:
        columns = {name: domain.shown([row[name] for row in rows]) for name, domain in self.cells.items()}
        return Batch(columns, range(len(rows)))

    def answers(self, rows: Sequence[Row]) -> Floats:
        """Return log-posteriors by row and class, and NaN for a row that the claim is not about."""
        reader, answers = Reader((), self.fitted.spec.case_sensitive), []
        for batch in pieces_for(self.plan, [self.table_of(rows)]):
            logs = np.full((len(batch), len(self.plan.classes)), np.nan)
            kept = np.flatnonzero(self.is_scorable(self.plan, reader, batch, self.limits))
            for condition in self._unsure:
                kept = kept[condition.met(reader, batch.take(kept))]
            if len(kept):
                job = Job(batch if len(kept) == len(batch) else batch.take(kept))
                logs[kept] = score([self.plan], reader, job, "log_posterior")[0].scores.T
            answers.append(logs)
        return np.vstack(answers)

    def is_scorable(self, plan: Plan, reader: Reader, batch: Batch, within: Mapping[str, Domain]) -> Bools:
        """Tell in which rows the features accept every derived value, and those are `within` any limits."""
        scorable = np.ones(len(batch), bool)
        for factor in plan.factors:
            for wanted in factor.inputs:
                if wanted.derivation is not None and (factor.weight or wanted.column in self.given):
                    x = reader.derive(wanted.column, wanted.derivation, batch).to_numpy()
                    scorable &= _is_accepted(wanted, x)
                    if wanted.column in within and wanted.column not in self.given:
                        scorable &= _is_within(within[wanted.column], x)
        return scorable

    def conditions_on(self, plan: Plan, columns: Collection[str]) -> list[Condition]:
        """Return the conditions on some columns, which they read as this plan does."""
        factors = {factor.name: factor for factor in plan.factors}
        return [
            replace(condition, use=Use(factors[condition.use.factor.name], condition.use.at))
            for condition in self.conditions
            if condition.use.wanted.column in columns
        ]

    @cached_property
    def _unsure(self) -> list[Condition]:
        """The conditions that an example may miss: those on a computed column, and two on the same one."""
        repeated = {name for name in self.given if self.given.count(name) > 1}
        return self.conditions_on(self.plan, {*self.computed, *repeated})

    def score_examples(self, examples: Sequence[Example]) -> tuple[Floats, Floats]:
        """Return the `answers` for the first rows of the examples, and for their second rows."""
        rows = [own.row for own in examples] + [{**own.row, **own.change} for own in examples if self.varied]
        answers = self.answers(rows)
        return answers[: len(examples)], answers[-len(examples) :]

    def measures(self, examples: Sequence[Example]) -> Floats:
        """Return the goal's measure of each example, by the real model."""
        return measured(self.goal, *self.score_examples(examples))

    def leaves_domain(self, examples: Sequence[Example]) -> bool:
        """Tell whether the claim is about only one of the two rows of some example."""
        first, second = self.score_examples(examples)
        return bool((np.isnan(first[:, 0]) != np.isnan(second[:, 0])).any())

    def worst_broken(self, examples: Sequence[Example]) -> Example | None:
        """Return the worst of the examples, if it breaks the claim."""
        measures = self.measures(examples)
        return examples[int(measures.argmax())] if measures.max() > self.goal.limit() else None


def measured(goal: Goal, first: Floats, second: Floats) -> Floats:
    """No class can produce a row of NaN, so the claim is not about it."""
    measures = goal.measure(np.nan_to_num(first, neginf=-np.inf), np.nan_to_num(second, neginf=-np.inf))
    return np.where(np.isnan(first[:, 0] + second[:, 0]) | np.isnan(measures), -np.inf, measures)


def _in_rising_order(domain: Domain, use: Use) -> Domain:
    """Order the levels of a domain as the feature that rises reads them, leaving out what it cannot."""
    if domain.span is not None or domain.words is not None:
        return domain
    if use.wanted.accepts.kind != "numbers":
        levels = known_levels(use)
        return replace(domain, description=listed(levels, 6), choices=levels)
    numbers = number_levels(domain.choices)
    present = np.count_nonzero(~np.isnan(numbers))
    markers = numeric_markers(use.wanted.markers)
    order = [at for at in np.argsort(numbers)[:present] if numbers[at] not in markers]
    return replace(domain, choices=[domain.choices[at] for at in order] or [None])


def _stepped(domain: Domain, uses: Sequence[Use]) -> Domain:
    """Another feature's marker is a number like any other to the one that rises."""
    markers = domain.with_markers(uses[:1]).choices if domain.span else ()
    beside = [math.nextafter(x, way) for x in markers if x is not None for way in (-math.inf, math.inf)]
    present = [choice for choice in domain.choices if choice is not None] or domain.choices
    outlying = [x for x in domain.outlying if x in markers]
    return replace(domain, choices=present, tried=[*domain.tried, *markers, *beside], outlying=outlying)


def _is_accepted(wanted: Input, x: Floats) -> Bools:
    """Tell which derived numbers a feature reads without an error."""
    x = np.where(np.isin(x, numeric_markers(wanted.markers)), np.nan, x)
    accepts, refused = wanted.accepts, np.isnan(x) & wanted.refuse_missing
    if accepts.kind == "flags":
        refused |= ~np.isnan(x) & ~np.isin(x, number_levels(accepts.declared or ("0", "1")))
    elif accepts.kind == "numbers":
        refused |= (np.abs(x) > limits.NUMBER) | ((x <= 0) & (accepts.domain == "positive"))
        refused |= ((x < 0) & (accepts.domain != "any")) | ((np.floor(x) < x) & (accepts.domain == "count"))
    return np.asarray(~refused)


def _is_within(domain: Domain, x: Floats) -> Bools:
    if domain.span is None or domain.unbounded:
        inside = (
            ~np.isnan(x) if domain.unbounded else np.isin(x, number_levels([*filter(None, domain.choices)]))
        )
        inside |= ~np.isnan(x) & (UNSEEN_LEVEL in domain.choices)
    else:
        inside = ((domain.span[0] <= x) & (x <= domain.span[1])) | np.isin(x, domain.markers)
    return np.asarray(inside | (np.isnan(x) & (None in domain.choices)))
