"""Test accuracy and log loss of `init` and `tune` beside scikit-learn: python benchmarks/accuracy.py.

To run only some parts, name them as arguments: business, tables, texts, smoothness or time.
"""

import sys
import time
import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import public_data
import smoothness
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import bayesdsl

# The test log loss of CatBoost 1.2.10 on the same rows, untuned but for one_hot_max_size=64, from the data
# folder's README.
CATBOOST = {
    "amazon_access": 0.1445,
    "attrition": 0.3108,
    "bank_churn": 0.3207,
    "hmeq": 0.1826,
    "hotel": 0.2834,
    "magic": 0.2745,
    "mlc_churn": 0.1567,
    "steel": 0.5539,
}
# The time of `tune` is set against that of boosting on the tables with so many training rows.
TIMED_ROWS = range(1_000, 10_001)


class Result(NamedTuple):
    accuracy: float
    log_loss: float
    training_seconds: float = np.nan


@cache
def tune(name):
    """Return a data set's first spec, its tuned spec, and the seconds that tuning took."""
    train, _, target = public_data.load(name)
    spec = bayesdsl.infer_spec(train, target)
    start = time.perf_counter()
    tuned = bayesdsl.tune(spec, train).spec
    return spec, tuned, time.perf_counter() - start


def ours(spec, train, test):
    result = bayesdsl.evaluate(spec, train, test=test)
    return Result(result.accuracy, result.log_loss)


def theirs(model, train, test, target, column=None):
    train, test = train.to_pandas(), test.to_pandas()
    inputs, new = (frame[column] if column else frame.drop(columns=target) for frame in (train, test))
    start = time.perf_counter()
    model.fit(inputs, train[target])
    seconds = time.perf_counter() - start
    accuracy = accuracy_score(test[target], model.predict(new))
    if not hasattr(model, "predict_proba"):
        return Result(accuracy, np.nan, seconds)
    return Result(accuracy, log_loss(test[target], model.predict_proba(new), labels=model.classes_), seconds)


def split_columns(train, target):
    numbers = [name for name, dtype in train.schema.items() if dtype.is_numeric() and name != target]
    return numbers, [name for name in train.columns if name not in (*numbers, target)]


def boost(train, test, target):
    numbers, others = split_columns(train, target)
    levels = (OneHotEncoder(handle_unknown="ignore", sparse_output=False), others)
    raw = make_column_transformer(("passthrough", numbers), levels)
    model = make_pipeline(raw, HistGradientBoostingClassifier(early_stopping=True, random_state=0))
    return theirs(model, train, test, target)


def table_peers(train, test, target, spec):
    numbers, others = split_columns(train, target)
    textbook = {
        "target": target,
        "features": dict.fromkeys(numbers, "gaussian") | dict.fromkeys(others, "categorical"),
    }
    levels = (OneHotEncoder(handle_unknown="ignore", sparse_output=False), others)
    scaled = make_column_transformer((make_pipeline(SimpleImputer(), StandardScaler()), numbers), levels)
    return {
        "textbook": ours(textbook, train, test),
        "logistic regression": theirs(
            make_pipeline(scaled, LogisticRegression(max_iter=2000)), train, test, target
        ),
        "gradient boosting": boost(train, test, target),
    }


def text_peers(train, test, target, spec):
    by_character = spec.features["text"].tokenizer == "char"
    tfidf = TfidfVectorizer(
        sublinear_tf=True, analyzer="char" if by_character else "word", ngram_range=(1, 2 + by_character)
    )
    return {
        "MultinomialNB defaults": theirs(
            make_pipeline(CountVectorizer(), MultinomialNB()), train, test, target, "text"
        ),
        "tf-idf linear SVM": theirs(
            make_pipeline(tfidf, LinearSVC(random_state=0)), train, test, target, "text"
        ),
    }


def cell(accuracy, loss):
    return f"{accuracy:.4f}" + ("" if np.isnan(loss) else f" / {loss:.3f}")


def line(name, results, tuning_seconds, peer_seconds, terms):
    cells = [cell(accuracy, loss) for accuracy, loss, _ in results]
    times = [f"{tuning_seconds:.1f} s", f"{tuning_seconds / peer_seconds:.1f}×"]
    return f"| {' | '.join([name, *cells, f'{terms:.0f}', *times])} |"


def count_terms(spec):
    return sum(feature.weight > 0 for feature in spec.features.values())


def compare_with_catboost():
    """Set the test log loss on the business tables against CatBoost's."""
    print("\n| | init, tune | CatBoost | ratio | terms | tuning time |\n|" + "---|" * 6)
    ratios, terms, times = [], [], []
    for name in public_data.BUSINESS:
        train, test, _ = public_data.load(name)
        _, tuned, seconds = tune(name)
        times.append(seconds)
        loss = ours(tuned, train, test).log_loss
        ratios.append(loss / CATBOOST[name])
        terms.append(count_terms(tuned))
        print(
            f"| {name} | {loss:.4f} | {CATBOOST[name]} | {ratios[-1]:.3f} | {terms[-1]} "
            f"| {times[-1]:.1f} s |",
            flush=True,
        )
    overall = f"{np.exp(np.log(ratios).mean()):.3f} | {np.median(terms):g} | {np.mean(times):.1f} s"
    print(f"| geometric mean, median, mean | | | {overall} |")


def compare(names, peers):
    """The time of `tune` is set against the time that the last peer takes to train once."""
    results, times = [], []
    for name in names:
        train, test, target = public_data.load(name)
        spec, tuned, seconds = tune(name)
        row = {
            "init": ours(spec, train, test),
            "init, tune": ours(tuned, train, test),
            **peers(train, test, target, spec),
        }
        if not results:
            print(
                f"\n| | {' | '.join(row)} | terms | tuning time | against {[*row][-1]} |\n|"
                + "---|" * (len(row) + 4)
            )
        results.append(list(row.values()))
        times.append((seconds, results[-1][-1].training_seconds, count_terms(tuned)))
        print(line(name, results[-1], *times[-1]), flush=True)
    print(line("mean", np.mean(results, axis=0), *np.mean(times, axis=0)))


def compare_times():
    """Set the time of `tune` against the best of three trainings of boosting, on tables of middling size."""
    rows = {}
    for name in (*public_data.TABLES, *public_data.BUSINESS):
        train, test, target = public_data.load(name)
        if len(train) in TIMED_ROWS:
            _, tuned, seconds = tune(name)
            peers = [boost(train, test, target) for _ in range(3)]
            boosting = min(peer.training_seconds for peer in peers)
            rows[name] = len(train), seconds, boosting, ours(tuned, train, test).log_loss / peers[0].log_loss
    _, tuning, boosting, losses = np.array(list(rows.values())).T
    # The two models differ, so the times are comparable only while `tune` predicts as well.
    assert np.median(losses) <= 1, "on most tables, the tuned model has a higher log loss than boosting"
    print("\n| | rows | tune | gradient boosting | ratio |\n|" + "---|" * 5)
    for name, (size, ours_seconds, peer_seconds, _) in rows.items():
        ratio = ours_seconds / peer_seconds
        print(f"| {name} | {size:,} | {ours_seconds:.2f} s | {peer_seconds:.2f} s | {ratio:.1f}× |")
    print(f"| sum | | {tuning.sum():.2f} s | {boosting.sum():.2f} s | {tuning.sum() / boosting.sum():.1f}× |")
    print(f"| median | | | | {np.median(tuning / boosting):.1f}× |")


PARTS = {
    "business": compare_with_catboost,
    "tables": partial(compare, public_data.TABLES, table_peers),
    "texts": partial(compare, public_data.TEXTS, text_peers),
    "smoothness": smoothness.print_table,
    "time": compare_times,
}

if __name__ == "__main__":
    if unknown := [part for part in sys.argv[1:] if part not in PARTS]:
        sys.exit(f"unknown part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    if public_data.folder() is None:
        sys.exit("skipped: set BAYESDSL_DATA to the folder of public data sets")
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
