"""A column is read one way in each file, however the file is cut into chunks."""

from pathlib import Path

import pytest
from support import fitted

import bayesdsl
from bayesdsl import DataError, Files
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.csv import reader
from bayesdsl.io.sources import open_table
from bayesdsl.model.training import select_training_columns
from bayesdsl.spec.definition import collect_inputs

GAUSSIAN = {"x": "gaussian"}
DAY = 86_400


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 200)


@pytest.fixture
def table(tmp_path):
    """Writes 100 rows of class A for each of `early`, then a row of class B for each of `late`."""

    def write(early, late=(), name="d.csv"):
        rows = [f"{cell};A" for cell in early] * 100 + [f"{cell};B" for cell in late]
        (tmp_path / name).write_text("\n".join(["x;y", *rows]), encoding="utf-8")
        return tmp_path / name

    return write


def means(model):
    return model.parameters("x")["mean"].to_list()


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (["950", "1.200"], ["1.250.000"], [1075, 1_250_000]),
        (["950", "1.200"], ["2,5"], [1075, 2.5]),
        (["950", "1.200"], ["2.5"], [475.6, 2.5]),
        (["1,200"], ["2.5"], [1200, 2.5]),
        (["€ 1.200"], ["€ 2,50"], [1200, 2.5]),
        (["$1,200"], ["$2.50"], [1200, 2.5]),
        (["1.234"], ["5.678"], [1.234, 5.678]),
    ],
)
def test_a_cell_at_the_end_settles_the_mark_for_the_whole_file(table, early, late, expected):
    assert means(fitted(GAUSSIAN, table(early, late))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [
        (["1.5"], ["2,5"], "other decimal mark|not a number"),
        (["1,5"], ["2.5"], "other decimal mark"),
        (["950", "1.200"], ["12.500"], "decimal mark or a thousands separator"),
        (["$5"], ["€5"], "which is not a number|other rows have"),
        (["13/01/2024"], ["01/13/2024"], "other way round"),
    ],
)
def test_a_file_that_disagrees_with_itself_or_shows_nothing_is_refused(table, early, late, message):
    with pytest.raises(DataError, match=message):
        fitted(GAUSSIAN, table(early, late))


def test_a_date_at_the_end_settles_the_order_for_the_whole_file(table):
    assert means(fitted(GAUSSIAN, table(["02/01/1970"], ["13/01/1970"]))) == [DAY, 12 * DAY]
    assert means(fitted(GAUSSIAN, table(["02/01/1970"], ["01/13/1970"]))) == [31 * DAY, 12 * DAY]


def test_files_that_show_their_own_marks_are_each_read_their_own_way(table):
    files = [table(["1,5"], name="a.csv"), table([], ["2.5"], name="b.csv")]
    assert means(fitted(GAUSSIAN, files)) == [1.5, 2.5]
    assert bayesdsl.infer_spec(files, "y").features["x"].distribution != "categorical"


def test_an_unclear_file_is_settled_by_the_others(table):
    files = [table(["1.200"], name="a.csv"), table([], ["2,5"], name="b.csv")]
    assert means(fitted(GAUSSIAN, files)) == [1200, 2.5]


def test_an_unclear_file_is_settled_by_the_stored_model_and_a_clear_one_is_not(table, tmp_path):
    fitted(GAUSSIAN, table(["1,5", "3,5"], ["2.000", "3.000"])).save(tmp_path / "m.bayes")
    model = bayesdsl.load_model(tmp_path / "m.bayes")
    assert model.predict(table([], ["2.500"], name="unclear.csv")).to_list() == ["B"]
    assert model.predict(table([], ["2.500", "2.5"], name="clear.csv")).to_list() == ["A", "A"]
    assert means(model.update(table([], ["4.000"], name="more.csv")))[1] == 3000


def test_training_files_that_disagreed_settle_nothing(table):
    model = fitted(GAUSSIAN, [table(["13/01/2024"], name="a.csv"), table([], ["01/13/2024"], name="b.csv")])
    with pytest.raises(DataError, match="day-first or month-first"):
        model.predict(table(["01/02/2024"]))


def test_a_declared_mark_wins_over_the_models(table):
    model = fitted(GAUSSIAN, table(["1,5", "3,5"], ["2.000", "3.000"]))
    assert model.predict(Files(table([], ["2.500"], name="new.csv"), decimal=".")).to_list() == ["A"]


def test_a_model_of_both_decimal_marks_does_not_assume_a_point(table):
    model = fitted(GAUSSIAN, [table(["1,5", "2,5"], name="a.csv"), table([], ["3.5", "4.5"], name="b.csv")])
    with pytest.raises(DataError, match="decimal mark or a thousands separator"):
        model.predict(table(["1.200"]))


@pytest.fixture
def reads(monkeypatch):
    """Lists the name of a text file each time that it is read, and makes every chunk a batch of its own."""
    names, batches = [], reader.DelimitedPart.batches

    def counted(self, wanted):
        names.append(Path(self.name).name)
        return batches(self, wanted)

    monkeypatch.setattr(reader.DelimitedPart, "batches", counted)
    monkeypatch.setattr(reader, "STREAM_ROWS", 1)
    return names


@pytest.mark.parametrize("cell", ["7", "2.5", "2,5", "$2.50", "12%", "2024-12-31", "31/12/2024", "18:30:00"])
def test_a_file_without_ambiguous_cells_is_read_once(table, reads, cell):
    model = fitted(GAUSSIAN, table([cell], [cell]))
    assert reads == ["d.csv"]
    model.predict(table([cell], name="new.csv"))
    assert reads == ["d.csv", "new.csv"]


@pytest.mark.parametrize(("late", "expected"), [(["2,5"], "aab"), ([], "aabb")])
def test_other_files_are_surveyed_only_if_an_ambiguous_one_does_not_settle_itself(
    table, reads, late, expected
):
    fitted(GAUSSIAN, [table(["1.200"], late, name="a.csv"), table([], ["2,5"], name="b.csv")])
    assert reads == [f"{name}.csv" for name in expected]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2.5", "$5", "€5"], r"'€5' on line 402 .* but other rows have \$"),
        (["7", "2,5", "2.5"], "'2.5' on line 402 .* other decimal mark"),
        (["NA", "12%", "12"], "'12' on line 402 .* but other rows have percentages"),
        (["2024-01-05", "13/01/2024", "01/13/2024"], "'01/13/2024' on line 402 .* other way round"),
    ],
)
def test_a_late_batch_must_agree_with_what_a_middle_one_settled(table, reads, cells, message):
    first, middle, last = ([cell] * 100 for cell in cells)
    path = table([], [*first, *[""] * 100, *middle, *[""] * 100, *last])
    with pytest.raises(DataError, match=message):
        fitted(GAUSSIAN, path)


def test_batches_are_parsed_alike_in_any_order_and_without_their_file(table, reads):
    spec = bayesdsl.compile({"target": "y", "features": GAUSSIAN}).spec
    path = table(["1.200"], ["2,5"])
    batches = list(open_table(path, spec.data).batches(select_training_columns(spec)))
    path.unlink()
    parsed = [
        BatchReader((), False).read_inputs(collect_inputs(spec), batch).numbers for batch in reversed(batches)
    ]
    assert len(parsed) > 2
    assert [number for numbers in reversed(parsed) for number in numbers] == [1200] * 100 + [2.5]


@pytest.mark.parametrize(
    ("early", "late", "mean"), [("1.200", "2,5", 1200), ("02/01/1970", "13/01/1970", DAY)]
)
def test_the_last_cell_of_a_large_frame_settles_the_others(early, late, mean):
    frame = {"x": [early] * 40_000 + [late], "y": ["A"] * 40_000 + ["B"]}
    assert means(fitted(GAUSSIAN, frame))[0] == pytest.approx(mean)


@pytest.mark.parametrize("cell", ["7", "7.5"])
def test_a_late_marker_among_plain_numbers_is_missing_and_a_late_word_is_refused(table, reads, cell):
    assert means(fitted(GAUSSIAN, table([cell], [" n/a", cell]))) == [float(cell)] * 2
    with pytest.raises(DataError, match=r"'n/b' on line 102 .* not a number"):
        fitted(GAUSSIAN, table([cell], ["n/b", cell]))
