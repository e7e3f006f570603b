import datetime as dt
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files, limits

pytestmark = pytest.mark.usefixtures("write")
SYSTEMS = pytest.mark.parametrize("mac", [False, True], ids=["1900", "1904"])


def saved(rows, *, mac=False, merged=(), formats=None, cells=None):
    book = openpyxl.Workbook()
    if mac:
        book.epoch = CALENDAR_MAC_1904
    for row in rows:
        book.active.append(row)
    for at, value in (cells or {}).items():
        book.active[at] = value
    for at, code in (formats or {}).items():
        book.active[at].number_format = code
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save("t.xlsx")
    return "t.xlsx"


def column(values, **options):
    """A class for each value, in a table that does not start in column A."""
    return saved([[None, "x", "y"], *([None, value, at] for at, value in enumerate(values))], **options)


def means(table):
    return fitted({"x": "gaussian"}, table).parameters("x")["mean"].to_list()


def kept(table, name="x"):
    model = fitted({"y": "categorical"}, {"y": [0, 1], "label": ["a", "b"]}, target="label")
    model.write_predictions(table, "kept.parquet", keep=[name])
    return pl.read_parquet("kept.parquet")[name].to_list()


@SYSTEMS
def test_times_of_day_are_seconds(mac):
    times = [dt.time(0, 0), dt.time(6, 30), dt.time(23, 59, 59, 500_000)]
    assert means(column(times, mac=mac)) == [0, 23_400, 86_399.5]


@SYSTEMS
def test_durations_are_seconds_at_any_length(mac):
    durations = [dt.timedelta(hours=hours) for hours in (0, 2, 24, 49.5, -3, 24 * 60, 24 * 20_000)]
    assert means(column(durations, mac=mac)) == [duration.total_seconds() for duration in durations]


def test_a_sum_of_times_keeps_its_days_under_a_clock_format():
    assert means(column([1.25, 2.5], formats={"B2": "h:mm", "B3": 'd "days" h:mm'})) == [108_000, 216_000]


@SYSTEMS
@pytest.mark.parametrize("first", [dt.datetime(1904, 1, 2), dt.datetime(1999, 12, 31, 18, 30)])
def test_dates_are_the_same_in_both_systems(mac, first):
    dates = [first, dt.datetime(2024, 2, 29, 9)]
    table = column(dates, mac=mac, formats={"B3": "h:mm"})
    assert means(table) == [date.replace(tzinfo=dt.UTC).timestamp() for date in dates]


@SYSTEMS
def test_kept_times_are_spelled_as_the_sheet_shows_them(mac):
    table = column(
        [dt.time(0, 0), dt.timedelta(hours=30), -dt.timedelta(minutes=5), dt.date(2020, 5, 1)], mac=mac
    )
    assert kept(table) == ["00:00:00", "30:00:00", "-00:05:00", "2020-05-01"]


def test_init_takes_durations_for_numbers():
    table = saved([["x", "y"], *([dt.timedelta(minutes=row**3 % 4001), "ab"[row % 2]] for row in range(40))])
    assert bayesdsl.infer_spec(table, "y").to_dict()["features"] == {"x": {"distribution": "gaussian"}}


def test_text_that_looks_like_a_date_is_unchanged():
    texts = ["2021-03-04 00:00:00", "1899-12-31 10:00:00", "1899-12-31 was a Sunday", "1-2", "007"]
    assert kept(column([*texts, dt.date(2021, 3, 4)])) == [*texts, "2021-03-04"]


@pytest.mark.parametrize(("settings", "text"), [({"decimal": ","}, "7.250"), ({}, "7.250,0")])
def test_the_decimal_mark_is_for_text_cells_alone(settings, text):
    assert means(Files(column([7.125, text, 1e-12]), **settings)) == [7.125, 7250, 1e-12]


def test_a_number_as_a_level_is_the_same_under_a_decimal_comma():
    model = fitted({"x": "categorical"}, Files(column([1.125, "1,125", 3]), decimal=","))
    assert set(model.parameters("x")["level"]) == {"1.125", "3"}


def test_a_merged_cell_has_its_value_in_every_row_and_column():
    rows = [["Survey"], ["y", "w", "x"], ["a", 0, 1], [None, 5, None], [None, 0, 3], ["b", 0, 8.5], [None, 1]]
    table = saved(rows, merged=["A1:C1", "A3:A5", "B4:C4", "A6:A7", "C6:C7"])
    parameters = fitted({"x": "gaussian"}, Files(table, decimal=",")).parameters("x")
    assert parameters.select("count", "mean").rows() == [(3, 3), (2, 8.5)]


def test_a_header_may_be_merged_over_two_rows():
    rows = [["y", "Sizes"], [None, "x", "z"], *(["ab"[row % 2], row / 3, row / 7] for row in range(30))]
    table = saved(rows, merged=["A1:A2", "B1:C1"])
    assert list(bayesdsl.infer_spec(table, "y").features) == ["x", "z"]


def test_a_record_merged_over_two_rows_counts_once():
    table = saved([["x", "y"], [1, "a"], [], [3, "a"], [5, "b"]], merged=["A2:A3", "B2:B3"])
    assert means(table) == [2, 5]


def test_a_heading_across_the_table_is_not_a_label():
    table = saved([["note", "x", "y"], ["", 1, "a"], ["Autumn"], ["", 5, "b"]], merged=["A3:C3"])
    with pytest.warns(BayesDSLWarning, match="1 row without a label"):
        assert means(table) == [1, 5]


def test_a_far_cell_is_refused_and_a_far_style_is_not():
    with pytest.raises(DataError, match=r"reaches row 900,000 and column ZZ.*10,000,000 cells"):
        means(column([1, 2], cells={"ZZ900000": "note"}))
    assert means(column([1, 2], formats={"ZZ900000": "0.0"})) == [1, 2]


def test_another_sheet_can_be_chosen_beside_one_that_is_too_large(cli):
    book = openpyxl.load_workbook(column([1.5, 2.5]))
    book.create_sheet("Scrap")["ZZ900000"] = 1
    book.save("t.xlsx")
    Path("s.yaml").write_text("target: y\nfeatures: {x: gaussian}\n")
    assert "--sheet" in cli("fit", "s.yaml", "t.xlsx", "-o", "m.bayes", code=1).output
    cli("fit", "s.yaml", "t.xlsx", "-o", "m.bayes", "--sheet", "1")


def test_a_shared_string_counts_for_every_cell_that_uses_it():
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x", *["w" * 32_000] * 7_000])
    with pytest.raises(DataError, match="200,000,000 bytes of text"):
        means("t.xlsx")


@pytest.mark.parametrize(("limit", "words"), [("WORKBOOK_BYTES", "unpacks to"), ("MERGED_RANGES", "merged")])
def test_the_other_limits_are_named(monkeypatch, limit, words):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(DataError, match=words):
        means(column([1, 2], merged=["E1:E2", "F1:F2"]))


@pytest.mark.parametrize("damage", [(b"</sheetData>", b""), (b'r="B2"', b'r="2B"')])
def test_a_damaged_sheet_is_refused(damage):
    with zipfile.ZipFile(column([1, 2])) as whole, zipfile.ZipFile("bad.xlsx", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name).replace(*damage))
    with pytest.raises(DataError, match="not a readable workbook"):
        means("bad.xlsx")
