import datetime
import math
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from support import fitted

import bayesdsl


def one(distribution, **options):
    return {"x": {"distribution": distribution, **options}}


def bins(model):
    return model.parameters("x")["level"].unique(maintain_order=True).to_list()


def test_a_class_variance_has_a_floor_and_an_empty_class_is_pooled():
    learned = fitted(one("gaussian", smoothing=0), {"x": [1, 3, 5, None], "y": list("ABBC")}).parameters("x")
    assert learned["mean"].to_list() == [1, 4, 3]
    assert learned["variance"].to_list() == approx([8 / 3 * 1e-12, 1, 8 / 3], rel=1e-12, abs=0)


def test_timestamps_keep_their_variance_over_many_batches():
    offsets = np.random.default_rng(0).integers(0, 10, 300_000)
    learned = fitted(
        one("gaussian", smoothing=0), {"x": 1.7e9 + offsets, "y": [0] * len(offsets)}
    ).parameters("x")
    assert learned["variance"][0] == approx(offsets.var(), rel=1e-9)


def test_dates_datetimes_and_their_text_agree():
    days = [datetime.date(2024, 1, day) for day in (1, 4, 20, 28)]
    frame = pl.DataFrame({"x": days, "y": list("AABB")})
    model = fitted(one("gaussian"), frame)
    for dtype in (pl.Datetime("ms"), pl.Datetime("ns", "Asia/Seoul"), pl.String):
        assert model.predict_joint_log_proba(frame.cast({"x": dtype})).equals(
            model.predict_joint_log_proba(frame)
        )


@pytest.mark.parametrize("scale", [1e-130, 1, 1e90])
def test_any_number_within_the_limit_gives_a_posterior(scale):
    model = fitted(one("gaussian"), {"x": [0.0, scale, 5 * scale, 9 * scale], "y": list("AABB")})
    assert model.predict_proba({"x": [1e100, -1e100]}).rows() == [(0, 1), (0, 1)]


def test_poisson_matches_its_formula():
    model = fitted(one("poisson"), {"x": [0, 2, 7, 3], "y": list("AABB")})
    assert model.parameters("x")["rate"].to_list() == approx([5 / 3, 13 / 3])
    assert model.predict_joint_log_proba({"x": [4]}).row(0) == approx(
        stats.poisson.logpmf(4, [5 / 3, 13 / 3]) + math.log(0.5)
    )


def test_lognormal_is_a_gaussian_on_the_logarithm():
    x, y = np.array([1, 5, 40, 900.0]), list("AABB")
    ours = fitted(one("lognormal"), {"x": x, "y": y}).predict_joint_log_proba({"x": x})
    assert ours.equals(
        fitted(one("gaussian"), {"x": np.log(x), "y": y}).predict_joint_log_proba({"x": np.log(x)})
    )


@pytest.mark.parametrize(
    ("distribution", "value"), [("lognormal", 0), ("poisson", -1), ("poisson", 0.5), ("gaussian", 2e100)]
)
def test_a_number_outside_the_domain_is_refused(distribution, value):
    with pytest.raises(bayesdsl.DataError, match=r"column 'x' has .* in row 1"):
        fitted(one(distribution), {"x": [1.0, float(value)], "y": [0, 1]})


def test_declared_bins_are_closed_on_the_right_and_count_exactly():
    x = np.concatenate([np.random.default_rng(0).random(20_000), [0.1, np.nextafter(0.1, 1)]])
    model = fitted(one("binned", edges=[0.1, 0.7]), {"x": x, "y": [0] * len(x)})
    assert bins(model) == ["≤ 0.1", "(0.1, 0.7]", "> 0.7"]
    assert model.parameters("x")["count"].to_list() == [
        (x <= 0.1).sum(),
        ((x > 0.1) & (x <= 0.7)).sum(),
        (x > 0.7).sum(),
    ]


def test_supervised_cuts_follow_the_classes_and_ignore_noise():
    x = np.arange(300.0)
    assert bins(fitted(one("binned"), {"x": x, "y": (x >= 100) & (x < 200)})) == [
        "≤ 99.5",
        "(99.5, 199.5]",
        "> 199.5",
    ]
    noise = {"x": x, "y": np.random.default_rng(0).integers(0, 2, 300)}
    assert bins(fitted(one("binned"), noise)) == ["any value"]
    assert len(bins(fitted(one("binned", penalty=0), noise))) > 10


def test_quantile_bins_hold_equal_weight():
    model = fitted(one("binned", bins=4), {"x": np.arange(100.0) ** 3, "y": [0] * 100})
    assert model.parameters("x")["count"].to_list() == [25] * 4


def test_a_coarsened_histogram_is_small_and_the_same_in_any_order_or_sharding(tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 300_000)
    frame = pl.DataFrame({"x": random.normal(y), "y": y})
    whole, ordered = fitted(one("binned"), frame), frame.sort("x")
    parts = [
        fitted(one("binned"), ordered[start:stop]) for start, stop in ((0, 50), (50, 9000), (9000, None))
    ]
    assert parts[2].merge(parts[0], parts[1]).parameters("x").equals(whole.parameters("x"))
    assert whole.predict(frame).eq(y).mean() == approx(stats.norm.cdf(0.5), abs=0.005)
    whole.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 100_000


@pytest.mark.parametrize(
    "cells", [[False, True], [0, 1], [0.0, 1.0], ["No", "YES"], ["n", " y"], ["F", "t"], ["0", "1.0"]]
)
def test_flags_have_many_spellings(cells):
    learned = fitted(one("bernoulli", smoothing=0), {"x": [*cells, cells[1]], "y": [0] * 3}).parameters("x")
    assert learned["probability"].to_list() == approx([1 / 3, 2 / 3])


def test_a_threshold_is_true_strictly_above():
    assert fitted(one("bernoulli", threshold=2), {"x": [1, 2, 3], "y": [0] * 3}).parameters("x")[
        "count"
    ].to_list() == [2, 1]


def test_other_flag_values_are_refused_with_the_option_to_set():
    with pytest.raises(bayesdsl.DataError, match=r"values: \['female', 'male'\]"):
        fitted(one("bernoulli"), {"x": ["male", "female"], "y": [0, 1]})


def test_declared_levels_share_the_smoothing_and_others_are_unseen():
    with pytest.warns(bayesdsl.BayesDSLWarning, match="1 value outside 'levels': 'z'"):
        model = fitted(one("categorical", levels=["a", "b", "c"]), {"x": ["a", "z"], "y": [0, 0]})
    assert model.parameters("x")["probability"].to_list() == approx([2 / 4, 1 / 4, 1 / 4])
    with pytest.raises(bayesdsl.DataError, match="not in 'levels'"):
        fitted(one("categorical", levels=["a"], unseen="error"), {"x": ["a", "z"], "y": [0, 0]})


def test_missing_and_unseen_values_can_be_levels_or_errors():
    train = {"x": ["a", None, " "], "y": list("ABB")}
    assert fitted(one("categorical", missing="level", smoothing=0), train).predict_proba({"x": [None]}).row(
        0
    ) == (0, 1)
    with pytest.raises(bayesdsl.DataError, match=r"no value in row 1.*2 such values"):
        fitted(one("categorical", missing="error"), train)
    with pytest.raises(bayesdsl.DataError, match=r"'new' in row 0.*unseen level"):
        fitted(one("categorical", unseen="error"), train).predict({"x": ["new"]})


@pytest.mark.parametrize(
    ("options", "text", "tokens"),
    [
        ({}, "I can't_ 42!", ["42", "can", "i", "t_"]),
        ({"tokenizer": "whitespace"}, "x^ BZh91AY", ["bzh91ay", "x^"]),
        ({}, "हिन्दी भाषा E\u0301", ["é", "भाषा", "हिन्दी"]),
        ({"tokenizer": "whitespace"}, "a,b\u00a0c!\x0bd", ["a,b", "c!", "d"]),
        ({"tokenizer": "char", "ngrams": [2, 2]}, " 좋은\n 영화", [" 영", "영화", "은 ", "좋은"]),
    ],
)
def test_tokens(options, text, tokens):
    assert (
        fitted(one("multinomial-text", **options), {"x": [text], "y": [0]}).parameters("x")["token"].to_list()
        == tokens
    )


@pytest.mark.parametrize(("tokenizer", "pattern"), [("word", r"\w+"), ("whitespace", r"\S+")])
def test_each_tokenizer_splits_at_the_characters_that_its_pattern_does(tokenizer, pattern):
    texts = [f"a{chr(n)}B {chr(n)}" for n in range(128)]
    model = fitted(one("multinomial-text", tokenizer=tokenizer), {"x": [*texts, "", None], "y": [0] * 130})
    expected = Counter(re.findall(pattern, " ".join(texts).lower(), re.ASCII))
    assert dict(model.parameters("x").select("token", "count").iter_rows()) == expected


def test_unknown_words_dilute_a_normalised_document():
    model = fitted(one("multinomial-text", normalize="l1"), {"x": ["u", "v"], "y": list("AB")})
    pure, diluted = (a - b for a, b in model.predict_joint_log_proba({"x": ["u", "u new"]}).rows())
    assert diluted == approx(pure / 2)
