"""How a Prometheus writes to a store and how Grafana reads one, on any stack."""

from __future__ import annotations

from typing import NamedTuple

from fleetgen.durations import HOUR, format_duration
from fleetgen.model.storage import Store, tier_server_url
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import RemoteWrite
from fleetgen.spec.auth import Auth
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import Data

WRITE_PATH = "/api/v1/write"


class WriteEndpoint(NamedTuple):
    url: str
    auth: Auth
    headers: dict[str, str]


def write_endpoint(plan: Plan, write: RemoteWrite, cluster: ClusterPlan | None) -> WriteEndpoint:
    """Where a remote write of a cluster's Prometheus goes or, without `cluster`, one of the hub's live server."""
    hub, remote = HUB.of(plan.fleet), RETENTION.of(plan.fleet).remote
    if write.to is None:
        assert remote
        return WriteEndpoint(remote.url, remote.auth, {"X-Scope-OrgID": remote.tenant} if remote.tenant else {})
    if hub and cluster and cluster.name != hub.cluster:
        return WriteEndpoint(f"{hub.url}/{write.to.tier}{WRITE_PATH}", hub.auth, {})
    namespace = (cluster or plan.hub).context.cluster.stack.namespace
    return WriteEndpoint(tier_server_url(plan.fleet, write.to.tier, namespace) + WRITE_PATH, {}, {})


def data_source(fleet: Fleet, store: Store) -> Data:
    """A store as an entry of Grafana's provisioning file."""
    remote, external = RETENTION.of(fleet).remote, not (store.server or RETENTION.of(fleet).backend == "thanos")
    step = HOUR if store.parameters and store.tier == "1h" else None if external else store.step
    options: Data = {"timeInterval": format_duration(step or fleet.interval), "httpMethod": "POST"}
    if store.parameters:
        options["customQueryParameters"] = store.parameters
    source = {"name": store.uid, "uid": store.uid, "type": "prometheus", "access": "proxy", "url": store.url}
    if external and remote and remote.tenant:
        options["httpHeaderName1"] = "X-Scope-OrgID"
        return source | {"jsonData": options, "secureJsonData": {"httpHeaderValue1": remote.tenant}}
    return source | {"jsonData": options}
