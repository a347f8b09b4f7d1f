"""The stores that a dashboard can ask, and what each holds.

Every store shows a cluster's series once, however many replicas its Prometheus has, so no query has to see to that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION

Tier = Literal["live", "5m", "1h"]
Window = Literal["5m", "1h"]

ROLLUP_STEP = 5 * MINUTE  # between the samples of every rollup: an hourly group would lose an hour to one restart
STORE_JOB = names.object_name("store")  # the `job` of the receivers' and Thanos' own metrics
THANOS_QUERY = names.object_name("thanos-query")
_LASTING_LEVELS = ("team", "pool", "cluster", "fleet")


def rollup_name(record: str, statistic: Literal["avg", "max"], window: Window) -> str:
    """`team:gpus_busy:sum` gives `team:gpus_busy:avg5m`, and `cluster:x:ratio` gives `cluster:x:ratio_avg5m`."""
    stem = record.removesuffix("sum") if record.endswith(":sum") else f"{record}_"
    return f"{stem}{statistic}{window}"


def rollups_in(tier: Tier, record: str) -> tuple[str, ...]:
    """What a tier keeps of a record that has `rollup=True`."""
    if tier == "5m":
        return rollup_name(record, "avg", "5m"), rollup_name(record, "max", "5m")
    if tier == "1h" and record.partition(":")[0] in _LASTING_LEVELS:
        return rollup_name(record, "avg", "5m"), rollup_name(record, "avg", "1h"), rollup_name(record, "max", "1h")
    return ()


@dataclass(frozen=True)
class Store:
    tier: Tier
    uid: str  # of its Grafana data source; tiers that share a store share this
    url: str | None  # its query API from inside the cluster; None where the spec names only a data source
    retention: int  # how many seconds back it goes
    server: str | None = None  # the name of the Prometheus object, and its Service, that is written to for it
    parameters: str = ""  # what a query must add to its URL

    @property
    def step(self) -> int | None:
        """The seconds between its samples; None for the fleet's own interval."""
        return None if self.tier == "live" else ROLLUP_STEP


@dataclass(frozen=True)
class Stores:
    live: Store  # records and ALERTS
    five_minutes: Store | None = None  # both are None without `retention`
    one_hour: Store | None = None

    def __iter__(self) -> Iterator[Store]:
        return filter(None, (self.live, self.five_minutes, self.one_hour))

    @property
    def accounting(self) -> Store | None:
        """Where the 5m means of teams, pools and clusters reach furthest back."""
        return self.one_hour

    @property
    def tier_servers(self) -> list[Store]:
        return [store for store in self if store.server]


def hub_clusters(fleet: Fleet) -> tuple[Cluster, ...]:
    """The clusters that `fleet/` is installed in."""
    hub = HUB.of(fleet)
    return tuple(cluster for cluster in fleet.clusters if hub and cluster.name == hub.cluster) or fleet.clusters


def hub_namespace(fleet: Fleet) -> str | None:
    """None where those clusters differ, and `kubectl` must be told."""
    first, *others = {cluster.stack.namespace for cluster in hub_clusters(fleet)}
    return None if others else first


def route_prefix(fleet: Fleet, tier: Tier) -> str:
    """Receivers share the hub's URL, and each serves under a path of its own so that no proxy has to rewrite one."""
    hub = HUB.of(fleet)
    return f"{re.sub('^https?://[^/]*', '', hub.url)}/{tier}" if hub and hub.url else ""


def service_url(name: str, namespace: str | None, port: int = 9090) -> str:
    return f"http://{name}.{namespace}.svc:{port}" if namespace else f"http://{name}:{port}"


def receiver_url(fleet: Fleet, tier: Tier, namespace: str | None) -> str:
    return service_url(names.object_name(tier), namespace) + route_prefix(fleet, tier)


def stores(fleet: Fleet, home: Cluster | None = None) -> Stores:
    """Without a hub each cluster has stores of its own, and `home` says whose URLs are wanted."""
    retention, hub = RETENTION.of(fleet), HUB.of(fleet)
    namespace = home.stack.namespace if home and not hub else hub_namespace(fleet)
    reaches: dict[Tier, int] = {"live": retention.raw, "5m": retention.kept["5m"], "1h": retention.kept["1h"]}

    def received(tier: Tier) -> Store:
        name = names.object_name(tier)
        return Store(tier, name, receiver_url(fleet, tier, namespace), reaches[tier], name)

    def thanos(tier: Tier) -> Store:
        """Other clusters reach Query through a receiver, as the bucket gets their samples only hours later."""
        name, url = names.object_name(tier), service_url(THANOS_QUERY, namespace, 10902)
        if tier == "live":
            return Store(tier, name, url, retention.kept["raw"], name if len(fleet.clusters) > 1 else None)
        return Store(tier, name, url, reaches[tier], parameters=f"max_source_resolution={tier}")

    def theirs(tier: Tier) -> Store:
        url = retention.query_url or (hub.url if hub and retention.backend == "existing" else None)
        return Store(tier, retention.datasource or names.object_name("store"), url, reaches[tier])

    tier_in = {"thanos": thanos, "remote_write": theirs, "existing": theirs}.get(retention.backend or "", received)
    if not hub:
        live = Store("live", "prometheus", (home or fleet.clusters[0]).stack.prometheus_url, retention.raw)
    else:
        live = received("live") if retention.backend == "remote_write" and hub.url else tier_in("live")
    return Stores(live, tier_in("5m"), tier_in("1h")) if retention.backend else Stores(live)


def runs_stores(fleet: Fleet) -> bool:
    """Whether `fleet/` has servers of its own."""
    return bool(stores(fleet).tier_servers) or RETENTION.of(fleet).backend == "thanos"
