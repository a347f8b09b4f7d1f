"""Recording rules and alerts. Their queries have `$placeholders`, which `fleetgen.model.queries` lists.

A rule that reads another rule group may lag it by one interval, so rules that must add up at each instant name the
same group. Within a group, and among the groups, each rule is evaluated after the records that it reads.

A `slow` rule runs every few minutes, in a group of its own. That suits what only charts read, and an alert that waits
long anyway. It does not suit a counter, whose `rate()` needs every sample, or a record whose samples are added up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.model.alert_tests import AlertTest, TestContext
from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Basis, Count, Kind
from fleetgen.model.remedies import Remedy
from fleetgen.problems import Position
from fleetgen.spec.stack import Mode

KEEP_FIRING = 5 * MINUTE  # so that a missed scrape does not resolve an alert and fire it again

RuleScope = Literal["cluster", "fleet"]
# How the long-term tiers average a record. While a `sum` has no series it counts as 0; a `gauge` is then unknown.
Rollup = Literal["sum", "gauge"]


@dataclass(frozen=True, eq=False)
class Record:
    """A recording rule. It is left out where its expression is None, or could never have a result.

    The packs of several vendors may each declare a record of one name. They become one rule with all their series.
    """

    name: str
    doc: str
    expr: str | Callable[[ClusterContext], str | None]
    series: Count
    kind: Kind = "gauge"
    basis: Basis = "exact"
    scope: RuleScope = "cluster"
    rollup: Rollup | None = None  # None: the long-term tiers do not keep it
    group: str = ""  # its rule group, if not its pack's
    # Records of a group with the same word here add up, and stay together where a hosted ruler's limit splits it.
    together: str = ""
    reads_itself: bool = False  # it keeps a state, by reading what it recorded before
    feeds: str = ""  # such a record that reads this one, and of which this one therefore reads only the past
    slow: bool = False
    optional: bool = False  # a lean fleet goes without it, and the rules that read it have its query in its place
    custom: bool = False  # the spec declares it
    at: Position | None = None


@dataclass(frozen=True)
class Runbook:
    """An alert's runbook, in Markdown. In commands, NODE, UUID, NAMESPACE and POD stand for the alert's labels."""

    means: str
    affects: str
    confirm: str
    act: str  # what the steps of the alert's remedy, which come before this text, leave unsaid


@dataclass(frozen=True)
class VendorSteps:
    """One vendor's commands for the runbooks of vendor-neutral alerts. They are appended to each runbook's text."""

    alerts: tuple[str, ...]
    confirm: str = ""
    act: str = ""


@dataclass(frozen=True)
class StackSteps:
    """One stack's text for the runbooks whose own text assumes kube-prometheus-stack.

    Each part that is given replaces the runbook's own or, where other clusters still need that, follows it.
    """

    mode: Mode
    alerts: tuple[str, ...]
    means: str = ""
    confirm: str = ""
    act: str = ""
    phrases: Mapping[str, str] = field(default_factory=dict)  # the words to replace, in parts that otherwise hold


@dataclass(frozen=True)
class Threshold:
    """A number in an alert's query that the spec can change."""

    default: float
    doc: str
    minimum: float = 0
    maximum: float = 1e15


@dataclass(frozen=True, eq=False)
class Alert:
    """An alerting rule, with its runbook and tests.

    Each threshold is a placeholder of its query. So is `$lasting`, the range in which to look for a single event: 15
    minutes plus the alert's `for`. A threshold hides any other placeholder of the same name.
    """

    name: str
    doc: str  # when it fires
    severity: Literal["critical", "warning", "info"]
    for_: int  # seconds
    expr: str | Callable[[ClusterContext], str]
    labels: tuple[str, ...]  # the labels that identify what the alert is about, such as `node`
    summary: str  # this and the description are Go templates, as Prometheus expands them
    description: str
    runbook: Runbook
    cases: Callable[[TestContext], Iterable[AlertTest]]  # its test cases; none if the pool or team cannot raise it
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    owner: Literal["platform", "team"] = "platform"
    dashboard: str = "overview"  # the dashboard that the alert links to
    scope: RuleScope = "cluster"  # "fleet": evaluated in the hub, if there is one
    # Every alert on a node's or card's fault has one. Such an alert is quiet while its node is out of service.
    remedy: Remedy | None = None
    by_pool: bool = True  # False for an alert about nodes that are in no pool, which no pool can override
    slow: bool = False
    group: str = ""  # its rule group, if not its pack's
    custom: bool = False  # the spec declares it
    at: Position | None = None


def query_template(rule: Record | Alert, context: ClusterContext) -> str | None:
    """The rule's query for one cluster, with its placeholders still in it."""
    return rule.expr if isinstance(rule.expr, str) else rule.expr(context)
