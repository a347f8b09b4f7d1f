"""Where a period's installed GPU-hours went."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date

from fleetgen.commands.accounts.period import Period
from fleetgen.commands.accounts.report.reading import Usage, rows

_QUERY = """
SELECT day, cluster, sum(held) / 3600 AS held, sum(measured) / 3600 AS measured, sum(busy) / 3600 AS busy,
  sum(idle) / 3600 AS idle, sum(free) / 3600 AS free, sum(unavailable) / 3600 AS unavailable,
  sum(without_workload) / 3600 AS without_workload, any_value(recorded_hours) AS recorded_hours
FROM {teams}
JOIN (
  SELECT hour::DATE AS day, cluster, sum(recorded_seconds) / 3600 AS recorded_hours
  FROM recorded WHERE hour >= $start AND hour < $end GROUP BY ALL
) USING (day, cluster)
GROUP BY day, cluster
"""


@dataclass(frozen=True)
class GpuUse:
    """GPU-hours, or else a mean number of GPUs."""

    held: float = 0
    measured: float = 0
    busy: float = 0
    idle: float = 0
    free: float = 0
    unavailable: float = 0
    without_workload: float = 0  # held, and read from a tier that names no workload

    def plus(self, other: GpuUse, times: float = 1) -> GpuUse:
        return GpuUse(*(getattr(self, f.name) + times * getattr(other, f.name) for f in fields(self)))

    @property
    def installed(self) -> float:
        return self.held + self.free + self.unavailable

    @property
    def stranded(self) -> float:
        return self.measured - self.busy

    @property
    def unmeasured(self) -> float:
        return self.held - self.measured


@dataclass(frozen=True)
class Utilization:
    hours: GpuUse
    gpus_by_day: Mapping[date, GpuUse]  # only the days on which each cluster that should have figures has some


def utilization(usage: Usage, lives: Mapping[str, Period]) -> Utilization:
    hours = GpuUse()
    by_day: dict[date, GpuUse] = {}
    clusters: dict[date, set[str]] = {}
    for row in rows(usage.database, _QUERY.format(teams=usage.teams), start=usage.period.start, end=usage.period.end):
        use = GpuUse(*(row[field.name] for field in fields(GpuUse)))
        hours = hours.plus(use)
        by_day[row["day"]] = by_day.get(row["day"], GpuUse()).plus(use, 1 / row["recorded_hours"])
        clusters.setdefault(row["day"], set()).add(row["cluster"])

    def is_whole(day: date) -> bool:
        return all(name in clusters[day] for name, life in lives.items() if life.first_day <= day <= life.last_day)

    return Utilization(hours, {day: by_day[day] for day in sorted(by_day) if is_whole(day)})
