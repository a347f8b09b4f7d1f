"""Holds the plan against the spec's budgets."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fleetgen.plan.capacity import capacity
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.sections.budgets import BUDGETS

SERIES = Check("budget/series", "A Prometheus with more series than it was sized for runs out of memory.")


def problems(plan: Plan) -> Iterator[Problem]:
    budgets = BUDGETS.of(plan.fleet)
    for cluster in plan.clusters if budgets.series else ():
        needs = capacity(cluster)
        if budgets.series and needs.series > budgets.series:
            sources = ", ".join(f"{line.source} {line.series:,} ({line.basis})" for line in needs.lines)
            metric = max(cluster.metrics.values(), key=lambda stored: stored.series)
            pool = max(cluster.site.pools, key=lambda pool: pool.cards)
            cause = (
                f"{cluster.name} needs {needs.series:,} series, {needs.series - budgets.series:,} over its budget of "
                f"{budgets.series:,}: {sources}. The largest pool is `{pool.name}`, with {pool.nodes.most:,} nodes, "
                f"and the largest metric that is read is {metric.name}, with {metric.series:,} series"
            )
            enough = math.ceil(needs.series / 1000) * 1000
            fix = (
                f"Raise `budgets.series` to {enough}, lower `nodes` in `{pool.name}`, or move pools to another cluster."
            )
            yield SERIES(budgets.series_at, cause, fix)
