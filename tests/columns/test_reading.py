import datetime
import gzip
import io

import numpy as np
import openpyxl
import polars as pl
import pytest
from support import data_file, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files

FEATURES = {"zip": "categorical", "fee": "gaussian", "paid": "bernoulli", "note": "multinomial-text"}
CLEAN = (
    "zip,fee,paid,note,y\n01234,1.5,yes,très "
    "bien,A\n1234,1200.25,no,late,B\nNA,3,yes,late again,A\n01234,,no,ok,B\n"
)
HEADER, *ROWS = CLEAN.splitlines()
BODY = "\n".join(ROWS) + "\n"
FRAME = pl.read_csv(io.StringIO(CLEAN), schema_overrides={"zip": pl.String})


def assert_clean(table, **top):
    model, clean = fitted(FEATURES, table, **top), fitted(FEATURES, FRAME)
    for name in (None, *FEATURES):
        assert model.parameters(name).equals(clean.parameters(name))
    assert model.predict(table).equals(clean.predict(FRAME))


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


UNTIDY = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "bare separators": ",,,,\n" + CLEAN.replace("\n", "\n,,,,\n") + ",,\n",
    "spaces": CLEAN.replace(",", " , "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces around quotes": each_line(lambda line: ' "' + line.replace(",", '" , "') + '" '),
    "upper-case names": HEADER.upper() + "\n" + BODY,
    "reversed columns": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "unnamed columns": each_line(lambda line: f",{line},,"),
    "a separator after each row": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": 'Fees, "paid" and not\nsep=,\n\n' + CLEAN,
    "padded title": "Fees,,,,\n" + CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "continental thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "currency and spaces": CLEAN.replace("1200.25", "$1 200.25").replace("1.5", "$１.５"),
    "1.0 for 1": CLEAN.replace("\n1234,", "\n1234.0,").replace("yes", "1.0").replace(",no,", ",0.0,"),
    "usual markers": CLEAN.replace(",,", ", n/a ,"),
    "newline in quotes": CLEAN.replace("late again", '"late,\r\nagain"'),
    "quotes as text": CLEAN.replace("late again", '"late" again').replace(",ok", ',ok"'),
    "nul in text": CLEAN.replace("très bien", "très\0bien"),
}


@pytest.mark.parametrize("text", UNTIDY.values(), ids=UNTIDY)
@pytest.mark.parametrize("chunk", [None, 70])
def test_an_untidy_file_reads_as_the_clean_one(write, monkeypatch, text, chunk):
    if chunk:
        monkeypatch.setattr("bayesdsl.io.csv.reader._CHUNK_BYTES", chunk)
    assert_clean(write("export.dat", text))


@pytest.mark.parametrize(
    "method",
    [
        "write_parquet",
        "write_ipc",
        "write_ipc_stream",
        "write_ndjson",
        "write_json",
        "write_excel",
        "write_csv",
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_format_is_known_by_its_content(write, method, pack):
    getattr(FRAME, method)(content := io.BytesIO())
    assert_clean(write("table [1]", pack(content.getvalue())))


def test_several_files_globs_and_folders_are_one_table(write, tmp_path):
    write("a.csv", "\n".join([HEADER, *ROWS[:2]]))
    FRAME[2:].select(FRAME.columns[::-1]).write_parquet("b.parquet")
    for table in (["a.csv", "b.parquet"], "*.*", tmp_path):
        assert_clean(table)


def test_a_file_without_a_header_takes_the_declared_columns(write):
    data = {"columns": HEADER.split(",")}
    assert_clean(write("t.csv", BODY), data=data)
    with pytest.warns(BayesDSLWarning, match="skipped 'Fees' as a title"):
        assert_clean(write("titled.csv", "Fees\n" + BODY), data=data)
    assert_clean(Files("titled.csv", skip_rows=1), data=data)


def test_a_model_does_not_force_its_training_format_on_new_files(write):
    data = {
        "separator": ";",
        "encoding": "cp1252",
        "decimal": ",",
        "skip_rows": 1,
        "columns": HEADER.split(","),
        "missing": ["-9"],
    }
    model = fitted(
        FEATURES,
        write("old.csv", ("junk\n" + BODY.replace(",", ";").replace(".", ",")).encode("cp1252")),
        data=data,
    )
    unlabelled = "".join(row[:-2] + "\n" for row in ROWS)
    for text in (CLEAN, BODY, unlabelled, CLEAN.replace(",,", ",-9.0,")):
        assert model.predict_proba(write("new.csv", text)).equals(
            fitted(FEATURES, FRAME).predict_proba(FRAME)
        )


@pytest.mark.parametrize(
    ("content", "words", "mend"),
    [
        (CLEAN.encode("cp1252"), r"t\.csv:2: .*not valid UTF-8.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        (BODY, "not a header.*--columns", {"columns": HEADER.split(",")}),
        (CLEAN.replace(",late,", ',"late,'), r"t\.csv:3: .*quote.*--quote none", {"quote": "none"}),
        (
            CLEAN.replace(",late,", ',"late,').replace("again", 'again"').replace(",ok", ',ok"'),
            "lines 3 to 4.*--quote none",
            {"quote": "none"},
        ),
        (CLEAN.replace(",ok,", ","), r"t\.csv:5: 4 fields where 5", None),
        (CLEAN.replace("late again", "late, again"), r"t\.csv:4: 6 fields.*quotes", None),
        (CLEAN + CLEAN.upper(), r"t\.csv:6: the header is repeated", None),
        (CLEAN.replace("note", "notes"), "no column 'note'; did you mean 'notes'", None),
        (each_line(lambda line: f"{line},{line.split(',')[1]}"), "both named 'fee'", None),
        ("\n\n" + CLEAN.replace(",3,", ",three,"), r"'three' on line 6 \(row 2", None),
        (gzip.compress(CLEAN.encode() * 50)[:-12], "gzip", None),
        (b"PAR1\x15\x00 cut off", "cannot read", None),
        (b"PK\x03\x04 cut off", "not a readable workbook", None),
        ("", "is empty", None),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause_and_the_mend(write, content, words, mend):
    with pytest.raises(DataError, match=words):
        fitted(FEATURES, write("t.csv", content))
    if mend:
        assert_clean(Files("t.csv", **mend))


def numbers(write, cells, **settings):
    path = write("n.csv", "x;y\n" + "".join(f"{cell};{label}\n" for label, cell in enumerate(cells)))
    return fitted({"x": "gaussian"}, Files(path, **settings)).parameters("x")["mean"].to_list()


def test_an_unclear_decimal_mark_needs_evidence_or_the_option(write):
    with pytest.raises(DataError, match=r"'1,234' on line 2.*--decimal"):
        numbers(write, ["1,234", "5"])
    with pytest.raises(DataError, match="other decimal mark"):
        numbers(write, ["1,5", "2.5"])
    assert numbers(write, ["1,234", "5"], decimal=",") == numbers(write, ["1,234", "5,0"]) == [1.234, 5]
    assert numbers(write, ["1,234", "5"], decimal=".") == numbers(write, ["1.234", "5,0"]) == [1234, 5]
    with pytest.raises(DataError, match=r"'1\.234'.*--decimal"):
        fitted({"x": "gaussian"}, write("t.csv", "x;other;y\n1.234;2,5;A\n"))


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-25",
        "2024/3/25",
        "25/03/2024",
        "3/25/24",
        "25.03.2024",
        "25 Mar 2024",
        "March 25th, 2024",
        "25-Mar-24",
        "2024-03-25T09:00:00+09:00",
        "3/25/2024 12:00 AM",
        "2024년 3월 25일",
        "Mon, 25 Mar 2024 00:00:00 GMT",
    ],
)
def test_dates_have_many_spellings(write, cell):
    assert numbers(write, [cell]) == [datetime.datetime(2024, 3, 25, tzinfo=datetime.UTC).timestamp()]


def test_an_unclear_date_order_needs_evidence_or_the_option(write):
    for cell, orders in (("01/02/2024", "day-first or month-first"), ("15.08.25", "day-first or year-first")):
        with pytest.raises(DataError, match=f"line 2.*{orders}.*--date-order"):
            numbers(write, [cell])
    assert numbers(write, ["01/02/2024"], date_order="day-first") == numbers(write, ["2024-02-01"])
    assert numbers(write, ["15.08.25"], date_order="year-first") == numbers(write, ["2015-08-25"])
    assert numbers(write, ["01/02/2024", "01/13/2024"]) == numbers(write, ["2024-01-02", "2024-01-13"])
    with pytest.raises(DataError, match="other way round"):
        numbers(write, ["13/01/2024", "01/13/2024"])


def test_only_declared_markers_are_missing_in_levels_and_labels(write):
    path = write("t.csv", "c,y\nNA,none\n?,NA\n")
    assert fitted({"c": "categorical"}, path).classes == ["NA", "none"]
    assert fitted({"c": "categorical"}, path, data={"missing": "?"}).parameters("c")[
        "level"
    ].unique().to_list() == ["NA"]


def test_a_late_decimal_is_no_surprise(write):
    path = write("t.csv", "x,y\n" + "1,A\n" * 90_000 + "0.5,B\n")
    assert fitted({"x": "gaussian"}, path).parameters("x")["mean"].to_list() == [1, 0.5]


def test_a_file_of_one_column_keeps_its_commas_and_its_quoted_empty_rows(write):
    model = fitted({"note": "multinomial-text"}, FRAME)
    assert model.annotate(write("t.csv", 'note\nlate, again\n""\nok\n\n'))["note"].to_list() == [
        "late, again",
        "",
        "ok",
    ]


@pytest.mark.parametrize("chunk", [3, 999])
@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("note\nlate\n\nok\n\n\n", ["late", None, "ok"]),
        ("note\r\n\r\nlate\r\nok\r\n\r\n\r\nok", [None, "late", "ok", None, None, "ok"]),
    ],
)
def test_an_empty_line_of_one_column_is_a_row(write, monkeypatch, text, cells, chunk):
    monkeypatch.setattr("bayesdsl.io.csv.reader._CHUNK_BYTES", chunk)
    assert (
        fitted({"note": "multinomial-text"}, FRAME).annotate(write("t.csv", text))["note"].to_list() == cells
    )


def test_a_double_spaced_column_has_no_missing_rows(write):
    path = write("t.csv", "note\r\r\nlate\r\r\nok\r\r\n")
    assert fitted({"note": "multinomial-text"}, FRAME).annotate(path)["note"].to_list() == ["late", "ok"]


def test_a_workbook_is_found_on_its_sheet_below_its_title_with_every_digit(write):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in (["Fees"], [], [" X ", "Y"], [1.5e-12, 1], [], ["0.25", 2], [0.123456789012345, 3]):
        sheet.append(row)
    book.save("t.xlsx")
    model = fitted({"x": "gaussian"}, "t.xlsx")
    assert (model.classes, model.parameters("x")["mean"].to_list()) == (
        [1, 2, 3],
        [1.5e-12, 0.25, 0.123456789012345],
    )
    with pytest.raises(DataError, match="its sheets are 'Sheet', 'Data'"):
        fitted({"x": "gaussian"}, Files("t.xlsx", sheet="2024"))


def test_validate_reports_absent_columns_and_bad_values_together(write):
    with pytest.raises(DataError) as caught:
        bayesdsl.validate(
            {"target": "y", "features": FEATURES}, write("t.csv", "zip,fee,paid,y\n1,x,maybe,A\n")
        )
    assert all(
        words in str(caught.value) for words in ("no column 'note'", "'fee' has 'x'", "'paid' has 'maybe'")
    )


def test_algerian_fires_gets_a_message_naming_its_bad_lines():
    with pytest.raises(DataError, match=r"(?s):126: 1 field.*:127: the header is repeated.*:171: 13 fields"):
        bayesdsl.infer_spec(data_file("algerian_fires/fires.csv"), "Classes")


def test_the_numbers_of_air_quality_read_correctly():
    path = data_file("air_quality/AirQualityUCI.csv")
    model = fitted({"CO(GT)": "gaussian"}, path, "Time", data={"missing": [-200]})
    column = pl.read_csv(path, separator=";", decimal_comma=True, infer_schema_length=None)["CO(GT)"]
    learned = model.parameters("CO(GT)")
    assert model.parameters()["count"].sum() == 9357
    assert np.average(learned["mean"], weights=learned["count"]) == pytest.approx(
        column.filter(column != -200).mean()
    )


def test_percentages_and_bracketed_negatives_are_numbers(write):
    assert numbers(write, ["12%", "2,5 %"]) == [0.12, 0.025]
    assert numbers(write, ["$1,575.09", "($306.04)"]) == [1575.09, -306.04]
    with pytest.raises(DataError, match="'12%' on line 2"):
        numbers(write, ["12%", "12"])


def test_a_slip_in_the_target_is_matched_against_the_header_and_not_the_title(write):
    with pytest.raises(DataError, match="did you mean 'paid'"):
        bayesdsl.infer_spec(write("t.csv", "Exported,today,,,\n" + CLEAN), "payd")
