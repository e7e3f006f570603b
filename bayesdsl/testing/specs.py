"""A Hypothesis strategy for specs themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hypothesis import strategies as st

from bayesdsl import limits
from bayesdsl.errors import SpecError, quoted
from bayesdsl.families.registry import BUILT_IN, family_named
from bayesdsl.spec.model import Spec, inputs_of
from bayesdsl.spec.parse import as_spec
from bayesdsl.testing.choices import elements

_NAMES = ("x", "z", "w", "len", "^a.*$", "*", "label", "두 단어", "it's", 'say "so"', "back\\slash", "a--b")
_SHARED: dict[str, list[Any]] = {
    "smoothing": [0, 0.5, 1e-6, 100],
    "weight": [0.5, 0, 3],
    "missing": ["error"],
    "missing_values": [["2", "c"]],
    "offsets": [{"A": 0.5, "B": -2}],
}
_TOP: dict[str, list[Any]] = {
    "prior": ["uniform", {"A": 0.25, "B": 0.75, "C": 0}],
    "classes": [["A", "B", "C"]],
    "temperature": [2.5, 0.5],
    "sample_weight": ["row weight"],
    "costs": [{"A": {"B": 5}}, {"B": {"A": 0.25, "B": -1}, "C": {"A": 0}}],
    "abstain_below": [0.6, 0.5],
    "case_sensitive": [True],
    "aliases": [{"A.": "A"}],
    "data": [{"missing": ["NA", "3"]}],
    "defaults": [{"categorical": {"smoothing": 0.25}, "binned": {"bins": 3, "missing": "level"}}],
}
# Between them these use every operator and function.
_EXPRESSIONS = (
    "p / `q r`",
    "ln(abs(p - 2) * 0.5) + null_if(`q r`, 1)",
    "hour(at)",
    "weekday(at) * 100 + day(at)",
    "day(at, 'Asia/Seoul')",
    "year(at) - month(at)",
    "-days(at - p)",
    "length(note)",
)


def _some(options: Mapping[str, Sequence[Any]]) -> st.SearchStrategy[dict[str, Any]]:
    # Most options stay at their defaults, so that each is also met nearly alone.
    pairs = [(key, value) for key, values in options.items() for value in values]
    return st.lists(elements(pairs), max_size=5).map(dict)


@st.composite
def _features(draw: st.DrawFn, distributions: Sequence[str]) -> dict[str, Any]:
    distribution = draw(st.sampled_from(distributions))
    family = family_named(distribution)
    if family is None:
        raise SpecError(f"unknown distribution {quoted(distribution)}")
    options = {"distribution": distribution} | family.least()
    for name, value in draw(_some({**_SHARED, **family.examples})).items():
        if not any(family.model_validate(options | {name: value}).conflicts(False)):
            options[name] = value
    return options


def specs(*, distributions: Sequence[str] = BUILT_IN, max_features: int = 4) -> st.SearchStrategy[Spec]:
    """Valid specs that between them use every option, under awkward column names."""
    names = elements([*_NAMES, *(f"x{number}" for number in range(max_features))])
    features = st.dictionaries(names, _features(distributions), min_size=1, max_size=max_features)
    return st.builds(_spec, _some(_TOP), features, st.none() | st.sampled_from(_EXPRESSIONS), st.booleans())


def _spec(top: dict[str, Any], features: dict[str, Any], expression: str | None, linked: bool) -> Spec:
    plain = {"target": "y", **top, "features": features}
    if linked:
        fit = [name for name, own in as_spec(plain).features.items() if not own.unfit_for_parents()]
        parents = {name: {"parents": fit[:at][-limits.PARENTS :]} for at, name in enumerate(fit)}
        plain["features"] = {name: options | parents.get(name, {}) for name, options in features.items()}
    first = inputs_of(as_spec(plain))[0]
    takes_any_number = first.accepts.kind in ("numbers", "levels") and first.accepts.domain == "any"
    if expression and takes_any_number and not first.refuse_unseen:
        plain["derived"] = {first.column: expression}
    return as_spec(plain)
