"""Works out what a Prometheus stores: the metrics that are read, the records, and their labels and series."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from fleetgen import names
from fleetgen.model import ClusterContext, KubeLabels, Metric, Record
from fleetgen.model.metrics import Kind
from fleetgen.plan.later_names import by_name
from fleetgen.plan.model import RuleGroup, StoredMetric
from fleetgen.plan.ordering import rules_in_order
from fleetgen.promql.flow import follow
from fleetgen.promql.tree import RATES, Query

RECORDED = "recorded"
_TARGET_LABELS = frozenset({"cluster", "job", "instance"})
_MAX_PODS = 150_000  # the most that Kubernetes supports in a cluster
OF_EVERY_TARGET = (
    "up",
    "scrape_duration_seconds",
    "scrape_samples_scraped",
    "scrape_samples_post_metric_relabeling",
    "scrape_series_added",
)


def offered_metrics(context: ClusterContext, queries: Sequence[Query]) -> dict[str, Metric]:
    """The metrics that queries may read, by name: those that packs declare, and those of an exporter's catalogue.

    An undeclared metric of a catalogue is taken to be a counter if one of these queries takes its rate.
    """
    offered = by_name([metric for metric in context.declared(Metric) if metric.exists(context)])
    for exporter in context.exporters:
        catalogue = exporter.catalogue()
        undeclared = {name for query in queries for name in query.metrics if name in catalogue} - offered.keys()
        readers = (query for query in queries if not undeclared.isdisjoint(query.metrics))
        rated = {selector.metric for query in readers for selector in query.selectors if selector.function in RATES}
        for name in sorted(undeclared):
            kind: Kind = "counter" if name in rated and not exporter.is_rate(name) else "gauge"
            offered[name] = replace(exporter.metric(name, "Read by the spec's own rules or panels.", kind), custom=True)
    return offered


def stored(context: ClusterContext, metrics: Sequence[Metric]) -> Iterator[StoredMetric]:
    """The scraped metrics, each with the labels and the number of series that Prometheus stores."""
    sources = dict.fromkeys(metric.source for metric in metrics)
    kube_labels = {names.POD_ANNOTATIONS_METRIC: set(map(names.state_annotation, context.pod_annotations))}
    for entry in context.declared(KubeLabels):
        kube_labels.setdefault(entry.metric, set()).update(map(names.state_label, entry.keys(context)))
    for metric in metrics:
        labels = {*metric.labels, *kube_labels.get(metric.name, ()), *metric.source.target_labels}
        series = metric.series(context)
        if metric.name == "up":
            labels.update(label for source in sources for label in source.target_labels)
        if metric.name in OF_EVERY_TARGET:
            series += sum(source.target_count(context) for source in sources if source.scrape and not source.core)
        yield StoredMetric(metric, metric.source.name, _TARGET_LABELS | labels, series, metric.basis)


def with_records(
    context: ClusterContext, inputs: Mapping[str, StoredMetric], groups: Iterable[RuleGroup]
) -> dict[str, StoredMetric]:
    """The inputs, and each record with the labels that its query leaves it."""
    metrics = dict(inputs)
    for rule in rules_in_order([rule for group in groups for rule in group.rules]):
        if isinstance(record := rule.declared, Record):
            labels = follow(rule.query, lambda name: metrics[name].labels if name in metrics else None).labels
            metrics[record.name] = StoredMetric(
                record, RECORDED, labels | set(rule.labels), record.series(context), record.basis
            )
    return metrics


def allowlist(context: ClusterContext, queries: Sequence[Query]) -> dict[str, tuple[str, ...]]:
    """The Kubernetes label keys that the queries name, by resource: kube-state-metrics' allow-list."""
    entries = context.declared(KubeLabels)
    allowed: dict[str, set[str]] = {}
    for metric in {entry.metric for entry in entries}:
        used = {label for q in queries if metric in q.metrics for label in follow(q, lambda name: None).used}
        for entry in (entry for entry in entries if entry.metric == metric):
            allowed.setdefault(entry.resource, set()).update(
                k for k in entry.keys(context) if names.state_label(k) in used
            )
    return {resource: tuple(sorted(keys)) for resource, keys in sorted(allowed.items()) if keys}


def with_limits(groups: Iterable[RuleGroup], metrics: Mapping[str, StoredMetric]) -> tuple[RuleGroup, ...]:
    """The groups, each with a `limit` on the series that one of its rules may give.

    A rule over the limit loses its whole result, and nodes that no pool declares count too. So the limit stops only a
    runaway join: it is ten times the largest record, and at least two series for each pod there can be.
    """

    def limit(group: RuleGroup) -> int:
        largest = max((metrics[rule.name].series for rule in group.rules if rule.name in metrics), default=0)
        return max(10 * largest, 2 * _MAX_PODS)

    return tuple(replace(group, limit=limit(group)) for group in groups)
