"""The spec's `sources.scheduler` key, and the schedulers that it can name, each with its scrape and queries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext, Source
from fleetgen.model.scrapes import ScrapeJob, Services
from fleetgen.packs.sources.absence import Extra, Needed, together
from fleetgen.packs.sources.common import coverage_row, job_matcher, scraped_source, source_key, source_settings
from fleetgen.promql.text import combined, first_of, one_of, substitute
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section

QUOTAS = Extra(
    "quotas",
    "the queues' GPU quotas and use",
    "set `metrics.enableClusterQueueResources: true` in Kueue's configuration, or give Volcano's scheduler its "
    "`proportion` or `capacity` plugin",
)


def gpu_resources(context: ClusterContext) -> tuple[str, ...]:
    """The resources in which the cluster's queues count GPUs: one for each vendor."""
    return tuple(vendor.resource for vendor in context.cluster.vendors)


@dataclass(frozen=True)
class Scheduler:
    title: str
    source: Source
    queue: str  # the label that names a queue in its metrics
    pod_label: str  # the Kubernetes label that names a pod's queue
    queries: Mapping[str, str]  # by quantity, such as `quota`; each keeps the `queue` label above
    needs: tuple[Needed, ...]

    def query(self, quantity: str, context: ClusterContext) -> str:
        """The query of a quantity. One of GPUs is asked for each vendor's resource, and the answers are added up."""
        template = self.queries[quantity]
        terms = list(dict.fromkeys(self._filled(template, (resource,)) for resource in gpu_resources(context)))
        return terms[0] if len(terms) == 1 else combined("sum", self.queue, terms)

    def needed(self, context: ClusterContext) -> tuple[Needed, ...]:
        resources = gpu_resources(context)
        return tuple(
            replace(need, series=self._filled(need.series, resources), where=self._filled(need.where, resources))
            for need in self.needs
        )

    def _filled(self, template: str, resources: Iterable[str]) -> str:
        return substitute(template, ours=job_matcher(self.source.name), gpu=one_of("resource", resources))


def _scheduler(
    name: str, title: str, queue: str, pod_label: str, scrape: ScrapeJob, needs: Iterable[Needed], **queries: str
) -> Scheduler:
    def in_its_namespace(context: ClusterContext) -> ScrapeJob:
        """Limits the scrape to one namespace, or any tenant's Service with these labels would get Prometheus' token."""
        assert isinstance(scrape.discovery, Services)
        discovery = replace(scrape.discovery, namespaces=(source_settings(NAMESPACES, context)[name],))
        by_resource = any("$gpu" in query for query in queries.values())
        return replace(
            scrape, discovery=discovery, keep_labels={"resource": gpu_resources(context)} if by_resource else {}
        )

    return Scheduler(title, scraped_source(name, in_its_namespace), queue, pod_label, queries, tuple(needs))


def _kueue_total(metric: str, part: str, matchers: str = "$ours") -> str:
    """A Kueue gauge's sum over the label `part`, as the leader has it, or else a follower.

    Each replica's parts are added up first. A follower never tries to admit, so it calls `active` the same jobs that
    the leader calls `inadmissible`.
    """
    replica = "cluster_queue, instance, replica_role"
    return first_of(
        [
            f"max by (cluster_queue) (sum by ({replica}) (\n"
            f"  max by ({replica}, {part}) ({metric}{{{matchers}{role}}})\n))"
            for role in (', replica_role!="follower"', "")
        ]
    )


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
        prerequisites="Kueue, with `metrics.enableClusterQueueResources: true` in its configuration.",
    ),
    (
        Needed("kueue_pending_workloads{$ours}"),
        Needed("kueue_cluster_queue_nominal_quota{$ours, $gpu}", extra=QUOTAS),
        Needed("kueue_cluster_queue_resource_usage{$ours, $gpu}", extra=QUOTAS),
        # The histogram appears with the first admission.
        *together(*(f"kueue_admission_wait_time_seconds_{part}{{$ours}}" for part in ("sum", "count"))),
    ),
    pending=_kueue_total("kueue_pending_workloads", "status"),
    quota=_kueue_total("kueue_cluster_queue_nominal_quota", "flavor", "$ours, $gpu"),
    used=_kueue_total("kueue_cluster_queue_resource_usage", "flavor", "$ours, $gpu"),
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
    (Needed("kai_queue_deserved_gpus{$ours}"), Needed("kai_queue_allocated_gpus{$ours}")),
    quota="max by (queue_name) (kai_queue_deserved_gpus{$ours}) >= 0",  # -1 is no limit
    used="max by (queue_name) (kai_queue_allocated_gpus{$ours})",
)
_VOLCANO_QUEUE = "volcano.sh/queue-name"
_VOLCANO_JOBS = (
    f'pod:gpus_allocated:sum and on (namespace, pod) kube_pod_labels{{{names.state_label(_VOLCANO_QUEUE)}!=""}}'
)
VOLCANO = _scheduler(
    "volcano",
    "Volcano",
    "queue_name",
    _VOLCANO_QUEUE,
    ScrapeJob(
        Services({"app": ("volcano-scheduler", "volcano-controller")}, "metrics"),
        prerequisites="Volcano's scheduler and controller, with their metrics on.",
    ),
    (
        Needed("volcano_queue_pod_group_pending_count{$ours}"),
        Needed("volcano_queue_pod_group_inqueue_count{$ours}"),
        # These come from another program than the two above, and appear once a pod has asked for GPUs.
        Needed("volcano_queue_allocated_scalar_resources{$ours, $gpu}", where=_VOLCANO_JOBS, extra=QUOTAS),
        *(
            Needed(
                f"volcano_queue_{name}_scalar_resources{{$ours, $gpu}}",
                where="volcano_queue_allocated_scalar_resources{$ours, $gpu} > 0",
                extra=QUOTAS,
            )
            for name in ("deserved", "request")
        ),
    ),
    pending="""
        max by (queue_name) (volcano_queue_pod_group_pending_count{$ours})
        + max by (queue_name) (volcano_queue_pod_group_inqueue_count{$ours})
        """,
    # Under the default plugin, `proportion`, a queue deserves no more than its pods request, so the figure is its share
    # only while they request more. The `capacity` plugin has true quotas, and it alone reports a real capacity.
    quota="""
        max by (queue_name) (
          volcano_queue_deserved_scalar_resources{$ours, $gpu}
          unless (
            volcano_queue_deserved_scalar_resources{$ours, $gpu} >= volcano_queue_request_scalar_resources{$ours, $gpu}
            unless volcano_queue_real_capacity_scalar_resources{$ours, $gpu}
          )
        ) / 1000
        """,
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
