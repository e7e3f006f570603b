"""The units in which a file writes a column of amounts, and which of them contradict each other.

Only a unit that the text shows is known: a currency, or a percent sign. 18% is read as 0.18, so it fits a
file that has 0.18, as a workbook does, and contradicts one that has 18.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.cell_formats import ObservedFormats, find_units
from bayesdsl.errors import DataError, quoted

# Percentages that are all up to 100%, and plain numbers that are mostly too large to be such shares.
_PERCENTAGES, _NO_SHARES = "percentages", "plain numbers"
# The gap between these two lets shares near 100% be written either way.
_LARGEST_SHARE, _SMALLEST_NON_SHARE = 1, 2
# The ISO 4217 codes that each sign or word may stand for. Any other code stands for itself.
_CURRENCIES = {
    "$": "usd ars aud brl cad clp cop hkd mxn nzd sgd twd",
    "€": "eur",
    "£": "gbp egp",
    "¥": "jpy cny",
    "₩": "krw",
    "₹": "inr",
    "rmb": "cny",
    "lei": "ron",
}


def find_scale(numbers: Floats, *, percentages: bool) -> str | None:
    """Return the unit that the size of a column's numbers shows, or None if they fit either scale."""
    if not len(sizes := np.abs(numbers[np.abs(numbers) > 0])):
        return None
    if percentages:
        return _PERCENTAGES if sizes.max() <= _LARGEST_SHARE else None
    return _NO_SHARES if np.median(sizes) > _SMALLEST_NON_SHARE else None


def refuse_other_units(earlier: ObservedFormats, later: ObservedFormats, places: tuple[str, str]) -> None:
    """Raise a DataError if the two write a column in units that contradict. `places` names the two."""
    earlier_units = find_units(earlier)
    for column, units in find_units(later).items():
        for first, second in product(earlier_units.get(column, ()), units):
            if {first, second} == {_PERCENTAGES, _NO_SHARES}:
                advice = "18% is read as 0.18, so write the column one way"
            elif _are_different_currencies(first, second):
                first, second = (f"amounts in {unit.upper()}" for unit in (first, second))
                advice = "convert them to one currency"
            else:
                continue
            raise DataError(
                f"column {quoted(column)} has {first} in {places[0]} and {second} in {places[1]}; {advice}"
            )


def _are_different_currencies(first: str, second: str) -> bool:
    """Tell whether two units are certainly different currencies, and not two spellings of one."""
    pairs = list(product(_list_codes(first), _list_codes(second)))
    return bool(pairs) and all(one != other for one, other in pairs)


def _list_codes(unit: str) -> list[str]:
    """Return the codes of the currencies that a unit may stand for, or none if that is not known."""
    if codes := _CURRENCIES.get(unit) or _CURRENCIES.get(unit[-1]):
        return codes.split()
    return [unit] if len(unit) == 3 and unit.isascii() and unit.isalpha() else []
