"""Parses YAML and JSON into plain data whose texts know their place in the file.

The spec's loader does not serve here: these files have many documents, tags and repeated keys, and can be far larger.
"""

from __future__ import annotations

import json
import json.decoder
import json.scanner
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from fleetgen.load.read import FAST_LOADER
from fleetgen.problems import Position


class DocumentError(ValueError):
    """The text is neither YAML nor JSON."""

    def __init__(self, cause: str, at: Position) -> None:
        super().__init__(cause)
        self.at = at


@dataclass(frozen=True, eq=False)
class Stream:
    """The text of a file or, given `inside`, of a value that holds a whole document, as in a ConfigMap."""

    file: str
    text: str
    inside: Located | None = None

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, index: int) -> Position:
        """Where a character is in the file. Inside a value that is not a `|` block, that is the value's start."""
        line = bisect_right(self._line_starts, index) - 1
        column = index - self._line_starts[line]
        if self.inside is None:
            return Position(self.file, line + 1, column + 1, self.lines[line])
        outer = self.inside.stream
        if not self.inside.literal_block:
            return outer.position(self.inside.start)
        outer_line = min(bisect_right(outer._line_starts, self.inside.start) + line, len(outer.lines) - 1)
        indent = max(0, len(outer.lines[outer_line]) - len(self.lines[line]))
        return outer.position(outer._line_starts[outer_line] + indent + column)


class Located(str):
    """A text value, with the characters of its stream that it was written in."""

    stream: Stream
    start: int
    end: int
    literal_block: bool

    def position(self, word: str = "") -> Position:
        """The place of the word's first use in this value, or else of the value."""
        found = word and re.compile(rf"(?<![\w$]){re.escape(word)}(?!\w)").search(
            self.stream.text, self.start, self.end
        )
        return self.stream.position(found.start() if found else self.start)


def _located(value: str, stream: Stream, start: int, end: int, literal_block: bool = False) -> Located:
    text = Located(value.encode("utf-8", "replace").decode())  # JSON can escape half of a surrogate pair
    text.stream, text.start, text.end, text.literal_block = stream, start, end, literal_block
    return text


def documents(stream: Stream) -> list[Any]:
    """The documents of a stream. Raises DocumentError if it cannot be parsed."""
    not_json = None
    if stream.text.lstrip().startswith(("{", "[")):
        try:
            return [_json(stream)]
        except json.JSONDecodeError as error:
            not_json = DocumentError(f"it is not JSON: {error.msg}", stream.position(error.pos))
        except (RecursionError, ValueError):
            raise DocumentError("it has too deep a nesting or too long a number", stream.position(0)) from None
    try:
        return _yaml(stream)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"it is not YAML: {getattr(error, 'problem', None) or getattr(error, 'reason', error)}"
        raise not_json or DocumentError(cause, stream.position(mark.index if mark else 0)) from None


def _json(stream: Stream) -> Any:
    """Only the standard library's Python scanner lets a caller see where each string starts."""
    decoder: Any = json.JSONDecoder(strict=False)
    scan_string = decoder.parse_string

    def parse_string(text: str, start: int, strict: bool) -> tuple[Located, int]:
        value, end = scan_string(text, start, strict)
        return _located(value, stream, start, end), end

    decoder.parse_string = parse_string
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(stream.text)


def _yaml(stream: Stream) -> list[Any]:
    """An alias is the same object as its anchor, so aliases that multiply cost nothing."""
    roots: list[Any] = []
    unfinished: list[tuple[str | None, list[Any]]] = [(None, roots)]
    anchors: dict[str | None, Any] = {}
    for event in yaml.parse(stream.text, FAST_LOADER):
        value: Any
        match event:
            case yaml.CollectionStartEvent():
                unfinished.append((event.anchor, []))
                continue
            case yaml.CollectionEndEvent():
                anchor, members = unfinished.pop()
                value = anchors[anchor] = _mapping(members) if isinstance(event, yaml.MappingEndEvent) else members
            case yaml.ScalarEvent(start_mark=start, end_mark=end) if start and end:
                value = anchors[event.anchor] = _located(
                    event.value, stream, start.index, end.index, event.style == "|"
                )
            case yaml.AliasEvent():
                if event.anchor not in anchors:
                    raise ValueError(f"`*{event.anchor}` is an alias of nothing")
                value = anchors[event.anchor]
            case _:
                continue
        unfinished[-1][1].append(value)
    return roots


def _mapping(members: list[Any]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in zip(members[::2], members[1::2], strict=True):
        if not isinstance(key, str):
            raise ValueError("it has a template such as `{{ name }}`, or a key that is not text")
        if key in entries and not isinstance(value, str):
            # Joined files repeat `groups`. Keeping only the last would pass the other's queries in silence.
            value = [entries[key], value]
        entries[key] = value
    merged = entries.pop("<<", [])
    for source in merged if isinstance(merged, list) else [merged]:
        entries = source | entries if isinstance(source, dict) else entries
    return entries
