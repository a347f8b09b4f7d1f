"""The series that kube-prometheus-stack stores by itself, part by part. Each part is linear in a cluster's `Counts`.

The figures are provisional: they are not yet fitted to a measurement.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fleetgen.model import ClusterContext
from fleetgen.spec.sections.budgets import BUDGETS, CPUS_PER_CARD, NICS_BESIDE_CARDS

Unit = Literal["clusters", "api_servers", "nodes", "cpus", "nics", "pods", "containers"]
Counts = Mapping[Unit, float]  # how many of each a cluster has, or else the series that one of each causes

PODS_OF_CLUSTER = 30  # those that run once and not on each node: DNS, operators and the stack itself
OTHER_NODE_CPUS, OTHER_NODE_NICS = 16, 2
_SCRAPED = '__name__!~".+:.+"'  # some records keep the `job` of what they read


def counts(context: ClusterContext) -> Counts:
    """What a cluster has with full pools, by its spec and `budgets.assume`."""
    assume = BUDGETS.of(context.fleet).assume
    gpu_nodes, nodes = context.nodes, context.nodes + assume.other_nodes
    cpus = gpu_nodes * assume.cpus_per_node if assume.cpus_per_node else CPUS_PER_CARD * context.cards
    nics = gpu_nodes * assume.nics_per_node if assume.nics_per_node else NICS_BESIDE_CARDS * gpu_nodes + context.cards
    pods = context.pods + assume.pods_per_node * nodes + PODS_OF_CLUSTER
    return {
        "clusters": 1,
        "api_servers": assume.api_servers,
        "nodes": nodes,
        "cpus": cpus + OTHER_NODE_CPUS * assume.other_nodes,
        "nics": nics + OTHER_NODE_NICS * assume.other_nodes,
        "pods": pods,
        "containers": pods * assume.containers_per_pod,
    }


def times(each: Counts, counted: Counts) -> int:
    """The series of a cluster that has `counted`."""
    return round(sum(series * counted.get(unit, 0) for unit, series in each.items()))


@dataclass(frozen=True)
class Part:
    """One part of the base stack."""

    name: str
    selector: str  # PromQL that finds its series on a live server, with the chart's default job names
    each: Counts
    interval: int = 30  # seconds between its samples


def _jobs(*jobs: str) -> str:
    return f'{{job=~"{"|".join(jobs)}", {_SCRAPED}}}'


NODE_EXPORTER = Part("node-exporter", _jobs("node-exporter"), {"nodes": 500, "cpus": 25, "nics": 37, "pods": 37})
KUBE_STATE_METRICS = Part(
    "kube-state-metrics", _jobs("kube-state-metrics"), {"clusters": 1000, "nodes": 35, "pods": 35, "containers": 12}
)
KUBELET = Part(
    "kubelet", f'{{job="kubelet", metrics_path!="/metrics/cadvisor", {_SCRAPED}}}', {"nodes": 1200, "containers": 10}
)
CADVISOR = Part(
    "cAdvisor",
    f'{{job="kubelet", metrics_path="/metrics/cadvisor", {_SCRAPED}}}',
    {"pods": 45, "containers": 25},
    interval=10,
)
API_SERVER = Part("API server", _jobs("apiserver"), {"api_servers": 25_000})
PARTS = (NODE_EXPORTER, KUBE_STATE_METRICS, KUBELET, CADVISOR, API_SERVER)


def formulas(context: ClusterContext) -> dict[str, Counts]:
    """The series that each part, by name, stores for one of each unit in this cluster."""
    return {part.name: part.each for part in PARTS}


def series_by_part(context: ClusterContext) -> dict[str, int]:
    """The estimated series of each part, by name. `budgets.assume.base_series` does not change them."""
    counted = counts(context)
    return {name: times(each, counted) for name, each in formulas(context).items()}
