"""Shows problems on standard error."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

from fleetgen.problems import Problem

_WIDTH = 120


def report(problems: Iterable[Problem]) -> None:
    for problem in problems:
        print(formatted(problem), file=sys.stderr)


def formatted(problem: Problem) -> str:
    kind = "warning" if problem.warning else "error"
    lines = [f"{problem.at or 'fleetgen'}: {kind} [{problem.id}]: {problem.cause}"]
    if problem.at and problem.at.source_line.strip():
        start = max(0, problem.at.column - _WIDTH + 20)
        lines.append(f"    {problem.at.source_line[start : start + _WIDTH]}")
        lines.append(" " * (3 + problem.at.column - start) + "^")
    lines.append(f"  fix: {problem.fix}")
    return "\n".join(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", line) for line in lines)
