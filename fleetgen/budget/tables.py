"""A cost estimate as tables, for a terminal or in Markdown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from fleetgen.budget.cost import DOLLARS, ClusterCost, CostEstimate
from fleetgen.budget.hosted import HOSTED
from fleetgen.budget.sizing import GIB, SeriesLoad, Sizing
from fleetgen.durations import MINUTE, format_duration
from fleetgen.model.dra_exporter import DRA_EXPORTER
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.alloy import destination_of
from fleetgen.spec.sections.budgets import BUDGETS

Row = Sequence[str]
PREFIXES = {"exact": "", "upper bound": "<=", "estimate": "~"}
_SOURCE_TITLES = {DRA_EXPORTER.name: "DRA exporter"}
_HEAD = ("Tier and source", "Kept", "Series", "Churn/day", "Samples/s", "Memory", "Disk", "$/month", "Of GPUs")


def source_title(source: str) -> str:
    return _SOURCE_TITLES.get(source, source)


def _count(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 or amount == int(amount) else f"{amount:.1f}"


def format_size(amount: float) -> str:
    unit, name = (GIB, "GiB") if amount >= GIB else (2**20, "MiB")
    return f"{_count(amount / unit)} {name}"


def _percent(share: float) -> str:
    return f"{share:.{max(1, 1 - math.floor(math.log10(100 * share or 1)))}%}"  # two significant digits


def _about(amount: float | None, form: Callable[[float], str] = _count) -> str:
    return f"~{form(amount)}" if amount else ""


def _load_cells(load: SeriesLoad) -> Row:
    prefix = PREFIXES[load.basis]
    return [
        prefix + _count(load.series) if load.series else "",
        _about(load.churn),
        prefix + _count(load.samples) if load.samples else "",
    ]


def _rows(estimate: CostEstimate, cluster: ClusterCost) -> Iterator[Row]:
    for sizing in cluster.servers:
        yield [
            sizing.tier,
            format_duration(sizing.retention) if sizing.retention else "",
            *_load_cells(sizing.total),
            _about(sizing.memory_bytes or sizing.memory_mib * 2**20, format_size),
            _about(sizing.disk_bytes or sizing.volume_gib * GIB, format_size),
            _about(sizing.dollars),
            _about(estimate.share_of(cluster, sizing), _percent),
        ]
        if len(sizing.loads) > 1:
            for load in sizing.loads:
                title = source_title(load.source) if sizing is cluster.raw else load.source  # a tier's are clusters
                yield [f"  {title}", "", *_load_cells(load), "", "", "", ""]


def _changes(before: CostEstimate, after: CostEstimate) -> Iterator[Row]:
    def figures(sizing: Sizing | None) -> tuple[float, ...]:
        sizing = sizing or Sizing("", (), 0, 0)
        summed = sizing.total
        return summed.series, summed.churn, summed.samples, sizing.memory_bytes, sizing.disk_bytes, sizing.dollars

    for old, new in zip(before.clusters, after.clusters, strict=True):
        earlier = {sizing.tier: sizing for sizing in old.servers}
        for sizing in new.servers:
            deltas = [now - was for was, now in zip(figures(earlier.get(sizing.tier)), figures(sizing), strict=True)]
            if any(deltas):
                forms = (_count, _count, _count, format_size, format_size, _count)
                cells = (
                    ("-" if delta < 0 else "+") + form(abs(delta)) if delta else "0"
                    for delta, form in zip(deltas, forms, strict=True)
                )
                yield [f"{new.plan.name} {sizing.tier}", *cells]


def _bill(fleet: Fleet, cluster: ClusterCost) -> str:
    destination, sent = destination_of(cluster.plan.context.cluster), cluster.raw.total
    return (
        f"The host bills the higher of {sent.series:,} active series and {sent.samples * MINUTE:,.0f} points a minute, "
        f"at ${BUDGETS.of(fleet).prices.thousand_series:g} for 1,000.\n"
        f"Its tenant takes {destination.series:,} series and {destination.samples_per_second:,} samples a second. "
        "Logs and the collectors' own pods are not priced."
    )


def _total(estimate: CostEstimate) -> str:
    text = f"about ${estimate.dollars:,.0f} a month"
    if estimate.gpu_currency != DOLLARS:
        return f"{text}. The GPUs are priced in {estimate.gpu_currency}, so their cost is not compared with that"
    if estimate.share is None:
        return f"{text}. No pool has a `cost_per_gpu_hour` to compare that with"
    text += f", {_percent(estimate.share)} of the GPUs' ${estimate.gpu_dollars:,.0f}"
    return f"{text} ({estimate.unpriced:,} GPUs have no price)" if estimate.unpriced else text


def _plain(rows: Sequence[Row]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
    return "\n".join(load.rstrip() for load in lines)


def _markdown(rows: Sequence[Row]) -> str:
    head, *body = rows
    body = [[row[0].replace("  ", "&emsp;") if row[0][0] == " " else f"**{row[0]}**", *row[1:]] for row in body]
    lines = ("| " + " | ".join(row) + " |" for row in (head, ["---", *["---:"] * (len(head) - 1)], *body))
    return "\n".join(lines)


def format_table(rows: Sequence[Row], markdown: bool) -> str:
    """The first row is the head. A first cell that starts with spaces is part of the row above."""
    return _markdown(rows) if markdown else _plain(rows)


def escaped(markdown: str) -> str:
    """GitHub would read `~` as strikethrough and `$` as mathematics."""
    return markdown.replace("~", "\\~").replace("$", "\\$")


def budget_text(
    fleet: Fleet,
    estimate: CostEstimate,
    markdown: bool,
    changes: Sequence[str] = (),
    before: CostEstimate | None = None,
) -> str:
    """The report of `fleetgen budget`. For a what-if, `changes` describe it and `before` is the spec's estimate."""
    table, heading = (_markdown, "### ") if markdown else (_plain, "")
    blocks = [f"What if {', and '.join(changes)}?"] if changes else []
    for cluster in estimate.clusters:
        context = cluster.plan.context
        blocks += [f"{heading}{context.name}: up to {context.cards:,} GPUs in {context.nodes:,} nodes"]
        blocks += [table([_HEAD, *_rows(estimate, cluster)])]
        blocks += [_bill(fleet, cluster)] if cluster.raw.tier == HOSTED else []
    if before:
        rows = list(_changes(before, estimate))
        blocks += [table([("Change", *_HEAD[2:-1]), *rows]) if rows else "No figure changes."]
        blocks += [f"As the spec stands: {_total(before)}."]
    assume = BUDGETS.of(fleet).assume
    blocks += [
        f"In all: {_total(estimate)}.",
        "~ is an estimate, <= an upper bound, and the rest exact. Churn is series that end and are replaced.\n"
        f"Assumed: full pools, a pod on every GPU for {format_duration(assume.pod_lifetime)} at a time, and "
        f"{assume.namespaces_per_glob} namespaces behind a glob. See `budgets.assume` and `budgets.prices`.",
    ]
    text = "\n\n".join(blocks) + "\n"
    return escaped(text) if markdown else text
