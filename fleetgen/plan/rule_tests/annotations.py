"""Reads an alert's annotation templates: the labels that they need, and their text where the labels decide it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import quote_plus

_ACTION = re.compile(r"\{\{ *(.*?) *\}\}")
_LABEL = re.compile(r"\$labels\.(\w+)( \| urlquery)?")
_CHOICE = re.compile(r'(else )?if eq \$labels\.(\w+) "([^"\\]*)"')
_LITERAL = re.compile(r'"([^"\\]*)"')
_BLOCK = re.compile(r"(if|with|range)\b")


def needed_labels(templates: Iterable[str]) -> list[str]:
    """The labels that leave a hole in the text if they are empty. A label that a block may skip is not among them."""
    return sorted(set().union(*map(_needed_by, templates)))


@lru_cache(maxsize=1024)
def _needed_by(template: str) -> frozenset[str]:
    needed, depth = set(), 0
    for action in (action.strip("- ") for action in _ACTION.findall(template)):
        if not depth and (_CHOICE.fullmatch(action) or action.startswith("$labels.")):
            needed.add(_LABEL.findall(action)[0][0])
        depth += bool(_BLOCK.match(action)) - (action == "end")
    return frozenset(needed)


_split = lru_cache(maxsize=1024)(_ACTION.split)


def expanded(template: str, labels: Mapping[str, str]) -> str | None:
    """The template's text for an alert with these labels, or None if it has `$value` or other Go template syntax.

    A label that is not given, and a choice with no branch for its label, expand to a note. No page equals that text.
    """
    text, *rest = _split(template)
    chosen: bool | None = None  # within a choice: whether one of its branches has been taken
    shown = True
    for action, following in zip(rest[::2], rest[1::2], strict=True):
        piece = ""
        if label := _LABEL.fullmatch(action):
            value = labels.get(label[1])
            piece = f"<a value of the label {label[1]}>" if not value else quote_plus(value) if label[2] else value
        elif literal := _LITERAL.fullmatch(action):
            piece = literal[1]
        elif (choice := _CHOICE.fullmatch(action)) and bool(choice[1]) == (chosen is not None):
            shown = not chosen and labels.get(choice[2]) == choice[3]
            chosen = chosen or shown
        elif action == "else" and chosen is not None:
            shown, chosen = not chosen, True
        elif action == "end" and chosen is not None:
            piece, chosen, shown = "" if chosen else "<a branch for these labels>", None, True
        else:
            return None
        text += piece + following if shown else ""
    return text
