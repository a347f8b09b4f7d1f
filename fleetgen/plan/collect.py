"""Works out what a Prometheus stores: the metrics that are read, the records, and their labels and series."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from fleetgen import names
from fleetgen.model import ClusterContext, Field, KubeLabels, Metric, Record, Source
from fleetgen.model.queries import EXPORTER, FIELD_LABELS
from fleetgen.plan.model import Rule, RuleGroup, StoredMetric
from fleetgen.promql.flow import follow
from fleetgen.promql.tree import RATES, Query
from fleetgen.vendors.nvidia.exporter.versions import fields

RECORDED = "recorded"
_TARGET_LABELS = frozenset({"cluster", "job", "instance"})
_MAX_INSTANCES, _MAX_CARDS = 8, 16
_MAX_PODS = 150_000  # that Kubernetes supports in a cluster
OF_EVERY_TARGET = (
    "up",
    "scrape_duration_seconds",
    "scrape_samples_scraped",
    "scrape_samples_post_metric_relabeling",
    "scrape_series_added",
)


def with_undeclared(declared: Iterable[Field], queries: Iterable[Query]) -> list[Field]:
    """Reading a DCGM field is enough to collect it. It is a counter if a query takes its rate."""
    known = {field.name: field for field in declared}
    selectors = [s for query in queries if not known.keys() >= fields().keys() & query.metrics for s in query.selectors]
    counters = {selector.metric for selector in selectors if selector.function in RATES}
    counters -= {name for name in counters & fields().keys() if fields()[name].is_rate}
    for name in sorted({selector.metric for selector in selectors} & fields().keys() - known.keys()):
        known[name] = Field(
            name, "Read by the spec's own rules or panels.", kind="counter" if name in counters else "gauge"
        )
    return list(known.values())


def with_old_fields(context: ClusterContext, read: Sequence[Metric | Field]) -> list[Metric | Field]:
    """Also the fields that our scrape stores only for those who read them already."""
    ours = [fields()[metric.name] for metric in read if isinstance(metric, Field)]
    rows = () if context.exporter.scraped_elsewhere else context.exporter.old_fields
    old = (row for row in rows if not any(map(row.stands_for, ours)))
    return [*read, *(Field(row.name, row.help, kind="counter" if row.kind == "counter" else "gauge") for row in old)]


def scraped(
    context: ClusterContext, metrics: Sequence[Metric | Field], labels: Iterable[KubeLabels]
) -> Iterator[StoredMetric]:
    other_targets = sum(source.target_count(context) for source in own_sources(metrics))
    offered: dict[str, set[str]] = {}
    for entry in labels:
        offered.setdefault(entry.metric, set()).update(map(names.state_label, entry.keys(context)))
    for metric in metrics:
        if isinstance(metric, Field):
            own = {*FIELD_LABELS, *metric.labels}
            yield StoredMetric(
                metric, EXPORTER.name, _TARGET_LABELS | own, context.field_series(metric.name), "upper bound"
            )
        else:
            own = {*metric.labels, *offered.get(metric.name, ()), *metric.source.target_labels}
            if metric.name == "up":  # every target has it
                own.update(
                    label for other in metrics if isinstance(other, Metric) for label in other.source.target_labels
                )
            series = metric.series(context) + (other_targets if metric.name in OF_EVERY_TARGET else 0)
            yield StoredMetric(metric, metric.source.name, _TARGET_LABELS | own, series, metric.basis)


def own_sources(metrics: Iterable[Metric | Field]) -> list[Source]:
    """Those that are scraped for our sake alone, the exporter aside."""
    return list(dict.fromkeys(m.source for m in metrics if isinstance(m, Metric) and m.source.scrape))


def with_records(
    context: ClusterContext, inputs: Mapping[str, StoredMetric], rules: Iterable[Rule]
) -> dict[str, StoredMetric]:
    """The inputs, and each record with the labels that its query leaves it."""
    stored = dict(inputs)
    for rule in rules:
        if isinstance(record := rule.declared, Record):
            labels = follow(rule.query, lambda name: stored[name].labels if name in stored else None).labels
            stored[record.name] = StoredMetric(
                record, RECORDED, labels | set(rule.labels), record.series(context), record.basis
            )
    return stored


def allowlist(
    context: ClusterContext, labels: Iterable[KubeLabels], queries: Iterable[Query]
) -> dict[str, tuple[str, ...]]:
    """The Kubernetes labels that a query names."""
    entries, readers = list(labels), list(queries)
    allowed: dict[str, set[str]] = {}
    for metric in {entry.metric for entry in entries}:
        used = {label for q in readers if metric in q.metrics for label in follow(q, lambda name: None).used}
        for entry in (entry for entry in entries if entry.metric == metric):
            allowed.setdefault(entry.resource, set()).update(
                k for k in entry.keys(context) if names.state_label(k) in used
            )
    return {resource: tuple(sorted(keys)) for resource, keys in sorted(allowed.items()) if keys}


def sample_limit(context: ClusterContext, field_count: int) -> int:
    """One sample over the limit discards the whole scrape, so this is twice what the largest node could need: one
    that no pool declares, or whose cards are all partitioned at run time."""
    devices = max(pool.gpus_per_node.max * pool.replicas for pool in context.pools) * _MAX_INSTANCES
    return 2 * field_count * max(devices, _MAX_CARDS * _MAX_INSTANCES)


def with_limits(groups: Iterable[RuleGroup], metrics: Mapping[str, StoredMetric]) -> tuple[RuleGroup, ...]:
    """A rule over its group's limit loses its whole result, and nodes that no pool declares count too. So the limit
    stops only a runaway join: it is ten times the largest record, and at least two series for each pod there can be."""

    def limit(group: RuleGroup) -> int:
        largest = max((metrics[rule.name].series for rule in group.rules if rule.name in metrics), default=0)
        return max(10 * largest, 2 * _MAX_PODS)

    return tuple(replace(group, limit=limit(group)) for group in groups)
