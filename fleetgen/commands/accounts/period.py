"""A period of whole hours in UTC, and how a command line names one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

_YEARS = range(2000, 2200)


def month_start(moment: datetime, months_later: int = 0) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months_later, 12)
    return datetime(year, month + 1, 1)


def current_hour() -> datetime:
    """The start of the hour that is not yet finished."""
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0, tzinfo=None)


@dataclass(frozen=True)
class Period:
    """The time from `start` up to, but without, `end`. Both are in UTC, and have no time zone."""

    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return max(0.0, (self.end - self.start).total_seconds())

    @property
    def first_day(self) -> date:
        return self.start.date()

    @property
    def last_day(self) -> date:
        return (self.end - timedelta(microseconds=1)).date()

    @property
    def is_whole_months(self) -> bool:
        return self.start == month_start(self.start) and self.end == month_start(self.end)

    def within(self, other: Period) -> Period:
        """The part that is also in the other period, which may be empty."""
        start = max(self.start, other.start)
        return Period(start, max(start, min(self.end, other.end)))

    def before(self) -> Period:
        """The period that ends where this one starts: as many calendar months, or else as long."""
        if self.is_whole_months:
            months = (self.end.year - self.start.year) * 12 + self.end.month - self.start.month
            return Period(month_start(self.start, -months), self.start)
        return Period(self.start - (self.end - self.start), self.start)

    def months(self) -> list[Period]:
        """The period, cut where each calendar month starts."""
        parts, start = [], self.start
        while start < self.end:
            parts.append(Period(start, min(self.end, month_start(start, 1))))
            start = parts[-1].end
        return parts

    def data(self) -> dict[str, str]:
        """The period for JSON."""
        return {"from": f"{self.start.isoformat()}Z", "to": f"{self.end.isoformat()}Z"}

    def __str__(self) -> str:
        if self.is_whole_months:
            return " to ".join(dict.fromkeys(f"{day:%B %Y}" for day in (self.first_day, self.last_day)))
        if self.start.time() == self.end.time() == time.min:
            return " to ".join(dict.fromkeys(f"{day.day} {day:%B %Y}" for day in (self.first_day, self.last_day)))
        return f"{self.start:%Y-%m-%d %H:%M} to {self.end:%Y-%m-%d %H:%M} UTC"


def parse_month(text: str) -> Period:
    """Reads `2026-11`, or raises ValueError with a message for the user."""
    match = re.fullmatch(r"([0-9]{4})-(0?[1-9]|1[0-2])", text)
    if not match or int(match[1]) not in _YEARS:
        raise ValueError(f"`{text}` is not a month like 2026-11")
    start = datetime(int(match[1]), int(match[2]), 1)
    return Period(start, month_start(start, 1))


def parse_hour(text: str) -> datetime:
    """Reads a day or a time of ISO 8601 as the start of its hour in UTC, or raises ValueError as `parse_month` does."""
    try:
        moment: datetime | None = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.year not in _YEARS:
        raise ValueError(f"`{text}` is not a day like 2026-11-01, or a time like 2026-11-01T06:00:00Z")
    if moment.tzinfo:
        moment = moment.astimezone(UTC)
    return moment.replace(minute=0, second=0, microsecond=0, tzinfo=None)
