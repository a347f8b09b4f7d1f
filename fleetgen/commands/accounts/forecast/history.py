"""The daily figures that a forecast starts from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from fleetgen.problems import Problem

# A day with less than this share of its figures is missing, since the rest of a day need not be like the part seen.
LEAST_COVERAGE = 0.75


@dataclass(frozen=True)
class GpuLimit:
    gpus: float
    source: str  # `spec`, `installed` or `quota`


@dataclass(frozen=True)
class DailySeries:
    values: Mapping[int, float]  # by day, in order. A missing day has no entry
    kind: str = "column"  # or `fleet`, `pool` or `team`
    limit: GpuLimit | None = None


@dataclass(frozen=True)
class DailyHistory:
    """Some series, each with at least one day. A day is a date's ordinal, or the number that a file gave it."""

    source: str
    series: Mapping[str, DailySeries]
    dated: bool = True
    assumptions: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def first_day(self) -> int:
        return min(min(series.values) for series in self.series.values())

    @property
    def last_day(self) -> int:
        return max(max(series.values) for series in self.series.values())

    def label(self, day: int) -> str | int:
        """The day as JSON has it."""
        return date.fromordinal(day).isoformat() if self.dated else day

    def day_name(self, day: int) -> str:
        return str(self.label(day)) if self.dated else f"day {day}"


def some_of(names: list[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(f"`{name}`" for name in names[:3]) + more
