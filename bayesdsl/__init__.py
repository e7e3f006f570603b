"""Declare a mixed-feature Naive Bayes model in YAML, run it on Polars, and property-test it."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayesdsl.errors import (
    BayesDSLError,
    BayesDSLWarning,
    DataError,
    MissingExtraError,
    ModelFileError,
    Problem,
    SpecError,
)
from bayesdsl.version import __version__

if TYPE_CHECKING:
    from bayesdsl.api import Classifier, Model, compile, load_model, validate
    from bayesdsl.evaluation.compare import Comparison, compare
    from bayesdsl.evaluation.evaluate import evaluate
    from bayesdsl.evaluation.metrics import Evaluation
    from bayesdsl.evaluation.thresholds import Threshold, threshold
    from bayesdsl.inspection.diagnosis import Finding, diagnose
    from bayesdsl.inspection.drift.result import Drift
    from bayesdsl.inspection.report.page import Report, report
    from bayesdsl.io.sources import Database, Files, Related, TableLike
    from bayesdsl.model.records import Prediction
    from bayesdsl.model.scorecard import Points
    from bayesdsl.spec.definition import Spec
    from bayesdsl.spec.parse import load_spec, parse_spec
    from bayesdsl.spec.schema import schema
    from bayesdsl.testing.checking import Outcome, check
    from bayesdsl.tuning.inference.infer_spec import infer_spec
    from bayesdsl.tuning.tune import Tuning, tune

__all__ = [
    "BayesDSLError",
    "BayesDSLWarning",
    "Classifier",
    "Comparison",
    "DataError",
    "Database",
    "Drift",
    "Evaluation",
    "Files",
    "Finding",
    "MissingExtraError",
    "Model",
    "ModelFileError",
    "Outcome",
    "Points",
    "Prediction",
    "Problem",
    "Related",
    "Report",
    "Spec",
    "SpecError",
    "TableLike",
    "Threshold",
    "Tuning",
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
    "threshold",
    "tune",
    "validate",
]

# Names load on first use, so that `bayesdsl --help` does not wait for Polars and NumPy.
_NAMES_BY_MODULE = {
    "api": ("Classifier", "Model", "compile", "load_model", "validate"),
    "evaluation.compare": ("Comparison", "compare"),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.metrics": ("Evaluation",),
    "evaluation.thresholds": ("Threshold", "threshold"),
    "inspection.diagnosis": ("Finding", "diagnose"),
    "inspection.drift.result": ("Drift",),
    "inspection.report.page": ("Report", "report"),
    "io.sources": ("Database", "Files", "Related", "TableLike"),
    "model.records": ("Prediction",),
    "model.scorecard": ("Points",),
    "spec.definition": ("Spec",),
    "spec.parse": ("load_spec", "parse_spec"),
    "spec.schema": ("schema",),
    "testing.checking": ("Outcome", "check"),
    "tuning.inference.infer_spec": ("infer_spec",),
    "tuning.tune": ("Tuning", "tune"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("extend", "testing", "sklearn"):
            return import_module(f"{__name__}.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
