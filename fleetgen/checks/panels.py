"""Holds each dashboard's queries against what the store that it asks has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fleetgen.checks.reads import query_problems
from fleetgen.plan.model import Plan
from fleetgen.problems import Problem


def problems(plan: Plan) -> Iterator[Problem]:
    store = replace(plan.hub, absent=plan.hub.absent | {"ALERTS"})  # nothing is known of its labels
    for dashboard in plan.dashboards:
        for panel in dashboard.panels:
            for query in panel.parsed:
                yield from query_problems(query, f"the panel `{panel.declared.title}`", panel.declared.at, store, [])
