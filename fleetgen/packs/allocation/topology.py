"""Records each GPU node's rack and NVLink domain, from its node labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple
from typing import Any

from fleetgen import names
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record, SimCluster
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.model.simulation import SimObject, SimSetup
from fleetgen.packs.allocation.rack_layout import TOPOLOGY, USUAL_NODES_PER_RACK, Topology, assign_racks
from fleetgen.promql.text import quote, substitute

_NODES_IN_DOMAIN = 2


def _record(label: str, what: str, node_label: Callable[[Topology], str]) -> Record:
    """The record that copies a node label, whose key the spec gives, into the Prometheus label `label`."""

    def expr(context: ClusterContext) -> str | None:
        if not (key := node_label(TOPOLOGY.of(context.cluster))):
            return None
        template = """
            group by (node, $label) (label_join(kube_node_labels{$key!=""}, $label_name, "", $key_name))
            and on (node) node:gpu_pool:info
            """
        key = names.state_label(key)
        return substitute(template, label=label, key=key, label_name=quote(label), key_name=quote(key))

    doc = f"1 for each GPU node whose node labels name its {what}, with that name as `{label}`."
    return Record(f"node:gpu_{label}:info", doc, expr, lambda context: context.nodes, basis="upper bound")


def _check_labels(doctor: DoctorContext) -> Iterator[Finding | str]:
    """Warns of each node without a rack. Not every pool has NVLink domains, so warns only if no node has one."""
    topology = TOPOLOGY.of(doctor.context.cluster)
    if topology.rack:
        unlabelled = [
            row.labels["node"] for row in doctor.ask("node:gpu_pool:info unless on (node) node:gpu_rack:info")
        ]
        if unlabelled:
            fix = f"Run `kubectl label node NODE {topology.rack}=RACK`, or correct `topology.rack_label`."
            yield Finding(
                "GPU nodes have no rack, so no rack's fault is traced to their jobs", fix, unlabelled, warning=True
            )
    if topology.nvlink_domain and not doctor.ask("node:gpu_nvlink_domain:info"):
        fix = "Correct `topology.nvlink_domain_label`, or remove it if no NVLink spans nodes."
        yield Finding(f"No GPU node has the label `{topology.nvlink_domain}`", fix, warning=True)
    if topology.rack or topology.nvlink_domain:
        yield "the nodes have their labels"


def _spread_over_rack(sim: SimCluster) -> Iterator[tuple[SimObject, Mapping[str, Any]]]:
    """Spreads a simulated cooling fault from the node that it was injected on to every node and card of its rack."""
    for faulty in (node for node in sim.nodes if "rack_throttled" in node.state):
        for node in (node for node in sim.nodes if node.state.get("rack") == faulty.state.get("rack")):
            yield node, {"ceiling": 0.3} | {key: value for key, value in faulty.state.items() if key == "inlet_celsius"}
            yield from ((card, {"throttled_share": faulty.state["rack_throttled"]}) for card in node.cards)


def _set_up(context: ClusterContext, sim: SimCluster) -> None:
    if not any("rack" in node.state for node in sim.nodes):  # the racks that `power` or `cooling` names come first
        assign_racks(context, sim, [f"rack-{index}" for index in range(len(sim.nodes) // USUAL_NODES_PER_RACK or 1)])
    if label := TOPOLOGY.of(context.cluster).nvlink_domain:
        for index, node in enumerate(sim.nodes):
            node.labels[label] = f"domain-{index // _NODES_IN_DOMAIN}"
    if _spread_over_rack not in sim.derived_states:
        sim.derived_states.insert(0, _spread_over_rack)


PACK = Pack(
    "topology",
    (
        SimSetup(_set_up),
        DoctorCheck("topology", 66, _check_labels, needs=("inventory",)),
        KubeLabels("nodes", lambda context: filter(None, astuple(TOPOLOGY.of(context.cluster)))),
        _record("rack", "rack", lambda topology: topology.rack),
        _record("nvlink_domain", "NVLink domain", lambda topology: topology.nvlink_domain),
    ),
)
