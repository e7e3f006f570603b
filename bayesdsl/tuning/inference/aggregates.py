"""The features that a related table can give: a few plain ones for `init`, and many more for `tune`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from bayesdsl.spec.expression_tokens import quote_column_name, quote_text
from bayesdsl.tuning.inference.choice import Guess
from bayesdsl.tuning.inference.survey import Survey, SurveyedColumn

# How the comment ends on a feature that `init` made of a related table. `tune` deletes it if it is unused.
FIRST_GUESS = "; a first guess"
# A level that is longer than this is cut short in a name.
_LONGEST_LEVEL = 24


class RelatedFeature(NamedTuple):
    """A feature that reads a related table.

    Attributes:
        name: A readable name, which may not be free.
        guess: Its options and any expression. An aggregate of numbers is `binned` until they are known.
        column: The dotted name of the column that it reads, or "" if it needs only the rows.
        is_plain: Whether it belongs in a first spec.
    """

    name: str
    guess: Guess
    column: str
    is_plain: bool


def list_related_features(survey: Survey) -> Iterator[RelatedFeature]:
    """Yield the features over all time, and then those over each window."""
    table = _AggregateWriter(survey, "")
    yield table.write("count", is_plain=True)
    if survey.link.time:
        yield table.write("days_since", is_plain=True)
    for name, column in survey.columns.items():
        yield from _list_direct_features(survey, name, column)
    for days in (None, *survey.windows):
        if days is not None:
            yield table.write("count", days, is_plain=days == survey.windows[len(survey.windows) // 2])
        for name, column in () if survey.has_single_rows else survey.columns.items():
            yield from _list_aggregates(survey, name, column, days)


def explain_why_unused(survey: Survey, column: SurveyedColumn) -> str | None:
    """Say why a column gives no feature but at most a count of its different values, or return None."""
    guess = column.guess
    if guess.kind == "dates" or (guess.kind == "birth dates" and not survey.has_single_rows):
        return "dates"
    if guess.options is None:
        return "times of day" if guess.parts else guess.reason
    if guess.has_strays:
        return "numbers with some cells that cannot be read"
    if column.is_id and (guess.kind == "amounts" or survey.has_single_rows):
        return "an id, going by the name"
    return None


def _list_direct_features(survey: Survey, name: str, column: SurveyedColumn) -> Iterator[RelatedFeature]:
    """Yield any feature that reads a column without an aggregate: its only value, or all of its values."""
    guess, dotted = column.guess, f"{survey.name}.{name}"
    if explain_why_unused(survey, column) or guess.options is None:
        return
    options: dict[str, Any] = guess.options | {"column": dotted}
    feature_name, is_text = _join_words(survey.name, name), guess.distribution == "multinomial-text"
    if survey.has_single_rows:
        yield RelatedFeature(
            feature_name, replace(guess, options=options, values=None, parts={}), dotted, True
        )
        return
    # What only one key has may be private, so it must stay under `min_count`.
    pruning = {"min_count": column.private_count + 1} if column.private_count else {}
    if is_text:
        options |= pruning | {"binary": True}
        yield RelatedFeature(feature_name, Guess(options, f"the words of all {dotted}"), dotted, True)
    elif guess.distribution == "multinomial":
        yield RelatedFeature(feature_name, Guess(options | pruning, f"all of {dotted}"), dotted, True)
    elif guess.distribution == "categorical" and guess.kind != "amounts" and column.common_levels:
        options = {"distribution": "multinomial", "column": dotted} | pruning
        yield RelatedFeature(feature_name, Guess(options, f"each value of {dotted}"), dotted, False)


def _list_aggregates(
    survey: Survey, name: str, column: SurveyedColumn, days: float | None
) -> Iterator[RelatedFeature]:
    """Yield the aggregates of one column over a window, or over all time if `days` is None."""
    writer, guess = _AggregateWriter(survey, name), column.guess
    is_whole, has_times = days is None, survey.link.time is not None
    if explain_why_unused(survey, column):
        if column.is_id and guess.kind != "dates":
            yield writer.write("distinct", days)
    elif guess.kind == "amounts" or (guess.options or {}).get("threshold") == 0:
        yield writer.write("mean", days, is_plain=is_whole)
        yield from (writer.write(function, days) for function in ("sum", "min", "max"))
        if is_whole and has_times:
            yield writer.write("last")
    elif guess.distribution in ("categorical", "bernoulli"):
        yield writer.write("distinct", days)
        # The share of one of two levels says as much as that of the other.
        is_pair = guess.distribution == "bernoulli" or guess.reason.startswith("2 levels")
        for rank, level in enumerate(column.common_levels[-1:] if is_pair else column.common_levels):
            yield writer.write_for_level(
                "share", level, days, is_plain=is_whole and not (rank or column.is_id)
            )
            yield writer.write_for_level("count", level, days)
            if is_whole and has_times:
                yield writer.write_for_level("days_since", level)
        if is_whole and has_times and column.common_levels:
            pruning = {"min_count": column.private_count + 1} if column.private_count else {}
            latest = writer.write("last")
            yield latest._replace(
                guess=replace(latest.guess, options={"distribution": "categorical"} | pruning)
            )


class _AggregateWriter:
    """Writes the names and expressions of the aggregates of one column, or of the table if `column` is ""."""

    def __init__(self, survey: Survey, column: str) -> None:
        self._table, self._column = survey.name, column
        self._markers = survey.columns[column].guess.table_markers if column else ()
        self._dotted = f"{survey.name}.{column}" if column else ""
        self._rows = quote_column_name(survey.name)
        self._value = f"{self._rows}.{quote_column_name(column)}"
        if self._rows != survey.name:
            self._value = quote_column_name(self._dotted)

    def write(self, function: str, days: float | None = None, *, is_plain: bool = False) -> RelatedFeature:
        """Return an aggregate such as `orders_mean_amount: mean(orders.amount)`."""
        argument = self._value if self._column else self._rows
        return self._build([function, self._column], function, argument, days, is_plain)

    def write_for_level(
        self, measure: str, level: str, days: float | None = None, *, is_plain: bool = False
    ) -> RelatedFeature:
        """Return the "share" of the rows that have a level, their "count", or the "days_since" the latest."""
        words, condition = (
            [measure, self._column, level[:_LONGEST_LEVEL]],
            f"{self._value} == {quote_text(level)}",
        )
        if measure == "share":
            return self._build(words, "mean", condition, days, is_plain)
        return self._build(words, measure, f"{self._rows}, where={condition}", days, is_plain)

    def _build(
        self, words: list[str], function: str, arguments: str, days: float | None, is_plain: bool
    ) -> RelatedFeature:
        if days is not None:
            words, arguments = [*words, f"{days:g}d"], f"{arguments}, days={days:g}"
        expression = f"{function}({arguments})"
        guess = Guess({"distribution": "binned"}, "", expression=expression, table_markers=self._markers)
        return RelatedFeature(_join_words(self._table, *words), guess, self._dotted, is_plain)


def _join_words(*words: str) -> str:
    """Return one plain name for some words, which has no dot and so is never taken for a related column."""
    return re.sub(r"[\W_]+", "_", " ".join(words)).strip("_") or "related"
