"""Forward selection of features with parents.

Each round screens a shortlist, scores it in full, and adds the few that would save most. An addition then
gets the span and backoff that suit it, and may gain a further parent in a later round.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import cast

from bayesdsl.columns.base import Several, Values
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.categorical import DiscreteFeature
from bayesdsl.distributions.parents import ConditionalFeature
from bayesdsl.tuning.context import SPANS, USUAL_SPAN, SearchContext, SearchFit, SearchTerm
from bayesdsl.tuning.derivatives import WeightedTerm
from bayesdsl.tuning.leave_one_out import Dependency, Variable
from bayesdsl.tuning.proposals import Proposal, copy_for_addition, join_name
from bayesdsl.tuning.screening import Frontier

# Each round screens so many earlier dependencies again, and adds at most so many terms.
_RESCREENED, _BATCH = 12, 6
# A dependency that is not admitted is often on the next shortlists too, so this many keep their scores.
_KEPT_TERMS = 64
# The search ends after so many rounds, or so many in a row that add nothing.
_MOST_ROUNDS, _PATIENCE = 60, 2
# At most so many numbers get bins beside another shape, and so many are scored at a time.
_MOST_BINNED, _BINNED_AT_ONCE = 12, 60
# Each parent was the best of many, so it must save this many times what a term must save to enter.
_PER_PARENT = 2.0
# Another span, or another backoff, must save so many nats.
_FOR_SPAN, _FOR_BACKOFF = 1.0, 2.0
_BACKOFFS = (0.5, 5.0, 30.0)
# A longer name gives only the first parent.
_LONGEST_NAME = 60


def encode_variable(context: SearchContext, source: Proposal) -> Variable | None:
    """Return a column as a variable: the feature itself if it can be a parent, or else its bins."""
    if source.linked_feature.explain_why_no_parents() is None:
        variable = context.encoder.encode(source)
        return variable if variable.levels > 1 else None
    numbers, column = source.read_numbers(context.sample), source.feature.column
    if numbers is None or not (edges := context.choose_edges(column, numbers)):
        return None
    shared = source.feature.model_dump(include={"column", "missing", "missing_values"})
    bins = Binned(edges=edges, span=USUAL_SPAN, weight=0, **shared)
    return context.encoder.encode(
        Proposal(join_name(column, "bins"), bins, bins, source.read, f"{column} in bins", (), source.derived)
    )


def add_parents(
    context: SearchContext, fit: SearchFit, variables: Sequence[Variable], least: float, most: int
) -> Iterator[float]:
    """Add up to `most` terms that each save `least` nats. Each round yields the share of those added."""
    size, scoring = len(fit.terms), {proposal for term in fit.terms for proposal in term.key}
    bins = [v.proposal for v in variables if not (v.proposal.declared or v.proposal in scoring)]
    for start in range(0, len(bins), _BINNED_AT_ONCE):
        terms = [context.build_term(proposal) for proposal in bins[start : start + _BINNED_AT_ONCE]]
        if fit.admit(terms, least, min(_MOST_BINNED, most) + size - len(fit.terms)):
            fit.fit()

    frontier, idle_rounds = Frontier(context, variables), 0
    score = lru_cache(_KEPT_TERMS)(partial(_score, context))
    added: dict[SearchTerm, tuple[Variable, ...]] = {}
    for _ in range(_MOST_ROUNDS):
        if idle_rounds == _PATIENCE or (room := most + size - len(fit.terms)) <= 0:
            break
        yield 1 - room / most
        shortlist = frontier.shortlist(fit, None if idle_rounds else _RESCREENED)
        candidates = {score(dependency): dependency for dependency in shortlist}
        if not (admitted := fit.admit(list(candidates), least, min(_BATCH, room))):
            frontier.pass_over(shortlist)
            idle_rounds += 1
            continue
        fit.fit(max(0.5, fit.loss * 1e-4))
        frontier.pass_over(candidates[term] for term in admitted)
        for term in [term for term in admitted if term.weight]:
            term, dependency = _refine(context, fit, term, candidates[term], _PER_PARENT * least)
            if dependency.variables in added.values():
                fit.drop([term])
                continue
            term.key, added[term] = (_propose(dependency),), dependency.variables
            frontier.extend(dependency)
        fit.terms[size:] = [term for term in fit.terms[size:] if term.weight > 0]
        added = {term: added[term] for term in fit.terms if term in added}
        idle_rounds = 0


def _refine(
    context: SearchContext, fit: SearchFit, term: SearchTerm, dependency: Dependency, per_parent: float
) -> tuple[SearchTerm, Dependency]:
    """Give a new term the span and backoff that suit it, and drop any parent that saves under `per_parent`.

    The result takes the term's place in the fit.
    """

    def replace_with_best(variants: Mapping[Dependency, float]) -> bool:
        """`variants` has the nats that each must save."""
        nonlocal term, dependency
        if not variants:
            return False
        terms = [_score(context, variant) for variant in variants]
        savings, weights = fit.estimate_replacements(term, terms)
        surplus = savings - list(variants.values())
        if surplus[best := int(surplus.argmax())] <= 0:
            return False
        terms[best].weight = float(weights[best])
        fit.replace(term, terms[best])
        term, dependency = terms[best], list(variants)[best]
        return True

    if dependency.has_bins:
        first = SPANS.index(dependency.span)
        neighbours = [index for index in (first - 1, first + 1) if 0 <= index < len(SPANS)]
        if replace_with_best({dependency._replace(span=SPANS[index]): _FOR_SPAN for index in neighbours}):
            further = 2 * SPANS.index(dependency.span) - first
            if 0 <= further < len(SPANS):
                replace_with_best({dependency._replace(span=SPANS[further]): _FOR_SPAN})
    replace_with_best(
        {
            dependency._replace(backoff=other): _FOR_BACKOFF
            for other in _BACKOFFS
            if other != dependency.backoff
        }
    )
    while len(dependency.variables) > 2:
        child, *parents = dependency.variables
        shorter = [(child, *(other for other in parents if other is not parent)) for parent in parents]
        variants = [dependency._replace(variables=fewer) for fewer in shorter]
        # Each step of the chain trusts the counts more, so an idle parent can mimic a lower backoff.
        variants.append(variants[-1]._replace(backoff=_BACKOFFS[0]))
        if not replace_with_best(dict.fromkeys(variants, -per_parent)):
            break
    return term, dependency


def _score(context: SearchContext, dependency: Dependency) -> SearchTerm:
    """Return a dependency's term without its proposal, which is slow to make for all that are rejected."""
    return WeightedTerm((), *context.counter.score(dependency))


def _propose(dependency: Dependency) -> Proposal:
    child, *parents = members = [variable.proposal for variable in dependency.variables]
    span = dependency.span if dependency.has_bins else 0.0
    feature = copy_for_addition(child.feature, backoff=dependency.backoff, span=span)
    linked = cast(
        "list[DiscreteFeature]",
        [feature.with_unseen_skipped(), *(parent.linked_feature for parent in parents)],
    )

    def read(values: Mapping[str, Values]) -> Several:
        return Several(tuple(member.read(values) for member in members))

    columns = [parent.feature.column for parent in parents]
    name = join_name(feature.column, "given", *columns)
    if len(name) > _LONGEST_NAME and len(columns) > 1:
        name = join_name(feature.column, "given", columns[0], f"and {len(columns) - 1} more")
    return replace(
        child,
        name=name,
        feature=feature,
        linked_feature=ConditionalFeature.of(linked[0], linked[1:]),
        read=read,
        reason=f"within a class, {feature.column} depends on {', '.join(columns)}",
        parents=tuple(parents),
        child=child,
        derived={column: text for member in members for column, text in member.derived.items()},
    )
