"""Lustre, as its clients see it. They report no latency."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Metric, Pack, Record, Remedy, Runbook, TestContext
from fleetgen.model.evidence import Evidence
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources.absence import (
    Needed,
    absence_alert,
    absence_cases,
    any_of,
    omission_fault,
    omittable,
    outage_fault,
)
from fleetgen.packs.sources.commands import PODS_ON_NODE, on_host
from fleetgen.packs.sources.common import job_matcher, only_in_pools, scraped_source, threshold_cases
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
NO_TRAFFIC = omission_fault(LUSTRE, *(f"lustre_{operation}_bytes_total" for operation in OPERATIONS), on="cluster")
_JOB = job_matcher("lustre")


def _needed(context: ClusterContext) -> Iterator[Needed]:
    """A client has byte counters only once it has mounted and used a file system, so one node may well lack them.

    A pool's nodes share their software. If jobs run in a pool and none of its nodes has the counters, the exporter
    cannot read them.
    """
    yield Needed(f"lustre_health_check{{{_JOB}}}")
    if storage_settings(context).expect_lustre_traffic:
        counters = any_of(*(f'lustre_{name}_bytes_total{{{_JOB}, component="client"}}' for name in OPERATIONS))
        in_reporting_pool = "node:gpu_pool:info and on (pool) (node:gpu_pool:info and on (node) node:lustre_bytes:rate)"
        yield Needed(counters, where="pod:gpus_allocated:sum", unless=in_reporting_pool)


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    yield from absence_cases(DOWN)
    expected = storage_settings(test.context).expect_lustre_traffic
    yield AlertTest("the exporter finds no throughput", expected, (NO_TRAFFIC,), settle=5 * MINUTE)


PACK = Pack(
    "storage-lustre",
    (
        *(UNHEALTHY, DOWN, NO_TRAFFIC),
        *omittable(
            *(
                mount_counter(
                    f"lustre_{operation}_bytes_total", LUSTRE, "target", simulated_bytes, {"component": "client"}
                )
                for operation in OPERATIONS
            )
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
        silent_record("lustre", "Lustre", _needed),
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
                confirm=on_host(
                    "lctl get_param health_check\nlfs check servers",
                    "Lustre's client utilities, which have `lctl` and `lfs`",
                ),
                act="Run `kubectl cordon NODE`. Once the node's jobs have ended, mount the file system "
                "again or reboot.",
            ),
            remedy=Remedy("reboot", drain="when-free", checks=("diag",)),
            cases=only_in_pools(storage_pools, lambda test: threshold_cases(UNHEALTHY, "the check fails", 0, 1)),
            dashboard="investigate",
        ),
        absence_alert(
            "GPUStorageLustreTelemetryAbsent",
            "A Ready GPU node that should have a Lustre client reports no health check, or runs jobs in a pool "
            "that reports no Lustre throughput.",
            "Lustre telemetry",
            "node:lustre_silent:info > 0",
            ("node",),
            Runbook(
                means="If `missing` is the health check, lustre_exporter is down on the node, or the node has no "
                "Lustre client. Otherwise no job of the pool uses Lustre, or the exporter looks in the wrong place: it "
                "reads `/proc/fs/lustre/llite`, and from Lustre 2.12 the figures are in debugfs.",
                affects="An unhealthy client on the node, or its throughput, goes unseen.",
                confirm=on_host("ls /proc/fs/lustre/llite/*/stats /sys/kernel/debug/lustre/llite/*/stats")
                + f"\n\n{PODS_ON_NODE}",
                act="Start the exporter on the node, or leave its pool out of `sources.storage.pools`. If the figures "
                "are in debugfs, run a build of the exporter that reads them there, or set "
                "`sources.storage.lustre.expect_traffic: false` to watch only the clients' health.",
            ),
            only_in_pools(storage_pools, _absent_cases),
        ),
        Evidence("GPUStorageClientUnhealthy", "storage", "node", 70, "Move the job off the node, and remount Lustre."),
        traffic_panel("Lustre traffic", "node:lustre_bytes:rate"),
    ),
    group="lustre",
    enabled=has_system(lambda settings: settings.lustre),
    problems=storage_pool_problems,
)
