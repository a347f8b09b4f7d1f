"""Queues in Kueue, KAI and Volcano: who waits, for how long, and against which quota."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetgen import names
from fleetgen.durations import HOUR
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    KubeLabels,
    Metric,
    Pack,
    Record,
    Runbook,
    Sample,
    SimTarget,
    Source,
    TestContext,
    Threshold,
)
from fleetgen.model.dashboards import Panel, Series
from fleetgen.model.metrics import Kind
from fleetgen.model.scrapes import ScrapeJob, Services
from fleetgen.packs.sources.common import (
    absence_alert,
    coverage_row,
    is_on,
    job_matcher,
    outage_fault,
    scraped_source,
    source_key,
    source_settings,
)
from fleetgen.promql.text import bracket, constants, first_of, labelled, one_of, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.vendors import all_vendors

_RESOURCES = tuple(vendor.resource for vendor in all_vendors())


@dataclass(frozen=True)
class Scheduler:
    title: str
    source: Source
    queue: str  # the label that names a queue in its metrics
    pod_label: str  # and on a pod
    queries: Mapping[str, str]  # by quantity; each keeps that label


def _scheduler(name: str, title: str, queue: str, pod_label: str, scrape: ScrapeJob, **queries: str) -> Scheduler:
    own_queries = {
        key: substitute(query, ours=job_matcher(name), gpu=one_of("resource", _RESOURCES))
        for key, query in queries.items()
    }

    def in_its_namespace(context: ClusterContext) -> ScrapeJob:
        """Or any tenant could have Prometheus send its token to a Service with the same labels."""
        assert isinstance(scrape.discovery, Services)
        return replace(
            scrape, discovery=replace(scrape.discovery, namespaces=(source_settings(NAMESPACES, context)[name],))
        )

    return Scheduler(title, scraped_source(name, in_its_namespace), queue, pod_label, own_queries)


# Each replica of a controller reports every queue, so the replicas are never added up.
KUEUE = _scheduler(
    "kueue",
    "Kueue",
    "cluster_queue",
    "kueue.x-k8s.io/cluster-queue-name",
    ScrapeJob(
        Services({"app.kubernetes.io/name": ("kueue",), "app.kubernetes.io/component": ("metrics-service",)}, "https"),
        https=True,
        verify=False,  # it signs its own certificate
        own_token=True,
        keep_labels={"resource": _RESOURCES},
        prerequisites="Kueue, with `metrics.enableClusterQueueResources: true` in its configuration.",
    ),
    pending="sum by (cluster_queue) (max by (cluster_queue, status) (kueue_pending_workloads{$ours}))",
    quota="sum by (cluster_queue) (max by (cluster_queue, flavor) (kueue_cluster_queue_nominal_quota{$ours, $gpu}))",
    used="sum by (cluster_queue) (max by (cluster_queue, flavor) (kueue_cluster_queue_resource_usage{$ours, $gpu}))",
    wait="""
        sum by (cluster_queue) (rate(kueue_admission_wait_time_seconds_sum{$ours}[1h]))
        / (sum by (cluster_queue) (rate(kueue_admission_wait_time_seconds_count{$ours}[1h])) > 0)
        """,
)
KAI = _scheduler(
    "kai",
    "KAI",
    "queue_name",
    "kai.scheduler/queue",
    ScrapeJob(Services({"app": ("queue-controller",)}, "metrics"), prerequisites="KAI Scheduler's queue controller."),
    quota="max by (queue_name) (kai_queue_deserved_gpus{$ours}) >= 0",  # -1 is no limit
    used="max by (queue_name) (kai_queue_allocated_gpus{$ours})",
)
VOLCANO = _scheduler(
    "volcano",
    "Volcano",
    "queue_name",
    "volcano.sh/queue-name",
    ScrapeJob(
        Services({"app": ("volcano-scheduler", "volcano-controller")}, "metrics"),
        keep_labels={"resource": _RESOURCES},
        prerequisites="Volcano's scheduler and controller, with their metrics on.",
    ),
    pending="""
        max by (queue_name) (volcano_queue_pod_group_pending_count{$ours})
        + max by (queue_name) (volcano_queue_pod_group_inqueue_count{$ours})
        """,
    quota="max by (queue_name) (volcano_queue_deserved_scalar_resources{$ours, $gpu}) / 1000",
    used="max by (queue_name) (volcano_queue_allocated_scalar_resources{$ours, $gpu}) / 1000",
)
_SCHEDULERS = {scheduler.source.name: scheduler for scheduler in (KUEUE, KAI, VOLCANO)}
NAMESPACES: Section[dict[str, str] | None] = source_key(
    "scheduler",
    s.mapping(
        "The schedulers that queue GPU jobs here (`kueue`, `kai`, `volcano`), each with the namespace that it runs in.",
        s.text(pattern=f"^({'|'.join(_SCHEDULERS)})$", shape=f"one of {', '.join(_SCHEDULERS)}"),
        s.dns_label(),
        minimum=1,
    ),
    lambda value: {name: namespace.scalar for name, namespace in value.items() if name in _SCHEDULERS},
)
CATEGORY = coverage_row(
    90, "Scheduler queues", NAMESPACES, lambda namespaces: ", ".join(_SCHEDULERS[name].title for name in namespaces)
)

STALLED = Fault(
    "queue-stalled", "cluster", {"queue_used": 0.1, "queue_pending": 7}, "Jobs wait in a queue that has quota."
)
_SIMULATED_QUOTA = 16


def _schedulers_in_use(context: ClusterContext) -> list[Scheduler]:
    return [_SCHEDULERS[name] for name in source_settings(NAMESPACES, context)]


def _fault_scheduler(context: ClusterContext) -> Scheduler:
    return min(_schedulers_in_use(context), key=lambda scheduler: "pending" not in scheduler.queries)


def _metric(
    scheduler: Scheduler, name: str, value: Callable[[Mapping[str, Any]], float], kind: Kind = "gauge", **labels: str
) -> Metric:
    """A queue for each team is assumed. A fault strikes the first."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        for index in range(target.context.teams):
            takes_faults = index == 0 and scheduler is _fault_scheduler(target.context)
            state = target.sim.control.state if takes_faults else {}
            yield {scheduler.queue: f"queue-{index}", **labels}, value(state)

    return Metric(name, scheduler.source, (scheduler.queue, *labels), lambda context: context.teams, simulate, kind)


def _used(state: Mapping[str, Any]) -> float:
    return _SIMULATED_QUOTA * float(state.get("queue_used", 0.75))


def _pending(state: Mapping[str, Any]) -> float:
    return float(state.get("queue_pending", 0))


def _record(name: str, quantity: str, doc: str) -> Record:
    def reporting(context: ClusterContext) -> list[Scheduler]:
        return [scheduler for scheduler in _schedulers_in_use(context) if quantity in scheduler.queries]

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
        for label in (names.state_label(scheduler.pod_label) for scheduler in _schedulers_in_use(context))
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
    labels = {"queue": "queue-0", "scheduler": _fault_scheduler(test.context).source.name}
    yield AlertTest("its quota is free", True, (STALLED.at(test["used"] / 2),), labels=labels)
    yield AlertTest("its quota is in use", False, (STALLED.at(1),))


def _absent_cases(test: TestContext) -> Iterator[AlertTest]:
    for source in (scheduler.source for scheduler in _schedulers_in_use(test.context)):
        yield AlertTest(
            f"{source.name} stops answering",
            True,
            (outage_fault(source, "cluster"),),
            labels={"scheduler": source.name},
        )
    yield AlertTest("it answers", False)


_SIMULATED_RESOURCE = _RESOURCES[0]
_DESCRIBE_QUEUE = (
    "```sh\nkubectl describe clusterqueue QUEUE   # Kueue\nkubectl describe queue QUEUE          # KAI, Volcano\n```"
)

PACK = Pack(
    "scheduler",
    (
        STALLED,
        *(outage_fault(scheduler.source, "cluster") for scheduler in _SCHEDULERS.values()),
        KubeLabels("pods", lambda context: (scheduler.pod_label for scheduler in _schedulers_in_use(context))),
        _metric(KUEUE, "kueue_pending_workloads", _pending, status="active"),
        _metric(
            KUEUE,
            "kueue_cluster_queue_nominal_quota",
            lambda state: _SIMULATED_QUOTA,
            flavor="default",
            resource=_SIMULATED_RESOURCE,
        ),
        _metric(KUEUE, "kueue_cluster_queue_resource_usage", _used, flavor="default", resource=_SIMULATED_RESOURCE),
        _metric(KUEUE, "kueue_admission_wait_time_seconds_sum", lambda state: 0.9, "counter"),
        _metric(KUEUE, "kueue_admission_wait_time_seconds_count", lambda state: 0.01, "counter"),
        _metric(KAI, "kai_queue_deserved_gpus", lambda state: _SIMULATED_QUOTA),
        _metric(KAI, "kai_queue_allocated_gpus", _used),
        _metric(VOLCANO, "volcano_queue_pod_group_pending_count", _pending),
        _metric(VOLCANO, "volcano_queue_pod_group_inqueue_count", lambda state: 0),
        _metric(
            VOLCANO,
            "volcano_queue_deserved_scalar_resources",
            lambda state: 1000 * _SIMULATED_QUOTA,
            resource=_SIMULATED_RESOURCE,
        ),
        _metric(
            VOLCANO,
            "volcano_queue_allocated_scalar_resources",
            lambda state: 1000 * _used(state),
            resource=_SIMULATED_RESOURCE,
        ),
        _record("queue:jobs_pending:sum", "pending", "Jobs that wait, with or without GPUs. KAI does not report it."),
        _record("queue:gpus_quota:sum", "quota", "The queue's own share of whole GPUs."),
        _record("queue:gpus_used:sum", "used", "What its admitted jobs hold."),
        _record(
            "queue:admission_wait_seconds:mean1h", "wait", "Kueue: the wait of the jobs admitted in the last hour."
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
                "scheduler", {scheduler.source.name: 1 for scheduler in _schedulers_in_use(context)}
            ),
            lambda context: len(_schedulers_in_use(context)),
        ),
        Alert(
            "GPUQueueStalled",
            "Jobs wait in a queue whose GPU quota is mostly unused.",
            "warning",
            HOUR,
            "queue:jobs_pending:sum > 0\nand queue:gpus_used:sum / (queue:gpus_quota:sum > 0) < $used",
            thresholds={"used": Threshold(0.5, "The share of its quota that is in use.", 0.01, 1)},
            labels=("scheduler", "queue"),
            summary="Jobs wait in {{ $labels.queue }}, which has quota to spare.",
            description="{{ $value }} jobs wait in {{ $labels.scheduler }}.",
            runbook=Runbook(
                means="Something other than GPU quota holds them: a job too large for the queue blocks those behind "
                "it, another resource has run out, or the queue is stopped.",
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
                affects="Nothing shows who waits. If it is down, no new job starts.",
                confirm='`up{job="fleetgen-SCHEDULER"}` says whether it is a target, and answers.\n\n'
                f"{_DESCRIBE_QUEUE}",
                act="Bring it back. If Kueue answers 403, bind its `kueue-metrics-reader` role to Prometheus' "
                "service account.",
            ),
            _absent_cases,
            dashboard="platform",
        ),
        Panel(
            "Queues",
            "platform",
            "table",
            "short",
            {
                "GPUs in use": "queue:gpus_used:sum{$cluster}",
                "Quota": "queue:gpus_quota:sum{$cluster}",
                "Jobs waiting": "queue:jobs_pending:sum{$cluster}",
                "Recent wait": Series("queue:admission_wait_seconds:mean1h{$cluster}", "s"),
            },
            shows="Each queue against its quota. The wait is that of the jobs which got in during the last hour.",
            good="Jobs wait only where the quota is in use.",
            when_bad="Follow GPUQueueStalled.",
            section="Queues",
            columns={"cluster": "Cluster", "scheduler": "Scheduler", "queue": "Queue"},
        ),
        Panel(
            "Who is waiting",
            "platform",
            "table",
            "s",
            {"Waiting for": "pod:gpu_wait_seconds:max{$cluster}"},
            shows="Pods that wait for GPUs, the oldest first. A job that Kueue has suspended has no pods yet.",
            good="Minutes.",
            when_bad="Compare its queue's use with its quota.",
            section="Queues",
            columns={"cluster": "Cluster", "queue": "Queue", "team": "Team", "namespace": "Namespace", "pod": "Pod"},
            no_data="No pod is known to wait",
        ),
    ),
    enabled=is_on(NAMESPACES),
)
