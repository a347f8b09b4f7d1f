"""Finds what Prometheus' regular expressions (RE2) lack of those that promql-parser accepts (Rust's `regex`)."""

from __future__ import annotations

import re

_MAX_REPEATS = 1000  # also for the product of nested counts
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\."
_TOKEN = re.compile(
    rf"{_ESCAPE}"
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]"  # a character class
    r"|\((?:\?P?<[^>]*>|\?[\w-]*:|\?[\w-]*(?=\)))?"  # the start of a group, with its name or flags
    r"|(?P<repeat>[*+?]|\{(?P<counts>\d+(?:,\d*)?)\})\??"
    r"|.",
    re.DOTALL,
)
_GROUP_START = re.compile(r"\((?:\?P?<\w+>|\?[imsU-]*:?)?", re.ASCII)
_IN_CLASS = re.compile(rf"{_ESCAPE}|\[:\^?\w+:\]", re.DOTALL)
_POSIX_CLASSES = "alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit"
_UNKNOWN_ESCAPE_OR_CLASS = re.compile(rf"\\[uU]|\\[pP]\{{.*[=:].*\}}|\[:\^?(?!(?:{_POSIX_CLASSES}):)\w+:\]")


def rejected_part(pattern: str) -> str | None:
    """The first part of a pattern that RE2 rejects, or None. The names of Unicode classes are not checked."""
    largest = [1]  # for each group that is open, the largest product of repeat counts in it so far
    repeats, previous_repeat = 1, ""  # of what the next repetition operator would apply to
    for token in _TOKEN.finditer(pattern):
        text = token[0]
        if token["repeat"]:
            repeats *= max(map(int, re.findall(r"\d+", token["counts"] or "1")))
            if previous_repeat or repeats > _MAX_REPEATS:
                return previous_repeat + text
        elif text.startswith("("):
            if not _GROUP_START.fullmatch(text):
                return text
            largest.append(repeats := 1)
        elif text == ")":
            if len(largest) == 1:
                return text
            repeats = largest.pop()
        else:
            repeats = 1
            parts = _IN_CLASS.findall(text[1:]) if text.startswith("[") else [text]
            if unknown := next(filter(_UNKNOWN_ESCAPE_OR_CLASS.fullmatch, parts), None):
                return str(unknown)
        largest[-1] = max(largest[-1], repeats)
        previous_repeat = text if token["repeat"] else ""
    return None
