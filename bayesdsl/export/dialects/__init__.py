"""The SQL dialects, with a module for each database.

To add one, subclass `base.Dialect` or `base.SubqueryDialect` in a new module, and list it in `DIALECTS`.
"""

from collections.abc import Mapping

from bayesdsl.export.dialects.base import Dialect
from bayesdsl.export.dialects.duckdb import DuckDB
from bayesdsl.export.dialects.postgres import Postgres
from bayesdsl.export.dialects.sqlite import Sqlite

# By the name that `to_sql` and `--dialect` take.
DIALECTS: Mapping[str, Dialect] = {"duckdb": DuckDB(), "postgres": Postgres(), "sqlite": Sqlite()}
