"""Features for columns whose cells have parts: lists, sequences such as DNA, and dates and times.

Later rows lie outside the dates that training saw, where a gaussian of seconds outweighs all other
evidence. So a date gives only the parts that come round again.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.dates import names_birth_date
from bayesdsl.columns.expressions import DAY, TimePart
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import tidy
from bayesdsl.errors import counted
from bayesdsl.spec.expression_parser import ExpressionError, as_operand, parsed
from bayesdsl.tuning.inference.choice import ENOUGH_ROWS, FEW_LEVELS, ID_NAME, Guess, by_shape, list_examples
from bayesdsl.tuning.inference.profiles import BETWEEN_ELEMENTS, Labelled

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


_NUCLEOTIDES, _AMINO_ACIDS, _GAPS = set("acgtun"), set("acdefghiklmnpqrstvwyx"), set("-*.")
_SHORTEST = 6
# Digits and hexadecimal, in which ids are written, have more symbols than this.
_SMALL_ALPHABET = 8
# The alphabet is the commonest symbols that make up this share, as real sequences have a few odd ones.
_COVERED = 0.995
_LOOKED_AT = 5_000
# N-grams are as long as gives at most this many different ones.
_DIFFERENT_NGRAMS, _LONGEST_NGRAM = 4096, 6
# Each character is in many n-grams, so their weight is this over their size. Beside features for
# positions they mostly repeat the same evidence, and count for still less.
_OVERLAP, _BESIDE_POSITIONS = 0.6, 0.01
_MOST_POSITIONS, _LONGEST_ALIGNED = 60, 500
# The best position must beat the lower quartile by this many times what chance would give.
_STANDING_OUT = 1.5
# The feature for a position counts the rest of each sequence too, before that is pruned.
_COUNTED_CHARACTERS = 200_000_000


def as_sequence(
    name: str, keys: pl.Series, present: pl.Series, labelled: Labelled, rows: int
) -> Guess | None:
    """None if the column holds no sequences. The table has `rows`, of which `keys` are the sample."""
    some = present.gather_every(max(1, len(present) // _LOOKED_AT))
    lengths = some.str.len_chars()
    length = int(np.median(lengths.to_numpy()))
    if length < _SHORTEST or some.n_unique() < FEW_LEVELS or ID_NAME.search(name):
        return None
    alphabet, fixed = _alphabet(some), (lengths == length).sum() >= 0.9 * len(some)
    letters = alphabet - _GAPS
    biological = letters <= _NUCLEOTIDES or (letters <= _AMINO_ACIDS and len(letters) >= 18)
    small = fixed and len(alphabet) <= _SMALL_ALPHABET and not _is_serial(some, length)
    if len(letters) < 2 or " " in letters or not (biological or small):
        return None
    parts = {}
    if fixed and length <= _LONGEST_ALIGNED:
        most = min(_MOST_POSITIONS, _COUNTED_CHARACTERS // (rows * length))
        for at in _informative_positions(keys, labelled, length, most):
            own = _text(column=name, pattern=_isolating(at, length), max_vocabulary=len(alphabet))
            parts[str(at + 1)] = Guess(own, f"character {at + 1} of {length}")
    size = min(_LONGEST_NGRAM, length // 2, int(math.log(_DIFFERENT_NGRAMS + 1, len(alphabet))))
    weight = _BESIDE_POSITIONS if parts else round(_OVERLAP / size, 2)
    options = _text(tokenizer="char", ngrams=[1, size], weight=weight)
    reason = f"sequences of about {length:,} from an alphabet of {len(alphabet)}"
    return Guess(options, reason, parts=parts, prunable="items")


def _text(**options: Any) -> dict[str, Any]:
    return {"distribution": "multinomial-text", **options}


def _isolating(at: int, length: int) -> str:
    """A pattern that cuts out one character. The runs on either side are tokens too, but rarer ones."""
    if at == 0:
        return "^."
    if at == length - 1:
        return ".$"
    return f"^.{{{at}}}|.{{{length - at - 1}}}$|."


def _alphabet(sequences: pl.Series) -> set[str]:
    symbols = sequences.str.head(200).str.split("").explode(empty_as_null=False).alias("symbol")
    counts = symbols.value_counts().sort("count", "symbol", descending=True)
    needed = int((counts["count"].cum_sum() < _COVERED * len(symbols)).sum()) + 1
    return set(counts["symbol"].head(needed))


def _is_serial(sequences: pl.Series, length: int) -> bool:
    """Whether many positions never change, as in a prefix or the padding of a serial number."""
    looked_at = min(length, 50)
    constant = sum(sequences.str.slice(at, 1).n_unique() == 1 for at in range(looked_at))
    return constant > looked_at / 4


def _informative_positions(keys: pl.Series, labelled: Labelled, length: int, most: int) -> list[int]:
    """Up to `most` positions whose character depends on the label by more than chance, in order.

    There are none unless some position stands out. A motif that may be anywhere shows a little in all.
    """
    keys = keys.gather(labelled.rows)
    whole = keys.str.len_chars() == length
    keys, truth = keys.filter(whole), labelled.truth[whole.to_numpy()]
    if not len(keys):
        return []
    strength = np.array(
        [_dependence(keys.str.slice(at, 1).rank("dense").to_numpy() - 1, truth) for at in range(length)]
    )
    # About the largest that chance gives among so many positions.
    bar = math.sqrt(2 * math.log(length))
    if strength.max() - np.quantile(strength, 0.25) < _STANDING_OUT * bar:
        return []
    return sorted(int(at) for at in np.argsort(-strength, kind="stable")[:most] if strength[at] > bar)


def _dependence(symbol: Ints, truth: Ints) -> float:
    """Pearson's chi-squared as a standard normal score, by the cube root of Wilson and Hilferty."""
    counts = np.zeros((int(symbol.max()) + 1, int(truth.max()) + 1))
    np.add.at(counts, (symbol, truth), 1)
    counts = counts[:, counts.any(axis=0)]
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    if not freedom:
        return 0.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(truth)
    ratio, variance = ((counts - expected) ** 2 / expected).sum() / freedom, 2 / (9 * freedom)
    return float((np.cbrt(ratio) - 1 + variance) / math.sqrt(variance))


_YEAR = 366 * DAY
# Times of day are seldom mostly before 4 a.m., and the lengths of calls or races nearly always are.
_SMALL_HOURS = 4 * 3600
_DURATION_NAME = re.compile(r"(?i)duration|elapsed|length|spent|wait|delay|runtime|worked")
_TIME_NAME = re.compile(r"(?i)time|date|epoch|(^|[^a-z])(ts|at|created|updated)($|[^a-z])")
_DIGIT_DATE = (
    r"^(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])(([01][0-9]|2[0-4])([0-5][0-9]){0,2})?$"
)
# Seconds or milliseconds since 1970, from 2001 to 2033.
_EPOCH = r"^1[0-9]{9}([0-9]{3})?(\.[0-9]+)?$"
_CLOCK = r"^[0-9]{1,2}:"
# A weekend or a holiday moves the first or last working day of a month by up to so many days.
_DAYS_OFF = 3


def as_time(name: str, dtype: pl.DataType, values: Measured, cells: pl.Series) -> Guess | None:
    """None if the values are plain numbers. `cells` has their spellings, in lower case."""
    x = values.present()
    if values.written_as == "times":
        if dtype == pl.Time or _are_times_of_day(name, x, cells):
            return _in_parts(name, dtype, values, "times of day", ["hour"])
        return by_shape(values, f"durations from {x.min():.6g} to {x.max():.6g} seconds")
    if not values.dates:
        return _as_digits(name, cells)
    if names_birth_date(name):
        return by_shape(values, "dates of birth, going by the name")
    if _stand_for_months(x, _zone_of(dtype)):
        if np.ptp(x) > _YEAR:
            return _in_parts(name, dtype, values, "dates of months or years", ["month"])
        return Guess(None, "dates of months, none of which has come round again")
    if (x % DAY).any():
        return _in_parts(name, dtype, values, "timestamps", ["hour", "weekday"])
    return _in_parts(name, dtype, values, "dates", ["weekday", "month"] if np.ptp(x) > _YEAR else ["weekday"])


def _zone_of(dtype: pl.DataType) -> str | None:
    zone = cast("pl.Datetime", dtype).time_zone if dtype == pl.Datetime else None
    return None if zone == "UTC" else zone


def _stand_for_months(seconds: Floats, zone: str | None) -> bool:
    """Whether each date only marks its month, quarter or year, so that its weekday is an accident."""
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
    if not cells.str.contains(_CLOCK).all() or x.max() > DAY:
        return False
    if cells.str.contains("[ap]m").any():
        return True
    return not _DURATION_NAME.search(name) and bool(np.median(x) >= _SMALL_HOURS)


def _as_digits(name: str, cells: pl.Series) -> Guess | None:
    """Dates that are written as plain numbers, of which the language cannot take parts."""
    since_1970 = _TIME_NAME.search(name) and cells.str.contains(_EPOCH).all()
    if (since_1970 or cells.str.contains(_DIGIT_DATE).all()) and not names_birth_date(name):
        return Guess(None, "dates written as numbers; write them as 2024-12-31 18:30 to use them")
    return None


def _in_parts(name: str, dtype: pl.DataType, values: Measured, kind: str, parts: list[str]) -> Guess:
    zone = _zone_of(dtype)
    arguments = as_operand(name) if zone is None else f'{as_operand(name)}, "{zone}"'
    features = {}
    for part in parts:
        expression = f"{part}({arguments})"
        try:
            parsed("", expression, {}, (), "")
        except ExpressionError as error:
            return Guess(None, f"{kind}, but in {part}() of them {error.message}")
        node = TimePart(name, part, zone)
        numbers = node.computed(
            {node.source: pl.Series(values.numbers, nan_to_null=True)}, len(values.numbers)
        )
        if numbers.drop_nulls().n_unique() > 1:
            own = Measured(numbers.to_numpy())
            features[part] = Guess(
                {"distribution": "categorical"}, f"from {kind}", own, expression=expression
            )
    if not features:
        return Guess(None, f"{kind} that all have the same {' and '.join(parts)}")
    return Guess(None, kind, parts=features)
