"""Choosing a distribution for one column, with the reason.

`guess_column` tries each kind of column in turn. A function that tests for one kind returns None if the
column is of another. A `Guess` without options means that the column is recognised but left out.

The functions share these views of a column:

    spelled    the sample's cells, trimmed
    keys       the same in lower case
    present    the keys that are not missing
    real       the distinct keys, from the sample and the profile's examples, that are no usual marker
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.levels import LevelValues
from bayesdsl.columns.number_parser import ACCOUNTING_ZERO, find_currencies
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import (
    DEFAULT_MISSING_MARKERS,
    FLAG_WORDS,
    find_repeated_spellings,
    normalize_spelling,
)
from bayesdsl.columns.text import EMOJI
from bayesdsl.columns.unreadable import UnreadableCause, UnreadableError
from bayesdsl.errors import counted, listed, quoted
from bayesdsl.tuning.inference.array_columns import guess_arrays
from bayesdsl.tuning.inference.choice import (
    ENOUGH_ROWS,
    FEW_LEVELS,
    ID_NAME,
    Guess,
    guess_from_shape,
    list_examples,
)
from bayesdsl.tuning.inference.profiles import LabelledRows, Profile, can_be_spelled
from bayesdsl.tuning.inference.structured_columns import (
    guess_lists,
    guess_separated_lists,
    guess_sequence,
    guess_temporal,
    name_dates,
)

# A column with a value in less than this share of the rows is left out.
_MIN_FILLED_SHARE = 0.02
# One value in at most this share of the rows is a tick mark, and not a constant with gaps.
_MAX_TICKED_SHARE = 0.8
# A column is still numeric if at most this share of its cells cannot be read as numbers.
_MAX_STRAY_SHARE = 0.02
# With different values in over this share of the rows, or over so many, a column may be no category.
_VARIED_SHARE, _VARIED_LEVELS = 0.3, 1000
# A longer list of levels would bury the rest of a spec.
_MAX_LISTED_LEVELS = 50
# A number, perhaps after a sign for a bound or as minutes and seconds. The group is its unit, if it has one.
_MEASUREMENT = r"^[<>≤≥~]?=? ?[-+]?[0-9]+(?:[.,][0-9]+|:[0-5][0-9])? ?([\p{L}°/²³]{0,8})$"
_MAX_UNITS = 3
_NUMBER_NAME = re.compile(r"(?i)(^|[^a-z])(no|nr|num|number|ref|#)\.?$")
_CODE_WORD = re.compile(r"(?i)(^|[^a-z])(zip|zipcode|postcode|postal|code)($|[^a-z])")
# A name that ends like this, once it is split into lower-case words, is that of a code.
_CODE_NAME = re.compile(
    r"(^| )(\w*(zip|post|postal|pin|area|bar)code|zip|zcta|postal|plz|postleitzahl|postnummer|cep|fips|geoid"
    r"|code|codigo|código|naics|sic|mcc|sku|upc|ean|gtin|isbn|ssn|imei|phone|telephone|fax"
    r"|(account|acct|card|customer|employee|flight|invoice|mobile|phone|policy|product|routing|serial|store"
    r"|branch|vendor|zip) ?(number|num|no|nr))( ?[0-9]+)?$|(코드|우편번호|郵便番号|邮编|コード)$"
)
# These make a name that of a quantity, as in "lines of code" or "income by zip".
_QUANTITY_NAME = re.compile(r"(^| )(of|per|by|in|lines) ")
# Whole numbers that all have the same length, of at least so many digits, are card or article numbers.
_CODE_DIGITS = 12
_UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Unicode counts these as emoji, but prose has them as signs.
_SIGNS = "[©®™]"


def guess_column(name: str, profile: Profile, markers: Sequence[str], labelled: LabelledRows) -> Guess:
    """Choose the feature for the column `name`, in which `markers` stand for missing values."""
    if not can_be_spelled(dtype := profile.dtypes[name]):
        return Guess(None, f"of the type {dtype}")
    blanks = ["", *(marker.strip().lower() for marker in markers)]
    if dtype.is_nested():
        cells = profile.sample.columns[name]
        return guess_arrays(cells, profile.widths.get(name, ()), profile.rows, labelled) or guess_lists(
            cast("pl.List", dtype), cells, blanks
        )
    spelled = normalize_spelling(profile.sample.columns[name])
    keys = spelled.str.to_lowercase()
    present = keys.filter(~keys.is_in(blanks))
    distinct = pl.concat([present, normalize_spelling(profile.examples[name]).str.to_lowercase()]).unique()
    distinct = distinct.filter(~distinct.is_in(blanks))
    real = distinct.filter(~distinct.is_in(DEFAULT_MISSING_MARKERS))
    if not len(real) or len(present) < _MIN_FILLED_SHARE * len(keys):
        return Guess(None, f"nearly empty ({len(present) / len(keys):.1%} filled)" if len(real) else "empty")
    if len(distinct) == 1 and len(present) <= _MAX_TICKED_SHARE * len(keys):
        return Guess(
            {"distribution": "categorical", "missing": "level"},
            f"{quoted(distinct[0]) if len(present) > 1 else 'one value'} or blank",
            LevelValues(keys),
            prunable="items",
        )
    if len(distinct) == 1:
        return Guess(None, f"constant, always {quoted(distinct[0])}" if len(present) > 1 else "constant")
    if dtype == pl.Enum:
        return _guess_enum(cast("pl.Enum", dtype).categories.to_list(), blanks, keys)
    if len(real) > 1 and real.is_in(list(FLAG_WORDS)).all() and len({FLAG_WORDS[word] for word in real}) == 2:
        return _guess_flag(real, keys)
    if len(real) > 1 and (numeric := _guess_numeric(name, profile, keys, real, present, tuple(markers))):
        return numeric
    if separated := guess_separated_lists(spelled.filter(~keys.is_in(blanks)), blanks):
        return separated
    levels = present.n_unique()
    if levels > _VARIED_SHARE * len(present) and (unread := _guess_unread_numbers(name, present)):
        return unread
    if levels <= min(_VARIED_SHARE * len(present), _VARIED_LEVELS):
        return _guess_categorical(spelled, keys, present)
    return (
        _guess_text(present)
        or guess_sequence(name, keys, present, labelled, profile.rows)
        or _guess_categorical(spelled, keys, present)
    )


def _guess_unread_numbers(name: str, present: pl.Series) -> Guess | None:
    """Leave out, with a warning, measurements that have a unit or a bound, or else return None."""
    if len(present) < ENOUGH_ROWS or not present.str.contains(_MEASUREMENT).all():
        return None
    # Codes such as 12b and 7c end in many different letters.
    if (
        present.str.extract(_MEASUREMENT).n_unique() > _MAX_UNITS
        or not present.str.contains("[ <>≤≥.,:]").any()
    ):
        return None
    reason = "numbers with a unit or a bound, as in 72 kg, <5 or 41:30; write plain numbers to use them"
    return Guess(None, reason, warning=f"left out {quoted(name)}: it has {reason}")


def _guess_flag(words: pl.Series, keys: pl.Series) -> Guess:
    """Choose a Bernoulli feature for a column whose distinct `words` all mean true or false."""
    if words.is_in(["0", "1"]).all():
        # It may be a count that has not passed 1 yet.
        options = {"distribution": "bernoulli", "threshold": 0}
        return Guess(options, "flags: 0/1; a later 2 or more counts as 1", LevelValues(keys))
    return Guess({"distribution": "bernoulli"}, f"flags: {'/'.join(sorted(words)[:4])}", LevelValues(keys))


def _guess_enum(declared: Sequence[str], blanks: Sequence[str], keys: pl.Series) -> Guess:
    """Choose a categorical feature for a column whose type declares its levels."""
    levels = [level for level in declared if level.strip().lower() not in blanks]
    options: dict[str, Any] = {"distribution": "categorical"}
    # A type is often made from the values themselves, so a level that one row has may be that row's own.
    has_private_level = len(keys) >= ENOUGH_ROWS and (keys.is_unique() & ~keys.is_in(blanks)).any()
    if (
        len(levels) <= _MAX_LISTED_LEVELS
        and not find_repeated_spellings(levels, False)
        and not has_private_level
    ):
        options["levels"] = levels
    reason = f"{counted(len(levels), 'level')}, declared by the table"
    return Guess(options, reason, LevelValues(keys), prunable=None if "levels" in options else "items")


def _guess_numeric(
    name: str,
    profile: Profile,
    keys: pl.Series,
    real: pl.Series,
    present: pl.Series,
    markers: tuple[str, ...],
) -> Guess | None:
    """Choose for a column of numbers, dates or times, or return None if it is not one.

    Up to three words among many numbers are taken to mean missing. A few other unreadable cells, the strays,
    are passed over with a warning. Digits with a leading zero are codes, and not numbers.
    """
    words = real.filter(~real.str.contains(r"[0-9]|^[+-]?inf") & ~real.str.contains(ACCOUNTING_ZERO))
    if len(words) and (len(words) > 3 or len(real) - len(words) <= FEW_LEVELS):
        return None
    if real.str.contains(r"^0[0-9]+$").any():
        return None
    currencies = find_currencies(real).drop_nulls()
    if len(real) > FEW_LEVELS and len(currencies) > len(real) / 2 and currencies.n_unique() > 1:
        reason = "amounts in several currencies; convert them to one to use them"
        return Guess(None, reason, warning=f"left out {quoted(name)}: it has {reason}")
    markers, warning = (*markers, *words), ""
    strays = np.zeros(len(profile.sample), bool)
    while True:
        try:
            values = profile.read_numbers(name, markers, strays)
            break
        except UnreadableError as error:
            unreadable, invalid = error.unreadable, profile.make_error(name, error.unreadable)
        if unreadable.cause is UnreadableCause.DATE_ORDER:
            reason = f"dates {unreadable.fault}; set data.date_order to use them"
            return Guess(None, reason, warning=f"left out {quoted(name)}: {invalid}", kind=name_dates(name))
        if unreadable.cause is not UnreadableCause.STRAY:
            raise invalid
        strays, warning = strays | unreadable.at_fault, warning or str(invalid)
        if strays.sum() > max(1, _MAX_STRAY_SHARE * len(present)) or len(real) <= FEW_LEVELS:
            return None
    if (oversized := np.abs(values.numbers) > limits.NUMBER).any():
        if oversized.sum() > len(present) / 2:
            return Guess(None, f"numbers beyond ±{limits.NUMBER:g}")
        values = replace(values, numbers=np.where(oversized, np.nan, values.numbers))
        warning = warning or f"{quoted(name)} has numbers beyond ±{limits.NUMBER:g}; list them in --missing"
    if values.missing().all():
        return Guess(None, "empty")
    readable = keys.filter(~values.missing())
    guess = guess_temporal(name, profile.dtypes[name], values, readable) or _guess_plain_numbers(
        name, values, len(real), LevelValues(profile.sample.columns[name]), readable
    )
    return _add_missing_words(name, replace(guess, warning=warning, has_strays=bool(warning)), sorted(words))


def _add_missing_words(name: str, guess: Guess, words: list[str]) -> Guess:
    """Return the guess with the words of its otherwise numeric column as missing values, and a warning."""
    if not words or (guess.options is None and not guess.parts):
        return guess
    listing = f"{quoted(name)} is numeric but for {listed(words)}, which the spec lists as missing"
    guess = replace(guess, warning=guess.warning or listing)
    if guess.options is None:
        return replace(guess, table_markers=tuple(words))
    return replace(guess, options=guess.options | {"missing_values": words})


def _guess_plain_numbers(
    name: str, values: Measured, levels: int, text: LevelValues, cells: pl.Series
) -> Guess:
    """Choose for numbers that are not dates or times: as codes, as a few levels, or as a measurement.

    `levels` counts the distinct values. `text` is the column as a categorical feature would read it, and
    `cells` has the spellings of the numbers that are present.
    """
    x = values.drop_missing()
    if cells.str.contains(r"^-?[0-9]+$").all() and (code := _guess_code(name, x, text, cells)):
        return code
    if (x == np.floor(x)).all() and levels <= min(FEW_LEVELS, len(x) / 5):
        distinct, counts = np.unique(x, return_counts=True)
        repeated_numbers = distinct[counts > 1]
        span = f"{repeated_numbers[0]:g} to {repeated_numbers[-1]:g}"
        mostly = "" if (counts[[0, -1]] > 1).all() else "mostly "
        reason = f"only {levels} whole numbers, {mostly}{span}"
        return Guess({"distribution": "categorical"}, reason, text, prunable="items", kind="amounts")
    return replace(guess_from_shape(values, f"numbers from {x.min():.6g} to {x.max():.6g}"), kind="amounts")


def _guess_code(name: str, x: Floats, text: LevelValues, cells: pl.Series) -> Guess | None:
    """Choose for whole numbers that name things, so that their size means nothing, or else return None.

    Codes that many rows share are categorical, and the others are left out as ids.
    """
    distinct = cells.n_unique()
    if distinct == len(x) >= FEW_LEVELS and (
        ID_NAME.search(name) or _NUMBER_NAME.search(name) or _counts_up(x)
    ):
        return Guess(None, "an id: every row has its own number")
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()
    quantity = _QUANTITY_NAME.search(words)
    digits = cells.str.len_bytes()
    is_long = digits.n_unique() == 1 and digits[0] >= _CODE_DIGITS and not cells.str.ends_with("000").all()
    is_named = ID_NAME.search(name) or (_CODE_NAME.search(words) and not quantity)
    evidence = "going by the name" if is_named or not is_long else "going by their length"
    if distinct <= len(x) / 3 and _CODE_WORD.search(name) and not quantity:
        is_named = True
    if not (is_named or is_long):
        return None
    if distinct <= len(x) / 3 or len(x) < ENOUGH_ROWS:
        reason = f"{counted(distinct, 'code')}, {evidence}"
        return Guess({"distribution": "categorical"}, reason, text, prunable="items")
    return Guess(None, f"an id, {evidence}: few rows share a number")


def _counts_up(x: Floats) -> bool:
    """Return whether numbers fill most of their range, or rise from each row to the next."""
    return bool(np.ptp(x) < 1.2 * len(x) or (len(x) >= ENOUGH_ROWS and (np.diff(x) > 0).all()))


def _guess_text(present: pl.Series) -> Guess | None:
    """Choose a text feature if the cells have several words, an unspaced script or emoji, else None."""
    subsample = present.gather_every(max(1, len(present) // 2000)).str.replace_all(_SIGNS, "")
    words, letters, unspaced, emoji = (
        int(subsample.str.count_matches(pattern).sum())
        for pattern in (r"\S+", r"\p{L}", _UNSPACED_SCRIPT, EMOJI)
    )
    options: dict[str, Any] = {"distribution": "multinomial-text"}
    if unspaced > 0.3 * letters and letters >= 6 * len(subsample):
        options |= {"tokenizer": "char", "ngrams": [1, 3]}
        reason = "text in a script whose spaces do not separate words well"
    elif words >= 2.5 * len(subsample) and letters + 2 * emoji >= 2 * words:
        reason = f"text, about {words / len(subsample):,.0f} words in a row"
    elif emoji >= len(subsample) / 2 and present.n_unique() > FEW_LEVELS:
        reason = "short text"
    else:
        return None
    if present.str.replace_all(_SIGNS, "").str.contains(EMOJI).any():
        return Guess(options | {"emoji": True}, f"{reason}, with emoji", prunable="words")
    return Guess(options, reason, prunable="words")


def _guess_categorical(spelled: pl.Series, keys: pl.Series, present: pl.Series) -> Guess:
    """Choose a categorical feature, or leave the column out as an id if most of its values differ."""
    levels = present.n_unique()
    if levels > 0.5 * len(present) and (len(present) >= ENOUGH_ROWS or levels == len(present) >= FEW_LEVELS):
        return Guess(None, f"an id or a name: {levels:,} different values in {counted(len(present), 'row')}")
    examples = list_examples(spelled.filter(keys.is_in(present.unique().implode())), levels)
    reason = counted(levels, "level") + examples
    return Guess({"distribution": "categorical"}, reason, LevelValues(keys), prunable="items")
