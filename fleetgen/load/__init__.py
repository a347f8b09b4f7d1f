"""Loads a spec and the files that it names into a Fleet."""

from __future__ import annotations

from pathlib import Path

from fleetgen.load.includes import included_files, warn_if_empty
from fleetgen.load.limits import MAX_VALUES, TOO_LARGE, too_many_values
from fleetgen.load.patches import Patch, patched
from fleetgen.load.read import parse_yaml, read_yaml
from fleetgen.load.resolve import resolve
from fleetgen.load.validate import validate
from fleetgen.problems import Problem, RefusedError
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.keys import Sections, included_schema, spec_schema
from fleetgen.vendors import all_vendors


def load(
    path: Path, sections: Sections, patch: Patch | None = None, *, text: str | None = None
) -> tuple[Fleet, list[Problem]]:
    """The fleet and its problems. If any is an error, the fleet has placeholder values and must not be built.

    With a `patch`, it is the fleet that the spec would describe after that change. `text` stands for the file at
    `path`, which then need not exist.
    """
    problems: list[Problem] = []
    root = read_yaml(path, problems) if text is None else parse_yaml(text, str(path), problems)
    spec = validate(patched(root, patch) if patch else root, spec_schema(sections, all_vendors()), problems)
    roots, size = [], root.size
    for file, named_at in included_files(path, spec["include"]).items():
        try:
            roots.append(read_yaml(file, problems, named_at))
        except RefusedError as error:
            if error.problems[0].id == TOO_LARGE.id:
                raise
            problems += error.problems
        else:
            if (size := size + roots[-1].size) > MAX_VALUES:
                raise too_many_values(roots[-1].at)
    schema = included_schema(sections)
    included = [validate(node, schema, problems) for node in roots]
    for value in included:
        warn_if_empty(value)
    return resolve(spec, included, sections), problems
