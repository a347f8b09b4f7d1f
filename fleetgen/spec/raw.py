"""A user's own Helm values for one chart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce

from fleetgen.dataclass import dataclass
from fleetgen.problems import Position
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class RawValues:
    paths: tuple[str, ...]  # the spec's `values_files`, as written
    from_files: Value  # the values of those files, merged as Helm would merge them
    inline: Value  # the spec's `values`

    @cached_property
    def whole(self) -> Value:
        """The inline values over those of the files: mappings key by key, lists joined, and else the inline one."""
        return _joined(self.from_files, self.inline)

    def find(self, path: str) -> Iterator[Value]:
        """The value at a dotted path in the files, and then in the inline values, where each has one."""
        return filter(None, (reduce(Value.__getitem__, path.split("."), top) for top in (self.from_files, self.inline)))

    def last(self, path: str) -> Value | None:
        """The value that takes effect for a scalar at a dotted path: the inline one, or else that of the files."""
        return next(reversed(list(self.find(path))), None)

    def entries(self, path: str) -> list[Value]:
        """The entries of the list at a dotted path, from the files and then from the inline values."""
        return [entry for found in self.find(path) for entry in found.elements or ()]


def _joined(under: Value, over: Value) -> Value:
    if under.entries is not None and over.entries is not None:
        entries = under.entries | {key: _joined(under[key], value) for key, value in over.items()}
        return replace(over, entries=entries, given=True)
    if under.elements is not None and over.elements is not None:
        return replace(over, elements=under.elements + over.elements)
    return over if over else under


_NOTHING = Value(Position(""), Position(""), [], entries={}, given=False)
NO_VALUES = RawValues((), _NOTHING, _NOTHING)
