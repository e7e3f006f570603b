"""Choose the drift tests that each distribution's training statistic can support.

A plug-in gets the default: a test of missing values and, if it keeps moments, of its mean, spread and range.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any, cast

import numpy as np

from bayesdsl.columns.base import Several, Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.text import TextValues
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.categorical import DiscreteFeature
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.gaussian import Gaussian, Lognormal, NormalTerm
from bayesdsl.distributions.kernel_density import KernelDensity, PointMoments
from bayesdsl.distributions.lookup import LookupTerm
from bayesdsl.distributions.multinomial import Multinomial
from bayesdsl.distributions.multivariate import MultivariateGaussian
from bayesdsl.distributions.parents import ConditionalFeature, ConditionalTerm
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.statistics.histogram import Histogram, round_up_to_cell
from bayesdsl.distributions.statistics.moments import Comoments, Moments
from bayesdsl.distributions.term import Term
from bayesdsl.distributions.text import MultinomialText
from bayesdsl.distributions.tokens import BagTerm, TextTerm
from bayesdsl.errors import quoted
from bayesdsl.inspection.drift.associations import CombinationTest, CorrelationTest
from bayesdsl.inspection.drift.base import DriftContext, DriftTest, MissingRateTest
from bayesdsl.inspection.drift.levels import build_level_tests
from bayesdsl.inspection.drift.numbers import NumberTest, TrainingValues
from bayesdsl.inspection.drift.tokens import TokenTest


def find_own_lookup(term: Term) -> LookupTerm | None:
    """Return the table of a feature's own column, without any parents, or None if it has no such table."""
    lookup = term.lookups[0] if isinstance(term, ConditionalTerm) else term
    return lookup if isinstance(lookup, LookupTerm) else None


@singledispatch
def build_tests(
    feature: Feature, statistic: Any, term: Any, values: Any, context: DriftContext
) -> Sequence[DriftTest]:
    """Return the tests that compare what training saw of a feature with its new `values`."""
    missing_test = MissingRateTest.from_present(term.observed()[0].count, values.missing(), context)
    if (moments := statistic.get_moments()) is None:
        return [missing_test]
    # A plug-in may transform its values. With each row as a class, the means are the transformed values.
    rows = len(context.weight)
    row_moments = cast("Moments", feature.summarise(values, Rows(np.arange(rows), rows)).get_moments())
    return [
        missing_test,
        NumberTest(moments, np.where(row_moments.weight > 0, row_moments.mean, np.nan), context),
    ]


@build_tests.register
def _build_level_tests(
    feature: DiscreteFeature, statistic: Any, term: LookupTerm, values: Any, context: DriftContext
) -> Sequence[DriftTest]:
    return build_level_tests(term, values, context)


@build_tests.register
def _build_conditional_tests(
    feature: ConditionalFeature, statistic: Any, term: ConditionalTerm, values: Several, context: DriftContext
) -> Sequence[DriftTest]:
    """Test the feature's own column, and how it goes with its parents. Each parent has its own tests."""
    own_tests = build_level_tests(term.lookups[0], values.by_column[0], context)
    return [*own_tests, CombinationTest(term, term.encode(values), context)]


@build_tests.register
def _build_binned_tests(
    feature: Binned, statistic: Histogram, term: LookupTerm, values: Measured, context: DriftContext
) -> Sequence[DriftTest]:
    """Test the whole histogram, which is far finer than the bins, unless the spec declares the edges."""
    if feature.edges is not None:
        return build_level_tests(term, values, context)
    _, greatest, row = statistic.find_occupied_cells()
    kept = row < len(greatest)
    histogram = TrainingValues(greatest[row[kept]], statistic.label[kept], statistic.count[kept])
    # Each cell of the histogram stands for its greatest value, so the new values are rounded up likewise.
    cell_moments = Moments(
        histogram.weight,
        histogram.value,
        np.zeros(kept.sum()),
        histogram.value,
        histogram.value,
        statistic.written_as,
    )
    moments = Moments.total([(cell_moments, histogram.label)], len(context.class_weight))
    number_test = NumberTest(
        moments, round_up_to_cell(values.numbers, statistic.dropped_bits), context, histogram
    )
    return [MissingRateTest.from_present(moments.weight, values.missing(), context), number_test]


@build_tests.register
def _build_normal_tests(
    feature: Gaussian | Lognormal,
    statistic: Moments,
    term: NormalTerm,
    values: Measured,
    context: DriftContext,
) -> Sequence[DriftTest]:
    number_test = NumberTest(statistic, term.encode(values), context, logarithmic=term.logarithmic)
    return [MissingRateTest.from_present(statistic.weight, values.missing(), context), number_test]


@build_tests.register
def _build_kernel_density_tests(
    feature: KernelDensity, statistic: PointMoments, term: Any, values: Measured, context: DriftContext
) -> Sequence[DriftTest]:
    points = TrainingValues(statistic.pairs.mean, statistic.label, statistic.pairs.weight)
    missing_test = MissingRateTest.from_present(statistic.labels.weight, values.missing(), context)
    return [missing_test, NumberTest(statistic.labels, values.numbers, context, points)]


@build_tests.register
def _build_multivariate_tests(
    feature: MultivariateGaussian, statistic: Comoments, term: Any, values: Values, context: DriftContext
) -> Sequence[DriftTest]:
    """Test the share of incomplete rows, and the columns and their correlations on the complete ones."""
    if not statistic.width:
        return [MissingRateTest.from_present(statistic.weight, values.missing(), context)]
    x, names = feature.build_matrix(values).T.copy(), feature.name_columns(statistic.width)
    absent = np.isnan(x)
    missing_by_column, incomplete = absent.sum(axis=1), np.asarray(absent.any(axis=0))
    # The message names a column if that one is missing in every incomplete row.
    subject = "a column "
    if not feature.columns and absent[:, incomplete].all():
        subject = ""
    elif incomplete.any() and missing_by_column.max() == incomplete.sum():
        subject = f"{quoted(names[missing_by_column.argmax()])} "
    x[:, incomplete] = np.nan
    number_tests = [
        NumberTest(
            moments, numbers, context, subject=f"{quoted(name)} ", columns=(name,) if feature.columns else ()
        )
        for name, moments, numbers in zip(names, statistic.columns, x, strict=True)
    ]
    return [
        MissingRateTest.from_present(statistic.weight, incomplete, context, subject),
        CorrelationTest(statistic, x, names, bool(feature.columns), context),
        *number_tests,
    ]


@build_tests.register
def _build_multinomial_tests(
    feature: Multinomial, statistic: Counts, term: BagTerm, values: Values, context: DriftContext
) -> Sequence[DriftTest]:
    pruned = context.compact and feature.min_count > 1
    if feature.min_count > 1 and not pruned:
        # The rare elements tell how many unseen ones to expect.
        estimation_context = Context(len(context.class_weight), context.case_sensitive)
        term = feature.model_copy(update={"min_count": 1}).estimate(statistic, estimation_context)
    counts, bag = replace(term.counts, present=statistic.present), term.to_bag(values)
    return TokenTest(
        counts, bag, values.missing(), context, term.noun, pruned, not feature.columns
    ).with_missing_rate_test()


@build_tests.register
def _build_text_tests(
    feature: MultinomialText, statistic: Counts, term: TextTerm, values: TextValues, context: DriftContext
) -> Sequence[DriftTest]:
    pruned = context.compact and (feature.min_count > 1 or len(statistic.items) == feature.max_vocabulary)
    noun = term.piece_noun() if feature.ngrams[1] == 1 or feature.tokenizer == "char" else "n-gram"
    return TokenTest(statistic, values.bag, values.missing(), context, noun, pruned).with_missing_rate_test()
