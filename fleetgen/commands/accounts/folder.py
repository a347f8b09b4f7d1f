"""A folder of exported accounts: its format version, and its tables as DuckDB views."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import duckdb

from fleetgen.commands.accounts.summaries import remove_summary, write_summary
from fleetgen.commands.accounts.tables import FORMAT, HOURS, TABLES, Table
from fleetgen.problems import Check, RefusedError

NOT_ACCOUNTS = Check("accounts/folder", "The folder does not hold accounts that this version of fleetgen can read.")

MARKER = "accounts.json"
Connection = duckdb.DuckDBPyConnection


def connect() -> Connection:
    """An empty database in memory, which loads no extension over the network."""
    settings = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
    return duckdb.connect(config=dict(settings))


def literal(text: str) -> str:
    """The text as an SQL string, for the places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"


def empty(table: Table) -> str:
    """A query with the table's columns and no rows."""
    return f"SELECT {', '.join(f'NULL::{column.type} AS {name}' for name, column in table.columns.items())} LIMIT 0"


@dataclass(frozen=True)
class AccountsFolder:
    path: Path

    @classmethod
    def open(cls, path: Path) -> AccountsFolder:
        """Opens a folder that `export` has written, or refuses it."""
        try:
            version = json.loads((path / MARKER).read_text(encoding="utf-8"))["format"]
        except (OSError, ValueError, KeyError, TypeError):
            fix = "Give the folder that `fleetgen export -o` wrote."
            raise RefusedError(NOT_ACCOUNTS(None, f"{path} has no readable {MARKER}", fix)) from None
        if version != FORMAT:
            cause = f"{path} has the format {version!r}, and this fleetgen reads {FORMAT}"
            raise RefusedError(NOT_ACCOUNTS(None, cause, "Upgrade fleetgen."))
        return cls(path)

    @classmethod
    def create(cls, path: Path, fleet: str) -> AccountsFolder:
        path.mkdir(parents=True, exist_ok=True)
        (path / MARKER).write_text(json.dumps({"format": FORMAT, "fleet": fleet}) + "\n", encoding="utf-8")
        return cls(path)

    def file(self, table: Table, cluster: str, day: date) -> Path:
        return self.path / table.name / cluster / f"{day}.parquet"

    def files(self, table: Table, first: date = date.min, last: date = date.max) -> list[Path]:
        """The table's files for the days from `first` to `last`."""
        found = (self.path / table.name).glob("*/????-??-??.parquet")
        return sorted(file for file in found if first.isoformat() <= file.stem <= last.isoformat())

    def attach(self, database: Connection, first: date = date.min, last: date = date.max) -> None:
        """Gives the database a view of each table, under the table's name, with the days from `first` to `last`."""
        for table in (HOURS, *TABLES[:-1]):
            query = empty(table)
            if files := self.files(table, first, last):
                query = f"FROM read_parquet([{', '.join(literal(str(file)) for file in files)}])"
            if table is not HOURS:
                query = f"FROM ({query}) SEMI JOIN hours USING (cluster, hour)"
            database.execute(f"CREATE OR REPLACE VIEW {table.name} AS {query}")

    def write_day(self, database: Connection, cluster: str, day: date) -> None:
        """Replaces a cluster's day with the rows that the database has for it, in tables named `new_<table>`."""
        remove_summary(self.path, f"{cluster}/{day}")
        for table in TABLES:
            file = self.file(table, cluster, day)
            file.parent.mkdir(parents=True, exist_ok=True)
            staged = file.with_suffix(".staged")
            columns = ", ".join(f"{name}::{column.type} AS {name}" for name, column in table.columns.items())
            rows = (
                f"SELECT {columns} FROM new_{table.name} WHERE cluster = $cluster AND hour::DATE = $day ORDER BY hour"
            )
            database.execute(
                f"COPY ({rows}) TO {literal(str(staged))} (FORMAT parquet)", {"cluster": cluster, "day": day}
            )
            staged.replace(file)
        write_summary(database, self.path, f"{cluster}/{day}")
