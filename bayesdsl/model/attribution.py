"""Sharing each term of a model among the columns that it reads.

A column is *unknown* when it adds nothing, as a missing value does under `missing: skip`. A term of several
columns is shared by Shapley values: a column's part is what the term gains when that column becomes known,
averaged over the orders in which they might. The parts add up to the term. Offsets belong to no column.

A derived number of one numeric column, such as ln(x), counts as that column, which *owns* it. Any other
derived column is a column of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import ColumnInput, Values, combine_column_values
from bayesdsl.columns.cell_formats import find_quantities
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.spelling import normalize_spelling
from bayesdsl.distributions.term_protocols import MultiColumn, SumOfPieces
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor
from bayesdsl.model.scoring import ScoredBatch
from bayesdsl.spec.definition import parse_derived_columns

# A term of more columns than this averages a few fixed orders, each beside its reverse, and not all.
_MOST_EXACT_COLUMNS, _ORDERS = 8, 2
# Rows are shared out in blocks of about this many scores.
_SCORES_AT_ONCE = 1 << 22

# New values for some of a factor's inputs, by position. None makes an input unknown.
InputChanges = Mapping[int, Values | None]


@dataclass(frozen=True)
class ColumnTerm:
    """A factor, seen as a function of columns.

    Attributes:
        factor: The factor.
        inputs: For each column that it reads, the positions of the inputs that the column owns.
    """

    factor: Factor
    inputs: Mapping[str, Sequence[int]]

    @property
    def owners(self) -> Ints:
        """For each of the factor's inputs, the index in `inputs` of the column that owns it."""
        owners = np.zeros(len(self.factor.inputs), np.intp)
        for index, positions in enumerate(self.inputs.values()):
            owners[list(positions)] = index
        return owners

    def hide(self, *columns: str) -> dict[int, Values | None]:
        """Return the changes that make these columns unknown."""
        return {position: None for column in columns for position in self.inputs[column]}


@dataclass(frozen=True)
class TermRows:
    """Rows of one factor, which can be scored again with some of its inputs changed or unknown.

    `values` are needed only for a term of several inputs that is not `MultiColumn`. Such a term reads
    numbers, and an unknown one is given to it as missing.
    """

    factor: Factor
    encoded: Any
    values: Values | None
    size: int
    classes: int

    def take(self, rows: Ints) -> TermRows:
        """Return these rows, which may repeat."""
        if isinstance(self.factor.term, MultiColumn) or self.values is None:
            return replace(self, encoded=self.encoded[rows], values=None, size=len(rows))
        values = self.values.take(rows)
        return replace(self, encoded=self.factor.term.encode(values), values=values, size=len(rows))

    def score(self, changes: InputChanges) -> Floats:
        """Return the weighted log-likelihoods by row and class, without offsets, after some changes."""
        term, inputs = self.factor.term, len(self.factor.inputs)
        if len(changes) == inputs and all(values is None for values in changes.values()):
            return np.zeros((self.size, self.classes))
        if isinstance(term, MultiColumn):
            logs = term.score_with(self.encoded, changes)
        elif changes:
            unknown = Measured(np.full(self.size, np.nan))
            parts: list[Values] = [unknown] * inputs if self.values is None else list(self.values.parts())
            for position, values in changes.items():
                parts[position] = unknown if values is None else values
            logs = term.log_likelihoods(term.encode(combine_column_values(parts)))
        else:
            logs = term.log_likelihoods(self.encoded)
        return self.factor.weight * logs

    def score_steps(self, steps: Mapping[int, Values], hidden: InputChanges) -> Floats:
        """Return the scores by step, row and class, with some inputs set to each of their steps in turn."""
        term, (position, values) = self.factor.term, next(iter(steps.items()))
        if isinstance(term, MultiColumn) and len(steps) == 1 and not hidden:
            logs = term.score_steps(self.encoded, position, values)
            if logs is not None:
                return self.factor.weight * logs
        count = len(values.missing())
        step = np.arange(count).repeat(self.size)
        changes = {position: part.take(step) for position, part in steps.items()}
        scores = self.take(np.tile(np.arange(self.size), count)).score({**changes, **hidden})
        return scores.reshape(count, self.size, self.classes)


# Describing a model asks for its terms several times for each column.
_terms_by_model: WeakKeyDictionary[FittedModel, Sequence[ColumnTerm]] = WeakKeyDictionary()


def list_column_terms(fitted: FittedModel) -> Sequence[ColumnTerm]:
    """Return a ColumnTerm for each factor that scores, in the order of `Plan.active`."""
    if fitted not in _terms_by_model:
        _terms_by_model[fitted] = _build_column_terms(fitted)
    return _terms_by_model[fitted]


def _build_column_terms(fitted: FittedModel) -> Sequence[ColumnTerm]:
    owners, terms = find_owners(fitted), []
    for factor in fitted.plan.active:
        inputs: dict[str, list[int]] = {}
        for position, source in enumerate(factor.inputs):
            inputs.setdefault(owners.get(source.column, source.column), []).append(position)
        terms.append(ColumnTerm(factor, inputs))
    return terms


def find_owners(fitted: FittedModel) -> dict[str, str]:
    """Return the column that owns each derived column."""
    quantities, owners = find_quantities(fitted.summary.formats), dict[str, str]()
    for name, expression in parse_derived_columns(fitted.spec).items():
        operands, owner = set(expression.list_direct_operands()), name
        operand = operands.pop() if len(operands) == 1 else None
        if operand is not None and (operand in owners or "numbers" in quantities.get(operand, ["numbers"])):
            owner = owners.get(operand, operand)
        owners[name] = owner
    return owners


def share_term(term: ColumnTerm, rows: TermRows) -> Iterator[tuple[slice, Floats]]:
    """Yield blocks of the rows, each with the Shapley values by column, row and class."""
    step = max(1, _SCORES_AT_ONCE // (rows.classes * len(term.inputs)))
    if len(term.inputs) == 1 or rows.size <= step:
        yield slice(None), _compute_shapley_values(term, rows)
        return
    for start in range(0, rows.size, step):
        block = np.arange(start, min(start + step, rows.size))
        yield slice(start, start + step), _compute_shapley_values(term, rows.take(block))


def _compute_shapley_values(term: ColumnTerm, rows: TermRows) -> Floats:
    """Return the Shapley values by column, row and class.

    With v(S) the term when only the columns S are known, and n columns in all, column i gets

        Σ over S without i of  |S|! (n − |S| − 1)! / n! × (v(S + i) − v(S))

    A class that some known columns rule out has v = −∞, which goes to the columns that first rule it out.
    """
    columns = list(term.inputs)
    if len(columns) == 1:
        return rows.score({})[None]
    shares = np.zeros((len(columns), rows.size, rows.classes))
    if isinstance(term.factor.term, SumOfPieces):
        # The term is already a sum over its columns of counts, so those are its Shapley values.
        pieces = term.factor.term.pieces(rows.values)
        scores = term.factor.weight * pieces.log_likelihoods(np.arange(rows.classes))
        np.add.at(shares, (term.owners[pieces.entry], pieces.row), scores)
        return shares
    ruling_out, impossible = np.zeros(shares.shape, bool), dict[frozenset[int], Bools]()
    for known, weights in _weigh_coalitions(len(columns)).items():
        value = rows.score(term.hide(*(column for index, column in enumerate(columns) if index not in known)))
        if (ruled_out := np.isneginf(value)).any():
            impossible[known], value = ruled_out, np.where(ruled_out, 0.0, value)
            for index in known:
                ruling_out[index] |= ruled_out & ~impossible.get(known - {index}, np.False_)
        for index in np.flatnonzero(weights).tolist() if value.any() else ():
            shares[index] += weights[index] * value
    if (whole := impossible.get(frozenset(range(len(columns))))) is not None:
        shares[ruling_out & whole] = -np.inf
    return shares


@cache
def _weigh_coalitions(count: int) -> dict[frozenset[int], Floats]:
    """Return the weight of each non-empty set's value in each column's share, the smaller sets first."""
    weights: dict[frozenset[int], Floats] = {}
    if count <= _MOST_EXACT_COLUMNS:
        for bits in range(1, 1 << count):
            member = np.array([bits >> index & 1 for index in range(count)], bool)
            size = int(member.sum())
            joining = 1 / (size * math.comb(count, size))
            staying_out = 1 / ((count - size) * math.comb(count, size)) if size < count else 0.0
            weights[frozenset(np.flatnonzero(member).tolist())] = np.where(member, joining, -staying_out)
    else:
        random = np.random.default_rng(0)
        orders = [random.permutation(count).tolist() for _ in range(_ORDERS)]
        for order in (*orders, *(order[::-1] for order in orders)):
            for size in range(1, count + 1):
                weight = weights.setdefault(frozenset(order[:size]), np.zeros(count))
                weight[order[size - 1]] += 1 / (2 * _ORDERS)
                weight[order[size : size + 1]] -= 1 / (2 * _ORDERS)
    return dict(sorted(weights.items(), key=lambda item: len(item[0])))


def list_training_rows(fitted: FittedModel, factor: Factor) -> tuple[TermRows, Floats]:
    """Return rows that stand for a factor's training data, and the share of the training rows behind each.

    For a term with parents they are the combinations that it counted, so a mean over them is exact.
    """
    classes = len(fitted.classes)
    draws = int(np.clip(_SCORES_AT_ONCE // classes**2, 1, 256))
    typical = factor.term.typical(np.full(classes, 1 / fitted.class_weight.sum()), draws)
    return TermRows(factor, typical.encoded, None, len(typical.chance), classes), typical.chance


def format_column_values(
    fitted: FittedModel, terms: Sequence[ColumnTerm], scored: ScoredBatch, reader: BatchReader
) -> dict[str, pl.Series]:
    """Return each column's value in every row of a batch, as text to read. A missing one is null."""
    shown: dict[str, pl.Series] = {}
    for term, values in zip(terms, scored.values, strict=True):
        factor, alone = term.factor, len(term.factor.inputs) == 1
        for source, part in zip(factor.inputs, values.parts(), strict=True):
            if source.column in term.inputs and source.column not in shown:
                text = (
                    scored.format_values(factor) if alone else normalize_spelling(scored.read_cells(source))
                )
                shown[source.column] = text.set(pl.Series(part.missing()), None)
    # The columns that remain are read only through what is derived from them.
    for column in {column for term in terms for column in term.inputs} - shown.keys():
        source = as_number_input(fitted, column)
        missing = reader.read(source, scored.batch).missing()
        shown[column] = normalize_spelling(scored.read_cells(source)).set(pl.Series(missing), None)
    return shown


def as_number_input(fitted: FittedModel, column: str) -> ColumnInput:
    """Return an input that reads a column, of the table or derived, as numbers."""
    expression = parse_derived_columns(fitted.spec).get(column)
    return ColumnInput(column, Numbers(), derivation=expression)
