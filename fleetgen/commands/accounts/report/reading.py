"""Reads a folder's days, from their summaries where those are current."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import duckdb

from fleetgen.commands.accounts.folder import AccountsFolder, Connection, connect, empty, literal, parquet_rows, rows_in
from fleetgen.commands.accounts.month_summaries import FROM_DAYS, NODE_LIVES, ClusterMonth
from fleetgen.commands.accounts.period import Period
from fleetgen.commands.accounts.summaries import QUERY, SUMMARIES
from fleetgen.commands.accounts.tables import GPU_SECONDS, HOURS, NODE_HOURS, TABLES, WORKLOAD_HOURS
from fleetgen.problems import Check, Problem, RefusedError

UNREADABLE = Check("report/unreadable", "A report is made only from a folder whose files can all be read.")

_MOST_NAMED = 10  # of the damaged files


@contextmanager
def opened(folder: AccountsFolder) -> Iterator[Connection]:
    """A database of bounded memory, whose view `recorded` has every hour that has any figures."""
    with tempfile.TemporaryDirectory() as spill, connect() as database:
        database.execute(f"SET temp_directory = {literal(spill)}; SET memory_limit = '1400MB'")
        database.execute(f"SET threads = {min(4, os.cpu_count() or 1)}; SET preserve_insertion_order = false")
        try:
            folder.attach(database)
            # Every other view is joined to `hours`, whose files would otherwise be read for each query.
            database.execute("CREATE TABLE kept AS FROM hours; DROP VIEW hours; ALTER TABLE kept RENAME TO hours")
            database.execute("CREATE VIEW recorded AS FROM hours WHERE recorded_seconds > 0")
            _refuse_repeats(database, folder)
            yield database
        except duckdb.OutOfMemoryException:
            cause = f"The period has too many workloads in {folder.path} for the report's memory and temporary folder."
            raise RefusedError(UNREADABLE(None, cause, "Report on a shorter period.")) from None
        except (duckdb.Error, OSError) as error:
            cause = f"The accounts in {folder.path} cannot be read: {_first_line(error)}"
            general = UNREADABLE(None, cause, "Check the folder's rights, and run it again when no export is writing.")
            raise RefusedError(*(list(islice(_damaged_files(folder), _MOST_NAMED)) or [general])) from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _refuse_repeats(database: Connection, folder: AccountsFolder) -> None:
    query = "SELECT cluster, hour FROM recorded GROUP BY ALL HAVING count(*) > 1 ORDER BY ALL LIMIT 1"
    for cluster, hour in database.execute(query).fetchall():
        cause = f"{folder.path} has the hour {hour:%Y-%m-%d %H:%M} of the cluster `{cluster}` twice."
        raise RefusedError(UNREADABLE(None, cause, "Move the copy of a day's or a cluster's files out of the folder."))


def _damaged_files(folder: AccountsFolder) -> Iterator[Problem]:
    """Reads each file by itself, since DuckDB's errors often do not say which of many was at fault."""
    checks = [
        (file, parquet_rows([file]), "Remove it. It is only a cache.")
        for file in sorted((folder.path / SUMMARIES).glob("*/*.parquet"))
    ]
    fix = "Restore it from a backup. Or remove it, so that its day is missing, and export that day again."
    for table in TABLES:
        columns = ", ".join(f"{name}::{column.type}" for name, column in table.columns.items())
        checks += [(file, f"SELECT {columns} {rows_in(table, [file])}", fix) for file in folder.files(table)]
    with connect() as database:
        for file, query, fix in checks:
            try:
                database.execute(f"SELECT max(hash(COLUMNS(*))) FROM ({query})").fetchall()
            except duckdb.Error as error:
                yield UNREADABLE(None, f"{file} cannot be read: {_first_line(error)}", fix)


def rows(database: Connection, query: str, **values: object) -> list[Mapping[str, Any]]:
    """A query's rows, by column name."""
    result = database.execute(query, values)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


@dataclass(frozen=True)
class Usage:
    """A period's summaries, as subqueries."""

    database: Connection
    period: Period
    teams: str  # a row for each day, cluster and team
    workloads: str  # a row for each workload in each month


class SummaryReader:
    def __init__(self, database: Connection, folder: AccountsFolder) -> None:
        self._database, self._months, self._tables = database, ClusterMonth.all_in(folder), count()
        self._no_days = QUERY
        for table in (HOURS, GPU_SECONDS, WORKLOAD_HOURS):
            files = f"read_parquet(${table.name}, hive_partitioning = false)"
            self._no_days = self._no_days.replace(files, f"({empty(table)})")

    def usage(self, period: Period) -> Usage:
        """Takes the summaries of the months that are wholly in the period, and makes those of the others."""
        database, whole = self._database, []
        tables = {name: f"{name}_{next(self._tables)}" for name in FROM_DAYS}
        bounds = {"start": period.start, "end": period.end}
        database.execute(f"CREATE OR REPLACE TEMP TABLE month_days AS {self._no_days}", bounds)
        for name, table in tables.items():
            database.execute(f"CREATE TABLE {table} AS {FROM_DAYS[name]}")
        for month in self._months:
            if month.span.within(period) == month.span and all(month.file(name).exists() for name in tables):
                whole.append(month)
            elif any(period.first_day <= day <= period.last_day for day in month.days) and period.seconds:
                month.read_days(database, period)
                for name, table in tables.items():
                    database.execute(f"INSERT INTO {table} {FROM_DAYS[name]}")
        return Usage(database, period, **{n: _joined(t, [m.file(n) for m in whole]) for n, t in tables.items()})

    def node_lives(self) -> str:
        """A subquery with a row for each month of each node that has a minimum charge, in all the folder's time."""
        no_nodes = NODE_LIVES.format(hours=empty(HOURS), node_hours=empty(NODE_HOURS))
        self._database.execute(f"CREATE OR REPLACE TABLE node_lives AS {no_nodes}")
        files = []
        for month in self._months:
            if (file := month.file("nodes")).exists():
                files.append(file)
            else:
                self._database.execute(f"INSERT INTO node_lives {month.node_lives()}")
        return _joined("node_lives", files)


def _joined(table: str, files: Sequence[Path]) -> str:
    return f"(FROM {table} UNION ALL {parquet_rows(files)})" if files else table
