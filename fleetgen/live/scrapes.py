"""The scrape configurations that the Prometheus operator would make of an output's monitors and values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen import names
from fleetgen.compiler import Compiled
from fleetgen.kit import Source
from fleetgen.plan.model import ClusterPlan
from fleetgen.sim.core import Page

Data = dict[str, Any]
_NODE_NAME = "__meta_kubernetes_pod_node_name"
_DISCOVERED = {
    "namespace": "__meta_kubernetes_namespace",
    "service": "__meta_kubernetes_service_name",
    "pod": "__meta_kubernetes_pod_name",
    "container": "__meta_kubernetes_pod_container_name",
}
_LIMITS = ("sampleLimit", "labelLimit", "labelNameLengthLimit", "labelValueLengthLimit")


def prometheus_spec(compiled: Compiled, cluster: ClusterPlan) -> Data:
    """What the output sets on the stack's Prometheus: nothing, if the stack is someone else's."""
    values = compiled.deployment.values.get((cluster.name, names.STACK_CHART), {})
    return dict(values.get("prometheus", {}).get("prometheusSpec", {}))


def discovered(page: Page) -> dict[str, str]:
    """What Kubernetes' service discovery knows of a target. All share one address, so `instance` tells them apart."""
    name = page.source.name
    known = {"namespace": "sim-system", "service": name, "pod": f"{name}-{page.node.name}", "container": name}
    return {_DISCOVERED[key]: value for key, value in known.items()} | {
        _NODE_NAME: page.node.name,
        "instance": page.node.name,
    }


def scrape_config(compiled: Compiled, cluster: ClusterPlan, source: Source) -> Data:
    """That of the emitted monitor which gives the source's job its name, else of the one that the stack has for it."""
    job = source.job(cluster.site)
    for monitor, index, endpoint in _endpoints(compiled, cluster):
        if any((r.get("targetLabel"), r.get("replacement")) == ("job", job) for r in endpoint.get("relabelings", ())):
            kind, metadata = monitor["kind"], monitor["metadata"]
            name = f"{kind[0].lower()}{kind[1:]}/{metadata['namespace']}/{metadata['name']}/{index}"
            return translated(name, job, monitor["spec"], endpoint, prometheus_spec(compiled, cluster))
    relabelings = [{"sourceLabels": [_NODE_NAME], "targetLabel": "node"}] * source.per_node
    endpoint = {"honorLabels": True, "relabelings": relabelings}
    name = f"serviceMonitor/{cluster.site.cluster.stack.namespace}/{source.name}/0"
    return translated(name, job, {}, endpoint, prometheus_spec(compiled, cluster))


def translated(name: str, job: str, monitor: Data, endpoint: Data, prometheus: Data) -> Data:
    """In the operator's order: its own target labels, the default scrape class, then the endpoint."""
    default: Data = next((entry for entry in prometheus.get("scrapeClasses", ()) if entry.get("default")), {})
    own: list[Data] = [{"sourceLabels": [meta], "targetLabel": label} for label, meta in _DISCOVERED.items()]
    own += [
        {"targetLabel": "job", "replacement": job},
        {"targetLabel": "endpoint", "replacement": endpoint.get("port", "http")},
    ]

    def rules(key: str, first: list[Data]) -> list[Data]:
        return [_snake_case(rule) for rule in (*first, *default.get(key, ()), *endpoint.get(key, ()))]

    return {
        "job_name": name,
        "honor_labels": endpoint.get("honorLabels", False),
        "scrape_interval": endpoint.get("interval", "30s"),
        **_snake_case({key: endpoint[key] for key in ("scrapeTimeout",) if key in endpoint}),
        **_snake_case({key: monitor[key] for key in _LIMITS if key in monitor}),
        "relabel_configs": rules("relabelings", own),
        "metric_relabel_configs": rules("metricRelabelings", []),
    }


def _endpoints(compiled: Compiled, cluster: ClusterPlan) -> Iterator[tuple[Data, int, Data]]:
    for manifest in compiled.deployment.manifests:
        for monitor in manifest.objects if manifest.cluster == cluster.name else ():
            if monitor["kind"] in ("ServiceMonitor", "PodMonitor"):
                endpoints = monitor["spec"].get("endpoints") or monitor["spec"]["podMetricsEndpoints"]
                yield from ((monitor, index, endpoint) for index, endpoint in enumerate(endpoints))


def _snake_case(data: Mapping[str, Any]) -> Data:
    return {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): value for key, value in data.items()}
