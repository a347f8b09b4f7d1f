"""The host's metrics, records, alerts and panels."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Pack,
    Record,
    Remedy,
    Runbook,
    Sample,
    SimNode,
    SimPod,
    SimTarget,
    Threshold,
)
from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.metrics import Kind
from fleetgen.model.queries import CADVISOR, HOLDER
from fleetgen.packs.allocation.common import is_rank, runs_rank
from fleetgen.packs.dashboards.common import on_chosen_nodes
from fleetgen.packs.sources.absence import (
    Extra,
    Needed,
    absence_alert,
    absence_cases,
    lacking,
    omission_fault,
    omittable,
    outage_fault,
    together,
)
from fleetgen.packs.sources.commands import NODE_EXPORTER_POD, PODS_ON_NODE, on_host
from fleetgen.packs.sources.common import (
    is_on,
    job_matcher,
    node_exporter_scrape,
    scraped_source,
    threshold_cases,
)
from fleetgen.packs.sources.host.keys import HOST


def _prerequisites(context: ClusterContext) -> str:
    how = "as kube-prometheus-stack installs it, " if context.cluster.stack.kube_prometheus else ""
    return f"node-exporter, {how}on a kernel that has `/proc/pressure`."


NODES = scraped_source(
    "host",
    lambda context: node_exporter_scrape(context, "meminfo", "pressure", prerequisites=_prerequisites(context)),
    per_node=True,
)
_JOB = job_matcher("host")
_SIMULATED_MEMORY_BYTES, _CFS_PERIODS_PER_SECOND = 2**41, 10

STARVED = Fault(
    "data-loader-starved",
    "pod",
    {"cpu_throttled": 0.8, "ceiling": 0.25},
    "The pod's CPU limit holds its data loader back.",
    suits=is_rank,
)
CPU = Fault("host-cpu-starved", "node", {"cpu_pressure": 0.7, "ceiling": 0.25}, "Tasks queue for CPU.", suits=runs_rank)
DISK = Fault("host-disk-slow", "node", {"io_pressure": 0.7, "ceiling": 0.25}, "Tasks wait for disks.", suits=runs_rank)
MEMORY = Fault("host-memory-low", "node", {"memory_available": 0.02}, "The node runs out of memory.")
DOWN = outage_fault(NODES)
NO_PRESSURE = omission_fault(NODES, "node_pressure_cpu_waiting_seconds_total", "node_pressure_io_waiting_seconds_total")
_NO_CADVISOR = AlertTest("cAdvisor stops answering", True, (outage_fault(CADVISOR),))
_PRESSURE = Extra(
    "pressure",
    "pressure stall information",
    "boot Linux 4.20 or later, with `psi=1` on the kernel's command line on RHEL and OpenShift",
)
_NEEDED = (
    *(Needed(f"node_memory_{part}_bytes{{{_JOB}}}") for part in ("MemAvailable", "MemTotal")),
    *(
        Needed(f"node_pressure_{resource}_waiting_seconds_total{{{_JOB}}}", extra=_PRESSURE)
        for resource in ("cpu", "io")
    ),
    # Only a container with a CPU quota has CFS periods, and the kubelet may set none even for a container with a limit.
    Needed('container_cpu_usage_seconds_total{container!=""}'),
    *together(*(f'container_cpu_cfs_{which}_total{{container!=""}}' for which in ("periods", "throttled_periods"))),
)


def _node_metric(name: str, kind: Kind, value: Callable[[SimNode], float]) -> Metric:
    return Metric(name, NODES, (), lambda context: context.nodes, lambda target: [({}, value(target.node))], kind)


def _cfs_periods(name: str, share: Callable[[SimPod], float]) -> Metric:
    """cAdvisor's count of a share of each GPU pod's CPU scheduling periods."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        holders = (unit.holder for card in target.node.cards for unit in card.units)
        for pod in dict.fromkeys(filter(None, holders)):
            labels = {"namespace": pod.namespace, "pod": pod.name, "container": "main"}
            yield labels, _CFS_PERIODS_PER_SECOND * share(pod)

    return Metric(name, CADVISOR, ("namespace", "pod", "container"), lambda context: context.pods, simulate, "counter")


def _system_container(target: SimTarget) -> list[Sample]:
    """A simulated container that every node runs, with or without a job."""
    return [({"namespace": "kube-system", "pod": f"kube-proxy-{target.node.name}", "container": "kube-proxy"}, 0.01)]


def _pressure_record(resource: str, what: str) -> Record:
    return Record(
        f"node:host_{resource}_pressure:ratio",
        f"The share of the time in which some task on the node waited for {what}.",
        f"max by (node) (rate(node_pressure_{resource}_waiting_seconds_total{{{_JOB}}}[$window]))\n"
        "and on (node) node:gpu_pool:info",
        lambda context: context.nodes,
    )


def _pressure_alert(
    name: str, resource: str, what: str, fault: Fault, commands: str, act: str, install: str = ""
) -> Alert:
    look = on_host(f"cat /proc/pressure/{resource}\n{commands}", install)
    return Alert(
        name,
        f"Tasks on a GPU node keep waiting for {what}.",
        "warning",
        15 * MINUTE,
        f"node:host_{resource}_pressure:ratio > $share",
        thresholds={"share": Threshold(0.4, "The share of the time in which some task on the node waits.", 0.05, 0.95)},
        labels=("node",),
        summary=f"Tasks on {{{{ $labels.node }}}} wait for {what}.",
        description="Some task on the node waits for {{ $value | humanizePercentage }} of the time.",
        runbook=Runbook(
            means=f"The node's pods want more {what} than it has.",
            affects="Data loaders on the node fall behind, and their GPUs wait.",
            confirm=f"{look}\n\n{PODS_ON_NODE}",
            act=act,
        ),
        remedy=Remedy("investigate"),
        cases=lambda test: threshold_cases(fault, "tasks wait", 1.04 * test["share"], 0.9 * test["share"]),
        dashboard="investigate",
    )


def _panel(title: str, queries: dict[str, str], shows: str, alert: str, below: bool = False) -> Panel:
    return Panel(
        title,
        "investigate",
        "timeseries",
        "percentunit",
        queries,
        shows=shows,
        good="Well above the line." if below else "Near zero.",
        when_bad=f"Follow the runbook of {alert}.",
        section="Data loading",
        width=6,
        limits=AlertLimit(alert, "share", below=below),
    )


PACK = Pack(
    "host",
    (
        *(STARVED, CPU, DISK, MEMORY, DOWN, NO_PRESSURE),
        *omittable(
            _node_metric(
                "node_pressure_cpu_waiting_seconds_total", "counter", lambda node: node.state.get("cpu_pressure", 0.02)
            ),
            _node_metric(
                "node_pressure_io_waiting_seconds_total", "counter", lambda node: node.state.get("io_pressure", 0.01)
            ),
            _node_metric(
                "node_memory_MemAvailable_bytes",
                "gauge",
                lambda node: _SIMULATED_MEMORY_BYTES * node.state.get("memory_available", 0.6),
            ),
            _node_metric("node_memory_MemTotal_bytes", "gauge", lambda node: _SIMULATED_MEMORY_BYTES),
        ),
        _cfs_periods("container_cpu_cfs_periods_total", lambda pod: 1),
        _cfs_periods("container_cpu_cfs_throttled_periods_total", lambda pod: pod.state.get("cpu_throttled", 0.01)),
        # This shows that cAdvisor reports. The two above cannot, since only containers with a CPU limit have them.
        Metric(
            "container_cpu_usage_seconds_total",
            CADVISOR,
            ("namespace", "pod", "container"),
            lambda context: context.nodes + context.pods,
            _system_container,
            "counter",
        ),
        _pressure_record("cpu", "a CPU"),
        _pressure_record("io", "a disk"),
        Record(
            "node:host_memory_available:ratio",
            "The share of the node's host memory that is available.",
            f"max by (node) (node_memory_MemAvailable_bytes{{{_JOB}}} / node_memory_MemTotal_bytes{{{_JOB}}})\n"
            "and on (node) node:gpu_pool:info",
            lambda context: context.nodes,
        ),
        Record(
            "pod:cpu_throttled:ratio",
            "The share of CPU scheduling periods in which a GPU pod's most throttled container hit its CPU limit. "
            "A pod without a limit has no series.",
            """
            group by ($pod) (pod:gpus_allocated:sum)
            * on (namespace, pod) group_left () max by (namespace, pod) (
              rate(container_cpu_cfs_throttled_periods_total{container!=""}[$window])
              / (rate(container_cpu_cfs_periods_total{container!=""}[$window]) > 0)
            )
            """,
            lambda context: context.pods,
            basis="upper bound",
        ),
        Alert(
            "GPUPodCPUThrottled",
            "A pod that holds GPUs keeps hitting its CPU limit.",
            "info",
            30 * MINUTE,
            "(pod:cpu_throttled:ratio > $share) * on (namespace) group_left (team) $teams",
            thresholds={
                "share": Threshold(
                    0.3, "The share of CPU scheduling periods in which the pod is throttled.", 0.05, 0.95
                )
            },
            labels=("node", *HOLDER),
            summary="{{ $labels.namespace }}/{{ $labels.pod }} keeps hitting its CPU limit.",
            description="The pod is throttled in {{ $value | humanizePercentage }} of its CPU scheduling periods.",
            runbook=Runbook(
                means="The kernel stops the pod's threads for the rest of each period once they have used up the "
                "pod's CPU limit.",
                affects="The pod's data loader falls behind, and a distributed job waits for this rank.",
                confirm="The limits are under `Limits` in the pod's description:\n\n"
                "```sh\nkubectl describe pod -n NAMESPACE POD\n```\n\nThis query gives the cores that each container "
                'uses: `sum by (container) (rate(container_cpu_usage_seconds_total{namespace="NAMESPACE", pod="POD", '
                'container!=""}[5m]))`.',
                act="Raise or remove the CPU limit, or run fewer loader workers and set `OMP_NUM_THREADS`.",
            ),
            cases=lambda test: threshold_cases(
                STARVED, "the pod is throttled", 1.04 * test["share"], test["share"] / 2
            ),
            owner="team",
            dashboard="investigate",
        ),
        _pressure_alert(
            "GPUHostCPUStarved",
            "cpu",
            "CPU time",
            CPU,
            commands="top -b -n 1 | head -n 20",
            act="Move pods without GPUs off the node, and give GPU pods CPU requests that match their loaders.",
        ),
        _pressure_alert(
            "GPUHostDiskSlow",
            "io",
            "disk time",
            DISK,
            commands="iostat -x 5 2\npidstat -d 5 1",
            install="`sysstat`, which has `iostat` and `pidstat`",
            act="The last command names the reader. Pack small files into shards, or move the data to a faster disk.",
        ),
        Alert(
            "GPUHostMemoryLow",
            "A GPU node is nearly out of host memory.",
            "warning",
            15 * MINUTE,
            "node:host_memory_available:ratio < $share",
            thresholds={"share": Threshold(0.05, "The share of the node's memory that is available.", 0.001, 0.5)},
            labels=("node",),
            summary="{{ $labels.node }} is nearly out of memory.",
            description="{{ $value | humanizePercentage }} of the node's memory is available.",
            runbook=Runbook(
                means="Pods and `/dev/shm` have taken the memory that cached the data set.",
                affects="Reads go to disk, and the kernel may kill a rank.",
                confirm=on_host("free -g\ndmesg -T | grep -i 'out of memory'"),
                act="Find the largest pod with the query `topk(5, sum by (namespace, pod) "
                '(container_memory_working_set_bytes{node="NODE", container!=""}))`. Lower its prefetch depth or its '
                "number of loader workers, and give it a memory limit.",
            ),
            remedy=Remedy("investigate"),
            cases=lambda test: threshold_cases(MEMORY, "little memory is left", test["share"] / 2, 1.1 * test["share"]),
            dashboard="investigate",
        ),
        absence_alert(
            "GPUHostTelemetryAbsent",
            "A Ready GPU node lacks a metric of node-exporter or cAdvisor that the host's rules read.",
            "Host telemetry",
            lacking("node:gpu_watched:info", "node", _NEEDED),
            ("node",),
            Runbook(
                means="node-exporter does not run on the node, or Prometheus cannot reach it or the "
                "kubelet's cAdvisor. If `missing` is a `node_pressure_` metric, the kernel has no `/proc/pressure`.",
                affects="Without node-exporter, the diagnosis reports data loading as not observed for the node's "
                "jobs. Without cAdvisor, their CPU throttling goes unseen.",
                confirm='`up{metrics_path="/metrics/cadvisor", node="NODE"}` is 1 if cAdvisor answers. '
                f"For node-exporter:\n\n{NODE_EXPORTER_POD}",
                act="If the node has no node-exporter pod, give that DaemonSet a toleration for the node's taints. "
                "If there is one, open port 9100 of the node to Prometheus. For cAdvisor, open port 10250, "
                "and see that the stack's `kubelet.serviceMonitor.cAdvisor` is on and does not drop the metric.",
            ),
            lambda test: (*absence_cases(DOWN, NO_PRESSURE, waived=not test["pressure"]), _NO_CADVISOR),
            extras=[_PRESSURE],
        ),
        Evidence("GPUPodCPUThrottled", "data loading", "pod", 50, "Raise the pod's CPU limit."),
        Evidence("GPUHostMemoryLow", "data loading", "node", 46, "Free host memory: lower the prefetch depth."),
        Evidence("GPUHostCPUStarved", "data loading", "node", 44, "Give the data loader more of the node's CPUs."),
        Evidence("GPUHostDiskSlow", "data loading", "node", 42, "Shard the data set, or move it to a faster disk."),
        CoverageQuery("data loading", "node:host_cpu_pressure:ratio"),
        _panel(
            "CPU throttling",
            {
                "{{pod}}": "topk(20, pod:cpu_throttled:ratio{$cluster, $node} and on (cluster, namespace, pod) "
                "pod:gpu_workload:info{$cluster, $namespace, $workload})"
            },
            "How often each pod hits its CPU limit.",
            "GPUPodCPUThrottled",
        ),
        _panel(
            "Waiting for CPU",
            {"{{node}}": f"topk(20, {on_chosen_nodes('node:host_cpu_pressure:ratio{$cluster}')})"},
            "The share of the time in which some task on the node waited for a CPU.",
            "GPUHostCPUStarved",
        ),
        _panel(
            "Waiting for disks",
            {"{{node}}": f"topk(20, {on_chosen_nodes('node:host_io_pressure:ratio{$cluster}')})"},
            "The share of the time in which some task on the node waited for a disk.",
            "GPUHostDiskSlow",
        ),
        _panel(
            "Host memory available",
            {"{{node}}": f"bottomk(20, {on_chosen_nodes('node:host_memory_available:ratio{$cluster}')})"},
            "The share of each node's memory that is available.",
            "GPUHostMemoryLow",
            below=True,
        ),
    ),
    enabled=is_on(HOST),
)
