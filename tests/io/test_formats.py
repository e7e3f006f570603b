import datetime
import datetime as dt
import gzip
import io
import json
import os
import pickle
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import duckdb
import polars as pl
import pytest
from support import data_file, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files

TABLE = "x,y\n1,a\n3,a\n8,b\n"
ARFF = """% plants
@RELATION 'a few plants'

@ATTRIBUTE\t'leaf shape'\t{ round , 'long, thin', unused }
@attribute grade {3,1,2} % best first
@attribute height REAL [0, 9]
@attribute tag integer
@attribute note string
@attribute sown date "dd.MM.yyyy"
@attribute y{a,b}
@DATA
round,1,1.5,9007199254740993,'it\\'s green',01.02.2024,a
% a gap

'long, thin', 3, ?, 2, "dry", ?, b
{1 2, 4 wet, 5 03.02.2024, 6 b}
"""
ORANGE = "code\tshade\tserial\ty\nd\tpale dark\\ red\tc\td\n\t\tignore\tclass\n" + "".join(
    f"{at % 13}\t{('pale', 'dark red', '?')[at % 3]}\t{at * at}\t{'ab'[at % 2]}\n" for at in range(60)
)


def means(table):
    return fitted({"x": "gaussian"}, table).parameters("x")["mean"].to_list()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: text.replace(b"\n", b"\r\n")])
def test_arff_keeps_its_declared_types_in_dense_and_sparse_rows(write, pack):
    path = write("plants", pack(ARFF.encode()))
    table = fitted({"grade": "categorical"}, path).annotate(path)
    assert table.schema["leaf shape"] == pl.Enum(["round", "long, thin", "unused"])
    assert table[:, :7].rows() == [
        ("round", "1", 1.5, 9007199254740993, "it's green", datetime.datetime(2024, 2, 1), "a"),
        ("long, thin", "3", None, 2, "dry", None, "b"),
        ("round", "2", 0.0, 0, "wet", datetime.datetime(2024, 2, 3), "b"),
    ]


def test_arff_rows_may_have_spaces_between_values_and_a_comment_after_them(write):
    head = "@relation r\n@attribute x real\n@attribute y {'5 %, a', b}\n@data\n"
    assert means(write("t.arff", head + "1\t'5 %, a'\n3,'5 %, a' % it's odd\n8 b\n")) == [2, 8]


def test_init_lists_the_levels_that_arff_declares(write):
    assert bayesdsl.infer_spec(write("t.arff", ARFF), "y").features["grade"].levels == ("3", "1", "2")


def test_an_arff_integer_keeps_a_fraction_in_any_batch(write, monkeypatch):
    monkeypatch.setattr("bayesdsl.io.arff._BATCH_CELLS", 2)
    text = "@relation r\n@attribute x integer\n@attribute y {a,b}\n@data\n1,a\n3,a\n8.5,b\n"
    assert means(write("t.arff", text)) == [2, 8.5]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("round,1,", "round,7,", ":12: .*does not list"),
        ("1.5", "tall", ":12: 'height' has 'tall', which is not a number"),
        ("01.02.2024", "31.02.2024", ":12: .*not a date like dd.MM.yyyy"),
        (", ?, b", ", b", ":15: .*not a row of 7 values"),
        ("2024,a", "2024,a,{2}", ":12: .*weight"),
        ("note string", "note relational", ":8: cannot read"),
        ("@DATA", "", "ARFF header"),
    ],
)
def test_a_fault_in_arff_is_given_its_line(write, old, new, words):
    with pytest.raises(DataError, match=words):
        bayesdsl.infer_spec(write("t.arff", ARFF.replace(old, new)), "y")


def test_a_public_arff_file_agrees_with_scipy():
    from scipy.io.arff import loadarff

    rows, _ = loadarff(path := data_file("arff/vehicle.arff"))
    model = fitted({"CIRCULARITY": "gaussian"}, path, "Class")
    expected = [rows["CIRCULARITY"][rows["Class"] == label.encode()].mean() for label in model.classes]
    assert model.parameters("CIRCULARITY")["mean"].to_list() == pytest.approx(expected)


def test_init_follows_the_types_and_roles_of_orange(write):
    with pytest.warns(BayesDSLWarning, match="left out 'serial'"):
        spec = bayesdsl.infer_spec(write("t.tab", ORANGE), "y")
    assert list(spec.features) == ["code", "shade"]
    assert (len(spec.features["code"].levels), spec.features["shade"].levels) == (13, ("pale", "dark red"))
    assert bayesdsl.compile(spec).fit("t.tab").parameters()["count"].to_list() == [30, 30]


@pytest.mark.parametrize("rows", ["c\td\n\t\n", "continuous\ta b\n\tclass\n", "c\td\n\tc\n", "c\td\n\n"])
def test_the_types_and_roles_of_orange_are_not_data(write, rows):
    assert means(write("t.tab", TABLE.replace(",", "\t").replace("\n", "\n" + rows, 1))) == [2, 8]


def test_letters_that_are_data_are_not_taken_for_orange_types(write):
    model = fitted({"x": "categorical"}, write("t.tsv", "x\ty\nc\td\nm\tc\nc\td\n"))
    assert model.parameters()["count"].to_list() == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        zipped({"t.csv": TABLE}),
        zipped({"d/t.data": TABLE, "d/t.names": "x", "README": "x", "__MACOSX/d/._t.data": "x"}),
        zipped({"t.csv.gz": gzip.compress(TABLE.encode())}),
        gzip.compress(zipped({"t.csv": TABLE})),
    ],
    ids=["alone", "with notes", "gzip within", "gzip around"],
)
def test_a_zip_of_one_table_is_read(write, content):
    assert means(write("t.zip", content)) == [2, 8]


def test_a_zip_of_several_tables_lists_them(write):
    with pytest.raises(DataError, match=r"2 files, 'a\.csv', 'b\.csv'; unzip"):
        means(write("t.zip", zipped({"a.csv": TABLE, "b.csv": TABLE})))


@pytest.mark.parametrize("pack", [gzip.compress, lambda text: zipped({"t": text})])
def test_unpacking_has_limits_and_leaves_nothing(write, monkeypatch, tmp_path, pack):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr("bayesdsl.limits.UNPACKED_BYTES", 1000)
    row = b'{"x": 1, "y": "a"}\n'
    with pytest.raises(DataError, match="limit of 1,000 bytes"):
        means(write("big", pack(row * 100)))
    with pytest.raises(DataError, match="more than 3 times"):
        means(write("deep", pack(pack(pack(pack(row))))))
    assert not list(scratch.iterdir())


def test_what_is_not_read_is_named(write):
    with tarfile.open("t.tgz", "w:gz") as archive:
        archive.add(write("t.csv", TABLE))
    database = sqlite3.connect("t.db")
    database.execute("create table t(x)")
    database.close()
    kinds = {
        "t.tgz": "a tar archive",
        "t.db": "an SQLite database",
        write("t.pkl", pickle.dumps([1])): "a Python pickle",
        write("page.csv", "<!DOCTYPE html>\n<p>x,y</p>"): "an HTML page",
        write("one.txt", "+1 1:0.5\n-1 2:3\n"): "in the libsvm",
        write("t.txt", "# sparse\n1 qid:3 2:1e-3 7:4\n0\n"): "in the libsvm",
    }
    for name, kind in kinds.items():
        with pytest.raises(DataError, match=f"is {kind}"):
            means(name)


@pytest.mark.parametrize("array", [False, True])
@pytest.mark.parametrize(("single", "odd"), [("a", ["a", "b"]), ("a", {"k": 1}), (1, [1])])
def test_a_list_among_single_labels_is_refused_with_its_row(write, array, single, odd):
    rows = [{"x": 1, "y": single}, {"x": 2, "y": odd}]
    with pytest.raises(DataError, match=r"'y' has an? \w+ in row 1"):
        means(write("t.json", json.dumps(rows) if array else "\n".join(map(json.dumps, rows))))


def test_json_strings_that_look_like_lists_and_unused_lists_do_no_harm(write):
    path = write("t.jsonl", '{"x": 1, "y": "[a]", "tag": "u"}\n{"x": 2, "y": "b", "tag": ["u"]}\n')
    assert means(path) == [1, 2]
    with pytest.warns(BayesDSLWarning, match=r"left out .*'tag'"):
        assert list(bayesdsl.infer_spec(path, "y").features) == ["x"]


def test_a_closed_standard_input_is_named(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(DataError, match="standard input is closed"):
        means("-")


def test_a_utf8_mark_contradicts_another_encoding(write):
    write("t.csv", "\ufeff" + TABLE)
    with pytest.raises(DataError, match=r"mark of UTF-8.*--encoding utf-8"):
        means(Files("t.csv", encoding="latin-1"))
    assert means(Files("t.csv", encoding="utf-8")) == [2, 8]


def arff_of(write, attribute, *cells):
    rows = "".join(f"{cell},a\n" for cell in cells)
    path = write("t.arff", f"@relation r\n@attribute x {attribute}\n@attribute y {{a}}\n@data\n{rows}")
    return fitted({"y": "categorical"}, {"y": ["a"], "z": ["b"]}, "z").annotate(path)["x"].to_list()


def test_arff_dates_follow_javas_patterns(write):
    years = [dt.date.today().year + offset for offset in (-79, 0, 19)]
    moments = arff_of(write, 'date "yy-MM-dd"', *(f"{year % 100:02}-01-02" for year in years), "?")
    assert moments == [*(dt.datetime(year, 1, 2) for year in years), None]
    assert arff_of(write, 'date "yyyy hh:mm"', "'2020 03:04'") == [dt.datetime(2020, 1, 1, 3, 4)]


def test_arff_has_empty_levels_and_escapes_in_capitals(write):
    assert arff_of(write, "{'',v}", "''", "v") == [None, "v"]
    assert arff_of(write, r"{'a\u001Eb','\\u001E'}", r"'a\u001Eb'", r"'\\u001E'") == ["a\x1eb", r"\u001E"]


def test_a_duckdb_file_is_named(write):
    with duckdb.connect("t.db") as database:
        database.execute("create table t as select 1 as x")
    with pytest.raises(DataError, match="is a DuckDB database"):
        means("t.db")


def test_an_open_descriptor_is_opened_once(write, monkeypatch):
    """On macOS, opening /dev/fd/N shares the position of N."""
    with Path(write("t.csv", "x,y\n1,a\n5,b\n")).open("rb") as file:
        name, real = f"/dev/fd/{file.fileno()}", Path.open

        def shared(path, *options):
            return os.fdopen(os.dup(file.fileno()), *options) if str(path) == name else real(path, *options)

        monkeypatch.setattr(Path, "open", shared)
        assert means(name) == [1, 5]


def test_the_program_leaves_globs_to_the_reader_on_windows(write):
    write("s.yaml", "target: y\nfeatures: {x: gaussian}\n")
    write("d[1].csv", "x,y\n1,a\n5,b\n")
    write("d1.csv", "x,y\n1,c\n5,d\n")
    windows = (
        "import os, types, typer.core; typer.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'})"
    )
    program = f"{windows}; from bayesdsl.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "fit", "s.yaml", "d[1].csv", "-o", "m.bayes"], check=True)
    assert bayesdsl.load_model("m.bayes").classes == ["a", "b"]


@pytest.mark.parametrize("form", ["records", "lines", "array"])
def test_keys_that_change_their_case_are_one_column(write, form):
    model = bayesdsl.compile({"target": "y", "features": {"x": "gaussian"}}).fit(
        {"x": [1, 2, 5, 6], "y": list("aabb")}
    )

    def predict(records):
        text = json.dumps(records) if form == "array" else "\n".join(map(json.dumps, records))
        return model.predict_proba(records if form == "records" else write("t.json", text))

    assert predict([{"X": 1, "m": {"a": 1}}, {"x": 5.5, "M": {"b": "c"}}, {"X ": 6}]).equals(
        model.predict_proba({"x": [1, 5.5, 6]})
    )
    assert predict([{"x": 1, "X": 6}, {"X": 6}]).equals(model.predict_proba({"x": [1, None]}))


@pytest.mark.parametrize(
    ("text", "fault"),
    [('{"x": 1, "y": 0, "z": NaN}', "has NaN, which is not JSON"), ("<table><tr><td>", "an HTML table")],
)
def test_a_near_miss_of_a_format_is_named(write, text, fault):
    with pytest.raises(bayesdsl.DataError, match=fault):
        bayesdsl.compile({"target": "y", "features": {"x": "gaussian"}}).fit(write("t.xls", text))
