"""Runs `export` in this process, and reads what it wrote. The histories start at START, two hours before a midnight."""

import time
from datetime import timedelta
from itertools import count
from pathlib import Path

from fleetgen.commands.accounts.export import export
from fleetgen.commands.accounts.export.spans import as_datetime
from fleetgen.commands.accounts.folder import AccountsFolder
from fleetgen.commands.accounts.tables import DIMENSIONS, TABLES
from fleetgen.compiler import all_sections
from fleetgen.load import load
from fleetgen.promapi.client import Client
from tests.support.accounts import attached
from tests.support.specs import write_spec

START = (int(time.time()) // 86400 - 2) * 86400 - 7200
FIRST_HOUR = as_datetime(1000 * START)


def at(minute):
    return START + 60 * minute


def exported(folder, data, *urls, hours=3):
    """Exports the first hours into `folder`, with a spec that is written beside it, and returns the outcome."""
    fleet, _ = load(write_spec(folder.parent, data), all_sections())
    return export(fleet, [Client(url) for url in urls], folder, FIRST_HOUR, FIRST_HOUR + timedelta(hours=hours))


def rows(folder, query):
    """A query's rows, in order, with numbers rounded to six places and each time as the hours since START."""

    def plain(value):
        if isinstance(value, type(FIRST_HOUR)):
            return (value - FIRST_HOUR) / timedelta(hours=1)
        return round(value, 6) if isinstance(value, float) else value

    with attached(AccountsFolder.open(folder)) as database:
        for dimension in DIMENSIONS:
            if (file := folder / f"{dimension.name}.parquet").exists():
                database.read_parquet(str(file)).create_view(dimension.name)
        return [tuple(map(plain, row)) for row in database.execute(f"FROM ({query}) ORDER BY ALL").fetchall()]


def contents(folder):
    return {table.name: rows(folder, f"FROM {table.name}") for table in (*TABLES, *DIMENSIONS)}


def files(folder):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()}


class KilledError(BaseException):
    """Stands for SIGKILL. No code between a change to a file and the command line handles it."""


def kill_at(patch, step):
    """Makes the change to a folder with this number, from 0, raise KilledError instead."""
    steps = count()

    def dying(method):
        def changed(*arguments, **options):
            if next(steps) == step:
                raise KilledError
            return method(*arguments, **options)

        return changed

    for name in ("replace", "unlink", "rmdir", "touch", "write_text"):
        patch.setattr(Path, name, dying(getattr(Path, name)))
