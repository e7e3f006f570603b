"""Finding out, by their fingerprints, that the rows to be measured were used in training or tuning."""

from __future__ import annotations

from collections import Counter

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import DataError
from bayesdsl.spec.model import Spec, tuning_figures
from bayesdsl.tables.batch import Wanted
from bayesdsl.tables.fingerprints import Content, Fingerprints
from bayesdsl.tables.sources import Table


def refuse_overlap(subject: Spec | Fitted, table: Table, test: Table | None) -> None:
    """Refuse to measure a spec or a model on rows that it has learned from."""
    if (reason := explain_learned(subject, table if test is None else test)) is not None:
        raise DataError(reason)
    if isinstance(subject, Spec) and test is None:
        refuse_copies(table)
    elif test is not None:
        training = Fingerprints(content.fingerprint for content in table.contents)
        if (shared := training.find_in(test.contents)) is not None:
            raise DataError(
                f"the test file {shared.name} is also among the training files, so it is not held out; "
                "test on other rows, or leave the test table out to cross-validate"
            )


def explain_learned(subject: Spec | Fitted, table: Table) -> str | None:
    """Say that a spec was tuned, or a model trained, on a file of this table, or else return None."""
    spec = subject.spec if isinstance(subject, Fitted) else subject
    if (tuned := Fingerprints(spec.tuned_on).find_in(table.contents)) is not None:
        figures = tuning_figures(spec)
        return (
            f"the spec was tuned on {tuned.name}, so those rows are not held out; measure it on other rows"
            + (", with --test FILE" if subject is spec else "")
            + (f". On rows that it held out, `tune` found {figures}" if figures else "")
        )
    batches = subject.summary.batches if isinstance(subject, Fitted) else ()
    counted = Fingerprints(batch.fingerprint for batch in batches if batch.rows)
    if (trained := counted.find_in(table.contents)) is not None:
        return (
            f"the model was trained on {trained.name}, so those rows are not held out; measure it on other "
            f"rows, or cross-validate its spec with `bayesdsl evaluate SPEC {trained.name}` "
            "(`bayesdsl show MODEL --spec` prints the spec)"
        )
    return None


def refuse_copies(table: Table) -> None:
    """Refuse to split a table that has the same file twice. Only files of the same size are compared."""
    sizes = [content.path and content.path.stat().st_size for content in table.contents]
    files_of_size, first = Counter(sizes), dict[str | None, Content]()
    for content, size, part in zip(table.contents, sizes, table.parts, strict=True):
        if not size or files_of_size[size] == 1:
            continue
        earlier = first.setdefault(content.fingerprint, content)
        if earlier is not content and any(
            len(batch) for batch, _ in part.batches(Wanted((), everything=True))
        ):
            raise DataError(
                f"{content.name} is a copy of {earlier.name}, so held-out rows would be trained on too; "
                "leave one of them out"
            )
