"""Running laws and expectations under Hypothesis, and saying how each came out."""

from __future__ import annotations

import inspect
import json
import tempfile
import threading
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import hypothesis
import polars as pl
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from bayesdsl._utils.progress import announce, listening
from bayesdsl.api import Model, compile, load_model
from bayesdsl.errors import SpecError, counted, listed, warn
from bayesdsl.evaluation.sampling import sample_of
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.model.fitted import refuse_unlike
from bayesdsl.model.fitting import with_file_settings
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.testing.case import (
    Case,
    Suspended,
    cases,
    cases_from_rows,
    quietly,
    with_few_features,
    with_short_cells,
    with_short_lists,
)
from bayesdsl.testing.laws import LAWS, Law, monotone_features_move_one_way
from bayesdsl.testing.strategies import Overrides
from bayesdsl.verify.expectations import Ruling, ruling_on, title_of

Drawn = TypeVar("Drawn")

# Hypothesis's state is the whole process's.
_one_at_a_time = threading.RLock()


@contextmanager
def _temporary_home() -> Iterator[None]:
    """Send the caches that Hypothesis writes, even without a database, to a folder that is then removed."""
    with _one_at_a_time, tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            # Hypothesis has no public way to ask for the earlier folder, so it goes back to its default.
            set_hypothesis_home_dir(None)


def search(
    attempt: Callable[[Drawn], None],
    source: st.SearchStrategy[Drawn],
    examples: int,
    seed: int,
) -> tuple[Drawn, Exception] | None:
    """The smallest example for which `attempt` raises, and what it raises."""
    if examples < 1:
        raise SpecError(f"the number of examples must be at least 1, not {examples}")
    failures: list[tuple[Drawn, Exception]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(source)
    def run(example: Drawn) -> None:
        try:
            attempt(example)
        except hypothesis.errors.UnsatisfiedAssumption:
            raise
        except Exception as error:
            failures.append((example, error))
            raise

    try:
        with _temporary_home(), quietly(), listening(None):
            run()
    except hypothesis.errors.Unsatisfiable:
        raise SpecError(
            "no table could be generated for this spec; narrow its columns with overrides"
        ) from None
    except Exception:
        if not failures:
            raise
        # Hypothesis runs the smallest example last.
        return failures[-1]
    return None


EXAMPLES = 20
# Cases drawn for each one that is tried.
_DRAWN = 2
_SAMPLE_ROWS = 2_000


@dataclass(frozen=True)
class Outcome:
    """How one law or expectation came out. `detail` has the counterexample, or the reason for a skip.

    An expectation is `proved` if it was shown for every row of `domain`, which has each column's values.
    One that was neither proved nor broken has the status "unproved", unless a search is enough for it.
    `counterexample` has the whole of the one or two rows that break it.
    """

    kind: Literal["law", "expectation"]
    name: str
    claim: str
    status: Literal["passed", "failed", "unproved", "skipped"]
    detail: str = ""
    proved: bool = False
    domain: Mapping[str, str] = field(default_factory=dict, hash=False)
    counterexample: Sequence[Mapping[str, Any]] = field(default=(), hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the outcome as plain data, in which dates and times are text."""
        return asdict(self) | {"counterexample": json.loads(json.dumps(self.counterexample, default=str))}


def verify(
    law: Law,
    spec: SpecLike | Model | st.SearchStrategy[Spec],
    *,
    overrides: Overrides | None = None,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> None:
    """Try one law on generated tables, for use in a test.

    Raises AssertionError with the smallest counterexample, or SkipTest if the spec suspends the law.
    """
    outcome = _law(law, [_Source(cases(spec, overrides=overrides), examples, seed)])
    if outcome.status == "failed":
        raise AssertionError(f"{outcome.name} is broken (seed {seed}): {outcome.detail}")
    if outcome.status == "skipped":
        raise unittest.SkipTest(outcome.detail)


def check(
    spec: SpecLike,
    *,
    data: TableLike | None = None,
    model: Model | str | Any = None,
    laws: Sequence[Law] = LAWS,
    laws_only: bool = False,
    examples: int = EXAMPLES,
    seed: int = 0,
    expectations_only: bool = False,
    require_proof: bool = False,
) -> list[Outcome]:
    """Try every law of a spec, and prove or break each of its expectations.

    With `data`, laws also run on samples of it, and expectations on the model fitted to it. With
    `model`, expectations run on that model. With neither they fail, unless `laws_only` is set.
    With `require_proof`, so does one that could only be searched, even if it says that this is enough.
    """
    given, table, fitted = as_spec(spec), None, None
    if data is not None and model is not None:
        raise SpecError("give data or a model to check, not both")
    if laws_only and (expectations_only or require_proof):
        raise SpecError("with only the laws, there are no expectations to check or to prove")
    if expectations_only and not given.expectations:
        raise SpecError("the spec has no 'expectations', so there is nothing to check")
    if data is not None:
        given = with_file_settings(given, data)
        table = open_table(data, given.data)
        fitted = compile(given).fit(table)._fitted
    elif model is not None:
        fitted = (model if isinstance(model, Model) else load_model(model))._fitted
        _compare(given, fitted.spec)

    outcomes = [] if expectations_only else list(_laws(given, table, laws, examples, seed))
    for number, expectation in enumerate(given.expectations, 1):
        title, claim = title_of(expectation, number), str(expectation)
        if laws_only:
            outcomes.append(Outcome("expectation", title, claim, "skipped", "only the laws were asked for"))
            continue
        announce(f"Checking {title}", (number - 1) / len(given.expectations))
        ruling = _UNTRAINED if fitted is None else ruling_on(expectation, fitted, table, seed)
        status: Any = "passed"
        if not ruling.holds or (require_proof and not ruling.proved):
            status = "failed"
        elif not ruling.proved and not expectation.search_is_enough:
            status = "unproved"
        outcomes.append(
            Outcome(
                "expectation", title, claim, status, ruling.detail, ruling.proved, ruling.domain, ruling.rows
            )
        )
    return outcomes


_UNTRAINED = Ruling(
    False, False, "not tested: it needs a trained model; pass --data or --model, or --laws-only to skip it"
)


def _compare(spec: Spec, trained: Spec) -> None:
    """Refuse a model that counted other things, and warn of one that scores in another way."""
    try:
        refuse_unlike(spec, trained)
    except SpecError as error:
        reasons = (problem.message.partition(": ")[2] for problem in error.problems)
        raise SpecError(
            *(f"the model was not trained under this spec: {reason}" for reason in reasons)
        ) from None
    ours, theirs = spec.to_dict(defaults=True), trained.to_dict(defaults=True)
    keys = [key for key in ("prior", "costs", "abstain_below") if ours[key] != theirs[key]]
    for name, options in ours["features"].items():
        others = theirs["features"][name]
        keys += [f"{name}.{key}" for key in options if key != "pin" and options[key] != others[key]]
    if keys:
        warn(
            f"the model was trained from another spec, which differs in {listed(keys, 12)}; "
            "the expectations are checked on the model as it is, so fit it again to check this spec"
        )


def _laws(
    spec: Spec, table: Table | None, laws: Sequence[Law], examples: int, seed: int
) -> Iterator[Outcome]:
    sources = []
    if laws:
        narrow = with_few_features(spec, seed)
        sources.append(_Source(cases(with_short_lists(narrow)), examples, seed))
        if table is not None:
            sources.append(_Source(_real_cases(narrow, table, seed), examples, seed))
    if laws is LAWS and not any(feature.monotone_in() for feature in spec.features.values()):
        laws = [law for law in LAWS if law is not monotone_features_move_one_way]
    for done, law in enumerate(laws):
        announce(f"Checking {law.__name__}", done / len(laws))
        yield _law(law, sources)


def _real_cases(spec: Spec, table: Table, seed: int) -> st.SearchStrategy[Case]:
    """Cases from a sample of the table, typed as the reference needs them."""
    sample = sample_of(spec, table, _SAMPLE_ROWS, seed)
    plain: dict[str, Any] = spec.to_dict(defaults=True) | {"data": {}, "derived": {}, "expectations": []}
    # Each feature gets a column of its own, because two may read one column in different ways.
    target = f"{spec.target} " if spec.target in spec.features else spec.target
    columns = [sample.classes.series()[sample.truth].alias(target)]
    for name, values in sample.values.items():
        feature = spec.features[name].plain()
        # Parents are features themselves, and bring their own columns.
        if (
            len(own := values.columns()[: len(feature.column_names())]) == 1
            and feature.column_names()[0] == feature.column
        ):
            feature = feature.model_copy(update={"column": name})
        plain["features"][name] = feature.model_dump(mode="json")
        taken = {column.name for column in columns}
        columns += [c.alias(n) for c, n in zip(own, feature.column_names(), strict=True) if n not in taken]
    if sample.weight is not None:
        plain["sample_weight"] = "weight of " + max((column.name for column in columns), key=len)
        columns.append(pl.Series(plain["sample_weight"], sample.weight))
    with quietly():
        typed = with_short_lists(as_spec(plain | {"target": target}))
    return cases_from_rows(typed, with_short_cells(typed, pl.DataFrame(columns)))


@dataclass(frozen=True)
class _Source:
    """Cases are drawn once and shared by all laws, so that each is fitted and solved exactly only once."""

    strategy: st.SearchStrategy[Case]
    examples: int
    seed: int

    @cached_property
    def drawn(self) -> list[Case]:
        drawn: list[Case] = []
        search(drawn.append, self.strategy, _DRAWN * self.examples, self.seed)
        # Hypothesis favours tables of one row, on which most laws say little; one of those is enough.
        return [drawn[0], *sorted(drawn[1:], key=lambda case: len(case.train) < 3)][: self.examples]

    def failure(self, attempt: Callable[[Case], None]) -> tuple[Case, Exception] | None:
        """The smallest case that fails.

        The same seed leads Hypothesis to the same one, which it then shrinks.
        """
        for case in self.drawn:
            try:
                with quietly(), listening(None):
                    attempt(case)
            except hypothesis.errors.UnsatisfiedAssumption:
                continue
            except Exception as error:
                return search(attempt, self.strategy, _DRAWN * self.examples, self.seed) or (case, error)
        return None


def _law(law: Law, sources: Sequence[_Source]) -> Outcome:
    claim = (inspect.getdoc(law) or "").partition("\n")[0].rstrip(".").replace("`", "")
    reasons: list[str] = []
    tried = 0

    def attempt(case: Case) -> None:
        nonlocal tried
        try:
            law(case)
            tried += 1
        except Suspended as reason:
            reasons.append(str(reason))

    for source in sources:
        if failure := source.failure(attempt):
            case, error = failure
            fault = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            return Outcome("law", law.__name__, claim, "failed", f"{fault}\n{case!r}".rstrip())
    if not tried:
        return Outcome(
            "law", law.__name__, claim, "skipped", reasons[0] if reasons else "no table met its assumptions"
        )
    return Outcome("law", law.__name__, claim, "passed", counted(tried, "table"))
