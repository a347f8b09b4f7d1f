"""The plan: everything that was decided about one fleet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from functools import cached_property
from typing import TypeVar

from fleetgen.dataclass import dataclass
from fleetgen.model import Alert, ClusterContext, Metric, Record, Runbook, Source
from fleetgen.model.kube_state import READ_BY_COMMANDS
from fleetgen.model.metrics import Basis, Kind
from fleetgen.model.queries import KUBE_STATE
from fleetgen.plan.dashboards.model import PlannedDashboard
from fleetgen.plan.scrapes import PlannedScrape
from fleetgen.problems import Problem
from fleetgen.promql.tree import Query
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.stack import KUBE_PROMETHEUS, Mode
from fleetgen.spec.vendor import Vendor

T = TypeVar("T")


@dataclass(frozen=True)
class AlertSettings:
    """An alert's settings for one pool and team. None stands for all that have no override of their own."""

    pool: str | None
    team: str | None
    enabled: bool
    for_: int
    severity: str
    thresholds: Mapping[str, float]
    labels: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Rule:
    """A recording or alerting rule as it is emitted, with its placeholders replaced."""

    declared: Record | Alert
    expr: str
    query: Query
    labels: Mapping[str, str]
    for_: int = 0
    keep_firing: int = 0
    annotations: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def inputs(self) -> tuple[str, ...]:
        """The metrics whose present values it reads."""
        later = self.declared.feeds if isinstance(self.declared, Record) else ""
        return tuple(name for name in self.query.metrics if name != later) if later else self.query.metrics


@dataclass(frozen=True)
class RuleGroup:
    name: str
    file: str  # under rules/
    interval: int
    rules: tuple[Rule, ...]
    limit: int = 0  # the most series that one of its rules may give; 0 for any number
    settle: int = 0  # how many seconds further behind the clock it runs than a hosted ruler's other groups


def alerts_in(groups: Iterable[RuleGroup]) -> list[Alert]:
    """The alerts that have a rule in these groups, each once."""
    declared = (rule.declared for group in groups for rule in group.rules)
    return list(dict.fromkeys(alert for alert in declared if isinstance(alert, Alert)))


@dataclass(frozen=True)
class StoredMetric:
    """A metric that a Prometheus holds."""

    declared: Metric | Record
    source: str  # a source's name, or "recorded"
    labels: frozenset[str]
    series: int
    basis: Basis

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def kind(self) -> Kind:
        return self.declared.kind

    @property
    def in_stack(self) -> bool:
        """Whether the monitoring stack would store the metric without fleetgen."""
        return isinstance(self.declared, Metric) and self.declared.source.in_stack


@dataclass(frozen=True)
class LeftOut:
    """A rule or panel that could never have a result, because a source does not publish these metrics."""

    name: str
    metrics: tuple[Metric, ...]


@dataclass(frozen=True)
class RuleSet:
    """Rules that one Prometheus evaluates: a cluster's own, or the fleet's."""

    context: ClusterContext  # for the fleet: the hub or, without one, the first cluster
    groups: tuple[RuleGroup, ...]
    metrics: Mapping[str, StoredMetric]  # all that its rules can read
    alert_settings: Mapping[str, tuple[AlertSettings, ...]]  # by alert, with those that are switched off
    absent: frozenset[str]  # metrics that a pack declares and that do not exist here

    @property
    def rules(self) -> Iterator[Rule]:
        return (rule for group in self.groups for rule in group.rules)

    @cached_property
    def records(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in self.rules if isinstance(rule.declared, Record)}

    def can_have(self, metric: str) -> bool:
        """Whether the metric may exist here. It is false only for those that are known to be absent."""
        return metric not in self.absent

    def with_inputs(self, metrics: Iterable[str], stop_at: Iterable[str] = ()) -> set[str]:
        """These metrics and all that they are recorded from, not following those in `stop_at`."""
        found, waiting = set(stop_at), list(metrics)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.records[name].query.metrics if name in self.records else ()
        return found


@dataclass(frozen=True)
class ClusterPlan(RuleSet):
    """What one cluster's Prometheus scrapes and evaluates."""

    scrapes: tuple[PlannedScrape, ...]
    allowlist: Mapping[str, tuple[str, ...]]  # Kubernetes label keys, by resource
    unpublished: tuple[Metric, ...]  # declared or read, and not published by their source here
    left_out: tuple[LeftOut, ...]

    def declared(self, kind: type[T]) -> list[T]:
        return self.context.declared(kind)

    @property
    def name(self) -> str:
        return self.context.name

    @property
    def scraped(self) -> list[Metric]:
        return [stored.declared for stored in self.metrics.values() if isinstance(stored.declared, Metric)]

    def read_from(self, source: Source) -> list[str]:
        """The sorted names of the metrics that are collected from one source."""
        return sorted(metric.name for metric in self.scraped if metric.source is source)

    @property
    def kube_state_metrics(self) -> list[str]:
        """The sorted names of the metrics of kube-state-metrics that rules, panels or commands read."""
        return sorted({*self.read_from(KUBE_STATE), *READ_BY_COMMANDS})

    def scrape_of(self, source: Source) -> PlannedScrape:
        return next(scrape for scrape in self.scrapes if scrape.source is source)

    @property
    def exporter_metrics(self) -> list[Metric]:
        """The scraped metrics that come from the GPU exporters."""
        return [metric for metric in self.scraped if metric.source in self.context.exporters]


@dataclass(frozen=True)
class Plan:
    """What every cluster and the hub collect and evaluate, and the fleet's dashboards and runbooks."""

    fleet: Fleet
    clusters: tuple[ClusterPlan, ...]
    hub: RuleSet  # the fleet's rules; without a hub, each cluster evaluates them for itself
    dashboards: tuple[PlannedDashboard, ...]
    runbooks: Mapping[str, Runbook]  # by alert
    problems: tuple[Problem, ...]
    # The rule sets that a hosted ruler evaluates, as it gets them. The keys are those of `rule_sets`.
    hosted: Mapping[str | None, RuleSet] = field(default_factory=dict)

    @property
    def rule_sets(self) -> dict[str | None, RuleSet]:
        """Each cluster's rules by its name, and the fleet's under None."""
        return {**{cluster.name: cluster for cluster in self.clusters}, None: self.hub}

    @property
    def emitted(self) -> dict[str | None, RuleSet]:
        """`rule_sets` as the output has them: the same rules, in a hosted ruler's groups where it evaluates them."""
        return {**self.rule_sets, **self.hosted}

    def clusters_with(self, vendor: Vendor) -> list[ClusterPlan]:
        """The clusters that have a pool of this vendor."""
        return [cluster for cluster in self.clusters if vendor in cluster.context.cluster.vendors]

    def clusters_on(self, *modes: Mode) -> list[ClusterPlan]:
        """The clusters whose stack has one of these modes."""
        return [cluster for cluster in self.clusters if cluster.context.cluster.stack.mode in modes]

    @property
    def kube_prometheus_clusters(self) -> list[ClusterPlan]:
        return self.clusters_on(*KUBE_PROMETHEUS)

    @property
    def alerts(self) -> list[Alert]:
        """The alerts that any cluster or the hub evaluates."""
        return alerts_in(group for rule_set in self.rule_sets.values() for group in rule_set.groups)
