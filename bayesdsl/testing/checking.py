"""Running laws and expectations under Hypothesis, and saying how each came out."""

from __future__ import annotations

import inspect
import unittest
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

import hypothesis
import polars as pl
from hypothesis import strategies as st

from bayesdsl import limits
from bayesdsl.compiler import compile, spec_for
from bayesdsl.engine.fitted import refuse_unlike
from bayesdsl.engine.sampling import sample_of
from bayesdsl.errors import BayesDSLError, SpecError, counted
from bayesdsl.model import Model, load_model
from bayesdsl.progress import announce, listening
from bayesdsl.spec.expectation import Expectation
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tables.sources import Table, TableLike, open_table
from bayesdsl.testing.case import Case, Suspended, cases, cases_from_rows, quietly
from bayesdsl.testing.laws import LAWS, Law, monotone_features_move_one_way
from bayesdsl.testing.narrowing import with_few_features, with_short_cells, with_short_lists
from bayesdsl.testing.strategies import Overrides
from bayesdsl.verify.expectations import Claim

Example = TypeVar("Example")

EXAMPLES = 20
# A row costs far less to try than a whole table.
_ROWS_PER_EXAMPLE = 8
# Cases drawn for each one that is tried.
_DRAWN = 2
_SAMPLE_ROWS = 2_000
# Hypothesis takes minutes to shrink a row of more features, which is then simplified cell by cell.
_MOST_SHRUNK = 24


@dataclass(frozen=True)
class Outcome:
    """How one law or expectation came out. `detail` has the counterexample, or the reason for a skip."""

    kind: Literal["law", "expectation"]
    name: str
    claim: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def verify(
    law: Law,
    spec: SpecLike | st.SearchStrategy[Spec],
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
    data: TableLike = None,
    model: Model | str | Any = None,
    laws: Sequence[Law] = LAWS,
    laws_only: bool = False,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> list[Outcome]:
    """Try every law and every expectation of a spec. A pass is a search that found nothing, not a proof.

    With `data`, laws also run on samples of it, and expectations on the model fitted to it. With
    `model`, expectations run on that model. With neither they fail, unless `laws_only` is set.
    """
    return list(outcomes(as_spec(spec), data, model, laws, laws_only, examples, seed))


def outcomes(
    spec: Spec, data: TableLike, model: Any, laws: Sequence[Law], laws_only: bool, examples: int, seed: int
) -> Iterator[Outcome]:
    if data is not None and model is not None:
        raise SpecError("give data or a model to check, not both")
    if data is not None:
        spec = spec_for(spec, data)
        table = open_table(data, spec.data)
        model = compile(spec).fit(table)
    elif model is not None:
        model = model if isinstance(model, Model) else load_model(model)
        try:
            refuse_unlike(spec, model.spec)
        except SpecError as error:
            reasons = (problem.message.partition(": ")[2] for problem in error.problems)
            raise SpecError(
                *(f"the model was not trained under this spec: {reason}" for reason in reasons)
            ) from None
    sources = []
    if laws:
        narrow = with_few_features(spec, seed)
        sources.append(_Source(cases(with_short_lists(narrow)), examples, seed))
        if data is not None:
            sources.append(_Source(_real_cases(narrow, table, seed), examples, seed))
    if laws is LAWS and not any(feature.monotone_in() for feature in spec.features.values()):
        laws = [law for law in LAWS if law is not monotone_features_move_one_way]
    for done, law in enumerate(laws):
        announce(f"Checking {law.__name__}", done / len(laws))
        yield _law(law, sources)
    for number, expectation in enumerate(spec.expectations, 1):
        status, detail = "skipped", "only the laws were asked for"
        if not laws_only:
            status, detail = _expectation(expectation, model, examples, seed)
        yield Outcome("expectation", f"expectation {number}", str(expectation), status, detail)  # type: ignore[arg-type]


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
        _search(drawn.append, self.strategy, _DRAWN * self.examples, self.seed)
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
                return _search(attempt, self.strategy, _DRAWN * self.examples, self.seed) or (case, error)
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


def _expectation(expectation: Expectation, model: Model | None, examples: int, seed: int) -> tuple[str, str]:
    if model is None:
        return (
            "failed",
            "not tested: it needs a trained model; pass --data or --model, or --laws-only to skip it",
        )
    plan = model._fitted.plan
    # Each column of a group is searched as a feature is.
    if (
        features := max(len(plan.active), len({wanted.column for wanted in plan.inputs}))
    ) > limits.EXPECTATION_FEATURES:
        return (
            "failed",
            f"not tested: the model has {features:,} features, over the limit of "
            f"{limits.EXPECTATION_FEATURES} for expectations; pass --laws-only to skip it",
        )
    try:
        with quietly(), listening(None):
            claim = Claim(model, expectation)
            shrink = features <= _MOST_SHRUNK
            if failure := _search(
                claim.verify, claim.examples(), examples * _ROWS_PER_EXAMPLE, seed, shrink=shrink
            ):
                rows, error = failure
                if not shrink:
                    claim.verify(claim.simplified(rows))
                raise error
            for rows in claim.broken_among(claim.suspects()):
                claim.verify(claim.simplified(rows))
    except (AssertionError, BayesDSLError) as error:
        return "failed", str(error)
    return "passed", ""


def _search(
    attempt: Callable[[Example], None],
    source: st.SearchStrategy[Example],
    examples: int,
    seed: int,
    *,
    shrink: bool = True,
) -> tuple[Example, Exception] | None:
    """The smallest example for which `attempt` raises, and what it raises."""
    if examples < 1:
        raise SpecError(f"the number of examples must be at least 1, not {examples}")
    failures: list[tuple[Example, Exception]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink]
        if shrink
        else [hypothesis.Phase.generate],
    )
    @hypothesis.given(source)
    def search(example: Example) -> None:
        try:
            attempt(example)
        except hypothesis.errors.UnsatisfiedAssumption:
            raise
        except Exception as error:
            failures.append((example, error))
            raise

    try:
        with quietly(), listening(None):
            search()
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
