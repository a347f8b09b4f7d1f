"""How much of a period was recorded, over all the fleet's clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from fleetgen.commands.accounts.folder import AccountsFolder, Connection, rows_in
from fleetgen.commands.accounts.period import Period, month_start
from fleetgen.commands.accounts.tables import NODE_HOURS


@dataclass(frozen=True)
class RecordedTime:
    """For each cluster, the seconds that were recorded, and those that should have been."""

    clusters: Mapping[str, tuple[float, float]]
    unclaimed_seconds: float = 0  # in which no cluster is known to have existed. They are missing too

    @property
    def share(self) -> float:
        expected = sum(expected for _, expected in self.clusters.values()) + self.unclaimed_seconds
        return _share(sum(recorded for recorded, _ in self.clusters.values()), expected)

    @property
    def shares(self) -> dict[str, float]:
        return {name: _share(*seconds) for name, seconds in self.clusters.items()}


def _share(recorded: float, expected: float) -> float:
    return round(min(1, recorded / expected), 6) if expected else 0.0


@dataclass(frozen=True)
class Recording:
    """When each cluster should have been recorded. Every cluster weighs the same, since a gap has no known size."""

    database: Connection
    lives: Mapping[str, Period]
    spans: Mapping[str, Period]  # from each cluster's first recorded hour to its last

    @classmethod
    def of(cls, database: Connection, folder: AccountsFolder, in_spec: Sequence[str]) -> Recording:
        lives = dict.fromkeys(in_spec, Period(datetime.min, datetime.max))
        query = "SELECT cluster, min(hour), max(hour) + INTERVAL 1 HOUR FROM recorded GROUP BY cluster ORDER BY cluster"
        spans = {cluster: Period(first, end) for cluster, first, end in database.execute(query).fetchall()}
        for cluster, span in spans.items():
            # A late first export looks like a new cluster, so only the age of its nodes can excuse earlier months.
            joined = _oldest_node(database, folder, cluster, span.first_day)
            start = month_start(min(joined, span.start)) if joined else datetime.min
            lives[cluster] = Period(start, datetime.max if cluster in in_spec else span.end)
        return cls(database, lives, spans)

    def during(self, period: Period) -> RecordedTime:
        query = (
            "SELECT cluster, sum(least(recorded_seconds, 3600)) FROM recorded WHERE hour >= ? AND hour < ? GROUP BY 1"
        )
        recorded = dict(self.database.execute(query, [period.start, period.end]).fetchall())
        expected = {name: period.within(life).seconds for name, life in sorted(self.lives.items())}
        claimed, reached = 0.0, period.start
        for life in sorted(self.lives.values(), key=lambda life: life.start):
            if (part := Period(reached, period.end).within(life)).seconds:
                claimed, reached = claimed + part.seconds, part.end
        clusters = {name: (recorded.get(name, 0.0), seconds) for name, seconds in expected.items() if seconds}
        return RecordedTime(clusters, period.seconds - claimed)


def _oldest_node(database: Connection, folder: AccountsFolder, cluster: str, day: date) -> datetime | None:
    """When the oldest of a day's nodes joined the cluster. None if that is not known of every node."""
    nodes = rows_in(NODE_HOURS, [folder.file(NODE_HOURS, cluster, day)])
    ((joined,),) = database.execute(f"SELECT if(count(created) = count(*), min(created), NULL) {nodes}").fetchall()
    return joined if isinstance(joined, datetime) else None
