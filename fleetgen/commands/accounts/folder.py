"""A folder of exported accounts: its format version, and its tables as DuckDB views."""

from __future__ import annotations

import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import duckdb

from fleetgen.commands.accounts import staging
from fleetgen.commands.accounts.summaries import remove_summary, write_summary
from fleetgen.commands.accounts.tables import FORMAT, HOURS, TABLES, Dimension, Table
from fleetgen.problems import Check, RefusedError

NOT_ACCOUNTS = Check("accounts/folder", "The folder does not hold accounts that this version of fleetgen can read.")
OTHER_FLEET = Check("accounts/other-fleet", "A folder holds one fleet's hours, which would be taken for another's.")
IN_USE = Check("accounts/in-use", "Two exports into one folder at once could each add the same hour.")

MARKER = "accounts.json"
Connection = duckdb.DuckDBPyConnection


def connect() -> Connection:
    """An empty database in memory, which loads no extension over the network."""
    settings = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
    database = duckdb.connect(config=dict(settings))
    database.execute("SET enable_progress_bar = false")  # it would be drawn on standard output
    return database


def literal(text: str) -> str:
    """The text as an SQL string, for the places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"


def unglobbed(file: Path) -> str:
    """The path as a pattern that matches only itself, since DuckDB reads every path as a pattern."""
    return re.sub(r"[*?[]", r"[\g<0>]", str(file.absolute()))


def empty(table: Table | Dimension) -> str:
    """A query with the table's columns and no rows."""
    return f"SELECT {', '.join(f'NULL::{column.type} AS {name}' for name, column in table.columns.items())} LIMIT 0"


def rows_in(table: Table | Dimension, files: Iterable[Path]) -> str:
    """A query for the rows in some of a table's files."""
    return parquet_rows(listed) if (listed := list(files)) else empty(table)


def parquet_rows(files: Iterable[Path]) -> str:
    """A query for the rows in one file or more."""
    listed = ", ".join(literal(unglobbed(file)) for file in files)
    # DuckDB would take a part of the path such as `team=finance` for a column.
    return f"FROM read_parquet([{listed}], hive_partitioning = false)"


def copy_to(database: Connection, query: str, file: Path) -> None:
    database.execute(f"COPY ({query}) TO {literal(str(file.absolute()))} (FORMAT parquet, USE_TMP_FILE false)")


@dataclass(frozen=True)
class AccountsFolder:
    path: Path

    @classmethod
    def open(cls, path: Path, fleet: str | None = None) -> AccountsFolder:
        """Opens a folder that `export` has written, for this fleet if one is named, or refuses it."""
        if (version := _marker(path)["format"]) != FORMAT:
            cause = f"{path} has the format {version!r}, and this fleetgen reads {FORMAT}."
            raise RefusedError(NOT_ACCOUNTS(None, cause, "Upgrade fleetgen."))
        if fleet is not None and (own := cls(path).fleet) != fleet:
            cause = f"{path} has the accounts of the fleet `{own}`, and the spec's is `{fleet}`."
            fix = f"Name another folder. If the fleet was only renamed, change `fleet` in its {MARKER}."
            raise RefusedError(OTHER_FLEET(None, cause, fix))
        return cls(path)

    @classmethod
    def create(cls, path: Path, fleet: str) -> AccountsFolder:
        path.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"format": FORMAT, "fleet": fleet}) + "\n"
        staging.replace_files(path, {path / MARKER: lambda staged: staged.write_text(text, encoding="utf-8")})
        return cls(path)

    @classmethod
    @contextmanager
    def held(cls, path: Path, fleet: str) -> Iterator[AccountsFolder]:
        """Opens or creates the fleet's folder for one writer, and finishes what a killed one had committed."""
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RefusedError(IN_USE(None, f"Another export is writing to {path}.", "Wait for its end.")) from None
            folder = cls.open(path, fleet) if (path / MARKER).exists() else cls._in_empty(path, fleet)
            staging.finish(path)
            yield folder
        finally:
            os.close(descriptor)

    @classmethod
    def _in_empty(cls, path: Path, fleet: str) -> AccountsFolder:
        # A new volume has `lost+found`, and a folder in Git has a hidden file.
        if found := sorted(name for entry in path.iterdir() if not re.match(r"\.|lost\+found$", name := entry.name)):
            cause = f"{path} has no {MARKER}, and is not empty: it has `{found[0]}`."
            raise RefusedError(NOT_ACCOUNTS(None, cause, "Name a new or empty folder with `-o`."))
        return cls.create(path, fleet)

    @property
    def fleet(self) -> str:
        """The name of the fleet whose accounts these are."""
        return str(_marker(self.path).get("fleet"))

    def file(self, table: Table, cluster: str, day: date) -> Path:
        return self.path / table.name / cluster / f"{day}.parquet"

    def days(self, first: date = date.min, last: date = date.max) -> list[tuple[str, date]]:
        """Each cluster and day from `first` to `last` that has a file of every table. Any other day is missing."""
        names = [
            {(file.parent.name, file.stem) for file in (self.path / table.name).glob("*/????-??-??.parquet")}
            for table in TABLES
        ]
        found = []
        for cluster, name in set.intersection(*names):
            with suppress(ValueError):
                found.append((cluster, date.fromisoformat(name)))
        return sorted((cluster, day) for cluster, day in found if first <= day <= last)

    def files(self, table: Table, first: date = date.min, last: date = date.max) -> list[Path]:
        """The table's files for the days from `first` to `last`."""
        return [self.file(table, cluster, day) for cluster, day in self.days(first, last)]

    def attach(self, database: Connection, first: date = date.min, last: date = date.max) -> None:
        """Gives the database a view of each table, under the table's name, with the days from `first` to `last`."""
        days = self.days(first, last)
        for table in (HOURS, *TABLES[:-1]):
            query = rows_in(table, (self.file(table, cluster, day) for cluster, day in days))
            if table is not HOURS:
                query = f"FROM ({query}) SEMI JOIN hours USING (cluster, hour)"
            database.execute(f"CREATE OR REPLACE VIEW {table.name} AS {query}")

    def write_day(self, database: Connection, cluster: str, day: date) -> None:
        """Replaces a cluster's day with the rows that the database has for it, in tables named `new_<table>`.

        A column that such a table lacks is NULL.
        """

        def rows(table: Table) -> str:
            columns = ", ".join(f"{name}::{column.type} AS {name}" for name, column in table.columns.items())
            return (
                f"SELECT {columns} FROM (({empty(table)}) UNION ALL BY NAME FROM new_{table.name}) "
                f"WHERE cluster = {literal(cluster)} AND hour::DATE = '{day}' ORDER BY ALL"
            )

        writers = {self.file(table, cluster, day): partial(copy_to, database, rows(table)) for table in TABLES}
        remove_summary(self.path, f"{cluster}/{day}")
        staging.replace_files(self.path, writers)
        write_summary(database, self.path, f"{cluster}/{day}")


def _marker(path: Path) -> dict[str, object]:
    with suppress(OSError, ValueError):
        marker = json.loads((path / MARKER).read_text(encoding="utf-8"))
        if isinstance(marker, dict) and "format" in marker:
            return marker
    fix = "Give the folder that `fleetgen export -o` wrote."
    raise RefusedError(NOT_ACCOUNTS(None, f"{path} has no readable {MARKER}.", fix))
