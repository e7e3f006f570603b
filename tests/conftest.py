import gc

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from typer.testing import CliRunner

from bayesdsl.cli.app import build_app
from bayesdsl.distributions import registry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the literals of imported modules, so any edit would change the examples of the tests
# that use its own strategies. Tests of what a seed decides in the product run in a process of their own.
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_finish():
    """Keep the garbage collector from visiting every module and test again and again."""
    gc.freeze()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Work in an empty folder, and write text or bytes to a file there."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def cli(write):
    """Run a command in that folder, and check its exit code."""

    def run(*arguments, code=0, stdin=None):
        words = [str(part) for part in arguments]
        result = CliRunner().invoke(build_app(words), words, input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def register(monkeypatch):
    """Register a distribution for one test."""
    monkeypatch.setattr(registry, "_known", dict(registry._known))
    return registry.register
