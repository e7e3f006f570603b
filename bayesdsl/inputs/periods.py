"""Months, quarters and weeks as people write them, for putting rows in order."""

from __future__ import annotations

import polars as pl

_YEAR, _MONTH = r"((?:19|20)[0-9]{2})", r"(0?[1-9]|1[0-2])"


def with_periods_as_dates(text: pl.Series) -> pl.Series:
    """Each period becomes its first day, as in 2024-01-01. Other cells stay as they are."""
    cell = pl.first()
    months = (
        (rf"^{_YEAR}[-/]{_MONTH}$", "${1} ${2} 1", "%Y %m %d"),
        (rf"^{_MONTH}[-/]{_YEAR}$", "${2} ${1} 1", "%Y %m %d"),
        (rf"^([A-Za-z]{{3,9}})[- ]{_YEAR}$", "${2} ${1} 1", "%Y %B %d"),
        (rf"^{_YEAR}[- ]?[Ww]([0-9]{{2}})$", "${1} ${2} 1", "%G %V %u"),
    )
    days = [
        pl.when(cell.str.contains(pattern))
        .then(cell.str.replace(pattern, parts))
        .str.to_date(form, strict=False)
        for pattern, parts, form in months
    ]
    quarter = cell.str.replace(rf"^([Qq][1-4])[- ]{_YEAR}$", "${2}${1}").str.extract_groups(
        rf"^{_YEAR}[- ]?[Qq]([1-4])$"
    )
    year, number = (quarter.struct[at].cast(pl.Int32) for at in range(2))
    first = pl.coalesce(*days, pl.date(year, 3 * number - 2, 1)).cast(pl.String)
    return text.to_frame("cell").select(pl.coalesce(first, cell)).to_series().alias("")


def dotted_months(text: pl.Series) -> bool:
    """Whether all cells are like 07.2023, or like 2023.7 and 2023.10, which as numbers are out of order."""
    cells = text.filter(text.str.len_bytes() > 0)
    if cells.n_unique() < 2:
        return False
    if cells.str.contains(rf"^{_MONTH}\.{_YEAR}$").all():
        return True
    return (
        cells.str.contains(rf"^{_YEAR}\.([1-9]|1[0-2])$").all()
        and cells.str.contains(r"\.1[0-2]$").any()
        and cells.str.contains(r"\.[1-9]$").any()
    )
