"""The plan's dashboards."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import get_args

from fleetgen.model.dashboards import Dashboard, Limit, Panel, Series, Text, Variable
from fleetgen.model.storage import Tier
from fleetgen.promql.tree import Query

# The teams' dashboard is planned and rendered once, with these where each team's own words go.
BLANK = "\0"
TEAM_NAME, TEAM_LITERAL, TEAM_SLUG, TEAM_UID = (f"{BLANK}{word}{BLANK}" for word in ("name", "literal", "slug", "uid"))


@dataclass(frozen=True)
class PanelQuery:
    expr: str  # PromQL with Grafana's variables
    parsed: Query  # with stand-ins for them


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
    uid: str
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
