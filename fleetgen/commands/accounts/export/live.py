"""Reads hours from the ledger's own records, with their nodes and pods.

All of the ledger is one rule group, so a series has a sample at exactly those evaluations at which it existed. Neither
staleness markers nor the lookback play a part. The server adds up each series over a *run*: successive evaluations
that each stand for equally long, and between which no team, pool or price changed. Most hours are three runs.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

from fleetgen import names
from fleetgen.commands.accounts.export import evaluations
from fleetgen.commands.accounts.export.copies import COVERAGE, INSTALLED, LedgerCopy
from fleetgen.commands.accounts.export.machines import NodeAtTime, node_histories
from fleetgen.commands.accounts.export.models import ModelNames
from fleetgen.commands.accounts.export.parts import PATIENCE, HourPart, has_arrived
from fleetgen.commands.accounts.export.runs import RunSums
from fleetgen.commands.accounts.export.spans import MINUTE_MS, SECOND_MS, Span, joined, total
from fleetgen.commands.accounts.export.timelines import Timeline, grouped, label_timeline, value_timeline
from fleetgen.commands.accounts.export.workloads import Pod, PodFacts
from fleetgen.commands.accounts.tables import GPU_SECONDS, NODE_HOURS, PENDING, UNUSED_COMMITMENTS, WORKLOAD_HOURS
from fleetgen.durations import HOUR

_MARGIN = 5 * MINUTE_MS  # holds the evaluation before the hour, and the samples that the ledger read at it
_NO_TEAM: Timeline[str] = Timeline((), (names.NO_TEAM,))


class LiveDay:
    def __init__(self, copy: LedgerCopy, day: Span, interval: int, models: ModelNames) -> None:
        self.copy, self.url, self.models, self.usual = copy, copy.reader.client.url, models, interval
        by_name = grouped(copy.samples(day.padded(PATIENCE), INSTALLED, COVERAGE), "__name__")
        self._times = sorted({time for series in by_name.get(INSTALLED, ()) for time in series.times})
        coverage = by_name.get(COVERAGE)
        self._coverage = value_timeline(coverage[-1], 1) if coverage else Timeline((), (None,))

    def around(self, hour: Span) -> list[int]:
        """The times of the evaluations in and near the hour."""
        start, end = hour.padded(PATIENCE)
        return self._times[bisect_left(self._times, start) : bisect_left(self._times, end)]

    def covered(self, time: int) -> float:
        """The share of the nodes that had figures at an evaluation. Older rules did not record it."""
        share = self._coverage.at(time)
        return 1 if share is None else min(1, max(0, share))

    def offer(self, hour: Span, wanted: Sequence[Span]) -> tuple[str, float]:
        if not self._times or not has_arrived(hour, self._times[-1], self.copy.now):
            return "live", 0
        spans = evaluations.standing(self.around(hour), self.usual)
        return "live", sum(total(span.within(wanted)) * self.covered(span.start) for span in spans) / SECOND_MS

    def read(self, hour: Span, wanted: Sequence[Span]) -> HourPart:
        return _LiveHour(self, hour, wanted).read()


@dataclass
class _Run:
    first: int  # indexes of evaluations
    last: int
    each: int  # how long each stands for
    spans: list[Span]


@dataclass(slots=True)
class _Use:
    gpu_seconds: float = 0
    idle: float | None = None


class _LiveHour:
    def __init__(self, day: LiveDay, hour: Span, wanted: Sequence[Span]) -> None:
        self._day, self._copy, self._wanted, self._times = day, day.copy, wanted, day.around(hour)
        self._asked = Span(wanted[0].start, wanted[-1].end)
        spans = [span for span in evaluations.standing(self._times, day.usual) if span.within(wanted)]
        self._interval = max(SECOND_MS, min(median_low(span.length for span in spans), evaluations.LONGEST_INTERVAL))
        near = self._asked.padded(_MARGIN)
        self._nodes = node_histories(self._copy, near, self._interval)
        teams = grouped(self._copy.samples(near, "namespace:gpu_team:info"), "namespace")
        self._teams = {
            namespace: label_timeline(group, lambda labels: labels.get("team", names.NO_TEAM))
            for namespace, group in teams.items()
        }
        changes = [time for node in self._nodes.values() for time in node.changes()]
        changes += [time for timeline in self._teams.values() for time in timeline.changes]
        self._cuts = {bisect_left(self._times, time) for time in changes}
        self._sums: dict[tuple[int, int], RunSums] = {}

    def read(self) -> HourPart:
        part, broken = HourPart("live"), set[int]()
        runs = self._runs(broken)
        sums = [self._summed(run.first, run.last) for run in runs]
        check_allocated = any(each.terms["allocated"] for each in sums)
        if check_allocated and not any(each.has_states for each in sums):
            part.doubt = "has the pods' GPUs but not their states"
            return part
        while found := {index for run in runs for index in self._broken(run.first, run.last)}:
            broken |= found
            runs = self._runs(broken)
            part.doubt = "has evaluations of the ledger that do not add up to the nodes' cards"
        if runs:
            self._add_gpus(part, runs, check_allocated)
        for run in runs:
            self._add_totals(part, run)
        return part

    def _runs(self, broken: set[int]) -> list[_Run]:
        indexes = [index for index in range(len(self._times)) if index not in broken]
        standing = evaluations.standing([self._times[index] for index in indexes], self._day.usual)
        runs: list[_Run] = []
        for index, span in zip(indexes, standing, strict=True):
            if not (parts := span.within(self._wanted)):
                continue
            if not runs or (runs[-1].last, runs[-1].each) != (index - 1, total(parts)) or index in self._cuts:
                runs.append(_Run(index, index, total(parts), []))
            runs[-1].last, runs[-1].spans = index, joined([*runs[-1].spans, *parts])
        return runs

    def _summed(self, first: int, last: int) -> RunSums:
        if (first, last) not in self._sums:
            window = evaluations.window(self._times, first, last)
            self._sums[first, last] = RunSums(self._copy, self._nodes, window, self._times[first])
        return self._sums[first, last]

    def _broken(self, first: int, last: int) -> Iterator[int]:
        """The evaluations that were stored only in part, as by a Prometheus that was killed during one."""
        sums = self._summed(first, last)
        if sums.adds_up() and not sums.has_strays:
            return
        if first < last:
            yield from self._broken(first, (first + last) // 2)
            yield from self._broken((first + last) // 2 + 1, last)
        elif not sums.adds_up() or not sums.cards:
            yield first

    def _add_gpus(self, part: HourPart, runs: Sequence[_Run], check_allocated: bool) -> None:
        pods = PodFacts(self._copy, self._asked, self._interval)
        uses: dict[tuple[NodeAtTime, str | None, Pod | None, str], _Use] = defaultdict(_Use)
        node_seconds: dict[NodeAtTime, float] = defaultdict(float)
        held_during: dict[tuple[str, Pod], dict[int, list[Span]]] = defaultdict(dict)
        for run in runs:
            sums, seconds = self._summed(run.first, run.last), run.each / SECOND_MS
            span = Span(self._times[run.first], self._times[run.last] + 1)
            nodes = {name: self._nodes[name].during(span) for name in sums.cards}
            for name, node in nodes.items():
                node_seconds[node] += seconds * len(sums.cards[name])
            for name, pod, state, gpus, idle in sums.shares(check_allocated):
                team = None
                if pod:
                    team = self._teams.get(pod[0], _NO_TEAM).at(span.start)
                    held_during[team, pod][run.first] = run.spans
                use = uses[nodes[name], team, pod, state]
                use.gpu_seconds += gpus * seconds
                if idle is not None:
                    use.idle = (use.idle or 0) + idle * seconds

        shared = {node: node.keys(self._copy.cluster, self._day.models) for node in node_seconds}
        installed: dict[NodeAtTime, float] = defaultdict(float)
        for (node, team, pod, state), use in uses.items():
            installed[node] += use.gpu_seconds
            part.add(
                GPU_SECONDS,
                **shared[node],
                team=team,
                namespace=pod and pod[0],
                workload=pod and pods.workload(pod),
                state=state,
                gpu_seconds=use.gpu_seconds,
                idle_gpu_seconds=use.idle,
                unpriced_gpu_seconds=use.gpu_seconds if node.price is None else 0,
                cost=node.cost(use.gpu_seconds),
            )
        for node, seconds in node_seconds.items():
            figures = {"gpus": installed[node] / seconds, "recorded_seconds": seconds}
            part.add(NODE_HOURS, **shared[node], **node.facts(), **figures, cost=node.cost(installed[node]))
        for (team, pod), by_run in held_during.items():
            usage = pods.usage(pod, [span for spans in by_run.values() for span in spans])
            part.add(WORKLOAD_HOURS, team=team, namespace=pod[0], workload=pods.workload(pod), **usage)

    def _add_totals(self, part: HourPart, run: _Run) -> None:
        terms, seconds = self._summed(run.first, run.last).terms, run.each / SECOND_MS
        for (team,), gpus in terms["pending"].items():
            part.add(PENDING, team=team, gpu_seconds=gpus * seconds)
        for key, gpus in terms["unused"].items():
            cost = terms["unused cost"].get(key, 0) * seconds / HOUR
            part.add(UNUSED_COMMITMENTS, pool=key[0], gpu_seconds=gpus * seconds, cost=cost)
        part.spans += run.spans
        part.recorded_seconds += seconds * sum(map(self._day.covered, self._times[run.first : run.last + 1]))
