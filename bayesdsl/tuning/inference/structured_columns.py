"""Choosing features for columns whose cells have parts: lists, sequences such as DNA, and dates and times.

A list becomes a multinomial feature. A sequence becomes character n-grams and, if the sequences are aligned,
a feature for each informative position.

A date gives only the parts that recur, such as its weekday. Later rows lie outside the dates that training
saw, where a gaussian of seconds would outweigh all other evidence.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.dates import is_birth_date_name
from bayesdsl.columns.expressions import SECONDS_PER_DAY, TimePart
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import normalize_spelling
from bayesdsl.errors import counted
from bayesdsl.spec.expression_parser import Scope, parse_expression
from bayesdsl.spec.expression_tokens import ExpressionError, quote_column_name
from bayesdsl.tuning.inference.choice import (
    ENOUGH_ROWS,
    FEW_LEVELS,
    ID_NAME,
    Guess,
    guess_from_shape,
    list_examples,
)
from bayesdsl.tuning.inference.profiles import ELEMENT_SEPARATOR, LabelledRows

_SEPARATORS = ";|,"
# A list has several elements in at least this share of its cells, and an element is a name, not a clause.
_MIN_SHARE_WITH_SEPARATOR, _MAX_ELEMENT_WORDS = 0.2, 3

_NUCLEOTIDES, _AMINO_ACIDS, _GAPS = set("acgtun"), set("acdefghiklmnpqrstvwyx"), set("-*.")
_MIN_SEQUENCE_LENGTH = 6
# Digits and hexadecimal, in which ids are written, have more symbols than this.
_SMALL_ALPHABET = 8
# The alphabet is the commonest symbols that make up this share, as real sequences have a few odd ones.
_ALPHABET_COVERAGE = 0.995
_SAMPLED_SEQUENCES = 5_000
# The n-grams are as long as they can be while the alphabet gives at most this many different ones.
_MAX_DISTINCT_NGRAMS, _MAX_NGRAM_SIZE = 4096, 6
# Each character is in many n-grams, so their weight is this over their size. Beside features for
# positions they mostly repeat the same evidence, and count for still less.
_NGRAM_WEIGHT, _WEIGHT_BESIDE_POSITIONS = 0.6, 0.01
_MAX_POSITIONS, _MAX_ALIGNED_LENGTH = 60, 500
# The best position must beat the lower quartile by this many times what chance would give.
_MIN_POSITION_MARGIN = 1.5
# The feature for a position counts the rest of each sequence too, before that is pruned.
_MAX_COUNTED_CHARACTERS = 200_000_000

_YEAR = 366 * SECONDS_PER_DAY
# Times of day are seldom mostly before 4 a.m., and the lengths of calls or races nearly always are.
_SMALL_HOURS = 4 * 3600
_DURATION_NAME = re.compile(r"(?i)duration|elapsed|length|spent|wait|delay|runtime|worked")
_TIME_NAME = re.compile(r"(?i)time|date|epoch|(^|[^a-z])(ts|at|created|updated)($|[^a-z])")
# A date such as 20241231, perhaps followed by the digits of a time.
_DIGIT_DATE = (
    r"^(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])(([01][0-9]|2[0-4])([0-5][0-9]){0,2})?$"
)
# Seconds or milliseconds since 1970, from 2001 to 2033.
_EPOCH = r"^1[0-9]{9}([0-9]{3})?(\.[0-9]+)?$"
REWRITE_DATES = "write them as 2024-12-31 18:30 to use them"
_CLOCK = r"^[0-9]{1,2}:"
# Such as 2024-03, 2024-Q1, 20240315T1655 and a timestamp in any form that starts with its year.
_STARTS_WITH_MONTH = (
    r"(?i)^(19|20)[0-9]{2}([-/](0[1-9]|1[0-2])($|[-/][0-3][0-9])|-?[qw][0-9]{1,2}$|[0-9]{4}t[0-9]{4})"
)
_ENDS_AS_MOMENT = re.compile(
    r"(^|[^a-zA-Z]|(?=[A-Z][a-z]))(?i:(date)?time(stamp)?|date|epoch|ts|at|on|created|updated|day|month|period)$"
)
# About the years 1990 to 2100, as a spreadsheet's days, year and month, Julian days, and ticks since 1970.
_DATE_NUMBERS = (
    *((32_874, 73_051), (199_001, 210_012), (2_447_892, 2_488_070)),
    *((6.3e8 * ticks, 4.1e9 * ticks) for ticks in (1, 1e3, 1e6, 1e9)),
)
# A weekend or a holiday moves the first or last working day of a month by up to so many days.
_DAYS_OFF = 3


def guess_lists(dtype: pl.List | pl.Array, cells: pl.Series, blanks: Sequence[str]) -> Guess:
    """Choose for a column whose type is a list. `cells` has the lists as the sample spells them.

    `blanks` has the lower-case spellings of a missing element.
    """
    elements = _split_elements(cells, ELEMENT_SEPARATOR, blanks)
    distinct = elements.str.to_lowercase().n_unique()
    if not distinct:
        return Guess(None, "empty")
    if (dtype.inner.is_float() or dtype.inner.is_decimal()) and elements.str.contains(r"\.").any():
        return Guess(None, "lists of measurements; give them all one length to use them")
    if distinct == 1:
        return Guess(None, "constant, always lists of one element")
    if len(elements) >= ENOUGH_ROWS and distinct > 0.9 * len(elements):
        return Guess(None, f"lists of ids: {distinct:,} different elements among {len(elements):,}")
    return Guess(
        {"distribution": "multinomial"},
        _describe_lists(cells, ELEMENT_SEPARATOR, blanks, distinct),
        prunable="items",
    )


def guess_separated_lists(cells: pl.Series, blanks: Sequence[str]) -> Guess | None:
    """Choose a multinomial feature for text such as "red;green", or return None if it is no list.

    The cells, of which none is missing, must vary in length and combine a few short elements in many ways.
    """
    if cells.str.contains(r"^[\[({]").any():
        return None
    for separator in _SEPARATORS:
        separators = cells.str.count_matches(separator, literal=True)
        if (separators > 0).sum() < _MIN_SHARE_WITH_SEPARATOR * len(cells) or separators.n_unique() == 1:
            continue
        elements = _split_elements(cells, separator, blanks)
        distinct, words = elements.str.to_lowercase().n_unique(), elements.str.count_matches(r"\S+").sum()
        if 1 < distinct <= cells.n_unique() / 2 and words <= _MAX_ELEMENT_WORDS * len(elements):
            options = {"distribution": "multinomial", "separator": separator}
            return Guess(options, _describe_lists(cells, separator, blanks, distinct), prunable="items")
    return None


def _split_elements(cells: pl.Series, separator: str, blanks: Sequence[str]) -> pl.Series:
    """Return the trimmed elements of all the cells as one column, without the missing ones."""
    elements = normalize_spelling(cells.str.split(separator).explode(empty_as_null=False, keep_nulls=False))
    return elements.filter(~elements.str.to_lowercase().is_in(blanks))


def _describe_lists(cells: pl.Series, separator: str, blanks: Sequence[str], distinct: int) -> str:
    """Return the reason for a list feature, with examples of elements that occur in several rows."""
    once_a_row = cells.str.split(separator).list.unique().list.join(separator)
    examples = list_examples(_split_elements(once_a_row, separator, blanks), distinct)
    return f"lists of {counted(distinct, 'element')}{examples}"


def guess_sequence(
    name: str, keys: pl.Series, present: pl.Series, labelled: LabelledRows, rows: int
) -> Guess | None:
    """Choose features for sequences over a small alphabet, or return None if the column holds none.

    `keys` has the sample's cells in lower case, and `present` those that are not missing. `rows` counts the
    rows of the whole table.
    """
    subsample = present.gather_every(max(1, len(present) // _SAMPLED_SEQUENCES))
    lengths = subsample.str.len_chars()
    length = int(np.median(lengths.to_numpy()))
    if length < _MIN_SEQUENCE_LENGTH or subsample.n_unique() < FEW_LEVELS or ID_NAME.search(name):
        return None
    alphabet, is_aligned = _find_alphabet(subsample), (lengths == length).sum() >= 0.9 * len(subsample)
    letters = alphabet - _GAPS
    biological = letters <= _NUCLEOTIDES or (letters <= _AMINO_ACIDS and len(letters) >= 18)
    small = is_aligned and len(alphabet) <= _SMALL_ALPHABET and not _is_serial(subsample, length)
    if len(letters) < 2 or " " in letters or not (biological or small):
        return None
    parts = {}
    if is_aligned and length <= _MAX_ALIGNED_LENGTH:
        max_positions = min(_MAX_POSITIONS, _MAX_COUNTED_CHARACTERS // (rows * length))
        for position in _find_informative_positions(keys, labelled, length, max_positions):
            position_options = _make_text_options(
                column=name, pattern=_make_position_pattern(position, length), max_vocabulary=len(alphabet)
            )
            parts[str(position + 1)] = Guess(position_options, f"character {position + 1} of {length}")
    size = min(_MAX_NGRAM_SIZE, length // 2, int(math.log(_MAX_DISTINCT_NGRAMS + 1, len(alphabet))))
    weight = _WEIGHT_BESIDE_POSITIONS if parts else round(_NGRAM_WEIGHT / size, 2)
    options = _make_text_options(tokenizer="char", ngrams=[1, size], weight=weight)
    reason = f"sequences of about {length:,} from an alphabet of {len(alphabet)}"
    return Guess(options, reason, parts=parts, prunable="items")


def _make_text_options(**options: Any) -> dict[str, Any]:
    return {"distribution": "multinomial-text", **options}


def _make_position_pattern(position: int, length: int) -> str:
    """Return a token pattern that cuts out the character at a position in sequences of this length.

    The runs on either side of it become tokens too, but they are rarer, so `max_vocabulary` prunes them.
    """
    if position == 0:
        return "^."
    if position == length - 1:
        return ".$"
    return f"^.{{{position}}}|.{{{length - position - 1}}}$|."


def _find_alphabet(sequences: pl.Series) -> set[str]:
    """Return the commonest symbols, which together make up nearly all of the sequences."""
    symbols = sequences.str.head(200).str.split("").explode(empty_as_null=False).alias("symbol")
    counts = symbols.value_counts().sort("count", "symbol", descending=True)
    needed = int((counts["count"].cum_sum() < _ALPHABET_COVERAGE * len(symbols)).sum()) + 1
    return set(counts["symbol"].head(needed))


def _is_serial(sequences: pl.Series, length: int) -> bool:
    """Return whether many positions never change, as in the prefix or the padding of a serial number."""
    looked_at = min(length, 50)
    constant = sum(sequences.str.slice(position, 1).n_unique() == 1 for position in range(looked_at))
    return constant > looked_at / 4


def _find_informative_positions(
    keys: pl.Series, labelled: LabelledRows, length: int, max_positions: int
) -> list[int]:
    """Return, in order, up to `max_positions` at which the character depends on the label beyond chance.

    There are none unless some position stands out, because a motif that may be anywhere shows a little in all
    of them.
    """
    keys = keys.gather(labelled.rows)
    has_length = keys.str.len_chars() == length
    keys, truth = keys.filter(has_length), labelled.truth[has_length.to_numpy()]
    if not len(keys):
        return []
    strength = np.array(
        [
            _measure_dependence(keys.str.slice(position, 1).rank("dense").to_numpy() - 1, truth)
            for position in range(length)
        ]
    )
    # About the largest that chance gives among so many positions.
    threshold = math.sqrt(2 * math.log(length))
    if strength.max() - np.quantile(strength, 0.25) < _MIN_POSITION_MARGIN * threshold:
        return []
    return sorted(
        int(position)
        for position in np.argsort(-strength, kind="stable")[:max_positions]
        if strength[position] > threshold
    )


def _measure_dependence(symbol: Ints, truth: Ints) -> float:
    """Return Pearson's chi-squared between symbols and classes as a standard normal score.

    With f degrees of freedom and v = 2 / (9f), the Wilson-Hilferty score is (∛(χ² / f) - 1 + v) / √v.
    """
    counts = np.zeros((int(symbol.max()) + 1, int(truth.max()) + 1))
    np.add.at(counts, (symbol, truth), 1)
    counts = counts[:, counts.any(axis=0)]
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    if not freedom:
        return 0.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(truth)
    ratio, variance = ((counts - expected) ** 2 / expected).sum() / freedom, 2 / (9 * freedom)
    return float((np.cbrt(ratio) - 1 + variance) / math.sqrt(variance))


def guess_temporal(name: str, dtype: pl.DataType, values: Measured, cells: pl.Series) -> Guess | None:
    """Choose for dates, times or durations, or return None if the values are plain numbers.

    `cells` has the lower-case spellings of the values that are present.
    """
    x = values.drop_missing()
    if values.written_as == "times":
        if dtype == pl.Time or _are_times_of_day(name, x, cells):
            return _guess_time_parts(name, dtype, values, "times of day", ["hour"])
        reason = f"durations from {x.min():.6g} to {x.max():.6g} seconds"
        return replace(guess_from_shape(values, reason), kind="amounts")
    if not values.dates:
        return _guess_numeric_dates(name, cells)
    return replace(_guess_dates(name, dtype, values), kind=name_dates(name))


def name_dates(column: str) -> Literal["dates", "birth dates"]:
    """Return the `kind` of a guess for a column of dates."""
    return "birth dates" if is_birth_date_name(column) else "dates"


def _guess_dates(name: str, dtype: pl.DataType, values: Measured) -> Guess:
    """Choose for dates or timestamps."""
    x = values.drop_missing()
    if is_birth_date_name(name):
        return guess_from_shape(values, "dates of birth, going by the name")
    if _stand_for_months(x, _get_zone(dtype)):
        if np.ptp(x) > _YEAR:
            return _guess_time_parts(name, dtype, values, "dates of months or years", ["month"])
        return Guess(None, "dates of months, none of which has come round again")
    if (x % SECONDS_PER_DAY).any():
        return _guess_time_parts(name, dtype, values, "timestamps", ["hour", "weekday"])
    return _guess_time_parts(
        name, dtype, values, "dates", ["weekday", "month"] if np.ptp(x) > _YEAR else ["weekday"]
    )


def _get_zone(dtype: pl.DataType) -> str | None:
    """Return the time zone of a column's type, or None if it has none or it is UTC."""
    zone = cast("pl.Datetime", dtype).time_zone if dtype == pl.Datetime else None
    return None if zone == "UTC" else zone


def _stand_for_months(seconds: Floats, zone: str | None) -> bool:
    """Return whether each date only marks its month, quarter or year, so that its weekday is an accident."""
    moments = pl.from_epoch(pl.Series(np.unique(seconds)).floor().cast(pl.Int64), "s")
    if zone is not None:
        moments = moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    dates = moments.dt.date()
    if len(dates) < 2 or dates.dt.month_start().n_unique() < len(dates) or moments.dt.time().n_unique() > 1:
        return False
    day = dates.dt.day()
    days_left = dates.dt.month_end().dt.day() - day
    return day.n_unique() == 1 or (day <= 1 + _DAYS_OFF).all() or (days_left <= _DAYS_OFF).all()


def _are_times_of_day(name: str, x: Floats, cells: pl.Series) -> bool:
    """Return whether values such as 12:30, which are `x` in seconds, are times of day and not durations."""
    if not cells.str.contains(_CLOCK).all() or x.max() > SECONDS_PER_DAY:
        return False
    if cells.str.contains("[ap]m").any():
        return True
    return not _DURATION_NAME.search(name) and bool(np.median(x) >= _SMALL_HOURS)


def _guess_numeric_dates(name: str, cells: pl.Series) -> Guess | None:
    """Leave out dates that are written as plain numbers, whose parts no expression can take, else None."""
    since_1970 = _TIME_NAME.search(name) and cells.str.contains(_EPOCH).all()
    if (since_1970 or cells.str.contains(_DIGIT_DATE).all()) and not is_birth_date_name(name):
        return Guess(None, f"dates written as numbers; {REWRITE_DATES}", kind="dates")
    return None


def holds_unreadable_dates(name: str, cells: pl.Series) -> bool:
    """Tell whether these spellings, which are not read as dates, are likely to be dates all the same."""
    if not len(cells) or is_birth_date_name(name):
        return False
    if cells.str.contains(_STARTS_WITH_MONTH).all():
        return True
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.has_nulls() or not _ENDS_AS_MOMENT.search(name):
        return False
    return any(numbers.is_between(first, last).all() for first, last in _DATE_NUMBERS)


def _guess_time_parts(name: str, dtype: pl.DataType, values: Measured, kind: str, parts: list[str]) -> Guess:
    """Choose a categorical feature on a derived column for each of `parts`, such as "hour", that varies.

    `kind` says in words what the values are.
    """
    zone = _get_zone(dtype)
    arguments = quote_column_name(name) if zone is None else f'{quote_column_name(name)}, "{zone}"'
    features = {}
    for part in parts:
        expression = f"{part}({arguments})"
        try:
            parse_expression("", expression, {}, Scope())
        except ExpressionError as error:
            return Guess(None, f"{kind}, but in {part}() of them {error.message}")
        node = TimePart(name, part, zone)
        numbers = node.compute(
            {node.source: pl.Series(values.numbers, nan_to_null=True)}, len(values.numbers)
        )
        if numbers.drop_nulls().n_unique() > 1:
            part_values = Measured(numbers.to_numpy())
            features[part] = Guess(
                {"distribution": "categorical"}, f"from {kind}", part_values, expression=expression
            )
    if not features:
        return Guess(None, f"{kind} that all have the same {' and '.join(parts)}")
    return Guess(None, kind, parts=features)
