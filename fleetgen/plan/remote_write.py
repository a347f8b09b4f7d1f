"""What leaves a Prometheus by remote write, and for where."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fleetgen import names
from fleetgen.model.storage import Store, rollups_in, stores
from fleetgen.plan.model import ClusterPlan, Plan, RuleSet
from fleetgen.plan.rollups import kept_records
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.pod_labels import POD_LABELS_RECORD
from fleetgen.spec.sections.retention import RETENTION

ALERTS = "ALERTS"


@dataclass(frozen=True)
class RemoteWrite:
    to: Store | None  # a receiver, or None for the remote store
    metrics: tuple[str, ...]

    @property
    def name(self) -> str:
        return names.object_name(self.to.tier if self.to else "store")


def remote_writes(plan: Plan, cluster: ClusterPlan) -> list[RemoteWrite]:
    """Without a hub, a cluster records the fleet's rollups too."""
    has_hub = HUB.of(plan.fleet) is not None
    return list(_remote_writes(plan, [cluster] if has_hub else [cluster, plan.hub], cluster))


def hub_remote_writes(plan: Plan) -> list[RemoteWrite]:
    """What the hub's live receiver passes on: the rollups of the fleet's own records."""
    return list(_remote_writes(plan, [plan.hub], None)) if stores(plan.fleet).live.server else []


def _remote_writes(plan: Plan, clients: list[RuleSet], cluster: ClusterPlan | None) -> Iterator[RemoteWrite]:
    every, remote = stores(plan.fleet), RETENTION.of(plan.fleet).remote
    kept = [record.name for sender in clients for record in kept_records(sender.groups)]
    loads: dict[Store | None, set[str]] = {}
    for store in every:
        if store.tier != "live":
            metrics = {name for record in kept for name in rollups_in(store.tier, record)}
        else:
            metrics = _read_live(plan, cluster) if cluster and HUB.of(plan.fleet) else set()
        if store.server or remote:
            loads.setdefault(store if store.server else None, set()).update(metrics)
    if remote and cluster:
        loads[None] |= cluster.metrics.keys() & {*remote.also, POD_LABELS_RECORD}
    return (RemoteWrite(store, tuple(sorted(metrics))) for store, metrics in loads.items() if metrics)


def _read_live(plan: Plan, cluster: ClusterPlan) -> set[str]:
    queries = [
        *(rule.query for rule in plan.hub.rules),
        *(q for dashboard in plan.dashboards for q in dashboard.parsed),
    ]
    rollups = {name for r in kept_records(cluster.groups) for t in ("5m", "1h") for name in rollups_in(t, r.name)}
    read = {POD_LABELS_RECORD, *(name for query in queries for name in query.metrics)}
    return {ALERTS} | (read & cluster.metrics.keys() - rollups)
