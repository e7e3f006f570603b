"""Taking rows out of a model, so that it equals a fit without them.

The rows are counted as an update would count them, multiplied by the weight that they now have in the model,
and subtracted. Rows that would leave a count below 0, or numbers that no rows could have, were never counted,
and are refused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, StringIndex, factorize
from bayesdsl.distributions.statistics.counts import hash_keys, is_hash
from bayesdsl.distributions.statistics.subtraction import (
    LostDigitsError,
    NotCountedError,
    Remaining,
    Subtractable,
    subtract_counts,
)
from bayesdsl.errors import DataError, SpecError, counted, quoted, warn
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.model.fading import find_faded_count, require_subtractable, scale_summary
from bayesdsl.model.fitted import (
    FittedModel,
    build_fitted_model,
    prepare_update_spec,
    prune_column,
    refuse_compact,
)
from bayesdsl.model.summary import CountedTable, Summary, merge_summaries
from bayesdsl.model.training import summarise
from bayesdsl.model.training_checks import review_training
from bayesdsl.spec.definition import Spec

# A weight that is given within this share of a batch's is taken to be that one, rounded.
_ROUNDED_WEIGHT = 0.01
_SEE_BATCHES = "`bayesdsl show MODEL --batches` (model.batches in Python) lists the weights"
_NOT_COUNTED = "cannot forget rows that the model has not counted"
_CHECK_ROWS = "give the rows and their labels as they were in training, and forget them only once"


class PrecisionError(DataError):
    """Rounding has lost the statistics of the rows that would be left."""


def forget_rows(fitted: FittedModel, table: TableLike, weight: float | None) -> FittedModel:
    """Return the model without a table's rows. `weight` is what they now weigh, or None to look that up."""
    refuse_compact(fitted, "forget")
    spec, summary = fitted.spec, fitted.summary
    require_subtractable(spec, summary, "forget")
    opened = replace(open_table(table, spec.data.for_new_files()), trained=summary.formats)
    removed = _count_at_present_weights(fitted, opened, _check_weight(weight))
    if not removed.labels:
        reason = f"{quoted(spec.target)} is missing in every row" if removed.unlabelled else "it has no rows"
        raise DataError(f"there is nothing to forget in {opened.name}: {reason}")
    tables = _remove_tables(summary.counted_tables, removed.counted_tables)
    left = replace(
        _subtract(fitted, removed), counted_tables=tables, text_labels=fitted.classes.kind == "text"
    )
    if not left.labels:
        raise DataError("cannot forget all the rows that the model has; delete it, or update it first")
    # A class that only these rows had leaves with them.
    classes = sorted(set(fitted.classes.find(spec, left.labels).tolist()))
    changed = build_fitted_model(spec, left, [fitted.classes.labels[index] for index in classes])
    review_training(changed, removed.unlabelled)
    return changed


# The weights of the rows, and their batches


def _check_weight(weight: object) -> float | None:
    """Return a weight as a float, or raise a SpecError unless it is None or a number above 0."""
    if weight is None:
        return None
    if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 < float(weight) < limits.NUMBER:
        raise SpecError(f"the weight must be a number above 0, but is {quoted(weight)}; {_SEE_BATCHES}")
    return float(weight)


def _count_at_present_weights(fitted: FittedModel, table: Table, given: float | None) -> Summary:
    """Count a table, with the rows of each of its files multiplied by what they now weigh in the model."""
    weights = [
        _find_weight(fitted.summary.counted_tables, content.fingerprint, content.name or "the table", given)
        for content in table.contents
    ]
    counting_spec, summaries = prepare_update_spec(fitted, fitted.spec), []
    for weight in dict.fromkeys(weights):
        chosen = [index for index, other in enumerate(weights) if other == weight]
        parts, contents = [table.parts[at] for at in chosen], [table.contents[at] for at in chosen]
        summary = summarise(counting_spec, replace(table, parts=parts, contents=contents))
        summaries.append(summary if weight == 1 else scale_summary(fitted.spec, summary, weight))
    return merge_summaries(summaries)


def _find_weight(
    batches: Sequence[CountedTable], fingerprint: str | None, name: str, given: float | None
) -> float:
    """Return what the rows of a file or frame now weigh: as their batch does, or as the user says."""
    own = [batch for batch in batches if fingerprint and batch.fingerprint == fingerprint]
    weights = sorted({batch.weight for batch in own or batches if batch.rows}) or [1.0]
    if given is None:
        if len(weights) > 1:
            reason = "was counted more than once" if own else "is not one of its batches"
            raise DataError(
                f"the model has faded and {name} {reason}, so say what its rows now weigh, with --weight "
                f"(weight= in Python); {_SEE_BATCHES}"
            )
        return weights[0]
    nearest = min(weights, key=lambda weight: abs(math.log(weight / given)))
    if abs(nearest - given) <= _ROUNDED_WEIGHT * nearest:
        return nearest
    if own:
        raise DataError(
            f"{name} now weighs {nearest:.6g} in the model, not {given:.6g}; leave the weight out"
        )
    warn(f"no batch weighs {given:.6g}, so part of these rows may stay in the model; {_SEE_BATCHES}")
    return given


def _remove_tables(
    batches: Sequence[CountedTable], forgotten: Sequence[CountedTable]
) -> tuple[CountedTable, ...]:
    """Return the batches without the forgotten tables. Rows of an unknown batch change none of them."""
    left = list(batches)
    for table in forgotten:
        if (index := _find_batch(left, table)) is None:
            continue
        if rows := left[index].rows - table.rows:
            left[index] = left[index]._replace(rows=rows)
        else:
            del left[index]
    return tuple(left)


def _find_batch(batches: Sequence[CountedTable], table: CountedTable) -> int | None:
    """Return the index of the batch that some rows came from, or None if several may be.

    Among those of their weight, it is the same file, or else the latest frame of as many rows, or else the
    only one that has enough rows.
    """
    candidates = [(index, batch) for index, batch in enumerate(batches) if batch.weight == table.weight]
    same_file = [
        pair for pair in candidates if table.fingerprint and pair[1].fingerprint == table.fingerprint
    ]
    whole = same_file or [pair for pair in candidates if pair[1].fingerprint is None]
    if same_size := [index for index, batch in whole if batch.rows == table.rows]:
        return same_size[-1]
    if same_file:
        raise DataError(
            f"{table.name} has {counted(table.rows, 'row')}, and the model has {same_file[-1][1].rows:,} of "
            "them left; to forget those, put only them in a file"
        )
    large_enough = [index for index, batch in candidates if batch.rows >= table.rows]
    return large_enough[0] if len(large_enough) == 1 else None


# Subtracting


def _subtract(fitted: FittedModel, removed: Summary) -> Summary:
    """Return the model's summary without the removed rows, and without the labels that only they had."""
    faded = find_faded_count(fitted.summary)
    own, removed = _match_labels(fitted, removed, faded)
    weight, rows = subtract_counts(own.weight, removed.weight), own.rows - removed.rows
    if (is_short := weight < -faded).any():
        label = int(is_short.argmax())
        raise DataError(
            f"{_NOT_COUNTED}: they weigh {removed.weight[label]:.6g} in the class "
            f"{quoted(own.labels[label])}, and the model has {own.weight[label]:.6g}; {_CHECK_ROWS}"
        )
    # Rows that are forgotten at less than their weight are still there.
    remaining = Remaining(np.where(rows > 0, rows, own.rows), np.maximum(weight, 0.0), faded)
    others, statistics = require_subtractable(fitted.spec, removed, "forget"), {}
    for name, statistic in require_subtractable(fitted.spec, own, "forget").items():
        try:
            statistics[name] = _subtract_statistic(fitted.spec, name, statistic, others[name], remaining)
        except NotCountedError as error:
            place = f"in {quoted(name)}, for the class {quoted(own.labels[error.label])}"
            raise DataError(f"{_NOT_COUNTED}: {place}, {error}; {_CHECK_ROWS}") from None
        except LostDigitsError as error:
            raise PrecisionError(
                f"cannot forget these rows: their values of {quoted(name)} lie so far from the others of the "
                f"class {quoted(own.labels[error.label])} that the spread of those was lost in rounding; "
                "fit the model again without them"
            ) from None
    left = replace(own, rows=remaining.rows, weight=remaining.weight, statistics=statistics)
    return left.select_labels(remaining.weight > 0)


def _match_labels(fitted: FittedModel, removed: Summary, faded: float) -> tuple[Summary, Summary]:
    """Return the model's summary and the removed one with the same labels, which are one for each class.

    A label may then be spelled in another way than in training.
    """
    spec, own = fitted.spec, fitted.summary
    class_of_label = fitted.classes.find(spec, own.labels).tolist()
    spelling = {class_of_label[index]: own.labels[index] for index in np.argsort(own.weight).tolist()}
    labels = sorted(spelling.values())
    position = {label: index for index, label in enumerate(labels)}
    code = {class_index: position[label] for class_index, label in spelling.items()}
    found = fitted.classes.find_by_meaning(spec, removed.labels).tolist()
    removed_codes = np.array([code.get(class_index, -1) for class_index in found], np.intp)
    if (is_unknown := (removed_codes < 0) & (removed.weight > faded)).any():
        label = quoted(removed.labels[is_unknown.argmax()])
        raise DataError(f"{_NOT_COUNTED}: it has no rows of the class {label}; {_CHECK_ROWS}")
    own_codes = np.array([code[class_index] for class_index in class_of_label], np.intp)
    return own.relabel(own_codes, labels), removed.relabel(removed_codes, labels)


def _subtract_statistic(
    spec: Spec, name: str, own: Subtractable, removed: Subtractable, remaining: Remaining
) -> Subtractable:
    """Subtract one feature's statistic, spelling by spelling if that works, and otherwise level by level."""

    def subtract(*, join_spellings: bool) -> Subtractable:
        columns = zip(own.item_totals(), removed.item_totals(), strict=True)
        matched = [
            _match_items(spec, name, column, *pair, join_spellings=join_spellings)
            for column, pair in enumerate(columns)
        ]
        groups = len(remaining.weight)
        renamed = removed.rename_items([items for _, items in matched], groups)
        return own.rename_items([items for items, _ in matched], groups).subtract(renamed, remaining)

    try:
        return subtract(join_spellings=False)
    except NotCountedError:
        return subtract(join_spellings=True)


def _match_items(
    spec: Spec,
    name: str,
    column: int,
    own: tuple[pl.Series, Floats],
    removed: tuple[pl.Series, Floats],
    *,
    join_spellings: bool,
) -> tuple[pl.Series, pl.Series]:
    """Rename the model's items and the removed ones of a column, so that those which are the same match.

    Each comes with its count. A removed item that the model knows only by its hash becomes that hash. With
    `join_spellings`, all the spellings of a removed level become the model's commonest one.
    """
    known = len(own[0])
    items, totals = pl.concat([own[0], removed[0]], rechunk=True), np.concatenate([own[1], removed[1]])
    if (pruning := prune_column(spec, name, column, items, totals)) is None:
        return own[0], removed[0]
    keys = pruning.keys.clone()
    if is_hash(own[0]).any():
        hashes = hash_keys(keys[known:])
        hashed = np.flatnonzero(StringIndex(own[0]).find(hashes) >= 0)
        items, keys = (series.scatter(known + hashed, hashes.gather(hashed)) for series in (items, keys))
    if join_spellings:
        level, _ = factorize(keys)
        # The last spelling that is assigned to a level stays, and that is the model's commonest.
        by_count, commonest = np.argsort(own[1], kind="stable"), np.full(len(items), -1)
        commonest[level[by_count]] = by_count
        is_joined = np.isin(level, level[known:]) & (commonest[level] >= 0)
        items = items.gather(np.where(is_joined, commonest[level], np.arange(len(items))))
    return items[:known], items[known:]
