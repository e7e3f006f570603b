"""Splitting the log-odds of one class against another into parts that a reader can be told.

A *margin* is a part of those log-odds. By column, each term is shared among the columns that it reads (see
`attribution`), and offsets count with the prior. By term, each feature keeps its own, offsets included.
Either way a text or a list has a margin for each word, and the margins add up to the log-odds.

Reasons and the `explain` command both come from `split_evidence`. So this is the one place that applies the
spec's `columns`: it uses their labels and level names, and pools whatever must not be a reason.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import normalize_spelling
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces
from bayesdsl.errors import SpecError
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.model.attribution import (
    ColumnTerm,
    TermRows,
    format_column_values,
    list_column_terms,
    share_term,
)
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor
from bayesdsl.model.scoring import ScoredBatch
from bayesdsl.model.word_evidence import (
    WordEvidence,
    collect_words_by_column,
    collect_words_by_term,
    has_words,
)
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.descriptions import describe_column, find_withheld_columns

View = Literal["column", "term"]


def is_by_column(by: str) -> bool:
    """Tell which view a caller asked for, or raise a SpecError if it is neither."""
    if by not in ("term", "column"):
        raise SpecError(f"by is 'term' or 'column', not {by!r}")
    return by == "column"


@dataclass(frozen=True)
class EvidencePart(ABC):
    """The evidence of one column or term, with an entry for each row, or of a text, with one for each word.

    Attributes:
        spec: The model's spec.
        name: The name of the column or the feature.
        row: For each entry, the index of its row. Entries are sorted by row.
        margin: For each entry, its part in that row's log-odds.
    """

    kind: ClassVar[Literal["column", "term", "word"]]

    spec: Spec
    name: str
    row: Ints
    margin: Floats

    @property
    @abstractmethod
    def wording(self) -> Wording:
        """The words that go round a value in a phrase."""

    @abstractmethod
    def format_values(self, entries: Ints) -> pl.Series:
        """Return the value of some entries as text, spelled as in the table. A missing one is null."""

    @abstractmethod
    def name_values(self, entries: Ints) -> pl.Series:
        """Return the value of some entries with the names that the spec gives to levels."""

    @abstractmethod
    def find_unseen(self) -> Bools:
        """Tell for each entry whether training never saw its value."""

    def build_phrases(self, entries: Ints) -> pl.Series:
        """Put some entries into words, such as "island = Dream" or "sex is missing"."""
        return self.wording.build_phrases(self.name_values(entries))

    def get_whole(self) -> EvidencePart:
        """Return a part with one entry for each row, which stands for a text that has no words."""
        return self


class Wording(NamedTuple):
    """The subject of a phrase, and the text before and after its value."""

    subject: str
    before: str = " = "
    after: str = ""

    def build_phrases(self, values: pl.Series) -> pl.Series:
        """Return a phrase for each value. Null is a missing value."""
        return (self.subject + self.before + values + self.after).fill_null(f"{self.subject} is missing")


class SplitEvidence(NamedTuple):
    """The log-odds of a batch, less the prior's, in parts that add up to them.

    Attributes:
        parts: The evidence that may be given as a reason.
        offsets: For each row, the margin of the offsets that count with the prior.
        withheld: For each row, the margin of all that must not be a reason, or None if nothing is such.
    """

    parts: Sequence[EvidencePart]
    offsets: Floats
    withheld: Floats | None


def split_evidence(
    fitted: FittedModel, scored: ScoredBatch, reader: BatchReader, one: Ints, other: Ints, by: View
) -> SplitEvidence:
    """Split each row's log-odds of the class `one` against `other`. Both have a class index for each row."""
    splitter, offsets = _Splitter(fitted, scored, reader, one, other), np.zeros(len(one))
    withheld_columns, parts, withheld = find_withheld_columns(fitted.spec), [], []
    # A value that rules out both classes has an undefined margin.
    with np.errstate(invalid="ignore"):
        for part, columns in splitter.split_by_column() if is_by_column(by) else splitter.split_by_term():
            if withheld_columns.isdisjoint(columns):
                parts.append(part)
            else:
                withheld.append(np.bincount(part.row, zero_undefined(part.margin), len(one)))
        for factor, encoded in zip(fitted.plan.active, scored.encoded, strict=True):
            if by == "column" and factor.offsets is not None:
                offsets += factor.term.evidence(encoded) * (factor.offsets[one] - factor.offsets[other])
        return SplitEvidence(parts, offsets, np.sum(withheld, axis=0) if withheld else None)


def zero_undefined(margins: Floats) -> Floats:
    """Replace NaN log-odds with 0, since a value that rules both classes out favours neither."""
    return np.where(np.isnan(margins), 0.0, margins)


@dataclass(frozen=True)
class _Splitter:
    """Yields the parts of a batch's evidence, each with the columns that it would give away."""

    fitted: FittedModel
    scored: ScoredBatch
    reader: BatchReader
    one: Ints
    other: Ints

    @cached_property
    def _rows(self) -> Ints:
        return np.arange(len(self.one))

    def split_by_term(self) -> Iterator[tuple[EvidencePart, Sequence[str]]]:
        """Yield a part for each feature. Text features whose words are added up have one between them."""
        plan, scored, spec = self.fitted.plan, self.scored, self.fitted.spec
        words_by_feature = collect_words_by_term(plan, scored.values)
        for factor, values, encoded in zip(plan.active, scored.values, scored.encoded, strict=True):
            columns, words = [source.column for source in factor.inputs], words_by_feature.get(factor.name)
            if words is None:
                margin = factor.margins(encoded, self.one, self.other, len(plan.classes))
                yield (
                    _TermPart(spec, factor.name, self._rows, margin, factor, scored, values, encoded),
                    columns,
                )
            elif words.factor is factor:
                yield self._build_word_part(factor.name, words, values, encoded), columns

    def split_by_column(self) -> Iterator[tuple[EvidencePart, Sequence[str]]]:
        """Yield a part for each column's value, and one for its words if it is read as text or lists."""
        scored, terms = self.scored, list_column_terms(self.fitted)
        words_by_column = collect_words_by_column(self.fitted.plan, scored.values)
        margins: dict[str, Floats] = {}
        uses: dict[str, list[_Use]] = {}
        for term, values, encoded in zip(terms, scored.values, scored.encoded, strict=True):
            if has_words(term.factor):
                if words := words_by_column.pop(column := term.factor.inputs[0].column, None):
                    yield self._build_word_part(column, words, values, encoded), [column]
                continue
            for column, margin in zip(term.inputs, self._share_margins(term, values, encoded), strict=True):
                margins[column] = margins.get(column, 0.0) + zero_undefined(margin)
                uses.setdefault(column, []).extend(
                    _Use(term.factor, position, values, encoded) for position in term.inputs[column]
                )
        format_all = cache(partial(format_column_values, self.fitted, terms, scored, self.reader))
        for column, margin in margins.items():
            part = _ColumnPart(self.fitted.spec, column, self._rows, margin, uses[column], format_all)
            yield part, [column, *(use.factor.inputs[use.position].column for use in uses[column])]

    def _share_margins(self, term: ColumnTerm, values: Values, encoded: Any) -> Floats:
        """Return a term's margins, without its offsets, by column and row."""
        factor, classes = replace(term.factor, offsets=None), len(self.fitted.classes)
        if len(term.inputs) == 1:
            return factor.margins(encoded, self.one, self.other, classes)[None]
        margins = np.zeros((len(term.inputs), len(self.one)))
        if isinstance(factor.term, SumOfPieces):
            # The term is already a sum over its columns of counts, so those are its Shapley values.
            pieces, place = factor.term.pieces(values), term.owners
            np.add.at(
                margins, (place[pieces.entry], pieces.row), factor.piece_margins(pieces, self.one, self.other)
            )
            return margins
        for block, shares in share_term(term, TermRows(factor, encoded, values, len(self.one), classes)):
            rows = np.arange(shares.shape[1])
            margins[:, block] = shares[:, rows, self.one[block]] - shares[:, rows, self.other[block]]
        return margins

    def _build_word_part(self, name: str, words: WordEvidence, values: Values, encoded: Any) -> _WordPart:
        spec, nothing = self.fitted.spec, np.zeros(len(self.one))
        whole = _TermPart(spec, name, self._rows, nothing, words.factor, self.scored, values, encoded)
        return _WordPart(spec, name, words.row, words.margins(self.one, self.other), words, whole)


class _Use(NamedTuple):
    """One input of a factor that a column owns, with what the factor read and encoded."""

    factor: Factor
    position: int
    values: Values
    encoded: Any


@dataclass(frozen=True)
class _ColumnPart(EvidencePart):
    """A column's share of all the terms that read it. `format_all` gives the values of every column."""

    kind = "column"

    uses: Sequence[_Use]
    format_all: Callable[[], dict[str, pl.Series]]

    @property
    def wording(self) -> Wording:
        return Wording(describe_column(self.spec, self.name).label)

    def format_values(self, entries: Ints) -> pl.Series:
        return self.format_all()[self.name].gather(entries)

    def name_values(self, entries: Ints) -> pl.Series:
        return describe_column(self.spec, self.name).name_levels(self.format_values(entries))

    def find_unseen(self) -> Bools:
        """Tell in which rows the value is new to every term that reads it."""
        unseen = np.ones(len(self.row), bool)
        for factor, position, values, encoded in self.uses:
            term = factor.term
            found = term.unseen_in_column(position, values, encoded) if isinstance(term, Discrete) else None
            unseen &= False if found is None else found
        return unseen


@dataclass(frozen=True)
class _TermPart(EvidencePart):
    """One feature's evidence, with what its factor read and encoded."""

    kind = "term"

    factor: Factor
    scored: ScoredBatch
    values: Values
    encoded: Any

    @cached_property
    def _is_described(self) -> bool:
        """Whether the spec has words for a column of the term, which then replace the term's own."""
        described = (self.spec.columns.get(source.column) for source in self.factor.inputs)
        is_counts = isinstance(self.factor.term, SumOfPieces) and not has_words(self.factor)
        return not is_counts and any(
            settings and (settings.label or settings.levels) for settings in described
        )

    @property
    def wording(self) -> Wording:
        subject = self.factor.subject if self.name == self.factor.name else self.name
        if self._is_described:
            subject = describe_column(self.spec, self.factor.inputs[0].column).label
        return Wording(subject, *self.factor.term.phrasing)

    def format_values(self, entries: Ints) -> pl.Series:
        missing = self.factor.term.missing(self.values.take(entries))
        return self.scored.format_values(self.factor, entries).set(pl.Series(missing), None)

    def name_values(self, entries: Ints) -> pl.Series:
        text, (first, *others) = self.format_values(entries), self.factor.inputs
        if not self._is_described:
            return text
        if not others:
            return describe_column(self.spec, first.column).name_levels(text)
        phrases: list[pl.Series] = []
        for source, values in zip(self.factor.inputs, self.values.take(entries).parts(), strict=True):
            column = describe_column(self.spec, source.column)
            cells = normalize_spelling(self.scored.read_cells(source).gather(entries))
            named = column.name_levels(cells).set(pl.Series(values.missing()), None)
            phrases.append(
                Wording(column.label).build_phrases(named) if phrases else named.fill_null("missing")
            )
        joint = ", given " if self.spec.features[self.factor.name].parent_names() else " and "
        rest = reduce(lambda before, more: before + " and " + more, phrases[1:])
        return (phrases[0] + joint + rest).set(text.is_null(), None)

    def find_unseen(self) -> Bools:
        term = self.factor.term
        unseen = term.unseen(self.values, self.encoded) if isinstance(term, Discrete) else None
        return np.zeros(len(self.row), bool) if unseen is None else unseen


@dataclass(frozen=True)
class _WordPart(EvidencePart):
    """The evidence of each word of a text or element of a list or, by term, of each column of counts."""

    kind = "word"

    words: WordEvidence
    whole: _TermPart

    @property
    def wording(self) -> Wording:
        return self.whole.wording

    def format_values(self, entries: Ints) -> pl.Series:
        return self.words.names.gather(entries)

    def name_values(self, entries: Ints) -> pl.Series:
        factor, names = self.words.factor, self.format_values(entries)
        if has_words(factor):
            return describe_column(self.spec, factor.inputs[0].column).name_levels(names)
        labels = {name: settings.label for name, settings in self.spec.columns.items() if settings.label}
        return names.replace(labels) if labels else names

    def find_unseen(self) -> Bools:
        return ~self.words.find_known_words()

    def get_whole(self) -> EvidencePart:
        return self.whole
