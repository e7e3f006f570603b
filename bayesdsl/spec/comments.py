"""The comments in the text of a spec, each with the entry that it speaks of."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from bayesdsl.spec.write import Comments, Entry

# The keys whose own entries `yaml_text` starts on new lines.
_SECTIONS = ("features", "expectations", "data", "derived", "defaults")


class _Start(NamedTuple):
    line: int
    column: int
    entry: Entry


class _Remark(NamedTuple):
    line: int
    column: int
    alone: bool
    text: str


def comments_in(text: str) -> Comments:
    """A comment belongs to the entry on its line or that it is indented within, and otherwise to the next."""
    starts = list(_entries(text))
    lines = [start.line for start in starts]
    above, below = [], []
    trailing: dict[Entry, str] = {}
    over: dict[Entry, list[str]] = defaultdict(list)
    for remark in _remarks(text):
        if not (passed := bisect_right(lines, remark.line)):
            above.append(remark.text)
            continue
        last, following = starts[passed - 1], starts[passed] if passed < len(starts) else _Start(0, 0, ())
        if remark.line == last.line:
            trailing[last.entry] = remark.text
        elif not remark.alone or remark.column > max(last.column, following.column):
            over[last.entry].append(remark.text)
        elif _is_feature(last.entry) and len(following.entry) < 2 and (remark.column or not following.entry):
            below.append(remark.text)
        else:
            over[following.entry].append(remark.text)
    beside = {str(entry[1]): trailing.pop(entry) for entry in list(trailing) if _is_feature(entry)}
    return Comments(above, beside, below, dict(over), trailing)


def _is_feature(entry: Entry) -> bool:
    return len(entry) == 2 and entry[0] == "features"


def _entries(text: str) -> Iterator[_Start]:
    """The line on which each entry starts, in order."""
    root = yaml.compose(text, yaml.SafeLoader)
    for key, value in root.value if root else ():
        yield _Start(key.start_mark.line, key.start_mark.column, (key.value,))
        if key.value not in _SECTIONS or value.id == "scalar":
            continue
        for at, item in enumerate(value.value):
            node, name = (item, at) if value.id == "sequence" else (item[0], item[0].value)
            # An alias points back to where its anchor stands.
            yield _Start(
                max(node.start_mark.line, key.start_mark.line), node.start_mark.column, (key.value, name)
            )


def _remarks(text: str) -> Iterator[_Remark]:
    """Whatever starts with # between two tokens is a comment."""
    end, line = 0, 0
    for token in yaml.scan(text, yaml.SafeLoader):
        starts_line = end == 0 or text[end - 1] == "\n"
        for at, piece in enumerate(text[end : token.start_mark.index].split("\n")):
            before, mark, words = piece.partition("#")
            if mark:
                yield _Remark(
                    line + at, len(before), bool(at) or starts_line, words.removeprefix(" ").rstrip()
                )
        written = text[token.start_mark.index : token.end_mark.index]
        # The first line of a block of text is part of its token.
        if written.startswith(("|", ">")) and "#" in (header := written.partition("\n")[0]):
            yield _Remark(token.start_mark.line, 0, False, header.partition("#")[2].strip())
        if token.end_mark.index > end:
            end, line = token.end_mark.index, token.end_mark.line
