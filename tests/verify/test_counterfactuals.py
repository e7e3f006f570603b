"""Counterfactuals of smooth terms, the types of their values, and what they refuse."""

import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import bayesdsl
from bayesdsl.verify import smallest_change

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

RANDOM = np.random.default_rng(0)
IS_GOOD = RANDOM.random(600) < 0.5
TABLE = pl.DataFrame(
    {
        "x": RANDOM.normal(50 + 12 * IS_GOOD, 10),
        "z": RANDOM.normal(3 + 0.5 * IS_GOOD, 0.6 + 0.2 * IS_GOOD),
        "income": RANDOM.lognormal(10 + 0.6 * IS_GOOD, 0.5).round().astype(int),
        "plan": np.where(RANDOM.random(600) < 0.2 + 0.6 * IS_GOOD, "paid", "free"),
        "note": np.where(RANDOM.random(600) < 0.3 + 0.4 * IS_GOOD, "thanks a lot", "too slow"),
        "y": np.where(IS_GOOD, "good", "bad"),
    }
)
RECORD = {"x": 41.3, "z": 2.9, "income": 15_000, "plan": "free", "note": "too slow"}


def fit(features, table=TABLE, **keys):
    return bayesdsl.compile({"target": "y", "features": features, **keys}).fit(table)


def predict(model, record):
    return model.predict([record]).item()


@pytest.mark.parametrize("distribution", ["gaussian", "lognormal", "kernel-density"])
def test_a_smooth_term_moves_to_a_round_number_just_past_the_boundary(distribution):
    model = fit({"x": distribution})
    grid = np.arange(41.3, 70, 0.001)
    boundary = grid[(model.predict({"x": grid}) == "good").arg_max()]
    new = model.counterfactual(RECORD, "good", change=["x"])["x"]
    assert boundary - 0.001 < new <= boundary + 0.1
    assert new == round(new, 2)


def test_a_large_whole_number_is_rounded_and_stays_an_int():
    model = fit({"income": "lognormal"})
    grid = np.arange(15_000, 60_000)
    boundary = grid[(model.predict({"income": grid}) == "good").arg_max()]
    new = model.counterfactual(RECORD, "good", change="income")["income"]
    assert type(new) is int
    assert boundary <= new < boundary + 200
    assert new % 10 == 0


@pytest.mark.parametrize(
    "features",
    [
        {"x": "gaussian", "z": "gaussian"},
        {"both": {"distribution": "multivariate-gaussian", "columns": ["x", "z"]}},
        {"x": "gaussian", "z": "gaussian", "product": {"distribution": "binned", "bins": 6}},
    ],
)
def test_two_smooth_moves_are_as_small_as_on_a_fine_grid(features):
    derived = {"derived": {"product": "x * z"}} if "product" in features else {}
    axes = [np.linspace(TABLE[name].min(), TABLE[name].max(), 400) for name in "xz"]
    # The model abstains wherever one of the columns keeps its value.
    lines = [{"x": axes[0], "z": [RECORD["z"]] * 400}, {"x": [RECORD["x"]] * 400, "z": axes[1]}]
    alone = max(fit(features, **derived).predict_proba(line)["good"].max() for line in lines)
    model = fit(features, abstain_below=(1 + alone) / 2, **derived)

    def measure(values):
        shares = {name: norm(TABLE[name].mean(), TABLE[name].std(ddof=0)).cdf for name in "xz"}
        return sum(abs(shares[name](values[name]) - shares[name](RECORD[name])) for name in "xz")

    grid = dict(zip("xz", (axis.ravel() for axis in np.meshgrid(*axes)), strict=True))
    works = (model.predict(grid) == "good").fill_null(False).to_numpy()
    found = model.counterfactual(RECORD, "good", change=["x", "z"])
    assert predict(model, RECORD | found) == "good"
    assert measure(found) <= measure(grid)[works].min() + 2 * 0.003
    assert model.counterfactual(RECORD, "good", change=["x", "z"], max_changes=1) is None


def test_a_term_may_have_more_columns_than_an_array_has_axes():
    noise = {f"n{index}": np.random.default_rng(index).normal(size=len(TABLE)) for index in range(70)}
    feature = {"distribution": "multivariate-gaussian", "columns": ["x", *noise], "pooling": 1}
    model, record = fit({"all": feature}, TABLE.with_columns(**noise)), RECORD | dict.fromkeys(noise, 0.0)
    new = model.counterfactual(record, "good", change=["x", "n0"])["x"]
    assert [predict(model, record | {"x": x}) for x in (new - 0.2, new)] == ["bad", "good"]


def test_a_number_as_text_keeps_its_decimal_comma():
    rows = {"x": ["1,25"] * 20 + ["1,75"] * 19, "y": ["bad"] * 20 + ["good"] * 19}
    model = fit({"x": "binned"}, rows, data={"decimal": ","})
    assert model.counterfactual({"x": "1,75"}, "bad", change=["x"]) == {"x": "1,5"}


def test_a_number_does_not_leave_the_training_range():
    model = fit({"x": "gaussian"})
    at_the_top = model.predict_record({"x": TABLE["x"].max()}).probabilities["good"]
    beyond, within = (fit({"x": "gaussian"}, abstain_below=at_the_top + more) for more in (1e-6, -1e-6))
    assert predict(beyond, {"x": TABLE["x"].max() + 1}) == "good"
    assert beyond.counterfactual(RECORD, "good", change=["x"]) is None
    assert 0 <= TABLE["x"].max() - within.counterfactual(RECORD, "good", change=["x"])["x"] < 0.01


def test_declared_edges_allow_only_bins_that_had_rows():
    rows = {"x": [1.5] * 30 + [25.5] * 9, "y": ["bad"] * 30 + ["good"] * 9}
    model = fit({"x": {"distribution": "binned", "edges": [0, 10, 20, 30]}}, rows, prior="uniform")
    assert predict(model, {"x": 15}) == predict(model, {"x": -1}) == "good"
    assert model.counterfactual({"x": 1.5}, "good", change=["x"]) == {"x": 20.1}
    assert model.counterfactual({"x": 99.0}, "bad", change=["x"]) == {"x": 10.0}


def test_thresholds_on_fractions_leave_the_numbers_between_them_open():
    rows = {"x": [0.1] * 5 + [0.5] * 9 + [0.9] * 5, "y": ["bad"] * 5 + ["good"] * 9 + ["bad"] * 5}
    features = {
        name: {"distribution": "bernoulli", "column": "x", "threshold": threshold}
        for name, threshold in (("low", 0.2), ("high", 0.7))
    }
    assert fit(features, rows).counterfactual({"x": 0.9}, "good", change=["x"]) == {"x": 0.7}


def test_a_number_never_becomes_a_marker_of_a_missing_value():
    rows = {"x": [1, 2, 2, 3, 5, 6, 7, 7], "y": ["bad"] * 4 + ["good"] * 4}
    feature = {"distribution": "binned", "edges": [3]}
    assert fit({"x": feature}, rows).counterfactual({"x": 1}, "good", change=["x"]) == {"x": 4}
    for model in (
        fit({"x": feature | {"missing_values": [4]}}, rows),
        fit({"x": feature}, rows, data={"missing": ["4"]}),
    ):
        assert model.counterfactual({"x": 1}, "good", change=["x"]) == {"x": 5}


def test_a_tie_goes_to_the_first_class():
    rows = {"plan": ["a", "a", "b", "b", "c"], "y": ["bad", "good", "bad", "good", "good"]}
    model = fit({"plan": {"distribution": "categorical", "smoothing": 0}}, rows)
    assert model.counterfactual({"plan": "c"}, "bad", change=["plan"]) in ({"plan": "a"}, {"plan": "b"})
    assert model.counterfactual({"plan": "c"}, "good", change=["plan"]) == {}


def test_a_derived_level_that_is_refused_is_not_offered():
    rows = {"a": [0, 0, 0, 0, 2, 2, 2], "b": [0] * 7, "y": ["bad"] * 3 + ["good"] * 4}
    feature = {"distribution": "categorical"}
    lenient, strict = (
        fit({"sum": feature | {"unseen": unseen}}, rows, derived={"sum": "a + b"})
        for unseen in ("skip", "error")
    )
    assert lenient.counterfactual({"a": 0, "b": 0}, "good", change=["a"]) == {"a": 1}
    assert strict.counterfactual({"a": 0, "b": 0}, "good", change=["a"]) == {"a": 2}


def test_text_that_stays_as_it_is_still_counts():
    model = fit({"x": "gaussian", "note": "multinomial-text"})
    angry, glad = (
        model.counterfactual(RECORD | {"note": note}, "good", change=["x"])["x"]
        for note in ("too slow", "thanks")
    )
    assert angry > glad + 5
    assert model.counterfactual(RECORD | {"note": "slow " * 3000}, "good", change=["x"]) is None


PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("distribution", "old", "new"),
    [
        ("bernoulli", False, True),
        ("bernoulli", "No", "Yes"),
        ("bernoulli", 0, 1),
        ("categorical", True, False),
        ("categorical", 3, 12),
        ("categorical", 0.5, 2.0),
        ("categorical", "007", "08"),
        ("categorical", datetime.date(2020, 1, 1), datetime.date(2021, 5, 6)),
        ("binned", 2.0, 3.0),
        ("binned", "2", "3"),
        ("binned", Decimal(2), Decimal(3)),
        ("binned", datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
        ("binned", "2020-01-01", "2020-01-02"),
        ("binned", datetime.datetime(2020, 1, 1, 8, 0, 1), datetime.datetime(2020, 1, 1, 8, 0, 2)),
        ("binned", *(datetime.datetime(2020, 1, 1, 8, 0, second, tzinfo=PARIS) for second in (1, 2))),
        ("binned", datetime.timedelta(seconds=4), datetime.timedelta(seconds=5)),
        ("binned", "PT86401S", "P1DT2S"),
        ("binned", datetime.time(8, 0, 1), datetime.time(8, 0, 2)),
    ],
)
def test_a_new_value_has_the_type_of_the_old_one(distribution, old, new):
    model = fit({"x": distribution}, {"x": [old] * 20 + [new] * 19, "y": ["bad"] * 20 + ["good"] * 19})
    assert repr(model.counterfactual({"x": old}, "good", change=["x"])) == repr({"x": new})
    filled = model.counterfactual({"x": None}, "good", change=["x"])
    assert predict(model, filled) == "good"


def test_a_date_moves_by_whole_days_and_its_parts_follow():
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(days=day) for day in range(366)]
    rows = {"day": days, "y": ["good" if day.weekday() == 6 else "bad" for day in days]}
    model = fit({"weekday": "categorical"}, rows, derived={"weekday": "weekday(day)"})
    friday = datetime.date(2024, 6, 14)
    assert model.counterfactual({"day": friday}, "good", change=["day"]) == {
        "day": datetime.date(2024, 6, 16)
    }


def test_by_default_the_changeable_columns_change_unless_they_are_no_reason():
    features = {"x": "gaussian", "plan": "categorical", "z": "gaussian"}
    record = RECORD | {"x": 57.0}
    free = fit(features, columns={"plan": {"changeable": True}})
    assert free.counterfactual(record, "good") == {"plan": "paid"}
    columns = {"plan": {"changeable": True, "reason": False}, "x": {"changeable": True}}
    withheld = fit(features, columns=columns)
    assert withheld.counterfactual(RECORD | {"x": 57.0}, "good").keys() == {"x"}
    assert withheld.counterfactual(record, "good", change=["plan"]) == {"plan": "paid"}
    with pytest.raises(bayesdsl.SpecError, match="every changeable column has 'reason: false'"):
        fit(features, columns={"plan": columns["plan"]}).counterfactual(record, "good")
    with pytest.raises(bayesdsl.SpecError, match=r"no column is changeable.*change=\[...\]"):
        fit(features).counterfactual(record, "good")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"to": "god"}, "no class 'god'; did you mean 'good'"),
        ({"change": ["incom"]}, "does not read a column 'incom'; did you mean 'income'"),
        ({"change": ["note"]}, "cannot change 'note': the model reads text"),
        ({"change": ["ratio"]}, "it is derived.*change 'x', 'income' instead"),
        ({"change": ["plan"]}, "does not keep the levels.*categorical feature of weight 0"),
        ({"change": []}, "no column is named"),
        ({"max_changes": 0}, "at least 1, not 0"),
        ({"max_changes": 1.5}, "whole number"),
    ],
)
def test_what_cannot_be_changed_is_refused(arguments, message):
    derived = {"ratio": "x / income", "pays": 'plan == "paid"'}
    model = fit(
        {"x": "gaussian", "ratio": "gaussian", "pays": "bernoulli", "note": "multinomial-text"},
        derived=derived,
    )
    with pytest.raises(bayesdsl.SpecError, match=message):
        model.counterfactual(RECORD, **{"to": "good", "change": ["x"], **arguments})


def test_a_bad_record_is_refused_as_in_prediction():
    with pytest.raises(bayesdsl.DataError, match="the record has no key 'x'"):
        fit({"x": "gaussian"}).counterfactual({}, "good", change=["x"])


def test_a_search_that_runs_out_of_budget_gives_no_answer(monkeypatch):
    monkeypatch.setattr(smallest_change, "_BUDGET", 2e6)
    with pytest.raises(bayesdsl.SpecError, match=r"cannot tell for certain.*out of its budget"):
        fit({"x": "gaussian", "z": "gaussian"}).counterfactual(RECORD, "good", change=["x", "z"])


def test_related_rows_count_but_do_not_change():
    main = TABLE.with_row_index("id")
    orders = {"id": [row for row, good in enumerate(IS_GOOD) for _ in range(row % 3 + int(good))]}
    spec = {"related": {"orders": {"key": "id"}}, "derived": {"n": "count(orders)"}}
    model = fit({"x": "gaussian", "n": "poisson"}, bayesdsl.Related(main, orders=orders), **spec)
    few, many = (RECORD | {"id": 1, "orders": [{"id": 1}] * count} for count in (0, 3))
    new = [model.counterfactual(record, "good", change=["x"])["x"] for record in (few, many)]
    assert new[0] > new[1] + 5
    with pytest.raises(bayesdsl.SpecError, match="'n': it comes from a related table"):
        model.counterfactual(few, "good", change=["n"])
    with pytest.raises(bayesdsl.SpecError, match="'id': what the model reads of related tables would change"):
        model.counterfactual(few, "good", change=["id"])


def test_columns_to_change_must_be_names():
    with pytest.raises(bayesdsl.SpecError, match="a list of names, not 3"):
        fit({"x": "gaussian"}).counterfactual(RECORD, "good", change=3)


@pytest.mark.parametrize("others", [{}, {"raw": "age"}], ids=["only masked", "also read as it is"])
def test_a_marker_of_null_if_is_outside_the_range_of_its_column(others):
    table = {"age": [20, 30, 40, 50, 60, 70, -999] * 5, "y": list("aaabbba") * 5}
    derived = {"known": "null_if(age, -999)"} | others
    spec = {"target": "y", "derived": derived, "features": dict.fromkeys(derived, "gaussian")}
    model = bayesdsl.compile(spec).fit(table)
    profile = model._fitted.summary.profiles["age"]
    assert (profile.span, profile.gaps) == (((-999, 70), False) if others else ((20, 70), True))
    if not others:
        assert 20 <= model.counterfactual({"age": 65}, "a", change=["age"])["age"] < 50
