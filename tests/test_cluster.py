import logging
import os
import signal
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


def test_a_worker_killed_midway_loses_no_shard_and_counts_none_twice(client, shards, tmp_path):
    def arm(marker):
        from bayesdsl import cluster

        summarise, seen = cluster.summarise, []

        def dying(*arguments):
            seen.append(summarise(*arguments))
            if len(seen) == 4 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return seen[-1]

        cluster.summarise = dying

    client.run(arm, tmp_path / "killed")
    assert_equals_one_fit(CLASSIFIER.fit(shards, cluster=client))
    assert (tmp_path / "killed").exists()


def test_a_bad_shard_is_named(client, shards, tmp_path):
    CUSTOMERS.with_columns(monthly_fee=pl.lit("free")).write_parquet(tmp_path / "part07.parquet")
    with pytest.raises(bayesdsl.DataError, match=r"part07\.parquet: column 'monthly_fee' has 'free'"):
        CLASSIFIER.fit(shards, cluster=client)


def test_prediction_writes_one_output_for_each_input(client, shards, tmp_path):
    model = CLASSIFIER.fit(CUSTOMERS)
    model.write_predictions(shards, tmp_path / "out", cluster=client)
    outputs = sorted((tmp_path / "out").iterdir())
    assert len(outputs) == 21
    assert pl.read_parquet(outputs)["prediction"].equals(model.predict(shards))
    with pytest.raises(bayesdsl.DataError, match="also an input"):
        model.write_predictions(shards, tmp_path, cluster=client)


def test_the_command_starts_local_workers(shards, write):
    write("s.yaml", CLASSIFIER.spec.to_yaml())
    result = python("-m", "bayesdsl", "fit", "s.yaml", Path(shards).name, "--cluster", "local", "-o", "m")
    assert (result.returncode, len(result.stderr.splitlines())) == (0, 1), result.stderr
    assert_equals_one_fit(bayesdsl.load_model("m"))
