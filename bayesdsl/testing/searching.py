"""Running Hypothesis from a seed, so that nothing is left behind."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from bayesdsl.errors import SpecError
from bayesdsl.progress import listening
from bayesdsl.testing.case import quietly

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
