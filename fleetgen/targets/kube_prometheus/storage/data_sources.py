"""What ties the stores to the stack: Grafana's data sources, and a monitor for their health."""

from __future__ import annotations

import json
from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.storage import STORE_JOB, hub_clusters, hub_namespace, runs_stores, stores
from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import Artifact, Data, Manifest, kube_object
from fleetgen.targets.kube_prometheus.storage.common import METRICS_PATH, SCRAPED, data_source


def artifacts(plan: Plan) -> Iterator[Artifact]:
    fleet = plan.fleet
    known = ("prometheus", RETENTION.of(fleet).datasource)
    if new := {store.uid: store for store in stores(fleet) if store.uid not in known}:
        sources = {"apiVersion": 1, "datasources": [data_source(fleet, store) for store in new.values()]}
        name = names.object_name("datasources")
        data = {f"{name}.yaml": json.dumps(sources, indent=2) + "\n"}
        config_map = kube_object("v1", "ConfigMap", name, hub_namespace(fleet), {"grafana_datasource": "1"}, data=data)
        yield Manifest(None, "datasources.yaml", (config_map,))
    for cluster in hub_clusters(fleet) if runs_stores(fleet) else ():
        yield Manifest(cluster.name, "stores-monitor.yaml", (_monitor(cluster),))


def _monitor(cluster: Cluster) -> Data:
    path = f"__meta_kubernetes_service_annotation_{names.sanitized(METRICS_PATH)}"
    endpoint = {
        "port": "web",
        "relabelings": [
            {"action": "replace", "sourceLabels": [path], "targetLabel": "__metrics_path__"},
            {"action": "replace", "sourceLabels": ["__meta_kubernetes_service_name"], "targetLabel": "instance"},
            {"action": "replace", "targetLabel": "job", "replacement": STORE_JOB},
        ],
    }
    spec = {"selector": {"matchLabels": SCRAPED}, "endpoints": [endpoint]}
    stack, name = cluster.stack, names.object_name("stores")
    return kube_object("monitoring.coreos.com/v1", "ServiceMonitor", name, stack.namespace, stack.labels, spec=spec)
