"""The spec's `sources.scheduler` key, and the schedulers that it can name, each with its scrape and queries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleetgen.model import ClusterContext, Source
from fleetgen.model.scrapes import ScrapeJob, Services
from fleetgen.packs.sources.common import coverage_row, job_matcher, scraped_source, source_key, source_settings
from fleetgen.promql.text import one_of, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.vendors import all_vendors

GPU_RESOURCES = tuple(vendor.resource for vendor in all_vendors())


@dataclass(frozen=True)
class Scheduler:
    title: str
    source: Source
    queue: str  # the label that names a queue in its metrics
    pod_label: str  # the Kubernetes label that names a pod's queue
    queries: Mapping[str, str]  # by quantity, such as `quota`; each keeps the `queue` label above


def _scheduler(name: str, title: str, queue: str, pod_label: str, scrape: ScrapeJob, **queries: str) -> Scheduler:
    own_queries = {
        key: substitute(query, ours=job_matcher(name), gpu=one_of("resource", GPU_RESOURCES))
        for key, query in queries.items()
    }

    def in_its_namespace(context: ClusterContext) -> ScrapeJob:
        """Limits the scrape to one namespace, or any tenant's Service with these labels would get Prometheus' token."""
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
        keep_labels={"resource": GPU_RESOURCES},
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
        keep_labels={"resource": GPU_RESOURCES},
        prerequisites="Volcano's scheduler and controller, with their metrics on.",
    ),
    pending="""
        max by (queue_name) (volcano_queue_pod_group_pending_count{$ours})
        + max by (queue_name) (volcano_queue_pod_group_inqueue_count{$ours})
        """,
    quota="max by (queue_name) (volcano_queue_deserved_scalar_resources{$ours, $gpu}) / 1000",
    used="max by (queue_name) (volcano_queue_allocated_scalar_resources{$ours, $gpu}) / 1000",
)
SCHEDULERS = {scheduler.source.name: scheduler for scheduler in (KUEUE, KAI, VOLCANO)}
NAMESPACES: Section[dict[str, str] | None] = source_key(
    "scheduler",
    s.mapping(
        "The schedulers that queue GPU jobs here (`kueue`, `kai`, `volcano`), each with the namespace that it runs in.",
        s.text(pattern=f"^({'|'.join(SCHEDULERS)})$", shape=f"one of {', '.join(SCHEDULERS)}"),
        s.dns_label(),
        minimum=1,
    ),
    lambda value: {name: namespace.scalar for name, namespace in value.items() if name in SCHEDULERS},
)
CATEGORY = coverage_row(
    90, "Scheduler queues", NAMESPACES, lambda namespaces: ", ".join(SCHEDULERS[name].title for name in namespaces)
)


def schedulers_in_use(context: ClusterContext) -> list[Scheduler]:
    return [SCHEDULERS[name] for name in source_settings(NAMESPACES, context)]
