"""Runs the tables of hazards for kube-prometheus-stack."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.checks.values import components, prometheus, scrapes
from fleetgen.checks.values.settings import reported
from fleetgen.checks.values.stack import StackValues
from fleetgen.plan.model import Plan
from fleetgen.problems import Problem


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.kube_prometheus_clusters:
        if cluster.context.cluster.stack.raw.whole.entries:
            for table in (prometheus, scrapes, components):
                yield from reported(table.hazards(StackValues(plan, cluster)))
