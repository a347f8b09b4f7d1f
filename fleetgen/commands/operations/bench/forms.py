"""A sweep in each format, and the files of `-o`, which are written again after each step."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fleetgen.commands.accounts.documents import as_csv, as_html, as_text
from fleetgen.commands.operations.bench.data import steps_table, sweep_json
from fleetgen.commands.operations.bench.document import document
from fleetgen.commands.operations.bench.sweep import LoadSweep
from fleetgen.problems import Check, RefusedError

CANNOT_WRITE = Check(
    "bench/cannot-write", "A sweep loads a server for minutes, so its files are tried before it starts."
)


def formatted(sweep: LoadSweep, form: str) -> str:
    """`form` is `json`, `csv` or `html`. Any other gives the table."""
    if form == "json":
        return sweep_json(sweep)
    if form == "csv":
        return as_csv(steps_table(sweep))
    return as_html(document(sweep)) if form == "html" else as_text(document(sweep))


def check_writable(files: Sequence[Path]) -> None:
    for file in files:
        with _staged(file) as staged:
            staged.touch()
            if file.exists():
                file.open("ab").close()


def write_files(sweep: LoadSweep, files: Sequence[Path]) -> None:
    """Replaces each file at once, in the format of its suffix."""
    for file in files:
        with _staged(file) as staged:
            staged.write_text(formatted(sweep, file.suffix.lower()[1:]), encoding="utf-8", errors="backslashreplace")
            staged.replace(os.path.realpath(file))


@contextmanager
def _staged(file: Path) -> Iterator[Path]:
    staged = Path(os.path.realpath(file)).with_name(f".fleetgen-{secrets.token_hex(8)}")
    try:
        yield staged
    except OSError as error:
        fix = "Give `-o` a file that you can write, in a folder that exists."
        raise RefusedError(CANNOT_WRITE(None, f"Cannot write {file}: {error.strerror}.", fix)) from None
    finally:
        with suppress(OSError):
            staged.unlink()
