"""Taking rows out of a model, so that it equals a fit without them.

The rows are counted as an update would count them, multiplied by the weight that they now have in the model,
and subtracted. Rows that would leave a count below 0, or numbers that no rows could have, were never counted,
and are refused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, StringIndex, factorize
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
# `show --batches` prints six digits of a weight, and so is right to within this share.
_PRINTED_WEIGHT = 1e-5
# Weights within this share of each other differ only in how their sums and products were rounded.
_SAME_WEIGHT = 1e-12
# The latest forgotten files are remembered, but for small ones, whose fingerprint could confirm a guess.
_REMEMBERED_FILES, _LEAST_REMEMBERED_ROWS = 1000, 10
# Checksums within this share of each other differ only in rounding.
_SAME_CHECKSUM = 1e-10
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
    if weight is None:
        _refuse_forgetting_again(summary, opened)
    removed = _count_at_present_weights(fitted, opened, _check_weight(weight))
    if not removed.labels:
        reason = "it has no rows" if spec.sample_weight is None else "no row has a weight above 0"
        if removed.unlabelled:
            reason = f"{quoted(spec.target)} is missing in every row"
        raise DataError(f"there is nothing to forget in {opened.name}: {reason}")
    tables = _remove_tables(summary.counted_tables, removed.counted_tables)
    # A row with a `sample_weight` may stand for many, which can be forgotten one by one.
    if spec.sample_weight is None:
        _refuse_excess_rows(summary.counted_tables, removed.counted_tables)
    forgotten = [
        table.fingerprint
        for table in removed.counted_tables
        if table.fingerprint and table.rows >= _LEAST_REMEMBERED_ROWS
    ]
    left = replace(
        _subtract(fitted, removed),
        counted_tables=tables,
        forgotten=(*summary.forgotten, *forgotten)[-_REMEMBERED_FILES:],
    )
    if not left.labels:
        raise DataError("cannot forget all the rows that the model has; delete it, or update it first")
    changed = _build_model_of_rest(fitted, left)
    review_training(changed, removed.unlabelled, fitted.classes.keys)
    return changed


def _refuse_forgetting_again(summary: Summary, table: Table) -> None:
    """Refuse a file that was forgotten and not counted since, as when a job is run a second time."""
    gone = set(summary.forgotten).difference(batch.fingerprint for batch in summary.counted_tables)
    if repeated := next((content for content in table.contents if content.fingerprint in gone), None):
        raise DataError(
            f"{repeated.name} was already forgotten; if the model still has such rows, say what they weigh "
            "with --weight (weight= in Python)"
        )


def _build_model_of_rest(fitted: FittedModel, left: Summary) -> FittedModel:
    """Build the model of the rows that are left, without the classes that only the forgotten ones had.

    Labels such as 0 and 1 that were text only because of such a class get their own type back. A class that
    had no rows before, because they have faded away, stays. One that leaves takes its `offsets` along.
    """
    is_kept = fitted.class_weight == 0
    stays_text = fitted.classes.kind == "text" and (left.text_labels or bool(is_kept.any()))
    is_kept[fitted.classes.find(fitted.spec, left.labels)] = True
    classes = list(compress(fitted.classes.labels, is_kept))
    spec = fitted.spec if fitted.spec.classes or is_kept.all() else _drop_offsets(fitted, is_kept)
    return build_fitted_model(spec, replace(left, text_labels=stays_text), classes)


def _drop_offsets(fitted: FittedModel, is_kept: Bools) -> Spec:
    """Return the model's spec without the `offsets` of the classes that are not kept."""
    features = dict(fitted.spec.features)
    for name, feature in features.items():
        if feature.offsets:
            # The last entry serves a label that is no class, whose index is -1.
            stays = np.append(is_kept, True)[fitted.classes.find(fitted.spec, list(feature.offsets))]
            offsets = dict(compress(feature.offsets.items(), stays))
            features[name] = feature.model_copy(update={"offsets": offsets or None})
    return fitted.spec.model_copy(update={"features": features})


# The weights of the rows, and their batches


def _check_weight(weight: object) -> float | None:
    """Return a weight as a float, or raise a SpecError unless it is None or a number above 0."""
    if weight is None:
        return None
    if (
        isinstance(weight, bool)
        or not isinstance(weight, Real)
        or not 0 < cast(float, weight) < limits.NUMBER
    ):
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
        if not _weigh_the_same(weights[0], weights[-1]):
            reason = "was counted more than once" if own else "is not one of its batches"
            raise DataError(
                f"the model has faded and {name} {reason}, so say what its rows now weigh, with --weight "
                f"(weight= in Python); {_SEE_BATCHES}"
            )
        return weights[0]
    nearest = min(weights, key=lambda weight: abs(math.log(weight) - math.log(given)))
    if math.isclose(nearest, given, rel_tol=_PRINTED_WEIGHT):
        return nearest
    if close := [weight for weight in weights if abs(weight - given) <= _ROUNDED_WEIGHT * weight]:
        if _weigh_the_same(close[0], close[-1]):
            return close[0]
        # At a neighbour's weight, a little of each word would stay in the model.
        raise DataError(
            f"several batches weigh about {given:.6g}, such as {close[0]:.6g} and {close[-1]:.6g}, so give "
            f"six digits of the weight; {_SEE_BATCHES}"
        )
    if own:
        raise DataError(
            f"{name} now weighs {nearest:.6g} in the model, not {given:.6g}; leave the weight out"
        )
    if weights != [1.0]:
        raise DataError(f"no batch weighs {given:.6g}, and the nearest weighs {nearest:.6g}; {_SEE_BATCHES}")
    warn(f"every row weighs 1 in this model, so these rows are taken out {given:.6g} times, and not once")
    return given


def _weigh_the_same(one: float, other: float) -> bool:
    """Tell whether two weights are equal but for rounding, as 0.72 and 0.9 × 0.8 are."""
    return math.isclose(one, other, rel_tol=_SAME_WEIGHT)


def _remove_tables(
    batches: Sequence[CountedTable], forgotten: Sequence[CountedTable]
) -> tuple[CountedTable, ...]:
    """Return the batches without the forgotten tables. Rows of an unknown batch change none of them."""
    left = list(batches)
    for table in forgotten:
        for index in reversed(_find_batches(left, table)):
            if (rows := left[index].rows - table.rows) > 0:
                left[index] = left[index]._replace(rows=rows)
            else:
                del left[index]
    return tuple(left)


def _find_batches(batches: Sequence[CountedTable], table: CountedTable) -> list[int]:
    """Return the indices of the batches that some rows came from, or none if that cannot be told.

    Among those of their weight, it is the same file, or else the latest frame of as many rows, or else the
    only one. Several are returned only if the rows are all that they have.
    """
    alike = {
        index: batch for index, batch in enumerate(batches) if _weigh_the_same(batch.weight, table.weight)
    }
    same_file = [
        index for index in alike if table.fingerprint and alike[index].fingerprint == table.fingerprint
    ]
    frames = [index for index in alike if alike[index].fingerprint is None]
    if same_size := [index for index in same_file or frames if alike[index].rows == table.rows]:
        if same_file:
            _refuse_changed_related_rows(alike[same_size[-1]], table)
        return same_size[-1:]
    if same_file:
        raise DataError(
            f"{table.name} has {counted(table.rows, 'row')}, and the model has {alike[same_file[-1]].rows:,} "
            "of them left; to forget those, put only them in a file"
        )
    with_rows = [index for index in alike if alike[index].rows]
    total = sum(batch.rows for batch in alike.values())
    return with_rows if total == table.rows or (total > table.rows and len(with_rows) == 1) else []


def _refuse_changed_related_rows(batch: CountedTable, table: CountedTable) -> None:
    """Refuse a file whose rows no longer see the related rows that they saw when they became this batch."""
    then, now = batch.joined_sum, table.joined_sum
    if then and now is not None and not math.isclose(then, now, rel_tol=_SAME_CHECKSUM):
        raise DataError(
            f"the related rows of {table.name} have changed since it was counted, so other counts "
            "would be taken out; give the related tables as they were then, or fit the model again"
        )


def _refuse_excess_rows(batches: Sequence[CountedTable], forgotten: Sequence[CountedTable]) -> None:
    """Raise a DataError if more rows are to be forgotten at some weight than its batches have."""
    for weight in dict.fromkeys(table.weight for table in forgotten):
        listed, wanted = (
            sum(table.rows for table in tables if _weigh_the_same(table.weight, weight))
            for tables in (batches, forgotten)
        )
        if 0 < listed < wanted:
            raise DataError(
                f"{_NOT_COUNTED}: they are {wanted:,} rows, and its batches of weight {weight:.6g} have "
                f"{listed:,}; {_CHECK_ROWS}"
            )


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
    # What looks like a crumb of a class's weight is none if it still has rows that have not faded away.
    rounding = np.maximum(faded, _SAME_WEIGHT * own.weight)
    if (is_lost := (weight == 0) & (rows > 0) & (own.weight - removed.weight > rounding)).any():
        raise PrecisionError(
            "cannot forget these rows: they outweigh the others of the class "
            f"{quoted(own.labels[is_lost.argmax()])} so far that those were lost in rounding; "
            "fit the model again without them"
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

    The removed rows may thus spell a label in another way than training did. A class keeps its commonest
    spelling, except that true and false go before 1 and 0, which alone would be integers.
    """
    spec, own = fitted.spec, fitted.summary
    class_of_label = fitted.classes.find(spec, own.labels).tolist()
    is_truth_word = [fitted.classes.kind == "boolean" and label.isalpha() for label in own.labels]
    # The last spelling that is assigned to a class stays.
    ranked = np.lexsort((own.weight, np.array(is_truth_word))).tolist()
    spelling = {class_of_label[index]: own.labels[index] for index in ranked}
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
