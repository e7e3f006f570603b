"""Time bayesdsl beside scikit-learn. `--help` shows how to run only some jobs and steps."""

import argparse
from functools import partial
from timeit import timeit

import numpy as np
import polars as pl
import public_data
from workloads import Peer, documents, spec_of, table

import bayesdsl


def newsgroups():
    """Twice over, and reduced to ASCII so that both libraries find the same words."""
    frame = pl.concat(public_data.load("20newsgroups")[:2] * 2)
    return frame.select(t0=pl.col("text").str.replace_all(r"[^\x00-\x7f]", " "), y="label").rechunk()


JOBS = {
    "2M rows, 25 features, 2 classes": lambda: table(2_000_000, 2),
    "2M rows, 25 features, 20 classes": lambda: table(2_000_000, 20),
    "20newsgroups twice over": newsgroups,
    "2,000 gaussians, 20k rows": lambda: table(20_000, 5, numbers=2000, levels=(), flags=0),
    "1,000 classes, 50k rows, 25 features": lambda: table(50_000, 1000),
    "1M levels, 2M rows": lambda: table(2_000_000, 5, numbers=0, levels=(1_000_000,), flags=0),
    "1M words, 200k documents": lambda: documents(200_000, 1_000_000),
}


def best_of_three(ours, peers, repeats, peer_runs):
    """The rivals take turns, so that a slow spell of the machine does not fall on one of them alone."""
    times = {work: [] for work in (ours, *peers)}
    for turn in range(3):
        for work in times if turn < peer_runs else [ours]:
            times[work].append(timeit(work, number=repeats) / repeats)
    return [min(each) for each in times.values()]


def shown(seconds):
    return f"{seconds * 1000:.2f} ms" if seconds < 0.02 else f"{seconds:.2f} s"


def compare_step(options, job, step, ours, raw, encoded, repeats=1):
    if options.step not in (None, step):
        return
    ours, raw, encoded = best_of_three(ours, (raw, encoded), repeats, options.peer_runs)
    cells = [
        job,
        step,
        shown(ours),
        shown(raw),
        f"{raw / ours:.1f}×",
        shown(encoded),
        f"{encoded / ours:.1f}×",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def run(options, job, frame):
    compare = partial(compare_step, options)
    pandas, classifier = frame.to_pandas(), bayesdsl.compile(spec_of(frame))
    model, peer = classifier.fit(frame), Peer().fit(pandas)
    np.testing.assert_allclose(
        model.predict_proba(frame).to_numpy(), peer.predict_proba(pandas), rtol=0, atol=1e-9
    )
    arrays, y, row, pandas_row = peer.encode(pandas), pandas["y"].to_numpy(), frame.head(1), pandas.head(1)
    # The first prediction builds the Plan, so one row is predicted as part of fitting.
    compare(
        job,
        "fit",
        lambda: classifier.fit(frame).predict_proba(row),
        lambda: Peer().fit(pandas),
        lambda: Peer().fit_arrays(arrays, y),
    )
    compare(
        job,
        "predict_proba",
        lambda: model.predict_proba(frame),
        lambda: peer.predict_proba(pandas),
        lambda: peer.predict_arrays(arrays),
    )
    if "gaussians" in job:
        compare(
            job,
            "both",
            lambda: classifier.fit(frame).predict_proba(frame),
            lambda: Peer().fit(pandas).predict_proba(pandas),
            lambda: Peer().fit_arrays(arrays, y).predict_arrays(arrays),
        )
    if job.startswith("2M rows"):
        one = peer.encode(pandas_row)
        compare(
            job,
            "one row",
            lambda: model.predict_proba(row),
            lambda: peer.predict_proba(pandas_row),
            lambda: peer.predict_arrays(one),
            200,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*", help="run only the jobs with these words")
    parser.add_argument("--step", choices=["fit", "predict_proba", "both", "one row"])
    parser.add_argument("--peer-runs", type=int, choices=[1, 2, 3], default=3, help="runs of scikit-learn")
    options = parser.parse_args()
    print("| Job | Step | bayesdsl | scikit-learn | Gain | On encoded arrays | Gain |\n|" + "---|" * 7)
    for job, make in JOBS.items():
        if make is newsgroups and public_data.folder() is None:
            print(f"| {job} | skipped: BAYESDSL_DATA is not set |")
        elif " ".join(options.words) in job:
            run(options, job, make())
