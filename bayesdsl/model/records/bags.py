"""The scores of one record under a bag of tokens or of a list's elements:

weight × Σ over known tokens of amount × the token's row + offsets × the known tokens' share of the amounts
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.lists import ListReading
from bayesdsl.columns.scalar.spelling import WHITE_SPACE, UnusualCellError
from bayesdsl.columns.scalar.tokens import make_tokenizer
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.columns.text import TextReading
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.sparse import ClassTable
from bayesdsl.distributions.statistics.counts import HashingLexicon, is_hash
from bayesdsl.model.plan import Factor
from bayesdsl.model.records.cells import MAX_DICT_ENTRIES, UninterpretableError
from bayesdsl.model.records.program import Program, Scorer, Slots

# A row of the table is read for each occurrence, so a bag that would need more cells is scored as a table.
_MAX_GATHERED_CELLS = 1 << 22


def make_token_scorer(program: Program, factor: Factor, node: tree.TokenSum) -> Scorer:
    """Return the scorer of a text.

    Each occurrence, or with `binary` each distinct token, has the same amount. With c the counts, it is
    1 / Σc for "l1", 1 / √Σc² for "l2", and otherwise 1.
    """
    if type(node.source.reading) is not TextReading:
        raise UninterpretableError
    slot, read_text = program.add_cell(node.source), program.readers.make_text_reader(node.source)
    options, binary, normalize = node.reading.tokenising, node.reading.binary, node.reading.normalize
    tokenise, find_rows = make_tokenizer(options), _make_vocabulary_finder(node.vocabulary)
    # A text has no more tokens than characters, so one that is over the limit on tokens goes to a table.
    longest = min(limits.CELL_TOKENS, _MAX_GATHERED_CELLS // node.table.shape[1]) // options.ngrams[1]

    def score(values: Slots) -> Floats | None:
        if len(text := read_text(values[slot])) > longest:
            raise UnusualCellError
        tokens: Collection[str] = dict.fromkeys(tokenise(text)) if binary else tokenise(text)
        rows = find_rows(tokens)
        if not len(rows):
            return None
        if normalize == "l2":
            norm = math.sqrt(len(tokens)) if binary else math.hypot(*Counter(tokens).values())
        else:
            norm = len(tokens) if normalize == "l1" else 1
        return _sum_rows(factor, node.table, rows, 1 / norm, len(tokens))

    return score


def _make_vocabulary_finder(vocabulary: pl.Series) -> Callable[[Collection[str]], Sequence[int] | Ints]:
    """Return a function from some tokens to the rows of those that are in the vocabulary."""
    if len(vocabulary) <= MAX_DICT_ENTRIES and not is_hash(vocabulary).any():
        get_row = dict(zip(vocabulary.to_list(), range(len(vocabulary)), strict=True)).get
        return lambda tokens: [row for row in map(get_row, tokens) if row is not None]
    lexicon = HashingLexicon(vocabulary)

    def find_rows(tokens: Collection[str]) -> Ints:
        rows = lexicon.find(to_string_series(tokens))
        return rows[rows >= 0]

    return find_rows


def make_element_scorer(program: Program, factor: Factor, node: tree.ElementSum) -> Scorer:
    """Return the scorer of a list, or of a text that a separator splits into one."""
    source, missing = node.source, len(node.levels.keys)
    if type(source.reading) is not ListReading:
        raise UninterpretableError
    slot, read_text = program.add_cell(source), program.readers.make_text_reader(source)
    find_index, separator = program.readers.make_element_finder(source, node.levels), source.accepts.separator
    longest = _MAX_GATHERED_CELLS // node.table.shape[1]

    def read_elements(cell: Any) -> Sequence[Any]:
        if type(cell) in (list, tuple):
            # A table converts elements of several types to one, which may change their spellings.
            if len(set(map(type, cell)) - {type(None)}) > 1:
                raise UnusualCellError
            return cell  # type: ignore[no-any-return]
        if not (text := read_text(cell)).strip(WHITE_SPACE):
            return ()
        if separator is None:
            raise UnusualCellError
        return text.split(separator)

    def score(values: Slots) -> Floats | None:
        if len(elements := read_elements(values[slot])) > longest:
            raise UnusualCellError
        indices = list(map(find_index, elements))
        rows = [index for index in indices if index < missing]
        return _sum_rows(factor, node.table, rows, 1, len(indices) - indices.count(missing)) if rows else None

    return score


def _sum_rows(
    factor: Factor, table: ClassTable, rows: Sequence[int] | Ints, amount: float, tokens: int
) -> Floats:
    """Return the scores of a bag of so many `tokens` of equal `amount`, whose known ones have these rows."""
    total: Floats = np.add.reduce(table.take(np.array(rows), axis=0))
    if (scale := factor.weight * amount) != 1:
        total *= scale
    return total if factor.offsets is None else total + len(rows) / tokens * factor.offsets
