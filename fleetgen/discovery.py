"""Finds what the modules of a package declare, so that a new pack or spec section needs only a new file."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TypeVar

T = TypeVar("T")


def declared(package: str, kind: type[T]) -> list[T]:
    """Imports every module below the package, and returns each module-level instance of `kind` once."""
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    modules = (importlib.import_module(module.name) for module in found)
    values = (value for module in modules for value in vars(module).values() if isinstance(value, kind))
    return list({id(value): value for value in values}.values())
