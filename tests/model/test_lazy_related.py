import os

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from support import python

import bayesdsl

SPEC = {
    "target": "y",
    "related": {"orders": {"key": "id"}},
    "derived": {"n": "count(orders)"},
    "features": {"n": "poisson"},
}
MAIN = pl.DataFrame({"id": range(200), "y": ["a", "b"] * 100})
ORDERS = pl.DataFrame({"id": [*range(100, 200, 2)] * 3})


@pytest.fixture(scope="module")
def model():
    return bayesdsl.compile(SPEC).fit(bayesdsl.Related(MAIN, orders=ORDERS))


def test_a_lazy_frame_reads_its_related_table_once_and_only_when_it_runs(model):
    reads = []

    def scan_orders(*_):
        reads.append(1)
        yield ORDERS

    morsels = register_io_source(lambda *_: MAIN.iter_slices(10), schema=MAIN.schema)
    orders = register_io_source(scan_orders, schema=ORDERS.schema)
    lazy = model.annotate(bayesdsl.Related(morsels, orders=orders), reasons=1)
    assert reads == []
    expected = model.annotate(bayesdsl.Related(MAIN, orders=ORDERS), reasons=1)
    assert lazy.collect(engine="streaming").equals(expected)
    assert reads == [1]


def test_a_later_filter_may_keep_only_rows_without_related_ones(model):
    lazy = model.annotate(bayesdsl.Related(MAIN.lazy(), orders=iter([ORDERS])))
    for few in (lazy.head(50), lazy.filter(pl.col("id") < 50)):
        assert few.select("prediction").collect().to_series().to_list() == ["b"] * 50


@pytest.mark.slow
def test_a_lazy_frame_does_not_wait_for_polars_only_thread(model, write, monkeypatch):
    model.save("m.bayes")
    MAIN.write_parquet("main.parquet")
    ORDERS.write_parquet("orders.parquet")
    monkeypatch.setitem(os.environ, "POLARS_MAX_THREADS", "1")
    program = """
import faulthandler, bayesdsl, polars as pl
faulthandler.dump_traceback_later(60, exit=True)
model = bayesdsl.load_model("m.bayes")
for orders in ("orders.parquet", pl.scan_parquet("orders.parquet")):
    lazy = model.annotate(bayesdsl.Related(pl.scan_parquet("main.parquet"), orders=orders))
    for engine in ("streaming", "in-memory"):
        print(len(pl.concat([lazy, lazy.head(9)]).collect(engine=engine)))
"""
    result = python("-c", program)
    assert result.stdout.split() == ["209"] * 4, result.stderr
