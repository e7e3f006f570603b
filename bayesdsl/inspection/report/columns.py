"""Build the report's cards on what a model does with each column, and with its strongest pairs of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import polars as pl

from bayesdsl.distributions.term_protocols import SumOfPieces
from bayesdsl.errors import DataError, SpecError, quoted, warn
from bayesdsl.inspection.formatting import format_effect, shorten
from bayesdsl.inspection.plots.curves import MOST_WORDS, CurveSource, PairGrid, choose_words
from bayesdsl.inspection.plots.drawing import STRONGEST_COLOUR, draw_curve, draw_pair, draw_words
from bayesdsl.inspection.plots.style import Chart
from bayesdsl.inspection.report.common_words import find_common_words
from bayesdsl.inspection.report.sentences import (
    describe_curve,
    describe_pair,
    describe_words,
    list_curve_notes,
)
from bayesdsl.inspection.steps import find_terms, has_steps, holds_arrays
from bayesdsl.inspection.word_effects import rank_words
from bayesdsl.io.sources import Table
from bayesdsl.model.attribution import list_column_terms
from bayesdsl.model.fitted import FittedModel
from bayesdsl.spec.descriptions import describe_column

# In pixels: the width of a chart, which a card on a phone can hold.
WIDTH = 330
# So many columns get a card. So many of their pairs are measured, and so many of those get a card.
_MOST_COLUMNS, _MEASURED_PAIRS, _MOST_PAIRS = 24, 24, 6
# Of many classes, so many words are listed for each of so many.
_LISTED_WORDS, _LISTED_CLASSES = 8, 200
# A level, a word or a cell of a pair that is rarer than this is shown only if rows may be quoted.
LEAST_ROWS = 5
# A pair that moves a row's log-odds by less than this on average gets no card.
_WEAKEST_PAIR = 0.01


@dataclass(frozen=True)
class ColumnCard:
    """One column in the report.

    Attributes:
        column: The column's name.
        label: What the spec calls it.
        share: Its share of the importance.
        chart: Its effect, or None if that could not be drawn.
        sentence: What it does, in words.
        notes: What else a reader of the chart must know.
        words: For a text of more than two classes, each class's label with its words and their effects.
        noun: What one of those is called, such as "word" or "element".
    """

    column: str
    label: str
    share: float
    chart: Chart | None = None
    sentence: str = ""
    notes: Sequence[str] = ()
    words: Sequence[tuple[str, Sequence[tuple[str, str]]]] = ()
    noun: str = "word"


@dataclass(frozen=True)
class PairCard:
    """Two columns in the report, with the heat map of what they add together and a sentence about it."""

    columns: tuple[str, str]
    grid: PairGrid
    chart: Chart
    sentence: str

    @property
    def note(self) -> str:
        """Where the colours stop, if some cell's effect goes further."""
        effects = self.grid.effect[self.grid.cells[:, 0], self.grid.cells[:, 1]]
        return f"The colours stop at ±{STRONGEST_COLOUR:g}." if abs(effects).max() > STRONGEST_COLOUR else ""


@dataclass(frozen=True)
class ColumnSection:
    """All that the report says of columns.

    Attributes:
        cards: The most important columns, in order.
        pairs: The strongest pairs of them, in order.
        shared_pairs: How many pairs of those columns share a term.
        unmeasured_pairs: How many of these were not measured.
        sampled_rows: The number of rows behind the histograms and bands.
        table_rows: The number of rows that those were drawn from.
    """

    cards: Sequence[ColumnCard] = ()
    pairs: Sequence[PairCard] = ()
    shared_pairs: int = 0
    unmeasured_pairs: int = 0
    sampled_rows: int = 0
    table_rows: int = 0


def build_column_section(
    fitted: FittedModel, ranking: pl.DataFrame, table: Table, *, seed: int, quote_rows: bool
) -> ColumnSection:
    """Describe the first columns of a `ranking`, and their strongest pairs, over the rows of a table."""
    shares = dict(ranking.head(_MOST_COLUMNS).select("column", "share").rows())
    stepped = [column for column in shares if has_steps(fitted, column)]
    least_rows = 0 if quote_rows else LEAST_ROWS
    source = CurveSource(fitted, stepped, table, seed=seed, least_rows=least_rows)
    sampled, population = (source.sample.size, source.sample.population) if source.sample else (0, 0)
    cards = []
    for column, share in shares.items():
        label = describe_column(fitted.spec, column).label
        if holds_arrays(fitted, column):
            cards.append(
                ColumnCard(column, label, share, sentence="It holds arrays, which count as a whole.")
            )
            continue
        if column not in stepped:
            cards.append(_add_words(ColumnCard(column, label, share), fitted, table, least_rows))
            continue
        try:
            curve = source.compute_curve(column)
        except (DataError, SpecError) as error:
            # The message may quote a cell, so it stays off the page.
            warn(f"the report does not draw {quoted(column)}: {error}")
            cards.append(ColumnCard(column, label, share, sentence="Its effect could not be drawn."))
            continue
        notes = list_curve_notes(curve, sampled)
        if column in fitted.spec.derived:
            notes.insert(0, f"It is computed as {shorten(fitted.spec.derived[column])}.")
        cards.append(ColumnCard(column, label, share, draw_curve(curve, WIDTH), describe_curve(curve), notes))
    candidates = _list_pairs(
        fitted, [card.column for card in cards if card.column in stepped and card.chart is not None]
    )
    grids = _measure_pairs(source, candidates[:_MEASURED_PAIRS])
    strongest = sorted(grids.items(), key=lambda item: -item[1].strength)
    pairs = [
        PairCard(pair, grid, draw_pair(grid, WIDTH), describe_pair(grid))
        for pair, grid in strongest
        if grid.strength >= _WEAKEST_PAIR and len(grid.cells)
    ][:_MOST_PAIRS]
    return ColumnSection(cards, pairs, len(candidates), len(candidates) - len(grids), sampled, population)


def _add_words(card: ColumnCard, fitted: FittedModel, table: Table, least_rows: int) -> ColumnCard:
    """Return the card of a column of text or lists with its telling words, if it has any."""
    terms = (term.factor.term for term in find_terms(fitted, card.column))
    nouns = {term.piece_noun() for term in terms if isinstance(term, SumOfPieces)}
    # Character n-grams are pieced together into words.
    noun = "element" if nouns == {"element"} else "word"
    few_classes = len(fitted.classes) <= 2
    top = MOST_WORDS // 2 if few_classes else _LISTED_WORDS
    ranked = rank_words(fitted, card.column, 2 * top)
    ranked = ranked.filter(find_common_words(fitted, table, card.column, ranked["word"], least_rows))
    ranked = ranked.group_by("class", maintain_order=True).head(top)
    if (drawn := choose_words(fitted, ranked)).is_empty():
        return replace(card, sentence=f"No {noun} that tells the classes apart is common enough to be named.")
    note = (
        f"A bar is the effect of a cell that holds only that {noun}. "
        "These are the most telling, by their effect and how common they are."
    )
    if len(fitted.classes) > drawn["class"].n_unique() > 1:
        note += " Only the largest classes are drawn; more are listed below."
    groups = [] if few_classes else ranked.partition_by("class")[:_LISTED_CLASSES]
    words = [
        (str(group["class"][0]), [(word, format_effect(effect)) for _, word, effect in group.rows()])
        for group in groups
    ]
    return replace(
        card,
        chart=draw_words(drawn, WIDTH),
        sentence=describe_words(drawn),
        notes=[note],
        words=words,
        noun=noun,
    )


def _list_pairs(fitted: FittedModel, columns: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of these ranked columns that share a term, by the rank of the weaker of the two."""
    rank = {column: index for index, column in enumerate(columns)}
    pairs = {
        (weaker, stronger)
        for term in list_column_terms(fitted)
        for stronger, weaker in combinations(sorted(rank[name] for name in term.inputs if name in rank), 2)
    }
    return [(columns[stronger], columns[weaker]) for weaker, stronger in sorted(pairs)]


def _measure_pairs(source: CurveSource, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], PairGrid]:
    """Return the grid of each pair that is not over the limits of `effects`."""
    grids = {}
    for pair in pairs:
        try:
            grids[pair] = source.compute_pair(pair)
        except DataError:
            continue
    return grids
