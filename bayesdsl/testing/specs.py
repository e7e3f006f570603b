"""A Hypothesis strategy for specs themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from bayesdsl.families import FAMILIES
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import as_spec

_NAMES = ("x", "z", "w", "len", "^a.*$", "*", "label", "두 단어", "it's", 'say "so"', "back\\slash", "a--b")
_COUNTED = {"missing": ["level", "error"]}
# For each distribution, the values to try for each option, simplest first.
OPTIONS: dict[str, dict[str, list[Any]]] = {
    "bernoulli": {**_COUNTED, "values": [["off", "on"], ["아니오", "it's"]], "threshold": [0, 2.5]},
    "categorical": {**_COUNTED, "levels": [["a", "b", "never"], ["1", "서울"]], "unseen": ["error"]},
    "gaussian": {"smoothing": [0, 1e-3, 1]},
    "lognormal": {"smoothing": [0, 1e-3, 1]},
    "poisson": {},
    "binned": {**_COUNTED, "edges": [[2], [-1, 0, 4.5]], "bins": [2, 5], "penalty": [0, 0.3]},
    "multinomial-text": {
        "tokenizer": ["whitespace", "char"],
        "pattern": [r"\b\w\w+\b", r"[a-z]*", r"\w \w|\w"],
        "lowercase": [False],
        "ngrams": [[1, 2], [2, 3]],
        "stop_words": [["the", "A"]],
        "min_count": [2],
        "max_vocabulary": [1, 3],
        "binary": [True],
        "normalize": ["l1", "l2"],
        "complement": [True],
    },
}
_SHARED: dict[str, list[Any]] = {
    "smoothing": [0, 0.5, 1e-6, 100],
    "weight": [0.5, 0, 3],
    "missing": ["error"],
}
_EXCLUSIVE = (("values", "threshold"), ("edges", "bins", "penalty"), ("tokenizer", "pattern"))
_TOP: dict[str, list[Any]] = {
    "prior": ["uniform", {"A": 0.25, "B": 0.75, "C": 0}],
    "classes": [["A", "B", "C"]],
    "sample_weight": ["row weight"],
    "costs": [{"A": {"B": 5}}, {"B": {"A": 0.25, "B": -1}, "C": {"A": 0}}],
    "case_sensitive": [True],
    "aliases": [{"A.": "A"}],
    "data": [{"missing": ["NA", "3"]}],
}


def _some(options: dict[str, list[Any]]) -> st.SearchStrategy[dict[str, Any]]:
    # Most options stay at their defaults, so that each is also met nearly alone.
    pairs = [(key, value) for key, values in options.items() for value in values]
    return st.lists(st.sampled_from(pairs), max_size=5).map(dict)


@st.composite
def _features(draw: st.DrawFn, distributions: Sequence[str]) -> dict[str, Any]:
    distribution = draw(st.sampled_from(distributions))
    options = draw(_some(_SHARED | OPTIONS[distribution]))
    for rivals in _EXCLUSIVE:
        for extra in [key for key in rivals if key in options][1:]:
            del options[extra]
    if options.get("complement") and options.get("smoothing") == 0:
        del options["smoothing"]
    return {"distribution": distribution, **options}


def specs(
    *, distributions: Sequence[str] = tuple(FAMILIES), max_features: int = 4
) -> st.SearchStrategy[Spec]:
    """Valid specs that between them use every option, under awkward column names."""
    names = st.sampled_from([*_NAMES, *(f"x{number}" for number in range(max_features))])
    features = st.dictionaries(names, _features(distributions), min_size=1, max_size=max_features)
    return st.builds(
        lambda top, declared: as_spec({"target": "y", **top, "features": declared}), _some(_TOP), features
    )
