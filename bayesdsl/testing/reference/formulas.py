"""The likelihoods of the discrete, gaussian, Poisson and multinomial features, from their definitions.

Each public `fit_` function takes a feature's training rows and returns a `Formula`, which gives a cell one
`Likelihood` for each class. A row is (label, weight, cell), where the label is the index of its class.

A bare `Likelihood()` is 1, and means that the cell gives no evidence. The `slack` of a likelihood bounds the
error of a correct computation of its logarithm in floats, as a number of roundings.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import accumulate
from typing import Any

from bayesdsl.distributions.formula import Formula, Likelihood, fraction_to_decimal
from bayesdsl.testing.reference.cells import (
    BuiltInTraining,
    drop_time_zone,
    find_synonym,
    format_cell,
    has_time_zone,
    merge_synonyms,
    normalize_counts,
)

# The label, weight and number of each training row that has a number.
NumberRows = Sequence[tuple[int, Fraction, Fraction]]

# In the cell of a feature with parents, this stands for a column that adds nothing, not even a gap's level.
UNKNOWN = object()

TAU = 2 * Decimal("3.14159265358979323846264338327950288419716939937510582097494459")


def _bound_log(number: Decimal) -> float:
    """Return an upper bound on |ln(number)| from its decimal exponent, since ln(10) < 2.31."""
    return 2.31 * (abs(number.adjusted()) + 1)


# Bernoulli, categorical and binned features


def fit_discrete(training: BuiltInTraining) -> Formula:
    """Fit a bernoulli, categorical or binned feature that has no parents."""
    return _count_discrete(training).score


def fit_with_parents(training: BuiltInTraining, members: Sequence[dict[str, Any]]) -> Formula:
    """Fit a discrete feature that is conditioned on parents, backing off by one parent at a time.

        P(level | class, first k parents) = (count + backoff × P(level | class, first k - 1)) / (n + backoff)

    Here n is the weight of the class's rows that match on k parents, and count that of those with the level.
    With a span, a row in a neighbouring bin counts in part.
    `members` has the options of the feature and then of each parent. A cell is a tuple in the same order.
    """
    tables: list[_LevelCounts] = []
    for index, options in enumerate(members):
        member_rows = [(label, weight, cell[index]) for label, weight, cell in training.rows]
        reader = training.cells.with_markers(options["missing_values"])
        tables.append(_count_discrete(replace(training, options=options, rows=member_rows, cells=reader)))
    backoff, span = Fraction(members[0]["backoff"]), members[0]["span"]

    def read_known_levels(cell: Sequence[Any]) -> list[object]:
        """Return the levels of the feature and its parents, up to the first that is missing or unseen."""
        pairs = zip(tables, cell, strict=True)
        levels = [UNKNOWN if value is UNKNOWN else table.read(value) for table, value in pairs]
        unknown = [index for index, level in enumerate(levels) if level not in tables[index].levels]
        return levels[: min(unknown, default=len(levels))]

    rows = [(label, weight, read_known_levels(cell)) for label, weight, cell in training.rows]

    def score(cell: Sequence[Any]) -> list[Likelihood]:
        results = tables[0].score(cell[0])
        if not (levels := read_known_levels(cell)):
            return results
        for label, without_parents in enumerate(results):
            probability = tables[0].estimate_probability(levels[0], label)
            for depth in range(2, len(levels) + 1):
                total = count = Fraction(0)
                for row_label, weight, row_levels in rows:
                    if row_label == label and len(row_levels) >= depth:
                        for index in range(1, depth):
                            weight *= tables[index].find_closeness(levels[index], row_levels[index], span)
                        total += weight
                        count += weight * tables[0].find_spread_share(levels[0], row_levels[0], span)
                if total:
                    probability = (count + backoff * probability) / (total + backoff)
            slack = 4 * (without_parents.slack + _slack_of_span(span)) + 1000
            results[label] = replace(without_parents, factor=fraction_to_decimal(probability), slack=slack)
        return results

    return score


def _slack_of_span(span: float) -> float:
    """Return the rounding that a span adds. The narrower it is, the more a position's last digit matters."""
    return 100 + 10 / span if span else 0.0


class _Bins:
    """Where bins lie among the training values, which says how close two of them are under a span h.

        K(i, j) = exp(-(u(i) - u(j))² / 2h²)

    Here u is the share of the values in lower bins, plus half of the bin's own. A K below 1e-60 is 0.
    """

    def __init__(self, weights: Sequence[Fraction]) -> None:
        total = sum(weights) or 1
        self._positions = [
            (sum(weights[:index]) + weight / 2) / total for index, weight in enumerate(weights)
        ]
        self.find_closeness = cache(self._compute_closeness)
        self._sum_closeness = cache(
            lambda source, span: sum(
                self.find_closeness(index, source, span) for index in range(len(weights))
            )
        )

    def find_spread_share(self, target: int, source: int, span: float) -> Fraction:
        """Return K(target, source) over the sum of K(k, source) for every bin k."""
        return Fraction(self.find_closeness(target, source, span) / self._sum_closeness(source, span))

    def _compute_closeness(self, one: int, other: int, span: float) -> Fraction:
        if not span:
            return Fraction(one == other)
        exponent = ((self._positions[one] - self._positions[other]) / Fraction(span)) ** 2 / 2
        closeness = math.exp(-exponent) if exponent < 700 else 0.0
        return Fraction(closeness if closeness >= 1e-60 else 0)


class _LevelCounts:
    """The weighted counts of a discrete feature by level and class, and the probabilities that they give.

        P(level | class) = (count + smoothing) / (the class's total + smoothing × the number of levels)

    A class without counts gives every level the same probability. `read` gives the level of a cell, or None
    if it is missing. Under `missing: level`, None is a level too, provided that training has it.
    """

    def __init__(
        self,
        training: BuiltInTraining,
        read: Callable[[Any], object],
        levels: set[object],
        bins: _Bins | None = None,
        counts: Iterable[tuple[int, Fraction, object]] | None = None,
    ) -> None:
        """`counts` has labels, weights and levels to count in place of the training rows."""
        self._training, self.read, self._bins = training, read, bins
        self._counts: dict[object, list[Fraction]] = defaultdict(lambda: [Fraction(0)] * training.classes)
        for label, weight, level in counts or ((c, w, read(cell)) for c, w, cell in training.rows):
            self._counts[level][label] += weight
        missing_is_level = training.options["missing"] == "level" and None in self._counts
        self.levels = levels | {None} if missing_is_level else levels
        self._totals = [
            sum(self._counts[level][label] for level in self.levels) for label in range(training.classes)
        ]

    def find_closeness(self, level: Any, other: Any, span: float) -> Fraction:
        """Return how far a row at another level counts as one at this level of a parent."""
        if self._bins is None or None in (level, other):
            return Fraction(level == other)
        return self._bins.find_closeness(level, other, span)

    def find_spread_share(self, level: Any, other: Any, span: float) -> Fraction:
        """Return the share of a row at another level that is spread to this one."""
        if self._bins is None or None in (level, other):
            return Fraction(level == other)
        return self._bins.find_spread_share(level, other, span)

    def estimate_probability(self, level: object, label: int) -> Fraction:
        """Return P(level | class)."""
        numerator, denominator = self._smooth(level, label)
        return numerator / denominator

    def score(self, cell: Any) -> list[Likelihood]:
        """Return the likelihood of a cell under each class. A level that is not known gives no evidence."""
        if cell is UNKNOWN or (level := self.read(cell)) not in self.levels:
            return [Likelihood()] * self._training.classes
        results = []
        for label in range(self._training.classes):
            numerator, denominator = self._smooth(level, label)
            slack = _bound_log(fraction_to_decimal(numerator)) + _bound_log(fraction_to_decimal(denominator))
            slack += _slack_of_span(self._training.options["span"])
            results.append(Likelihood(fraction_to_decimal(numerator / denominator), slack=slack))
        return results

    def _smooth(self, level: object, label: int) -> tuple[Fraction, Fraction]:
        """Return the numerator and the denominator of P(level | class)."""
        if not (total := self._totals[label]):
            return Fraction(1), Fraction(len(self.levels))
        smoothing = self._training.smoothing
        return self._counts[level][label] + smoothing, total + smoothing * len(self.levels)


def _count_discrete(training: BuiltInTraining) -> _LevelCounts:
    """Count a bernoulli, binned or categorical feature. The options that it has show which it is."""
    options = training.options
    if "threshold" in options:
        return _LevelCounts(training, lambda cell: training.cells.read_flag(cell, options), {False, True})
    return _count_bins(training) if "edges" in options else _count_categories(training)


def _count_categories(training: BuiltInTraining) -> _LevelCounts:
    """Count the declared levels, or else those seen in training, and keep those that pass `min_count`."""
    declared, reader = training.options["levels"], training.cells
    keys = (
        map(reader.make_key, declared)
        if declared
        else (reader.read_level(cell) for _, _, cell in training.rows)
    )
    levels = {key for key in keys if key is not None}
    synonyms = {} if declared else merge_synonyms(levels)
    levels -= synonyms.keys()
    match_local_time = bool(declared) and not any(map(has_time_zone, levels))

    def read_category(cell: Any) -> str | None:
        if (key := reader.read_level(cell)) is None:
            return None
        if match_local_time:
            key = reader.make_key(drop_time_zone(cell))
        if key in levels or key in synonyms:
            return synonyms.get(key, key)
        return find_synonym(cell, key, levels) or key

    totals: dict[str | None, Fraction] = defaultdict(Fraction)
    for _, weight, cell in training.rows:
        totals[read_category(cell)] += weight
    levels = {level for level in levels if training.is_common(totals[level])}
    return _LevelCounts(training, read_category, set(levels))


def _count_bins(training: BuiltInTraining) -> _LevelCounts:
    """Count the bins between the declared or learned edges. A number on an edge is in the lower bin."""
    edges, span = list(training.options["edges"] or _learn_edges(training)), training.options["span"]
    counts = [[Fraction(0)] * (len(edges) + 1) for _ in range(training.classes)]
    for label, weight, x in training.numbers():
        counts[label][bisect_left(edges, x)] += weight
    bins, indices = (
        _Bins([sum(by_class, Fraction(0)) for by_class in zip(*counts, strict=True)]),
        range(len(edges) + 1),
    )
    if span:
        counts = [
            [
                sum((n * bins.find_spread_share(i, j, span) for j, n in enumerate(row) if n), Fraction(0))
                for i in indices
            ]
            for row in counts
        ]
    _merge_until_monotone(training, edges, counts)

    def read_bin(cell: Any) -> int | None:
        return None if (x := training.cells.number(cell)) is None else bisect_left(edges, x)

    counted: list[tuple[int, Fraction, object]] = [
        (label, count, index) for label, row in enumerate(counts) for index, count in enumerate(row)
    ]
    counted += [(label, weight, None) for label, weight, cell in training.rows if read_bin(cell) is None]
    return _LevelCounts(training, read_bin, set(range(len(edges) + 1)), bins, counted)


def _merge_until_monotone(
    training: BuiltInTraining, edges: list[float], counts: list[list[Fraction]]
) -> None:
    """Remove edges, and join the `counts` by class and bin, until the bins obey `raises` or `lowers`.

    Each round removes the first edge across which the named class's likelihood ratio to another class moves
    the wrong way, or beside which a bin has a smoothed count of 0 in every class.
    """
    raises, lowers = training.options["raises"], training.options["lowers"]
    named_class = (
        None
        if raises is None and lowers is None
        else training.find_class(lowers if raises is None else raises)
    )
    classes_with_rows = {label for label, _, _ in training.rows}
    if named_class is None or named_class not in classes_with_rows:
        return
    margin = 1 - Fraction(1, 10**10)
    while True:
        smoothed = {
            label: [
                count + training.smoothing if any(counts[label]) else Fraction(1) for count in counts[label]
            ]
            for label in classes_with_rows
        }
        named, all_classes = smoothed[named_class], smoothed.values()
        for index in range(len(edges)):
            # The named class should be at least as likely in the bin `more` as in the bin `less`.
            less, more = (index + 1, index) if raises is None else (index, index + 1)
            has_empty_bin = not all(any(other[side] for other in all_classes) for side in (less, more))
            if has_empty_bin or any(
                named[more] * other[less] < named[less] * other[more] * margin for other in all_classes
            ):
                del edges[index]
                for row in counts:
                    row[index : index + 2] = [row[index] + row[index + 1]]
                break
        else:
            return


def _learn_edges(training: BuiltInTraining) -> list[float]:
    """Learn bin edges: of equal frequency if `bins` is set, and otherwise by minimum description length.

    A cut is an index into the sorted distinct values. Its edge is halfway between that value and the one
    before, or on the one before if the halfway point rounds up.
    """
    counts_by_value: dict[float, Counter[int]] = defaultdict(Counter)
    for label, weight, x in training.numbers():
        counts_by_value[float(x)][label] += weight  # type: ignore[assignment]
    values = sorted(counts_by_value)
    counts = [counts_by_value[value] for value in values]
    if bins := training.options["bins"]:
        cumulative = list(accumulate(count.total() for count in counts))
        quantiles = [Fraction(part, bins) - Fraction(1, 10**10) for part in range(1, bins) if cumulative]
        ranks = [*(bisect_left(cumulative, share * cumulative[-1]) for share in quantiles), len(values) - 1]
        # A value on which several quantiles fall is cut on both sides, and so has a bin to itself.
        tied = {rank for rank in ranks if ranks.count(rank) > 1}
        cuts = sorted(({rank + 1 for rank in ranks} | tied) - {0, len(values)})
    else:
        cuts = _find_mdl_cuts(counts, training.options["penalty"])
    halfway = [float(sum(Fraction(str(x)) for x in values[cut - 1 : cut + 1]) / 2) for cut in cuts]
    return [
        middle if middle < values[cut] else values[cut - 1] for middle, cut in zip(halfway, cuts, strict=True)
    ]


def _find_mdl_cuts(counts: Sequence[Counter[int]], penalty: float) -> list[int]:
    """Cut sorted values recursively, by Fayyad and Irani's rule of minimum description length.

    `counts` has the weight of each class at each distinct value. The cut that leaves the least entropy is
    kept if its information gain exceeds penalty × (log2(n - 1) + delta) / n, for rows of total weight n.
    """

    def compute_entropy(side: Counter[int]) -> float:
        return -math.fsum(count / side.total() * math.log2(count / side.total()) for count in side.values())

    cumulative = list(accumulate(counts))
    if len(counts) < 2 or len(whole := cumulative[-1]) < 2:
        return []
    n, splits = float(whole.total()), [(left, whole - left) for left in cumulative[:-1]]
    entropies = [sum(side.total() * compute_entropy(side) for side in split) / n for split in splits]
    best = next(index for index, entropy in enumerate(entropies) if entropy <= min(entropies) + 1e-10)
    delta = (
        math.log2(3 ** len(whole) - 2)
        - len(whole) * compute_entropy(whole)
        + sum(len(side) * compute_entropy(side) for side in splits[best])
    )
    gain = compute_entropy(whole) - entropies[best]
    if gain <= max(0, penalty * (math.log2(max(n - 1, 1)) + delta) / n) + 1e-10:
        return []
    cut = best + 1
    return [
        *_find_mdl_cuts(counts[:cut], penalty),
        cut,
        *(cut + later for later in _find_mdl_cuts(counts[cut:], penalty)),
    ]


# Gaussian, lognormal and Poisson features


def compute_moments(rows: NumberRows) -> tuple[Fraction, Fraction]:
    """Return the weighted mean and population variance of the numbers. Both are 0 if there are none."""
    total = sum(weight for _, weight, _ in rows)
    mean = sum((weight * x for _, weight, x in rows), Fraction(0)) / (total or 1)
    return mean, sum((weight * (x - mean) ** 2 for _, weight, x in rows), Fraction(0)) / (total or 1)


def fit_gaussian(training: BuiltInTraining, transform: Callable[[float], float] = float) -> Formula:
    """Fit a normal density to each class's numbers, after applying `transform` to them.

        variance = max(the class's variance + smoothing × the overall variance, the overall variance / 1e12)

    A class without numbers takes the moments of all rows. A constant column gives no evidence.
    """

    def read(cell: Any) -> float | None:
        return None if (x := training.cells.number(cell)) is None else transform(x)

    rows = training.numbers(read)
    overall_variance = compute_moments(rows)[1]
    largest = fraction_to_decimal(max((abs(x) for _, _, x in rows), default=Fraction(0)))
    class_moments = [
        compute_moments([row for row in rows if row[0] == label] or rows) for label in range(training.classes)
    ]
    normals = [
        (
            mean,
            fraction_to_decimal(
                max(variance + training.smoothing * overall_variance, overall_variance / 10**12)
            ),
        )
        for mean, variance in class_moments
    ]

    def score(cell: Any) -> list[Likelihood]:
        if (x := read(cell)) is None or overall_variance < 1e-280:
            return [Likelihood()] * training.classes
        results = []
        for mean, variance in normals:
            z = abs(fraction_to_decimal(Fraction(x) - mean)) / variance.sqrt()
            # Rounding the inputs causes an absolute error in z and a relative one in the variance.
            z_error = (largest + abs(Decimal(x))) / variance.sqrt()
            variance_error = largest / variance.sqrt()
            slack = (
                (1 + z) * z_error + z_error**2 / 10**15 + (1 + z * z) * (1 + variance_error) + (z + 32) ** 2
            )
            slack = Decimal("Infinity") if z > 1e120 else slack
            results.append(
                Likelihood(1 / (TAU * variance).sqrt(), -z * z / 2, float(slack) + _bound_log(variance))
            )
        return results

    return score


def fit_lognormal(training: BuiltInTraining) -> Formula:
    """Fit a normal density to the logarithms. The factor 1/x is left out, as every class shares it."""
    return fit_gaussian(training, math.log)


def fit_poisson(training: BuiltInTraining) -> Formula:
    """Fit P(x | class) = rate^x × e^-rate / x!, with each class's rate shrunk toward the overall mean.

        rate = (the class's sum + smoothing × the overall mean) / (the class's weight + smoothing)

    A column that is always 0 in training gives no evidence.
    """
    rows = training.numbers()
    mean, smoothing = compute_moments(rows)[0], training.smoothing
    rates = []
    for label in range(training.classes):
        class_rows = [(weight, x) for row_label, weight, x in rows if row_label == label]
        class_sum = sum(weight * x for weight, x in class_rows)
        class_weight = sum(weight for weight, _ in class_rows)
        rates.append(
            fraction_to_decimal(
                (class_sum + smoothing * mean) / (class_weight + smoothing) if class_rows else mean
            )
        )

    def score(cell: Any) -> list[Likelihood]:
        if (x := training.cells.number(cell)) is None or not mean:
            return [Likelihood()] * training.classes
        results = []
        for rate in rates:
            slack = (x + 1) * (_bound_log(rate) + math.log(x + 1)) + float(rate)
            if x <= 1000 or not rate:
                power = rate ** int(x) if x else Decimal(1)
                results.append(Likelihood(power / math.factorial(min(int(x), 1000)), -rate, slack))
            else:
                # The factorial of a large count would take too long, so this one is found in log space.
                exponent = int(x) * rate.ln() - rate - Decimal(math.lgamma(x + 1))
                results.append(Likelihood(Decimal(1), exponent, slack))
        return results

    return score


# Multinomial features


def fit_multinomial_text(training: BuiltInTraining) -> Formula:
    """Fit the product of P(token | class)^amount over the tokens of a text that are in the vocabulary.

        P(token | class) = (count + smoothing) / (the class's total + smoothing × the vocabulary's size)

    With `complement`, the counts are those of all the other classes, and the power is negated.
    """
    options, smoothing = training.options, fraction_to_decimal(training.smoothing)
    frequency: dict[str, Fraction] = defaultdict(Fraction)
    counts: list[dict[str, Decimal]] = [defaultdict(Decimal) for _ in range(training.classes)]
    for label, weight, cell in training.rows:
        tokens = training.cells.count_tokens(cell, options)
        for token, amount in normalize_counts(tokens, options["normalize"]).items():
            frequency[token] += weight * tokens[token]
            counts[label][token] += fraction_to_decimal(weight) * amount
    # Frequencies that agree to twelve digits are a tie, which the order of the tokens settles.
    rounded = {token: float(f"{float(count):.12g}") for token, count in frequency.items()}
    common = [token for token in frequency if training.is_common(frequency[token])]
    vocabulary = set(sorted(common, key=lambda token: (-rounded[token], token))[: options["max_vocabulary"]])
    totals = [sum((class_counts[token] for token in vocabulary), Decimal(0)) for class_counts in counts]

    def score_class(label: int, amounts: dict[str, Decimal]) -> Likelihood:
        complement = options["complement"]
        sources = [other for other in range(training.classes) if other != label] if complement else [label]
        total = sum((totals[source] for source in sources), Decimal(0))
        product, slack = Decimal(1), 0.0
        for token in vocabulary.intersection(amounts):
            count = sum((counts[source][token] for source in sources), Decimal(0))
            numerator, denominator = Decimal(1), Decimal(len(vocabulary))
            if total:
                numerator, denominator = count + smoothing, total + smoothing * len(vocabulary)
            product *= (numerator / denominator) ** (-amounts[token] if complement else amounts[token])
            cancellation = 0.0
            if complement:
                # The engine finds a complement by subtraction, which is exact only to the size of the whole.
                overall_count = sum(class_counts[token] for class_counts in counts)
                cancellation = float(overall_count / numerator + sum(totals) / denominator)
            slack += float(amounts[token]) * (
                _bound_log(numerator) + _bound_log(denominator) + _bound_log(smoothing) + cancellation
            )
        known = sum(amounts[token] for token in vocabulary.intersection(amounts))
        evidence = known / sum(amounts.values()) if known else Decimal(0)
        return Likelihood(product, slack=slack, evidence=evidence)

    def score(cell: Any) -> list[Likelihood]:
        amounts = normalize_counts(training.cells.count_tokens(cell, options), options["normalize"])
        return [score_class(label, amounts) for label in range(training.classes)]

    return score


def fit_multinomial(training: BuiltInTraining) -> Formula:
    """Fit the product of P(element | class)^amount over the elements of a list, or over columns of counts.

    P(element | class) = (count + smoothing) / (the class's total + smoothing × the vocabulary's size)
    """
    counts: list[dict[str, Fraction]] = [defaultdict(Fraction) for _ in range(training.classes)]
    for label, weight, cell in training.rows:
        for element, amount in _read_amounts(training, cell, ()).items():
            counts[label][element] += weight * amount
    elements = training.options["columns"] or [element for class_counts in counts for element in class_counts]
    vocabulary = {
        element
        for element in set(elements)
        if training.is_common(sum(class_counts[element] for class_counts in counts))
    }
    totals = [sum(class_counts[element] for element in vocabulary) for class_counts in counts]
    smoothing = training.smoothing

    def score_class(label: int, amounts: dict[str, Fraction]) -> Likelihood:
        exponent, slack, known = Decimal(0), 0.0, Fraction(0)
        for element in vocabulary.intersection(amounts):
            numerator, denominator = Fraction(1), Fraction(len(vocabulary))
            if totals[label]:
                numerator = counts[label][element] + smoothing
                denominator = totals[label] + smoothing * len(vocabulary)
            if not numerator:
                return Likelihood(Decimal(0), evidence=Decimal(0))
            # A count may be so large that the power is beyond even Decimal, so the logarithms are added.
            exponent += (
                fraction_to_decimal(amounts[element]) * fraction_to_decimal(numerator / denominator).ln()
            )
            log_size = (
                2 + abs(fraction_to_decimal(numerator).ln()) + abs(fraction_to_decimal(denominator).ln())
            )
            slack += float(amounts[element]) * float(log_size)
            known += amounts[element]
        evidence = fraction_to_decimal(known / sum(amounts.values())) if known else Decimal(0)
        return Likelihood(exponent=exponent, slack=slack, evidence=evidence)

    def score(cell: Any) -> list[Likelihood]:
        amounts = _read_amounts(training, cell, vocabulary)
        return [score_class(label, amounts) for label in range(training.classes)]

    return score


def _read_amounts(training: BuiltInTraining, cell: Any, vocabulary: Collection[str]) -> dict[str, Fraction]:
    """Return the amount of each element in a list, a separated text or a tuple of counts, without zeros.

    An element that is not in the vocabulary counts as its synonym there, if it has one.
    """
    reader, columns = training.cells, training.options["columns"]
    if columns:
        numbers = map(reader.number, cell if len(columns) > 1 else [cell])
        return {column: Fraction(x) for column, x in zip(columns, numbers, strict=True) if x}
    if not isinstance(cell, list):
        text = cell if isinstance(cell, str) else format_cell(cell)
        cell = [] if reader.read_level(cell) is None else text.split(training.options["separator"])
    amounts: dict[str, Fraction] = defaultdict(Fraction)
    for element in cell:
        if (key := reader.read_level(element)) is not None:
            amounts[key if key in vocabulary else find_synonym(element, key, vocabulary) or key] += 1
    return amounts
