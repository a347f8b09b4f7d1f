"""Builds a tree of nodes from a YAML parser's events. Nodes keep their positions, and scalars stay as typed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from fleetgen.load.limits import MAX_DEPTH, MAX_VALUES, too_deep, too_many_values
from fleetgen.problems import Check, Position, Problem, RefusedError

ENCODING = Check(
    "file/encoding", "A spec and the files that it names are text in UTF-8, or in UTF-16 with a byte-order mark."
)
SYNTAX = Check("yaml/syntax", "The file is not one YAML 1.2 document.")
DUPLICATE_KEY = Check("yaml/duplicate-key", "Most YAML readers would silently keep only the last of the two.")

QUOTE_GLOB = 'If this is a glob, put it in quotes: "*-dev".'


@dataclass(eq=False, slots=True)
class YamlNode:
    """A scalar (`text`), a mapping (`entries`, each with its key's position) or a list (`elements`)."""

    at: Position
    text: str | None = None
    plain: bool = False  # a scalar without quotes
    entries: dict[str, tuple[Position, YamlNode]] | None = None
    elements: list[YamlNode] | None = None
    size: int = 1  # how many nodes it has, itself included, with aliases expanded
    depth: int = 1

    @property
    def null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


def position_at(text: str, file: str, index: int) -> Position:
    """The position of the character at an index of a file's text."""
    line_start = text.rfind("\n", 0, index) + 1
    return Position(file, text.count("\n", 0, index) + 1, index - line_start + 1, text[line_start:].partition("\n")[0])


def follows_comma(at: Position) -> bool:
    """Whether a comma, with at most one space after it, comes just before the position."""
    return at.source_line[max(0, at.column - 3) : at.column - 1].rstrip().endswith(",")


@dataclass
class Composer:
    """Builds nodes from either parser's events without recursion, so that the limits hold before the work is done."""

    file: str
    lines: list[str]
    problems: list[Problem] = field(default_factory=list)
    root: YamlNode | None = None
    # Each collection that has started and not ended, with its anchor and its members so far.
    open: list[tuple[YamlNode, str | None, list[YamlNode]]] = field(default_factory=list)
    anchors: dict[str, YamlNode] = field(default_factory=dict)
    values: int = 0  # how many nodes there are so far, with aliases expanded

    def position(self, line: int, column: int) -> Position:
        line = min(line, len(self.lines) - 1)
        return Position(self.file, line + 1, column + 1, self.lines[line])

    def compose(self, events: Iterable[Any]) -> None:
        for event in events:
            match type(event).__name__:
                case "ScalarEvent":
                    at = self._begin(event)
                    self._add(YamlNode(at, _text(event.value, at), not event.style and not event.tag), event.anchor)
                case "MappingStartEvent":
                    self.open.append((YamlNode(self._begin(event), entries={}), event.anchor, []))
                case "SequenceStartEvent":
                    self.open.append((YamlNode(self._begin(event)), event.anchor, []))
                case "MappingEndEvent" | "SequenceEndEvent":
                    self._end(*self.open.pop())
                case "AliasEvent":
                    self._alias(event.anchor, self.position(event.start_mark.line, event.start_mark.column))

    def _begin(self, event: Any) -> Position:
        at = self.position(event.start_mark.line, event.start_mark.column)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise RefusedError(SYNTAX(at, f"the tag `{event.tag}` means nothing here", "Remove it, or quote the text."))
        self._count(at, 1, 1)
        return at

    def _end(self, node: YamlNode, anchor: str | None, members: list[YamlNode]) -> None:
        node.size += sum(member.size for member in members)
        node.depth += max((member.depth for member in members), default=0)
        if node.entries is None:
            node.elements = members
        else:
            self._pair(node.entries, members)
        self._add(node, anchor)

    def _alias(self, anchor: str, at: Position) -> None:
        if not (node := self.anchors.get(anchor)):
            fix = f"Define the anchor earlier. {QUOTE_GLOB}"
            raise RefusedError(SYNTAX(at, f"`*{anchor}` is an alias of nothing", fix))
        self._count(at, node.size, node.depth)
        self._add(node, None)

    def _add(self, node: YamlNode, anchor: str | None) -> None:
        if anchor:
            self.anchors[anchor] = node
        if self.open:
            self.open[-1][2].append(node)
        elif self.root is None or self.root.null:
            self.root = node
        elif not node.null:
            fix = "Keep one document in each file."
            raise RefusedError(SYNTAX(node.at, "a second YAML document starts here", fix))

    def _count(self, at: Position, size: int, depth: int) -> None:
        self.values += size
        if len(self.open) + depth > MAX_DEPTH:
            raise too_deep(at)
        if self.values > MAX_VALUES:
            raise too_many_values(at)

    def _pair(self, entries: dict[str, tuple[Position, YamlNode]], members: list[YamlNode]) -> None:
        merged: list[YamlNode] = []
        for key, value in _pairs(members):
            if key.text is None:
                fix = "Use plain text as a key. A template such as `{{ name }}` must be filled in first."
                self.problems.append(SYNTAX(key.at, "a key cannot be a list or a mapping", fix))
            elif key.text.endswith("\n"):  # which the `$` of a schema's pattern would let through
                self.problems.append(SYNTAX(key.at, "this key ends in a line break", "Remove the line break."))
            elif key.plain and key.text == "<<":
                merged += [value] if value.elements is None else value.elements
            elif key.text in entries:
                cause = f"`{key.text}` is given twice; the first is on line {entries[key.text][0].line}"
                self.problems.append(DUPLICATE_KEY(key.at, cause, "Remove or rename one of the two."))
            else:
                entries[key.text] = (key.at, value)
        for source in merged:
            if source.entries is None:
                self.problems.append(SYNTAX(source.at, "`<<` merges only mappings", "Give it an alias of a mapping."))
            for name, entry in (source.entries or {}).items():
                entries.setdefault(name, entry)


def _text(value: str, at: Position) -> str:
    """A scalar's text, with each surrogate pair joined into one character. JSON escapes an emoji as such a pair."""
    try:
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise RefusedError(ENCODING(at, "an escape here is not a character", "Type the character.")) from None


def _pairs(members: list[YamlNode]) -> list[tuple[YamlNode, YamlNode]]:
    """Pairs a mapping's keys with their values.

    YAML reads `{cost: 2,50}` as two keys. This joins the number again, so that the error is about its comma.
    """
    pairs: list[tuple[YamlNode, YamlNode]] = []
    for key, value in zip(members[::2], members[1::2], strict=True):
        before = pairs[-1][1] if pairs and value.null and follows_comma(key.at) else None
        if before and re.fullmatch(r"[0-9][0-9.,]*,[0-9][0-9.]*", joined := f"{before.text},{key.text}"):
            pairs[-1] = (pairs[-1][0], replace(before, text=joined))
        else:
            pairs.append((key, value))
    return pairs
