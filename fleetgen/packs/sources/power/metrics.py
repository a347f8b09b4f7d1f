"""The PDUs' power readings, with their simulation and its faults."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model import Fault, Metric, Sample, SimTarget
from fleetgen.packs.sources.absence import omission_fault, omittable, outage_fault
from fleetgen.packs.sources.common import scraped_source
from fleetgen.packs.sources.power.keys import MODULES, SnmpModule, pdu_count, power_settings
from fleetgen.packs.sources.racks import rack_nodes, rack_state, rack_targets

PDUS = scraped_source(
    "pdu",
    lambda context: power_settings(context).scrape,
    labels=("rack",),
    count=pdu_count,
    simulate=lambda context, sim: rack_targets(context, sim, power_settings(context).pdus),
)
OVERLOADED = Fault(
    "rack-overloaded", "node", {"rack_power_share": 0.98}, "The node's rack draws nearly all that it may."
)
DOWN = outage_fault(PDUS)
INCOMPLETE = omission_fault(PDUS, *(module.metric for module in MODULES.values()))


def _reading(module: SnmpModule) -> Metric:
    def simulate(target: SimTarget) -> Iterator[Sample]:
        power, rack = power_settings(target.context), target.labels["rack"]
        loads = [card.device.load() for node in rack_nodes(target) for card in node.cards]
        share = rack_state(target, "rack_power_share", 0.2 + 0.55 * sum(loads) / (len(loads) or 1))
        labels = {label: spellings[0] for label, spellings in module.matches.items()}
        yield labels, share * power.limits[rack] / power.pdus_in(rack) / power.watts

    return Metric(module.metric, PDUS, tuple(module.matches), pdu_count, simulate)


METRICS = tuple(omittable(*map(_reading, MODULES.values())))
