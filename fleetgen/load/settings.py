"""Resolves the keys that sections own."""

from __future__ import annotations

from functools import reduce

from fleetgen.spec.keys import Sections
from fleetgen.spec.section import Settings, SpecLevel
from fleetgen.spec.value import Value


def settings(value: Value, sections: Sections, scope: SpecLevel) -> Settings:
    return {
        section.key: section.resolve(reduce(Value.__getitem__, section.key.split("."), value))
        for section in sections
        if scope in section.scopes
    }
