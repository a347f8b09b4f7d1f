"""Finds the files that a spec includes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fleetgen.problems import Check, Position
from fleetgen.spec.value import Value

MAX_FILES = 2000

NO_MATCH = Check("include/no-match", "A mistyped path would silently leave its teams' GPUs unassigned.")
OUTSIDE = Check("include/outside", "A spec reads only files of its own Git repository or, outside one, of its folder.")
TOO_MANY = Check("include/limit", f"A spec may include at most {MAX_FILES:,} files.")
NO_TEAMS = Check(
    "include/empty",
    "If a file was emptied by mistake, its teams' dashboards and routes go, and their GPUs count as unassigned.",
    warning=True,
)


def repository(spec: Path) -> Path:
    """The folder that a spec may read files from: the top of its Git repository or, outside one, its own folder."""
    folder = spec.parent.resolve()
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)


def may_read(spec: Path, path: Path, value: Value) -> bool:
    """Whether the spec may read the path that `value` gives. Reports it if not."""
    allowed = Path(os.path.realpath(path)).is_relative_to(repository(spec))
    if not allowed:
        value.report(OUTSIDE, f"{path} is outside the spec's repository", "Move the file into the repository.")
    return allowed


def included_files(spec: Path, patterns: Value) -> dict[Path, Position]:
    """Each included file once, in a stable order, with the position of the first pattern that matches it."""
    found: dict[str, tuple[Path, Position]] = {}
    spec_path = os.path.realpath(spec)
    for pattern in patterns:
        if pattern.flawed or not may_read(spec, spec.parent / pattern.scalar, pattern):
            continue
        files = sorted(islice(_matches(spec.parent, os.path.normpath(pattern.scalar)), MAX_FILES + 1))
        if not files:
            fix = "Paths are relative to the spec's folder. Correct it, or remove it."
            pattern.report(NO_MATCH, f"no file matches `{pattern.scalar}`", fix)
        if len(found) + len(files) > MAX_FILES:
            pattern.report(TOO_MANY, f"this includes more than {MAX_FILES:,} files", "Narrow the pattern.")
            return {}
        for file in files:
            if (real := os.path.realpath(file)) != spec_path and may_read(spec, file, pattern):
                found.setdefault(real, (file, pattern.at))
    return dict(found.values())


def warn_if_empty(included: Value) -> None:
    """Warns of an included file that declares no team, unless an error in it is the reason."""
    file = included.at.file
    if not included["teams"].items() and not any(p.at and p.at.file == file for p in included.problems):
        fix = "Restore its `teams:`, or delete the file and any `include` that names only it."
        included.problems.append(NO_TEAMS(Position(file), "this included file declares no team", fix))


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    """The files that match a glob. As in a shell, wildcards skip hidden files, and `**` follows no links."""
    with suppress(OSError, ValueError, IndexError, NotImplementedError):  # how pathlib refuses a pattern
        for path in folder.glob(pattern):
            if path.is_file() and (path.name[0] != "." or Path(pattern).name[0] == "."):
                yield path
