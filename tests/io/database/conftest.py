import contextlib
import os
import secrets
import sqlite3
from dataclasses import dataclass

import duckdb
import psycopg
import pytest

import bayesdsl

SHOP = """
CREATE TABLE customers (id integer, plan text, seen date, churned text);
INSERT INTO customers VALUES (1, 'paid', '2024-06-01', 'no'), (2, 'free', '2024-06-01', 'yes'),
    (3, 'paid', '2024-06-01', 'no'), (4, 'free', '2024-06-01', 'yes');
CREATE TABLE orders (id integer, placed timestamp, amount numeric(8, 2));
INSERT INTO orders VALUES (1, '2024-05-01 10:00:00', 1.25), (1, '2024-05-02 10:00:00', 2.5),
    (3, '2024-05-03 10:00:00', 4), (2, '2024-07-01 10:00:00', 8)
"""


@dataclass
class Scratch:
    """A database of one test, with a customers table and an orders table."""

    engine: str
    location: str

    def connect(self):
        if self.engine == "postgres":
            return contextlib.closing(psycopg.connect(self.location, autocommit=True))
        if self.engine == "duckdb":
            return contextlib.closing(duckdb.connect(self.location))
        return contextlib.closing(sqlite3.connect(self.location, isolation_level=None))

    def run(self, script):
        """Run statements, and return the rows of the last."""
        with self.connect() as connection:
            for statement in script.split(";"):
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def __call__(self, table=None, query=None):
        return bayesdsl.Database(self.location, table, query)


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request, write):
    if request.param != "postgres":
        scratch = Scratch(request.param, f"shop.{request.param}")
        scratch.run(SHOP)
        yield scratch
        return
    if not (address := os.environ.get("BAYESDSL_POSTGRES")):
        pytest.skip("set BAYESDSL_POSTGRES to a connection string to run this on PostgreSQL")
    server, name = Scratch("postgres", address), f"bayesdsl_{secrets.token_hex(6)}"
    server.run(f"CREATE DATABASE {name}")
    try:
        scratch = Scratch("postgres", psycopg.conninfo.make_conninfo(address, dbname=name))
        scratch.run(SHOP)
        yield scratch
    finally:
        server.run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def spec():
    return {
        "target": "churned",
        "as_of": "seen",
        "related": {"orders": {"key": "id", "time": "placed"}},
        "derived": {"spent": "sum(orders.amount)"},
        "features": {"plan": "categorical", "spent": "gaussian"},
    }


@pytest.fixture
def model():
    """A model that reads only the plan."""
    rows = {"plan": ["paid", "free"], "churned": ["no", "yes"]}
    return bayesdsl.compile({"target": "churned", "features": {"plan": "categorical"}}).fit(rows)
