import datetime as dt
import struct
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


def test_the_largest_workbook_that_is_written_can_be_read(monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_CELLS", 12)
    model = fitted({"x": "gaussian"}, {"x": [1, 2], "y": ["a", "b"]})
    model.write_predictions({"x": [1, 2]}, "out.xlsx", keep=["x"])
    assert model.predict("out.xlsx").to_list() == ["a", "b"]
    with pytest.raises(DataError, match="limit of 12 cells"):
        model.write_predictions({"x": [1, 2, 3]}, "out.xlsx", keep=["x"])


def test_formulas_without_a_saved_result_are_refused_in_the_columns_that_are_read():
    with pytest.raises(DataError, match=r"'x' has 2 formulas with no saved result.* at B3"):
        means(column([1, "=1+1", 3, "=2+2"]))
    assert means(column([1, 3], cells={"E1": "other", "E2": "=5"})) == [1, 3]


def test_the_zero_that_stands_in_for_a_result_is_not_read():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["x", "y"], [1, "a"], ["=2*3", "b"]]):
            sheet.write_row(row, 0, cells)
    with pytest.raises(DataError, match=r"1 formula with no saved result.* at A3"):
        means("t.xlsx")


def with_second_sheet(rows):
    book = openpyxl.load_workbook(saved([["x", "k", "y"], [1, "u", "a"], [5, "v", "b"]]))
    sheet = book.create_sheet("More")
    for row in rows:
        sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    "rows",
    [[["x", "k", "y"], [3, "u", "a"]], [["February"], [], ["Y", "note", "X", "k"], ["a", "", 3, "u"]]],
)
def test_a_second_sheet_of_the_same_table_needs_a_choice(rows):
    for read in (means, lambda path: bayesdsl.infer_spec(path, "y")):
        with pytest.raises(DataError, match=r"'Sheet', 'More'.*--sheet"):
            read(with_second_sheet(rows))
    assert means(Files("t.xlsx", sheet="More")) == [3]


@pytest.mark.parametrize(
    "rows",
    [
        [["x", "k", "y"]],
        [["y", "count"], ["a", 1]],
        [["name", "meaning"], ["x", "size"], ["y", "class"], ["k", "kind"]],
    ],
    ids=["a template", "a summary", "a list of the columns"],
)
def test_other_sheets_are_passed_over(rows):
    model = fitted({"x": "gaussian"}, with_second_sheet(rows))
    assert model.predict("t.xlsx").to_list() == ["a", "b"]


def test_an_empty_cell_of_one_column_is_a_row():
    model = fitted({"x": "gaussian"}, column([1, 6]))
    assert model.annotate(saved([["x"], [1], [], [6]]))["x"].to_list() == ["1", None, "6"]


@pytest.mark.filterwarnings("error")
def test_formulas_are_read_as_their_saved_results():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("B1", ["y", "a", "a", "a"])
        sheet.write("A1", "x")
        for row, (formula, result) in enumerate([("=1+1", 2), ("=1/0", "#DIV/0!"), ('=" "', " ")], 1):
            sheet.write_formula(row, 0, formula, None, result)
    assert means("t.xlsx") == [2]


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"])
def test_an_error_among_numbers_is_missing_in_a_workbook_and_in_its_csv(write, error):
    text = write("t.csv", f"x,y\n2,a\n{error},a\n")
    assert means(text) == means(saved([["x", "y"], [2, "a"], [error, "a"]])) == [2]


def ods(last_row):
    def row(*texts):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{''.join(map(cell.format, texts))}</table:table-row>"

    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="data">{row("x", "y")}{row(2, "a")}{last_row}</table:table>'
        archive.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    return "t.ods"


def test_repeated_cells_of_an_ods_sheet_count_towards_the_limit_unless_they_are_empty():
    block = (
        '<table:table-row table:number-rows-repeated="1000000">'
        '<table:table-cell table:number-columns-repeated="1000" {}/></table:table-row>'
    )
    assert means(ods(block.format(""))) == [2]
    with pytest.raises(DataError, match="'data' reaches row 1,000,002 and column ALL"):
        means(ods(block.format('office:value-type="float" office:value="1"')))


def test_an_xlsb_sheet_with_one_far_cell_is_refused_before_it_is_loaded():
    row, number = struct.pack("<BBI", 0, 4, 999_999), struct.pack("<BBIId", 5, 16, 999, 0, 1.0)
    with zipfile.ZipFile("t.xlsb", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("xl/worksheets/sheet1.bin", b"\x81\x01\x00" + row + number)
    with pytest.raises(DataError, match="reaches row 1,000,000 and column ALL"):
        means("t.xlsb")


def test_a_code_keeps_the_leading_zeros_that_its_format_shows():
    formats = {"B2": "00000", "B3": "00000", "B4": "00000", "B6": "00"}
    model = fitted({"x": "categorical"}, column([2134, 10001, 2.5, 2134, 3], formats=formats))
    assert set(model.parameters("x")["level"]) == {"02134", "10001", "2.5", "2134", "3"}
    assert fitted({"x": "poisson"}, column([7], formats={"B2": "000"})).parameters("x")["count"][0] == 1


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        ([["shop", "x (EUR)", "y"], ["north", 5, "a"]], "more than one sheet"),
        ([["north", 5, "a"], ["south", 6, "b"]] * 3, "'Feb' seems to continue 'Jan'"),
    ],
)
def test_a_sheet_that_continues_the_table_is_not_dropped(second, fault):
    def save_with(rows):
        with xlsxwriter.Workbook("two.xlsx") as book:
            first = [["shop", "x", "y"], ["north", 1, "a"], ["south", 2, "b"], ["south", 3, "b"]]
            for name, table in {"Jan": first, "Feb": rows}.items():
                sheet = book.add_worksheet(name)
                for index, row in enumerate(table):
                    sheet.write_row(index, 0, row)
        return "two.xlsx"

    with pytest.raises(DataError, match=fault):
        fitted({"x": "gaussian"}, save_with(second))
    summary = [["Shop", "Rows", "Mean"], ["north", 1, 1], ["south", 2, 2.5]]
    for other in (summary, [["id", "shop", "x"], [7, "north", 5]], [["shop", "x", "rows"], ["north", 1, 1]]):
        assert fitted({"x": "gaussian"}, save_with(other)).batches["rows"].to_list() == [3]
