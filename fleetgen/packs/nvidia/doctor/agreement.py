"""Doctor's check of each source against the others. It reports only the disagreements that last."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding, Remark
from fleetgen.packs.doctor.common import LASTING_MINUTES, Findings, counted, nodes_of, runs_virtual_machines, some
from fleetgen.packs.nvidia.doctor.common import UNREQUESTED, dra_nodes, frozen_nodes, nodes_lacking_cards, nvidia_nodes
from fleetgen.packs.nvidia.doctor.offers import miscounted, withheld
from fleetgen.packs.nvidia.doctor.readings import stuck_readings, unrequested_work
from fleetgen.packs.nvidia.doctor.slices import against_slices
from fleetgen.spec.allocation import DRA
from fleetgen.vendors.nvidia.vendor import NVIDIA


def _agreement(doctor: DoctorContext) -> Findings:
    ready = [node for node in nvidia_nodes(doctor) if node.ready and not runs_virtual_machines(doctor, node)]
    declared = {node.name for node in ready if node.allocation is DRA}
    claimed = {node.name for node in ready if node.name in declared and node.cards_in_slices and not node.has_capacity}
    # These nodes' sources disagree too, and another layer has the cause.
    explained = nodes_lacking_cards(doctor) | ((declared | dra_nodes(doctor) | nodes_of(doctor, UNREQUESTED)) - claimed)
    nodes = [node for node in ready if node.name not in explained]
    judged, frozen, passing = {node.name for node in nodes}, frozen_nodes(doctor), set()
    readings = (
        *(found for found in unrequested_work(doctor) if found.node not in claimed),
        *(found for found in against_slices(doctor) if found.node in claimed),
        *stuck_readings(doctor),
    )
    offers = (*withheld(doctor), *miscounted(doctor, [node for node in nodes if node.name not in claimed]))
    for found in (*offers, *(found for found in readings if found.node not in frozen)):
        if found.node in judged and found.lasts:
            yield Finding.caused_by(found.evidence, found.causes, [found.node], found.warning)
        elif found.node in judged:
            passing.add(found.node)
    if agreeing := judged - passing:
        yield f"capacity, labels, requests and readings agree on {counted(len(agreeing), 'node')}"
    if passing:
        yield Remark(f"sources disagree on {some(sorted(passing))}, but not yet for {LASTING_MINUTES} minutes")


PACK = Pack("nvidia-doctor-agreement", (DoctorCheck("agreement", 62, _agreement, needs=("inventory",)),), vendor=NVIDIA)
