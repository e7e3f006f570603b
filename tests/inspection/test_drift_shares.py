import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import data_file, fitted

from bayesdsl import limits

WORDS = np.array([f"w{index}" for index in range(4000)])
TEXT = {"text": "multinomial-text"}


def texts(shares, rows, seed):
    """Texts of mostly rare words, whose classes differ only a little in each."""
    zipf = 1 / np.arange(5, 5 + len(WORDS))
    chances = zipf * np.random.default_rng(0).lognormal(0, 0.7, (len(shares), len(WORDS)))
    random, counts = np.random.default_rng(seed), np.round(np.array(shares) * rows).astype(int)
    drawn = [
        random.choice(WORDS, (count, 12), p=p / p.sum()) for count, p in zip(counts, chances, strict=True)
    ]
    return pl.DataFrame(
        {"text": map(" ".join, np.concatenate(drawn)), "y": np.repeat(range(len(shares)), counts)}
    )


def numbers(share, rows, seed, gap=1.0, width=4):
    """Columns that share much of their noise, and so are far from independent."""
    random, y = np.random.default_rng(seed), np.arange(rows) < share * rows
    common = random.normal(gap * y, 0.7)
    return pl.DataFrame({f"x{index}": random.normal(common, 0.7) for index in range(width)} | {"y": y})


def gaussians(table, **settings):
    return fitted(dict.fromkeys(table.drop("y").columns, "gaussian"), table, **settings)


def last_class(model, new):
    return model.drift(new).class_shares["estimated", "low", "high"].row(-1)


@pytest.mark.parametrize("new", [(0.2, 0.8), (0.1, 0.2, 0.7)])
def test_shares_from_rare_words_do_not_lean_toward_training(new):
    trained = [*[0.8 / (len(new) - 1)] * (len(new) - 1), 0.2]
    estimates = [
        last_class(fitted(TEXT, texts(trained, 1500, seed)), texts(new, 1000, seed + 50))[0]
        for seed in range(8)
    ]
    assert np.mean(estimates) == approx(new[-1], abs=0.035)


def test_shares_from_many_weak_columns_do_not_lean_toward_training():
    def weak(share, seed):
        y = np.arange(1000) < share * 1000
        return pl.DataFrame(np.random.default_rng(seed).normal(0.2 * y, size=(40, 1000)).T).with_columns(y=y)

    estimates = [last_class(gaussians(weak(0.15, seed)), weak(0.8, seed + 50))[0] for seed in range(8)]
    assert np.mean(estimates) == approx(0.8, abs=0.04)


def test_the_interval_holds_the_true_share_though_the_columns_are_not_independent():
    found = [
        last_class(gaussians(numbers(0.3, 600, seed)), numbers(0.7, 400, seed + 50)) for seed in range(40)
    ]
    estimated, low, high = np.array(found, float).T
    assert np.mean((low <= 0.7) & (high >= 0.7)) >= 0.9
    assert np.nanmean(high - low) < 6 * np.nanstd(estimated)


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_the_scale_of_sample_weights_changes_nothing(scale):
    train, new = texts((0.7, 0.3), 3000, 1), texts((0.2, 0.8), 1000, 2)
    weight = np.random.default_rng(0).uniform(0.5, 1.5, len(train))
    plain, scaled = (
        fitted(TEXT, train.with_columns(w=weight * factor), sample_weight="w").drift(new)
        for factor in (1, scale)
    )
    assert scaled.features["size"][0] == approx(plain.features["size"][0], rel=0.02)
    assert scaled.class_shares.row(1) == approx(plain.class_shares.row(1))
    assert scaled.class_shares["estimated"][1] == approx(0.8, abs=0.07)


@pytest.mark.parametrize("share", [0.49, 0.8, 1.0])
def test_the_share_of_spam_is_estimated_within_seven_points(share):
    options = {"separator": "\t", "quote_char": None, "has_header": False, "new_columns": ["y", "text"]}
    table = pl.read_csv(data_file("sms_spam/SMSSpamCollection"), **options)
    held_out = np.random.RandomState(0).rand(len(table)) < 1 / 3
    spam, ham = (table.filter(held_out).filter(y=label) for label in ("spam", "ham"))
    new = pl.concat([spam, ham[: round(len(spam) * (1 - share) / share)]])
    estimated, low, high = last_class(fitted(TEXT, table.filter(~held_out)), new)
    assert estimated == approx(share, abs=0.07) and low <= share <= high


def test_there_is_no_estimate_if_many_features_moved_for_another_reason():
    new = numbers(0.45, 1000, 1).with_columns(pl.col("x0") - 1, pl.col("x1") * 2, pl.col("x2") + 2)
    result = gaussians(numbers(0.3, 2000, 0)).drift(new)
    assert result.class_shares["estimated", "low", "high"].rows() == [(None, None, None)] * 2
    assert "not estimated, since new shares alone do not explain how 'x0'" in result.class_shares_note
    assert not result.explained and "do not explain how" in result.html
    assert "do not explain how" in result._repr_html_()


def test_one_faulty_feature_of_many_is_left_out_though_it_mimics_new_shares():
    new = numbers(0.3, 1000, 1, width=6).with_columns(pl.col("x3") + 0.5)
    result = gaussians(numbers(0.3, 2000, 0, width=6)).drift(new)
    assert result.class_shares_note.endswith("The estimate does not use 'x3'.")
    assert result.class_shares["estimated"][1] == approx(0.3, abs=0.05)


def test_there_is_no_estimate_from_features_that_say_little():
    result = gaussians(numbers(0.3, 500, 0, gap=0.1)).drift(numbers(0.8, 500, 1, gap=0.1))
    assert result.class_shares["estimated"].is_null().all()
    assert "do not fix them to within 25 points" in result.class_shares_note


def test_there_is_no_estimate_from_absurd_values_or_without_features():
    train = numbers(0.3, 500, 0, width=1)
    for shift in (-1e12, 1e12):
        result = gaussians(train).drift(train.with_columns(pl.col("x0") + shift))
        assert "do not explain how 'x0' moved" in result.class_shares_note
    unweighted = fitted({"x0": {"distribution": "gaussian", "weight": 0}}, train)
    assert "no feature has a weight" in unweighted.drift(train).class_shares_note


def test_there_is_no_estimate_from_one_mean_that_moved():
    result = gaussians(numbers(0.3, 2000, 0, width=1)).drift(numbers(0.7, 1000, 1, width=1))
    assert result.class_shares["estimated"].is_null().all() and not result.explained
    assert "nothing tells new shares from another cause of the change in 'x0'" in result.class_shares_note


def test_there_is_no_estimate_of_too_many_classes(monkeypatch):
    monkeypatch.setattr(limits, "ESTIMATED_CLASSES", 1)
    assert (
        "there are over 1 classes" in gaussians(table := numbers(0.3, 100, 0)).drift(table).class_shares_note
    )


def test_a_class_that_training_hardly_saw_has_no_estimate_and_spoils_no_other():
    train = numbers(0.3, 2000, 0).with_columns(
        y=pl.when(pl.int_range(2000) < 2).then(2).otherwise(pl.col("y").cast(int))
    )
    result = gaussians(train).drift(numbers(0.7, 1000, 1))
    assert result.class_shares["estimated"].to_list() == [approx(0.3, abs=0.07), approx(0.7, abs=0.07), None]
    assert "'1' from 30% to about" in result.summary


def test_a_column_that_is_expected_to_move_is_not_read_as_new_shares():
    train, new = (
        numbers(0.3, 2000, 0, width=2),
        numbers(0.3, 1000, 1, width=2).with_columns(pl.col("x0") + 0.1),
    )
    model = gaussians(train, columns={"x0": {"expected_drift": 3}})
    assert last_class(model, new) == approx(last_class(gaussians(train.drop("x0")), new))
    alone = gaussians(train.drop("x1"), columns={"x0": {"expected_drift": 3}})
    assert "expects every feature to drift" in alone.drift(new).class_shares_note


def test_the_command_gives_the_interval_or_the_reason(cli):
    gaussians(numbers(0.3, 1000, 0)).save("m.bayes")
    numbers(0.8, 500, 1).write_csv("shifted.csv")
    numbers(0.8, 500, 1).with_columns(pl.col("x0", "x1") * 3).write_csv("broken.csv")
    share = json.loads(cli("drift", "m.bayes", "shifted.csv", "--json", code=3).stdout)["class_shares"][1]
    assert (
        f"{share['low']:.1%} to {share['high']:.1%}" in cli("drift", "m.bayes", "shifted.csv", code=3).stdout
    )
    assert "Class shares are not estimated" in cli("drift", "m.bayes", "broken.csv", code=3).stdout


def test_words_give_no_estimate_if_a_few_rows_held_much_of_the_weight():
    train = texts((0.7, 0.3), 3000, 1)
    model = fitted(TEXT, train.with_columns(w=np.resize([10] + [1] * 9, len(train))), sample_weight="w")
    assert last_class(model, texts((0.2, 0.8), 1000, 2)) == (None, None, None)
