"""Gives a Prometheus a past: simulated scrapes, then what its own engine makes of each rule over them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleetgen.commands.simulate.harness import PrometheusHarness
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model import Record
from fleetgen.plan.model import Rule
from fleetgen.promapi import remote_write
from fleetgen.promapi.client import Client
from fleetgen.promapi.remote_write import Points
from fleetgen.promql.text import template_text
from fleetgen.sim import history
from fleetgen.sim.core import Labels, ScrapedSample, ScrapeResponse
from fleetgen.sim.injector import FaultInjector
from fleetgen.sim.relabel import Scraper

LONGEST = 2 * DAY
# A server takes no sample that is more than half a block older than its newest.
FLAGS = ("--storage.tsdb.min-block-duration=120h", "--storage.tsdb.max-block-duration=120h")
_USUAL, _SHORTEST = 6 * HOUR, 30 * MINUTE
_SAMPLES = 600_000  # scraped ones, of which a few seconds' work can be written and recorded from
_MAX_POINTS = 10_000  # that one range query gives
_FEW_SERIES = 1000


@dataclass(frozen=True)
class Extent:
    length: int
    step: int  # between samples
    beat: int  # between changes of the workloads

    @classmethod
    def fitting(cls, series: int, interval: int, window: int, needed: int, wanted: int | None) -> Extent:
        """For a large fleet it is first shorter, down to what its faults need, and then coarser."""
        points = _SAMPLES // max(series, 1) + 1
        length = max(needed + window, wanted or max(_SHORTEST, min(_USUAL, points * interval)))
        length = math.ceil(length / (5 * MINUTE)) * 5 * MINUTE
        coarsest = max(1, min(window * 2 // 5, 2 * MINUTE) // interval)  # a window still holds two samples
        step = interval * max(min(length // (points * interval), coarsest), math.ceil(length / _MAX_POINTS / interval))
        beat = max(step, min(5 * MINUTE, MINUTE * math.ceil(2 * length / MINUTE / points)))
        return cls(math.ceil(length / step) * step, step, beat)


def backfill(client: Client, harness: PrometheusHarness, injector: FaultInjector, extent: Extent, end: int) -> None:
    """The drill's second 0 is the Unix time `end`."""
    past = _Past(client, end, extent, harness.cluster.context.fleet.interval)
    remote_write.write(client, past.scraped(harness, injector))
    intervals = {rule: group.interval for group in harness.groups.values() for rule in group.rules}
    for rule in _inputs_first(list(intervals)):
        remote_write.write(client, past.recorded(rule, intervals[rule]) if _records(rule) else past.alerted(rule))


def _records(rule: Rule) -> bool:
    return isinstance(rule.declared, Record)


def _inputs_first(rules: Sequence[Rule]) -> Iterator[Rule]:
    """A record may read `ALERTS` and an alert that record, so there can be cycles; each is cut where it closes."""
    writers: dict[str, list[Rule]] = {}
    for rule in rules:
        writers.setdefault(rule.name if _records(rule) else "ALERTS", []).append(rule)
    seen: set[Rule] = set()

    def visit(wanted: Iterable[Rule]) -> Iterator[Rule]:
        for rule in wanted:
            if rule not in seen:
                seen.add(rule)
                yield from visit(other for name in rule.query.metrics for other in writers.get(name, ()))
                yield rule

    return visit(rules)


@dataclass(frozen=True)
class _Past:
    client: Client
    end: int
    extent: Extent
    interval: int

    def scraped(self, harness: PrometheusHarness, injector: FaultInjector) -> Iterator[tuple[dict[str, str], Points]]:
        length, step, origin = self.extent.length, self.extent.step, self.end - self.extent.length
        configs = harness.scrape_configs()
        scrapers: dict[tuple[str, str], Scraper] = {}

        def advance(second: int) -> None:
            nonlocal configs
            injector.advance(second - length)
            if (current := harness.scrape_configs()) != configs:
                configs = current
                scrapers.clear()

        def stored(page: ScrapeResponse) -> Iterable[ScrapedSample]:
            if page.source not in configs:
                return ()
            if (key := (page.source.name, page.target.name)) not in scrapers:
                scrapers[key] = Scraper(configs[page.source], harness.discovered(page))
            return scrapers[key].stored(page.samples)

        seconds = {*range(0, length, self.extent.beat), length, *(length + int(edge) for edge in injector.edges)}
        events = {second: [lambda second=second: advance(second)] for second in seconds}
        for (name, labels), runs in history.play(
            harness.simulation, harness.sim, events, length, step, origin, stored
        ).items():
            points = [
                (origin + (first + index) * step, value + growth * index)
                for first, count, value, growth in runs
                for index in range(count)
            ]
            yield {"__name__": name, **dict(labels)}, self._ended(points, step)

    def recorded(self, rule: Rule, interval: int) -> Iterator[tuple[dict[str, str], Points]]:
        step = max(interval, self.extent.step)
        results = self._evaluated(rule.expr, rule.labels, step)
        for labels, points in results.items():
            pace = step
            if step > interval and len(results) <= _FEW_SERIES:  # GPU-hours are sums of samples, so none may lack
                pace = interval
                points = [(t, value) for at, value in points for t in range(at, min(at + step, self.end + 1), pace)]
            yield {**dict(labels), "__name__": rule.name}, self._ended(points, pace)

    def alerted(self, rule: Rule) -> Iterator[tuple[dict[str, str], Points]]:
        """Its `ALERTS`, and the series from which a starting Prometheus learns how long it has been pending."""
        step, brace = self.extent.step, template_text("{")
        own = {name: value.replace(brace, "{") for name, value in rule.labels.items()} | {"alertname": rule.name}
        for labels, points in self._evaluated(rule.expr, own, step).items():
            states: dict[str, list[tuple[int, float]]] = {}
            since = previous = 0
            for second, _ in points:
                since, previous = since if second - previous <= step else second, second
                states.setdefault("firing" if second - since >= rule.for_ else "pending", []).append((second, 1))
            for state, its in states.items():
                handed_over = [*self._ended(its, step), (self.end + 1, None)]
                yield {**dict(labels), "__name__": "ALERTS", "alertstate": state}, handed_over
            if previous == self.end:
                yield {**dict(labels), "__name__": "ALERTS_FOR_STATE"}, [(self.end, since)]

    def _evaluated(self, expr: str, own: Mapping[str, str], step: int) -> dict[Labels, list[tuple[int, float]]]:
        results: dict[Labels, list[tuple[int, float]]] = {}
        for series in self.client.query_range(expr, self.end - self.extent.length // step * step, self.end, step):
            labels = {**series["metric"], **own}
            labels.pop("__name__", None)
            points = results.setdefault(tuple(sorted(labels.items())), [])
            points += [(second, float(text)) for second, text in series["values"]]
            points.sort()
        return results

    def _ended(self, points: list[tuple[int, float]], step: int) -> Points:
        """With a mark wherever the series stops, or it would linger for five minutes."""
        if points[0][0] + step * len(points) > self.end:
            return points
        marked: list[tuple[int, float | None]] = []
        for point, (following, _) in zip(points, [*points[1:], (self.end + 1, 0)], strict=True):
            marked += [point, (point[0] + step, None)] if following > point[0] + step else [point]
        return marked
