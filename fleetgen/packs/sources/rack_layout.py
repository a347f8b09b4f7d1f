"""Where nodes stand: the spec's racks, and their nodes in a simulated scene."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fleetgen.model import ClusterContext, Fault, SimNode, SimTarget
from fleetgen.model.dashboards import CLUSTER, NODE, Dashboard, Variable
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.model.queries import newest
from fleetgen.model.scrapes import Addresses
from fleetgen.model.simulation import SimCluster
from fleetgen.packs.allocation.common import runs_rank
from fleetgen.packs.sources.common import chosen
from fleetgen.problems import Check, Position, Problem
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value

NO_RACK_LABEL = Check(
    "sources/no-rack-label", "Only a node label says which jobs a rack's power or cooling affects.", warning=True
)
SHARED_ADDRESS = Check("sources/shared-address", "A device is scraped once, and its series belong to one rack.")


@dataclass(frozen=True)
class Topology:
    rack: str
    nvlink_domain: str


TOPOLOGY = Section(
    "topology",
    s.record(
        "The node labels that say where a node stands.",
        {
            "rack_label": s.label_key("Its value is the node's rack."),
            "nvlink_domain_label": s.label_key(
                "Its value is the NVLink domain, as in feature discovery's `gpu.clique` label."
            ),
        },
    ),
    lambda value: Topology(value["rack_label"].scalar or "", value["nvlink_domain_label"].scalar or ""),
    scopes=("cluster",),
)
USUAL_NODES = 4  # in a rack
RACKS = newest("node:gpu_rack:info", "node", "rack")
NVLINK_DOMAINS = newest("node:gpu_nvlink_domain:info", "node", "nvlink_domain")

FACILITY = Dashboard(
    "facility",
    "Facility",
    "Do the racks have power and cooling to spare, and are their servers sound?",
    variables=(CLUSTER, Variable("rack", "rack", "Rack", "node:gpu_rack:info{$cluster}"), NODE),
    sections=("Power", "Cooling", "Nodes", "Node hardware"),
    annotations="ALERTS{$own, $cluster}",
)
OVERHEATING = Fault(
    "rack-overheating",
    "node",
    {"supply_celsius": 52, "inlet_celsius": 41, "rack_throttled": 0.7},
    "The node's rack gets hot air and coolant, and all its cards throttle.",
    suits=runs_rank,
)


def label_problems(context: ClusterContext, at: Position) -> Iterator[Problem]:
    if not TOPOLOGY.of(context.cluster).rack:
        cause = f"nothing says which nodes of {context.name} are in which rack, so no job is traced to one"
        yield NO_RACK_LABEL(at, cause, "Set `topology.rack_label` on the cluster.")


def rack_check(layer: str, record: str) -> DoctorCheck:
    """Whether the racks that a source names are those that the nodes are labelled with."""

    def examine(doctor: DoctorContext) -> Iterator[Finding | str]:
        if TOPOLOGY.of(doctor.context.cluster).rack:
            if empty := doctor.ask(f"{record} unless on (rack) node:gpu_rack:info"):
                fix = f"Spell each rack under `sources.{layer}` as its nodes' label does."
                yield Finding("Racks have no GPU node", fix, [row.labels["rack"] for row in empty], warning=True)
            if doctor.ask(record):
                yield "each rack has nodes"

    return DoctorCheck(layer, 67, examine, needs=("inventory",))


def nodes_of(context: ClusterContext, racks: str) -> str | None:
    """The nodes in the racks that this query has series for."""
    return f"node:gpu_rack:info and on (rack) {racks}" if TOPOLOGY.of(context.cluster).rack else None


def on_both_boards(record: str) -> list[tuple[str, str]]:
    """A record of racks, for the facility's dashboard and for the racks of the workloads under investigation."""
    racks = chosen("node:gpu_rack:info{$cluster}")
    return [
        ("facility", f"{record}{{$cluster, $rack}}"),
        ("investigate", f"{record}{{$cluster}} and on (cluster, rack) ({racks})"),
    ]


def devices(by_rack: Mapping[str, Value]) -> Addresses:
    found: dict[str, Mapping[str, str]] = {}
    for rack, addresses in by_rack.items():
        for device in addresses:
            if device.scalar in found:
                device.report(SHARED_ADDRESS, f"`{device.scalar}` is listed twice", "List it once, under one rack.")
            found[device.scalar] = {"rack": rack}
    return Addresses(found)


def place(context: ClusterContext, sim: SimCluster, racks: list[str]) -> None:
    """Deals the nodes out to the racks in runs, so that neighbours share one."""
    label = TOPOLOGY.of(context.cluster).rack
    for index, node in enumerate(sim.nodes):
        node.state["rack"] = racks[index * len(racks) // len(sim.nodes)]
        node.labels |= {label: node.state["rack"]} if label else {}


def targets(context: ClusterContext, sim: SimCluster, found: Addresses) -> Iterator[SimTarget]:
    """A rack's devices stand with its first node. A node that was never placed is in the first rack."""
    racks = [labels["rack"] for labels in found.labels.values()]
    firsts = {node.state.get("rack", racks[0]): node for node in reversed(sim.nodes) if racks}
    for address, labels in found.labels.items():
        node, known = firsts.get(labels["rack"], sim.control), {"__address__": address, **labels}
        yield SimTarget(context, sim, node, address, labels, known, out_of_band=True)


def simulated_nodes(target: SimTarget) -> list[SimNode]:
    rack = target.labels["rack"]
    return [node for node in target.sim.nodes if node is target.node or node.state.get("rack") == rack]


def rack_state(target: SimTarget, setting: str, healthy: Any) -> Any:
    return next((node.state[setting] for node in simulated_nodes(target) if setting in node.state), healthy)
