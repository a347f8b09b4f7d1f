"""The plan's dashboards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fleetgen.kit import Board, Panel
from fleetgen.promql.tree import Query


@dataclass(frozen=True)
class PlannedPanel:
    declared: Panel
    queries: Mapping[str, str]  # legend: PromQL with Grafana's holes
    parsed: tuple[Query, ...]


@dataclass(frozen=True)
class Dashboard:
    declared: Board
    uid: str
    panels: tuple[PlannedPanel, ...]
