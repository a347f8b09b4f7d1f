"""Estimates the bill of a cluster that sends to a hosted store. It has no Prometheus, and sends only what is read.

docs/guides/environments/alloy.md gives the origin of each constant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleetgen.budget.base_stack import counts
from fleetgen.budget.sizing import SeriesLoad, Sizing, by_source, metric_loads, total
from fleetgen.durations import DAY, MINUTE
from fleetgen.model import ClusterContext
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.stack_metrics import values_read
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.alloy import OTLP, destination_of
from fleetgen.spec.sections.budgets import BUDGETS

HOSTED = "hosted"
KUBERNETES = "Kubernetes"  # the series of kube-state-metrics and cAdvisor
OF_FLEET, ENDED = "recorded (fleet)", "ended, still active"
ACTIVE_FOR = 20 * MINUTE  # how long Grafana Cloud counts a series as active after its last sample

_REASONS, _CONDITIONS = 8, 5  # the values that kube-state-metrics lists for a pod, and for a node
_INIT_CONTAINERS = 0.5  # of an average pod
# The series of an average pod, for the metrics that the packs count for GPU pods only as none.
_OF_A_POD = {
    "kube_pod_status_reason": _REASONS,
    "kube_pod_init_container_info": _INIT_CONTAINERS,
    "kube_pod_init_container_status_running": _INIT_CONTAINERS,
    "kube_pod_init_container_resource_requests": _INIT_CONTAINERS,
}
# Those that are sent for the commands alone, and of which each pod has one series. The rest have next to none.
_FOR_COMMANDS = ("kube_pod_container_info", "kube_pod_created", "kube_pod_info", "kube_pod_start_time")
_ALL_VALUES = {"kube_pod_status_reason": _REASONS, "kube_node_status_condition": _CONDITIONS}


def monthly_bill(fleet: Fleet, load: SeriesLoad) -> float:
    """A store's bill for these series: by their number or, if that is higher, by their points a minute."""
    return max(load.series, load.samples * MINUTE) / 1000 * BUDGETS.of(fleet).prices.thousand_series


def hosted_sizing(plan: Plan, cluster: ClusterPlan, more: Sequence[SeriesLoad] = ()) -> Sizing:
    """The active series that a cluster causes in its store, records included. The first has the fleet's records too."""
    ours = metric_loads(cluster, (name for name, stored in cluster.metrics.items() if not stored.in_stack))
    loads = [*ours.values(), *_kubernetes(plan, cluster), *_of_targets(cluster), *more]
    if cluster is plan.clusters_on("alloy")[0]:
        loads.append(total(OF_FLEET, metric_loads(plan.hub, plan.hub.records).values()))
    ended = round(total("", loads).churn * ACTIVE_FOR / DAY)
    sources = by_source([*loads, SeriesLoad(ENDED, ended, "estimate")])
    return Sizing(HOSTED, sources, 0, monthly_bill(plan.fleet, total("", sources)))


def _steady(context: ClusterContext, source: str, series: int) -> SeriesLoad:
    return SeriesLoad(source, series, "estimate", samples=series / context.fleet.interval)


def _kubernetes(plan: Plan, cluster: ClusterPlan) -> Iterator[SeriesLoad]:
    """The series about all of the cluster's pods and nodes, of which the spec describes only those with GPUs."""
    context, values = cluster.context, values_read(plan, cluster)
    counted = counts(context)
    nodes, other_pods = counted["nodes"], counted["pods"] - context.pods
    each: float = sum(name not in cluster.metrics for name in _FOR_COMMANDS)
    of_gpu_pods, rest = each * context.pods, each * other_pods
    for name, stored in cluster.metrics.items():
        if not stored.in_stack:
            continue
        kept = min(1, len(values[name]) / _ALL_VALUES[name]) if name in values else 1
        if "pod" in stored.labels:
            each = kept * _OF_A_POD.get(name, stored.series / max(1, context.pods))
            of_gpu_pods, rest = of_gpu_pods + each * context.pods, rest + each * other_pods
        else:
            rest += kept * stored.series * nodes / max(1, context.nodes)
    assume = BUDGETS.of(plan.fleet).assume
    series = assume.base_series.get(cluster.name, round(of_gpu_pods + rest))
    yield replace(_steady(context, KUBERNETES, series), churn=min(series, of_gpu_pods) * DAY / assume.pod_lifetime)


def _of_targets(cluster: ClusterPlan) -> Iterator[SeriesLoad]:
    """The series that a scrape adds for each target although nothing reads them. OTLP adds `target_info`."""
    context = cluster.context
    unread = sum(name not in cluster.metrics for name in OF_EVERY_TARGET)
    unread += destination_of(context.cluster).protocol == OTLP
    for scrape in cluster.scrapes:
        series = unread * scrape.source.target_count(context)
        yield SeriesLoad(scrape.source.name, series, "upper bound", samples=series / scrape.interval)
