"""A column of free text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools, Ints
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.spelling import as_text, blank, copied
from bayesdsl.inputs.tokens import Bag, Tokenising, bag_of, overlong, weighed
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.inputs.values import Accepted, Conventions, Reading, Values


@dataclass(frozen=True)
class Text(Reading):
    """Reads `Documents`."""

    tokenising: Tokenising = field(default=Tokenising())
    binary: bool = False
    normalize: Literal["none", "l1", "l2"] = "none"

    @property
    def accepts(self) -> Accepted:
        return Accepted("text", words=self.tokenising.stop_words, cost=self.tokenising.cost)

    def read(self, column: pl.Series, conventions: Conventions) -> Documents:
        text = as_text(conventions.unmarked(column))
        if (where := overlong(text, self.tokenising)) is not None:
            fault = f"which is over the limit of {limits.CELL_TOKENS:,} tokens and n-grams in a cell"
            raise UnreadableError(where, fault, "shorten it, or use words or shorter n-grams")
        return Documents(text, self)


@dataclass(frozen=True)
class Characters(Reading):
    """Reads how many characters a text has once it is trimmed. An empty text is missing."""

    @property
    def accepts(self) -> Accepted:
        return Accepted("text")

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        length = as_text(conventions.unmarked(column)).str.strip_chars().str.len_chars()
        return Measured(length.replace(0, None).cast(pl.Float64).to_numpy())


@dataclass(frozen=True)
class Documents(Values):
    """A text for each row. It is tokenised when `bag` is first asked for, unless `tokens` has them."""

    text: pl.Series
    reading: Text
    tokens: Bag | None = None
    # Before Python 3.12, `cached_property` would let only one thread at a time tokenise.
    _bag: list[Bag] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def bag(self) -> Bag:
        if not self._bag:
            tokens = self.tokens or bag_of(self.text, self.reading.tokenising)
            self._bag.append(weighed(tokens, self.reading.binary, self.reading.normalize))
        return self._bag[0]

    def missing(self) -> Bools:
        return blank(self.text)

    def take(self, rows: Ints) -> Documents:
        ascending = bool((np.diff(rows) > 0).all())
        tokens = self.tokens.take(rows) if self.tokens and ascending else None
        return Documents(self.text[rows], self.reading, tokens)

    @classmethod
    def joined(cls, parts: Sequence[Documents]) -> Documents:
        return cls(copied([part.text for part in parts]), parts[0].reading)

    def columns(self) -> list[pl.Series]:
        return [self.text]

    def text_bytes(self) -> int:
        return int(self.text.str.len_bytes().cast(pl.Int64).sum())

    def shared(self, readings: Sequence[Reading]) -> Documents:
        reading = cast("Text", readings[0])
        if self.tokens and reading.tokenising == self.reading.tokenising:
            return Documents(self.text, reading, self.tokens)
        return Documents(self.text, reading, bag_of(self.text, reading.tokenising))
