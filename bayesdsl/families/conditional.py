"""A counted feature whose levels depend on the class and on the levels of its parents."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Ints
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.contrasts.levels import level_contrasts
from bayesdsl.errors import DataError, quoted
from bayesdsl.families.base import Context, Feature
from bayesdsl.families.counted import Counted
from bayesdsl.inputs.values import Input, Several
from bayesdsl.reference.conditional import conditional
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.stats.joint import Joint
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.terms.backoff import build_table
from bayesdsl.terms.conditioned import Conditioned
from bayesdsl.terms.sparse import Entries, sparse_counts


class Conditional(Feature):
    """What the engine runs for a feature with `parents`. `members` has that feature, and then them."""

    statistic = Joint

    members: tuple[Counted, ...]

    @classmethod
    def of(cls, feature: Counted, parents: Sequence[Counted]) -> Conditional:
        shared = feature.model_dump(include=set(Feature.model_fields))
        return cls.model_construct(**shared, members=(feature, *parents))

    def column_names(self) -> Sequence[str]:
        return [member.column for member in self.members]

    def inputs(self) -> tuple[Input, ...]:
        return tuple(wanted for member in self.members for wanted in member.inputs())

    def summarise(self, values: Several, rows: Rows) -> Joint:
        columns = [member.itemised(own) for member, own in zip(self.members, values.each, strict=True)]
        return Joint.added(columns, rows.label, rows.groups, rows.weight)

    def estimate(self, statistic: Joint, context: Context) -> Conditioned:
        """For each parent in turn, with m the backoff and P₀ the estimate without parents:

        Pⱼ(x | p₁..pⱼ, c) = (count(x, p₁..pⱼ, c) + m Pⱼ₋₁) / (count(p₁..pⱼ, c) + m)
        """
        cells = Rows(statistic.label, context.classes, statistic.count)
        values = [member.values_of(own) for member, own in zip(self.members, statistic.columns, strict=True)]
        lookups = [
            member.estimate(member.summarise(own, cells), context)
            for member, own in zip(self.members, values, strict=True)
        ]
        shape = [len(lookup.table) for lookup in lookups]
        rows = [lookup.encode(own) for lookup, own in zip(lookups, values, strict=True)]
        entries = Entries(np.ravel(np.ravel_multi_index(rows, shape)), statistic.label, statistic.count)
        scored = [len(lookup.scored_levels) for lookup in lookups]
        table = build_table(lookups[0].table, entries, shape, scored, self.members[0].backoff)
        counts = sparse_counts(len(table), context.classes, entries)
        return Conditioned(lookups, self.column_names(), counts, table)

    def refuse_oversized(self, name: str, statistic: Joint, classes: int) -> None:
        sizes = [member.most_levels(own) for member, own in zip(self.members, statistic.columns, strict=True)]
        if math.prod(size + 2 for size in sizes) * classes > limits.COMBINATIONS:
            levels = " × ".join(f"{size:,}" for size in sizes)
            raise DataError(
                f"the feature {quoted(name)} and its parents have {levels} "
                f"levels, which for all classes is over the limit of {limits.COMBINATIONS:,} "
                "combinations; give it fewer parents, or parents with fewer levels"
            )

    def warnings(self, name: str, statistic: Joint, case_sensitive: bool) -> Iterable[str]:
        return self.members[0].warnings(name, self._without_parents(statistic), case_sensitive)

    def telling_spellings(self, statistic: Joint, class_of_label: Ints) -> Sequence[str]:
        return self.members[0].telling_spellings(self._without_parents(statistic), class_of_label)

    def continuing(self, statistic: Joint) -> Feature:
        return self.members[0].continuing(self._without_parents(statistic))

    def _without_parents(self, statistic: Joint) -> Statistic:
        feature, groups = self.members[0], int(statistic.label.max(initial=0)) + 1
        cells = Rows(statistic.label, groups, statistic.count)
        return feature.summarise(feature.values_of(statistic.columns[0]), cells)

    def contrasts(
        self, statistic: Joint, term: Conditioned, values: Several, survey: Survey
    ) -> Sequence[Contrast]:
        """Those of its own column. Each parent answers for itself."""
        return level_contrasts(term.lookups[0], values.each[0], survey)

    def reference(self, training: Training) -> Formula:
        return conditional(training, [member.model_dump(mode="json") for member in self.members])
