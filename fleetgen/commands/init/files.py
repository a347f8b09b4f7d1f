"""Reads the node list that `init` is given, and creates the spec's file."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from fleetgen.commands.init.nodes import KubernetesNode, read_nodes
from fleetgen.load.read import UNREADABLE, decode
from fleetgen.problems import Check, RefusedError

CANNOT_CREATE = Check("init/cannot-create", "`init` only creates new files, so that it never overwrites a spec.")

_STANDARD_INPUT = "-"


def source_name(source: str) -> str:
    """What messages call the argument of `--from-nodes`."""
    return "standard input" if source == _STANDARD_INPUT else source


def load_nodes(source: str) -> list[KubernetesNode]:
    """The nodes in the file at `source`, or in standard input if that is `-`."""
    name = source_name(source)
    try:
        data = _standard_input() if source == _STANDARD_INPUT else Path(source).read_bytes()
    except OSError as error:
        fix = "Give `--from-nodes` a file that you can read, or `-` with the nodes on standard input."
        raise RefusedError(UNREADABLE(None, f"cannot read {name}: {error.strerror}", fix)) from None
    return read_nodes(decode(data, name), name)


def _standard_input() -> bytes:
    if sys.stdin is None:
        raise OSError(errno.EBADF, "it is closed")
    return sys.stdin.buffer.read()


def create_spec(path: Path, text: str) -> None:
    """Writes a new file and any folders above it. If that fails or is interrupted, it removes what it created."""
    try:
        with ExitStack() as undo:
            for folder in reversed(path.parents):
                if not os.path.lexists(folder):
                    folder.mkdir(exist_ok=True)
                    undo.callback(_if_possible, folder.rmdir)
            with path.open("x", encoding="utf-8") as file:
                undo.callback(_if_possible, path.unlink)  # only now is the file known to be ours
                file.write(text)
            undo.pop_all()
    except OSError as error:
        fix = "Give `-o` a path that is new and can be written, or leave it out to print the spec."
        raise RefusedError(CANNOT_CREATE(None, f"cannot create {path}: {error.strerror}", fix)) from None


def _if_possible(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()
