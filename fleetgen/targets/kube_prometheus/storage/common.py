"""What the objects of every backend have in common."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping

from fleetgen.model.storage import hub_namespace
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import RemoteWrite
from fleetgen.spec.auth import Auth
from fleetgen.spec.fleet import Fleet
from fleetgen.targets.artifacts import Data, SecretUse
from fleetgen.targets.kube_prometheus.monitors import relabelings
from fleetgen.targets.kubernetes import kube_object, secret_ref
from fleetgen.targets.stores import write_endpoint

PROMETHEUS_IMAGE = "quay.io/prometheus/prometheus", "v3.14.0"  # both images are at the stack chart's versions
THANOS_IMAGE = "quay.io/thanos/thanos", "v0.42.4"
SCRAPED = {"fleetgen/store": "true"}  # on the Services whose own metrics the stack scrapes
METRICS_PATH = "fleetgen/metrics-path"
POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 2000,
    "fsGroup": 2000,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def fleet_object(fleet: Fleet, api_version: str, kind: str, name: str, **body: object) -> Data:
    """A Kubernetes object in the namespace that `fleet/` is installed in."""
    return kube_object(api_version, kind, name, hub_namespace(fleet), {}, **body)


def image(repository_and_version: tuple[str, str]) -> Data:
    return {"image": ":".join(repository_and_version), "version": repository_and_version[1]}


def retention_size_mib(volume_gib: int) -> int:
    """The most that a Prometheus may store on a volume. Compaction needs the rest."""
    return volume_gib * 1024 * 85 // 100


def service(
    fleet: Fleet,
    name: str,
    pods: Mapping[str, str],
    ports: Mapping[str, int],
    *,
    headless: bool = False,
    path: str = "",
) -> Data:
    """A Service of the fleet. The stack scrapes its port `web`, if it has one, under `path`."""
    spec: Data = {"clusterIP": "None"} if headless else {}
    spec |= {"selector": dict(pods), "ports": [{"name": n, "port": p, "targetPort": n} for n, p in ports.items()]}
    built = fleet_object(fleet, "v1", "Service", name, spec=spec)
    if "web" in ports:
        built["metadata"]["labels"] |= SCRAPED
        built["metadata"]["annotations"] = {METRICS_PATH: f"{path}/metrics"}
    return built


def data_sources_config_map(name: str, namespace: str | None, provisioning: Data) -> Data:
    """A ConfigMap with a provisioning file of data sources, labelled for Grafana's sidecar to load."""
    data = {f"{name}.yaml": json.dumps(provisioning, indent=2) + "\n"}
    return kube_object("v1", "ConfigMap", name, namespace, {"grafana_datasource": "1"}, data=data)


def remote_write(plan: Plan, write: RemoteWrite, cluster: ClusterPlan | None) -> Data:
    """A `remoteWrite` entry of a cluster's Prometheus or, without `cluster`, of the hub's live server."""
    url, auth, headers = write_endpoint(plan, write, cluster)
    entry: Data = {"name": write.name, "url": url, **_credentials(auth)}
    entry |= {"queueConfig": {"retryOnRateLimit": True}} if write.to is None else {}
    entry |= {"headers": headers} if headers else {}
    return entry | {"metadataConfig": {"send": False}, "writeRelabelConfigs": relabelings(write.relabelings)}


def write_secrets(plan: Plan, writes: Iterable[RemoteWrite], cluster: ClusterPlan | None) -> Iterator[SecretUse]:
    """The Secrets of remote writes: a cluster's or, without `cluster`, those of the hub's live server."""
    own = (cluster or plan.hub).context.cluster
    for write in writes:
        _, auth, _ = write_endpoint(plan, write, cluster)
        for what, key in auth.items():
            yield SecretUse(own.name, own.stack.namespace, key, f"the {what} of the {'hub' if write.to else 'store'}")


def _credentials(auth: Auth) -> Data:
    refs = {name: secret_ref(secret) for name, secret in auth.items()}
    entry: Data = {"tlsConfig": {"ca": {"secret": refs.pop("ca")}}} if "ca" in refs else {}
    if "token" in refs:
        return entry | {"authorization": {"credentials": refs["token"]}}
    return entry | ({"basicAuth": refs} if refs else {})
