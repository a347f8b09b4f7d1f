"""What ties the stores to the stack: Grafana's data sources, and a monitor for their health."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.scrapes import Relabel
from fleetgen.model.storage import STORE_JOB, hub_clusters, hub_namespace, runs_stores, stores
from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import Artifact, Data, Manifest
from fleetgen.targets.kube_prometheus.monitors import relabelings
from fleetgen.targets.kube_prometheus.storage.common import METRICS_PATH, SCRAPED, data_sources_config_map
from fleetgen.targets.kubernetes import kube_object
from fleetgen.targets.stores import data_source


def artifacts(plan: Plan) -> Iterator[Artifact]:
    fleet = plan.fleet
    existing = ("prometheus", RETENTION.of(fleet).datasource)
    if new := {store.uid: store for store in stores(fleet) if store.uid not in existing}:
        sources = {"apiVersion": 1, "datasources": [data_source(fleet, store) for store in new.values()]}
        config_map = data_sources_config_map(names.object_name("datasources"), hub_namespace(fleet), sources)
        yield Manifest(None, "datasources.yaml", (config_map,))
    if runs_stores(fleet):
        for cluster in hub_clusters(fleet):
            yield Manifest(cluster.name, "stores-monitor.yaml", (_monitor(cluster),))


def _monitor(cluster: Cluster) -> Data:
    path = f"__meta_kubernetes_service_annotation_{names.sanitized(METRICS_PATH)}"
    steps = (
        Relabel.copy(path, "__metrics_path__"),
        Relabel.copy("__meta_kubernetes_service_name", "instance"),
        Relabel.set("job", STORE_JOB),
    )
    endpoint = {"port": "web", "relabelings": relabelings(steps)}
    spec = {"selector": {"matchLabels": SCRAPED}, "endpoints": [endpoint]}
    stack, name = cluster.stack, names.object_name("stores")
    return kube_object("monitoring.coreos.com/v1", "ServiceMonitor", name, stack.namespace, stack.labels, spec=spec)
