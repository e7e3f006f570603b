"""The sample for a spec with related tables: its candidate aggregates, and how its rows are held out.

The candidates are chosen without the labels, and all of them are computed in one pass over each related
table. Which of them pay is decided inside each search, so held-out rows have no say in it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from operator import itemgetter

import numpy as np

from bayesdsl.distributions.registry import get_loaded_distributions
from bayesdsl.evaluation.sampling import Sample, count_rows_that_fit, sample_table
from bayesdsl.evaluation.splits import Splitter
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch, ColumnRequest, Part
from bayesdsl.spec.definition import Spec, build_scope, collect_inputs, parse_derived_columns
from bayesdsl.tuning.inference.aggregates import RelatedFeature, list_related_features
from bayesdsl.tuning.inference.survey import Survey, read_main_rows, survey_tables
from bayesdsl.tuning.proposals import Proposal, find_free_name
from bayesdsl.tuning.related_splits import choose_default_splitter

# Beyond so many candidates, the longer windows of the widest tables are left out.
_MOST_CANDIDATES = 1_500
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def sample_related(
    spec: Spec, table: Table, max_rows: int, seed: int, splitter: Splitter, closed: frozenset[str] | None
) -> tuple[Sample, list[Proposal]]:
    """Return a sample that also has the values of some candidates, and those candidates.

    No candidate reads one of the `closed` columns, and with None there are no candidates. A `splitter` that
    splits at random gives way to one by time or by key, where the rows call for that.
    """
    links = build_scope(spec).links
    rows = read_main_rows(table, spec.target, links, spec.as_of)
    if not splitter.inputs:
        splitter = choose_default_splitter(spec, table, rows)
    candidates = []
    if closed is not None:
        given = {name: link for name, link in links.items() if rows.has_related(table, name)}
        candidates = _list_candidates(spec, survey_tables(table, rows, spec.target, given), table, closed)
    wide = spec.model_copy(
        update={
            "derived": spec.derived | {name: text for c in candidates for name, text in c.derived.items()},
            "features": spec.features | {candidate.name: candidate.feature for candidate in candidates},
        }
    )
    max_rows = count_rows_that_fit(max_rows, len(collect_inputs(wide)))
    if rows.total <= max_rows:
        sample = sample_table(wide, table, max_rows, seed, splitter)
    else:
        sample = _sample_before_joining(wide, table, max_rows, seed, splitter)
    expressions = parse_derived_columns(wide)
    for index, candidate in enumerate(candidates):
        if candidate.derived:
            (aggregate,) = expressions[candidate.feature.column].list_aggregates()
            candidates[index] = replace(candidate, reason=aggregate.describe())
    return replace(sample, spec=spec), candidates


def _list_candidates(
    spec: Spec, surveys: Sequence[Survey], table: Table, closed: frozenset[str]
) -> list[Proposal]:
    """Propose the features of related tables that the spec does not have yet."""
    read = {column for feature in spec.features.values() for column in feature.column_names()}
    read |= {source.column for node in parse_derived_columns(spec).values() for source in node.sources()}
    known, markers = set(spec.derived.values()), {marker.lower() for marker in table.settings.missing}

    def is_open(feature: RelatedFeature) -> bool:
        is_new = (
            feature.guess.expression not in known if feature.guess.expression else feature.column not in read
        )
        can_be_read = markers.issuperset(marker.lower() for marker in feature.guess.table_markers)
        return is_new and can_be_read and feature.column not in closed

    in_turn = chain.from_iterable(zip_longest(*map(list_related_features, surveys)))
    taken = {spec.target, spec.sample_weight, spec.as_of, *spec.features, *spec.derived, *spec.columns, *read}
    candidates = []
    for related in islice(filter(is_open, filter(None, in_turn)), _MOST_CANDIDATES):
        taken.add(name := find_free_name(related.name, taken))
        guess, options = related.guess, {"column": name, **(related.guess.options or {}), "weight": 0}
        if guess.prunable and "min_count" not in options:
            options["min_count"] = 2
        feature = get_loaded_distributions()[options["distribution"]].model_validate(options)
        derived = {name: guess.expression} if guess.expression else {}
        candidates.append(
            Proposal(
                name, feature, feature.with_unseen_skipped(), itemgetter(name), guess.reason, (), derived
            )
        )
    return candidates


def _sample_before_joining(spec: Spec, table: Table, max_rows: int, seed: int, splitter: Splitter) -> Sample:
    """Sample a large main table first, so that hundreds of aggregates are not computed for all its rows."""
    whole = sample_table(spec.model_copy(update={"features": {}}), table, 1, seed)
    share, start = max_rows / whole.population.rows.sum(), np.random.default_rng(seed).random()
    thinned = replace(table, parts=[_ThinnedPart(part, float(share), start) for part in table.parts])
    sample = sample_table(spec, thinned, max_rows, seed, splitter)
    truth = whole.classes.find(spec, list(map(str, sample.classes.labels)))[sample.truth]
    return replace(sample, classes=whole.classes, truth=truth, population=whole.population)


@dataclass(frozen=True)
class _ThinnedPart:
    """A `share` of a part's rows, the same in every reading. Steps of the golden ratio follow no period."""

    part: Part
    share: float
    start: float

    @property
    def name(self) -> str:
        return self.part.name

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        for batch, progress in self.part.batches(wanted):
            place = (self.start + np.asarray(batch.rows) * _GOLDEN_RATIO) % 1
            yield batch.take(np.flatnonzero(place < self.share)), progress
