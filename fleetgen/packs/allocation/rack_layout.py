"""The spec's `topology` key, the queries for each node's rack and NVLink domain, and simulated racks."""

from __future__ import annotations

from fleetgen.dataclass import dataclass
from fleetgen.model import ClusterContext, SimCluster
from fleetgen.model.queries import newest
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section


@dataclass(frozen=True)
class Topology:
    rack: str
    nvlink_domain: str


TOPOLOGY = Section(
    "topology",
    s.record(
        "The node labels that name each node's rack and NVLink domain.",
        {
            "rack_label": s.label_key("The node label whose value is the node's rack."),
            "nvlink_domain_label": s.label_key(
                "The node label whose value is the node's NVLink domain, such as feature discovery's "
                "`gpu.clique` label."
            ),
        },
    ),
    lambda value: Topology(value["rack_label"].scalar or "", value["nvlink_domain_label"].scalar or ""),
    scopes=("cluster",),
)
USUAL_NODES_PER_RACK = 4
RACKS = newest("node:gpu_rack:info", "node", "rack")
NVLINK_DOMAINS = newest("node:gpu_nvlink_domain:info", "node", "nvlink_domain")


def assign_racks(context: ClusterContext, sim: SimCluster, racks: list[str]) -> None:
    """Spreads the simulated nodes evenly over the racks, with consecutive nodes in the same rack."""
    label = TOPOLOGY.of(context.cluster).rack
    for index, node in enumerate(sim.nodes):
        node.state["rack"] = racks[index * len(racks) // len(sim.nodes)]
        if label:
            node.labels[label] = node.state["rack"]
