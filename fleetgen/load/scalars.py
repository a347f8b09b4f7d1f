"""Converts a scalar's text to what its schema asks for. An ambiguous spelling is refused and never guessed."""

from __future__ import annotations

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from fleetgen import durations
from fleetgen.spec.schema import Schema

_NUMBER = re.compile(r"([-+]?(?:[0-9][0-9_]{0,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?) ?([kKM]?)")
_TIME = re.compile(
    r"(?P<date>[0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"(?:[T ](?P<clock>[0-9]{2}:[0-9]{2}(?::[0-9]{2})?)(?:\.0+)?"
    r" ?(?P<zone>Z|UTC|[-+][0-9]{2}(?::?[0-5][0-9])?)?)?",
    re.IGNORECASE,
)
_LAST_YEAR = 2999
_SCALES = {"": 1, "k": 1000, "K": 1000, "M": 10**6}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HELM_BOOLEANS = _BOOLEANS | {"y": True, "n": False}


class ScalarError(Exception):
    """A scalar's text is not of the type that its key takes, or could be read in two ways."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


def read_scalar(text: str, schema: Schema) -> Any:
    """The text as the type that the schema's `x-read` names."""
    match schema["x-read"]:
        case "boolean":
            if (word := text.strip().lower()) not in _BOOLEANS:
                raise ScalarError(f"`{text}` is neither true nor false", "Write `true` or `false`.")
            return _BOOLEANS[word]
        case "integer":
            if re.fullmatch(r"[1-9][0-9]{0,2}(\.[0-9]{3})+", text.strip()):
                fix = "Write nothing, or `_`, between thousands: `3_000_000`."
                raise ScalarError(f"the point in `{text}` may mark decimals or thousands", fix)
            if (number := _number(text)) != int(number):
                raise ScalarError(f"`{text}` is not a whole number", "Write a whole number.")
            return int(number)
        case "number":
            return float(_number(text)) + 0.0  # never -0.0
        case "duration":
            return _duration(text, schema)
        case "time":
            return _time(text.strip())
    return text.strip()


def read_untyped(text: str, plain: bool) -> Any:
    """A scalar of Helm values, typed as Helm types it: without quotes, `no` is false and `0644` is octal."""
    if not plain:
        return text
    if text in (text.lower(), text.title(), text.upper()) and text.lower() in _HELM_BOOLEANS:
        return _HELM_BOOLEANS[text.lower()]
    digits = text.replace("_", "") if text[:1] != "_" else text
    if re.fullmatch(r"[-+]?0[0-7]{1,20}", digits):
        return int(digits, 8)
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30}|0o[0-7]{1,20}|0x[0-9a-fA-F]{1,16})", digits):
        return int(digits, 0)
    if re.fullmatch(r"[-+]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?", digits):
        return float(digits)
    return text


def _number(text: str) -> Decimal:
    if re.fullmatch(r"[0-9.]+(,[0-9.]+)+", text):
        fix = "Write a point before decimals and nothing, or `_`, between thousands: `2.50`, `3_000_000`."
        raise ScalarError(f"the comma in `{text}` may mark decimals or thousands", fix)
    if re.fullmatch(r"0+[1-7][0-7]+", text.strip()):
        raise ScalarError(f"`{text}` is octal to some YAML readers and decimal to others", "Drop the leading zero.")
    if not (match := _NUMBER.fullmatch(text.strip())):
        raise ScalarError(
            f"`{text}` is not a number", "Write a number with no unit or symbol, such as `8`, `2.5` or `3M`."
        )
    return Decimal(match[1].replace("_", "")) * _SCALES[match[2]]


def _time(text: str) -> int:
    if not (match := _TIME.fullmatch(text)):
        fix = "Write year, month and day, such as `2027-01-31`, or a time such as `2027-01-31T22:00:00Z`."
        raise ScalarError(f"`{text}` is not a date or a time", fix)
    if match["clock"] and not match["zone"]:
        raise ScalarError(f"`{text}` has no time zone", "Add `Z` for UTC, or an offset such as `+01:00`.")
    zone = (match["zone"] or "Z").replace(":", "")
    offset = "+0000" if zone.isalpha() else zone.ljust(5, "0")
    try:
        time = datetime.fromisoformat(f"{match['date']}T{match['clock'] or '00:00'}{offset[:3]}:{offset[3:]}")
    except ValueError:
        fix = "Correct it. The month comes before the day, and midnight is 00:00."
        raise ScalarError(f"there is no such day or time as `{text}`", fix) from None
    if time.timestamp() < 0 or time.year > _LAST_YEAR:
        raise ScalarError(f"`{text}` is out of range", f"Give a year from 1970 to {_LAST_YEAR}.")
    return int(time.timestamp())


def _duration(text: str, schema: Schema) -> int:
    duration = durations.seconds(text.strip())
    if duration is None:
        fix = "Write whole seconds or more with a unit, such as `30s`, `15m`, `7d` or `3y`. For months, give days."
        raise ScalarError(f"`{text}` is not a duration", fix)
    minimum, maximum = schema.get("x-minimum", "0"), schema.get("x-maximum", "100y")
    if duration < (durations.seconds(minimum) or 0):
        raise ScalarError(f"`{text}` is too short", f"Give at least {minimum}.")
    if duration > (durations.seconds(maximum) or 0):
        raise ScalarError(f"`{text}` is too long", f"Give at most {maximum}.")
    return duration
