"""Dashboards as Grafana's JSON. The only user of grafanalib, whose own output is far behind Grafana's schema."""

from __future__ import annotations

from typing import Any

from grafanalib import core

from fleetgen.plan.dashboard_model import Dashboard, PlannedPanel

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def dashboard_data(dashboard: Dashboard) -> dict[str, Any]:
    board = core.Dashboard(
        title=dashboard.declared.title, description=dashboard.declared.question, uid=dashboard.uid, editable=False
    )
    data = {
        key: value for key, value in board.to_json_data().items() if key in ("title", "description", "uid", "editable")
    }
    variable = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    panels = [_panel(panel, index) for index, panel in enumerate(dashboard.panels)]
    return data | {
        "schemaVersion": 42,
        "annotations": {"list": []},
        "templating": {"list": [variable]},
        "panels": panels,
    }


def _panel(panel: PlannedPanel, index: int) -> dict[str, Any]:
    declared = panel.declared
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    return {
        "id": index + 1,
        "type": declared.kind,
        "title": declared.title,
        "description": f"{declared.shows}\n\n**Good:** {declared.good}\n\n**If not:** {declared.when_bad}",
        "datasource": _SOURCE,
        "gridPos": core.GridPos(h=8, w=12, x=index % 2 * 12, y=index // 2 * 8).to_json_data(),
        "fieldConfig": {"defaults": {"unit": declared.unit}, "overrides": []},
        "options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "none"}},
        "targets": [
            {"refId": chr(ord("A") + number), "expr": expr, "legendFormat": name, "datasource": _SOURCE}
            for number, (name, expr) in enumerate(panel.queries.items())
        ],
    }
