"""Find out which of some words enough rows of a table have, so that the report can name them.

A model's own counts cannot tell: they are weighted, may be normalised, and count a word that one row repeats.
"""

from __future__ import annotations

from collections import Counter

import polars as pl

from bayesdsl.columns.text import UNSPACED_SCRIPT
from bayesdsl.io.sources import Table
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.scoring import open_for_scoring, select_scoring_columns

# Rows are searched in slices of this many, each only for the words that are not yet known to be common.
_ROWS_AT_ONCE = 1_000


def find_common_words(
    fitted: FittedModel, table: Table, column: str, words: pl.Series, least_rows: int
) -> pl.Series:
    """Tell for each word whether at least so many rows have it in a column of text or lists.

    Letter case and punctuation are ignored. The table is read only until every word has been found.
    """
    padded = _pad_words(words)
    keys = padded.str.strip_chars().zip_with(words.str.contains(UNSPACED_SCRIPT), padded)
    pending, rows = set(keys) if least_rows else set(), Counter[str]()
    batches = open_for_scoring(fitted, table).batches(select_scoring_columns(fitted))
    slices = (part for batch in batches for part in batch.split_evenly(_ROWS_AT_ONCE))
    while pending and (part := next(slices, None)) is not None:
        cells = part.columns[column]
        texts = (
            cells.cast(pl.List(pl.String)).list.join(" ")
            if cells.dtype.is_nested()
            else cells.cast(pl.String)
        )
        found = _pad_words(texts).str.extract_many(sorted(pending), overlapping=True).list.unique()
        rows.update(key for keys_of_row in found.drop_nulls().to_list() for key in keys_of_row)
        pending = {key for key in pending if rows[key] < least_rows}
    return pl.Series([key not in pending for key in keys], dtype=pl.Boolean)


def _pad_words(texts: pl.Series) -> pl.Series:
    """Return the texts in lower case, with one space around each word in place of all that is not a word."""
    return (" " + texts.str.normalize("NFC").str.to_lowercase() + " ").str.replace_all(r"\W+", " ")
