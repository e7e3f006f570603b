"""The contract of a term, which holds the numbers that give one feature's log-likelihood.

`Term` is the core. It inherits defaults for wording and export from `term_mixins`. What only some terms can
do, such as bound themselves or list their levels, is in `term_protocols`.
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

# A number is brought in to this many standard deviations, so that its square stays finite.
FARTHEST = 1e130
# With less variance a feature counts as constant, since a small share of it would leave the range of floats.
LEAST_VARIANCE = 1e-280


class Term(Describable, Exportable):
    """The fitted likelihood of one feature. A subclass must write the five abstract methods.

    Logarithms are natural, and leave out the feature's weight.
    """

    @abstractmethod
    def encode(self, values: Any) -> Any:
        """Turn the feature's Values into whatever `log_likelihoods` needs, such as level numbers."""

    @abstractmethod
    def log_likelihoods(self, encoded: Any) -> Floats:
        """Return ln P(value | class) as rows by classes. A row that gives no evidence has zeros."""

    @abstractmethod
    def parameters(self) -> Mapping[str, Any]:
        """Return the fitted parameters as columns.

        They have one row for each class, unless a column named `class` numbers the class of each row.
        """

    @abstractmethod
    def observed(self) -> Sequence[Observed]:
        """Return what training saw of each of the feature's columns."""

    @abstractmethod
    def typical(self, share: Floats, draws: int) -> Typical:
        """Return about `draws` representative values for each class, from which importance is computed.

        A class's `share` is its prior divided by its training weight.
        """

    def missing(self, values: Values) -> Bools:
        """Tell which rows have no value for the term to score."""
        return values.missing()

    def evidence(self, encoded: Any) -> Floats:
        """Return each row's share of the feature's `offsets`: 1 where it has evidence, and 0 where not."""
        return np.asarray(self.log_likelihoods(encoded).any(axis=1), np.float64)


@dataclass(frozen=True)
class Typical:
    """Encoded values that stand for a feature, and the chance that a row has each.

    With very many classes, `encoded` is indexed by an array of rows.
    """

    encoded: Any
    chance: Floats
