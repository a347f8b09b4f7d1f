"""Spec files -> Fleet."""

from __future__ import annotations

from pathlib import Path

from fleetgen.load.includes import included_files, warn_if_empty
from fleetgen.load.limits import MAX_VALUES, TOO_LARGE, too_many_values
from fleetgen.load.read import read_yaml
from fleetgen.load.resolve import resolve
from fleetgen.load.validate import conform
from fleetgen.problems import Problem, RefusedError
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.keys import Sections, included_schema, spec_schema
from fleetgen.vendors import all_vendors


def load(path: Path, sections: Sections) -> tuple[Fleet, list[Problem]]:
    """The fleet, and all that is wrong with it. If there are errors, the fleet is fit only for finding more."""
    problems: list[Problem] = []
    root = read_yaml(path, problems)
    spec = conform(root, spec_schema(sections, all_vendors()), problems)
    parts, size = [], root.size
    for file, asked_at in included_files(path, spec["include"]).items():
        try:
            parts.append(read_yaml(file, problems, asked_at))
        except RefusedError as error:
            if error.problems[0].id == TOO_LARGE.id:
                raise
            problems += error.problems
        else:
            if (size := size + parts[-1].size) > MAX_VALUES:
                raise too_many_values(parts[-1].at)
    schema = included_schema(sections)
    included = [conform(part, schema, problems) for part in parts]
    for value in included:
        warn_if_empty(value)
    return resolve(spec, included, sections), problems
