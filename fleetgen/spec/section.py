"""A spec key with its own schema and resolver. Declaring one in `spec/sections/` or in a pack adds the key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, Protocol, TypeVar

from fleetgen.dataclass import dataclass
from fleetgen.spec.schema import Schema
from fleetgen.spec.value import Value

T = TypeVar("T")
SpecLevel = Literal["fleet", "cluster", "pool", "team"]
Settings = Mapping[str, Any]  # each section's resolved value, by its key


class HasSettings(Protocol):
    @property
    def settings(self) -> Settings: ...


@dataclass(frozen=True, eq=False)
class Section(Generic[T]):
    key: str  # dots nest it, as in `sources.host`
    schema: Schema
    resolve: Callable[[Value], T]  # also called where the key is left out
    scopes: tuple[SpecLevel, ...] = ("fleet",)  # the levels of the spec that take the key

    def of(self, owner: HasSettings) -> T:
        """The section's resolved value for a fleet, cluster, pool or team."""
        value: T = owner.settings[self.key]
        return value
