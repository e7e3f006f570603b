"""The base class of every distribution, which says what to read, what to count and how to estimate a term.

`Feature` is the core. It inherits the options of every feature from `options`, and defaults for parents,
tuning and the laws from `feature_mixins`. What only some features can do is in `feature_protocols`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from bayesdsl.columns.base import ColumnInput, Reading
from bayesdsl.columns.numbers import Numbers
from bayesdsl.distributions.feature_mixins import Checkable, Linkable, Tunable
from bayesdsl.distributions.statistics.base import Rows, Statistic
from bayesdsl.distributions.statistics.moments import Sums
from bayesdsl.distributions.term import Term
from bayesdsl.errors import did_you_mean, quoted
from bayesdsl.version import FORMAT_VERSION


class Feature(Linkable, Tunable, Checkable):
    """One feature of a spec, with its options as Pydantic fields. Each subclass is a distribution.

    A subclass names itself in the field `distribution`, and must write only `summarise` and `estimate`. By
    default it reads one column of numbers.

    Attributes:
        statistic: The type that `summarise` returns.
        counting: The names of the options that change what training counts. Two models merge only if they
            agree on these.
        tunable: For some options, the values that `tune` should try.
        examples: For each of the distribution's options, the values that `bayesdsl.testing` should try.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> from typing import Literal
        >>> class ExponentialTerm(extend.Density):
        ...     def __init__(self, training, rate):
        ...         super().__init__(training)
        ...         self.rate = rate
        ...     def log_density(self, x):
        ...         return np.log(self.rate) - self.rate * x
        ...     def parameters(self):
        ...         return {"rate": self.rate}
        >>> class Exponential(extend.Feature):
        ...     distribution: Literal["exponential"] = "exponential"
        ...     def reading(self):
        ...         return extend.Numbers("positive")
        ...     def summarise(self, values, rows):
        ...         return extend.Sums.of(values, rows, x=values.numbers)
        ...     def estimate(self, statistic, context):
        ...         rate = (statistic.count + 1) / (statistic["x"] + 1)
        ...         return ExponentialTerm(statistic.observed(), rate)
        >>> feature = Exponential(column="wait")
        >>> values = extend.Measured(np.array([2.0, 3.0, 9.0]))
        >>> statistic = feature.summarise(values, extend.Rows(np.array([0, 0, 1]), groups=2))
        >>> feature.estimate(statistic, extend.Context(classes=2, case_sensitive=False)).rate.tolist()
        [0.5, 0.2]
    """

    statistic: ClassVar[type[Statistic]] = Sums
    counting: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def summarise(self, values: Any, rows: Rows) -> Statistic:
        """Compute the sufficient statistic of one batch of training rows.

        Batches are summarised in threads and on other machines, and then added up, so this method must
        neither smooth nor keep state.

        Args:
            values: The feature's value in each row, of the type that `reading` gives.
            rows: The label code and the weight of each row.

        Returns:
            An instance of the class `statistic`.
        """

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> Term:
        """Estimate the distribution's parameters for each class, with any smoothing.

        Args:
            statistic: The total over all batches, with one label for each of the model's classes. A class
                may have had no values.
            context: What else is known of the model, such as its number of classes.

        Returns:
            The term that scores new rows.
        """

    def reading(self) -> Reading:
        """Say how the cells of a column are parsed and checked.

        Returns:
            The reading of each of the feature's columns. The default, `Numbers()`, accepts any number.
        """
        return Numbers()

    def column_names(self) -> Sequence[str]:
        """Name the columns that the feature reads.

        Returns:
            The names, by default only `column`. With more than one, the feature's values are `Several`.
        """
        return (self.column,)

    def inputs(self) -> tuple[ColumnInput, ...]:
        """Describe how each of the feature's columns is to be read.

        Returns:
            A `ColumnInput` for each column, with its name, its reading and the feature's rules for missing
            values.
        """
        reading, refuse_missing = self.reading(), self.missing == "error"
        return tuple(
            ColumnInput(name, reading, refuse_missing, markers=self.missing_values)
            for name in self.column_names()
        )

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        """Find options that are valid alone but not together.

        An override should also yield the conflicts that its base class finds.

        Args:
            case_sensitive: Whether the spec tells levels and labels apart by letter case.

        Yields:
            A `Conflict` for each problem.
        """
        options = [name for name in type(self).model_fields if name != "pin"]
        for name in self.pin:
            if name not in options:
                message = f"cannot pin {quoted(name)}: a {self.distribution} feature has no such option"
                yield Conflict("pin", message, did_you_mean(name, options))


@dataclass(frozen=True)
class Conflict:
    """A problem with an option that is valid alone but not together with the feature's other options.

    Attributes:
        option: The name of the option at which the error points in the spec.
        message: What is wrong.
        hint: What the user can do about it.

    Example:
        >>> import bayesdsl.extend as extend
        >>> extend.Conflict("low", "'low' is above 'high'", "swap them").option
        'low'
    """

    option: str
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Context:
    """What `Feature.estimate` is told about the model, beyond the feature's statistic.

    Attributes:
        classes: The number of classes.
        case_sensitive: Whether the spec tells levels and labels apart by letter case.
        find_class: A function from a label to the index of its class, or to -1 if there is no such class.
        format_version: The version of the model's file format. A model of an earlier format is estimated by
            that format's rules, so that it predicts as it did.
    """

    classes: int
    case_sensitive: bool
    find_class: Callable[[str], int] = lambda label: -1
    format_version: int = FORMAT_VERSION
