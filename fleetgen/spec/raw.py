"""A user's own Helm values for one chart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from fleetgen.problems import Position
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class RawValues:
    paths: tuple[str, ...]  # of the files, as the spec gives them
    filed: Value  # the files, laid over each other as Helm would
    inline: Value

    def find(self, path: str) -> Iterator[Value]:
        """What the files say at a dotted path, and then what the spec says."""
        return filter(None, (reduce(Value.__getitem__, path.split("."), top) for top in (self.filed, self.inline)))

    def last(self, path: str) -> Value | None:
        """The one of those that holds, for a scalar."""
        return next(reversed(list(self.find(path))), None)

    def entries(self, path: str) -> list[Value]:
        """The entries of a list, from both."""
        return [entry for found in self.find(path) for entry in found.elements or ()]


_NOTHING = Value(Position(""), Position(""), [], entries={}, given=False)
NO_VALUES = RawValues((), _NOTHING, _NOTHING)
