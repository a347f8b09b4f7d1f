"""Reads the sizes and durations of Helm values, and compares them with what a fleet needs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from fleetgen.durations import seconds


def amount(value: object) -> float:
    """A Kubernetes quantity, or a size as Prometheus or Go writes it. Anything else is 0, which means no limit."""
    pattern = r"((?:[0-9]{1,20}(?:\.[0-9]+)?|\.[0-9]+)(?:[eE]\+?[0-9]{1,2})?)(?:(m)|([kKMGTPE])(i?))?(B?)"
    if not (match := re.fullmatch(pattern, str(value))):
        return 0
    number, milli, prefix, binary, of_prometheus = match.groups()
    power = -1 if milli else "KMGTPE".index(prefix.upper()) + 1 if prefix else 0
    return float(number) * math.pow(1024 if binary or of_prometheus else 1000, power)


def duration(value: object) -> int:
    """A Prometheus duration in seconds. Anything else is 0."""
    return seconds(str(value)) or 0


def below(needed: float, read: Callable[[object], float] = amount) -> Callable[[object], bool]:
    """A test of whether a limit is set, and is less than what is needed."""
    return lambda value: 0 < read(value) < needed


def above(most: float, read: Callable[[object], float] = amount) -> Callable[[object], bool]:
    return lambda value: read(value) > most
