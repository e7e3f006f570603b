"""Work in threads and in forked processes."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.optimize  # noqa: F401
from support import PENGUINS, ROOT, python
from threadpoolctl import threadpool_info

import bayesdsl
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.errors import collect_warnings, warn
from bayesdsl.tuning.search import Search


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_a_tune_that_outlasts_other_work_gives_blas_its_threads_back(monkeypatch):
    searching, alone, during = threading.Event(), threading.Event(), []

    def run(search):
        searching.set()
        assert alone.wait(60)
        during.append(blas_threads())
        monkeypatch.undo()
        return search.run()

    spec = bayesdsl.load_spec(ROOT / "specs/penguins.yaml")
    monkeypatch.setattr(Search, "run", run)
    with ThreadPoolExecutor(1) as pool:
        before, other_work = blas_threads(), map_in_threads(abs, range(3))
        next(other_work)
        tuning = pool.submit(bayesdsl.tune, spec, PENGUINS)
        assert searching.wait(60)
        other_work.close()
        alone.set()
        tuning.result()
        assert (during, blas_threads()) == ([{1}], before)


def test_warnings_from_batches_go_to_the_thread_that_asked_for_them():
    together = threading.Barrier(2, timeout=60)

    def collect(name):
        with collect_warnings() as messages:
            together.wait()
            list(map_in_threads(warn, [name] * 3))
            together.wait()
        return messages

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(collect, "ab")) == [["a"] * 3, ["b"] * 3]


FORKING = """
import multiprocessing, sys
import polars as pl

def work():
    import bayesdsl._utils.parallel
    from bayesdsl.sklearn import BayesClassifier

    bayesdsl._utils.parallel._PROBE_SECONDS = float(sys.argv[1])
    try:
        return BayesClassifier().fit([[1.0], [5.0]], ["A", "B"]).predict([[5.0]])[0]
    except bayesdsl.BayesDSLError as error:
        return str(error)

{before}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(120))
"""
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")


@pytest.mark.slow
@needs_fork
@pytest.mark.parametrize("before", ["import bayesdsl.sklearn", ""])
def test_a_worker_forked_after_polars_has_run_advises_spawn(before):
    program = FORKING.format(before=before + "\npl.DataFrame({'n': [1, 2]}).group_by('n').len()")
    assert "start workers with spawn" in python("-c", program, 0.2).stdout


@pytest.mark.slow
@needs_fork
def test_a_worker_forked_before_polars_has_run_works():
    assert python("-c", FORKING.format(before="import bayesdsl.sklearn"), 60).stdout == "B\n"


@needs_fork
def test_whatever_is_sent_to_such_a_worker_advises_spawn(tmp_path):
    program = """
import multiprocessing, sys
import bayesdsl, bayesdsl._utils.parallel

bayesdsl._utils.parallel._PROBE_SECONDS = 0.2
spec, table = {"target": "y", "classes": ["A"], "features": {"x": "categorical"}}, {"x": ["u"], "y": ["A"]}
model = bayesdsl.compile(spec).fit(table)
model.save(sys.argv[1])
calls = [
    (model.predict, [table]),
    (bayesdsl.load_model, [sys.argv[1]]),
    (bayesdsl.compile, [spec | {"classes": ["B"]}]),
    (bayesdsl.infer_spec, [table, "y"]),
]
with multiprocessing.get_context("fork").Pool(1) as pool:
    for call in calls:
        try:
            pool.apply_async(*call).get(60)
        except bayesdsl.BayesDSLError as error:
            print(error)
"""
    assert python("-c", program, tmp_path / "m.bayes").stdout.count("start workers with spawn") == 4


INSIDE_A_QUERY = """
import faulthandler, sys
import numpy as np, polars as pl, bayesdsl

spec = {"target": "y", "features": {"x": "gaussian", "c": "categorical"}}
row = np.arange(600_000)
frame = pl.DataFrame({"x": row % 7 + row % 2, "c": row % 5, "y": row % 2})
frame.write_parquet("t.parquet")
frame.write_csv("t.csv")
model = bayesdsl.compile(spec).fit(frame)
expected = model.predict_proba(frame)
branches = [frame.lazy().with_columns(branch=number) for number in range(3)]
faulthandler.dump_traceback_later(120, exit=True)

annotated = pl.concat(map(model.annotate, branches)).collect(engine=sys.argv[1])
assert np.allclose(annotated["p_1"], np.tile(expected["1"], 3))

def score(batch):
    for table in (frame, frame.lazy(), "t.parquet", "t.csv"):
        assert np.allclose(model.predict_proba(table), expected)
    assert np.allclose(bayesdsl.compile(spec).fit(frame).predict_proba(frame), expected)
    return batch

queries = [branch.head(1).map_batches(score, streamable=True) for branch in branches]
assert len(pl.concat(queries).collect(engine=sys.argv[1])) == 3
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_calls_from_inside_a_polars_query_finish(engine, tmp_path):
    done = python("-c", INSIDE_A_QUERY, engine, cwd=tmp_path, env=os.environ | {"POLARS_MAX_THREADS": "2"})
    assert done.returncode == 0, done.stderr
