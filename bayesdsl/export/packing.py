"""Many numbers as one string, which a database parses far faster than as many literals."""

from __future__ import annotations

import polars as pl

from bayesdsl.arrays import Floats, Ints


def with_commas(values: Floats | Ints) -> str:
    return str(pl.Series(values).cast(pl.String).str.join(",").item())


def in_equal_widths(values: Floats | Ints) -> tuple[str, int]:
    """The numbers padded to one width, so that each is found by its position, and that width."""
    digits = pl.Series(values).cast(pl.String)
    width = int(digits.str.len_bytes().to_numpy().max())
    return digits.str.pad_end(width).str.join("").item(), width
