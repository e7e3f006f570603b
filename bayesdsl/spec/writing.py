"""Writing plain spec data as YAML that reads like a hand-written spec, and the `defaults` section."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import yaml

from bayesdsl.distributions.feature import Feature
from bayesdsl.errors import printable

# These say what one feature is, so they can be no default.
OWN_OPTIONS = ("distribution", "column", "columns", "parents")


def with_defaults(feature: Feature, defaults: Mapping[str, Any]) -> Feature:
    """Take each default that the feature neither sets nor rules out, as its own `edges` rule out `bins`."""
    for option, value in defaults.items():
        if option not in feature.model_fields_set:
            other = feature.model_validate(feature.model_dump(exclude_unset=True) | {option: value})
            if len(list(other.conflicts(False))) <= len(list(feature.conflicts(False))):
                feature = other
    return feature


def without_defaults(feature: Feature, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The fewest options from which `with_defaults` gives this feature again."""
    every = feature.model_dump(mode="json")
    options = {"distribution": feature.distribution} | feature.model_dump(mode="json", exclude_defaults=True)
    options |= {option: every[option] for option in defaults}
    for option in defaults:
        fewer = {key: value for key, value in options.items() if key != option}
        if with_defaults(feature.model_validate(fewer), defaults) == feature:
            options = fewer
    return options


_WIDTH = 110
# YAML allows a key 1,024 characters, unless a question mark announces it.
_LONGEST_KEY = 1000
# The parser keeps scalars as text, so a number that looks the same when read back needs no quotes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,9}[1-9])?")


# A key of the spec, alone or with the name or number of something under it.
Entry = tuple[str | int, ...]
# Stands for an empty line in a list of comments. No comment that was read can be this text.
BLANK_LINE = "\n"


@dataclass(frozen=True)
class Comments:
    """Remarks above a spec, beside its features and below the last; and over or after any entry.

    The lists hold `BLANK_LINE` wherever the text had an empty line. A pickled spec stores the comments as a
    plain tuple, so the fields keep their order.
    """

    above: Sequence[str] = ()
    beside: Mapping[str, str] = field(default_factory=dict)
    below: Sequence[str] = ()
    over: Mapping[Entry, Sequence[str]] = field(default_factory=dict)
    after: Mapping[Entry, str] = field(default_factory=dict)


def yaml_text(plain: Mapping[str, Any], comments: Comments) -> str:
    lines, over, after = _remarks(comments.above, 0), dict(comments.over), dict(comments.after)

    def write(entry: Entry, block: Sequence[str]) -> None:
        first, *rest = block
        if entry in after:
            first += f"  # {printable(after.pop(entry))}"
        lines.extend([*_remarks(over.pop(entry, ()), 2 * len(entry) - 2), first, *rest])

    for key, value in plain.items():
        blocks: Mapping[Any, list[str]]
        if key == "features":
            blocks = _features(value, comments.beside)
        elif key == "expectations":
            blocks = {at: _item(expectation) for at, expectation in enumerate(value)}
        elif key in ("data", "derived", "defaults"):
            blocks = {name: _entries({name: own}, 2) for name, own in value.items()}
        else:
            write((key,), _entries({key: value}, 0))
            continue
        write((key,), [f"{key}:"])
        for name, block in blocks.items():
            write((key, name), block)
        if key == "features":
            lines += _remarks(comments.below, 2)
    # An entry that only restated a default is not written, but what was said of it is.
    lines += _remarks([*chain(*over.values()), *after.values()], 0)
    return "\n".join(lines).strip("\n") + "\n"


def _remarks(texts: Sequence[str], indent: int) -> list[str]:
    return ["" if text == BLANK_LINE else f"{' ' * indent}# {printable(text)}".rstrip() for text in texts]


def _item(mapping: Mapping[str, Any]) -> list[str]:
    first, *rest = _entries(mapping, 4)
    return [f"  - {first.lstrip()}", *rest]


def _features(features: Mapping[str, Any], notes: Mapping[str, str]) -> dict[str, list[str]]:
    blocks = {
        name: _entries({name: options if len(options) > 1 else options["distribution"]}, 2)
        for name, options in features.items()
    }
    column = min(48, max(len(block[0]) for block in blocks.values()))
    for name in notes.keys() & blocks.keys():
        blocks[name][0] = f"{blocks[name][0]:<{column}}  # {printable(notes[name])}"
    return blocks


def _entries(mapping: Mapping[str, Any], indent: int) -> list[str]:
    lines = []
    for key, value in mapping.items():
        head, rest = f"{' ' * indent}{inline(key)}:", inline(value)
        if _is_long(key):
            lines.append(f"{' ' * indent}? {inline(key)}")
            head = f"{' ' * indent}:"
        if isinstance(value, Mapping) and value and len(head) + len(rest) >= _WIDTH:
            lines += [head, *_entries(value, indent + 2)]
        elif isinstance(value, list) and len(value) > 1 and len(head) + len(rest) >= _WIDTH:
            lines += _wrapped(f"{head} [", value, indent + 2)
        else:
            lines.append(f"{head} {rest}")
    return lines


def _is_long(key: Any) -> bool:
    return len(inline(key).encode()) > _LONGEST_KEY


def _wrapped(start: str, items: Sequence[Any], indent: int) -> list[str]:
    lines = [start + inline(items[0])]
    for item in map(inline, items[1:]):
        if len(lines[-1]) + len(item) + 3 <= _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines[-1:] = [lines[-1] + ",", " " * indent + item]
    return [*lines[:-1], lines[-1] + "]"]


def inline(value: Any) -> str:
    """A value on one line."""
    if isinstance(value, Mapping):
        pairs = (f"{'? ' * _is_long(key)}{inline(key)}: {inline(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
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
