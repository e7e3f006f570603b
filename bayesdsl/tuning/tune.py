"""`tune`, which searches for a better spec and measures on held-out rows how much better it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.display import (
    render_display,
    render_frame,
    render_listing,
    render_sentence,
    render_table,
)
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl._utils.progress import report_progress
from bayesdsl.errors import DataError, SpecError, collect_warnings, counted, listed, quoted, warn
from bayesdsl.evaluation.cross_validation import refuse_copies
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample, sample_table
from bayesdsl.evaluation.splits import choose_splitter
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.model.fitting import add_file_settings, fit_model
from bayesdsl.model.training_checks import refuse_ambiguities
from bayesdsl.spec.definition import (
    Spec,
    attach_comments,
    find_affected_columns,
    get_comments,
    parse_derived_columns,
)
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tuning.nested_search import NestedSearch, Rung
from bayesdsl.tuning.proposals import Proposal
from bayesdsl.tuning.related_sample import sample_related
from bayesdsl.tuning.search import MOST_ADDITIONS, Constraints, find_pinned_columns
from bayesdsl.tuning.writing import list_first_guesses
from bayesdsl.verify.expectations import name_expectation, verify_expectation

MAX_ROWS, TOLERANCE = 100_000, 0.01
_LEAST_ROWS, _ROWS_PER_CLASS = 20, 20
# Rows times classes times terms, all of which are held at once.
_MOST_SCORES = 100_000_000
# The best model must cut the held-out log loss by this share, and the chosen one may raise the expected
# cost by no more.
_MARGIN = 0.01


@dataclass(frozen=True, eq=False)
class Tuning:
    """The result of `tune`. Its measures come from rows that the search did not see.

    Attributes:
        spec: The tuned spec, or the given one if `kept_because` says why.
        improved: Whether `spec` has a lower log loss than the given spec.
        before: The measures of the given spec.
        after: The measures of the tuned spec.
        ladder: The `terms`, `log_loss` and `accuracy` of each size of model that was tried, smallest first.
        kept_because: Why the given spec was kept, or None if it was not.
        broken: The expectations that fail on `spec`, each with its counterexample.
    """

    spec: Spec
    improved: bool
    before: Evaluation
    after: Evaluation
    ladder: pl.DataFrame
    kept_because: str | None = None
    broken: Mapping[str, str] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        before, after = self.before.measures(), self.after.measures()
        verdict = (
            "Tuning improved the spec" if self.improved else "Tuning cut the spec down, without improving it"
        )
        return render_display(
            f"Tuning kept the spec as it was, because {self.kept_because}" if self.kept_because else verdict,
            render_sentence(f"Measured on {self.before.method}."),
            render_table(
                ["measure", "before", "after"], [(name, before[name], after.get(name)) for name in before]
            ),
            render_frame(self.ladder),
            render_sentence(
                f"The spec breaks {listed(list(self.broken))}; see `broken`." if self.broken else ""
            ),
            render_listing(self.spec.to_yaml()),
        )


def tune(
    spec: SpecLike,
    table: TableLike,
    *,
    seed: int = 0,
    max_rows: int = MAX_ROWS,
    max_terms: int | None = None,
    tolerance: float = TOLERANCE,
    naive: bool = False,
    group_by: str | None = None,
    order_by: str | None = None,
) -> Tuning:
    """Choose each feature's options and weight, and add features for what columns say together.

    If the spec has related tables, their aggregates are searched too, and the result names only those that
    pay. Rows are then held out by `as_of` if it varies, or else by key if keys repeat, unless `group_by` or
    `order_by` says otherwise.

    Args:
        spec: The spec to improve, as a path, a mapping or a `Spec`.
        table: The labelled rows.
        seed: Decides the sample and the folds.
        max_rows: The search works on a sample of at most so many rows.
        max_terms: At most so many features keep a weight above 0.
        tolerance: The result is the smallest model whose held-out log loss is within this share of the best.
        naive: Add no features, so that all stay independent.
        group_by: A column whose groups are held out whole, as in `evaluate`.
        order_by: A column by which the later rows are held out, as in `evaluate`.

    Returns:
        The tuned spec, its held-out measures, and what each size of model would have given.

    Raises:
        SpecError: The spec is invalid, or `max_terms` or `tolerance` cannot be met.
        DataError: The table does not fit the spec, or has too few rows or classes.

    Example:
        >>> import bayesdsl
        >>> a, b = [0, 0, 1, 1] * 25, [0, 1, 0, 1] * 25
        >>> table = {"a": a, "b": b, "differ": [x != y for x, y in zip(a, b)]}
        >>> spec = {"target": "differ", "features": {"a": "bernoulli", "b": "bernoulli"}}
        >>> tuning = bayesdsl.tune(spec, table)
        >>> tuning.improved, tuning.after.accuracy
        (True, 1.0)
    """
    given, seed = add_file_settings(as_spec(spec), table), seed % (1 << 64)
    scoring = _check_options(given, max_terms, tolerance)
    opened = open_table(table, given.data)
    refuse_copies(opened)
    # Weights keep the direction of a feature, while other options or additions on its column may not.
    varied = [given.features[name] for claim in given.expectations for name in claim.list_varied_features()]
    protected = find_affected_columns(
        given, [column for feature in varied for column in feature.column_names()]
    )
    splitter, candidates = choose_splitter(given, group_by, order_by), list[Proposal]()
    if given.related:
        closed = None if naive else _find_closed_columns(given, protected)
        sample, candidates = sample_related(given, opened, max_rows, seed, splitter, closed)
    else:
        sample = sample_table(given, opened, max_rows, seed, splitter)
    refuse_ambiguities(sample.build_prior_model(given))
    sample = _fit_in_memory(sample, scoring, seed)
    if len(sample) < _LEAST_ROWS or len(np.unique(sample.truth)) < 2:
        rows, classes = len(sample), len(np.unique(sample.truth))
        found = f"{counted(rows, 'labelled row')} of {counted(classes, 'class', 'classes')}"
        raise DataError(f"tuning needs at least {_LEAST_ROWS} rows of two classes, and there are {found}")
    if not splitter.can_split(sample.keys):
        raise DataError(f"{quoted(group_by or order_by)} has one value in all the rows; use another column")
    if not sample.splitter.can_split(sample.keys):
        # The default split was chosen from all the rows, and the labelled ones have too few moments for it.
        sample = replace(sample, splitter=splitter)
    with single_threaded_blas:
        search = NestedSearch(sample, seed, Constraints(naive, protected, candidates))
        tuning = _choose_result(
            search,
            given,
            partial(_find_failures, table=opened, seed=seed),
            max_terms=max_terms,
            tolerance=tolerance,
            may_keep=max_terms is None or scoring <= max_terms,
        )
    if tuning.kept_because:
        return tuning
    fingerprints = filter(None, (*given.tuned_on, *(content.fingerprint for content in opened.contents)))
    return replace(
        tuning, spec=tuning.spec.model_copy(update={"tuned_on": tuple(dict.fromkeys(fingerprints))})
    )


def _check_options(given: Spec, max_terms: int | None, tolerance: float) -> int:
    """Refuse options that cannot be met, and return the number of features that score."""
    scoring = [feature for feature in given.features.values() if feature.weight]
    if not scoring:
        raise SpecError("every feature has weight 0, so there is nothing to tune")
    pinned = sum("weight" in f.pin or ("offsets" in f.pin and bool(f.offsets)) for f in scoring)
    if max_terms is not None and max_terms < max(1, pinned):
        why = f": {pinned} features have a pinned weight or pinned offsets" if pinned > 1 else ""
        raise SpecError(f"max_terms (--max-terms) is {max_terms}, but must be at least {max(1, pinned)}{why}")
    if not tolerance >= 0:
        raise SpecError(
            f"tolerance (--tolerance) is {tolerance}, but must be a share of 0 or more, such as 0.02"
        )
    return len(scoring)


def _find_closed_columns(given: Spec, protected: frozenset[str]) -> frozenset[str]:
    """Return the columns that no new aggregate may read, since it would get round what the spec says."""
    closed = {*protected, *find_pinned_columns(given)}
    closed.update(name for name, settings in given.columns.items() if settings.protected)
    parents = {name for feature in given.features.values() for name in feature.parent_names()}
    for name, feature in given.features.items():
        is_switched_off = not (feature.weight or name in parents or feature.column in given.derived)
        if is_switched_off or feature.monotone_option():
            closed.update(feature.column_names())
    expressions = parse_derived_columns(given)
    return frozenset(closed).union(*(expressions[name].names() for name in closed & expressions.keys()))


def _fit_in_memory(sample: Sample, features: int, seed: int) -> Sample:
    """Return the sample, or as many of its rows as leave room for every term's scores."""
    classes = len(sample.classes)
    room = max(1000, _MOST_SCORES // classes // (2 * features + 2 * MOST_ADDITIONS))
    if len(sample) <= room:
        return sample
    if room < _ROWS_PER_CLASS * classes:
        warn(
            f"with {classes:,} classes, tuning has room for only {room:,} rows, "
            "and what suits so few may not suit them all; compare both specs with `bayesdsl evaluate`"
        )
    return sample.take(np.sort(np.random.default_rng(seed).permutation(len(sample))[:room]))


class _Candidate(NamedTuple):
    """A result whose expectations are not yet checked, and why the given spec is better, if it is."""

    tuning: Tuning
    objection: str | None


def _choose_result(
    search: NestedSearch,
    given: Spec,
    find_failures: Callable[[Spec], dict[str, str]],
    *,
    max_terms: int | None,
    tolerance: float,
    may_keep: bool,
) -> Tuning:
    """Return the richest mix that breaks no expectation that held, if it is better than the given spec.

    The given spec is no answer unless `may_keep`, since it then has more terms than are allowed.
    """
    failed = find_failures(given)
    may_cut = bool(list_first_guesses(given))
    candidates = (
        _choose_size(search, rungs, tolerance, may_cut=may_cut) for rungs in search.list_ladders(max_terms)
    )
    best, objection = next(candidates)
    broken = find_failures(best.spec)
    if broken.keys() - failed.keys() and not (objection and may_keep):
        for simpler in candidates:
            if may_keep and simpler.objection:
                break
            if (fewer := find_failures(simpler.tuning.spec)).keys() <= failed.keys():
                return replace(simpler.tuning, broken=fewer)
        if may_keep:
            newly_broken = [claim for claim in broken if claim not in failed]
            objection = f"every better spec that tuning found breaks {listed(newly_broken)}"
    if objection and may_keep:
        kept = attach_comments(given, get_comments(given))
        return replace(best, spec=kept, improved=False, kept_because=objection, broken=failed)
    return replace(best, broken=broken)


def _choose_size(
    search: NestedSearch, rungs: Sequence[Rung], tolerance: float, *, may_cut: bool
) -> _Candidate:
    """Take the smallest model whose log loss is within `tolerance` of the best.

    If `may_cut`, the given spec has first guesses, and a model that is about as good will do in its place.
    """
    before, least = search.before, min(rung.log_loss for rung in rungs)
    chosen = next(rung for rung in rungs if not rung.log_loss > least * (1 + tolerance))
    after = search.evaluate(chosen.held_out)
    ladder = pl.DataFrame(
        [(rung.terms, rung.log_loss, rung.accuracy) for rung in rungs],
        {"terms": pl.Int64, "log_loss": pl.Float64, "accuracy": pl.Float64},
        orient="row",
    )
    objection = None
    cost, tuned_cost = before.expected_cost, after.expected_cost
    is_better = least < (1 - _MARGIN) * before.log_loss - 1e-6
    if not (is_better or (may_cut and least <= (1 + _MARGIN) * before.log_loss)):
        objection = "tuning found nothing better"
    elif cost is not None and tuned_cost is not None and tuned_cost > cost + _MARGIN * abs(cost):
        objection = (
            f"tuning lowered the log loss, but under the spec's 'costs' it raised the expected cost "
            f"from {cost:.4g} to {tuned_cost:.4g}"
        )
    improved = is_better and not objection and after.log_loss < before.log_loss
    return _Candidate(Tuning(search.write(chosen, after), improved, before, after, ladder), objection)


def _find_failures(spec: Spec, table: Table, seed: int) -> dict[str, str]:
    """Return the expectations that do not hold for the spec's model of the table, each with the reason."""
    if not spec.expectations:
        return {}
    with collect_warnings():
        fitted = fit_model(spec, table)
    failures = {}
    for number, expectation in enumerate(spec.expectations, 1):
        report_progress("Checking the expectations")
        if not (ruling := verify_expectation(expectation, fitted, table, seed)).holds:
            failures[f"{name_expectation(expectation, number)}: {expectation}"] = ruling.detail
    return failures
