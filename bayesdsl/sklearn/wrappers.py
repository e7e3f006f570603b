"""Working inside scikit-learn's wrappers, which replace the labels by their positions in sorted order.

Some tools renumber the labels, drop the column names or decide without `predict`, and none tells the
estimator so. The call stack does, in a worker process too, because the task there is the tool's function.

Several of scikit-learn's tools hand an estimator 0, 1, 2 and so on, and do not say what they stood for.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from types import FrameType

from bayesdsl.columns.spelling import FLAG_WORDS
from bayesdsl.errors import DataError, listed
from bayesdsl.model.labels import unaliased
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.renaming import classes_named, with_classes_renamed
from bayesdsl.spec.validation import typed_keys

_MULTICLASS, _BAGGING = "sklearn.multiclass", "sklearn.ensemble._bagging"
# Voting and stacking fit their members through a function of this module.
_ENSEMBLE = "sklearn.ensemble._base"


def splits_classes() -> bool:
    """Tell whether the labels are the two sides of a problem such as one class against the rest."""
    return any(module == _MULTICLASS for module, _ in _callers())


def drops_column_names() -> bool:
    """Tell whether the tool turns a frame into an array."""
    return any(module in (_MULTICLASS, _BAGGING) for module, _ in _callers())


def numbers_labels() -> bool:
    """Tell whether the tool has replaced the labels with their positions in sorted order."""
    return any(
        module in (_MULTICLASS, _BAGGING, _ENSEMBLE)
        or (frame.f_code.co_name == "_fit_and_predict" and frame.f_locals.get("method") != "predict")
        for module, frame in _callers()
    )


def decides_by_probabilities() -> bool:
    """Tell whether the tool asks for probabilities in order to choose a label itself."""
    return any(
        module.startswith(("sklearn.ensemble.", "sklearn.calibration", _MULTICLASS))
        and (frame.f_code.co_name == "predict" or module == _BAGGING)
        for module, frame in _callers()
    )


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame = inspect.currentframe()
    while frame is not None:
        if (module := frame.f_globals.get("__name__", "")).startswith("sklearn."):
            yield module, frame
        frame = frame.f_back


_ADVICE = "list exactly the data's labels in 'classes', spelled as the data has them and with no 'aliases'"


def renumbered(spec: Spec, codes: Sequence[int]) -> Spec | None:
    """Return the spec with its classes named by position, or None if the labels are the data's own.

    A spec whose rules name classes is refused unless it is clear which number stands for which.
    """
    names = _distinct(spec, classes_named(spec))
    if not names or min(codes) < 0:
        return None
    count, complete = max(codes) + 1, spec.classes is not None or isinstance(spec.prior, dict)
    has_rules = _scoring_names_classes(spec) or bool(spec.aliases)
    if has_rules and splits_classes() and not (complete and len(names) == 2):
        raise DataError(
            "one-vs-rest and one-vs-one do not say which class is which, so the spec's rules for "
            f"{listed(names)} would be lost; use the estimator alone, since it takes any number of classes, "
            "or a spec that names none. If there are only two, list both in 'classes'"
        )
    numeric, numbered = None not in typed_keys(names, "integer", False), numbers_labels()
    if not numbered and (_speaks_of(spec, codes, names) or (numeric and not complete)):
        return None
    orders = _possible_labels(spec, names) if complete else [_in_order(spec, names)]
    exact = [labels for labels in orders if len(labels) == count]
    if not exact and complete and count > len(names):
        if numbered or (len(codes) == count and not numeric):
            raise DataError(f"y has {count} numbered classes, but the spec has {listed(names)}; {_ADVICE}")
        return None
    certain = len({tuple(_classes(spec, order)) for order in exact}) == 1
    if certain and not complete:
        # The data may have labels that are aliases, or be in a letter case that sorts otherwise.
        certain = not spec.aliases and (spec.case_sensitive or sorted(names) == sorted(names, key=str.lower))
    if not certain and has_rules:
        raise DataError(
            f"y has {count} numbered classes, and it is unclear which of them are the spec's "
            f"{listed(names)}; {_ADVICE}"
        )
    if certain or complete:
        return _numbered(spec, (exact or orders)[0])
    # Only expectations name classes here, and they change no score.
    return spec.model_copy(update={"expectations": ()})


def _speaks_of(spec: Spec, codes: Sequence[int], names: Sequence[str]) -> bool:
    """Whether the spec's own names cover these labels."""
    return set(_classes(spec, list(map(str, codes)))) <= set(_keys(spec, names))


def _possible_labels(spec: Spec, names: Sequence[str]) -> list[list[str]]:
    """The labels that the data may have had: the classes, those and their aliases, or the aliases instead."""
    aliased = set(_keys(spec, list(spec.aliases.values())))
    plain = [name for name, key in zip(names, _keys(spec, names), strict=True) if key not in aliased]
    choices = (names, [*names, *spec.aliases], [*plain, *spec.aliases])
    return [_in_order(spec, list(dict.fromkeys(labels))) for labels in choices]


def _in_order(spec: Spec, labels: Sequence[str]) -> list[str]:
    """As NumPy sorts a column of them."""
    if spec.target_type != "text" and None not in typed_keys(labels, "integer", False):
        return sorted(labels, key=int)
    if {label.lower() for label in labels} <= {"true", "false"}:
        return sorted(labels, key=lambda label: FLAG_WORDS[label.lower()])
    return sorted(labels)


def _numbered(spec: Spec, labels: Sequence[str]) -> Spec:
    classes = _classes(spec, labels)
    number: dict[str | None, str] = {}
    for at, key in enumerate(classes):
        number.setdefault(key, str(at))
    plain = with_classes_renamed(spec, lambda label: number[_classes(spec, [label])[0]])
    aliases = {str(at): number[key] for at, key in enumerate(classes) if number[key] != str(at)}
    return as_spec(plain | {"target_type": "integer", "classes": list(number.values()), "aliases": aliases})


def _scoring_names_classes(spec: Spec) -> bool:
    return bool(classes_named(spec.model_copy(update={"classes": None, "aliases": {}, "expectations": ()})))


def _distinct(spec: Spec, names: Sequence[str]) -> list[str]:
    """The first spelling of each class."""
    first: dict[str | None, str] = {}
    for key, name in zip(_classes(spec, names), unaliased(spec, names), strict=True):
        first.setdefault(key, name)
    return list(first.values())


def _classes(spec: Spec, labels: Sequence[str]) -> list[str | None]:
    return _keys(spec, unaliased(spec, labels))


def _keys(spec: Spec, names: Sequence[str]) -> list[str | None]:
    return typed_keys(names, spec.target_type, spec.case_sensitive)
