"""The rights that Prometheus needs to discover and scrape the plan's targets."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model.plain import PROMETHEUS_ACCOUNT
from fleetgen.model.queries import CADVISOR
from fleetgen.model.scrapes import Nodes
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.spec.sections.plain import PLAIN
from fleetgen.targets.artifacts import Artifact, Data, Manifest
from fleetgen.targets.kubernetes import cluster_rights, kube_object

_READ = ["get", "list", "watch"]


def account_of(cluster: ClusterPlan) -> str:
    """The name of the service account that the cluster's Prometheus runs as."""
    return PLAIN.of(cluster.context.cluster).service_account or PROMETHEUS_ACCOUNT


def artifacts(plan: Plan, cluster: ClusterPlan) -> Iterator[Artifact]:
    namespace = cluster.context.cluster.stack.namespace
    objects = list(cluster_rights(PROMETHEUS_ACCOUNT, list(_rules(cluster)), account_of(cluster), namespace))
    if not PLAIN.of(cluster.context.cluster).service_account:
        objects.insert(0, kube_object("v1", "ServiceAccount", PROMETHEUS_ACCOUNT, namespace, {}))
    yield Manifest(cluster.name, "prometheus-rights.yaml", tuple(objects))


def _rules(cluster: ClusterPlan) -> Iterator[Data]:
    kubelets = bool(cluster.read_from(CADVISOR))
    nodes = kubelets or any(isinstance(scrape.declared.discovery, Nodes) for scrape in cluster.scrapes)
    yield {"apiGroups": [""], "resources": [*(["nodes"] if nodes else []), "pods", "services"], "verbs": _READ}
    yield {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": _READ}
    if kubelets:
        yield {"apiGroups": [""], "resources": ["nodes/metrics"], "verbs": ["get"]}
    if paths := sorted({scrape.declared.path for scrape in cluster.scrapes if scrape.declared.own_token}):
        yield {"nonResourceURLs": paths, "verbs": ["get"]}  # what such a source asks the API server about its caller
