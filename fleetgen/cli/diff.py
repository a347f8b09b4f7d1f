"""Say what a change to a spec does, for a pull request.

Each side is a file, a Git revision such as `main` (the other side's file as it was then), or `REVISION:PATH`.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fleetgen.cli.messages import progress, report
from fleetgen.problems import Problem, RefusedError

if TYPE_CHECKING:
    from fleetgen.compiler import Compiled


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the spec before the change")
    parser.add_argument("new", metavar="NEW", help="the spec after it")
    parser.add_argument("--format", choices=("text", "markdown"), default="text", help="by default, text")


def run(options: argparse.Namespace) -> int:
    from fleetgen.commands.diff.changes import changes, compile_despite_budgets
    from fleetgen.commands.diff.text import as_markdown, as_text

    sides = (options.old, options.new)
    if all(_is_revision(side) and ":" not in side for side in sides):
        options.wrong_call("neither side is a file; between two revisions, write one as REVISION:PATH")
    with progress("Comparing"):
        old, new = (
            _at_revision(side, other, may_be_new) if _is_revision(side) else compile_despite_budgets(Path(side))
            for side, other, may_be_new in ((*sides, True), (*sides[::-1], False))
        )
        assert new
        found = changes(old, new)
    errors = [problem for problem in new.warnings if not problem.warning]
    report(errors)
    print(as_markdown(found) if options.format == "markdown" else as_text(found))
    return int(bool(errors))


def _is_revision(side: str) -> bool:
    """A file that is missing is still a file, so that it is reported as one."""
    exists = os.path.exists(side) and not os.path.isdir(side)  # noqa: PTH110, PTH112 - these never raise
    return not exists and (":" in side or not side.endswith((".yaml", ".yml", ".json")))


def _at_revision(side: str, other: str, may_be_new: bool) -> Compiled | None:
    """None if the revision has no such spec, and need not."""
    from fleetgen.commands.diff.changes import compile_despite_budgets
    from fleetgen.process import git

    revision, _, path = side.partition(":")
    if not path and not _is_revision(other):
        file = Path(other).parent.resolve() / Path(other).name
        repository = git.top_level(file.parent)
    else:
        repository, path = git.top_level(Path()), path or other.partition(":")[2]
        file = Path(os.path.normpath((Path.cwd() if path.startswith(("./", "../")) else repository) / path))
    with tempfile.TemporaryDirectory(prefix="fleetgen-") as scratch:
        folder = Path(scratch).resolve()
        git.unpack(repository, revision, folder)
        spec = folder / os.path.relpath(file, repository)
        if may_be_new and ":" not in side and not spec.exists():
            return None

        def relocated(problem: Problem) -> Problem:
            at = problem.at and replace(problem.at, file=problem.at.file.replace(f"{folder}/", f"{revision}:"))
            return replace(problem, at=at, cause=problem.cause.replace(f"{folder}/", f"{revision}:"))

        try:
            compiled = compile_despite_budgets(spec)
        except RefusedError as error:
            raise RefusedError(*map(relocated, error.problems)) from None
    return replace(compiled, warnings=tuple(map(relocated, compiled.warnings)))
