"""A claim: one goal over a set of rows, with the means to score such rows on the real model.

The proof and the local search both propose examples. `Claim` says which columns an example sets and which
values they may take, and it alone decides whether an example breaks the goal.
"""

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
from bayesdsl._utils.arrays import Bools, Floats, factorize
from bayesdsl.columns.base import ColumnInput, iter_source_inputs
from bayesdsl.columns.expressions import Column, Node
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.errors import SpecError, listed, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch, InvalidValuesError
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Plan
from bayesdsl.model.scoring import ScoringJob, score_one_job, split_for_scoring
from bayesdsl.spec.definition import (
    Expectation,
    Within,
    find_affected_columns,
    find_affected_features,
    parse_derived_columns,
)
from bayesdsl.verify.comparisons import find_comparisons, has_condition, list_passed_columns
from bayesdsl.verify.conditions import Condition
from bayesdsl.verify.domains import (
    UNSEEN_LEVEL,
    ColumnUse,
    Domain,
    DomainBuilder,
    build_leaf_domain,
    list_known_levels,
    parse_levels_as_numbers,
    read_column,
)
from bayesdsl.verify.goals import Goal

Row = Mapping[str, Any]

# At most so many values of the varied columns are tried.
_MAX_VARIED_VALUES = 48
# So many random rows are drawn to see whether any meets the conditions.
_EMPTINESS_DRAWS = 2_000


class Example(NamedTuple):
    """A row to test and, if the goal compares two rows, the values in which the second row differs."""

    row: Row
    change: Row


class Claim:
    """One goal of an expectation, together with the rows for which it must hold.

    Attributes:
        conditions: What `given` says, with one Condition for each column of each feature that it names.
        given: The column of each of those conditions.
        varied: The columns that differ between two compared rows. It is empty for a goal about one row.
        affected_columns: The varied columns, and the derived columns that depend on them.
        affected_terms: The names of the features whose terms read an affected column.
        uses: The features that read each column.
        domains: The domain of each column that an example sets.
        computed: The expression of each derived column that an example leaves the model to compute.
        computed_domains: The domain of some computed columns. A row that leaves one is outside the claim.
        plan: The model's plan, changed to read the columns that an example sets.
    """

    def __init__(self, fitted: FittedModel, expectation: Expectation, goal: Goal) -> None:
        self.fitted, self.goal = fitted, goal
        factors = {factor.name: factor for factor in fitted.plan.factors}
        changed = [name for name in [goal.varied_feature()] if name is not None]
        if absent := [name for name in (*expectation.given, *changed) if name not in factors]:
            raise SpecError(f"the model has no feature {listed(absent)}")
        self.conditions = [
            Condition(fitted, use, written)
            for name, written in expectation.given.items()
            for use in self._list_direct_uses(factors[name])
        ]
        self.given = [condition.use.input.column for condition in self.conditions]
        self.varied = [use.input.column for name in changed for use in self._list_direct_uses(factors[name])]
        self._refuse_changes_of_related_rows()
        self.affected_columns = find_affected_columns(fitted.spec, self.varied)
        self.affected_terms = find_affected_features(fitted.spec, self.varied)
        uses = defaultdict(list)
        # A feature that the claim names comes first, since the domain follows its order and kind of value.
        for factor in sorted(factors.values(), key=lambda factor: factor.name not in changed):
            for position, wanted in enumerate(factor.inputs):
                uses[wanted.column].append(ColumnUse(factor, position))
        self.uses: dict[str, list[ColumnUse]] = dict(uses)

        needed = list(
            dict.fromkeys([*self.given, *self.varied, *(wanted.column for wanted in fitted.plan.inputs)])
        )
        self._expressions = parse_derived_columns(fitted.spec)
        hidden = self._find_hidden_leaves(needed)
        free = self._find_free_columns(needed)
        self.computed = {
            name: self._expressions[name].replace_with_columns({*free, *hidden})
            for name in needed
            if name in self._expressions and name not in free
        }
        profiles = fitted.summary.profiles
        self.domains = {
            name: build_leaf_domain(hidden[name], profiles.get(hidden[name].name))
            if name in hidden
            else self._build_domain(name)
            for name in self.resolve_columns(needed)
        }
        # A derived column may leave its training range if the claim gives or varies one of its sources.
        carried = find_affected_columns(fitted.spec, [*self.given, *self.varied]).difference(self.given)
        self.computed_domains = {
            name: self._build_domain(name)
            for name, expression in self.computed.items()
            if name not in carried and (name in self.given or not expression.is_text)
        }
        self.plan = self.build_plan({*free, *hidden})

    def _refuse_changes_of_related_rows(self) -> None:
        """Raise a SpecError if a joined column depends on a varied one, since examples set the two apart."""
        if (relations := self.fitted.relations) is None:
            return
        factors = self.fitted.plan.factors
        inputs = (
            each for factor in factors for each in factor.inputs if factor.weight or each.column in self.given
        )
        moving = find_affected_columns(self.fitted.spec, self.varied).difference(self.varied)
        for source in iter_source_inputs(each for each in inputs if each.column not in self.varied):
            aggregate = relations.aggregates.get(source.column)
            if source.column in moving or (aggregate and not set(aggregate.names()).isdisjoint(self.varied)):
                raise SpecError(
                    f"not tested: {quoted(source.column)} would change with {listed(self.varied)}, and a "
                    "model keeps no related rows to say how; test this on tables from testing.from_model"
                )

    def _list_direct_uses(self, factor: Factor) -> list[ColumnUse]:
        """Return a Use for each of a factor's columns, without those of its parents."""
        return [
            ColumnUse(factor, position)
            for position in range(len(self.fitted.spec.features[factor.name].column_names()))
        ]

    def _find_hidden_leaves(self, needed: Sequence[str]) -> dict[str, Column]:
        """Find the lengths and parts of times whose column no feature reads. Examples set them directly."""
        leaves = (
            leaf for name in needed if name in self._expressions for leaf in self._expressions[name].leaves()
        )
        return {leaf.label: leaf for leaf in leaves if leaf.label != leaf.name and leaf.name not in self.uses}

    def _find_free_columns(self, needed: Sequence[str]) -> set[str]:
        """Find the derived columns that an example sets directly, instead of through their sources.

        A derived column is free if the claim varies it. It is also free if the variation does not affect it
        and it has a source that nothing else reads, since any value of it can then go with any values of the
        other columns. That is not so of a condition, such as `a and b`, which needs all its sources unshared.
        """
        derived = [name for name in needed if name in self._expressions]
        free = set(self.varied).intersection(derived)

        def find_leaves(node: Node) -> dict[str, str]:
            """Return the column of each leaf, by the leaf's label."""
            return {leaf.label: leaf.name for leaf in node.leaves()}

        involved = {source for name in derived for source in (name, *self._expressions[name].names())}
        for name, expression in self._expressions.items():
            if name in involved and name in self.uses and name not in self.affected_columns:
                leaves = find_leaves(node := expression.replace_with_columns(free))
                unshared = {label for label, column in leaves.items() if column not in self.uses}
                for other in set(derived) - free - {name} if unshared else ():
                    unshared -= find_leaves(
                        self._expressions[other].replace_with_columns(free | {name})
                    ).keys()
                # No domain can list the texts of a column that is only compared with another.
                is_unlisted = any(find_comparisons([node], label).with_column for label in unshared)
                if unshared and (unshared == leaves.keys() or is_unlisted or not has_condition(node)):
                    free.add(name)
        return free

    def resolve_columns(self, columns: Iterable[str]) -> list[str]:
        """Replace each computed column by its sources, leaving only columns that an example sets."""
        resolved: list[str] = []
        for name in columns:
            resolved += (
                [leaf.name for leaf in self.computed[name].leaves()] if name in self.computed else [name]
            )
        return list(dict.fromkeys(resolved))

    def is_read_by_interval(self, use: ColumnUse) -> bool:
        """Tell whether one cell may reach several of a feature's bins or levels in a column."""
        column = use.input.column
        return column in self.computed or (
            use.input.accepts.kind != "numbers" and self.domains[column].span is not None
        )

    def _build_domain(self, column: str) -> Domain:
        """Return the values that a column may take: what `given` allows, or else what training saw."""
        uses = self.uses.get(column, [])
        leaves = [leaf for node in self.computed.values() for leaf in node.leaves() if leaf.name == column]
        comparisons = find_comparisons(self.computed.values(), column)
        for name, node in self.computed.items():
            if node.is_text and column in list_passed_columns(node.to_tuples()):
                # The features of a computed text tell apart the levels that they know, and their markers.
                for use in self.uses[name]:
                    comparisons.texts += [*list_known_levels(use), *use.input.markers]
        builder = DomainBuilder(self.fitted, column, uses, leaves, column in self.computed, comparisons)
        return builder.add_conditions(self._choose_values(builder))

    def _choose_values(self, builder: DomainBuilder) -> Domain:
        """Return the domain of the builder's column, before anything is added for its conditions."""
        column, uses = builder.name, builder.uses
        direction = column in self.varied and self.goal.direction()
        if conditions := [condition for condition in self.conditions if condition.use.input.column == column]:
            # One condition gives the domain, and the others filter its rows. A filter is exact on listed
            # values but not on a number that stands for a whole bin, so listed values are preferred.
            first, *others = sorted(
                conditions,
                key=lambda condition: (
                    isinstance(condition.written, Within),
                    condition.use.factor.name != self.goal.varied_feature(),
                ),
            )
            domain = first.build_domain(builder, self.goal.label, others)
            if not direction:
                return domain.with_markers([first.use])
            if domain.dtype == pl.String and uses[0].input.accepts.kind == "numbers":
                domain = _sort_choices(domain, uses[0])
            return _prepare_for_steps(domain, uses)
        domain = builder.build_from_training(self.goal.label)
        if direction:
            return _prepare_for_steps(builder.respell_flags(_sort_choices(domain, uses[0]), uses[0]), uses)
        may_be_missing = None not in domain.choices and builder.has_gaps()
        return (domain.or_missing() if may_be_missing else domain).with_markers(())

    def describe_domains(self) -> dict[str, str]:
        """Describe the domain of each column in words."""
        return {name: domain.description for name, domain in (self.domains | self.computed_domains).items()}

    def is_empty(self) -> bool:
        """Tell whether the conditions seem to contradict each other, because no random row meets them all."""
        random = np.random.default_rng(0)
        rows = [
            self.draw_row(list(self.domains), random)
            for _ in range(_EMPTINESS_DRAWS if self._conditions_to_check else 0)
        ]
        return bool(rows and np.isnan(self.score_rows(rows)).all())

    def build_plan(self, columns: Collection[str]) -> Plan:
        """Return the model's plan, changed to read `columns` from a table even if they are derived.

        The returned plan also accepts unseen levels.
        """

        def redirect(wanted: ColumnInput) -> ColumnInput:
            derived = wanted.derivation is not None and wanted.column not in columns
            expression = self._expressions[wanted.column].replace_with_columns(columns) if derived else None
            return replace(wanted, refuse_unseen=False, derivation=expression)

        factors = (
            replace(factor, inputs=tuple(map(redirect, factor.inputs))) for factor in self.fitted.plan.factors
        )
        return replace(self.fitted.plan, factors=tuple(factors))

    @cached_property
    def varied_values(self) -> list[Row]:
        """Values to try for the varied columns, in the order along which the probability must not fall."""
        if len(self.varied) > 1:
            random = np.random.default_rng(0)
            return [self.draw_row(self.varied, random) for _ in range(_MAX_VARIED_VALUES)]
        values = [{name: value} for name in self.varied for value in self.domains[name].candidates]
        kept = np.unique(np.linspace(0, len(values) - 1, _MAX_VARIED_VALUES).round().astype(int))
        return [values[index] for index in kept[:: self.goal.direction() or 1]] if values else []

    @cached_property
    def varied_pairs(self) -> list[tuple[Row, Row]]:
        """Pairs of `varied_values` for a first and a second row, or one empty pair if nothing is varied."""
        steps = [
            *pairwise(self.varied_values),
            *zip(self.varied_values, self.varied_values[4:], strict=False),
        ]
        return steps + ([] if self.goal.direction() else [(second, first) for first, second in steps]) or [
            ({}, {})
        ]

    def draw_row(self, columns: Sequence[str], random: np.random.Generator) -> Row:
        """Draw one of the candidate values of each of these columns."""
        candidates = [self.domains[name].candidates for name in columns]
        return {
            name: values[random.integers(len(values))]
            for name, values in zip(columns, candidates, strict=True)
        }

    def to_batch(self, rows: Sequence[Row]) -> Batch:
        """Return the rows as a batch that `plan` can score."""
        columns = {
            name: domain.to_column([row[name] for row in rows]) for name, domain in self.domains.items()
        }
        return Batch(columns, range(len(rows)))

    def score_rows(self, rows: Sequence[Row]) -> Floats:
        """Return log-posteriors of shape (rows, classes), with NaN for a row that is outside the claim."""
        reader, pieces = BatchReader((), self.fitted.spec.case_sensitive), []
        for batch in split_for_scoring(self.plan, [self.to_batch(rows)]):
            logs = np.full((len(batch), len(self.plan.classes)), np.nan)
            kept = np.flatnonzero(self.is_scorable(self.plan, reader, batch, self.computed_domains))
            for condition in self._conditions_to_check:
                kept = kept[condition.is_met(reader, batch.take(kept))]
            if len(kept):
                job = ScoringJob(batch if len(kept) == len(batch) else batch.take(kept))
                logs[kept] = score_one_job([self.plan], reader, job, "log_posterior")[0].scores.T
            pieces.append(logs)
        return np.vstack(pieces)

    def is_scorable(
        self, plan: Plan, reader: BatchReader, batch: Batch, within: Mapping[str, Domain]
    ) -> Bools:
        """Tell in which rows the features accept every derived value, and it is `within` any domain given."""
        scorable = np.ones(len(batch), bool)
        for factor in plan.factors:
            for wanted in factor.inputs:
                if wanted.derivation is not None and (factor.weight or wanted.column in self.given):
                    cells = reader.derive(wanted.column, wanted.derivation, batch)
                    if self._expressions[wanted.column].is_text:
                        scorable &= _is_accepted_text(wanted, cells, reader.case_sensitive)
                        continue
                    x = cells.to_numpy()
                    scorable &= _is_accepted(wanted, x)
                    if wanted.column in within and wanted.column not in self.given:
                        scorable &= _is_within(within[wanted.column], x)
        return scorable

    def bind_conditions(self, plan: Plan, columns: Collection[str]) -> list[Condition]:
        """Return the conditions on these columns, changed to read them as `plan` does."""
        factors = {factor.name: factor for factor in plan.factors}
        return [
            replace(condition, use=ColumnUse(factors[condition.use.factor.name], condition.use.position))
            for condition in self.conditions
            if condition.use.input.column in columns
        ]

    @cached_property
    def _conditions_to_check(self) -> list[Condition]:
        """The conditions that a row may still miss.

        They are those on a computed column, two on one column, and a range, which leaves out its markers.
        """
        repeated = {name for name in self.given if self.given.count(name) > 1}
        marked = {
            each.use.input.column for each in self.conditions if each.is_range and each.use.input.markers
        }
        return self.bind_conditions(self.plan, {*self.computed, *repeated, *marked})

    def score_examples(self, examples: Sequence[Example]) -> tuple[Floats, Floats]:
        """Return the log-posteriors of the examples' first rows and of their second rows.

        If nothing is varied, the two are the same.
        """
        rows = [example.row for example in examples] + [
            {**example.row, **example.change} for example in examples if self.varied
        ]
        logs = self.score_rows(rows)
        return logs[: len(examples)], logs[-len(examples) :]

    def measure_examples(self, examples: Sequence[Example]) -> Floats:
        """Return the violation of each example on the real model. It breaks the claim above the tolerance."""
        return measure_scored_rows(self.goal, *self.score_examples(examples))

    def leaves_domain(self, examples: Sequence[Example]) -> bool:
        """Tell whether some example has a row that is outside the claim."""
        first, second = self.score_examples(examples)
        return bool(np.isnan(first[:, 0] + second[:, 0]).any())

    def find_counterexample(self, examples: Sequence[Example]) -> Example | None:
        """Return the example with the greatest violation if it breaks the claim, and otherwise None."""
        violations = self.measure_examples(examples)
        return examples[int(violations.argmax())] if violations.max() > self.goal.tolerance() else None


def measure_scored_rows(goal: Goal, first: Floats, second: Floats) -> Floats:
    """Return the goal's violation for each pair of log-posteriors, or -∞ where either of them is NaN.

    NaN marks a row that is outside the claim, or that is impossible under every class.
    """
    violations = goal.measure_violation(
        np.nan_to_num(first, neginf=-np.inf), np.nan_to_num(second, neginf=-np.inf)
    )
    return np.where(np.isnan(first[:, 0] + second[:, 0]) | np.isnan(violations), -np.inf, violations)


def _sort_choices(domain: Domain, use: ColumnUse) -> Domain:
    """Sort a domain's choices in the order of the varied feature, leaving out those that it cannot order."""
    if domain.span is not None or domain.words is not None:
        return domain
    if use.input.accepts.kind != "numbers":
        levels = list_known_levels(use)
        return replace(domain, description=listed(levels, 6), choices=levels)
    numbers = parse_levels_as_numbers(domain.choices)
    present = np.count_nonzero(~np.isnan(numbers))
    markers = find_numeric_markers(use.input.markers)
    order = [index for index in np.argsort(numbers)[:present] if numbers[index] not in markers]
    return replace(domain, choices=[domain.choices[index] for index in order] or [None])


def _prepare_for_steps(domain: Domain, uses: Sequence[ColumnUse]) -> Domain:
    """Prepare the domain of a column that a monotonic goal steps through. `uses[0]` is the varied feature.

    A missing value has no place in an order, so it is dropped. Another feature's marker is an ordinary number
    to the varied one, but the score may jump there, so the marker and its two neighbours are tried.
    """
    markers = domain.with_markers(uses[:1]).choices if domain.span else ()
    beside = [math.nextafter(x, side) for x in markers if x is not None for side in (-math.inf, math.inf)]
    present = [choice for choice in domain.choices if choice is not None] or domain.choices
    outlying = [x for x in domain.outlying_markers if x in markers]
    return replace(
        domain,
        choices=present,
        extra_candidates=[*domain.extra_candidates, *markers, *beside],
        outlying_markers=outlying,
    )


def _is_accepted(wanted: ColumnInput, x: Floats) -> Bools:
    """Tell which derived numbers a feature reads without an error."""
    x = np.where(np.isin(x, find_numeric_markers(wanted.markers)), np.nan, x)
    accepts, refused = wanted.accepts, np.isnan(x) & wanted.refuse_missing
    if accepts.kind == "flags":
        refused |= ~np.isnan(x) & ~np.isin(x, parse_levels_as_numbers(accepts.declared or ("0", "1")))
    elif accepts.kind == "numbers":
        refused |= (np.abs(x) > limits.NUMBER) | ((x <= 0) & (accepts.domain == "positive"))
        refused |= ((x < 0) & (accepts.domain != "any")) | ((np.floor(x) < x) & (accepts.domain == "count"))
    return np.asarray(~refused)


def _is_accepted_text(wanted: ColumnInput, cells: pl.Series, case_sensitive: bool) -> Bools:
    """Tell which derived texts a feature reads without an error. They are tried in halves to find those."""
    codes, distinct = factorize(cells)

    def try_reading(texts: pl.Series) -> Bools:
        try:
            return ~(read_column(wanted, texts, case_sensitive).missing() & wanted.refuse_missing)
        except InvalidValuesError:
            if (half := len(texts) // 2) == 0:
                return np.zeros(len(texts), bool)
            return np.append(try_reading(texts[:half]), try_reading(texts[half:]))

    return np.asarray(try_reading(distinct)[codes])


def _is_within(domain: Domain, x: Floats) -> Bools:
    """Tell which derived numbers are in a domain. NaN is a missing value."""
    if domain.span is None or domain.unbounded:
        inside = (
            ~np.isnan(x)
            if domain.unbounded
            else np.isin(x, parse_levels_as_numbers([*filter(None, domain.choices)]))
        )
        inside |= ~np.isnan(x) & (UNSEEN_LEVEL in domain.choices)
    else:
        inside = ((domain.span[0] <= x) & (x <= domain.span[1])) | np.isin(x, domain.markers)
    return np.asarray(inside | (np.isnan(x) & (None in domain.choices)))
