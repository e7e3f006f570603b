"""The scores of one record under the trees of numbers: parabolas, mixtures, and linear and quadratic forms.

Each scorer gives the factor's weighted scores plus its offsets, up to an amount that all classes share, or
None where the record adds nothing.
"""

from __future__ import annotations

import math
import struct

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.term import MAX_Z_SCORE
from bayesdsl.model.plan import Factor
from bayesdsl.model.records.program import Program, Scorer, Slots, make_getter

# The exponential of anything lower is lost in a sum with 1, and is slow to compute once it underflows.
_NEGLIGIBLE_LOG = -50.0
# Adding a score of this size rounds the others by about 1e-13.
_HUGE_SCORE = 1e3


class Parabolas:
    """Adds up  weight × (peak - ((x - centre) × scale)²) + offsets  over the numbers that are present.

    Attributes:
        terms: The slot of each term's number, and its peak, centre and scale with the weight worked in.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self.terms: list[tuple[int, Floats, Floats, Floats]] = []

    def add(self, factor: Factor, node: tree.Parabola) -> None:
        """Add a factor's normal curves."""
        scale = math.sqrt(factor.weight) * node.scale
        self.terms.append((self._program.add_value(node.x), _weigh(factor, node.peak), node.centre, scale))

    def build_scorer(self) -> Scorer:
        """Return one scorer for all the terms, of which there must be at least one."""
        slots, *by_term = zip(*self.terms, strict=True)
        get_numbers, (peak, centre, scale) = make_getter(slots), map(np.column_stack, by_term)
        total_peak, ones = peak.sum(axis=1), np.ones(len(slots))

        def score(values: Slots) -> Floats:
            numbers = get_numbers(values)
            z = np.array(numbers) - centre
            z *= scale
            z *= z
            if math.isnan(sum(numbers)):
                return np.asarray(np.add.reduce(peak - z, axis=1, where=~np.isnan(numbers)))
            return np.asarray(total_peak - z.dot(ones))

        return score


def make_mixture_scorer(program: Program, factor: Factor, node: tree.GaussianMixture) -> Scorer:
    """Return the scorer of  ln Σᵢ exp(peakᵢ - ((x - centreᵢ) × scaleᵢ)²),  over each class's components."""
    slot = program.add_value(node.x)
    centre, peak, scale = map(np.concatenate, zip(*node.components, strict=True))
    sizes = np.array([len(components.centre) for components in node.components])
    starts = np.cumsum(sizes) - sizes

    def score(values: Slots) -> Floats | None:
        if math.isnan(x := values[slot]):
            return None
        z = (x - centre) * scale
        logs = peak - z * z
        greatest = np.maximum.reduceat(logs, starts)
        logs -= greatest.repeat(sizes)
        shares = np.exp(np.maximum(logs, _NEGLIGIBLE_LOG, out=logs), out=logs)
        return _weigh_relative(factor, greatest + np.log(np.add.reduceat(shares, starts)))

    return score


def make_linear_scorer(
    program: Program, factor: Factor, node: tree.LinearForm, *, zero_is_evidence: bool
) -> Scorer:
    """Return the scorer of  Σᵢ countᵢ × tableᵢ - constant,  to which a count of 0 adds nothing.

    Missing counts are no evidence. Nor are counts that are all 0, unless `zero_is_evidence`.
    """
    get_counts = make_getter([program.add_value(count) for count in node.counts])
    all_zero = _weigh_relative(factor, -node.constant) if zero_is_evidence else None

    def score(values: Slots) -> Floats | None:
        counts = np.array(get_counts(values))
        (rows,) = counts.nonzero()
        if not len(rows):
            return all_zero
        if math.isnan(counts[0]):
            return None
        sums = np.add.reduce(counts.take(rows)[:, None] * node.table.take(rows, axis=0))
        return _weigh_relative(factor, sums - node.constant)

    return score


def make_quadratic_scorer(program: Program, factor: Factor, node: tree.QuadraticForm) -> Scorer:
    """Return the scorer of a multivariate normal or t density, whose formulas are in `QuadraticForm`.

    With W a class's whitening in the columns' own units and o the first class's mean, the whitened record is
    z = W (x - o) - W (mean - o), which is one product for all classes.

    With gaps, let QR be the factorisation of their columns of W. The marginal's distance q is the least that
    any filling of the gaps gives, |z - QQᵀz|², and its peak is the whole density's less ln |det R|.
    """
    for number in node.numbers:
        program.add_value(number)
    origin, reach, width = node.mean[0], MAX_Z_SCORE * node.scale, len(node.used)
    ranges = zip(node.used, (origin - reach).tolist(), (origin + reach).tolist(), strict=True)
    get_numbers = make_getter(
        [program.add_value(tree.Clip(node.numbers[index], low, high)) for index, low, high in ranges]
    )
    freedom, ones = node.degrees_of_freedom, np.ones(width)
    # Classes that share a matrix have views of one array, which must not be copied for each of them.
    matrices = node.whitening if node.whitening.strides[0] else node.whitening[:1]
    # W is scaled so that |z|² is q / 2 for a normal density, and q / v for a t.
    whitening = matrices / (node.scale * math.sqrt(freedom or 2))
    stacked, shift = whitening.reshape(-1, width), (whitening @ (node.mean - origin)[:, :, None])[:, :, 0]
    # NumPy takes packed bytes in half the time that it takes to convert a tuple.
    pack = struct.Struct(f"{width}d").pack

    def compute_rate(present: int) -> float:
        """Return the weighted factor on |z|², or for a t on ln(1 + |z|²), with so many numbers present."""
        return factor.weight if freedom is None else factor.weight * (freedom + present) / 2

    whole_peak, whole_rate = _weigh(factor, node.peak), compute_rate(width)

    def score(values: Slots) -> Floats | None:
        numbers = get_numbers(values)
        x, peak, rate = np.frombuffer(pack(*numbers)) - origin, whole_peak, whole_rate
        if math.isnan(sum(numbers)):
            (gaps,) = np.isnan(x).nonzero()
            if len(gaps) == width or not node.marginalize:
                return None
            x[gaps] = 0.0
            z, log_determinant = _project_out(
                stacked.dot(x).reshape(-1, width) - shift, whitening[:, :, gaps]
            )
            peak, rate = peak - factor.weight * log_determinant, compute_rate(width - len(gaps))
        else:
            z = stacked.dot(x).reshape(-1, width) - shift
        z *= z
        fall: Floats = z.dot(ones) if freedom is None else np.log1p(z.dot(ones))
        if rate * fall.item(0) > _HUGE_SCORE:
            fall -= fall.min()
        return peak - rate * fall

    return score


def _project_out(z: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """Return z - QQᵀz and ln |det R| for each class, where QR is the factorisation of its `directions`."""
    basis, triangle = np.linalg.qr(directions)
    projection = (basis @ (z[:, None] @ basis).transpose(0, 2, 1))[:, :, 0]
    return z - projection, np.log(np.abs(triangle.diagonal(0, 1, 2))).sum(axis=1)


def make_array_scorer(program: Program, factor: Factor) -> Scorer:
    """Return the scorer of a column of arrays, which has no tree. Its term scores a matrix of one row."""
    (source,), term = factor.inputs, factor.term
    read, slot = program.readers.make_array_reader(source), program.add_cell(source)

    def score(values: Slots) -> Floats | None:
        encoded = term.encode(read(values[slot]))
        return (
            _weigh_relative(factor, term.log_likelihoods(encoded)[0]) if term.evidence(encoded)[0] else None
        )

    return score


def _weigh(factor: Factor, scores: Floats) -> Floats:
    """Return scores that are evidence, times the factor's weight and plus its offsets."""
    return factor.weight * scores if factor.offsets is None else factor.weight * scores + factor.offsets


def _weigh_relative(factor: Factor, scores: Floats) -> Floats:
    """Weigh scores, less the best of them if it is huge, since adding that would round other terms away."""
    best = scores[scores.argmax()]
    return _weigh(factor, scores - best if _HUGE_SCORE < abs(factor.weight * best) < math.inf else scores)
