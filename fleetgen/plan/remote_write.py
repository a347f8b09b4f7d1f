"""Which series each Prometheus sends by remote write, and to which store."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.memo import once_for_each
from fleetgen.model.rollups import all_rollups, rollups_in
from fleetgen.model.scrapes import Relabel
from fleetgen.model.storage import LATER_REPLICA, Store, stores
from fleetgen.plan.model import ClusterPlan, Plan, RuleSet
from fleetgen.plan.rollups import kept_records
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.pod_labels import POD_LABELS_RECORD
from fleetgen.spec.sections.retention import RETENTION

ALERTS = "ALERTS"
_REPLICA_LABELS = ("prometheus_replica", "__replica__")


@dataclass(frozen=True)
class RemoteWrite:
    """The metrics that one Prometheus sends to one store."""

    to: Store | None  # a tier's server, or None for the user's remote store
    metrics: tuple[str, ...]
    relabelings: tuple[Relabel, ...]

    @property
    def name(self) -> str:
        return names.object_name(self.to.tier if self.to else "store")


def remote_writes(plan: Plan, cluster: ClusterPlan) -> list[RemoteWrite]:
    """The remote writes of a cluster's Prometheus. Without a hub, they include the fleet's rollups."""
    has_hub = HUB.of(plan.fleet) is not None
    return list(_remote_writes(plan, [cluster] if has_hub else [cluster, plan.hub], cluster))


def hub_remote_writes(plan: Plan) -> list[RemoteWrite]:
    """The remote writes of the hub's live server: the rollups of the fleet's own records."""
    return list(_remote_writes(plan, [plan.hub], None)) if stores(plan.fleet).live.server else []


def _remote_writes(plan: Plan, rule_sets: list[RuleSet], cluster: ClusterPlan | None) -> Iterator[RemoteWrite]:
    all_stores, remote = stores(plan.fleet), RETENTION.of(plan.fleet).remote
    kept = [record.name for rule_set in rule_sets for record in kept_records(rule_set.groups)]
    by_store: dict[Store | None, set[str]] = {}
    for store in all_stores:
        if store.tier != "live":
            metrics = {name for record in kept for name in rollups_in(store.tier, record)}
        else:
            metrics = _read_live(plan, cluster) if cluster and HUB.of(plan.fleet) else set()
        if store.server or remote:
            by_store.setdefault(store if store.server else None, set()).update(metrics)
    if remote and cluster:
        by_store[None] |= cluster.metrics.keys() & {*remote.also, POD_LABELS_RECORD}
    for to, names_sent in by_store.items():
        if sent := tuple(sorted(names_sent)):
            yield RemoteWrite(to, sent, tuple(_relabelings(sent, cluster)))


def _relabelings(metrics: tuple[str, ...], cluster: ClusterPlan | None) -> Iterator[Relabel]:
    yield Relabel.keep("__name__", "|".join(metrics))
    if cluster and ALERTS in metrics:
        yield Relabel.keep("alertname", f"({'|'.join(sorted(cluster.alert_settings))})?")
    # Two replicas' samples would count twice under their own labels, and clash without them. So only the first sends.
    labels = dict.fromkeys([*_REPLICA_LABELS, *([cluster.context.cluster.stack.replica_label] if cluster else [])])
    yield from (Relabel("drop", (label,), regex=LATER_REPLICA) for label in labels)
    yield Relabel("labeldrop", regex="|".join(("prometheus", *labels)))
    if cluster:  # someone else's stack may have no such external label
        yield Relabel.set("cluster", cluster.name)


@once_for_each
def _read_by_fleet(plan: Plan) -> set[str]:
    queries = [
        *(rule.query for rule in plan.hub.rules),
        *(q for dashboard in plan.dashboards for q in dashboard.parsed),
    ]
    return {POD_LABELS_RECORD, *(name for query in queries for name in query.metrics)}


def _read_live(plan: Plan, cluster: ClusterPlan) -> set[str]:
    """The cluster's metrics that the hub's rules and the dashboards read from the live store."""
    rollups = all_rollups(record.name for record in kept_records(cluster.groups))
    return {ALERTS} | (_read_by_fleet(plan) & cluster.metrics.keys() - rollups)
