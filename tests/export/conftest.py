import contextlib
import os
import sqlite3

import duckdb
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
