"""What the `power` and `cooling` sources share: devices that belong to a rack, their checks, charts and simulation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen.model import ClusterContext, Fault, SimNode, SimTarget
from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.model.scrapes import Addresses
from fleetgen.model.simulation import SimCluster
from fleetgen.packs.allocation.common import runs_rank
from fleetgen.packs.allocation.rack_layout import TOPOLOGY
from fleetgen.packs.dashboards.common import on_chosen_nodes
from fleetgen.problems import Check, Position, Problem
from fleetgen.spec.value import Value

NO_RACK_LABEL = Check(
    "sources/no-rack-label",
    "Without a node label that names each node's rack, a rack's power or cooling fault cannot be traced to jobs.",
    warning=True,
)
SHARED_ADDRESS = Check("sources/shared-address", "A device is scraped once, and its series belong to one rack.")


OVERHEATING = Fault(
    "rack-overheating",
    "node",
    {"supply_celsius": 52, "inlet_celsius": 41, "rack_throttled": 0.7},
    "The node's rack gets hot air and coolant, and all its cards throttle.",
    suits=runs_rank,
)


def rack_label_problems(context: ClusterContext, at: Position) -> Iterator[Problem]:
    if not TOPOLOGY.of(context.cluster).rack:
        cause = f"nothing says which nodes of {context.name} are in which rack, so no job is traced to one"
        yield NO_RACK_LABEL(at, cause, "Set `topology.rack_label` on the cluster.")


def rack_name_check(layer: str, record: str) -> DoctorCheck:
    """A doctor check that each rack of a source has GPU nodes, by the nodes' rack label."""

    def examine(doctor: DoctorContext) -> Iterator[Finding | str]:
        if TOPOLOGY.of(doctor.context.cluster).rack:
            if without_nodes := doctor.ask(f"{record} unless on (rack) node:gpu_rack:info"):
                fix = f"Spell each rack under `sources.{layer}` as its nodes' label does."
                yield Finding(
                    "Racks have no GPU node", fix, [row.labels["rack"] for row in without_nodes], warning=True
                )
            if doctor.ask(record):
                yield "each rack has nodes"

    return DoctorCheck(layer, 67, examine, needs=("inventory",))


def nodes_in_racks(context: ClusterContext, racks: str) -> str | None:
    """A query for the nodes in the racks that `racks` has series for. None if the spec names no rack label."""
    return f"node:gpu_rack:info and on (rack) {racks}" if TOPOLOGY.of(context.cluster).rack else None


def rack_charts(
    title: str,
    unit: str,
    records: Mapping[str, str],
    *,
    facility_section: str,
    shows: str,
    good: str,
    when_bad: str,
    limits: AlertLimit | None = None,
    top: int | None = None,
) -> Iterator[Panel]:
    """One chart of per-rack records, by legend, for the facility dashboard, and one for the investigate dashboard.

    The second shows only the racks of the chosen workloads. With `top`, each shows only that many of the highest.
    """
    chosen_racks = on_chosen_nodes("node:gpu_rack:info{$cluster}")
    for dashboard, section, narrowing in (
        ("facility", facility_section, "{$cluster, $rack}"),
        ("investigate", "Power or cooling", f"{{$cluster}} and on (cluster, rack) ({chosen_racks})"),
    ):
        queries = {legend: record + narrowing for legend, record in records.items()}
        if top:
            queries = {legend: f"topk({top}, {query})" for legend, query in queries.items()}
        yield Panel(
            title,
            dashboard,
            "timeseries",
            unit,
            queries,
            shows,
            good,
            when_bad,
            section=section,
            limits=limits or (),
            height=7,
        )


def rack_addresses(by_rack: Mapping[str, Value]) -> Addresses:
    """The devices to scrape, each labelled with its rack. Reports an address that is listed twice."""
    addresses: dict[str, Mapping[str, str]] = {}
    for rack, devices in by_rack.items():
        for device in devices:
            if device.scalar in addresses:
                device.report(SHARED_ADDRESS, f"`{device.scalar}` is listed twice", "List it once, under one rack.")
            addresses[device.scalar] = {"rack": rack}
    return Addresses(addresses)


def rack_targets(context: ClusterContext, sim: SimCluster, addresses: Addresses) -> Iterator[SimTarget]:
    """The simulated devices. Each takes its state from its rack's first node. A node with no rack is in the first."""
    racks = [labels["rack"] for labels in addresses.labels.values()]
    first_nodes = {node.state.get("rack", racks[0]): node for node in reversed(sim.nodes) if racks}
    for address, labels in addresses.labels.items():
        node, discovered = first_nodes.get(labels["rack"], sim.control), {"__address__": address, **labels}
        yield SimTarget(context, sim, node, address, labels, discovered, out_of_band=True)


def rack_nodes(target: SimTarget) -> list[SimNode]:
    """The simulated nodes in the rack of this device."""
    rack = target.labels["rack"]
    return [node for node in target.sim.nodes if node is target.node or node.state.get("rack") == rack]


def rack_state(target: SimTarget, state_key: str, healthy: Any) -> Any:
    """The value that a fault has set on any node of the device's rack, or else the healthy one."""
    return next((node.state[state_key] for node in rack_nodes(target) if state_key in node.state), healthy)
