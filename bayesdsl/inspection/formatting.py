"""Format names and numbers for a reader, in the same way on a terminal and on a page."""

import math
from collections.abc import Iterable

# A reader is shown at most this many characters of a name or a value.
_LONGEST_SHOWN = 200
# The size of an effect is given up to this many log-odds.
_LARGEST_EFFECT = 100


def shorten(text: str, longest: int = _LONGEST_SHOWN) -> str:
    """Cut a text to `longest` characters, ending it with "..." if anything was cut."""
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def format_probability(p: float) -> str:
    """Format a probability as a percentage, without rounding it to 0% or 100%."""
    return ">99.9%" if 0.9995 <= p <= 1 else "<0.1%" if 0 < p < 0.0005 else f"{p:.1%}"


def format_row_share(share: float) -> str:
    """Format a share of some rows as a percentage. Unlike a probability, it can be all of them or none."""
    return f"{share:.0%}" if share in (0, 1) else format_probability(share)


def format_figure(value: float | None, form: str = ".4f") -> str:
    """Format a number with the format specification `form`, or return "-" for None and NaN."""
    return "-" if value is None or math.isnan(value) else format(value, form)


def format_log_odds(log_odds: float, decimals: int) -> str:
    """Format log-odds with their sign, as in "+1.2" and "−0.3". What rounds to zero has no sign."""
    text = f"{log_odds:+,.{decimals}f}" if abs(log_odds) < 1e6 else f"{log_odds:+.0e}"
    return text[1:] if not round(log_odds, decimals) else text.replace("-", "−").replace("inf", "∞")


def format_effect(effect: float) -> str:
    """Format an effect in short. A vast one gets no digits, as it may mean that a class is ruled out."""
    if abs(effect) <= _LARGEST_EFFECT:
        return format_log_odds(effect, 1)
    return f"over +{_LARGEST_EFFECT}" if effect > 0 else f"under −{_LARGEST_EFFECT}"


def format_profit(profit: float, column: Iterable[float]) -> str:
    """Format a profit with as many decimals as give the largest in its column three digits."""
    largest = max(map(abs, column)) or 100
    return f"{profit:z,.{max(0, 2 - math.floor(math.log10(largest)))}f}"
