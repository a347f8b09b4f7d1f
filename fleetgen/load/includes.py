"""Finds the files that a spec includes."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fleetgen.problems import Check, Position
from fleetgen.spec.value import Value

MOST_FILES = 2000

NO_MATCH = Check("include/no-match", "A mistyped path would silently leave its teams' GPUs unassigned.")
OUTSIDE = Check("include/outside", "A spec reads only files of its own Git repository or, outside one, of its folder.")
TOO_MANY = Check("include/limit", f"A spec may include {MOST_FILES:,} files.")


def repository(spec: Path) -> Path:
    """The folder that a spec may read files from."""
    folder = spec.parent.resolve()
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)


def inside(spec: Path, path: Path, value: Value) -> bool:
    """Whether the spec may read the path that `value` gives. Reports it if not."""
    allowed = Path(os.path.realpath(path)).is_relative_to(repository(spec))
    if not allowed:
        value.report(OUTSIDE, f"{path} is outside the spec's repository", "Move the file into the repository.")
    return allowed


def included_files(spec: Path, patterns: Value) -> Iterator[tuple[Path, Position]]:
    """Each file once, in a stable order, with the place that asks for it."""
    seen = {os.path.realpath(spec)}
    for pattern in patterns:
        if pattern.flawed or not inside(spec, spec.parent / pattern.scalar, pattern):
            continue
        found = glob.iglob(pattern.scalar, root_dir=spec.parent, recursive=True)  # noqa: PTH207 - Path.glob refuses `..`
        matches = sorted(islice(found, MOST_FILES + 1))
        if len(seen) - 1 + len(matches) > MOST_FILES:
            pattern.report(TOO_MANY, f"this includes more than {MOST_FILES:,} files", "Narrow the pattern.")
            return
        files = [spec.parent / match for match in matches if (spec.parent / match).is_file()]
        if not files:
            fix = "Paths are relative to the spec's folder. Correct it, or remove it."
            pattern.report(NO_MATCH, f"no file matches `{pattern.scalar}`", fix)
        for file in files:
            if (real := os.path.realpath(file)) not in seen and inside(spec, file, pattern):
                seen.add(real)
                yield file, pattern.at
