"""Checking a table against a spec, with every mismatch reported at once."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from bayesdsl.engine.fitted import fitted_from
from bayesdsl.engine.invalid import invalid_values_in
from bayesdsl.engine.training import reader_for, summarise, training_checks, training_columns
from bayesdsl.engine.training_warnings import review_training
from bayesdsl.errors import DataError
from bayesdsl.spec.model import Spec
from bayesdsl.tables.sources import Table


def validate_table(spec: Spec, table: Table) -> int:
    """The number of rows, if training on them would succeed."""
    try:
        summary = summarise(spec, table)
    except DataError as error:
        raise DataError(
            "\n".join(dict.fromkeys([*str(error).splitlines(), *_other_faults(spec, table)]))
        ) from None
    review_training(fitted_from(spec, summary), summary.unlabelled)
    return int(summary.rows.sum()) + summary.unlabelled


def _other_faults(spec: Spec, table: Table) -> list[str]:
    """Invalid values in the columns that are there, which an absent column would otherwise hide."""
    wanted = training_columns(spec)
    batches = table.batches(replace(wanted, required=(), optional=wanted.required), "Checking")
    try:
        return invalid_values_in(batches, partial(training_checks, spec, reader_for(spec, table)))
    except DataError:
        return []
