"""NFS, as its clients see it."""

from __future__ import annotations

from fleetgen.model import Metric, Pack, Runbook
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.packs.dashboards.common import on_chosen_nodes
from fleetgen.packs.sources.absence import (
    Needed,
    absence_alert,
    absence_cases,
    omission_fault,
    omittable,
    outage_fault,
    together,
)
from fleetgen.packs.sources.commands import NODE_EXPORTER_POD, PODS_ON_NODE, on_host
from fleetgen.packs.sources.common import job_matcher, node_exporter_scrape, only_in_pools, scraped_source
from fleetgen.packs.sources.storage.common import (
    AFFECTS,
    OPERATIONS,
    REQUESTS,
    SLOW,
    client_record,
    latency_alert,
    latency_panel,
    mount_counter,
    silent_record,
    simulated_bytes,
    simulated_seconds,
    slow_cases,
    traffic_panel,
)
from fleetgen.packs.sources.storage.keys import has_system, storage_pool_problems, storage_pools

NFS = scraped_source(
    "nfs",
    lambda context: node_exporter_scrape(
        context,
        "mountstats",
        keep_labels={"operation": ("READ", "WRITE")},
        node_exporter_collectors=("mountstats",),
        prerequisites=(
            "node-exporter with `--collector.mountstats`, which the values set on a stack that fleetgen installs."
        ),
    ),
    per_node=True,
)
DOWN = outage_fault(NFS)
_JOB, _PREFIX = job_matcher("nfs"), "node_mountstats_nfs"
INCOMPLETE = omission_fault(NFS, f"{_PREFIX}_operations_request_time_seconds_total")
_OPERATION_LABELS = [{"operation": operation.upper()} for operation in OPERATIONS]
_NEEDED = (
    # A node mounts an export only while a pod uses it, so only the collector can say that having no mount is true.
    Needed(f'node_scrape_collector_success{{{_JOB}, collector="mountstats"}} == 1', name="mountstats"),
    *together(
        *(f"{_PREFIX}_total_{operation}_bytes_total{{{_JOB}}}" for operation in OPERATIONS),
        *(
            f'{_PREFIX}_operations_{name}_total{{{_JOB}, operation="{operation.upper()}"}}'
            for name in ("requests", "request_time_seconds")
            for operation in OPERATIONS
        ),
    ),
)


def _latency(operation: str) -> str:
    """The latency of each node's slowest export, so that a busy, fast export cannot hide a slow one.

    An export that is all but unused is left out, since its mean says nothing.
    """
    ours = f'{_JOB}, operation="{operation.upper()}"'
    seconds, requests = (
        f"sum by (node, export) (rate({_PREFIX}_operations_{name}_total{{{ours}}}[$window]))"
        for name in ("request_time_seconds", "requests")
    )
    return f"max by (node) (\n  {seconds}\n  / ({requests} > 0.1)\n)"


PACK = Pack(
    "storage-nfs",
    (
        *(SLOW, DOWN, INCOMPLETE),
        Metric(
            "node_scrape_collector_success",
            NFS,
            ("collector",),
            lambda context: context.nodes,
            lambda target: [({"collector": "mountstats"}, 1)],
        ),
        *omittable(
            mount_counter(
                f"{_PREFIX}_operations_requests_total", NFS, "export", lambda target: REQUESTS, *_OPERATION_LABELS
            ),
            mount_counter(
                f"{_PREFIX}_operations_request_time_seconds_total", NFS, "export", simulated_seconds, *_OPERATION_LABELS
            ),
            *(
                mount_counter(f"{_PREFIX}_total_{operation}_bytes_total", NFS, "export", simulated_bytes)
                for operation in OPERATIONS
            ),
        ),
        client_record(
            "node:nfs_request_seconds:mean",
            "The mean time of an NFS read or write on the node's slowest export, queueing included, by `operation`.",
            _latency,
        ),
        client_record(
            "node:nfs_bytes:rate",
            "The bytes that the node reads from and writes to NFS servers each second, by `operation`.",
            lambda operation: f"sum by (node) (rate({_PREFIX}_total_{operation}_bytes_total{{{_JOB}}}[$window]))",
        ),
        silent_record("nfs", "NFS", lambda context: _NEEDED),
        latency_alert(
            "GPUStorageSlow",
            "NFS reads or writes are slow on a GPU node.",
            "node:nfs_request_seconds:mean",
            labels=("node",),
            summary="Storage is slow on {{ $labels.node }}.",
            cases=only_in_pools(storage_pools, slow_cases),
            runbook=Runbook(
                means="NFS requests wait in the client, on the network or in the server.",
                affects=AFFECTS,
                confirm=on_host("nfsiostat 5 2", "`nfs-common` or `nfs-utils`, which has `nfsiostat`")
                + "\n\nCompare `avg RTT` (the server and network) with `avg exe` (the client too). "
                + PODS_ON_NODE,
                act="If many nodes alert, the server is overloaded: stagger checkpoints. "
                "If one does, check its storage link, and mount with `nconnect`.",
            ),
        ),
        absence_alert(
            "GPUStorageNFSTelemetryAbsent",
            "A Ready GPU node lacks node-exporter's `mountstats` collector, or some of its mounts' counters.",
            "NFS telemetry",
            "node:nfs_silent:info > 0",
            ("node",),
            Runbook(
                means="node-exporter is down on the node, or lacks `--collector.mountstats`. If `missing` is a "
                "counter, the node has NFS mounts, and its node-exporter gives only some of their counters.",
                affects="The diagnosis reports storage as not observed for the node's jobs.",
                confirm=NODE_EXPORTER_POD,
                act="Bring node-exporter back, with `--collector.mountstats` among its `extraArgs`.",
            ),
            only_in_pools(storage_pools, lambda test: absence_cases(DOWN, INCOMPLETE)),
        ),
        Evidence("GPUStorageSlow", "storage", "node", 62, "Check the file server's load; cache the data on the node."),
        CoverageQuery("storage", "node:nfs_bytes:rate"),
        latency_panel(
            "NFS latency",
            "{{node}} {{operation}}",
            f"topk(20, {on_chosen_nodes('node:nfs_request_seconds:mean{$cluster}')})",
            "The mean time of a read and of a write, on each node's slowest export.",
        ),
        traffic_panel("NFS traffic", "node:nfs_bytes:rate"),
    ),
    group="nfs",
    enabled=has_system(lambda settings: settings.nfs),
    problems=storage_pool_problems,
)
