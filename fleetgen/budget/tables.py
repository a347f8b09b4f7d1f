"""A bill as tables, for a terminal or in Markdown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from fleetgen.budget.cost import ClusterCost, CostEstimate
from fleetgen.budget.sizing import GIB, SeriesLoad, Sizing
from fleetgen.durations import format_duration
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.budgets import BUDGETS

Row = Sequence[str]
_MARKS = {"exact": "", "upper bound": "<=", "estimate": "~"}
_HEAD = ("Tier and source", "Kept", "Series", "Churn/day", "Samples/s", "Memory", "Disk", "$/month", "Of GPUs")


def _count(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 or amount == int(amount) else f"{amount:.1f}"


def _size(amount: float) -> str:
    unit, name = (GIB, "GiB") if amount >= GIB else (2**20, "MiB")
    return f"{_count(amount / unit)} {name}"


def _percent(share: float) -> str:
    return f"{share:.{max(1, 1 - math.floor(math.log10(100 * share or 1)))}%}"  # two digits that count


def _about(amount: float | None, form: Callable[[float], str] = _count) -> str:
    return f"~{form(amount)}" if amount else ""


def _flow(line: SeriesLoad) -> Row:
    mark = _MARKS[line.basis]
    return [
        mark + _count(line.series) if line.series else "",
        _about(line.churn),
        (mark + _count(line.samples)) * bool(line.samples),
    ]


def _rows(whole: CostEstimate, cluster: ClusterCost) -> Iterator[Row]:
    for needs in cluster.servers:
        yield [
            needs.tier,
            format_duration(needs.retention) if needs.retention else "",
            *_flow(needs.total),
            _about(needs.memory_bytes or needs.memory_mib * 2**20, _size),
            _about(needs.disk_bytes or needs.volume_gib * GIB, _size),
            _about(needs.dollars),
            _about(whole.share_of(cluster, needs), _percent),
        ]
        for line in needs.lines if len(needs.lines) > 1 else ():
            yield [f"  {line.source}", "", *_flow(line), "", "", "", ""]


def _changes(before: CostEstimate, after: CostEstimate) -> Iterator[Row]:
    def figures(needs: Sizing | None) -> tuple[float, ...]:
        needs = needs or Sizing("", (), 0, 0)
        held = needs.total
        return held.series, held.churn, held.samples, needs.memory_bytes, needs.disk_bytes, needs.dollars

    for old, new in zip(before.clusters, after.clusters, strict=True):
        earlier = {needs.tier: needs for needs in old.servers}
        for needs in new.servers:
            steps = [now - was for was, now in zip(figures(earlier.get(needs.tier)), figures(needs), strict=True)]
            if any(steps):
                forms = (_count, _count, _count, _size, _size, _count)
                cells = (
                    "+-"[step < 0] + form(abs(step)) if step else "0" for step, form in zip(steps, forms, strict=True)
                )
                yield [f"{new.plan.name} {needs.tier}", *cells]


def _total(whole: CostEstimate) -> str:
    text = f"about ${whole.dollars:,.0f} a month"
    if whole.share is None:
        return f"{text}. No pool has a `cost_per_gpu_hour` to compare that with"
    text += f", {_percent(whole.share)} of the GPUs' ${whole.gpu_dollars:,.0f}"
    return text + f" ({whole.unpriced:,} GPUs have no price)" * bool(whole.unpriced)


def _plain(rows: list[Row]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def _markdown(rows: list[Row]) -> str:
    head, *body = rows
    body = [[row[0].replace("  ", "&emsp;") if row[0][0] == " " else f"**{row[0]}**", *row[1:]] for row in body]
    lines = ("| " + " | ".join(row) + " |" for row in (head, ["---", *["---:"] * (len(head) - 1)], *body))
    return "\n".join(lines)


def budget_text(
    fleet: Fleet, whole: CostEstimate, markdown: bool, changes: Sequence[str] = (), before: CostEstimate | None = None
) -> str:
    """`changes` say how `whole` differs from the spec's own bill, `before`."""
    table, heading = (_markdown, "### ") if markdown else (_plain, "")
    blocks = [f"What if {', and '.join(changes)}?"] if changes else []
    for cluster in whole.clusters:
        context = cluster.plan.context
        blocks += [f"{heading}{context.name}: up to {context.cards:,} GPUs in {context.nodes:,} nodes"]
        blocks += [table([_HEAD, *_rows(whole, cluster)])]
    if before:
        rows = list(_changes(before, whole))
        blocks += [table([("Change", *_HEAD[2:-1]), *rows]) if rows else "No figure changes."]
        blocks += [f"As the spec stands: {_total(before)}."]
    assume = BUDGETS.of(fleet).assume
    blocks += [
        f"In all: {_total(whole)}.",
        "~ is an estimate, <= an upper bound, and the rest exact. Churn is series that end and are replaced.\n"
        f"Assumed: full pools, a pod on every GPU for {format_duration(assume.pod_lifetime)} at a time, and "
        f"{assume.namespaces_per_glob} namespaces behind a glob. See `budgets.assume` and `budgets.prices`.",
    ]
    text = "\n\n".join(blocks) + "\n"
    return text.replace("~", "\\~").replace("$", "\\$") if markdown else text  # or GitHub strikes out, and sets maths
