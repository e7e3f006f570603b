"""A multinomial for a column of lists, or of text that lists things between separators."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from bayesdsl.errors import counted
from bayesdsl.inference.choice import ENOUGH_ROWS, Guess, list_examples
from bayesdsl.inference.profiles import BETWEEN_ELEMENTS
from bayesdsl.inputs.spelling import tidy

_SEPARATORS = ";|,"
# A list has several elements in at least this share of its cells, and an element is a name, not a clause.
_SEVERAL, _WORDS = 0.2, 3


def as_lists(dtype: pl.List | pl.Array, cells: pl.Series, blanks: Sequence[str]) -> Guess:
    """`cells` are the lists as the sample spells them."""
    elements = _elements(cells, BETWEEN_ELEMENTS, blanks)
    distinct = elements.str.to_lowercase().n_unique()
    if not distinct:
        return Guess(None, "empty")
    if (dtype.inner.is_float() or dtype.inner.is_decimal()) and elements.str.contains(r"\.").any():
        return Guess(None, "lists of measurements; give each position a column to use them")
    if distinct == 1:
        return Guess(None, "constant, always lists of one element")
    if len(elements) >= ENOUGH_ROWS and distinct > 0.9 * len(elements):
        return Guess(None, f"lists of ids: {distinct:,} different elements among {len(elements):,}")
    return Guess(
        {"distribution": "multinomial"},
        _described(cells, BETWEEN_ELEMENTS, blanks, distinct),
        prunable="items",
    )


def as_separated(cells: pl.Series, blanks: Sequence[str]) -> Guess | None:
    """None unless cells of several lengths combine a few elements in many ways. None of them is missing."""
    if cells.str.contains(r"^[\[({]").any():
        return None
    for separator in _SEPARATORS:
        marks = cells.str.count_matches(separator, literal=True)
        if (marks > 0).sum() < _SEVERAL * len(cells) or marks.n_unique() == 1:
            continue
        elements = _elements(cells, separator, blanks)
        distinct, words = elements.str.to_lowercase().n_unique(), elements.str.count_matches(r"\S+").sum()
        if 1 < distinct <= cells.n_unique() / 2 and words <= _WORDS * len(elements):
            options = {"distribution": "multinomial", "separator": separator}
            return Guess(options, _described(cells, separator, blanks, distinct), prunable="items")
    return None


def _elements(cells: pl.Series, separator: str, blanks: Sequence[str]) -> pl.Series:
    elements = tidy(cells.str.split(separator).explode(empty_as_null=False, keep_nulls=False))
    return elements.filter(~elements.str.to_lowercase().is_in(blanks))


def _described(cells: pl.Series, separator: str, blanks: Sequence[str], distinct: int) -> str:
    once_a_row = cells.str.split(separator).list.unique().list.join(separator)
    examples = list_examples(_elements(once_a_row, separator, blanks), distinct)
    return f"lists of {counted(distinct, 'element')}{examples}"
