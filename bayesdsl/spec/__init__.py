"""YAML to Spec and back, and the JSON Schema."""

from collections.abc import Mapping
from typing import Any

import bayesdsl


def _unpickled(stored: Mapping[str, Any]) -> "bayesdsl.Spec":
    """Rebuild a pickled `Spec` from the plain data that `Spec.__reduce__` gave.

    Stored pickles name this function by its path, so it can be neither moved nor renamed.
    """
    return bayesdsl.Spec._from_pickle(stored)
