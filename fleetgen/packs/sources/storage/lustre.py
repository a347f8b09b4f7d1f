"""Lustre, as its clients see it. They report no latency."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, ClusterContext, Fault, Metric, Pack, Record, Runbook
from fleetgen.model.evidence import Evidence
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources import common as src
from fleetgen.packs.sources.storage import common as storage


def _scrape(context: ClusterContext) -> ScrapeJob:
    pods = storage.of(context).lustre
    assert pods
    return ScrapeJob(pods, prerequisites="lustre_exporter with `--collector.client=core`, on each node.")


LUSTRE = src.source("lustre", _scrape, per_node=True, pools=storage.pools)
UNHEALTHY = Fault("lustre-unhealthy", "node", {"lustre_health": 0}, "The node's Lustre client fails its health check.")
DOWN = src.outage(LUSTRE)
_JOB = src.job("lustre")

PACK = Pack(
    "lustre",
    (
        *(UNHEALTHY, DOWN),
        *(
            storage.per_mount(
                f"lustre_{operation}_bytes_total", LUSTRE, "target", storage.simulated_bytes, {"component": "client"}
            )
            for operation in storage.OPERATIONS
        ),
        Metric(
            "lustre_health_check",
            LUSTRE,
            (),
            storage.nodes,
            lambda target: [({}, target.node.state.get("lustre_health", 1))],
        ),
        storage.of_clients(
            "node:lustre_bytes:rate",
            "Bytes each second, by `operation`.",
            lambda way: f'sum by (node) (rate(lustre_{way}_bytes_total{{{_JOB}, component="client"}}[$window]))',
        ),
        Record(
            "node:lustre_healthy:bool",
            "The client's health check.",
            f"min by (node) (lustre_health_check{{{_JOB}}}) and on (node) node:gpu_pool:info",
            storage.nodes,
        ),
        storage.silent("lustre", "node:lustre_healthy:bool"),
        Alert(
            "GPUStorageClientUnhealthy",
            "A node's Lustre client fails its health check.",
            "warning",
            5 * MINUTE,
            "node:lustre_healthy:bool == 0",
            labels=("node",),
            summary="Lustre is unhealthy on {{ $labels.node }}.",
            description="Reads and writes on the node may hang or fail.",
            runbook=Runbook(
                means="The client has hit an internal error, or one of its devices has failed.",
                affects="Every job on the node that uses the file system.",
                confirm="On the host:\n\n```sh\nlctl get_param health_check\nlfs check servers\n```",
                act="Run `kubectl cordon NODE`. Once its jobs have gone, mount the file system again or reboot.",
            ),
            cases=src.only_in(storage.pools, lambda test: src.either_side(UNHEALTHY, "the check fails", 0, 1)),
            dashboard="investigate",
        ),
        src.absence(
            "GPUStorageLustreTelemetryAbsent",
            "Lustre telemetry",
            "node:lustre_silent:info > 0",
            ("node",),
            Runbook(
                means="lustre_exporter is down on the node, or the node has no Lustre client.",
                affects="An unhealthy client on the node goes unseen.",
                confirm=src.PODS_ON_NODE,
                act="Start the exporter on the node, or leave its pool out of `sources.storage.pools`.",
            ),
            src.only_in(storage.pools, lambda test: src.silent_or_not(DOWN)),
        ),
        Evidence("GPUStorageClientUnhealthy", "storage", "node", 70, "Move the job off the node, and remount Lustre."),
        storage.traffic_panel("Lustre traffic", "node:lustre_bytes:rate"),
    ),
    enabled=storage.has("lustre"),
    problems=lambda context: src.pool_problems(storage.pools(context), context),
)
