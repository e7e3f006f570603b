"""What a change of a column reaches. Proofs, monotone bins and `tune` all ask here."""

from __future__ import annotations

from collections.abc import Collection

from bayesdsl.spec.derived import derivations
from bayesdsl.spec.model import Spec


def reached_columns(spec: Spec, changed: Collection[str]) -> frozenset[str]:
    """Return the changed columns, and every derived column that reads one through any chain of others."""
    expressions = derivations(spec.derived, spec.target)
    return frozenset(changed).union(
        name for name, expression in expressions.items() if not set(expression.names()).isdisjoint(changed)
    )


def reached_terms(spec: Spec, changed: Collection[str]) -> list[str]:
    """Return the features with a weight whose term may move, by their own columns or a parent's."""
    reached = reached_columns(spec, changed)
    readers = {
        name for name, feature in spec.features.items() if not reached.isdisjoint(feature.column_names())
    }
    return [
        name
        for name, feature in spec.features.items()
        if feature.weight and not readers.isdisjoint((name, *feature.parent_names()))
    ]
