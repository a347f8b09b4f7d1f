"""Scrapes a scene. Between two looks, gauges hold still and counters grow at a steady rate."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleetgen import names
from fleetgen.model import Field, Metric, Node, Scene, Site, Source, Target
from fleetgen.model.queries import EXPORTER
from fleetgen.sim.exporter import copies

Labels = tuple[tuple[str, str], ...]


class Sample(NamedTuple):
    name: str
    labels: Labels
    value: float
    rate: float = 0  # growth each second


@dataclass(frozen=True)
class Page:
    """What one target answers; `samples` is None if it does not. A target that is absent has no page."""

    source: Source
    target: Target
    samples: list[Sample] | None

    @property
    def node(self) -> Node:
        return self.target.node


class Simulation:
    """Publishes the given metrics, as far as the allow-list of Kubernetes labels lets them through."""

    def __init__(self, site: Site, metrics: Iterable[Metric | Field], allowlist: Mapping[str, Collection[str]]) -> None:
        self.site = site
        self._fields: list[Field] = []
        self._metrics: dict[Source, list[Metric]] = {EXPORTER: []}
        for metric in metrics:
            if isinstance(metric, Field):
                self._fields.append(metric)
            else:
                self._metrics.setdefault(metric.source, []).append(metric)
        self._allowed = {
            names.labels_metric(resource): set(map(names.state_label, keys)) for resource, keys in allowlist.items()
        }
        self._counters: dict[tuple[str, str, Labels], tuple[float, float, float]] = {}
        self._frozen: dict[tuple[Source, str], list[Sample]] = {}

    def scrape(self, scene: Scene, now: float) -> Iterator[Page]:
        with scene.affected():
            return iter([page for source in self._metrics for page in self._pages(source, scene, now)])

    def _pages(self, source: Source, scene: Scene, now: float) -> Iterator[Page]:
        for target in source.targets(self.site, scene):
            if (status := target.node.state.get(source.name, "up")) != "absent":
                answers = status != "down" and (target.node.ready or target.out_of_band)
                yield Page(source, target, self._page(source, target, now, status) if answers else None)

    def stored(self, page: Page) -> Iterator[Sample]:
        """The page as Prometheus stores it under our relabeling, with the series that it adds itself."""
        target: Labels = (("job", page.source.job(self.site)), ("instance", page.target.name))
        target += tuple(page.target.labels.items())
        yield Sample("up", target, page.samples is not None)
        yield Sample("scrape_samples_post_metric_relabeling", target, len(page.samples or ()))
        for sample in page.samples or ():
            yield sample._replace(labels=sample.labels + target)

    def _page(self, source: Source, target: Target, now: float, status: str) -> list[Sample]:
        key = (source, target.name)
        if status != "frozen":
            self._frozen.pop(key, None)
            return list(self._read(source, target, now))
        if key not in self._frozen:
            self._frozen[key] = [sample._replace(rate=0) for sample in self._read(source, target, now)]
        return self._frozen[key]

    def _read(self, source: Source, target: Target, now: float) -> Iterator[Sample]:
        node, timed = target.name, replace(target, now=now)
        for field, labels, holder, value in (
            copies(target.node, self._fields, self.site.exporter) if source is EXPORTER else ()
        ):
            own = tuple(labels.items())
            reading = (
                self._count((field.name, node, own), value, now, field.starts_at)
                if field.kind == "counter"
                else (value, 0)
            )
            yield Sample(field.name, own + tuple(holder.items()), *reading)
        for metric in self._metrics[source]:
            allowed = self._allowed.get(metric.name)
            for labels, value in metric.simulate(timed):
                own = tuple(
                    (k, v) for k, v in labels.items() if v and (allowed is None or k in allowed or k in metric.labels)
                )
                reading = self._count((metric.name, node, own), value, now) if metric.kind == "counter" else (value, 0)
                yield Sample(metric.name, own, *reading)

    def _count(self, key: tuple[str, str, Labels], rate: float, now: float, first: float = 0) -> tuple[float, float]:
        total, old_rate, then = self._counters.get(key, (first, 0, now))
        total += old_rate * (now - then)
        self._counters[key] = (total, rate, now)
        return total, rate
