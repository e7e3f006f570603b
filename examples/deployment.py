"""One spec in a lazy Polars query, in SQLite, and in a scikit-learn grid search."""

import sqlite3
from contextlib import closing

import polars as pl
from sklearn.model_selection import GridSearchCV

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

iris = pl.read_csv("examples/iris.csv")
model = bayesdsl.compile("specs/iris.yaml").fit(iris)

mistakes = (
    pl.scan_csv("examples/iris.csv").pipe(model.annotate).filter(pl.col("prediction") != pl.col("species"))
)
print(mistakes.collect())

with closing(sqlite3.connect(":memory:")) as database:
    database.execute(f"CREATE TABLE flowers ({', '.join(iris.columns)})")
    database.executemany("INSERT INTO flowers VALUES (?, ?, ?, ?, ?)", iris.rows())
    print(database.execute(model.to_sql(dialect="sqlite", table="flowers")).fetchone())

search = GridSearchCV(BayesClassifier("specs/iris.yaml"), {"sepal_width__weight": [0, 0.5, 1]})
print(search.fit(iris.drop("species"), iris["species"]).best_params_)
