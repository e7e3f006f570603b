"""The neighbourhood of a record: the rows that differ from it only in the columns that may change.

It is the `Claim` that none of these rows is predicted to be some class, so that a counterfactual is a
counterexample, and the prover's bounds apply. The terms that no change reaches are scored once, on the record
itself, and counted with the prior.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import as_text
from bayesdsl.io.column_reader import BatchReader, get_scalar_column
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Plan
from bayesdsl.model.scoring import ScoringJob, score_one_job
from bayesdsl.spec.definition import find_affected_features, parse_derived_columns
from bayesdsl.verify.claim import Claim, Row
from bayesdsl.verify.comparisons import find_comparisons
from bayesdsl.verify.domains import ColumnUse, Domain, DomainBuilder
from bayesdsl.verify.goals import PredictionGoal
from bayesdsl.verify.moves import Moves, build_moves, find_refused_levels, reads_levels


@dataclass(frozen=True)
class _PartlyScoredPlan(Plan):
    """A plan whose prior takes in terms that are already scored, which may make it too small for a float."""

    scored: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def log_prior(self) -> Floats:
        return self.scored


class Neighbourhood(Claim):
    """The claim that no change of some columns of a record makes the model predict the class `label`.

    The record is the one row of `batch`. No derived column is set directly, so each follows its sources.

    Attributes:
        record: The record's value in each column that an example sets.
        moves: The changes that each changeable column may undergo.
        partitions: The cells of each of those columns, of which the first is the record's value.
    """

    def __init__(
        self, fitted: FittedModel, reader: BatchReader, batch: Batch, label: int, changeable: Sequence[str]
    ) -> None:
        self.fitted = fitted
        names = [str(name) for name in fitted.classes.labels]
        self.goal = PredictionGoal(label, names, False, fitted.costs, fitted.spec.abstain_below)
        self.conditions, self.given, self.varied, self.computed_domains = [], [], [], {}
        self.affected_columns, self.affected_terms = frozenset(), []
        reached = set(find_affected_features(fitted.spec, changeable))
        moving = [factor for factor in fitted.plan.active if factor.name in reached]
        self.plan = _score_fixed_terms(fitted.plan, moving, reader, batch)
        self.uses = _collect_uses(moving)
        self._expressions = parse_derived_columns(fitted.spec)
        self.computed = {
            name: self._expressions[name].replace_with_columns(())
            for name in self.uses
            if name in self._expressions
        }

        all_uses = _collect_uses(fitted.plan.factors)
        self.moves: dict[str, Moves] = {}
        self.domains = {}
        for name in self.resolve_columns(self.uses):
            leaves = [leaf for node in self.computed.values() for leaf in node.leaves() if leaf.name == name]
            # A feature of weight 0 still knows what training saw.
            uses = (all_uses if name in changeable else self.uses).get(name, [])
            comparisons = find_comparisons(self.computed.values(), name)
            builder = DomainBuilder(fitted, name, uses, leaves, False, comparisons)
            self.domains[name] = _read_own_value(builder, reader, batch)
            if name in changeable:
                self.moves[name] = build_moves(builder, self.domains[name], batch.columns[name].dtype)
        self.record: Row = {name: domain.choices[0] for name, domain in self.domains.items()}
        self.partitions = {name: moves.partition() for name, moves in self.moves.items()}
        self.domains |= {name: partition.domain for name, partition in self.partitions.items()}

    def is_scorable(
        self, plan: Plan, reader: BatchReader, batch: Batch, within: Mapping[str, Domain]
    ) -> Bools:
        """Tell in which rows the features accept every derived value, even under `unseen: error`."""
        scorable = super().is_scorable(plan, reader, batch, within)
        for name in self.computed:
            for use in self.uses[name]:
                if use.input.refuse_unseen and use.input.derivation is not None:
                    cells = reader.derive(name, use.input.derivation, batch).filter(pl.Series(scorable))
                    scorable[scorable] = ~find_refused_levels(use, cells, reader.case_sensitive)
        return scorable

    def find_successes(self, changes: Sequence[Row]) -> Bools:
        """Tell with which of these changes to the record the model predicts the class."""
        logs = self.score_rows([{**self.record, **change} for change in changes])
        return np.asarray(self.plan.predict_classes(np.exp(logs).T) == self.goal.label)


def _collect_uses(factors: Sequence[Factor]) -> dict[str, list[ColumnUse]]:
    uses = defaultdict(list)
    for factor in factors:
        for position, wanted in enumerate(factor.inputs):
            uses[wanted.column].append(ColumnUse(factor, position))
    return dict(uses)


def _score_fixed_terms(plan: Plan, moving: Sequence[Factor], reader: BatchReader, batch: Batch) -> Plan:
    """Return a plan of the `moving` factors alone, whose prior has the record's scores under the others."""
    names = {factor.name for factor in moving}
    fixed = replace(plan, factors=tuple(factor for factor in plan.active if factor.name not in names))
    scores = score_one_job([fixed], reader, ScoringJob(batch), "log_posterior")[0].scores[:, 0]
    scores = np.where(np.isnan(scores), -np.inf, scores)
    return _PartlyScoredPlan(
        plan.classes, np.exp(scores), tuple(moving), plan.costs, plan.abstain_below, scored=scores
    )


def _read_own_value(builder: DomainBuilder, reader: BatchReader, batch: Batch) -> Domain:
    """Return the domain of the record's value alone, read under the formats and markers of its table."""
    name = builder.name
    inputs = [*(use.input for use in builder.uses if use.factor.weight), *(x.source for x in builder.leaves)]
    number, quantity = None, builder.quantity
    for wanted in inputs:
        if wanted.accepts.kind == "numbers":
            values = reader.read(replace(wanted, reading=Numbers(), refuse_missing=False), batch)
            if not values.missing()[0]:
                number, quantity = float(np.asarray(values.as_numbers())[0]), values.written_as or quantity
    is_word = number is None and any(leaf.is_text for leaf in builder.leaves)
    if reader.read(ColumnInput(name, LevelReading()), batch).missing()[0]:
        text, is_word = None, False
    else:
        text = as_text(get_scalar_column(batch, name))[0]
    if reads_levels(builder) or is_word:
        return Domain("the record's value", pl.String, [text])
    return Domain("the record's value", pl.Float64, [number], quantity=quantity)
