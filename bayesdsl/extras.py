"""Optional packages, imported when a feature first needs them."""

from __future__ import annotations

import importlib
from types import ModuleType

from bayesdsl.errors import MissingExtraError


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {module!r}. Install bayesdsl[{extra}]: "
            f'in a checkout of bayesdsl, run pip install ".[{extra}]"'
        ) from error
