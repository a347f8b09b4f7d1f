"""Reads kubectl's JSON or YAML one item at a time, and keeps only the parts of each that `init` looks at.

The list of 10,000 nodes is some hundred megabytes of text, mostly about images and conditions.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import yaml

from fleetgen.load.limits import MAX_DEPTH
from fleetgen.load.read import FAST_LOADER

_CHUNK = 1 << 20  # characters
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# The lists and mappings that are read under each of an item's parts. Scalars are always kept.
_READ = {"metadata": ("labels", "annotations"), "status": ("capacity", "allocatable"), "spec": ("pool", "devices")}


def slim_documents(stream: TextIO) -> list[Any] | None:
    """The documents in a seekable stream, or None if they are not well-formed JSON, or YAML of the usual kind."""
    for read in (_json_documents, _yaml_documents):
        stream.seek(0)
        try:
            return list(read(stream, _Slimmer()))
        except (ValueError, RecursionError, yaml.YAMLError):
            continue
    return None


class _Slimmer:
    """Cuts items down, and has them share their equal strings and one-entry mappings."""

    def __init__(self) -> None:
        self._entries: dict[str, Any] = {}

    def item(self, item: Any) -> Any:
        if isinstance(item, dict):
            for part, read in _READ.items():
                if isinstance(inner := item.get(part), dict):
                    item[part] = {k: v for k, v in inner.items() if k in read or not isinstance(v, dict | list)}
        return self._shared(item)

    def _shared(self, value: Any) -> Any:
        if isinstance(value, dict):
            found = {sys.intern(k): sys.intern(v) if isinstance(v, str) else self._shared(v) for k, v in value.items()}
            small = len(found) == 1 and not isinstance(next(iter(found.values())), dict | list)
            return self._entries.setdefault(repr(found), found) if small else found
        return [self._shared(element) for element in value] if isinstance(value, list) else value


class _JsonText:
    """The part of a JSON stream that has not been read yet. Raises ValueError where it is not as expected."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._text, self._at = stream, "", 0
        self._decode = json.JSONDecoder().raw_decode

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if more := self._stream.read(max(_CHUNK, len(rest))):
            self._text, self._at = rest + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise ValueError(f"expected one of {marks}")
        self._at += 1
        return mark

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except ValueError:
                if not self._read_more():
                    raise
            else:
                if len(self._text) - end > 2 or not self._read_more():  # or a number might go on
                    self._at = end
                    return value

    def members(self, brackets: str) -> Iterator[None]:
        """Stops before each member of a list or mapping, for the caller to read it."""
        self.take(brackets[0])
        if self.peek() == brackets[1]:
            self.take(brackets[1])
            return
        yield
        while self.take("," + brackets[1]) == ",":
            yield


def _json_documents(stream: TextIO, slim: _Slimmer) -> Iterator[Any]:
    text = _JsonText(stream)

    def items() -> list[Any]:
        return [slim.item(text.value()) for _ in text.members("[]")]

    def entry() -> tuple[str, Any]:
        if not isinstance(key := text.value(), str):
            raise ValueError("a key is not a string")
        text.take(":")
        return key, items() if key == "items" and text.peek() == "[" else text.value()

    while mark := text.peek():
        document = items() if mark == "[" else dict(entry() for _ in text.members("{}"))
        yield document if mark == "[" or "items" in document else slim.item(document)


def _yaml_documents(stream: TextIO, slim: _Slimmer) -> Iterator[Any]:
    """As a loader that keeps every scalar as text. Raises ValueError at an alias, a complex key or deep nesting."""
    unfinished: list[list[Any]] = [[]]  # the documents, and then the members so far of each open list or mapping
    for event in yaml.parse(stream, FAST_LOADER):
        if isinstance(event, yaml.ScalarEvent):
            unfinished[-1].append(event.value)
        elif isinstance(event, yaml.CollectionStartEvent) and len(unfinished) <= MAX_DEPTH:
            unfinished.append([])
        elif isinstance(event, yaml.SequenceEndEvent):
            members = unfinished.pop()
            unfinished[-1].append(members)
        elif isinstance(event, yaml.MappingEndEvent):
            members = unfinished.pop()
            if not all(isinstance(key, str) for key in members[::2]):
                raise ValueError("a key is not a string")
            found = dict(zip(members[::2], members[1::2], strict=True))
            is_item = len(unfinished) <= 3 and "metadata" in found
            unfinished[-1].append(slim.item(found) if is_item and "items" not in found else found)
        elif isinstance(event, yaml.AliasEvent | yaml.CollectionStartEvent):
            raise ValueError("an alias, or too deep")
    return iter(unfinished[0])
