"""Reads one YAML file into nodes that keep their positions, with every scalar still as it was typed."""

from __future__ import annotations

import codecs
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from fleetgen.problems import Check, Position, Problem, RefusedError

MOST_BYTES = 2 * 1024 * 1024
MOST_DEPTH = 40
MOST_VALUES = 200_000

UNREADABLE = Check("file/unreadable", "The spec, or a file that it includes, cannot be opened.")
ENCODING = Check("file/encoding", "Specs are UTF-8, or UTF-16 with a byte-order mark.")
TOO_LARGE = Check(
    "file/limit",
    f"A file may have {MOST_BYTES >> 20} MiB, {MOST_DEPTH} levels of nesting, and {MOST_VALUES:,} values once its "
    "aliases are expanded.",
)
SYNTAX = Check("yaml/syntax", "The file is not one YAML 1.2 document.")
DUPLICATE_KEY = Check("yaml/duplicate-key", "Most YAML readers would silently keep only the last of the two.")


@dataclass(eq=False)
class Node:
    at: Position
    text: str | None = None
    plain: bool = False  # a scalar without quotes
    entries: dict[str, tuple[Position, Node]] | None = None
    elements: list[Node] | None = None
    size: int = 1  # values, with aliases expanded
    depth: int = 1

    @property
    def null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


def read_yaml(path: Path, problems: list[Problem], asked_at: Position | None = None) -> Node:
    """Raises where the file cannot be read at all, and adds lesser problems to the list."""
    return parse_yaml(read_text(path, asked_at), str(path), problems)


def read_text(path: Path, asked_at: Position | None = None) -> str:
    start = Position(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = f"cannot read {path}: {getattr(error, 'strerror', error)}"
        raise RefusedError(UNREADABLE(asked_at or start, cause, "Check the path and its permissions.")) from None
    if len(data) > MOST_BYTES:
        fix = "Move teams into files of their own, under `include`."
        raise RefusedError(TOO_LARGE(start, f"the file is larger than {MOST_BYTES >> 20} MiB", fix))
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        *before, line = error.object[: error.start].decode(encoding, "replace").split("\n")
        at = Position(str(path), len(before) + 1, len(line) + 1)
        raise RefusedError(ENCODING(at, "the file is not valid UTF-8 or UTF-16 here", "Save it as UTF-8.")) from None


def parse_yaml(text: str, file: str, problems: list[Problem]) -> Node:
    composer = _Composer(file, text.split("\n"), problems)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for event in YAML(typ="safe", pure=True).parse(text):
                composer.take(event)
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise RefusedError(composer.syntax_problem(error, text)) from None
    return composer.root or Node(composer.position(0, 0), "", plain=True)


@dataclass
class _Composer:
    """Builds nodes from the parser's events without recursion, so that the limits hold before the work is done."""

    file: str
    lines: list[str]
    problems: list[Problem]
    root: Node | None = None
    open: list[tuple[Node, str | None, list[Node]]] = field(default_factory=list)
    anchors: dict[str, Node] = field(default_factory=dict)

    def position(self, line: int, column: int) -> Position:
        line = min(line, len(self.lines) - 1)
        return Position(self.file, line + 1, column + 1, self.lines[line])

    def take(self, event: Any) -> None:
        at = self.position(event.start_mark.line, event.start_mark.column)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                fix = 'Define the anchor earlier. If this is a glob, put it in quotes: "*-dev".'
                raise RefusedError(SYNTAX(at, f"`*{event.anchor}` is an alias of nothing", fix))
            self._add(self.anchors[event.anchor], None, at)
        elif isinstance(event, events.NodeEvent):
            self._start(event, at)
        elif isinstance(event, events.CollectionEndEvent):
            node, anchor, members = self.open.pop()
            node.depth += max((member.depth for member in members), default=0)
            if node.entries is None:
                node.elements = members
            else:
                self._pair(node.entries, members)
            self._add(node, anchor, node.at)

    def _start(self, event: Any, at: Position) -> None:
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise RefusedError(SYNTAX(at, f"the tag `{event.tag}` means nothing here", "Remove it, or quote the text."))
        if isinstance(event, events.ScalarEvent):
            try:
                text = event.value.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON escapes in pairs
            except UnicodeDecodeError:
                raise RefusedError(ENCODING(at, "an escape here is not a character", "Type the character.")) from None
            self._add(Node(at, text, plain=not event.style and not event.tag), event.anchor, at)
        else:
            self.open.append(
                (Node(at, entries={} if isinstance(event, events.MappingStartEvent) else None), event.anchor, [])
            )
            self._limit(at, 0, 0)

    def _add(self, node: Node, anchor: str | None, at: Position) -> None:
        if anchor:
            self.anchors[anchor] = node
        if self.open:
            parent, _, members = self.open[-1]
            members.append(node)
            parent.size += node.size
            self._limit(at, parent.size, node.depth)
        elif self.root is None or self.root.null:
            self.root = node
        elif not node.null:
            raise RefusedError(SYNTAX(at, "a second YAML document starts here", "Keep one document in each file."))

    def _limit(self, at: Position, size: int, depth: int) -> None:
        if len(self.open) + depth > MOST_DEPTH:
            raise RefusedError(TOO_LARGE(at, f"the nesting is deeper than {MOST_DEPTH} levels", "Flatten it."))
        if size > MOST_VALUES:
            raise RefusedError(TOO_LARGE(at, f"this expands to over {MOST_VALUES:,} values", "Use fewer aliases."))

    def _pair(self, entries: dict[str, tuple[Position, Node]], members: list[Node]) -> None:
        merged: list[Node] = []
        for key, value in zip(members[::2], members[1::2], strict=True):
            if key.text is None:
                fix = "Use plain text as a key. A template such as `{{ name }}` must be filled in first."
                self.problems.append(SYNTAX(key.at, "a key cannot be a list or a mapping", fix))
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

    def syntax_problem(self, error: Exception, text: str) -> Problem:
        if isinstance(error, ReaderError):
            *before, line = text[: error.position].split("\n")
            fix = "Remove it, and save the file as UTF-8."
            return ENCODING(self.position(len(before), len(line)), "the file has a control character here", fix)
        if not isinstance(error, MarkedYAMLError) or not error.problem_mark:
            return SYNTAX(self.position(0, 0), f"this is not YAML 1.2: {error}", "Check its directives and escapes.")
        at = self.position(error.problem_mark.line, error.problem_mark.column)
        if "\t" in at.source_line[: at.column]:
            return SYNTAX(at, "YAML does not allow a tab here", "Indent with spaces.")
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        return SYNTAX(
            at, f"{error.problem}{began}", "Check the indentation, brackets and quotes at and before this line."
        )
