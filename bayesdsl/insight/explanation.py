"""Each feature's exact part in each score."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints, tally
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Scored
from bayesdsl.inputs.readings import Text
from bayesdsl.inputs.spelling import as_text, strings, tidy
from bayesdsl.inputs.tokens import bag_of
from bayesdsl.tables.columns import Values, missing
from bayesdsl.terms.kernel import term_scores
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Lookup, Tokens

PRIOR = "(prior)"
_STATUSES = ("seen", "missing", "unseen")
_SEEN, _MISSING, _UNSEEN = range(3)


def shown(column: pl.Series, factor: Factor) -> pl.Series:
    """Cells as text for a reader."""
    return as_text(column) if isinstance(factor.term, Tokens) else tidy(column)


def explanation(fitted: Fitted, scored: Scored, words: bool) -> pl.DataFrame:
    """A row for each input row, term and class. `row` counts from the start of this batch."""
    plan, size, classes = fitted.plan, len(scored.batch), len(fitted.classes)
    everyone = np.arange(size)
    prior = np.broadcast_to(plan.log_prior, (size, classes))
    parts: list[tuple[Any, ...]] = [(PRIOR, everyone, strings([]).clear(size), np.full(size, _SEEN), prior)]
    for factor, values, encoded in zip(plan.active, scored.values, scored.encoded, strict=True):
        term, status = factor.term, _status(factor, values, encoded)
        value = shown(scored.batch.columns[factor.input.column], factor).set(
            pl.Series(status == _MISSING), None
        )
        if words and isinstance(term, Tokens):
            document, *by_word = _words(factor, term, values)
            wordless = np.setdiff1d(everyone, document)
            parts.append((factor.name, document, *by_word))
            parts.append(
                (factor.name, wordless, value[wordless], status[wordless], np.zeros((len(wordless), classes)))
            )
        else:
            parts.append(
                (
                    factor.name,
                    everyone,
                    value,
                    status,
                    term_scores(term, factor.weight, encoded, size, classes).T,
                )
            )
    names, rows, texts, statuses, amounts = zip(*parts, strict=True)
    row = np.concatenate(rows)
    order = np.argsort(row, kind="stable")
    each = order.repeat(classes)
    return pl.DataFrame(
        {
            "row": row[each],
            "feature": strings(names).gather(np.arange(len(names)).repeat([len(r) for r in rows])[each]),
            "value": pl.concat([text.alias("") for text in texts]).gather(each),
            "class": fitted.classes.series().gather(np.tile(np.arange(classes), len(row))),
            "contribution": np.concatenate(amounts)[order].ravel(),
            "status": strings(_STATUSES).gather(np.concatenate(statuses)[each]),
        }
    )


def _status(factor: Factor, values: Values, encoded: Any) -> Ints:
    term = factor.term
    unseen = False
    if isinstance(term, Lookup):
        unseen = encoded == term.unseen_row
    elif isinstance(term, Tokens):
        unseen = np.diff(encoded.indptr) == 0
    return np.where(missing(values), _MISSING, np.where(unseen, _UNSEEN, _SEEN))


def _words(factor: Factor, term: Tokens, text: Values) -> tuple[Ints, pl.Series, Ints, Floats]:
    """The document, spelling, status and contributions of each different token of each document."""
    assert isinstance(text, pl.Series) and isinstance(factor.input.reading, Text)
    bag = bag_of(text, factor.input.reading)
    width = max(1, len(bag.tokens))
    rank = bag.tokens.rank("ordinal").to_numpy().astype(np.intp) - 1
    pairs, (amount,) = tally(bag.document * width + rank[bag.token], bag.size * width, bag.amount)
    order = np.argsort(pairs)
    (document, token), amount, tokens = np.divmod(pairs[order], width), amount[order], bag.tokens.sort()
    word = term.lexicon.find(tokens)[token]
    known = word >= 0
    amounts = np.zeros((len(word), term.table.shape[1]))
    amounts[known] = term.table[word[known]] * (factor.weight * amount[known, None])
    return document, tokens.gather(token), np.where(known, _SEEN, _UNSEEN), amounts
