"""The contract of a distribution, and the options that all of them share."""

from __future__ import annotations

import datetime
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.base import Input, Reading, Values
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import fold, tidy
from bayesdsl.distributions.formula import Formula, Training
from bayesdsl.distributions.statistics.base import Rows, Statistic
from bayesdsl.distributions.statistics.counts import POOLED
from bayesdsl.distributions.statistics.moments import Sums
from bayesdsl.distributions.term import Term
from bayesdsl.errors import DataError, did_you_mean, quoted
from bayesdsl.version import FORMAT_VERSION


def _spelled(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | datetime.date) else value


def _whole(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[0-9.]+[eE]\+?[0-9]{1,2}", value):
        return float(value)
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


# A name, level or label. It is kept as text, whatever it looks like.
Word = Annotated[str, BeforeValidator(_spelled), WithJsonSchema({"type": ["string", "number", "boolean"]})]
# A list of words, where a lone word may stand for a list of one.
Words = Annotated[
    tuple[Word, ...],
    BeforeValidator(_listed),
    WithJsonSchema(
        {"type": ["array", "string", "number"], "items": {"type": ["string", "number", "boolean", "null"]}}
    ),
]
# Lets an integer be written as 1e5.
WHOLE = BeforeValidator(_whole)
Number = Annotated[float, Field(ge=-limits.NUMBER, le=limits.NUMBER)]
Smoothing = Annotated[float, Field(ge=0, le=limits.SMOOTHING)]


class Options(BaseModel):
    """A frozen part of a spec. Attribute docstrings are the hover help in editors."""

    model_config = ConfigDict(
        defer_build=True, frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


MinCount = Annotated[int, Field(ge=1, le=10**15), WHOLE]


class Pruning(NamedTuple):
    """For each item that a feature counted: the key by which it is matched, and whether it is pruned."""

    keys: pl.Series
    pruned: Bools


def rounded(totals: Floats) -> Floats:
    """Round counts, so that the order in which fractional weights were added does not decide a comparison."""
    return pl.Series(totals).round_sig_figs(12).to_numpy()


def prune_levels(items: pl.Series, totals: Floats, min_count: int, case_sensitive: bool) -> Pruning:
    """Prune each level whose spellings together were counted fewer than `min_count` times.

    A `min_count` of 1 prunes nothing, not even a level of fractional weight. A missing value is no level.
    """
    keys = fold(tidy(items), case_sensitive)
    if min_count == 1:
        return Pruning(keys, np.zeros(len(keys), bool))
    level, _ = factorize(keys)
    rare = rounded(np.bincount(level, totals).astype(np.float64))[level] < min_count
    return Pruning(keys, (rare & (keys != "").to_numpy()) | (keys == POOLED).to_numpy())


# Other values for some options, and a way to propose a few such sets given the best feature so far.
Changes = Mapping[str, Any]
Round = Callable[[Any, Any], Iterable[Changes]]


@dataclass(frozen=True)
class Conflict:
    """An option that is valid alone but not beside the others."""

    option: str
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Context:
    """What an estimate needs to know beyond its own statistic."""

    classes: int
    case_sensitive: bool
    # The number of the class that a label names, or -1.
    place: Callable[[str], int] = lambda label: -1
    # A model of an earlier format is estimated by that format's rules, and so predicts as it did.
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class PoorFit:
    """A distribution misplaces up to `gap` of the values, and `better` would suit them."""

    gap: float
    better: str


@dataclass(frozen=True)
class View:
    """`changes` that read a column in another way, and the `rounds` that then tune the other options."""

    name: str
    description: str
    changes: Changes
    rounds: Sequence[Round] = ()


@dataclass(frozen=True)
class Rehearsal:
    """A term estimated from part of a statistic, and rows of the classes `truth` made from the rest."""

    term: Term
    encoded: Any
    truth: Ints


class Feature(Options):
    """One declared feature. A subclass is a distribution: what it reads, counts and estimates.

    Only `summarise` and `estimate` must be written. The defaults read one column of numbers.
    """

    # The type that `summarise` returns.
    statistic: ClassVar[type[Statistic]] = Sums
    # The options that change what training counts. Models merge only if these agree.
    counting: ClassVar[tuple[str, ...]] = ()
    # For the laws: values to try for each of its own options, simplest first.
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {}
    # For `tune`: values worth trying for some options.
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {}

    distribution: str
    smoothing: Smoothing = 1.0
    """Added to every count. 0 is maximum likelihood."""
    column: Word = ""
    """The column to read. The default is the feature's name."""
    weight: Annotated[float, Field(ge=0, le=limits.FEATURE_WEIGHT)] = 1.0
    """Multiplies the feature's log-likelihood. 0 removes the feature."""
    missing: Literal["skip", "error"] = "skip"
    """A missing value adds nothing (skip) or is refused (error)."""
    missing_values: Words = ()
    """Values that mean "missing" for this feature alone, beside those of data.missing."""
    offsets: dict[Word, Annotated[float, Field(ge=-limits.OFFSET, le=limits.OFFSET)]] | None = None
    """{class: number}, added to the scores of the rows in which this feature has evidence."""
    pin: Words = ()
    """Options that tuning leaves alone."""

    @classmethod
    def least(cls) -> dict[str, Any]:
        """An example of each option that has no default."""
        return {
            name: cls.examples[name][0] for name, field in cls.model_fields.items() if field.is_required()
        }

    # Reading.

    def reading(self) -> Reading:
        """How a column becomes values."""
        return Numbers()

    def column_names(self) -> Sequence[str]:
        """The columns that it reads. With more than one, its values are `Several`."""
        return (self.column,)

    def inputs(self) -> tuple[Input, ...]:
        reading, required = self.reading(), self.missing == "error"
        return tuple(
            Input(name, reading, required, markers=self.missing_values) for name in self.column_names()
        )

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        """Faults among options that are each valid."""
        options = [name for name in type(self).model_fields if name != "pin"]
        for name in self.pin:
            if name not in options:
                message = f"cannot pin {quoted(name)}: a {self.distribution} feature has no such option"
                yield Conflict("pin", message, did_you_mean(name, options))

    def named_classes(self) -> Mapping[str, Sequence[str]]:
        """The labels that each of its options names."""
        return {"offsets": list(self.offsets)} if self.offsets else {}

    def with_classes(self, renamed: Callable[[str], str]) -> Self:
        """The same feature, with those labels renamed."""
        offsets = self.offsets and {renamed(label): offset for label, offset in self.offsets.items()}
        return self.model_copy(update={"offsets": offsets})

    def parent_names(self) -> Sequence[str]:
        """The features on which it depends."""
        return ()

    def unfit_for_parents(self) -> str | None:
        """Why it can neither have parents nor be one, if it cannot."""
        return f"it is {self.distribution}"

    def monotone_in(self) -> str | None:
        """The option, if any, by which it promises that a probability only ever moves one way."""
        return None

    # Learning.

    @abstractmethod
    def summarise(self, values: Any, rows: Rows) -> Statistic:
        """The unsmoothed statistic of a batch of those values."""

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> Term:
        """The term that scores, from a statistic whose labels are the model's classes."""

    def continuing(self, statistic: Any) -> Feature:
        """The declared feature that reads more rows in the way that those behind the statistic were read."""
        return self

    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning | None:
        """Say which counted items are too rare to score, given how often each was counted.

        A feature whose items are not text from the table returns None.
        """
        return None

    def compacted(self, statistic: Any) -> Any:
        """The least of the statistic that gives the same estimate."""
        return statistic

    def numbers_per_class(self) -> int:
        """Return how many statistics are held for every class, however few rows the class has."""
        return 1

    def refuse_oversized(self, name: str, statistic: Any, classes: int) -> None:
        """Raise DataError if the statistic, or its term for so many classes, is past a limit."""

    def warnings(self, name: str, statistic: Any, case_sensitive: bool) -> Iterable[str]:
        """What the user should hear about the training values."""
        return ()

    def telling_spellings(self, statistic: Any, class_of_label: Ints) -> Sequence[str]:
        """Return the values that told the classes apart, if ignoring letter case makes them all one level."""
        return ()

    # Checking.

    def reference(self, training: Training) -> Formula | None:
        """Return the likelihood in plain Python, apart from the term. Laws that need one skip without it.

        The built-in distributions keep theirs in `bayesdsl.testing.reference`.
        """
        return None

    def unit_free(self) -> bool:
        """Whether posteriors stay the same when x becomes a x + b."""
        return False

    def tolerant(self) -> Self:
        """The feature that skips whatever this one refuses only because training never saw it."""
        return self

    def plain(self) -> Self:
        """The feature that does the same with the `columns` of the Values that this one reads."""
        return self

    # Advising.

    def rehearsal(self, statistic: Any, class_weight: Floats, draws: int) -> Rehearsal | None:
        """For a term whose own `typical` values would flatter it: `draws` fair rows for each class."""
        return None

    def poor_fit(self, values: Any, truth: Ints) -> PoorFit | None:
        """Whether real values, of the classes `truth`, are plainly of another shape."""
        return None

    def reshapable(self) -> bool:
        """Whether `tune` may give the column another distribution over numbers."""
        return False

    def suits(self, values: Any) -> bool:
        """Whether `tune` may choose this distribution for such values."""
        return True

    def tuning_rounds(self) -> Sequence[Round]:
        """Each round is given the best feature so far and the values, and proposes changes."""
        return [partial(_each_value, option, values) for option, values in self.tunable.items()]

    def views(self, values: Any) -> Sequence[View]:
        """Other ways to read its column, which `tune` may add beside it."""
        return ()


def _each_value(option: str, choices: Sequence[Any], feature: Feature, values: Values) -> list[Changes]:
    return [{option: choice} for choice in choices]


def refuse_large_table(feature: Feature, rows: int, classes: int) -> None:
    """Refuse a table of likelihoods that would not fit in memory."""
    if rows * classes > limits.TABLE_CELLS:
        raise DataError(
            f"column {quoted(feature.column)} needs {rows:,} × {classes:,} likelihoods, over the limit of "
            f"{limits.TABLE_CELLS:,}; leave it out or, for text, set 'min_count' or 'max_vocabulary'"
        )
