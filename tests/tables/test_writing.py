from pathlib import Path

import openpyxl
import polars as pl
import pytest
from support import fitted

from bayesdsl import BayesDSLWarning, DataError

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
    monkeypatch.setattr("bayesdsl.engine.scoring.BATCH_ROWS", 3)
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


def test_csv_keeps_formulas_with_a_warning_or_escapes_them(write):
    with pytest.warns(BayesDSLWarning, match="1 text cell would open as a formula"):
        MODEL.write_predictions(TABLE, "o.csv", keep=["id"])
    assert pl.read_csv("o.csv")["id"].equals(TABLE["id"])
    MODEL.write_predictions(TABLE.rename({"id": "@id"}), "o.csv", keep=["@id"], escape_formulas=True)
    assert pl.read_csv("o.csv")["'@id"].to_list() == ["007", "'=1+1", "-5", "http://x"]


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
