"""Gathers the packs' panels into dashboards."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from fleetgen import names
from fleetgen.kit import Board, Item, Panel
from fleetgen.plan.dashboard_model import Dashboard, PlannedPanel
from fleetgen.plan.queries import parsed
from fleetgen.problems import Problem
from fleetgen.promql.text import fill
from fleetgen.spec.fleet import Fleet

_STAND_INS = {"__rate_interval": "5m", "__interval": "5m", "__range": "5m"}


def dashboards(fleet: Fleet, items: Iterable[Item], problems: list[Problem]) -> Iterator[Dashboard]:
    declared = list(items)
    for board in (item for item in declared if isinstance(item, Board)):
        panels = (_panel(item, problems) for item in declared if isinstance(item, Panel) and item.board == board.name)
        yield Dashboard(board, names.dashboard_uid(fleet.name, board.name), tuple(panels))


def _panel(panel: Panel, problems: list[Problem]) -> PlannedPanel:
    queries = {legend: fill(expr) for legend, expr in panel.queries.items()}
    trees = (
        parsed(fill(expr, **_STAND_INS), f"the panel `{panel.title}`", panel.at, problems) for expr in queries.values()
    )
    return PlannedPanel(panel, queries, tuple(filter(None, trees)))


def with_data(dashboard: Dashboard, absent: Collection[str]) -> Dashboard:
    """Without the panels that no cluster could fill."""
    panels = (p for p in dashboard.panels if any(q.can_answer(lambda name: name not in absent) for q in p.parsed))
    return replace(dashboard, panels=tuple(panels))
