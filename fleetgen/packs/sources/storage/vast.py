"""A VAST array's latency, from the array's own metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen.model import ClusterContext, Fault, Metric, Pack, Record, Runbook, Sample, SimTarget
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.sources.absence import (
    Needed,
    absence_alert,
    absence_cases,
    lacking,
    omission_fault,
    omittable,
    outage_fault,
)
from fleetgen.packs.sources.common import job_matcher, scraped_source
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
from fleetgen.promql.text import bracket, first_of, one_of


def _scrape(context: ClusterContext) -> ScrapeJob:
    scrape = storage_settings(context).vast
    assert scrape
    return scrape


VAST = scraped_source("vast", _scrape)
DOWN = outage_fault(VAST, "cluster")
_JOB, _CNODES = job_matcher("vast"), 8
_LATENCY = "vast_cnode_metrics_ProtoMetrics_{}_latency_{}"  # in microseconds
_ALL_PROTOCOLS = ("ProtoCommon", "ProtoAll")  # the `proto_name` of the total, from VAST 5.2.0-sp22 and before it
INCOMPLETE = omission_fault(VAST, _LATENCY.format("read", "sum"), on="cluster")
OLDER = Fault("vast-older-release", "cluster", {"vast_total": "ProtoAll"}, "The array is older than VAST 5.2.0-sp22.")
_NEEDED = [
    Needed(f"{_LATENCY.format(operation, part)}{{{_JOB}, {one_of('proto_name', _ALL_PROTOCOLS)}}}")
    for operation in OPERATIONS
    for part in ("sum", "count")
]


def _of_array(name: str, value: Callable[[SimTarget], float]) -> Metric:
    def simulate(target: SimTarget) -> Iterator[Sample]:
        total = target.node.state.get("vast_total", _ALL_PROTOCOLS[0])
        return (({"hostname": f"cnode-{i}", "proto_name": total}, value(target)) for i in range(_CNODES))

    return Metric(name, VAST, ("hostname", "proto_name"), lambda context: _CNODES, simulate, "counter")


def _latency(operation: str) -> str:
    def mean(protocol: str) -> str:
        total, count = (
            f'sum(rate({_LATENCY.format(operation, part)}{{{_JOB}, proto_name="{protocol}"}}[$window]))'
            for part in ("sum", "count")
        )
        return f"{total}\n/ ({count} > 0)"

    return f"{bracket(first_of([mean(protocol) for protocol in _ALL_PROTOCOLS]))} / 1e6"


PACK = Pack(
    "storage-vast",
    (
        *(SLOW, DOWN, INCOMPLETE, OLDER),
        # No built-in rule reads this. It is here for the rules that a spec declares.
        Metric("vast_cluster_online", VAST, (), lambda context: 1, lambda target: [({}, 1)]),
        *omittable(
            *(
                _of_array(_LATENCY.format(operation, part), value)
                for operation in OPERATIONS
                for part, value in (
                    ("sum", lambda target: 1e6 * simulated_seconds(target)),
                    ("count", lambda target: REQUESTS),
                )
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
            "The VAST storage array does not report its latency.",
            "The storage array's telemetry",
            lacking("vector(1)", "", _NEEDED),
            (),
            Runbook(
                means="The array does not answer, refuses the login, or has a certificate that is not trusted. "
                "If its target is up, this release of VAST has other names or labels for its latency.",
                affects="Nothing says whether the array is slow.",
                confirm="While this command runs, the target `fleetgen-vast` at <http://localhost:9090/targets> shows "
                "the error.\n\n```sh\n"
                "kubectl port-forward -n STACK_NAMESPACE service/prometheus-operated 9090\n```",
                act="Correct the Secrets, or name the array's certificate in `sources.storage.vast.ca`.",
            ),
            lambda test: absence_cases(DOWN, INCOMPLETE),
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
