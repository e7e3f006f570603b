"""Features for a column of dates, times or durations.

Later rows lie outside the dates that training saw, where a gaussian of seconds outweighs all other
evidence. So a date gives only the parts that come round again.
"""

from __future__ import annotations

import re
from typing import cast

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.inference.choice import Guess
from bayesdsl.inference.shapes import by_shape
from bayesdsl.inputs.dates import names_birth_date
from bayesdsl.inputs.expressions import DAY, TimePart
from bayesdsl.inputs.measured import Measured
from bayesdsl.spec.derived import ExpressionError, as_operand, parsed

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
