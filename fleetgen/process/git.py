"""Reads a Git revision into a folder. It uses no command that writes, so it is safe inside a hook."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from fleetgen.load.limits import MAX_BYTES
from fleetgen.problems import Check, RefusedError
from fleetgen.process import programs
from fleetgen.process.servers import NO_ROOM

NO_REVISION = Check("diff/no-revision", "Each side of a diff must be a file or a revision of the Git repository.")

_LINK = b"120000"


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    command = [str(programs.require("git")), "-C", str(folder), *arguments]
    # A hook in a linked work tree inherits GIT_DIR, with which Git takes any folder for the top of the repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    result = subprocess.run(command, env=environment, input=stdin, capture_output=True, check=False)
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip().partition("\n")[0]
        fix = "Give a file, a revision or `REVISION:PATH`. A shallow clone may need `git fetch` first."
        raise RefusedError(NO_REVISION(None, f"`git {arguments[0]} {arguments[-1]}` failed: {said}", fix))
    return result.stdout


def top_level(folder: Path) -> Path:
    return Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").rstrip(b"\n"))).resolve()


def unpack(repository: Path, revision: str, into: Path) -> None:
    """Writes every file of the revision that a spec could read, and a `.git` that limits how far includes reach."""
    try:
        tree = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").decode().strip()
    except RefusedError:
        if revision == "HEAD":  # a hook runs before the first commit too
            return
        raise
    blobs = []
    for entry in filter(None, _git(repository, "ls-tree", "-r", "-l", "-z", tree).split(b"\0")):
        facts, _, name = entry.partition(b"\t")
        mode, kind, blob, length = facts.split()
        path = Path(os.path.normpath(into / os.fsdecode(name)))
        if kind == b"blob" and length.isdigit() and int(length) <= MAX_BYTES and path.is_relative_to(into):
            blobs.append((mode == _LINK, path, blob, int(length)))
    blobs.sort()  # links last, so that no file is written through one
    contents, end = _git(repository, "cat-file", "--batch=", stdin=b"\n".join(blob[2] for blob in blobs)), -1
    (into / ".git").mkdir()
    for is_link, path, _, size in blobs:
        start, end = end + 2, end + 2 + size  # each lies between an empty header line and a line break
        try:
            if not Path(os.path.realpath(path.parent)).is_relative_to(into):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if is_link:
                path.symlink_to(os.fsdecode(contents[start:end]))
            else:
                path.write_bytes(contents[start:end])
        except OSError as error:
            # A name that this file system cannot hold is missed only if the spec asks for it. A file that is cut short
            # would pass for a change.
            if error.errno in NO_ROOM:
                raise
