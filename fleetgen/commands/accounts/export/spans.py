"""Stretches of time. Throughout the export, a time is a whole number of milliseconds since 1970."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
_EPOCH = datetime(1970, 1, 1)


class Span(NamedTuple):
    """The time from `start` up to, but without, `end`."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start

    def padded(self, margin: int) -> Span:
        return Span(self.start - margin, self.end + margin)

    def within(self, others: Iterable[Span]) -> list[Span]:
        """The parts that are also in one of the others."""
        parts = (Span(max(self.start, other.start), min(self.end, other.end)) for other in others)
        return [part for part in parts if part.length > 0]

    def without(self, others: Iterable[Span]) -> list[Span]:
        """The parts that are in none of the others."""
        parts, start = [], self.start
        for other in joined(self.within(others)):
            parts.append(Span(start, other.start))
            start = other.end
        return [part for part in (*parts, Span(start, self.end)) if part.length > 0]


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same time in order, with the spans that touch made one."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start <= result[-1].end:
            result[-1] = Span(result[-1].start, max(result[-1].end, span.end))
        else:
            result.append(span)
    return result


def total(spans: Sequence[Span]) -> int:
    return sum(span.length for span in spans)


def as_datetime(time: int) -> datetime:
    """The time in UTC, without a zone."""
    return _EPOCH + timedelta(milliseconds=time)


def as_time(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)
