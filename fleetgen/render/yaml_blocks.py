"""Writes the usual forms of block YAML directly: the same text as libyaml's emitter, in a fraction of its time."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import yaml

_COLLECTIONS = dict, list, tuple
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F)) + b"\n"
_INDICATOR = re.compile(r"""[ #,\[\]{}&*!|>'"%@`]|[-?:](?: |$)|---|\.\.\.""")
_SPACE_OR_BREAK_BEFORE_BREAK = re.compile(r"\n(?<=[ \n]\n)")  # a search is fastest if it starts with a literal
_LONGEST_KEY = 120  # bytes. The emitter writes a much longer key after `? `


class UnusualYamlError(Exception):
    """The data needs a form that is left to the emitter, such as an escape or a complex key."""


def _require_no_escapes(text: str) -> None:
    others = text.encode().translate(None, _PRINTABLE_ASCII).decode()
    if others and (not others.isprintable() or max(others) > "\uffff"):
        raise UnusualYamlError


def _literal(text: str, indent: str) -> str:
    """Text of several lines as a literal block."""
    _require_no_escapes(text)
    if text[0] in " \n" or text.endswith((" ", "\n\n")):
        raise UnusualYamlError
    header, body = "|" if text.endswith("\n") else "|-", text.removesuffix("\n")
    if not _SPACE_OR_BREAK_BEFORE_BREAK.search(text):
        return f"{header}\n{indent}" + body.replace("\n", f"\n{indent}")
    if " \n" in text:
        raise UnusualYamlError
    return "\n".join([header, *(line and indent + line for line in body.split("\n"))])


class BlockWriter:
    """`event` gives the emitter's event for a scalar, which says how it is spelt and whether it needs quotes."""

    def __init__(self, event: Callable[[object], yaml.ScalarEvent]) -> None:
        self._event = event
        self._line = lru_cache(maxsize=8192, typed=True)(self._one_line)
        self._key = lru_cache(maxsize=8192, typed=True)(self._simple_key)

    def _one_line(self, value: object) -> str:
        event = self._event(value)
        text: str = event.value
        _require_no_escapes(text)
        if event.style == '"' and '"' not in text and "\\" not in text:
            return f'"{text}"'
        if event.style or "\n" in text:
            raise UnusualYamlError
        misread = _INDICATOR.match(text) or text.endswith((" ", ":")) or ": " in text or " #" in text
        return text if event.implicit[0] and not misread else "'" + text.replace("'", "''") + "'"

    def _simple_key(self, key: object) -> str:
        text = self._one_line(key)
        if key == "" or len(text.encode()) > _LONGEST_KEY:
            raise UnusualYamlError
        return text + ":"

    def document(self, data: object) -> str:
        """A mapping or list as YAML. Raises UnusualYamlError for what it does not write."""
        if not data or not isinstance(data, _COLLECTIONS):
            raise UnusualYamlError
        parts: list[str] = []
        (self._mapping if isinstance(data, dict) else self._sequence)(data, "", "", parts)
        return "".join(parts)

    def _mapping(self, entries: Any, start: str, indent: str, parts: list[str]) -> None:
        """Adds the lines to `parts`. The first begins with `start`, and the others with `indent`."""
        inner, line, key_of = indent + "  ", self._line, self._key
        for key, value in entries.items():
            if isinstance(value, str) and "\n" not in value:
                parts.append(f"{start}{key_of(key)} {line(value)}\n")
            elif not value or not isinstance(value, _COLLECTIONS):
                parts += start, key_of(key), " ", self._leaf(value, inner), "\n"
            elif isinstance(value, dict):
                self._mapping(value, f"{start}{key_of(key)}\n{inner}", inner, parts)
            else:
                self._sequence(value, f"{start}{key_of(key)}\n{indent}", indent, parts)
            start = indent

    def _sequence(self, elements: Any, start: str, indent: str, parts: list[str]) -> None:
        inner = indent + "  "
        for value in elements:
            if not value or not isinstance(value, _COLLECTIONS):
                parts.append(f"{start}- {self._leaf(value, inner)}\n")
            else:
                (self._mapping if isinstance(value, dict) else self._sequence)(value, f"{start}- ", inner, parts)
            start = indent

    def _leaf(self, value: object, indent: str) -> str:
        if isinstance(value, _COLLECTIONS):
            return "{}" if isinstance(value, dict) else "[]"
        return _literal(value, indent) if isinstance(value, str) and "\n" in value else self._line(value)
