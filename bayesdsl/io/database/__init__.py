"""Reading tables from SQLite, DuckDB and PostgreSQL, and writing predictions to them.

`locations.py` recognises a database and keeps its password out of sight. `connection.py` says what
`sqlite.py`, `duckdb.py` and `postgres.py` each provide, and `reader.py` and `writer.py` work through that.
"""
