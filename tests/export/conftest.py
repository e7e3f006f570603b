import contextlib
import datetime
import os
import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def engine(request):
    """A dialect's name, and a connection to such a database."""
    if request.param == "postgres":
        if not (address := os.environ.get("BAYESDSL_POSTGRES")):
            pytest.skip("set BAYESDSL_POSTGRES to a connection string to run this on PostgreSQL")
        # Tables of one name come and go with other types, which a prepared statement would not survive.
        connection = pytest.importorskip("psycopg").connect(address, autocommit=True, prepare_threshold=None)
    else:
        connection = duckdb.connect() if request.param == "duckdb" else sqlite3.connect(":memory:")
    with contextlib.closing(connection):
        yield request.param, connection


TYPES = {
    pl.Float32: "REAL",
    pl.Float64: "DOUBLE PRECISION",
    pl.Int64: "BIGINT",
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMP",
}


def sql_type(dtype):
    return f"{sql_type(dtype.inner)}[]" if dtype == pl.List else TYPES.get(dtype.base_type(), "TEXT")


def name(text):
    return '"' + text.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load(self, table, frame):
        frame = pl.DataFrame([pl.Series("position", range(len(frame))), *frame])
        columns = ", ".join(f"{name(c.name)} {sql_type(c.dtype)}" for c in frame)
        self.connection.execute(f"DROP TABLE IF EXISTS {name(table)}")
        self.connection.execute(f"CREATE TEMPORARY TABLE {name(table)} ({columns})")
        marks = ", ".join(["%s" if self.dialect == "postgres" else "?"] * frame.width)
        rows = frame.rows()
        if self.dialect == "sqlite":
            rows = [[str(v) if isinstance(v, datetime.date) else v for v in row] for row in rows]
        cursor = self.connection if self.dialect == "duckdb" else self.connection.cursor()
        cursor.executemany(f"INSERT INTO {name(table)} VALUES ({marks})", rows)

    def score(self, model, frame, table="new rows", **options):
        """The names of the query's columns, its predictions and its posteriors."""
        sql = model.to_sql(dialect=self.dialect, table=table, **options)
        self.load(table, frame)
        cursor = self.connection.execute(sql)
        rows = [row[frame.width + 1 :] for row in sorted(cursor.fetchall(), key=lambda row: row[0])]
        return (
            [column[0] for column in cursor.description],
            [row[0] for row in rows],
            [row[1:] for row in rows],
        )

    def assert_agrees(self, model, frame, **options):
        _, predictions, posteriors = self.score(model, frame, **options)
        expected = model.predict_proba(frame).to_numpy()
        np.testing.assert_allclose(np.array(posteriors, float), expected, rtol=0, atol=1e-9)
        assert predictions == model.predict(frame).to_list()


@pytest.fixture
def database(engine):
    return Database(*engine)
