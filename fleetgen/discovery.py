"""Finds what the modules of a package declare, so that a new pack or spec section needs only a new file."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


@cache
def _modules(package: str) -> list[ModuleType]:
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    return [importlib.import_module(module.name) for module in found]


def declared(package: str, kind: type[T]) -> list[T]:
    """Imports every module below the package, and returns each module-level instance of `kind` once."""
    values = (value for module in _modules(package) for value in vars(module).values() if isinstance(value, kind))
    return list({id(value): value for value in values}.values())
