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
from bayesdsl.spec.writing import BLANK_LINE, Comments, EntryPath

# The only tags that a spec may have. They are ignored.
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}
_TOO_DEEP = f"nesting is over the limit of {limits.SPEC_DEPTH} levels"
_NULLS = ("", "~", "null")
# The keys whose own entries `format_yaml` starts on new lines.
_SECTIONS = ("features", "expectations", "data", "derived", "defaults", "columns", "edges", "offsets")


@dataclass(frozen=True)
class YamlNode:
    """A YAML value and where it was written. Its sizes count YAML aliases as if they were written out.

    Attributes:
        value: The text of a scalar, the items of a list, or the values of a mapping by key.
        span: The position of the value in the text.
        null: Whether the value is an unquoted `null`, `~` or nothing at all.
        keys: The position of each key, if the value is a mapping.
        size: The number of nodes in this one, itself and any keys included.
        characters: The total length of the scalars in it.
        depth: The number of levels of nesting, which is 1 for a scalar.
    """

    value: str | list[YamlNode] | dict[str, YamlNode]
    span: Span
    null: bool = False
    keys: dict[str, Span] = field(default_factory=dict)
    size: int = 1
    characters: int = 0
    depth: int = 1

    def to_plain(self) -> Any:
        """Convert to dicts, lists and strings. A null is None as a mapping's value, but text in a list."""
        if isinstance(self.value, dict):
            return {key: None if node.null else node.to_plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.to_plain() for node in self.value]
        return self.value

    def locate(self, path: Sequence[str | int], *, key: bool = False) -> Span:
        """Return the position of the value at `path`, or of its key if `key` is true.

        An empty value or a mapping is located by its key. A path that is not in the text is located by the
        last key or list item of it that is.
        """
        node, key_span = self, self.span
        for step in path:
            if isinstance(node.value, dict) and isinstance(step, str) and step in node.value:
                node, key_span = node.value[step], node.keys[step]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                key_span = node.span
            else:
                return key_span
        return key_span if key or node.value == "" or isinstance(node.value, dict) else node.span


def read_tree(text: str, file: str) -> tuple[YamlNode, list[Problem]]:
    """Parse YAML text, and return its tree with the problems that did not stop the parsing.

    `file` is what messages call the text. A `SpecError` is raised if it is not valid YAML or is too large.
    """
    text = text.removeprefix("\ufeff")
    builder = _TreeBuilder(text, file)
    try:
        return builder.read_document(), builder.problems
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        span = builder.build_span(mark, mark)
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
        raise SpecError(*builder.problems, Problem(f"not valid YAML: {error.problem}", span, hint)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise SpecError(
            f"{file}: not valid YAML: {str(error).splitlines()[0]}; save it as UTF-8 text"
        ) from None


class _TreeBuilder:
    """Builds a tree from PyYAML's events, and stops as soon as it passes a limit on a spec's size."""

    def __init__(self, text: str, file: str) -> None:
        self.problems: list[Problem] = []
        self._file, self._lines = file, text.splitlines()
        self._events: Iterator[yaml.Event] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, YamlNode] = {}
        self._node_count = self._character_count = 0

    def build_span(self, start: Any, end: Any) -> Span:
        """Convert two PyYAML marks, which count from 0, to a `Span` that ends within its first line."""
        source = self._lines[start.line] if start.line < len(self._lines) else ""
        length = (end.column if end.line == start.line else len(source)) - start.column
        return Span(self._file, start.line + 1, start.column + 1, length, source)

    def read_document(self) -> YamlNode:
        """Read the first YAML document, and report a problem if another follows it."""
        next(self._events)  # The start of the stream.
        if isinstance(next(self._events), yaml.StreamEndEvent):
            raise SpecError(f"{self._file}: the spec is empty; it needs 'target' and 'features'")
        root = self._read_node(next(self._events), 1)
        next(self._events)  # The end of the document.
        if not isinstance(next_event := next(self._events), yaml.StreamEndEvent):
            span = self.build_span(next_event.start_mark, next_event.end_mark)
            self.problems.append(Problem("a spec is one YAML document", span, "give each its own file"))
        return root

    def _read_node(self, event: Any, level: int) -> YamlNode:
        """Read the value that starts with `event`. `level` is its depth, which is 1 at the root."""
        span = self.build_span(event.start_mark, event.end_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "define the anchor first, or quote text that starts with *"
                raise SpecError(Problem(f"no finished anchor is named {quoted(event.anchor)}", span, hint))
            node = self._anchors[event.anchor]
            self._add_to_size(node.size, node.characters, level + node.depth - 1, span)
            return node
        characters = len(event.value) if isinstance(event, yaml.ScalarEvent) else 0
        self._add_to_size(1, characters, level, span)
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            self.problems.append(
                Problem("a spec has no use for YAML tags", span, "quote text that starts with !")
            )
        if isinstance(event, yaml.ScalarEvent):
            node = YamlNode(
                event.value, span, event.implicit[0] and event.value in _NULLS, characters=characters
            )
        else:
            children, count_before = [], self._node_count
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._read_node(child, level + 1))
            span = self.build_span(event.start_mark, child.end_mark)
            size, depth = (
                self._node_count - count_before + 1,
                1 + max((item.depth for item in children), default=0),
            )
            characters = sum(child.characters for child in children)
            if isinstance(event, yaml.SequenceStartEvent):
                node = YamlNode(children, span, size=size, characters=characters, depth=depth)
            else:
                values, keys = self._build_mapping(children)
                node = YamlNode(values, span, keys=keys, size=size, characters=characters, depth=depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _add_to_size(self, nodes: int, characters: int, level: int, span: Span) -> None:
        """Add to the running totals, and raise a `SpecError` at `span` if the spec is now over a limit."""
        self._node_count += nodes
        self._character_count += characters
        if level > limits.SPEC_DEPTH:
            raise SpecError(Problem(_TOO_DEEP, span))
        if self._node_count > limits.SPEC_NODES or self._character_count > limits.SPEC_CHARACTERS:
            limit = f"the limit of {limits.SPEC_NODES:,} values or {limits.SPEC_CHARACTERS:,} characters"
            raise SpecError(Problem(f"with its aliases written out, the spec is over {limit}", span))

    def _build_mapping(self, children: list[YamlNode]) -> tuple[dict[str, YamlNode], dict[str, Span]]:
        """Pair up alternating keys and values, and return the values and the keys' positions by key.

        The merge key `<<` copies in the entries of other mappings. An explicit key may override one of those.
        """
        values: dict[str, YamlNode] = {}
        keys: dict[str, Span] = {}
        explicit_keys: dict[str, Span] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            name = key.value
            if not isinstance(name, str):
                self.problems.append(Problem("a key must be a plain name", key.span, "put it in quotes"))
            elif name in explicit_keys:
                hint = f"it is already on line {explicit_keys[name].line}"
                self.problems.append(Problem(f"repeated key {quoted(name)}", key.span, hint))
            elif name == "<<" and key.span.length == 2:
                for source in value.value if isinstance(value.value, list) else [value]:
                    if isinstance(source.value, dict):
                        values |= {
                            merged_key: node
                            for merged_key, node in source.value.items()
                            if merged_key not in values
                        }
                        keys = source.keys | keys
                    else:
                        self.problems.append(Problem("'<<' merges mappings only", key.span))
            else:
                values[name], keys[name], explicit_keys[name] = value, key.span, key.span
                _warn_of_capitalised_null(name, value)
        return values, keys


def _warn_of_capitalised_null(key: str, node: YamlNode) -> None:
    """Warn that an unquoted `Null` or `NULL` is read as text, although other YAML readers take it for null.

    There is no warning where it is given as a marker of missing values, since the text is what is meant.
    """
    unquoted = node.span.length == node.characters
    if node.value in ("Null", "NULL") and unquoted and key not in ("missing", "missing_values"):
        hint = "write null for no value, or put the text in quotes"
        warn(str(Problem(f"{node.value} is read as text", node.span, hint)))


class _EntryStart(NamedTuple):
    """The line and column, counted from 0, at which an entry of a spec starts."""

    line: int
    column: int
    entry: EntryPath


class _Comment(NamedTuple):
    """A comment's text and position, counted from 0. It is `alone` if no YAML precedes it on its line."""

    line: int
    column: int
    alone: bool
    text: str


def read_comments(text: str) -> Comments:
    """Collect the comments and blank lines of a spec's text, each under the entry that it belongs to.

    A comment belongs to the entry on its line or that it is indented within, and otherwise to the next.
    Blank lines go with the comment or the entry that follows them.
    """
    starts, source_lines = list(_find_entry_starts(text)), text.split("\n")
    start_lines = [start.line for start in starts]
    above: list[str] = []
    below: list[str] = []
    trailing: dict[EntryPath, str] = {}
    above_entry: dict[EntryPath, list[str]] = defaultdict(list)
    # The comments among an entry's own lines, which are written over it since it may become one line.
    inside_entry: dict[EntryPath, list[str]] = defaultdict(list)
    for comment in _find_comments(text):
        with_blank_lines = [*_find_blank_lines_above(source_lines, comment.line), comment.text]
        if not (entries_begun := bisect_right(start_lines, comment.line)):
            above += with_blank_lines
            continue
        previous = starts[entries_begun - 1]
        # The empty path stands for the end of the text.
        following = starts[entries_begun] if entries_begun < len(starts) else _EntryStart(0, 0, ())
        if comment.line == previous.line:
            trailing[previous.entry] = comment.text
        elif not comment.alone or comment.column > max(previous.column, following.column):
            inside_entry[previous.entry].append(comment.text)
        elif (
            _is_feature(previous.entry)
            and len(following.entry) < 2
            and (comment.column or not following.entry)
        ):
            # The comment follows the last feature, and is indented or ends the text.
            below += with_blank_lines
        else:
            above_entry[following.entry] += with_blank_lines
    # Several entries may start on one line, and the blank lines above it belong to the first.
    for line, entry in {start.line: start.entry for start in reversed(starts)}.items():
        if blank := _find_blank_lines_above(source_lines, line):
            (above if line == start_lines[0] else above_entry[entry]).extend(blank)
    for entry, texts in inside_entry.items():
        above_entry[entry] += texts
    beside = {str(entry[1]): trailing.pop(entry) for entry in list(trailing) if _is_feature(entry)}
    return Comments(above, beside, below, dict(above_entry), trailing)


def _find_blank_lines_above(source_lines: Sequence[str], line: int) -> list[str]:
    """Return one `BLANK_LINE` for each empty line that stands directly above this one."""
    first = line = min(line, len(source_lines))
    while first and not source_lines[first - 1].strip():
        first -= 1
    return [BLANK_LINE] * (line - first)


def _is_feature(entry: EntryPath) -> bool:
    return len(entry) == 2 and entry[0] == "features"


def _find_entry_starts(text: str) -> Iterator[_EntryStart]:
    """Yield the start of each top-level key, and of each entry directly under one of `_SECTIONS`."""
    root = yaml.compose(text, yaml.SafeLoader)
    for key, value in root.value if root else ():
        yield _EntryStart(key.start_mark.line, key.start_mark.column, (key.value,))
        if key.value not in _SECTIONS or value.id == "scalar":
            continue
        for index, item in enumerate(value.value):
            node, name = (item, index) if value.id == "sequence" else (item[0], item[0].value)
            # An alias points back to where its anchor stands.
            yield _EntryStart(
                max(node.start_mark.line, key.start_mark.line), node.start_mark.column, (key.value, name)
            )


def _find_comments(text: str) -> Iterator[_Comment]:
    """Yield each comment in order. PyYAML drops them, so they are found in the gaps between its tokens."""
    end, line = 0, 0
    for token in yaml.scan(text, yaml.SafeLoader):
        starts_line = end == 0 or text[end - 1] == "\n"
        for index, gap_line in enumerate(text[end : token.start_mark.index].split("\n")):
            before, mark, body = gap_line.partition("#")
            if mark:
                yield _Comment(
                    line + index, len(before), bool(index) or starts_line, body.removeprefix(" ").rstrip()
                )
        token_text = text[token.start_mark.index : token.end_mark.index]
        # The first line of a block of text is part of its token.
        if token_text.startswith(("|", ">")) and "#" in (header := token_text.partition("\n")[0]):
            yield _Comment(token.start_mark.line, 0, False, header.partition("#")[2].strip())
        if token.end_mark.index > end:
            end, line = token.end_mark.index, token.end_mark.line
