"""The query against Python, on columns of every ordinary type."""

import datetime
import math
import os
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import fitted

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

WORDS = ["si", "sí", "Si", "SI ", "no", "1", "0", "true", "1.50", "1.5", "2024-01-01", "2023-02-29", "1e-07"]
WORDS += ["2024-01-01 00:00:00", "2024-01-01T09:00:00+09:00", "01:02:03", "01:02:03.5", "NaN", "PT1H"]
EDGY = [0.0, -0.0, 1.0, 0.1, 0.05, 1e-7, 1.5e-6, 1e-5, 1e16, 1e23, 2.0**63, -(2.0**63), 2.0**81, 1234567.5]
MOMENTS = st.one_of(
    st.datetimes(datetime.datetime(1800, 1, 1), datetime.datetime(2200, 1, 1)),
    st.builds(
        datetime.datetime, st.just(2024), st.integers(1, 3), st.integers(1, 13), st.sampled_from([0, 9])
    ),
    st.sampled_from([500_000, 120, 999_999]).map(lambda us: datetime.datetime(2024, 2, 29, 0, 0, 0, us)),
)
ZONED = MOMENTS.map(lambda moment: moment.replace(tzinfo=datetime.UTC))


class Kind(NamedTuple):
    """A type's values and its name in Polars, DuckDB, PostgreSQL and SQLite, where each has one."""

    values: st.SearchStrategy
    dtype: pl.DataType
    duckdb: str | None
    postgres: str | None
    sqlite: str | None
    numeric: bool = True


def floats(width):
    special = st.sampled_from([*EDGY, math.nan, math.inf])
    return st.one_of(special, st.floats(width=width), st.floats(-100, 100, width=width))


def decimals(largest, places):
    return st.one_of(st.decimals(-Decimal(largest), largest, places=places), st.just(Decimal(0)))


def words(*names, dtype=pl.String):
    return Kind(st.sampled_from(WORDS), dtype, *names, numeric=False)


SPAN = datetime.timedelta(days=25)
KINDS = {
    "boolean": Kind(st.booleans(), pl.Boolean, "BOOLEAN", "boolean", "BOOLEAN"),
    "integer": Kind(st.integers(0, 2) | st.integers(-(2**63), 2**63 - 1), pl.Int64, *["BIGINT"] * 3),
    "double": Kind(floats(64), pl.Float64, "DOUBLE", "float8", "REAL"),
    "real": Kind(floats(32), pl.Float32, "REAL", "real", None),
    "domain": Kind(floats(32), pl.Float32, None, "pg_temp.ratio", None),
    "decimal": Kind(decimals("9999", 2), pl.Decimal(9, 2), "DECIMAL(9, 2)", "numeric", "DECIMAL(9, 2)"),
    "fraction": Kind(decimals("0.99", 8), pl.Decimal(8, 8), *["DECIMAL(8, 8)"] * 3),
    "long decimal": Kind(decimals("1e19", 18), pl.Decimal(38, 18), *["DECIMAL(38, 18)"] * 2, None),
    "date": Kind(st.dates() | MOMENTS.map(datetime.datetime.date), pl.Date, *["DATE"] * 3),
    "timestamp": Kind(MOMENTS, pl.Datetime("us"), *["TIMESTAMP"] * 3),
    "nanoseconds": Kind(MOMENTS, pl.Datetime("ns"), "TIMESTAMP_NS", None, None),
    "utc": Kind(ZONED, pl.Datetime("us", "UTC"), *["TIMESTAMPTZ"] * 3),
    "zoned": Kind(ZONED, pl.Datetime("us", "Asia/Seoul"), *["TIMESTAMPTZ"] * 3),
    "time": Kind(st.times() | MOMENTS.map(datetime.datetime.time), pl.Time, *["TIME"] * 3),
    "interval": Kind(st.timedeltas(-SPAN, SPAN), pl.Duration("us"), "INTERVAL", "interval", None),
    "uuid": Kind(st.uuids().map(str), pl.String, "UUID", "uuid", "TEXT", numeric=False),
    "text": words("TEXT", "text", "TEXT"),
    "char": words("CHAR(30)", "char(30)", "CHAR(30)"),
    "enum": words(f"ENUM {tuple(WORDS)}", "pg_temp.word", None, dtype=pl.Enum(WORDS)),
    "collated": words("TEXT COLLATE NOCASE.NOACCENT", "text COLLATE pg_temp.loose", "TEXT COLLATE NOCASE"),
}
SETUP = {
    "duckdb": ["SET TimeZone = 'America/St_Johns'", "SET threads = 1"],
    "postgres": [
        "SET TimeZone = 'America/St_Johns'",
        "SET DateStyle = 'SQL, DMY'",
        "SET IntervalStyle = 'sql_standard'",
        f"CREATE TYPE pg_temp.word AS ENUM {tuple(WORDS)}",
        "CREATE DOMAIN pg_temp.ratio AS real",
        "CREATE COLLATION pg_temp.loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    ],
    "sqlite": [],
}


class Table:
    """A table of typed columns, in a session whose settings are not the usual ones."""

    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection
        for statement in SETUP[dialect]:
            connection.execute(statement)

    def score(self, model, frame, types):
        """The posterior of the last class for each row."""
        self.connection.execute("DROP TABLE IF EXISTS typed")
        columns = ", ".join(f"{name} {kind}" for name, kind in zip(frame.columns, types, strict=True))
        self.connection.execute(f"CREATE TEMPORARY TABLE typed (position INTEGER, {columns})")
        marks = ", ".join(["%s" if self.dialect == "postgres" else "?"] * (frame.width + 1))
        for position, row in enumerate(frame.rows()):
            self.connection.execute(f"INSERT INTO typed VALUES ({marks})", [position, *map(self._cell, row)])
        query = f'SELECT "p_B" FROM ({model.to_sql(self.dialect, "typed")}) AS scored ORDER BY position'
        return [row[0] for row in self.connection.execute(query).fetchall()]

    def _cell(self, value):
        if isinstance(value, datetime.datetime) and value.tzinfo and value.utcoffset().seconds % 60:
            # Only PostgreSQL reads an offset that has seconds, as those of the 1800s do.
            value = value.astimezone(datetime.UTC)
        if self.dialect == "sqlite" and isinstance(value, Decimal):
            return float(value)
        if self.dialect != "postgres" and isinstance(value, datetime.date | datetime.time):
            return str(value)
        return value

    def assert_agrees(self, model, frame, types):
        try:
            expected = model.predict_proba(frame)["B"].to_list()
        except bayesdsl.DataError:
            with pytest.raises(Exception, match="cannot take the value"):
                self.score(model, frame, types)
        else:
            assert self.score(model, frame, types) == pytest.approx(expected, abs=1e-9)


@pytest.fixture
def table(engine):
    return Table(*engine)


def features_for(column, numeric):
    """Levels, and for numbers a step at each value, so that one wrong bit changes the answer."""
    features = {"level": {"distribution": "categorical", "column": "x", "missing": "level"}}
    if numeric:
        numbers = [
            fitted({"x": "gaussian"}, {"x": column[at : at + 1], "y": ["A"]}) for at in range(len(column))
        ]
        edges = {model.parameters("x")["mean"][0] for model in numbers}
        edges |= {math.nextafter(edge, -math.inf) for edge in edges} | {0.1}
        features["bin"] = {"distribution": "binned", "column": "x", "edges": sorted(edges)}
        features["above"] = {"distribution": "bernoulli", "column": "x", "threshold": max(edges)}
    return features


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=int(os.environ.get("BAYESDSL_EXAMPLES", 6)), suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_levels_and_numbers_agree_in_a_column_of_any_type(table, name, data):
    kind = KINDS[name]
    if (declared := kind._asdict()[table.dialect]) is None:
        pytest.skip(f"{table.dialect} has no such type")
    values = data.draw(st.lists(kind.values, min_size=8, max_size=8))
    cells = pl.Series("x", [*values, None], dtype=kind.dtype)
    seen, numeric = cells.head(6), kind.numeric and data.draw(st.booleans())
    if numeric and kind.dtype.is_float():
        cells, seen = (part.filter(part.is_null() | (part.abs() < 1e38)) for part in (cells, seen))
    # Each value has a count of its own, so that no two levels score alike.
    rows = [at for at in range(len(seen)) for _ in range(at + 1)]
    train = pl.DataFrame({"x": pl.concat([seen.gather(rows), seen, cells.tail(1), cells.tail(1)])})
    train = train.with_columns(y=pl.Series(["A"] * len(rows) + ["B"] * (len(seen) + 1) + ["A"]))
    features = features_for(seen, numeric)
    if data.draw(st.booleans()) and not numeric and name != "interval":
        # Enough levels to be joined as a table, and all of them text.
        train = pl.concat(
            [train.cast(pl.String), pl.DataFrame({"x": [f"v{n}" for n in range(40)], "y": "A"})]
        )
    model = fitted(features, train, case_sensitive=data.draw(st.booleans()))
    table.assert_agrees(model, cells.to_frame(), [declared])


@pytest.mark.parametrize("name", ["double", "real"])
def test_floats_that_engines_spell_differently_are_levels(table, name):
    kind = KINDS[name]
    cells = pl.Series("x", [*EDGY, math.inf, -math.inf, math.nan, None], dtype=kind.dtype)
    train = pl.DataFrame({"x": pl.concat([cells, cells[:1]]), "y": ["A"] * len(cells) + ["B"]})
    model = fitted({"x": {"distribution": "categorical", "unseen": "error"}}, train)
    if table.dialect == "sqlite":
        # It has only doubles.
        cells = cells.cast(pl.String).cast(pl.Float64) if name == "real" else cells
        model = fitted({"x": "categorical"}, train)
    table.assert_agrees(model, cells.to_frame(), [kind._asdict()[table.dialect] or "REAL"])


@pytest.mark.parametrize(
    ("feature", "trained", "scored", "name"),
    [
        ("categorical", [False, True], [1, 0, 2], "integer"),
        ("categorical", [False, True], [1.0, -0.0], "double"),
        ("categorical", [0, 1], [True, False, None], "boolean"),
        ("categorical", ["1", "true"], ["1", "true", "0"], "text"),
        ("bernoulli", [False, True], [1.0, -0.0, math.nan], "double"),
        ("bernoulli", [False, True], [1.0, 0.5], "double"),
        ("categorical", ["1.50", "1.5"], [1.5, 2.5], "double"),
        ("bernoulli", [False, True], [Decimal(1), Decimal(0)], "decimal"),
        ("bernoulli", [False, True], [Decimal(0)], "fraction"),
        ({"distribution": "bernoulli", "values": ["false", "true"]}, [False, True], [True, False], "boolean"),
        ({"distribution": "bernoulli", "values": ["si", "sí"]}, ["si", "sí"], ["sí", "Si"], "collated"),
        ({"distribution": "bernoulli", "values": ["1e-7", "0.5"]}, [1e-7, 0.5], [0.5, 1e-7], "double"),
        (
            {"distribution": "bernoulli", "values": ["2024-01-02", "2024-02-01 09:00:00.500"]},
            [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 2, 1, 9, 0, 0, 500_000)],
            [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 2, 1, 9, 0, 0, 500_000)],
            "timestamp",
        ),
        ({"distribution": "gaussian", "missing_values": ["-999"]}, [1, 2], [-999.0, 1.2, math.nan], "double"),
        ({"distribution": "poisson", "missing_values": ["-1"]}, [1, 5], [-1, 3], "integer"),
    ],
)
def test_a_column_may_have_another_type_than_in_training(table, feature, trained, scored, name):
    model = fitted({"x": feature}, {"x": [*trained, *trained, trained[1]], "y": list("ABABA")})
    frame = pl.Series("x", scored, dtype=KINDS[name].dtype).to_frame()
    table.assert_agrees(model, frame, [KINDS[name]._asdict()[table.dialect]])


@pytest.mark.parametrize("column", ["x", "same"])
def test_a_32_bit_level_is_found_in_a_column_of_doubles(table, column):
    train = pl.DataFrame({"x": [0.1, 0.1, 2.25], "y": list("AAB")})
    feature = {"distribution": "categorical", "column": column, "unseen": "error"}
    model = fitted({"f": feature}, train, derived={"same": "x * 1"})
    table.assert_agrees(
        model, train.select(pl.col("x").cast(pl.Float32).cast(pl.Float64)), ["DOUBLE PRECISION"]
    )


def test_decimals_that_round_to_one_double_are_two_levels(table):
    if table.dialect == "sqlite":
        pytest.skip("SQLite has no decimals")
    values = [Decimal("606216639243772.9375"), Decimal("606216639243772.9376"), Decimal("0.5")]
    frame = pl.Series("x", values, dtype=KINDS["long decimal"].dtype).to_frame()
    model = fitted({"x": "categorical"}, frame.with_columns(y=pl.Series(list("ABB"))))
    table.assert_agrees(model, frame, ["DECIMAL(38, 18)"])


def test_a_collation_does_not_join_words(table):
    if table.dialect == "sqlite":
        pytest.skip("SQLite has no text features")
    frame = pl.DataFrame({"x": ["si", "sí", "Si"], "y": list("ABB")})
    model = fitted({"x": {"distribution": "multinomial-text", "lowercase": False}}, frame[:2])
    table.assert_agrees(model, frame.select("x"), [KINDS["collated"]._asdict()[table.dialect]])


def test_an_edge_keeps_its_last_bit(table):
    edges = np.sort(10 ** np.random.default_rng(0).uniform(-300, 90, 200))
    cells = pl.DataFrame({"x": np.concatenate([edges, np.nextafter(edges, np.inf)])})
    train = pl.DataFrame({"x": edges, "y": ["A", "B"] * 100})
    model = fitted({"x": {"distribution": "binned", "edges": edges.tolist()}}, train)
    table.assert_agrees(model, cells, ["DOUBLE PRECISION"])


def test_postgres_stops_rather_than_read_rounded_floats(table):
    if table.dialect != "postgres":
        pytest.skip("only PostgreSQL has this setting")
    frame = pl.DataFrame({"x": [1.0, 2.0, 4.0, 6.0], "y": list("AABB")})
    model = fitted({"x": "gaussian"}, frame)
    table.connection.execute("SET extra_float_digits = 0")
    table.assert_agrees(model, frame.select("x"), ["numeric"])
    with pytest.raises(Exception, match="SET extra_float_digits = 1"):
        table.score(model, frame.select("x"), ["float8"])
    table.connection.execute("SET extra_float_digits = 1")
    table.assert_agrees(model, frame.select("x"), ["float8"])


def test_a_fractional_marker_is_missing_in_a_column_of_32_bit_floats(table):
    if table.dialect == "sqlite":
        pytest.skip("SQLite has only doubles")
    feature = {"distribution": "gaussian", "missing_values": ["-999.9", "1e60"]}
    model = fitted({"x": feature}, {"x": [1.0, 2, 5, 9], "y": list("AABB")})
    nearest = pl.DataFrame({"x": [float(np.float32(-999.9))]})
    assert table.score(model, nearest, ["REAL"]) == [0.5]
    assert table.score(model, nearest, ["DOUBLE PRECISION"]) == [0.5]
    assert model.predict_proba(nearest)["B"].to_list() == [0.5]


def test_a_marker_that_rounds_to_a_whole_number_is_missing_as_in_python(table):
    if table.dialect == "sqlite":
        pytest.skip("SQLite has only doubles")
    feature = {"distribution": "gaussian", "missing_values": ["99999999"]}
    model = fitted({"x": feature}, {"x": [1.0, 2, 5, 9], "y": list("AABB")})
    rounded = pl.DataFrame({"x": [float(np.float32(99999999))]})
    table.assert_agrees(model, rounded.cast(pl.Float32), ["REAL"])
    table.assert_agrees(model, rounded, ["DOUBLE PRECISION"])


def test_an_interval_of_months_stops_the_query(table):
    if table.dialect == "sqlite":
        pytest.skip("SQLite has no intervals")
    model = fitted({"x": "gaussian"}, {"x": [SPAN, SPAN * 2, SPAN * 5, SPAN * 9], "y": list("AABB")})
    with pytest.raises(Exception, match="cannot take the value"):
        table.score(model, pl.DataFrame({"x": ["1 year"]}), ["INTERVAL"])


@pytest.mark.parametrize(
    "options", [{"distribution": "multinomial-text"}, {"distribution": "multinomial", "separator": " "}]
)
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("double", [1.0, 2.5, math.nan, None]),
        ("timestamp", [datetime.datetime(2024, 1, 2), datetime.datetime(2023, 3, 4, 5, 6), None]),
        ("collated", ["si", "SI", "sí"]),
    ],
)
def test_a_cell_of_any_type_is_cut_as_python_spells_it(table, options, name, values):
    if table.dialect == "sqlite" and ("separator" not in options or name == "timestamp"):
        pytest.skip("SQLite has neither text features nor timestamps")
    frame = pl.Series("x", values, dtype=KINDS[name].dtype).to_frame()
    train = frame[:2].with_columns(y=pl.Series(list("AB")))
    model = fitted({"x": options | {"offsets": {"B": 1}}}, train, case_sensitive=True)
    table.assert_agrees(model, frame, [KINDS[name]._asdict()[table.dialect]])


def test_the_length_of_a_float_that_a_database_spells_otherwise_stops_the_query(table):
    model = fitted(
        {"d": "gaussian"}, {"x": ["a", "bb", "ccc", "dddd"], "y": list("AABB")}, derived={"d": "length(x)"}
    )
    table.assert_agrees(model, pl.DataFrame({"x": [0.25, 1e17]}), ["DOUBLE PRECISION"])
    with pytest.raises(Exception, match="cannot take the value"):
        table.score(model, pl.DataFrame({"x": [1e-7]}), ["DOUBLE PRECISION"])


def test_text_that_may_group_thousands_stops_a_model_that_learned_decimal_commas(table, tmp_path):
    (tmp_path / "d.csv").write_text("x;y\n12,50;A\n80,25;A\n2.400,5;B\n3.300,5;B\n")
    model = fitted({"x": "gaussian"}, tmp_path / "d.csv")
    table.assert_agrees(model, pl.DataFrame({"x": ["2.5", "2500", "0.125"]}), ["TEXT"])
    table.assert_agrees(model, pl.DataFrame({"x": [2.125]}), ["DOUBLE PRECISION"])
    with pytest.raises(Exception, match="cannot take the value"):
        table.score(model, pl.DataFrame({"x": ["2.500"]}), ["TEXT"])


QUANTITIES = {
    "integer": [1, 5],
    "date": [datetime.date(2024, 1, 1), datetime.date(2024, 3, 1)],
    "time": [datetime.time(1), datetime.time(9, 30)],
    "interval": [SPAN, -SPAN],
}


@pytest.mark.parametrize("trained", QUANTITIES)
def test_numbers_dates_and_times_do_not_stand_in_for_each_other(table, trained):
    model = fitted({"x": "gaussian"}, {"x": QUANTITIES[trained] * 2, "y": list("AAAB")})
    for name, values in QUANTITIES.items():
        if declared := KINDS[name]._asdict()[table.dialect]:
            table.assert_agrees(model, pl.DataFrame({"x": values}), [declared])
        if name != "interval":
            table.assert_agrees(model, pl.DataFrame({"x": list(map(str, values))}), ["TEXT"])
