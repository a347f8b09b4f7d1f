"""Warns of the spec's own queries that Prometheus 2, or every Prometheus, cannot parse."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Position, Problem
from fleetgen.promql.dialects import incompatibilities
from fleetgen.promql.tree import Query

NEEDS_PROMETHEUS_3 = Check(
    "query/needs-prometheus-3",
    "Prometheus 2 rejects a whole rule file if one of its queries has syntax that is newer.",
    warning=True,
)
REJECTED = Check(
    "query/rejected-syntax",
    "Prometheus rejects a whole rule file if it cannot parse one of its queries.",
    warning=True,
)


def problems(plan: Plan) -> Iterator[Problem]:
    for rule in (rule for cluster in plan.clusters for rule in cluster.rules if rule.declared.custom):
        yield from _query_problems(rule.query, rule.name, rule.declared.at, "the whole rule file")
    for panel in (panel for dashboard in plan.dashboards for panel in dashboard.panels if panel.declared.custom):
        for query in panel.parsed:
            yield from _query_problems(query, f"the panel `{panel.declared.title}`", panel.declared.at, "the query")


def _query_problems(query: Query, owner: str, at: Position | None, rejected: str) -> Iterator[Problem]:
    for found in incompatibilities(query):
        uses = f"{owner} uses {found.construct}"
        if found.in_prometheus_3:
            yield NEEDS_PROMETHEUS_3(at, f"{uses}, so it needs Prometheus 3: 2.53 rejects {rejected}", found.fix)
        else:
            yield REJECTED(at, f"{uses}, so Prometheus rejects {rejected}", found.fix)
