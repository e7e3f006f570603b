from pathlib import Path

import openpyxl
import polars as pl
import pyarrow.parquet
import pytest
from support import fitted

from bayesdsl import DataError
from bayesdsl._utils.progress import listen_to_progress

TABLE = pl.DataFrame({"id": ["007", "=1+1", "-5", "http://x"], "x": [1.0, 2, 8, 9], "y": list("AABB")})
MODEL = fitted({"x": "gaussian"}, TABLE)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("o.csv", pl.read_csv),
        ("o.CSV.gz", pl.read_csv),
        ("o.tsv", lambda p: pl.read_csv(p, separator="\t")),
        ("o.parquet", pl.read_parquet),
        ("o.arrow", pl.read_ipc),
        ("o.ndjson", pl.read_ndjson),
        ("o.xlsx", pl.read_excel),
    ],
)
def test_the_extension_chooses_the_format_and_batches_join_up(write, monkeypatch, name, read):
    monkeypatch.setattr("bayesdsl.model.scoring.BATCH_ROWS", 3)
    MODEL.write_predictions(TABLE, name, keep=["y"])
    written = read(name)
    assert written.columns == ["y", "prediction", "p_A", "p_B"]
    assert written["p_A"].to_list() == pytest.approx(MODEL.predict_proba(TABLE)["A"].to_list())
    assert [path.name for path in Path().iterdir()] == [name]


def test_text_is_always_a_text_cell_in_a_workbook(write):
    MODEL.write_predictions(TABLE, "o.xlsx", keep=["id"])
    cells = openpyxl.load_workbook("o.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (v, "s", None) for v in TABLE["id"]
    ]


@pytest.mark.parametrize(("name", "separator"), [("o.csv", ","), ("o.tsv", "\t")])
def test_delimited_output_escapes_formulas_but_not_numbers(write, cli, name, separator):
    formulas, others = ["=1+1", " @SUM(A1)", "+cmd", "-2+3"], ["-5", "+3.2e4", "-1,5", "-12%", "-", "a=b"]
    MODEL.save("m.bayes")
    pl.DataFrame({"@id": formulas + others, "x": 1.0}).write_parquet("in.parquet")
    command = ["predict", "m.bayes", "in.parquet", "--keep", "@id", "-o", name]
    cli(*command)
    assert pl.read_csv(name, separator=separator)["'@id"].to_list() == ["'" + f for f in formulas] + others
    assert "warning" not in cli(*command, "--no-escape-formulas").stderr
    assert pl.read_csv(name, separator=separator)["@id"].to_list() == formulas + others


def test_an_error_midway_leaves_the_earlier_output(write):
    write("o.csv", "earlier")
    with pytest.raises(DataError, match="junk"):
        MODEL.write_predictions({"x": ["1"] * 400_000 + ["junk"]}, "o.csv")
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("./in.csv", "also an input"),
        ("link.csv", "also an input"),
        ("o.docx", "end the name in"),
        ("no/o.csv", "folder does not exist"),
        (".", "folder"),
    ],
)
def test_a_bad_output_path_is_refused(write, output, words):
    Path("link.csv").symlink_to(write("in.csv", "x\n1\n"))
    with pytest.raises(DataError, match=words):
        MODEL.write_predictions("in*.csv", output)
    assert Path("in.csv").read_text() == "x\n1\n"


@pytest.mark.parametrize(
    ("name", "read"), [("o.csv", pl.read_csv), ("o.parquet", pl.read_parquet), ("o.xlsx", pl.read_excel)]
)
def test_no_rows_give_a_header(write, name, read):
    MODEL.write_predictions(TABLE.clear(), name, keep=["id"])
    assert read(name).columns == ["id", "prediction", "p_A", "p_B"]


def test_a_wide_table_is_written_in_short_row_groups(write, monkeypatch):
    monkeypatch.setattr("bayesdsl.io.writing._MAX_GROUP_CELLS", 6)
    MODEL.write_predictions(TABLE, "o.parquet")
    assert pyarrow.parquet.read_metadata("o.parquet").num_row_groups == 2


def test_parquet_past_its_limit_is_refused_and_arrow_is_not(write, monkeypatch):
    monkeypatch.setattr("bayesdsl.limits.PARQUET_ROWS_BY_COLUMNS_SQUARED", 27)
    with pytest.raises(DataError, match=r"3 columns is over the limit of 3 rows; write \.arrow"):
        MODEL.write_predictions(TABLE, "o.parquet")
    MODEL.write_predictions(TABLE, "o.arrow")
    assert [len(pl.read_ipc(path)) for path in Path().iterdir()] == [4]


def test_a_workbook_of_too_many_cells_is_refused(write, monkeypatch):
    monkeypatch.setattr("bayesdsl.limits.WORKBOOK_CELLS", 11)
    with pytest.raises(DataError, match="limit of 11 cells"):
        MODEL.write_predictions(TABLE, "o.xlsx")


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx"])
def test_nothing_is_more_readable_than_the_file_being_replaced(write, monkeypatch, name):
    Path(write(name, "private")).chmod(0o640)
    monkeypatch.setattr("bayesdsl.model.scoring.BATCH_ROWS", 1)
    modes = {}

    def look(*_):
        modes.update({path: path.stat().st_mode for path in Path().rglob(".*") if path.name != name})

    with listen_to_progress(look):
        MODEL.write_predictions(TABLE, name)
    assert modes
    assert not any(mode & 0o077 for mode in modes.values())
    assert Path(name).stat().st_mode & 0o777 == 0o640


def test_a_read_only_file_is_not_replaced(write):
    Path(write("o.csv", "mine")).chmod(0o444)
    with pytest.raises(DataError, match="read-only"):
        MODEL.write_predictions(TABLE, "o.csv")
    assert Path("o.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["d.csv", "d", "d.txt"])
def test_a_pipe_replaces_earlier_results_but_no_other_table(write, cli, name):
    MODEL.save("m.bayes")
    write("s.yaml", "target: y\nfeatures: {x: gaussian}\n")
    text = "x,y\n" + "1,A\n2,A\n5,B\n6,B\n" * 5
    write(name, text)
    for command in (["predict", "m.bayes"], ["drift", "m.bayes"], ["compare", "s.yaml", "s.yaml"]):
        assert "choose another name" in cli(*command, "-", "-o", name, stdin=text, code=1).stderr
    assert Path(name).read_text() == text
    for rows in (text, "x\n1\n"):
        cli("predict", "m.bayes", "-", "--prefix", "nb_", "--reasons", "1", "-o", "p.csv", stdin=rows)
    assert len(pl.read_csv("p.csv")) == 1


def test_a_frame_does_not_replace_the_table_that_it_may_have_come_from(write):
    write("d.csv", "id,x\nk,1\n")
    for frame in (pl.read_csv("d.csv"), pl.scan_csv("d.csv")):
        with pytest.raises(DataError, match="may be where the table came from"):
            MODEL.write_predictions(frame, "d.csv", keep=["x"])
    MODEL.write_predictions(pl.read_csv("d.csv"), "d.csv", keep=["id", "x"])
    assert pl.read_csv("d.csv").columns == ["id", "x", "prediction", "p_A", "p_B"]


def test_piped_results_do_not_lose_the_columns_that_they_kept(write, cli):
    MODEL.save("m.bayes")
    MODEL.write_predictions({"id": ["k"], "x": [1]}, "p.csv", keep=["id", "x"])
    before = Path("p.csv").read_text()
    cli("predict", "m.bayes", "-", "-o", "p.csv", stdin=before, code=1)
    assert Path("p.csv").read_text() == before
