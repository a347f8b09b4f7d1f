"""The daily demand of the fleet, each pool and each team, from exported accounts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb

from fleetgen.commands.accounts.folder import NOT_ACCOUNTS, AccountsFolder, connect
from fleetgen.commands.accounts.forecast.history import LEAST_COVERAGE, DailyHistory, DailySeries, GpuLimit, some_of
from fleetgen.commands.accounts.tables import HELD_STATES
from fleetgen.durations import DAY
from fleetgen.problems import Check, RefusedError
from fleetgen.spec.fleet import Fleet

NO_DAYS = Check("forecast/no-history", "The accounts have no day that was recorded well enough to forecast from.")
UNRECORDED = Check("forecast/unrecorded", "A cluster or a series has no recorded day, and is left out.", warning=True)

_ASSUMPTIONS = (
    "Demand is a day's mean number of physical GPUs. For a team and for the fleet it is those held, plus those that "
    "pods waited for. For a pool it is those held, since a waiting pod has no pool: a full pool shows no more demand "
    "than it can serve.",
    f"A day of which under {LEAST_COVERAGE:.0%} was recorded in a cluster is missing, and not zero, for the fleet and "
    "for the pools and teams that use that cluster.",
    "Capacity is a pool's largest size in the spec, or what is installed if that is more, and a team's quota. It runs "
    "out on the first day that the median (likely) or the top of the range (earliest) reaches it. Busy hours reach it "
    "sooner than a day's mean does, and GPUs that are out of service are not subtracted.",
)

_DAY = "hour::DATE - DATE '0001-01-01' + 1"  # the date's ordinal
_RECORDED = f"SELECT cluster, {_DAY} AS day, sum(recorded_seconds) AS seconds FROM hours GROUP BY ALL"
_MEAN_GPUS = f"""
    WITH used AS MATERIALIZED (
        SELECT cluster, {_DAY} AS day, pool, team, state IN {HELD_STATES} AS held, sum(gpu_seconds) AS gpu_seconds
        FROM gpu_seconds GROUP BY ALL
    ), wanted AS MATERIALIZED (
        SELECT cluster, day, team, gpu_seconds FROM used WHERE held
        UNION ALL SELECT cluster, {_DAY}, team, gpu_seconds FROM pending
    ), named AS (
        SELECT 'installed' AS kind, pool AS name, cluster, day, gpu_seconds FROM used
        UNION ALL SELECT 'pool', pool, cluster, day, gpu_seconds FROM used WHERE held
        UNION ALL SELECT 'team', team, cluster, day, gpu_seconds FROM wanted WHERE team <> '' AND gpu_seconds > 0
        UNION ALL SELECT 'fleet', '', cluster, day, gpu_seconds FROM wanted
    )
    SELECT kind, coalesce(name, ''), cluster, day, coalesce(sum(gpu_seconds), 0) / any_value(seconds)
    FROM named JOIN ({_RECORDED}) USING (cluster, day) WHERE seconds >= $least GROUP BY ALL
"""


@dataclass(frozen=True)
class _Days:
    known: dict[str, set[int]]  # for each cluster, the days on which its figures are known
    gpus: dict[tuple[str, str], dict[str, dict[int, float]]]  # by kind and name, then cluster, then day

    def total(self, kind: str, name: str, clusters: Iterable[str]) -> dict[int, float]:
        """The sum over some clusters, on the days that are known in all of them."""
        parts = {cluster: self.gpus.get((kind, name), {}).get(cluster, {}) for cluster in sorted(clusters)}
        days = sorted(set.intersection(*(self.known[cluster] for cluster in parts)))
        return {day: max(0.0, sum(part.get(day, 0.0) for part in parts.values())) for day in days}

    def names(self, kind: str) -> list[str]:
        return sorted(name for its_kind, name in self.gpus if its_kind == kind)


def read_demand(fleet: Fleet, path: Path) -> DailyHistory:
    days = _read(AccountsFolder.open(path, fleet.name))
    in_spec = [cluster.name for cluster in fleet.clusters]
    # If the spec names none of them, the clusters were renamed rather than retired.
    current = [name for name in in_spec if name in days.known] or sorted(days.known)
    last_day = max(map(max, days.known.values()))
    for retired in days.known.keys() - current:
        days.known[retired].update(range(max(days.known[retired]), last_day + 1))

    limits = _pool_limits(fleet, days, current)
    quotas = {team.name: team.quota_gpus for team in fleet.teams}
    teams = {}
    for team in dict.fromkeys([*quotas, *days.names("team")]):
        quota = quotas.get(team)
        values = days.total("team", team, days.gpus.get(("team", team)) or current)
        teams[team] = DailySeries(values, "team", None if quota is None else GpuLimit(quota, "quota"))

    parts = [limit for limit in limits.values() if limit]
    source = "installed" if all(limit.source == "installed" for limit in parts) else "spec"
    capacity = GpuLimit(sum(limit.gpus for limit in parts), source) if parts else None
    series = {_unused("fleet", teams): DailySeries(days.total("fleet", "", days.known), "fleet", capacity)}
    uses = Counter([*series, *teams, *(pool for _, pool in limits)])
    for (cluster, pool), limit in limits.items():
        if pool:
            name = _unused(pool if uses[pool] == 1 else f"{cluster}/{pool}", teams)
            series[name] = DailySeries(days.total("pool", pool, [cluster]), "pool", limit)
    series |= teams

    warnings = []
    if absent := [name for name in in_spec if name not in days.known]:
        cause = f"the accounts have no recorded day of the cluster {some_of(absent)}, so no figure includes it"
        warnings.append(UNRECORDED(None, cause, "Export each cluster into the same folder."))
    if empty := [name for name, one in series.items() if not one.values]:
        cause = f"there is no forecast of {some_of(empty)}, since no day was recorded in all the clusters used"
        warnings.append(UNRECORDED(None, cause, "Export the same days of each cluster."))
    kept = {name: one for name, one in series.items() if one.values}
    if not kept:
        raise RefusedError(NO_DAYS(None, f"{path} has no day that all its clusters recorded", "Export more days."))
    return DailyHistory(fleet.name, kept, assumptions=_ASSUMPTIONS, warnings=tuple(warnings))


def _read(folder: AccountsFolder) -> _Days:
    path, least = folder.path, {"least": LEAST_COVERAGE * DAY}
    try:
        with connect() as database:
            folder.attach(database)
            recorded = database.execute(f"SELECT cluster, day FROM ({_RECORDED}) WHERE seconds >= $least", least)
            known: dict[str, set[int]] = {}
            for cluster, day in recorded.fetchall():
                known.setdefault(cluster, set()).add(day)
            rows = database.execute(_MEAN_GPUS, least).fetchall()
    except duckdb.Error as error:
        cause = f"cannot read the accounts in {path}: {str(error).splitlines()[0]}"
        raise RefusedError(NOT_ACCOUNTS(None, cause, "Restore the damaged file, or export its day again.")) from None
    if not known:
        cause = f"{path} has no day of which {LEAST_COVERAGE:.0%} was recorded"
        raise RefusedError(NO_DAYS(None, cause, "Export at least one whole day. A few weeks give a better forecast."))
    gpus: dict[tuple[str, str], dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for kind, name, cluster, day, mean in rows:
        gpus[kind, name][cluster][day] = round(mean, 6)  # the order of a parallel sum must not look like a change
    return _Days(known, dict(gpus))


def _pool_limits(fleet: Fleet, days: _Days, clusters: list[str]) -> dict[tuple[str, str], GpuLimit | None]:
    """The capacity of each pool that the spec or the accounts have, by cluster and name."""
    largest = {(c.name, pool.name): pool.cards for c in fleet.clusters if c.name in clusters for pool in c.pools}
    installed = {
        (cluster, pool): round(by_day.get(max(days.known[cluster]), 0.0))
        for pool in days.names("installed")
        for cluster, by_day in sorted(days.gpus["installed", pool].items())
        if cluster in clusters
    }
    limits: dict[tuple[str, str], GpuLimit | None] = {}
    for key in largest | installed:
        planned, present = largest.get(key, 0), installed.get(key, 0)
        limit = GpuLimit(planned, "spec") if planned >= present else GpuLimit(present, "installed")
        limits[key] = limit if limit.gpus else None
    return limits


def _unused(name: str, taken: dict[str, DailySeries]) -> str:
    return _unused(f"({name})", taken) if name in taken else name
