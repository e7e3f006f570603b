import logging
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from support import ROOT, python

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")

CUSTOMERS = pl.read_csv(ROOT / "examples/customers.csv")
SPEC = bayesdsl.load_spec(ROOT / "specs/churn.yaml").to_dict()
SPEC["features"] |= {"support_calls": "poisson", "fee": {"distribution": "binned", "column": "monthly_fee"}}
CLASSIFIER = bayesdsl.compile(SPEC)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture
def shards(tmp_path):
    for at, part in enumerate(CUSTOMERS.sort("churned", "plan").iter_slices(30)):
        part.write_parquet(tmp_path / f"part{at:02}.parquet")
    CUSTOMERS.clear().write_parquet(tmp_path / "part99.parquet")
    return str(tmp_path / "part*.parquet")


def assert_equals_one_fit(model):
    whole = CLASSIFIER.fit(CUSTOMERS)
    assert model.parameters().equals(whole.parameters())
    np.testing.assert_allclose(
        model.predict_joint_log_proba(CUSTOMERS), whole.predict_joint_log_proba(CUSTOMERS), atol=1e-9, rtol=0
    )


def test_workers_give_the_one_process_fit(client, shards):
    assert_equals_one_fit(CLASSIFIER.fit(shards, cluster=client))
    assert_equals_one_fit(CLASSIFIER.fit(shards, cluster=client.scheduler.address))


def test_workers_derive_columns_and_split_lists(client, tmp_path):
    loans, classifier = pl.read_csv(ROOT / "examples/loans.csv"), bayesdsl.compile(ROOT / "specs/loans.yaml")
    for at, part in enumerate(loans.iter_slices(100)):
        part.write_csv(tmp_path / f"part{at}.csv")
    found = classifier.fit(str(tmp_path / "part*.csv"), cluster=client).predict_proba(loans)
    np.testing.assert_allclose(found, classifier.fit(loans).predict_proba(loans), atol=1e-9, rtol=0)


def test_a_worker_killed_midway_loses_no_shard_and_counts_none_twice(client, shards, tmp_path):
    def arm(marker):
        from bayesdsl.model import cluster as shards

        summarise, seen = shards.summarise, []

        def dying(*arguments):
            seen.append(summarise(*arguments))
            if len(seen) == 4 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return seen[-1]

        shards.summarise = dying

    client.run(arm, tmp_path / "killed")
    assert_equals_one_fit(CLASSIFIER.fit(shards, cluster=client))
    assert (tmp_path / "killed").exists()


def test_a_bad_shard_is_named(client, shards, tmp_path):
    CUSTOMERS.with_columns(monthly_fee=pl.lit("free")).write_parquet(tmp_path / "part07.parquet")
    with pytest.raises(bayesdsl.DataError, match=r"part07\.parquet: column 'monthly_fee' has 'free'"):
        CLASSIFIER.fit(shards, cluster=client)


@pytest.mark.parametrize("step", ["_expand_paths", "_count_shard", "_merge_results", "_write_shard"])
def test_a_cancelled_task_stops_the_work_with_a_message(client, shards, tmp_path, monkeypatch, step):
    submit = client.submit

    def submit_and_cancel(function, *arguments, **options):
        if function.__name__ != step:
            return submit(function, *arguments, **options)
        task = submit(function, *arguments, workers=["absent"], **options)
        task.cancel()
        return task

    monkeypatch.setattr(client, "submit", submit_and_cancel)
    with pytest.raises(bayesdsl.BayesDSLError, match="Dask cancelled the work"):
        CLASSIFIER.fit(shards, cluster=client).write_predictions(shards, tmp_path / "out", cluster=client)


@pytest.mark.slow
def test_local_workers_give_polars_one_thread_each(write):
    program = """
import os
import polars as pl
from bayesdsl.model.cluster import _connect

if __name__ == "__main__":
    with _connect("local") as client:
        print(set(client.run(pl.thread_pool_size).values()), pl.thread_pool_size())
    print(os.environ["POLARS_MAX_THREADS"])
"""
    done = python(write("main.py", program), env=os.environ | {"POLARS_MAX_THREADS": "3"})
    assert done.stdout == "{1} 3\n3\n", done.stderr


def test_prediction_writes_one_output_for_each_input(client, shards, tmp_path):
    model = CLASSIFIER.fit(CUSTOMERS)
    model.write_predictions(shards, tmp_path / "out", cluster=client)
    outputs = sorted((tmp_path / "out").iterdir())
    assert len(outputs) == 21
    assert pl.read_parquet(outputs)["prediction"].equals(model.predict(shards))
    with pytest.raises(bayesdsl.DataError, match="also an input"):
        model.write_predictions(shards, tmp_path, cluster=client)


def test_partitions_of_one_name_keep_their_folders(client, tmp_path):
    for (plan,), rows in CUSTOMERS.drop_nulls("plan").group_by("plan"):
        (folder := tmp_path / "in" / f"plan={plan}").mkdir(parents=True)
        rows.drop("plan").write_parquet(folder / "part-0.parquet")
    model = CLASSIFIER.fit(CUSTOMERS)
    model.write_predictions(tmp_path / "in", tmp_path / "out", cluster=client)
    for folder in (tmp_path / "in").iterdir():
        written = pl.read_parquet(tmp_path / "out" / folder.name / "part-0.parquet")
        assert written["prediction"].equals(model.predict(folder))


def test_one_input_is_never_replaced_by_the_output_for_another(client, tmp_path):
    (tmp_path / "more").mkdir()
    for folder in (tmp_path, tmp_path / "more"):
        CUSTOMERS.write_parquet(folder / "part-0.parquet")
    with pytest.raises(bayesdsl.DataError, match="also an input"):
        CLASSIFIER.fit(CUSTOMERS).write_predictions(tmp_path, tmp_path / "more", cluster=client)


@pytest.mark.slow
def test_the_command_starts_local_workers(shards, write):
    write("s.yaml", CLASSIFIER.spec.to_yaml())
    result = python("-m", "bayesdsl", "fit", "s.yaml", Path(shards).name, "--cluster", "local", "-o", "m")
    assert (result.returncode, len(result.stderr.splitlines())) == (0, 1), result.stderr
    assert_equals_one_fit(bayesdsl.load_model("m"))


NUMBER = bayesdsl.compile({"target": "y", "features": {"x": "gaussian"}})


def file_for_each(write, *cells):
    """Each cell is the one row of a file, and of a class, of its own."""
    return [write(f"{at}.csv", f"x;y\n{cell};class {at}\n") for at, cell in enumerate(cells)]


def means(model):
    return model.parameters("x")["mean"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.200", "2,5"], [1200, 2.5]),
        (["1.200", "2.5"], [1.2, 2.5]),
        (["1,200", "2.5"], [1200, 2.5]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,5", "2.5"], [1.5, 2.5]),
        (["02/01/1970", "13/01/1970"], [86_400, 12 * 86_400]),
        (["02/01/1970", "01/13/1970"], [31 * 86_400, 12 * 86_400]),
    ],
)
def test_an_unclear_file_is_settled_by_the_others_as_in_one_process(client, write, cells, expected):
    files = file_for_each(write, *cells)
    assert means(NUMBER.fit(files, cluster=client)) == means(NUMBER.fit(files)) == expected


@pytest.mark.parametrize("cells", [["1.200", "2,5", "2.5"], ["1,200", "7"], ["02/01/1970", "1970-01-05"]])
def test_a_file_that_the_others_do_not_settle_is_refused(client, write, cells):
    for cluster in (None, client):
        with pytest.raises(bayesdsl.DataError, match=r"0\.csv: column 'x' .* which could"):
            NUMBER.fit(file_for_each(write, *cells), cluster=cluster)


@pytest.mark.parametrize(
    ("trained", "cells", "expected"),
    [
        (["1.5", "1200.5"], ["1.200", "2,5"], ["B", "A"]),
        (["1,5", "1200,5"], ["1.200", "2.5"], ["A", "A"]),
        (["1,5", "1200,5"], ["1.200", "7"], ["B", "A"]),
        (["1", "1200"], ["1,200", "2.5"], ["B", "A"]),
        (["1970-01-02", "1970-02-01"], ["02/01/1970", "13/01/1970"], ["A", "A"]),
        (["1970-01-02", "1970-02-01"], ["02/01/1970", "01/13/1970"], ["B", "A"]),
    ],
)
def test_prediction_settles_an_unclear_file_as_in_one_process(
    client, write, tmp_path, trained, cells, expected
):
    model = NUMBER.fit(write("train.csv", f"x;y\n{trained[0]};A\n{trained[1]};B\n"))
    files = file_for_each(write, *cells)
    model.write_predictions(files, tmp_path / "out", cluster=client)
    written = pl.concat(pl.read_csv(path) for path in sorted((tmp_path / "out").iterdir()))
    assert written["prediction"].to_list() == model.predict(files).to_list() == expected


def test_prediction_refuses_a_file_that_the_others_cast_doubt_on(client, write, tmp_path):
    model, files = (
        NUMBER.fit(write("train.csv", "x;y\n1;A\n9;B\n")),
        file_for_each(write, "1.200", "2,5", "2.5"),
    )
    for cluster, output in ((None, "out.csv"), (client, "out")):
        with pytest.raises(bayesdsl.DataError, match=r"0\.csv: column 'x' .* which could"):
            model.write_predictions(files, tmp_path / output, cluster=cluster)
    assert not (tmp_path / "out/0.csv").exists()


def test_two_files_can_each_settle_a_column_of_the_other(client, write):
    files = [write("a.csv", "x;d;y\n1,200;13/01/1970;A\n"), write("b.csv", "x;d;y\n2,5;02/01/1970;B\n")]
    classifier = bayesdsl.compile({"target": "y", "features": {"x": "gaussian", "d": "gaussian"}})
    model = classifier.fit(files, cluster=client)
    assert means(model) == [1.2, 2.5]
    assert model.parameters("d").equals(classifier.fit(files).parameters("d"))


@pytest.mark.parametrize(("beside", "expected"), [("2.5", 1.2), ("7", 1200)])
def test_in_an_update_the_other_files_come_before_the_training_files(client, write, beside, expected):
    model = NUMBER.fit(write("first.csv", "x;y\n3,5;old\n"))
    assert means(model.update(file_for_each(write, "1.200", beside), cluster=client))[0] == expected


@pytest.mark.parametrize("path", ["*.csv", "0.csv", "."])
def test_the_working_folder_is_not_taken_for_a_glob(client, write, tmp_path, monkeypatch, path):
    for folder, number in (("run[1]", 5), ("run1", 9)):
        (tmp_path / folder).mkdir()
        write(f"{folder}/0.csv", f"x,y\n{number},A\n")
    write("run1/elsewhere.csv", "x,y\n9,A\n")
    monkeypatch.chdir(tmp_path / "run[1]")
    assert means(NUMBER.fit(path, cluster=client)) == [5]
    with pytest.raises(bayesdsl.DataError, match=r"run\[1\].elsewhere\.csv"):
        NUMBER.fit("elsewhere.csv", cluster=client)


def test_threads_of_one_worker_each_report_their_own_warnings(write):
    files = [write(f"{at:02}.csv", "made,by,hand\nx,y\n1,A\n2,B\n") for at in range(24)]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=1, threads_per_worker=6, **options) as cluster,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        NUMBER.fit(files, cluster=cluster.scheduler_address)
    ours = [str(warning.message) for warning in caught if warning.category is bayesdsl.BayesDSLWarning]
    assert [Path(message.partition(": ")[0]).name for message in ours] == files


def test_folders_of_documents_and_of_partitions_are_read_as_in_one_process(client, write, tmp_path):
    for label, text in (("ham", "see you soon"), ("spam", "win a prize")):
        for folder in (f"mail/{label}", f"parts/label={label}"):
            (tmp_path / folder).mkdir(parents=True)
        write(f"mail/{label}/1.txt", text)
        pl.DataFrame({"text": [text]}).write_parquet(f"parts/label={label}/0.parquet")
    write("parts/_SUCCESS", "")
    classifier = bayesdsl.compile({"target": "label", "features": {"text": "multinomial-text"}})
    for folder in ("mail", "parts"):
        model = classifier.fit(folder, cluster=client)
        assert model.predict({"text": ["soon", "prize"]}).to_list() == ["ham", "spam"]


RELATED = bayesdsl.compile(
    {
        "target": "y",
        "related": {"orders": {"key": "id"}, "calls": {"key": "id"}},
        "derived": {"n": "count(orders)", "m": "count(calls)"},
        "features": {"n": "poisson", "m": "poisson", "x": "gaussian"},
    }
)


@pytest.fixture
def related_files(write):
    """Only a.csv has orders and only b.csv has calls. The decimal mark of c.csv is that of the others."""
    write("a.csv", "id;x;y\n1;0,5;u\n2;1,5;v\n")
    write("b.csv", "id;x;y\n3;2,5;u\n4;0,25;v\n")
    write("c.csv", "id;x;y\n5;1,200;u\n6;3,100;v\n")
    orders, calls = write("orders.csv", "id,z\n1,0\n1,0\n2,0\n"), write("calls.csv", "id,z\n4,0\n")
    return bayesdsl.Related("?.csv", orders=orders, calls=calls)


def test_shards_are_joined_as_in_one_process_though_some_match_no_key(client, related_files):
    whole, shared = RELATED.fit(related_files), RELATED.fit(related_files, cluster=client)
    expected = whole.predict_proba(related_files)
    np.testing.assert_allclose(shared.predict_proba(related_files), expected)
    whole.write_predictions(related_files, "scored", cluster=client)
    np.testing.assert_allclose(pl.read_csv("scored/*.csv")["p_u"], expected["u"])
    assert whole.update(related_files, cluster=client, again=True).batches["rows"].sum() == 12


def test_keys_that_match_in_no_shard_are_refused(client, related_files, write):
    write("calls.csv", "id,z\n9,0\n")
    with pytest.raises(bayesdsl.DataError, match="no key of the related table 'calls'"):
        RELATED.fit(related_files, cluster=client)


def test_no_output_of_a_cluster_replaces_a_related_file(client, related_files):
    model = RELATED.fit(related_files)
    Path("out").mkdir()
    moved = bayesdsl.Related(related_files, calls=Path("calls.csv").rename("out/b.csv"))
    with pytest.raises(bayesdsl.DataError, match="also an input"):
        model.write_predictions(moved, "out", cluster=client)
    assert list(Path("out").iterdir()) == [Path("out/b.csv")]
