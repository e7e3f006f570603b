"""The contract of a distribution: what it reads, what it counts, and how it estimates a term.

`Feature` is the core. It inherits the options of every feature from `options`, and defaults for parents,
tuning and the laws from `feature_mixins`. What only some features can do is in `feature_protocols`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from bayesdsl.columns.base import Input, Reading
from bayesdsl.columns.numbers import Numbers
from bayesdsl.distributions.feature_mixins import Checkable, Linkable, Tunable
from bayesdsl.distributions.statistics.base import Rows, Statistic
from bayesdsl.distributions.statistics.moments import Sums
from bayesdsl.distributions.term import Term
from bayesdsl.errors import did_you_mean, quoted
from bayesdsl.version import FORMAT_VERSION


class Feature(Linkable, Tunable, Checkable):
    """One declared feature. A subclass is a distribution: what it reads, counts and estimates.

    Only `summarise` and `estimate` must be written. The defaults read one column of numbers.
    """

    # The type that `summarise` returns.
    statistic: ClassVar[type[Statistic]] = Sums
    # The options that change what training counts. Models merge only if these agree.
    counting: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def summarise(self, values: Any, rows: Rows) -> Statistic:
        """Return the unsmoothed sufficient statistic of a batch of values."""

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> Term:
        """Return the term that scores, from a statistic whose labels are the model's classes."""

    def reading(self) -> Reading:
        """Say how the cells of a column become values."""
        return Numbers()

    def column_names(self) -> Sequence[str]:
        """Name the columns that it reads. With more than one, its values are `Several`."""
        return (self.column,)

    def inputs(self) -> tuple[Input, ...]:
        """Return each column with the way to read it and the values to refuse."""
        reading, required = self.reading(), self.missing == "error"
        return tuple(
            Input(name, reading, required, markers=self.missing_values) for name in self.column_names()
        )

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        """Find options that are valid alone but not together."""
        options = [name for name in type(self).model_fields if name != "pin"]
        for name in self.pin:
            if name not in options:
                message = f"cannot pin {quoted(name)}: a {self.distribution} feature has no such option"
                yield Conflict("pin", message, did_you_mean(name, options))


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
