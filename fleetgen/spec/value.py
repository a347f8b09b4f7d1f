"""A part of the spec as it was read: typed by the schema, with its defaults and its place in the file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fleetgen.problems import Check, Position, Problem


@dataclass(eq=False)
class Value:
    """A scalar, a mapping (`entries`) or a list (`elements`), which is true if the spec gives it.

    It always has the shape that the schema asks for: an invalid value is replaced by a placeholder and marked `flawed`.
    """

    at: Position
    key_at: Position
    problems: list[Problem]  # one list for the whole spec
    scalar: Any = None
    entries: dict[str, Value] | None = None
    elements: list[Value] | None = None
    given: bool = True  # False for a default or a key that was left out
    flawed: bool = False  # an error in it, or in something that it contains, has been reported already

    def __bool__(self) -> bool:
        return self.given

    def __getitem__(self, key: str) -> Value:
        if self.entries and key in self.entries:
            return self.entries[key]
        return Value(self.key_at, self.key_at, self.problems, given=False, flawed=self.flawed)

    def __iter__(self) -> Iterator[Value]:
        """The elements of a list; a lone value stands for a list of one."""
        return iter(self.elements if self.elements is not None else [self] if self.given else [])

    def items(self) -> list[tuple[str, Value]]:
        return list((self.entries or {}).items())

    @property
    def data(self) -> Any:
        """The value as plain dicts, lists and scalars."""
        if self.entries is not None:
            return {key: value.data for key, value in self.entries.items()}
        return self.scalar if self.elements is None else [element.data for element in self.elements]

    def report(self, check: Check, cause: str, fix: str, *, key: bool = False) -> None:
        """Reports a problem with the value or, given `key`, with its key.

        A problem with a flawed value is dropped, since it may only follow from the error that is reported already.
        """
        if key or not self.flawed:
            at_key = key or self.entries is not None
            self.problems.append(check(self.key_at if at_key else self.at, cause, fix))
