"""How many true claims about tuned models are proved, and how soon: python benchmarks/proofs.py [TABLE...].

Each claim is 5% looser than the worst row that `check` can find: 5% of the odds for a bound, and 5% of the
change for `ignores`. One that ends unproved counts as a miss, although it may be false.
"""

import sys
import time
import warnings
from itertools import product

import numpy as np
import public_data
from scipy.special import expit, logit

import bayesdsl

MARGIN = np.log(1.05)
KINDS = ("at_least", "at_most", "ignores")
# A claim is drawn this often for each kind and each number of columns that are given.
REPEATS = 1
# After so many counterexamples, a claim is loosened in growing leaps. One that is then proved is tightened.
PATIENCE = 6


def check_one(model, claim):
    spec = model.spec.to_dict() | {"expectations": [claim]}
    start = time.perf_counter()
    (outcome,) = bayesdsl.check(spec, model=model, expectations_only=True)
    return outcome, time.perf_counter() - start


def draw_given(rows, names, random):
    """Give a real row's levels, and for each of its numbers the tenth of the training rows around it."""
    row, given = rows.row(int(random.integers(len(rows))), named=True), {}
    for name in names:
        given[name] = row[name]
        if row[name] is not None and rows[name].dtype.is_numeric() and rows[name].n_unique() > 10:
            share = (rows[name] <= row[name]).mean()
            low, high = (rows[name].quantile(np.clip(share + step, 0, 1)) for step in (-0.05, 0.05))
            given[name] = {"min": low, "max": high}
    return given


def settle_with_margin(model, kind, claim):
    """Loosen a claim until no row breaks it, and return its last status and the seconds that this one took.

    Severity is what the claim bounds: the log-odds, their negative, or the logarithm of the change.
    """

    def claim_at(severity):
        if kind == "ignores":
            return claim | {"within": min(1.0, float(np.exp(severity)))}
        return claim | {kind: float(expit(-severity if kind == "at_least" else severity))}

    def severity_of(outcome):
        chances = model.predict_proba(list(outcome.counterexample))[str(claim["class"])].to_numpy()
        if kind == "ignores":
            return np.log(np.ptp(chances))
        return logit(chances[0]) * (-1 if kind == "at_least" else 1)

    worst, leap, broken = -20.0, 0.0, 0
    while True:
        outcome, seconds = check_one(model, claim_at(worst + MARGIN + leap))
        if outcome.counterexample:
            worst, broken = max(worst + MARGIN + leap, severity_of(outcome)), broken + 1
            leap = 2 * leap + MARGIN if broken >= PATIENCE else 0.0
        elif outcome.status == "failed":
            return None
        elif leap and outcome.status == "passed":
            leap = 0.0
        else:
            trivial = kind == "ignores" and worst + MARGIN >= 0
            return None if trivial else (outcome.status, seconds)


def measure(name):
    rows, _, target = public_data.load(name)
    model = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(rows, target), rows).spec).fit(rows)
    columns = [column for column in rows.columns if column in model.spec.features]
    random, results = np.random.default_rng(0), []
    for given, kind, _ in product((0, 3, len(columns) // 2, len(columns) - 3), KINDS, range(REPEATS)):
        order = random.permutation(columns).tolist()
        claim = {"class": model.classes[random.integers(len(model.classes))]}
        claim |= {"given": draw_given(rows, order[:given], random)}
        if settled := settle_with_margin(
            model, kind, claim | ({"ignores": order[-1]} if kind == "ignores" else {})
        ):
            results.append((kind, settled[0] == "passed", settled[1]))
    return model, results


def summary_row(name, terms, results):
    shares = [[proved for own, proved, _ in results if own == kind] for kind in KINDS]
    seconds = [seconds for *_, seconds in results]
    counts = " | ".join(f"{sum(share)} of {len(share)}" for share in shares)
    return f"| {name} | {terms} | {counts} | {np.median(seconds):.2f} s | {max(seconds):.1f} s |"


if __name__ == "__main__":
    if public_data.folder() is None:
        sys.exit("set BAYESDSL_DATA to the folder of public data sets")
    warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
    print("| Table | Terms | `at_least` | `at_most` | `ignores` | Median | Slowest |\n" + "|---" * 7 + "|")
    everything = []
    for table in sys.argv[1:] or public_data.BUSINESS:
        tuned, found = measure(table)
        everything += found
        print(summary_row(table, sum(f.weight > 0 for f in tuned.spec.features.values()), found), flush=True)
    print(summary_row("all", "", everything))
