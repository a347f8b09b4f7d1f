"""Scrapes a simulated cluster. Between two scrapes, counters and clocks grow steadily and other gauges hold still."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext, Metric, SimCluster, SimNode, SimTarget, Source

Labels = tuple[tuple[str, str], ...]
Readings = dict[tuple[Metric, str], list[tuple[Labels, float]]]  # by metric and target


class ScrapedSample(NamedTuple):
    name: str
    labels: Labels
    value: float
    rate: float = 0  # growth each second


@dataclass(frozen=True)
class ScrapeResponse:
    """What one target answers; `samples` is None if it does not. An absent target has no response."""

    source: Source
    target: SimTarget
    samples: list[ScrapedSample] | None

    @property
    def node(self) -> SimNode:
        return self.target.node


class SimExporters:
    """Publishes the given metrics, as far as the allow-list of Kubernetes labels lets them through.

    Simulations that start from equal clusters, with one context and allow-list, can share a dict as `at_start`. Each
    metric is then simulated only once for their second 0.
    """

    def __init__(
        self,
        context: ClusterContext,
        metrics: Iterable[Metric],
        allowlist: Mapping[str, Collection[str]],
        at_start: Readings | None = None,
    ) -> None:
        self.context, self._at_start = context, at_start
        self._metrics: dict[Source, list[Metric]] = {exporter: [] for exporter in context.exporters}
        for metric in metrics:
            self._metrics.setdefault(metric.source, []).append(metric)
        self._allowed = {
            names.labels_metric(resource): set(map(names.state_label, keys)) for resource, keys in allowlist.items()
        }
        self._counters: dict[tuple[str, str, Labels], tuple[float, float, float]] = {}
        self._frozen: dict[tuple[Source, str], list[ScrapedSample]] = {}

    @property
    def sources(self) -> list[Source]:
        return list(self._metrics)

    def restarted(self) -> SimExporters:
        """The same exporters with their counters and frozen responses forgotten."""
        fresh = copy(self)
        fresh._counters, fresh._frozen = {}, {}
        return fresh

    def scrape(self, sim: SimCluster, now: float) -> Iterator[ScrapeResponse]:
        with sim.with_derived_states():
            return iter([response for source in self._metrics for response in self._responses(source, sim, now)])

    def _responses(self, source: Source, sim: SimCluster, now: float) -> Iterator[ScrapeResponse]:
        for target in source.targets(self.context, sim):
            if (status := target.node.state.get(source.name, "up")) != "absent":
                answers = status != "down" and (target.node.ready or target.out_of_band)
                yield ScrapeResponse(source, target, self._samples(source, target, now, status) if answers else None)

    def stored(self, response: ScrapeResponse) -> Iterator[ScrapedSample]:
        """The response as Prometheus stores it under our relabeling, with the series that it adds itself."""
        target: Labels = (("job", response.source.job(self.context)), ("instance", response.target.name))
        target += tuple(response.target.labels.items())
        yield ScrapedSample("up", target, response.samples is not None)
        yield ScrapedSample("scrape_samples_post_metric_relabeling", target, len(response.samples or ()))
        for name, labels, value, rate in response.samples or ():
            yield ScrapedSample(name, labels + target, value, rate)

    def _samples(self, source: Source, target: SimTarget, now: float, status: str) -> list[ScrapedSample]:
        key = (source, target.name)
        if status != "frozen":
            self._frozen.pop(key, None)
            return list(self._read(source, target, now))
        if key not in self._frozen:
            self._frozen[key] = [sample._replace(rate=0) for sample in self._read(source, target, now)]
        return self._frozen[key]

    def _read(self, source: Source, target: SimTarget, now: float) -> Iterator[ScrapedSample]:
        timed = replace(target, now=now)
        known = self._at_start if now == 0 and self._at_start is not None else {}
        for metric in self._metrics[source]:
            if (key := (metric, target.name)) not in known:
                known[key] = self._published(metric, timed)
            for published, value in known[key]:
                if metric.stops_at and value == math.inf:
                    yield ScrapedSample(metric.name, published, metric.stops_at)
                elif metric.kind == "counter":
                    counted = tuple([pair for pair in published if pair[0] not in source.holder_labels])
                    total = self._count((metric.name, target.name, counted), value, now, metric.starts_at)
                    yield ScrapedSample(metric.name, published, total, value)
                else:
                    yield ScrapedSample(metric.name, published, value, 1 if metric.clock else 0)

    def _published(self, metric: Metric, target: SimTarget) -> list[tuple[Labels, float]]:
        """The metric's values, each with the labels that are not empty and that the allow-list lets through."""
        allowed, found = self._allowed.get(metric.name), []
        for labels, value in metric.simulate(target):
            pairs = tuple(labels.items())
            if allowed is not None or not all(labels.values()):
                pairs = tuple((k, v) for k, v in pairs if v and (allowed is None or k in allowed or k in metric.labels))
            found.append((pairs, value))
        return found

    def _count(self, key: tuple[str, str, Labels], rate: float, now: float, first: float) -> float:
        """A counter's value now, from which it grows at `rate`."""
        total, old_rate, then = self._counters.get(key, (first, 0, now))
        total += old_rate * (now - then)
        self._counters[key] = (total, rate, now)
        return total
