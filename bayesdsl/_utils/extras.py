"""Optional packages, imported when a feature first needs them."""

from __future__ import annotations

import importlib
import re
from importlib import metadata
from types import ModuleType

from bayesdsl.errors import MissingExtraError


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {module!r}, which is part of bayesdsl[{extra}]; {_advice(extra)}"
        ) from error


def _advice(extra: str) -> str:
    # bayesdsl itself comes from a wheel or a git URL, so an installer cannot be asked for it by name.
    if requirements := _requirements(extra):
        return "run pip install " + " ".join(f'"{requirement}"' for requirement in requirements)
    return f'in the checkout of bayesdsl, run pip install ".[{extra}]"'


def _requirements(extra: str) -> list[str]:
    """What the installed bayesdsl lists under an extra. One that runs from its source lists nothing."""
    try:
        declared = metadata.requires("bayesdsl") or []
    except metadata.PackageNotFoundError:
        return []
    found = []
    for line in declared:
        requirement, _, marker = line.partition(";")
        if not re.search(rf"""extra == ['"]{extra}['"]""", marker):
            continue
        if own := re.match(r"bayesdsl\[(.*)\]", requirement):
            found += [inner for name in own[1].split(",") for inner in _requirements(name.strip())]
        else:
            found.append(requirement.strip())
    return found
