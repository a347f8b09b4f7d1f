"""Guards standard output and standard error, either of which may be closed or on a full disk."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO


class OutputError(Exception):
    """Standard output cannot be written. This is no OSError, because argparse ignores those when it prints help."""

    def __init__(self, error: OSError) -> None:
        super().__init__(error.strerror)
        self.reader_left = isinstance(error, BrokenPipeError)


class _GuardedStream(io.StringIO):
    """Passes text on to a standard stream, which Python sets to None if it was closed when the program started."""

    def __init__(self, stream: TextIO | None, *, essential: bool) -> None:
        super().__init__()
        self._stream, self._essential = stream, essential

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        with self._handling_errors():
            if self._stream is None:
                raise OSError(errno.EBADF, "it is closed")
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        if self._stream is not None:
            with self._handling_errors():
                self._stream.flush()

    @contextmanager
    def _handling_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._stream is not None:
                # Python flushes the stream again as it exits, which would fail with a message and status of its own.
                with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
                    os.dup2(null.fileno(), self._stream.fileno())
            if self._essential:
                raise OutputError(error) from None


@contextmanager
def guarded_stdout() -> Iterator[None]:
    """Raises OutputError if anything that the block prints cannot be written, at the latest when the block ends."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with redirect_stdout(_GuardedStream(sys.stdout, essential=True)) as stream:
        try:
            yield
        finally:
            stream.flush()


@contextmanager
def guarded_stderr() -> Iterator[None]:
    """Drops the messages that cannot be written, so that the command still does its work and gives its own status."""
    with redirect_stderr(_GuardedStream(sys.stderr, essential=False)) as stream:
        try:
            yield
        finally:
            stream.flush()
