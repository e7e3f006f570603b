import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import fitted, read_model_text

import bayesdsl
from bayesdsl.distributions.statistics.counts import hash_keys

# These tables have gaps and levels of their own on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*(complete rows|unseen in training)")

FEATURES = {
    "x": "gaussian",
    "amount": "lognormal",
    "calls": "poisson",
    "plan": "categorical",
    "flag": "bernoulli",
    "bins": {"distribution": "binned", "column": "x", "bins": 4},
    "kernels": {"distribution": "kernel-density", "column": "x"},
    "joint": {"distribution": "multivariate-gaussian", "columns": ["x", "amount"]},
    "given": {"distribution": "categorical", "column": "plan", "parents": ["flag"]},
    "tags": {"distribution": "multinomial", "column": "note", "separator": " "},
    "note": {"distribution": "multinomial-text", "normalize": "l2"},
}


def make_rows(size, seed):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, size)
    return pl.DataFrame(
        {
            "x": pl.Series(random.normal(y, 1)).scatter(np.arange(3, size, 7), None),
            "amount": random.lognormal(y / 2),
            "calls": random.poisson(1 + y),
            "plan": random.choice(["free", "paid", f"offer{seed}"], size),
            "flag": random.random(size) < 0.3 + 0.3 * y,
            "note": [" ".join(random.choice(["good", "bad", "so", f"word{seed}"], 3)) for _ in y],
            "w": random.choice([0.1, 0.3, 1.7], size),
            "y": np.array(["no", "yes"])[y],
        }
    )


FIRST, SECOND, THIRD, QUERY = (make_rows(30, seed) for seed in range(4))


def assert_same(model, expected, query=QUERY, tolerance=1e-11):
    assert_frame_equal(
        model.predict_proba(query), expected.predict_proba(query), rel_tol=0, abs_tol=tolerance
    )


# Forgetting


@pytest.mark.parametrize("weights", [{}, {"sample_weight": "w"}])
def test_every_distribution_forgets_part_of_a_fit(weights):
    left = fitted(FEATURES, pl.concat([FIRST, SECOND]), **weights).forget(SECOND)
    expected = fitted(FEATURES, FIRST, **weights)
    assert_same(left, expected)
    for name in FEATURES:
        assert_frame_equal(left.parameters(name), expected.parameters(name), check_row_order=False)


def test_a_label_is_corrected_by_forgetting_and_updating():
    wrong = FIRST[:1].with_columns(y=pl.lit("maybe"))
    corrected = fitted(FEATURES, pl.concat([wrong, FIRST[1:]])).forget(wrong).update(FIRST[:1])
    assert corrected.classes == ["no", "yes"]
    assert_same(corrected, fitted(FEATURES, FIRST))


@pytest.mark.parametrize("min_count", [1, 2])
def test_an_erased_row_leaves_neither_its_words_nor_their_hashes(tmp_path, min_count):
    features = FEATURES | {
        name: {"distribution": kind, "min_count": min_count}
        for name, kind in [("plan", "categorical"), ("note", "multinomial-text")]
    }
    features |= {name: FEATURES[name] | {"min_count": min_count} for name in ("given", "tags")}
    own = FIRST[:1].with_columns(plan=pl.lit("Platinum"), note=pl.lit("good zebra"), w=pl.lit(0.7))
    model = fitted(features, pl.concat([FIRST, own]), sample_weight="w")
    model.update(SECOND, decay=0.9).update(THIRD, decay=0.7).save(path := tmp_path / "m.bayes")
    traces = (
        ["Platinum", "zebra"] if min_count == 1 else hash_keys(pl.Series(["platinum", "zebra"])).to_list()
    )
    assert all(trace in read_model_text(path) for trace in traces)
    bayesdsl.load_model(path).forget(own, weight=0.63).save(path)
    assert not any(trace in read_model_text(path) for trace in traces)
    expected = fitted(features, FIRST, sample_weight="w").update(SECOND, decay=0.9).update(THIRD, decay=0.7)
    assert_same(bayesdsl.load_model(path), expected)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("0 1 0 1 oops", [0, 1]),
        ("true false true false oops", [False, True]),
        ("1 0 1 0 true false 1", [False, True]),
    ],
)
@pytest.mark.filterwarnings("ignore:joined the labels")
def test_the_classes_have_the_type_that_a_fit_without_the_row_gives(tmp_path, labels, classes):
    *kept, last = labels.split()
    for name, column in [("kept", kept), ("last", [last])]:
        pl.DataFrame({"x": "u", "y": column}).write_csv(tmp_path / f"{name}.csv")
    model = fitted({"x": "categorical"}, tmp_path / "kept.csv")
    left = model.update(tmp_path / "last.csv").forget(tmp_path / "last.csv")
    assert repr(left.classes) == repr(model.classes) == repr(classes)


def test_rows_may_be_spelled_otherwise_than_in_training():
    features = {name: FEATURES[name] for name in ("plan", "flag", "given", "calls")}
    respelled = SECOND.with_columns(pl.col("plan", "y").str.to_uppercase(), pl.col("calls").cast(pl.Float64))
    assert_same(fitted(features, pl.concat([FIRST, SECOND])).forget(respelled), fitted(features, FIRST))


@pytest.mark.parametrize(
    ("changes", "evidence"),
    [
        ({"y": "never"}, "it has no rows of the class 'never'"),
        ({"plan": "gold"}, "in 'plan', for the class 'yes', they count 1 of 'gold', and the model has 0"),
        ({"plan": None}, "they count 1 of missing values"),
        ({"amount": 1e4}, "in 'amount', for the class 'yes', their numbers cannot be among those"),
        ({"calls": None}, "in 'calls', .* more missing values than were counted"),
        ({"x": 0.123}, "in 'bins', .* they count 1 of one of their values"),
        ({"note": "good zebra"}, "they count 1 of 'zebra'"),
    ],
)
def test_rows_that_cannot_have_been_counted_are_refused(changes, evidence):
    row = FIRST.filter(y="yes")[:1].with_columns(**{name: pl.lit(value) for name, value in changes.items()})
    with pytest.raises(bayesdsl.DataError, match=f"has not counted: .*{evidence}"):
        fitted(FEATURES, FIRST).forget(row)


@pytest.mark.parametrize(
    ("feature", "counted", "forgotten"),
    [
        ("gaussian", [0.0, 5.0, 5.0, 10.0], [0.0, 0.0, 10.0]),
        ("gaussian", [1.0, 3.0], [2.0, 2.0]),
        ("multinomial-text", ["red green"], ["red"]),
        ("categorical", ["u"], ["u", "u"]),
    ],
)
def test_rows_that_would_leave_something_impossible_are_refused(feature, counted, forgotten):
    model = fitted({"x": feature}, {"x": [*counted, counted[0]], "y": ["a"] * len(counted) + ["b"]})
    with pytest.raises(bayesdsl.DataError, match="has not counted"):
        model.forget({"x": forgotten, "y": ["a"] * len(forgotten)})


def test_all_rows_no_rows_and_a_compact_model_are_refused(tmp_path):
    model = fitted(FEATURES, FIRST)
    with pytest.raises(bayesdsl.DataError, match="cannot forget all the rows"):
        model.forget(FIRST)
    with pytest.raises(bayesdsl.DataError, match="nothing to forget"):
        model.forget(FIRST.clear())
    model.save(tmp_path / "m.bayes", compact=True)
    with pytest.raises(bayesdsl.ModelFileError, match="a compact model cannot forget"):
        bayesdsl.load_model(tmp_path / "m.bayes").forget(FIRST[:1])


@pytest.mark.parametrize("name", ["x", "joint"])
def test_an_update_with_wild_values_is_undone_from_a_stored_model(tmp_path, name):
    model, wild = fitted({name: FEATURES[name]}, FIRST), SECOND.with_columns(pl.col("x", "amount") * 1e9)
    model.update(wild).save(tmp_path / "m.bayes")
    assert_same(bayesdsl.load_model(tmp_path / "m.bayes").forget(wild), model)


def test_a_spread_that_rounding_has_lost_is_refused():
    wild = FIRST[:1].with_columns(x=1e12)
    with pytest.raises(bayesdsl.DataError, match=r"'x' lie so far from the others .* lost in rounding"):
        fitted({"x": "gaussian"}, pl.concat([FIRST, wild])).forget(wild)


def test_a_class_is_not_lost_beside_a_far_heavier_row():
    rows = pl.DataFrame({"x": [2, 1, 3, 5, 6], "y": list("aaabb"), "w": [1e9, 1.5, 2, 1, 1]})
    with pytest.raises(bayesdsl.DataError, match="outweigh the others of the class 'a'"):
        fitted({"x": "gaussian"}, rows, sample_weight="w").forget(rows[0])


def test_part_of_a_row_that_stands_for_many_is_forgotten():
    rows = pl.DataFrame({"x": ["u", "v"], "y": ["a", "b"], "w": [9, 9]})
    left = fitted({"x": "categorical"}, rows, sample_weight="w").forget(rows[[0, 0, 0]].with_columns(w=1))
    assert_same(
        left, fitted({"x": "categorical"}, rows.with_columns(w=pl.Series([6, 9])), sample_weight="w"), rows
    )


def test_rows_without_weight_are_nothing_to_forget():
    with pytest.raises(bayesdsl.DataError, match=r"nothing to forget .* no row has a weight above 0"):
        fitted({"x": "gaussian"}, FIRST, sample_weight="w").forget(FIRST[0].with_columns(w=0))


@pytest.mark.parametrize("distribution", ["gaussian", "kernel-density"])
def test_a_column_that_is_left_constant_gives_no_evidence(distribution):
    rows = pl.DataFrame({"x": [0.3] * 5 + [0.1, 7.7, 0.2, 12.9], "y": list("aaabbaabb")})
    model = fitted({"x": distribution}, rows)
    for index in range(5, 9):
        model = model.forget(rows[index])
    assert model.predict_proba({"x": [0.3, 0.31, 9.0]})["a"].to_list() == pytest.approx([0.6] * 3)


def test_a_rate_that_is_left_at_zero_is_exactly_zero():
    rows = pl.DataFrame({"x": [0, 0, 3, 1, 7, 2], "y": list("aabaaa")})
    model = fitted({"x": {"distribution": "poisson", "smoothing": 0}}, rows).forget(rows[3:])
    assert model.parameters("x")["rate"].to_list() == [0, 3]


def test_numbers_are_forgotten_from_a_coarsened_histogram():
    rows = pl.DataFrame({"x": np.random.default_rng(0).normal(size=20_000), "y": ["a", "b"] * 10_000})
    features = {name: FEATURES[name] for name in ("bins", "kernels")}
    assert_same(fitted(features, rows).forget(rows[-50:]), fitted(features, rows[:-50]), tolerance=1e-4)


def test_arrays_and_dates_are_forgotten():
    def extend(rows):
        day = pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=pl.col("calls"))
        return rows.with_columns(day=day, array=pl.concat_list("amount", "calls"))

    features = {"day": "gaussian", "array": "multivariate-gaussian"}
    model = fitted(features, extend(FIRST))
    empty = extend(THIRD).with_columns(array=pl.lit(None, pl.List(pl.Float64)))
    assert_same(
        model.update(extend(SECOND)).update(empty).forget(extend(SECOND)).forget(empty), model, extend(QUERY)
    )


@pytest.mark.slow
def test_many_rounds_of_updating_and_forgetting_do_not_drift():
    def shift(rows):
        return rows.with_columns(pl.col("x") + 1e9)

    features = {name: FEATURES[name] for name in ("x", "joint", "note")}
    start = model = fitted(features, shift(FIRST), sample_weight="w")
    for seed in range(150):
        rows = shift(make_rows(5, seed))
        model = model.update(rows).forget(rows)
    assert_same(model, start, shift(QUERY), tolerance=1e-13)
    assert model.batches.equals(start.batches)


# Batches and their weights


@pytest.fixture
def months(tmp_path):
    paths = [tmp_path / f"{name}.parquet" for name in ("jan", "feb", "mar")]
    for path, rows in zip(paths, (FIRST, SECOND, THIRD), strict=True):
        rows.write_parquet(path)
    return paths


@pytest.fixture
def faded(months):
    return fitted(FEATURES, months[0]).update(months[1], decay=0.5).update(months[2], decay=0.77)


def fit_weighted(*parts):
    table = pl.concat([rows.with_columns(w=pl.lit(weight, pl.Float64)) for rows, weight in parts])
    return fitted(FEATURES, table, sample_weight="w")


def test_decay_equals_row_weights_which_the_batches_show(faded):
    assert faded.batches["name", "rows", "weight"].rows() == [
        ("jan.parquet", 30, 0.385),
        ("feb.parquet", 30, 0.77),
        ("mar.parquet", 30, 1.0),
    ]
    assert_same(faded, fit_weighted((FIRST, 0.385), (SECOND, 0.77), (THIRD, 1)))


def test_files_are_forgotten_at_their_own_weights_and_leave_the_batches(faded, months):
    left = faded.forget(months[:2])
    assert left.batches["name"].to_list() == ["mar.parquet"]
    assert_same(left, fitted(FEATURES, THIRD))
    assert_same(left.update(months[0]), fit_weighted((FIRST, 1), (THIRD, 1)))


def test_other_rows_of_a_faded_model_need_their_weight_which_may_be_rounded(faded, months):
    with pytest.raises(bayesdsl.DataError, match="say what its rows now weigh"):
        faded.forget(FIRST[:2])
    left = faded.forget(FIRST[:2], weight=0.384)
    assert left.batches["rows"].to_list() == [28, 30, 30]
    assert_same(left, fit_weighted((FIRST[2:], 0.385), (SECOND, 0.77), (THIRD, 1)))
    with pytest.raises(bayesdsl.DataError, match="has 30 rows, and the model has 28 of them left"):
        left.forget(months[0])


def test_a_wrong_weight_is_refused_or_named(faded, months):
    with pytest.raises(bayesdsl.DataError, match=r"now weighs 0\.385 in the model, not 1"):
        faded.forget(months[0], weight=1)
    with pytest.raises(bayesdsl.DataError, match="has not counted"):
        faded.forget(FIRST, weight=1)
    with pytest.raises(bayesdsl.DataError, match=r"no batch weighs 0\.2, and the nearest weighs 0\.385"):
        faded.forget(FIRST, weight=0.2)
    with pytest.warns(bayesdsl.BayesDSLWarning, match="every row weighs 1"):
        lighter = fitted(FEATURES, FIRST).update(SECOND).forget(FIRST, weight=0.2)
    assert_same(lighter, fit_weighted((FIRST, 0.8), (SECOND, 1)))


def test_a_rounded_weight_that_fits_several_batches_is_refused():
    model = fitted({"plan": "categorical"}, FIRST).update(SECOND, decay=0.995).update(THIRD, decay=0.605)
    # The nearest batch is the first, and at its weight a little of the second's level would stay.
    with pytest.raises(bayesdsl.DataError, match=r"several batches weigh about 0\.6\b.*0\.601975 and 0\.605"):
        model.forget(SECOND, weight=0.6)
    assert "offer1" not in model.forget(SECOND, weight=0.605).parameters("plan")["level"]


def test_more_rows_than_have_that_weight_are_refused():
    model = fitted({"flag": "bernoulli"}, FIRST[:5]).update(SECOND, decay=0.5)
    with pytest.raises(bayesdsl.DataError, match=r"they are 30 rows, and its batches of weight 0\.5 have 5"):
        model.forget(SECOND, weight=0.5)


def test_rows_of_several_batches_are_not_taken_off_a_larger_one(months):
    model = fitted({"plan": "categorical"}, months[0]).update(SECOND[:10]).update(SECOND[10:20])
    left = model.update(THIRD[:5]).forget(SECOND[:20]).forget(months[0])
    assert_same(left, fitted({"plan": "categorical"}, THIRD[:5]))


def test_all_the_rows_of_one_weight_take_their_batches_along():
    # The two earlier batches weigh 0.72, but for the last digit.
    one = fitted({"plan": "categorical"}, FIRST[:10]).update(THIRD[:10], decay=0.72)
    other = fitted({"plan": "categorical"}, FIRST[10:]).update(THIRD[10:], decay=0.9 * 0.8)
    assert one.merge(other).forget(FIRST, weight=0.72).batches["weight"].to_list() == [1, 1]


@pytest.mark.parametrize(
    "value", [0, -1, float("nan"), float("inf"), pytest.param(10**400, id="huge"), True, "0.5"]
)
def test_a_decay_or_weight_out_of_range_is_refused(value):
    model = fitted({"x": "gaussian"}, FIRST)
    with pytest.raises(bayesdsl.SpecError, match="decay must be a number above 0 and at most 1"):
        model.update(SECOND, decay=value)
    with pytest.raises(bayesdsl.SpecError, match="weight must be a number above 0"):
        model.forget(FIRST[:1], weight=value)


def test_a_model_that_keeps_fading_stays_bounded(tmp_path):
    model, sizes = fitted(FEATURES, FIRST), []
    for day in range(1, 41):
        model = model.update(make_rows(30, day), decay=0.2)
        sizes.append((len(model.parameters("note")), len(model.batches)))
    assert sizes[-1] == sizes[-10]
    model.save(tmp_path / "m.bayes")
    text = read_model_text(tmp_path / "m.bayes")
    # A class counts a day's word about 11 times, and 11 × 0.2⁹ is below a hundred-thousandth.
    assert [day for day in range(41) if f"word{day}\n" in text] == list(range(32, 41))


def test_a_batch_that_has_faded_away_can_still_be_forgotten(months):
    model = fitted(FEATURES, months[0]).update(months[1], decay=1e-4).update(months[2], decay=1e-3)
    assert "word0" not in model.parameters("note")["token"]
    left = model.forget(months[0])
    assert left.batches["name"].to_list() == ["feb.parquet", "mar.parquet"]
    assert_same(left, fit_weighted((SECOND, 1e-3), (THIRD, 1)), tolerance=1e-3)


@pytest.mark.parametrize("labels", [["a", "b", "c"], [1, 2, 3]])
def test_a_class_that_fades_away_keeps_its_place(tmp_path, labels):
    model = fitted({"x": "gaussian"}, {"x": [1, 2, 3, 4, 5, 6], "y": labels * 2})
    for _ in range(3):
        model = model.update({"x": [1, 2, 4, 5], "y": labels[:2] * 2}, decay=1e-200)
    model.save(tmp_path / "m.bayes")
    assert bayesdsl.load_model(tmp_path / "m.bayes").parameters()["class", "prior"].rows() == list(
        zip(labels, [0.5, 0.5, 0], strict=True)
    )


@pytest.mark.parametrize("labels", [["a", "b", "c"], [1, 2, 3]])
def test_a_class_that_has_faded_away_outlasts_forgetting_and_merging(labels):
    rows = pl.DataFrame({"x": [1, 2, 4, 5], "y": labels[:2] * 2})
    first, costs = {"x": [1, 2, 3, 4, 5, 6], "y": labels * 2}, {labels[2]: {labels[0]: 5}}
    model = fitted({"x": "gaussian"}, first, costs=costs).update(rows, decay=1e-9)
    assert model.forget(rows[0], weight=1).classes == labels
    assert model.merge(fitted({"x": "gaussian"}, rows)).classes == labels


# Another spec


def test_another_spec_gives_what_its_fit_would():
    changes = {"prior": {"no": 0.9, "yes": 0.1}, "costs": {"yes": {"no": 20}}, "temperature": 2}
    features = FEATURES | {"plan": {"distribution": "categorical", "smoothing": 9, "min_count": 10}}
    expected = fitted(features, FIRST, **changes)
    changed = fitted(FEATURES, FIRST).with_spec(expected.spec)
    assert_same(changed, expected)
    assert changed.predict(QUERY).equals(expected.predict(QUERY))


def test_a_spec_that_counts_differently_or_names_no_class_is_refused():
    model = fitted({"x": "gaussian"}, FIRST)
    with pytest.raises(bayesdsl.SpecError, match="needs a new fit: 'distribution' of 'x'"):
        model.with_spec({"target": "y", "features": {"x": "binned"}})
    with pytest.raises(bayesdsl.DataError, match="'costs' names 'yess'"):
        model.with_spec({"target": "y", "features": {"x": "gaussian"}, "costs": {"yess": {"no": 5}}})


def test_a_compact_model_takes_a_new_prior_but_no_new_pruning(tmp_path):
    features = {"plan": {"distribution": "categorical", "min_count": 10}}
    fitted(features, FIRST).save(tmp_path / "m.bayes", compact=True)
    model, expected = bayesdsl.load_model(tmp_path / "m.bayes"), fitted(features, FIRST, prior="uniform")
    assert_same(model.with_spec(expected.spec), expected)
    with pytest.raises(bayesdsl.ModelFileError, match="cannot prune 'plan' differently"):
        model.with_spec({"target": "y", "features": {"plan": "categorical"}})


# Commands


def test_commands_fade_forget_and_change_the_spec_in_place(cli, months, tmp_path):
    spec, model = fitted(FEATURES, FIRST, prior="uniform").spec, tmp_path / "m.bayes"
    (tmp_path / "uniform.yaml").write_text(spec.to_yaml())
    fitted(FEATURES, months[0]).save(model)
    cli("fit", months[1], "--update", model, "--decay", "0.5")
    assert "jan.parquet 30 0.5" in " ".join(cli("show", model, "--batches").stdout.split())
    FIRST[:2].write_csv(tmp_path / "erase.csv")
    before = model.read_bytes()
    assert "--weight" in cli("forget", model, tmp_path / "erase.csv", code=1).stderr
    assert model.read_bytes() == before
    assert (
        "may still reach a forgotten"
        in cli("forget", model, tmp_path / "erase.csv", "--weight", "0.5").stderr
    )
    cli("fit", tmp_path / "uniform.yaml", "--update", model)
    expected = fit_weighted((FIRST[2:], 0.5), (SECOND, 1))
    assert_same(
        bayesdsl.load_model(model), expected.with_spec(expected.spec.to_dict() | {"prior": "uniform"})
    )
    assert (
        "--update"
        in cli("fit", tmp_path / "uniform.yaml", months[0], "-o", model, "--decay", "0.5", code=2).stderr
    )


@pytest.mark.parametrize("name", ["x", "joint"])
def test_a_wild_update_is_undone_after_a_merge_and_a_class_that_came_and_went(name):
    model, other = (fitted({name: FEATURES[name]}, rows) for rows in (FIRST, THIRD))
    wild, stray = SECOND.with_columns(pl.col("x", "amount") * 1e9), FIRST[:1].with_columns(y=pl.lit("maybe"))
    assert_same(model.update(wild).merge(other).update(stray).forget(stray).forget(wild), model.merge(other))


def test_a_file_is_not_forgotten_twice(write):
    model = fitted({"x": "categorical"}, write("all.csv", "x,y\n" + "p,a\nq,b\n" * 50))
    write("new.csv", "x,y\n" + "p,a\nq,b\n" * 5)
    for counted in (model, model.update("new.csv")):
        counted.forget("new.csv").update({"x": ["p"], "y": ["a"]}).save("m.bayes")
        once = bayesdsl.load_model("m.bayes")
        with pytest.raises(bayesdsl.DataError, match=r"new\.csv was already forgotten.*--weight"):
            once.forget("new.csv")
        rows = once.parameters()["count"].sum()
        assert once.forget("new.csv", weight=1).parameters()["count"].sum() == rows - 10
        assert once.update("new.csv").forget("new.csv").parameters()["count"].sum() == rows


def test_a_class_leaves_with_its_offsets():
    rows = pl.DataFrame({"x": list("pqrp") * 5, "y": list("abca") * 5})

    def fit(offsets, table):
        return fitted({"x": {"distribution": "categorical", "offsets": offsets}}, table)

    left = fit({"b": 0.5, "C": 1}, rows).forget(rows.filter(y="c"))
    assert_frame_equal(
        left.predict_proba(rows), fit({"b": 0.5}, rows.filter(pl.col("y") != "c")).predict_proba(rows)
    )


@pytest.mark.parametrize("labels", [[0, 1], [1, 2, 30]])
def test_a_class_that_fades_does_not_become_a_suspect(labels):
    model = fitted({"x": "categorical"}, {"x": "p", "y": labels * 50})
    for _ in range(25):
        model = model.update({"x": "p", "y": labels[:-1] * 50}, decay=0.5)
    assert model.classes == labels


def test_a_decay_without_new_rows_is_pointed_out(write):
    model = fitted({"x": "categorical"}, {"x": list("pq"), "y": list("ab")})
    with pytest.warns(bayesdsl.BayesDSLWarning, match="no new rows, so the model has only faded"):
        assert model.update(write("none.csv", "x,y\n"), decay=0.5).batches["weight"][0] == 0.5
