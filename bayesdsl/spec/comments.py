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


class _Remark(NamedTuple):
    line: int
    indented: bool
    alone: bool
    text: str


def comments_in(text: str) -> Comments:
    """A comment belongs to the entry on its line or, on a line of its own, to the next entry."""
    starts = list(_entries(text))
    lines = [line for line, _ in starts]
    above, below = [], []
    trailing: dict[Entry, str] = {}
    over: dict[Entry, list[str]] = defaultdict(list)
    for remark in _remarks(text):
        if not (passed := bisect_right(lines, remark.line)):
            above.append(remark.text)
            continue
        last, following = starts[passed - 1][1], starts[passed][1] if passed < len(starts) else ()
        if not remark.alone and last not in trailing:
            trailing[last] = remark.text
        elif not remark.alone:
            over[last].append(remark.text)
        elif _is_feature(last) and len(following) < 2 and (remark.indented or not following):
            below.append(remark.text)
        else:
            over[following].append(remark.text)
    beside = {str(entry[1]): trailing.pop(entry) for entry in list(trailing) if _is_feature(entry)}
    return Comments(above, beside, below, dict(over), trailing)


def _is_feature(entry: Entry) -> bool:
    return len(entry) == 2 and entry[0] == "features"


def _entries(text: str) -> Iterator[tuple[int, Entry]]:
    """The line on which each entry starts, in order."""
    root = yaml.compose(text, yaml.SafeLoader)
    for key, value in root.value if root else ():
        yield key.start_mark.line, (key.value,)
        if key.value not in _SECTIONS or value.id == "scalar":
            continue
        for at, item in enumerate(value.value):
            node, name = (item, at) if value.id == "sequence" else (item[0], item[0].value)
            # An alias points back to where its anchor stands.
            yield max(node.start_mark.line, key.start_mark.line), (key.value, name)


def _remarks(text: str) -> Iterator[_Remark]:
    """Whatever starts with # between two tokens is a comment."""
    end, line = 0, 0
    for token in yaml.scan(text, yaml.SafeLoader):
        starts_line = end == 0 or text[end - 1] == "\n"
        for at, piece in enumerate(text[end : token.start_mark.index].split("\n")):
            before, mark, words = piece.partition("#")
            if mark:
                yield _Remark(
                    line + at, bool(before), bool(at) or starts_line, words.removeprefix(" ").rstrip()
                )
        if token.end_mark.index > end:
            end, line = token.end_mark.index, token.end_mark.line
