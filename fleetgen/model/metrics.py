"""Scraped metrics, and the sources that publish them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY
from typing import Literal

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.model.simulation import Sample, SimCluster, SimTarget
from fleetgen.problems import Position

Kind = Literal["gauge", "counter"]
Basis = Literal["exact", "upper bound", "estimate"]
Count = Callable[[ClusterContext], int]


@dataclass(frozen=True, eq=False)
class Source:
    """A kind of scrape target, such as kube-state-metrics or the nodes' BMCs."""

    name: str
    job: Callable[[ClusterContext], str]
    per_node: bool = False  # a target on each GPU node, whose series have `node`; otherwise one in the cluster
    in_stack: bool = False  # the stack scrapes it anyway, so its series are part of the stack's own estimate
    pools: Callable[[ClusterContext], Collection[str]] = lambda context: ()  # those with targets; empty for all
    labels: tuple[str, ...] = ()  # other labels that each of its targets has, such as `rack`
    scrape: Callable[[ClusterContext], ScrapeJob] | None = None  # None: something else configures its scrape
    count: Count | None = None  # the number of targets, where `per_node` does not give it
    # The simulated targets, where `per_node` does not give them.
    simulate: Callable[[ClusterContext, SimCluster], Iterable[SimTarget]] | None = None
    core: bool = False  # every cluster needs this source, and doctor has dedicated checks for it
    holder_labels: tuple[str, ...] = ()  # labels that can change on a series without resetting its counter
    unread_labels: int = 0  # how many labels its series have beyond those that its metrics declare
    later_labels: tuple[str, ...] = ()  # gained since the first release, so a limit on labels only warns of them

    @property
    def target_labels(self) -> tuple[str, ...]:
        """The labels that relabeling puts on its series, besides `cluster`, `job` and `instance`."""
        return ("node", *self.labels) if self.per_node else self.labels

    def covers(self, context: ClusterContext, pool: str) -> bool:
        """Whether each node of the pool has a target of this source."""
        return self.per_node and pool in (self.pools(context) or [pool])

    def target_count(self, context: ClusterContext) -> int:
        if self.count:
            return self.count(context)
        if not self.per_node:
            return 1
        return sum(pool.nodes.max for pool in context.pools if self.covers(context, pool.name))

    def targets(self, context: ClusterContext, sim: SimCluster) -> Iterable[SimTarget]:
        """The source's targets in a simulated cluster."""
        if self.simulate:
            return self.simulate(context, sim)
        if self.per_node:
            nodes = (node for node in sim.nodes if self.covers(context, node.pool))
            return (SimTarget(context, sim, node, node.name, {"node": node.name}) for node in nodes)
        return [SimTarget(context, sim, sim.control, sim.control.name)]

    def published_as(self, context: ClusterContext, metric: Metric) -> str | None:
        """The name under which the source publishes the metric in this cluster, or None if it does not."""
        return metric.name


@dataclass(frozen=True, eq=False)
class Metric:
    """A scraped metric. It is collected, and counted in the budget, only if a rule or a panel reads it."""

    name: str
    source: Source
    labels: tuple[str, ...]
    series: Count
    simulate: Callable[[SimTarget], Iterable[Sample]]
    kind: Kind = "gauge"
    basis: Basis = "estimate"
    _: KW_ONLY
    doc: str = ""
    starts_at: float = 0  # a simulated counter's first value
    stops_at: float | None = None  # a narrow counter's highest value; an infinite growth simulates it there
    clock: bool = False  # a gauge that tells the time, and so grows by 1 each simulated second
    exists: Callable[[ClusterContext], bool] = lambda context: True  # where it does not, its rules are left out
    custom: bool = False  # the spec declares it, or only the spec's own queries read it
    at: Position | None = None


@dataclass(frozen=True, eq=False)
class KubeLabels:
    """Kubernetes labels that queries may read. Those that a query does read go on kube-state-metrics' allow-list."""

    resource: Literal["nodes", "namespaces", "pods"]
    keys: Callable[[ClusterContext], Iterable[str]]

    @property
    def metric(self) -> str:
        return names.labels_metric(self.resource)


@dataclass(frozen=True, eq=False)
class PodAnnotations:
    """Annotations of pods that a pack's queries read. They go on kube-state-metrics' allow-list of annotations."""

    keys: tuple[str, ...]
