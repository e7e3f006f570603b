"""A law of your own, beside the built-in ones. Run it with pytest, or as a script."""

import polars as pl

from bayesdsl.testing import Case, verify


def other_columns_do_not_matter(case: Case) -> None:
    """A column that the spec does not name changes nothing."""
    train, query = (table.with_columns(note=pl.lit("ignore me")) for table in (case.train, case.query))
    case.assert_same(case.fit(train).predict_proba(query), "adding a column")


def test_other_columns_do_not_matter():
    verify(other_columns_do_not_matter, "specs/churn.yaml")


if __name__ == "__main__":
    test_other_columns_do_not_matter()
    print("no counterexample found")
