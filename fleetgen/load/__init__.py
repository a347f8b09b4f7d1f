"""Spec files -> Fleet."""

from __future__ import annotations

from pathlib import Path

from fleetgen.load.includes import included_files
from fleetgen.load.read import read_yaml
from fleetgen.load.resolve import resolve
from fleetgen.load.shape import conform
from fleetgen.problems import Position, Problem, RefusedError
from fleetgen.spec.core import Sections, included_schema, spec_schema
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.schema import Schema
from fleetgen.spec.value import Value


def load(path: Path, sections: Sections) -> tuple[Fleet, list[Problem]]:
    """The fleet, and all that is wrong with it. If there are errors, the fleet is fit only for finding more."""
    problems: list[Problem] = []
    spec = _read(path, spec_schema(sections), problems)
    included = []
    for file, asked_at in included_files(path, spec["include"]):
        try:
            included.append(_read(file, included_schema(sections), problems, asked_at))
        except RefusedError as error:
            problems += error.problems
    return resolve(spec, included, sections), problems


def _read(path: Path, schema: Schema, problems: list[Problem], asked_at: Position | None = None) -> Value:
    return conform(read_yaml(path, problems, asked_at), schema, problems)
