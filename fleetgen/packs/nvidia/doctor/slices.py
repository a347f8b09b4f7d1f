"""Holds the ResourceSlices and claims of a `dra` pool's nodes against the exporter's cards and their work."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.common import counted, counts, lasting, nodes_of, some
from fleetgen.packs.nvidia.doctor.common import CARDS, HARMLESS_XIDS, Conflict, cordoned_nodes, recent_xids
from fleetgen.packs.nvidia.doctor.readings import WHY_UNREQUESTED, WORKING

_IN_SLICES = "max by (node) (fleetgen_dra_cards)"
_LISTED = "max by (node) (fleetgen_dra_listed_cards)"
_UNLISTED = f"count by (node) (group by (node, UUID) {CARDS}) > {_IN_SLICES}"
_TAINTED = f"max by (node) (fleetgen_dra_offered_cards) < {_LISTED} - 0.001"
# A claim whose device is in no slice has no UUID, and may be for any card of its node.
_UNCLAIMED_WORK = f"""(
    count by (node) (group by (node, UUID) ({WORKING}) unless on (node, UUID) fleetgen_dra_held_cards)
    and on (node) {_IN_SLICES}
    unless on (node) fleetgen_dra_held_cards{{UUID=""}}
)"""
_SLICES = "`kubectl get resourceslices --field-selector spec.nodeName=NODE -o yaml`"
_TAINT = Candidate(
    "A device has a taint, which the DRA driver sets after an XID or a lost card.",
    f"{_SLICES} shows it. Follow that XID's runbook, and then delete the driver's kubelet plugin on the node.",
)
_DRIVER_BLIND = Candidate(
    "The DRA driver's kubelet plugin started before all the cards or MIG instances were there.",
    "Delete its pod on the node, and the slices list them.",
)


def against_slices(doctor: DoctorContext) -> Iterator[Conflict]:
    def conflict(node: str, condition: str, evidence: str, causes: list[Candidate], warning: bool) -> Conflict:
        return Conflict(node, evidence, causes, node in nodes_of(doctor, lasting(condition)), warning)

    for node, shown in counts(doctor, _UNLISTED).items():
        listed = counts(doctor, _IN_SLICES).get(node)
        evidence = f"The exporter shows {counted(shown, 'card')}, and the node's slices list {listed}"
        yield conflict(node, _UNLISTED, evidence, [_DRIVER_BLIND], node in cordoned_nodes(doctor))
    for node, offered in doctor.by("node", _TAINTED).items():
        total = doctor.by("node", _LISTED).get(node, 0)
        evidence = f"The node's slices list {round(total, 2):g} GPUs, and offer only {round(offered, 2):g}"
        if xids := sorted(recent_xids(doctor).get(node, set()).difference(HARMLESS_XIDS)):
            evidence += f", after XID {some(xids)}"
        yield conflict(node, _TAINTED, evidence, [_TAINT], node in cordoned_nodes(doctor))
    for node, cards in counts(doctor, _UNCLAIMED_WORK).items():
        evidence = f"The exporter shows work on {counted(cards, 'card')} that no claim holds"
        yield conflict(node, _UNCLAIMED_WORK, evidence, WHY_UNREQUESTED, warning=False)
