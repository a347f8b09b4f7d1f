"""Holds each line of one cluster's budget against a live server."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fleetgen.budget.cost import ClusterCost
from fleetgen.budget.sizing import SeriesLoad
from fleetgen.budget.what_if import WhatIf
from fleetgen.commands.budget.measured import BASE_LINES, LiveCount, LiveLines, estimated_parts
from fleetgen.commands.budget.server import SeriesCounter
from fleetgen.compiler import Compiled, compile_fleet
from fleetgen.model.doctor import Finding, PrometheusApiError, Remark
from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.budgets import BUDGETS

TOLERANCE = 0.25  # of the budget, beyond which doctor warns


@dataclass(frozen=True)
class SizedBudget:
    """A cluster's budget, which is for full pools, brought down to the nodes that its autoscaled pools have now."""

    cluster: ClusterPlan
    loads: Mapping[str, SeriesLoad]  # by source
    parts: Mapping[str, int]  # of the base stack's estimate; none if the spec gives `base_series`
    base_share: float  # the base's size now, as a share of its size with full pools

    @classmethod
    def of(cls, compiled: Compiled, name: str, nodes: Mapping[str, int]) -> SizedBudget:
        fleet, now, share = compiled.plan.fleet, cost_of(compiled, name), 1.0
        given = BUDGETS.of(fleet).assume.base_series.get(name)
        if nodes:
            estimated = assuming(fleet, base_series={})
            full = now if given is None else cost_of(compile_fleet(estimated, tolerate="errors"), name)
            resized = WhatIf(nodes={f"{name}/{pool}": count for pool, count in nodes.items()})
            now = cost_of(compile_fleet(estimated, what_if=resized, tolerate="errors"), name)
            share = _base_of(now) / _base_of(full)
        loads = {load.source: load for load in now.raw.loads}
        if given is None:
            return cls(now.plan, loads, estimated_parts(now.plan.context), share)
        base = BASE_LINES[name in compiled.plan.hosted]
        return cls(now.plan, loads | {base: SeriesLoad(base, round(given * share), "estimate")}, {}, share)


def cost_of(compiled: Compiled, name: str) -> ClusterCost:
    return next(cost for cost in compiled.cost.clusters if cost.plan.name == name)


def _base_of(cost: ClusterCost) -> int:
    return sum(load.series for load in cost.raw.loads if load.source in BASE_LINES)


def assuming(fleet: Fleet, **entries: Any) -> Fleet:
    """The fleet with other entries in `budgets.assume`."""
    budgets = BUDGETS.of(fleet)
    budgets = replace(budgets, assume=replace(budgets.assume, **entries))
    return replace(fleet, settings={**fleet.settings, BUDGETS.key: budgets})


@dataclass(frozen=True)
class BudgetComparison:
    cluster: ClusterPlan
    budget: SizedBudget
    live: LiveLines
    # The nodes of each autoscaled pool that is not full. None if there are such pools, and the server does not say.
    nodes: Mapping[str, int] | None

    @property
    def lines(self) -> list[tuple[SeriesLoad, LiveCount]]:
        return [(load, self.live.counts[source]) for source, load in self.budget.loads.items()]


def compare(compiled: Compiled, cluster: ClusterPlan, counter: SeriesCounter) -> BudgetComparison:
    nodes = _nodes_now(cluster, counter)
    budget = SizedBudget.of(compiled, cluster.name, nodes or {})
    return BudgetComparison(cluster, budget, LiveLines(compiled.plan, cluster, tuple(budget.loads), counter), nodes)


def _nodes_now(cluster: ClusterPlan, counter: SeriesCounter) -> dict[str, int] | None:
    """A pool of a fixed size is taken as the spec has it, since any other size is a real difference."""
    if not (autoscaled := [pool for pool in cluster.context.pools if pool.nodes.min < pool.nodes.max]):
        return {}
    try:
        found = counter.nodes_by_pool()
    except PrometheusApiError:
        return None
    counts = {pool.name: found.get(pool.name, 0) for pool in autoscaled if found.get(pool.name, 0) < pool.nodes.max}
    return counts if found else None


def disagreement(comparison: BudgetComparison) -> Iterator[Finding | str]:
    """Doctor's check. Only the base can fall short: every other line allows for a pod on each GPU."""
    cluster, budgeted, held, notes = comparison.cluster, 0, 0, []
    for load, count in comparison.lines:
        if load.source in BASE_LINES and (reason := _why_not_judged(comparison, load, count)):
            notes.append(Remark(f"the line `{load.source}` is not compared, since {reason}"))
        elif count.series is not None:
            budgeted += load.series if load.source in BASE_LINES else min(load.series, count.series)
            held += count.series
    if abs(held - budgeted) > TOLERANCE * budgeted:
        several = f" --cluster {cluster.name}" if len(comparison.live.plan.clusters) > 1 else ""
        evidence = (
            f"The server has {held:,} active series where the budget expects {budgeted:,}, which is "
            f"{abs(held / budgeted - 1):.0%} {'more' if held > budgeted else 'fewer'}"
        )
        fix = (
            f"`fleetgen budget SPEC --prometheus URL{several}` shows which lines differ, and prints the `assume` lines "
            "that correct the budget."
        )
        yield Finding(evidence, fix, warning=True)
    elif held:
        yield "fleetgen's own series fit the budget" if notes else "the server is within a quarter of the budget"
    yield from notes if held else ()


def _why_not_judged(comparison: BudgetComparison, load: SeriesLoad, count: LiveCount) -> str | None:
    context = comparison.cluster.context
    if count.series is None:
        return "it cannot be measured"
    if not comparison.live.has_base_stack():
        return "the server has none of a cluster's own components"
    given = context.name in BUDGETS.of(context.fleet).assume.base_series
    if context.cluster.stack.mode in ("existing", "plain") and not given:
        return "the server may hold other things and the spec has no `base_series`"
    if comparison.nodes is None and count.series < load.series:
        return "the pools may not be full"
    return None
