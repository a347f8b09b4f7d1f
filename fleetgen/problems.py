"""The errors and warnings that fleetgen reports. Stages return problems as data; only the CLI formats them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from fleetgen.dataclass import dataclass


@dataclass(frozen=True, order=True)
class Position:
    """A place in a spec file. Lines and columns count from 1."""

    file: str
    line: int = 1
    column: int = 1
    source_line: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Problem:
    """One error or warning: the id of its Check, what is wrong, how to fix it, and where it is."""

    id: str
    cause: str
    fix: str
    at: Position | None = None
    warning: bool = False


@dataclass(frozen=True)
class Check:
    """A kind of problem. Declare it at module level, beside the code that finds it: the docs list it from there."""

    id: str
    why: str
    warning: bool = False

    def __call__(self, at: Position | None, cause: str, fix: str) -> Problem:
        return Problem(self.id, cause, fix, at, self.warning)


class RefusedError(Exception):
    """The input cannot be used. `problems` holds everything that was found, warnings included."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = in_reading_order(problems)
        super().__init__("\n".join(f"{p.at or 'fleetgen'}: {p.id}: {p.cause}" for p in self.problems))


def in_reading_order(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """The problems without duplicates, sorted by file, line and column."""
    return tuple(sorted(dict.fromkeys(problems), key=lambda problem: problem.at or Position("")))


def refuse_errors(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Raises if any problem is an error, and otherwise returns the warnings."""
    found = in_reading_order(problems)
    if any(not problem.warning for problem in found):
        raise RefusedError(*found)
    return found


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """The fix for a word that is not among the choices: the closest choice, or `otherwise`, or all the choices."""
    by_folded = {choice.casefold(): choice for choice in sorted(choices)}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean `{by_folded[nearest[0]]}`?"
    return otherwise or f"Use one of: {', '.join(by_folded.values())}."
