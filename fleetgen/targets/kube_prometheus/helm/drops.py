"""The values that drop a managed stack's unread metrics, through the chart's own monitors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

from fleetgen.budget.unread_metrics import dropped
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext
from fleetgen.model.scrapes import Relabel
from fleetgen.spec.raw import RawValues
from fleetgen.targets.artifacts import Data
from fleetgen.targets.kube_prometheus.monitors import relabelings


@dataclass(frozen=True)
class ChartMonitor:
    """One endpoint of a monitor that the chart makes."""

    key: str  # of its metric relabelings, in the chart's values
    defaults: tuple[Relabel, ...] = ()  # what the chart has there, at STACK_CHART_VERSION
    outranked_by: str = ""  # a key that the chart takes instead, unless it is empty

    @property
    def default_steps(self) -> list[Data]:
        return relabelings(self.defaults)

    def values(self, own: RawValues, steps: list[Data]) -> Data:
        """Values that add the steps. Helm replaces a list, so they restate the chart's unless the user has one."""
        key = self.outranked_by if self.outranked_by and own.entries(self.outranked_by) else self.key
        listed: Any = steps if any(own.find(key)) else [*self.default_steps, *steps]
        return dict(reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), listed))


def _drop(regex: str, *labels: str) -> Relabel:
    return Relabel("drop", ("__name__", *labels), regex=regex)


_LATENCY_BUCKETS = "0.15 0.2 0.3 0.35 0.4 0.45 0.6 0.7 0.8 0.9 1.25 1.5 1.75 2 3 3.5 4 4.5 6 7 8 9 15 20 40 45 50"
_OF_API_SERVER = _drop(
    "(etcd_request|apiserver_request_slo|apiserver_request_sli|apiserver_request)_duration_seconds_bucket;("
    + _LATENCY_BUCKETS.replace(".", r"\.").replace(" ", "|")
    + r")(\.0)?",
    "le",
)
_OF_KUBELET = _drop(r"(csi_operations|storage_operation_duration)_seconds_bucket;(0.25|2.5|15|25|120|600)(\.0)?", "le")
_OF_CADVISOR = (
    _drop("container_cpu_(cfs_throttled_seconds_total|load_average_10s|system_seconds_total|user_seconds_total)"),
    _drop(
        "container_fs_(io_current|io_time_seconds_total|io_time_weighted_seconds_total|reads_merged_total|"
        "sector_reads_total|sector_writes_total|writes_merged_total)"
    ),
    _drop("container_memory_(mapped_file|swap)"),
    _drop("container_(file_descriptors|tasks_state|threads_max)"),
    _drop("container_memory_failures_total;hierarchy", "scope"),
    _drop("container_network_.*;(cali|cilium|cni|lxc|nodelocaldns|tunl).*", "interface"),
    _drop("container_spec.*"),
    Relabel("drop", ("id", "pod"), regex=".+;"),
)
_STATE = "kube-state-metrics.prometheus.monitor"

# By the name of the base stack's part.
MONITORS = {
    "node-exporter": ChartMonitor("prometheus-node-exporter.prometheus.monitor.metricRelabelings"),
    "kube-state-metrics": ChartMonitor(f"{_STATE}.metricRelabelings", outranked_by=f"{_STATE}.http.metricRelabelings"),
    "kubelet": ChartMonitor("kubelet.serviceMonitor.metricRelabelings", (_OF_KUBELET,)),
    "probes": ChartMonitor("kubelet.serviceMonitor.probesMetricRelabelings"),
    "cAdvisor": ChartMonitor("kubelet.serviceMonitor.cAdvisorMetricRelabelings", _OF_CADVISOR),
    "kube-proxy": ChartMonitor("kubeProxy.serviceMonitor.metricRelabelings"),
    "API server": ChartMonitor("kubeApiServer.serviceMonitor.metricRelabelings", (_OF_API_SERVER,)),
}


def drop_values(context: ClusterContext) -> Iterator[Data]:
    for part, groups in dropped(context).items():
        if groups:
            yield MONITORS[part].values(context.cluster.stack.raw, relabelings(_drop(group.regex) for group in groups))
