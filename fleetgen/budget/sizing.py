"""What a Prometheus must hold, and what that takes.

docs/guides/budgets.md gives the origin of each constant.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model import ClusterContext, Metric
from fleetgen.model.metrics import Basis
from fleetgen.plan import collect
from fleetgen.plan.model import ClusterPlan, RuleSet, StoredMetric
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.sections.retention import RETENTION

BASE_STACK = "base stack"
GIB = 2**30
USABLE = 0.8  # the share of a volume that data may fill; compaction needs the rest

# kube-prometheus-stack's own series. Only the first and last are from counts; the others are judgements.
_CONTROL_PLANE, _PER_NODE, _PER_CARD_OF_HOST, _PER_POD = 50_000, 4_000, 500, 40
_STACK_INTERVAL = 30

_IDLE_BYTES, _ACTIVE_BYTES, _ENDED_BYTES = 300e6, 4200, 3000  # resident memory
_ENDED_STAY = 3 * HOUR  # in the head, and in the write-ahead log
_HEADROOM = 1.25  # for queries
_CPU_PER_SAMPLE, _CPU_HEADROOM, _IDLE_CORES = 5e-6, 3, 0.1  # a rule takes as long for each series in or out

_STACK_SAMPLE, _SCRAPED_SAMPLE, _RECORDED_SAMPLE, _ROLLUP_SAMPLE, _LOGGED_SAMPLE = 2, 3.5, 4, 8, 7.4  # bytes
INDEX_BYTES = 150  # for each series in each block
_BLOCK = 2 * HOUR
_OVERSTAY = 1.1  # a block spans up to a tenth of the retention, and is deleted whole


@dataclass(frozen=True)
class SeriesLoad:
    """Series from one source."""

    source: str
    series: int
    basis: Basis
    churn: float = 0  # series a day that end and are replaced
    samples: float = 0  # a second
    written: float = 0  # bytes a second, in chunks


def total(source: str, lines: Iterable[SeriesLoad]) -> SeriesLoad:
    """Their sum is as sure as the least sure part."""
    every = list(lines)
    return SeriesLoad(
        source,
        sum(line.series for line in every),
        max((line.basis for line in every if line.series), key=get_args(Basis).index, default="exact"),
        sum(line.churn for line in every),
        sum(line.samples for line in every),
        sum(line.written for line in every),
    )


def by_source(lines: Iterable[SeriesLoad]) -> tuple[SeriesLoad, ...]:
    """The largest first."""
    grouped: dict[str, list[SeriesLoad]] = {}
    for line in lines:
        grouped.setdefault(line.source, []).append(line)
    sums = (total(source, its) for source, its in grouped.items())
    return tuple(sorted((line for line in sums if line.series or line.churn), key=lambda line: -line.series))


@dataclass(frozen=True)
class Sizing:
    """What one tier holds and needs. All but the series are estimates."""

    tier: str
    lines: tuple[SeriesLoad, ...]
    retention: int  # seconds
    dollars: float  # a month
    disk_bytes: float = 0
    memory_bytes: float = 0  # the rest is 0 for a tier that is no server of ours
    memory_mib: int = 0  # to request
    millicores: int = 0
    volume_gib: int = 0

    @property
    def total(self) -> SeriesLoad:
        return total("total", self.lines)

    @property
    def series(self) -> int:
        return self.total.series

    @property
    def requests(self) -> dict[str, str]:
        return {"cpu": f"{self.millicores}m", "memory": f"{self.memory_mib}Mi"}


def rounded_up(amount: float, unit: int) -> int:
    return unit * math.ceil(amount / unit)


def volume_for(disk_bytes: float) -> int:
    return rounded_up(max(1, disk_bytes / USABLE / GIB), 10)


def monthly_cost(fleet: Fleet, memory_mib: int, millicores: int, volume_gib: int) -> float:
    prices = BUDGETS.of(fleet).prices
    return memory_mib / 1024 * prices.memory_gib + millicores / 1000 * prices.cpu_core + volume_gib * prices.disk_gib


def server(
    fleet: Fleet, tier: str, lines: Iterable[SeriesLoad], retention: int, rules: RuleSet | None = None
) -> Sizing:
    """A Prometheus that holds these series and evaluates these rules."""
    sources = by_source(lines)
    held = total("", sources)
    memory = _IDLE_BYTES + _ACTIVE_BYTES * held.series + _ENDED_BYTES * held.churn * _ENDED_STAY / DAY
    index = INDEX_BYTES * (held.series / _BLOCK + held.churn / DAY)
    disk = (held.written + index) * retention * _OVERSTAY + held.samples * _LOGGED_SAMPLE * _ENDED_STAY
    cores = _IDLE_CORES + _CPU_HEADROOM * _CPU_PER_SAMPLE * (held.samples + (_series_read(rules) if rules else 0))
    sizes = (
        rounded_up(memory * _HEADROOM / 2**20, 256),
        rounded_up(cores * 1000, 50),
        BUDGETS.of(fleet).volumes_gib.get(tier) or volume_for(disk),
    )
    return Sizing(tier, sources, retention, monthly_cost(fleet, *sizes), disk, memory, *sizes)


def _series_read(rule_set: RuleSet) -> float:
    """By its rules, a second."""
    reads = ((name, group.interval) for group in rule_set.groups for rule in group.rules for name in rule.query.metrics)
    return sum(rule_set.metrics[name].series / interval for name, interval in reads if name in rule_set.metrics)


def _line(
    context: ClusterContext, source: str, series: int, basis: Basis, step: int, size: float, of_pods: bool = False
) -> SeriesLoad:
    churn = series * DAY / BUDGETS.of(context.fleet).assume.pod_lifetime * of_pods
    return SeriesLoad(source, series, basis, churn, series / step, size * series / step)


def metric_lines(rule_set: RuleSet, metrics: Iterable[str]) -> dict[str, SeriesLoad]:
    """By metric. A series with a `pod` label is replaced whenever its pod is."""
    context = rule_set.context
    steps = {rule.name: group.interval for group in rule_set.groups for rule in group.rules}

    def line(stored: StoredMetric) -> SeriesLoad:
        source, step, size = stored.source, steps.get(stored.name, context.fleet.interval), _SCRAPED_SAMPLE
        if source == collect.RECORDED:
            size = _ROLLUP_SAMPLE if step > 2 * MINUTE else _RECORDED_SAMPLE
            # So that a few guessed series do not make an estimate of all the others.
            source += " (by namespace)" * (stored.basis == "estimate" and stored.name.startswith("namespace:"))
        elif isinstance(stored.declared, Metric) and stored.declared.source.scrape:
            step = max(step, stored.declared.source.scrape(context).min_interval)
        return _line(context, source, stored.series, stored.basis, step, size, "pod" in stored.labels)

    return {name: line(rule_set.metrics[name]) for name in metrics}


def _base_stack(context: ClusterContext) -> Iterator[SeriesLoad]:
    of_pods = _PER_POD * context.pods
    series = _CONTROL_PLANE + _PER_NODE * context.nodes + _PER_CARD_OF_HOST * context.cards + of_pods
    series = BUDGETS.of(context.fleet).assume.base_series.get(context.name, series)
    yield _line(context, BASE_STACK, min(series, of_pods), "estimate", _STACK_INTERVAL, _STACK_SAMPLE, of_pods=True)
    yield _line(context, BASE_STACK, max(0, series - of_pods), "estimate", _STACK_INTERVAL, _STACK_SAMPLE)


def _unread(cluster: ClusterPlan) -> Iterator[SeriesLoad]:
    """The series that our scrapes and exporter settings cause although no rule or panel reads them."""
    context = cluster.context
    per_target = sum(name not in cluster.metrics for name in collect.OF_EVERY_TARGET)
    for source in (scrape.source for scrape in cluster.scrapes):
        series = per_target * source.target_count(context)
        yield _line(context, source.name, series, "upper bound", context.fleet.interval, _SCRAPED_SAMPLE)
    series = sum(exporter.series_scraped_elsewhere(context, cluster.scraped) for exporter in context.exporters)
    yield _line(
        context, "exporter (your monitor)", series, "upper bound", _STACK_INTERVAL, _SCRAPED_SAMPLE, of_pods=True
    )


def cluster_sizing(cluster: ClusterPlan, more: Sequence[SeriesLoad] = ()) -> Sizing:
    """Of a cluster's own Prometheus, were it to hold `more` as well."""
    context = cluster.context
    ours = metric_lines(cluster, (name for name, stored in cluster.metrics.items() if not stored.in_stack))
    lines = [*_base_stack(context), *ours.values(), *_unread(cluster), *more]
    return server(context.fleet, "raw", lines, RETENTION.of(context.fleet).raw, cluster)
