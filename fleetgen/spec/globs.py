"""Namespace patterns: `*` stands for any run of characters, and `?` for one."""

from __future__ import annotations

import re


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def as_regex(pattern: str) -> str:
    """The pattern as a regex. Nothing needs escaping, since the schema allows no other special character."""
    return re.sub(r"\*+", ".*", pattern.replace("?", "."))


def fixed_start(pattern: str) -> str:
    """The part of the pattern before its first wildcard."""
    return re.split(r"[*?]", pattern, maxsplit=1)[0]


def common_match(first: str, second: str) -> str | None:
    """A name that both patterns match, if there is one."""
    # A breadth-first search over pairs of positions in the patterns. Each pair has the name that reached it first.
    reached, waiting = {(0, 0): ""}, [(0, 0)]
    for i, j in waiting:
        a, b, name = first[i : i + 1], second[j : j + 1], reached[i, j]
        if not a and not b:
            return name
        steps = []
        if a == "*":
            steps.append(((i + 1, j), ""))
        if b == "*":
            steps.append(((i, j + 1), ""))
        if a and b and (a == b or a in "*?" or b in "*?"):
            letter = next((character for character in (a, b) if character not in "*?"), "x")
            steps.append(((i if a == "*" else i + 1, j if b == "*" else j + 1), letter))
        for state, letter in steps:
            if state not in reached:
                reached[state] = name + letter
                waiting.append(state)
    return None
