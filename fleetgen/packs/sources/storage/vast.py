"""A VAST array's latency, from the array's own metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen.model import ClusterContext, Metric, Pack, Record, Runbook, Sample, SimTarget
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources.common import absence_alert, job_matcher, outage_cases, outage_fault, scraped_source
from fleetgen.packs.sources.storage.common import (
    AFFECTS,
    OPERATIONS,
    REQUESTS,
    SLOW,
    by_operation,
    latency_alert,
    latency_panel,
    simulated_seconds,
    slow_cases,
)
from fleetgen.packs.sources.storage.keys import has_system, storage_pool_problems, storage_settings


def _scrape(context: ClusterContext) -> ScrapeJob:
    scrape = storage_settings(context).vast
    assert scrape
    return scrape


VAST = scraped_source("vast", _scrape)
DOWN = outage_fault(VAST, "cluster")
_JOB, _CNODES = job_matcher("vast"), 8
_LATENCY = "vast_cnode_metrics_ProtoMetrics_{}_latency_{}"  # in microseconds


def _of_array(name: str, value: Callable[[SimTarget], float]) -> Metric:
    def simulate(target: SimTarget) -> Iterator[Sample]:
        return (({"hostname": f"cnode-{i}", "proto_name": "ProtoCommon"}, value(target)) for i in range(_CNODES))

    return Metric(name, VAST, ("hostname", "proto_name"), lambda context: _CNODES, simulate, "counter")


def _latency(operation: str) -> str:
    total, count = (
        f'sum(rate({_LATENCY.format(operation, part)}{{{_JOB}, proto_name="ProtoCommon"}}[$window]))'
        for part in ("sum", "count")
    )
    return f"{total}\n/ ({count} > 0) / 1e6"


PACK = Pack(
    "storage-vast",
    (
        *(SLOW, DOWN),
        Metric("vast_cluster_online", VAST, (), lambda context: 1, lambda target: [({}, 1)]),
        *(
            _of_array(_LATENCY.format(operation, part), value)
            for operation in OPERATIONS
            for part, value in (
                ("sum", lambda target: 1e6 * simulated_seconds(target)),
                ("count", lambda target: REQUESTS),
            )
        ),
        Record(
            "array:storage_request_seconds:mean",
            "The mean time of a read or write inside the VAST array, by `operation`.",
            by_operation(_latency),
            lambda context: 2,
        ),
        latency_alert(
            "GPUStorageArraySlow",
            "Reads or writes are slow inside the VAST storage array.",
            "array:storage_request_seconds:mean",
            labels=(),
            summary="Storage is slow in the array.",
            cases=slow_cases,
            runbook=Runbook(
                means="The array itself takes long to answer, whatever the network adds.",
                affects=AFFECTS,
                confirm="With `nfs` on, `topk(10, node:nfs_bytes:rate)` lists the busiest clients, and\n\n```sh\n"
                "kubectl get pods -A --field-selector spec.nodeName=BUSY_NODE\n```\n\nshows what runs there.",
                act="Look for alarms in the array's console. Stagger checkpoints, or limit the heaviest client.",
            ),
        ),
        absence_alert(
            "GPUStorageArrayTelemetryAbsent",
            "The VAST storage array gives no telemetry.",
            "The storage array's telemetry",
            f"vector(1) unless on () vast_cluster_online{{{_JOB}}}",
            (),
            Runbook(
                means="The array does not answer, refuses the login, or has a certificate that is not trusted.",
                affects="Nothing says whether the array is slow.",
                confirm="The target `fleetgen-vast` at <http://localhost:9090/targets> shows the error.\n\n```sh\n"
                "kubectl port-forward -n STACK_NAMESPACE service/prometheus-operated 9090\n```",
                act="Correct the Secrets, or name the array's certificate in `sources.storage.vast.ca`.",
            ),
            lambda test: outage_cases(DOWN),
        ),
        Evidence("GPUStorageArraySlow", "storage", "cluster", 35, "Check the array's load and its alarms."),
        CoverageQuery("storage", "node:gpu_pool:info and on () array:storage_request_seconds:mean"),
        latency_panel(
            "Array latency",
            "{{operation}}",
            "array:storage_request_seconds:mean{$cluster}",
            "The mean time of a read and of a write inside the array, for all its clients.",
        ),
    ),
    group="vast",
    enabled=has_system(lambda settings: settings.vast),
    problems=storage_pool_problems,
)
