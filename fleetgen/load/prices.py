"""Resolves a pool's prices and commitments, and reports those that cannot work as they were meant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile

from fleetgen.durations import HOUR
from fleetgen.load.selectors import covers, disjoint
from fleetgen.problems import Check
from fleetgen.spec.fleet import SPOT, Commitment, Pool, Price
from fleetgen.spec.keys import resolve_selector
from fleetgen.spec.terms import ALWAYS, format_time, resolve_term
from fleetgen.spec.value import Value

DEAD_PRICE = Check("pool/unreachable-price", "The first price that matches a node wins, so this one never applies.")
PRICE_GAP = Check(
    "pool/price-gap",
    "Between two dated prices, nodes have no price or that of another way of buying. `until` leaves its own day out.",
    warning=True,
)
NO_RATE = Check(
    "pool/commitment-cost", "A commitment's rate is its `cost`, plus what was `prepaid` spread over its term."
)
DEAD_COMMITMENT = Check("pool/unreachable-commitment", "A commitment that can cover no node would all count as unused.")
AMBIGUOUS = Check(
    "pool/commitment-overlap",
    "Where two selectors share some nodes, nothing says which commitment covers those, and so which goes unused.",
)
OVERSIZED = Check(
    "pool/commitment-too-large", "Committed GPUs that the pool can never have always count as unused.", warning=True
)
UNPRICED_REST = Check(
    "pool/unpriced-overflow",
    "A node's price blends the commitments' rate with the ordinary price, so without that it is unknown.",
    warning=True,
)


def resolve_prices(value: Value) -> tuple[Price, ...]:
    """The prices of `cost_per_gpu_hour`."""
    if value.elements is None:
        return (Price({}, value.scalar),) if value else ()
    prices = tuple(
        Price(
            resolve_selector(entry["selector"]),
            entry["cost"].scalar,
            resolve_term(entry),
            entry["pricing"].scalar,
            entry["minimum"].scalar or 0,
        )
        for entry in value
    )
    value.flawed |= any(entry.flawed for entry in value)
    if not value.flawed:
        for index, entry in enumerate(value):
            _refuse_unreachable(entry, prices[index], prices[:index])
            _warn_of_gap(entry, prices[index], prices)
    return prices


def _refuse_unreachable(entry: Value, price: Price, earlier: Sequence[Price]) -> None:
    terms = [other.term for other in earlier if covers(other.selector, price.selector)]
    if price.term.without(terms):
        return
    cause, fix = "an earlier price matches every node that this one does", "Move it up the list."
    if price.term != ALWAYS:
        cause, fix = f"{cause}, {price.term}", "Move it up the list, or end the earlier price with `until`."
    entry.report(DEAD_PRICE, cause, fix)


def _warn_of_gap(entry: Value, price: Price, prices: Sequence[Price]) -> None:
    """Warns if the price starts some time after the last one for its nodes has ended."""
    if not entry["from"]:
        return
    # An on-demand price for all other nodes does not bridge two spot prices.
    terms = (
        other.term
        for other in prices
        if covers(other.selector, price.selector)
        and (other.pricing == price.pricing or other.selector == price.selector)
    )
    for gap in ALWAYS.without(terms):
        if gap.end == price.term.start and math.isfinite(gap.start):
            fix = f"End the price before it with `until: {format_time(gap.end)}`, or add a price for that time."
            entry["from"].report(PRICE_GAP, f"these nodes have no {price.pricing} price {gap}", fix)


def resolve_commitments(value: Value) -> tuple[Commitment, ...]:
    commitments = tuple(map(_commitment, value))
    value.flawed |= any(entry.flawed for entry in value)
    return commitments


def _commitment(entry: Value) -> Commitment:
    gpus, term, prepaid = entry["gpus"].scalar, resolve_term(entry), entry["prepaid"]
    hours = (term.end - term.start) / HOUR
    if not entry["cost"] and not prepaid:
        fix = "Add `cost`, the price of a card for an hour, or `prepaid`, the total for the term."
        entry.report(NO_RATE, "the commitment has no price", fix)
    elif prepaid and math.isinf(hours):
        entry.report(NO_RATE, "`prepaid` needs a term to be spread over", "Give both `from` and `until`.")
    rate = (entry["cost"].scalar or 0) + (prepaid.scalar or 0) / (gpus * hours)
    return Commitment(gpus, rate, term, resolve_selector(entry["selector"]))


def check_commitments(value: Value, pool: Pool) -> None:
    """Holds the commitments of the pool, whose mapping is `value`, against one another and against the pool."""
    if value.flawed or value["commitments"].flawed or value["cost_per_gpu_hour"].flawed:
        return
    entries = list(zip(value["commitments"], pool.commitments, strict=True))
    for index, (entry, commitment) in enumerate(entries):
        _refuse_unreachable_commitment(entry, commitment, pool)
        for other_entry, other in entries[:index]:
            if _compete(commitment, other):
                cause = (
                    f"some nodes may match both this selector and that of line {other_entry['selector'].key_at.line}"
                )
                fix = "Give both the same selector, or different values of one label, or leave the wider selector out."
                entry["selector"].report(AMBIGUOUS, cause, fix)
                break
    _warn_of_sizes(entries, pool)


def _compete(first: Commitment, second: Commitment) -> bool:
    if not (first.selector and second.selector and first.term.overlaps(second.term)):
        return False
    return first.nodes != second.nodes and not disjoint(first.selector, second.selector)


def _refuse_unreachable_commitment(entry: Value, commitment: Commitment, pool: Pool) -> None:
    nodes = {**pool.own_selector, **commitment.selector}
    possible = (price for price in pool.prices if not disjoint(price.selector, nodes))
    spot = [price.term for price in takewhile(lambda p: p.pricing == SPOT, possible) if covers(price.selector, nodes)]
    if disjoint(commitment.selector, pool.own_selector):
        cause = f"no node of `{pool.name}` can match this selector"
        entry["selector"].report(DEAD_COMMITMENT, cause, "Correct it, or move the commitment to its nodes' pool.")
    elif not commitment.term.without(spot):
        cause = "all the nodes of this commitment have a spot price, and no commitment covers a spot node"
        entry.report(
            DEAD_COMMITMENT, cause, "Give the spot price a `selector`, or move the commitment to another pool."
        )


def _warn_of_sizes(entries: Sequence[tuple[Value, Commitment]], pool: Pool) -> None:
    """Warns of the first moment at which more GPUs are committed than the pool has, or too few to price it."""
    changes = {commitment.term.end: entry for entry, commitment in entries}
    changes |= {commitment.term.start: entry for entry, commitment in entries}
    totals = [
        (entry["gpus"], gpus, f" from {format_time(moment)}" if math.isfinite(moment) else "")
        for moment, entry in sorted(changes.items())
        if (gpus := sum(commitment.gpus for commitment in pool.commitments_at(moment)))
    ]
    for at, gpus, when in [total for total in totals if total[1] > pool.cards][:1]:
        cause = f"{gpus:,} GPUs are committed{when}, and `{pool.name}` has at most {pool.cards:,}"
        at.report(OVERSIZED, cause, "Count physical cards, and divide a commitment among the pools that share it.")
    for at, gpus, when in [total for total in totals if total[1] < pool.cards and not pool.prices][:1]:
        cause = (
            f"{gpus:,} GPUs are committed{when}, and `{pool.name}` may have {pool.cards:,}. "
            "While it has more than are committed, its nodes have no price"
        )
        at.report(UNPRICED_REST, cause, "Give the pool a `cost_per_gpu_hour` for the GPUs beyond its commitments.")
