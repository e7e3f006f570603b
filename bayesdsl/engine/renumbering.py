"""A spec that names classes, for labels that were replaced by their positions in sorted order.

Several of scikit-learn's tools hand an estimator 0, 1, 2 and so on, and do not say what they stood for.
"""

from __future__ import annotations

from collections.abc import Sequence

from bayesdsl.engine.labels import unaliased
from bayesdsl.errors import DataError, listed, quoted, warn
from bayesdsl.inputs.spelling import FLAG_WORDS
from bayesdsl.spec.coherence import typed_keys
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.renaming import classes_named, with_classes_renamed

_ADVICE = "list exactly the data's labels in 'classes', with no 'aliases'"


def renumbered(spec: Spec, codes: Sequence[int]) -> Spec | None:
    """The spec with its classes named by position, or None if these labels are to be taken as they are."""
    names = _distinct(spec, classes_named(spec))
    if not names or min(codes) < 0 or _speaks_of(spec, codes, names):
        return None
    count, complete = max(codes) + 1, spec.classes is not None or isinstance(spec.prior, dict)
    orders = _possible_labels(spec, names) if complete else [_in_order(spec, names)]
    exact = [labels for labels in orders if len(labels) == count]
    numeric = None not in typed_keys(names, "integer", False)
    if not exact and (count > len(names) or (numeric and not complete)):
        if complete and len(codes) == count and not numeric:
            raise DataError(f"y has {count} numbered classes, but the spec has {listed(names)}; {_ADVICE}")
        return None
    labels = (exact or orders)[0]
    # Without the full list, a number in the spec may just be a label that these rows lack.
    certain = len({tuple(_classes(spec, order)) for order in exact}) == 1 and (complete or not numeric)
    if not certain and _scoring_names_classes(spec):
        taken = ", ".join(f"{code} for {quoted(labels[code])}" for code in codes[:8])
        warn(
            f"y has numbers where the spec names classes, and it is unclear which is which; took {taken}. "
            f"If that is wrong, {_ADVICE} or, for one-vs-rest and one-vs-one, use a spec that names none"
        )
    return _numbered(spec, labels)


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
