"""An earlier release of fleetgen, taken from this repository's history, to measure beside today's code."""

from __future__ import annotations

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIRST_RELEASE = "9141874"


@contextmanager
def release(commit: str = FIRST_RELEASE) -> Iterator[Path]:
    """A temporary folder with that commit's files, and its bytecode compiled as pip leaves it.

    `python -m fleetgen`, run in the folder, runs that release and not the installed one.
    """
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        reason = archive.stderr.decode(errors="replace").strip()
        sys.exit(f"Cannot read commit {commit} ({reason}). In a shallow clone, run `git fetch --unshallow` first.")
    with tempfile.TemporaryDirectory(prefix="fleetgen-release-") as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        compileall.compile_dir(Path(folder, "fleetgen"), quiet=1)
        yield Path(folder)
