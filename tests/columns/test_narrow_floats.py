import duckdb
import polars as pl
import pytest
from support import fitted


def model_of(marker, dtype, others=(10, 12, 20, 22)):
    x = pl.Series([*others[:2], marker, *others[2:], marker], dtype=pl.Float64).cast(dtype)
    table = pl.DataFrame({"x": x, "y": list("aaabbb")})
    return fitted({"x": {"distribution": "gaussian", "missing_values": [marker]}}, table), table


@pytest.mark.parametrize(
    ("marker", "dtype"),
    [(-999.9, pl.Float32), (1e20, pl.Float32), (99_999_999, pl.Float32), (-99.9, pl.Float16)],
)
def test_a_marker_matches_as_the_column_rounds_it(marker, dtype):
    assert model_of(marker, dtype)[0].parameters("x")["mean"].to_list() == [11, 21]


def test_a_round_number_beside_a_marker_stays_a_value():
    model, _ = model_of(99_999_999, pl.Float64, (1e8, 1e8, 20, 22))
    assert model.parameters("x")["mean"].to_list() == [1e8, 21]


def test_records_and_sql_find_a_32_bit_marker():
    model, table = model_of(-999.9, pl.Float32)
    assert model.predict_record({"x": table["x"][2]}).probabilities["b"] == pytest.approx(0.5)
    with duckdb.connect() as database:
        database.execute("create table t as select cast(-999.9 as real) as x")
        assert database.execute(model.to_sql("duckdb", "t")).fetchone()[-1] == pytest.approx(0.5)
