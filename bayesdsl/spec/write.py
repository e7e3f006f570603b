"""Plain spec data to YAML that reads like a hand-written spec."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from bayesdsl.errors import printable

_WIDTH = 110
# The parser keeps scalars as text, so a number that looks the same when read back needs no quotes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,9}[1-9])?")


@dataclass(frozen=True)
class Comments:
    """Remarks above a spec, beside its features, and below the last of them."""

    above: Sequence[str] = ()
    beside: Mapping[str, str] = field(default_factory=dict)
    below: Sequence[str] = ()


def yaml_text(plain: Mapping[str, Any], comments: Comments) -> str:
    lines = [f"# {printable(line)}" for line in comments.above]
    for key, value in plain.items():
        if key == "features":
            lines += [
                "features:",
                *_features(value, comments.beside),
                *(f"  # {printable(n)}" for n in comments.below),
            ]
        elif key == "expectations":
            lines.append("expectations:")
            for expectation in value:
                first, *rest = _entries(expectation, 4)
                lines += [f"  - {first.lstrip()}", *rest]
        elif key in ("data", "derived", "defaults"):
            lines += [f"{key}:", *_entries(value, 2)]
        else:
            lines += _entries({key: value}, 0)
    return "\n".join(lines) + "\n"


def _features(features: Mapping[str, Any], notes: Mapping[str, str]) -> list[str]:
    blocks = {
        name: _entries({name: options if len(options) > 1 else options["distribution"]}, 2)
        for name, options in features.items()
    }
    column = min(48, max(len(block[0]) for block in blocks.values()))
    for name, note in notes.items():
        blocks[name][0] = f"{blocks[name][0]:<{column}}  # {printable(note)}"
    return [line for block in blocks.values() for line in block]


def _entries(mapping: Mapping[str, Any], indent: int) -> list[str]:
    lines = []
    for key, value in mapping.items():
        head, rest = f"{' ' * indent}{inline(key)}:", inline(value)
        if isinstance(value, Mapping) and value and len(head) + len(rest) >= _WIDTH:
            lines += [head, *_entries(value, indent + 2)]
        else:
            lines.append(f"{head} {rest}")
    return lines


def inline(value: Any) -> str:
    """A value on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return value
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    if style:
        return yaml.safe_dump(value, default_style=style, allow_unicode=True, width=1 << 30).strip()
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=1 << 30).strip()[1:-1]
