"""What a label or a value was at each time, such as a namespace's team or a node's price."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from fleetgen.commands.accounts.export.spans import MINUTE_MS
from fleetgen.promapi.answers import StoredSeries

T = TypeVar("T")
_LOOKBACK = 5 * MINUTE_MS  # for how long the ledger's own rules use a sample


@dataclass(frozen=True)
class Timeline(Generic[T]):
    changes: Sequence[int]
    values: Sequence[T]  # the first holds before the first change, and each other from its change

    def at(self, time: int) -> T:
        return self.values[bisect_right(self.changes, time)]

    @classmethod
    def of(cls, points: Iterable[tuple[int, T]]) -> Timeline[T]:
        """From times and values in order, of which there is at least one."""
        changes: list[int] = []
        values: list[T] = []
        for time, value in points:
            if not values or value != values[-1]:
                changes.append(time)
                values.append(value)
        return cls(changes[1:], values)


def grouped(found: Iterable[StoredSeries], key: str) -> dict[str, list[StoredSeries]]:
    """The series by one label's value. The series that lasts longest is the last of its group."""
    groups: dict[str, list[StoredSeries]] = {}
    for series in sorted(found, key=lambda series: (series.times[-1], series.times[0])):
        groups.setdefault(series.labels.get(key, ""), []).append(series)
    return groups


def label_timeline(group: Sequence[StoredSeries], read: Callable[[dict[str, str]], T]) -> Timeline[T]:
    """What the labels of a group's series say. Where two have a sample at once, the one that lasts longer is right."""
    if len(group) == 1:
        return Timeline((), (read(group[0].labels),))
    return Timeline.of(sorted({time: read(series.labels) for series in group for time in series.times}.items()))


def merged(group: Sequence[StoredSeries]) -> StoredSeries:
    """A group's samples as one series, with one sample for each time."""
    if len(group) == 1:
        return group[0]
    points = dict(sorted({t: v for series in group for t, v in zip(series.times, series.values, strict=True)}.items()))
    return StoredSeries(group[-1].labels, list(points), list(points.values()))


def value_timeline(series: StoredSeries, interval: int) -> Timeline[float | None]:
    """A series' value, or None while it did not exist.

    Its rule group may run up to an interval before or after the ledger's, so it counts as there for just under one
    interval beyond each of its ends.
    """
    times, values = series.times, series.values
    reach = max(interval, min(times[-1] - times[-2], _LOOKBACK) if len(times) > 1 else 0)
    points: list[tuple[int, float | None]] = [(0, None), (times[0] - interval + 1, values[0])]
    for (earlier, later), value in zip(pairwise(times), values[1:], strict=True):
        if later - earlier > _LOOKBACK:
            points += [(earlier + interval, None), (later - interval + 1, value)]
        elif value != points[-1][1]:
            points.append((later, value))
    return Timeline.of([*points, (times[-1] + reach, None)])
