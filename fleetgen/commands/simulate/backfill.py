"""Writes a history into a Prometheus: simulated scrapes, then each rule's results as its own engine computes them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from fleetgen.commands.simulate.harness import PrometheusHarness
from fleetgen.durations import DAY, HOUR, MINUTE
from fleetgen.model import Alert, Record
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
_USUAL_LENGTH, _SHORTEST_LENGTH = 6 * HOUR, 30 * MINUTE
_SAMPLES = 600_000  # the scraped samples to aim for: a few seconds of writing and of evaluating rules
_MAX_POINTS = 10_000  # of a series in one range query; Prometheus allows 11,000
_FEW_SERIES = 1000  # a record with at most so many gets a sample at every interval, however coarse the history


@dataclass(frozen=True)
class Extent:
    """How long and how fine a history is, in seconds."""

    length: int
    step: int  # between samples
    workload_step: int  # between changes of the workloads

    @classmethod
    def fitting(cls, series: int, interval: int, window: int, needed: int, wanted: int | None) -> Extent:
        """The history for a fleet with so many series. A large one gets a shorter and then a coarser history.

        `needed` is the length that the faults need to fire their alerts, and `wanted` the one that the user gave.
        """
        points = _SAMPLES // max(series, 1) + 1
        length = max(needed + window, wanted or max(_SHORTEST_LENGTH, min(_USUAL_LENGTH, points * interval)))
        length = math.ceil(length / (5 * MINUTE)) * 5 * MINUTE
        coarsest = max(1, min(window * 2 // 5, 2 * MINUTE) // interval)  # a window still holds two samples
        step = interval * max(min(length // (points * interval), coarsest), math.ceil(length / _MAX_POINTS / interval))
        workload_step = max(step, min(5 * MINUTE, MINUTE * math.ceil(2 * length / MINUTE / points)))
        return cls(math.ceil(length / step) * step, step, workload_step)


def backfill(client: Client, harness: PrometheusHarness, injector: FaultInjector, extent: Extent, end: int) -> None:
    """Writes the history up to the Unix time `end`, which is the injector's second 0."""
    whole = _History(client, end, extent, harness.cluster.context.fleet.interval)
    remote_write.write(client, whole.scraped(harness, injector))
    groups = {rule: group for group in harness.groups.values() for rule in group.rules}
    for rule in _inputs_first(list(groups)):
        # A group that runs behind the clock could not write before the end of its history.
        series, interval = replace(whole, end=end - groups[rule].settle), groups[rule].interval
        if isinstance(rule.declared, Alert):
            remote_write.write(client, series.alerted(rule))
        elif rule.declared.reads_itself:
            for results in series.stepwise(rule, interval):
                remote_write.write(client, results)
        else:
            remote_write.write(client, series.recorded(rule, interval))


def backfill_scrapes(client: Client, harness: PrometheusHarness, extent: Extent, end: int) -> None:
    """Writes only the scraped series, of a cluster in which nothing happens."""
    series = _History(client, end, extent, harness.cluster.context.fleet.interval)
    remote_write.write(client, series.scraped(harness, None))


def _is_record(rule: Rule) -> bool:
    return isinstance(rule.declared, Record)


def _inputs_first(rules: Sequence[Rule]) -> Iterator[Rule]:
    """The rules, each after those whose results it reads.

    A record may read `ALERTS` and an alert may read that record, so there can be cycles. Such a record goes before the
    alerts that need it, and any other cycle is cut where it closes.
    """
    writers: dict[str, list[Rule]] = {}
    for rule in rules:
        writers.setdefault(rule.name if _is_record(rule) else "ALERTS", []).append(rule)
    seen: set[Rule] = set()

    @cache
    def needs(alert: Rule) -> set[str]:
        found, waiting = {"ALERTS"}, list(alert.query.metrics)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += (read for record in writers.get(name, ()) for read in record.query.metrics)
        return found

    def visit(wanted: Iterable[Rule]) -> Iterator[Rule]:
        for rule in wanted:
            if rule not in seen:
                seen.add(rule)
                inputs = (other for name in rule.inputs for other in writers.get(name, ()))
                yield from visit(other for other in inputs if _is_record(other) or rule.name not in needs(other))
                yield rule

    return visit(rules)


@dataclass(frozen=True)
class _History:
    """Yields the series of a history, each as its labels and its points."""

    client: Client
    end: int
    extent: Extent
    interval: int

    def scraped(
        self, harness: PrometheusHarness, injector: FaultInjector | None
    ) -> Iterator[tuple[dict[str, str], Points]]:
        length, step, origin = self.extent.length, self.extent.step, self.end - self.extent.length
        configs = harness.scrape_configs()
        scrapers: dict[tuple[str, str], Scraper] = {}

        def advance(second: int) -> None:
            nonlocal configs
            if injector:
                injector.advance(second - length)
            if (current := harness.scrape_configs()) != configs:
                configs = current
                scrapers.clear()

        def stored(response: ScrapeResponse) -> Iterable[ScrapedSample]:
            if response.source not in configs:
                return ()
            if (key := (response.source.name, response.target.name)) not in scrapers:
                scrapers[key] = Scraper(configs[response.source], harness.discovered(response))
            return scrapers[key].stored(response.samples)

        fault_edges = (length + int(edge) for edge in (injector.edges if injector else ()))
        seconds = {*range(0, length, self.extent.workload_step), length, *fault_edges}
        events = {second: [lambda second=second: advance(second)] for second in seconds}
        played = history.play(harness.exporters, harness.sim, events, length, step, origin, stored)
        for (name, labels), runs in played.items():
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
            spacing = step
            if step > interval and len(results) <= _FEW_SERIES:  # GPU-hours are sums of samples, so none may lack
                spacing = interval
                points = [(t, value) for at, value in points for t in range(at, min(at + step, self.end + 1), spacing)]
            yield {**dict(labels), "__name__": rule.name}, self._ended(points, spacing)

    def stepwise(self, rule: Rule, interval: int) -> Iterator[list[tuple[dict[str, str], Points]]]:
        """Each evaluation of a record that reads itself, which must be written before the next one is asked for."""
        step = max(interval, self.extent.step)
        starts = {second for points in self._evaluated(rule.expr, rule.labels, step).values() for second, _ in points}
        before: dict[Labels, list[tuple[int, float]]] = {}
        for second in range(min(starts, default=self.end + 1), self.end + 1, step):
            if before or second in starts:
                now = self._evaluated(rule.expr, rule.labels, step, only=second)
                results: dict[Labels, Points] = {**dict.fromkeys(before, ((second, None),)), **now}
                yield [({**dict(labels), "__name__": rule.name}, points) for labels, points in results.items()]
                before = now

    def alerted(self, rule: Rule) -> Iterator[tuple[dict[str, str], Points]]:
        """An alert's `ALERTS`, and the series from which a starting Prometheus learns how long it has been pending."""
        step, brace = self.extent.step, template_text("{")
        rule_labels = {name: value.replace(brace, "{") for name, value in rule.labels.items()}
        rule_labels["alertname"] = rule.name
        for labels, points in self._evaluated(rule.expr, rule_labels, step).items():
            states: dict[str, list[tuple[int, float]]] = {}
            since = previous = 0
            for second, _ in points:
                since, previous = since if second - previous <= step else second, second
                states.setdefault("firing" if second - since >= rule.for_ else "pending", []).append((second, 1))
            for state, state_points in states.items():
                handed_over = [*self._ended(state_points, step), (self.end + 1, None)]
                yield {**dict(labels), "__name__": "ALERTS", "alertstate": state}, handed_over
            if previous == self.end:
                yield {**dict(labels), "__name__": "ALERTS_FOR_STATE"}, [(self.end, since)]

    def _evaluated(
        self, expr: str, rule_labels: Mapping[str, str], step: int, only: int | None = None
    ) -> dict[Labels, list[tuple[int, float]]]:
        """The query's results throughout the history, or at the one second `only`."""
        first, last = (self.end - self.extent.length // step * step, self.end) if only is None else (only, only)
        results: dict[Labels, list[tuple[int, float]]] = {}
        for series in self.client.query_range(expr, first, last, step):
            labels = {**series["metric"], **rule_labels}
            labels.pop("__name__", None)
            points = results.setdefault(tuple(sorted(labels.items())), [])
            points += [(second, float(text)) for second, text in series["values"]]
            points.sort()
        return results

    def _ended(self, points: list[tuple[int, float]], step: int) -> Points:
        """The points with a staleness marker wherever the series stops, or it would linger for five minutes."""
        if points[0][0] + step * len(points) > self.end:
            return points
        marked: list[tuple[int, float | None]] = []
        for point, (following, _) in zip(points, [*points[1:], (self.end + 1, 0)], strict=True):
            marked += [point, (point[0] + step, None)] if following > point[0] + step else [point]
        return marked
