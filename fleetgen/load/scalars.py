"""Converts a scalar's text to what its schema asks for. An ambiguous spelling is refused and never guessed."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from fleetgen import durations
from fleetgen.spec.schema import Schema

_NUMBER = re.compile(r"([-+]?(?:[0-9][0-9_]{0,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?) ?([kKM]?)")
_SCALES = {"": 1, "k": 1000, "K": 1000, "M": 10**6}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class MisreadError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


def read_scalar(text: str, schema: Schema) -> Any:
    match schema["x-read"]:
        case "boolean":
            if text.lower() not in _BOOLEANS:
                raise MisreadError(f"`{text}` is neither true nor false", "Write `true` or `false`.")
            return _BOOLEANS[text.lower()]
        case "integer":
            if (number := _number(text)) != int(number):
                raise MisreadError(f"`{text}` is not a whole number", "Write a whole number.")
            return int(number)
        case "number":
            return float(_number(text))
        case "duration":
            return _duration(text, schema)
    return text.strip()


def read_untyped(text: str, plain: bool) -> Any:
    """As YAML 1.2's core schema types it."""
    if plain and text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if plain and re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", text):
        return int(text)
    if plain and re.fullmatch(r"0o?[0-7]{1,20}", text):
        return int(text.removeprefix("0o"), 8)  # as Helm reads a file mode
    if plain and re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return text


def _number(text: str) -> Decimal:
    if re.fullmatch(r"[0-9.]+(,[0-9.]+)+", text):
        fix = "Write a point before decimals and nothing, or `_`, between thousands: `2.50`, `3_000_000`."
        raise MisreadError(f"the comma in `{text}` may mark decimals or thousands", fix)
    if not (match := _NUMBER.fullmatch(text.strip())):
        raise MisreadError(
            f"`{text}` is not a number", "Write a number with no unit or symbol, such as `8`, `2.5` or `3M`."
        )
    return Decimal(match[1].replace("_", "")) * _SCALES[match[2]]


def _duration(text: str, schema: Schema) -> int:
    duration = durations.seconds(text.strip())
    if duration is None:
        fix = "Write whole seconds or more with a unit, such as `30s`, `15m`, `7d` or `3y`. For months, give days."
        raise MisreadError(f"`{text}` is not a duration", fix)
    least, most = schema.get("x-least", "0"), schema.get("x-most", "100y")
    if duration < (durations.seconds(least) or 0):
        raise MisreadError(f"`{text}` is too short", f"Give at least {least}.")
    if duration > (durations.seconds(most) or 0):
        raise MisreadError(f"`{text}` is too long", f"Give at most {most}.")
    return duration
