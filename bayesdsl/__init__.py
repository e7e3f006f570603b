"""Declare a mixed-feature Naive Bayes model in YAML, run it on Polars, and property-test it."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayesdsl.errors import (
    BayesDSLError,
    BayesDSLWarning,
    DataError,
    MissingExtraError,
    ModelFileError,
    SpecError,
)
from bayesdsl.version import __version__

if TYPE_CHECKING:
    from bayesdsl.compiler import Classifier, compile, validate
    from bayesdsl.diagnosis.findings import diagnose
    from bayesdsl.evaluation.comparing import compare
    from bayesdsl.evaluation.evaluate import evaluate
    from bayesdsl.inference.infer import infer_spec
    from bayesdsl.model import Model, load_model
    from bayesdsl.reporting.page import report
    from bayesdsl.spec.model import Spec
    from bayesdsl.spec.parse import load_spec, parse_spec
    from bayesdsl.spec.schema import schema
    from bayesdsl.tables.sources import Files
    from bayesdsl.testing.checking import check
    from bayesdsl.tuning.tune import tune

__all__ = [
    "BayesDSLError",
    "BayesDSLWarning",
    "Classifier",
    "DataError",
    "Files",
    "MissingExtraError",
    "Model",
    "ModelFileError",
    "Spec",
    "SpecError",
    "__version__",
    "check",
    "compare",
    "compile",
    "diagnose",
    "evaluate",
    "infer_spec",
    "load_model",
    "load_spec",
    "parse_spec",
    "report",
    "schema",
    "tune",
    "validate",
]

# Names load on first use, so that `bayesdsl --help` does not wait for Polars and NumPy.
_HOMES = {
    "diagnosis.findings": ("diagnose",),
    "evaluation.comparing": ("compare",),
    "evaluation.evaluate": ("evaluate",),
    "inference.infer": ("infer_spec",),
    "tuning.tune": ("tune",),
    "compiler": ("Classifier", "compile", "validate"),
    "model": ("Model", "load_model"),
    "reporting.page": ("report",),
    "spec.model": ("Spec",),
    "spec.parse": ("load_spec", "parse_spec"),
    "spec.schema": ("schema",),
    "tables.sources": ("Files",),
    "testing.checking": ("check",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("extend", "testing", "sklearn"):
            return import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
