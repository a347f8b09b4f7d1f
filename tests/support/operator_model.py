"""The scrape configurations that the Prometheus operator would make of an output's monitors and values.

It reads the emitted objects and not the plan. Addresses, schemes and credentials are left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen.compiler import Compiled
from fleetgen.durations import format_duration
from fleetgen.model import Source
from fleetgen.plan.model import ClusterPlan
from fleetgen.sim.core import ScrapeResponse
from fleetgen.spec.stack import STACK_CHART

Data = dict[str, Any]
_SERVED_AT = "__meta_fleetgen_address"
_SERVED_UNDER = "__meta_fleetgen_path"
_NODE_NAME = "__meta_kubernetes_pod_node_name"
_DISCOVERED = {
    "namespace": "__meta_kubernetes_namespace",
    "service": "__meta_kubernetes_service_name",
    "pod": "__meta_kubernetes_pod_name",
    "container": "__meta_kubernetes_pod_container_name",
}
_LIMITS = ("sampleLimit", "labelLimit", "labelNameLengthLimit", "labelValueLengthLimit")
_ENDPOINTS = {"ServiceMonitor": "endpoints", "PodMonitor": "podMetricsEndpoints"}
_TO_LOOPBACK: list[Data] = [
    {"sourceLabels": [_SERVED_AT], "targetLabel": "__address__"},
    {"sourceLabels": [_SERVED_UNDER], "targetLabel": "__metrics_path__"},
]


def prometheus_spec(compiled: Compiled, cluster: ClusterPlan) -> Data:
    """What the output sets on the stack's Prometheus: nothing, if the stack is someone else's."""
    values = compiled.deployment.values.get((cluster.name, STACK_CHART), {})
    return dict(values.get("prometheus", {}).get("prometheusSpec", {}))


def discovered(response: ScrapeResponse, address: str, path: str) -> dict[str, str]:
    """What Kubernetes' service discovery knows of a target, and where its response is served."""
    name = response.source.name
    labels = {"namespace": "sim-system", "service": name, "pod": f"{name}-{response.node.name}", "container": name}
    return {
        **{_DISCOVERED[key]: value for key, value in labels.items()},
        _NODE_NAME: response.node.name,
        "__address__": address,
        "instance": response.target.name,  # they all share one address
        **response.target.discovered,
        _SERVED_AT: address,
        _SERVED_UNDER: path,
    }


def scrape_config(compiled: Compiled, cluster: ClusterPlan, source: Source) -> Data:
    """Returns the scrape configuration of the emitted monitor that names the source's job, or else of the stack's own.

    Relabeling is in the operator's order: its own target labels, the default scrape class, then the endpoint.
    """
    job = source.job(cluster.context)
    monitor, index, endpoint = next(
        entry
        for entry in (*_endpoints(compiled, cluster), _of_the_stack(cluster, source))
        if any((r.get("targetLabel"), r.get("replacement")) == ("job", job) for r in entry[2].get("relabelings", ()))
    )
    kind, metadata = monitor["kind"], monitor["metadata"]
    name = f"{kind[0].lower()}{kind[1:]}/{metadata.get('namespace', 'default')}/{metadata['name']}"
    own: list[Data] = []
    if kind in _ENDPOINTS:
        name += f"/{index}"
        copied = (label for label in _DISCOVERED if label != "service" or kind == "ServiceMonitor")
        own = [{"sourceLabels": [_DISCOVERED[label]], "targetLabel": label} for label in copied]
        own.append({"targetLabel": "endpoint", "replacement": str(endpoint.get("port", "http"))})
    classes = prometheus_spec(compiled, cluster).get("scrapeClasses", ())
    default: Data = next((entry for entry in classes if entry.get("default")), {})
    relabelings = [*own, *default.get("relabelings", ()), *endpoint["relabelings"], *_TO_LOOPBACK]
    metric_relabelings = [*default.get("metricRelabelings", ()), *endpoint.get("metricRelabelings", ())]
    interval = format_duration(cluster.context.fleet.interval)  # a simulated device is never slow to answer
    return {
        "job_name": name,
        "honor_labels": endpoint.get("honorLabels", False),
        "scrape_interval": interval,
        "scrape_timeout": interval,
        **snake_case({key: value for key, value in monitor["spec"].items() if key in _LIMITS}),
        "relabel_configs": list(map(snake_case, relabelings)),
        "metric_relabel_configs": list(map(snake_case, metric_relabelings)),
    }


def with_default_labels(config: Data) -> Data:
    """Keeps the operator's target labels, as a stock monitor does, so the holder becomes `exported_namespace`."""
    kept = [rule for rule in config["relabel_configs"] if rule.get("action") != "labeldrop"]
    return config | {"honor_labels": False, "relabel_configs": kept}


def _endpoints(compiled: Compiled, cluster: ClusterPlan) -> Iterator[tuple[Data, int, Data]]:
    for manifest in compiled.deployment.manifests:
        for monitor in manifest.objects if manifest.cluster in (cluster.name, None) else ():
            if key := _ENDPOINTS.get(monitor["kind"]):
                yield from ((monitor, index, endpoint) for index, endpoint in enumerate(monitor["spec"][key]))
            elif monitor["kind"] == "ScrapeConfig":
                yield monitor, 0, monitor["spec"]


def _of_the_stack(cluster: ClusterPlan, source: Source) -> tuple[Data, int, Data]:
    relabelings: list[Data] = [{"sourceLabels": [_NODE_NAME], "targetLabel": "node"}] if source.per_node else []
    relabelings.append({"targetLabel": "job", "replacement": source.job(cluster.context)})
    metadata = {"namespace": cluster.context.cluster.stack.namespace, "name": source.name}
    monitor = {"kind": "ServiceMonitor", "metadata": metadata, "spec": {}}
    return monitor, 0, {"honorLabels": True, "relabelings": relabelings}


def snake_case(data: Mapping[str, Any]) -> Data:
    return {re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): value for key, value in data.items()}
