"""Optional packages, imported when a feature first needs them."""

from __future__ import annotations

import importlib
import re
from importlib import metadata
from types import ModuleType

from bayesdsl.errors import MissingExtraError


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional module, or raise MissingExtraError saying that `purpose` needs this `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {module!r}, which is part of bayesdsl[{extra}]; "
            f"{_advise_installing(extra)}"
        ) from error


def _advise_installing(extra: str) -> str:
    """Return the advice on how to install the packages of an extra."""
    # bayesdsl itself comes from a wheel or a git URL, so an installer cannot be asked for it by name.
    if requirements := _list_requirements(extra):
        return "run pip install " + " ".join(f'"{requirement}"' for requirement in requirements)
    return f'in the checkout of bayesdsl, run pip install ".[{extra}]"'


def _list_requirements(extra: str) -> list[str]:
    """Return the requirements of an extra, or nothing if bayesdsl runs from its source uninstalled."""
    try:
        declared = metadata.requires("bayesdsl") or []
    except metadata.PackageNotFoundError:
        return []
    requirements = []
    for line in declared:
        requirement, _, marker = line.partition(";")
        if not re.search(rf"""extra == ['"]{extra}['"]""", marker):
            continue
        if nested_extras := re.match(r"bayesdsl\[(.*)\]", requirement):
            requirements += [
                inner for name in nested_extras[1].split(",") for inner in _list_requirements(name.strip())
            ]
        else:
            requirements.append(requirement.strip())
    return requirements
