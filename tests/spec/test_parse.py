import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from support import ROOT

import bayesdsl
from bayesdsl import SpecError, parse_spec
from bayesdsl.testing import specs


def problems(text):
    with pytest.raises(SpecError) as caught:
        parse_spec(text, name="s.yaml")
    return caught.value.problems


def test_a_fault_shows_its_place_its_line_and_a_suggestion():
    (problem,) = problems("target: y\nfeatures:\n  plan:\n    distribution: categorical\n    smothing: 0.5\n")
    assert str(problem) == (
        "s.yaml:5:5: unknown option 'smothing' for a categorical feature\n"
        "    5 |     smothing: 0.5\n"
        "      |     ^^^^^^^^ did you mean 'smoothing'?"
    )


def test_every_fault_is_reported_at_once_in_order():
    found = problems(
        "target: y\nprior: {a: 0.5, b: 0.4}\nclases: [a]\nfeatures:\n"
        "  a: {distribution: gaussian, ngrams: [1, 2], smoothing: -1}\n"
        "  y: categorical\n  t: {distribution: multinomial-text, "
        "pattern: '(', binary: maybe}\n  a: gaussian\n  b: gausian\n"
    )
    expected = [
        "sum to 0.9",
        "'classes'",
        "multinomial-text",
        "at least 0",
        "target",
        "unclosed",
        "true or false",
        "line 5",
        "'gaussian'",
    ]
    assert [problem.span.line for problem in found] == [2, 3, 5, 5, 6, 7, 7, 8, 9]
    assert all(
        words in problem.message + problem.hint for words, problem in zip(expected, found, strict=True)
    )


@pytest.mark.parametrize(
    ("feature", "words"),
    [
        ("{distribution: bernoulli, values: [a, A]}", "two different values"),
        ("{distribution: bernoulli, values: [a, b], threshold: 1}", "cannot both"),
        ("{distribution: categorical, levels: [a, ' A']}", "listed twice"),
        ("{distribution: categorical, alpha: 1}", "did you mean 'smoothing'"),
        ("{distribution: categorical, smoothing: .nan}", "must be a number"),
        ("{distribution: categorical, smoothing: '0,5'}", "write 0.5"),
        ("{distribution: categorical, pin: [smothing]}", "did you mean 'smoothing'"),
        ("{distribution: gaussian, missing: level}", "'skip' or 'error'"),
        ("{distribution: binned, edges: [2, 1]}", "rise strictly"),
        ("{distribution: binned, edges: [1], bins: 3}", "different ways"),
        ("{distribution: multinomial-text, ngrams: [1, 99]}", "at most 8"),
        ("{distribution: multinomial-text, ngrams: [2, 1]}", "write [1, 2]"),
        ("{distribution: multinomial-text, complement: true, smoothing: 0}", "above 0"),
        ("{distrbution: gaussian}", "did you mean 'distribution'"),
        ("text", "did you mean 'multinomial-text'"),
        ("", "needs a distribution"),
        ("!!python/object/apply:os.getcwd []", "tags"),
    ],
)
def test_a_faulty_feature_is_named(feature, words):
    assert words in "\n".join(map(str, problems(f"target: y\nfeatures:\n  x: {feature}\n")))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("version: 2", "later bayesdsl"),
        ("classes: [a, b]\nprior: {a: 1}", "leaves out 'b'"),
        ("classes: [spam]\ncosts: {spma: {spam: 1}}", "did you mean 'spam'"),
        ("target_type: integer\nclasses: [one]", "not a valid integer"),
        ("aliases: {a: b, b: c}", "itself an alias"),
        ("separator: ';'", "under 'data'"),
        ("data: {encoding: klingon}", "unknown encoding"),
        ("expectations: [{class: a}]", "claims nothing"),
        ("expectations: [{class: a, increases_with: x}]", "has no order"),
        ("expectations: [{class: a, at_least: 1, given: {x: {min: 1}}}]", "not numeric"),
        ("expectations: [{class: a, at_least: 1, given: {z: 1}}]", "not a feature"),
        ("---\ntarget: z", "one YAML document"),
        ("\tprior: uniform", "not tabs"),
    ],
)
def test_a_faulty_top_level_key_is_named(line, words):
    assert words in "\n".join(map(str, problems(f"target: y\nfeatures: {{x: categorical}}\n{line}\n")))


def test_scalars_mean_what_was_typed():
    spec = parse_spec(
        "target: NO\nclasses: [NO, 010, 12:30, null, 1.10]\nfeatures:\n"
        "  on: {distribution: gaussian, smoothing: 1e-9}\n"
        "  t: {distribution: multinomial-text, min_count: 010, max_vocabulary: 1e5, lowercase: NO}\n"
    )
    assert (spec.target, spec.classes) == ("NO", ("NO", "010", "12:30", "null", "1.10"))
    text = spec.features["t"]
    assert (spec.features["on"].smoothing, text.min_count, text.max_vocabulary, text.lowercase) == (
        1e-9,
        10,
        10**5,
        False,
    )


def test_anchors_and_merge_keys_work():
    spec = parse_spec(
        "target: y\nfeatures:\n  a: &c {distribution: categorical, "
        "smoothing: 2}\n  b: {smoothing: 3, <<: *c}\n  c: *c\n"
    )
    assert [(f.column, f.smoothing) for f in spec.features.values()] == [("a", 2), ("b", 3), ("c", 2)]


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n"
        + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)),
        "a: " + "[" * 100_000,
        "#" * 2_000_001,
        "target: y\nfeatures:\n" + "".join(f"  x{n}: gaussian\n" for n in range(10_001)),
    ],
    ids=["aliases", "nesting", "size", "features"],
)
def test_a_spec_past_a_limit_is_refused(text):
    assert "limit" in problems(text)[0].message


@pytest.mark.parametrize("text", ["", "- a", "a: &a [*a]", "a: 'b", "\x00", "[a]: b", "target: y"])
def test_what_is_no_spec_is_a_spec_error(text):
    assert problems(text)


def test_a_mapping_names_the_path_of_its_fault():
    with pytest.raises(SpecError, match=r"features\.x\.smoothing: 'smoothing' must be at least 0"):
        bayesdsl.compile({"target": "y", "features": {"x": {"distribution": "gaussian", "smoothing": -1}}})


@given(specs())
def test_a_spec_survives_yaml_and_satisfies_the_schema(spec):
    assert parse_spec(spec.to_yaml()) == spec
    assert parse_spec(json.dumps(spec.to_dict(defaults=True))) == spec
    assert VALIDATOR.is_valid(yaml.safe_load(spec.to_yaml()))


@pytest.mark.parametrize(
    "name", ["null", "a: b", "#x", "<<", "- x", "1.0", "a\nb", " pad ", "[x]", "*", "it's", "\x1b[0m"]
)
def test_awkward_names_survive_yaml(name):
    spec = bayesdsl.validate({"target": f"{name}!", "classes": [name], "features": {name: "gaussian"}})
    assert parse_spec(spec.to_yaml()) == spec


VALIDATOR = jsonschema.Draft202012Validator(bayesdsl.schema())


def test_the_schema_accepts_our_specs_and_rejects_slips():
    VALIDATOR.check_schema(VALIDATOR.schema)
    for path in [*(ROOT / "specs").glob("*.yaml"), ROOT / "examples/expectations.yaml"]:
        VALIDATOR.validate(yaml.safe_load(path.read_text()))
    for feature in (
        "gausian",
        {"distribution": "gaussian", "ngrams": [1, 2]},
        {"distribution": "gaussian", "smoothing": -1},
    ):
        assert not VALIDATOR.is_valid({"target": "y", "features": {"x": feature}})


def test_every_key_has_hover_help_and_a_place_in_the_docs():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for part in (VALIDATOR.schema, *VALIDATOR.schema["$defs"].values()):
        for key, entry in part["properties"].items():
            assert entry["description"]
            assert f"`{key}`" in manual or f"{key}: " in manual
