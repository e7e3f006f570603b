"""Additions that read several numbers: multivariate gaussians, and the sum, difference or ratio of two."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple, cast

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, compute_skewness
from bayesdsl.columns.base import Several, Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.multivariate import MultivariateGaussian
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.export.quadratic_form import MAX_MARGINAL_COLUMNS
from bayesdsl.spec.expression_tokens import quote_column_name
from bayesdsl.tuning.context import USUAL_SPAN, SearchContext, SearchFit
from bayesdsl.tuning.derivatives import sample_by_mass
from bayesdsl.tuning.proposals import Proposal, join_name, name_derived_column

# A multivariate gaussian has at most so many columns, which this share of the rows must all have.
_MOST_COLUMNS, _COMPLETE = 100, 0.95
# A column that is more skewed than this enters it as a logarithm.
_SKEWED = 1.5
# Cross-fitting holds a matrix for each class in each of this many folds.
_FOLDS = 10

# Pairs are made of so many of the strongest columns that have more than a few values.
_PAIRED_COLUMNS, _FEW_VALUES = 16, 8
# Two numbers are added or subtracted only if their standard deviations are within this factor.
_LIKE_SCALE = 4
# Pairs are screened on about so many rows, in so many bins, and the best few are then scored in full.
_SCREENING_ROWS, _SCREENING_BINS, _SHORTLIST = 3_000, 8, 12
# Of n pairs, at most so many are added, each of which saves this many times ln n nats.
_MOST_PAIRS, _PAIR_ENTRY = 4, 0.6


class _Covariance(NamedTuple):
    """The options of a multivariate gaussian, and whether its boundary is linear or quadratic."""

    boundary: str
    pooling: float
    smoothing: float
    degrees_of_freedom: float | None


_COVARIANCES = (
    _Covariance("quadratic", 0, 0.001, 10),
    _Covariance("quadratic", 0.2, 0.001, 10),
    _Covariance("quadratic", 0.2, 0.05, 10),
    _Covariance("quadratic", 0.2, 0.3, 10),
    _Covariance("quadratic", 0.6, 0.01, 10),
    _Covariance("linear", 1, 0.001, None),
    _Covariance("linear", 1, 0.1, None),
)
_REASONS = {
    "quadratic": "the numbers vary together, in a way of their own in each class",
    "linear": "the numbers vary together, alike in every class",
}


class _Column(NamedTuple):
    """A declared feature's numbers x or, with a `shift`, ln(x + shift)."""

    source: Proposal
    shift: float | None

    def read(self, values: Mapping[str, Values]) -> Measured:
        measured = cast("Measured", self.source.read(values))
        if self.shift is None:
            return measured
        shifted = measured.numbers + self.shift
        return Measured(np.log(np.where(shifted > 0, shifted, np.nan)))

    def expression(self) -> str:
        written = quote_column_name(self.source.feature.column)
        return f"ln({written} + {self.shift:g})" if self.shift else f"ln({written})"


def propose_groups(sources: Sequence[Proposal], sample: Sample) -> list[Proposal]:
    """Propose one multivariate gaussian of the first nearly complete columns, under several options."""
    columns = _choose_group_columns(sources, sample)
    if len(columns) < 2:
        return []
    names, derived = [], dict[str, str]()
    for column in columns:
        name = column.source.feature.column
        if column.shift is not None:
            name = name_derived_column(join_name("ln", name), column.expression(), sample, derived)
            derived[name] = column.expression()
        names.append(name)

    def read(values: Mapping[str, Values]) -> Several:
        return Several(tuple(column.read(values) for column in columns))

    # The columns' own features may all be pruned, so a row with a gap must still be scored on the others.
    # Only a group that SQL could not then score skips such rows.
    partial: Literal["marginalize", "skip"] = "marginalize" if len(names) <= MAX_MARGINAL_COLUMNS else "skip"
    groups = []
    for boundary, pooling, smoothing, degrees_of_freedom in _COVARIANCES:
        feature = MultivariateGaussian(
            columns=tuple(names),
            missing_values=columns[0].source.feature.missing_values,
            partial=partial,
            pooling=pooling,
            smoothing=smoothing,
            degrees_of_freedom=degrees_of_freedom,
        )
        groups.append(
            Proposal(f"numbers_{boundary}", feature, feature, read, _REASONS[boundary], (), derived)
        )
    return groups


def _choose_group_columns(sources: Sequence[Proposal], sample: Sample) -> list[_Column]:
    most = min(_MOST_COLUMNS, int((limits.COVARIANCES / _FOLDS / len(sample.classes)) ** 0.5))
    columns: dict[str, _Column] = {}
    complete = np.ones(len(sample), bool)
    markers = None
    for source in sources:
        x, feature = source.read_numbers(sample), source.feature
        if x is None or feature.column in columns or len(columns) == most:
            continue
        present = ~np.isnan(x)
        if (complete & present).mean() < _COMPLETE or not np.ptp(x[present]):
            continue
        # One feature has one list of markers, which must not reach a column that it was not meant for.
        if markers not in (None, feature.missing_values):
            continue
        markers, complete = feature.missing_values, complete & present
        columns[feature.column] = _Column(source, None if markers else _choose_shift(x[present]))
    order = {name: position for position, name in enumerate(sample.spec.features)}
    return sorted(columns.values(), key=lambda column: order[column.source.name])


def _choose_shift(x: Floats) -> float | None:
    """Return what to add before taking logarithms, or None if they would not make the numbers more even."""
    if x.min() < 0 or (skew := compute_skewness(x)) <= _SKEWED:
        return None
    shift = 0.0 if x.min() > 0 else float(f"{np.quantile(x[x > 0], 0.25):.1g}")
    return shift if abs(compute_skewness(np.log(x + shift))) < skew else None


class _Operation(NamedTuple):
    sign: str
    word: str
    noun: str
    apply: Callable[[Floats, Floats], Floats]


def _divide(top: Floats, bottom: Floats) -> Floats:
    """Divide as a derived column does, for which a quotient past the limit on numbers is missing."""
    with np.errstate(all="ignore"):
        quotient = top / bottom
    return np.where(np.abs(quotient) <= limits.NUMBER, quotient, np.nan)


_SUM, _DIFFERENCE = (
    _Operation("+", "plus", "sum", np.add),
    _Operation("-", "minus", "difference", np.subtract),
)
_RATIO = _Operation("/", "per", "ratio", _divide)


class _Pair(NamedTuple):
    """Two declared features, and the operation that makes one number of them."""

    left: Proposal
    operation: _Operation
    right: Proposal

    def read(self, values: Mapping[str, Values]) -> Measured:
        left, right = (cast("Measured", side.read(values)).numbers for side in (self.left, self.right))
        return Measured(self.operation.apply(left, right))


def add_pairs(context: SearchContext, fit: SearchFit, sources: Sequence[Proposal]) -> list[Proposal]:
    """Add to the fit the sums, differences and ratios that pay as binned features, and return them."""
    sample, numbers = context.sample, _choose_paired_columns(sources, context.sample)
    if not (pairs := list(_list_pairs(numbers))):
        return []
    residuals = fit.prediction.residuals.astype(np.float64)
    rows, times = sample_by_mass(np.abs(residuals).sum(axis=0) + 1e-9, _SCREENING_ROWS)
    # The second of two classes mirrors the first.
    classes = slice(1 if len(residuals) == 2 else None)
    gradient, posterior = residuals[classes, rows] * times, fit.prediction.posterior[classes, rows]
    # The squared gradient keeps a bin of a few sampled rows from looking certain.
    hessian = posterior * (1 - posterior) * times * fit.row_weight[rows] + gradient**2
    derivatives = np.ascontiguousarray(np.concatenate([gradient, hessian]))
    sampled = {source: x[rows] for source, x in numbers.items()}

    def rate(pair: _Pair) -> float:
        return _rate_bins(pair.operation.apply(sampled[pair.left], sampled[pair.right]), derivatives)

    candidates, derived = [], dict[str, str]()
    for pair in sorted(pairs, key=rate, reverse=True)[:_SHORTLIST]:
        left, right = pair.left.feature.column, pair.right.feature.column
        expression = f"{quote_column_name(left)} {pair.operation.sign} {quote_column_name(right)}"
        name = name_derived_column(join_name(left, pair.operation.word, right), expression, sample, derived)
        derived[name] = expression
        is_new = all(source.feature.column != name for source in sources)
        if is_new and (edges := context.choose_edges(name, pair.read(sample.values).numbers)):
            feature = Binned(column=name, edges=edges, span=USUAL_SPAN, weight=0)
            reason = f"the {pair.operation.noun} tells more than its parts"
            needed = {**pair.left.derived, **pair.right.derived, name: expression}
            proposal = Proposal(name, feature, feature, pair.read, reason, (), needed)
            candidates.append(context.build_term(proposal))
    if not candidates or not (
        admitted := fit.admit(candidates, _PAIR_ENTRY * math.log(len(pairs) + 8), _MOST_PAIRS)
    ):
        return []
    fit.fit()
    return [term.key[0] for term in admitted]


def _choose_paired_columns(sources: Sequence[Proposal], sample: Sample) -> dict[Proposal, Floats]:
    """Return the numbers of the first columns that have many values and no markers of their own."""
    chosen: dict[str, tuple[Proposal, Floats]] = {}
    for source in sources:
        if len(chosen) == _PAIRED_COLUMNS:
            break
        x = source.read_numbers(sample)
        if x is None or source.feature.missing_values:
            continue
        # A sum must stay within the limit on numbers.
        if len(np.unique(x)) > _FEW_VALUES and np.nanmax(np.abs(x)) < limits.NUMBER / 2:
            chosen.setdefault(source.feature.column, (source, x))
    return dict(chosen.values())


def _list_pairs(numbers: Mapping[Proposal, Floats]) -> Iterator[_Pair]:
    """List the sums and differences of numbers on a like scale, and the ratios to a positive number."""
    scale = {source: np.nanstd(x) for source, x in numbers.items()}
    positive = {source for source, x in numbers.items() if np.nanmin(x) > 0}
    for left, right in combinations(numbers, 2):
        if max(scale[left], scale[right]) < _LIKE_SCALE * min(scale[left], scale[right]):
            yield from (_Pair(left, _SUM, right), _Pair(left, _DIFFERENCE, right))
        if right in positive:
            yield _Pair(left, _RATIO, right)
        elif left in positive:
            yield _Pair(right, _RATIO, left)


def _rate_bins(x: Floats, derivatives: Floats) -> float:
    """Return Σ G² / (H + 1) over equal bins of x: about twice the nats that a step per bin would save.

    `derivatives` has the gradient by class and row, and below it the curvature.
    """
    ordered = np.sort(x)
    if not (present := int(ordered.searchsorted(np.nan))):
        return 0.0
    quantiles = ordered[np.arange(_SCREENING_BINS) * present // _SCREENING_BINS]
    # A bin's sums are those from its quantile up, less those from the next quantile up.
    sums = (x >= quantiles[:, None]).astype(np.float64) @ derivatives.T
    sums[:-1] = sums[:-1] - sums[1:]
    gradient, curvature = sums[:, : len(derivatives) // 2], sums[:, len(derivatives) // 2 :]
    return float((gradient**2 / (curvature + 1)).sum())
