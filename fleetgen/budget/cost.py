"""Estimates what monitoring costs: each cluster's Prometheus and the long-term tiers, beside the cost of the GPUs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fleetgen.budget.gpu_cost import hourly_cost, unpriced_gpus
from fleetgen.budget.hosted import HOSTED, hosted_sizing, monthly_bill
from fleetgen.budget.sizing import (
    GIB,
    INDEX_BYTES,
    SeriesLoad,
    Sizing,
    by_source,
    claim_for,
    cluster_sizing,
    metric_loads,
    monthly_cost,
    rounded_up,
    server_sizing,
    total,
)
from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, HOUR
from fleetgen.memo import once_for_each
from fleetgen.model import ClusterContext
from fleetgen.model.rollups import ROLLUP_STEP
from fleetgen.model.storage import stores
from fleetgen.plan.later_names import LATER_SENT_LIVE
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import hub_remote_writes, remote_writes
from fleetgen.spec.fleet import Team
from fleetgen.spec.sections.accounts import ACCOUNTS
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION

REMOTE = "remote store"
DOLLARS = "USD"  # the currency of `budgets.prices`
_HOURS_A_MONTH = 730
_THANOS_BLOCK, _THANOS_AGGREGATES = 14 * DAY, 5
_Loads = dict[str, list[SeriesLoad]]  # by tier


@dataclass(frozen=True)
class ClusterCost:
    """The sizes and monthly cost of the servers and stores that one cluster pays for."""

    plan: ClusterPlan
    raw: Sizing  # its own Prometheus or, if it has none, its series in the hosted store
    tiers: Mapping[str, Sizing]  # those that are installed here or, for a store elsewhere, paid for here

    @property
    def servers(self) -> list[Sizing]:
        return [self.raw, *self.tiers.values()]

    @property
    def dollars(self) -> float:
        return sum(sizing.dollars for sizing in self.servers)

    @property
    def gpu_dollars(self) -> float:
        """The monthly cost of the cluster's priced GPUs, with full pools. It is 0 if they are not priced in dollars."""
        if ACCOUNTS.of(self.plan.context.fleet).currency != DOLLARS:
            return 0
        return _HOURS_A_MONTH * sum(map(hourly_cost, self.plan.context.pools))

    @property
    def unpriced(self) -> int:
        """The number of GPUs that have no price."""
        return sum(map(unpriced_gpus, self.plan.context.pools))


@dataclass(frozen=True)
class CostEstimate:
    """The monthly cost of monitoring a fleet, in dollars."""

    clusters: tuple[ClusterCost, ...]

    @property
    def dollars(self) -> float:
        return sum(cluster.dollars for cluster in self.clusters)

    @property
    def gpu_dollars(self) -> float:
        return sum(cluster.gpu_dollars for cluster in self.clusters)

    @property
    def gpu_currency(self) -> str:
        return ACCOUNTS.of(self.clusters[0].plan.context.fleet).currency

    @property
    def unpriced(self) -> int:
        return sum(cluster.unpriced for cluster in self.clusters)

    @property
    def share(self) -> float | None:
        """The cost of monitoring as a share of the GPUs' cost, or None if no GPU has a price in dollars."""
        return self.dollars / self.gpu_dollars if self.gpu_dollars else None

    def share_of(self, cluster: ClusterCost, sizing: Sizing) -> float | None:
        """One server's cost as a share of the cost of the GPUs that it serves, or None if they have no price."""
        of_fleet = sizing is not cluster.raw and HUB.of(cluster.plan.context.fleet)
        gpu_dollars = self.gpu_dollars if of_fleet else cluster.gpu_dollars
        return sizing.dollars / gpu_dollars if gpu_dollars else None

    def server(self, cluster: str, tier: str) -> Sizing:
        """A cluster's server of one tier, which is empty if there is no such server."""
        found = (sizing for cost in self.clusters if cost.plan.name == cluster for sizing in cost.servers)
        return next((sizing for sizing in found if sizing.tier == tier), Sizing(tier, (), 0, 0))

    def largest(self, tier: str) -> Sizing:
        """The largest sizing of a tier in any cluster. Without a hub, every cluster installs the same objects."""
        found = (cluster.tiers[tier] for cluster in self.clusters if tier in cluster.tiers)
        return max(found, key=lambda sizing: (sizing.disk_bytes, sizing.needed_gib))  # Thanos' have no `disk_bytes`


def estimate_cost(
    plan: Plan, more: Mapping[str, Sequence[SeriesLoad]] | None = None, *, as_released: bool = False
) -> CostEstimate:
    """Sizes and prices every server of the plan. `more` adds series to clusters' own servers, by cluster.

    `as_released`: with the first release's base stack, and without the records that it did not send to a hub.
    """
    as_planned = not as_released and not any((more or {}).values())
    return _estimate_as_planned(plan) if as_planned else _estimate(plan, more, as_released)


@once_for_each
def _estimate_as_planned(plan: Plan) -> CostEstimate:
    return _estimate(plan, None, False)


def _estimate(plan: Plan, more: Mapping[str, Sequence[SeriesLoad]] | None, as_released: bool) -> CostEstimate:
    raw = {
        cluster.name: _own_sizing(plan, cluster, (more or {}).get(cluster.name, ()), as_released)
        for cluster in plan.clusters
    }
    hub, unsent = HUB.of(plan.fleet), LATER_SENT_LIVE if as_released else ()
    costs = []
    for cluster in plan.clusters:
        clients = [cluster] if not hub else plan.clusters if hub.cluster == cluster.name else []
        # A hosted store keeps the rollups itself, and they are in its bill.
        tiers = _tiers(plan, clients, raw, unsent) if clients and raw[cluster.name].tier != HOSTED else ()
        costs.append(ClusterCost(cluster, raw[cluster.name], {sizing.tier: sizing for sizing in tiers}))
    return CostEstimate(tuple(costs))


def _own_sizing(plan: Plan, cluster: ClusterPlan, more: Sequence[SeriesLoad], as_released: bool) -> Sizing:
    hosted = cluster.context.cluster.stack.mode == "alloy"
    return hosted_sizing(plan, cluster, more) if hosted else cluster_sizing(cluster, more, as_released=as_released)


def _loads(plan: Plan, clients: Sequence[ClusterPlan], unsent: Collection[str]) -> _Loads:
    """The series that these clusters and the hub send to each tier, but for the `unsent` metrics."""
    of_fleet = metric_loads(plan.hub, plan.hub.records)
    sent = [
        (cluster.name, of_fleet | metric_loads(cluster, cluster.metrics.keys() - unsent), remote_writes(plan, cluster))
        for cluster in clients
    ]
    loads: _Loads = {}
    for source, by_metric, writes in (*sent, ("fleet", of_fleet, hub_remote_writes(plan))):
        for write in writes:
            load = total(source, (by_metric[name] for name in write.metrics if name in by_metric))
            loads.setdefault(write.to.tier if write.to else REMOTE, []).append(load)
    if "live" in loads:
        loads["live"].append(total("fleet", of_fleet.values()))
    return loads


def _tiers(
    plan: Plan, clients: Sequence[ClusterPlan], raw: Mapping[str, Sizing], unsent: Collection[str]
) -> Iterator[Sizing]:
    fleet, retention, loads = plan.fleet, RETENTION.of(plan.fleet), _loads(plan, clients, unsent)
    for store in stores(fleet).tier_servers:
        live = store.tier == "live"
        seconds, rules = (retention.raw, plan.hub) if live else (store.retention, None)
        yield server_sizing(fleet, store.tier, loads.get(store.tier, ()), seconds, rules)
    if retention.remote:
        dollars = monthly_bill(fleet, total("", loads[REMOTE]))
        yield Sizing(REMOTE, by_source(loads[REMOTE]), retention.kept["1h"], dollars)
    if retention.backend == "thanos":
        yield from _thanos(plan, [replace(raw[cluster.name].total, source=cluster.name) for cluster in clients])


def _thanos(plan: Plan, cluster_loads: list[SeriesLoad]) -> Iterator[Sizing]:
    """Sizes the bucket and Thanos' components. Every series is uploaded. The components' sizes are not measured."""
    fleet = plan.fleet

    def stored_bytes(summed: SeriesLoad, seconds: int) -> float:
        return seconds * (summed.written + INDEX_BYTES * (summed.series / _THANOS_BLOCK + summed.churn / DAY))

    def downsampled(load: SeriesLoad, step: int) -> SeriesLoad:
        samples = _THANOS_AGGREGATES * load.series / step
        return replace(load, samples=samples, written=samples * load.written / load.samples)

    for tier, seconds in RETENTION.of(fleet).kept.items():
        step = {"5m": ROLLUP_STEP, "1h": HOUR}.get(tier)
        kept = by_source(downsampled(load, step) if step else load for load in cluster_loads if load.samples)
        size = stored_bytes(total("", kept), seconds)
        yield Sizing(f"bucket {tier}", kept, seconds, size / GIB * BUDGETS.of(fleet).prices.bucket_gib, size)
    summed = total("", cluster_loads)
    largest_block = max(stored_bytes(load, _THANOS_BLOCK) for load in cluster_loads)
    components = {
        "query": (1024 + summed.series / 4000, 0),
        "store": (1024 + summed.series / 1000, 20 + largest_block / GIB / 20),
        "compact": (1024 + max(load.series for load in cluster_loads) / 1000, max(100, 2 * largest_block / GIB)),
        **({"ruler": (512, 10)} if HUB.of(fleet) else {}),
    }
    for name, (memory_mib, volume_gib) in components.items():
        tier, needed = f"thanos {name}", rounded_up(volume_gib, 10)
        volume, claim = BUDGETS.of(fleet).volumes_gib.get(tier, needed), claim_for(fleet, tier) if needed else 0
        requests = rounded_up(memory_mib, 256), 500
        dollars = monthly_cost(fleet, *requests, max(volume, claim))
        yield Sizing(tier, (), 0, dollars, 0, 0, *requests, volume, claim, needed)


def team_series(cluster: ClusterPlan) -> dict[str, int]:
    """Estimates, for each team that can hold GPUs here, the series that name its pods, its namespaces or itself.

    The team is taken to fill its quota with the smallest units that there are.
    """
    context = cluster.context
    by_level = dict.fromkeys(("pod", "namespace", "team"), 0)
    for stored in cluster.metrics.values():
        if not stored.in_stack and (level := next((label for label in by_level if label in stored.labels), None)):
            by_level[level] += stored.series
    pods = max(1, context.pods)
    by_quota = {team.quota_gpus: team for team in context.fleet.teams}
    most_pods = {quota: _most_pods(context, team) for quota, team in by_quota.items()}
    return {
        team.name: round(
            by_level["pod"] * most_pods[team.quota_gpus] / pods
            + by_level["namespace"] * namespaces / context.namespaces
            + by_level["team"] / context.teams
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
