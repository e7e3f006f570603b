"""Inferring a first spec for a table, with a comment on every choice.

The table is sampled, its markers of missing values are found, and each column gets a `Guess`. Two options are
then fitted on the labelled rows of the sample:

- `min_count: 2` keeps a word or level that only one row has, and that may be private, out of the model.
- `temperature` divides all the log-likelihoods. Naive Bayes counts correlated columns as separate
  evidence, which makes it overconfident, and temperature scaling corrects that (Guo et al., 2017).
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.base import Values
from bayesdsl.columns.lists import holds_single_values
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import DEFAULT_MISSING_MARKERS, FLAG_WORDS, normalize_spelling
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import Prunable
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.errors import DataError, counted, listed, quoted, warn
from bayesdsl.evaluation.cross_fit import CrossFit
from bayesdsl.evaluation.repeated_keys import choose_snapshot_splitter
from bayesdsl.evaluation.sampling import Sample, sample_table
from bayesdsl.evaluation.splits import Split, Splitter, StratifiedSplit
from bayesdsl.inspection.diagnosis import measure_leak_accuracy
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.header import NUMBERED_COLUMNS
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import InvalidValuesError, normalize_column_name
from bayesdsl.model.labels import refuse_too_many_classes
from bayesdsl.model.plan import compute_posterior
from bayesdsl.spec.definition import (
    DataSettings,
    RelatedTable,
    Spec,
    attach_comments,
    link_features,
    parse_derived_columns,
)
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.writing import Comments, format_inline
from bayesdsl.tuning.inference.aggregates import FIRST_GUESS, explain_why_unused, list_related_features
from bayesdsl.tuning.inference.choice import ENOUGH_ROWS, Guess, choose_aggregate_options
from bayesdsl.tuning.inference.guessing import guess_column
from bayesdsl.tuning.inference.links import check_links, refuse_forgotten_times
from bayesdsl.tuning.inference.profiles import LabelledRows, Profile, profile_table
from bayesdsl.tuning.inference.survey import read_main_rows, survey_tables

# A column of only a few rows is not pruned if that would take over this share of its values.
_MAX_PRUNED_SHARE = 1 / 3

# The temperature is fitted by cross-validation.
_FOLDS = 5
# Folds are held out in turn until about so many rows, or so many scores, have been collected.
_HELD_OUT_ROWS, _HELD_OUT_SCORES = 4_000, 500_000
# From 1 to 1,000 in steps of about a tenth, each with two digits.
_TEMPERATURES = sorted({float(f"{value:.2g}") for value in np.geomspace(1, 1000, 73)})
# A temperature whose total log loss is within so many nats of the best fits as well, and the lowest wins.
_LOSS_TOLERANCE = 0.5
# A temperature must save so many nats to be written at all, which chance alone rarely does.
_MIN_LOSS_SAVED = 2.0

# Markers of missing values that hardly ever name a real level, as `none` or `-` may.
_UNAMBIGUOUS_MARKERS = ("?", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "na")
# Only some of the sample's rows are tokenised if they have more text than this.
_TOKENISED_BYTES, _MIN_TOKENISED_ROWS = 20_000_000, 200
# A related table gets at most so many aggregates, whose values are looked at in so many main rows.
_MOST_AGGREGATES, _JOINED_ROWS = 12, 50_000


def infer_spec(
    table: TableLike,
    target: str | int,
    *,
    header: bool = True,
    related: Mapping[str, Mapping[str, Any]] | None = None,
    as_of: str | None = None,
) -> Spec:
    """Infer a spec from a table by choosing a distribution for each column.

    Columns that cannot help, such as ids and constants, are left out. The spec has a `temperature` if
    held-out rows show that it would be overconfident, and `min_count: 2` wherever a model would otherwise
    store a word or level that only one row held. A column that gives the label away gets a warning.

    Each related table gives a few plain aggregates, or its columns if it has one row for a key. Keys and
    `as_of` never become features.

    Args:
        table: The training data: a data frame, columns or records in Python, or one or more files.
        target: The name of the column that holds the labels.
        header: Whether a file's first row names its columns. If not, they are named column_1, column_2
            and so on.
        related: How each related table is joined, as in a spec: `{name: {"key": ..., "time": ...}}`. The
            tables come in a `Related`, from the table's database, or nested in its rows. A `time` of None
            says that all of a table's rows may always be seen, although it has dates.
        as_of: The column of the moment at which each row is judged.

    Returns:
        The spec. Its `to_yaml()` gives the reason for each choice as a comment.

    Raises:
        DataError: If the table cannot be read, lacks the target, or has no rows or no usable column.
        SpecError: If `related` or `as_of` is invalid or lacking, or would let a row see its own future.

    Example:
        >>> import bayesdsl
        >>> table = {
        ...     "weight": [1.2, 3.4, 2.2, 4.1, 1.9, 3.0],
        ...     "colour": ["red", "red", "green", "green", "red", "green"],
        ...     "ripe": ["yes", "yes", "no", "yes", "no", "no"],
        ... }
        >>> spec = bayesdsl.infer_spec(table, "ripe")
        >>> {name: feature.distribution for name, feature in spec.features.items()}
        {'weight': 'gaussian', 'colour': 'categorical'}
    """
    return infer_spec_from_table(
        open_for_inference(table, header=header), str(target), related=related, as_of=as_of
    )


def open_for_inference(table: TableLike, *, header: bool) -> Table:
    """Open a table that has no spec yet. Without a `header`, the columns of a file are numbered."""
    return open_table(table, DataSettings() if header else DataSettings(columns=NUMBERED_COLUMNS))


def infer_spec_from_table(
    opened: Table,
    target: str,
    other_columns: Collection[str] = (),
    *,
    textbook: bool = False,
    related: Mapping[str, Mapping[str, Any]] | None = None,
    as_of: str | None = None,
) -> Spec:
    """Infer a spec from a table that is already open.

    A feature that is made from part of a column never takes the name of a column, nor of one of the
    `other_columns` that the table is read with. A `textbook` spec has neither `min_count` nor `temperature`,
    so none of its options depends on how rows are counted.
    """
    tables = check_links(opened, target, related, as_of)
    profile, settings = profile_table(opened, target, tuple(tables)), opened.settings
    if not holds_single_values(profile.dtypes[target]):
        raise DataError(
            f"the target {quoted(target)} has the type {profile.dtypes[target]}; labels are single values"
        )
    if not profile.rows:
        raise DataError(f"{opened.name} has no rows to look at")

    markers, markers_by_column = _find_markers(profile, target, settings.missing)
    labelled = _find_labelled_rows(profile, target, markers)
    guesses: dict[str, Guess] = {}
    taken = {normalize_column_name(name) for name in (*profile.dtypes, *other_columns)}
    roles = _describe_roles(opened, tables, as_of)
    for name, column_markers in markers_by_column.items():
        if name == target:
            continue
        if role := roles.get(normalize_column_name(name)):
            guesses[name] = Guess(None, role)
            continue
        guess = _drop_if_markers_hide_labels(
            guess_column(name, profile, [*markers, *column_markers], labelled), labelled
        )
        guesses |= _name_features(name, _add_markers(guess, column_markers), taken)
    if tables:
        guesses |= _guess_related(_add_table_markers(opened, markers), target, tables, as_of, labelled, taken)

    data = settings.model_dump(exclude_defaults=True)
    data["missing"] = [
        *markers,
        *sorted({word for guess in guesses.values() for word in guess.table_markers}),
    ]
    if settings.columns == NUMBERED_COLUMNS:
        data["columns"] = list(profile.dtypes)
    links = {name: table.model_dump(exclude_none=True) for name, table in tables.items()}
    outline = {"target": target, "data": data, "as_of": as_of, "related": links}
    spec = _build_spec(opened, outline, guesses)
    guesses, calibration = _flag_leaks(spec, labelled, guesses), None

    if tables and len(labelled.rows):
        marked = _add_table_markers(opened, data["missing"])
        sample = sample_table(spec, marked, _JOINED_ROWS, 0, choose_snapshot_splitter(spec, marked))
        guesses = _review_related(sample, guesses)
        spec = _build_spec(opened, outline, guesses)
    if not textbook and len(labelled.rows):
        splitter, keys = Splitter(), pl.Series()
        if tables:
            values, truth = {name: sample.values[name] for name in spec.features}, sample.truth
            splitter, keys = sample.splitter, sample.keys
        else:
            values, truth = _read_features(spec, profile, labelled, guesses)
        for name, column in values.items():
            if guesses[name].prunable:
                feature = spec.features[name]
                complete = len(truth) == len(labelled.rows) and profile.is_complete(feature.column)
                values[name] = column.prepare_for_subsets([feature.reading()])
                guesses[name] = _add_min_count(guesses[name], feature, values[name], complete=complete)
        spec = _build_spec(opened, outline, guesses)
        values = {
            name: column.prepare_for_subsets([spec.features[name].reading()])
            for name, column in values.items()
            if name in spec.features
        }
        split: Split = StratifiedSplit(seed=0, folds=_FOLDS)
        if splitter.inputs and splitter.can_split(keys):
            split = splitter.split_in_memory(keys, 0, _FOLDS)
        calibration = _fit_temperature(spec, values, truth, split, keys)

    for guess in guesses.values():
        if guess.warning:
            warn(guess.warning)
    comments = _write_comments(spec, guesses, profile.rows, settings.missing)
    if calibration is not None:
        spec = as_spec(spec.to_dict() | {"temperature": calibration.temperature})
        comments = replace(comments, after={("temperature",): calibration.reason})
    return attach_comments(spec, comments)


def _build_spec(opened: Table, outline: Mapping[str, Any], guesses: Mapping[str, Guess]) -> Spec:
    """Return the spec with the keys of `outline`, and a feature for each guess that has options."""
    features = {name: guess.options for name, guess in guesses.items() if guess.options is not None}
    if not features:
        reasons = "; ".join(f"{quoted(name)} is {guess.reason}" for name, guess in list(guesses.items())[:10])
        raise DataError(
            f"{opened.name} has no column to learn from: {reasons or 'the target is the only one'}"
        )
    derived = {name: guesses[name].expression for name in features if guesses[name].expression}
    return as_spec({**outline, "derived": derived, "features": features})


def _name_features(column: str, guess: Guess, taken: set[str]) -> dict[str, Guess]:
    """Return a column's guess and its parts by feature name, and add the parts' new names to `taken`."""
    parts = {_take_name(f"{column}_{suffix}", taken): part for suffix, part in guess.parts.items()}
    return {column: guess} | parts


def _take_name(name: str, taken: set[str]) -> str:
    """Return the name, with underscores after it until it is free, and add it to `taken`."""
    while normalize_column_name(name) in taken:
        name += "_"
    taken.add(normalize_column_name(name))
    return name


def _describe_roles(opened: Table, tables: Mapping[str, RelatedTable], as_of: str | None) -> dict[str, str]:
    """Return why each main column that serves a join is no feature, by its normalised name."""
    roles = {column: "a key" for table in tables.values() for column in table.to_link().keys}
    roles |= {name: "the rows of a related table" for name in tables if opened.find_related(name) is None}
    if as_of is not None:
        # Its parts would learn the label's rate at each of a few snapshots, which says little of the next.
        roles[str(as_of)] = "the moment at which a row is judged"
    return {normalize_column_name(column): role for column, role in roles.items()}


def _add_table_markers(table: Table, markers: Sequence[str]) -> Table:
    """Return a table that reads these markers as missing, as do its related tables."""
    return replace(
        table,
        settings=table.settings.model_copy(
            update={"missing": tuple(dict.fromkeys([*table.settings.missing, *markers]))}
        ),
        related={name: _add_table_markers(other, markers) for name, other in table.related.items()},
    )


def _guess_related(
    opened: Table,
    target: str,
    tables: Mapping[str, RelatedTable],
    as_of: str | None,
    labelled: LabelledRows,
    taken: set[str],
) -> dict[str, Guess]:
    """Return the plain features of the related tables, and why some of their columns give none."""
    links = {name: table.to_link() for name, table in tables.items()}
    surveys = survey_tables(opened, read_main_rows(opened, target, links, as_of), target, links)
    refuse_forgotten_times(surveys, tables, as_of)
    guesses = {}
    for survey in surveys:
        plain = [feature for feature in list_related_features(survey) if feature.is_plain]
        aggregates = [feature for feature in plain if feature.guess.expression]
        for feature in plain:
            if feature not in aggregates[_MOST_AGGREGATES:]:
                guess = _drop_if_markers_hide_labels(feature.guess, labelled)
                guesses[_take_name(feature.name, taken)] = replace(guess, is_related=True)
        for name, column in survey.columns.items():
            if reason := explain_why_unused(survey, column):
                guesses[_take_name(f"{survey.name}.{name}", taken)] = Guess(None, reason)
    return guesses


def _review_related(sample: Sample, guesses: Mapping[str, Guess]) -> dict[str, Guess]:
    """Give each aggregate its words and the distribution that suits its values, and look for leaks."""
    reviewed, expressions = dict(guesses), parse_derived_columns(sample.spec)
    for name, values in sample.values.items():
        if not (guess := guesses[name]).is_related:
            continue
        if guess.expression:
            (aggregate,) = expressions[name].list_aggregates()
            numbers = cast("Measured", values)
            if len(np.unique(numbers.drop_missing())) < 2:
                reviewed[name] = Guess(None, "the same in every row")
                continue
            guess = replace(guess, options=choose_aggregate_options(numbers), reason=aggregate.describe())
        if guess.distribution not in ("multinomial", "multinomial-text"):
            guess = _flag_leak(name, guess, values, sample.truth)
        reviewed[name] = replace(guess, reason=guess.reason + FIRST_GUESS)
    return reviewed


def _write_comments(spec: Spec, guesses: Mapping[str, Guess], rows: int, declared: Sequence[str]) -> Comments:
    """Return the comments of a spec: a heading, each feature's reason, and why columns were left out.

    `rows` counts the table's rows, and `declared` has the markers of missing values that the user gave.
    """
    above = [f"Inferred from {counted(rows, 'row')}. Edit freely; `bayesdsl tune` can refine it."]
    if found_markers := [marker for marker in spec.data.missing if marker not in declared]:
        above.append(
            f"data.missing hides {listed(found_markers)} in every column; remove any that is a real value."
        )
    beside = {name: guesses[name].reason for name in spec.features}
    below = [
        f"{format_inline(name)}: left out, {guess.reason}"
        for name, guess in guesses.items()
        if guess.options is None and not guess.parts
    ]
    return Comments(above, beside, below)


def _find_labelled_rows(profile: Profile, target: str, markers: Sequence[str]) -> LabelledRows:
    """Return the rows of the sample whose label is not missing, with their classes."""
    labels = normalize_spelling(BatchReader((), False).read_labels(profile.sample, target)).str.to_lowercase()
    rows = np.flatnonzero(~labels.is_in(["", *(marker.lower() for marker in markers)]).to_numpy())
    truth, distinct = factorize(labels.gather(rows))
    return LabelledRows(rows, truth, distinct.to_list())


def _find_markers(
    profile: Profile, target: str, declared: Sequence[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the markers of missing values for the whole table, and each column's further markers.

    The whole table's are the `declared` ones, and those that occur in the target or in several columns.
    """
    declared_keys = {marker.strip().lower() for marker in declared}
    by_column: dict[str, dict[str, str]] = {name: {} for name in profile.dtypes}
    # NA may stand among other short codes, as Namibia or North America do.
    real_somewhere = set()
    for name, column in profile.sample.columns.items():
        short = column.filter(column.str.len_bytes() < 100).unique()
        values = pl.concat([short, profile.examples[name]]).fill_null("").str.strip_chars()
        keys = values.str.to_lowercase()
        spellings = values.filter(keys.is_in(_UNAMBIGUOUS_MARKERS)).sort(descending=True)
        if not len(spellings):
            continue
        by_column[name] = {value.lower(): value for value in spellings if value.lower() not in declared_keys}
        others = values.filter(~keys.is_in([*DEFAULT_MISSING_MARKERS, *FLAG_WORDS]))
        codes = others.str.contains("^(?:[A-Za-z]{2}|[A-Z]{3,5})$")
        if codes.any() and 2 * codes.sum() >= len(others) and "na" in by_column[name]:
            del by_column[name]["na"]
            real_somewhere.add("na")
    columns_with = Counter(key for column_markers in by_column.values() for key in column_markers)
    shared = {
        key: spelling
        for column_markers in by_column.values()
        for key, spelling in column_markers.items()
        if key not in real_somewhere and (columns_with[key] > 1 or key in by_column[target])
    }
    unshared = {
        name: sorted(column_markers[key] for key in column_markers if key not in shared)
        for name, column_markers in by_column.items()
    }
    return [*declared, *sorted(shared.values())], unshared


def _add_markers(guess: Guess, markers: Sequence[str]) -> Guess:
    """Return the guess with these markers added to its `missing_values`."""
    if guess.options is None or not markers:
        return guess
    all_markers = [*markers, *guess.options.get("missing_values", ())]
    return replace(guess, options=guess.options | {"missing_values": all_markers})


def _drop_if_markers_hide_labels(guess: Guess, labelled: LabelledRows) -> Guess:
    """Leave a column out if it needs a marker for the whole table that is also the spelling of a label."""
    if clashing := [word for word in guess.table_markers if word in labelled.classes]:
        return Guess(None, f"{guess.reason} but for {listed(clashing)}; empty those cells to use them")
    return guess


def _flag_leaks(spec: Spec, labelled: LabelledRows, guesses: Mapping[str, Guess]) -> dict[str, Guess]:
    """Check the target's classes, and return the guesses with a warning on each that gives the label away."""
    rows, truth, classes = labelled
    refuse_too_many_classes(spec, classes)
    if len(classes) > max(20, len(rows) / 2):
        warn(
            f"the target {quoted(spec.target)} has {len(classes):,} "
            f"classes in {len(rows):,} rows; is it the right column?"
        )
    return {
        name: guess if guess.values is None else _flag_leak(name, guess, guess.values.take(rows), truth)
        for name, guess in guesses.items()
    }


def _flag_leak(name: str, guess: Guess, values: Values, truth: Ints) -> Guess:
    """Return the guess with a warning if its values in the labelled rows give the label away."""
    if not (accuracy := measure_leak_accuracy(values, truth)):
        return guess
    leak = f"gives the label away ({accuracy:.1%} right alone); remove it unless it is known when predicting"
    return replace(guess, reason=f"WARNING: {leak}", warning=f"{quoted(name)} {leak}")


def _read_features(
    spec: Spec, profile: Profile, labelled: LabelledRows, guesses: Mapping[str, Guess]
) -> tuple[dict[str, Values], Ints]:
    """Return each feature's values in a bounded number of labelled rows, and the classes of those rows."""
    values = {}
    for name, (_, (source,)) in link_features(spec).items():
        known = guesses[name].values
        if known is not None and known.as_numbers() is not None and source.derivation is None:
            values[name] = known
            continue
        # A stray cell has had its warning, and training will refuse it.
        with suppress(InvalidValuesError):
            values[name] = profile.read(source, tuple(spec.data.missing))
    text_cost = sum(
        values[name].count_text_bytes() * max(1, link_features(spec)[name].inputs[0].accepts.cost)
        for name in values
    )
    max_rows = max(_MIN_TOKENISED_ROWS, len(profile.sample) * _TOKENISED_BYTES // max(text_cost, 1))
    chosen = np.sort(np.random.default_rng(0).permutation(len(labelled.rows))[:max_rows])
    rows = labelled.rows[chosen]
    return {name: column.take(rows) for name, column in values.items()}, labelled.truth[chosen]


def _add_min_count(guess: Guess, feature: Feature, values: Values, *, complete: bool) -> Guess:
    """Return the guess with `min_count: 2` if that would prune anything.

    `complete` says that `values` holds the whole column. If it does not, the option is added anyway, since
    the rest may have rare values. A column of which nothing would be left is dropped as an id.
    """
    if guess.options is None or not guess.prunable:
        return guess
    options: dict[str, Any] = {"min_count": 2}
    rare_items, rare_share = _measure_pruning(feature, options, values)
    if guess.prunable == "words":
        # A name that one row repeats would reach the count, so each row must count a word only once.
        by_row = options | {"binary": True}
        rare_by_row, share_by_row = _measure_pruning(feature, by_row, values)
        if rare_by_row > rare_items or not complete:
            options, rare_items, rare_share = by_row, rare_by_row, share_by_row
    if complete and not rare_items:
        return guess
    if len(values.missing()) < ENOUGH_ROWS and rare_share > _MAX_PRUNED_SHARE:
        return replace(guess, reason=f"{guess.reason}; too few rows for min_count, so all are kept")
    if complete and rare_share == 1:
        return Guess(None, "an id or a name: no two rows have anything in common")
    return replace(guess, options=guess.options | options)


def _measure_pruning(feature: Feature, options: dict[str, Any], values: Values) -> tuple[int, float]:
    """Return how many levels or words these options prune, and their share of all occurrences."""
    feature = feature.model_copy(update=options)
    values = values.prepare_for_subsets([feature.reading()])
    counts = feature.summarise(values, Rows(np.zeros(len(values.missing()), np.intp), 1))
    ((items, totals),) = counts.item_totals()
    pruning = feature.prune(items, totals, False) if isinstance(feature, Prunable) else None
    if pruning is None or not pruning.pruned.any():
        return 0, 0.0
    present = (pruning.keys != "").to_numpy()
    return int(pruning.pruned.sum()), float(totals[pruning.pruned].sum() / totals[present].sum())


class _Calibration(NamedTuple):
    """A temperature, and the mean confidence and accuracy of the held-out rows without it."""

    temperature: float
    confidence: float
    accuracy: float

    @property
    def reason(self) -> str:
        """The comment that explains the temperature in the spec."""
        return f"without it, held-out rows were {self.confidence:.0%} sure and {self.accuracy:.0%} right"


def _fit_temperature(
    spec: Spec, values: Mapping[str, Values], truth: Ints, split: Split, keys: pl.Series
) -> _Calibration | None:
    """Return the temperature with the least held-out log loss, or None if the rows do not call for one.

    `values` has what each feature reads of the labelled rows, and `truth` has their classes. The `split`
    holds them out by their `keys`. At temperature T, the posterior is proportional to
    exp(ln prior + log-likelihood / T).
    """
    _, truth, class_sizes = np.unique(truth, return_inverse=True, return_counts=True)
    if len(truth) < ENOUGH_ROWS or not 1 < len(class_sizes) <= len(truth) / 2:
        return None
    log_likelihoods, actual = _score_held_out(spec, values, truth, split, keys)
    log_prior = np.log(class_sizes / len(truth))[:, None]
    # No probability counts as less than the rows can measure. Otherwise one outlier of a gaussian,
    # which can be wrong by millions of nats, would flatten every other prediction.
    floor = 1 / (len(actual) * len(class_sizes))

    def predict(temperature: float) -> Floats:
        return compute_posterior(log_prior + log_likelihoods / temperature)

    rows = np.arange(len(actual))
    losses = np.array([-np.log(predict(value)[actual, rows] + floor).sum() for value in _TEMPERATURES])
    if losses[0] - losses.min() < _MIN_LOSS_SAVED:
        return None
    temperature = _TEMPERATURES[int(np.argmax(losses <= losses.min() + _LOSS_TOLERANCE))]
    untempered = predict(1)
    accuracy = (untempered.argmax(axis=0) == actual).mean()
    return _Calibration(temperature, float(untempered.max(axis=0).mean()), float(accuracy))


def _score_held_out(
    spec: Spec, values: Mapping[str, Values], truth: Ints, split: Split, keys: pl.Series
) -> tuple[Floats, Ints]:
    """Return the summed log-likelihoods of some held-out rows, of shape (classes, rows), and their classes.

    Each row is scored by a model that was fitted without its fold.
    """
    fold, classes = split.assign_blocks(truth, keys), int(truth.max()) + 1
    max_rows = min(_HELD_OUT_ROWS, _HELD_OUT_SCORES // classes)
    withheld = {
        n: split.list_withheld(n) for n in split.choose_tested(math.ceil(_FOLDS * max_rows / len(truth)))
    }
    # A fold that has more rows than are wanted gives a random part of them.
    shuffled = np.random.default_rng(0).permutation(len(truth))
    chosen = np.concatenate([shuffled[fold[shuffled] == number][:max_rows] for number in withheld])

    cross_fit = CrossFit(truth, None, fold, withheld, Context(classes, spec.case_sensitive), only=chosen)
    scores = np.zeros((classes, len(cross_fit.rows)))
    for name, column in values.items():
        feature = spec.features[name]
        scores += feature.weight * cross_fit.score(feature, cross_fit.count(feature, column)).log_likelihoods
    return scores, truth[cross_fit.rows]
