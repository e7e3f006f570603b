"""The `columns` key names columns and levels for readers, survives every round trip, and moves no score."""

import pickle

import jsonschema
import polars as pl
import pytest
import yaml
from support import PENGUINS

import bayesdsl
from bayesdsl.spec.descriptions import describe_column
from bayesdsl.spec.renaming import with_classes_renamed

TEXT = """\
target: y
derived:
  decade: age / 10
  load: amount / decade
  half: amount / 2
features:
  age_bins: {distribution: binned, column: age, edges: [30]}
  load: gaussian
  checking: categorical
  owner: bernoulli
columns:
  # From the bank's code book.
  checking: {label: Checking account, levels: {A11: overdrawn, 1: one, no: none at all}}
  owner: {levels: {yes: owns, no: rents}}
  age: {reason: false}  # by law
  amount: {changeable: true}
  sex: {protected: true}
"""
ROWS = {
    "age": [20, 25, 40, 50],
    "amount": [5, 9, 2, 4],
    "checking": ["A11", "A11", "1", "no"],
    "owner": [0, 1, 1, 1],
    "y": ["a", "a", "b", "b"],
}
SPEC = bayesdsl.parse_spec(TEXT)


def test_a_column_has_its_declared_settings_or_the_defaults():
    assert describe_column(SPEC, "checking").label == "Checking account"
    plain = describe_column(SPEC, "half")
    assert (plain.label, plain.reason, plain.changeable, plain.protected) == ("half", True, False, False)
    assert describe_column(SPEC, "amount").changeable
    assert describe_column(SPEC, "sex").protected


def test_what_is_derived_from_a_withheld_column_is_withheld_through_any_chain():
    allowed = {name: describe_column(SPEC, name).reason for name in ("age", "decade", "load", "amount")}
    assert allowed == {"age": False, "decade": False, "load": False, "amount": True}


@pytest.mark.parametrize("spec", [SPEC, bayesdsl.validate(yaml.safe_load(TEXT))], ids=["text", "retyped"])
def test_levels_match_as_the_model_matches_values(spec):
    checking, owner = describe_column(spec, "checking"), describe_column(spec, "owner")
    assert [checking.name_level(level) for level in (" a11", 1, 1.0, "1.0", "No", "A12", 2.0)] == [
        *("overdrawn", "one", "one", "one", "none at all", "A12", "2")
    ]
    assert {owner.name_level(level) for level in (True, 1, 1.0, "true", "Y")} == {"owns"}
    assert {owner.name_level(level) for level in (False, 0, "f")} == {"rents"}
    assert checking.name_levels(pl.Series(["A11", None])).to_list() == ["overdrawn", None]


def test_a_case_sensitive_spec_tells_levels_apart_by_case():
    checking = describe_column(bayesdsl.parse_spec(TEXT + "case_sensitive: true"), "checking")
    assert [checking.name_level(level) for level in ("A11", "a11")] == ["overdrawn", "a11"]


@pytest.mark.parametrize(
    ("old", "new", "place", "said"),
    [
        ("  age: {", "  agee: {", "15:3", "did you mean 'age'?"),
        ("  age: {", "  age_bins: {", "15:3", "that is a feature, which reads 'age'"),
        ("  age: {", "  years: {protected: true, ", "15:3", "would hide nothing"),
        ("  checking: {l", "  cheking: {l", "13:3", "did you mean 'checking'?"),
        ("{reason:", "{reasons:", "15:9", "did you mean 'reason'?"),
        ("{reason: false}", "{reason: never}", "15:17", "must be true or false"),
        ("{reason: false}", "{reason: }", "15:9", "has no value"),
        ("{reason: false}", "Age", "15:8", "such as {label:"),
        ("1: one", "a11: one", "13:64", "named twice"),
        ("edges: [30]", "edges: [30], reason: false", "7:62", "under the top-level key 'columns'"),
    ],
)
def test_a_slip_is_refused_at_its_place(old, new, place, said):
    with pytest.raises(bayesdsl.SpecError) as error:
        bayesdsl.parse_spec(TEXT.replace(old, new))
    assert f"<spec>:{place}:" in str(error.value)
    assert said in str(error.value)


def test_descriptions_survive_yaml_pickles_model_files_and_renamed_classes(tmp_path):
    bayesdsl.compile(SPEC).fit(ROWS).save(tmp_path / "m.bayes")
    for again in (
        bayesdsl.parse_spec(SPEC.to_yaml()),
        pickle.loads(pickle.dumps(SPEC)),
        bayesdsl.load_model(tmp_path / "m.bayes").spec,
        bayesdsl.validate(with_classes_renamed(SPEC, str.upper)),
    ):
        assert again.columns == SPEC.columns


def test_descriptions_change_no_score_and_stop_no_merge_or_update():
    described, plain = bayesdsl.compile(SPEC), bayesdsl.compile(SPEC.to_dict() | {"columns": {}})
    assert described.fit(ROWS).predict_proba(ROWS).equals(plain.fit(ROWS).predict_proba(ROWS))
    assert described.fit(ROWS).merge(plain.fit(ROWS)).spec.columns == SPEC.columns
    assert plain.fit(ROWS).update(ROWS, spec=SPEC).spec.columns == SPEC.columns


def test_the_schema_knows_the_settings_of_a_column():
    plain = SPEC.to_dict()
    jsonschema.validate(plain, bayesdsl.schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(plain | {"columns": {"age": {"reasons": False}}}, bayesdsl.schema())


def test_the_estimator_keeps_descriptions():
    from bayesdsl.sklearn import BayesClassifier

    rows = pl.DataFrame(ROWS)
    assert BayesClassifier(SPEC).fit(rows.drop("y"), rows["y"]).model_.spec.columns == SPEC.columns


@pytest.mark.slow
def test_tuning_keeps_descriptions_with_their_comments():
    section = "columns:\n  # Where it lives.\n  island: {label: Home}  # ours\n  sex: {reason: false}\n"
    spec = bayesdsl.parse_spec(
        "target: species\nfeatures:\n  island: categorical\n  sex: categorical\n" + section
    )
    assert section in bayesdsl.tune(spec, PENGUINS).spec.to_yaml()
