"""Format names and numbers for a reader, in the same way on a terminal and on a page."""

import math

# A reader is shown at most this many characters of a name or a value.
_LONGEST_SHOWN = 200


def shorten(text: str, longest: int = _LONGEST_SHOWN) -> str:
    """Cut a text to `longest` characters, ending it with "..." if anything was cut."""
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def format_probability(p: float) -> str:
    """Format a probability as a percentage, without rounding it to 0% or 100%."""
    return ">99.9%" if 0.9995 <= p <= 1 else "<0.1%" if 0 < p < 0.0005 else f"{p:.1%}"


def format_figure(value: float | None, form: str = ".4f") -> str:
    """Format a number with the format specification `form`, or return "-" for None and NaN."""
    return "-" if value is None or math.isnan(value) else format(value, form)
