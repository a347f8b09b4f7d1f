"""The plan's dashboards."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from fleetgen.kit.panels import Board, Limit, Panel, Series, Text, Variable
from fleetgen.kit.tiers import Tier
from fleetgen.promql.tree import Query

# The teams' dashboard is planned and rendered once, with these where each team's own words go.
BLANK = "\0"
TEAM_NAME, TEAM_LITERAL, TEAM_SLUG, TEAM_UID = (f"{BLANK}{word}{BLANK}" for word in ("name", "literal", "slug", "uid"))


@dataclass(frozen=True)
class Asked:
    expr: str  # PromQL with Grafana's variables
    parsed: Query  # with stand-ins for them


@dataclass(frozen=True)
class PlannedSeries:
    name: str
    declared: Series
    query: Asked
    limits: tuple[Limit, ...]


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
class Dashboard:
    declared: Board
    uid: str
    contents: tuple[PlannedPanel | Text, ...]
    variables: tuple[tuple[Variable, Asked], ...]
    marks: Asked | None
    dropped: tuple[PlannedPanel, ...] = ()  # those that no cluster could fill

    @property
    def panels(self) -> list[PlannedPanel]:
        return [item for item in self.contents if isinstance(item, PlannedPanel)]

    @property
    def tiers(self) -> list[Tier]:
        """Those that it asks, the live one first."""
        asked = {panel.declared.tier for panel in self.panels} | {variable.tier for variable, _ in self.variables}
        return [tier for tier in get_args(Tier) if tier in asked or (tier == "live" and self.marks)]

    @property
    def controls(self) -> Iterator[tuple[str, Query]]:
        """What it asks besides its panels' queries, each with a name for messages."""
        yield from ((f"the variable `{variable.name}`", asked.parsed) for variable, asked in self.variables)
        if self.marks:
            yield "the marks", self.marks.parsed

    @property
    def parsed(self) -> list[Query]:
        """All that it asks."""
        return [*(query for panel in self.panels for query in panel.parsed), *(query for _, query in self.controls)]
