"""Estimating a Plan from a Spec and a Summary. Only here are smoothing, pruning, priors and costs applied.

Saving replaces each with a one-way hash. When later rows spell such an item, its counts join theirs,
so a model that was stored can still grow and merge exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Lexicon
from bayesdsl.columns.cell_formats import ASSUMED_POINT, find_formats
from bayesdsl.distributions.feature_protocols import Prunable, Pruning, Resumable, Validated
from bayesdsl.distributions.statistics.base import Statistic
from bayesdsl.distributions.statistics.counts import POOLED, hash_keys, is_hash
from bayesdsl.errors import DataError, ModelFileError, SpecError, counted, did_you_mean, listed, quoted
from bayesdsl.io.fingerprints import Fingerprints
from bayesdsl.model.labels import Classes, classes_of, refuse_unlisted
from bayesdsl.model.plan import Factor, Label, Plan
from bayesdsl.model.summary import Summary, merged
from bayesdsl.spec.definition import Spec, derivations_read, linked, problem_at
from bayesdsl.version import FORMAT_VERSION


def hash_pruned(spec: Spec, summary: Summary) -> Summary:
    """Replace every pruned item with the hash of its key."""

    def rename(items: pl.Series, pruning: Pruning) -> pl.Series:
        hidden = np.flatnonzero(pruning.pruned & ~is_hash(items) & (items != POOLED).to_numpy())
        return items.clone().scatter(hidden, hash_keys(pruning.keys.gather(hidden)))

    return _rename_items(spec, summary, rename)


def pool_pruned(spec: Spec, summary: Summary) -> Summary:
    """Replace all the pruned items of a column with one, which keeps only their total count."""
    return _rename_items(spec, summary, lambda items, pruning: items.set(pl.Series(pruning.pruned), POOLED))


def spell_hashes(spec: Spec, summary: Summary) -> Summary:
    """Join each hash with the item that it stands for, wherever the summary also has that item spelled."""

    def rename(items: pl.Series, pruning: Pruning) -> pl.Series:
        hashed = is_hash(items)
        if not hashed.any():
            return items
        hashes, spelled = np.flatnonzero(hashed), np.flatnonzero(~hashed)
        found = Lexicon(hash_keys(pruning.keys.gather(spelled))).find(items.gather(hashes))
        return items.clone().scatter(hashes[found >= 0], items.gather(spelled[found[found >= 0]]))

    return _rename_items(spec, summary, rename)


def count_unspelled(spec: Spec, name: str, statistic: Statistic) -> int:
    """Count the items that a feature scores although it knows only their hashes."""
    return sum(
        int(np.count_nonzero(is_hash(items) & ~pruning.pruned))
        for items, pruning in _prunings(spec, name, statistic)
        if pruning is not None
    )


def _prunings(spec: Spec, name: str, statistic: Statistic) -> Iterator[tuple[pl.Series, Pruning | None]]:
    """Give the items of each column of a feature's statistic: its own, and then those of its parents."""
    feature = spec.features[name]
    members = [feature, *(spec.features[parent] for parent in feature.parent_names())]
    for member, (items, totals) in zip(members, statistic.item_totals(), strict=False):
        yield (
            items,
            member.prune(items, totals, spec.case_sensitive) if isinstance(member, Prunable) else None,
        )


def _rename_items(spec: Spec, summary: Summary, rename: Callable[[pl.Series, Pruning], pl.Series]) -> Summary:
    statistics = dict(summary.statistics)
    for name, statistic in summary.statistics.items():
        columns = list(_prunings(spec, name, statistic))
        renamed = [items if pruning is None else rename(items, pruning) for items, pruning in columns]
        if not all(new.equals(old) for new, (old, _) in zip(renamed, columns, strict=True)):
            statistics[name] = statistic.with_items(renamed, len(summary.labels))
    return replace(summary, statistics=statistics)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A trained model's state. A compact one has lost what pruning dropped."""

    spec: Spec
    summary: Summary
    classes: Classes
    compact: bool = False
    # The format in which the model was first stored. Adding rows brings a model up to date.
    format_version: int = FORMAT_VERSION

    @cached_property
    def by_class(self) -> Summary:
        """The Summary with one label for each class."""
        codes = self.classes.find(self.spec, self.summary.labels)
        return self.summary.relabelled(codes, [str(label) for label in self.classes.labels])

    @cached_property
    def class_weight(self) -> Floats:
        codes = self.classes.find(self.spec, self.summary.labels)
        return np.bincount(codes, self.summary.weight, len(self.classes)).astype(np.float64)

    @cached_property
    def prior(self) -> Floats:
        declared, weight = self.spec.prior, self.class_weight
        if isinstance(declared, dict):
            found = self.classes.find(self.spec, list(declared))
            self._refuse_omissions(found.tolist(), list(declared))
            shares = np.bincount(
                found[found >= 0], np.array(list(declared.values()))[found >= 0], len(weight)
            )
            weight = np.where(weight > 0, shares, 0.0)
            if not weight.any():
                raise DataError(
                    str(problem_at(self.spec, ["prior"], "every class in the data has a prior of 0"))
                )
        elif declared == "uniform":
            weight = np.sign(weight)
        return weight / float(weight.sum())

    @cached_property
    def costs(self) -> Floats | None:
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
        context = replace(self.classes.context(self.spec), format_version=self.format_version)
        statistics = self.by_class.statistics
        factors = tuple(
            Factor(
                name,
                feature.distribution,
                inputs,
                feature.weight / self.spec.temperature,
                feature.estimate(statistics[name], context),
                self._offsets(feature.offsets),
            )
            for name, (feature, inputs) in linked(self.spec).items()
        )
        return Plan(
            self.classes.labels,
            self.prior,
            factors,
            self.costs,
            self.spec.abstain_below,
            float(self.class_weight.sum()),
        )

    def _offsets(self, declared: Mapping[str, float] | None) -> Floats | None:
        if not declared:
            return None
        found = self.classes.find(self.spec, list(declared))
        offsets = np.zeros(len(self.classes))
        offsets[found[found >= 0]] = np.array(list(declared.values()))[found >= 0]
        return offsets

    def factor(self, name: str) -> Factor:
        for factor in self.plan.factors:
            if factor.name == name:
                return factor
        names = list(self.spec.features)
        hint = did_you_mean(str(name), names) or f"its features are {listed(names)}"
        raise SpecError(f"the model has no feature {quoted(name)}; {hint}")

    def class_named(self, label: Label) -> int:
        """The number of the class that a user names."""
        if (found := int(self.classes.find(self.spec, [str(label)])[0])) < 0:
            names = [str(own) for own in self.classes.labels]
            hint = did_you_mean(str(label), names) or f"its classes are {listed(names)}"
            raise SpecError(f"the model has no class {quoted(label)}; {hint}")
        return found

    def compacted(self) -> Fitted:
        links = linked(self.spec)
        statistics = {
            name: feature.compacted(own) if isinstance(feature := links[name].feature, Prunable) else own
            for name, own in self.summary.statistics.items()
        }
        summary = pool_pruned(self.spec, replace(self.summary, statistics=statistics))
        return replace(self, summary=summary, compact=True)

    def _refuse_omissions(self, found: Sequence[int], declared: Sequence[str]) -> None:
        given = set(found)
        omitted = [self.classes.labels[at] for at in np.flatnonzero(self.class_weight) if at not in given]
        if omitted:
            spare = [label for label, at in zip(declared, found, strict=True) if at < 0]
            hint = did_you_mean(spare[0], map(str, omitted)) if spare else ""
            message = f"the data has the class {listed(omitted)}, which 'prior' leaves out"
            raise DataError(
                str(problem_at(self.spec, ["prior"], message, hint or "give every class a prior"))
            )


def fitted_from(
    spec: Spec, summary: Summary, earlier: Sequence[Label] = (), *, compact: bool = False
) -> Fitted:
    """Settle the classes, and refuse now whatever would stop the Plan from being built later."""
    if not summary.labels:
        reason = "the table has no rows" if spec.sample_weight is None else "no row has a weight above 0"
        if summary.unlabelled:
            reason = (
                f"{quoted(spec.target)} is missing in {counted(summary.unlabelled, 'row')}, "
                "and there are no others"
            )
        raise DataError(f"there is nothing to learn from: {reason}")
    fitted = Fitted(spec, summary, classes_of(spec, summary, earlier), compact)
    _ = fitted.prior
    if spec.costs is not None and len(fitted.classes) > limits.COSTED_CLASSES:
        message = (
            f"{len(fitted.classes):,} classes are over the limit of {limits.COSTED_CLASSES:,} for 'costs'"
        )
        raise DataError(str(problem_at(spec, ["costs"], message, "remove 'costs', or group the classes")))
    refuse_oversized(spec, summary, len(fitted.classes))
    return fitted


def refuse_oversized(spec: Spec, summary: Summary, classes: int = 1) -> None:
    links = linked(spec)
    for name, statistic in summary.statistics.items():
        if isinstance(feature := links[name].feature, Validated):
            feature.refuse_oversized(name, statistic, classes)


def refuse_compact(fitted: Fitted, action: str) -> None:
    if fitted.compact:
        raise ModelFileError(
            f"a compact model cannot {action}: it has lost counts; use one saved without 'compact'"
        )


def refuse_recounting(summaries: Sequence[Summary]) -> None:
    """Refuse to add up summaries of which two have counted the same file."""
    earlier = Fingerprints()
    for summary in summaries:
        for batch in summary.batches:
            if batch.rows and batch.fingerprint in earlier:
                names = (b.name for s in summaries for b in s.batches if b.fingerprint == batch.fingerprint)
                alias = "" if (first := next(names)) == batch.name else f", as {first}"
                raise DataError(
                    f"the rows of {batch.name} were already counted{alias}; "
                    "to count them twice, pass --again (again=True in Python)"
                )
        for batch in summary.batches:
            earlier.add(batch.fingerprint)


def refuse_mixed_marks(summaries: Sequence[Summary]) -> None:
    """Refuse to add up summaries of which one took 1.200 for 1.2 while another has decimal commas."""
    for doubtful, other in permutations({summary.formats for summary in summaries}, 2):
        for column, format_field, way in sorted(doubtful):
            if way == ASSUMED_POINT and "," in find_formats(other, column, format_field):
                raise DataError(
                    f"values of {quoted(column)} such as 1.200 were taken to have a decimal point in some "
                    "files, but other files have decimal commas; count those with such values again, with "
                    "--decimal , or --decimal . (data.decimal in a spec)"
                )


def refuse_unspelled(fitted: Fitted) -> None:
    """Refuse to export a model that scores an item which it knows only by its hash."""
    for factor in fitted.plan.active:
        if number := count_unspelled(fitted.spec, factor.name, fitted.summary.statistics[factor.name]):
            raise SpecError(
                f"cannot export {factor}: it scores {counted(number, 'word or level', 'words or levels')} "
                "that the stored models had pruned, and knows only a hash of each; "
                "fit it again on all the rows, or update it with rows that spell them"
            )


def continuing(fitted: Fitted, spec: Spec) -> Spec:
    """The spec under which to count more rows for this model."""
    statistics = fitted.summary.statistics
    features = {
        name: feature.continuing(statistics[name]) if isinstance(feature, Resumable) else feature
        for name, (feature, _) in linked(spec).items()
    }
    return spec.model_copy(update={"features": features})


def updated(fitted: Fitted, spec: Spec, more: Summary) -> Fitted:
    """Add rows. The classes keep their spelling and, where the new labels allow, their type."""
    refuse_mixed_marks([fitted.summary, more])
    refuse_unlisted(spec, fitted.classes)
    total = replace(merged([fitted.summary, more]), text_labels=fitted.classes.kind == "text")
    return fitted_from(spec, spell_hashes(spec, total), fitted.classes.labels)


def combined(models: Sequence[Fitted]) -> Fitted:
    """One model of all their rows, under the first one's spec."""
    for model in models:
        refuse_compact(model, "be merged")
        refuse_unlike(models[0].spec, model.spec)
    spec = models[0].spec
    refuse_mixed_marks([model.summary for model in models])
    return fitted_from(spec, spell_hashes(spec, merged([model.summary for model in models])))


def refuse_unlike(first: Spec, second: Spec) -> None:
    """Summaries add up only if the specs count the same things in the same way."""
    pairs: dict[str, tuple[object, object]] = {
        repr(key): (getattr(first, key), getattr(second, key))
        for key in ("target", "target_type", "aliases", "sample_weight", "case_sensitive")
    }
    # An update may bring the list, which is how a user says that a doubtful class is real.
    if first.classes:
        pairs["'classes'"] = (sorted(first.classes), sorted(second.classes or ()))
    pairs["'data.missing'"] = (sorted(first.data.missing), sorted(second.data.missing))
    pairs["'derived'"] = (derivations_read(first), derivations_read(second))
    differences = [
        f"the feature {quoted(name)} is in only one"
        for name in sorted({*first.features} ^ {*second.features})
    ]
    for name, feature in first.features.items():
        other = second.features.get(name, feature)
        options: tuple[str, ...] = ("distribution",)
        if other.distribution == feature.distribution:
            pairs[f"'parents' of {quoted(name)}"] = (feature.parent_names(), other.parent_names())
            options = ("column", "missing", "missing_values", *feature.counting)
        pairs |= {
            f"{key!r} of {quoted(name)}": (getattr(feature, key), getattr(other, key)) for key in options
        }
    differences += [
        f"{what} is {quoted(one)} in one and {quoted(two)} in the other"
        for what, (one, two) in pairs.items()
        if one != two
    ]
    if differences:
        raise SpecError(*(f"cannot merge models that count differently: {text}" for text in differences))
