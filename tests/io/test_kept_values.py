import csv
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from support import fitted

from bayesdsl import DataError

MODEL = fitted({"x": "gaussian"}, {"x": [1.0, 2, 8, 9], "y": list("AABB")})
PARIS = pl.Datetime("us", "Europe/Paris")

# A value, its type, and its text in a format that lacks the type. No worksheet cell holds any of them.
AS_TEXT = {
    "long decimal": (Decimal("98765432109876543210.50"), pl.Decimal(38, 2), "98765432109876543210.50"),
    "infinity": (-float("inf"), pl.Float64, "-inf"),
    "not a number": (float("nan"), pl.Float32, "NaN"),
    "old date": (date(1815, 6, 18), pl.Date, "1815-06-18"),
    "far date": (4_000_000, pl.Date, "+12921-08-18"),
    "early 1900": (datetime(1900, 1, 1, 6), pl.Datetime("ms"), "1900-01-01T06:00:00.000"),
    "nanoseconds": (10**18 + 1, pl.Datetime("ns"), "2001-09-09T01:46:40.000000001"),
    "zone": (1_700_000_000 * 10**6, PARIS, "2023-11-14T23:13:20.000000+01:00"),
    "zone before standard time": (-4_000_000_000 * 10**6, PARIS, "1843-03-31T16:53:20.000000+00:00"),
    "fine time": (time(1, 2, 3, 4), pl.Time, "01:02:03.000004"),
    "negative duration": (timedelta(hours=-36), pl.Duration, "-P1DT12H"),
    "bytes": (b"\x00\xfe", pl.Binary, "00fe"),
    "category": ("a b", pl.Categorical, "a b"),
    "object": (complex(1, 2), pl.Object, "(1+2j)"),
}
NESTED = {
    "list": ([[1, None], [], None], pl.List(pl.List(pl.Int8)), [[1, None], [], None]),
    "array": ([1.5, float("inf")], pl.Array(pl.Float64, 2), [1.5, "inf"]),
    "struct": (
        {'^"é.*$': [b"\xff"], "on": date(1, 2, 3), "note": "a\r\n}"},
        None,
        {'^"é.*$': ["ff"], "on": "0001-02-03", "note": "a\r\n}"},
    ),
    "map": ({"k": b"\x01"}, pl.Map(pl.String, pl.Binary), [{"key": "k", "value": "01"}]),
}


def kept(name, value, dtype=None):
    """The value and a null, as they are read back from this output."""
    table = pl.DataFrame({"x": [1, 2], "^k.*$": pl.Series([value, None], dtype=dtype)})
    MODEL.write_predictions(table, name, keep=["^k.*$"])
    if name.endswith(".xlsx"):
        return [cell.value for cell in openpyxl.load_workbook(name).active["A"][1:]]
    with Path(name).open(newline="", encoding="utf-8") as file:
        if name.endswith(".csv"):
            return [row["^k.*$"] or None for row in csv.DictReader(file)]
        return [json.loads(line)["^k.*$"] for line in file]


@pytest.mark.parametrize("name", ["o.csv", "o.ndjson", "o.xlsx"])
@pytest.mark.parametrize("case", AS_TEXT)
def test_a_value_is_text_where_the_format_lacks_its_type(write, name, case):
    value, dtype, text = AS_TEXT[case]
    assert kept(name, value, dtype) == [text, None]


@pytest.mark.parametrize("case", NESTED)
def test_a_nested_value_is_json(write, case):
    value, dtype, document = NESTED[case]
    assert kept("o.ndjson", value, dtype) == [document, None]
    for name in ("o.csv", "o.xlsx"):
        text, null = kept(name, value, dtype)
        assert (json.loads(text), null) == (document, None)


@pytest.mark.parametrize(("name", "read"), [("o.parquet", pl.read_parquet), ("o.arrow", pl.read_ipc)])
def test_a_typed_format_keeps_every_type(write, name, read):
    cases = {case: parts for case, parts in (AS_TEXT | NESTED).items() if case != "object"}
    table = pl.DataFrame([pl.Series(case, [value], dtype) for case, (value, dtype, _) in cases.items()])
    MODEL.write_predictions(table.with_columns(x=1), name, keep=table.columns)
    assert read(name).select(table.columns).equals(table)
    assert read(name).select(table.columns).schema == table.schema


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (999_999_999_999_999, 999_999_999_999_999),
        (-(10**15) - 1, "-1000000000000001"),
        (Decimal("19.990000000000000000"), 19.99),
        (0.1 + 0.2, 0.30000000000000004),
        (1e-300, 1e-300),
        (True, True),
        (date(1900, 3, 1), datetime(1900, 3, 1)),
        (datetime(2024, 2, 29, 1, 2, 3, 4000), datetime(2024, 2, 29, 1, 2, 3, 4000)),
        (time(23, 59, 59), time(23, 59, 59)),
        (timedelta(days=70, seconds=1), timedelta(days=70, seconds=1)),
        (" a\nb ", " a\nb "),
    ],
)
def test_a_workbook_has_a_typed_cell_wherever_one_is_exact(write, value, cell):
    assert kept("o.xlsx", value) == [cell, None]


@pytest.mark.parametrize(
    ("name", "read"),
    [("o.csv", pl.read_csv), ("o.ndjson", pl.read_ndjson), ("o.xlsx", pl.read_excel)],
)
def test_line_ends_are_kept(write, name, read):
    notes = ["a\r\nb", "c\rd", "e\nf"]
    MODEL.write_predictions({"x": [1, 2, 3], "note": notes}, name, keep=["note"])
    assert read(name)["note"].to_list() == notes


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        (2**60 + 1, 0.5, ["1152921504606846977", "0.5"]),
        (3, 0.5, [3.0, 0.5]),
        (None, 7, [None, 7]),
        (date(2020, 1, 2), 7, ["2020-01-02", "7"]),
        (timedelta(days=1), "soon", ["P1D", "soon"]),
        ([], [1], [[], [1]]),
    ],
)
def test_files_that_differ_in_a_columns_type_lose_nothing(write, first, second, together):
    pl.DataFrame({"x": [1], "k": [first]}).write_parquet("1.parquet")
    pl.DataFrame({"x": [1], "k": [second]}).write_parquet("2.parquet")
    MODEL.write_predictions(["1.parquet", "2.parquet"], "o.parquet", keep=["k"])
    assert pl.read_parquet("o.parquet")["k"].to_list() == together


@pytest.mark.parametrize(
    ("name", "value", "dtype", "words"),
    [("o.xlsx", "😀" * 20_000, None, "32,767 characters"), ("o.csv", 2**31 - 1, pl.Date, "write Parquet")],
    ids=["long text", "endless date"],
)
def test_a_value_that_cannot_be_written_is_refused(write, name, value, dtype, words):
    with pytest.raises(DataError, match=words):
        kept(name, value, dtype)
    assert not list(Path().iterdir())
