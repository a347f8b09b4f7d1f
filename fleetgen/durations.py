"""Parses and formats durations, which inside fleetgen are whole seconds."""

from __future__ import annotations

import re
from fractions import Fraction

MINUTE, HOUR, DAY, WEEK, YEAR = 60, 3600, 86400, 7 * 86400, 365 * 86400

_SPELLINGS = {
    1: "s sec secs second seconds",
    MINUTE: "m min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    WEEK: "w week weeks",
    YEAR: "y yr year years",
}
_UNITS = {word: Fraction(size) for size, words in _SPELLINGS.items() for word in words.split()}
_UNITS["ms"] = Fraction(1, 1000)
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([A-Za-z]+) ?"


def seconds(text: str) -> int | None:
    """The seconds in `90s`, `1h30m` or `7 days`. None for other text, such as `3M`, which may be minutes or months."""
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    parts = re.findall(_PART, text)
    if any(unit == "M" or unit.lower() not in _UNITS for _, unit in parts):
        return None
    total = sum((Fraction(count) * _UNITS[unit.lower()] for count, unit in parts), Fraction(0))
    return int(total) if total.denominator == 1 and total <= 100 * YEAR else None


def format_duration(duration: int) -> str:
    """Seconds as a Prometheus duration, in the largest unit that divides them exactly."""
    for unit, size in (("y", YEAR), ("d", DAY), ("h", HOUR), ("m", MINUTE)):
        if duration and duration % size == 0:
            return f"{duration // size}{unit}"
    return f"{duration}s"
