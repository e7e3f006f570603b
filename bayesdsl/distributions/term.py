"""The base class of a term: the fitted parameters that give one feature's ln P(value | class).

A row's score for a class is the log prior plus the weighted sum of the model's terms. `Term` is the core. It
inherits defaults for wording and export from `term_mixins`. What only some terms can do, such as bound their
scores or list their levels, is in `term_protocols`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.base import Values
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term_mixins import Describable, Exportable

# A number is clipped to this many standard deviations from the mean, so that its square stays finite.
MAX_Z_SCORE = 1e130
# A feature with less variance counts as constant, since a small fraction of that variance would underflow.
MIN_VARIANCE = 1e-280


class Term(Describable, Exportable):
    """The fitted likelihood of one feature. A subclass must write the five abstract methods.

    Logarithms are natural, and leave out the feature's weight. For one column of numbers, `Density` needs
    less code.

    Attributes:
        phrasing: The text before and after a value, when an explanation puts it after the feature's name.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> class Sign(extend.Term):
        ...     count = np.array([[3.0, 1.0], [1.0, 3.0]])  # negative or not, by class
        ...     def encode(self, values):
        ...         return np.where(values.missing(), 2, values.numbers >= 0)
        ...     def log_likelihoods(self, encoded):
        ...         return np.vstack([np.log(self.count / 4), [0, 0]])[encoded]
        ...     def parameters(self):
        ...         return {"negative": self.count[0] / 4}
        ...     def observed(self):
        ...         return [extend.Observed(self.count.sum(axis=0), span=(-1.0, 1.0))]
        ...     def typical(self, share, draws):
        ...         return extend.Typical(np.array([0, 1]), self.count @ share)
        >>> term = Sign()
        >>> encoded = term.encode(extend.Measured(np.array([-2.0, np.nan])))
        >>> term.log_likelihoods(encoded).round(2).tolist()
        [[-0.29, -1.39], [0.0, 0.0]]
        >>> term.describe(0)
        'negative 0.75'
    """

    @abstractmethod
    def encode(self, values: Any) -> Any:
        """Convert the feature's values into the form that `log_likelihoods` needs, such as level indices.

        Args:
            values: The feature's value in each row, of the type that its reading gives.

        Returns:
            The encoded rows, usually as an array with an element for each.
        """

    @abstractmethod
    def log_likelihoods(self, encoded: Any) -> Floats:
        """Compute ln P(value | class) for each row and class.

        Args:
            encoded: What `encode` returned.

        Returns:
            An array of shape (rows, classes). A row that gives no evidence has zeros. It may hold -inf, but
            neither NaN nor +inf.
        """

    @abstractmethod
    def parameters(self) -> Mapping[str, Any]:
        """List the fitted parameters, as `Model.parameters` shows them.

        Returns:
            Columns by name. They have one row for each class, unless a column named `class` has the class
            index of each row.
        """

    @abstractmethod
    def observed(self) -> Sequence[Observed]:
        """Say what training saw of the feature's columns.

        Returns:
            An `Observed` for each column, in the order of `Feature.column_names`.
        """

    @abstractmethod
    def typical(self, share: Floats, draws: int) -> Typical:
        """Choose representative values of the feature, over which its importance is averaged.

        Args:
            share: For each class, its prior divided by its training weight. Multiplying a class's count by
                this gives a probability.
            draws: About how many values to give for each class.

        Returns:
            The encoded values, with the probability of each.
        """

    def missing(self, values: Values) -> Bools:
        """Tell which rows have no value for the term to score.

        Args:
            values: The feature's value in each row.

        Returns:
            A boolean for each row.
        """
        return values.missing()

    def evidence(self, encoded: Any) -> Floats:
        """Compute the fraction of the feature's `offsets` that is added to each row's scores.

        Args:
            encoded: What `encode` returned.

        Returns:
            A number for each row: by default 0 where all its log-likelihoods are 0, and otherwise 1.
        """
        return np.asarray(self.log_likelihoods(encoded).any(axis=1), np.float64)


@dataclass(frozen=True)
class Typical:
    """Representative values of a feature, from which its importance is computed.

    Attributes:
        encoded: The values as the term encodes them. With very many classes only some are scored at a time,
            so this must accept an array of row indices as a subscript.
        chance: For each value, the probability that a row has it.
    """

    encoded: Any
    chance: Floats
