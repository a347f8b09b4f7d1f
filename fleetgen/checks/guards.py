"""Tables of the settings that a user's Helm values must not have, and the problem that reports one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from fleetgen.problems import Check, Problem
from fleetgen.spec.raw import RawValues
from fleetgen.spec.value import Value

BREAKS = Check("values/breaks-rules", "With this Helm value the rules would be empty or wrong, without any error.")


def is_off(value: Any) -> bool:
    return str(value).lower() in ("false", "f", "0")


def is_on(value: Any) -> bool:
    return bool(value) and not is_off(value)


# By the dotted path of a Helm value: a test of whether its value is harmful, and the reason to give.
Guards = dict[str, tuple[Callable[[Any], bool], str]]


def breaks(value: Value, setting: str, why: str, fix: str = "Remove it.") -> Problem:
    return BREAKS(value.at, f"your values set `{setting}`, and {why}", fix)


def guarded(raw: RawValues, guards: Guards) -> Iterator[Problem]:
    """A problem for each guarded path that the user's values set to a harmful value."""
    for path, (harms, why) in guards.items():
        if (value := raw.last(path)) and harms(value.data):
            yield breaks(value, path, why)
