"""Finding parents worth adding: screen every pair cheaply, weigh the best exactly, and extend those."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Several, Values
from bayesdsl.distributions.categorical import Counted
from bayesdsl.distributions.parents import Conditional
from bayesdsl.tuning.context import Tied, Workbench
from bayesdsl.tuning.leave_one_out import Counter, Link, Variable
from bayesdsl.tuning.proposals import Proposal, for_addition
from bayesdsl.tuning.weights import Blend, Member, Terms, drawn

# So many numbers are counted at a time, which then stay in the cache.
_AT_ONCE = 150_000
# Each round screens many links again on other rows, so up to this many counts are kept.
_KEPT_COUNTS = 12_000_000


class Parents:
    """Variables that are screened together. Level i of the n-th has the `place` n × width + i."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables, self.levels = variables, np.array([own.levels for own in variables])
        self.width = int(self.levels.max()) + 1
        self.place = np.array([own.code + at * self.width for at, own in enumerate(variables)])


class _Doubted(NamedTuple):
    """Parents by doubted rows. `present` is None if all are."""

    place: Ints
    present: Terms | None


class Doubts:
    """Rows that are not well predicted, each with a class that is favoured instead, and their doubt."""

    def __init__(self, rows: Ints, rival: Ints, mass: Terms) -> None:
        self.rows, self.rival, self.mass = rows, rival, mass
        self._doubted: dict[Parents, _Doubted] = {}

    def of(self, parents: Parents) -> _Doubted:
        if parents not in self._doubted:
            present = None
            if any(own.has_gaps for own in parents.variables):
                present = np.array([own.present(self.rows) for own in parents.variables], np.float32)
            self._doubted[parents] = _Doubted(parents.place.take(self.rows, axis=1), present)
        return self._doubted[parents]


class _Counts(NamedTuple):
    """For a run of parents: counts by cell, class and place, and their totals over the child's levels."""

    parents: slice
    counts: NDArray[Any]
    totals: NDArray[Any]


class Screener:
    """Rates the parents that a link might gain."""

    def __init__(self, counter: Counter) -> None:
        self._counter, self._room = counter, _KEPT_COUNTS
        self._kept: dict[tuple[tuple[Variable, ...], Parents], list[_Counts]] = {}

    def savings(self, link: Link, parents: Parents, doubts: Doubts) -> Floats:
        """For each further parent, about g² / 2h: the nats saved along what it adds to the link's term.

        For a class, it multiplies the likelihood by (count / before + m) / (total + m). A row's margin is
        the logarithm of that for its own class, without the row itself, less that for its rival.
        """
        estimate, rows, classes = self._counter.estimate(link), doubts.rows, self._counter.classes
        child = link.variables[0]
        cell, given = estimate.cell[rows], len(estimate.chance) // (child.levels + 1)
        # Along the first axis: the row's own class, and its rival.
        label = np.array([self._counter.truth[rows], doubts.rival])[:, None]
        key, among = cell * classes + label, cell % given * classes + label
        before = np.array(
            [estimate.left_out[rows], estimate.chance.take(key[1, 0])], self._counter.precision
        )[:, None]
        taken = np.zeros_like(before)
        taken[0, 0] = estimate.counted[rows]
        # The term says nothing about a row that lacks its child.
        mass = doubts.mass * child.present(rows) if child.has_gaps else doubts.mass
        (place, present), savings = doubts.of(parents), []
        for some, counts, totals in self._counts(link, parents):
            first, span = some.start * parents.width, len(place[some]) * parents.width
            ratio = counts.take(place[some] + (key * span - first))
            ratio -= taken
            ratio /= before
            ratio += link.backoff
            total = totals.take(place[some] + (among * span - first))
            total -= taken
            total += link.backoff
            ratio /= total
            margin = np.log(ratio[0] / ratio[1])
            if present is not None:
                margin *= present[some]
            savings.append(np.maximum(margin @ mass, 0) ** 2 / (margin**2 @ mass + 1))
        return np.concatenate(savings)

    def _counts(self, link: Link, parents: Parents) -> list[_Counts]:
        if (kept := self._kept.get((link.variables, parents))) is not None:
            return kept
        counter, found = self._counter, []
        chance, cell, _, counted = counter.estimate(link)
        key = cell * counter.classes + counter.truth
        step = max(1, _AT_ONCE // max(len(cell), chance.size * parents.width))
        for start in range(0, len(parents.place), step):
            place = parents.place[some := slice(start, start + step)]
            span = len(place) * parents.width
            keys = place + (key * span - start * parents.width)
            counts = counter.counts(keys, chance.size * span, counted).astype(counter.precision, copy=False)
            found.append(_Counts(some, counts, counts.reshape(link.variables[0].levels + 1, -1).sum(axis=0)))
        size = chance.size * len(parents.place) * parents.width
        # A table with more cells than rows is mostly empty, and not worth its room.
        if size < min(self._room, len(cell) * len(parents.place)):
            self._kept[link.variables, parents], self._room = found, self._room - size
        return found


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
