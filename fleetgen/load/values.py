"""Reads the files that a spec names, and a user's own Helm values for a chart."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from fleetgen.load.includes import may_read
from fleetgen.load.read import parse_yaml, read_text
from fleetgen.load.validate import untyped
from fleetgen.load.yaml_nodes import YamlNode
from fleetgen.problems import Check, RefusedError
from fleetgen.spec.raw import RawValues
from fleetgen.spec.value import Value

NOT_VALUES = Check(
    "values/not-values",
    "If fleetgen cannot read your values as the chart does, its lists would replace yours and not join them.",
)
EMPTY = Check(
    "values/empty",
    "If a file was emptied by mistake, the next `helm upgrade` resets all that it set to the chart's defaults.",
    warning=True,
)


def named_file(path: Value) -> tuple[str, str] | None:
    """The name and text of a file that the spec names. Reports a problem and returns None if it cannot be read."""
    spec = Path(path.at.file)
    if path.flawed or not may_read(spec, file := spec.parent / path.scalar, path):
        return None
    try:
        return str(file), read_text(file, path.at)
    except RefusedError as error:
        path.problems += error.problems
        return None


def raw_values(owner: Value, chart: str) -> RawValues:
    """The user's values for a chart, from `values_files` and `values` under `owner`, such as a cluster's `stack`."""
    from_files = Value(owner.at, owner.key_at, owner.problems, entries={}, given=False)
    for path in owner["values_files"]:
        if (root := _parsed(path)) is None:
            continue
        if root.null:
            fix = "Restore the file, or remove it from `values_files`. If it is meant to be empty, write `{}` in it."
            path.report(EMPTY, f"{path.scalar} has no values", fix)
        elif root.entries is None or "apiVersion" in root.entries:
            path.report(NOT_VALUES, f"{path.scalar} is not a file of Helm values", "Name what you give `helm -f`.")
        elif chart in root.entries:
            cause = f"{path.scalar} has its values under `{chart}:`, as for a chart that wraps it"
            path.report(NOT_VALUES, cause, "Put what is under that key in a file of its own, and name that.")
        else:
            from_files = _overlaid(from_files, untyped(root, root.at, path.problems))
    return RawValues(tuple(path.scalar for path in owner["values_files"]), from_files, owner["values"])


def _parsed(path: Value) -> YamlNode | None:
    if not (file := named_file(path)):
        return None
    try:
        return parse_yaml(file[1], file[0], path.problems)
    except RefusedError as error:
        path.problems += error.problems
        return None


def _overlaid(under: Value, over: Value) -> Value:
    """Merges two values files as Helm does: mappings key by key, and otherwise the later value wins."""
    if under.entries is None or over.entries is None:
        return over
    return replace(over, entries=under.entries | {key: _overlaid(under[key], value) for key, value in over.items()})
