"""Resolves the spec keys that are declared as a Section."""

from __future__ import annotations

from functools import reduce

from fleetgen.spec.keys import Sections
from fleetgen.spec.section import Settings, SpecLevel
from fleetgen.spec.value import Value


def resolve_sections(value: Value, sections: Sections, scope: SpecLevel) -> Settings:
    """The resolved value of each section that a fleet, cluster, pool or team can have, by its key."""
    return {
        section.key: section.resolve(reduce(Value.__getitem__, section.key.split("."), value))
        for section in sections
        if scope in section.scopes
    }
