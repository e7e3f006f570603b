"""What a term tells of itself so that one record can be scored without making a table of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from bayesdsl.arrays import Floats

if TYPE_CHECKING:
    from bayesdsl.terms.term import Term


class Axis(NamedTuple):
    """One column of a term that encodes a row as Σ stride × the column's row in the lookup `alone`.

    Where the column has numbers, that row is the step among the lookup's `edges`, and the one after
    the last step is for a missing value.
    """

    alone: Term
    stride: int


class Parabola(NamedTuple):
    """ln P = peak - ((u - centre) × scale)² by class. u is the number or its logarithm, within `reach`."""

    peak: Floats
    centre: Floats
    scale: Floats
    reach: tuple[float, float]
    logarithmic: bool
