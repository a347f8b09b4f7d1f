"""The stores that a dashboard can query, and what each holds.

Every store shows a cluster's series once, however many replicas its Prometheus has, so no query has to deduplicate.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.memo import once_for_each
from fleetgen.model.rollups import ROLLUP_STEP, Tier
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.plain import plain_settings
from fleetgen.spec.sections.retention import RETENTION

STORE_JOB = names.object_name("store")  # the `job` of the tier servers' and Thanos' own metrics
THANOS_QUERY = names.object_name("thanos-query")
LATER_REPLICA = ".*-[1-9][0-9]*"  # matches the pod's name of every replica of a Prometheus but the first


@dataclass(frozen=True)
class Store:
    """Where one tier's series can be queried."""

    tier: Tier
    uid: str  # of its Grafana data source; tiers that share a store share this
    url: str | None  # its query API from inside the cluster; None where the spec names only a data source
    retention: int  # how many seconds back it goes
    server: str | None = None  # the name of the Prometheus object and Service that fleetgen runs for it, if any
    parameters: str = ""  # what a query must add to its URL

    @property
    def step(self) -> int | None:
        """The seconds between its samples; None for the fleet's own interval."""
        return None if self.tier == "live" else ROLLUP_STEP


@dataclass(frozen=True)
class Stores:
    """A fleet's store for each tier."""

    live: Store  # records and ALERTS
    five_minutes: Store | None = None  # both are None without `retention`
    one_hour: Store | None = None

    def __iter__(self) -> Iterator[Store]:
        return filter(None, (self.live, self.five_minutes, self.one_hour))

    @property
    def accounting(self) -> Store | None:
        """The store that keeps the 5m means of teams, pools and clusters longest."""
        return self.one_hour

    @property
    def tier_servers(self) -> list[Store]:
        """The stores for which fleetgen runs a Prometheus that receives remote writes."""
        return [store for store in self if store.server]


def hub_clusters(fleet: Fleet) -> tuple[Cluster, ...]:
    """The clusters that `fleet/` is installed in."""
    hub = HUB.of(fleet)
    return tuple(cluster for cluster in fleet.clusters if hub and cluster.name == hub.cluster) or fleet.clusters


def hub_namespace(fleet: Fleet) -> str | None:
    """The namespace that `fleet/` is installed in, or None if that differs between clusters."""
    first, *others = {cluster.stack.namespace for cluster in hub_clusters(fleet)}
    return None if others else first


def route_prefix(fleet: Fleet, tier: Tier) -> str:
    """The path under which a tier's server answers. They share the hub's URL, so no proxy has to rewrite one."""
    hub = HUB.of(fleet)
    return f"{re.sub('^https?://[^/]*', '', hub.url)}/{tier}" if hub and hub.url else ""


def service_url(name: str, namespace: str | None, port: int = 9090) -> str:
    return f"http://{name}.{namespace}.svc:{port}" if namespace else f"http://{name}:{port}"


def tier_server_url(fleet: Fleet, tier: Tier, namespace: str | None) -> str:
    """The URL of a tier's server from inside its cluster."""
    return service_url(names.object_name(tier), namespace) + route_prefix(fleet, tier)


@dataclass(frozen=True)
class _Backend:
    """Which store holds each tier under one `retention.backend`. By default each has a Prometheus of its own."""

    fleet: Fleet
    namespace: str | None  # where its servers run

    def tier(self, tier: Tier) -> Store:
        name = names.object_name(tier)
        return Store(tier, name, tier_server_url(self.fleet, tier, self.namespace), self._retention(tier), name)

    def hub_live(self) -> Store:
        """The store in which the clusters' live records meet."""
        return self.tier("live")

    def _retention(self, tier: Tier) -> int:
        retention = RETENTION.of(self.fleet)
        return retention.raw if tier == "live" else retention.kept[tier]


class _Thanos(_Backend):
    """Every tier is a resolution of one bucket, behind Thanos Query."""

    def tier(self, tier: Tier) -> Store:
        name, url = names.object_name(tier), service_url(THANOS_QUERY, self.namespace, 10902)
        if tier != "live":
            parameters = f"max_source_resolution={tier}&partial_response=false"
            return Store(tier, name, url, self._retention(tier), parameters=parameters)
        # Other clusters reach Query through a tier server, as the bucket gets their samples only hours later.
        server = name if len(self.fleet.clusters) > 1 else None
        # Whoever is on call still needs the recent data while the bucket is away. Such an answer has a warning.
        return Store(tier, name, url, RETENTION.of(self.fleet).kept["raw"], server, "partial_response=true")


class _Existing(_Backend):
    """Every tier is in a store of the user's, which the clusters feed already."""

    def tier(self, tier: Tier) -> Store:
        uid = RETENTION.of(self.fleet).datasource or names.object_name("store")
        return Store(tier, uid, self._url(), self._retention(tier))

    def _url(self) -> str | None:
        hub = HUB.of(self.fleet)
        return RETENTION.of(self.fleet).query_url or (hub.url if hub else None)


class _RemoteWrite(_Existing):
    """Every tier is in a store of the user's, to which fleetgen has the clusters write."""

    def hub_live(self) -> Store:
        """With `hub.url`, live records go to a tier server, and not to a store that bills for each series."""
        hub = HUB.of(self.fleet)
        return _Backend.tier(self, "live") if hub and hub.url else self.tier("live")

    def _url(self) -> str | None:
        return RETENTION.of(self.fleet).query_url


_BACKENDS = {"prometheus": _Backend, "thanos": _Thanos, "existing": _Existing, "remote_write": _RemoteWrite}


def local_retention(fleet: Fleet, cluster: Cluster) -> int:
    """How many seconds a cluster's own Prometheus keeps. What its stack says outranks `retention`."""
    plain = plain_settings(cluster)
    return (plain.retention if plain else cluster.stack.own_retention) or RETENTION.of(fleet).raw


def stores(fleet: Fleet, cluster: Cluster | None = None) -> Stores:
    """The fleet's stores. Without a hub each cluster has its own, and `cluster` says whose URLs are wanted."""
    return _stores(fleet, cluster) if cluster else _stores_of_fleet(fleet)


@once_for_each
def _stores_of_fleet(fleet: Fleet) -> Stores:
    return _stores(fleet, None)


def _stores(fleet: Fleet, cluster: Cluster | None) -> Stores:
    retention, hub = RETENTION.of(fleet), HUB.of(fleet)
    namespace = cluster.stack.namespace if cluster and not hub else hub_namespace(fleet)
    backend = _BACKENDS[retention.backend or "prometheus"](fleet, namespace)
    kept = min(local_retention(fleet, each) for each in ([cluster] if cluster else fleet.clusters))
    local = Store("live", "prometheus", (cluster or fleet.clusters[0]).stack.prometheus_url, kept)
    live = backend.hub_live() if hub else local
    return Stores(live, backend.tier("5m"), backend.tier("1h")) if retention.backend else Stores(live)


def store_services(fleet: Fleet) -> list[str]:
    """The Services of the servers that `fleet/` runs. Each one's name is the `instance` of its own metrics."""
    roles = ("query", "store", "compact", *(["ruler"] if HUB.of(fleet) else []))
    thanos = [names.object_name("thanos", role) for role in roles] if RETENTION.of(fleet).backend == "thanos" else []
    return [*(store.server for store in stores(fleet) if store.server), *thanos]


def runs_stores(fleet: Fleet) -> bool:
    """Whether `fleet/` has servers of its own."""
    return bool(store_services(fleet))


def shares_a_store(fleet: Fleet) -> bool:
    """Whether the store of the accounts has every cluster. Otherwise each cluster's Grafana sees only its own."""
    external = RETENTION.of(fleet).backend in ("remote_write", "existing")
    return bool(HUB.of(fleet)) or external or len(fleet.clusters) == 1


def thanos_replica_labels(fleet: Fleet) -> list[str]:
    """The labels that tell replicas apart in Thanos' bucket, of the clusters that have or may have several."""
    stacks = [cluster.stack for cluster in fleet.clusters] if RETENTION.of(fleet).backend == "thanos" else []
    return sorted({stack.replica_label for stack in stacks if stack.may_have_replicas})
