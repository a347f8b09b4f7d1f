"""Points a cluster's scrapes at the simulator's exporters. A simulation contacts nothing that a spec names."""

from __future__ import annotations

from typing import Any

from fleetgen.durations import format_duration
from fleetgen.model import Source
from fleetgen.model.queries import CADVISOR, KUBE_STATE, PROMETHEUS
from fleetgen.model.scrapes import Relabel
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.scrapes import POD_NODE
from fleetgen.sim.core import ScrapeResponse
from fleetgen.targets.plain.scrapes import NODE_NAME, stack_scrape
from fleetgen.targets.prometheus import configuration
from fleetgen.targets.prometheus.configuration import DISCOVERED, relabel_configs

Data = dict[str, Any]

CONTROL_PORT_LABEL = "__meta_fleetgen_control_port"
_SERVED_AT = "__meta_fleetgen_address"
_SERVED_UNDER = "__meta_fleetgen_path"
_TO_LOOPBACK = (Relabel.copy(_SERVED_AT, "__address__"), Relabel.copy(_SERVED_UNDER, "__metrics_path__"))
# The labels that a default ServiceMonitor of the Prometheus operator gives each target.
_STOCK_LABELS = (*(Relabel.copy(meta, label) for label, meta in DISCOVERED.items()), Relabel.set("endpoint", "http"))


def discovered(response: ScrapeResponse, address: str, path: str) -> dict[str, str]:
    """The labels that Kubernetes' service discovery would give a simulated target, and where its metrics are served."""
    name = response.source.name
    metadata = {"namespace": "sim-system", "service": name, "pod": f"{name}-{response.node.name}", "container": name}
    return {
        **{DISCOVERED[key]: value for key, value in metadata.items()},
        POD_NODE: response.node.name,
        NODE_NAME: response.node.name,
        "__address__": address,
        "instance": response.target.name,  # they all share one address
        **response.target.discovered,
        _SERVED_AT: address,
        _SERVED_UNDER: path,
    }


def scrape_config(cluster: ClusterPlan, source: Source) -> Data:
    """The plan's scrape of the source or, if it has none, a scrape such as the stack's own."""
    config = configuration.scrape_config(cluster.scrape_of(source)) if source.scrape else _of_the_stack(cluster, source)
    interval = format_duration(cluster.context.fleet.interval)  # a simulated device is never slow to answer
    relabelings = [*config["relabel_configs"], *relabel_configs(_TO_LOOPBACK)]
    return config | {"scrape_interval": interval, "scrape_timeout": interval, "relabel_configs": relabelings}


def with_stock_labels(config: Data) -> Data:
    """The scrape as a default ServiceMonitor does it, which renames `namespace` to `exported_namespace` and so on."""
    return config | {"relabel_configs": [*relabel_configs(_STOCK_LABELS), *config["relabel_configs"]]}


def without_metric(config: Data, metric: str) -> Data:
    """The scrape with a last relabeling that drops one metric."""
    drop = relabel_configs([Relabel("drop", ("__name__",), regex=metric)])
    return config | {"metric_relabel_configs": [*config["metric_relabel_configs"], *drop]}


def external_labels(cluster: ClusterPlan) -> dict[str, str]:
    """The labels that the output puts on all that a stack scrapes and sends. Someone else's stack gets none."""
    return {"cluster": cluster.name} if cluster.context.cluster.stack.mode != "existing" else {}


def _of_the_stack(cluster: ClusterPlan, source: Source) -> Data:
    if cluster.context.cluster.stack.mode == "plain" and source in (KUBE_STATE, PROMETHEUS, CADVISOR):
        return stack_scrape(cluster, source)
    labels = {**external_labels(cluster), "job": source.job(cluster.context)}
    steps = [*_STOCK_LABELS, *(Relabel.set(label, value) for label, value in labels.items())]
    if source.per_node:
        steps.append(Relabel.copy(POD_NODE, "node"))
    return {
        "job_name": source.name,
        "honor_labels": True,
        "relabel_configs": relabel_configs(steps),
        "metric_relabel_configs": [],
    }
