"""Finds what the modules of a package declare, so that a new pack or spec section needs only a new file.

A folder that has a `keys.py` is *optional*: its other modules are imported only when the folder is asked for.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Container
from functools import cache
from typing import TypeVar

T = TypeVar("T")

_KEYS = "keys"


@cache
def _modules(package: str) -> list[tuple[str, str | None]]:
    """The name of each module below the package, with the name of the optional folder that it waits for, if any."""
    found = list(pkgutil.iter_modules(importlib.import_module(package).__path__))
    optional = package.rpartition(".")[2] if any(module.name == _KEYS for module in found) else None
    modules: list[tuple[str, str | None]] = []
    for module in found:
        modules.append((name := f"{package}.{module.name}", None if module.name == _KEYS else optional))
        modules += _modules(name) if module.ispkg else ()
    return modules


def optional_folders(package: str) -> set[str]:
    return {folder for _, folder in _modules(package) if folder}


def declared(package: str, kind: type[T], optional: Container[str] = ()) -> list[T]:
    """Each module-level instance of `kind` below the package, once. `optional` names the optional folders to search."""
    modules = (importlib.import_module(name) for name, folder in _modules(package) if not folder or folder in optional)
    values = (value for module in modules for value in vars(module).values() if isinstance(value, kind))
    return list({id(value): value for value in values}.values())
