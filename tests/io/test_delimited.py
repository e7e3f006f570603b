import csv
import io

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files
from bayesdsl.io.sources import open_table
from bayesdsl.io.table import ColumnRequest
from bayesdsl.spec.definition import DataSettings

FEATURES = {"x": "gaussian", "kind": "categorical"}
FRAME = pl.DataFrame({"x": [1.5, 30.25, 8.0], "kind": ["oak", "red elm", "oak"], "y": ["a", "a", "b"]})
SAME = {
    "spaces": "    x  kind      y\n  1.5  oak       a\n30.25  red elm   a  \n\n    8  oak       b\n",
    "single spaces": 'x kind y\n1.5 oak a\n30.25 "red elm" a\n8 oak b\n',
    "tabs": "x\t\tkind\ty\n1.5\t\toak\t\ta\n30.25\tred elm\ta\n8\t\t\toak\tb\n",
    "both": 'x kind\ty\r\n1.5\toak\ta\r\n30.25 "red elm"\ta\r\n8 oak\tb\r\n',
    "decimal commas": "x      kind     y\n1,5    oak      a\n30,25  red elm  a\n8,0    oak      b\n",
    "underlined": "x  kind  y\n---  -------  -\n1.5  oak  a\n30.25  red elm  a\n8  oak  b\n",
    "one tab": 'x      kind\ty\n1.5    oak\ta\n30.25  "red elm"\ta\n8      oak\tb\n',
    "R": '"x" "kind" "y"\n"p" 1.5 "oak" "a"\n"q" 30.25 "red elm" "a"\n"r" 8 "oak" "b"\n',
    "R with semicolons": '"x";"kind";"y"\n"7";1,5;"oak";"a"\n"2";30,25;"red elm";"a"\n"4";8;"oak";"b"\n',
    "R unquoted": "x\tkind\ty\n1\t1.5\toak\ta\n2\t30.25\tred elm\ta\n3\t8\toak\tb\n",
    "R printed": "       x     kind  y\n1   1.50      oak  a\n2  30.25  red elm  a\n3   8.00      oak  b\n",
}


def assert_same(table):
    model, clean = fitted(FEATURES, table), fitted(FEATURES, FRAME)
    assert all(model.parameters(name).equals(clean.parameters(name)) for name in (None, *FEATURES))


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_aligned_columns_and_row_names_read_as_the_plain_table(write, text):
    assert_same(write("t.txt", text))


@pytest.mark.parametrize("separator", [None, "space", "whitespace"])
def test_aligned_columns_need_no_header(write, separator):
    path = write("t.data", SAME["spaces"].partition("\n")[2])
    assert_same(Files(path, columns=FRAME.columns, separator=separator))


def test_a_short_header_is_refused_unless_the_row_names_are_quoted_or_numbered(write):
    text = SAME["R"].replace('" "', ",").replace('" ', ",").replace(' "', ",").replace('"', "")
    with pytest.raises(DataError, match=r"t\.txt:1: the header is one field short.*'p'"):
        assert_same(write("t.txt", text))
    assert_same(write("t.txt", "," + text))


def test_words_of_one_column_are_not_taken_for_columns(write):
    data = {"columns": ["y", "x"]}
    model = fitted({"x": "multinomial-text"}, write("t.csv", "a,red oak\nb,old elm\n"), data=data)
    for text in ("x\nred oak\nold elm\n", "red oak\nold elm\n"):
        assert model.annotate(write("new.txt", text))["x"].to_list() == ["red oak", "old elm"]


@pytest.mark.parametrize(
    ("text", "advice", "flags"),
    [
        ("x,y\n1,a\n2,'b, c'\n", '--quote "\'"', ["--quote", "'"]),
        ("'x','y'\n1,'a'\n2,'b, c'\n", '--quote "\'"', ["--quote", "'"]),
        ("x\ty\n" + "1\ta\n" * 400 + "2\t\tb, c\n", "--separator whitespace", ["--separator", "whitespace"]),
        ('n x\ty\n7 1\ta\n8 2\t"b, c"\n', "--separator", ["--separator", "whitespace"]),
        ("x:y\n1:a\n2:b, c\n", "--separator", ["--separator", ":"]),
        ('1,a\n2,"b, c"\n', "--columns", ["--columns", "x,y"]),
        ("note\n" * 150 + 'x,y\n1,a\n2,"b, c"\n', "--skip-rows", ["--skip-rows", "150"]),
    ],
    ids=[
        "single quotes",
        "in the header too",
        "a late gap",
        "mixed gaps",
        "colons",
        "no header",
        "a long title",
    ],
)
def test_the_flag_that_a_message_advises_works(write, cli, text, advice, flags):
    write("s.yaml", "target: y\nfeatures: {x: gaussian}\n")
    command = ["fit", "s.yaml", write("t.txt", text), "-o", "m.bayes"]
    assert advice in cli(*command, code=1).stderr
    cli(*command, *flags)
    assert bayesdsl.load_model("m.bayes").classes == ["a", "b, c"]


def test_a_valid_cell_whose_lines_look_like_rows_needs_the_quote_to_be_named(write):
    def rows(**settings):
        path = write("t.csv", 'y,x,n\na,oak,1\nb,"elm,2\na,ash",3\n')
        return fitted({"x": "categorical"}, Files(path, **settings)).parameters()["count"].sum()

    with pytest.raises(DataError, match=r"lines 3 to 4.*--quote none.*--quote '\"'"):
        rows()
    assert (rows(quote='"'), rows(quote="none")) == (2, 3)


@pytest.mark.parametrize("between", ["", "ash,b\n\n", "ash,b\n" * 9 + "red, old,a\n"])
def test_rows_between_two_stray_quotes_are_refused(write, between):
    with pytest.raises(DataError, match=r"t\.csv:2: a quote joins"):
        fitted({"x": "categorical"}, write("t.csv", f'x,y\n"oak,a\n{between}elm",b\noak,a\nelm,b\n'))


def test_real_cells_of_several_lines_are_read(write):
    reviews = [f'"Arrived on day {day}.\nFine, thanks",4\n' for day in range(20)]
    path = write("t.csv", "x,y\nbad,1\n" + "".join(reviews) + '"I give it 3,5\nstars",4\n')
    assert fitted({"x": "multinomial-text"}, path).parameters()["count"].to_list() == [1, 21]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('a,;" \t\r\n', max_size=8), min_size=1, max_size=6), st.sampled_from([9, 30, 999]))
def test_any_valid_cell_is_kept_as_it_is(write, monkeypatch, notes, chunk):
    monkeypatch.setattr("bayesdsl.io.csv.reader._CHUNK_BYTES", chunk)
    csv.writer(text := io.StringIO()).writerows([("x", "note"), *enumerate(notes)])
    table = fitted({"x": "gaussian"}, FRAME).annotate(Files(write("t.csv", text.getvalue()), quote='"'))
    assert table["note"].fill_null("").to_list() == notes


def test_a_feature_reads_any_line_end_as_a_newline(write):
    text = 'x,y\n"old\noak",a\nelm,b\n'
    for feature in ("categorical", {"distribution": "multinomial-text", "pattern": ".+"}):
        plain, windows = (
            fitted({"x": feature}, write("t.csv", t)) for t in (text, text.replace("\n", "\r\n"))
        )
        assert windows.parameters("x").equals(plain.parameters("x"))


@pytest.mark.parametrize("cell", ["oak " * 300_000, '"' + "oak,\n" * 300_000 + '"'], ids=["plain", "quoted"])
def test_a_first_cell_may_be_long(write, cell):
    table = Files(write("t.csv", f"{cell},a\nelm,b\n"), columns=["x", "y"])
    assert fitted({"x": "multinomial-text"}, table).classes == ["a", "b"]


def test_init_leaves_out_a_repeated_heading_unless_it_is_the_target(write):
    path = write("t.csv", "x,note,note,y\n1.5,p,q,a\n2.5,r,s,b\n")
    with pytest.warns(BayesDSLWarning, match="2 and 3 are both named 'note', and were left out"):
        assert list(bayesdsl.infer_spec(path, "y").features) == ["x"]
    with pytest.raises(DataError, match="both named 'note'; rename"):
        bayesdsl.infer_spec(path, "note")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("first_cell", ["x^", "\ufeffa", "한글", "7"])
def test_a_chunk_may_start_with_any_cell_and_end_within_any_character(write, monkeypatch, ending, first_cell):
    lines = ["tïtle", "a,b", *[f'{first_cell},"é{ending}한"'] * 3, "", f"{first_cell},"]
    path = write("t.csv", ending.join(lines).encode())
    for size in range(24, 32):
        monkeypatch.setattr("bayesdsl.io.csv.reader._CHUNK_BYTES", size)
        batches = list(open_table(path, DataSettings(skip_rows=1)).batches(ColumnRequest(("a", "b"))))
        rows = [row for batch in batches for row in zip(batch.lines, *batch.columns.values(), strict=True)]
        assert rows == [*((line, first_cell, "é\n한") for line in (3, 5, 7)), (10, first_cell, None)]


def test_invalid_utf8_is_refused_in_a_late_chunk_and_an_unread_column(write, monkeypatch):
    monkeypatch.setattr("bayesdsl.io.csv.reader._CHUNK_BYTES", 30)
    table = open_table(write("t.csv", b"a,b\n" + b"1,x\n" * 50 + b"1,\xff\n"), DataSettings())
    with pytest.raises(DataError, match=r"t\.csv:52: the text is not valid UTF-8"):
        list(table.batches(ColumnRequest(("a",))))
