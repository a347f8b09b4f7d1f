"""What doctor's checks of NVIDIA's cards share: queries for raw series, and signs of other ways to hand out GPUs."""

from __future__ import annotations

from typing import NamedTuple

from fleetgen.durations import format_duration
from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.common import FINISHED, SETTLED, GpuNode, gpu_nodes, nodes_of, reporting_nodes
from fleetgen.vendors.nvidia.exporter.claims import ADMIN_PODS
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

POWER = "DCGM_FI_DEV_POWER_USAGE"
CARDS = f"({POWER}{{$exporter}} or DCGM_FI_DEV_FB_USED{{$exporter}})"
# The series that name a holder. A monitor that does not honour the exporter's labels names the exporter's own pod,
# and so does an admin claim.
HOLDER = f'pod!~"|.*dcgm-exporter.*|{ADMIN_PODS}"'
NAMED = f"({POWER}{{$exporter, {HOLDER}}} or DCGM_FI_DEV_FB_USED{{$exporter, {HOLDER}}})"
CONTAINER_REQUESTS = 'kube_pod_container_resource_requests{$gpu_resource, node!=""}'
INIT_REQUESTS = 'kube_pod_init_container_resource_requests{$gpu_resource, node!=""}'
SIDECAR_REQUESTS = f"""(
    {INIT_REQUESTS}
    and on (namespace, pod, container) (
        kube_pod_init_container_info{{restart_policy="Always"}} or kube_pod_init_container_status_running == 1
    )
)"""
# The units that each running pod holds: its containers' and its native sidecars'.
RUNNING_UNITS = f"sum by ($pod) (max by ($pod, container, resource) ({CONTAINER_REQUESTS} or {SIDECAR_REQUESTS}) > 0)"
# Pods that the exporter names on a card, and that request no GPU. On a node that offers GPUs, that says nothing
# while every pod's requests are missing.
UNREQUESTED = f"""(
    group by ($pod) {NAMED}
    and on (namespace, pod) {SETTLED}
    unless on (node) (kube_node_status_capacity{{$gpu_resource}} > 0 unless on () kube_pod_container_resource_requests)
    unless on (namespace, pod) ({CONTAINER_REQUESTS} or {INIT_REQUESTS})
)"""

_HAMI_RESOURCES = 'resource=~"nvidia_com_(gpucores|gpumem|gpumem_percentage)", node!=""'
HAMI_REQUESTS = f"(kube_pod_container_resource_requests{{{_HAMI_RESOURCES}}} unless on (namespace, pod) {FINISHED})"
HAMI_PLUGINS = 'kube_pod_info{pod=~"(.+-)?hami-device-plugin-[a-z0-9]{5}", node!=""}'
DRA_LABELLED = f'{POWER}{{$exporter, dra_driver_name!=""}}'
ONLY_SLICES = "(fleetgen_dra_cards > 0 unless on (node) kube_node_status_capacity{$gpu_resource} > 0)"
DRA_CLAIMED = f"({UNREQUESTED} and on (namespace, pod) kube_pod_resourceclaim_info)"
# The XIDs for which the device plugin does not mark a card as unhealthy.
HARMLESS_XIDS = ("13", "31", "43", "45", "68", "109")


class Conflict(NamedTuple):
    """Two sources that disagree on a node."""

    node: str
    evidence: str  # with both sides
    causes: list[Candidate]
    lasts: bool
    warning: bool = False


def nvidia_nodes(doctor: DoctorContext) -> list[GpuNode]:
    return [node for node in gpu_nodes(doctor) if node.vendor is NVIDIA]


def answering_nodes(doctor: DoctorContext) -> list[GpuNode]:
    """NVIDIA's nodes whose exporter answers."""
    return [node for node in reporting_nodes(doctor) if node.vendor is NVIDIA]


def pods_of(doctor: DoctorContext, query: str) -> list[str]:
    """The `namespace/pod` of a query's series."""
    rows = doctor.ask(f"group by (namespace, pod) ({query})")
    return sorted(f"{row.labels.get('namespace', '')}/{row.labels.get('pod', '')}" for row in rows)


def hami_nodes(doctor: DoctorContext) -> set[str]:
    """The nodes that show signs of HAMi, whatever their pool says."""
    return nodes_of(doctor, f"{HAMI_REQUESTS} or {HAMI_PLUGINS}")


def dra_nodes(doctor: DoctorContext) -> set[str]:
    """The nodes that show signs of DRA, whatever their pool says."""
    return nodes_of(doctor, f"{DRA_LABELLED} or {DRA_CLAIMED} or {ONLY_SLICES}")


def cordoned_nodes(doctor: DoctorContext) -> set[str]:
    """The nodes that take no pods anyway, so that what they offer matters less."""
    return nodes_of(doctor, "kube_node_spec_unschedulable == 1")


def cards_shown(doctor: DoctorContext) -> dict[str, float]:
    return doctor.by("node", f"count by (node) (group by (node, UUID) {CARDS})")


def lacks_cards(doctor: DoctorContext, node: GpuNode, shown: float) -> bool:
    """Whether the node's exporter shows fewer cards than it should."""
    return shown < node.expected and not (shown and dcgm_settings(doctor.context.cluster).hides_free_cards)


def nodes_lacking_cards(doctor: DoctorContext) -> set[str]:
    shown = cards_shown(doctor)
    return {node.name for node in answering_nodes(doctor) if lacks_cards(doctor, node, shown.get(node.name, 0))}


def frozen_period(doctor: DoctorContext) -> str:
    return format_duration(3 * doctor.context.fleet.interval)


def frozen_nodes(doctor: DoctorContext) -> set[str]:
    energy = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{$exporter}"
    return nodes_of(doctor, f"{energy} == {energy} offset {frozen_period(doctor)} > 0")


def recent_xids(doctor: DoctorContext) -> dict[str, set[str]]:
    """The XIDs that each node's cards had in the last day."""
    found: dict[str, set[str]] = {}
    for row in doctor.ask(
        'group by (node, xid) (max_over_time(DCGM_EXP_XID_ERRORS_COUNT{$exporter, xid!=""}[1d]) > 0)'
    ):
        found.setdefault(row.labels.get("node", ""), set()).add(row.labels.get("xid", ""))
    return found
