"""Compiles each side of a diff, be it a file or a Git revision."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from fleetgen.compiler import Compiled, compile_spec
from fleetgen.problems import Problem, RefusedError
from fleetgen.process import git, servers


def compile_sides(old: str, new: str) -> tuple[Compiled | None, Compiled]:
    """Compiles both sides. The old one is None if its revision does not have the spec yet."""
    before = _at_revision(old, new, may_be_new=True) if is_revision(old) else _compile(Path(old))
    after = _at_revision(new, old, may_be_new=False) if is_revision(new) else _compile(Path(new))
    assert after
    return before, after


def _compile(spec: Path) -> Compiled:
    """A spec that is over budget compiles, since the change that breaks a budget or mends it needs a diff most."""
    return compile_spec(spec, tolerate="over budget")


def is_revision(side: str) -> bool:
    """Whether a side names a Git revision. A missing `.yaml` or `.json` is a file, so that it is reported as one."""
    exists = os.path.exists(side) and not os.path.isdir(side)  # noqa: PTH110, PTH112 - these never raise
    return not exists and (":" in side or not side.endswith((".yaml", ".yml", ".json")))


def _at_revision(side: str, other: str, may_be_new: bool) -> Compiled | None:
    """Compiles the spec as it was at a revision. With `may_be_new`, returns None if it did not exist then."""
    revision, _, path = side.partition(":")
    if not path and not is_revision(other):
        file = Path(other).parent.resolve() / Path(other).name
        repository = git.top_level(file.parent)
    else:
        repository, path = git.top_level(Path()), path or other.partition(":")[2]
        file = Path(os.path.normpath((Path.cwd() if path.startswith(("./", "../")) else repository) / path))
    with servers.scratch() as scratch:
        folder = scratch.resolve()
        git.unpack(repository, revision, folder)
        spec = folder / os.path.relpath(file, repository)
        if may_be_new and ":" not in side and not spec.exists():
            return None

        def relocated(problem: Problem) -> Problem:
            at = problem.at and replace(problem.at, file=problem.at.file.replace(f"{folder}/", f"{revision}:"))
            return replace(problem, at=at, cause=problem.cause.replace(f"{folder}/", f"{revision}:"))

        try:
            compiled = _compile(spec)
        except RefusedError as error:
            raise RefusedError(*map(relocated, error.problems)) from None
    return replace(compiled, problems=tuple(map(relocated, compiled.problems)))
