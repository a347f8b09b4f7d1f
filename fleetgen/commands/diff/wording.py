"""Writes names and lists for the sentences of a diff."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_MAX_NAMED = 12


def code(text: str) -> str:
    """A Markdown code span, even for text that has backticks in it."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def listed(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(map(code, names))


def first_few(names: Sequence[str]) -> str:
    """The first names, and a count of the others."""
    if len(names) <= _MAX_NAMED:
        return listed(names)
    return f"{listed(names[:_MAX_NAMED])} and {len(names) - _MAX_NAMED:,} more"
