"""What a reference formula is given, and what it gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Protocol

# One float's rounding, times a margin for the few dozen operations that a term passes through.
ROUNDING = 64 * 2.0**-52


@dataclass(frozen=True)
class Likelihood:
    """factor × e^exponent. The exponent is kept apart because e^(-1e200) is beyond even Decimal.

    `slack` is how far a correct float computation of its logarithm may be off, in units of ROUNDING.
    `evidence` is the share of the feature's offsets that the row gets, if not simply all or none.
    """

    factor: Decimal = Decimal(1)
    exponent: Decimal = Decimal(0)
    slack: float = 0.0
    evidence: Decimal | None = None

    @classmethod
    def from_log(cls, logarithm: float, *, error: float = 1e-9) -> Likelihood:
        """From a log-likelihood in plain floats, which the engine's may miss by `error`."""
        if logarithm == -math.inf:
            return cls(Decimal(0))
        return cls(exponent=Decimal(logarithm), slack=error / ROUNDING)


class NumberReader(Protocol):
    """Reads single cells in plain Python, apart from the engine."""

    def number(self, cell: Any) -> float | None:
        """Return the number in a cell, or None if it is missing."""


@dataclass(frozen=True)
class Training:
    """One feature's options, and a (class, weight, cell) for each training row."""

    options: dict[str, Any]
    rows: Sequence[tuple[int, Fraction, Any]]
    classes: int
    cells: NumberReader
    # The number of the class that a label names, or None.
    place: Callable[[str], int | None] = lambda label: None

    @property
    def smoothing(self) -> Fraction:
        return Fraction(self.options["smoothing"])

    def is_common(self, count: Fraction | float) -> bool:
        """Tell whether an item that was counted so often passes `min_count`, to twelve digits."""
        least = self.options["min_count"]
        return bool(least == 1 or float(f"{float(count):.12g}") >= least)

    def numbers(
        self, read: Callable[[Any], float | None] | None = None
    ) -> list[tuple[int, Fraction, Fraction]]:
        """The class, weight and number of each row that has one."""
        read = read or self.cells.number
        return [(c, w, Fraction(x)) for c, w, cell in self.rows if (x := read(cell)) is not None]


# From a cell, or a tuple of the cells of several columns, to a Likelihood for each class.
Formula = Callable[[Any], list[Likelihood]]


def decimal(number: Fraction) -> Decimal:
    return Decimal(number.numerator) / number.denominator
