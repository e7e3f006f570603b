"""Surveying related tables: what their columns hold, which levels are common, and their scale of time.

A survey never reads a label, and looks only at the related rows that some main row sees. So a later row, or
one of an unknown key, cannot change what `init` writes or `tune` tries.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.lists import holds_single_values
from bayesdsl.columns.related import Link
from bayesdsl.columns.spelling import DEFAULT_MISSING_MARKERS, normalize_spelling
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.errors import DataError, did_you_mean, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.related.join import concatenate_keys, read_keys, unnest_records
from bayesdsl.io.related.reducers import Total
from bayesdsl.io.related.scan import as_time_input, read_times
from bayesdsl.io.related.snapshots import MICROSECONDS_PER_DAY, KeyIndex, Snapshots
from bayesdsl.io.sources import Table
from bayesdsl.io.table import (
    AbsentColumnsError,
    Batch,
    ColumnRequest,
    InvalidValuesError,
    find_numeric_columns,
    normalize_column_name,
)
from bayesdsl.tuning.inference.choice import ID_NAME, Guess
from bayesdsl.tuning.inference.guessing import guess_column
from bayesdsl.tuning.inference.profiles import LabelledRows, Profile, profile_rows
from bayesdsl.tuning.inference.structured_columns import holds_unreadable_dates, name_dates

# The keys of so many main rows are surveyed, or of fewer if those rows hold records.
_MAIN_ROWS, _NESTING_ROWS = 1 << 21, 50_000
# The windows, in days, from which a table's scale of time chooses at most so many.
_WINDOWS, _MOST_WINDOWS = (0.01, 0.05, 0.25, 1, 3, 7, 30, 90, 365, 1095, 3650), 5
# A window must hold a row for this share of the main rows that see any, and leave one out for that share.
_SHARE_REACHED, _SHARE_CUT = 0.1, 0.25
# A level is common if so many keys have it, and this share of the rows. Conditions name at most so many.
_COMMON_KEYS, _COMMON_SHARE, _MOST_COMMON_LEVELS = 10, 0.01, 8
_REFERENCE_NAME = re.compile(r"(?i:^|[^a-z])(?i:no|nr|number|ref|fk|pk|sk)\.?$|[a-z](No|Nr|Number|Ref|Key)$")
_NO_LABELS = LabelledRows(np.zeros(0, np.intp), np.zeros(0, np.intp), [])


class MainRows(NamedTuple):
    """The keys, moments and nested records of the first rows of a main table, and how many it has in all."""

    batches: Sequence[Batch]
    reader: BatchReader
    as_of: Floats | None
    total: int

    def read_keys(self, column: str) -> pl.Series:
        """Return a key column, with null for a missing key."""
        return concatenate_keys(self.reader, column, self.batches)

    def has_related(self, main: Table, name: str) -> bool:
        """Tell whether a related table was given, beside the main one or nested in its rows."""
        return main.find_related(name) is not None or all(name in batch.columns for batch in self.batches)


class SurveyedColumn(NamedTuple):
    """A column of a related table.

    Attributes:
        guess: The feature that it would get in a main table.
        is_id: Whether it names things, such as the table's own rows or those of a third table.
        common_levels: The levels that many keys share, the commonest first.
        private_count: The greatest count that a level or a word of one key alone could reach in a model.
        may_be_dates: Whether it seems to hold dates, in a form that is not read as such.
    """

    guess: Guess
    is_id: bool
    common_levels: Sequence[str] = ()
    private_count: int = 0
    may_be_dates: bool = False


@dataclass(frozen=True)
class Survey:
    """What the main rows see of one related table.

    Attributes:
        name: The table's name in the spec.
        link: How it is joined.
        columns: Its columns, apart from its keys and its time.
        has_single_rows: Whether it has no times, and at most one row for a key.
        windows: Numbers of days to look back that suit its scale of time, the shortest first.
    """

    name: str
    link: Link
    columns: Mapping[str, SurveyedColumn]
    has_single_rows: bool
    windows: Sequence[float]


def read_main_rows(main: Table, target: str, links: Mapping[str, Link], as_of: str | None) -> MainRows:
    """Read what the main table says of its related ones."""
    nested = tuple(name for name in links if main.find_related(name) is None)
    keys = [column for name, link in links.items() if name not in nested for column in link.keys]
    moments = [as_time_input(as_of, "'as_of'")] if as_of else []
    wanted = ColumnRequest(
        (target, *keys, *(source.column for source in moments)),
        optional=(*nested, *(column for name in nested for column in links[name].keys)),
        target=target,
        numeric=find_numeric_columns(moments),
        nested=nested,
    )
    batches, total, most = list[Batch](), 0, _NESTING_ROWS if nested else _MAIN_ROWS
    for batch in main.batches(wanted, "Looking at"):
        if total < most:
            batches.append(batch.slice(0, min(len(batch), most - total)))
        total += len(batch)
    reader = BatchReader(main.settings.missing, False)
    times = [read_times(reader, source, batch) for source in moments for batch in batches]
    return MainRows(batches, reader, np.concatenate(times) if times else None, total)


def survey_tables(main: Table, rows: MainRows, target: str, links: Mapping[str, Link]) -> list[Survey]:
    """Read each related table once, and return its survey."""
    keys = [column for link in links.values() for pair in link.keys.items() for column in pair]
    references = [f"{stem}id" for table in links for stem in (table, table.removesuffix("s"))]
    id_names = {normalize_column_name(name) for name in (*keys, *references)}
    surveys = []
    for name, link in links.items():
        table, index, key_columns = _open_related(main, rows, name, link)
        seen = _SeenRows(table, index, key_columns, link.time, rows.as_of if link.time else None)
        try:
            profile = profile_rows(table, seen.request, seen.select)
            # Without times, a column of the target's name is the label itself, or what became of it.
            skipped = (*link.keys.values(), link.time or target)
            columns = _survey_columns(profile, seen, skipped, id_names)
        except (AbsentColumnsError, InvalidValuesError) as error:
            message = str(error).removeprefix("the table: ")
            raise DataError(f"in the related table {quoted(name)}: {message}") from None
        has_single_rows = link.time is None and seen.count_most_rows() <= 1
        surveys.append(Survey(name, link, columns, has_single_rows, seen.choose_windows()))
    return surveys


def _open_related(main: Table, rows: MainRows, name: str, link: Link) -> tuple[Table, KeyIndex, list[str]]:
    """Return a related table, the index of the main rows' keys, and the table's own key columns."""
    key_columns = list(link.keys.values())
    if (table := main.find_related(name)) is not None:
        return table, KeyIndex([rows.read_keys(column) for column in link.keys]), key_columns
    if not rows.has_related(main, name):
        hint = did_you_mean(name, main.list_related_names()) or (
            f"add --related {name}=FILE, pass bayesdsl.Related(main, {name}=...), or give each row a list of "
            f"records under {quoted(name)}"
        )
        raise DataError(f"the related table {quoted(name)} was not given; {hint}")
    # Nested records get the number of their main row as their key.
    frames, lengths = zip(*(unnest_records(batch, name) for batch in rows.batches), strict=True)
    numbers = pl.int_range(sum(map(len, rows.batches)), eager=True)
    empty = pl.DataFrame(schema=dict.fromkeys(filter(None, [link.time]), pl.Null))
    records = pl.concat([frame for frame in frames if len(frame)] or [empty], how="diagonal_relaxed")
    owners = pl.Series(key_columns[0], numbers.to_numpy().repeat(np.concatenate(lengths)))
    return main.open_nested(records.with_columns(owners)), KeyIndex([numbers]), key_columns[:1]


class _SeenRows:
    """Selects the related rows that some main row sees, and keeps their number and their range of times."""

    def __init__(
        self, table: Table, index: KeyIndex, key_columns: list[str], time: str | None, as_of: Floats | None
    ) -> None:
        self.markers, self._index, self._key_columns = table.settings.missing, index, key_columns
        self._reader, self._snapshots = BatchReader(self.markers, False), Snapshots(index, as_of)
        self._times = [as_time_input(time, "'time'")] if time else []
        self.request = ColumnRequest(
            (*key_columns, *filter(None, [time])),
            target=key_columns[0],
            all_columns=True,
            numeric=find_numeric_columns(self._times),
        )
        buckets = self._snapshots.buckets
        self._rows = Total(buckets, np.add, 0.0)
        self._earliest, self._latest = Total(buckets, np.minimum, np.inf), Total(buckets, np.maximum, -np.inf)

    def find_keys(self, batch: Batch) -> Ints:
        """Return the number of each related row's key, or -1 if no main row has it."""
        return self._index.find([read_keys(self._reader, column, batch) for column in self._key_columns])

    def count_main_rows(self) -> Ints:
        """Return how many main rows have each key."""
        return np.bincount(self._index.numbers[self._index.numbers >= 0], minlength=self._index.size)

    def select(self, batch: Batch) -> Batch:
        """Return the rows of a batch that are seen."""
        times = read_times(self._reader, self._times[0], batch) if self._times else np.zeros(len(batch))
        rows, runs = self._snapshots.find_runs(self.find_keys(batch), times)
        buckets = self._snapshots.find_buckets(runs, None)
        self._rows.add(buckets, 1.0)
        self._earliest.add(buckets, runs.times)
        self._latest.add(buckets, runs.times)
        return batch.take(rows)

    def count_most_rows(self) -> int:
        """Return the greatest number of rows that one main row sees."""
        return int(self._rows.reduce(self._snapshots.find_window(None)).max())

    def choose_windows(self) -> list[float]:
        """Return round windows between the usual ages of the latest and of the earliest row that is seen."""
        window = self._snapshots.find_window(None)
        sees_rows = self._rows.reduce(window)[:-1] > 0
        if not self._times or not sees_rows.any():
            return []
        newest, oldest = (
            (self._snapshots.as_of - total.reduce(window)[:-1])[sees_rows] / MICROSECONDS_PER_DAY
            for total in (self._latest, self._earliest)
        )
        shortest, longest = np.quantile(newest, _SHARE_REACHED), np.quantile(oldest, 1 - _SHARE_CUT)
        windows = [days for days in _WINDOWS if shortest <= days < longest]
        chosen = np.linspace(0, len(windows) - 1, min(len(windows), _MOST_WINDOWS)).round()
        return [windows[int(position)] for position in chosen]


def _survey_columns(
    profile: Profile, seen: _SeenRows, skipped: Collection[str], id_names: Collection[str]
) -> dict[str, SurveyedColumn]:
    """Survey the columns of a profile but for the `skipped` ones. Those among `id_names` are keys."""
    if not profile.rows:
        return {}
    skipped, columns = set(map(normalize_column_name, skipped)), {}
    keys, main_rows = seen.find_keys(profile.sample), seen.count_main_rows()
    for name in profile.dtypes:
        if normalize_column_name(name) in skipped:
            continue
        guess = guess_column(name, profile, seen.markers, _NO_LABELS)
        if guess.kind is None and _holds_dates(profile, name, seen.markers):
            guess = Guess(None, "dates", kind=name_dates(name))
        is_id = bool(
            ID_NAME.search(name) or _REFERENCE_NAME.search(name) or normalize_column_name(name) in id_names
        )
        # A word counts once in a main row, so one key can bring it no more often than the key has rows.
        column = SurveyedColumn(guess, is_id, private_count=int(main_rows.max()))
        if guess.kind in (None, "amounts"):
            column = column._replace(may_be_dates=_holds_unreadable_dates(profile, name, seen.markers))
        if guess.distribution in ("categorical", "bernoulli"):
            levels = _count_levels(profile.sample.columns[name], keys, main_rows, seen.markers)
            common = levels.filter(
                pl.col("keys") >= _COMMON_KEYS, pl.col("rows") >= _COMMON_SHARE * len(keys)
            )
            private = levels.filter(pl.col("keys") == 1)["count"].to_numpy().max(initial=0)
            if not profile.is_complete(name):
                private = max(private, main_rows.max())
            common_levels = common["spelling"].head(_MOST_COMMON_LEVELS).to_list()
            column = column._replace(common_levels=common_levels, private_count=int(private))
        columns[name] = _replace_words_with_markers(column)
    return columns


def _holds_dates(profile: Profile, name: str, markers: tuple[str, ...]) -> bool:
    """Tell whether a column has dates, which a guess does not say if it is constant or nearly empty."""
    if not holds_single_values(profile.dtypes[name]):
        return False
    try:
        return bool(profile.read_numbers(name, markers).dates)
    except UnreadableError:
        return False


def _holds_unreadable_dates(profile: Profile, name: str, markers: tuple[str, ...]) -> bool:
    """Tell whether a column seems to have dates in a form that cannot be the table's `time`."""
    if not holds_single_values(profile.dtypes[name]):
        return False
    cells = normalize_spelling(profile.sample.columns[name].unique())
    missing = [*DEFAULT_MISSING_MARKERS, *(marker.lower() for marker in markers)]
    return holds_unreadable_dates(name, cells.filter(~cells.str.to_lowercase().is_in(missing)))


def _replace_words_with_markers(column: SurveyedColumn) -> SurveyedColumn:
    """Make the words among a column's numbers markers for whole tables, since an aggregate has none."""
    options = dict(column.guess.options or {})
    if not (words := options.pop("missing_values", None)):
        return column
    return column._replace(guess=replace(column.guess, options=options, table_markers=tuple(words)))


def _count_levels(cells: pl.Series, keys: Ints, main_rows: Ints, markers: Sequence[str]) -> pl.DataFrame:
    """Return each level's `spelling`, `rows`, `keys` and greatest `count` in a model, the commonest first."""
    blanks = ["", *DEFAULT_MISSING_MARKERS, *(marker.strip().lower() for marker in markers)]
    frame = pl.DataFrame({"spelling": normalize_spelling(cells), "key": keys, "count": main_rows[keys]})
    return (
        frame.filter(pl.col("key") >= 0)
        .group_by(level=pl.col("spelling").str.to_lowercase())
        .agg(pl.col("spelling").min(), pl.col("count").sum(), rows=pl.len(), keys=pl.col("key").n_unique())
        .filter(~pl.col("level").is_in(blanks))
        .sort("rows", "level", descending=[True, False])
    )
