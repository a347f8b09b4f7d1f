"""Reads hours from the five-minute means that the long-term tiers keep. They have pools and teams, but no nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock

from fleetgen import names
from fleetgen.commands.accounts.export.copies import COVERAGE, INSTALLED, LedgerCopy, tagged
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.export.parts import PATIENCE, HourPart, has_arrived
from fleetgen.commands.accounts.export.spans import HOUR_MS, MINUTE_MS, SECOND_MS, Span, total
from fleetgen.commands.accounts.tables import GPU_SECONDS, HELD_STATES, PENDING, UNHELD_STATES, UNUSED_COMMITMENTS
from fleetgen.durations import HOUR
from fleetgen.model.rollups import ROLLUP_STEP, rollup_name
from fleetgen.promapi.answers import StoredSeries

_STEP = ROLLUP_STEP * SECOND_MS
_PEAK = rollup_name(INSTALLED, "max", "5m")  # the `1h` tier does not keep it
_SLACK = 0.01  # the share of the installed GPUs by which a mean's terms may differ from them
_OWNED = (*(f"gpus_{term}" for term in (*HELD_STATES, "idle")), "gpu_cost_per_hour")
_RECORDS = (
    *(f"{level}:{quantity}:sum" for level in ("namespace", "team") for quantity in _OWNED),
    *(f"team:gpus_{term}:sum" for term in ("pending", "unpriced")),
    *(f"pool:gpus_{term}:sum" for term in (*UNHELD_STATES, "unpriced", "commitment_unused")),
    *(f"pool:gpu_{term}_cost_per_hour:sum" for term in (*UNHELD_STATES, "commitment_unused")),
    "cluster:gpus_idle:sum",
)
_Owner = tuple[str, str | None, str | None]  # a pool, a team and a namespace
_Figures = Mapping[str, Mapping[_Owner, float]]  # by the record's name without `:sum`


def _mean(record: str) -> str:
    return rollup_name(record, "avg", "5m")


@dataclass(frozen=True)
class _Window:
    """The time that one sample of the means stands for."""

    time: int
    span: Span  # where its recorded seconds are, as far as that is known
    recorded_seconds: float
    installed: float  # the sample's own value
    whole: bool  # nothing is missing in it
    downsampled: bool = False  # it is Thanos' sum of an hour's samples
    counted: float = 1  # the share of the sample that no earlier window has


class RollupDay:
    def __init__(self, copy: LedgerCopy, day: Span, models: ModelNames) -> None:
        self._copy, self._day, self._models, self.url = copy, day, models, copy.reader.client.url
        by_name = _by_label(self._means([INSTALLED, COVERAGE], PATIENCE, _PEAK), "__name__")
        self._installed = by_name[_mean(INSTALLED)]
        self._windows = list(_windows(self._installed, by_name[_mean(COVERAGE)], by_name[_PEAK]))
        self._tier = "5m" if by_name[_PEAK] else "1h"
        self._figures: dict[bool, dict[int, _Figures]] = {}
        self._reading = Lock()  # two hours that are read at once need the day's figures only once

    def offer(self, hour: Span, wanted: Sequence[Span]) -> tuple[str, float]:
        if not has_arrived(hour, max(self._installed, default=0), self._copy.now):
            return self._tier, 0
        used = self._used(hour, wanted)
        tier = "1h" if any(window.downsampled for window, _ in used) else self._tier
        return tier, sum(window.recorded_seconds * share for window, share in used)

    def read(self, hour: Span, wanted: Sequence[Span]) -> HourPart:
        part = HourPart(self.offer(hour, wanted)[0])
        sums: dict[str, dict[_Owner, float]] = defaultdict(lambda: defaultdict(float))
        for window, share in self._used(hour, wanted):
            with self._reading:
                figures = self._figures_of(window)
            level = "namespace" if part.tier == "5m" else "team"
            terms = [*(f"{level}:gpus_{state}" for state in HELD_STATES), *(f"pool:gpus_{s}" for s in UNHELD_STATES)]
            found = sum(value for term in terms for value in figures.get(term, {}).values())
            if abs(found - window.installed) > _SLACK * window.installed + 1e-6:
                part.doubt = "has five-minute means that do not add up to the installed GPUs"
                continue
            for record, values in figures.items():
                for owner, value in values.items():
                    sums[record][owner] += value * ROLLUP_STEP * share
            part.spans += window.span.within([hour])
            part.recorded_seconds += window.recorded_seconds * share
        _add_rows(part, sums, self._copy.cluster, self._models)
        return part

    def _used(self, hour: Span, wanted: Sequence[Span]) -> list[tuple[_Window, float]]:
        """The windows to read, each with the share of it that lies in the hour.

        Only a window that is wholly within a gap may fill that gap: any other has time that is counted already.
        """
        windows = [window for window in self._windows if window.span.within([hour])]
        if not windows and not any(hour.start <= time < hour.end for time in self._installed):
            windows = [window for window in self._downsampled if window.span == hour]
        used = []
        for window in windows:
            (inside,) = window.span.within([hour])
            if total(inside.within(wanted)) == inside.length:
                used.append((window, window.counted * inside.length / window.span.length))
        # Where a window with a gap lies is a guess, which must not put a sliver into an hour that has nothing else.
        sure = any(window.whole or window.recorded_seconds * share > MINUTE_MS / SECOND_MS for window, share in used)
        return used if sure else []

    def _means(self, records: Sequence[str], padding: int, *others: str) -> Iterator[StoredSeries]:
        """The day's means of some records, and other metrics. A mean that a restart skipped is put in its place."""
        missed = {rollup_name(record, "missed", "5m"): _mean(record) for record in records}
        start, end = self._day.padded(padding)
        for series in self._copy.samples(Span(start, end + _STEP), *missed.values(), *missed, *others):
            if name := missed.get(series.labels.get("__name__", "")):
                yield StoredSeries(series.labels | {"__name__": name}, [t - _STEP for t in series.times], series.values)
            else:
                yield series

    def _hourly(self, queries: Mapping[str, str]) -> list[StoredSeries]:
        """Queries' values for each hour of the day, from Thanos' coarsest data. `$hour` stands for the range."""
        reader, query = replace(self._copy.reader, resolution="1h"), tagged(queries)
        return reader.stepped(
            query.replace("[$hour]", f"[{HOUR_MS - 1}ms]"), self._day.start + HOUR_MS - 1, 24, HOUR_MS
        )

    @cached_property
    def _downsampled(self) -> list[_Window]:
        """Beyond the retention of its 5m resolution, Thanos has only the sum and the mean of each hour's samples."""
        installed, coverage = (self._copy.select(_mean(record)) + "[$hour]" for record in (INSTALLED, COVERAGE))
        queries = {
            "installed": f"sum_over_time({installed})",
            "samples": f"(sum_over_time({coverage}) or sum_over_time({installed}) / avg_over_time({installed}))",
        }
        found = _by_label(self._hourly(queries), "of")
        return [
            _Window(time, Span(time + 1 - HOUR_MS, time + 1), min(HOUR, count * ROLLUP_STEP), total_gpus, False, True)
            for time, total_gpus in found["installed"].items()
            if (count := found["samples"].get(time))
        ]

    def _figures_of(self, window: _Window) -> _Figures:
        if window.downsampled not in self._figures:
            records = {_mean(record): record.removesuffix(":sum") for record in _RECORDS}
            if window.downsampled:
                asked = (name for name in records if not name.startswith("namespace:"))
                found = self._hourly({name: f"sum_over_time({self._copy.select(name)}[$hour])" for name in asked})
            else:
                found = list(self._means(_RECORDS, _STEP))
            by_time: dict[int, dict[str, dict[_Owner, float]]] = defaultdict(lambda: defaultdict(dict))
            for labels, times, values in found:
                record = records.get(labels.get("of" if window.downsampled else "__name__", ""), "")
                owner = labels.get("pool", names.NO_POOL), labels.get("team"), labels.get("namespace")
                for time, value in zip(times, values, strict=True):
                    by_time[time][record][owner] = by_time[time][record].get(owner, 0) + value
            self._figures[window.downsampled] = dict(by_time)
        return self._figures[window.downsampled].get(window.time, {})


def _by_label(found: Iterable[StoredSeries], label: str) -> dict[str, dict[int, float]]:
    points: dict[str, dict[int, float]] = defaultdict(dict)
    for series in found:
        points[series.labels.get(label, "")].update(zip(series.times, series.values, strict=True))
    return points


def _windows(
    installed: Mapping[int, float], coverage: Mapping[int, float], peaks: Mapping[int, float]
) -> Iterator[_Window]:
    times = sorted(installed)
    for index, time in enumerate(times):
        before = times[index - 1] if index and time - times[index - 1] < 1.5 * _STEP else None
        after = times[index + 1] if index + 1 < len(times) and times[index + 1] - time < 1.5 * _STEP else None
        share = coverage.get(time)
        if share is None and not (before and after):
            # Older rules recorded no coverage. Beside a gap, the installed GPUs' mean is as low as the coverage was.
            full = peaks.get(time) or installed[before or after or time]
            share = installed[time] / full if full else 1
        share = 1 if share is None or share > 0.9999 else share
        span, length = Span(time - _STEP, time), round(share * _STEP)
        if before and not after:
            span = Span(span.start, span.start + length)
        elif after and not before:
            span = Span(span.end - length, span.end)
        if length <= 0:
            continue
        # Where the rule group has moved to another moment, two windows overlap. The later gives up that part.
        own = Span(max(span.start, times[index - 1] if index else 0), span.end)
        if own.length > 0:
            yield _Window(time, own, share * ROLLUP_STEP, installed[time], share == 1, counted=own.length / span.length)


def _add_rows(part: HourPart, sums: _Figures, cluster: str, models: ModelNames) -> None:
    """Adds the rows for some sums, which are in GPU-seconds, or in seconds times an hourly cost."""

    def add(owner: _Owner, state: str, seconds: float, unpriced: float, cost: float | None, idle: float | None) -> None:
        pool, team, namespace = owner
        part.add(
            GPU_SECONDS,
            pool=pool,
            team=team,
            namespace=namespace,
            model=models.of(cluster, pool),
            state=state,
            gpu_seconds=seconds,
            idle_gpu_seconds=idle,
            unpriced_gpu_seconds=seconds * (1 if cost is None else min(1, max(0, unpriced))),
            cost=None if cost is None else cost / HOUR,
        )

    level = "namespace" if part.tier == "5m" else "team"
    held: dict[_Owner, float] = defaultdict(float)
    of_team: dict[_Owner, float] = defaultdict(float)
    for state in HELD_STATES:
        for owner, seconds in sums[f"{level}:gpus_{state}"].items():
            held[owner] += seconds
            of_team[*owner[:2], None] += seconds
    costs, idle, unpriced = sums[f"{level}:gpu_cost_per_hour"], sums[f"{level}:gpus_idle"], sums["team:gpus_unpriced"]
    unknown_idle = 0 if idle or sums["cluster:gpus_idle"] else None
    for state in HELD_STATES:
        for owner, seconds in sums[f"{level}:gpus_{state}"].items():
            if seconds > 0:
                team = *owner[:2], None
                cost = costs[owner] * seconds / held[owner] if owner in costs else None
                idle_part = 0 if state != "stranded" else min(seconds, idle[owner]) if owner in idle else unknown_idle
                add(owner, state, seconds, unpriced.get(team, 0) / of_team[team], cost, idle_part)
    for state in UNHELD_STATES:
        for pool, seconds in sums[f"pool:gpus_{state}"].items():
            if seconds > 0:
                unheld = sum(sums[f"pool:gpus_{other}"].get(pool, 0) for other in UNHELD_STATES)
                rest = sums["pool:gpus_unpriced"].get(pool, 0) - sum(v for o, v in unpriced.items() if o[0] == pool[0])
                add(pool, state, seconds, round(rest / unheld, 9), sums[f"pool:gpu_{state}_cost_per_hour"].get(pool), 0)
    for (_, team_name, _), seconds in sums["team:gpus_pending"].items():
        if seconds > 0:
            part.add(PENDING, team=team_name, gpu_seconds=seconds)
    for pool, seconds in sums["pool:gpus_commitment_unused"].items():
        if seconds > 0:
            cost = sums["pool:gpu_commitment_unused_cost_per_hour"].get(pool, 0) / HOUR
            part.add(UNUSED_COMMITMENTS, pool=pool[0], gpu_seconds=seconds, cost=cost)
