"""The conditions in an expectation's `given`: the domain that each allows, and which rows meet it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools
from bayesdsl.columns.base import Values
from bayesdsl.columns.number_parser import parse_numbers
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import as_text, to_string_series
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces, Tabular
from bayesdsl.errors import DataError, did_you_mean, listed, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch, InvalidValuesError
from bayesdsl.model.fitted import FittedModel
from bayesdsl.spec.definition import Within
from bayesdsl.verify.domains import ColumnUse, Domain, DomainBuilder, build_word_domain, choose_dtype

# A misspelt value is compared with about so many known ones, to suggest the right one.
_MAX_HINT_CANDIDATES = 5_000


@dataclass(frozen=True)
class Condition:
    """What `given` says about one column of a feature.

    `written` is one value, a tuple of values, a `Within` for a range or for words that must be contained, or
    None for a missing value.
    """

    fitted: FittedModel
    use: ColumnUse
    written: str | tuple[str, ...] | Within | None

    @property
    def is_range(self) -> bool:
        """Whether it gives a range of numbers, as opposed to listed values or words."""
        return isinstance(self.written, Within) and self.use.input.accepts.kind == "numbers"

    def build_domain(self, builder: DomainBuilder, label: int, others: Sequence[Condition]) -> Domain:
        """Return the values that the condition allows.

        `label` is the goal's class. A range is narrowed to the ranges among `others`, which are conditions on
        the same column.

        Raises:
            DataError: If no value is left, or the condition names a level or word that training never saw.
        """
        written, kind, uses = self.written, self.use.input.accepts.kind, builder.uses
        if written is None:
            missing = builder.build_missing(self.use)
            if not missing.choices or (self.use.input.refuse_missing and self.use.factor.weight):
                raise DataError(f"'given' has {self._name} missing, which 'missing: error' refuses")
            return missing
        if not isinstance(written, Within):
            return builder.respell_flags(self._build_listed_domain(written), self.use)
        if kind != "numbers":
            self._refuse_unknown_words(written.contains)
            return build_word_domain(uses, written.contains, label)
        ranges = [other._parse_range() for other in (self, *others) if other.is_range]
        least, most = float(np.fmax.reduce(ranges)[0]), float(np.fmin.reduce(ranges)[1])
        trained, domain = builder.build_numeric(math.nan, math.nan), builder.build_numeric(least, most)
        beyond = trained.span and (least > trained.span[1] or most < trained.span[0])
        reaches_marker = len(domain.with_markers([self.use]).choices) > 0
        if beyond and math.isnan(least + most) and not (trained.unbounded or reaches_marker):
            raise DataError(
                f"'given' puts {self._name} beyond what training saw, {trained.description}; "
                "give both 'min' and 'max'"
            )
        domain = builder.keep_flags(domain)
        is_empty = domain.span[0] > domain.span[1] if domain.span else not domain.choices
        if is_empty:
            raise DataError(f"'given' leaves {self._name} no value that it can take")
        return domain

    def is_met(self, reader: BatchReader, batch: Batch) -> Bools:
        """Tell which rows of a batch meet the condition."""
        written, wanted, term = self.written, self.use.input, self.use.factor.term
        if written is None:
            return reader.read(wanted, batch).missing()
        if wanted.accepts.kind == "numbers":
            x = np.asarray(reader.read(replace(wanted, reading=Numbers()), batch).as_numbers())
            if not isinstance(written, Within):
                return np.isin(x, self._build_listed_domain(written).choices)
            least, most = self._parse_range()
            # A count that is missing is 0.
            x = np.nan_to_num(x) if wanted.accepts.domain == "amount" else x
            return np.asarray(~(np.isnan(x) | (x < least) | (x > most)))
        values = reader.read(wanted, batch)
        if isinstance(written, Within):
            assert isinstance(term, SumOfPieces), "only text and lists have 'contains'"
            needed, present = term.pieces(self._read_words(written.contains)), term.pieces(values)
            names = needed.names.unique().to_list()
            return np.asarray(np.bincount(present.row, present.names.is_in(names), len(batch)) == len(names))
        domain = self._build_listed_domain(written)
        choices = self._read(domain.to_series(domain.choices))
        if isinstance(term, Tabular):
            return np.isin(
                term.encode_column(self.use.position, values), term.encode_column(self.use.position, choices)
            )
        allowed = choices.columns()[0].to_list()
        return np.array([cell in allowed for cell in values.columns()[0].to_list()], bool)

    @property
    def _name(self) -> str:
        return quoted(self.use.factor.name)

    def _parse_range(self) -> tuple[float, float]:
        """Return the least and the greatest number that is allowed, with NaN for an end that is left open."""
        within = self.written
        assert isinstance(within, Within), "only a range has limits"
        if self.use.input.column in within.contains:
            return 1.0, math.nan
        try:
            least, most = parse_numbers(to_string_series([within.min, within.max]), None, ()).numbers.tolist()
        except UnreadableError as error:
            raise DataError(f"'given' has a bound for {self._name} {error.unreadable.fault}") from None
        return least, most

    def _read(self, cells: pl.Series) -> Values:
        """Read values from `given` as the feature would, and blame `given` for one that it cannot read."""
        try:
            return self.use.read(cells, self.fitted.spec.case_sensitive)
        except InvalidValuesError as error:
            raise DataError(f"'given' has a value for {self._name} {error.invalid.fault}") from None

    def _read_words(self, words: Sequence[str]) -> Values:
        """Read each word, phrase or list element as a row of its own."""
        if self.use.input.accepts.kind == "lists":
            return self._read(pl.Series([[word] for word in words], dtype=pl.List(pl.String)))
        return self._read(to_string_series(words))

    def _build_listed_domain(self, choices: str | Sequence[str]) -> Domain:
        """Return the domain of just these values, after checking that the feature knows or can read them."""
        written = [choices] if isinstance(choices, str) else choices
        accepts, description = self.use.input.accepts, listed(written, 6)
        cells: Sequence[Any] = written
        if accepts.kind == "lists":
            separator = accepts.separator
            self._refuse_unseen(
                [element for cell in written for element in (cell.split(separator) if separator else [cell])]
            )
            cells = written if separator else [[element] for element in written]
        elif accepts.kind == "levels":
            cells = self._respell_exponents(written)
            self._refuse_unseen(cells)
        else:
            self._read(to_string_series(written))
        if accepts.kind != "numbers":
            return Domain(description, choose_dtype(self.use), cells)
        numbers = parse_numbers(to_string_series(written), None, ())
        return Domain(description, pl.Float64, sorted(numbers.numbers.tolist()), quantity=numbers.written_as)

    def _respell_exponents(self, written: Sequence[str]) -> list[str]:
        """Spell an unseen level such as 1.5e-05 as a column of floats does, which is 0.000015."""
        text = to_string_series(written)
        floats = as_text(text.cast(pl.Float64, strict=False))
        is_respelled = self._find_unseen(written) & text.str.contains("e[+-]").to_numpy()
        return floats.fill_null(text).zip_with(pl.Series(is_respelled), text).to_list()

    def _find_unseen(self, written: Sequence[str]) -> Bools:
        """Tell which values training is known never to have seen."""
        term, values, unseen = self.use.factor.term, self._read_words(written), None
        if len(self.use.factor.inputs) == 1 and isinstance(term, Discrete):
            unseen = term.unseen(values, term.encode(values))
        return np.zeros(len(written), bool) if unseen is None else unseen

    def _refuse_unseen(self, written: Sequence[str]) -> None:
        """Raise a DataError for a value that training never saw, since it is surely a typing mistake."""
        if (unseen := self._find_unseen(written)).any():
            raise self._make_unseen_error(written[int(unseen.argmax())])

    def _refuse_unknown_words(self, phrases: Sequence[str]) -> None:
        """Raise a DataError for a phrase, or any word of one, that is not in the vocabulary."""
        if self.use.input.accepts.kind == "text" and isinstance(term := self.use.factor.term, SumOfPieces):
            words = [word for phrase in phrases for word in phrase.split()]
            pieces = term.pieces(self._read_words(words))
            if (unknown := pieces.entry < 0).any():
                raise self._make_unseen_error(words[pieces.row[unknown][0]])
        self._refuse_unseen(phrases)

    def _make_unseen_error(self, written: str) -> DataError:
        known = self.use.list_known_values(_MAX_HINT_CANDIDATES)
        hint = did_you_mean(written, known) or f"it saw {listed(known)}"
        return DataError(f"training never saw {quoted(written)} in {self._name}; {hint}")
