"""The scrape of the racks' cooling exporters, and the simulation of the metrics that the spec's queries read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from fleetgen.model import ClusterContext, Fault, Metric, Sample, SimCluster, SimTarget
from fleetgen.model.scrapes import ScrapeJob
from fleetgen.packs.allocation.common import runs_rank
from fleetgen.packs.allocation.rack_layout import assign_racks
from fleetgen.packs.sources.absence import (
    outage_fault,
)
from fleetgen.packs.sources.common import scraped_source
from fleetgen.packs.sources.cooling.keys import CoolingSettings, cooling_settings
from fleetgen.packs.sources.racks import rack_state, rack_targets
from fleetgen.problems import Position
from fleetgen.promql.tree import RATES, Select


def _exporter_count(context: ClusterContext) -> int:
    return len(cooling_settings(context).exporters.labels)


CDUS = scraped_source(
    "cooling",
    lambda context: ScrapeJob(
        cooling_settings(context).exporters,
        path=cooling_settings(context).path,
        prerequisites="an exporter at each address that the spec lists.",
    ),
    labels=("rack",),
    count=_exporter_count,
    simulate=lambda context, sim: rack_targets(context, sim, cooling_settings(context).exporters),
)
LEAKING = Fault(
    "coolant-leak",
    "node",
    {"leak": 1, "flow_lpm": 4, "pressure_kpa": 10, "rack_throttled": 0.7},
    "The node's rack leaks and loses its flow, and all its cards throttle.",
    suits=runs_rank,
)
DOWN = outage_fault(CDUS)


def _simulate(name: str, target: SimTarget) -> Iterator[Sample]:
    for signal, given in cooling_settings(target.context).signals.items():
        if (series := given.single_series) and series.metric == name:
            labels = {matcher.label: matcher.value for matcher in series.matchers}
            yield labels, rack_state(target, signal.key, signal.healthy) if signal.has_alert else signal.healthy


def _series_count(name: str, context: ClusterContext) -> int:
    """An estimate for one metric: on each exporter, a series for each signal that reads it."""
    signals = sum(name in given.query.metrics for given in cooling_settings(context).signals.values())
    return _exporter_count(context) * signals


def scraped_metrics(coolings: Iterable[CoolingSettings]) -> Iterator[Metric]:
    """The metrics that the spec's queries name. The exporters are assumed to serve them, with the labels matched on."""
    named: dict[str, list[Select]] = {}
    positions: dict[str, Position] = {}
    for given in (given for cooling in coolings if cooling.racks for given in cooling.signals.values()):
        for selector in (selector for selector in given.query.selectors if ":" not in selector.metric):
            named.setdefault(selector.metric, []).append(selector)
            positions.setdefault(selector.metric, given.at)
    for name, selectors in named.items():
        yield Metric(
            name,
            CDUS,
            tuple(matcher.label for selector in selectors for matcher in selector.matchers),
            partial(_series_count, name),
            partial(_simulate, name),
            "counter" if any(selector.function in RATES for selector in selectors) else "gauge",
            custom=True,
            at=positions[name],
        )


def set_up_racks(context: ClusterContext, sim: SimCluster) -> None:
    if racks := cooling_settings(context).racks:
        assign_racks(context, sim, racks)
