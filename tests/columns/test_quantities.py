"""A column holds plain numbers, dates or times, and the same one in every table of a model."""

import datetime as dt
from itertools import permutations

import polars as pl
import pytest
from support import ROOT, fitted

import bayesdsl
from bayesdsl import DataError

LABELS = list("aabb")
CELLS = {
    "plain numbers": [1.5, 2, 5, 6],
    "dates": [dt.date(2024, 1, day) for day in (1, 2, 5, 6)],
    "times or durations": [dt.time(hour) for hour in (1, 2, 5, 6)],
}
READERS = {
    "gaussian": {"features": {"x": "gaussian"}},
    "edges": {"features": {"x": {"distribution": "binned", "edges": [3]}}},
    "threshold": {"features": {"x": {"distribution": "bernoulli", "threshold": 3}}},
    "derived": {"features": {"d": "gaussian"}, "derived": {"d": "x / 2"}},
}
pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("trained", "new"), list(permutations(CELLS, 2)))
def test_another_quantity_than_in_training_is_refused(write, reader, trained, new):
    first, second = (pl.DataFrame({"x": CELLS[kind], "y": LABELS}) for kind in (trained, new))
    files = [write("first.csv", first.write_csv()), write("second.csv", second.write_csv())]
    fitted(table=first, **READERS[reader]).save("m.bayes")
    model = bayesdsl.load_model("m.bayes")
    for table in (second, files[1]):
        for use in (model.predict, model.update, model.drift):
            with pytest.raises(DataError, match=f"'x' has .* but training had {trained} there"):
                use(table)
    with pytest.raises(DataError, match=f"training had {trained}"):
        model.predict_record({"x": CELLS[new][0]})
    with pytest.raises(DataError, match=f"'x' holds {trained} in some tables and {new} in others"):
        model.merge(fitted(table=second, **READERS[reader]))
    with pytest.raises(DataError, match="but other rows have"):
        fitted(table=files, **READERS[reader])
    assert model.predict(second.clear(2)).null_count() == 0
    assert model.predict(files[0]).equals(model.predict(first))


def test_a_model_of_an_earlier_format_takes_a_time_as_seconds_but_no_date_as_a_number():
    model = bayesdsl.load_model(ROOT / "tests/stored/version-2.bayes")
    row = pl.read_csv(ROOT / "tests/stored/version-2.csv", n_rows=1)
    column = next(f.column for f in model.spec.features.values() if f.distribution == "lognormal")
    as_time, as_number, as_date = (
        row.with_columns(pl.lit(cell).alias(column)) for cell in ("00:00:40", 40, "2024-01-01")
    )
    assert model.predict_proba(as_time).equals(model.predict_proba(as_number))
    with pytest.raises(DataError, match="training had plain numbers"):
        model.predict(as_date)
