"""How long claims on a tuned two-class model of 50 features take to settle: python benchmarks/proofs.py."""

import time

import numpy as np
import polars as pl

import bayesdsl

ROWS, PAIRS = 6_000, 25


def table():
    """Synthetic numbers and levels. Within a class, some levels follow the one before."""
    random = np.random.default_rng(0)
    y, columns = random.integers(0, 2, ROWS), {}
    level = random.integers(0, 4, ROWS)
    for at in range(PAIRS):
        follows = random.random(ROWS) < 0.15 * (at % 2) * y
        level = np.where(follows, level, random.integers(0, 4, ROWS) + y * (random.random(ROWS) < 0.1))
        columns[f"level_{at}"] = np.array(list("abcde"))[level]
        columns[f"number_{at}"] = random.normal(y * 0.15, 1 + y * 0.05)
    return pl.DataFrame(columns | {"y": y})


def settled(model, claim):
    spec = bayesdsl.validate(model.spec.to_dict() | {"expectations": [{"class": 1} | claim]})
    start = time.perf_counter()
    (outcome,) = bayesdsl.check(spec, model=model, expectations_only=True)
    verdict = "proved" if outcome.proved else "broken" if outcome.status == "failed" else "not proved"
    return verdict, time.perf_counter() - start


def narrowed(model, claim_of, false, true):
    """The verdicts met on halving the gap between a false bound and a true one, down to 0.1%."""
    while abs(np.log(false / true)) > 0.001:
        bound = float(np.sqrt(false * true))
        verdict, seconds = settled(model, claim_of(bound))
        false, true = (bound, true) if verdict == "broken" else (false, bound)
        yield verdict, seconds


if __name__ == "__main__":
    rows = table()
    tuned = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(rows, "y"), rows).spec).fit(rows)
    scoring = [feature for feature in tuned.spec.features.values() if feature.weight]
    print(f"{len(scoring)} terms, {sum(bool(own.parent_names()) for own in scoring)} with parents")
    settled(tuned, {"at_least": 0})
    names = [name for name in rows.columns[:-1] if name.startswith("number")]
    results = {
        "at_least": narrowed(tuned, lambda bound: {"at_least": bound}, 0.5, 1e-60),
        "ignores": narrowed(tuned, lambda bound: {"ignores": "level_1", "within": bound}, 1e-3, 1),
        "increases_with": (settled(tuned, {"increases_with": name}) for name in names),
        "predicted": (settled(tuned, {"predicted": always}) for always in (True, False)),
    }
    print("| Claims | Proved | Broken | Not proved | Slowest |\n|---|---|---|---|---|")
    for kind, found in results.items():
        verdicts, seconds = zip(*found, strict=True)
        counts = " | ".join(str(verdicts.count(own)) for own in ("proved", "broken", "not proved"))
        print(f"| `{kind}` | {counts} | {max(seconds):.2f} s |")
