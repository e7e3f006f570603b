"""Running Hypothesis so that a seed alone decides the examples, and nothing is left behind."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import hypothesis
from hypothesis import configuration
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from bayesdsl.errors import SpecError
from bayesdsl.progress import listening
from bayesdsl.testing.case import quietly
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.domains import MOST_WORDS, Domain

Drawn = TypeVar("Drawn")

# Beyond so many columns fewer rows are drawn, since each takes longer and tells less.
_COLUMNS = 6
# Hypothesis's state is the whole process's.
_one_at_a_time = threading.RLock()


@contextmanager
def isolated() -> Iterator[None]:
    """Hypothesis also draws the literals of whichever modules are imported, and has no setting against it."""
    with _one_at_a_time, ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.dict(vars(configuration), {"__hypothesis_home_directory": folder}))
        # Older versions draw no such literals.
        if "_get_local_constants" in vars(providers):
            none = type(vars(providers)["_local_constants"])()
            stack.enter_context(mock.patch.object(providers, "_get_local_constants", lambda: none))
            cache = vars(providers)["CONSTANTS_CACHE"]
            stack.enter_context(mock.patch.object(providers, "CONSTANTS_CACHE", type(cache)(1024)))
        yield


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
        with isolated(), quietly(), listening(None):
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


def drawn_for(claim: Claim, examples: int, seed: int) -> list[Example]:
    """Examples from all over a claim's domain."""
    rows = st.fixed_dictionaries({name: _values(domain) for name, domain in claim.cells.items()})
    pairs = st.tuples(rows, st.sampled_from(claim.pairs))
    drawn: list[Example] = []
    examples = max(1, examples * _COLUMNS // max(_COLUMNS, len(claim.cells)))
    search(drawn.append, pairs.map(lambda own: Example(own[0] | dict(own[1][0]), own[1][1])), examples, seed)
    return drawn


def _values(domain: Domain) -> st.SearchStrategy[Any]:
    values = st.sampled_from(domain.landmarks)
    if domain.span is not None:
        low, high = domain.span
        return values | (
            st.integers(int(low), int(high)).map(float) if domain.whole else st.floats(low + 0.0, high + 0.0)
        )
    if domain.words is not None and len(vocabulary := domain.words.vocabulary):
        words = st.integers(0, len(vocabulary) - 1).map(vocabulary.item)
        return values | st.lists(words, min_size=1, max_size=MOST_WORDS).map(domain.words.cell)
    return values
