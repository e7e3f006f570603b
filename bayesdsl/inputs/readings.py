"""The four ways in which a feature reads its column, and the values that each gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from bayesdsl.arrays import Floats

FALSE, TRUE, NO_FLAG = 0, 1, 2


@dataclass(frozen=True)
class Measured:
    """Numbers, with NaN where one is missing. Dates are seconds since 1970 UTC."""

    numbers: Floats
    dates: bool = False


@dataclass(frozen=True)
class Numbers:
    """Reads `Measured` values."""

    domain: Literal["any", "positive", "count"] = "any"


@dataclass(frozen=True)
class Flags:
    """Reads an array of FALSE, TRUE and NO_FLAG."""

    values: tuple[str, str] | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Levels:
    """Reads the column as it is; spellings are compared later, on distinct values."""

    declared: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Text:
    """Reads a `Bag` of tokens."""

    tokenizer: Literal["word", "whitespace", "char"] = "word"
    pattern: str | None = None
    lowercase: bool = True
    ngrams: tuple[int, int] = (1, 1)
    stop_words: tuple[str, ...] = ()
    binary: bool = False
    normalize: Literal["none", "l1", "l2"] = "none"

    @property
    def joiner(self) -> str:
        """What stands between the parts of an n-gram."""
        return "" if self.tokenizer == "char" else " "


Reading = Numbers | Flags | Levels | Text
