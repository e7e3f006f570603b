"""How well `init` and `tune` find the aggregates: on made-up databases with a known signal, and on f1.

    python benchmarks/related_accuracy.py [--show] [NAME ...]

`--show` also prints each tuned spec. f1 needs BAYESDSL_DATA. "Best" is the AUC of the true probabilities, and
"noise" counts the tuned spec's derived columns and features that read a column with no part in the label.
"""

import sys
import time
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import public_data
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import bayesdsl

START, DAY = np.datetime64("2023-01-01", "us"), 86_400_000_000


class Task(NamedTuple):
    """Main rows to train and to test on, the related tables, and the arguments of `infer_spec`."""

    train: pl.DataFrame
    test: pl.DataFrame
    tables: dict[str, pl.DataFrame]
    links: dict[str, Any]
    truth: np.ndarray | None = None


def to_times(days):
    return START + (np.asarray(days) * DAY).astype("timedelta64[us]")


def make_noise(random, keys, rows, days=None):
    """Make up a table that has nothing to do with the label."""
    table = pl.DataFrame({"id": random.integers(0, keys, rows)}).with_columns(
        **{f"noise_{n}": random.gamma(n + 1, 3, rows) for n in range(3)},
        noise_kind=random.choice(list("abcde"), rows),
    )
    return table if days is None else table.with_columns(at=to_times(random.uniform(0, days, rows)))


def label(random, main, log_odds, is_test, tables, **links):
    """Draw the labels, and return the task."""
    main = main.with_columns(y=random.random(len(main)) < expit(log_odds))
    return Task(main.filter(~is_test), main.filter(is_test), tables, links, log_odds[is_test])


def make_shop(seed=0, customers=3000):
    """Customers at five moments. What counts is orders in the last 30 days, and the share sent by courier."""
    random, rows = np.random.default_rng(seed), 30 * customers
    owner, days = random.integers(0, customers, rows), random.uniform(0, 730, rows)
    by_courier = random.random(rows) < random.beta(1, 4, customers)[owner]
    orders = make_noise(random, customers, rows).with_columns(
        id=owner,
        at=to_times(days),
        order_id=np.arange(rows),
        delivery=np.where(by_courier, "courier", random.choice(["post", "pickup"], rows)),
    )
    moments, log_odds = (450, 510, 570, 630, 690), []
    for moment in moments:
        count, recent, courier = (
            np.bincount(owner, (days < moment) & kept, customers)
            for kept in (True, days >= moment - 30, by_courier)
        )
        log_odds.append(-0.8 * recent + 4 * courier / np.maximum(count, 1) - 0.5)
    main = pl.DataFrame(
        {"id": np.tile(np.arange(customers), 5), "snapshot": to_times(np.repeat(moments, customers))}
    )
    tables = {"orders": orders, "visits": make_noise(random, customers, rows, 730)}
    related = {name: {"key": "id", "time": "at"} for name in tables}
    is_test = np.arange(len(main)) >= 4 * customers
    return label(random, main, np.concatenate(log_odds), is_test, tables, related=related, as_of="snapshot")


def make_tickets(seed=0, customers=6000):
    """Customers at one moment, over ten days. What counts is angry words, and the last day's tickets."""
    random, rows = np.random.default_rng(seed), 4 * customers
    owner, days = random.integers(0, customers, rows), random.uniform(0, 10, rows)
    is_angry = random.random(customers) < 0.3
    words = np.char.add("word", random.integers(0, 300, (rows, 6)).astype(str))
    shouts = is_angry[owner] & (random.random(rows) < 0.6)
    words[shouts, 0] = random.choice(["furious", "cancel", "awful"], shouts.sum())
    tickets = make_noise(random, customers, rows).with_columns(
        id=owner, at=to_times(days), text=pl.Series([" ".join(row) for row in words])
    )
    main = pl.DataFrame({"id": np.arange(customers), "snapshot": to_times(np.full(customers, 8))})
    log_odds = 2.0 * is_angry + np.bincount(owner, (days >= 7) & (days < 8), customers) - 1.5
    links = {"related": {"tickets": {"key": "id", "time": "at"}}, "as_of": "snapshot"}
    return label(random, main, log_odds, np.arange(customers) % 3 == 0, {"tickets": tickets}, **links)


def make_loans(seed=0, customers=6000):
    """No times. What counts is the greatest balance of a customer's accounts, and a column of a profile."""
    random, rows = np.random.default_rng(seed), 5 * customers
    accounts = make_noise(random, customers, rows).with_columns(balance=random.lognormal(6, 1, rows))
    profiles = make_noise(random, customers, customers).with_columns(
        id=np.arange(customers), home=random.choice(["own", "rent"], customers)
    )
    greatest = np.zeros(customers)
    np.maximum.at(greatest, accounts["id"].to_numpy(), accounts["balance"].to_numpy())
    log_odds = 2.0 * (greatest > 1500) + (profiles["home"] == "rent").to_numpy() - 2
    tables = {"accounts": accounts, "profiles": profiles, "cards": make_noise(random, customers, rows)}
    main, related = pl.DataFrame({"id": np.arange(customers)}), {name: {"key": "id"} for name in tables}
    return label(random, main, log_odds, np.arange(customers) % 3 == 0, tables, related=related)


def make_habits(seed=0, customers=400):
    """Each customer has a lasting habit that no table shows. Only learning the keys by heart would pay."""
    random = np.random.default_rng(seed)
    key, moment = np.tile(np.arange(customers), 24), np.repeat(400 + 14 * np.arange(24), customers)
    main = pl.DataFrame({"id": key, "snapshot": to_times(moment), "age": random.normal(40, 10, len(key))})
    shown = (main["age"].to_numpy() - 40) / 10
    tables = {"visits": make_noise(random, customers, 40 * customers, 730)}
    links = {"related": {"visits": {"key": "id", "time": "at"}}, "as_of": "snapshot"}
    task = label(random, main, shown + random.normal(0, 1.5, customers)[key], key % 3 == 0, tables, **links)
    return task._replace(truth=shown[key % 3 == 0])


def load_f1():
    train, test, tables = public_data.load_f1()
    related = {name: {"key": "driverId", "time": "date"} for name in tables}
    return Task(train, test, tables, {"related": related, "as_of": "date"})


TASKS = {
    "shop": make_shop,
    "tickets": make_tickets,
    "loans": make_loans,
    "habits": make_habits,
    "f1": load_f1,
}


def measure_auc(spec, task):
    model = bayesdsl.compile(spec).fit(bayesdsl.Related(task.train, **task.tables))
    scores = model.predict_proba(bayesdsl.Related(task.test, **task.tables))
    return roc_auc_score(task.test["y"].cast(int), scores.to_numpy()[:, 1])


def count_noise(spec):
    read = {spec.derived.get(column, column) for f in spec.features.values() for column in f.column_names()}
    return sum(any(word in text for word in ("noise", "visits", "cards")) for text in read)


def print_row(name, *, show):
    task = TASKS[name]()
    table = bayesdsl.Related(task.train, **task.tables)
    started, cpu = time.perf_counter(), time.process_time()
    first = bayesdsl.infer_spec(table, "y", **task.links)
    tuned = bayesdsl.tune(first, table).spec
    seconds = f"{time.perf_counter() - started:.0f} | {time.process_time() - cpu:.0f}"
    best = "" if task.truth is None else f"{roc_auc_score(task.test['y'], task.truth):.3f}"
    noise = "" if task.truth is None else count_noise(tuned)
    aucs = f"{measure_auc(first, task):.3f} | {measure_auc(tuned, task):.3f} | {best}"
    print(f"| {name} | {aucs} | {len(tuned.features)} | {noise} | {seconds} |", flush=True)
    if show:
        print(tuned.to_yaml())


if __name__ == "__main__":
    print("| Database | `init` | `tune` | Best | Features | Noise | Seconds | CPU seconds |\n|" + "---|" * 8)
    names = [name for name in sys.argv[1:] if name != "--show"]
    for name in names or [name for name in TASKS if name != "f1" or public_data.folder()]:
        print_row(name, show="--show" in sys.argv)
