"""Checks what the `alloy` clusters send against the limits of their hosted store."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from fleetgen.budget.cost import CostEstimate
from fleetgen.budget.hosted import HOSTED
from fleetgen.budget.overruns import Allowance, Overrun
from fleetgen.budget.sizing import SeriesLoad, by_source, rounded_up, total
from fleetgen.durations import MINUTE, format_duration
from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.sections.alloy import ALLOY_INTERVAL, GRAFANA_CLOUD, destination_of

OVER_LIMIT = Check("budget/hosted-limit", "Past a tenant's limit, a hosted store rejects new series or whole writes.")
FAST = Check(
    "budget/points-a-minute",
    "Grafana Cloud includes one point a minute in a series' price, and bills each further one as another series.",
    warning=True,
)
_THERE = "in the hosted store"


def _sent(estimate: CostEstimate) -> SeriesLoad:
    return total("", (cost.raw.total for cost in estimate.clusters if cost.raw.tier == HOSTED))


def problems(plan: Plan, estimate: CostEstimate) -> Iterator[Problem]:
    """Checks the sum over the clusters, since they send to one tenant. The lowest limit of any of them holds."""
    hosted = [cost for cost in estimate.clusters if cost.plan in plan.clusters_on("alloy")]
    if not hosted:
        return
    destinations = [destination_of(cost.plan.context.cluster) for cost in hosted]
    sources = by_source(load for cost in hosted for load in cost.raw.loads)
    largest = ", ".join(f"{load.source} {load.series:,}" for load in sources[:4])
    for key, unit, unlimited in (
        ("series", "active series", Allowance("series", _THERE, 0, lambda cost: _sent(cost).series)),
        (
            "samples_per_second",
            "samples a second",
            Allowance("samples a second", _THERE, 0, lambda cost: _sent(cost).samples),
        ),
    ):
        strictest = min(destinations, key=lambda destination: getattr(destination, key))
        if (needed := math.ceil(unlimited.figure(estimate))) > (limit := getattr(strictest, key)):
            cause = f"the store would get about {needed:,} {unit}, and takes {limit:,}. The most series: {largest}"
            fix = (
                f"Have the tenant's limit raised and set `{key}: {rounded_up(needed, 1000)}` in each `destination`, or "
                "switch off a source."
            )
            yield Overrun.of(OVER_LIMIT(strictest.at, cause, fix), replace(unlimited, allowed=limit))
    billed = next((destination for destination in destinations if destination.store == GRAFANA_CLOUD), None)
    if billed and (interval := plan.fleet.interval) < ALLOY_INTERVAL:
        cause = f"a sample every {format_duration(interval)} is {MINUTE / interval:.3g} points a minute for each series"
        yield FAST(billed.at, cause, "Remove `collection.interval`, or accept the bill that `fleetgen budget` shows.")
