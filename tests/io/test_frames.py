import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import fitted

import bayesdsl
from bayesdsl import DataError

NAN = float("nan")
FORMS = pytest.mark.parametrize(
    "form",
    [
        lambda columns: columns,
        lambda columns: {name: np.fromiter(values, object) for name, values in columns.items()},
        lambda columns: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        lambda columns: pd.DataFrame(columns, dtype=object),
    ],
    ids=["lists", "arrays", "records", "pandas"],
)


def levels(table, name="x"):
    return set(fitted({name: "categorical"}, table).parameters(name)["level"])


def means(table, name="x", **top):
    return fitted({name: "gaussian"}, table, **top).parameters(name)["mean"].to_list()


@FORMS
@pytest.mark.parametrize("gap", [NAN, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), Decimal("NaN")])
def test_nan_among_strings_is_missing_and_the_word_is_not(form, gap):
    assert levels(form({"x": [gap, "red", "NaN"], "y": list("aab")})) == {"red", "NaN"}


@FORMS
def test_a_mixture_of_types_loses_no_value(form):
    cells = [7, "seven", 2.5, True, dt.date(2020, 1, 2), 10**40]
    assert levels(form({"x": cells, "y": list("aaabbb")})) == {
        "7",
        "seven",
        "2.5",
        "true",
        "2020-01-02",
        str(10**40),
    }


@FORMS
def test_the_decimal_mark_is_not_for_numbers_among_text(form):
    assert means(form({"x": [1.125, "1.125"], "y": ["a", "b"]}), data={"decimal": ","}) == [1.125, 1125]


@FORMS
def test_column_names_that_are_not_text_match_by_their_text(form):
    assert means(form({0: [1, 4], 2024: ["a", "b"]}), "0", target="2024") == [1, 4]


@FORMS
@pytest.mark.parametrize("labels", [["a", ["a", "b"], "b"], [["a"], ("b",), "b"], [1, {2}, 3]])
def test_a_list_among_single_labels_is_refused(form, labels):
    with pytest.raises(DataError, match=r"column 'y' has the (list|set) .* in row [01] "):
        means(form({"x": [1, 2, 3], "y": labels}))


@FORMS
def test_unused_lists_pass_through(form):
    table = form({"x": [1, 2, 3], "y": list("aab"), "tags": [["p", "q"], NAN, []], "odd": ["p", ["q"], 1]})
    tags = fitted({"x": "gaussian"}, table).annotate(table)["tags"]
    assert (tags.dtype, tags.to_list()) == (pl.List(pl.String), [["p", "q"], None, []])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (pd.cut([1, 7, 99], [0, 5, 10]), {"(0, 5]", "(5, 10]"}),
        (pd.interval_range(0, 3, closed="left"), {"[0, 1)", "[1, 2)", "[2, 3)"}),
        (pd.PeriodIndex(["2021-01", None, "2021-03"], freq="M"), {"2021-01", "2021-03"}),
        (pd.Categorical(pd.PeriodIndex(["2021Q1", "2021Q2", None], freq="Q")), {"2021Q1", "2021Q2"}),
        (np.array([pd.Period("2021"), NAN, pd.Interval(0, 1)], object), {"2021", "(0, 1]"}),
    ],
)
@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_intervals_and_periods_are_levels_as_pandas_prints_them(form, cells, names):
    assert levels(form({"x": cells, "y": list("abb")})) == names


def test_intervals_and_periods_are_the_same_through_arrow_and_parquet(write):
    months = pd.PeriodIndex(["2021-01", None, "2021-03"], freq="M")
    bands = pd.arrays.IntervalArray.from_tuples([(0.5, 1), None, (1, 2)])
    frame = pd.DataFrame({"x": months, "band": bands, "y": list("abb")})
    frame.to_parquet("t.parquet")
    for table in (frame, pa.table(frame), "t.parquet"):
        assert levels(table) == {"2021-01", "2021-03"}
        assert levels(table, "band") == {"(0.5, 1.0]", "(1.0, 2.0]"}


def test_a_long_id_keeps_its_digits_beside_nan():
    assert levels({"x": [2**60 + 1, NAN], "y": ["a", "b"]}) == {str(2**60 + 1)}


@pytest.mark.parametrize("extra", [[], ["p"], ["p", "q"], np.arange(4), {"k": [1, 2]}])
def test_a_record_with_a_list_is_one_row(extra):
    model = fitted({"x": "gaussian"}, {"x": [1, 2, 8, 9], "y": list("aabb")})
    assert model.predict({"extra": extra, "x": 8}).to_list() == ["b"]
    assert model.predict({"x": [1, 8], "source": "web"}).to_list() == ["a", "b"]


def test_columns_of_different_lengths_are_named():
    with pytest.raises(DataError, match="'x' has 3 values and 'y' has 2"):
        means({"x": [1, 2, 3], "y": ["a", "b"]})


NESTED = [
    {"y": "a", "m": {"size": {"cm": 2.5}, "kind": "u"}},
    {"y": "a", "m": None},
    {"y": "b", "m": {"size": {"cm": 7.0}, "kind": "v"}},
]


@pytest.fixture(params=["records", "polars", "lazy", "pandas", "arrow", "parquet", "ndjson", "json"])
def nested(request, write):
    pl.DataFrame(NESTED).write_parquet("t.parquet")
    return {
        "records": NESTED,
        "polars": pl.DataFrame(NESTED),
        "lazy": pl.LazyFrame(NESTED),
        "pandas": pd.DataFrame(NESTED),
        "arrow": pa.Table.from_pylist(NESTED),
        "parquet": "t.parquet",
        "ndjson": write("t.ndjson", "\n".join(map(json.dumps, NESTED))),
        "json": write("t.json", json.dumps(NESTED)),
    }[request.param]


def test_fields_are_read_with_dots_and_the_struct_by_its_name(nested):
    assert means(nested, "m.size.cm") == [2.5, 7]
    fitted({"M.Kind": "categorical"}, nested).write_predictions(nested, "o.parquet", keep=["m", "m.size.cm"])
    kept = pl.read_parquet("o.parquet")
    assert kept["m"].to_list() == [row["m"] for row in NESTED]
    assert kept["m.size.cm"].to_list() == [2.5, None, 7]


def test_a_misspelt_field_is_offered_its_name(nested):
    with pytest.raises(DataError, match=r"did you mean 'm\.kind'"):
        levels(nested, "m.kinb")


def test_a_real_column_wins_over_a_field():
    assert means(pl.DataFrame({"a": [{"b": 1}, {"b": 2}], "a.b": [5, 6], "y": ["p", "q"]}), "a.b") == [5, 6]


def test_a_single_record_may_be_nested():
    model = fitted({"m.kind": "categorical"}, NESTED[::2])
    assert model.predict({"m": {"kind": "v", "tags": [1, [2]]}}).to_list() == ["b"]


def test_init_chooses_among_fields():
    rows = [{"m": {"y": "ab"[row % 2], "size": {"cm": row / 7}}} for row in range(40)]
    assert list(bayesdsl.infer_spec(rows, "m.y").features) == ["m.size.cm"]
