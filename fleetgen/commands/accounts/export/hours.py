"""Decides what to read of an hour, from which copy, and whether that adds to the exported hour or replaces it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetgen.commands.accounts.export.parts import DayOfCopy, HourPart
from fleetgen.commands.accounts.export.spans import SECOND_MS, Span, total
from fleetgen.commands.accounts.tables import TIERS

_SAME = 0.5  # seconds by which two readings of the same samples may differ


@dataclass(frozen=True)
class ExportedHour:
    recorded_seconds: float
    spans: Sequence[tuple[Span, str]]  # each with its tier
    currency: str

    @property
    def is_live(self) -> bool:
        return all(tier == "live" for _, tier in self.spans)

    def gaps(self, hour: Span) -> list[Span]:
        return hour.without(span for span, _ in self.spans)


@dataclass
class HourChange:
    parts: list[HourPart] = field(default_factory=list)
    replaces: bool = False  # the exported rows are dropped, and not added to
    doubts: list[str] = field(default_factory=list)  # why time that a copy has samples for is still missing


def change_of(hour: Span, exported: ExportedHour | None, copies: Sequence[DayOfCopy]) -> HourChange:
    """What the copies can add to an hour. No second is read twice, and none that was read from the ledger again."""
    if exported and not exported.is_live:
        coarsest = max(TIERS.index(tier) for _, tier in exported.spans)
        coarse = sorted(span for span, tier in exported.spans if TIERS.index(tier) == coarsest)
        finer = [c for c in copies if TIERS.index(c.offer(hour, [hour])[0]) < coarsest and c.offer(hour, [hour])[1]]
        if any(copy.offer(hour, coarse)[1] or copy.offer(hour, [hour])[0] != "live" for copy in finer):
            fresh = _read(hour, [hour], copies)
            if _is_better(fresh.parts, exported):
                fresh.replaces = True
                return fresh
    return _read(hour, exported.gaps(hour) if exported else [hour], copies)


def _read(hour: Span, wanted: list[Span], copies: Sequence[DayOfCopy]) -> HourChange:
    """Takes all that the finest and fullest copy has, then what the next has of the rest, and so on."""
    change, left = HourChange(), list(copies)
    while wanted:
        offers = {copy: offer for copy in left if (offer := copy.offer(hour, wanted))[1] > 0}
        if not offers:
            return change
        best = min(offers, key=lambda copy: (TIERS.index(offers[copy][0]), -round(offers[copy][1], 3)))
        left.remove(best)
        part = best.read(hour, wanted)
        if part.spans:
            change.parts.append(part)
        if part.doubt and offers[best][1] - part.recorded_seconds > _SAME:
            change.doubts.append(f"{best.url} {part.doubt}")
        wanted = [rest for span in wanted for rest in span.without(part.spans)]
    if all(part.tier == "live" for part in change.parts):
        change.doubts.clear()
    return change


def _is_better(parts: Sequence[HourPart], exported: ExportedHour) -> bool:
    """Whether the parts have no less of the hour, no less of it from any fine tier, and more from one."""
    gains = []
    for count in range(1, len(TIERS)):
        fresh = total([span for part in parts if part.tier in TIERS[:count] for span in part.spans])
        gains.append((fresh - total([span for span, tier in exported.spans if tier in TIERS[:count]])) / SECOND_MS)
    recorded = sum(part.recorded_seconds for part in parts) - exported.recorded_seconds
    if all(tier != TIERS[-1] for _, tier in exported.spans):
        gains.pop()  # it would compare the whole hours again, and a mean's span includes its gaps
    return min(recorded, *gains) > -_SAME and max(gains) > _SAME
