"""Series, memory, disk and cost, before and after a change."""

from __future__ import annotations

from fleetgen.budget.cost import estimate_cost
from fleetgen.budget.sizing import GIB
from fleetgen.plan.model import Plan

_HEADINGS = ("Cluster and tier", "Series", "Memory (GiB)", "Disk (GiB)", "$/month")


def _stores(plan: Plan) -> dict[str, tuple[float, ...]]:
    """The figures of each server that stores series, in the order of the table's columns."""
    return {
        f"{cluster.plan.name} {sizing.tier}": (
            sizing.series,
            (sizing.memory_bytes or sizing.memory_mib * 2**20) / GIB,
            sizing.disk_bytes / GIB or sizing.volume_gib,
            sizing.dollars,
        )
        for cluster in estimate_cost(plan).clusters
        for sizing in cluster.servers
    }


def cost_delta(old: Plan | None, new: Plan) -> list[tuple[str, ...]]:
    """A table of the stores whose figures change, with its heading and the fleet's sums; nothing if none does."""
    was, now = _stores(old) if old else {}, _stores(new)
    nothing = (0,) * (len(_HEADINGS) - 1)
    rows = [(name, *map(_cell, was.get(name, nothing), now.get(name, nothing))) for name in {**now, **was}]
    changed = [row for row in rows if any("->" in cell for cell in row)]
    sums = (map(sum, zip(nothing, *side.values(), strict=True)) for side in (was, now))
    if not changed:
        return []
    if len(rows) > 1:
        changed.append(("all", *map(_cell, *sums)))
    return [_HEADINGS, *changed]


def _cell(was: float, now: float) -> str:
    before, after = (f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" for value in (was, now))
    return after if before == after else f"{before} -> {after}" + (f" ({now / was - 1:+.1%})" if was and now else "")
