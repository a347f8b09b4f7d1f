"""NFS, as its clients see it."""

from __future__ import annotations

from fleetgen.model import Metric, Pack, Runbook
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.packs.sources import common as src
from fleetgen.packs.sources.storage import common as storage

SECTION, CATEGORY = storage.SECTION, storage.CATEGORY  # discovery looks only in public modules

NFS = src.source(
    "nfs",
    lambda context: src.node_exporter(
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
DOWN = src.outage(NFS)
_JOB, _PREFIX = src.job("nfs"), "node_mountstats_nfs"
_BOTH = [{"operation": operation.upper()} for operation in storage.OPERATIONS]


def _latency(operation: str) -> str:
    """By export, so that a busy, fast one cannot hide a slow one. One that is all but unused says nothing."""
    ours = f'{_JOB}, operation="{operation.upper()}"'
    seconds, requests = (
        f"sum by (node, export) (rate({_PREFIX}_operations_{name}_total{{{ours}}}[$window]))"
        for name in ("request_time_seconds", "requests")
    )
    return f"max by (node) (\n  {seconds}\n  / ({requests} > 0.1)\n)"


PACK = Pack(
    "nfs",
    (
        *(storage.SLOW, DOWN),
        Metric(
            "node_scrape_collector_success",
            NFS,
            ("collector",),
            lambda context: context.nodes,
            lambda target: [({"collector": "mountstats"}, 1)],
        ),
        storage.per_mount(
            f"{_PREFIX}_operations_requests_total", NFS, "export", lambda target: storage.REQUESTS, *_BOTH
        ),
        storage.per_mount(
            f"{_PREFIX}_operations_request_time_seconds_total", NFS, "export", storage.simulated_seconds, *_BOTH
        ),
        *(
            storage.per_mount(f"{_PREFIX}_total_{operation}_bytes_total", NFS, "export", storage.simulated_bytes)
            for operation in storage.OPERATIONS
        ),
        storage.of_clients(
            "node:nfs_request_seconds:mean",
            "The mean time of a read or write, queueing included, on the node's slowest export.",
            _latency,
        ),
        storage.of_clients(
            "node:nfs_bytes:rate",
            "Bytes each second to and from the servers, by `operation`.",
            lambda operation: f"sum by (node) (rate({_PREFIX}_total_{operation}_bytes_total{{{_JOB}}}[$window]))",
        ),
        # A node mounts an export only while a pod uses it, so having no mount is not silence.
        storage.silent("nfs", f'node_scrape_collector_success{{{_JOB}, collector="mountstats"}} == 1'),
        storage.slow(
            "GPUStorageSlow",
            "node:nfs_request_seconds:mean",
            "on {{ $labels.node }}",
            ("node",),
            Runbook(
                means="NFS requests wait in the client, on the network or in the server.",
                affects=storage.AFFECTS,
                confirm="On the host, compare `avg RTT` (the server and network) with `avg exe` (the client too):\n\n"
                f"```sh\nnfsiostat 5 2\n```\n\n{src.PODS_ON_NODE}",
                act="If many nodes alert, the server is overloaded: stagger checkpoints. If one does, check its "
                "storage link, and mount with `nconnect`.",
            ),
        ),
        src.absence(
            "GPUStorageNFSTelemetryAbsent",
            "NFS telemetry",
            "node:nfs_silent:info > 0",
            ("node",),
            Runbook(
                means="node-exporter is down on the node, or lacks `--collector.mountstats`.",
                affects="Storage reads as not observed for the node's jobs.",
                confirm=src.NODE_EXPORTER,
                act="Bring it back, with that flag among its `extraArgs`.",
            ),
            src.only_in(storage.pools, lambda test: src.silent_or_not(DOWN)),
        ),
        Evidence("GPUStorageSlow", "storage", "node", 62, "Check the file server's load; cache the data on the node."),
        CoverageQuery("storage", "node:nfs_bytes:rate"),
        storage.latency_panel(
            "NFS latency",
            "{{node}} {{operation}}",
            f"topk(20, {src.chosen('node:nfs_request_seconds:mean{$cluster}')})",
            "The mean time of a read and of a write, on each node's slowest export.",
        ),
        storage.traffic_panel("NFS traffic", "node:nfs_bytes:rate"),
    ),
    enabled=storage.has("nfs"),
    problems=lambda context: src.pool_problems(storage.pools(context), context),
)
