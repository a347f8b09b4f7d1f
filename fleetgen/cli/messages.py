"""Shows problems and progress on standard error."""

from __future__ import annotations

import itertools
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, TextIO

from fleetgen.problems import Problem

_WIDTH = 120
_CODES = {"bold": "1", "red": "1;31", "green": "32", "yellow": "1;33"}


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def coloured(text: str, colour: Literal["bold", "red", "green", "yellow"], stream: TextIO) -> str:
    """The text in colour if the stream is a terminal and NO_COLOR is unset, and otherwise as it is."""
    return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if _is_terminal(stream) and not os.environ.get("NO_COLOR") else text


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """On a terminal, counts the seconds of work that takes more than one. Print nothing inside it."""
    done = threading.Event()

    def tick() -> None:
        for second in itertools.count(1):
            if done.wait(1):
                break
            print(f"\r{doing[:60]}... {second} s", end="", file=sys.stderr, flush=True)
        if second > 1:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=tick)
    if _is_terminal(sys.stderr):
        ticker.start()
    try:
        yield
    finally:
        done.set()
        if ticker.ident:
            ticker.join()


def report(problems: Iterable[Problem], annotate: bool = False) -> None:
    """Prints problems on standard error and, with `annotate`, as annotations of GitHub Actions on standard output."""
    for problem in problems:
        print(formatted(problem), file=sys.stderr)
        if annotate:
            print(annotation(problem))


def one_line(text: str) -> str:
    """The text with a space for each control character, since a cluster's text could steer a terminal."""
    return _printable(text).replace("\n", " ")


def tell(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def formatted(problem: Problem) -> str:
    kind = coloured(f"{_kind(problem)} [{problem.id}]", "yellow" if problem.warning else "red", sys.stderr)
    lines = [
        f"{coloured(_printable(problem.at or 'fleetgen'), 'bold', sys.stderr)}: {kind}: {_printable(problem.cause)}"
    ]
    if problem.at and problem.at.source_line.strip():
        start = max(0, problem.at.column - _WIDTH + 20)
        lines.append(f"    {_printable(problem.at.source_line[start : start + _WIDTH])}")
        lines.append(" " * (3 + problem.at.column - start) + "^")
    return "\n".join([*lines, f"  {coloured('fix:', 'green', sys.stderr)} {_printable(problem.fix)}"])


def annotation(problem: Problem) -> str:
    """The problem as a workflow command of GitHub Actions, which wants paths from the root of the repository."""
    properties: dict[str, object] = {"title": problem.id}
    if at := problem.at:
        file = os.path.relpath(at.file, os.environ.get("GITHUB_WORKSPACE"))
        properties = {"file": file, "line": at.line, "col": at.column, **properties}
    listed = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in properties.items())
    return f"::{_kind(problem)} {listed}::" + _escaped(_printable(f"{problem.cause}\n{problem.fix}"))


def _kind(problem: Problem) -> str:
    return "warning" if problem.warning else "error"


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda match: f"%{ord(match[0]):02X}", text)


def _printable(text: object) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text))
