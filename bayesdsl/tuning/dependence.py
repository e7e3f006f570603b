"""Finding parents worth adding: screen every pair cheaply, weigh the best exactly, and extend those."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from bayesdsl import limits
from bayesdsl.families.conditional import Conditional
from bayesdsl.families.counted import Counted
from bayesdsl.inputs.values import Several, Values
from bayesdsl.tuning.blend import Blend, Member, drawn
from bayesdsl.tuning.leave_one_out import Link
from bayesdsl.tuning.proposals import Proposal, for_addition
from bayesdsl.tuning.screening import Doubts, Parents, Screener
from bayesdsl.tuning.variables import Variable
from bayesdsl.tuning.workbench import Tied, Workbench

# Combinations of levels in one feature's table, which a person or a database must still get through.
_MOST_CELLS = 3_000
# Screening weighs each candidate on this many of the rows that are least well predicted.
_DOUBTS = 2_000
# Each round screens so many known links again, weighs a shortlist, and admits a batch.
_RESCREENED, _SHORTLIST, _BATCH = 12, 30, 6
# A shortlist has at most so many extensions of one link, and so many links among the same columns.
_PER_LINK, _ALIKE = 2, 2
# Columns are paired with about so many levels, and so many of the best pairs are cut in the other ways.
_USUAL_LEVELS, _RECUT = 5, 12
_MOST_ROUNDS, _PATIENCE = 60, 2
_MOST_CUTS = 12
# Each parent was the best of many, so it must save this many times what a link must to enter.
_PER_PARENT = 2.0
# Another backoff must save this many nats.
_NOTABLE = 2.0
_BACKOFFS = (0.5, 5.0, 30.0)


def add_parents(
    bench: Workbench, blend: Blend[Tied], variables: Sequence[Variable], least: float, most: int
) -> Iterator[float]:
    """Add up to `most` terms that each save `least` nats. Each round yields the share of those added."""
    size = len(blend.members)
    cuts = [own for own in variables if not own.proposal.declared]
    for start in range(0, len(cuts), 2 * _SHORTLIST):
        shortlist = cuts[start : start + 2 * _SHORTLIST]
        members = [_member(bench, Link((own,))) for own in shortlist]
        if blend.admit(members, least, min(_MOST_CUTS, most) + size - len(blend.members)):
            blend.fit()

    screen, idle = _Screen(bench, variables), 0
    added: dict[Member[Tied], tuple[Variable, ...]] = {}
    for _ in range(_MOST_ROUNDS):
        if idle == _PATIENCE or (room := most + size - len(blend.members)) <= 0:
            break
        yield 1 - room / most
        links = screen.best(blend, None if idle else _RESCREENED)
        candidates = {_member(bench, link): link for link in links}
        admitted = blend.admit(list(candidates), least, min(_BATCH, room))
        if not admitted:
            screen.pass_over(links)
            idle += 1
            continue
        blend.fit(max(0.5, blend.loss * 1e-4))
        screen.pass_over(candidates[member] for member in admitted)
        for member in [own for own in admitted if own.weight]:
            refined, link = _refined(bench, blend, member, candidates[member], _PER_PARENT * least)
            if any(link.variables == added[own] for own in blend.members if own in added):
                blend.drop([member])
                continue
            added[refined] = link.variables
            screen.extend(link)
            if refined is not member:
                blend.members[blend.members.index(member)] = refined
                blend.settle()
        blend.members[size:] = [member for member in blend.members[size:] if member.weight > 0]
        added = {member: added[member] for member in blend.members if member in added}
        idle = 0


def _refined(
    bench: Workbench, blend: Blend[Tied], member: Member[Tied], link: Link, least: float
) -> tuple[Member[Tied], Link]:
    """Give a new link the backoff that suits it, and take out any parent that saves under `least` nats."""
    rest = blend.scores()
    member.add_to(rest, -1)
    best, loss = member, blend.instead_of(member, rest, _member(bench, link)).loss

    def replaced(other: Link, margin: float) -> bool:
        nonlocal best, loss, link
        candidate = _member(bench, other)
        if (own := blend.instead_of(member, rest, candidate).loss) >= loss + margin:
            return False
        best, loss, link = candidate, own, other
        return True

    for backoff in _BACKOFFS:
        if backoff != link.backoff and replaced(link._replace(backoff=backoff), -_NOTABLE):
            break
    for parent in link.variables[:0:-1]:
        if len(link.variables) > 2:
            replaced(link._replace(variables=tuple(v for v in link.variables if v is not parent)), least)
    return best, link


def _member(bench: Workbench, link: Link) -> Member[Tied]:
    proposal = _proposal(link) if len(link.variables) > 1 else link.variables[0].proposal
    return Member((proposal,), *bench.counter.scored(link))


def _proposal(link: Link) -> Proposal:
    child, *parents = members = [variable.proposal for variable in link.variables]
    feature = for_addition(child.feature, backoff=link.backoff)
    running = cast("list[Counted]", [feature.tolerant(), *(parent.running for parent in parents)])

    def read(values: Mapping[str, Values]) -> Several:
        return Several(tuple(member.read(values) for member in members))

    columns = [parent.feature.column for parent in parents]
    return replace(
        child,
        name=f"{child.feature.column}_given_{'_'.join(columns)}",
        feature=feature,
        running=Conditional.of(running[0], running[1:]),
        read=read,
        reason=f"within a class, {child.feature.column} depends on {', '.join(columns)}",
        parents=tuple(parents),
    )


class _Promise(NamedTuple):
    saving: float
    link: Link


class _Screen:
    """Ranks the links that have one parent more than a known one.

    Columns are first paired in one way of cutting each. Only the best pairs are tried in all the others.
    """

    def __init__(self, bench: Workbench, variables: Sequence[Variable]) -> None:
        self._screener, self._random = Screener(bench.counter), np.random.default_rng(bench.seed)
        # Other levels may turn up beyond the sample, so the limit is kept at a distance.
        self._most_cells = min(_MOST_CELLS, limits.COMBINATIONS // (20 * bench.classes))
        cuts: dict[str, list[Variable]] = defaultdict(list)
        for variable in variables:
            cuts[variable.column].append(variable)
        self._cuts = cuts
        usual = [min(own, key=lambda cut: abs(cut.levels - _USUAL_LEVELS)) for own in self._cuts.values()]
        by_size = defaultdict(list)
        for variable in usual:
            by_size[max(variable.levels - 1, 7).bit_length()].append(variable)
        self._usual = [Parents(own) for own in by_size.values()]
        self._all_cuts = cache(lambda column: Parents(cuts[column]))
        # What the best parent for each link promised when it was last screened.
        self._promised = {Link((variable,)): math.inf for variable in usual}
        self._offered: set[tuple[Variable, ...]] = set()

    def pass_over(self, links: Iterable[Link]) -> None:
        self._offered.update(link.variables for link in links)

    def extend(self, link: Link) -> None:
        self.pass_over([link])
        if len(link.variables) <= limits.PARENTS:
            self._promised.setdefault(link, math.inf)

    def best(self, blend: Blend[Tied], again: int | None) -> list[Link]:
        """A shortlist. New links are screened, and `again` of those that were best, or else all."""
        doubts, found = self._doubts(blend), []
        ranked = sorted(self._promised, key=lambda link: -self._promised[link])
        new = sum(math.isinf(saving) for saving in self._promised.values())
        for link in ranked if again is None else ranked[: new + again]:
            own = _best(self._extensions(link, self._usual, doubts), _PER_LINK)
            self._promised[link] = own[0].saving if own else 0.0
            found += own
        recut = [own for _, link in _best(found, _RECUT) for own in _best(self._recut(link, doubts), _ALIKE)]
        return list(dict.fromkeys(link for _, link in _best([*recut, *found], _SHORTLIST)))

    def _recut(self, link: Link, doubts: Doubts) -> Iterator[_Promise]:
        """A link with its last parent cut in every way, and its child too if that is the only parent."""
        child, *parents, last = link.variables
        children = [child] if parents else self._cuts[child.column]
        if len(children) * len(self._cuts[last.column]) > 1:
            cuts = [self._all_cuts(last.column)]
            for own in children:
                yield from self._extensions(Link((own, *parents), link.backoff), cuts, doubts)

    def _extensions(self, link: Link, groups: Sequence[Parents], doubts: Doubts) -> Iterator[_Promise]:
        columns = {variable.column for variable in link.variables}
        for parents in groups:
            if link.cells * (parents.levels.min() + 1) > self._most_cells:
                continue
            savings = self._screener.savings(link, parents, doubts)
            for at in np.argsort(-savings)[:8].tolist():
                longer = Link((*link.variables, parents.variables[at]), link.backoff)
                fresh = parents.variables[at].column not in columns and longer.variables not in self._offered
                if fresh and savings[at] > 0 and longer.cells <= self._most_cells:
                    yield _Promise(float(savings[at]), longer)

    def _doubts(self, blend: Blend[Tied]) -> Doubts:
        every = np.arange(len(blend.truth))
        wrong = np.maximum(1.0 - blend.posterior[blend.truth, every], 1e-7) * blend.row_weight
        rows, times = drawn(wrong + 1e-300, _DOUBTS)
        others = blend.posterior.take(rows, axis=1).astype(np.float64)
        others[blend.truth[rows], np.arange(len(rows))] = 0
        reached = np.cumsum(others, axis=0)
        rival = (reached < self._random.random(len(rows)) * reached[-1]).sum(axis=0)
        return Doubts(rows, rival, (wrong[rows] * times).astype(np.float32))


def _best(promises: Iterable[_Promise], most: int) -> list[_Promise]:
    return sorted(promises, key=lambda own: -own.saving)[:most]
