"""Writing a spec as YAML that reads as if a person had written it, with its comments.

The writer leaves out what the spec's `defaults` section already says, so applying that section to a feature
and stripping it again are both defined here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from bayesdsl.distributions.feature import Feature
from bayesdsl.errors import printable

# These options identify one feature, so the `defaults` section cannot set them.
PER_FEATURE_OPTIONS = ("distribution", "column", "columns", "parents")
# Stands for an empty line in a list of comments. No comment that was read can be this text.
BLANK_LINE = "\n"
_LINE_WIDTH = 110
# YAML allows a key 1,024 characters, unless a question mark announces it.
_MAX_KEY_BYTES = 1000
# The parser keeps scalars as text, so a number that looks the same when read back needs no quotes.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,9}[1-9])?")

# A top-level key, alone or with a name or index under it: ("target",) or ("features", "age").
EntryPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Comments:
    """The comments of a spec, without their "#", grouped by where they are written.

    The lists hold `BLANK_LINE` wherever the text had an empty line. A pickled spec stores the comments as a
    plain tuple, so the fields keep their order.

    Attributes:
        above: The lines at the top of the spec.
        beside: The comment at the end of each feature's first line, by the feature's name.
        below: The lines after the last feature.
        over: The lines directly above an entry, by the entry's path.
        after: The comment at the end of the first line of an entry other than a feature, by its path.
    """

    above: Sequence[str] = ()
    beside: Mapping[str, str] = field(default_factory=dict)
    below: Sequence[str] = ()
    over: Mapping[EntryPath, Sequence[str]] = field(default_factory=dict)
    after: Mapping[EntryPath, str] = field(default_factory=dict)


def format_yaml(plain: Mapping[str, Any], comments: Comments) -> str:
    """Format the plain data of a spec, as `Spec.to_dict` gives it, as YAML with these comments."""
    lines, above_entry, after_entry = (
        _format_comments(comments.above, 0),
        dict(comments.over),
        dict(comments.after),
    )

    def write_entry(entry: EntryPath, block: Sequence[str]) -> None:
        """Append an entry's lines with its comments, and remove those from the ones still to write."""
        first, *rest = block
        if entry in after_entry:
            first += f"  # {printable(after_entry.pop(entry))}"
        lines.extend([*_format_comments(above_entry.pop(entry, ()), 2 * len(entry) - 2), first, *rest])

    for key, value in plain.items():
        blocks: Mapping[Any, list[str]]
        if key == "features":
            blocks = _format_features(value, comments.beside)
        elif key == "expectations":
            blocks = {index: _format_list_item(expectation) for index, expectation in enumerate(value)}
        elif key in ("edges", "offsets"):
            above_entry.setdefault((key,), [BLANK_LINE])
            blocks = {name: _format_numbers(name, numbers) for name, numbers in value.items()}
        elif key in ("data", "related", "derived", "defaults", "columns"):
            blocks = {name: _format_mapping({name: item}, 2) for name, item in value.items()}
        else:
            write_entry((key,), _format_mapping({key: value}, 0))
            continue
        write_entry((key,), [f"{key}:"])
        for name, block in blocks.items():
            write_entry((key, name), block)
        if key == "features":
            lines += _format_comments(comments.below, 2)
    # An entry that only restated a default is not written, but its comments are kept at the end.
    lines += _format_comments([*chain(*above_entry.values()), *after_entry.values()], 0)
    return "\n".join(lines).strip("\n") + "\n"


def format_inline(value: Any) -> str:
    """Format a value as YAML on one line, with quotes only where they are needed."""
    if isinstance(value, Mapping):
        pairs = (
            f"{'? ' * _is_long_key(key)}{format_inline(key)}: {format_inline(item)}"
            for key, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_inline, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value):
        return value
    # Opening a stored model needs this module, but no YAML.
    import yaml

    style = '"' if isinstance(value, str) and not value.isprintable() else None
    if style:
        return yaml.safe_dump(value, default_style=style, allow_unicode=True, width=1 << 30).strip()
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=1 << 30).strip()[1:-1]


def _format_comments(texts: Sequence[str], indent: int) -> list[str]:
    """Return an indented comment line for each text, and an empty line for each `BLANK_LINE`."""
    return ["" if text == BLANK_LINE else f"{' ' * indent}# {printable(text)}".rstrip() for text in texts]


def _format_list_item(mapping: Mapping[str, Any]) -> list[str]:
    """Return the lines of a mapping that is an item of a top-level list."""
    first, *rest = _format_mapping(mapping, 4)
    return [f"  - {first.lstrip()}", *rest]


def _format_features(features: Mapping[str, Any], comments: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the lines of each feature by its name, with the comments beside them aligned.

    A feature without options is written as its distribution's name alone.
    """
    blocks = {
        name: _format_mapping({name: options if len(options) > 1 else options["distribution"]}, 2)
        for name, options in features.items()
    }
    comment_column = min(48, max(len(block[0]) for block in blocks.values()))
    for name in comments.keys() & blocks.keys():
        blocks[name][0] = f"{blocks[name][0]:<{comment_column}}  # {printable(comments[name])}"
    return blocks


def _format_mapping(mapping: Mapping[str, Any], indent: int) -> list[str]:
    """Return the lines of a mapping: one for each entry, or several if its value is too wide for one."""
    lines = []
    for key, value in mapping.items():
        head, value_text = f"{' ' * indent}{format_inline(key)}:", format_inline(value)
        if _is_long_key(key):
            lines.append(f"{' ' * indent}? {format_inline(key)}")
            head = f"{' ' * indent}:"
        if isinstance(value, Mapping) and value and len(head) + len(value_text) >= _LINE_WIDTH:
            lines += [head, *_format_mapping(value, indent + 2)]
        elif isinstance(value, list) and len(value) > 1 and len(head) + len(value_text) >= _LINE_WIDTH:
            lines += _wrap_items(f"{head} [", list(map(format_inline, value)), "]", indent + 2)
        else:
            lines.append(f"{head} {value_text}")
    return lines


def _is_long_key(key: Any) -> bool:
    """Tell whether a key is so long that YAML needs "? " before it."""
    return len(format_inline(key).encode()) > _MAX_KEY_BYTES


def _format_numbers(name: str, numbers: Sequence[float] | Mapping[str, float]) -> list[str]:
    """Return the lines of an entry under `edges` or `offsets`, with as many numbers on each as fit."""
    if not isinstance(numbers, Mapping) or _is_long_key(name):
        return _format_mapping({name: numbers}, 2)
    pairs = [format_inline({label: number})[1:-1] for label, number in numbers.items()]
    return _wrap_items(f"  {format_inline(name)}: {{", pairs, "}", 4)


def _wrap_items(start: str, items: Sequence[str], end: str, indent: int) -> list[str]:
    """Return the lines of a bracketed list. `start` ends with its opening bracket, and `end` closes it."""
    lines = [start + items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(item) + 3 <= _LINE_WIDTH:
            lines[-1] += f", {item}"
        else:
            lines[-1:] = [lines[-1] + ",", " " * indent + item]
    return [*lines[:-1], lines[-1] + end]


def apply_defaults(feature: Feature, defaults: Mapping[str, Any]) -> Feature:
    """Return the feature with each default that it does not set itself and that causes no conflict.

    For example, a feature that has `edges` does not take a default for `bins`.
    """
    for option, value in defaults.items():
        if option not in feature.model_fields_set:
            candidate = feature.model_validate(feature.model_dump(exclude_unset=True) | {option: value})
            if len(list(candidate.conflicts(False))) <= len(list(feature.conflicts(False))):
                feature = candidate
    return feature


def strip_defaults(feature: Feature, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fewest options from which `apply_defaults` gives this feature again."""
    all_options = feature.model_dump(mode="json")
    options = {"distribution": feature.distribution} | feature.model_dump(mode="json", exclude_defaults=True)
    options |= {option: all_options[option] for option in defaults}
    for option in defaults:
        fewer = {key: value for key, value in options.items() if key != option}
        if apply_defaults(feature.model_validate(fewer), defaults) == feature:
            options = fewer
    return options
