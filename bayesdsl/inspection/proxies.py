"""Finding the columns that a model reads and that stand in for another column, such as a protected one.

Each column becomes items: its levels, its quantile bins, or its words. A small Naive Bayes on those items is
trained on half of a sample to tell each group of the other column from the rest, and ranks the other half.
So a column of many levels gains nothing from chance. Columns are tried one at a time, and several weak ones
may together say more than any of them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl._utils.binning import assign_quantile_bins
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.levels import ClockLevelReading
from bayesdsl.columns.spelling import fold_case, normalize_spelling
from bayesdsl.errors import quoted, warn
from bayesdsl.evaluation.groups import parse_amounts
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.evaluation.splits import make_column_input
from bayesdsl.io.sources import Table
from bayesdsl.io.table import AbsentColumnsError, ExtraColumns
from bayesdsl.model.training import select_training_columns
from bayesdsl.spec.definition import Spec, link_features
from bayesdsl.spec.descriptions import describe_column

# A column stands in for another from this AUC, if that is also so many standard errors above chance.
_LEAST_AUC, _STANDARD_ERRORS = 0.65, 4
# A group is tried, and an item is quoted, only if it has so many rows. Only the largest groups are tried.
_LEAST_ROWS, _MOST_GROUPS = 20, 12
# Numbers with more distinct values than this are cut into bins.
_MOST_NUMBERS, _BINS = 10, 10
# An item is quoted if it at least halves the share of rows that are outside a group.
_TELLING = 0.5
_MOST_QUOTED = 2


class Proxy(NamedTuple):
    """A column that stands in for another.

    Attributes:
        column: The column that the model reads.
        features: The features that read it.
        auc: The held-out ROC AUC with which it tells one group from the rest, for the easiest group.
        clues: Its most telling levels or words, each as a phrase.
    """

    column: str
    features: tuple[str, ...]
    auc: float
    clues: tuple[str, ...]


class Groups(NamedTuple):
    """The groups into which a column divides the rows of a sample.

    Attributes:
        column: The column's name.
        present: The rows that have a value in it.
        members: Which of those rows are in each group that is large enough to try, by its description.
        are_halves: Whether the column holds amounts, which were split at their median.
    """

    column: str
    present: Ints
    members: dict[str, Bools]
    are_halves: bool


class _Items(NamedTuple):
    """The pairs of a row and an item that it has. `names` is None if the items are bins."""

    row: Ints
    item: Ints
    names: pl.Series | None


def select_group_inputs(spec: Spec, table: Table, columns: Iterable[str]) -> tuple[ColumnInput, ...]:
    """Return an input for each of these columns that the table has, and warn of the others."""
    inputs = []
    for column in columns:
        wanted = make_column_input(spec, column, ClockLevelReading())
        try:
            next(table.batches(ExtraColumns((wanted,)).add_to(select_training_columns(spec))), None)
        except AbsentColumnsError:
            warn(f"{table.name} lacks {quoted(column)}, so no column was tested as a stand-in for it")
        else:
            inputs.append(wanted)
    return tuple(inputs)


def find_proxies(sample: Sample, groups: Groups, skipped: Collection[str] = ()) -> list[Proxy]:
    """Return the columns of the sample's features that stand in for the column of some groups, best first."""
    column, present, members, _ = groups
    readers: dict[str, list[str]] = {}
    items: dict[str, _Items | None] = {}
    for name, link in link_features(sample.spec).items():
        for wanted, values in zip(link.inputs, sample.values[name].parts(), strict=False):
            if wanted.column != column and wanted.column not in skipped:
                readers.setdefault(wanted.column, []).append(name)
                if items.get(wanted.column) is None:
                    items[wanted.column] = _list_items(sample.spec, wanted, values.take(present))
    proxies = []
    for name, found in items.items():
        if found is not None and (
            auc := max((_measure_auc(found, own) for own in members.values()), default=0)
        ):
            clues = tuple(_list_clues(sample.spec, name, found, members))[:_MOST_QUOTED]
            proxies.append(Proxy(name, tuple(readers[name]), auc, clues))
    return sorted(proxies, key=lambda proxy: -proxy.auc)


def list_groups(sample: Sample, column: str) -> Groups:
    """Divide a sample into groups by one of its extra columns."""
    description = describe_column(sample.spec, column)
    spellings = normalize_spelling(sample.extras[column].columns()[0])
    (present,) = (spellings != "").to_numpy().nonzero()
    code, names = _encode_levels(sample.spec, spellings.gather(present))
    if (numbers := parse_amounts(description, names)) is not None:
        each = numbers.to_numpy()[code]
        median = float(np.median(each))
        groups = {f"below {median:g}": each < median, f"above {median:g}": each > median}
    else:
        largest = np.argsort(-np.bincount(code), kind="stable")[:_MOST_GROUPS].tolist()
        names = description.name_levels(names)
        groups = {quoted(names[index]): code == index for index in largest}
    members = {name: own for name, own in groups.items() if min(own.sum(), (~own).sum()) >= _LEAST_ROWS}
    return Groups(column, present, members, numbers is not None)


def _encode_levels(spec: Spec, spellings: pl.Series) -> tuple[Ints, pl.Series]:
    """Number tidy spellings as the model matches them, and return the first spelling of each number."""
    code, _ = factorize(fold_case(spellings, spec.case_sensitive))
    _, first, code = np.unique(code, return_index=True, return_inverse=True)
    return code, spellings.gather(first)


def _list_items(spec: Spec, wanted: ColumnInput, values: Values) -> _Items | None:
    """Return the levels, bins, words or elements of each row, or None for other values, such as arrays."""
    if (numbers := values.as_numbers()) is not None:
        rows = np.arange(len(numbers))
        distinct, code = np.unique(numbers, return_inverse=True)
        return _Items(
            rows, code if len(distinct) <= _MOST_NUMBERS else assign_quantile_bins(numbers, _BINS), None
        )
    cells = values.columns()[0]
    if wanted.accepts.kind in ("levels", "flags"):
        return _Items(np.arange(len(cells)), *_encode_levels(spec, normalize_spelling(cells)))
    if wanted.accepts.kind == "text":
        cells = cells.cast(pl.String).str.to_lowercase().str.extract_all(r"\w+")
    if cells.dtype != pl.List(pl.String):
        return None
    pairs = (
        cells.to_frame("item").with_row_index("row").explode("item").drop_nulls().unique(maintain_order=True)
    )
    return _Items(pairs["row"].to_numpy().astype(np.intp), *_encode_levels(spec, pairs["item"]))


def _measure_auc(items: _Items, in_group: Bools) -> float:
    """Return the held-out AUC with which the items tell a group from the rest, or 0 if it is too low to name.

    An item's score is ln((its rows in the group / p + 1) / (its rows outside / (1 − p) + 1)), where p is the
    group's share. With no association, the AUC of m and n rows has variance (m + n + 1) / 12mn.
    """
    from scipy.stats import rankdata

    size, count = int(items.item.max(initial=0)) + 1, len(in_group)
    half, ordered, pairs = np.random.default_rng(0).permutation(count) % 2 == 0, 0.0, 0
    for trained in (half, ~half):
        share = (in_group[trained].sum() + 1) / (trained.sum() + 2)
        inside, outside = (
            np.bincount(items.item, (trained & side)[items.row], size) for side in (in_group, ~in_group)
        )
        evidence: Floats = np.log((inside / share + 1) / (outside / (1 - share) + 1))
        own = in_group[~trained]
        ranks = rankdata(np.bincount(items.row, evidence[items.item], count)[~trained])
        ordered += ranks[own].sum() - own.sum() * (own.sum() + 1) / 2
        pairs += int(own.sum()) * int((~own).sum())
    auc = float(ordered / pairs) if pairs else 0.5
    error = math.sqrt((count + 1) / (12 * in_group.sum() * (~in_group).sum()))
    return auc if auc >= max(_LEAST_AUC, 0.5 + _STANDARD_ERRORS * error) else 0.0


def _list_clues(spec: Spec, column: str, items: _Items, groups: dict[str, Bools]) -> Iterator[str]:
    """Yield, for each group, the common item whose rows are most often in it, if that is telling."""
    if items.names is None:
        return
    rows = np.bincount(items.item)
    names = describe_column(spec, column).name_levels(items.names)
    for group, own in groups.items():
        inside = np.bincount(items.item, own[items.row])
        best = int(np.where(rows >= _LEAST_ROWS, (inside + 1) / (rows + 2), 0).argmax())
        if rows[best] >= _LEAST_ROWS and 1 - (share := inside[best] / rows[best]) <= _TELLING * (~own).mean():
            item = quoted(names[best]) if names[best] else "no value"
            yield f"{share:.0%} of the rows with {item} are {group}"
