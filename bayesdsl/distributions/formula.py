"""The input and the output of a reference formula.

A reference formula is a second, plain Python implementation of a distribution, against which the laws of
`bayesdsl.testing` check the fast one. `Feature.reference` is given a `Training` and returns a `Formula`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Protocol

# The relative rounding error of one float, times a margin for the few dozen operations in a term.
ROUNDING_ERROR = 64 * 2.0**-52


@dataclass(frozen=True)
class Likelihood:
    """P(value | class) in high precision, as factor × e^exponent. `Likelihood()` is 1, which is no evidence.

    Attributes:
        factor: The part of the likelihood that is not in the exponent.
        exponent: The power of e. It is kept apart because e^(-1e200) underflows even a Decimal.
        slack: How far a correct float computation of the logarithm may be off, in units of 64 × 2⁻⁵².
        evidence: The fraction of the feature's offsets that the row gets, or None if it is all or none.

    Example:
        >>> import bayesdsl.extend as extend
        >>> extend.Likelihood.from_log(-2.5).exponent
        Decimal('-2.5')
    """

    factor: Decimal = Decimal(1)
    exponent: Decimal = Decimal(0)
    slack: float = 0.0
    evidence: Decimal | None = None

    @classmethod
    def from_log(cls, logarithm: float, *, error: float = 1e-9) -> Likelihood:
        """Build a likelihood from its logarithm as a float.

        Args:
            logarithm: The natural logarithm, which may be -inf.
            error: How far the term's log-likelihood may be from it.

        Returns:
            The likelihood e^logarithm.
        """
        if logarithm == -math.inf:
            return cls(Decimal(0))
        return cls(exponent=Decimal(logarithm), slack=error / ROUNDING_ERROR)


class NumberReader(Protocol):
    """Parses single cells in plain Python, independently of the code that reads tables."""

    def number(self, cell: Any) -> float | None:
        """Return the number in a cell, or None if it is missing."""


@dataclass(frozen=True)
class Training:
    """One feature's options and training rows, from which `Feature.reference` builds its formula.

    Attributes:
        options: The feature's options, by name.
        rows: The class index, the exact weight and the unparsed cell of each training row.
        classes: The number of classes.
        cells: A parser, whose `number(cell)` gives the number in a cell, or None if it is missing.
        find_class: A function from a label to the index of its class, or to None if there is no such class.

    Example:
        >>> import bayesdsl.extend as extend
        >>> from fractions import Fraction
        >>> from types import SimpleNamespace
        >>> rows = [(0, Fraction(1), 2.5), (1, Fraction(1), None)]
        >>> parser = SimpleNamespace(number=lambda cell: cell)
        >>> extend.Training({"smoothing": 1.0}, rows, classes=2, cells=parser).numbers()
        [(0, Fraction(1, 1), Fraction(5, 2))]
    """

    options: dict[str, Any]
    rows: Sequence[tuple[int, Fraction, Any]]
    classes: int
    cells: NumberReader
    find_class: Callable[[str], int | None] = lambda label: None

    @property
    def smoothing(self) -> Fraction:
        """The option `smoothing`, as an exact fraction."""
        return Fraction(self.options["smoothing"])

    def is_common(self, count: Fraction | float) -> bool:
        """Tell whether a level or word was counted often enough to pass the option `min_count`.

        Args:
            count: Its weighted count, which is rounded to twelve digits.

        Returns:
            True if it is kept. A `min_count` of 1 keeps everything.
        """
        min_count = self.options["min_count"]
        return bool(min_count == 1 or float(f"{float(count):.12g}") >= min_count)

    def numbers(
        self, read: Callable[[Any], float | None] | None = None
    ) -> list[tuple[int, Fraction, Fraction]]:
        """Parse the training rows as numbers, leaving out those that are missing.

        Args:
            read: A function from a cell to its number or None. The default is `cells.number`.

        Returns:
            The class index, the weight and the number of each row, the last two as exact fractions.
        """
        read = read or self.cells.number
        return [
            (label, weight, Fraction(number))
            for label, weight, cell in self.rows
            if (number := read(cell)) is not None
        ]


# A function from one cell to a Likelihood for each class. With several columns it takes a tuple of cells.
Formula = Callable[[Any], list[Likelihood]]


def fraction_to_decimal(number: Fraction) -> Decimal:
    """Convert a fraction to a Decimal, with the precision of the current context."""
    return Decimal(number.numerator) / number.denominator
