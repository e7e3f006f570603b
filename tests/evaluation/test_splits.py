"""Folds by group and by order."""

import datetime

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import bayesdsl
from bayesdsl import DataError, SpecError
from bayesdsl.evaluation import folds, splits

SPEC = {"target": "y", "features": {"x": "gaussian", "c": "categorical"}}


def table(rows=200, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, rows)
    columns = {"x": random.normal(y), "c": random.integers(0, 3, rows) + y, "y": y}
    return pl.DataFrame(columns | {"group": random.integers(0, 30, rows), "time": random.permutation(rows)})


def assert_folds(result, frame, pairs):
    expected = [bayesdsl.evaluate(SPEC, frame[train], test=frame[test]) for train, test in pairs]
    assert result.folds["rows"].to_list() == [own.rows for own in expected]
    assert result.folds["log_loss"].to_list() == approx([own.log_loss for own in expected])


@pytest.mark.parametrize("spelled", [pl.col("group"), pl.format("g{}", "group")])
def test_grouped_folds_equal_scikit_learns(spelled, monkeypatch, tmp_path):
    frame = table().with_columns(group=spelled)
    frame.write_csv(tmp_path / "t.csv")
    monkeypatch.setattr(folds, "_WINDOW", 64)
    result = bayesdsl.evaluate(SPEC, tmp_path / "t.csv", group_by="group", folds=4)
    assert_folds(result, frame, GroupKFold(4).split(frame, groups=frame["group"]))


def test_ordered_folds_equal_scikit_learns_whatever_the_order_of_the_rows():
    frame = table()
    start = datetime.date(2024, 1, 1)
    dated = frame.with_columns(time=(start + pl.duration(days="time")).dt.strftime("%d/%m/%Y"))
    for own in (frame, dated):
        result = bayesdsl.evaluate(SPEC, own, order_by="time")
        assert_folds(result, frame.sort("time"), TimeSeriesSplit(5).split(frame))


def test_rows_of_one_moment_stay_together_and_few_moments_give_fewer_folds():
    month = np.repeat([1, 2, 3, 4], [150, 10, 10, 30])
    frame = table().with_columns(time=month)
    pairs = [(np.flatnonzero(month < own), np.flatnonzero(month == own)) for own in (2, 3, 4)]
    assert_folds(bayesdsl.evaluate(SPEC, frame, order_by="time"), frame, pairs)
    with pytest.raises(DataError, match=r"'time' has 4 different values .* 4 folds need 5; use fewer folds"):
        bayesdsl.evaluate(SPEC, frame, order_by="time", folds=4)


def test_very_many_moments_blur_only_the_sizes(monkeypatch):
    monkeypatch.setattr(splits, "_ORDER_VALUES", 160)
    frame = table()
    result = bayesdsl.evaluate(SPEC, frame, order_by="time", folds=3)
    assert result.folds["rows"].to_list() == approx([50] * 3, abs=11)
    starts = 200 - np.cumsum(result.folds["rows"][::-1].to_numpy())[::-1]
    pairs = [(range(at), range(at, at + rows)) for at, rows in zip(starts, result.folds["rows"], strict=True)]
    assert_folds(result, frame.sort("time"), pairs)


@pytest.mark.parametrize("size", [0.25, 50])
def test_a_test_size_takes_the_latest_rows(size):
    result = bayesdsl.evaluate(SPEC, table(), order_by="time", test_size=size)
    assert_folds(result, table().sort("time"), [(range(150), range(150, 200))])


def people(count=60, visits=8):
    """A person's trait gives their label away, and says nothing about anyone else."""
    random = np.random.default_rng(0)
    y, person = random.integers(0, 2, count), np.arange(count).repeat(visits)
    columns = {"person": person, "trait": [f"t{own}" for own in person], "y": y[person]}
    return pl.DataFrame(columns | {"x": random.normal(y[person])})


@pytest.mark.parametrize("how", [{}, {"test_size": 0.4}])
def test_no_group_is_on_both_sides(how):
    spec = {"target": "y", "features": {"trait": "categorical"}}
    shouting = people().with_columns(person=pl.format("{}{}", pl.Series(["p", "P"] * 240), "person"))
    assert bayesdsl.evaluate(spec, shouting, **how).accuracy > 0.95
    with pytest.warns(bayesdsl.BayesDSLWarning, match=r"(\d+) of \1 values of 'trait' are unseen"):
        honest = bayesdsl.evaluate(spec, shouting, group_by="person", **how)
    assert honest.log_loss > 0.65 and honest.rows == (192 if how else 480)


@pytest.mark.parametrize("how", ["group_by", "order_by"])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_tuning_does_not_reward_what_only_identifies_the_group(how):
    spec = {"target": "y", "features": {"trait": "categorical", "x": "gaussian"}}
    flattered, honest = bayesdsl.tune(spec, people()), bayesdsl.tune(spec, people(), **{how: "person"})
    assert flattered.after.accuracy > 0.95 > 0.8 > honest.after.accuracy
    assert "'person'" in honest.after.method
    assert honest.spec.features["x"].weight > 0.3


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ({"group_by": "group", "order_by": "time"}, SpecError, "choose one of"),
        ({"group_by": "group", "test": table()}, SpecError, "nothing is split"),
        ({"group_by": "gruop"}, DataError, "no column 'gruop'; did you mean 'group'"),
        ({"group_by": "gaps"}, DataError, r"'gaps' has no value in row 1 .* split by it \(100 such"),
        ({"order_by": "gaps"}, DataError, r"'gaps' has no value in row 1 .* split by it \(100 such"),
        ({"order_by": "word"}, DataError, "'soon' in row 0 .* ordered by numbers or dates"),
        ({"group_by": "word"}, DataError, "'word' has 1 different value"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(how, error, message):
    frame = table().with_columns(gaps=pl.Series([1, None] * 100), word=pl.lit("soon"))
    with pytest.raises(error, match=message):
        bayesdsl.evaluate(SPEC, frame, **how)


def test_every_command_that_splits_takes_the_flags(cli, write):
    table().write_csv("t.csv")
    write("s.yaml", bayesdsl.validate(SPEC).to_yaml())
    for command in (["evaluate"], ["compare", "s.yaml"], ["tune", "-o", "tuned.yaml", "--naive"]):
        assert "each 'group' whole" in cli(*command, "s.yaml", "t.csv", "--group-by", "group").stdout
        assert "in order of 'time'" in cli(*command, "s.yaml", "t.csv", "--order-by", "time").stdout


@pytest.mark.parametrize("form", ["%Y-%m", "%Y/%-m", "%m/%Y", "%b %Y", "%B-%Y", "%G-W%V", "%Y-Q{}", "Q{} %Y"])
def test_periods_are_put_in_order_of_time(form):
    starts = [datetime.date(2023 + at // 4, 1 + at % 4 * 3, 9) for at in range(2, 7)]
    frame = table().with_columns(time=pl.col("time") % 5)
    spelled = [starts[at].strftime(form).format((starts[at].month + 2) // 3) for at in frame["time"]]
    found = bayesdsl.evaluate(SPEC, frame.with_columns(time=pl.Series(spelled)), order_by="time")
    assert found.folds.equals(bayesdsl.evaluate(SPEC, frame, order_by="time").folds)


@pytest.mark.parametrize("months", [["07.2023", "01.2024"], ["2023.7", "2023.10"]])
def test_months_that_look_like_decimals_are_refused(months):
    with pytest.raises(DataError, match=r"may be a month or a decimal .* write months as 2024-01"):
        bayesdsl.evaluate(SPEC, table().with_columns(time=pl.Series(months * 100)), order_by="time")


ORDERS_SPEC = {
    "target": "y",
    "as_of": "at",
    "related": {"orders": {"key": "id", "time": "at"}},
    "derived": {"spent": "sum(orders.amount)"},
    "features": {"spent": {"distribution": "binned", "edges": list(range(10, 210))}},
}


def snapshots(customers=200, months=5):
    """Each customer has one label throughout, and a total that tells nothing but who the customer is."""
    ids = np.tile(np.arange(customers), months)
    main = pl.DataFrame({"id": ids, "y": np.random.default_rng(0).integers(0, 2, customers)[ids], "x": 1})
    orders = pl.DataFrame({"id": np.arange(customers), "amount": np.arange(customers) + 10})
    return main.with_columns(at=datetime.date(2024, 6, 1)), orders.with_columns(at=datetime.date(2024, 1, 1))


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"test_size": 0.3}])
def test_rows_that_share_the_key_of_a_related_table_are_held_out_together(options):
    main, orders = snapshots()
    related = bayesdsl.Related(main, orders=orders)
    result = bayesdsl.evaluate(ORDERS_SPEC, related, **options)
    assert result.method == bayesdsl.evaluate(ORDERS_SPEC, related, group_by="id", **options).method
    assert result.accuracy < 0.6


def test_keys_that_repeat_only_in_a_later_file_or_are_missing_are_held_out_together(tmp_path):
    main, orders = snapshots()
    main = main.with_columns(pl.col("id").replace(7, None))
    for month, rows in enumerate(main.iter_slices(200)):
        rows.with_columns(month=month).write_csv(tmp_path / f"{month}.csv")
    result = bayesdsl.evaluate(ORDERS_SPEC, bayesdsl.Related(str(tmp_path / "*.csv"), orders=orders))
    assert (result.method, result.rows) == ("5 folds that keep each 'id' whole", 1000)


@pytest.mark.parametrize(("customers", "months"), [(200, 1), (10, 20)], ids=["unique", "few"])
def test_keys_that_are_unique_or_few_leave_the_folds_stratified(customers, months):
    main, orders = snapshots(customers, months)
    result = bayesdsl.evaluate(ORDERS_SPEC, bayesdsl.Related(main, orders=orders))
    assert result.method == "5 stratified folds, seed 0"


@pytest.mark.parametrize(
    "change",
    [
        {"as_of": None, "related": {"orders": {"key": "id"}}},
        {"features": {"spent": "gaussian", "id": "categorical"}},
    ],
    ids=["no times", "the key is a feature"],
)
def test_keys_that_new_rows_will_share_leave_the_folds_stratified(change):
    main, orders = snapshots(25, 40)
    result = bayesdsl.evaluate(ORDERS_SPEC | change, bayesdsl.Related(main, orders=orders))
    assert result.method == "5 stratified folds, seed 0"


def test_rows_without_a_key_are_held_out_one_by_one():
    main, orders = snapshots()
    guests = main.with_columns(id=pl.when(pl.col("id") < 40).then("id"))
    result = bayesdsl.evaluate(ORDERS_SPEC, bayesdsl.Related(guests, orders=orders), test_size=0.2)
    assert "'id' whole" in result.method and result.rows == approx(200, abs=5)


def test_a_column_to_split_by_overrides_a_repeated_key():
    main, orders = snapshots()
    related = bayesdsl.Related(main.with_columns(month=pl.int_range(pl.len()) // 200), orders=orders)
    assert bayesdsl.evaluate(ORDERS_SPEC, related, group_by="month").accuracy > 0.95


@pytest.mark.parametrize("step", [1, -1], ids=["second", "first"])
def test_two_specs_share_the_folds_of_the_one_with_a_repeated_key(step):
    main, orders = snapshots()
    specs = [{"target": "y", "features": {"x": "categorical"}}, ORDERS_SPEC][::step]
    comparison = bayesdsl.compare(*specs, bayesdsl.Related(main, orders=orders))
    assert comparison.a.method == comparison.b.method == "5 folds that keep each 'id' whole"
