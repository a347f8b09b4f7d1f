"""Says what a fleet gives up for `collection.detail: lean`."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.lean import given_up
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import LEAN

GIVEN_UP = Check(
    "collection/lean", "A lean fleet records less for each card and pod, and goes without the panels on that.", True
)


def problems(plan: Plan) -> Iterator[Problem]:
    if plan.fleet.detail != LEAN:
        return
    optional = given_up((cluster.context for cluster in plan.clusters), plan.hub.absent)
    lost: dict[str, dict[str, None]] = {}
    for dashboard in plan.dashboards:
        for panels, part in ((dashboard.dropped, ""), (dashboard.reduced, "part of ")):
            for panel in panels:
                if any(optional.intersection(query.metrics) for query in panel.parsed):
                    lost.setdefault(dashboard.declared.name, {})[f'{part}"{panel.declared.title}"'] = None
    if lost:
        listed = "; ".join(f"{', '.join(titles)} on {name}" for name, titles in lost.items())
        fix = "No change is needed. `detail: standard` brings them back."
        yield GIVEN_UP(plan.fleet.detail_at, f"`lean` gives up these panels: {listed}", fix)
