"""The plan's dashboards."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import get_args

from fleetgen.model.dashboards import Dashboard, Limit, Panel, Series, Text, Variable
from fleetgen.model.rollups import Tier
from fleetgen.promql.tree import Query, Select


@dataclass(frozen=True)
class PanelQuery:
    """A query of a dashboard."""

    expr: str  # PromQL with Grafana's variables and, on the teams' dashboard, with `$team`
    parsed: Query  # with stand-ins for them
    without_team: frozenset[Select]  # the selectors that lack `$team`
    fixed_window: frozenset[Select]  # the selectors whose range is not `$__rate_interval`


@dataclass(frozen=True)
class PlannedSeries:
    name: str
    declared: Series
    query: PanelQuery
    limits: tuple[Limit, ...]

    @property
    def labels(self) -> list[str]:
        """Those that its legend names."""
        return re.findall(r"\{\{\s*(\w+)\s*\}\}", self.name)


@dataclass(frozen=True)
class PlannedPanel:
    declared: Panel
    description: str
    series: tuple[PlannedSeries, ...]
    limits: tuple[Limit, ...]

    @property
    def parsed(self) -> tuple[Query, ...]:
        return tuple(series.query.parsed for series in self.series)


@dataclass(frozen=True)
class PlannedDashboard:
    declared: Dashboard
    contents: tuple[PlannedPanel | Text, ...]
    variables: tuple[tuple[Variable, PanelQuery], ...]
    annotations: PanelQuery | None
    dropped: tuple[PlannedPanel, ...] = ()  # those that no cluster could fill
    absent: frozenset[str] = frozenset()  # the metrics for want of which

    @property
    def panels(self) -> list[PlannedPanel]:
        return [item for item in self.contents if isinstance(item, PlannedPanel)]

    @property
    def tiers(self) -> list[Tier]:
        """Those that it asks, the live one first."""
        asked = {panel.declared.tier for panel in self.panels} | {variable.tier for variable, _ in self.variables}
        return [tier for tier in get_args(Tier) if tier in asked or (tier == "live" and self.annotations)]

    @property
    def parsed(self) -> list[Query]:
        """All that it asks."""
        controls = [*(query for _, query in self.variables), *filter(None, [self.annotations])]
        return [*(query for panel in self.panels for query in panel.parsed), *(asked.parsed for asked in controls)]
