"""The Prometheus objects that clusters write to: the hub's live tier server, and one for each long-term tier."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleetgen import names
from fleetgen.budget.cost import estimate_cost
from fleetgen.budget.sizing import Sizing
from fleetgen.durations import format_duration
from fleetgen.model.rollups import ROLLUP_STEP
from fleetgen.model.storage import Store, hub_namespace, route_prefix, stores
from fleetgen.plan.model import Plan
from fleetgen.plan.remote_write import hub_remote_writes
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB, Hub, Ingress
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import LONG_TERM_STORAGE, Artifact, Data, Manifest, Note, SecretUse, Step
from fleetgen.targets.kube_prometheus.storage import common
from fleetgen.targets.kube_prometheus.storage.common import fleet_object
from fleetgen.targets.kubernetes import volume_claim
from fleetgen.targets.stores import WRITE_PATH

_NGINX_USERS = "nginx.ingress.kubernetes.io/auth-secret"
_BACKLOG = "4h"  # longer than a client's write-ahead log, so that a cluster that was cut off can catch up


def artifacts(plan: Plan) -> Iterator[Artifact]:
    fleet, servers = plan.fleet, stores(plan.fleet).tier_servers
    if not servers:
        return
    estimate = estimate_cost(plan)
    for store in servers:
        name, sizing = names.object_name(store.tier), estimate.largest(store.tier)
        spec = _spec(fleet, store, sizing)
        objects = [
            common.service(fleet, name, {"prometheus": name}, {"web": 9090}, path=route_prefix(fleet, store.tier))
        ]
        if store.tier != "live":
            spec["query"] = {"lookbackDelta": format_duration(2 * ROLLUP_STEP + 60)}
        elif RETENTION.of(fleet).backend == "thanos":  # Query reads it as one more replica, and the ruler has the rules
            spec |= {"thanos": common.image(common.THANOS_IMAGE)}
        else:
            spec |= _rule_evaluation(plan, name)
            objects += _discovery_rights(fleet, name)
            yield from common.write_secrets(plan, hub_remote_writes(plan), None)
        server = fleet_object(fleet, "monitoring.coreos.com/v1", "Prometheus", name, spec=spec)
        yield Manifest(None, f"receiver-{store.tier}.yaml", (server, *objects))
        yield Note(
            LONG_TERM_STORAGE,
            f"The tier server `{name}` keeps {format_duration(sizing.retention)} "
            f"on a volume of {sizing.volume_gib:,} GiB, and requests {sizing.memory_mib:,} MiB of memory.",
        )
    if (hub := HUB.of(fleet)) and hub.url:
        yield from _ingress(fleet, hub, hub.url, servers)


def _spec(fleet: Fleet, store: Store, sizing: Sizing) -> Data:
    return {
        **common.image(common.PROMETHEUS_IMAGE),
        "replicas": 1,
        "serviceName": store.server,  # or the operator would rewrite the stack's `prometheus-operated` for it
        "enableRemoteWriteReceiver": True,
        "routePrefix": route_prefix(fleet, store.tier) or "/",
        "retention": format_duration(sizing.retention),
        "retentionSize": f"{common.retention_size_mib(sizing.volume_gib)}MiB",
        "tsdb": {"outOfOrderTimeWindow": _BACKLOG},
        # With no selector at all, the operator would leave the configuration to us.
        "serviceMonitorSelector": {"matchLabels": {"fleetgen/scraped-by": "nothing"}},
        "resources": {"requests": sizing.requests},
        "storage": {"volumeClaimTemplate": volume_claim(sizing.claim_gib)},
        "securityContext": common.POD_SECURITY,
    }


def _rule_evaluation(plan: Plan, name: str) -> Data:
    """The settings with which the hub's live server evaluates the fleet's rules and sends on their results."""
    hub = HUB.of(plan.fleet)
    assert hub
    alertmanager = {"namespace": hub_namespace(plan.fleet), "name": "alertmanager-operated", "port": 9093}
    if path := plan.hub.context.cluster.stack.alertmanager_path:
        alertmanager["pathPrefix"] = path
    writes = [common.remote_write(plan, write, None) for write in hub_remote_writes(plan)]
    return {
        "ruleSelector": {"matchLabels": dict(hub.rule_labels)},
        "serviceAccountName": name,
        "alerting": {"alertmanagers": [alertmanager]},
        **({"remoteWrite": writes} if writes else {}),
    }


def _discovery_rights(fleet: Fleet, name: str) -> Iterator[Data]:
    """The ServiceAccount and role with which the hub's live server discovers the stack's Alertmanager."""
    rbac, verbs = "rbac.authorization.k8s.io", ["get", "list", "watch"]
    rules = [
        {"apiGroups": [""], "resources": ["endpoints", "pods", "services"], "verbs": verbs},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": verbs},
    ]
    yield fleet_object(fleet, "v1", "ServiceAccount", name)
    yield fleet_object(fleet, f"{rbac}/v1", "Role", name, rules=rules)
    yield fleet_object(
        fleet,
        f"{rbac}/v1",
        "RoleBinding",
        name,
        roleRef={"apiGroup": rbac, "kind": "Role", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": name, "namespace": hub_namespace(fleet)}],
    )


def _ingress(fleet: Fleet, hub: Hub, url: str, servers: list[Store]) -> Iterator[Artifact]:
    """The README step, and the Ingress if the spec asks for one, by which other clusters reach the hub."""
    routes = {route_prefix(fleet, store.tier) + WRITE_PATH: store.server for store in servers}
    host = url.split("/")[2]
    if hub.ingress:
        paths = [
            {"path": path, "pathType": "Exact", "backend": {"service": {"name": name, "port": {"name": "web"}}}}
            for path, name in routes.items()
        ]
        bare = host.partition(":")[0]
        spec: Data = {"ingressClassName": hub.ingress.class_name, "rules": [{"host": bare, "http": {"paths": paths}}]}
        if hub.ingress.tls_secret:
            spec["tls"] = [{"hosts": [bare], "secretName": hub.ingress.tls_secret}]
        ingress = fleet_object(fleet, "networking.k8s.io/v1", "Ingress", names.object_name("hub"), spec=spec)
        if hub.ingress.annotations:
            ingress["metadata"]["annotations"] = dict(hub.ingress.annotations)
        yield Manifest(None, "hub-ingress.yaml", (ingress,))
        yield from _ingress_secrets(hub_namespace(fleet) or "", hub.cluster, hub.ingress, bare)
    who = "The Ingress `fleetgen-hub` routes" if hub.ingress else "Have your ingress or gateway route"
    text = (
        f"{who} these paths of `{host}`, unchanged, to port 9090 of their Services. The tier servers check "
        "no credentials, so whatever stands in front of them must. Expose no other path: they would answer "
        "queries too."
    )
    table = ["| Path | Service |", "|---|---|", *(f"| `{path}` | `{name}` |" for path, name in routes.items())]
    yield Step(hub.cluster, 60, "Let the other clusters reach the hub", "\n".join([text, "", *table]))


def _ingress_secrets(namespace: str, cluster: str, ingress: Ingress, host: str) -> Iterator[SecretUse]:
    if name := ingress.tls_secret:
        for key, holds in {"tls.crt": f"the certificate of `{host}`", "tls.key": "that certificate's key"}.items():
            yield SecretUse(cluster, namespace, SecretKey(name, key), holds, "kubernetes.io/tls")
    # ingress-nginx also takes `namespace/name`. With another `auth-secret-type`, the keys are the users' names.
    given = ingress.annotations
    users = re.fullmatch(r"(?:([a-z0-9-]+)/)?([a-z0-9.-]+)", given.get(_NGINX_USERS, ""))
    if users and given.get(f"{_NGINX_USERS}-type", "auth-file") == "auth-file":
        holds = "the hub's users, as `htpasswd` writes them"
        yield SecretUse(cluster, users[1] or namespace, SecretKey(users[2], "auth"), holds)
