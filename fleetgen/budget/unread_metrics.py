"""The larger metrics of kube-prometheus-stack that neither its own rules and dashboards nor fleetgen's read.

The table has whole names and no patterns, so a metric that a later exporter adds is never dropped unseen.
`python -m benchmarks.base_stack` holds it against the chart.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext, Metric
from fleetgen.spec.sections.unread_metrics import DROP_UNREAD

if TYPE_CHECKING:
    from fleetgen.budget.base_stack import Counts


@dataclass(frozen=True)
class Unread:
    """Metrics whose names start alike, and that have as many series as each other."""

    prefix: str
    endings: str  # with spaces between them
    each: Counts  # the series of one of the metrics

    @property
    def names(self) -> list[str]:
        return [self.prefix + ending for ending in self.endings.split()]

    @property
    def regex(self) -> str:
        endings = self.endings.split()
        return f"{self.prefix}({'|'.join(endings)})" if len(endings) > 1 else self.names[0]


_CPU: Counts = {"cpus": 1}
_INTERFACE: Counts = {"nodes": 1, "nics": 1, "pods": 1}  # the loopback, the NICs, and a veth for each pod
_CGROUP: Counts = {"pods": 2, "containers": 1}  # a pod has its own, and its sandbox's
_FEATURE_GATES = Unread("kubernetes_", "feature_enabled", {"nodes": 207})
_OF_CLIENT = "rate_limiter_duration_seconds_bucket request_size_bytes_bucket response_size_bytes_bucket"

# By the name of the base stack's part. Of a histogram only the buckets go, so its mean can still be read.
UNREAD: Mapping[str, tuple[Unread, ...]] = {
    "node-exporter": (
        Unread(
            "node_softnet_",
            "backlog_len cpu_collision_total dropped_total flow_limit_count_total processed_total received_rps_total "
            "times_squeezed_total",
            _CPU,
        ),
        Unread("node_schedstat_", "running_seconds_total timeslices_total waiting_seconds_total", _CPU),
        Unread("node_cooling_device_", "cur_state max_state", _CPU),
        Unread(
            "node_cpu_",
            "frequency_max_hertz frequency_min_hertz scaling_frequency_hertz scaling_frequency_max_hertz "
            "scaling_frequency_min_hertz",
            _CPU,
        ),
        Unread("node_cpu_", "guest_seconds_total scaling_governor", {"cpus": 2}),
        Unread("node_hwmon_temp_", "crit_alarm_celsius crit_celsius max_celsius", {"cpus": 0.5}),
        Unread(
            "node_network_",
            "address_assign_type carrier carrier_down_changes_total carrier_up_changes_total device_id dormant flags "
            "iface_id iface_link iface_link_mode info mtu_bytes name_assign_type net_dev_group protocol_type "
            "receive_compressed_total receive_fifo_total receive_frame_total receive_multicast_total speed_bytes "
            "transmit_carrier_total transmit_colls_total transmit_compressed_total transmit_fifo_total "
            "transmit_queue_length",
            _INTERFACE,
        ),
        Unread("node_scrape_", "collector_duration_seconds", {"nodes": 47}),
    ),
    "kube-state-metrics": (
        Unread("kube_pod_status_", "qos_class scheduled", {"pods": 3}),
        Unread("kube_pod_", "tolerations", {"pods": 5}),
        Unread(
            "kube_pod_",
            "ips restart_policy scheduler service_account status_container_ready_time status_initialized_time "
            "status_ready_time status_scheduled_time",
            {"pods": 1},
        ),
        Unread(
            "kube_pod_container_",
            "state_started status_ready status_running status_terminated status_waiting",
            {"containers": 1},
        ),
    ),
    "kubelet": (
        _FEATURE_GATES,
        Unread("rest_client_", _OF_CLIENT, {"nodes": 62}),
        Unread("kubelet_", "http_requests_duration_seconds_bucket image_pull_duration_seconds_bucket", {"nodes": 80}),
        Unread("kubelet_pod_start_", "sli_duration_seconds_bucket total_duration_seconds_bucket", {"nodes": 26}),
    ),
    "probes": (Unread("prober_", "probe_duration_seconds_bucket", {"pods": 12}),),
    "cAdvisor": (
        Unread(
            "container_",
            "cpu_load_d_average_10s last_seen processes sockets start_time_seconds threads",
            _CGROUP,
        ),
        Unread(
            "container_memory_",
            "failcnt kernel_usage max_usage_bytes total_active_file_bytes total_inactive_file_bytes usage_bytes",
            _CGROUP,
        ),
        Unread(
            "container_pressure_",
            "cpu_stalled_seconds_total cpu_waiting_seconds_total io_stalled_seconds_total io_waiting_seconds_total "
            "memory_stalled_seconds_total memory_waiting_seconds_total",
            _CGROUP,
        ),
        Unread("container_memory_", "failures_total", {"pods": 4, "containers": 2}),
        Unread("container_", "blkio_device_usage_total ulimits_soft", {"pods": 1, "containers": 1}),
    ),
    "kube-proxy": (
        _FEATURE_GATES,
        Unread("rest_client_", _OF_CLIENT, {"nodes": 25}),
        Unread(
            "kubeproxy_",
            "conntrack_reconciler_sync_duration_seconds_bucket sync_full_proxy_rules_duration_seconds_bucket "
            "sync_partial_proxy_rules_duration_seconds_bucket",
            {"nodes": 32},
        ),
    ),
    "API server": (
        Unread("apiserver_", "request_body_size_bytes_bucket", {"api_servers": 2_050}),
        Unread("apiserver_", "request_duration_seconds_bucket", {"api_servers": 1_750}),
        Unread("etcd_", "request_duration_seconds_bucket", {"api_servers": 1_750}),
        Unread(
            "apiserver_",
            "response_sizes_bucket watch_cache_read_wait_seconds_bucket watch_events_sizes_bucket "
            "watch_list_duration_seconds_bucket",
            {"api_servers": 760},
        ),
    ),
}


def droppable(context: ClusterContext) -> dict[str, list[Unread]]:
    """The table, less the metrics that the cluster's packs and spec declare, or that its own Helm values name."""
    read = {metric.name for metric in context.declared(Metric)}
    read.update(_words(context.cluster.stack.raw.whole.data))

    def unread(group: Unread) -> Unread:
        return replace(group, endings=" ".join(e for e in group.endings.split() if group.prefix + e not in read))

    return {part: [group for group in map(unread, groups) if group.endings] for part, groups in UNREAD.items()}


def dropped(context: ClusterContext) -> dict[str, list[Unread]]:
    """The metrics that the output drops in this cluster, by part."""
    return droppable(context) if context.cluster.stack.managed and DROP_UNREAD.of(context.cluster) else {}


def dropped_names(context: ClusterContext) -> dict[str, list[str]]:
    """For each metric that the output drops in this cluster, the parts that lose it."""
    parts: dict[str, list[str]] = {}
    for part, groups in dropped(context).items():
        for name in (name for group in groups for name in group.names):
            parts.setdefault(name, []).append(part)
    return parts


def _words(values: object) -> Iterator[str]:
    """The words of the rules and dashboards among Helm values. A relabeling names a metric without reading it."""
    if isinstance(values, dict):
        yield from _words([value for key, value in values.items() if not str(key).endswith("elabelings")])
    elif isinstance(values, list):
        yield from (word for value in values for word in _words(value))
    elif isinstance(values, str):
        yield from re.findall(r"\w+", re.sub(r"\\[nrt]", " ", values))  # a dashboard's JSON has escapes
