"""Thanos: whether blocks reach the bucket, are compacted there, and can be read.

A bucket that refuses them stops none of the components that are running. Each only counts its failures.
"""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Metric, Pack, Runbook, SimTarget, Source, TestContext
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.storage import STORE_JOB
from fleetgen.packs.self_monitoring.common import OUR_STORES, is_hub_cluster, store_metric
from fleetgen.promql.text import labelled, quote
from fleetgen.spec.sections.retention import RETENTION

_COMPACTOR, _STORE = names.object_name("thanos-compact"), names.object_name("thanos-store")
_OF_COMPACTOR, _OF_STORE = (f"{OUR_STORES}, instance={quote(name)}" for name in (_COMPACTOR, _STORE))
_HALTED, _RETRIES = (f"thanos_compact_{name}{{{_OF_COMPACTOR}}}" for name in ("halted", "retries_total"))
_COMPACTOR_UP = f"up{{{_OF_COMPACTOR}}}"
_SYNC_FAILURES = f"thanos_blocks_meta_sync_failures_total{{{_OF_STORE}}}"
_STORE_READY = f'thanos_status{{{_OF_STORE}, check="ready"}}'
# A shipper first asks whether the bucket has a block. A refusal of that counts as a failed sync, not a failed upload.
_SHIPPER_FAILURES = "thanos_shipper_dir_sync_failures_total"
_MEND_THE_BUCKET = "Correct the Secret that `retention.bucket` names, or the bucket's policy, and delete the pod."
_LOOKBACK = 5 * MINUTE  # for which a series that has ended may still be found

_SIDECAR = Source(
    "thanos-sidecar",
    lambda context: f"{context.cluster.stack.service_prefix}-thanos-discovery",
    in_stack=True,
    core=True,
    simulate=lambda context, sim: [SimTarget(context, sim, sim.control, "sidecar")],
)


def _has_thanos(context: ClusterContext) -> bool:
    return RETENTION.of(context.fleet).backend == "thanos"


def _log(name: str) -> str:
    return f"```sh\nkubectl get pods,pvc -A | grep {name}\nkubectl logs -n STACK_NAMESPACE {name}-0 --tail=100\n```"


def _halted_cases(test: TestContext) -> Iterator[AlertTest]:
    labels = {"instance": _COMPACTOR}
    yield AlertTest("the compactor halts", True, given={_HALTED: (0, 1)}, labels=labels)
    yield AlertTest("the compactor has no target", True, given={_HALTED: (0, None)}, labels=labels, settle=_LOOKBACK)
    yield AlertTest("nothing is wrong", False, given={_HALTED: (0, 0)})


def _compactor_cases(test: TestContext) -> Iterator[AlertTest]:
    healthy, labels = {_RETRIES: (0, 0), _COMPACTOR_UP: (1, 1)}, {"instance": _COMPACTOR}
    retrying, gone = {**healthy, _RETRIES: (0, 1 / 300)}, {_RETRIES: (0, None), _COMPACTOR_UP: (1, None)}
    yield AlertTest("the bucket refuses each run", True, given=retrying, labels=labels)
    yield AlertTest("the compactor has no target", True, given=gone, labels=labels, settle=_LOOKBACK)
    yield AlertTest("nothing is wrong", False, given=healthy)


def _store_cases(test: TestContext) -> Iterator[AlertTest]:
    healthy, labels = {_SYNC_FAILURES: (0, 0), _STORE_READY: (1, 1)}, {"instance": _STORE}
    failing, gone = {**healthy, _SYNC_FAILURES: (0, 1 / 900)}, {_SYNC_FAILURES: (0, None), _STORE_READY: (1, None)}
    yield AlertTest("the bucket refuses each sync", True, given=failing, labels=labels)
    yield AlertTest("the store has no target", True, given=gone, labels=labels, settle=_LOOKBACK)
    yield AlertTest("nothing is wrong", False, given=healthy)


def _upload_cases(test: TestContext) -> Iterator[AlertTest]:
    series, labels = f'{_SHIPPER_FAILURES}{{instance="sidecar"}}', {"instance": "sidecar"}
    yield AlertTest("the bucket refuses each sync", True, given={series: (0, 1 / 30)}, labels=labels)
    yield AlertTest("the sidecar has no target", True, given={series: (0, None)}, labels=labels, settle=_LOOKBACK)
    yield AlertTest("nothing is wrong", False, given={series: (0, 0)})


_COMPACTOR_HALTED = Alert(
    "GPUThanosCompactorHalted",
    "The Thanos compactor has stopped working though it still runs, or is not scraped at all.",
    "warning",
    15 * MINUTE,
    f"max by (instance) ({_HALTED} == 1 or absent({_HALTED}))",
    labels=("instance",),
    summary="The Thanos compactor has halted, or does not run.",
    description="Nothing is compacted, downsampled or deleted.",
    runbook=Runbook(
        means="The compactor met an error that it will not retry, such as overlapping blocks or a full volume. If "
        "`GPUStoreDown` names it too, its pod does not run or is not scraped.",
        affects="The bucket grows, and the 5m and 1h tiers get nothing new.",
        confirm=_log(_COMPACTOR),
        act="Fix the error that the log names, then delete the compactor's pod. Overlaps come from two clusters with "
        "the same external labels, or from a second compactor on the bucket. Grow a full volume as the output's README "
        'says under "Volumes".',
    ),
    cases=_halted_cases,
    dashboard="pipeline",
)
_COMPACTOR_FAILING = Alert(
    "GPUThanosCompactorFailing",
    "The Thanos compactor's runs keep failing, or it keeps exiting, or it is not scraped at all.",
    "warning",
    30 * MINUTE,
    # It starts a run every five minutes. After some errors it exits, and answers again for a while once restarted.
    f"""
    max by (instance) (
      increase({_RETRIES}[15m]) > 0
      or min_over_time({_COMPACTOR_UP}[10m]) == 0
      or absent({_COMPACTOR_UP})
    )
    """,
    labels=("instance",),
    summary="The Thanos compactor does not finish its runs.",
    description="Blocks that are not downsampled before `retention.raw` ends never reach the 5m and 1h tiers.",
    runbook=Runbook(
        means="The bucket is unreachable or refuses the compactor, which must list, read, write and delete. Or its pod "
        "keeps exiting, as it does without enough memory, or does not run.",
        affects="The bucket grows, and the 5m and 1h tiers get nothing new.",
        confirm=_log(_COMPACTOR),
        act=f'{_MEND_THE_BUCKET} Grow a full volume as the output\'s README says under "Volumes".',
    ),
    cases=_compactor_cases,
    dashboard="pipeline",
)
_STORE_FAILING = Alert(
    "GPUThanosStoreFailing",
    "The Thanos store gateway keeps failing to list the bucket, or never becomes ready, or is not scraped at all.",
    "warning",
    30 * MINUTE,
    # It lists the bucket every 15 minutes, so the alert takes two failures in a row.
    f"""
    max by (instance) (
      increase({_SYNC_FAILURES}[20m]) > 0
      or {labelled(f"absent({_STORE_READY} == 1)", "instance", _STORE)}
    )
    """,
    labels=("instance",),
    summary="The Thanos store gateway does not read the bucket.",
    description="Queries of older data fail, or lack the blocks that were uploaded since it last could.",
    runbook=Runbook(
        means="The bucket is unreachable or refuses the store gateway, or its pod does not run. A gateway that is "
        "running stays ready, with an old list of blocks. One that is starting exits after 30 seconds.",
        affects="Every dashboard and export that reaches beyond `retention.local`, or into another cluster's rollups.",
        confirm=_log(_STORE),
        act=_MEND_THE_BUCKET,
    ),
    cases=_store_cases,
    dashboard="pipeline",
)
_UPLOAD_FAILING = Alert(
    "GPUThanosUploadFailing",
    "A Thanos sidecar or the ruler cannot upload its blocks, or no sidecar that uploads is scraped.",
    "warning",
    30 * MINUTE,
    f"""
    max by (instance) (
      increase({_SHIPPER_FAILURES}[15m]) > 0
      or increase(thanos_shipper_upload_failures_total[15m]) > 0
      or {labelled(f"absent({_SHIPPER_FAILURES}{{job!={quote(STORE_JOB)}}})", "instance", "sidecar")}
    )
    """,
    labels=("instance",),
    summary="Blocks do not reach the Thanos bucket.",
    description="Uploads from {{ $labels.instance }} fail, or cannot be seen.",
    runbook=Runbook(
        means="The bucket is unreachable, or refuses the credentials. If `instance` is `sidecar` and not an address, "
        "Prometheus has no sidecar with a bucket, or does not scrape it.",
        affects="Every tier: a block that is not uploaded within `retention.local` is lost.",
        confirm="```sh\nkubectl get pods -A -l app.kubernetes.io/name=prometheus\n"
        "kubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=prometheus -c thanos-sidecar --tail=100\n```",
        act=f"{_MEND_THE_BUCKET} If there is no sidecar, install the stack again with the output's values.",
    ),
    cases=_upload_cases,
    dashboard="pipeline",
)

COMPACTOR = Pack(
    "thanos-compactor",
    (
        store_metric("thanos_compact_halted", "gauge", of=_COMPACTOR),
        store_metric("thanos_compact_retries_total", "counter", of=_COMPACTOR),
        store_metric("thanos_blocks_meta_sync_failures_total", "counter", of=_STORE),
        *(_COMPACTOR_HALTED, _COMPACTOR_FAILING, _STORE_FAILING),
        Inhibit(
            ("GPUStoreDown",), (_COMPACTOR_HALTED.name, _COMPACTOR_FAILING.name, _STORE_FAILING.name), ("instance",)
        ),
    ),
    enabled=lambda context: _has_thanos(context) and is_hub_cluster(context),
)
SIDECAR = Pack(
    "thanos-sidecar",
    (
        *(
            Metric(name, _SIDECAR, (), lambda context: 3, lambda target: [({}, 0)], "counter")
            for name in (_SHIPPER_FAILURES, "thanos_shipper_upload_failures_total")
        ),
        _UPLOAD_FAILING,
    ),
    enabled=_has_thanos,
)
