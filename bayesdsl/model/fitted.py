"""A trained model's state: estimating its parameters, and adding more rows or other models to it.

A `FittedModel` holds a Spec and a Summary of unsmoothed counts, and estimates the Plan that scores from them.
Smoothing, pruning, priors and costs are applied only at that step, so summaries can be added exactly.

An item is a word or a level. Items that pruning leaves out may be private, so saving replaces each with a
one-way hash. When later rows contain such an item, its stored counts join theirs, so a model that was stored
can still be updated and merged exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, StringIndex
from bayesdsl.columns.cell_formats import ASSUMED_POINT, find_formats
from bayesdsl.distributions.feature_protocols import Prunable, Pruning, Resumable, Validated, group_blockwise
from bayesdsl.distributions.statistics.base import Statistic
from bayesdsl.distributions.statistics.counts import POOLED_ITEM, hash_keys, is_hash
from bayesdsl.distributions.term import Term
from bayesdsl.errors import DataError, ModelFileError, SpecError, counted, did_you_mean, listed, quoted
from bayesdsl.io.fingerprints import FingerprintSet
from bayesdsl.model.labels import Classes, refuse_unlisted_classes, settle_classes
from bayesdsl.model.plan import Factor, Label, Plan
from bayesdsl.model.summary import Summary, merge_summaries
from bayesdsl.spec.definition import (
    Spec,
    build_scope,
    link_features,
    locate_problem,
    serialise_derived_inputs,
)
from bayesdsl.spec.relations import find_relations
from bayesdsl.version import FORMAT_VERSION

if TYPE_CHECKING:
    from bayesdsl.columns.related import Relations

# The options that decide which words and levels a compact model has lost.
_PRUNING = {"min_count", "max_vocabulary"}
# Two files with fewer rows than this, such as the events of two quiet days, may be equal by chance.
_LEAST_COPIED_ROWS = 10


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The state of a trained model, from which its parameters are estimated on first use.

    Attributes:
        spec: The spec that it was trained under.
        summary: The unsmoothed statistics, by label as the data spelled it. Several labels may be one class.
        classes: The classes that those labels name.
        compact: Whether the counts of pruned items were pooled, so that it cannot be updated or merged.
        format_version: The file format in which the model was first stored, whose estimators it keeps. Adding
            rows brings a model up to date.
    """

    spec: Spec
    summary: Summary
    classes: Classes
    compact: bool = False
    format_version: int = FORMAT_VERSION

    @cached_property
    def class_summary(self) -> Summary:
        """The summary with the labels of each class added up, so that its label codes are class indices."""
        codes = self.classes.find(self.spec, self.summary.labels)
        return self.summary.relabel(codes, [str(label) for label in self.classes.labels])

    @cached_property
    def relations(self) -> Relations | None:
        """The spec's related tables and joined columns, or None if it has none."""
        return find_relations(self.spec)

    @cached_property
    def class_weight(self) -> Floats:
        """The total weight of each class's training rows."""
        codes = self.classes.find(self.spec, self.summary.labels)
        return np.bincount(codes, self.summary.weight, len(self.classes)).astype(np.float64)

    @cached_property
    def prior(self) -> Floats:
        """P(class) for each class: the declared prior, a uniform one, or the class's share of the weight.

        A class without training rows always has a prior of 0.
        """
        declared, weight = self.spec.prior, self.class_weight
        if isinstance(declared, dict):
            class_indices = self.classes.find(self.spec, list(declared))
            self._refuse_incomplete_prior(class_indices.tolist(), list(declared))
            is_class = class_indices >= 0
            shares = np.bincount(
                class_indices[is_class], np.array(list(declared.values()))[is_class], len(weight)
            )
            weight = np.where(weight > 0, shares, 0.0)
            if not weight.any():
                raise DataError(
                    str(locate_problem(self.spec, ["prior"], "every class in the data has a prior of 0"))
                )
        elif declared == "uniform":
            weight = np.sign(weight)
        return weight / float(weight.sum())

    @cached_property
    def costs(self) -> Floats | None:
        """The cost of each outcome, indexed by actual and then predicted class, or None if none is declared.

        An outcome that the spec leaves out costs 0 if the prediction is right and 1 if it is wrong.
        """
        if self.spec.costs is None:
            return None
        costs = 1.0 - np.eye(len(self.classes))
        actuals = self.classes.find(self.spec, list(self.spec.costs))
        for actual, row in zip(actuals, self.spec.costs.values(), strict=True):
            for predicted, cost in zip(self.classes.find(self.spec, list(row)), row.values(), strict=True):
                if actual >= 0 and predicted >= 0:
                    costs[actual, predicted] = cost
        return costs

    @cached_property
    def plan(self) -> Plan:
        """The estimated parameters, ready for scoring."""
        context = replace(self.classes.make_context(self.spec), format_version=self.format_version)
        statistics, terms = self.class_summary.statistics, dict[str, Term]()
        for kind, names in group_blockwise(self.spec.features).items():
            features = [self.spec.features[name] for name in names]
            terms.update(
                zip(names, kind.estimate_block(features, [statistics[name] for name in names]), strict=True)
            )
        factors = tuple(
            Factor(
                name,
                feature.distribution,
                inputs,
                feature.weight / self.spec.temperature,
                terms[name] if name in terms else feature.estimate(statistics[name], context),
                self._build_offsets(feature.offsets),
            )
            for name, (feature, inputs) in link_features(self.spec).items()
        )
        return Plan(
            self.classes.labels,
            self.prior,
            factors,
            self.costs,
            self.spec.abstain_below,
            float(self.class_weight.sum()),
        )

    def _build_offsets(self, declared: Mapping[str, float] | None) -> Floats | None:
        """Return a feature's declared offsets as an array by class, or None if it has none."""
        if not declared:
            return None
        class_indices = self.classes.find(self.spec, list(declared))
        offsets = np.zeros(len(self.classes))
        offsets[class_indices[class_indices >= 0]] = np.array(list(declared.values()))[class_indices >= 0]
        return offsets

    def get_factor(self, name: str) -> Factor:
        """Return the factor of the feature with this name, or raise a SpecError that suggests another."""
        for factor in self.plan.factors:
            if factor.name == name:
                return factor
        names = list(self.spec.features)
        hint = did_you_mean(str(name), names) or f"its features are {listed(names)}"
        raise SpecError(f"the model has no feature {quoted(name)}; {hint}")

    def get_class_index(self, label: Label) -> int:
        """Return the index of the class that a user names, or raise a SpecError that suggests another."""
        if (class_index := int(self.classes.find(self.spec, [str(label)])[0])) < 0:
            names = [str(class_label) for class_label in self.classes.labels]
            hint = did_you_mean(str(label), names) or f"its classes are {listed(names)}"
            raise SpecError(f"the model has no class {quoted(label)}; {hint}")
        return class_index

    def to_compact(self) -> FittedModel:
        """Return a smaller model that scores the same, but has lost the separate counts of pruned items."""
        links = link_features(self.spec)
        statistics = dict(self.summary.statistics)
        for name, statistic in self.summary.statistics.items():
            if isinstance(feature := links[name].feature, Prunable):
                statistics[name] = feature.compact_statistic(statistic)
        summary = _pool_pruned(self.spec, replace(self.summary, statistics=statistics))
        return replace(self, summary=summary, compact=True)

    def _refuse_incomplete_prior(self, class_indices: Sequence[int], declared: Sequence[str]) -> None:
        """Raise a DataError if the declared prior leaves out a class that has training rows.

        `class_indices` has the class of each `declared` label, or -1 for one that names no class.
        """
        given = set(class_indices)
        omitted = [
            self.classes.labels[index] for index in np.flatnonzero(self.class_weight) if index not in given
        ]
        if omitted:
            unmatched = [label for label, index in zip(declared, class_indices, strict=True) if index < 0]
            hint = did_you_mean(unmatched[0], map(str, omitted)) if unmatched else ""
            message = f"the data has the class {listed(omitted)}, which 'prior' leaves out"
            raise DataError(
                str(locate_problem(self.spec, ["prior"], message, hint or "give every class a prior"))
            )


def build_fitted_model(
    spec: Spec, summary: Summary, earlier_labels: Sequence[Label] = (), *, compact: bool = False
) -> FittedModel:
    """Build a model from its counts, and refuse now whatever would stop its Plan from being built later.

    `earlier_labels` are the classes of a model that is being updated or opened, which keep their spelling.
    """
    if not summary.labels:
        reason = "the table has no rows" if spec.sample_weight is None else "no row has a weight above 0"
        if summary.unlabelled:
            reason = (
                f"{quoted(spec.target)} is missing in {counted(summary.unlabelled, 'row')}, "
                "and there are no others"
            )
        raise DataError(f"there is nothing to learn from: {reason}")
    fitted = FittedModel(spec, summary, settle_classes(spec, summary, earlier_labels), compact)
    # Computing the prior raises an error if the declared one does not fit the classes.
    _ = fitted.prior
    if spec.costs is not None and len(fitted.classes) > limits.COSTED_CLASSES:
        message = (
            f"{len(fitted.classes):,} classes are over the limit of {limits.COSTED_CLASSES:,} for 'costs'"
        )
        raise DataError(str(locate_problem(spec, ["costs"], message, "remove 'costs', or group the classes")))
    refuse_oversized(spec, summary, len(fitted.classes))
    return fitted


def prepare_update_spec(fitted: FittedModel, spec: Spec) -> Spec:
    """Return the spec under which to count more rows, so that their statistics add to the model's."""
    statistics = fitted.summary.statistics
    features = {
        name: feature.resume_from(statistics[name]) if isinstance(feature, Resumable) else feature
        for name, (feature, _) in link_features(spec).items()
    }
    return spec.model_copy(update={"features": features})


def update_model(fitted: FittedModel, spec: Spec, new_summary: Summary) -> FittedModel:
    """Return the model with the counts of more rows added, under `spec`.

    The classes keep their spelling and, where the new labels allow it, their type.
    """
    _refuse_mixed_decimal_marks([fitted.summary, new_summary])
    refuse_unlisted_classes(spec, fitted.classes)
    total = merge_summaries([fitted.summary, new_summary], reversibly=True)
    total = replace(total, text_labels=fitted.classes.kind == "text")
    return build_fitted_model(spec, _resolve_hashes(spec, total), fitted.classes.labels)


def change_spec(fitted: FittedModel, spec: Spec) -> FittedModel:
    """Return the model of the same counts under another spec, which must count rows as its own does."""
    refuse_incompatible_specs(
        fitted.spec, spec, "the spec counts differently from the model, and needs a new fit"
    )
    refuse_unlisted_classes(spec, fitted.classes)
    for name, feature in spec.features.items():
        if feature.model_dump(include=_PRUNING) != fitted.spec.features[name].model_dump(include=_PRUNING):
            refuse_compact(fitted, f"prune {quoted(name)} differently")
    changed = build_fitted_model(spec, fitted.summary, fitted.classes.labels, compact=fitted.compact)
    return replace(changed, format_version=fitted.format_version)


def merge_models(models: Sequence[FittedModel]) -> FittedModel:
    """Return one model of all these models' rows, under the first one's spec."""
    for model in models:
        refuse_compact(model, "be merged")
        refuse_incompatible_specs(models[0].spec, model.spec)
    spec = models[0].spec
    _refuse_mixed_decimal_marks([model.summary for model in models])
    # A class whose rows have all faded away is in no summary, but stays a class.
    faded = [
        model.classes.labels[index]
        for model in models
        if not model.spec.classes
        for index in np.flatnonzero(model.class_weight == 0)
    ]
    total = merge_summaries([model.summary for model in models], reversibly=True)
    return build_fitted_model(spec, _resolve_hashes(spec, total), faded)


def refuse_incompatible_specs(
    first: Spec, second: Spec, fault: str = "cannot merge models that count differently"
) -> None:
    """Raise a SpecError with each difference that keeps the summaries of two specs from being added.

    Options that only affect estimation, such as smoothing and weights, may differ. Each message begins with
    `fault`.
    """
    settings: dict[str, tuple[object, object]] = {
        repr(key): (getattr(first, key), getattr(second, key))
        for key in ("target", "target_type", "aliases", "sample_weight", "case_sensitive", "as_of")
    }
    # An update may add 'classes' to a spec without it, which is how a user says that a suspect class is real.
    if first.classes:
        settings["'classes'"] = (sorted(first.classes), sorted(second.classes or ()))
    settings["'data.missing'"] = (sorted(first.data.missing), sorted(second.data.missing))
    settings["'related'"] = (build_scope(first).links, build_scope(second).links)
    settings["'derived'"] = (serialise_derived_inputs(first), serialise_derived_inputs(second))
    differences = [
        f"the feature {quoted(name)} is in only one"
        for name in sorted({*first.features} ^ {*second.features})
    ]
    for name, feature in first.features.items():
        other = second.features.get(name, feature)
        options: tuple[str, ...] = ("distribution",)
        if other.distribution == feature.distribution:
            settings[f"'parents' of {quoted(name)}"] = (feature.parent_names(), other.parent_names())
            options = ("column", "missing", "missing_values", *feature.counting)
        settings |= {
            f"{key!r} of {quoted(name)}": (getattr(feature, key), getattr(other, key)) for key in options
        }
    differences += [
        f"{what} is {quoted(one)} in one and {quoted(two)} in the other"
        for what, (one, two) in settings.items()
        if one != two
    ]
    if differences:
        raise SpecError(*(f"{fault}: {text}" for text in differences))


def refuse_oversized(spec: Spec, summary: Summary, classes: int = 1) -> None:
    """Raise an error if any feature's statistic is over its size limit, for this number of classes."""
    links = link_features(spec)
    for name, statistic in summary.statistics.items():
        if isinstance(feature := links[name].feature, Validated):
            feature.refuse_oversized(name, statistic, classes)


def refuse_compact(fitted: FittedModel, action: str) -> None:
    """Raise a ModelFileError if the model is compact. `action` completes "a compact model cannot ..."."""
    if fitted.compact:
        raise ModelFileError(
            f"a compact model cannot {action}: it has lost counts; use one saved without 'compact'"
        )


def refuse_recounting(summaries: Sequence[Summary]) -> None:
    """Refuse to add up summaries of which two have counted the same file."""
    earlier = FingerprintSet()
    for summary in summaries:
        for table in summary.counted_tables:
            if table.rows and table.fingerprint in earlier:
                names = (
                    other.name
                    for part in summaries
                    for other in part.counted_tables
                    if other.fingerprint == table.fingerprint
                )
                alias = "" if (first := next(names)) == table.name else f", as {first}"
                raise DataError(
                    f"the rows of {table.name} were already counted{alias}; "
                    "to count them twice, pass --again (again=True in Python)"
                )
        for table in summary.counted_tables:
            earlier.add(table.fingerprint)


def refuse_counted_copies(summary: Summary) -> None:
    """Refuse the summary of one table if two of its files have the same content."""
    first_names: dict[str, str | None] = {}
    for table in summary.counted_tables:
        if table.fingerprint is None or table.rows < _LEAST_COPIED_ROWS:
            continue
        if table.fingerprint in first_names:
            first = first_names[table.fingerprint]
            raise DataError(
                f"{table.name} is a copy of {'another file of that name' if first == table.name else first}, "
                "so its rows would count twice; leave one of them out"
            )
        first_names[table.fingerprint] = table.name


def _refuse_mixed_decimal_marks(summaries: Sequence[Summary]) -> None:
    """Refuse to add up summaries of which one took 1.200 for 1.2 while another has decimal commas."""
    for formats, other_formats in permutations({summary.formats for summary in summaries}, 2):
        for column, format_field, value in sorted(formats):
            if value == ASSUMED_POINT and "," in find_formats(other_formats, column, format_field):
                raise DataError(
                    f"values of {quoted(column)} such as 1.200 were taken to have a decimal point in some "
                    "files, but other files have decimal commas; count those with such values again, with "
                    "--decimal , or --decimal . (data.decimal in a spec)"
                )


def refuse_scored_hashes(fitted: FittedModel) -> None:
    """Refuse to export a model that scores an item which it knows only by its hash."""
    for factor in fitted.plan.active:
        if number := _count_scored_hashes(fitted.spec, factor.name, fitted.summary.statistics[factor.name]):
            raise SpecError(
                f"cannot export {factor}: it scores {counted(number, 'word or level', 'words or levels')} "
                "that the stored models had pruned, and knows only a hash of each; "
                "fit it again on all the rows, or update it with rows that spell them"
            )


def hash_pruned(spec: Spec, summary: Summary) -> Summary:
    """Return the summary with every pruned item replaced by the hash of its key."""

    def rename(items: pl.Series, pruning: Pruning) -> pl.Series:
        to_hash = np.flatnonzero(pruning.pruned & ~is_hash(items) & (items != POOLED_ITEM).to_numpy())
        return items.clone().scatter(to_hash, hash_keys(pruning.keys.gather(to_hash)))

    return _rename_items(spec, summary, rename)


def _pool_pruned(spec: Spec, summary: Summary) -> Summary:
    """Return the summary with all the pruned items of each column replaced by one, which has their total."""
    return _rename_items(
        spec, summary, lambda items, pruning: items.set(pl.Series(pruning.pruned), POOLED_ITEM)
    )


def _resolve_hashes(spec: Spec, summary: Summary) -> Summary:
    """Return the summary with each hash joined to the item that it stands for, if that item is there too."""

    def rename(items: pl.Series, pruning: Pruning) -> pl.Series:
        is_hashed = is_hash(items)
        if not is_hashed.any():
            return items
        hash_rows, text_rows = np.flatnonzero(is_hashed), np.flatnonzero(~is_hashed)
        found = StringIndex(hash_keys(pruning.keys.gather(text_rows))).find(items.gather(hash_rows))
        return items.clone().scatter(hash_rows[found >= 0], items.gather(text_rows[found[found >= 0]]))

    return _rename_items(spec, summary, rename)


def _count_scored_hashes(spec: Spec, name: str, statistic: Statistic) -> int:
    """Count the items that a feature scores although it knows only their hashes."""
    return sum(
        int(np.count_nonzero(is_hash(items) & ~pruning.pruned))
        for items, pruning in _iter_prunings(spec, name, statistic)
        if pruning is not None
    )


def _iter_prunings(spec: Spec, name: str, statistic: Statistic) -> Iterator[tuple[pl.Series, Pruning | None]]:
    """Yield the items of each column of a feature's statistic, with which of them are pruned.

    The feature's own column comes first, and then those of its parents. The Pruning is None for a column
    whose distribution never prunes.
    """
    for column, (items, totals) in enumerate(statistic.item_totals()):
        yield items, prune_column(spec, name, column, items, totals)


def prune_column(spec: Spec, name: str, column: int, items: pl.Series, totals: Floats) -> Pruning | None:
    """Prune the items of a feature's own column, which is 0, or of a parent's. None if it never prunes."""
    members = [name, *spec.features[name].parent_names()]
    member = spec.features[members[column]] if column < len(members) else None
    return member.prune(items, totals, spec.case_sensitive) if isinstance(member, Prunable) else None


def _rename_items(spec: Spec, summary: Summary, rename: Callable[[pl.Series, Pruning], pl.Series]) -> Summary:
    """Apply `rename` to the items of each prunable column. Items that get the same name are added up."""
    statistics = dict(summary.statistics)
    for name, statistic in summary.statistics.items():
        columns = list(_iter_prunings(spec, name, statistic))
        renamed = [items if pruning is None else rename(items, pruning) for items, pruning in columns]
        if not all(new.equals(old) for new, (old, _) in zip(renamed, columns, strict=True)):
            statistics[name] = statistic.rename_items(renamed, len(summary.labels))
    return replace(summary, statistics=statistics)
