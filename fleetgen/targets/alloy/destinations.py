"""The chart's `destinations`: where the collectors send, and with which Secret."""

from __future__ import annotations

from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.alloy import (
    COLLECTOR,
    DESTINATION_NAME,
    GATEWAY,
    KERNEL_LOG,
    LOG_DESTINATION_NAME,
    OTLP,
    Endpoint,
    destination_of,
)
from fleetgen.targets.alloy.components import LOG_PORT
from fleetgen.targets.alloy.syntax import literal
from fleetgen.targets.artifacts import Data

_LABELS = {"clusterLabels": ["cluster"]}  # by default the chart sends the name a second time, as `k8s_cluster_name`


def destinations(cluster: Cluster) -> Data:
    store = destination_of(cluster)
    kind: Data = {"type": "prometheus"}
    if store.protocol == OTLP:
        kind = {"type": "otlp", "protocol": "http", "logs": {"enabled": False}, "traces": {"enabled": False}}
    found = {DESTINATION_NAME: kind | _endpoint(cluster, store) | _LABELS}
    if log := KERNEL_LOG.of(cluster):
        relay = {"url": f"http://{COLLECTOR}.{cluster.stack.namespace}.svc:{LOG_PORT}/loki/api/v1/push"}
        found[LOG_DESTINATION_NAME] = {
            "type": "loki",
            **(relay if GATEWAY.of(cluster) else _endpoint(cluster, log)),
            **_LABELS,
        }
    return found


def _endpoint(cluster: Cluster, endpoint: Endpoint) -> Data:
    """A destination's address and credentials.

    Given a Secret, the chart also looks in it for `tenantId`, `ca`, `cert` and `key`. A `...From` setting, which is an
    Alloy expression, stops that where the spec has one of those keys for something else.
    """
    keys = {role: entry.key for role, entry in endpoint.auth.items()}
    values: Data = {"url": endpoint.url.rstrip("/")}
    if endpoint.tenant or "tenantId" in keys.values():
        values["tenantIdFrom"] = literal(endpoint.tenant or "")
    if "token" in keys:
        values["auth"] = {"type": "bearerToken", "bearerTokenKey": keys["token"]}
    elif "password" in keys:
        values["auth"] = {"type": "basic", "usernameKey": keys["username"], "passwordKey": keys["password"]}
    tls = {f"{name}From": literal("") for name in ("ca", "cert", "key") if name in keys.values()}
    if "ca" in keys:
        tls.pop("caFrom", None)
        tls["caKey"] = keys["ca"]
    if tls:
        values["tls"] = tls
    for entry in endpoint.auth.values():
        values["secret"] = {"create": False, "name": entry.secret, "namespace": cluster.stack.namespace}
    return values
