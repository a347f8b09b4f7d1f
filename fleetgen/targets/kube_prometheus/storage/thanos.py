"""Thanos: a sidecar in each cluster, and one query, store, compactor and ruler for the fleet."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.budget.cost import CostEstimate, estimate_cost
from fleetgen.durations import format_duration
from fleetgen.model.storage import THANOS_QUERY, hub_clusters, hub_namespace
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.auth import SecretKey
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB, Hub
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Artifact, Data, Manifest, SecretUse, Values
from fleetgen.targets.kube_prometheus.storage import common
from fleetgen.targets.kube_prometheus.storage.common import THANOS_IMAGE, fleet_object
from fleetgen.targets.kubernetes import secret_ref, volume_claim

_GRPC, _WEB = 10901, 10902
# `prometheus` is a replica label too. A series in the hub's live server has lost its cluster's value of that label, and
# Query must still merge it with the same series from the bucket.
_REPLICA_LABELS = ("prometheus_replica", "prometheus", "thanos_ruler_replica")


def artifacts(plan: Plan) -> Iterator[Artifact]:
    fleet, retention, hub = plan.fleet, RETENTION.of(plan.fleet), HUB.of(plan.fleet)
    if retention.backend != "thanos" or not (bucket := retention.bucket):
        return
    for cluster in plan.kube_prometheus_clusters:
        yield from _sidecar(cluster, bucket)
    estimate, sidecars = estimate_cost(plan), names.object_name("thanos-sidecars")
    sources = [sidecars, names.object_name("thanos-ruler")] if hub else [sidecars]
    replica_labels = dict.fromkeys([*_REPLICA_LABELS, *(cluster.stack.replica_label for cluster in fleet.clusters)])
    query = [
        "--query.auto-downsampling",
        "--no-query.partial-response",
        *(f"--query.replica-label={label}" for label in replica_labels),
        *(f"--endpoint=dnssrv+_grpc._tcp.{name}.{hub_namespace(fleet)}.svc" for name in sources),
        # Query forgets any other endpoint while it is down, and then answers without it and without a warning.
        f"--endpoint-strict={names.object_name('thanos-store')}.{hub_namespace(fleet)}.svc:{_GRPC}",
    ]
    compact = [
        "--wait",
        *(f"--retention.resolution-{tier}={format_duration(kept)}" for tier, kept in retention.kept.items()),
    ]
    of_sidecars = common.service(
        fleet, sidecars, {"app.kubernetes.io/name": "prometheus"}, {"grpc": _GRPC}, headless=True
    )
    yield Manifest(None, "thanos-query.yaml", (*_component(fleet, estimate, "query", query, None), of_sidecars))
    yield Manifest(None, "thanos-store.yaml", _component(fleet, estimate, "store", [], bucket))
    yield Manifest(None, "thanos-compact.yaml", _component(fleet, estimate, "compact", compact, bucket))
    if hub:
        yield Manifest(None, "thanos-ruler.yaml", _ruler(fleet, estimate, hub, bucket))


def _sidecar(cluster: ClusterPlan, bucket: SecretKey) -> Iterator[Artifact]:
    prometheus = {
        "thanosService": {"enabled": True},
        "thanosServiceMonitor": {"enabled": True},
        "prometheusSpec": {
            "externalLabels": {"cluster": cluster.name},  # what tells one cluster's blocks from another's
            "thanos": {"objectStorageConfig": {"existingSecret": secret_ref(bucket)}},
        },
    }
    yield Values(cluster.name, STACK_CHART, {"prometheus": prometheus})
    namespace = cluster.context.cluster.stack.namespace
    holds = (
        "Thanos' [object storage file](https://thanos.io/tip/thanos/storage.md/), for the same bucket in every "
        "cluster. No other compactor may run on that bucket"
    )
    yield SecretUse(cluster.name, namespace, bucket, holds)


def _component(
    fleet: Fleet, estimate: CostEstimate, role: str, args: list[str], bucket: SecretKey | None
) -> tuple[Data, Data]:
    """A Thanos component's workload and Service.

    With a bucket it has a volume too, and is a StatefulSet, which never runs two pods during an update.
    """
    name, sizing = names.object_name("thanos", role), estimate.largest(f"thanos {role}")
    pods, ports = {"app.kubernetes.io/name": name}, {"web": _WEB, **({} if role == "compact" else {"grpc": _GRPC})}
    container: Data = {
        "name": "thanos",
        "image": ":".join(THANOS_IMAGE),
        "args": [role, *args],
        "ports": [{"name": port, "containerPort": number} for port, number in ports.items()],
        "readinessProbe": {"httpGet": {"path": "/-/ready", "port": "web"}},
        "resources": {"requests": sizing.requests},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod: Data = {"automountServiceAccountToken": False, "securityContext": common.POD_SECURITY}
    pod["containers"] = [container]
    spec: Data = {
        "replicas": 1,
        "selector": {"matchLabels": pods},
        "template": {"metadata": {"labels": pods}, "spec": pod},
    }
    if bucket:
        container["args"] += ["--data-dir=/data", f"--objstore.config-file=/etc/bucket/{bucket.key}"]
        container["volumeMounts"] = [
            {"name": "data", "mountPath": "/data"},
            {"name": "bucket", "mountPath": "/etc/bucket", "readOnly": True},
        ]
        pod["volumes"] = [{"name": "bucket", "secret": {"secretName": bucket.secret}}]
        volume = {"metadata": {"name": "data"}, **volume_claim(sizing.claim_gib)}
        spec |= {"serviceName": name, "volumeClaimTemplates": [volume]}
    workload = fleet_object(fleet, "apps/v1", "StatefulSet" if bucket else "Deployment", name, spec=spec)
    return workload, common.service(fleet, name, pods, ports, headless=bucket is not None)


def _ruler(fleet: Fleet, estimate: CostEstimate, hub: Hub, bucket: SecretKey) -> tuple[Data, Data]:
    name, sizing, namespace = names.object_name("thanos-ruler"), estimate.largest("thanos ruler"), hub_namespace(fleet)
    pods = {"fleetgen/component": name}
    spec = {
        **common.image(THANOS_IMAGE),
        "replicas": 1,
        "ruleSelector": {"matchLabels": dict(hub.rule_labels)},
        "queryEndpoints": [f"{THANOS_QUERY}.{namespace}.svc:{_WEB}"],
        "alertmanagersUrl": [
            f"dns+http://alertmanager-operated.{namespace}.svc:9093{hub_clusters(fleet)[0].stack.alertmanager_path}"
        ],
        "objectStorageConfig": secret_ref(bucket),
        "portName": "web",
        "podMetadata": {"labels": pods},
        "resources": {"requests": sizing.requests},
        "storage": {"volumeClaimTemplate": volume_claim(sizing.claim_gib)},
        "securityContext": common.POD_SECURITY,
    }
    return (
        fleet_object(fleet, "monitoring.coreos.com/v1", "ThanosRuler", name, spec=spec),
        common.service(fleet, name, pods, {"web": _WEB, "grpc": _GRPC}, headless=True),
    )
