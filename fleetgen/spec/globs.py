"""Namespace patterns: `*` stands for any run of characters, and `?` for one."""

from __future__ import annotations

import re


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def as_regex(pattern: str) -> str:
    """The schema lets no other special character into a pattern."""
    return re.sub(r"\*+", ".*", pattern.replace("?", "."))


def fixed_start(pattern: str) -> str:
    return re.split(r"[*?]", pattern, maxsplit=1)[0]


def common_match(first: str, second: str) -> str | None:
    """A name that both patterns match, if there is one."""
    reached, waiting = {(0, 0): ""}, [(0, 0)]
    for i, j in waiting:
        a, b, name = first[i : i + 1], second[j : j + 1], reached[i, j]
        if not a and not b:
            return name
        steps = [((i + 1, j), "")] * (a == "*") + [((i, j + 1), "")] * (b == "*")
        if a and b and (a == b or a in "*?" or b in "*?"):
            letter = next((character for character in (a, b) if character not in "*?"), "x")
            steps.append(((i + (a != "*"), j + (b != "*")), letter))
        for state, letter in steps:
            if state not in reached:
                reached[state] = name + letter
                waiting.append(state)
    return None
