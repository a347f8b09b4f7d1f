"""The whole budget: each cluster's Prometheus, the tiers, and their cost beside that of the GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleetgen.budget import sizing
from fleetgen.budget.sizing import GIB, SeriesLoad, Sizing, by_source, metric_lines, total
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model import ClusterContext
from fleetgen.model.rollups import ROLLUP_STEP
from fleetgen.model.storage import stores
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import hub_remote_writes, remote_writes
from fleetgen.spec.fleet import Team
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION

REMOTE = "remote store"
_HOURS_A_MONTH = 730
_THANOS_BLOCK, _THANOS_AGGREGATES = 14 * DAY, 5
_Loads = dict[str, list[SeriesLoad]]  # by tier


@dataclass(frozen=True)
class ClusterCost:
    plan: ClusterPlan
    raw: Sizing
    tiers: Mapping[str, Sizing]  # those that are installed here or, for a store elsewhere, paid for here

    @property
    def servers(self) -> list[Sizing]:
        return [self.raw, *self.tiers.values()]

    @property
    def dollars(self) -> float:
        return sum(needs.dollars for needs in self.servers)

    @property
    def gpu_dollars(self) -> float:
        """A month of its priced pools at their maximum, each at its lowest price."""
        priced = (pool for pool in self.plan.context.pools if pool.prices)
        return _HOURS_A_MONTH * sum(pool.cards * min(price.per_gpu_hour for price in pool.prices) for pool in priced)

    @property
    def unpriced(self) -> int:
        return sum(pool.cards for pool in self.plan.context.pools if not pool.prices)


@dataclass(frozen=True)
class CostEstimate:
    clusters: tuple[ClusterCost, ...]

    @property
    def dollars(self) -> float:
        return sum(cluster.dollars for cluster in self.clusters)

    @property
    def gpu_dollars(self) -> float:
        return sum(cluster.gpu_dollars for cluster in self.clusters)

    @property
    def unpriced(self) -> int:
        return sum(cluster.unpriced for cluster in self.clusters)

    @property
    def share(self) -> float | None:
        return self.dollars / self.gpu_dollars if self.gpu_dollars else None

    def share_of(self, cluster: ClusterCost, needs: Sizing) -> float | None:
        """Of the cost of the GPUs that it serves."""
        of_fleet = needs is not cluster.raw and HUB.of(cluster.plan.context.fleet)
        gpu_dollars = self.gpu_dollars if of_fleet else cluster.gpu_dollars
        return needs.dollars / gpu_dollars if gpu_dollars else None

    def largest(self, tier: str) -> Sizing:
        """Without a hub, every cluster installs the same objects."""
        found = (cluster.tiers[tier] for cluster in self.clusters if tier in cluster.tiers)
        return max(found, key=lambda needs: needs.disk_bytes)


def estimate_cost(plan: Plan, more: Mapping[str, Sequence[SeriesLoad]] | None = None) -> CostEstimate:
    """`more` are further series, by cluster."""
    raw = {
        cluster.name: sizing.cluster_sizing(cluster, (more or {}).get(cluster.name, ())) for cluster in plan.clusters
    }
    hub = HUB.of(plan.fleet)
    bills = []
    for cluster in plan.clusters:
        clients = [cluster] if not hub else plan.clusters if hub.cluster == cluster.name else []
        tiers = _tiers(plan, clients, raw) if clients else ()
        bills.append(ClusterCost(cluster, raw[cluster.name], {needs.tier: needs for needs in tiers}))
    return CostEstimate(tuple(bills))


def _loads(plan: Plan, clients: Sequence[ClusterPlan]) -> _Loads:
    of_fleet = metric_lines(plan.hub, plan.hub.records)
    sent = [
        (cluster.name, of_fleet | metric_lines(cluster, cluster.metrics), remote_writes(plan, cluster))
        for cluster in clients
    ]
    loads: _Loads = {}
    for source, lines, its in (*sent, ("fleet", of_fleet, hub_remote_writes(plan))):
        for write in its:
            load = total(source, (lines[name] for name in write.metrics if name in lines))
            loads.setdefault(write.to.tier if write.to else REMOTE, []).append(load)
    if "live" in loads:
        loads["live"].append(total("fleet", of_fleet.values()))
    return loads


def _tiers(plan: Plan, clients: Sequence[ClusterPlan], raw: Mapping[str, Sizing]) -> Iterator[Sizing]:
    fleet, retention, loads = plan.fleet, RETENTION.of(plan.fleet), _loads(plan, clients)
    for store in stores(fleet).tier_servers:
        live = store.tier == "live"
        reach, rules = (retention.raw, plan.hub) if live else (store.retention, None)
        yield sizing.server(fleet, store.tier, loads.get(store.tier, ()), reach, rules)
    if retention.remote:
        held = total("", loads[REMOTE])
        dollars = max(held.series, held.samples * MINUTE) / 1000 * BUDGETS.of(fleet).prices.thousand_series
        yield Sizing(REMOTE, by_source(loads[REMOTE]), retention.kept["1h"], dollars)
    if retention.backend == "thanos":
        yield from _thanos(plan, [replace(raw[cluster.name].total, source=cluster.name) for cluster in clients])


def _thanos(plan: Plan, lines: list[SeriesLoad]) -> Iterator[Sizing]:
    """Every series is uploaded and downsampled. The components' sizes are judgements: Thanos was never run."""
    fleet = plan.fleet

    def stored_bytes(held: SeriesLoad, seconds: int) -> float:
        return seconds * (held.written + sizing.INDEX_BYTES * (held.series / _THANOS_BLOCK + held.churn / DAY))

    def downsampled(line: SeriesLoad, step: int) -> SeriesLoad:
        samples = _THANOS_AGGREGATES * line.series / step
        return replace(line, samples=samples, written=samples * line.written / line.samples)

    for tier, reach in RETENTION.of(fleet).kept.items():
        step = {"5m": ROLLUP_STEP, "1h": HOUR}.get(tier)
        kept = by_source(downsampled(line, step) if step else line for line in lines if line.samples)
        size = stored_bytes(total("", kept), reach)
        yield Sizing(f"bucket {tier}", kept, reach, size / GIB * BUDGETS.of(fleet).prices.bucket_gib, size)
    held = total("", lines)
    largest_block = max(stored_bytes(line, _THANOS_BLOCK) for line in lines)
    components = {
        "query": (1024 + held.series / 4000, 0),
        "store": (1024 + held.series / 1000, 20 + largest_block / GIB / 20),
        "compact": (1024 + max(line.series for line in lines) / 1000, max(100, 2 * largest_block / GIB)),
        **({"ruler": (512, 10)} if HUB.of(fleet) else {}),
    }
    for name, (memory_mib, volume_gib) in components.items():
        sizes = sizing.rounded_up(memory_mib, 256), 500, sizing.rounded_up(volume_gib, 10)
        yield Sizing(f"thanos {name}", (), 0, sizing.monthly_cost(fleet, *sizes), 0, 0, *sizes)


def team_series(cluster: ClusterPlan) -> dict[str, int]:
    """For each team that can hold GPUs here: an estimate of the series that name its pods, its namespaces or itself,
    when it fills its quota with the smallest units that there are."""
    context = cluster.context
    lines = dict.fromkeys(("pod", "namespace", "team"), 0)
    for stored in cluster.metrics.values():
        if not stored.in_stack and (level := next((label for label in lines if label in stored.labels), None)):
            lines[level] += stored.series
    return {
        team.name: round(
            lines["pod"] * _most_pods(context, team) / max(1, context.pods)
            + lines["namespace"] * namespaces / context.namespaces
            + lines["team"] / context.teams
        )
        for team in context.fleet.teams
        if (namespaces := context.namespaces_of(team))
    }


def _most_pods(context: ClusterContext, team: Team) -> float:
    if (left := team.quota_gpus) is None:
        return context.pods
    pods = 0.0
    for pool in sorted((pool for pool in context.pools if pool.cards), key=lambda pool: -pool.units / pool.cards):
        cards = min(left, pool.cards)
        pods, left = pods + cards * pool.units / pool.cards, left - cards
    return pods
