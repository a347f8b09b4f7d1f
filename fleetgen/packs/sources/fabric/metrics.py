"""node-exporter's `infiniband` metrics, with their simulation and its faults."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fleetgen.model import Fault, Metric, Sample, SimTarget
from fleetgen.model.metrics import Kind
from fleetgen.packs.allocation.common import runs_rank
from fleetgen.packs.sources.absence import (
    omission_fault,
    omittable,
    outage_fault,
)
from fleetgen.packs.sources.common import covers, node_exporter_scrape, scraped_source
from fleetgen.packs.sources.fabric.keys import Shape, fabric_settings, port_count

_PREREQUISITES = "node-exporter; 1.11 or later for RoCE's congestion and sequence counters."
PORTS = scraped_source(
    "fabric", lambda context: node_exporter_scrape(context, "infiniband", prerequisites=_PREREQUISITES), per_node=True
)
ERROR_COUNTERS = ("symbol_error", "port_errors_received", "port_discards_transmitted", "packet_sequence_errors")
# The widths of InfiniBand's own port counters, in bits. Such a counter stops at its highest value until it is reset.
COUNTER_BITS = {
    "symbol_error": 16,
    "port_errors_received": 16,
    "port_discards_transmitted": 16,
    "link_downed": 8,
    "port_transmit_wait": 32,
}

CONGESTED = Fault(
    "fabric-congested", "node", {"wait_ticks": 5e7, "ceiling": 0.25}, "A port waits to send.", suits=runs_rank
)
PORT_DOWN = Fault("fabric-port-down", "node", {"port_state": 1}, "One of the node's ports goes down.")
SLOW = Fault("fabric-port-slow", "node", {"port_speed": 0.5}, "A port comes up at half its speed.")
FLAPPING = Fault("fabric-port-flapping", "node", {"flaps_per_hour": 30}, "A port keeps losing its link.")
LOSSY = Fault("fabric-port-lossy", "node", {"port_errors_per_minute": 600}, "A port loses packets.")
FULL = Fault("fabric-counter-full", "node", {"port_errors_per_minute": math.inf}, "A port's error counter fills up.")
DOWN = outage_fault(PORTS)
INCOMPLETE = omission_fault(PORTS, "node_infiniband_link_downed_total")


def simulated_ports(shape: Shape) -> list[dict[str, str]]:
    devices = shape.devices or [f"mlx5_{index}" for index in range(shape.ports)]
    count = len(devices)
    return [{"device": devices[index % count], "port": str(1 + index // count)} for index in range(shape.ports)]


def _metric(name: str, kind: Kind, value: Callable[[Shape, Mapping[str, Any]], float]) -> Metric:
    """A metric of each port. `value` is given the node's state for its first port only, so a fault hits that one."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        fabric = fabric_settings(target.context)
        if covers(fabric.pools, target.node):
            shape = fabric.shape_of(target.node.pool)
            for index, port in enumerate(simulated_ports(shape)):
                yield port, value(shape, target.node.state if index == 0 else {})

    bits = COUNTER_BITS.get(name.removesuffix("_total"))
    highest = 2**bits - 1 if bits else None
    return Metric(f"node_infiniband_{name}", PORTS, ("device", "port"), port_count, simulate, kind, stops_at=highest)


def _fault_counter(name: str, state_key: str, scale: float = 1) -> Metric:
    """A counter that stands still until a fault sets `state_key`, which times `scale` is its growth each second."""
    return _metric(name, "counter", lambda shape, state: state.get(state_key, 0) * scale)


METRICS = tuple(
    omittable(
        _metric("state_id", "gauge", lambda shape, state: state.get("port_state", 4)),  # 4 is Active
        _metric(
            "rate_bytes_per_second", "gauge", lambda shape, state: state.get("port_speed", 1) * shape.bytes_per_second
        ),
        _fault_counter("link_downed_total", "flaps_per_hour", 1 / 3600),
        _fault_counter(f"{ERROR_COUNTERS[0]}_total", "port_errors_per_minute", 1 / 60),
        *(_metric(f"{counter}_total", "counter", lambda shape, state: 0) for counter in ERROR_COUNTERS[1:]),
        _fault_counter("port_transmit_wait_total", "wait_ticks"),
        _fault_counter("rp_cnp_packets_handled_total", "congestion_notices"),
        _metric("port_data_transmitted_bytes_total", "counter", lambda shape, state: 0.3 * shape.bytes_per_second),
        _metric("port_data_received_bytes_total", "counter", lambda shape, state: 0.3 * shape.bytes_per_second),
    )
)
