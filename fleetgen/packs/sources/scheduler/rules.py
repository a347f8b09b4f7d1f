"""The queues' records and alerts."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import HOUR
from fleetgen.model import Alert, AlertTest, ClusterContext, KubeLabels, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.packs.sources.absence import (
    absence_alert,
    lacking,
    outage_fault,
    waiver,
)
from fleetgen.packs.sources.common import is_on
from fleetgen.packs.sources.scheduler.keys import NAMESPACES, QUOTAS, SCHEDULERS, VOLCANO, Scheduler, schedulers_in_use
from fleetgen.packs.sources.scheduler.metrics import METRICS, OMISSIONS, PROPORTION, STALLED, fault_scheduler
from fleetgen.packs.sources.scheduler.panels import PANELS
from fleetgen.promql.text import bracket, constants, first_of, labelled, substitute


def _record(name: str, quantity: str, doc: str) -> Record:
    def reporting(context: ClusterContext) -> list[Scheduler]:
        return [scheduler for scheduler in schedulers_in_use(context) if quantity in scheduler.queries]

    def expr(context: ClusterContext) -> str | None:
        branches = [
            labelled(
                f'label_join({bracket(scheduler.query(quantity, context))}, "queue", "", "{scheduler.queue}")',
                "scheduler",
                scheduler.source.name,
            )
            for scheduler in reporting(context)
        ]
        return f"max by (scheduler, queue) {bracket(first_of(branches))}" if branches else None

    return Record(name, doc, expr, lambda context: context.teams * len(reporting(context)), basis="estimate")


def _pod_wait(context: ClusterContext) -> str:
    queues = [
        f'label_join(kube_pod_labels{{{label}!=""}}, "queue", "", "{label}")'
        for label in (names.state_label(scheduler.pod_label) for scheduler in schedulers_in_use(context))
    ]
    template = """
        (time() - max by (namespace, pod) (kube_pod_created) and on (namespace, pod) pod:gpus_pending:sum)
        * on (namespace) group_left (team) $teams
        * on (namespace, pod) group_left (queue) (
          topk by (namespace, pod) (1, $queues)
          or on (namespace, pod) pod:gpus_pending:sum ^ 0
        )
        """
    return substitute(template, queues=first_of(queues))


def _stalled(context: ClusterContext) -> str:
    """A queue of Volcano that has no quota may take any free GPU, so it is held against those."""
    unused = "queue:gpus_used:sum / (queue:gpus_quota:sum > 0) < $used"
    if VOLCANO in schedulers_in_use(context):
        used = 'queue:gpus_used:sum{scheduler="volcano"}'
        of_free = f"{used} / ({used} + scalar(sum(node:gpus_free:sum))) < $used_without_quota"
        unused = bracket(first_of([unused, f"{of_free}\nunless queue:gpus_quota:sum"]))
    return f"queue:jobs_pending:sum > 0\nand {unused}"


def _lacking(context: ClusterContext) -> str:
    return first_of(
        [
            bracket(
                lacking(
                    f'scheduler:declared:info{{scheduler="{scheduler.source.name}"}}', "", scheduler.needed(context)
                )
            )
            for scheduler in schedulers_in_use(context)
        ]
    )


def _stalled_cases(test: TestContext) -> Iterator[AlertTest]:
    labels = {"queue": "queue-0", "scheduler": fault_scheduler(test.context).source.name}
    yield AlertTest("the queue's quota is free", True, (STALLED.with_value(test["used"] / 2),), labels=labels)
    yield AlertTest("the queue's quota is in use", False, (STALLED.with_value(1),))


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    for scheduler in schedulers_in_use(test.context):
        source = scheduler.source
        labels = {"scheduler": source.name}
        yield AlertTest(f"{source.name} stops answering", True, (outage_fault(source, "cluster"),), labels=labels)
        fires = bool(test[QUOTAS.threshold]) or not any(need.extra for need in scheduler.needs)
        yield AlertTest(f"{source.name} answers without its quotas", fires, (OMISSIONS[source],), labels=labels)
    yield AlertTest("every scheduler answers", False)


_DESCRIBE_QUEUE = """\
```sh
kubectl describe clusterqueues.kueue.x-k8s.io {0}# Kueue
kubectl describe queues.scheduling.run.ai {0}# KAI
kubectl describe queues.scheduling.volcano.sh {0}# Volcano
```"""

PACK = Pack(
    "scheduler",
    (
        *(STALLED, PROPORTION, *OMISSIONS.values()),
        *(outage_fault(scheduler.source, "cluster") for scheduler in SCHEDULERS.values()),
        KubeLabels("pods", lambda context: (scheduler.pod_label for scheduler in schedulers_in_use(context))),
        *METRICS,
        _record(
            "queue:jobs_pending:sum",
            "pending",
            "The jobs that wait in a scheduler's queue, whether or not they ask for GPUs. KAI does not report this.",
        ),
        _record(
            "queue:gpus_quota:sum",
            "quota",
            "A queue's own quota of whole GPUs. Under Volcano's `proportion` plugin it is the queue's share, which is "
            "known only while the queue's pods ask for more.",
        ),
        _record("queue:gpus_used:sum", "used", "The whole GPUs that a queue's admitted jobs hold."),
        _record(
            "queue:admission_wait_seconds:mean1h",
            "wait",
            "The mean wait of the jobs that a queue admitted in the last hour. Only Kueue reports this.",
        ),
        Record(
            "pod:gpu_wait_seconds:max",
            "The age of a pod that waits for GPUs, with its `team` and `queue`.",
            _pod_wait,
            lambda context: 0,
        ),
        Record(
            "scheduler:declared:info",
            "1 for each scheduler that the spec names.",
            lambda context: constants(
                "scheduler", {scheduler.source.name: 1 for scheduler in schedulers_in_use(context)}
            ),
            lambda context: len(schedulers_in_use(context)),
        ),
        Alert(
            "GPUQueueStalled",
            "Jobs wait in a queue whose GPU quota is mostly unused.",
            "warning",
            HOUR,
            _stalled,
            thresholds={
                "used": Threshold(0.5, "The share of the queue's GPU quota that is in use.", 0.01, 1),
                "used_without_quota": Threshold(
                    0.5,
                    "For a queue of Volcano with no known quota, its GPUs as a share of those plus the cluster's free "
                    "ones. 0 leaves such queues out.",
                    0,
                    1,
                ),
            },
            labels=("scheduler", "queue"),
            summary="Jobs wait in {{ $labels.queue }}, which seems to have GPUs to spare.",
            description="{{ $value }} jobs wait in {{ $labels.scheduler }}.",
            runbook=Runbook(
                means="Something other than GPU quota holds the jobs back: a job too large for the queue blocks those "
                "behind it, another resource has run out, or the queue is stopped. A queue of Volcano with no known "
                "quota is held against the cluster's free GPUs, so it may also have reached its `capability`.",
                affects="The queue's users wait while GPUs that are theirs stand free.",
                confirm=_DESCRIBE_QUEUE.format("QUEUE "),
                act="Read why the oldest job waits, with `kubectl describe workloads.kueue.x-k8s.io -A` or "
                "`kubectl describe podgroups.scheduling.volcano.sh -A`. Then shrink that job, or raise the quota that "
                "it lacks."
                + waiver(
                    "GPUQueueStalled",
                    "used_without_quota",
                    "Volcano's `proportion` plugin does not report a queue's `capability`. If your queues often wait "
                    "at theirs, change to the `capacity` plugin. Or, to leave such queues out",
                ),
            ),
            cases=_stalled_cases,
            dashboard="platform",
        ),
        absence_alert(
            "GPUSchedulerTelemetryAbsent",
            "A scheduler that the spec names does not report its queues' waiting jobs, GPU quotas or use.",
            "A scheduler's telemetry",
            _lacking,
            ("scheduler",),
            Runbook(
                means="The scheduler is down, has no queue, or does not let Prometheus read its metrics. "
                "Kueue reports quota and use only if told to. Volcano reports waiting jobs from its controller, and "
                "GPUs from its scheduler's `proportion` or `capacity` plugin.",
                affects="Nothing shows which jobs wait. If the scheduler is down, no new job starts.",
                confirm='`up{job="fleetgen-SCHEDULER"}` says whether Prometheus has a target for the scheduler, '
                f"and whether that answers.\n\n{_DESCRIBE_QUEUE.format('')}",
                act="Bring the scheduler back. If Kueue answers 403, bind its `kueue-metrics-reader` role to "
                "Prometheus' service account.",
            ),
            _absent_cases,
            extras=[QUOTAS],
            dashboard="platform",
        ),
        *PANELS,
    ),
    enabled=is_on(NAMESPACES),
)
