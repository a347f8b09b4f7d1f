"""The ServiceMonitor that scrapes dcgm-exporter."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import format_duration
from fleetgen.plan.counters import renamed_fields
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.targets.artifacts import Artifact, Data, Manifest, kube_object

_HOLDER = ("namespace", "pod", "container")


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters:
        stack, exporter = cluster.context.cluster.stack, cluster.context.exporter
        spec = {
            "namespaceSelector": {"matchNames": [exporter.namespace]},
            "selector": {"matchLabels": dict(exporter.selector)},
            "sampleLimit": cluster.sample_limit,
            "endpoints": [_endpoint(cluster)],
        }
        name = names.object_name("dcgm-exporter")
        monitor = kube_object(
            "monitoring.coreos.com/v1", "ServiceMonitor", name, stack.namespace, stack.labels, spec=spec
        )
        yield Manifest(cluster.name, "dcgm-exporter-monitor.yaml", (monitor,))


def _copy(source: str, target: str) -> Data:
    return {"action": "replace", "sourceLabels": [source], "targetLabel": target}


def _endpoint(cluster: ClusterPlan) -> Data:
    exporter, interval = cluster.context.exporter, cluster.context.fleet.interval
    return {
        "targetPort" if isinstance(exporter.port, int) else "port": exporter.port,
        "interval": format_duration(interval),
        "scrapeTimeout": format_duration(min(interval, 30)),
        # The holder's labels get through, since the target's are dropped below. Honouring labels would also let a pod
        # label that the exporter copies overwrite `job`, `node` or `cluster`.
        "honorLabels": False,
        "relabelings": [
            _copy("__meta_kubernetes_pod_node_name", "node"),
            _copy("__meta_kubernetes_pod_node_name", "instance"),
            {"action": "replace", "targetLabel": "job", "replacement": exporter.job},
            {"action": "replace", "targetLabel": "cluster", "replacement": cluster.name},
            # Otherwise a free card would seem to be held by the exporter's own pod.
            {"action": "labeldrop", "regex": "|".join((*_HOLDER, "service", "endpoint"))},
        ],
        "metricRelabelings": list(_metric_relabelings(cluster)),
    }


def _metric_relabelings(cluster: ClusterPlan) -> Iterator[Data]:
    exporter, renamed = cluster.context.exporter, renamed_fields(cluster)
    for theirs, ours in renamed.items():
        yield _copy("__name__", "__name__") | {"regex": theirs, "replacement": ours}
    kept = [field.name for field in cluster.fields]
    if exporter.keeps_fields and not exporter.scraped_elsewhere:
        kept += [row.name for row in exporter.counters if row.kind != "label" and row.name not in (*kept, *renamed)]
    yield {"action": "keep", "sourceLabels": ["__name__"], "regex": "|".join(kept)}
    if exporter.exported_labels:
        yield from (_copy(label, f"exported_{label}") for label in _HOLDER)
