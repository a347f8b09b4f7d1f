"""Runs a program that starts processes of its own, and leaves none of them behind."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fleetgen.process.programs import cannot_start


def run_group(
    program: Path, *args: str, cwd: Path, variables: Mapping[str, str], log: Path, timeout: float
) -> int | None:
    """The program's exit status, or None if it ran out of time. `variables` are added to its environment.

    However this call ends, the program's whole process group is killed.
    """
    with log.open("wb") as stream:
        try:
            process = subprocess.Popen(
                [program, *args],
                cwd=cwd,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        except OSError as error:
            raise cannot_start(program.name, program, error) from error
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
