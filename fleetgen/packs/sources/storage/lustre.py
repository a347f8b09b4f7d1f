"""Lustre, as its clients see it. They report no latency."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, ClusterContext, Fault, Metric, Pack, Record, Runbook
from fleetgen.model.evidence import Evidence
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources.common import (
    PODS_ON_NODE,
    absence_alert,
    job_matcher,
    only_in_pools,
    outage_cases,
    outage_fault,
    scraped_source,
    threshold_cases,
)
from fleetgen.packs.sources.storage.common import (
    OPERATIONS,
    client_record,
    mount_counter,
    silent_record,
    simulated_bytes,
    traffic_panel,
)
from fleetgen.packs.sources.storage.keys import (
    client_count,
    has_system,
    storage_pool_problems,
    storage_pools,
    storage_settings,
)


def _scrape(context: ClusterContext) -> ScrapeJob:
    pods = storage_settings(context).lustre
    assert pods
    return ScrapeJob(pods, prerequisites="lustre_exporter with `--collector.client=core`, on each node.")


LUSTRE = scraped_source("lustre", _scrape, per_node=True, pools=storage_pools)
UNHEALTHY = Fault("lustre-unhealthy", "node", {"lustre_health": 0}, "The node's Lustre client fails its health check.")
DOWN = outage_fault(LUSTRE)
_JOB = job_matcher("lustre")

PACK = Pack(
    "storage-lustre",
    (
        *(UNHEALTHY, DOWN),
        *(
            mount_counter(f"lustre_{operation}_bytes_total", LUSTRE, "target", simulated_bytes, {"component": "client"})
            for operation in OPERATIONS
        ),
        Metric(
            "lustre_health_check",
            LUSTRE,
            (),
            client_count,
            lambda target: [({}, target.node.state.get("lustre_health", 1))],
        ),
        client_record(
            "node:lustre_bytes:rate",
            "The bytes that the node reads from and writes to Lustre each second, by `operation`.",
            lambda operation: (
                f'sum by (node) (rate(lustre_{operation}_bytes_total{{{_JOB}, component="client"}}[$window]))'
            ),
        ),
        Record(
            "node:lustre_healthy:bool",
            "1 if the node's Lustre client passes its health check, and 0 if it fails.",
            f"min by (node) (lustre_health_check{{{_JOB}}}) and on (node) node:gpu_pool:info",
            client_count,
        ),
        silent_record("lustre", "Lustre", "node:lustre_healthy:bool"),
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
                means="The Lustre client has hit an internal error, or one of its devices has failed.",
                affects="Every job on the node that uses the file system.",
                confirm="On the host:\n\n```sh\nlctl get_param health_check\nlfs check servers\n```",
                act="Run `kubectl cordon NODE`. Once the node's jobs have ended, mount the file system "
                "again or reboot.",
            ),
            cases=only_in_pools(storage_pools, lambda test: threshold_cases(UNHEALTHY, "the check fails", 0, 1)),
            dashboard="investigate",
        ),
        absence_alert(
            "GPUStorageLustreTelemetryAbsent",
            "A Ready GPU node that should have a Lustre client reports no Lustre health check.",
            "Lustre telemetry",
            "node:lustre_silent:info > 0",
            ("node",),
            Runbook(
                means="lustre_exporter is down on the node, or the node has no Lustre client.",
                affects="An unhealthy client on the node goes unseen.",
                confirm=PODS_ON_NODE,
                act="Start the exporter on the node, or leave its pool out of `sources.storage.pools`.",
            ),
            only_in_pools(storage_pools, lambda test: outage_cases(DOWN)),
        ),
        Evidence("GPUStorageClientUnhealthy", "storage", "node", 70, "Move the job off the node, and remount Lustre."),
        traffic_panel("Lustre traffic", "node:lustre_bytes:rate"),
    ),
    group="lustre",
    enabled=has_system(lambda settings: settings.lustre),
    problems=storage_pool_problems,
)
