"""What an export did, and what the folder still lacks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fleetgen.commands.accounts.documents.blocks import counted
from fleetgen.commands.accounts.export.hours import ExportedHour
from fleetgen.commands.accounts.export.spans import HOUR_MS, SECOND_MS, Span, as_datetime, joined
from fleetgen.durations import HOUR
from fleetgen.problems import Problem

_LISTED = 5  # stretches of hours in one sentence


@dataclass
class ClusterOutcome:
    name: str
    hours: Mapping[int, ExportedHour] = field(default_factory=dict)  # all that the folder has now
    added: int = 0
    improved: int = 0

    def lines(self, period: Span | None) -> Iterator[str]:
        """What was done, and then which hours of the period are missing, have a gap, or have no nodes."""
        improved = f", and improved {counted(self.improved, 'hour')}" if self.improved else ""
        yield f"{self.name}: added {counted(self.added, 'hour')}{improved}."
        starts = range(*period, HOUR_MS) if period else ()
        there = {start: self.hours[start] for start in starts if start in self.hours}
        short = {
            start: HOUR - hour.recorded_seconds for start, hour in there.items() if hour.recorded_seconds < HOUR - 1
        }
        if missing := [start for start in starts if start not in there]:
            yield f"  Missing: {_listed(missing)}."
        if short:
            yield f"  With a gap, of {max(1, round(sum(short.values()) / 60)):,} min in all: {_listed(list(short))}."
        if coarse := [start for start, hour in there.items() if not hour.is_live]:
            yield f"  From a long-term tier, without nodes and workloads: {_listed(coarse)}."


@dataclass
class ExportOutcome:
    clusters: list[ClusterOutcome] = field(default_factory=list)
    period: Span | None = None  # the hours that were asked for or, by default, all since the folder's first
    problems: list[Problem] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        for cluster in self.clusters:
            yield from cluster.lines(self.period)


def _listed(starts: list[int]) -> str:
    spans = joined(Span(start, start + HOUR * SECOND_MS) for start in starts)
    named = [" to ".join(f"{as_datetime(time):%Y-%m-%d %H:%M}" for time in span) for span in spans[-_LISTED:]]
    earlier = [f"{len(spans) - _LISTED:,} earlier stretches"] if len(spans) > _LISTED else []
    return f"{counted(len(starts), 'hour')} ({', '.join([*earlier, *named])} UTC)"
