"""One search, which fits a sequence of ever richer models, called stages.

1. One weight for all the declared features.
2. A weight for each.
3. With aggregates of related tables, other views of each text, and multivariate gaussians.
4. With sums, differences and ratios, and the features with parents that clearly pay.
5. With every feature with parents that pays at all.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdsl.distributions.feature_mixins import TuningRound
from bayesdsl.distributions.feature_protocols import MultiView
from bayesdsl.spec.definition import Spec
from bayesdsl.tuning.context import SearchContext, SearchFit, SearchTerm
from bayesdsl.tuning.derivatives import WeightedTerm
from bayesdsl.tuning.leave_one_out import Variable
from bayesdsl.tuning.numeric_terms import add_pairs, propose_groups
from bayesdsl.tuning.options import SHAPES, OptionSearch, change_options, propose_views, reshape
from bayesdsl.tuning.parents import add_parents, encode_variable
from bayesdsl.tuning.proposals import Proposal, TermScores, WeightedProposal
from bayesdsl.tuning.related_terms import add_aggregates

MOST_ADDITIONS = 48
# Beyond so many declared features, the weakest share so many weights.
_MOST_WEIGHTS, _SHARED_WEIGHTS = 200, 40
# Offsets for more classes, over all the features that carry them, would be too slow to fit.
_MOST_OFFSETS = 400
# The nats that a view or a multivariate gaussian must save, and how many of the latter there may be.
_ENTRY, _MOST_GROUPS = 1.5, 3
# Among n pairs of columns, a feature with parents enters if it saves this many times ln n nats.
_PARENTS_ENTRY = 0.45
# It stays in the fourth stage, and in the fifth, while it saves so many times ln n.
_STRICT, _LENIENT = 0.8, 0.15
# Screening every pair of variables counts at most about this many rows.
_PAIRED_ROWS = 2e9


class Constraints(NamedTuple):
    """What the search may do.

    Attributes:
        naive: Whether nothing is added.
        protected: The columns that get only weights.
        candidates: The features of related tables that may be added. The sample has their values.
    """

    naive: bool
    protected: frozenset[str]
    candidates: Sequence[Proposal] = ()


class Progress(NamedTuple):
    """The step in hand, and the share of the search that is done."""

    status: str
    done: float


class Search:
    """Searches from the `declared` features. Those that the context knows have their options already.

    Making one adds the pinned offsets to the context's fixed scores.

    Attributes:
        stages: The fit of each stage, simplest first, once `run` has finished.
        texts: The scores of the terms that read text, which other searches reuse.
    """

    def __init__(
        self, context: SearchContext, declared: Sequence[WeightedProposal], constraints: Constraints
    ) -> None:
        self._context, self._sample, self._constraints = context, context.sample, constraints
        self._declared = {part.proposal.name: part.proposal for part in declared}
        self._declared |= {proposal.name: proposal for proposal in context.known if proposal.declared}
        # A parent's options decide what its children mean, so neither is changed.
        self._linked = {
            name
            for child, feature in self._sample.spec.features.items()
            if feature.parent_names()
            for name in (child, *feature.parent_names())
        }
        for proposal, _, offsets, _ in declared:
            if offsets is not None and proposal.offsets_are_pinned:
                WeightedTerm((), *context.score(proposal), offsets=offsets).add_to(context.fixed)
        # The terms of each number in other shapes than the declared one, until its options are chosen.
        self._shapes: dict[str, list[SearchTerm]] = defaultdict(list)
        self.stages: list[SearchFit] = []
        self.texts: dict[Proposal, TermScores] = {}

    def run(self) -> Iterator[Progress]:
        """Fill `stages` and `texts`."""
        yield Progress("trying shapes for the numbers", 0)
        fit = min(map(self._fit_declared, self._list_shapes()), key=lambda shaped: shaped.loss)
        for done, term in enumerate(list(fit.terms)):
            yield Progress(f"options for {term.key[0].name}", 0.1 + 0.3 * done / len(fit.terms))
            self._choose_options(fit, term)
        self._shapes.clear()
        fit.refresh()
        fit.fit()
        self.stages += [self._fit_equal_weights(fit), fit.copy()]
        if not self._constraints.naive:
            yield from self._add_terms(fit)
        texts = [term for term in fit.terms if term.key[0].reads_text]
        self.texts = {term.key[0]: TermScores(term.scores, term.evidence) for term in texts}

    def list_declared(self) -> list[Proposal]:
        """Return the declared features, with the options that the search chose for them."""
        return [proposal for term in self.stages[0].terms for proposal in term.key]

    def _may_change(self, proposal: Proposal) -> bool:
        """Tell whether a declared feature may get other options."""
        return not (
            proposal.name in self._linked or proposal in self._context.known or self._is_protected(proposal)
        )

    def _is_protected(self, proposal: Proposal) -> bool:
        return not self._constraints.protected.isdisjoint(proposal.feature.column_names())

    def _list_shapes(self) -> Iterator[list[SearchTerm]]:
        """Give all the numbers one shape at a time, which few rows judge better than many small choices."""
        terms: dict[str, SearchTerm] = {}
        for shape in SHAPES:
            before = dict(terms)
            for name, declared in self._declared.items():
                shaped = reshape(declared, shape, self._context) if self._may_change(declared) else declared
                if name not in terms or (
                    shaped is not declared and shaped.feature != terms[name].key[0].feature
                ):
                    terms[name] = self._context.build_term(shaped)
                    if shaped is not declared:
                        self._shapes[name].append(terms[name])
            if terms != before:
                yield list(terms.values())

    def _fit_declared(self, terms: Sequence[SearchTerm]) -> SearchFit:
        """Fit copies of the declared features, with a weight for each and offsets on a few."""
        ranked = sorted(terms, key=self._context.rate_alone, reverse=True)
        carriers = self._choose_carriers(ranked)
        free = [term for term in ranked if not (term.pinned or term in carriers or term.key[0].reads_text)]
        weak = free[_MOST_WEIGHTS - _SHARED_WEIGHTS :] if len(free) > _MOST_WEIGHTS else []
        runs = [[term] for term in sorted(set(terms) - set(weak), key=terms.index)]
        if weak:
            runs += [
                [weak[index] for index in run] for run in np.array_split(range(len(weak)), _SHARED_WEIGHTS)
            ]
        weighted = []
        for run in runs:
            term = _tie(run)
            if not term.pinned:
                # Newton's method is quickest from scores that are too modest, not too sure.
                term.weight = 0.3 / max(1, term.spread / 3) * min(1, 15 / len(terms))
            if run[0] in carriers:
                term.offsets = np.zeros(self._context.classes)
            weighted.append(term)
        return self._context.fit_weights(weighted)

    def _choose_carriers(self, ranked: Sequence[SearchTerm]) -> list[SearchTerm]:
        """Choose the terms that carry offsets: each text, and of the others the one most often present."""
        able = [term for term in ranked if not (term.pinned or term.key[0].offsets_are_pinned)]
        others = [term for term in able if not term.key[0].reads_text]
        carriers = [term for term in able if term.key[0].reads_text]
        if others:
            carriers.append(max(others, key=lambda term: round(float(term.evidence.mean()), 2)))
        return carriers[: _MOST_OFFSETS // self._context.classes]

    def _choose_options(self, fit: SearchFit, term: SearchTerm) -> None:
        if len(term.key) > 1 or not self._may_change(declared := self._declared[term.key[0].name]):
            return
        options = OptionSearch(self._context, fit, term)
        options.consider_shapes(declared, self._shapes.pop(declared.name, ()))
        options.consider_rounds(options.feature.tuning_rounds())
        if self._constraints.naive and isinstance(best := options.feature, MultiView):
            for view in best.views(declared.read(self._sample.values)):
                options.consider([change_options(best, view.changes)])
                options.consider_rounds(view.rounds)

    def _fit_equal_weights(self, fit: SearchFit) -> SearchFit:
        """Fit one weight for all the features but texts, whose scores have other scales."""
        terms = fit.copy().terms
        free = [term for term in terms if not term.pinned and not term.key[0].reads_text]
        if len(free) < 2:
            return fit.copy()
        free.sort(key=lambda term: term.offsets is None)
        equal = _tie(free)
        equal.weight, equal.offsets = 1 / max(equal.spread, 1), free[0].offsets
        return self._context.fit_weights([equal, *(term for term in terms if term not in free)])

    def _add_terms(self, fit: SearchFit) -> Iterator[Progress]:
        """Fit the last three stages."""
        ranked = sorted(fit.terms, key=self._context.rate_alone, reverse=True)
        sources = [proposal for term in ranked for proposal in term.key if _may_be_read_again(proposal)]
        pinned = find_pinned_columns(self._sample.spec)
        sources = [s for s in sources if not (self._is_protected(s) or s.feature.column in pinned)]
        aggregates = yield from self._add_aggregates(fit)
        yield from self._add_views(fit, sources)
        yield Progress("groups of numbers", 0.45)
        groups = [self._context.build_term(group) for group in propose_groups(sources, self._sample)]
        for _ in range(_MOST_GROUPS):
            if fit.admit([group for group in groups if group not in fit.terms], _ENTRY, 1):
                fit.fit()
        _drop_weak_additions(fit, _ENTRY / 2)
        self.stages.append(fit.copy())

        earlier = {term.key for term in fit.terms}
        if aggregates:
            ranked = sorted(fit.terms, key=self._context.rate_alone, reverse=True)
            sources = [
                proposal for term in ranked for proposal in term.key if proposal in (*sources, *aggregates)
            ]
        variables = self._encode_variables([*add_pairs(self._context, fit, sources), *sources])
        scale = math.log(max(len(variables), 2) ** 2)
        for done in add_parents(self._context, fit, variables, _PARENTS_ENTRY * scale, MOST_ADDITIONS):
            yield Progress("parents", 0.5 + 0.5 * done)
        _drop_weak_additions(fit, _LENIENT * scale)
        strict = fit.copy()
        _drop_weak_additions(strict, _STRICT * scale, earlier)
        self.stages += [strict, fit]

    def _add_aggregates(self, fit: SearchFit) -> Generator[Progress, None, list[Proposal]]:
        """Add the candidates from related tables that pay, and return them."""
        if not self._constraints.candidates:
            return []
        size, known = len(fit.terms), {proposal.read: proposal for proposal in self._context.known}
        candidates = [known.get(candidate.read, candidate) for candidate in self._constraints.candidates]
        for _ in add_aggregates(self._context, fit, candidates):
            yield Progress("aggregates", 0.4)
        return [term.key[0] for term in fit.terms[size:]]

    def _add_views(self, fit: SearchFit, sources: Sequence[Proposal]) -> Iterator[Progress]:
        known, related = self._context.known, {candidate.read for candidate in self._constraints.candidates}
        views: list[tuple[Proposal, Sequence[TuningRound]]] = [
            (view, ()) for view in known if not (view.declared or view.read in related)
        ]
        views += [view for text in sources if text not in known for view in propose_views(text, self._sample)]
        for view, rounds in views:
            yield Progress(view.reason, 0.4)
            term, trial = self._context.build_term(view), fit.copy()
            carriers = sum(other.offsets is not None for other in fit.terms)
            if (carriers + 1) * self._context.classes <= _MOST_OFFSETS:
                term.offsets = np.zeros(self._context.classes)
            trial.terms.append(term)
            trial.fit()
            options = OptionSearch(self._context, trial, term)
            options.consider_rounds(rounds)
            trial.refresh()
            trial.fit()
            if options.term.weight and trial.loss < fit.loss - _ENTRY:
                fit.terms = trial.terms
                fit.refresh()

    def _encode_variables(self, sources: Sequence[Proposal]) -> list[Variable]:
        """Return one variable for each of the first columns, as many as there is time to pair up."""
        most, variables = math.sqrt(_PAIRED_ROWS / max(len(self._sample), 5_000)), dict[str, Variable]()
        for source in sources:
            wanted = len(variables) < most and source.feature.column not in variables
            if wanted and (variable := encode_variable(self._context, source)):
                variables[variable.column] = variable
        return list(variables.values())


def _tie(terms: Sequence[SearchTerm]) -> SearchTerm:
    """Return declared terms as one that has a single weight, and the evidence of the first."""
    first, key = terms[0], tuple(proposal for term in terms for proposal in term.key)
    scores = sum((term.scores for term in terms[1:]), first.scores)
    return WeightedTerm(key, scores, first.evidence, first.weight, None, first.pinned, declared=True)


def _may_be_read_again(proposal: Proposal) -> bool:
    """Tell whether a feature reads one column alone, with no direction that an addition would undo."""
    feature = proposal.feature
    return not (feature.monotone_option() or feature.parent_names()) and [*feature.column_names()] == [
        feature.column
    ]


def find_pinned_columns(spec: Spec) -> set[str]:
    """Return the columns of features whose pins an addition would get round."""
    pinned = (f for f in spec.features.values() if {"weight", "distribution", "parents", "edges"} & {*f.pin})
    return {column for feature in pinned for column in feature.column_names()}


def _drop_weak_additions(fit: SearchFit, least: float, exempt: Collection[tuple[Proposal, ...]] = ()) -> None:
    """Drop the additions that save less than `least` nats, the weakest first."""
    while True:
        fit.fit()
        worth = dict(zip(fit.terms, fit.estimate_worth().tolist(), strict=True))
        weak = [
            term for term in worth if not term.declared and term.key not in exempt and worth[term] < least
        ]
        if not weak:
            return
        fit.drop(sorted(weak, key=worth.__getitem__)[: 1 + len(weak) // 3])
