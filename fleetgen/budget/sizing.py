"""Counts the series that a Prometheus must hold, and the memory, CPU and disk that they take.

docs/guides/budgets.md gives the origin of each constant.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from fleetgen.budget.additions import released_base
from fleetgen.budget.base_stack import estimated
from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.memo import once_for_each
from fleetgen.model import ClusterContext, Metric
from fleetgen.model.metrics import Basis
from fleetgen.model.queries import CADVISOR
from fleetgen.model.storage import local_retention
from fleetgen.plan import collect
from fleetgen.plan.model import ClusterPlan, RuleSet, StoredMetric
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.budgets import BUDGETS, CLAIM_GIB
from fleetgen.spec.sections.retention import RETENTION

BASE_STACK = "base stack"
BY_NAMESPACE, YOUR_MONITOR = f"{collect.RECORDED} (by namespace)", "exporter (your monitor)"
GIB = 2**30
USABLE = 0.8  # the share of a volume that data may fill; compaction needs the rest

_STACK_INTERVAL = 30
# The `plain` stack's own series. The first three were counted, and the last is an estimate.
_OF_PROMETHEUS, _KEPT_PER_NODE, _KEPT_PER_POD, _CGROUPS_PER_POD = 1_100, 34, 22, 3

_IDLE_BYTES, _ACTIVE_BYTES, _ENDED_BYTES = 300e6, 4200, 3000  # resident memory
_ENDED_SERIES_KEPT = 3 * HOUR  # how long a series stays in the head and the write-ahead log after it ends
_HEADROOM = 1.25  # for queries
_CPU_PER_SAMPLE, _CPU_HEADROOM, _IDLE_CORES = 5e-6, 3, 0.1  # a rule takes as long for each series in or out

_STACK_SAMPLE, _SCRAPED_SAMPLE, _RECORDED_SAMPLE, _ROLLUP_SAMPLE, _LOGGED_SAMPLE = 2, 3.5, 4, 8, 7.4  # bytes
INDEX_BYTES = 150  # for each series in each block
_BLOCK = 2 * HOUR
_RETENTION_OVERSHOOT = 1.1  # a block spans up to a tenth of the retention, and is deleted whole


@dataclass(frozen=True)
class SeriesLoad:
    """The series from one source, with their churn and their rate of samples."""

    source: str
    series: int
    basis: Basis
    churn: float = 0  # series a day that end and are replaced
    samples: float = 0  # samples a second
    written: float = 0  # bytes a second, in chunks


def total(source: str, loads: Iterable[SeriesLoad]) -> SeriesLoad:
    """The sum of the loads. It is an estimate if any of them is, or else an upper bound if any of them is."""
    parts = list(loads)
    return SeriesLoad(
        source,
        sum(load.series for load in parts),
        max((load.basis for load in parts if load.series), key=get_args(Basis).index, default="exact"),
        sum(load.churn for load in parts),
        sum(load.samples for load in parts),
        sum(load.written for load in parts),
    )


def by_source(loads: Iterable[SeriesLoad]) -> tuple[SeriesLoad, ...]:
    """The loads summed for each source, the largest first."""
    grouped: dict[str, list[SeriesLoad]] = {}
    for load in loads:
        grouped.setdefault(load.source, []).append(load)
    sums = (total(source, parts) for source, parts in grouped.items())
    return tuple(sorted((load for load in sums if load.series or load.churn), key=lambda load: -load.series))


@dataclass(frozen=True)
class Sizing:
    """The series that one server or store holds, and the resources that it needs. The resources are estimates."""

    tier: str
    loads: tuple[SeriesLoad, ...]
    retention: int  # seconds
    dollars: float  # the monthly cost
    disk_bytes: float = 0
    memory_bytes: float = 0  # this and the fields below are 0 unless fleetgen runs the server
    memory_mib: int = 0  # the pod's memory request
    millicores: int = 0
    volume_gib: int = 0  # what its claim must have: the spec's size, or else what the data takes
    claim_gib: int = 0  # what its claim template asks for: the spec's size, or else a default
    needed_gib: int = 0  # as `volume_gib`, but the estimate even if the spec's size is smaller and is not refused

    @property
    def total(self) -> SeriesLoad:
        return total("total", self.loads)

    @property
    def series(self) -> int:
        return self.total.series

    @property
    def requests(self) -> dict[str, str]:
        return {"cpu": f"{self.millicores}m", "memory": f"{self.memory_mib}Mi"}


def rounded_up(amount: float, unit: int) -> int:
    return unit * math.ceil(amount / unit)


def volume_for(disk_bytes: float) -> int:
    """The size in GiB of a volume for this much data."""
    return rounded_up(max(1, disk_bytes / USABLE / GIB), 10)


def memory_within(request_gib: float) -> float:
    """The most bytes that a server may need if it is to request no more than this."""
    return 1024 * request_gib // 256 * 256 * 2**20 / _HEADROOM


def with_room(volume_gib: int) -> int:
    """A size for the spec that is half as large again, since a spec that outgrows its size is refused."""
    return rounded_up(1.5 * volume_gib, 10)


def monthly_cost(fleet: Fleet, memory_mib: int, millicores: int, volume_gib: int) -> float:
    prices = BUDGETS.of(fleet).prices
    return memory_mib / 1024 * prices.memory_gib + millicores / 1000 * prices.cpu_core + volume_gib * prices.disk_gib


def claim_for(fleet: Fleet, tier: str) -> int:
    """The size in GiB of a tier's claim template. It does not depend on the size of the fleet."""
    return BUDGETS.of(fleet).volumes_gib.get(tier) or CLAIM_GIB[tier]


def server_sizing(
    fleet: Fleet,
    tier: str,
    loads: Iterable[SeriesLoad],
    retention: int,
    rules: RuleSet | None = None,
    *,
    claimed: bool = True,
) -> Sizing:
    """Sizes a Prometheus that holds these series and evaluates these rules. `claimed`: the output claims its volume."""
    sources = by_source(loads)
    summed = total("", sources)
    memory = _IDLE_BYTES + _ACTIVE_BYTES * summed.series + _ENDED_BYTES * summed.churn * _ENDED_SERIES_KEPT / DAY
    index = INDEX_BYTES * (summed.series / _BLOCK + summed.churn / DAY)
    disk = (
        summed.written + index
    ) * retention * _RETENTION_OVERSHOOT + summed.samples * _LOGGED_SAMPLE * _ENDED_SERIES_KEPT
    cores = _IDLE_CORES + _CPU_HEADROOM * _CPU_PER_SAMPLE * (summed.samples + (_series_read(rules) if rules else 0))
    requests = rounded_up(memory * _HEADROOM / 2**20, 256), rounded_up(cores * 1000, 50)
    volume = BUDGETS.of(fleet).volumes_gib.get(tier) or volume_for(disk)
    claim = claim_for(fleet, tier) if claimed else 0
    dollars = monthly_cost(fleet, *requests, max(volume, claim))
    return Sizing(tier, sources, retention, dollars, disk, memory, *requests, volume, claim, volume)


def _series_read(rule_set: RuleSet) -> float:
    """Samples that this server's rules read each second."""
    reads = ((name, group.interval) for group in rule_set.groups for rule in group.rules for name in rule.query.metrics)
    return sum(rule_set.metrics[name].series / interval for name, interval in reads if name in rule_set.metrics)


def _load(
    context: ClusterContext, source: str, series: int, basis: Basis, step: float, size: float, of_pods: bool = False
) -> SeriesLoad:
    churn = series * DAY / BUDGETS.of(context.fleet).assume.pod_lifetime if of_pods else 0
    return SeriesLoad(source, series, basis, churn, series / step, size * series / step)


def metric_loads(rule_set: RuleSet, metrics: Iterable[str]) -> dict[str, SeriesLoad]:
    """The load of each of these metrics, by name. A series with a `pod` label is replaced whenever its pod is."""
    context = rule_set.context
    steps = {rule.name: group.interval for group in rule_set.groups for rule in group.rules}

    def load(stored: StoredMetric) -> SeriesLoad:
        source, step, size = stored.source, steps.get(stored.name, context.fleet.interval), _SCRAPED_SAMPLE
        if source == collect.RECORDED:
            size = _ROLLUP_SAMPLE if step > 2 * MINUTE else _RECORDED_SAMPLE
            if stored.basis == "estimate" and stored.name.startswith("namespace:"):
                source = BY_NAMESPACE  # so that a few estimated series do not mark all the records as estimates
        elif isinstance(stored.declared, Metric) and stored.declared.source.scrape:
            step = max(step, stored.declared.source.scrape(context).min_interval)
        return _load(context, source, stored.series, stored.basis, step, size, "pod" in stored.labels)

    return {name: load(rule_set.metrics[name]) for name in metrics}


def _base_stack(cluster: ClusterPlan, as_released: bool) -> Iterator[SeriesLoad]:
    context = cluster.context
    base = released_base(context) if as_released else estimated(context)
    churning = min(base.series, base.of_gpu_pods)
    yield _load(context, BASE_STACK, churning, "estimate", base.interval, _STACK_SAMPLE, of_pods=True)
    yield _load(context, BASE_STACK, base.series - churning, "estimate", base.interval, _STACK_SAMPLE)


def _plain_base(cluster: ClusterPlan) -> Iterator[SeriesLoad]:
    """What a `plain` Prometheus keeps of itself, kube-state-metrics and cAdvisor. The user's own jobs are unknown."""
    context = cluster.context
    pods = context.pods + BUDGETS.of(context.fleet).assume.pods_per_node * context.nodes
    of_pods = pods * (_KEPT_PER_POD + _CGROUPS_PER_POD * len(cluster.read_from(CADVISOR)))
    series = _OF_PROMETHEUS + _KEPT_PER_NODE * context.nodes + of_pods
    series = BUDGETS.of(context.fleet).assume.base_series.get(context.name, series)
    churning, step = min(series, of_pods * context.pods // max(1, pods)), context.fleet.interval
    yield _load(context, BASE_STACK, churning, "estimate", step, _STACK_SAMPLE, of_pods=True)
    yield _load(context, BASE_STACK, series - churning, "estimate", step, _STACK_SAMPLE)


def _unread(cluster: ClusterPlan) -> Iterator[SeriesLoad]:
    """The series that our scrapes and exporter settings cause although no rule or panel reads them."""
    context = cluster.context
    per_target = sum(name not in cluster.metrics for name in collect.OF_EVERY_TARGET)
    for source in (scrape.source for scrape in cluster.scrapes):
        series = per_target * source.target_count(context)
        yield _load(context, source.name, series, "upper bound", context.fleet.interval, _SCRAPED_SAMPLE)
    series = sum(exporter.series_scraped_elsewhere(context, cluster.scraped) for exporter in context.exporters)
    yield _load(context, YOUR_MONITOR, series, "upper bound", _STACK_INTERVAL, _SCRAPED_SAMPLE, of_pods=True)


def cluster_sizing(cluster: ClusterPlan, more: Sequence[SeriesLoad] = (), *, as_released: bool = False) -> Sizing:
    """Sizes a cluster's own Prometheus. `more` are series that it would hold beyond those of the plan.

    `as_released`: with the first release's estimate of the base stack.
    """
    return _cluster_sizing(cluster, more, as_released) if more or as_released else _sizing_as_planned(cluster)


@once_for_each
def _sizing_as_planned(cluster: ClusterPlan) -> Sizing:
    return _cluster_sizing(cluster, (), False)


def _cluster_sizing(cluster: ClusterPlan, more: Sequence[SeriesLoad], as_released: bool) -> Sizing:
    context = cluster.context
    ours = metric_loads(cluster, (name for name, stored in cluster.metrics.items() if not stored.in_stack))
    base, kept = _base_stack(cluster, as_released), RETENTION.of(context.fleet).raw
    if context.cluster.stack.mode == "plain":
        base, kept = _plain_base(cluster), local_retention(context.fleet, context.cluster)
    loads = [*base, *ours.values(), *_unread(cluster), *more]
    return server_sizing(context.fleet, "raw", loads, kept, cluster, claimed=context.cluster.stack.managed)
