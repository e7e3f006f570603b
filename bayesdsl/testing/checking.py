"""Running laws and expectations, and reporting how each came out.

`check` and `verify` draw cases with Hypothesis, try each law on them, and shrink a case that fails. The laws
use exact arithmetic, which is slow, so `check` first cuts a large spec down. Expectations are proved or
broken by `bayesdsl.verify`.
"""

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
from random import Random
from typing import Any, Literal, TypeVar

import hypothesis
import polars as pl
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from bayesdsl import limits
from bayesdsl._utils.progress import listen_to_progress, report_progress
from bayesdsl.api import Model, compile, load_model
from bayesdsl.errors import SpecError, counted, listed, warn
from bayesdsl.evaluation.sampling import sample_table
from bayesdsl.inspection.diagnosis import warn_of_stand_ins
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.model.fitted import refuse_incompatible_specs
from bayesdsl.model.fitting import add_file_settings
from bayesdsl.spec.definition import Spec, collect_inputs, select_with_ancestors
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.testing.case import Case, LawSkipped, cases, cases_from_rows, ignore_data_warnings
from bayesdsl.testing.laws import LAWS, Law, monotone_features_move_one_way
from bayesdsl.testing.related_laws import future_rows_change_nothing, nested_rows_match_keyed_tables
from bayesdsl.testing.strategies import Overrides, get_declared_labels
from bayesdsl.verify.counterexamples import expand_counted_lists
from bayesdsl.verify.expectations import ExpectationResult, name_expectation, verify_expectation

Drawn = TypeVar("Drawn")

_DEFAULT_EXAMPLES = 20
# More cases are drawn than are tried, so that the tiniest tables can be passed over.
_DRAWS_PER_EXAMPLE = 2
# Cases of real rows come from a sample of this size.
_SAMPLE_ROWS = 2_000
_NO_MODEL_RULING = ExpectationResult(
    False, False, "not tested: it needs a trained model; pass --data or --model, or --laws-only to skip it"
)
# Hypothesis keeps its state for the whole process, so only one search may run at a time.
_HYPOTHESIS_LOCK = threading.RLock()


@dataclass(frozen=True)
class Outcome:
    """How one law or expectation came out.

    Attributes:
        kind: "law" or "expectation".
        name: The name of the law's function, or the title of the expectation.
        claim: What was tested, in words. For a law it is the first line of the docstring.
        status: "passed", "failed", "unproved" or "skipped". An expectation that was neither proved nor broken
            is "unproved", unless it has `search_is_enough`.
        detail: The counterexample of a failure, the reason for a skip, or what a pass rests on.
        proved: Whether an expectation was shown to hold for every row of `domain`.
        domain: The values of each column that an expectation covers, in words.
        counterexample: The one or two whole rows that break an expectation.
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
        """Return the outcome as plain data that can be written as JSON.

        Returns:
            A dict with a key for each attribute. Dates and times in the counterexample are text.

        Example:
            >>> import bayesdsl
            >>> bayesdsl.Outcome("law", "my_law", "Nothing changes", "passed").to_dict()
            {'kind': 'law', 'name': 'my_law', 'claim': 'Nothing changes', 'status': 'passed', ...}
        """
        return asdict(self) | {"counterexample": json.loads(json.dumps(self.counterexample, default=str))}


def check(
    spec: SpecLike,
    *,
    data: TableLike | None = None,
    model: Model | str | Any = None,
    laws: Sequence[Law] = LAWS,
    laws_only: bool = False,
    examples: int = _DEFAULT_EXAMPLES,
    seed: int = 0,
    expectations_only: bool = False,
    require_proof: bool = False,
) -> list[Outcome]:
    """Try the laws under a spec, and prove or break each of its expectations.

    Expectations need `data` or `model`. With neither they fail, unless `laws_only` is set.

    Args:
        spec: The spec to check.
        data: A table to train on. The expectations are checked on the model fitted to it, and the laws are
            tried on samples of it as well as on generated tables.
        model: A trained model, or the path of a stored one, on which to check the expectations.
        laws: The laws to try. Of the default ones, those of monotone features and of related tables
            are left out if the spec has none.
        laws_only: Report the expectations as skipped.
        examples: How many generated tables to try for each law, and how many samples of `data`.
        seed: The seed of every search. The same seed gives the same run.
        expectations_only: Try no laws.
        require_proof: Fail an expectation that is not proved, even if it has `search_is_enough`.

    Returns:
        An `Outcome` for each law, and then one for each expectation. A failure is reported, not raised.

    Raises:
        SpecError: If the spec is invalid, the arguments conflict, or the model counted other things than
            the spec asks for.
        DataError: If the spec cannot be fitted to `data`.

    Example:
        >>> import bayesdsl
        >>> claim = {"given": {"plan": "free"}, "class": "left", "at_least": 0.5}
        >>> spec = {"target": "y", "features": {"plan": "categorical"}, "expectations": [claim]}
        >>> data = {"plan": ["free", "free", "paid", "paid"], "y": ["left", "left", "stayed", "stayed"]}
        >>> [outcome] = bayesdsl.check(spec, data=data, expectations_only=True)
        >>> outcome.status, outcome.proved
        ('passed', True)
    """
    parsed, table, fitted = as_spec(spec), None, None
    if data is not None and model is not None:
        raise SpecError("give data or a model to check, not both")
    if laws_only and (expectations_only or require_proof):
        raise SpecError("with only the laws, there are no expectations to check or to prove")
    if expectations_only and not parsed.expectations:
        raise SpecError("the spec has no 'expectations', so there is nothing to check")
    if data is not None:
        parsed = add_file_settings(parsed, data)
        table = open_table(data, parsed.data)
        fitted = compile(parsed).fit(table)._fitted
    elif model is not None:
        fitted = (model if isinstance(model, Model) else load_model(model))._fitted
        _compare_specs(parsed, fitted.spec)

    outcomes = [] if expectations_only else list(_run_laws(parsed, table, laws, examples, seed))
    for number, expectation in enumerate(parsed.expectations, 1):
        title, claim = name_expectation(expectation, number), str(expectation)
        if laws_only:
            outcomes.append(Outcome("expectation", title, claim, "skipped", "only the laws were asked for"))
            continue
        report_progress(f"Checking {title}", (number - 1) / len(parsed.expectations))
        ruling = _NO_MODEL_RULING if fitted is None else verify_expectation(expectation, fitted, table, seed)
        status: Any = "passed"
        if not ruling.holds or (require_proof and not ruling.proved):
            status = "failed"
        elif not ruling.proved and not expectation.search_is_enough:
            status = "unproved"
        if ruling.proved and expectation.ignores is not None and fitted is not None and table is not None:
            warn_of_stand_ins(fitted, table, expectation.ignores, seed)
        outcomes.append(
            Outcome(
                "expectation", title, claim, status, ruling.detail, ruling.proved, ruling.domain, ruling.rows
            )
        )
    return outcomes


def verify(
    law: Law,
    spec: SpecLike | Model | st.SearchStrategy[Spec],
    *,
    overrides: Overrides | None = None,
    examples: int = _DEFAULT_EXAMPLES,
    seed: int = 0,
) -> None:
    """Try one law on generated tables, for use in a test.

    Args:
        law: A function that takes a `Case` and asserts something, such as one of `LAWS`.
        spec: A spec, a strategy such as `specs()`, or a trained model whose values the tables should have.
        overrides: A strategy for the cells of some columns, by the name of the column or of its feature.
        examples: How many tables to try.
        seed: The seed of the search. The same seed gives the same tables.

    Raises:
        AssertionError: If the law is broken. The message shows the smallest counterexample found.
        unittest.SkipTest: If the law applied to none of the tables.
        SpecError: If the spec or an override is invalid, or no table can be generated.

    Example:
        >>> import bayesdsl
        >>> def has_no_classes(case):
        ...     assert not case.model.classes, "the model has a class"
        >>> spec = {"target": "y", "features": {"x": "gaussian"}}
        >>> bayesdsl.testing.verify(bayesdsl.testing.posteriors_are_normalised, spec, examples=2)
        >>> bayesdsl.testing.verify(has_no_classes, spec, examples=2)
        Traceback (most recent call last):
        AssertionError: has_no_classes is broken (seed 0): the model has a class...
    """
    outcome = _run_law(law, [_CasePool(cases(spec, overrides=overrides), examples, seed)])
    if outcome.status == "failed":
        raise AssertionError(f"{outcome.name} is broken (seed {seed}): {outcome.detail}")
    if outcome.status == "skipped":
        raise unittest.SkipTest(outcome.detail)


def _compare_specs(spec: Spec, trained: Spec) -> None:
    """Refuse a model whose spec counted other things, and warn of one that only scores in another way."""
    try:
        refuse_incompatible_specs(spec, trained)
    except SpecError as error:
        reasons = (problem.message.partition(": ")[2] for problem in error.problems)
        raise SpecError(
            *(f"the model was not trained under this spec: {reason}" for reason in reasons)
        ) from None
    spec_dict, trained_dict = spec.to_dict(defaults=True), trained.to_dict(defaults=True)
    differing = [key for key in ("prior", "costs", "abstain_below") if spec_dict[key] != trained_dict[key]]
    for name, options in spec_dict["features"].items():
        trained_options = trained_dict["features"][name]
        differing += [
            f"{name}.{key}" for key in options if key != "pin" and options[key] != trained_options[key]
        ]
    if differing:
        warn(
            f"the model was trained from another spec, which differs in {listed(differing, 12)}; "
            "the expectations are checked on the model as it is, so fit it again to check this spec"
        )


# Running laws under Hypothesis


def _run_laws(
    spec: Spec, table: Table | None, laws: Sequence[Law], examples: int, seed: int
) -> Iterator[Outcome]:
    """Try each law on generated tables and, if there is a `table`, on samples of its rows."""
    pools = []
    if laws:
        small_spec = _limit_features(spec, seed)
        pools.append(_CasePool(cases(_limit_lists(small_spec)), examples, seed))
        if table is not None:
            pools.append(_CasePool(_cases_from_table(small_spec, table, seed), examples, seed))
    if laws is LAWS:
        applies: dict[Law, bool] = {
            monotone_features_move_one_way: any(each.monotone_option() for each in spec.features.values()),
            future_rows_change_nothing: any(related.time for related in spec.related.values()),
            nested_rows_match_keyed_tables: bool(spec.related),
        }
        laws = [law for law in LAWS if applies.get(law, True)]
    for index, law in enumerate(laws):
        report_progress(f"Checking {law.__name__}", index / len(laws))
        yield _run_law(law, pools)


def _run_law(law: Law, pools: Sequence[_CasePool]) -> Outcome:
    """Try one law on the cases of each pool, and stop at the first that breaks it."""
    claim = (inspect.getdoc(law) or "").partition("\n")[0].rstrip(".").replace("`", "")
    skip_reasons: list[str] = []
    passed = 0

    def attempt(case: Case) -> None:
        nonlocal passed
        try:
            law(case)
            passed += 1
        except LawSkipped as reason:
            skip_reasons.append(str(reason))

    for pool in pools:
        if failure := pool.find_failure(attempt):
            case, error = failure
            message = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            return Outcome("law", law.__name__, claim, "failed", f"{message}\n{case!r}".rstrip())
    if not passed:
        detail = skip_reasons[0] if skip_reasons else "no table met its assumptions"
        return Outcome("law", law.__name__, claim, "skipped", detail)
    return Outcome("law", law.__name__, claim, "passed", counted(passed, "table"))


@dataclass(frozen=True)
class _CasePool:
    """Cases that are drawn once and shared by all laws, so that each is fitted and scored only once."""

    strategy: st.SearchStrategy[Case]
    examples: int
    seed: int

    @cached_property
    def drawn(self) -> list[Case]:
        """At most `examples` cases: the simplest one, and then by preference those of three rows or more."""
        drawn: list[Case] = []
        search_for_failure(drawn.append, self.strategy, _DRAWS_PER_EXAMPLE * self.examples, self.seed)
        # Hypothesis favours tables of one row, on which most laws say little; one of those is enough.
        return [drawn[0], *sorted(drawn[1:], key=lambda case: len(case.train) < 3)][: self.examples]

    def find_failure(self, attempt: Callable[[Case], None]) -> tuple[Case, Exception] | None:
        """Return the smallest case for which `attempt` raises, with its error, or None if all cases pass."""
        for case in self.drawn:
            try:
                with ignore_data_warnings(), listen_to_progress(None):
                    attempt(case)
            except hypothesis.errors.UnsatisfiedAssumption:
                continue
            except Exception as error:
                # The same seed leads Hypothesis to the same case, which it then shrinks.
                draws = _DRAWS_PER_EXAMPLE * self.examples
                return search_for_failure(attempt, self.strategy, draws, self.seed) or (case, error)
        return None


def search_for_failure(
    attempt: Callable[[Drawn], None],
    strategy: st.SearchStrategy[Drawn],
    examples: int,
    seed: int,
) -> tuple[Drawn, Exception] | None:
    """Call `attempt` on up to `examples` draws from a strategy, and shrink the first for which it raises.

    Return the smallest failing example with its error, or None if none fails.
    """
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
    @hypothesis.given(strategy)
    def run(example: Drawn) -> None:
        try:
            attempt(example)
        except hypothesis.errors.UnsatisfiedAssumption:
            raise
        except Exception as error:
            failures.append((example, error))
            raise

    try:
        with _use_temporary_home(), ignore_data_warnings(), listen_to_progress(None):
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


@contextmanager
def _use_temporary_home() -> Iterator[None]:
    """Send the caches that Hypothesis writes, even without a database, to a folder that is then removed."""
    with _HYPOTHESIS_LOCK, tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            # Hypothesis has no public way to ask for the earlier folder, so it goes back to its default.
            set_hypothesis_home_dir(None)


# Making a real spec and table small and plain enough for the exact reference


def _cases_from_table(spec: Spec, table: Table, seed: int) -> st.SearchStrategy[Case]:
    """Draw cases from a sample of a real table.

    The engine parses the cells and computes the joined and derived columns first, since the reference reads
    only plain values. The spec is rewritten to read those results.
    """
    sample = sample_table(spec, table, _SAMPLE_ROWS, seed)
    spec_dict: dict[str, Any] = spec.to_dict(defaults=True) | {"data": {}, "derived": {}, "expectations": []}
    for key in ("columns", "related", "as_of"):
        del spec_dict[key]
    # Each feature gets a column under its own name, because two may read one column in different ways.
    target = f"{spec.target} " if spec.target in spec.features else spec.target
    columns = [sample.classes.to_series()[sample.truth].alias(target)]
    for name, values in sample.values.items():
        feature = spec.features[name].for_parsed_columns()
        # The columns after these are those of parents, which are features themselves and bring their own.
        feature_columns = values.columns()[: len(feature.column_names())]
        if len(feature_columns) == 1 and feature.column_names()[0] == feature.column:
            feature = feature.model_copy(update={"column": name})
        spec_dict["features"][name] = feature.model_dump(mode="json")
        taken = {column.name for column in columns}
        columns += [
            column.alias(column_name)
            for column, column_name in zip(feature_columns, feature.column_names(), strict=True)
            if column_name not in taken
        ]
    if sample.weight is not None:
        # A name that is longer than every other cannot clash with one.
        spec_dict["sample_weight"] = "weight of " + max((column.name for column in columns), key=len)
        columns.append(pl.Series(spec_dict["sample_weight"], sample.weight))
    with ignore_data_warnings():
        sample_spec = _limit_lists(as_spec(spec_dict | {"target": target}))
    return cases_from_rows(sample_spec, _truncate_cells(sample_spec, pl.DataFrame(columns)))


def _limit_features(spec: Spec, seed: int) -> Spec:
    """Return the spec or, if it has too many features, one with a random few of them and their parents."""
    if len(spec.features) <= limits.LAW_FEATURES:
        return spec
    warn(
        f"the laws are tried on {limits.LAW_FEATURES} of the {len(spec.features):,} features; "
        "another seed chooses others"
    )
    chosen = Random(seed).sample(list(spec.features), limits.LAW_FEATURES)
    features = select_with_ancestors(spec, chosen)
    return spec.model_copy(update={"features": features, "expectations": ()})


def _limit_lists(spec: Spec) -> Spec:
    """Return the spec with its long lists of classes, columns or values cut short or left out."""
    spec_dict: dict[str, Any] = spec.to_dict()
    dropped = []
    if max(len(get_declared_labels(spec)), len(spec.costs or ())) > limits.LAW_CLASSES:
        dropped += [key for key in ("classes", "prior", "costs", "aliases") if spec_dict.pop(key, None)]
    for name, feature in spec.features.items():
        options = feature.model_dump(mode="json")
        if len(feature.column_names()) > limits.LAW_FEATURES:
            kept_columns = options["columns"][: limits.LAW_FEATURES]
            options["columns"] = spec_dict["features"][name]["columns"] = kept_columns
            dropped.append(f"most of {name}.columns")
        long_keys = [
            key for key, value in options.items() if isinstance(value, list) and len(value) > limits.LAW_LIST
        ]
        if long_keys:
            if "edges" in long_keys:
                # A feature with parents, or one that is a parent, must keep some edges.
                options["edges"] = options["edges"][: limits.LAW_LIST]
                long_keys = [*set(long_keys) - {"edges"}]
                dropped.append(f"{name}.edges")
            spec_dict["features"][name] = {key: options[key] for key in options if key not in long_keys}
            dropped += [f"{name}.{key}" for key in long_keys]
    if not dropped:
        return spec
    warn(f"the laws are tried without {listed(dropped)}, as the spec lists too many classes or values")
    return as_spec(spec_dict | {"expectations": []})


def _truncate_cells(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """Cut texts, lists and arrays short, except in columns that must match values which the spec declares."""
    undeclared = {
        column_input.column for column_input in collect_inputs(spec) if not column_input.accepts.declared
    }
    if not get_declared_labels(spec):
        undeclared.add(spec.target)
    arrays = {source.column for source in collect_inputs(spec) if source.accepts.kind == "arrays"}
    return pl.DataFrame(
        [
            _truncate_column(column, limits.LAW_ARRAY if column.name in arrays else limits.LAW_LIST)
            if column.name in undeclared
            else column
            for column in rows
        ]
    )


def _truncate_column(column: pl.Series, elements: int) -> pl.Series:
    # The name is removed for the time being, as Polars could take it for a pattern.
    column = expand_counted_lists(column, limits.LAW_LIST)
    if column.dtype == pl.List:
        return column.alias("").list.head(elements).alias(column.name)
    if column.dtype != pl.String:
        return column
    text = column.alias("")
    truncated = text.str.strip_chars_start().str.head(limits.LAW_CHARACTERS)
    return truncated.zip_with(text.str.len_chars() > limits.LAW_CHARACTERS, text).alias(column.name)
