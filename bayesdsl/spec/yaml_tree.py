"""Parsing YAML into a tree that remembers where every value and comment was written.

No scalar is given a type here, so `NO`, `010` and `12:30` reach validation as they were typed.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from bayesdsl import limits
from bayesdsl.errors import Problem, Span, SpecError, quoted, warn
from bayesdsl.spec.writing import BLANK_LINE, Comments, Entry

_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}
_TOO_DEEP = f"nesting is over the limit of {limits.SPEC_DEPTH} levels"
_NULLS = ("", "~", "null")


@dataclass(frozen=True)
class Node:
    """A value and its place. `size`, `characters` and `depth` count aliases as if they were written out."""

    value: str | list[Node] | dict[str, Node]
    span: Span
    null: bool = False
    keys: dict[str, Span] = field(default_factory=dict)
    size: int = 1
    characters: int = 0
    depth: int = 1

    def plain(self) -> Any:
        """Dicts, lists and strings. `null` is None as a mapping's value, and a word in a list."""
        if isinstance(self.value, dict):
            return {key: None if node.null else node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def locate(self, path: Sequence[str | int], *, key: bool = False) -> Span:
        """The place of the value at `path`, or of its key; failing that, of the nearest thing above."""
        node, above = self, self.span
        for step in path:
            if isinstance(node.value, dict) and isinstance(step, str) and step in node.value:
                node, above = node.value[step], node.keys[step]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                above = node.span
            else:
                return above
        return above if key or node.value == "" or isinstance(node.value, dict) else node.span


def read_tree(text: str, file: str) -> tuple[Node, list[Problem]]:
    """The tree, and the faults that did not stop the reading."""
    text = text.removeprefix("\ufeff")
    reader = _Reader(text, file)
    try:
        return reader.document(), reader.problems
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        span = reader.span(mark, mark)
        if "nesting depth" in str(error.problem):
            raise SpecError(Problem(_TOO_DEEP, span)) from None
        hint = (
            "indent with spaces, not tabs"
            if "\t" in span.source
            else "check indentation, brackets and quotes"
        )
        if "escape" in str(error.problem):
            hint = "put a backslash in single quotes"
        elif error.context and error.context_mark and error.context_mark.line + 1 != span.line:
            hint += f", from line {error.context_mark.line + 1} on"
        raise SpecError(*reader.problems, Problem(f"not valid YAML: {error.problem}", span, hint)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise SpecError(
            f"{file}: not valid YAML: {str(error).splitlines()[0]}; save it as UTF-8 text"
        ) from None


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.problems: list[Problem] = []
        self._file, self._lines = file, text.splitlines()
        self._events: Iterator[yaml.Event] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, Node] = {}
        self._nodes = self._characters = 0

    def span(self, start: Any, end: Any) -> Span:
        source = self._lines[start.line] if start.line < len(self._lines) else ""
        length = (end.column if end.line == start.line else len(source)) - start.column
        return Span(self._file, start.line + 1, start.column + 1, length, source)

    def document(self) -> Node:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            raise SpecError(f"{self._file}: the spec is empty; it needs 'target' and 'features'")
        root = self._node(next(self._events), 1)
        next(self._events)
        if not isinstance(after := next(self._events), yaml.StreamEndEvent):
            place = self.span(after.start_mark, after.end_mark)
            self.problems.append(Problem("a spec is one YAML document", place, "give each its own file"))
        return root

    def _node(self, event: Any, level: int) -> Node:
        span = self.span(event.start_mark, event.end_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "define the anchor first, or quote text that starts with *"
                raise SpecError(Problem(f"no finished anchor is named {quoted(event.anchor)}", span, hint))
            node = self._anchors[event.anchor]
            self._count(node.size, node.characters, level + node.depth - 1, span)
            return node
        characters = len(event.value) if isinstance(event, yaml.ScalarEvent) else 0
        self._count(1, characters, level, span)
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            self.problems.append(
                Problem("a spec has no use for YAML tags", span, "quote text that starts with !")
            )
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, span, event.implicit[0] and event.value in _NULLS, characters=characters)
        else:
            children, before = [], self._nodes
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, level + 1))
            span = self.span(event.start_mark, child.end_mark)
            size, depth = self._nodes - before + 1, 1 + max((c.depth for c in children), default=0)
            characters = sum(child.characters for child in children)
            if isinstance(event, yaml.SequenceStartEvent):
                node = Node(children, span, size=size, characters=characters, depth=depth)
            else:
                values, keys = self._mapping(children)
                node = Node(values, span, keys=keys, size=size, characters=characters, depth=depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, nodes: int, characters: int, level: int, span: Span) -> None:
        self._nodes += nodes
        self._characters += characters
        if level > limits.SPEC_DEPTH:
            raise SpecError(Problem(_TOO_DEEP, span))
        if self._nodes > limits.SPEC_NODES or self._characters > limits.SPEC_CHARACTERS:
            limit = f"the limit of {limits.SPEC_NODES:,} values or {limits.SPEC_CHARACTERS:,} characters"
            raise SpecError(Problem(f"with its aliases written out, the spec is over {limit}", span))

    def _mapping(self, children: list[Node]) -> tuple[dict[str, Node], dict[str, Span]]:
        values: dict[str, Node] = {}
        keys: dict[str, Span] = {}
        own: dict[str, Span] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            name = key.value
            if not isinstance(name, str):
                self.problems.append(Problem("a key must be a plain name", key.span, "put it in quotes"))
            elif name in own:
                hint = f"it is already on line {own[name].line}"
                self.problems.append(Problem(f"repeated key {quoted(name)}", key.span, hint))
            elif name == "<<" and key.span.length == 2:
                for source in value.value if isinstance(value.value, list) else [value]:
                    if isinstance(source.value, dict):
                        values |= {k: node for k, node in source.value.items() if k not in values}
                        keys = source.keys | keys
                    else:
                        self.problems.append(Problem("'<<' merges mappings only", key.span))
            else:
                values[name], keys[name], own[name] = value, key.span, key.span
                _warn_of_other_null(name, value)
        return values, keys


def _warn_of_other_null(key: str, node: Node) -> None:
    """Other YAML readers take these for null. As a marker of missing values, the text is what is meant."""
    unquoted = node.span.length == node.characters
    if node.value in ("Null", "NULL") and unquoted and key not in ("missing", "missing_values"):
        hint = "write null for no value, or put the text in quotes"
        warn(str(Problem(f"{node.value} is read as text", node.span, hint)))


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
    """Collect the comments and blank lines of a spec's text, each under the entry that it belongs to.

    A comment belongs to the entry on its line or that it is indented within, and otherwise to the next.
    Blank lines go with the comment or the entry that follows them.
    """
    starts, source = list(_entries(text)), text.split("\n")
    lines = [start.line for start in starts]
    above: list[str] = []
    below: list[str] = []
    trailing: dict[Entry, str] = {}
    over: dict[Entry, list[str]] = defaultdict(list)
    # The comments among an entry's own lines, which are written over it since it may become one line.
    within: dict[Entry, list[str]] = defaultdict(list)
    for remark in _remarks(text):
        spaced = [*_blank_lines_above(source, remark.line), remark.text]
        if not (passed := bisect_right(lines, remark.line)):
            above += spaced
            continue
        last, following = starts[passed - 1], starts[passed] if passed < len(starts) else _Start(0, 0, ())
        if remark.line == last.line:
            trailing[last.entry] = remark.text
        elif not remark.alone or remark.column > max(last.column, following.column):
            within[last.entry].append(remark.text)
        elif _is_feature(last.entry) and len(following.entry) < 2 and (remark.column or not following.entry):
            below += spaced
        else:
            over[following.entry] += spaced
    # Several entries may start on one line, and the blank lines above it belong to the first.
    for line, entry in {start.line: start.entry for start in reversed(starts)}.items():
        if blank := _blank_lines_above(source, line):
            (above if line == lines[0] else over[entry]).extend(blank)
    for entry, remarks in within.items():
        over[entry] += remarks
    beside = {str(entry[1]): trailing.pop(entry) for entry in list(trailing) if _is_feature(entry)}
    return Comments(above, beside, below, dict(over), trailing)


def _blank_lines_above(source: Sequence[str], line: int) -> list[str]:
    """Return one `BLANK_LINE` for each empty line that stands directly above this one."""
    first = line = min(line, len(source))
    while first and not source[first - 1].strip():
        first -= 1
    return [BLANK_LINE] * (line - first)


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
