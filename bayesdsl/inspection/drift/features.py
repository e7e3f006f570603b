"""Which drift tests each distribution's statistic can support.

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
from bayesdsl.columns.text import Documents
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.categorical import Counted
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.gaussian import Gaussian, Lognormal, Normal
from bayesdsl.distributions.kernel_density import KernelDensity, Points
from bayesdsl.distributions.lookup import Lookup
from bayesdsl.distributions.multinomial import Multinomial
from bayesdsl.distributions.multivariate import MultivariateGaussian
from bayesdsl.distributions.parents import Conditional, Conditioned
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.statistics.histogram import Histogram, rounded_up
from bayesdsl.distributions.statistics.moments import Comoments, Moments
from bayesdsl.distributions.text import MultinomialText
from bayesdsl.distributions.tokens import Occurrences, Tokens
from bayesdsl.errors import quoted
from bayesdsl.inspection.drift.base import Contrast, Gaps, Survey
from bayesdsl.inspection.drift.levels import level_contrasts
from bayesdsl.inspection.drift.numbers import Magnitudes, Shape
from bayesdsl.inspection.drift.tokens import Bags


@singledispatch
def contrasts_for(
    feature: Feature, statistic: Any, term: Any, values: Any, survey: Survey
) -> Sequence[Contrast]:
    """Return the tests that compare what training saw of a feature with its new `values`."""
    gaps = Gaps.besides(term.observed()[0].count, values.missing(), survey)
    if (moments := statistic.of_numbers()) is None:
        return [gaps]
    # With a label for each row, the statistic shows what number it keeps of each.
    rows = len(survey.weight)
    each = cast("Moments", feature.summarise(values, Rows(np.arange(rows), rows)).of_numbers())
    return [gaps, Magnitudes(moments, np.where(each.weight > 0, each.mean, np.nan), survey)]


@contrasts_for.register
def _for_levels(
    feature: Counted, statistic: Any, term: Lookup, values: Any, survey: Survey
) -> Sequence[Contrast]:
    return level_contrasts(term, values, survey)


@contrasts_for.register
def _for_parents(
    feature: Conditional, statistic: Any, term: Conditioned, values: Several, survey: Survey
) -> Sequence[Contrast]:
    """Test the feature's own column alone, since each parent has its own tests."""
    return level_contrasts(term.lookups[0], values.each[0], survey)


@contrasts_for.register
def _for_bins(
    feature: Binned, statistic: Histogram, term: Lookup, values: Measured, survey: Survey
) -> Sequence[Contrast]:
    """Test the whole histogram, which is far finer than the bins, unless the spec declares the edges."""
    if feature.edges is not None:
        return level_contrasts(term, values, survey)
    _, greatest, row = statistic.occupied()
    kept = row < len(greatest)
    shape = Shape(greatest[row[kept]], statistic.label[kept], statistic.count[kept])
    each = Moments(
        shape.weight, shape.value, np.zeros(kept.sum()), shape.value, shape.value, statistic.written_as
    )
    moments = Moments.total([(each, shape.label)], len(survey.class_weight))
    magnitudes = Magnitudes(moments, rounded_up(values.numbers, statistic.dropped_bits), survey, shape)
    return [Gaps.besides(moments.weight, values.missing(), survey), magnitudes]


@contrasts_for.register
def _for_normal(
    feature: Gaussian | Lognormal, statistic: Moments, term: Normal, values: Measured, survey: Survey
) -> Sequence[Contrast]:
    magnitudes = Magnitudes(statistic, term.encode(values), survey, logarithmic=term.logarithmic)
    return [Gaps.besides(statistic.weight, values.missing(), survey), magnitudes]


@contrasts_for.register
def _for_kernel_density(
    feature: KernelDensity, statistic: Points, term: Any, values: Measured, survey: Survey
) -> Sequence[Contrast]:
    shape = Shape(statistic.pairs.mean, statistic.label, statistic.pairs.weight)
    gaps = Gaps.besides(statistic.labels.weight, values.missing(), survey)
    return [gaps, Magnitudes(statistic.labels, values.numbers, survey, shape)]


@contrasts_for.register
def _for_multivariate(
    feature: MultivariateGaussian, statistic: Comoments, term: Any, values: Values, survey: Survey
) -> Sequence[Contrast]:
    """Test each column, and the gaps of the group as a whole, since training counted only complete rows."""
    x = np.array([part.as_numbers() for part in values.parts()])
    absent = np.isnan(x)
    gaps, incomplete = absent.sum(axis=1), absent.any(axis=0)
    subject = "a column "
    if incomplete.any() and gaps.max() == incomplete.sum():
        subject = f"{quoted(feature.columns[gaps.argmax()])} "
    x[:, incomplete] = np.nan
    magnitudes = [
        Magnitudes(moments, numbers, survey, subject=f"{quoted(name)} ")
        for name, moments, numbers in zip(feature.columns, statistic.columns, x, strict=True)
    ]
    return [Gaps.besides(statistic.weight, incomplete, survey, subject), *magnitudes]


@contrasts_for.register
def _for_multinomial(
    feature: Multinomial, statistic: Counts, term: Occurrences, values: Values, survey: Survey
) -> Sequence[Contrast]:
    pruned = survey.compact and feature.min_count > 1
    if feature.min_count > 1 and not pruned:
        # The rare elements tell how many unseen ones to expect.
        context = Context(len(survey.class_weight), survey.case_sensitive)
        term = feature.model_copy(update={"min_count": 1}).estimate(statistic, context)
    counts, bag = replace(term.counts, present=statistic.present), term.bag_of(values)
    return Bags(counts, bag, values.missing(), survey, term.noun, pruned, not feature.columns).with_gaps()


@contrasts_for.register
def _for_text(
    feature: MultinomialText, statistic: Counts, term: Tokens, values: Documents, survey: Survey
) -> Sequence[Contrast]:
    pruned = survey.compact and (feature.min_count > 1 or len(statistic.items) == feature.max_vocabulary)
    noun = term.piece_noun() if feature.ngrams[1] == 1 or feature.tokenizer == "char" else "n-gram"
    return Bags(statistic, values.bag, values.missing(), survey, noun, pruned).with_gaps()
