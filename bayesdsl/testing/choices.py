"""Strategies for numbers and elements whose examples depend on the seed alone.

Hypothesis mixes the literals of whichever modules are imported into the integers and floats that it draws,
and has no setting against that. It leaves out integers below 100, so everything here is built from those.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TypeVar

from hypothesis import strategies as st

Element = TypeVar("Element")

_BASE = 100
_FRACTION_STEPS = _BASE**3 - 1


def integers(low: int, high: int) -> st.SearchStrategy[int]:
    """Draw a whole number from `low` to `high`, both included. It shrinks toward `low`."""
    size, places = high - low + 1, 0
    while size > _BASE ** (places + 1):
        places += 1
    digits = st.tuples(st.integers(0, (size - 1) // _BASE**places), *[st.integers(0, _BASE - 1)] * places)
    return digits.map(lambda drawn: low + reduce(lambda total, digit: total * _BASE + digit, drawn) % size)


def floats(low: float, high: float) -> st.SearchStrategy[float]:
    """Draw one of a million evenly spaced numbers from `low` to `high`. It shrinks toward `low`."""
    return integers(0, _FRACTION_STEPS).map(lambda step: low + (high - low) * (step / _FRACTION_STEPS))


def signed(magnitudes: st.SearchStrategy[float]) -> st.SearchStrategy[float]:
    """Draw one of the magnitudes with either sign. It shrinks toward the positive one."""
    return st.builds(lambda size, negative: -size if negative else size, magnitudes, st.booleans())


def elements(values: Sequence[Element]) -> st.SearchStrategy[Element]:
    """Draw one of the values, however many there are. It shrinks toward the first."""
    if len(values) <= _BASE:
        return st.sampled_from(values)
    return integers(0, len(values) - 1).map(lambda index: values[index])
