"""Remembers what a function gave for a frozen object, such as a fleet or a plan, for as long as that object lives."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

Owner = TypeVar("Owner")
T = TypeVar("T")


def once_for_each(function: Callable[[Owner], T]) -> Callable[[Owner], T]:
    """As `cached_property`, for a function outside the class. `functools.cache` would hash the object, and keep it."""
    key = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def remembered(owner: Owner) -> T:
        if key not in (known := vars(owner)):
            known[key] = function(owner)
        result: T = known[key]
        return result

    return remembered
