"""Finds and runs the real programs that consume the output, such as promtool, amtool and Helm."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import IO

from fleetgen.problems import Check, RefusedError

MISSING = Check("program/missing", "The output is tested with the programs that will read it, not with imitations.")
CANNOT_START = Check("program/cannot-start", "A program that does not start has checked nothing.")
TIMED_OUT = Check("program/timed-out", "A program that hangs must not hang the command that ran it.")

_TOOLS = Path(".tools", "bin")
_CHECKOUT = Path(__file__).resolve().parents[2]
_COMES_WITH = {
    "promtool": "Prometheus",
    "promtool2": "Prometheus 2.53, as `promtool`",
    "prometheus2": "Prometheus 2.53, as `prometheus`",
    "amtool": "Alertmanager",
}


def find(name: str) -> Path | None:
    """Looks on PATH, then in `.tools/bin` of the current directory, then in that of fleetgen's checkout."""
    for candidate in (name, str(_TOOLS / name), str(_CHECKOUT / _TOOLS / name)):
        if found := shutil.which(candidate):
            return Path(found).absolute()
    return None


def require(name: str) -> Path:
    """The path that `find` gives. Raises RefusedError if there is none."""
    if found := find(name):
        return found
    origin = f" (it comes with {_COMES_WITH[name]})" if name in _COMES_WITH else ""
    fix = f"Put `{name}` on PATH{origin}."
    if name != "git":
        fix += " In a checkout of fleetgen, `make tools` fetches it."
    raise RefusedError(MISSING(None, f"`{name}` is neither on PATH nor in {_TOOLS}.", fix))


def run(
    name: str, *args: str | Path, cwd: Path | None = None, stdin: str | None = None, timeout: float = 300
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end and captures what it prints. Judging its exit status is left to the caller."""
    program = require(name)
    try:
        return subprocess.run(
            [program, *args],
            cwd=cwd,
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        cause = f"`{name}` did not finish in {timeout:g} seconds, and was stopped."
        fix = "Try again when the machine is less busy, or run it by hand to see where it stops."
        raise RefusedError(TIMED_OUT(None, cause, fix)) from error
    except OSError as error:
        raise cannot_start(name, program, error) from error


def start(name: str, *args: str, cwd: Path, log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts a program that keeps running. Stopping it is left to the caller."""
    program = require(name)
    try:
        return subprocess.Popen([program, *args], cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    except OSError as error:
        raise cannot_start(name, program, error) from error


def cannot_start(name: str, program: Path, error: OSError) -> RefusedError:
    cause = f"`{name}` did not start: {error.strerror} ({error.filename or program})."
    fix = f"Check that this path exists, and that {program} is built for this machine."
    return RefusedError(CANNOT_START(None, cause, fix))
