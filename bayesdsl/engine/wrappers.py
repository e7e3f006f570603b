"""Which of scikit-learn's tools is calling the estimator.

Some tools renumber the labels, drop the column names or decide without `predict`, and none tells the
estimator so. The call stack does, in a worker process too, because the task there is the tool's function.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FrameType

_MULTICLASS, _BAGGING = "sklearn.multiclass", "sklearn.ensemble._bagging"
# Voting and stacking fit their members through a function of this module.
_ENSEMBLE = "sklearn.ensemble._base"


def splits_classes() -> bool:
    """Tell whether the labels are the two sides of a problem such as one class against the rest."""
    return any(module == _MULTICLASS for module, _ in _callers())


def drops_column_names() -> bool:
    """Tell whether the tool turns a frame into an array."""
    return any(module in (_MULTICLASS, _BAGGING) for module, _ in _callers())


def numbers_labels() -> bool:
    """Tell whether the tool has replaced the labels with their positions in sorted order."""
    return any(
        module in (_MULTICLASS, _BAGGING, _ENSEMBLE)
        or (frame.f_code.co_name == "_fit_and_predict" and frame.f_locals.get("method") != "predict")
        for module, frame in _callers()
    )


def decides_by_probabilities() -> bool:
    """Tell whether the tool asks for probabilities in order to choose a label itself."""
    return any(
        module.startswith(("sklearn.ensemble.", "sklearn.calibration", _MULTICLASS))
        and (frame.f_code.co_name == "predict" or module == _BAGGING)
        for module, frame in _callers()
    )


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame = inspect.currentframe()
    while frame is not None:
        if (module := frame.f_globals.get("__name__", "")).startswith("sklearn."):
            yield module, frame
        frame = frame.f_back
