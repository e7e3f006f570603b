"""Arrow datasets, and lists and iterators of frames."""

import gc
import tempfile
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import bayesdsl
from bayesdsl import DataError

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(2, 90)
TABLE = pl.DataFrame(
    {
        "id": np.arange(90),
        "region": np.repeat(["east", "north", "west"], 30),
        "x.1": RANDOM.normal(size=90).round(2) + Y,
        "n": RANDOM.poisson(1 + Y),
        "y": np.array(["no", "yes"])[Y],
    }
)
SPEC = {"target": "y", "features": {"x.1": "gaussian", "n": "poisson", "region": "categorical"}}
CLASSIFIER = bayesdsl.compile(SPEC)
MODEL = CLASSIFIER.fit(TABLE)


def generate(table=TABLE):
    yield from table.iter_slices(25)


def make_dataset(folder, table=TABLE):
    layout = {"partitioning": ["region"], "partitioning_flavor": "hive", "use_threads": False}
    ds.write_dataset(table.to_arrow(), folder / "rows", format="parquet", **layout)
    return ds.dataset(folder / "rows", partitioning="hive")


def read_in_chunks(folder):
    TABLE.write_csv(folder / "rows.csv")
    return pd.read_csv(folder / "rows.csv", chunksize=25)


def mix_libraries_and_types():
    yield pl.DataFrame()
    yield TABLE[:20].select(reversed(TABLE.columns)).to_pandas().assign(unused=[[1], "a"] * 10)
    yield TABLE[20:40].cast({"n": pl.Float32, "region": pl.Categorical}).to_arrow().to_batches()[0]
    yield TABLE[40:60].cast({"x.1": pl.String}).lazy()
    yield TABLE[60:].to_arrow()


def make_reader():
    return TABLE.to_arrow().to_reader(25)


ONE_SHOT = {
    "generator": lambda _: generate(),
    "mixed": lambda _: mix_libraries_and_types(),
    "chunks": read_in_chunks,
    "reader": lambda _: make_reader(),
    "records": lambda _: TABLE.iter_rows(named=True),
    "scanned stream": lambda _: ds.Scanner.from_batches(make_reader()),
}
REUSABLE = {
    "list": lambda _: list(mix_libraries_and_types()),
    "dataset": make_dataset,
    "filtered": lambda folder: make_dataset(
        folder, pl.concat([TABLE, TABLE.with_columns(id=-1 - pl.col("id"))])
    ).filter(ds.field("id") >= 0),
    "scanner": lambda folder: make_dataset(folder).scanner(),
}


@pytest.mark.parametrize("make", (ONE_SHOT | REUSABLE).values(), ids=[*ONE_SHOT, *REUSABLE])
def test_every_pass_sees_every_row(make, tmp_path_factory):
    def table():
        return make(tmp_path_factory.mktemp("table"))

    found = CLASSIFIER.fit(table()).predict_proba(table()).to_numpy()
    assert found == pytest.approx(MODEL.predict_proba(TABLE).to_numpy())
    assert bayesdsl.evaluate(SPEC, table()).log_loss == pytest.approx(bayesdsl.evaluate(SPEC, TABLE).log_loss)


@pytest.mark.parametrize("make", ONE_SHOT.values(), ids=list(ONE_SHOT))
def test_a_spent_iterator_is_an_error(make, tmp_path):
    table = make(tmp_path)
    assert len(MODEL.predict(table)) == 90
    with pytest.raises(DataError, match=r"can be read only once|already scanned"):
        MODEL.predict(table)


def test_a_spent_iterator_in_a_dict_is_an_error():
    columns = {name: iter(values) for name, values in TABLE.to_dict(as_series=False).items()}
    assert len(MODEL.predict(columns)) == 90
    with pytest.raises(DataError, match="can be read only once"):
        MODEL.predict(columns)


@pytest.mark.parametrize(
    "run",
    [
        lambda table: bayesdsl.infer_spec(table, "y").to_yaml(),
        lambda table: bayesdsl.compare(SPEC, SPEC | {"data": {"missing": ["west"]}}, table).changed,
        lambda table: MODEL.update(table).batches["rows"].to_list(),
        lambda table: MODEL.drift(table).rows,
        lambda table: MODEL.annotate(table)["id"].to_list(),
        lambda table: MODEL.explain(table)["row"].to_list(),
        lambda table: MODEL.effects("n", table)["count"].to_list(),
        lambda table: bayesdsl.diagnose(SPEC, table),
        pytest.param(lambda table: bayesdsl.tune(SPEC, table).spec.to_yaml(), marks=pytest.mark.slow),
        pytest.param(lambda table: bayesdsl.report(SPEC, table).evaluation.rows, marks=pytest.mark.slow),
    ],
)
def test_each_operation_takes_a_generator(run):
    assert run(generate()) == run(TABLE)


def test_related_tables_may_be_generators():
    spec = {"target": "y", "related": {"orders": {"key": "id"}}, "derived": {"k": "count(orders)"}}
    spec["features"] = {"k": "poisson"}
    orders = TABLE.select(pl.col("id").repeat_by("n").explode()).drop_nulls()
    found = bayesdsl.evaluate(spec, bayesdsl.Related(generate(), orders=generate(orders)))
    assert found.log_loss == pytest.approx(
        bayesdsl.evaluate(spec, bayesdsl.Related(TABLE, orders=orders)).log_loss
    )


def test_invalid_values_are_located_and_counted_over_all_frames():
    table = TABLE.with_columns(n=pl.when(pl.col("id").is_in([60, 80])).then(-1).otherwise("n"))
    with pytest.raises(DataError, match=r"in row 60 .*\(2 such values\)"):
        CLASSIFIER.fit(generate(table))


def test_a_later_frame_settles_the_decimal_mark_of_an_earlier_one():
    frames = (pl.DataFrame({"x": [cell], "y": ["a"]}) for cell in ("1.200", "2,5"))
    model = bayesdsl.compile({"target": "y", "features": {"x": "gaussian"}}).fit(frames)
    assert model.parameters("x")["mean"].item() == 601.25


def test_the_frame_that_lacks_a_column_is_named():
    with pytest.raises(DataError, match=r"in frame 1 .*no column 'n'"):
        MODEL.predict(iter([TABLE, TABLE.drop("n")]))


@pytest.mark.parametrize("error", [OSError("gone"), ValueError("bad"), pl.exceptions.ComputeError("x")])
def test_an_exception_arrives_intact_and_nothing_is_written(error, tmp_path):
    def fail():
        yield TABLE
        raise error

    with pytest.raises(type(error)) as caught:
        MODEL.write_predictions(fail(), tmp_path / "scores.csv")
    assert caught.value is error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", [iter, lambda items: (item for item in items)])
def test_what_a_failed_call_left_of_an_iterator_is_not_taken_for_the_table(make):
    frames = make([TABLE, 3, TABLE])
    with pytest.raises(DataError, match="an iterator that gives a int"):
        MODEL.predict(frames)
    with pytest.raises(DataError, match="make a new one"):
        MODEL.predict(frames)


def test_frames_are_not_held_and_the_file_is_closed(monkeypatch):
    files, held, create = [], [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **options: files.append(create(**options)) or files[-1]
    )

    def watch():
        for frame in TABLE.iter_slices(10):
            assert sum(reference() is not None for reference in held) <= 2
            held.append(weakref.ref(frame))
            yield frame

    assert len(MODEL.predict(watch())) == 90
    gc.collect()
    assert [file.closed for file in files] == [True]


def test_a_temporary_folder_that_cannot_be_written_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(DataError, match="set TMPDIR"):
        MODEL.predict(generate())


def test_tables_without_rows_give_no_predictions(tmp_path):
    nothing = make_dataset(tmp_path).filter(ds.field("id") < 0)
    for table in (nothing, nothing.scanner(), iter([TABLE.clear()]), [TABLE.clear()]):
        assert MODEL.predict(table).to_list() == []


def test_a_dataset_reads_only_the_needed_columns(tmp_path):
    TABLE.with_columns(note=pl.lit("a")).write_parquet(tmp_path / "rows.parquet")
    # Reading the note as this type would fail.
    schema = TABLE.to_arrow().schema.append(pa.field("note", pa.int64()))
    dataset = ds.dataset(tmp_path / "rows.parquet", schema=schema)
    assert MODEL.predict(dataset).equals(MODEL.predict(TABLE))
    with pytest.raises(DataError, match="cannot read the Arrow dataset"):
        MODEL.annotate(dataset)
