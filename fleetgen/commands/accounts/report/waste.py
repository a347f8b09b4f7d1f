"""Which workloads wasted GPUs, against the baselines of their kinds, and what the remedy is for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleetgen.commands.accounts.month_summaries import WORKLOAD_FIGURES
from fleetgen.commands.accounts.report.baselines import DEFAULTS, HIGHEST_FLOOR, JUDGED, KIND, Baseline
from fleetgen.commands.accounts.report.chargeback import Amount, total_of
from fleetgen.commands.accounts.report.money import cents
from fleetgen.commands.accounts.report.reading import Usage, rows
from fleetgen.commands.accounts.summaries import WORKING

REMEDIES = ("reclaim", "rightsize", "reschedule")
WORST = 10
_LEAST_IDLE = 0.05  # a smaller share of a workload's time is a pause, and no waste
_FULL_ACTIVITY, _FULL_MEMORY = 0.8, 0.9  # what a rightsized workload may reach at its peak

_JUDGE = f"""
CREATE TABLE wasteful AS
WITH repeated AS MATERIALIZED (
  SELECT key FROM {{workloads}} GROUP BY key HAVING count(*) > 1
), merged AS (
  -- Few workloads are in several months, and to merge only those takes a fraction of the time and the memory.
  SELECT key, team, {WORKLOAD_FIGURES} FROM {{workloads}} SEMI JOIN repeated USING (key) GROUP BY key, team
  UNION ALL BY NAME FROM {{workloads}} ANTI JOIN repeated USING (key)
), workloads AS (
  SELECT * REPLACE ({KIND} AS kind), bit_count(measured_hours) AS hours_held FROM merged
  WHERE measured > 0 AND (idle >= {_LEAST_IDLE} * measured OR busy < {HIGHEST_FLOOR} * measured)
), weighed AS (
  SELECT *,
    least(1, busy / nullif(measured - idle, 0)) AS working_activity,
    if(idle >= {_LEAST_IDLE} * measured, idle, 0) AS reclaimable,
    -- The share of its working time that it would not have needed at the typical activity.
    if({JUDGED} AND working_activity < floor, 1 - working_activity / typical, 0) AS slack,
    reclaimable + slack * (measured - idle) AS excess,
    peak_gpus * greatest(peak_activity / {_FULL_ACTIVITY}, coalesce(peak_memory, 0) / {_FULL_MEMORY}) - 1e-9 AS needed,
    CASE WHEN needed <= 0.25 THEN 0.25 WHEN needed <= 0.5 THEN 0.5 ELSE ceil(needed) END::DOUBLE AS fits_gpus,
    CASE
      WHEN hours_held = 24 AND bit_count(working_hours) <= 16 AND days_worked >= 3
        AND hours_worked >= 0.5 * days_worked * bit_count(working_hours) AND days_worked * 2 * 86400 * peak_gpus >= held
        THEN 'office hours'
      WHEN reclaimable > 0 AND waiting >= excess / 2 THEN 'waits for peers'
      WHEN reclaimable >= excess / 2 OR reclaimable > 0 AND peak_activity < {WORKING} THEN 'idle'
      -- Activity and memory may be those of a whole card that the workload shares, so a part is not made smaller.
      WHEN peak_gpus < 1 THEN 'light on a part'
      WHEN peak_activity IS NULL OR peak_gpus IS NULL OR peak_memory IS NULL AND fits_gpus < peak_gpus THEN 'no peaks'
      WHEN fits_gpus < peak_gpus THEN 'oversized'
      WHEN peak_activity >= typical THEN 'bursts'
      ELSE 'needs its size'
    END AS pattern,
    CASE
      WHEN pattern = 'idle' THEN 'reclaim' WHEN pattern IN ('oversized', 'no peaks') THEN 'rightsize' ELSE 'reschedule'
    END AS remedy,
    if(pattern = 'oversized', 1 - fits_gpus / peak_gpus, 0) AS saved,
    -- What a smaller size would have saved was wasted too, or the remedy could be worth more than the fault.
    greatest(excess, saved * measured) AS seconds,
    greatest(if(reclaimable > 0, idle_cost, 0) + slack * (measured_cost - idle_cost), saved * measured_cost) AS cost,
    held_unpriced / held AS unpriced
  FROM workloads
  JOIN (SELECT unnest($kinds) AS kind, unnest($typicals) AS typical, unnest($floors) AS floor) USING (kind)
)
SELECT team, key, kind, measured, measured_cost, busy, idle, COLUMNS('^peak_'), working_hours, fits_gpus, pattern,
  remedy, saved, seconds, cost, unpriced
FROM weighed WHERE excess > 0
"""
_BY_TEAM = """
SELECT team, remedy, sum(seconds) AS seconds, sum(cost) AS cost, sum(seconds * unpriced) AS unpriced
FROM wasteful GROUP BY ALL
"""


@dataclass(frozen=True)
class WastefulWorkload:
    cluster: str
    team: str
    namespace: str
    workload: str
    kind: str
    activity: float
    wasted: Amount
    remedy: str
    reason: str
    peak_gpus: float | None
    peak_activity: float | None
    peak_memory: float | None
    fits_gpus: float | None  # None unless it is known to fit on fewer GPUs
    saving: Amount  # on `fits_gpus`


@dataclass(frozen=True)
class Waste:
    teams: Mapping[str, Mapping[str, Amount]]  # by team, the worst first, and then by remedy
    worst: Sequence[WastefulWorkload]
    oversized: Sequence[WastefulWorkload]  # those that rightsizing would have saved most on
    by_cost: bool  # False where some waste has no price, and the order is by GPU-hours

    @property
    def remedies(self) -> dict[str, Amount]:
        return {remedy: total_of(team[remedy] for team in self.teams.values()) for remedy in REMEDIES}

    @property
    def total(self) -> Amount:
        return total_of(self.remedies.values())

    @property
    def saving(self) -> Amount:
        return total_of(workload.saving for workload in self.oversized)


def find_waste(usage: Usage, baselines: Sequence[Baseline]) -> Waste:
    levels = {kind: (default, default / 2) for kind, default in DEFAULTS.items()}
    levels |= {baseline.kind: (baseline.typical, baseline.floor) for baseline in baselines}
    typicals, floors = map(list, zip(*levels.values(), strict=True))
    database, values = usage.database, {"kinds": list(levels), "typicals": typicals, "floors": floors}
    database.execute(_JUDGE.format(workloads=usage.workloads), values)

    teams: dict[str, dict[str, Amount]] = defaultdict(lambda: dict.fromkeys(REMEDIES, Amount()))
    for row in rows(database, _BY_TEAM):
        teams[row["team"]][row["remedy"]] = Amount(row["seconds"] / 3600, cents(row["cost"]), row["unpriced"] / 3600)
    totals = {team: total_of(remedies.values()) for team, remedies in teams.items()}
    by_cost = not any(total.unpriced_gpu_hours for total in totals.values())
    order = sorted(teams, key=lambda team: (-totals[team].cost if by_cost else 0, -totals[team].gpu_hours, team))

    def worst(size: str) -> list[WastefulWorkload]:
        query = f"SELECT *, round({size}, 6) AS size FROM wasteful WHERE {size} > 0 ORDER BY size DESC, key"
        named = f"""SELECT DISTINCT worst.*, cluster, namespace, workload
            FROM ({query} LIMIT {WORST}) AS worst JOIN {usage.workloads} USING (key)
            ORDER BY size DESC, cluster, namespace, workload, worst.team"""
        return [_workload(row) for row in rows(database, named)]

    by_cost = by_cost and any(total.cost for total in totals.values())
    wasted, held = ("cost", "measured_cost") if by_cost else ("seconds", "measured")
    return Waste({team: teams[team] for team in order}, worst(wasted), worst(f"saved * {held}"), by_cost)


def _workload(row: Mapping[str, Any]) -> WastefulWorkload:
    def amount(seconds: float, cost: float) -> Amount:
        return Amount(seconds / 3600, cents(cost), seconds * row["unpriced"] / 3600)

    return WastefulWorkload(
        **{name: row[name] for name in ("cluster", "team", "namespace", "workload", "kind", "remedy")},
        **{name: row[name] for name in ("peak_gpus", "peak_activity", "peak_memory")},
        activity=row["busy"] / row["measured"],
        wasted=amount(row["seconds"], row["cost"]),
        reason=_reason(row),
        fits_gpus=row["fits_gpus"] if row["saved"] else None,
        saving=amount(row["saved"] * row["measured"], row["saved"] * row["measured_cost"]),
    )


def _reason(row: Mapping[str, Any]) -> str:
    match row["pattern"]:
        case "idle":
            return f"Idle for {row['idle'] / row['measured']:.0%} of its time."
        case "office hours":
            return f"Holds its GPUs around the clock, and works only {_hours_of_day(row['working_hours'])} UTC."
        case "waits for peers":
            return "Idle while it holds only some of its GPUs. Start all its pods together."
        case "oversized":
            return f"Holds {round(row['peak_gpus'], 2):g}, and would fit on {_size(row['fits_gpus'])}."
        case "no peaks":
            return "Works lightly. Its peaks were not all recorded, so check its memory first."
        case "bursts":
            return "Works in bursts and waits between them, perhaps for its input or its peers."
        case "light on a part":
            return "Works lightly on a part of a card. Run it only when it has work."
    return "Needs its GPUs' memory, and works lightly. Give it its work in batches."


def _size(gpus: float) -> str:
    return {0.25: "a quarter of a card", 0.5: "half a card", 1: "one card"}.get(gpus, f"{gpus:.0f} cards")


def _hours_of_day(bits: int) -> str:
    """The hours whose bits are set, such as `09:00-17:00 and 22:00-02:00`. At least one bit must be unset."""
    working = [bool(bits >> hour & 1) for hour in range(24)]
    starts = [hour for hour in range(24) if working[hour] and not working[hour - 1]]
    ends = [next(end % 24 for end in range(start, start + 24) if not working[end % 24]) for start in starts]
    if len(starts) > 2:
        return f"in {sum(working)} hours of the day between {starts[0]:02}:00 and {ends[-1]:02}:00"
    return " and ".join(f"{start:02}:00-{end:02}:00" for start, end in zip(starts, ends, strict=True))
