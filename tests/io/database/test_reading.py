import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import bayesdsl
from bayesdsl import Database, DataError, Related
from bayesdsl.io.database import postgres, sqlite
from bayesdsl.io.sources import open_table
from bayesdsl.io.table import ColumnRequest
from bayesdsl.spec.definition import DataSettings

PLAN = {"target": "churned", "features": {"plan": "categorical"}}


def only(*engines):
    return pytest.mark.parametrize("db", engines, indirect=True)


def opened(table):
    return open_table(table, DataSettings())


def read(table, *names):
    batches = opened(table).batches(ColumnRequest(names, all_columns=not names))
    return pl.concat([pl.DataFrame(batch.columns) for batch in batches], how="vertical_relaxed")


def test_related_tables_are_found_by_name_and_a_given_one_comes_first(db, spec):
    def means(table):
        return bayesdsl.compile(spec).fit(table).parameters("spent")["mean"].to_list()

    assert means(db("customers")) == [(1.25 + 2.5 + 4) / 2, 0]
    assert means(Related(db("customers"), orders=db(query="SELECT * FROM orders WHERE id = 3;"))) == [2, 0]
    assert means(Related(read(db("customers")), orders=db())) == means(db("CUSTOMERS"))
    assert opened(Related(db("customers"), more={"id": [1]})).list_related_names() == ["more", "orders"]


def test_a_table_must_be_named_unless_it_is_the_only_one(db):
    with pytest.raises(DataError, match=r"--table or --query.*'customers', 'orders'"):
        read(db())
    with pytest.raises(DataError, match="no table 'custmers'; did you mean 'customers'"):
        read(db("custmers"))
    with pytest.raises(DataError, match="customers: no column 'plans'; did you mean 'plan'"):
        read(db("customers"), "plans")
    db.run("DROP TABLE orders; DELETE FROM customers")
    assert read(db()).shape == (0, 4)


def test_names_are_quoted(db):
    db.run("""CREATE TABLE "Odd. ""t'\\" ("se""lect" integer); INSERT INTO "Odd. ""t'\\" VALUES (7)""")
    assert read(db("Odd. \"t'\\")).to_dicts() == [{'se"lect': 7}]


@only("duckdb", "postgres")
def test_a_schema_is_named_before_a_dot_and_has_the_related_tables(db):
    db.run("CREATE SCHEMA s; CREATE TABLE s.main AS SELECT 1 id; CREATE VIEW s.orders AS SELECT 9 id")
    assert opened(db("s.main")).list_related_names() == ["orders"]
    assert read(opened(db('"s"."main"')).find_related("orders")).rows() == [(9,)]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "SELECT 1; DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT 1) t; COPY orders TO 'copy.csv'; SELECT * FROM (SELECT 1",
    ],
)
@only("sqlite", "duckdb")
def test_a_query_cannot_write(db, query):
    with pytest.raises(DataError):
        read(db(query=query))
    assert db.run("SELECT count(*) FROM orders") == [(4,)]
    assert not Path("copy.csv").exists()


@only("postgres")
def test_a_query_cannot_write_through_a_function_or_a_second_statement(db):
    db.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1'")
    with pytest.raises(DataError, match="read-only transaction"):
        read(db(query="SELECT wipe()"))
    with pytest.raises(DataError, match="multiple commands"):
        read(db(query="SELECT 1) t; COMMIT; DELETE FROM orders; SELECT * FROM (SELECT 1"))
    assert db.run("SELECT count(*) FROM orders") == [(4,)]


def test_a_mistyped_path_creates_no_file(write):
    with pytest.raises(DataError, match="no such file"):
        read(Database("shop.duckdb", "t"))
    with pytest.raises(DataError, match="not an SQLite or DuckDB file"):
        read(Database(write("t.csv", "x\n1\n")))
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


@only("sqlite")
def test_sqlite_columns_may_mix_types_and_start_with_nulls(db, monkeypatch):
    monkeypatch.setattr(sqlite, "_BATCH_ROWS", 2)
    db.run("CREATE TABLE t (x, y)")
    db.run(
        "INSERT INTO t VALUES (NULL, 0), (NULL, 0), (1, 0), (2, 0), (1.125, 0), ('4', 0), ('', 1), (6.5, 1)"
    )
    for table in (db("t"), db(query="SELECT * FROM t")):
        fitted = bayesdsl.compile({"target": "y", "features": {"x": "gaussian"}}).fit(table)
        assert fitted.parameters("x")["mean"].to_list() == [(1 + 2 + 1.125 + 4) / 4, 6.5]


@only("postgres")
def test_postgres_types_keep_their_values(db):
    db.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN age AS integer;"
        "CREATE TABLE t AS SELECT 12345678901234567890.125 n, 'NaN'::numeric nan, 'ok'::mood m, 3::age a,"
        "'{ok}'::mood[] ms, '{1.5}'::numeric[] ns, '2024-01-01 01:00+02'::timestamptz z, 'infinity'::date d,"
        "'00000000-0000-0000-0000-000000000001'::uuid u, '90 min'::interval i, 'a'::char(3) c, '[1]'::jsonb j"
    )
    assert read(db("t")).to_dicts() == [
        {
            **{"n": Decimal("12345678901234567890.125"), "nan": "NaN", "m": "ok", "a": 3, "ms": ["ok"]},
            **{"ns": [1.5], "z": dt.datetime(2023, 12, 31, 23, tzinfo=dt.UTC), "d": None},
            **{
                "u": "00000000-0000-0000-0000-000000000001",
                "i": dt.timedelta(minutes=90),
                "c": "a",
                "j": "[1]",
            },
        }
    ]


@only("duckdb")
def test_duckdb_types_keep_their_values(db):
    db.run(
        "CREATE TABLE t AS SELECT {'city': 'Oslo'} address, 'ok'::ENUM('ok') m, INTERVAL 90 MINUTE i,"
        "'infinity'::date d, 5::hugeint h, '2024-01-01 01:00+02'::timestamptz z"
    )
    assert read(db("t"), "z").item() == dt.datetime(2023, 12, 31, 23, tzinfo=dt.UTC)
    assert read(db("t"), "address.city", "m", "i", "d", "h").rows() == [
        ("Oslo", "ok", dt.timedelta(minutes=90), None, 5)
    ]


@only("sqlite")
def test_only_the_needed_columns_are_read_and_an_index_does_not_reorder_them(db):
    db.run("UPDATE customers SET seen = CAST(x'ff' AS text); CREATE INDEX by_plan ON customers (plan)")
    assert read(db("customers"), "plan")["plan"].to_list() == ["paid", "free", "paid", "free"]
    assert bayesdsl.compile(PLAN).fit(db("customers")).classes == ["no", "yes"]
    with pytest.raises(DataError, match="UTF-8"):
        read(db("customers"), "seen")


def test_a_query_gives_the_same_rows_on_every_pass(db):
    table = opened(db(query="SELECT random() AS r, id FROM customers ORDER BY 1 -- shuffled"))
    assert read(table, "r").equals(read(table).select("r"))


def test_a_table_that_changes_between_passes_is_refused(db):
    table = opened(db("customers"))
    assert read(table, "plan").equals(read(table, "id", "plan").select("plan"))
    db.run("UPDATE customers SET plan = CASE plan WHEN 'paid' THEN 'free' ELSE 'paid' END")
    with pytest.raises(DataError, match="changed between two passes"):
        read(table, "plan")


def test_a_fingerprint_follows_the_rows(db):
    fitted = bayesdsl.compile(PLAN).fit(db("customers"))
    fitted.write_predictions(db("customers"), db.location, into="scores")
    for same in (db("customers"), db(query="SELECT plan, id, churned, seen FROM customers ORDER BY id DESC")):
        with pytest.raises(DataError, match="already counted"):
            fitted.update(same)
        with pytest.raises(DataError, match="not held out"):
            bayesdsl.evaluate(fitted, same)
    db.run("UPDATE customers SET id = id + 10")
    assert fitted.update(db("customers")).batches["rows"].to_list() == [4, 4]


@only("sqlite", "postgres")
def test_a_locked_table_is_an_error(db, monkeypatch):
    monkeypatch.setattr(sqlite if db.engine == "sqlite" else postgres, "LOCK_SECONDS", 0.05)
    with db.connect() as other:
        other.execute("BEGIN EXCLUSIVE" if db.engine == "sqlite" else "BEGIN; LOCK TABLE customers")
        with pytest.raises(DataError, match="locked by another program"):
            read(db("customers"))


@only("duckdb")
def test_a_duckdb_file_that_is_open_for_writing_is_an_error(db):
    with db.connect(), pytest.raises(DataError, match="close that connection"):
        read(db("customers"))


@pytest.mark.slow
@only("postgres")
def test_a_connection_that_is_lost_midway_is_an_error(db):
    db.run("CREATE TABLE t AS SELECT repeat('x', 1000) x FROM generate_series(1, 60000)")
    batches = opened(db("t")).batches(ColumnRequest(("x",)))
    assert len(next(batches)) < 60000
    db.run(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'bayesdsl'"
    )
    with pytest.raises(DataError, match="connection to the server was lost"):
        list(batches)


@only("duckdb")
def test_an_absent_driver_names_the_extra(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(bayesdsl.MissingExtraError, match=r"bayesdsl\[database\]"):
        read(db("customers"))


@only("postgres")
def test_a_query_runs_in_the_users_time_zone_and_the_fingerprint_does_not_depend_on_it(db, monkeypatch):
    db.run("CREATE TABLE t AS SELECT '2024-01-01 23:00+00'::timestamptz z")
    fingerprints = set()
    for zone, day in (("UTC", 1), ("Asia/Tokyo", 2)):
        monkeypatch.setenv("PGTZ", zone)
        assert read(db(query="SELECT z::date FROM t")).item() == dt.date(2024, 1, day)
        fingerprints.add(opened(db("t")).contents[0].fingerprint)
    assert len(fingerprints) == 1


def test_a_related_table_that_the_database_lacks_is_named(db, spec):
    db.run("ALTER TABLE orders RENAME TO order_s")
    with pytest.raises(DataError, match="did you mean 'order_s'"):
        bayesdsl.compile(spec).fit(db("customers"))
