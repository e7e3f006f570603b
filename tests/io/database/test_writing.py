import datetime as dt
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import bayesdsl
from bayesdsl import Database, DataError, Related
from bayesdsl.io.database import postgres, sqlite
from bayesdsl.io.sources import open_table
from bayesdsl.spec.definition import DataSettings

SCORES = [(1, "no"), (2, "yes"), (3, "no"), (4, "yes")]


def only(*engines):
    return pytest.mark.parametrize("db", engines, indirect=True)


def test_predictions_go_to_the_source_database_and_replace_earlier_ones(db, model):
    for keep in (["id", "plan"], ["id"], ["id"]):
        model.write_predictions(db("customers"), db.location, into='My "scores"', keep=keep)
        assert db.run('SELECT id, prediction FROM "My ""scores""" ORDER BY id') == SCORES
    assert db.run('SELECT p_no FROM "My ""scores""" WHERE id = 1') == [
        (model.predict_proba({"plan": "paid"})["no"][0],)
    ]
    assert open_table(db("customers"), DataSettings()).list_related_names() == ["orders"]


def test_other_tables_are_never_replaced(db, model):
    model.write_predictions(db("customers"), db("scores"), keep=["id"])
    db.run("ALTER TABLE scores ADD COLUMN notes text; CREATE VIEW seen AS SELECT * FROM customers")
    for name in ("customers", "ORDERS", "scores", "seen"):
        with pytest.raises(DataError, match="other than earlier predictions"):
            model.write_predictions(db("customers"), db(name), keep=["id"])
    assert db.run("SELECT count(plan), count(notes) FROM seen JOIN scores USING (id)") == [(4, 0)]


def test_earlier_predictions_are_not_replaced_while_they_are_an_input(db, model):
    model.write_predictions(db("customers"), db("scores"), keep=["id", "plan"])
    db.run("CREATE VIEW latest AS SELECT * FROM scores")
    related = Related(db("customers"), scores=db())
    for source in (db("scores"), db("latest"), db(query="SELECT plan FROM latest"), related):
        with pytest.raises(DataError, match="also an input"):
            model.write_predictions(source, db("scores"))


def test_a_failure_in_the_transaction_leaves_the_earlier_predictions(db, model):
    db.run("CREATE TABLE scores (id integer CHECK (id < 9), prediction text, p_no float8, p_yes float8)")
    model.write_predictions(db("customers"), db("scores"), keep=["id"])
    with pytest.raises(DataError, match="cannot write to"):
        model.write_predictions({"id": [8, 9], "plan": ["paid", "paid"]}, db("scores"), keep=["id"])
    assert db.run("SELECT id, prediction FROM scores ORDER BY id") == SCORES


def test_kept_columns_keep_their_types(db, model):
    columns = {"n": ("numeric(6,2)", "1.5"), "d": ("date", "'2024-01-02'"), "v": ("varchar(9)", "'007'")}
    if db.engine != "sqlite":
        db.run("CREATE TYPE mood AS ENUM ('ok')")
        columns |= {"m": ("mood", "'ok'"), "l": ("integer[]", "ARRAY[1]"), "i": ("interval", "'90 minutes'")}
        columns |= {"u": ("uuid", f"'{'0' * 32}'"), "z": ("timestamptz", "'2024-01-01 01:00:00.5+02'")}
    db.run(
        f"CREATE TABLE t (plan text, {', '.join(f'{name} {kind}' for name, (kind, _) in columns.items())})"
    )
    db.run(f"INSERT INTO t VALUES ('paid', {', '.join(value for _, value in columns.values())})")
    db.run("INSERT INTO t (plan) VALUES ('free')")
    model.write_predictions(db("t"), db("scores"), keep=list(columns))
    typeof = "pg_typeof" if db.engine == "postgres" else "typeof"
    selected = ", ".join(f"CAST({name} AS text), CAST({typeof}({name}) AS text)" for name in columns)
    assert db.run(f"SELECT {selected} FROM scores") == db.run(f"SELECT {selected} FROM t")


def test_the_types_of_a_frame_are_stored(db, model):
    kept = {
        "n": Decimal("1.5"),
        "b": True,
        "t": dt.datetime(2024, 1, 2, 3),
        "l": [1, 2],
        "s": {"a": 1},
        "x": None,
    }
    frame = pl.DataFrame([{"plan": "paid", **kept}]).with_columns(pl.lit(7, pl.UInt8).alias("u"))
    model.write_predictions(frame, db("scores"), keep=[*kept, "u"], reasons=1)
    as_text = (1.5, 1, "2024-01-02T03:00:00.000000", "[1,2]", '{"a":1}', None, 7)
    assert db.run("SELECT n, b, t, l, s, x, u FROM scores") == [
        as_text if db.engine == "sqlite" else (*kept.values(), 7)
    ]


@only("postgres")
def test_a_view_of_the_predictions_outlives_the_next_run_and_long_names_are_refused(db, model):
    db.run("CREATE SCHEMA ml")
    model.write_predictions(db("customers"), db("ml.scores"), keep=["id"])
    db.run("CREATE VIEW calls AS SELECT id, prediction FROM ml.scores")
    model.write_predictions(db("customers"), db("ml.scores"), keep=["id"])
    assert db.run("SELECT * FROM calls ORDER BY id") == SCORES
    with pytest.raises(DataError, match="would cut the name"):
        model.write_predictions(db("customers"), db("other"), prefix="x" * 60)


@only("sqlite", "postgres")
def test_a_locked_table_loses_nothing(db, model, monkeypatch):
    monkeypatch.setattr(sqlite if db.engine == "sqlite" else postgres, "LOCK_SECONDS", 0.05)
    model.write_predictions(db("customers"), db("scores"), keep=["id"])
    with db.connect() as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM scores")
        with pytest.raises(DataError, match="locked by another program"):
            model.write_predictions({"id": 9, "plan": "paid"}, db("scores"), keep=["id"])
    assert db.run("SELECT id, prediction FROM scores ORDER BY id") == SCORES


@pytest.mark.parametrize("name", ["new.db", "new.duckdb"])
def test_a_new_file_appears_only_on_success(write, model, name):
    with pytest.raises(DataError, match="no column"):
        model.write_predictions({"tier": ["paid"]}, name, into="scores")
    assert list(Path().iterdir()) == []
    model.write_predictions({"plan": ["paid"]}, name, into="scores", keep=["plan"])
    assert list(Path().iterdir()) == [Path(name)]
    assert model.predict(Database(name, "scores")).to_list() == ["no"]


@only("sqlite")
def test_a_file_of_predictions_replaces_no_database_and_no_related_file(db, spec, write):
    fitted, orders = bayesdsl.compile(spec).fit(db("customers")), "id,placed,amount\n1,2024-01-01,5\n"
    Path(db.location).rename("shop.csv")
    customers = Database("shop.csv", "customers")
    for table, output, message in [
        (customers, "shop.csv", "also an input"),
        (Related(customers, orders=write("orders.csv", orders)), "orders.csv", "also an input"),
        (
            Related(customers, orders=pl.read_csv("orders.csv")),
            "orders.csv",
            "may be where the table came from",
        ),
    ]:
        with pytest.raises(DataError, match=message):
            fitted.write_predictions(table, output)
    assert Path("orders.csv").read_text() == orders


@only("duckdb", "postgres")
def test_a_table_of_the_user_does_not_round_probabilities_to_whole_numbers(db, model):
    db.run("CREATE TABLE mine (id bigint, prediction text, p_no integer, p_yes double precision)")
    with pytest.raises(DataError, match=r"'p_no' of the table .* holds whole numbers"):
        model.write_predictions(db("customers"), db("mine"), keep=["id"])
    db.run("CREATE TABLE fine (id bigint, prediction text, p_no double precision, p_yes double precision)")
    model.write_predictions(pl.DataFrame({"id": [1.0, None], "plan": "paid"}), db("fine"), keep=["id"])
    assert db.run("SELECT id FROM fine ORDER BY id NULLS LAST") == [(1,), (None,)]
