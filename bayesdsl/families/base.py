"""The contract of a distribution, and the options that all of them share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.contrasts.gaps import Gaps
from bayesdsl.contrasts.numbers import Magnitudes
from bayesdsl.errors import DataError, did_you_mean, quoted
from bayesdsl.families.options import Options, Smoothing, Word, Words
from bayesdsl.families.pruning import Pruning
from bayesdsl.inputs.measured import Numbers
from bayesdsl.inputs.values import Input, Reading, Values
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.stats.sums import Sums
from bayesdsl.terms.term import Term
from bayesdsl.version import FORMAT_VERSION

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
        """The likelihood in plain Python, written apart from the term. Laws that need one skip without."""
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

    # Watching for drift.

    def contrasts(self, statistic: Any, term: Any, values: Any, survey: Survey) -> Sequence[Contrast]:
        """What training saw, against new values. By default the gaps, and any Moments of the statistic."""
        gaps = Gaps.besides(term.observed()[0].count, values.missing(), survey)
        if (moments := statistic.of_numbers()) is None:
            return [gaps]
        # With a label for each row, the statistic shows what number it keeps of each.
        rows = len(survey.weight)
        each = cast("Moments", self.summarise(values, Rows(np.arange(rows), rows)).of_numbers())
        return [gaps, Magnitudes(moments, np.where(each.weight > 0, each.mean, np.nan), survey)]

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
