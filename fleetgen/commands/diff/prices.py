"""Describes a change of prices, commitments or the spec's `accounts`."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.commands.diff.wording import code
from fleetgen.durations import format_duration
from fleetgen.spec.fleet import ON_DEMAND, Commitment, Fleet, Pool, Price, selector_text
from fleetgen.spec.sections.accounts import ACCOUNTS

_SHORT_LIST = 4


def _with_details(amount: str, entry: Price | Commitment, *more: str) -> str:
    nodes = code(selector_text(entry.selector)) if entry.selector else ""
    details = ", ".join(filter(None, (nodes, str(entry.term), *more)))
    return f"{amount} ({details})" if details else amount


def _price(price: Price) -> str:
    pricing = "" if price.pricing == ON_DEMAND else price.pricing
    minimum = f"at least {format_duration(price.minimum)}" if price.minimum else ""
    return _with_details(f"{price.per_gpu_hour:.10g}", price, pricing, minimum)


def _commitment(commitment: Commitment) -> str:
    return _with_details(f"{commitment.gpus:,} GPUs at {commitment.per_gpu_hour:.10g}", commitment)


def _shortened(own: list[str], other: list[str]) -> list[str]:
    """A list's entries. Of a long one, those that the other list also has are only counted."""
    differing = [entry for entry in own if entry not in other]
    if len(own) <= _SHORT_LIST or len(differing) == len(own) or sorted(own) == sorted(other):
        return own
    return [*differing, f"{len(own) - len(differing):,} unchanged"]


def price_facts(pool: Pool, other: Pool) -> dict[str, str]:
    """The pool's prices and commitments in words, to be set against those of its other version."""
    prices = ([_price(price) for price in side.prices] for side in (pool, other))
    commitments = (sorted(map(_commitment, side.commitments)) for side in (pool, other))
    return {"price": " or ".join(_shortened(*prices)), "commitments": " and ".join(_shortened(*commitments))}


def accounts_risks(old: Fleet, new: Fleet) -> Iterator[str]:
    was, now = ACCOUNTS.of(old), ACCOUNTS.of(new)
    if was.currency != now.currency:
        yield (
            f"`accounts.currency`: {was.currency} -> {now.currency}. Nothing is converted: the costs that Prometheus "
            f"already holds will read as {now.currency}, so export them first."
        )
    if was.teams_pay_unheld != now.teams_pay_unheld:
        before, after = ("teams" if side.teams_pay_unheld else "platform" for side in (was, now))
        yield f"`accounts.unheld_paid_by`: {before} -> {after}. A new report on an earlier month follows it too."
