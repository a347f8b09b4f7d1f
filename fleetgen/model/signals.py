"""What is collected, recorded and alerted on.

Queries are text with `$holes`; `fleetgen.kit.shared.holes` lists those that the plan fills.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fleetgen import names
from fleetgen.model.alert_tests import AlertTest, TestContext
from fleetgen.model.context import ClusterContext
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.model.simulation import Sample, SimCluster, SimDevice, SimTarget
from fleetgen.problems import Position

Kind = Literal["gauge", "counter"]
Basis = Literal["exact", "upper bound", "estimate"]
RuleScope = Literal["cluster", "fleet"]
Count = Callable[[ClusterContext], int]


@dataclass(frozen=True, eq=False)
class Source:
    """A kind of scrape target."""

    name: str
    job: Callable[[ClusterContext], str]
    per_node: bool = False  # one on each GPU node, and its series carry `node`; otherwise one in the cluster
    in_stack: bool = False  # the stack scrapes it anyway, so its series are part of the stack's own estimate
    pools: Callable[[ClusterContext], Collection[str]] = lambda context: ()  # if only their nodes have one
    labels: tuple[str, ...] = ()  # other labels that each of its targets has, such as `rack`
    scrape: Callable[[ClusterContext], ScrapeJob] | None = None  # None: something else configures its scrape
    count: Count | None = None  # its targets, where `per_node` does not say how many
    simulate: Callable[[ClusterContext, SimCluster], Iterable[SimTarget]] | None = None  # nor where they are

    @property
    def target_labels(self) -> tuple[str, ...]:
        """What relabeling puts on its series, besides `cluster`, `job` and `instance`."""
        return ("node",) * self.per_node + self.labels

    def covers(self, context: ClusterContext, pool: str) -> bool:
        """Whether each node of the pool has a target."""
        return self.per_node and pool in (self.pools(context) or [pool])

    def target_count(self, context: ClusterContext) -> int:
        if self.count or not self.per_node:
            return self.count(context) if self.count else 1
        return sum(pool.nodes.max for pool in context.pools if self.covers(context, pool.name))

    def targets(self, context: ClusterContext, sim: SimCluster) -> Iterable[SimTarget]:
        if self.simulate:
            return self.simulate(context, sim)
        if self.per_node:
            nodes = (node for node in sim.nodes if self.covers(context, node.pool))
            return (SimTarget(context, sim, node, node.name, {"node": node.name}) for node in nodes)
        return [SimTarget(context, sim, sim.control, sim.control.name)]


@dataclass(frozen=True, eq=False)
class Metric:
    """A scraped metric. It is collected, and counted, only if something reads it."""

    name: str
    source: Source
    labels: tuple[str, ...]
    series: Count
    simulate: Callable[[SimTarget], Iterable[Sample]]
    kind: Kind = "gauge"
    basis: Basis = "estimate"
    at: Position | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """A DCGM field. Reading it puts it in the counters file; its series follow from the hardware."""

    name: str
    help: str
    simulate: Callable[[SimDevice], float | Iterable[Sample]] = lambda device: 0
    kind: Kind = "gauge"
    labels: tuple[str, ...] = ()  # beyond those of every field
    starts_at: float = 0  # a simulated counter's first value
    at: Position | None = None


@dataclass(frozen=True, eq=False)
class KubeLabels:
    """Kubernetes labels that queries may read. Those that one does read are put on the allow-list."""

    resource: Literal["nodes", "namespaces", "pods"]
    keys: Callable[[ClusterContext], Iterable[str]]

    @property
    def metric(self) -> str:
        return names.labels_metric(self.resource)


@dataclass(frozen=True, eq=False)
class Record:
    """A recording rule. It is left out where its expression is None, or could never have a result."""

    name: str
    doc: str
    expr: str | Callable[[ClusterContext], str | None]
    series: Count
    kind: Kind = "gauge"
    basis: Basis = "exact"
    scope: RuleScope = "cluster"
    rollup: bool = False  # whether the long-term tiers keep it
    at: Position | None = None


@dataclass(frozen=True)
class Runbook:
    """Markdown. In commands, NODE, UUID, NAMESPACE and POD stand for the alert's labels."""

    means: str
    affects: str
    confirm: str
    act: str


@dataclass(frozen=True)
class Threshold:
    default: float
    doc: str
    minimum: float = 0
    maximum: float = 1e15


@dataclass(frozen=True, eq=False)
class Alert:
    """An alerting rule. Each threshold is a hole of its expression, and so is `$lasting`: 15 minutes plus its `for`,
    the range in which to look for a single event."""

    name: str
    doc: str
    severity: Literal["critical", "warning", "info"]
    for_: int  # its `for`, in seconds
    expr: str
    labels: tuple[str, ...]  # the labels that name its subject
    summary: str  # Go templates, as Prometheus expands them
    description: str
    runbook: Runbook
    cases: Callable[[TestContext], Iterable[AlertTest]]  # none, if this pool or team cannot raise it
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    owner: Literal["platform", "team"] = "platform"
    dashboard: str = "overview"
    scope: RuleScope = "cluster"  # "fleet": evaluated in the hub, if there is one
    at: Position | None = None
