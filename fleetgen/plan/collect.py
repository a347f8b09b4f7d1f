"""Works out what a Prometheus stores: the metrics that are read, the records, and their labels and series."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleetgen import names
from fleetgen.hardware.exporters import fields
from fleetgen.kit import Field, KubeLabels, Metric, Record, Site
from fleetgen.kit.shared import EXPORTER, FIELD_LABELS
from fleetgen.plan.model import Rule, Stored
from fleetgen.promql.flow import follow
from fleetgen.promql.tree import RATES, Query

RECORDED = "recorded"
_TARGET_LABELS = frozenset({"cluster", "job", "instance"})
_MOST_INSTANCES, _MOST_CARDS = 8, 16


def with_undeclared(declared: Iterable[Field], queries: Iterable[Query]) -> list[Field]:
    """Reading a DCGM field is enough to collect it. It is a counter if a query takes its rate."""
    known = {field.name: field for field in declared}
    selectors = [s for query in queries if not known.keys() >= fields().keys() & query.metrics for s in query.selectors]
    counters = {selector.metric for selector in selectors if selector.function in RATES}
    for name in sorted({selector.metric for selector in selectors} & fields().keys() - known.keys()):
        known[name] = Field(
            name, "Read by the spec's own rules or panels.", kind="counter" if name in counters else "gauge"
        )
    return list(known.values())


def scraped(site: Site, metrics: Sequence[Metric | Field], labels: Iterable[KubeLabels]) -> Iterator[Stored]:
    offered: dict[str, set[str]] = {}
    for entry in labels:
        offered.setdefault(entry.metric, set()).update(map(names.state_label, entry.keys(site)))
    for metric in metrics:
        if isinstance(metric, Field):
            series = sum(pool.cards * site.copies(pool, fields()[metric.name]) for pool in site.pools)
            yield Stored(metric, EXPORTER.name, _TARGET_LABELS | {*FIELD_LABELS, *metric.labels}, series, "upper bound")
        else:
            own = {*metric.labels, *offered.get(metric.name, ()), *metric.source.target_labels}
            if metric.name == "up":  # every target has it
                own.update(
                    label for other in metrics if isinstance(other, Metric) for label in other.source.target_labels
                )
            yield Stored(metric, metric.source.name, _TARGET_LABELS | own, metric.series(site), metric.basis)


def with_records(site: Site, inputs: Mapping[str, Stored], rules: Iterable[Rule]) -> dict[str, Stored]:
    """The inputs, and each record with the labels that its query leaves it."""
    stored = dict(inputs)
    for rule in rules:
        if isinstance(record := rule.declared, Record):
            labels = follow(rule.query, lambda name: stored[name].labels if name in stored else None).labels
            stored[record.name] = Stored(record, RECORDED, labels | set(rule.labels), record.series(site), record.basis)
    return stored


def allowlist(site: Site, labels: Iterable[KubeLabels], queries: Iterable[Query]) -> dict[str, tuple[str, ...]]:
    """The Kubernetes labels that a query names."""
    entries, readers = list(labels), list(queries)
    allowed: dict[str, set[str]] = {}
    for metric in {entry.metric for entry in entries}:
        used = {label for q in readers if metric in q.metrics for label in follow(q, lambda name: None).used}
        for entry in (entry for entry in entries if entry.metric == metric):
            allowed.setdefault(entry.resource, set()).update(
                k for k in entry.keys(site) if names.state_label(k) in used
            )
    return {resource: tuple(sorted(keys)) for resource, keys in sorted(allowed.items()) if keys}


def sample_limit(site: Site, field_count: int) -> int:
    """One sample over the limit discards the whole scrape, so this is twice what the largest node could need: one
    that no pool declares, or whose cards are all partitioned at run time."""
    devices = max(pool.gpus_per_node.most * pool.replicas for pool in site.pools) * _MOST_INSTANCES
    return 2 * field_count * max(devices, _MOST_CARDS * _MOST_INSTANCES)
