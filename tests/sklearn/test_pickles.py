"""Pickled estimators open in every later release.

Each file in stored/estimators was pickled by the release of the format version in its name, after learning
from the first 60 rows of examples/customers.csv. Its name also says what `spec` was, and those made by `fit`
predicted before they were pickled. The tables beside them have that release's own probabilities, before and
after `partial_fit` on the next 50 rows.
"""

import io
import pickle

import numpy as np
import polars as pl
import pytest
from support import ROOT, python

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

STORED = ROOT / "tests/stored/estimators"
PICKLES = sorted(path.stem for path in STORED.glob("*.pickle"))
PINNED = pl.read_csv(STORED / "*.csv")
CUSTOMERS = pl.read_csv(ROOT / "examples/customers.csv")
X, Y = CUSTOMERS.drop("churned"), CUSTOMERS["churned"]
ENTRY_POINTS = {"bayesdsl.sklearn.BayesClassifier", "bayesdsl.model._unpickled", "bayesdsl.spec._unpickled"}


def stored(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def our_names_in(value):
    """Return every name of bayesdsl that is looked up to open a pickle of the value."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return {name for name in names if name.startswith("bayesdsl")}


@pytest.mark.parametrize("name", PICKLES)
def test_a_stored_estimator_predicts_as_it_did_and_goes_on_learning(name):
    estimator, pinned = stored(name), PINNED.filter(pickle=name)
    table = X.select("monthly_fee", "support_calls").to_numpy() if "array" in name else X
    queries = table[pinned["row"].to_list()]
    assert len(queries) == 4
    assert our_names_in(estimator) == ENTRY_POINTS
    np.testing.assert_allclose(estimator.predict_proba(queries)[:, 1], pinned["p_yes"], rtol=1e-9)
    estimator.partial_fit(table[60:110], Y[60:110])
    np.testing.assert_allclose(estimator.predict_proba(queries)[:, 1], pinned["p_yes_after_more"], rtol=1e-9)


@pytest.mark.slow
def test_an_old_pickle_opens_in_a_process_that_has_imported_nothing_of_ours():
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).spec.target)"
    assert python("-c", program, STORED / "version-2-spec-fit.pickle").stdout == "churned\n"


@pytest.mark.parametrize("name", ["version-1-spec-partial_fit", "version-2-spec-fit"])
def test_a_spec_that_was_the_parameter_comes_back_whole(name):
    spec = stored(name).spec
    assert type(spec) is bayesdsl.Spec
    assert spec == bayesdsl.parse_spec(spec.to_yaml())
    assert spec.features["plan"].smoothing == 0.5
    assert [str(claim) for claim in spec.expectations] == [
        "P(yes) is at most 0.99, given fee >= 50, plan in [basic, team]"
    ]


def test_a_spec_of_the_second_release_still_points_at_its_text():
    with pytest.raises(bayesdsl.SpecError, match=r"churn\.yaml:5:\d+: .*'support_calls'"):
        bayesdsl.compile(stored("version-2-spec-fit").spec).fit(CUSTOMERS.drop("support_calls"))


@pytest.mark.parametrize(
    "spec",
    [None, ROOT / "specs/churn.yaml", bayesdsl.load_spec(ROOT / "specs/churn.yaml")],
    ids=["none", "path", "Spec"],
)
def test_a_new_pickle_names_only_the_fixed_entry_points(spec):
    estimator = BayesClassifier(spec).fit(X, Y)
    expected = estimator.predict_proba(X)
    assert our_names_in(estimator) == ENTRY_POINTS
    np.testing.assert_allclose(pickle.loads(pickle.dumps(estimator)).predict_proba(X), expected, rtol=1e-9)
