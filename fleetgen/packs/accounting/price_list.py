"""Queries for what a pool's `cost_per_gpu_hour` says of each node, and the two records of a node's price."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from fleetgen.model import ClusterContext, Record
from fleetgen.model.queries import nodes_matching
from fleetgen.promql.text import bracket, first_of, labelled, number, quote
from fleetgen.spec.fleet import ON_DEMAND, Pool, Price
from fleetgen.spec.terms import Term

PRICE, PRICING = "node:gpu_hourly_price:max", "node:gpu_pricing:info"


def price_labels(context: ClusterContext) -> Iterator[str]:
    """The keys of the node labels by which prices and commitments select."""
    for pool in context.pools:
        yield from (key for price in pool.prices for key in price.selector)
        yield from (key for commitment in pool.commitments for key in commitment.selector)


def during(term: Term, expr: str) -> str:
    """The query's series while the term lasts, by the clock of the rule's evaluation."""
    sides = ((">=", term.start), ("<", term.end))
    tests = "".join(f" {operator} {number(moment)}" for operator, moment in sides if math.isfinite(moment))
    return f"{expr} and on () vector(time()){tests}" if tests else expr


def of_listed_price(pools: Iterable[Pool], value: Callable[[Price], float]) -> str:
    """A query that gives each node the `value` of the first price that applies to it, or nothing without prices."""
    branches = [
        during(
            price.term,
            f"{value(price)} * group by (node) (node:gpu_pool:info{{pool={quote(pool.name)}}}"
            + (f" and on (node) {nodes_matching(price.selector)})" if price.selector else ")"),
        )
        for pool in pools
        for price in pool.prices
    ]
    return first_of(branches, on="node")


def listed_price(context: ClusterContext) -> str:
    return of_listed_price(context.pools, lambda price: price.per_gpu_hour)


def _deciding(prices: Iterable[Price], wanted: Callable[[Price], bool]) -> tuple[Price, ...]:
    """A shorter list that finds the same nodes wanted, so that a long run of dated prices is one branch of a query."""
    kept: list[Price] = []
    for price in prices:
        last = kept[-1] if kept else None
        if last and (last.selector, wanted(last), last.term.end) == (price.selector, wanted(price), price.term.start):
            kept[-1] = replace(last, term=Term(last.term.start, price.term.end))
        else:
            kept.append(price)
    while kept and not wanted(kept[-1]):
        kept.pop()
    return tuple(kept)


def nodes_priced(pools: Iterable[Pool], wanted: Callable[[Price], bool]) -> str:
    """A query that is 1 for each node whose price is a wanted one, or nothing if no price is."""
    shortened = (replace(pool, prices=_deciding(pool.prices, wanted)) for pool in pools)
    query = of_listed_price(shortened, lambda price: int(wanted(price)))
    return query and f"{bracket(query)} == 1"


def with_pricing(nodes: str, pricing: str, minimum: int) -> str:
    return labelled(labelled(nodes, "pricing", pricing), "minimum_seconds", str(minimum))


def _is_plain(price: Price) -> bool:
    return price.pricing == ON_DEMAND and not price.minimum


def listed_pricing(context: ClusterContext) -> list[str]:
    """A query for each way of buying in the pools' prices, other than on demand with no minimum."""

    def bought(pricing: str, minimum: int) -> str:
        nodes = nodes_priced(context.pools, lambda price: (price.pricing, price.minimum) == (pricing, minimum))
        return with_pricing(nodes, pricing, minimum)

    prices = (price for pool in context.pools for price in pool.prices if not _is_plain(price))
    return [bought(*way) for way in dict.fromkeys((price.pricing, price.minimum) for price in prices)]


def price_records(
    price: Callable[[ClusterContext], str], pricing: Callable[[ClusterContext], str]
) -> tuple[Record, Record]:
    return (
        Record(
            PRICE,
            "The effective price of one GPU-hour on the node. An unpriced node has no series.",
            price,
            lambda context: sum(pool.nodes.max for pool in context.pools if pool.priced),
            basis="upper bound",
        ),
        Record(
            PRICING,
            "1 for a priced node, with its `pricing` (`on-demand`, `spot` or `committed`) and the `minimum_seconds` "
            "for which it is charged. A node on demand with no minimum has no series.",
            pricing,
            lambda context: sum(
                pool.nodes.max for pool in context.pools if pool.commitments or not all(map(_is_plain, pool.prices))
            ),
            basis="upper bound",
        ),
    )
