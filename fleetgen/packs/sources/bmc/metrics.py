"""The metrics of ipmi_exporter and idrac_exporter, with their simulation and its faults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen.model import ClusterContext, Fault, Metric, Sample, SimCluster, SimTarget
from fleetgen.model.scrapes import Nodes, discovered_label
from fleetgen.packs.sources.absence import (
    omission_fault,
    omittable,
    outage_fault,
)
from fleetgen.packs.sources.bmc.keys import bmc_count, bmc_settings
from fleetgen.packs.sources.common import covers, scraped_source


def _targets(context: ClusterContext, sim: SimCluster) -> Iterator[SimTarget]:
    bmc = bmc_settings(context)
    assert isinstance(bmc.scrape.discovery, Nodes)
    for node in (node for node in sim.nodes if covers(bmc.pools, node)):
        labels = {bmc.scrape.discovery.label: node.name, **node.labels}
        discovered = {
            "__meta_kubernetes_node_name": node.name,
            **{discovered_label(key): value for key, value in labels.items()},
        }
        yield SimTarget(context, sim, node, node.name, {"node": node.name}, discovered, out_of_band=True)


BMCS = scraped_source(
    "bmc",
    lambda context: bmc_settings(context).scrape,
    per_node=True,
    pools=lambda context: bmc_settings(context).pools,
    simulate=_targets,
)
# The parts and temperature sensors that an eight-GPU server is assumed to have, for the series count.
_PARTS, _THERMOMETERS = {"fan": 12, "power supply": 6, "memory": 32}, 20

FAN = Fault("fan-failed", "node", {"fan": 2}, "One of the node's fans stops.")
SUPPLY = Fault("power-supply-failed", "node", {"power supply": 2}, "One of the node's power supplies fails.")
DIMM = Fault("dimm-failed", "node", {"memory": 2}, "One of the node's memory modules fails.")
FAN_LOST = Fault("fan-lost", "node", {"fan_presence": 2}, "A fan's sensor that has no speed reports a failure.")
DOWN = outage_fault(BMCS)
INCOMPLETE = omission_fault(BMCS, "ipmi_temperature_celsius", "idrac_sensors_temperature")


def _health(name: str, labels: tuple[str, ...], kinds: Mapping[str, str]) -> Metric:
    """A metric of the parts' health. `kinds` gives each part's IPMI sensor type. A fault hits the first of a kind."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        for part, kind in kinds.items():
            for index in range(_PARTS[part]):
                sensor = {"id": f"{part} {index}", "name": f"{part} {index}", "type": kind}
                yield {label: sensor[label] for label in labels}, 0 if index else target.node.state.get(part, 0)
        if "type" in labels and (state := target.node.state.get("fan_presence")):
            yield {"id": "fans", "name": "fans", "type": "Fan"}, state

    sensors = sum(_PARTS[part] for part in kinds)
    return Metric(name, BMCS, labels, lambda context: sensors * bmc_count(context), simulate)


def _powered(name: str) -> Metric:
    return Metric(name, BMCS, (), bmc_count, lambda target: [({}, target.node.state.get("powered", 1))])


def _temperatures(name: str) -> Metric:
    def simulate(target: SimTarget) -> Iterator[Sample]:
        yield {"id": "0", "name": bmc_settings(target.context).inlet}, target.node.state.get("inlet_celsius", 23)
        if not bmc_settings(target.context).inlet_names_a_part:
            yield {"id": "1", "name": "P/S 1 Inlet"}, 35
        yield from (({"id": str(index), "name": f"#{index}"}, 55) for index in range(2, _THERMOMETERS))

    return Metric(name, BMCS, ("id", "name"), lambda context: _THERMOMETERS * bmc_count(context), simulate)


METRICS = tuple(
    omittable(
        Metric(
            "ipmi_up",
            BMCS,
            ("collector",),
            lambda context: 2 * bmc_count(context),
            lambda target: [({"collector": name}, 1) for name in ("ipmi", "chassis")],
        ),
        _powered("ipmi_chassis_power_state"),
        _health("ipmi_fan_speed_state", ("id", "name"), {"fan": ""}),
        _health("ipmi_sensor_state", ("id", "name", "type"), {"power supply": "Power Supply", "memory": "Memory"}),
        _temperatures("ipmi_temperature_celsius"),
        _powered("idrac_system_power_on"),
        _health("idrac_sensors_fan_health", ("id", "name"), {"fan": ""}),
        _health("idrac_power_supply_health", ("id",), {"power supply": ""}),
        _health("idrac_memory_module_health", ("id",), {"memory": ""}),
        _temperatures("idrac_sensors_temperature"),
    )
)
