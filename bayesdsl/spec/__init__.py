"""The spec: the user's declaration of a model, read from YAML and written back to it.

`definition` defines the `Spec`. `parse` builds one: `yaml_tree` reads the text, pydantic validates each part,
`messages` rewords pydantic's errors, and `validation` checks that the parts agree. `expression_parser` reads
the expressions of derived columns, `writing` writes YAML, `schema` builds the JSON Schema for editors, and
`renaming` finds every mention of a class. `descriptions` answers what the `columns` key says of a column.
"""

from collections.abc import Mapping
from typing import Any

import bayesdsl


def _unpickled(stored: Mapping[str, Any]) -> "bayesdsl.Spec":
    """Rebuild a pickled `Spec` from the plain data that `Spec.__reduce__` gave.

    Stored pickles name this function by its path, so it can be neither moved nor renamed.
    """
    return bayesdsl.Spec._from_pickle(stored)
