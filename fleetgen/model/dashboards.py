"""Dashboards and their panels.

A panel's queries may use these placeholders, besides Grafana's `$__rate_interval`, `$__interval` and `$__range`:

- each variable of its dashboard, as a matcher: `x{$cluster, $node}`. One of `COMMON_VARIABLES` that the dashboard lacks
  matches everything, so a panel can be on several dashboards. On a team's dashboard `$team` is that team.
- `$firing`, the matchers for fleetgen's own firing alerts: `ALERTS{$firing, $cluster}`. `$faults` is for those that
  the platform team owns, and `$own` for those that link to this dashboard.
- `$interval` and `$window`, as in rules, and `$interval_s`, the first as a number of seconds. Older samples
  may be spaced otherwise, so a sum over time takes a subquery, and does not multiply by the interval.

The planner adds what every panel needs alike: decimals, the columns' widths, links, and an ending such as "(all teams)"
on the title of a panel that ignores one of its dashboard's filters. It shows no colour for a limit or state that is
`GOOD`, and fills the cell or tile of a bad one, so that it stands out to a reader who cannot tell colours apart.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.model.rollups import Tier
from fleetgen.problems import Position

View = Literal["timeseries", "stat", "table", "timeline", "bars"]

MONEY = "money"  # a unit: the fleet's currency, with every digit
ALL_ROWS = 0  # as a table's `rows`: it is not cut short, so its later queries need not repeat the first
HIDDEN = ""  # as the title of a table's label: links read it, and it is not shown

GOOD, WARNING, CRITICAL, INFO, NEUTRAL = "green", "orange", "red", "blue", "text"
SEVERITY_COLOURS = {"critical": CRITICAL, "warning": WARNING, "info": INFO}


@dataclass(frozen=True)
class Variable:
    """A filter at the top of a dashboard, set in links as `var-<name>`."""

    name: str
    label: str
    title: str
    query: str  # a selector whose series give the choices; it may use the variables before this one
    many: bool = True  # any number of values can be chosen, by default all; otherwise exactly one
    free_text: bool = False  # its values may hold quotes
    tier: Tier = "live"


CLUSTER = Variable("cluster", "cluster", "Cluster", "cluster:gpus_installed:sum")
POOL = Variable("pool", "pool", "Pool", "pool:gpus_installed:sum{$cluster}")
NODE = Variable("node", "node", "Node", "node:gpus_installed:sum{$cluster, $pool}")
UUID = Variable("uuid", "UUID", "Card", "gpu:reporting:info{$cluster, $node}", many=False)
TEAM = Variable("team", "team", "Team", "namespace:gpu_team:info{$cluster}", free_text=True)
NAMESPACE = Variable("namespace", "namespace", "Namespace", "namespace:gpu_team:info{$cluster, $team}")
POD = Variable("pod", "pod", "Pod", "pod:gpus_requested:sum{$cluster, $team, $namespace}")
COMMON_VARIABLES = (CLUSTER, POOL, NODE, UUID, TEAM, NAMESPACE, POD)


@dataclass(frozen=True, eq=False)
class Dashboard:
    """A Grafana dashboard. It is left out if none of its panels could have data."""

    name: str  # its file under dashboards/, and part of its uid
    title: str
    question: str
    _: KW_ONLY
    note: str = ""  # a sentence that ends its heading
    variables: tuple[Variable, ...] = (CLUSTER,)
    sections: tuple[str, ...] = ()  # its rows' titles in order; unlisted rows follow in their panels' order
    open_sections: tuple[str, ...] | None = None  # every other row is collapsed, and asks nothing; None opens all
    audience: str = "Platform"  # its folder in Grafana
    time_range: str = "6h"  # the time range that it opens with
    refresh: str = "5m"  # how often it reloads; empty for never
    annotations: str = ""  # a query for the series of ALERTS that are marked on its charts
    explains: tuple[str, ...] = ()  # labels of its variables whose values, on any dashboard, link here
    per_team: bool = False  # one for each team, under dashboards/teams/


@dataclass(frozen=True)
class Limit:
    """A threshold of a panel: values from here up have this colour. Lower values, and no data, have none."""

    value: float
    colour: str


@dataclass(frozen=True)
class AlertLimit:
    """Colours a panel by an alert's threshold, with the spec's overrides: the severity's colour, or none."""

    alert: str
    threshold: str
    scale: float = 1  # from the threshold's unit to the panel's
    below: bool = False  # the alert is about values under it


@dataclass(frozen=True)
class Across:
    """Spreads a table's query over a column for each value of a label, titled as the query and then the value."""

    label: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Series:
    """A panel's query with its own unit, colour or thresholds, such as a column of a table."""

    expr: str
    unit: str = ""
    _: KW_ONLY
    colour: str = ""  # of its line or bars; a stat or table has colour only from limits and states
    limits: tuple[Limit, ...] | AlertLimit = ()
    states: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    decimals: int | None = None  # by default they follow from the unit
    width: int = 0  # of a table's column, in pixels; by default it follows from the unit, states and title
    across: Across | None = None
    needs: str = ""  # a metric without which the query is left out, though it does not read it
    # With these, it stays without that metric, and they take the place of some of its states.
    states_without: Mapping[int, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Panel:
    """A dashboard panel. A query that no cluster could answer is left out, and so is a panel with no query left."""

    title: str
    dashboard: str | tuple[str, ...]
    # A stat, table or bars show the end of the time range. A timeline has a band for each series. Bars have one for
    # each of a query's `rows` highest series, the highest first, named by the legend.
    kind: View
    unit: str  # one of Grafana's unit ids, or MONEY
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
    decimals: int | None = None  # of the queries in the panel's unit
    no_data: str = "No data"  # what an empty panel says; a table's blank cells never show it
    stacked: bool = False
    last: bool = False  # in its row it comes after the other packs' panels, though its pack declares the dashboard
    # A table has a row for each of the first query's highest values, and each query has one series for a row.
    columns: Mapping[str, str] = field(default_factory=dict)  # the labels to show, with their titles
    # The labels by which the later queries match a row, if not all of those. For a chart or bars, the labels that
    # every series has beyond its legend's, for links.
    key: tuple[str, ...] = ()
    rows: int = 100
    lowest_first: bool = False
    tier: Tier = "live"  # the store that the panel queries; the panel is left out if the fleet lacks that tier
    step: int = 0  # the fewest seconds between a chart's points, if more than between the tier's samples
    points: int = 0  # about the most points of a chart whose query is costly; by default one for each pixel
    whole_retention: bool = False  # it shows all that its tier keeps, unless the chosen range has fixed dates
    custom: bool = False  # the spec declares it
    at: Position | None = None


@dataclass(frozen=True, eq=False)
class Text:
    """A text panel, in Markdown. Grafana fills in its dashboard's variables, such as `${node:percentencode}`."""

    title: str
    dashboard: str | tuple[str, ...]
    markdown: str
    _: KW_ONLY
    section: str = ""
    width: int = 24
    height: int = 3


def dashboards_of(panel: Panel | Text) -> tuple[str, ...]:
    """The names of the dashboards that a panel is on."""
    return (panel.dashboard,) if isinstance(panel.dashboard, str) else panel.dashboard
