"""Exporting a fitted model as one SQL query.

Start at `sql.to_sql`. `terms` translates each feature's log-likelihoods with the help of a `writer`, and
`columns` reads the table's cells, to which `related` joins the aggregates of other tables. They all add to
one `query`. Whatever differs between databases is in `dialects`.

Nearly every string in this package is a piece of SQL, and a variable called `sql` is a `Dialect`. A "name" is
the alias of a value that is computed once for each row; see `steps`.
"""
