"""A feature with parents holds only the combinations that training saw."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import fitted

import bayesdsl
from bayesdsl.distributions import parents as backoff
from bayesdsl.distributions import parents as conditioned


def random_table(columns, levels, classes, rows, seed=0):
    random = np.random.default_rng(seed)
    cells = {f"c{number}": random.integers(levels, size=rows) for number in range(columns)}
    table = pl.DataFrame(cells).select(pl.all().replace(0, None))
    return table.with_columns(y=random.integers(classes, size=rows))


def with_parents(children, **options):
    parents = dict.fromkeys(["c0", "c1", "c2"], "categorical")
    child = {"distribution": "categorical", "parents": list(parents), **options}
    return parents | {f"c{3 + number}": child for number in range(children)}


def hold_sparse(monkeypatch):
    monkeypatch.setattr(backoff, "_MAX_SMALL_CELLS", 0)
    monkeypatch.setattr(backoff, "_CELLS_PER_COUNT", 0)


OPTIONS = [{}, {"missing": "level", "weight": 0.5}, {"backoff": 0, "smoothing": 0}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_sparse_table_gives_what_a_full_one_does(options, monkeypatch):
    train, test = random_table(4, 4, 2, 300), random_table(4, 5, 2, 200, seed=1)

    def results():
        model = fitted(with_parents(1, **options), train)
        with bayesdsl.errors.collect_warnings():
            frames = [model.predict_joint_log_proba(test), model.explain(test), model.parameters("c3")]
            frames += [model.importance(), model.importance("c3")]
            return frames, model.to_sql("duckdb", "t"), model.predict_record(train.row(0, named=True))

    full = results()
    hold_sparse(monkeypatch)
    sparse = results()
    for ours, theirs in zip(sparse[0], full[0], strict=True):
        assert_frame_equal(ours, theirs, rel_tol=1e-12)
    assert sparse[1:] == full[1:]


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_laws_hold_for_a_sparse_table(options, monkeypatch):
    hold_sparse(monkeypatch)
    spec = {"target": "y", "features": with_parents(1, **options)}
    outcomes = bayesdsl.check(spec, data=random_table(4, 3, 3, 30), examples=4)
    assert [outcome.detail for outcome in outcomes if outcome.status == "failed"] == []


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_billions_of_combinations_train_score_and_list_those_that_occur():
    table = random_table(4, 2000, 2, 6000).drop_nulls()
    model = fitted(with_parents(1), table, prior="uniform")
    assert (model.predict(table) == table["y"]).mean() > 0.9
    assert len(model.parameters("c3")) == 2 * len(table)
    claim = {"class": 1, "at_least": 1e-12}
    (outcome,) = bayesdsl.check(
        model.spec.to_dict() | {"expectations": [claim]}, model=model, expectations_only=True
    )
    assert outcome.proved


@pytest.mark.parametrize("cells", [0, 30_000, 1_000_000])
def test_filling_in_tables_for_a_large_batch_changes_no_score(cells, monkeypatch):
    monkeypatch.setattr(conditioned, "_MAX_FILLED_CELLS", cells)
    table = random_table(6, 9, 2, 300)
    model = fitted(with_parents(3, weight=0.7), table)
    before = model.predict_joint_log_proba(table)
    monkeypatch.setattr(conditioned, "_LARGE_BATCH_ROWS", 300)
    assert model.predict_joint_log_proba(table).equals(before)


@pytest.mark.parametrize(("levels", "classes"), [(40, 2), (8, 1000)])
def test_memory_follows_the_rows_and_not_the_combinations(levels, classes):
    table = random_table(13, levels, classes, 2000)
    with bayesdsl.errors.collect_warnings():
        model = fitted(with_parents(10), table)
    tracemalloc.start()
    try:
        assert len(model.predict(table.head(100))) == 100
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # One of the ten tables, filled in, would take 45 MB or more.
    assert peak < 30e6
