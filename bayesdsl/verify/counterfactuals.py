"""Counterfactuals: the smallest change of a record with which the model predicts another class.

This module settles which columns may change, and confirms the answer on the changed record. `moves` has the
values that a column may take, `neighbourhood` the rows that they make, and `smallest_change` the search.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl.errors import SpecError, collect_warnings, did_you_mean, listed, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.objects import convert_to_column
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Label
from bayesdsl.model.records import Record
from bayesdsl.model.scoring import ScoringJob, open_for_scoring, score_one_job, select_scoring_columns
from bayesdsl.model.training import make_column_reader
from bayesdsl.spec.definition import collect_inputs, find_affected_columns, parse_derived_columns
from bayesdsl.spec.descriptions import find_withheld_columns
from bayesdsl.verify.elimination import UnprovedError
from bayesdsl.verify.neighbourhood import Neighbourhood
from bayesdsl.verify.record_values import make_example_cell, write_level, write_number
from bayesdsl.verify.smallest_change import find_smallest_change

# The search and the model must agree on a row's probabilities within this.
_AGREEMENT = 1e-6


@dataclass(frozen=True)
class Change:
    """One column's old and new value, and the size of the move as a share of the training rows."""

    column: str
    old: Any
    new: Any
    size: float


@dataclass(frozen=True)
class Counterfactual:
    """What has to change for a row to be predicted as the class `to`.

    Attributes:
        to: The class.
        prediction: What the model predicts for the row as it is, or None if it predicts nothing.
        changes: The changes. There are none if the class is predicted already, and None if no change will do.
        before: The probability of the class for the row as it is, or NaN if no class can produce the row.
        after: Its probability after the changes, or None if no change will do.
    """

    to: Label
    prediction: Label | None
    changes: Sequence[Change] | None
    before: float
    after: float | None


class CounterfactualFinder:
    """Finds counterfactuals for one class, with the same columns free to change in every row.

    Attributes:
        columns: The columns that may change, without any that no score depends on.
        max_changes: How many of them may change together.
    """

    def __init__(
        self, fitted: FittedModel, to: Label, change: str | Sequence[str] | None, max_changes: int
    ) -> None:
        if isinstance(max_changes, bool) or not isinstance(max_changes, int | np.integer) or max_changes < 1:
            raise SpecError(f"max_changes must be a whole number of at least 1, not {max_changes!r}")
        self._fitted, self._label = fitted, fitted.get_class_index(to)
        if len(fitted.classes) < 2:
            raise SpecError("the model has only one class, so no change can lead to another")
        self.columns, self.max_changes = _choose_columns(fitted, change), int(max_changes)

    def find_for_record(self, record: Record) -> Counterfactual:
        """Return the counterfactual of a valid record, with new values in the types of its old ones."""
        return self._find(*self._read_record(record), record)

    def find_for_row(self, reader: BatchReader, batch: Batch) -> Counterfactual:
        """Return the counterfactual of the one row of a batch."""
        return self._find(reader, batch, None)

    def _read_record(self, record: Record) -> tuple[BatchReader, Batch]:
        table = open_for_scoring(self._fitted, [record])
        (batch,) = table.batches(select_scoring_columns(self._fitted))
        return make_column_reader(self._fitted.spec, table), batch

    def _predict(self, reader: BatchReader, batch: Batch) -> tuple[int, Floats]:
        """Return the index of the class that is predicted for one row, or -1, and the probabilities."""
        plan = self._fitted.plan
        posterior = score_one_job([plan], reader, ScoringJob(batch), "posterior")[0].scores
        return int(plan.predict_classes(posterior)[0]), posterior[:, 0]

    def _find(self, reader: BatchReader, batch: Batch, record: Record | None) -> Counterfactual:
        labels, (chosen, before) = [*self._fitted.classes.labels, None], self._predict(reader, batch)
        result = Counterfactual(labels[self._label], labels[chosen], None, float(before[self._label]), None)  # type: ignore[arg-type]
        if chosen == self._label:
            return replace(result, changes=(), after=result.before)
        if not self.columns:
            return result
        try:
            with collect_warnings(), np.errstate(all="ignore"), single_threaded_blas:
                claim = Neighbourhood(self._fitted, reader, batch, self._label, self.columns)
                if not np.allclose(
                    np.exp(claim.score_rows([claim.record])[0]), before, 0, _AGREEMENT, equal_nan=True
                ):
                    raise UnprovedError("a value of the record is read in two ways that do not agree")
                if (found := find_smallest_change(claim, self.max_changes)) is None:
                    return result
                changes = [
                    self._describe(claim, name, found[name], batch, record)
                    for name in self.columns
                    if name in found
                ]
                new = {change.column: change.new for change in changes}
                if record is None:
                    chosen, after = self._predict(reader, _replace_cells(batch, new))
                else:
                    chosen, after = self._predict(*self._read_record({**record, **new}))
            if chosen != self._label:
                raise UnprovedError(f"the change of {listed([*new])} does not hold in the record's own types")
        except UnprovedError as error:
            reason = str(error).replace("the proof", "the search")
            raise SpecError(
                f"cannot tell for certain what the smallest change to {quoted(result.to)} is: {reason}; "
                "name fewer columns to change, or allow fewer changes"
            ) from None
        return replace(result, changes=changes, after=float(after[self._label]))

    def _describe(
        self, claim: Neighbourhood, column: str, value: Any, batch: Batch, record: Record | None
    ) -> Change:
        """Return the change of a column to a level or a number of the search, in the record's own type."""
        own, domain, cells = claim.record[column], claim.domains[column], batch.columns[column]
        old = like = cells[0] if record is None else record[column]
        profile = self._fitted.summary.profiles.get(column)
        if own is None:
            like = make_example_cell(profile.dtype if profile else None)
        if isinstance(value, str):
            is_flag = all(
                wanted.accepts.kind == "flags" and not wanted.accepts.declared
                for wanted in collect_inputs(self._fitted.spec)
                if wanted.column == column
            )
            new = write_level(value, like, is_flag=is_flag)
        elif record is None and isinstance(old, str | None):
            # A file has its numbers as text only for lack of types.
            old, new = (None if x is None else write_number(x, None, domain, ".") for x in (own, value))
        else:
            new = write_number(value, like, domain, batch.get_format(column).number.decimal or ".")
        old = None if own is None or (isinstance(old, float) and math.isnan(old)) else old
        return Change(column, old, new, float(claim.moves[column].measure([value])[0]))


def _replace_cells(batch: Batch, values: Mapping[str, Any]) -> Batch:
    """Return a batch of one row with new values in some columns."""
    columns = {name: convert_to_column([value]).cells for name, value in values.items()}
    stored = {name: mask for name, mask in batch.stored_as_number.items() if name not in values}
    return replace(batch, columns=batch.columns | columns, stored_as_number=stored)


def _choose_columns(fitted: FittedModel, change: str | Sequence[str] | None) -> list[str]:
    """Return the columns that may change and that a score depends on, after refusing any that cannot."""
    if not isinstance(change, Iterable | None):
        raise SpecError(f"change must be a column's name or a list of names, not {change!r}")
    named = _list_changeable(fitted) if change is None else [change] if isinstance(change, str) else [*change]
    if not named:
        raise SpecError("no column is named to change; name at least one, or leave the choice to the spec")
    for column in named:
        _refuse_unchangeable(fitted, column)
    read = {source.column for source in fitted.plan.sources}
    return [column for column in dict.fromkeys(named) if column in read]


def _list_changeable(fitted: FittedModel) -> list[str]:
    """Return the columns that the spec calls changeable, without those that must not be given as reasons."""
    spec = fitted.spec
    declared = [name for name, settings in spec.columns.items() if settings.changeable]
    withheld = set(find_withheld_columns(spec))
    for name, node in parse_derived_columns(spec).items():
        # To name the one source of a withheld column is to name that column.
        if name in withheld and len(sources := {leaf.name for leaf in node.leaves()}) == 1:
            withheld |= sources
    if offered := [name for name in declared if name not in withheld]:
        return offered
    fault = "every changeable column has 'reason: false'" if declared else "no column is changeable"
    raise SpecError(
        f"{fault} in the model's spec; name the columns that may change with change=[...] or --change "
        "COLUMN, or give some 'changeable: true' under 'columns'"
    )


def _refuse_unchangeable(fitted: FittedModel, column: str) -> None:
    """Raise a SpecError unless a column is one of the record's own, and holds a level or a number."""
    spec, plan, relations = fitted.spec, fitted.plan, fitted.relations
    expressions = parse_derived_columns(spec)
    joined = {*relations.aggregates, *relations.columns} if relations else set()
    sources = [leaf.name for leaf in expressions[column].leaves()] if column in expressions else [column]
    own = [name for name in dict.fromkeys(sources) if name not in joined]
    refusal = f"cannot change {quoted(column)}"
    if not own and sources:
        raise SpecError(f"{refusal}: it comes from a related table, whose rows stay as they are")
    if column in expressions:
        raise SpecError(f"{refusal}: it is derived, and follows its sources; change {listed(own)} instead")
    read = {source.column for source in plan.sources}
    moving = find_affected_columns(spec, [column]) & joined
    if relations:
        moving |= {name for name, node in relations.aggregates.items() if column in node.names()}
    if moving & read:
        raise SpecError(f"{refusal}: what the model reads of related tables would change with it")
    known = [wanted.column for wanted in collect_inputs(spec)]
    known += [name for node in expressions.values() for name in node.names()]
    if column not in (*known, *spec.columns):
        choices = sorted(read - joined)
        hint = did_you_mean(str(column), choices) or f"it reads {listed(choices)}"
        raise SpecError(f"the model does not read a column {quoted(column)}; {hint}")
    for wanted in plan.inputs:
        reads_it = wanted.column == column or (
            wanted.column in expressions and column in expressions[wanted.column].names()
        )
        if reads_it and (kind := wanted.accepts.kind) in ("text", "lists", "arrays"):
            raise SpecError(
                f"{refusal}: the model reads {kind} from it, and only levels, numbers and dates can be "
                "changed; name other columns"
            )
