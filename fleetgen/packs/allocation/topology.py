"""Racks and NVLink domains, from node labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any

from fleetgen import names
from fleetgen.model import Fault, KubeLabels, Pack, Record, Scene, Site
from fleetgen.model.doctor import Finding, Patient, Probe
from fleetgen.model.simulation import Dressing, Thing
from fleetgen.packs.sources.rack_layout import TOPOLOGY, USUAL_NODES, place
from fleetgen.promql.text import fill, quote

_NODES_IN_DOMAIN = 2


def _record(label: str, what: str) -> Record:
    def expr(site: Site) -> str | None:
        if not (key := getattr(TOPOLOGY.of(site.cluster), label)):
            return None
        template = """
            group by (node, $label) (label_join(kube_node_labels{$key!=""}, $label_name, "", $key_name))
            and on (node) node:gpu_pool:info
            """
        key = names.state_label(key)
        return fill(template, label=label, key=key, label_name=quote(label), key_name=quote(key))

    doc = f"1 for each GPU node that is labelled with its {what}, as `{label}`."
    return Record(f"node:gpu_{label}:info", doc, expr, lambda site: site.nodes, basis="upper bound")


def _examine(patient: Patient) -> Iterator[Finding | str]:
    """Not every pool has NVLink domains, so only a label that no node has is worth a word there."""
    topology = TOPOLOGY.of(patient.site.cluster)
    if topology.rack:
        bare = [row.labels["node"] for row in patient.ask("node:gpu_pool:info unless on (node) node:gpu_rack:info")]
        if bare:
            fix = f"Run `kubectl label node NODE {topology.rack}=RACK`, or correct `topology.rack_label`."
            yield Finding("GPU nodes have no rack, so no rack's fault is traced to their jobs", fix, bare, warning=True)
    if topology.nvlink_domain and not patient.ask("node:gpu_nvlink_domain:info"):
        fix = "Correct `topology.nvlink_domain_label`, or remove it if no NVLink spans nodes."
        yield Finding(f"No GPU node has the label `{topology.nvlink_domain}`", fix, warning=True)
    if topology.rack or topology.nvlink_domain:
        yield "the nodes have their labels"


def _rack_wide(scene: Scene) -> Iterator[tuple[Thing, Mapping[str, Any]]]:
    for struck in (node for node in scene.nodes if "rack_throttled" in node.state):
        for node in (node for node in scene.nodes if node.state.get("rack") == struck.state.get("rack")):
            yield node, {"ceiling": 0.3} | {k: v for k, v in struck.state.items() if k == "inlet_celsius"}
            yield from ((card, {"throttled_share": struck.state["rack_throttled"]}) for card in node.cards)


def _dress(site: Site, scene: Scene) -> None:
    place(site, scene, [f"rack-{index}" for index in range(len(scene.nodes) // USUAL_NODES or 1)])
    if label := TOPOLOGY.of(site.cluster).nvlink_domain:
        for index, node in enumerate(scene.nodes):
            node.labels[label] = f"domain-{index // _NODES_IN_DOMAIN}"
    if _rack_wide not in scene.effects:
        scene.effects.insert(0, _rack_wide)


PACK = Pack(
    "topology",
    (
        Fault("card-replaced", "card", {"replaced": True}, "A new card, with a new UUID, is in the slot."),
        Dressing(_dress),
        Probe("topology", 66, _examine, needs=("inventory",)),
        KubeLabels("nodes", lambda site: filter(None, astuple(TOPOLOGY.of(site.cluster)))),
        _record("rack", "rack"),
        _record("nvlink_domain", "NVLink domain"),
    ),
    order=35,
)
