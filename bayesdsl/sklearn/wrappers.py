"""Working inside scikit-learn's meta-estimators, such as voting, bagging and one-vs-rest.

These tools may replace the labels with 0, 1, 2 and so on in sorted order, drop the column names, or choose a
label without calling `predict`. None tells the estimator so, yet a spec's priors and costs name classes and
its features name columns. So the tool is detected from the call stack. That works in a worker process too,
because the task there is the tool's own function.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from types import FrameType

from bayesdsl.columns.spelling import FLAG_WORDS
from bayesdsl.errors import DataError, listed
from bayesdsl.model.labels import resolve_aliases
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.renaming import classes_named, with_classes_renamed
from bayesdsl.spec.validation import compute_label_keys

_MULTICLASS, _BAGGING = "sklearn.multiclass", "sklearn.ensemble._bagging"
# Voting and stacking fit their members through a function of this module.
_ENSEMBLE = "sklearn.ensemble._base"
_ADVICE = "list exactly the data's labels in 'classes', spelled as the data has them and with no 'aliases'"


def drops_column_names() -> bool:
    """Tell whether the calling tool turns a frame into an array."""
    return any(module in (_MULTICLASS, _BAGGING) for module, _ in _iter_sklearn_callers())


def decides_by_probabilities() -> bool:
    """Tell whether the calling tool asks for probabilities in order to choose a label itself."""
    return any(
        module.startswith(("sklearn.ensemble.", "sklearn.calibration", _MULTICLASS))
        and (frame.f_code.co_name == "predict" or module == _BAGGING)
        for module, frame in _iter_sklearn_callers()
    )


def _splits_classes() -> bool:
    """Tell whether the labels are the two sides of a problem such as one class against the rest."""
    return any(module == _MULTICLASS for module, _ in _iter_sklearn_callers())


def _encodes_labels() -> bool:
    """Tell whether the calling tool has replaced the labels with their positions in sorted order."""
    return any(
        module in (_MULTICLASS, _BAGGING, _ENSEMBLE)
        or (frame.f_code.co_name == "_fit_and_predict" and frame.f_locals.get("method") != "predict")
        for module, frame in _iter_sklearn_callers()
    )


def _iter_sklearn_callers() -> Iterator[tuple[str, FrameType]]:
    """Yield the module's name and the frame of each scikit-learn call on the stack, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if (module := frame.f_globals.get("__name__", "")).startswith("sklearn."):
            yield module, frame
        frame = frame.f_back


def renumber_classes(spec: Spec, codes: Sequence[int]) -> Spec | None:
    """Return the spec with its classes named by position, or None if the labels are the data's own.

    `codes` are the distinct integer labels seen so far. If the spec's prior, costs, aliases or features name
    classes, a `DataError` is raised unless it is clear which number stands for which class.
    """
    names = _list_distinct_classes(spec, classes_named(spec))
    if not names or min(codes) < 0:
        return None
    code_count = max(codes) + 1
    names_every_class = spec.classes is not None or isinstance(spec.prior, dict)
    has_rules = _scoring_names_classes(spec) or bool(spec.aliases)
    if has_rules and _splits_classes() and not (names_every_class and len(names) == 2):
        raise DataError(
            "one-vs-rest and one-vs-one do not say which class is which, so the spec's rules for "
            f"{listed(names)} would be lost; use the estimator alone, since it takes any number of classes, "
            "or a spec that names none. If there are only two, list both in 'classes'"
        )
    names_are_integers = None not in compute_label_keys(names, "integer", False)
    tool_encodes_labels = _encodes_labels()
    if not tool_encodes_labels and (
        _covers_codes(spec, codes, names) or (names_are_integers and not names_every_class)
    ):
        return None
    candidates = _list_possible_labels(spec, names) if names_every_class else [_sort_labels(spec, names)]
    matching = [labels for labels in candidates if len(labels) == code_count]
    if not matching and names_every_class and code_count > len(names):
        if tool_encodes_labels or (len(codes) == code_count and not names_are_integers):
            raise DataError(
                f"y has {code_count} numbered classes, but the spec has {listed(names)}; {_ADVICE}"
            )
        return None
    is_unambiguous = len({tuple(_compute_class_keys(spec, labels)) for labels in matching}) == 1
    if is_unambiguous and not names_every_class:
        # The data may have labels that are aliases, or be in a letter case that sorts otherwise.
        is_unambiguous = not spec.aliases and (
            spec.case_sensitive or sorted(names) == sorted(names, key=str.lower)
        )
    if not is_unambiguous and has_rules:
        raise DataError(
            f"y has {code_count} numbered classes, and it is unclear which of them are the spec's "
            f"{listed(names)}; {_ADVICE}"
        )
    if is_unambiguous or names_every_class:
        return _name_classes_by_position(spec, (matching or candidates)[0])
    # Only expectations name classes here, and they change no score.
    return spec.model_copy(update={"expectations": ()})


def _covers_codes(spec: Spec, codes: Sequence[int], names: Sequence[str]) -> bool:
    """Tell whether each integer label is, or is an alias of, one of the classes that the spec `names`."""
    return set(_compute_class_keys(spec, list(map(str, codes)))) <= set(_compute_keys(spec, names))


def _list_possible_labels(spec: Spec, names: Sequence[str]) -> list[list[str]]:
    """List the sorted sets of labels that the data may have had before they were numbered.

    They are the classes alone, the classes with their aliases, and the aliases in place of their classes.
    """
    aliased = set(_compute_keys(spec, list(spec.aliases.values())))
    without_alias = [
        name for name, key in zip(names, _compute_keys(spec, names), strict=True) if key not in aliased
    ]
    choices = (names, [*names, *spec.aliases], [*without_alias, *spec.aliases])
    return [_sort_labels(spec, list(dict.fromkeys(labels))) for labels in choices]


def _sort_labels(spec: Spec, labels: Sequence[str]) -> list[str]:
    """Sort labels as NumPy would sort a column of them: as integers, as booleans or as text."""
    if spec.target_type != "text" and None not in compute_label_keys(labels, "integer", False):
        return sorted(labels, key=int)
    if {label.lower() for label in labels} <= {"true", "false"}:
        return sorted(labels, key=lambda label: FLAG_WORDS[label.lower()])
    return sorted(labels)


def _name_classes_by_position(spec: Spec, labels: Sequence[str]) -> Spec:
    """Return the spec with each class renamed to its index in `labels`.

    If several labels are one class, the first index names it and the others become its aliases.
    """
    class_keys = _compute_class_keys(spec, labels)
    code_of_class: dict[str | None, str] = {}
    for index, key in enumerate(class_keys):
        code_of_class.setdefault(key, str(index))
    plain = with_classes_renamed(spec, lambda label: code_of_class[_compute_class_keys(spec, [label])[0]])
    aliases = {
        str(index): code_of_class[key]
        for index, key in enumerate(class_keys)
        if code_of_class[key] != str(index)
    }
    return as_spec(
        plain | {"target_type": "integer", "classes": list(code_of_class.values()), "aliases": aliases}
    )


def _scoring_names_classes(spec: Spec) -> bool:
    """Tell whether the prior, the costs or a feature's options name any class."""
    return bool(classes_named(spec.model_copy(update={"classes": None, "aliases": {}, "expectations": ()})))


def _list_distinct_classes(spec: Spec, names: Sequence[str]) -> list[str]:
    """Return the first spelling of each class among `names`, with aliases resolved."""
    first: dict[str | None, str] = {}
    for key, name in zip(_compute_class_keys(spec, names), resolve_aliases(spec, names), strict=True):
        first.setdefault(key, name)
    return list(first.values())


def _compute_class_keys(spec: Spec, labels: Sequence[str]) -> list[str | None]:
    """Return the key by which each label's class is compared, with aliases resolved."""
    return _compute_keys(spec, resolve_aliases(spec, labels))


def _compute_keys(spec: Spec, names: Sequence[str]) -> list[str | None]:
    """Return the key by which each name is compared, without resolving aliases."""
    return compute_label_keys(names, spec.target_type, spec.case_sensitive)
