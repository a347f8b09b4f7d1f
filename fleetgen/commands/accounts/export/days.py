"""Reads which hours a folder has, and writes the changes to a cluster's day."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from fleetgen.commands.accounts.export.hours import ExportedHour, HourChange
from fleetgen.commands.accounts.export.spans import HOUR_MS, SECOND_MS, Span, as_datetime, as_time, joined
from fleetgen.commands.accounts.folder import AccountsFolder, Connection, rows_in
from fleetgen.commands.accounts.tables import HOURS, TABLES, Column


def exported_hours(database: Connection, folder: AccountsFolder) -> dict[str, dict[int, ExportedHour]]:
    """The folder's hours, by cluster and by their start."""
    found: dict[str, dict[int, ExportedHour]] = {}
    query = (
        f"SELECT cluster, hour, recorded_seconds, tier, currency, spans FROM ({rows_in(HOURS, folder.files(HOURS))})"
    )
    for cluster, hour, seconds, tier, currency, listed in database.execute(query).fetchall():
        start = as_time(hour)
        spans = [
            (Span(*(start + round(span[end] * SECOND_MS) for end in ("from_second", "to_second"))), span["tier"])
            for span in listed or ()
        ]
        found.setdefault(cluster, {})[start] = ExportedHour(
            seconds, spans or [(Span(start, start + HOUR_MS), tier)], currency
        )
    return found


def merged_columns(columns: Mapping[str, Column]) -> str:
    """The select list that, with GROUP BY ALL, makes one row of those that have the same keys."""
    return ", ".join(f"{(column.merge or '{}').format(f'parts.{name}')} AS {name}" for name, column in columns.items())


def insert(database: Connection, table: str, columns: Mapping[str, Column], rows: Iterable[object]) -> None:
    """Adds rows, as dicts that may lack columns, to a table. One JSON text is far quicker than a call for each row."""
    types = json.dumps([{name: column.type for name, column in columns.items()}])
    statement = f"INSERT INTO {table} SELECT unnest(row) FROM (SELECT unnest(from_json(?, ?)) AS row)"
    database.execute(statement, [json.dumps(list(rows), default=str), types])


class DayWriter:
    """Collects the changes to one day of a cluster in the database, and then writes them at once."""

    def __init__(self, database: Connection, folder: AccountsFolder, cluster: str, day: date, exists: bool) -> None:
        self._database, self._folder, self._cluster, self._day = database, folder, cluster, day
        for table in (HOURS, *TABLES[:-1]):
            stored = rows_in(table, [folder.file(table, cluster, day)] if exists else [])
            counted = "" if table is HOURS else "SEMI JOIN parts_hours USING (hour)"
            database.execute(f"CREATE OR REPLACE TABLE parts_{table.name} AS FROM ({stored}) {counted}")

    def add(self, hour: int, change: HourChange, currency: str) -> None:
        key = {"hour": str(as_datetime(hour)), "cluster": self._cluster}
        for table in TABLES:
            rows: Sequence[Mapping[str, object]] = [row for part in change.parts for row in part.rows[table.name]]
            if table is HOURS:
                rows = [
                    {"recorded_seconds": part.recorded_seconds, "tier": part.tier, "currency": currency}
                    | {"spans": [_described(span, hour, part.tier) for span in joined(part.spans)]}
                    for part in change.parts
                ]
            if change.replaces:
                self._database.execute(f"DELETE FROM parts_{table.name} WHERE hour = ?", [as_datetime(hour)])
            if rows:
                insert(self._database, f"parts_{table.name}", table.columns, ({**key, **row} for row in rows))

    def write(self) -> None:
        for table in TABLES:
            query = f"SELECT {merged_columns(table.columns)} FROM parts_{table.name} AS parts GROUP BY ALL"
            self._database.execute(f"CREATE OR REPLACE VIEW new_{table.name} AS {query}")
        self._folder.write_day(self._database, self._cluster, self._day)


def _described(span: Span, hour: int, tier: str) -> dict[str, object]:
    return {"from_second": (span.start - hour) / SECOND_MS, "to_second": (span.end - hour) / SECOND_MS, "tier": tier}
