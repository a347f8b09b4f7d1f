"""The time and peak memory of one fleetgen command, as a whole process."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def cost_of(
    *arguments: object, stdout: IO[str] | int, stderr: IO[str] | None = None, cwd: Path | None = None
) -> Cost | None:
    """Runs `fleetgen` with these arguments. None means that it failed. A `fleetgen` in `cwd` is the one that runs."""
    command = [sys.executable, "-m", "fleetgen", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=cwd) as process:
        _, status, usage = os.wait4(process.pid, 0)
    wall, peak_bytes = time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return None if status else Cost(wall, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def use_two_cores() -> None:
    """Keeps this process and its children on two cores, where the system allows it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
