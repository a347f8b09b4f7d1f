"""What the series say of each node in an hour: its pool, cards, machine and price, each as it was at the time."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetgen import names
from fleetgen.commands.accounts.export.copies import LedgerCopy, tagged
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.export.spans import SECOND_MS, Span, as_datetime
from fleetgen.commands.accounts.export.timelines import Timeline, grouped, label_timeline, merged, value_timeline
from fleetgen.durations import HOUR
from fleetgen.model.doctor import Row
from fleetgen.promapi.answers import StoredSeries
from fleetgen.spec.fleet import ON_DEMAND

# Each is first the record, and then kube-state-metrics' metric, which history from before that record has.
_MACHINE = ("node:gpu_machine:info", "kube_node_info")
_CREATED = ("node:gpu_created_seconds:max", "kube_node_created")
_NO_PRICE: Timeline[float | None] = Timeline((), (None,))


class NodeAtTime(NamedTuple):
    name: str
    pool: str
    price: float | None  # of a GPU-hour
    pricing: tuple[str, float]  # and the least seconds that are charged
    provider_id: str | None
    created: float | None
    card_names: frozenset[str]

    def keys(self, cluster: str, models: ModelNames) -> dict[str, object]:
        """The columns that `gpu_seconds` and `node_hours` share."""
        scheme = re.match(r"([^:/]+)://", self.provider_id or "")
        return {
            "pool": self.pool,
            "node": self.name,
            "node_id": "/".join(filter(None, (cluster, self.name, self.provider_id))),
            "provider": scheme[1].lower() if scheme else "other" if self.provider_id else "none",
            "model": models.of(cluster, self.pool, self.card_names),
        }

    def facts(self) -> dict[str, object]:
        """The other columns of `node_hours` that are no figures of the hour."""
        pricing, minimum = (None, None) if self.price is None else self.pricing
        created = as_datetime(round(self.created * SECOND_MS)) if self.created and 0 < self.created < 2**33 else None
        return {"provider_id": self.provider_id, "created": created, "pricing": pricing, "minimum_seconds": minimum}

    def cost(self, gpu_seconds: float) -> float | None:
        return None if self.price is None else gpu_seconds * self.price / HOUR


@dataclass(frozen=True)
class NodeHistory:
    name: str
    installed: StoredSeries
    pool: Timeline[str]
    price: Timeline[float | None]
    provider_id: Timeline[str | None]
    created: Timeline[float | None]
    pricing: Timeline[tuple[str, float]]
    card_names: frozenset[str]

    def changes(self) -> Iterator[int]:
        """The times at which something changed while the node was in the ledger."""
        first, last = self.installed.times[0], self.installed.times[-1]
        for timeline in (self.pool, self.price, self.provider_id, self.pricing):
            yield from (time for time in timeline.changes if first < time <= last)

    def during(self, span: Span) -> NodeAtTime:
        """The node in a span between two of its changes."""
        time = max(span.start, self.installed.times[0])
        created = self.created.at(min(span.end - 1, self.installed.times[-1]))
        terms = self.pool.at(time), self.price.at(time), self.pricing.at(time), self.provider_id.at(time)
        return NodeAtTime(self.name, *terms, created, self.card_names)


def node_histories(copy: LedgerCopy, span: Span, interval: int) -> dict[str, NodeHistory]:
    """Each node that is in the ledger during the span."""
    installed = grouped(copy.samples(span, "node:gpus_installed:sum"), "node")
    prices = grouped(copy.samples(span, "node:gpu_hourly_price:max"), "node")
    facts = _Facts(copy, span)
    machines, pricings = facts.machines(), grouped(copy.samples(span, "node:gpu_pricing:info"), "node")
    # Only a name that two machines had has two times of creation.
    reused = any(len(group) > 1 for group in machines.values())
    created = grouped(copy.samples(span, *_CREATED, scraped=True), "node") if reused else {}

    def history(node: str) -> NodeHistory:
        unknown = [StoredSeries({}, [0], [1])]
        since: Timeline[float | None] = Timeline((), (max((r.value for r in facts.of("created", node)), default=None),))
        if node in created:
            since = Timeline.of(zip((series := merged(created[node])).times, series.values, strict=True))
        # A cloud's controller names a new node's machine only some moments after it has joined.
        named = [series for series in machines.get(node, ()) if series.labels.get("provider_id")]
        return NodeHistory(
            name=node,
            installed=merged(installed[node]),
            pool=label_timeline(installed[node], lambda labels: labels.get("pool", names.NO_POOL)),
            price=value_timeline(merged(prices[node]), interval) if node in prices else _NO_PRICE,
            provider_id=label_timeline(named or unknown, lambda labels: labels.get("provider_id")),
            created=since,
            pricing=_pricing_timeline(pricings.get(node, ()), prices.get(node, ())),
            card_names=frozenset(filter(None, (row.labels.get("modelName") for row in facts.of("model", node)))),
        )

    return {node: history(node) for node in installed}


class _Facts:
    """The labels that each node's info series had at any time in a span."""

    def __init__(self, copy: LedgerCopy, span: Span) -> None:
        self._copy, self._span = copy, span
        self._rows: dict[str, dict[str, list[Row]]] = {}
        for row in copy.reader.over(self._query, *span):
            by_node = self._rows.setdefault(row.labels.get("of", ""), {})
            by_node.setdefault(row.labels.get("node", ""), []).append(row)

    def _query(self, window: str) -> str:
        def seen(metrics: Sequence[str], by: str) -> str:
            # Unlike the other functions over time, this one keeps the names, so two metrics' series do not clash.
            return f"max by ({by}) (last_over_time({self._copy.select(*metrics, scraped=True)}{window}))"

        return tagged(
            {
                "machine": seen(_MACHINE, "node, provider_id"),
                "created": seen(_CREATED, "node"),
                "model": seen(["gpu:reporting:info"], "node, modelName"),
            }
        )

    def of(self, fact: str, node: str) -> list[Row]:
        return self._rows.get(fact, {}).get(node, [])

    def machines(self) -> dict[str, list[StoredSeries]]:
        """Each node's series with a `provider_id`. Their samples are read only if some node had several."""
        by_node = self._rows.get("machine", {})
        if any(len({row.labels.get("provider_id") for row in rows}) > 1 for rows in by_node.values()):
            return grouped(self._copy.samples(self._span, *_MACHINE, scraped=True), "node")
        return {node: [StoredSeries(rows[0].labels, [0], [1])] for node, rows in by_node.items()}


def _pricing_timeline(pricings: Sequence[StoredSeries], prices: Sequence[StoredSeries]) -> Timeline[tuple[str, float]]:
    """How a node was bought at each evaluation that gave it a price. On demand with no minimum has no series."""
    plain = _pricing({})
    if not pricings:
        return Timeline((), (plain,))
    at = {time: plain for series in prices for time in series.times}
    for series in pricings:
        at |= dict.fromkeys(series.times, _pricing(series.labels))
    return Timeline.of(sorted(at.items()))


def _pricing(labels: dict[str, str]) -> tuple[str, float]:
    minimum = labels.get("minimum_seconds", "")
    return labels.get("pricing", ON_DEMAND), float(minimum) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", minimum) else 0
