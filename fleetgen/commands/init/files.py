"""Reads the node list that `init` is given, and creates the spec's file."""

from __future__ import annotations

import codecs
import errno
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from fleetgen.commands.init.nodes import KubernetesNode, nodes_in, read_nodes
from fleetgen.commands.init.stream import slim_documents
from fleetgen.load.read import UNREADABLE, decode
from fleetgen.problems import Check, RefusedError

CANNOT_CREATE = Check("init/cannot-create", "`init` only creates new files, so that it never overwrites a spec.")

_STANDARD_INPUT = "-"
_IN_MEMORY = 64 << 20  # bytes


def source_name(source: str) -> str:
    """What messages call the argument of `--from-nodes`."""
    return "standard input" if source == _STANDARD_INPUT else source


def load_nodes(source: str) -> list[KubernetesNode]:
    """The nodes in the file at `source`, or in standard input if that is `-`."""
    name = source_name(source)
    try:
        with _opened(source) as file:
            utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = io.TextIOWrapper(file, "utf-16" if utf16 else "utf-8-sig")
            documents = slim_documents(text)
            text.detach().seek(0)
            # What the streaming reader does not take is read whole, which also finds what is wrong with it.
            return read_nodes(decode(file.read(), name), name) if documents is None else nodes_in(documents, name)
    except OSError as error:
        fix = "Give `--from-nodes` a file that you can read, or `-` with the nodes on standard input."
        raise RefusedError(UNREADABLE(None, f"cannot read {name}: {error.strerror}", fix)) from None


@contextmanager
def _opened(source: str) -> Iterator[IO[bytes]]:
    """The input as a file that can be read twice. A pipe is copied, to a temporary file if it is large."""
    with ExitStack() as stack:
        file = _standard_input() if source == _STANDARD_INPUT else stack.enter_context(Path(source).open("rb"))
        if source == _STANDARD_INPUT or not file.seekable():
            copy = stack.enter_context(SpooledTemporaryFile(_IN_MEMORY))
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            file = copy
        yield file


def _standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise OSError(errno.EBADF, "it is closed")
    return sys.stdin.buffer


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
