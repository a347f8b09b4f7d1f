"""Reads a folder's days, from their summaries where those are current."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from fleetgen.commands.accounts.folder import AccountsFolder, Connection, connect, empty, literal, rows_in, unglobbed
from fleetgen.commands.accounts.period import Period
from fleetgen.commands.accounts.summaries import QUERY, SUMMARIES, parameters, summary_file
from fleetgen.commands.accounts.tables import GPU_SECONDS, HOURS, TABLES, WORKLOAD_HOURS
from fleetgen.problems import Check, Problem, RefusedError

UNREADABLE = Check("report/unreadable", "A report is made only from a folder whose files can all be read.")

_DAYS_AT_ONCE = 16  # of those that have no summary
_MOST_NAMED = 10  # of the damaged files


@contextmanager
def opened(folder: AccountsFolder) -> Iterator[Connection]:
    """A database of bounded memory, whose table `recorded` has every hour that has any figures."""
    with tempfile.TemporaryDirectory() as spill, connect() as database:
        database.execute(f"SET temp_directory = {literal(spill)}; SET memory_limit = '1400MB'")
        database.execute(f"SET threads = {min(4, os.cpu_count() or 1)}; SET preserve_insertion_order = false")
        try:
            folder.attach(database)
            database.execute("CREATE TABLE recorded AS FROM hours WHERE recorded_seconds > 0")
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
        (file, f"FROM read_parquet({literal(unglobbed(file))})", "Remove it. It is only a cache.")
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


def attach_days(database: Connection, folder: AccountsFolder, cuts: Sequence[datetime]) -> None:
    """Makes the view `days`, which has the summaries' rows for the time from the first cut to the last.

    A day that a cut runs through has rows for each part. The column `start` says when a row's day or part starts.
    """
    span = Period(min(cuts), max(cuts))
    summaries, unsummarized, parts = [], [], []
    for file in folder.files(HOURS, span.first_day, span.last_day):
        name, midnight = f"{file.parent.name}/{file.stem}", datetime.combine(date.fromisoformat(file.stem), time.min)
        day = Period(midnight, midnight + timedelta(days=1))
        if inside := sorted({cut for cut in cuts if day.start < cut < day.end}):
            edges = zip([day.start, *inside], [*inside, day.end], strict=True)
            parts += [(name, start, end) for start, end in edges if span.start <= start < span.end]
        elif (summary := summary_file(folder.path, name)).exists():
            summaries.append(summary)
        else:
            unsummarized.append(name)

    started = f"SELECT greatest(day::TIMESTAMP, $start) AS start, * FROM ({QUERY})"
    database.execute(f"CREATE TABLE computed AS {_without_files(started)}", {"start": span.start, "end": span.end})
    for name, start, end in parts:
        database.execute(f"INSERT INTO computed {started}", parameters(folder.path, [name], start, end))
    for first in range(0, len(unsummarized), _DAYS_AT_ONCE):
        names = unsummarized[first : first + _DAYS_AT_ONCE]
        database.execute(f"INSERT INTO computed {started}", parameters(folder.path, names))
    database.execute(f"CREATE VIEW days AS FROM computed {_and_summaries(summaries)}")


def _without_files(query: str) -> str:
    """The query on empty tables, which gives its columns."""
    for table in (HOURS, GPU_SECONDS, WORKLOAD_HOURS):
        query = query.replace(f"read_parquet(${table.name}, hive_partitioning = false)", f"({empty(table)})")
    return query


def _and_summaries(files: Sequence[Path]) -> str:
    listed = ", ".join(literal(unglobbed(file)) for file in files)
    return (
        f"UNION ALL SELECT day::TIMESTAMP, * FROM read_parquet([{listed}], hive_partitioning = false)" if files else ""
    )
