import csv
import io

import openpyxl
import polars as pl
import pytest
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files

HEADER = "shop,x,n,y\n"
ROWS = [f"{'North' if i < 12 else 'South'},{i + 1},{i % 3 + 1},{'ab'[i % 2]}\n" for i in range(24)]
NORTH, SOUTH, BODY = "".join(ROWS[:12]), "".join(ROWS[12:]), "".join(ROWS)
MODEL = fitted({"x": "gaussian"}, {"x": [1, 2, 5, 6], "y": list("aabb")})


@pytest.fixture(params=["csv", "xlsx"])
def save(request, write):
    """Write CSV text as it is, or as a workbook with typed numbers."""

    def save(text):
        if request.param == "csv":
            return write("t.csv", text)
        book = openpyxl.Workbook()
        for row in csv.reader(io.StringIO(text)):
            book.active.append([int(cell) if cell.isdecimal() else cell or None for cell in row])
        book.save("t.xlsx")
        return "t.xlsx"

    return save


SKIPPED = {
    "a total": BODY + "Total,300,48,\n",
    "a total as the label": BODY + ",300,48,TOTAL:\n",
    "a total on top": "Grand total,300,48,\n" + BODY,
    "a total with a mean": BODY + "\nSumme,300,2,\n",
    "a total in money": BODY + 'Total,"$300.00",,\n',
    "a total without a name": BODY + ",300,48,\n",
    "a total under an unknown name": BODY + "All,300,48,\n",
    "a signature": BODY + "\nPrepared by:,the finance team,,\n",
    "a page number": BODY + "Page 1 of 1,,,\n",
    "subtotals": NORTH + "North Total,78,24,\n" + SOUTH + "South Total,222,24,\nGrand Total,300,48,\n",
    "subtotals as labels": NORTH + "North,78,24,Subtotal\n" + SOUTH + "South,222,24,Subtotal\n",
    "rows after a total": NORTH + "Total,78,24,\n" + SOUTH,
    "a total and notes": BODY + "Total,300,48,\n,,,\nSource: tills,,,\nFigures are rounded,,,\n",
    "a source": BODY + "Source: tills,,,\n",
    "a source with commas": BODY + "Source: tills, 2023\n",
    "a source in two cells": BODY + "Source:,the tills,,\n",
    "a footnote": BODY + "* closed on Sundays\n",
    "a note set apart": BODY + "\nFigures are provisional,,,\n",
    "a count of rows": BODY + "(24 rows)\n",
    "units": ",kg,pieces,\n" + BODY,
    "one unit alone": ",$,,\n" + BODY,
    "SurveyMonkey": ",,,Response\n" + BODY,
    "questions": "Which shop?,How much?,How many?,Did you buy?\n" + BODY,
    "Qualtrics": "Shop,Size,Count,Bought\n" + ",".join(['"{""ImportId"":""Q""}"'] * 4) + "\n" + BODY,
}


@pytest.mark.parametrize("text", SKIPPED.values(), ids=SKIPPED)
def test_rows_that_are_surely_not_data_are_skipped(save, text):
    with pytest.warns(BayesDSLWarning, match=r"skipped \d .*from line \d+"):
        table = MODEL.annotate(save(HEADER + text))
    assert table["x"].to_list() == [str(i + 1) for i in range(24)]


REFUSED = {
    "a total that does not add up": (HEADER + BODY + "Total,290,40,\n", 26, "totals"),
    "a large total as a label": ("x,y\n1,a\n2,b\n3,a\n90,Total\n", 5, "totals"),
    "a total without numbers": (HEADER + BODY + "Total,,,\n", 26, "total"),
    "an average": (HEADER + BODY + "Total,300,48,\nAverage,12.5,2,\n", 27, "summary"),
    "a bare remark": (HEADER + BODY + "Figures are provisional,,,\n", 26, "note"),
    "a word set apart": (HEADER + BODY + "\nConfidential,,,\n", 27, "note"),
    "one unit": (HEADER + "place,kg,,outcome\n" + BODY, 2, "second header"),
    "a header in capitals": (HEADER + NORTH + HEADER.upper() + SOUTH, 14, "repeated"),
    "rows above the header": (ROWS[0] + HEADER + BODY, 1, "--skip-rows 1"),
}


@pytest.mark.parametrize(("text", "line", "words"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_row_is_refused_with_its_line(save, text, line, words):
    with pytest.raises(DataError, match=f"(?i):{line}: .*{words}"):
        MODEL.predict(save(text))


KEPT = {
    "a level named Total": "x,y\n"
    + "".join(f"{i % 4 + 1},{['Partial', 'Total'][i % 3 == 0]}\n" for i in range(40)),
    "flags beside Total": "x,y\n" + "1,Partial\n1,Total\n" * 20,
    "a company named Total": HEADER + BODY + "Total,20,2,a\n",
    "a level named Average": "x,y\n" + "1,Poor\n5,Good\n3,Average\n" * 10,
    "a last row with gaps": HEADER + BODY + "South,,,\n",
    "a new name with gaps": HEADER + BODY + "East,,,\n",
    "a last row without text": HEADER + BODY + ",30,2,\n",
    "blank rows throughout": HEADER + "\n".join(ROWS) + "\nEast,,,\n",
    "a first row with gaps": HEADER + "East,NA,,c\n" + BODY,
    "a text that starts as a note": "text,x\n" + "call me when you get home,1\n" * 20 + "Note: buy milk,\n",
    "a text with a total": "text,x,y\n" + "all went well,1,\n" * 20 + "total waste,1,\n",
    "a note with its figures": HEADER + BODY + "Note: new,3,1,a\n",
}


@pytest.mark.parametrize("text", KEPT.values(), ids=KEPT)
def test_data_that_resembles_them_is_kept(save, text):
    assert len(MODEL.predict(save(text))) == len([line for line in text.splitlines() if line]) - 1


def test_totals_are_found_across_chunks_and_with_decimal_commas(write, monkeypatch):
    monkeypatch.setattr("bayesdsl.io.csv.reader._CHUNK_BYTES", 500)
    text = "x;y\n" + "1,5;a\n2,25;b\n" * 400 + "1.500,00;Gesamt\n\nQuelle: Kasse;\n"
    with pytest.warns(BayesDSLWarning, match="from line 80[24]"):
        counts = fitted({"x": "gaussian"}, write("t.csv", text)).parameters()["count"]
    assert counts.to_list() == [400, 400]


def test_a_first_spec_has_no_class_for_a_second_header(save):
    with pytest.warns(BayesDSLWarning, match="1 more header row"):
        path = save(HEADER + SKIPPED["SurveyMonkey"])
        assert bayesdsl.compile(bayesdsl.infer_spec(path, "y")).fit(path).classes == ["a", "b"]


def test_a_declared_marker_is_not_a_second_header(save):
    path = save(HEADER + "East,lost,void,c\n" + BODY)
    assert len(MODEL.predict(Files(path, missing=["lost", "void"]))) == 25


def test_a_first_row_with_one_cell_is_no_title_if_others_have_its_value(write):
    table = Files(write("t.csv", "North,,,\n" + BODY), columns=HEADER.strip().split(","))
    assert MODEL.annotate(table).filter(pl.col("shop") == "North").height == 13


@pytest.mark.parametrize("row", ["Max,24,3,", "Min,1,1,", "Count,24,24,24", "Mittelwert,12.5,2,"])
def test_a_last_row_of_other_statistics_is_refused(save, row):
    with pytest.raises(DataError, match=r":26: .* looks like a summary"):
        MODEL.predict(save(f"{HEADER}{BODY}{row}\n"))


def test_a_last_row_of_someone_called_max_is_data(save):
    rows = "".join(f"name{index},{index},1\n" for index in range(30))
    assert len(MODEL.predict(save(f"name,x,y\n{rows}Max,24,\n"))) == 31
    assert len(MODEL.predict(save("name,x,y\nAnn,3,1\nMax,24,\n"))) == 2


@pytest.mark.parametrize(
    "title", ["Y,(All),,\n", "Outcome,y,,\nExported,2024-01-05,,\n\n", "Label,y,v2,\n\n"]
)
def test_a_title_that_names_the_target_is_not_the_header(save, title):
    clean = bayesdsl.infer_spec(save(HEADER + BODY), "y")
    assert bayesdsl.infer_spec(save(title + HEADER + BODY), "y").to_dict() == clean.to_dict()
