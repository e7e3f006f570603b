"""The advice for an absent extra can be followed wherever bayesdsl came from."""

import sys
from importlib import metadata

import pytest
from support import PENGUINS, ROOT

import bayesdsl


@pytest.fixture
def advice(monkeypatch):
    def advice(requires):
        monkeypatch.setitem(sys.modules, "distributed", None)
        monkeypatch.setattr(metadata, "requires", requires)
        with pytest.raises(bayesdsl.MissingExtraError) as caught:
            bayesdsl.compile(ROOT / "specs/penguins.yaml").fit(PENGUINS, cluster="local")
        return str(caught.value)

    return advice


def test_an_installed_package_advises_the_extras_own_requirements(advice):
    declared = [
        "numpy>=2",
        "distributed>=2025.1; extra == 'cluster'",
        'bayesdsl[pandas]; extra == "cluster"',
        "pandas>=2; extra == 'pandas'",
        "altair; extra == 'report'",
    ]
    assert advice(lambda _: declared).endswith('run pip install "distributed>=2025.1" "pandas>=2"')


def test_source_that_was_never_installed_advises_its_checkout(advice):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    assert advice(absent).endswith('run pip install ".[cluster]"')
