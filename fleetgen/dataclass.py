"""The standard `dataclass` decorator, made cheap to import.

The standard one compiles six methods for each frozen class, which for the compiler's classes takes a fifth of a build.
This one compiles only `__init__`, when it is first needed, and shares the code of the others. The classes are real
dataclasses, so `replace`, `fields` and `match` work on them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


class _LateInit:
    """Stands for a class's `__init__` until that is first looked up."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._owner.__init__ = init = _compiled_init(self._owner)
        return init.__get__(instance, owner)


def _compiled_init(cls: Any) -> Any:
    scope: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    by_position, by_keyword, values = ["self"], ["*"], []
    for field in dataclasses.fields(cls):
        parameter = value = name = field.name
        if field.default is not MISSING:
            scope[f"_default_{name}"], parameter = field.default, f"{name}=_default_{name}"
        elif field.default_factory is not MISSING:
            scope[f"_make_{name}"], parameter = field.default_factory, f"{name}=_MISSING"
            value = f"_make_{name}() if {name} is _MISSING else {name}"
        (by_keyword if field.kw_only else by_position).append(parameter)
        values.append(f"{name!r}: {value}")
    parameters = ", ".join(by_position + (by_keyword if len(by_keyword) > 1 else []))
    then = "; self.__post_init__()" if hasattr(cls, "__post_init__") else ""
    exec(f"def __init__({parameters}): _set(self, '__dict__', {{{', '.join(values)}}}){then}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]


def _repr(self: Any) -> str:
    shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse_change(self: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change {name!r} of a frozen {type(self).__name__}")


def _comparisons(fields: tuple[Field[Any], ...]) -> dict[str, Callable[..., Any]]:
    key = attrgetter("__class__", *(field.name for field in fields if field.compare))

    def equal(self: object, other: object) -> Any:
        return key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented

    return {"__eq__": equal, "__hash__": lambda self: hash(key(self))}


def _dataclass(cls: Any = None, /, **options: bool) -> Any:
    if cls is None:
        return partial(_dataclass, **options)
    declared = [value for value in vars(cls).values() if isinstance(value, Field)]
    if (
        not options.get("frozen")
        or options.keys() - {"frozen", "eq", "kw_only"}
        or dataclasses.is_dataclass(cls)  # it inherits fields
        or vars(cls).keys() & {"__init__", "__repr__", "__eq__", "__hash__"}
        or any(not field.init or field.hash is not None for field in declared)
    ):
        return dataclasses.dataclass(cls, **options)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or a signature would be worked out for it
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=options.get("kw_only", False))
    cls.__dataclass_params__.frozen = True
    methods = {"__init__": _LateInit(cls), "__repr__": _repr}
    methods |= dict.fromkeys(("__setattr__", "__delattr__"), _refuse_change)
    if options.get("eq", True):
        methods |= _comparisons(dataclasses.fields(cls))
    for name, method in methods.items():
        setattr(cls, name, method)
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
