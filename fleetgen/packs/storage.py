"""Shared storage: NFS and Lustre as their clients see them, and a VAST array as it sees itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from fleetgen.durations import MINUTE
from fleetgen.kit import Alert, Case, Fault, Metric, Pack, Reading, Record, Runbook, Site, Target, Threshold, Trial
from fleetgen.kit.clues import Category, Clue, Witness
from fleetgen.kit.panels import Panel
from fleetgen.kit.scrapes import Addresses, Pods, Scrape, Secret
from fleetgen.packs import _sources as src
from fleetgen.problems import Check
from fleetgen.promql.text import bracket, first_of, labelled
from fleetgen.spec import schema as s
from fleetgen.spec.value import Value

NO_SYSTEM = Check("sources/no-storage-system", "A storage source that names no system would collect nothing.")


@dataclass(frozen=True)
class Storage:
    nfs: bool
    exports: int
    lustre: Pods | None
    vast: Scrape | None
    pools: src.Pools

    @property
    def clients(self) -> list[str]:
        return ["nfs"] * self.nfs + ["lustre"] * bool(self.lustre)


def _secret(value: Value) -> Secret:
    return Secret(value["secret"].scalar, value["key"].scalar)


def _vast(value: Value) -> Scrape:
    return Scrape(
        Addresses({value["address"].scalar: {}}),
        path="/api/prometheusmetrics/",
        least_interval=MINUTE,
        https=True,
        ca=_secret(value["ca"]) if value["ca"] else None,
        login=(_secret(value["username"]), _secret(value["password"])),
        needs="VAST 4.7 or later, and a read-only user in the Secrets that the spec names.",
    )


def _resolve(value: Value) -> Storage:
    lustre = value["lustre"]
    if not (value["nfs"].scalar or lustre or value["vast"]):
        value.report(NO_SYSTEM, "`storage` names no system", "Add `nfs: true`, `lustre` or `vast`.")
    return Storage(
        value["nfs"].scalar,
        value["mounts_per_node"].scalar,
        Pods(src.selector_of(lustre["selector"]), lustre["port"].scalar) if lustre else None,
        _vast(value["vast"]) if value["vast"] else None,
        src.pools_of(value),
    )


SECTION = src.section(
    "storage",
    s.record(
        "Shared storage.",
        {
            "nfs": s.boolean("NFS latency and throughput, from node-exporter's `mountstats`.", False),
            "lustre": s.record(
                "Lustre throughput and health, from lustre_exporter on each node.",
                {"selector": src.pod_selector("The labels of its pods."), "port": src.port_name("metrics")},
                required=("selector",),
            ),
            "vast": s.record(
                "A VAST array's own latency.",
                {
                    "address": src.address("Its management address."),
                    "username": s.secret("A read-only user."),
                    "password": s.secret("That user's password."),
                    "ca": s.secret("The certificate that signed the array's, if it is not a public one."),
                },
                required=("address", "username", "password"),
            ),
            "mounts_per_node": s.integer("The exports or file systems that a node mounts.", 2, least=1, most=1000),
            "pools": src.POOLS,
        },
    ),
    _resolve,
)


def _storage(site: Site) -> Storage:
    return src.settings(SECTION, site)


def _described(site: Site) -> str | None:
    storage = SECTION.of(site.cluster)
    on = storage and {"node-exporter (NFS)": storage.nfs, "lustre_exporter": storage.lustre, "VAST": storage.vast}
    return ", ".join(name for name, given in on.items() if given) if on else None


CATEGORY = Category(50, "Shared storage", _described, SECTION.key)

# Our list of arguments replaces the chart's, whose two filters keep each pod's mounts out of the stack's own scrape.
_MOUNTSTATS = {
    "prometheus-node-exporter": {
        "extraArgs": [
            "--collector.filesystem.mount-points-exclude="
            "^/(dev|proc|sys|run/containerd/.+|var/lib/docker/.+|var/lib/kubelet/.+)($|/)",
            "--collector.filesystem.fs-types-exclude=^(autofs|binfmt_misc|bpf|cgroup2?|configfs|debugfs|devpts|"
            "devtmpfs|fusectl|hugetlbfs|iso9660|mqueue|nsfs|overlay|proc|procfs|pstore|rpc_pipefs|securityfs|"
            "selinuxfs|squashfs|sysfs|tracefs|erofs)$",
            "--collector.mountstats",
        ],
        "prometheus": {
            "monitor": {
                "metricRelabelings": [{"action": "drop", "sourceLabels": ["__name__"], "regex": "node_mountstats_.+"}]
            }
        },
    }
}
_OPERATIONS, _CNODES = ("read", "write"), 8
NFS = src.source(
    "nfs",
    lambda site: src.node_exporter(
        site,
        "mountstats",
        only={"operation": ("READ", "WRITE")},
        stack_values=_MOUNTSTATS,
        needs="node-exporter with `--collector.mountstats`, which the values set on a stack that fleetgen installs.",
    ),
    per_node=True,
)
LUSTRE = src.source(
    "lustre",
    lambda site: Scrape(
        _storage(site).lustre or Pods({}, ""), needs="lustre_exporter with `--collector.client=core`, on each node."
    ),
    per_node=True,
    pools=lambda site: _storage(site).pools,
)
VAST = src.source("vast", lambda site: _storage(site).vast or Scrape(Addresses({})))

SLOW = Fault(
    "storage-slow",
    "cluster",
    {"storage_seconds": 0.4, "ceiling": 0.25},
    "Reads and writes take a hundred times longer.",
)
UNHEALTHY = Fault("lustre-unhealthy", "node", {"lustre_health": 0}, "The node's Lustre client fails its health check.")
NFS_DOWN, LUSTRE_DOWN, VAST_DOWN = src.outage(NFS), src.outage(LUSTRE), src.outage(VAST, "cluster")
_REQUESTS, _BYTES, _HEALTHY_SECONDS = 200, 2**20, 0.004


def _nodes(site: Site) -> int:
    return src.node_count(_storage(site).pools, site)


def _seconds(target: Target) -> float:
    return float(target.scene.control.state.get("storage_seconds", _HEALTHY_SECONDS))


def _bytes(target: Target) -> float:
    return _REQUESTS * _BYTES * float(target.scene.control.state.get("ceiling", 1))


def _per_mount(name: str, value: Callable[[Target], float], *operations: str) -> Metric:
    source, label = (LUSTRE, "target") if name.startswith("lustre") else (NFS, "export")

    def simulate(target: Target) -> Iterator[Reading]:
        storage = _storage(target.site)
        for mount in range(storage.exports if src.covers(storage.pools, target.node) else 0):
            for operation in operations or [""]:
                own = {"component": "client"} if source is LUSTRE else {"operation": operation}
                yield {label: f"data{mount}", **own}, value(target)

    def count(site: Site) -> int:
        return _nodes(site) * _storage(site).exports * (len(operations) or 1)

    return Metric(name, source, (label, "component", "operation"), count, simulate, "counter")


def _of_array(name: str, value: Callable[[Target], float]) -> Metric:
    def simulate(target: Target) -> Iterator[Reading]:
        return (({"hostname": f"cnode-{i}", "proto_name": "ProtoCommon"}, value(target)) for i in range(_CNODES))

    return Metric(name, VAST, ("hostname", "proto_name"), lambda site: _CNODES, simulate, "counter")


def _rate(metric: str, system: str, by: str = "node", matcher: str = "") -> str:
    return f"sum by ({by}) (rate({metric}{{{src.job(system)}{matcher}}}[$window]))"


def _on_our_nodes(site: Site, branches: list[str]) -> str | None:
    return f"{bracket(first_of(branches))}\nand on (node) {src.in_pools(_storage(site).pools)}" if branches else None


def _nfs_latency(site: Site) -> str | None:
    """By export, so that a busy, fast one cannot hide a slow one. One that is all but unused says nothing."""
    branches = []
    for operation in _OPERATIONS * _storage(site).nfs:
        seconds, requests = (
            _rate(
                f"node_mountstats_nfs_operations_{name}_total",
                "nfs",
                "node, export",
                f', operation="{operation.upper()}"',
            )
            for name in ("request_time_seconds", "requests")
        )
        branches.append(labelled(f"max by (node) (\n  {seconds}\n  / ({requests} > 0.1)\n)", "operation", operation))
    return _on_our_nodes(site, branches)


def _throughput(site: Site) -> str | None:
    counters = {
        "nfs": ("node_mountstats_nfs_total_{}_bytes_total", ""),
        "lustre": ("lustre_{}_bytes_total", ', component="client"'),
    }
    branches = [
        labelled(
            labelled(_rate(name.format(operation), system, matcher=matcher), "operation", operation), "system", system
        )
        for system, (name, matcher) in counters.items()
        if system in _storage(site).clients
        for operation in _OPERATIONS
    ]
    return _on_our_nodes(site, branches)


def _array_latency(site: Site) -> str | None:
    branches = []
    for operation in _OPERATIONS * bool(_storage(site).vast):
        total, count = (
            _rate(
                f"vast_cnode_metrics_ProtoMetrics_{operation}_latency_{part}", "vast", "", ', proto_name="ProtoCommon"'
            )
            for part in ("sum", "count")
        )
        branches.append(labelled(f"{total}\n/ ({count} > 0) / 1e6", "operation", operation))
    return first_of(branches) or None


def _silent(site: Site) -> str | None:
    """A node mounts an export only while a pod uses it, so a client is silent when its exporter is."""
    storage = _storage(site)
    watched = f"node:gpu_watched:info and on (node) {src.in_pools(storage.pools)}"
    signs = {
        "nfs": f'node_scrape_collector_success{{{src.job("nfs")}, collector="mountstats"}} == 1',
        "lustre": f"lustre_health_check{{{src.job('lustre')}}}",
    }
    branches = [labelled(f"{watched} unless on (node) {signs[name]}", "system", name) for name in storage.clients]
    return first_of(branches) or None


def _where(system: str, cases: Callable[[Trial], Iterable[Case]]) -> Callable[[Trial], Iterable[Case]]:
    def those(trial: Trial) -> Iterable[Case]:
        storage = _storage(trial.site)
        mounted = system in storage.clients and src.covers(storage.pools, trial.pool)
        return cases(trial) if mounted or (system == "vast" and storage.vast) else ()

    return those


def _slow_cases(trial: Trial) -> tuple[Case, ...]:
    limits = trial["read_seconds"], trial["write_seconds"]
    slow, fast = SLOW.at(2 * max(limits)), SLOW.at(min(limits) / 2)
    return Case("it is slow", True, (slow,)), Case("it is within its limits", False, (fast,))


def _absent_cases(trial: Trial) -> Iterator[Case]:
    for system, fault in (("nfs", NFS_DOWN), ("lustre", LUSTRE_DOWN)):
        if _where(system, lambda trial: [Case("", False)])(trial):
            yield Case(f"{system} stops answering", True, (fault,), labels={"system": system})
            yield Case(f"{system} answers", False)


def _slow(name: str, record: str, subject: str, carries: tuple[str, ...], runbook: Runbook, system: str) -> Alert:
    """One alert for a subject, whose value is that of the slower operation."""
    return Alert(
        name,
        f"Reads or writes are slow {'on a node' if carries else 'in the storage array'}.",
        "warning",
        15 * MINUTE,
        f'max by ({", ".join(carries)}) (\n  {record}{{operation="read"}} > $read_seconds\n  or\n'
        f'  {record}{{operation="write"}} > $write_seconds\n)',
        thresholds={
            "read_seconds": Threshold(0.05, "The mean time of a read.", 0.005, 60),
            "write_seconds": Threshold(0.2, "The mean time of a write.", 0.005, 60),
        },
        carries=carries,
        summary=f"Storage is slow {subject}.",
        description="A request takes {{ $value | humanizeDuration }} on average.",
        runbook=runbook,
        cases=_where(system, _slow_cases),
        board="investigate",
    )


_TRAFFIC = src.chosen("node:storage_bytes:rate{$cluster}")
_AFFECTS = "Slow reads starve data loaders. Slow writes stop a whole job at each checkpoint."

PACK = Pack(
    "storage",
    (
        *(SLOW, UNHEALTHY, NFS_DOWN, LUSTRE_DOWN, VAST_DOWN),
        Metric(
            "node_scrape_collector_success",
            NFS,
            ("collector",),
            lambda site: site.nodes,
            lambda target: [({"collector": "mountstats"}, 1)],
        ),
        _per_mount("node_mountstats_nfs_operations_requests_total", lambda target: _REQUESTS, "READ", "WRITE"),
        _per_mount(
            "node_mountstats_nfs_operations_request_time_seconds_total",
            lambda target: _REQUESTS * _seconds(target),
            "READ",
            "WRITE",
        ),
        *(_per_mount(f"node_mountstats_nfs_total_{operation}_bytes_total", _bytes) for operation in _OPERATIONS),
        *(_per_mount(f"lustre_{operation}_bytes_total", _bytes) for operation in _OPERATIONS),
        Metric(
            "lustre_health_check", LUSTRE, (), _nodes, lambda target: [({}, target.node.state.get("lustre_health", 1))]
        ),
        Metric("vast_cluster_online", VAST, (), lambda site: 1, lambda target: [({}, 1)]),
        *(
            _of_array(f"vast_cnode_metrics_ProtoMetrics_{operation}_latency_{part}", value)
            for operation in _OPERATIONS
            for part, value in (("sum", lambda t: 1e6 * _REQUESTS * _seconds(t)), ("count", lambda t: _REQUESTS))
        ),
        Record(
            "node:storage_request_seconds:mean",
            "The mean time of an NFS read or write, queueing included, on the node's slowest export.",
            _nfs_latency,
            lambda site: 2 * _nodes(site),
            basis="upper bound",
        ),
        Record(
            "node:storage_bytes:rate",
            "Bytes each second, by `system` and `operation`.",
            _throughput,
            lambda site: 2 * _nodes(site) * len(_storage(site).clients),
            basis="upper bound",
        ),
        Record(
            "node:storage_healthy:bool",
            "The Lustre client's health check.",
            lambda site: _on_our_nodes(
                site, [f"min by (node) (lustre_health_check{{{src.job('lustre')}}})"] * bool(_storage(site).lustre)
            ),
            _nodes,
        ),
        Record(
            "array:storage_request_seconds:mean",
            "The array's own time for a read or write.",
            _array_latency,
            lambda site: 2,
        ),
        Record(
            "node:storage_silent:info", "1 for each `system` that a node does not report on.", _silent, lambda site: 0
        ),
        Record(
            "array:storage_silent:info",
            "1 while the array does not report.",
            lambda site: (
                f"vector(1) unless on () vast_cluster_online{{{src.job('vast')}}}" if _storage(site).vast else None
            ),
            lambda site: 0,
        ),
        _slow(
            "GPUStorageSlow",
            "node:storage_request_seconds:mean",
            "on {{ $labels.node }}",
            ("node",),
            Runbook(
                means="NFS requests wait in the client, on the network or in the server.",
                affects=_AFFECTS,
                confirm="On the host, compare `avg RTT` (the server and network) with `avg exe` (the client too):\n\n"
                "```sh\nnfsiostat 5 2\n```",
                act="If many nodes alert, the server is overloaded: stagger checkpoints. If one does, check its "
                "storage link, and mount with `nconnect`.",
            ),
            "nfs",
        ),
        _slow(
            "GPUStorageArraySlow",
            "array:storage_request_seconds:mean",
            "in the array",
            (),
            Runbook(
                means="The array itself takes long to answer, whatever the network adds.",
                affects=_AFFECTS,
                confirm="`topk(10, node:storage_bytes:rate)` lists the busiest clients, and\n\n```sh\n"
                "kubectl get pods -A --field-selector spec.nodeName=BUSY_NODE\n```\n\nshows what runs there.",
                act="Look for alarms in the array's console. Stagger checkpoints, or limit the heaviest client.",
            ),
            "vast",
        ),
        Alert(
            "GPUStorageClientUnhealthy",
            "A node's Lustre client fails its health check.",
            "warning",
            5 * MINUTE,
            "node:storage_healthy:bool == 0",
            carries=("node",),
            summary="Lustre is unhealthy on {{ $labels.node }}.",
            description="Reads and writes on the node may hang or fail.",
            runbook=Runbook(
                means="The client has hit an internal error, or one of its devices has failed.",
                affects="Every job on the node that uses the file system.",
                confirm="On the host:\n\n```sh\nlctl get_param health_check\nlfs check servers\n```",
                act="Run `kubectl cordon NODE`. Once its jobs have gone, mount the file system again or reboot.",
            ),
            cases=_where("lustre", lambda trial: src.either_side(UNHEALTHY, "the check fails", 0, 1)),
            board="investigate",
        ),
        src.absence(
            "GPUStorageTelemetryAbsent",
            "A storage client's telemetry",
            "node:storage_silent:info > 0",
            ("node", "system"),
            Runbook(
                means="The node's exporter for this system is down, or node-exporter lacks `--collector.mountstats`.",
                affects="Storage reads as not observed for the node's jobs.",
                confirm=f'`up{{job="fleetgen-SYSTEM", node="NODE"}}` says whether it is a '
                f"target.\n\n{src.NODE_EXPORTER}",
                act="Start the exporter on the node, or leave its pool out of `sources.storage.pools`.",
            ),
            _absent_cases,
        ),
        src.absence(
            "GPUStorageArrayTelemetryAbsent",
            "The storage array's telemetry",
            "array:storage_silent:info > 0",
            (),
            Runbook(
                means="The array does not answer, refuses the login, or has a certificate that is not trusted.",
                affects="Nothing says whether the array is slow.",
                confirm="The target `fleetgen-vast` at <http://localhost:9090/targets> shows the error.\n\n```sh\n"
                "kubectl port-forward -n STACK_NAMESPACE service/prometheus-operated 9090\n```",
                act="Correct the Secrets, or name the array's certificate in `sources.storage.vast.ca`.",
            ),
            _where("vast", lambda trial: src.silent_or_not(VAST_DOWN)),
        ),
        Clue("GPUStorageClientUnhealthy", "storage", "node", 70, "Move the job off the node, and remount Lustre."),
        Clue("GPUStorageSlow", "storage", "node", 62, "Check the file server's load; cache the data on the node."),
        Clue("GPUStorageArraySlow", "storage", "cluster", 35, "Check the array's load and its alarms."),
        Witness("storage", lambda site: 'node:storage_bytes:rate{system="nfs"}' if _storage(site).nfs else None),
        Witness(
            "storage",
            lambda site: (
                "node:gpu_pool:info and on () array:storage_request_seconds:mean" if _storage(site).vast else None
            ),
        ),
        Panel(
            "Storage latency",
            "investigate",
            "timeseries",
            "s",
            {
                "{{node}} {{operation}}": f"topk(20, {src.chosen('node:storage_request_seconds:mean{$cluster}')})",
                "array {{operation}}": "array:storage_request_seconds:mean{$cluster}",
            },
            shows="The mean time of a read and of a write, on each node and in the array.",
            good="A few milliseconds.",
            when_bad="Slow nodes with a fast array point to the network or the client.",
            section="Storage",
        ),
        Panel(
            "Storage traffic",
            "investigate",
            "timeseries",
            "Bps",
            {"{{system}} {{operation}}": f"sum by (system, operation) ({_TRAFFIC})"},
            shows="What the chosen nodes read and write.",
            good="Steady reads, and short bursts of writes.",
            when_bad="Long plateaus of writes while the GPUs rest are slow checkpoints.",
            section="Storage",
        ),
    ),
    order=55,
    enabled=src.is_on(SECTION),
    problems=lambda site: src.pool_problems(_storage(site).pools, site),
)
