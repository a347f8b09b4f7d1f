"""Replaces several files of a folder as one step, which a kill or a full disk cannot leave half done for good.

The new files are written under `.staging/`, with names that no reader's glob matches. A list of where they go then
commits them. Whoever next holds the folder finishes the moves of a list that it finds.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

STAGING = ".staging"
_COMMIT = "commit.json"
_STAGED = re.compile(r"([0-9]+|commit)\.staged")


def replace_files(folder: Path, writers: Mapping[Path, Callable[[Path], object]]) -> None:
    """Has each writer write its file to a path that it is given, and then moves all into place, in their order."""
    finish(folder)
    staging = folder / STAGING
    staging.mkdir(exist_ok=True)
    for number, (file, write) in enumerate(writers.items()):
        file.parent.mkdir(parents=True, exist_ok=True)
        write(staging / f"{number}.staged")
        _flush(staging / f"{number}.staged")
    listed = staging / "commit.staged"
    listed.write_text(json.dumps([file.relative_to(folder).as_posix() for file in writers]), encoding="utf-8")
    _flush(listed)
    listed.replace(staging / _COMMIT)
    _flush(staging)
    finish(folder)


def finish(folder: Path) -> None:
    """Moves the committed files into place, and removes those that were staged and never committed."""
    staging = folder / STAGING
    if not staging.is_dir():
        return
    if (staging / _COMMIT).exists():
        files = [folder / name for name in json.loads((staging / _COMMIT).read_text(encoding="utf-8"))]
        for number, file in enumerate(files):
            if (staged := staging / f"{number}.staged").exists():
                staged.replace(file)
        for parent in {file.parent for file in files}:
            _flush(parent)
        (staging / _COMMIT).unlink()
        _flush(staging)  # or, after a power cut, the old list could commit the next step's files
    for left in staging.iterdir():
        if _STAGED.fullmatch(left.name):
            left.unlink()
    if not any(staging.iterdir()):
        staging.rmdir()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
