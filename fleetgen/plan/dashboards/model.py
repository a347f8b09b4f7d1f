"""The plan's dashboards."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import get_args

from fleetgen.dataclass import dataclass
from fleetgen.model.dashboards import Dashboard, Limit, Panel, Series, Text, Variable
from fleetgen.model.rollups import Tier
from fleetgen.plan.dashboards.formats import Format
from fleetgen.promql.tree import Query, Select


@dataclass(frozen=True)
class PanelQuery:
    """A query of a dashboard."""

    expr: str  # PromQL with Grafana's variables and, on the teams' dashboard, with `$team`
    parsed: Query  # parsed with stand-in values for those variables
    without_team: frozenset[Select]  # the selectors that lack `$team`
    fixed_window: frozenset[Select]  # the selectors whose range is not `$__rate_interval`


@dataclass(frozen=True)
class PlannedSeries:
    name: str
    declared: Series
    query: PanelQuery
    limits: tuple[Limit, ...]  # its own or else, but for a chart's, the panel's
    states: Mapping[int, tuple[str, str]]
    format: Format
    legend: str  # its name, and on a chart of several clusters each line's cluster too

    @property
    def titles(self) -> list[str]:
        """The titles of its columns in a table."""
        across = self.declared.across
        return [f"{self.name} {value}" for value in across.values] if across else [self.name]

    @property
    def labels(self) -> list[str]:
        """The labels that the series' legend names."""
        return re.findall(r"\{\{\s*(\w+)\s*\}\}", self.name)


@dataclass(frozen=True)
class PlannedPanel:
    declared: Panel
    description: str
    series: tuple[PlannedSeries, ...]
    limits: tuple[Limit, ...]
    format: Format

    @property
    def parsed(self) -> tuple[Query, ...]:
        return tuple(series.query.parsed for series in self.series)


@dataclass(frozen=True)
class PlannedDashboard:
    declared: Dashboard
    contents: tuple[PlannedPanel | Text, ...]
    variables: tuple[tuple[Variable, PanelQuery], ...]
    annotations: PanelQuery | None
    dropped: tuple[PlannedPanel, ...] = ()  # the panels for which no cluster has data
    reduced: tuple[PlannedPanel, ...] = ()  # those that are kept without some of their queries, as they were before
    absent: frozenset[str] = frozenset()  # the metrics that no cluster has

    @property
    def panels(self) -> list[PlannedPanel]:
        return [content for content in self.contents if isinstance(content, PlannedPanel)]

    @property
    def tiers(self) -> list[Tier]:
        """The tiers that the dashboard queries, the live one first."""
        queried = {panel.declared.tier for panel in self.panels} | {variable.tier for variable, _ in self.variables}
        return [tier for tier in get_args(Tier) if tier in queried or (tier == "live" and self.annotations)]

    @property
    def parsed(self) -> list[Query]:
        """Every query of the dashboard: those of its panels, variables and annotations."""
        controls = [*(query for _, query in self.variables), *filter(None, [self.annotations])]
        return [*(query for panel in self.panels for query in panel.parsed), *(query.parsed for query in controls)]
