"""After a first chunk of plain numbers, Polars parses them. That must never change what a file means."""

import io

import polars as pl
import pytest
from support import fitted

from bayesdsl import DataError
from bayesdsl.errors import collect_warnings
from bayesdsl.io.csv import reader
from bayesdsl.io.sources import open_table
from bayesdsl.io.table import ColumnRequest
from bayesdsl.model import scoring, training
from bayesdsl.spec.definition import DataSettings

LATE_CELLS = [
    *("7", "+7", "007", "-0", "7.", ".5", "1.200", "1e3", "1E-3", "1e400", "inf", "nan", "-999", "9" * 25),
    *("", " ", "NA", " 7", "7 ", "\t7", '"7"', '" 7"', '""', '"1,5"', '"1,200.5"', "1 200", "1_000", "0x10"),
    *("7%", "$7", "7abc", "7.5.1", "1e", "-", "--7", "true", "2024-01-31", "７", '"7\n"', "0", "-1.50"),
]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 100)


def rows(start, form):
    return [f"{form.format(at)};{'AB'[at % 2]}" for at in range(start, start + 90)]


def outcome(features, path, **top):
    with collect_warnings() as warned:
        try:
            model = fitted(features, path, **top)
        except DataError as error:
            return str(error)
    return [model.parameters(name).rows() for name in features], model._fitted.summary.formats, warned


@pytest.mark.parametrize(("form", "dtype"), [("{}.25", pl.Float64), ("{}", pl.Int64), ("{},25", pl.String)])
def test_later_chunks_come_as_numbers_only_where_that_is_asked_for_and_safe(write, form, dtype):
    table = open_table(write("t.csv", "\n".join(["x;y", *rows(10, form)])), DataSettings())
    asked = table.batches(ColumnRequest(("x", "y"), numbers=frozenset("x")))
    assert [batch.columns["x"].dtype for batch in asked][:2] == [pl.String, dtype]
    assert {batch.columns["x"].dtype for batch in table.batches(ColumnRequest(("x", "y")))} == {pl.String}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}.25", "{}"])
def test_a_late_cell_means_what_it_does_as_text(write, monkeypatch, form):
    models = 0
    for cell in LATE_CELLS:
        path = write("t.csv", "\n".join(["x;y", *rows(10, form), f"{cell};A", *rows(100, form)]))
        found = outcome({"x": "lognormal"}, path, data={"missing": [-999]})
        with monkeypatch.context() as as_text:
            as_text.setattr(training, "find_number_only_columns", lambda *_: frozenset())
            assert found == outcome({"x": "lognormal"}, path, data={"missing": [-999]}), cell
        models += not isinstance(found, str)
    assert len(LATE_CELLS) / 3 < models < len(LATE_CELLS)


@pytest.fixture
def model(write):
    path = write("train.csv", "\n".join(["x;y", *rows(10, "{}.25")]))
    return fitted({"x": "lognormal"}, path, data={"missing": [-999]})


def predictions(model, path, **options):
    with collect_warnings() as warned:
        try:
            model.write_predictions(path, output := io.BytesIO(), **options)
        except DataError as error:
            return str(error)
    return output.getvalue().decode(), warned


def test_prediction_takes_later_chunks_as_numbers(write, monkeypatch, model):
    path, score, types = write("t.csv", "\n".join(["x;y", *rows(10, "{}.50")])), scoring.score_one_job, set()

    def record_type(plans, reader, job, output):
        types.add(job.batch.columns["x"].dtype)
        return score(plans, reader, job, output)

    monkeypatch.setattr(scoring, "score_one_job", record_type)
    for predict in (model.predict, model.predict_proba, lambda path: predictions(model, path)):
        types.clear()
        predict(path)
        assert types == {pl.String, pl.Float64}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}.25", "{}"])
def test_a_late_cell_is_predicted_or_refused_as_it_is_as_text(write, monkeypatch, model, form):
    refused = 0
    for cell in LATE_CELLS:
        path = write("t.csv", "\n".join(["x;y", *rows(10, form)[:30], f"{cell};A", *rows(100, form)[:30]]))
        found = predictions(model, path)
        with monkeypatch.context() as as_text:
            as_text.setattr(scoring, "find_number_only_columns", lambda *_: frozenset())
            assert found == predictions(model, path), cell
        refused += isinstance(found, str)
    assert 0 < refused < len(LATE_CELLS) * 2 / 3


@pytest.mark.parametrize(
    "options",
    [
        {"keep": ["x"]},
        {"keep": ["X"]},
        {"keep": ["x"], "rank": "A"},
        {"reasons": 1},
        {"reasons": 1, "rank": "B"},
    ],
)
def test_kept_columns_and_reasons_keep_the_spelling_of_numbers(write, model, options):
    written, _ = predictions(model, write("t.csv", "\n".join(["x;y", *rows(10, "{}.50")])), **options)
    assert ".50," in written
    assert ".5," not in written


def test_annotating_a_file_keeps_the_spelling_of_numbers(write, model):
    path = write("t.csv", "\n".join(["x;y", *rows(10, "{}.50")]))
    assert model.annotate(path)["x"].to_list() == [f"{whole}.50" for whole in range(10, 100)]


def test_prediction_quotes_an_invalid_number_as_the_file_spells_it(write, model):
    path = write("t.csv", "\n".join(["x;y", *rows(10, "{}.25"), "-1.50;A"]))
    assert "has '-1.50' on line 92" in predictions(model, path)


def write_flags(write, late_cell):
    lines = [f"{('True', 'false')[at % 2]};{'AB'[at % 3 > 0]}" for at in range(30)]
    return write("t.csv", "\n".join(["x;y", *lines, f"{late_cell};A", *lines]))


def test_later_chunks_of_true_and_false_come_as_booleans(write):
    table = open_table(write_flags(write, "true"), DataSettings())
    asked = table.batches(ColumnRequest(("x", "y"), flags=frozenset("xy")))
    assert [[cells.dtype for cells in batch.columns.values()] for batch in asked][1] == [
        pl.Boolean,
        pl.String,
    ]


@pytest.mark.parametrize("options", [{}, {"missing_values": "FALSE"}, {"values": ["false", "True"]}])
def test_a_late_flag_is_predicted_or_refused_as_it_is_as_text(write, monkeypatch, options):
    features = {"x": {"distribution": "bernoulli", **options}}
    model = fitted(features, write_flags(write, "True"), case_sensitive=True)
    for cell in ("tRUE", '"false"', "", '""', " true", "0", "NA", "maybe"):
        found = predictions(model, path := write_flags(write, cell))
        with monkeypatch.context() as as_text:
            as_text.setattr(scoring, "find_flag_only_columns", lambda *_: frozenset())
            assert found == predictions(model, path), cell
    assert "True," in predictions(model, write_flags(write, "True"), keep="x")[0].splitlines()[-2]


def test_a_column_that_is_also_read_as_levels_keeps_its_spelling(write):
    path = write("t.csv", "\n".join(["x;y", *rows(10, "{}.50")]))
    model = fitted({"x": "gaussian", "code": {"distribution": "categorical", "column": "x"}}, path)
    assert model.parameters("code")["level"].str.ends_with(".50").all()


@pytest.mark.parametrize("header", ["x;y", " X ; Y", '"x";"y"', "\ufeffx;y"])
def test_a_late_repeat_of_the_header_is_still_found(write, header):
    path = write("t.csv", "\n".join(["x;y", *rows(10, "{}.25"), header, *rows(100, "{}.25")]))
    with pytest.raises(DataError, match=r"t\.csv:92: the header is repeated"):
        fitted({"x": "gaussian"}, path)
