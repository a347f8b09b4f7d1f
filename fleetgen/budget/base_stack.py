"""The series that kube-prometheus-stack stores by itself, part by part. Each part is linear in a cluster's `Counts`.

docs/development/benchmarks.md says which figures were measured and which counted, and gives their errors.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from fleetgen.budget.unread_metrics import Unread, droppable, dropped
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.spec.sections.budgets import BUDGETS, CPUS_PER_CARD, NICS_BESIDE_CARDS

Unit = Literal["clusters", "api_servers", "nodes", "cpus", "nics", "pods", "containers"]
Counts = Mapping[Unit, float]  # how many of each a cluster has, or else the series that one of each causes

PODS_OF_CLUSTER = 30  # those that run once and not on each node: DNS, operators and the stack itself
OTHER_NODE_CPUS, OTHER_NODE_NICS = 16, 2
_HOST_NETWORK_PODS = 4  # on each node: node-exporter, kube-proxy, and the network's and the storage's agents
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
    job: str  # a pattern for the `job` that the chart gives its series by default; empty for records
    each: Counts
    interval: int = 30  # seconds between its samples
    matchers: str = _SCRAPED  # what else tells its series from the rest

    @property
    def selector(self) -> str:
        """PromQL that finds its series on a live server."""
        return f'{{job=~"{self.job}", {self.matchers}}}' if self.job else f"{{{self.matchers}}}"


def _at(path: str) -> str:
    return f'metrics_path="{path}", {_SCRAPED}'


# Fitted to the real programs. A host is bare metal, and each of its pods has a veth.
NODE_EXPORTER = Part("node-exporter", "node-exporter", {"nodes": 478, "cpus": 32, "nics": 60, "pods": 35})
KUBE_STATE_METRICS = Part(
    "kube-state-metrics", "kube-state-metrics", {"clusters": 200, "nodes": 45, "pods": 39, "containers": 11}
)
CONTROL_PLANE = Part(
    "etcd, scheduler, controllers",
    "kube-etcd|kube-scheduler|kube-controller-manager",
    {"api_servers": 5_800},
)
PROMETHEUS = Part("Prometheus", ".+-prometheus", {"clusters": 1_100})
RECORDS = Part(
    "the chart's records",
    "",
    {"clusters": 300, "nodes": 36, "pods": 2, "containers": 4},
    matchers='__name__=~".*:(kube_pod|node|apiserver|scheduler|kubelet)_.*|apiserver_request:.+|count:up[01]"',
)
# Counted in Kubernetes' source and in published pages. cAdvisor lists every NIC for each pod on the host's network.
KUBELET = Part("kubelet", "kubelet", {"nodes": 2_100, "containers": 1}, matchers=_at("/metrics"))
PROBES = Part("probes", "kubelet", {"nodes": 6, "pods": 15}, matchers=_at("/metrics/probes"))
CADVISOR = Part(
    "cAdvisor",
    "kubelet",
    {"nodes": 16, "nics": 8 * _HOST_NETWORK_PODS, "pods": 63, "containers": 30},
    matchers=_at("/metrics/cadvisor"),
    interval=10,
)
CADVISOR_RECORDS = Part(
    "the chart's cAdvisor records",
    "",
    {"pods": 5, "containers": 5},
    matchers='__name__=~"node_namespace_pod_container:.+"',
)
API_SERVER = Part("API server", "apiserver", {"api_servers": 17_000})
KUBE_PROXY = Part("kube-proxy", "kube-proxy", {"nodes": 900})
# A judgement.
OTHERS = Part("Alertmanager, Grafana, DNS", ".+-(alertmanager|grafana|operator)|coredns", {"clusters": 5_000})

PARTS = (
    *(NODE_EXPORTER, KUBE_STATE_METRICS, KUBELET, PROBES, CADVISOR, KUBE_PROXY),
    *(API_SERVER, CONTROL_PLANE, PROMETHEUS, OTHERS, RECORDS, CADVISOR_RECORDS),
)


def _less(each: Counts, groups: Iterable[Unread]) -> Counts:
    left = dict(each)
    for group in groups:
        for unit, series in group.each.items():
            left[unit] -= series * len(group.names)
    return left


def formulas(context: ClusterContext) -> dict[str, Counts]:
    """The series that each part, by name, stores for one of each unit in this cluster, less those that it drops."""
    gone = dropped(context)
    return {part.name: _less(part.each, gone.get(part.name, ())) for part in PARTS}


def series_by_part(context: ClusterContext) -> dict[str, int]:
    """The estimated series of each part, by name. `budgets.assume.base_series` does not change them."""
    counted = counts(context)
    return {name: times(each, counted) for name, each in formulas(context).items()}


def unread_series(context: ClusterContext) -> dict[str, int]:
    """The series of each part that `stack.drop_unread_metrics` saves, or would save."""
    counted, unread = counts(context), droppable(context)
    return {
        part.name: times(part.each, counted) - times(_less(part.each, unread[part.name]), counted)
        for part in PARTS
        if part.name in unread
    }


@dataclass(frozen=True)
class BaseLoad:
    """A cluster's whole base stack."""

    series: int
    of_gpu_pods: int  # those of the series that are replaced whenever a GPU pod is
    interval: float  # seconds between the samples of an average series


def estimated(context: ClusterContext) -> BaseLoad:
    """The sum of the parts. A measured `base_series` takes the place of its series."""
    assume, each, counted = BUDGETS.of(context.fleet).assume, formulas(context), counts(context)
    by_part = {part.name: times(each[part.name], counted) for part in PARTS}
    gpu_pods: Counts = {"pods": context.pods, "containers": context.pods * assume.containers_per_pod}
    series = sum(by_part.values())
    return BaseLoad(
        assume.base_series.get(context.name, series),
        sum(times(formula, gpu_pods) for formula in each.values()),
        series / sum(by_part[part.name] / part.interval for part in PARTS),
    )
