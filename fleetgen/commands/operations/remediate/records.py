"""Rebuilds a dataclass from what `dataclasses.asdict` made of it, after a trip through YAML or JSON."""

from __future__ import annotations

import dataclasses
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def from_data(kind: type[T], data: object) -> T:
    """Raises ValueError if the data has another shape. Keys that the dataclass lacks are passed over."""
    return cast(T, _value(kind, data, kind.__name__))


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}


def _value(kind: Any, data: object, name: str) -> object:
    if isinstance(data, dict) and (hints := _fields(kind)):
        return kind(**{key: _value(hint, data.get(key), key) for key, hint in hints.items()})
    if get_origin(kind) is tuple and isinstance(data, list):
        return tuple(_value(get_args(kind)[0], item, name) for item in data)
    if get_origin(kind) is dict and isinstance(data, dict):
        return {str(key): _value(get_args(kind)[1], item, name) for key, item in data.items()}
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    raise ValueError(f"`{name}` is missing, or is of the wrong type.")
