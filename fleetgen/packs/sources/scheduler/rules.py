"""The queues' records and alerts."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import HOUR
from fleetgen.model import Alert, AlertTest, ClusterContext, KubeLabels, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.packs.sources.common import absence_alert, is_on, outage_fault
from fleetgen.packs.sources.scheduler.keys import NAMESPACES, SCHEDULERS, Scheduler, schedulers_in_use
from fleetgen.packs.sources.scheduler.metrics import METRICS, STALLED, fault_scheduler
from fleetgen.packs.sources.scheduler.panels import PANELS
from fleetgen.promql.text import bracket, constants, first_of, labelled, substitute


def _record(name: str, quantity: str, doc: str) -> Record:
    def reporting(context: ClusterContext) -> list[Scheduler]:
        return [scheduler for scheduler in schedulers_in_use(context) if quantity in scheduler.queries]

    def expr(context: ClusterContext) -> str | None:
        branches = [
            labelled(
                f'label_join({bracket(scheduler.queries[quantity])}, "queue", "", "{scheduler.queue}")',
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


def _stalled_cases(test: TestContext) -> Iterator[AlertTest]:
    labels = {"queue": "queue-0", "scheduler": fault_scheduler(test.context).source.name}
    yield AlertTest("the queue's quota is free", True, (STALLED.with_value(test["used"] / 2),), labels=labels)
    yield AlertTest("the queue's quota is in use", False, (STALLED.with_value(1),))


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    for source in (scheduler.source for scheduler in schedulers_in_use(test.context)):
        yield AlertTest(
            f"{source.name} stops answering",
            True,
            (outage_fault(source, "cluster"),),
            labels={"scheduler": source.name},
        )
    yield AlertTest("every scheduler answers", False)


_DESCRIBE_QUEUE = (
    "```sh\nkubectl describe clusterqueue QUEUE   # Kueue\nkubectl describe queue QUEUE          # KAI, Volcano\n```"
)

PACK = Pack(
    "scheduler",
    (
        STALLED,
        *(outage_fault(scheduler.source, "cluster") for scheduler in SCHEDULERS.values()),
        KubeLabels("pods", lambda context: (scheduler.pod_label for scheduler in schedulers_in_use(context))),
        *METRICS,
        _record(
            "queue:jobs_pending:sum",
            "pending",
            "The jobs that wait in a scheduler's queue, whether or not they ask for GPUs. KAI does not report this.",
        ),
        _record("queue:gpus_quota:sum", "quota", "A queue's own quota of whole GPUs."),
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
            "queue:jobs_pending:sum > 0\nand queue:gpus_used:sum / (queue:gpus_quota:sum > 0) < $used",
            thresholds={"used": Threshold(0.5, "The share of the queue's GPU quota that is in use.", 0.01, 1)},
            labels=("scheduler", "queue"),
            summary="Jobs wait in {{ $labels.queue }}, which has quota to spare.",
            description="{{ $value }} jobs wait in {{ $labels.scheduler }}.",
            runbook=Runbook(
                means="Something other than GPU quota holds the jobs back: a job too large for the queue blocks those "
                "behind it, another resource has run out, or the queue is stopped.",
                affects="The queue's users wait while GPUs that are theirs stand free.",
                confirm=_DESCRIBE_QUEUE,
                act="Read why the oldest job waits, with `kubectl describe workload` or `kubectl describe podgroup`. "
                "Then shrink that job, or raise the quota that it lacks.",
            ),
            cases=_stalled_cases,
            dashboard="platform",
        ),
        absence_alert(
            "GPUSchedulerTelemetryAbsent",
            "A scheduler that the spec names reports no queue.",
            "A scheduler's telemetry",
            "scheduler:declared:info unless on (scheduler) (queue:gpus_used:sum or queue:jobs_pending:sum)",
            ("scheduler",),
            Runbook(
                means="The scheduler is down, has no queue, or does not let Prometheus read its metrics.",
                affects="Nothing shows which jobs wait. If the scheduler is down, no new job starts.",
                confirm='`up{job="fleetgen-SCHEDULER"}` says whether Prometheus has a target for the scheduler, '
                f"and whether that answers.\n\n{_DESCRIBE_QUEUE}",
                act="Bring the scheduler back. If Kueue answers 403, bind its `kueue-metrics-reader` role to "
                "Prometheus' service account.",
            ),
            _absent_cases,
            dashboard="platform",
        ),
        *PANELS,
    ),
    enabled=is_on(NAMESPACES),
)
