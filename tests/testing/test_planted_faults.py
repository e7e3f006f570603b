"""The laws can fail: each fault here is planted in the engine's own source, and a law must find it."""

import inspect
import re
import textwrap

import pytest

from bayesdsl import modelfile, testing
from bayesdsl.engine import training
from bayesdsl.families import counted
from bayesdsl.families.gaussian import Gaussian
from bayesdsl.families.poisson import Poisson
from bayesdsl.inputs import tokens
from bayesdsl.insight import explanation
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.moments import Moments
from bayesdsl.terms import kernel
from bayesdsl.terms.plan import Plan

EXACT = testing.log_space_matches_linear_space
TEXT = "multinomial-text"

# name: (function, its source, the faulty source, a feature that meets the fault, the law that sees it)
FAULTS = {
    "the prior added twice": (Plan.kernel.func, "self.log_prior", "2 * self.log_prior", "categorical", EXACT),
    "a wrong smoothing denominator": (
        counted.smoothed_lookup,
        "smoothing * len(scored)",
        "smoothing",
        "categorical",
        testing.likelihoods_are_normalised,
    ),
    "false ignored by bernoulli": (
        counted.smoothed_lookup,
        "    return Lookup",
        "    table[0] = 0\n    return Lookup",
        "bernoulli",
        EXACT,
    ),
    "n - 1 variance": (
        Gaussian.estimate,
        "statistic.m2, statistic.weight",
        "statistic.m2, np.maximum(statistic.weight - 1, 1)",
        "gaussian",
        EXACT,
    ),
    "variance smoothing in absolute units": (
        Gaussian.estimate,
        "self.smoothing * spread",
        "1e-3",
        "gaussian",
        testing.units_do_not_matter,
    ),
    "a null scored as a level": (
        counted.smoothed_lookup,
        'feature.missing == "level"',
        "True",
        "categorical",
        testing.missing_equals_left_out,
    ),
    "a merge that drops words": (
        Counts.total,
        "return total.only(total.by_item(total.count) > 0)",
        "return total.only(total.items.is_in(parts[0][0].items.to_list()).to_numpy())",
        TEXT,
        testing.merged_shards_equal_one_fit,
    ),
    "a merge that forgets the gap between means": (
        Moments.total,
        "m2 + each * (distance - offset[label]) ** 2",
        "m2",
        "gaussian",
        testing.merged_shards_equal_one_fit,
    ),
    "row weights ignored": (
        training.summary_of,
        "len(rows.spellings), rows.weight)",
        "len(rows.spellings))",
        "categorical",
        testing.weights_equal_copies,
    ),
    "exponentials without a shift": (
        kernel._normalise,
        "joint -= joint.max(axis=0)",
        "pass",
        TEXT,
        testing.wide_tables_do_not_underflow,
    ),
    "posteriors left unnormalised": (
        kernel._normalise,
        "joint, joint.sum(axis=0), out",
        "joint, 1, out",
        "bernoulli",
        testing.posteriors_are_normalised,
    ),
    "a tie given to the last class": (
        kernel.decide,
        "posterior.argmax(axis=0)",
        "len(posterior) - 1 - posterior[::-1].argmax(axis=0)",
        "bernoulli",
        testing.predict_is_the_best_class,
    ),
    "n-grams across documents": (
        tokens._ngrams,
        "np.diff(words.document, append=-1) != 0",
        "starts == len(starts) - 1",
        {"distribution": TEXT, "ngrams": [1, 2]},
        testing.batches_do_not_matter,
    ),
    "moments rounded on saving": (
        modelfile._stored,
        "values, 0.0).tolist()",
        "values, 0.0).round(1).tolist()",
        "gaussian",
        testing.saving_changes_nothing,
    ),
    "a rate smoothed toward zero": (Poisson.estimate, "smoothing * mean", "0", "poisson", EXACT),
    "an explanation without its prior": (
        explanation.explanation,
        "plan.log_prior",
        "0 * plan.prior",
        "categorical",
        testing.contributions_add_up,
    ),
}


def plant(monkeypatch, function, sound, faulty):
    function = inspect.unwrap(getattr(function, "__func__", function))
    source = re.sub(r"(?m)^@.*\n", "", textwrap.dedent(inspect.getsource(function)))
    assert source.count(sound) == 1, "the engine has changed; plant this fault again"
    scope = {}
    exec("from __future__ import annotations\n" + source.replace(sound, faulty), function.__globals__, scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)


@pytest.mark.parametrize(("function", "sound", "faulty", "feature", "law"), FAULTS.values(), ids=FAULTS)
def test_a_law_finds_the_fault_with_a_small_counterexample(
    monkeypatch, function, sound, faulty, feature, law
):
    plant(monkeypatch, function, sound, faulty)
    with pytest.raises(AssertionError, match=law.__name__) as caught:
        testing.verify(law, {"target": "y", "features": {"x": feature}}, examples=200)
    message = str(caught.value)
    assert not re.search(r"\w+Error: ", message), "the fault should be a wrong answer, not a crash"
    assert len(message.partition("training rows:")[2].splitlines()) <= 12
