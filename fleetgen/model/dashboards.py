"""Dashboards and their panels.

A panel's queries are PromQL with these holes, besides Grafana's `$__rate_interval`, `$__interval` and `$__range`:

- each variable of its board, as a matcher: `x{$cluster, $node}`. One of the seven below that the board lacks matches
  everything, so a panel can stand on several boards. On a team's dashboard `$team` is that team.
- `$firing`, the matchers for fleetgen's own firing alerts: `ALERTS{$firing, $cluster}`. `$faults` is for those that
  the platform team owns, and `$own` for those that link to this board.
- `$interval` and `$window`, as in rules, and `$interval_s`, the first as a number of seconds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from fleetgen.model.rollups import Tier
from fleetgen.problems import Position

View = Literal["timeseries", "stat", "table", "timeline"]

GOOD, WARNING, CRITICAL, INFO, NEUTRAL = "green", "orange", "red", "blue", "text"
SEVERITY_COLOURS = {"critical": CRITICAL, "warning": WARNING, "info": INFO}


@dataclass(frozen=True)
class Variable:
    """A filter at the top of a dashboard, set in links as `var-<name>`."""

    name: str
    label: str
    title: str
    query: str  # a selector whose series have its values; it may use the variables before it
    many: bool = True  # any number of values, and all at first; otherwise exactly one
    free_text: bool = False  # its values may hold quotes
    tier: Tier = "live"


CLUSTER = Variable("cluster", "cluster", "Cluster", "cluster:gpus_installed:sum")
POOL = Variable("pool", "pool", "Pool", "pool:gpus_installed:sum{$cluster}")
NODE = Variable("node", "node", "Node", "node:gpus_installed:sum{$cluster, $pool}")
UUID = Variable("uuid", "UUID", "Card", "gpu:reporting:info{$cluster, $node}", many=False)
TEAM = Variable("team", "team", "Team", "namespace:gpu_team:info{$cluster}", free_text=True)
NAMESPACE = Variable("namespace", "namespace", "Namespace", "namespace:gpu_team:info{$cluster, $team}")
POD = Variable("pod", "pod", "Pod", "pod:gpus_requested:sum{$cluster, $team, $namespace}")
SUBJECTS = (CLUSTER, POOL, NODE, UUID, TEAM, NAMESPACE, POD)


@dataclass(frozen=True, eq=False)
class Dashboard:
    """A dashboard. One on which no panel could have data is left out."""

    name: str  # its file under dashboards/, and part of its uid
    title: str
    question: str
    _: KW_ONLY
    variables: tuple[Variable, ...] = (CLUSTER,)
    sections: tuple[str, ...] = ()  # the order of its rows; others follow as their panels come
    audience: str = "Platform"  # its folder in Grafana
    time_range: str = "6h"  # the time range that it opens with
    refresh: str = "5m"  # how often it reloads; empty for never
    annotations: str = ""  # a query for the series of ALERTS that are marked on its charts
    explains: tuple[str, ...] = ()  # labels of its variables whose values, on any dashboard, link here
    per_team: bool = False  # one for each team, under dashboards/teams/


@dataclass(frozen=True)
class Limit:
    """Values from here up have this colour. Those below every limit, and no data, have none."""

    value: float
    colour: str


@dataclass(frozen=True)
class AlertLimit:
    """An alert's threshold as the spec has it: good on one side, and the colour of its severity on the other."""

    alert: str
    threshold: str
    scale: float = 1  # from the threshold's unit to the panel's
    below: bool = False  # the alert is about values under it


@dataclass(frozen=True)
class Series:
    """A query with a look of its own, such as a column of a table."""

    expr: str
    unit: str = ""
    _: KW_ONLY
    colour: str = ""
    limits: tuple[Limit, ...] | AlertLimit = ()
    states: Mapping[int, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Panel:
    """A query that no cluster could answer is left out, and so is a panel that is left with none."""

    title: str
    dashboard: str | tuple[str, ...]
    kind: View  # a stat or table shows the end of the time range; a timeline has a band for each series
    unit: str  # one of Grafana's unit ids
    queries: Mapping[str, str | Series]  # by legend, such as `{{node}}`, or by the title of a table's column
    shows: str
    good: str
    when_bad: str
    _: KW_ONLY
    section: str = ""  # the row that it is in; without one it is at the top
    width: int = 12  # of 24; the panels of a line are widened to fill it
    height: int = 8
    limits: tuple[Limit, ...] | AlertLimit = ()
    states: Mapping[int, tuple[str, str]] = field(default_factory=dict)  # a word and a colour for each value
    no_data: str = "No data"
    stacked: bool = False
    # A table has a row for each of the first query's highest values, and each query has one series for a row.
    columns: Mapping[str, str] = field(default_factory=dict)  # the labels to show, with their titles
    key: tuple[str, ...] = ()  # the labels by which the later queries match a row, if not all of those
    rows: int = 100
    lowest_first: bool = False
    tier: Tier = "live"  # the store that it asks; it is left out if the fleet has none
    step: int = 0  # the fewest seconds between a chart's points, if more than between the tier's samples
    whole_retention: bool = False  # it shows all that its tier keeps, unless the chosen range has fixed dates
    custom: bool = False  # the spec declares it
    at: Position | None = None


@dataclass(frozen=True, eq=False)
class Text:
    """Markdown among a board's panels."""

    title: str
    dashboard: str | tuple[str, ...]
    markdown: str
    _: KW_ONLY
    section: str = ""
    width: int = 24
    height: int = 3


def dashboards_of(item: Panel | Text) -> tuple[str, ...]:
    """The names of the dashboards that a panel is on."""
    return (item.dashboard,) if isinstance(item.dashboard, str) else item.dashboard
