"""The laws can fail. Each fault here is a faulty distribution or term, and a law must find it."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support import assert_law

from bayesdsl import testing
from bayesdsl.distributions import registry
from bayesdsl.distributions.categorical import Bernoulli, Categorical
from bayesdsl.distributions.expression_tree import TermExpression
from bayesdsl.distributions.gaussian import Gaussian
from bayesdsl.distributions.lookup import LookupTerm
from bayesdsl.distributions.poisson import Poisson
from bayesdsl.distributions.scorers import UnfusedScorer
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.statistics.moments import Moments
from bayesdsl.distributions.text import MultinomialText
from bayesdsl.distributions.tokens import TextTerm
from bayesdsl.model import plan

EXACT = testing.log_space_matches_linear_space


def recast(value, shape):
    """The same fields in a faulty subclass."""
    return shape(*(getattr(value, name) for name in value.__match_args__))


class PriorAddedTwice(Categorical):
    def estimate(self, statistic, context):
        term = super().estimate(statistic, context)
        return replace(term, table=term.table + np.log1p(term.counts.sum(axis=0)))


class WrongDenominator(Categorical):
    def build_lookup(self, levels, counts, encoder):
        term = super().build_lookup(levels, counts, encoder)
        term.table[:-2] = np.log((counts[:-1] + 1) / (counts[:-1].sum(axis=0) + 1))
        return term


class FalseIgnored(Bernoulli):
    def estimate(self, statistic, context):
        term = super().estimate(statistic, context)
        term.table[0] = 0
        return term


class SampleVariance(Gaussian):
    def estimate(self, statistic, context):
        m2 = statistic.m2 * statistic.weight / np.maximum(statistic.weight - 1, 1)
        return super().estimate(replace(statistic, m2=m2), context)


class AbsoluteSmoothing(Gaussian):
    def estimate(self, statistic, context):
        term = super().estimate(statistic, context)
        return replace(term, variance=term.variance + 1e-3)


class NullAsLevel(Categorical):
    def estimate(self, statistic, context):
        return Categorical(missing="level").estimate(statistic, context)


class FirstWordsOnly(Counts):
    @classmethod
    def total(cls, parts, groups):
        total = Counts.total(parts, groups)
        return recast(total.select_items(total.items.is_in(parts[0][0].items.to_list()).to_numpy()), cls)


class MergeDropsWords(MultinomialText):
    statistic = FirstWordsOnly

    def summarise(self, values, rows):
        return recast(super().summarise(values, rows), FirstWordsOnly)


class NoGapBetweenMeans(Moments):
    @classmethod
    def total(cls, parts, groups):
        m2 = sum(np.bincount(codes, part.m2, groups) for part, codes in parts)
        return replace(super().total(parts, groups), m2=m2)


class MergeForgetsTheGap(Gaussian):
    statistic = NoGapBetweenMeans

    def summarise(self, values, rows):
        return NoGapBetweenMeans.of(values, rows)


class ForgetsKeepTheMean(Moments):
    total = classmethod(Moments.total.__func__)

    def subtract(self, other, remaining):
        return replace(super().subtract(other, remaining), mean=self.mean)

    def scale(self, factor):
        return replace(super().scale(factor), m2=self.m2, residuals=None)


class ChangesByHalves(Gaussian):
    statistic = ForgetsKeepTheMean

    def summarise(self, values, rows):
        return ForgetsKeepTheMean.of(values, rows)


class Rounded(Moments):
    def stored(self, shelf):
        return super().stored(shelf) | {"mean": self.mean.round(1).tolist()}


class SavingRounds(Gaussian):
    statistic = Rounded

    def summarise(self, values, rows):
        return Rounded.of(values, rows)


class RowWeightsIgnored(Categorical):
    def summarise(self, values, rows):
        return super().summarise(values, replace(rows, weight=None))


class LaterRowsCountMore(Categorical):
    def summarise(self, values, rows):
        return super().summarise(values, replace(rows, weight=np.arange(1.0, len(rows.label) + 1)))


class RateSmoothedTowardZero(Poisson):
    def estimate(self, statistic, context):
        rate = statistic.weight * statistic.mean / (statistic.weight + 1)
        return replace(super().estimate(statistic, context), rate=rate)


@dataclass(frozen=True)
class Multiplied(LookupTerm):
    """Raises its probabilities to a high power in linear space, where they underflow."""

    @classmethod
    def build_scorer(cls, members, classes):
        with np.errstate(divide="ignore"):
            table = np.log(np.prod([np.exp(m.weight * m.term.table) for m in members], axis=0))
        return UnfusedScorer(
            [replace(members[0], term=replace(members[0].term, table=table), weight=1)], classes
        )


@dataclass(frozen=True)
class NeighboursRow(LookupTerm):
    def encode(self, values):
        return np.roll(super().encode(values), 1)


@dataclass(frozen=True)
class RecordsGetTheFirstRow(LookupTerm):
    def expression(self, inputs):
        scores, evidence = super().expression(inputs)
        return TermExpression(replace(scores, table=self.table[[0] * len(self.table)]), evidence)


@dataclass(frozen=True)
class WordsCountOnce(TextTerm):
    def pieces(self, values):
        pieces = super().pieces(values)
        return replace(pieces, amount=np.ones(len(pieces.amount)))


def with_term(family, shape):
    class Faulty(family):
        def estimate(self, statistic, context):
            return recast(super().estimate(statistic, context), shape)

    return Faulty


FAULTS = {
    "the prior added twice": (PriorAddedTwice, EXACT),
    "a wrong smoothing denominator": (WrongDenominator, testing.likelihoods_are_normalised),
    "false ignored by bernoulli": (FalseIgnored, EXACT),
    "n - 1 variance": (SampleVariance, EXACT),
    "variance smoothing in absolute units": (AbsoluteSmoothing, testing.units_do_not_matter),
    "a null scored as a level": (NullAsLevel, testing.missing_equals_left_out),
    "a merge that drops words": (MergeDropsWords, testing.merged_shards_equal_one_fit),
    "a merge that forgets the gap between means": (MergeForgetsTheGap, testing.merged_shards_equal_one_fit),
    "a mean that is not forgotten": (ChangesByHalves, testing.forgetting_equals_leaving_out),
    "a spread that does not decay": (ChangesByHalves, testing.decay_equals_row_weights),
    "moments rounded on saving": (SavingRounds, testing.saving_changes_nothing),
    "row weights ignored": (RowWeightsIgnored, testing.weights_equal_copies),
    "later rows count more": (LaterRowsCountMore, testing.row_order_does_not_matter),
    "a rate smoothed toward zero": (RateSmoothedTowardZero, EXACT),
    "a product in linear space": (with_term(Categorical, Multiplied), testing.wide_tables_do_not_underflow),
    "a value from the next row": (with_term(Categorical, NeighboursRow), testing.batches_do_not_matter),
    "a record in the wrong row": (
        with_term(Categorical, RecordsGetTheFirstRow),
        testing.records_match_batches,
    ),
    "repeated words explained once": (
        with_term(MultinomialText, WordsCountOnce),
        testing.contributions_add_up,
    ),
}


def assert_found(law, distribution):
    with pytest.raises(AssertionError, match=law.__name__) as caught:
        # Drawing the examples takes longest, and most faults show in a few.
        for examples in (20, 200):
            assert_law(law, {"target": "y", "features": {"x": distribution}}, examples=examples)
    message = str(caught.value)
    assert not re.search(r"\w+Error: ", message), "the fault should be a wrong answer, not a crash"
    assert len(message.partition("training rows:")[2].splitlines()) <= 12


@pytest.mark.slow
@pytest.mark.parametrize(("family", "law"), FAULTS.values(), ids=FAULTS)
def test_a_law_finds_a_faulty_distribution_with_a_small_counterexample(monkeypatch, family, law):
    # It takes the place of the built-in distribution, and so is held to that one's reference formula.
    name = family.model_fields["distribution"].default
    monkeypatch.setitem(registry._known, name, family)
    assert_found(law, name)


# No distribution can reach the last two steps, so these faults take their place.
def test_a_law_finds_posteriors_left_unnormalised(monkeypatch):
    monkeypatch.setattr(plan, "_normalise", lambda joint, out, logarithmic: np.exp(joint, out=out))
    assert_found(testing.posteriors_are_normalised, "bernoulli")


@pytest.mark.slow
def test_a_law_finds_a_tie_given_to_the_last_class(monkeypatch):
    monkeypatch.setattr("bayesdsl.model.plan.decide", lambda p, costs: len(p) - 1 - p[::-1].argmax(axis=0))
    assert_found(testing.predict_is_the_best_class, "bernoulli")


def test_a_law_finds_a_new_spec_that_is_not_used(monkeypatch):
    monkeypatch.setattr("bayesdsl.api.change_spec", lambda fitted, spec: fitted)
    assert_found(testing.new_spec_equals_new_fit, "bernoulli")
