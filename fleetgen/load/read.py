"""Reads one YAML file into nodes that keep their positions, with every scalar still as it was typed."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from fleetgen.problems import Check, Position, Problem, RefusedError

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 100_000

UNREADABLE = Check("file/unreadable", "The spec, or a file that it includes, cannot be opened.")
ENCODING = Check("file/encoding", "Specs are UTF-8, or UTF-16 with a byte-order mark.")
TOO_LARGE = Check(
    "file/limit",
    f"A file may have {MAX_BYTES >> 20} MiB and {MAX_DEPTH} levels of nesting. A spec and its includes may have "
    f"{MAX_VALUES:,} keys and values, with aliases expanded.",
)
SYNTAX = Check("yaml/syntax", "The file is not one YAML 1.2 document.")
DUPLICATE_KEY = Check("yaml/duplicate-key", "Most YAML readers would silently keep only the last of the two.")

FAST_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # keeps every scalar as text
_MAX_STRICT_WORK = 12_000  # roughly in values: what ruamel.yaml reads in half a second
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_QUOTE_GLOB = 'If this is a glob, put it in quotes: "*-dev".'


@dataclass(eq=False, slots=True)
class YamlNode:
    at: Position
    text: str | None = None
    plain: bool = False  # a scalar without quotes
    entries: dict[str, tuple[Position, YamlNode]] | None = None
    elements: list[YamlNode] | None = None
    size: int = 1  # values, with aliases expanded
    depth: int = 1

    @property
    def null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


def follows_comma(at: Position) -> bool:
    return at.source_line[max(0, at.column - 3) : at.column - 1].rstrip().endswith(",")


def read_yaml(path: Path, problems: list[Problem], asked_at: Position | None = None) -> YamlNode:
    """Raises where the file cannot be read at all, and adds lesser problems to the list."""
    return parse_yaml(read_text(path, asked_at), str(path), problems)


def read_text(path: Path, asked_at: Position | None = None) -> str:
    start = Position(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = f"cannot read {path}: {getattr(error, 'strerror', error)}"
        raise RefusedError(UNREADABLE(asked_at or start, cause, "Check the path and its permissions.")) from None
    if len(data) > MAX_BYTES:
        fix = "Move teams into files of their own, under `include`."
        raise RefusedError(TOO_LARGE(start, f"the file is larger than {MAX_BYTES >> 20} MiB", fix))
    return decode(data, str(path))


def decode(data: bytes, file: str) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        *before, line = error.object[: error.start].decode(encoding, "replace").split("\n")
        at = Position(file, len(before) + 1, len(line) + 1)
        raise RefusedError(ENCODING(at, "the file is not valid UTF-8 or UTF-16 here", "Save it as UTF-8.")) from None


def parse_yaml(text: str, file: str, problems: list[Problem]) -> YamlNode:
    """libyaml is about ten times faster, so it goes first. ruamel.yaml decides on what libyaml, at 1.1, refuses,
    unless the file is so large that a refusal would take seconds."""
    composer = _Composer(file, text.split("\n"))
    if odd := re.search(r"(?m)^ *([\w./-]+:|-)?[\xa0\u2000-\u200b\u3000]", text):  # pasted from a web page
        at = composer.position(text.count("\n", 0, odd.start()), len(odd[0]) - 1)
        raise RefusedError(SYNTAX(at, "YAML reads this no-break or typographic space as text", "Type a plain space."))
    if control := _CONTROL.search(text):
        at = composer.position(text.count("\n", 0, control.start()), len(text[: control.start()].rpartition("\n")[2]))
        fix = "Remove it, and save the file as UTF-8."
        raise RefusedError(ENCODING(at, "the file has a control character here", fix))
    try:
        composer.compose(yaml.parse(text, FAST_LOADER))
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and "nesting" in f"{error.problem}":
            raise _too_deep(composer.position(error.problem_mark.line, error.problem_mark.column)) from None
        if len(text) // 20 + sum(map(text.count, ",:\n")) > _MAX_STRICT_WORK:
            raise RefusedError(_not_yaml(error, composer)) from None
        composer = _Composer(file, composer.lines)
        _compose_strictly(text, composer)
    problems += composer.problems
    return composer.root or YamlNode(composer.position(0, 0), "", plain=True)


def _compose_strictly(text: str, composer: _Composer) -> None:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with warnings.catch_warnings(action="ignore"):
            composer.compose(YAML(typ="safe", pure=True).parse(text))
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise RefusedError(_not_yaml(error, composer)) from None


def _not_yaml(error: Any, composer: _Composer) -> Problem:
    """From either parser's error."""
    if not (mark := getattr(error, "problem_mark", None)):
        return SYNTAX(composer.position(0, 0), f"this is not YAML 1.2: {error}", "Check its directives and escapes.")
    began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return _syntax_problem(composer.position(mark.line, mark.column), f"{error.problem}{began}")


def _syntax_problem(at: Position, cause: str) -> Problem:
    if "\t" in at.source_line[: at.column]:
        return SYNTAX(at, "YAML does not allow a tab here", "Indent with spaces.")
    if at.source_line.startswith("```"):
        return SYNTAX(at, "this is a Markdown fence", "Remove the line.")
    if "alias" in cause:
        return SYNTAX(at, cause, _QUOTE_GLOB)
    return SYNTAX(at, cause, "Check the indentation, brackets and quotes at and before this line.")


@dataclass
class _Composer:
    """Builds nodes from either parser's events without recursion, so that the limits hold before the work is done."""

    file: str
    lines: list[str]
    problems: list[Problem] = field(default_factory=list)
    root: YamlNode | None = None
    open: list[tuple[YamlNode, str | None, list[YamlNode]]] = field(default_factory=list)
    anchors: dict[str, YamlNode] = field(default_factory=dict)
    values: int = 0  # so far, with aliases expanded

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
            fix = f"Define the anchor earlier. {_QUOTE_GLOB}"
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
            raise _too_deep(at)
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


def _too_deep(at: Position) -> RefusedError:
    return RefusedError(TOO_LARGE(at, f"the nesting is deeper than {MAX_DEPTH} levels", "Flatten it."))


def too_many_values(at: Position) -> RefusedError:
    cause = f"with its aliases expanded, the spec passes {MAX_VALUES:,} keys and values here"
    return RefusedError(TOO_LARGE(at, cause, "Use fewer aliases, and globs in place of long lists."))


def _text(value: str, at: Position) -> str:
    try:
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON's pairs
    except UnicodeDecodeError:
        raise RefusedError(ENCODING(at, "an escape here is not a character", "Type the character.")) from None


def _pairs(members: list[YamlNode]) -> list[tuple[YamlNode, YamlNode]]:
    """Keys with their values. YAML reads `{cost: 2,50}` as two keys; this joins the number, to be refused as one."""
    pairs: list[tuple[YamlNode, YamlNode]] = []
    for key, value in zip(members[::2], members[1::2], strict=True):
        before = pairs[-1][1] if pairs and value.null and follows_comma(key.at) else None
        if before and re.fullmatch(r"[0-9][0-9.,]*,[0-9][0-9.]*", joined := f"{before.text},{key.text}"):
            pairs[-1] = (pairs[-1][0], replace(before, text=joined))
        else:
            pairs.append((key, value))
    return pairs
