"""Running Hypothesis so that a seed alone decides the examples, and nothing is left behind."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar
from unittest import mock

import hypothesis
from hypothesis import configuration
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from bayesdsl.errors import SpecError
from bayesdsl.progress import listening
from bayesdsl.testing.case import quietly

Drawn = TypeVar("Drawn")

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
