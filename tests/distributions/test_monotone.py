import numpy as np
import pytest
from support import assert_law, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, SpecError, testing


def table(*bins):
    """Each bin is a string of labels, and has its position as its value."""
    return {"x": [at for at, labels in enumerate(bins) for _ in labels], "y": list("".join(bins))}


def binned(bins, **options):
    return {"x": {"distribution": "binned", "edges": list(range(bins - 1)), **options}}


def levels(model):
    return model.parameters("x")["level"].unique(maintain_order=True).to_list()


def test_a_dip_is_joined_to_its_neighbour_and_smoothed_again():
    model = fitted(binned(4, raises="B"), table("AAAA", "ABBB", "AAAB", "BBBB"))
    assert levels(model) == ["≤ 0", "(0, 2]", "> 2"]
    assert model.predict_proba({"x": range(4)})["B"].to_list() == pytest.approx([1 / 6, 0.5, 0.5, 5 / 6])


def test_joining_goes_back_as_far_as_it_must():
    with pytest.warns(BayesDSLWarning, match="against 'lowers: A' of 'x', so all its bins were joined"):
        assert levels(fitted(binned(3, lowers="A"), table("AB", "ABB", "AAAAAAAA"))) == ["any value"]


def test_a_fall_against_one_rival_is_enough_to_join():
    rows = table("AAAAAAAAC", "ABBCCCCC")
    assert levels(fitted(binned(2, raises="B"), rows)) == ["≤ 0", "> 0"]
    with pytest.warns(BayesDSLWarning, match="against 'raises: C'"):
        assert levels(fitted(binned(2, raises="C"), table("AAAAAAAAC", "ABBBBBCC"))) == ["any value"]


@pytest.mark.slow
def test_the_law_holds_and_catches_bins_that_were_not_joined(monkeypatch):
    spec = {"target": "y", "classes": list("ABC"), "features": binned(6, raises="A") | {"z": "gaussian"}}
    assert_law(testing.monotone_features_move_one_way, spec)
    monkeypatch.setattr("bayesdsl.distributions.binned._find_monotone_cuts", lambda *_, **__: [1, 2, 3, 4, 5])
    with pytest.raises(AssertionError, match="over the bins of 'x'"):
        assert_law(testing.monotone_features_move_one_way, spec)


def test_tuning_keeps_it():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    rows = {"x": x, "y": np.where(x + np.sin(5 * x) + random.normal(size=2000) > 0, "B", "A")}
    spec = {"target": "y", "features": {"x": {"distribution": "binned", "bins": 2, "raises": "B"}}}
    tuned = bayesdsl.tune(spec, rows)
    chances = bayesdsl.compile(tuned.spec).fit(rows).predict_proba({"x": np.sort(x)})["B"]
    assert tuned.improved and tuned.spec.features["x"].raises == "B"
    assert chances.diff().min() >= 0


@pytest.mark.parametrize("other", [{"distribution": "gaussian", "column": "x"}, "gaussian"])
def test_another_reader_of_the_column_is_refused(other):
    with pytest.raises(SpecError, match="'raises' cannot hold while 'z' also moves with this column"):
        fitted(binned(2, raises="B") | {"z": other}, table("A", "B"), derived={"z": "1 / x"})


def test_a_rule_is_not_blamed_for_a_feature_that_has_no_cut_anyway():
    model = fitted({"x": {"distribution": "binned", "raises": "B"}}, table("AB", "AB"))
    assert levels(model) == ["any value"]


@pytest.mark.parametrize("reader", ["log_rate", "child"])
def test_a_direction_is_refused_where_a_chain_of_derived_columns_moves_another_term(reader):
    features = {
        "rate": {"distribution": "binned", "raises": "A"},
        "log_rate": {"distribution": "binned", "edges": [0], "weight": int(reader == "log_rate")},
        "child": {"distribution": "categorical", "parents": ["log_rate"], "weight": int(reader == "child")},
    }
    derived = {"rate": "amount / n", "double": "2 * rate", "log_rate": "ln(double)"}
    with pytest.raises(SpecError, match=f"'raises' cannot hold while '{reader}' also moves"):
        bayesdsl.compile({"target": "y", "derived": derived, "features": features})
