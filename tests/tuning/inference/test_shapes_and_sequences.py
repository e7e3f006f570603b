import uuid

import numpy as np
import polars as pl
import pytest

import bayesdsl
from bayesdsl import DataError
from bayesdsl.io.sources import open_table
from bayesdsl.spec.definition import DataSettings
from bayesdsl.tuning.inference import profiles


@pytest.fixture
def random():
    return np.random.default_rng(0)


def options_for(cells):
    table = {
        "x": cells,
        "other": [0.5, 1.5, 2.5, 3.5] * (len(cells) // 4),
        "y": [0, 1, 1, 0] * (len(cells) // 4),
    }
    return (
        bayesdsl.infer_spec(table | {"y": np.random.default_rng(1).permutation(table["y"])}, "y")
        .to_dict()["features"]
        .get("x")
    )


def held_out_accuracy(table, rows):
    spec = bayesdsl.parse_spec(bayesdsl.infer_spec(table[:rows], "y").to_yaml())
    return (bayesdsl.compile(spec).fit(table[:rows]).predict(table[rows:]) == table["y"][rows:]).mean()


def strings(letters):
    return ["".join(row) for row in letters]


@pytest.mark.parametrize(
    ("others", "edges"), [([1.5, 20, 300, 4000], [0, 20]), ([-8, -2.5, 3, 90], [-8, -2.5, 0, 3])]
)
def test_zero_has_its_own_bin_in_a_small_table(others, edges):
    assert options_for([0.0] * 8 + others) == {"distribution": "binned", "edges": edges}


def test_mostly_zero_numbers_score_better_than_as_a_gaussian(random):
    y = random.integers(0, 2, 80)
    table = {"x": random.lognormal(3, 1.5, 80) * (random.random(80) < np.where(y, 0.6, 0.1)), "y": y}
    chosen, gaussian = (
        bayesdsl.evaluate(spec, table, folds=5)
        for spec in (bayesdsl.infer_spec(table, "y"), {"target": "y", "features": {"x": "gaussian"}})
    )
    assert chosen.log_loss < min(0.6, gaussian.log_loss)


def test_emoji_are_counted_where_they_occur(random):
    y = random.integers(0, 2, 300)
    words = [" ".join(row) for row in random.choice(["so", "that", "was", "my", "day"], (300, 4))]
    table = pl.DataFrame({"x": [text + "😡😀"[own] for text, own in zip(words, y, strict=True)], "y": y})
    assert held_out_accuracy(table, 200) == 1
    assert options_for([f"{text} ©" for text in words]) == {"distribution": "multinomial-text"}
    assert options_for(strings(random.choice(list("😀😡🎉👍🔥"), (40, 4))))["emoji"]


@pytest.mark.parametrize("aligned", [True, False])
def test_a_motif_is_found_at_one_position_or_anywhere(random, aligned):
    y, letters = random.integers(0, 2, 800), random.choice(list("ACGT"), (800, 30))
    for row in np.flatnonzero(y):
        start, motif = (11, "GTA") if aligned else (random.integers(0, 23), "TATAATGC")
        letters[row, start : start + len(motif)] = list(motif)
    table = pl.DataFrame({"x": strings(letters), "y": y})
    assert ({"x_12", "x_13", "x_14"} <= set(bayesdsl.infer_spec(table, "y").features)) == aligned
    assert held_out_accuracy(table, 500) > 0.93


@pytest.mark.parametrize("alphabet", ["ACGT", "acgu", "ACDEFGHIKLMNPQRSTVWY", "xo-", "01"])
def test_sequences_are_kept(random, alphabet):
    assert options_for(strings(random.choice(list(alphabet), (100, 20))))["tokenizer"] == "char"


def test_ids_of_one_length_are_still_left_out(random):
    for ids in (
        [random.bytes(8).hex() for _ in range(100)],
        [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(100)],
        strings(random.choice(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), (100, 8))),
        [f"{n:08}" for n in range(100)],
        [f"AA-{n:04o}" for n in range(100)],
    ):
        assert options_for(ids) is None


def test_a_table_with_too_many_columns_is_refused(monkeypatch):
    monkeypatch.setattr("bayesdsl.limits.FEATURES", 3)
    with pytest.raises(DataError, match="4 columns beside the target, over the limit of 3"):
        bayesdsl.infer_spec({name: [1, 2] for name in "abcdy"}, "y")


def test_the_sample_of_long_cells_is_bounded(monkeypatch):
    monkeypatch.setattr(profiles, "_MAX_BYTES", 400_000)
    table = pl.DataFrame(
        {"x": [f"{'some words ' * 500}{n}" for n in range(2000)], "y": [0, 1, 1, 1, 0] * 400}
    )
    sample = profiles.profile_table(open_table(table, DataSettings()), "y").sample
    assert sample.columns["x"].str.len_bytes().sum() <= 400_000
    assert bayesdsl.infer_spec(table, "y").features["x"].distribution == "multinomial-text"


def test_numbers_too_large_to_hold_are_left_out():
    assert options_for(["9" * 400 + str(n) for n in range(8)]) is None
