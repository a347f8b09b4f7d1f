"""A VAST array, as it sees itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen.model import ClusterContext, Metric, Pack, Record, Runbook, Sample, SimTarget
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources import common as src
from fleetgen.packs.sources.storage import common as storage


def _scrape(context: ClusterContext) -> ScrapeJob:
    scrape = storage.of(context).vast
    assert scrape
    return scrape


VAST = src.source("vast", _scrape)
DOWN = src.outage(VAST, "cluster")
_JOB, _CNODES = src.job("vast"), 8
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
    "vast",
    (
        *(storage.SLOW, DOWN),
        Metric("vast_cluster_online", VAST, (), lambda context: 1, lambda target: [({}, 1)]),
        *(
            _of_array(_LATENCY.format(operation, part), value)
            for operation in storage.OPERATIONS
            for part, value in (
                ("sum", lambda t: 1e6 * storage.simulated_seconds(t)),
                ("count", lambda t: storage.REQUESTS),
            )
        ),
        Record(
            "array:storage_request_seconds:mean",
            "The array's own time for a read or write.",
            storage.by_operation(_latency),
            lambda context: 2,
        ),
        storage.slow(
            "GPUStorageArraySlow",
            "array:storage_request_seconds:mean",
            "in the array",
            (),
            Runbook(
                means="The array itself takes long to answer, whatever the network adds.",
                affects=storage.AFFECTS,
                confirm="With `nfs` on, `topk(10, node:nfs_bytes:rate)` lists the busiest clients, and\n\n```sh\n"
                "kubectl get pods -A --field-selector spec.nodeName=BUSY_NODE\n```\n\nshows what runs there.",
                act="Look for alarms in the array's console. Stagger checkpoints, or limit the heaviest client.",
            ),
        ),
        src.absence(
            "GPUStorageArrayTelemetryAbsent",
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
            lambda test: src.silent_or_not(DOWN),
        ),
        Evidence("GPUStorageArraySlow", "storage", "cluster", 35, "Check the array's load and its alarms."),
        CoverageQuery("storage", "node:gpu_pool:info and on () array:storage_request_seconds:mean"),
        storage.latency_panel(
            "Array latency",
            "{{operation}}",
            "array:storage_request_seconds:mean{$cluster}",
            "The mean time of a read and of a write inside the array, for all its clients.",
        ),
    ),
    enabled=storage.has("vast"),
    problems=lambda context: src.pool_problems(storage.pools(context), context),
)
