"""Summaries of each cluster's month, made from its days', so that a report on years opens few files.

They are caches, as the days' summaries are. Whoever finds none that is current runs the same queries on the days.
"""

from __future__ import annotations

import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import groupby
from pathlib import Path

import duckdb

from fleetgen.commands.accounts import summaries
from fleetgen.commands.accounts.folder import AccountsFolder, Connection, parquet_rows, rows_in
from fleetgen.commands.accounts.period import Period
from fleetgen.commands.accounts.tables import HOURS, NODE_HOURS

ALL_TIME = Period(datetime.min, datetime.max)
# How the columns of a workload's rows are merged, from days into a month and from months into a period.
WORKLOAD_FIGURES = """min(kind) AS kind, max(COLUMNS('^peak_')), bit_or(COLUMNS('^(measured|working)_hours$')),
  sum(COLUMNS('^(held(_unpriced)?|(measured|idle)(_cost)?|busy|waiting|(days|hours)_worked|serving_.*|.*_tokens)$'))"""
NODE_LIVES = """
SELECT cluster, node, provider_id, created, min(hour) AS first_hour, max(hour) AS last_hour,
  sum(recorded_seconds) AS lived, sum(cost) AS cost, max(gpus) AS gpus, max(minimum_seconds) AS minimum
FROM ({node_hours}) SEMI JOIN ({hours}) USING (cluster, hour)
-- To leave out the later hours of older nodes leaves those nodes at their minimum or above.
WHERE minimum_seconds > 0 AND (created IS NULL OR epoch(hour) < epoch(created) + minimum_seconds + 7200)
GROUP BY ALL
"""
# These read the table `month_days`. A workload's `key` is there since numbers are grouped far faster than names.
FROM_DAYS = {
    "teams": """
SELECT day, cluster, team, sum(COLUMNS('^((held|free|unavailable)(_cost|_unpriced)?|measured|busy|idle)$')),
  sum(if(workload IS NULL, held, 0)) AS without_workload
FROM month_days GROUP BY day, cluster, team
""",
    "workloads": f"""
SELECT md5_number_lower(concat_ws(chr(31), cluster, team, namespace, workload)) AS key,
  cluster, team, namespace, workload, {WORKLOAD_FIGURES}
FROM (
  SELECT *, (working_hours > 0)::DOUBLE AS days_worked, bit_count(working_hours)::DOUBLE AS hours_worked FROM month_days
)
WHERE workload IS NOT NULL GROUP BY cluster, team, namespace, workload
""",
}
_NAMES = (*FROM_DAYS, "nodes")


@dataclass(frozen=True)
class ClusterMonth:
    folder: AccountsFolder
    cluster: str
    days: tuple[date, ...]  # those that the folder has

    @classmethod
    def all_in(cls, folder: AccountsFolder) -> list[ClusterMonth]:
        months = groupby(folder.days(), lambda item: (item[0], item[1].year, item[1].month))
        return [cls(folder, key[0], tuple(day for _, day in days)) for key, days in months]

    @property
    def span(self) -> Period:
        return Period(_whole(self.days[0]).start, _whole(self.days[-1]).end)

    @cached_property
    def day_summaries(self) -> dict[date, Path]:
        return {day: summaries.summary_file(self.folder.path, f"{self.cluster}/{day}") for day in self.days}

    def file(self, name: str) -> Path:
        """Where a summary of the month's days, as they are now, would be."""
        sources = (NODE_LIVES, *FROM_DAYS.values(), *(file.name for file in self.day_summaries.values()))
        stamp = zlib.crc32("".join(sources).encode())
        return self.folder.path / summaries.SUMMARIES / f"{self._stem(name)}.{stamp:08x}.parquet"

    def _stem(self, name: str) -> str:
        return f"{self.cluster}/{self.days[0]:%Y-%m}.{name}"

    def read_days(self, database: Connection, period: Period = ALL_TIME) -> None:
        """Makes the table `month_days`, with the days' summaries for the month's hours within the period."""
        parts = {day: part for day in self.days if (part := _whole(day).within(period)).seconds}
        files = self.day_summaries
        ready = {day: files[day] for day, part in parts.items() if part == _whole(day) and files[day].exists()}
        queries, values = [parquet_rows(ready.values())] if ready else [], {}
        if rest := [f"{self.cluster}/{day}" for day in parts if day not in ready]:
            queries.append(f"FROM ({summaries.QUERY})")
            values = summaries.parameters(self.folder.path, rest, period.start, period.end)
        database.execute(f"CREATE OR REPLACE TEMP TABLE month_days AS {' UNION ALL '.join(queries)}", values)

    def node_lives(self) -> str:
        """A query for the month's part of the lives of the nodes that have a minimum charge."""
        tables = (HOURS, NODE_HOURS)
        rows = {t.name: rows_in(t, [self.folder.file(t, self.cluster, day) for day in self.days]) for t in tables}
        return NODE_LIVES.format(**rows)

    def write_missing(self, database: Connection) -> None:
        for day, file in self.day_summaries.items():
            if not file.exists():
                summaries.remove_summary(self.folder.path, f"{self.cluster}/{day}")
                summaries.write_summary(database, self.folder.path, f"{self.cluster}/{day}")
        if not all(self.file(name).exists() for name in _NAMES):
            self.read_days(database)
            for name, query in (FROM_DAYS | {"nodes": self.node_lives()}).items():
                summaries.remove_summary(self.folder.path, self._stem(name))
                summaries.write_rows(database, f"{query} ORDER BY ALL", {}, self.file(name))


def _whole(day: date) -> Period:
    midnight = datetime.combine(day, time.min)
    return Period(midnight, midnight + timedelta(days=1))


def write_missing_summaries(database: Connection, folder: AccountsFolder) -> None:
    """Summarizes each month that has changed, and each day that a kill or an upgrade left without a summary."""
    for month in ClusterMonth.all_in(folder):
        with suppress(duckdb.Error):  # `report` names a damaged file, and an old one must not stop new hours
            month.write_missing(database)
