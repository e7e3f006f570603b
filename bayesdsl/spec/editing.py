"""Changing top-level keys in the text of a spec, and leaving every other character as the user wrote it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from bayesdsl._utils.atomic import PathLike, lock_file, would_replace, write_atomically
from bayesdsl.errors import SpecError, collect_warnings
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import as_spec, load_spec, parse_spec
from bayesdsl.spec.writing import format_inline


def set_keys(path: PathLike, settings: Mapping[str, Any], review: Callable[[Spec], None]) -> None:
    """Set top-level keys in a spec's file, which is replaced whole or not at all.

    `review` is given the spec as it stands, and may raise an error to refuse the change. The new text is read
    back first, and must differ from the old spec in these keys alone.
    """
    if not would_replace(path):
        raise SpecError(f"cannot write into {path}: it is not an existing file; name the model's YAML spec")
    with lock_file(path, SpecError):
        review(spec := load_spec(path))
        original = Path(path).expanduser().read_bytes().decode()
        text = original.removeprefix("\ufeff")
        byte_order_mark, is_faithful = original[: len(original) - len(text)], False
        with suppress(SpecError, yaml.YAMLError), collect_warnings():
            for key, value in settings.items():
                text = _set_key(text, key, format_inline(value))
            is_faithful = parse_spec(text).to_dict() == as_spec(spec.to_dict() | dict(settings)).to_dict()
        if not is_faithful:
            raise SpecError(
                f"cannot edit {path} without changing something else, such as a YAML anchor; "
                f"set {format_inline(settings)[1:-1]} by hand"
            )
        with write_atomically(path, SpecError) as scratch:
            scratch.write_bytes((byte_order_mark + text).encode())


def _set_key(text: str, key: str, value: str) -> str:
    """Replace the value of a top-level key, or add the key after `target`."""
    root: Any = yaml.compose(text, yaml.SafeLoader)
    entries = {name.value: (name, node) for name, node in root.value}
    if key in entries:
        start, end = entries[key][1].start_mark.index, entries[key][1].end_mark.index
        # An empty value starts directly after its colon.
        return text[:start] + (" " if start == end else "") + value + text[end:]
    name, target = entries["target"]
    newline = "\r\n" if "\r\n" in text else "\n"
    if root.flow_style:
        place, entry = target.end_mark.index, f", {key}: {value}"
    else:
        text += newline * ("\n" not in text[target.end_mark.index - 1 :])
        place = text.index("\n", target.end_mark.index - 1) + 1
        entry = f"{' ' * name.start_mark.column}{key}: {value}{newline}"
    return text[:place] + entry + text[place:]
