"""Finds what the modules of a folder declare, so that adding a file is enough to add a subject."""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def modules(package: str) -> list[ModuleType]:
    """The package's modules, by name. Those that start with `_` only serve the others."""
    found = [m for m in pkgutil.iter_modules(importlib.import_module(package).__path__) if m.name[0] != "_"]
    return [importlib.import_module(f"{package}.{name}") for name in sorted(module.name for module in found)]


def declared(package: str, kind: type[T]) -> list[T]:
    """The module-level instances of a class in the package's modules, each once."""
    found = (value for module in modules(package) for value in vars(module).values() if isinstance(value, kind))
    return list({id(value): value for value in found}.values())
