"""Alerts on GPUs that are held and idle: in one pod, on a whole node, or across a cluster."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import HOUR, MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Pack,
    Record,
    Remedy,
    Runbook,
    TestContext,
    Threshold,
)
from fleetgen.model.queries import HOLDER
from fleetgen.packs.accounting.idle import IDLE_ACTIVITY, unless_video
from fleetgen.packs.common import POD_LOG
from fleetgen.promql.text import bracket, substitute

IDLE = Fault("idle-pod", "pod", {"activity": 0.0}, "The pod keeps its GPUs and stops using them.")
STILL_NAMED = Fault(
    "stale-pod-name",
    "pod",
    {"phase": "Succeeded", "still_named": True},
    "The pod ends, and the exporter still names it.",
)

_ACTIVITY = Threshold(IDLE_ACTIVITY, "The SM activity below which a GPU is idle.", minimum=0.001, maximum=0.4)


def _idle_cases(test: TestContext) -> tuple[AlertTest, ...]:
    return (
        AlertTest("the pod is idle", True, (IDLE,), settle=2 * MINUTE, clears=10 * MINUTE),
        AlertTest("the pod works lightly", False, (IDLE.with_value(2 * test["activity"]),)),
    )


def _stranded_cases(test: TestContext) -> tuple[AlertTest, ...]:
    """The alert needs two cards in a node, so a pool that selects only one-card nodes has no test."""
    return () if test.pool and test.pool.selector.get(test.pool.vendor.count_label) == ("1",) else _idle_cases(test)


def _collapse_cases(test: TestContext) -> Iterator[AlertTest]:
    gpus, low = 2 * test["gpus"], 0.9 * (1 - test["fall"]) / 2
    for name, fires, held in (("the jobs stall", True, gpus), ("the busy jobs end", False, gpus / 2)):
        given = {
            "cluster:gpus_busy:sum": (0.9 * gpus, low * held),
            "cluster:gpus_stranded:sum": (0.1 * gpus, (1 - low) * held),
            "cluster:gpus_allocated:sum": (gpus, held),
            "cluster:gpus_unmeasured:sum": (0, 0),
        }
        yield AlertTest(name, fires, given=given, lead=HOUR + int(test["lasting"]))


def _held_and_idle(context: ClusterContext) -> str:
    pods = """
        pod:gpus_allocated:sum
        and max_over_time(pod:gpu_activity:ratio[$window]) < $activity
        and min_over_time(pod:gpus_unmeasured:sum[$window]) < 0.001
        """
    return f"{bracket(substitute(pods) + unless_video(context, '$window'))}\n* on (namespace) group_left (team) $teams"


ALLOCATED_BUT_IDLE = Alert(
    "GPUAllocatedButIdle",
    "A pod holds GPUs and does not use them.",
    "info",
    HOUR,
    _held_and_idle,
    thresholds={"activity": _ACTIVITY},
    labels=("node", *HOLDER),
    summary="{{ $labels.namespace }}/{{ $labels.pod }} holds GPUs and does not use them.",
    description="The pod's {{ $value | humanize }} GPUs on {{ $labels.node }} are idle, and are billed to "
    "{{ $labels.team }}.",
    runbook=Runbook(
        means="The pod's GPUs report almost no activity. It may be a forgotten notebook, a job that hangs or runs on "
        "the CPU, or a server with no requests. On a time-sliced card, a busy neighbour hides an idle pod.",
        affects="The pod's team pays for the GPUs, and queued jobs cannot have them.",
        confirm=POD_LOG,
        act="If the pod is not needed, scale down or delete the object that owns it. "
        "If it must stay, ask for a partition or a shared replica of a card instead of a whole one.",
    ),
    cases=_idle_cases,
    owner="team",
    dashboard="researcher",
    slow=True,
)
NODE_STRANDED = Alert(
    "GPUNodeStranded",
    "On a node with two or more cards, nearly all of them are held and idle.",
    "warning",
    HOUR,
    # Pods that follow one another on a card are all in the window, and the card counts once.
    # The exporter may go on naming a pod that has ended, so Kubernetes must list the pod as a holder too.
    # What a layout of partitions leaves uncarved can never be held, so it is no part of the whole.
    """
    sum by (node) (
      clamp_max(
        sum by ($card) (
          max_over_time(pod:gpu_share:ratio[$window])
          and on ($pod) max_over_time(pod:gpus_allocated:sum[$window])
          and on ($device) max_over_time(device:gpu_activity:ratio[$window]) < $activity
          unless on ($card) last_over_time(gpu:video_busy:info[$window])
        ),
        1
      )
    )
    / (
      (
        max by (node) (node:gpu_cards:max) - sum by (node) (1 - sum by ($card) (slice:gpu_share:ratio))
        or max by (node) (node:gpu_cards:max)
      ) > 0
    )
    >= $share
    and on (node) node:gpu_cards:max >= 2
    """,
    thresholds={
        "activity": _ACTIVITY,
        "share": Threshold(0.85, "The share of the node's GPUs that must be held and idle.", 0.1, 0.99),
    },
    labels=("node",),
    summary="The GPUs of {{ $labels.node }} are held and idle.",
    description="{{ $value | humanizePercentage }} of {{ $labels.node }} is held by pods that do not use it.",
    runbook=Runbook(
        means="A large job hangs or was forgotten, or something on the node, such as a dead mount, stops its jobs.",
        affects="The pods' teams pay for the node, and jobs that need a whole node wait.",
        confirm='`pod:gpus_stranded:sum{node="NODE"}` lists the pods that hold the idle GPUs.',
        act="If the pods belong to one job, ask its owner to stop it. If unrelated pods are all idle, check the node's "
        "storage and network, and run `kubectl cordon NODE` to keep new jobs off until they work.",
    ),
    remedy=Remedy("investigate"),
    cases=_stranded_cases,
    dashboard="node",
    slow=True,
)
COLLAPSE = Alert(
    "GPUUtilizationCollapse",
    "The busy share of a cluster's held GPUs falls by over half against the hour before, while about as many "
    "GPUs stay held.",
    "critical",
    15 * MINUTE,
    # The hour before ends 15 minutes before the alert is due, so that the fall is not part of its own baseline.
    # The last condition asks that the fall remains if the GPUs that have become unmeasured since then are all busy.
    substitute(
        """
    (
      avg_over_time(cluster:gpus_busy_of_measured:ratio[$window])
      / (avg_over_time(cluster:gpus_busy_of_measured:ratio[1h] offset $lasting) > $baseline)
      < 1 - $fall
    )
    and cluster:gpus_allocated:sum >= $gpus
    and (
      cluster:gpus_measured:sum / avg_over_time(cluster:gpus_measured:sum[1h] offset $lasting) > 0.75 < 1.33
    )
    and (
      (cluster:gpus_busy:sum + $newly_unmeasured)
      / (cluster:gpus_measured:sum + $newly_unmeasured > 0)
      / (avg_over_time(cluster:gpus_busy_of_measured:ratio[1h] offset $lasting) > 0)
      < 1 - $fall
    )
    """,
        newly_unmeasured="clamp_min(cluster:gpus_unmeasured:sum "
        "- min_over_time(cluster:gpus_unmeasured:sum[1h] offset $lasting), 0)",
    ),
    thresholds={
        "fall": Threshold(0.5, "The part of the earlier busy share that must be lost.", 0.1, 0.95),
        "gpus": Threshold(8, "The fewest allocated GPUs at which the alert can fire.", minimum=1, maximum=1e7),
        "baseline": Threshold(0.1, "The lowest busy share in the hour before at which the alert can fire.", 0.01, 0.8),
    },
    labels=(),
    summary="GPU work in the cluster has collapsed, and the GPUs are still held.",
    description="The busy share of the held GPUs is {{ $value | humanizePercentage }} of what it was in "
    "the hour before.",
    runbook=Runbook(
        means="Many jobs have stalled at once, and still hold their GPUs. They usually share a cause: storage, "
        "the fabric, DNS, or one very large job that hangs.",
        affects="Most running jobs. The GPUs are paid for and produce nothing.",
        confirm="`topk(10, namespace:gpus_stranded:sum)` shows whether one team or all are affected, "
        f"and `topk(10, pod:gpus_stranded:sum)` lists the pods whose logs to read.\n\n{POD_LOG}",
        act="If one job has stalled, call its owner. If many have, check shared storage and the fabric first, "
        "then whatever was changed in the last hour.",
    ),
    cases=_collapse_cases,
    dashboard="platform",
)

PACK = Pack(
    "waste",
    (
        *(IDLE, STILL_NAMED),
        Record(
            "cluster:gpus_measured:sum",
            "Allocated GPUs whose telemetry is valid and fresh: the busy and the stranded together.",
            "cluster:gpus_busy:sum + cluster:gpus_stranded:sum",
            lambda context: 1,
        ),
        Record(
            "cluster:gpus_busy_of_measured:ratio",
            "The busy GPUs as a share of the allocated GPUs whose telemetry is valid and fresh.",
            "cluster:gpus_busy:sum / (cluster:gpus_measured:sum > 0)",
            lambda context: 1,
        ),
        *(ALLOCATED_BUT_IDLE, NODE_STRANDED, COLLAPSE),
    ),
    group="workloads",
)
