"""Doctor's checks for GPUs that are handed out in a way that the ledger does not count: DRA, HAMi and KAI.

They run first, because these also leave the inventory and the exporter's series looking wrong.
"""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.packs.doctor.common import Findings
from fleetgen.packs.nvidia.doctor.common import (
    CONTAINER_REQUESTS,
    DRA_CLAIMED,
    DRA_LABELLED,
    FINISHED,
    HAMI_PLUGINS,
    HAMI_REQUESTS,
    UNREQUESTED,
    nodes_of,
    pods_of,
)
from fleetgen.vendors.nvidia.vendor import NVIDIA

_DRA_COST = (
    "fleetgen counts only GPUs that pods request as `nvidia.com/...` resources, so no team is billed for claimed "
    "GPUs. Leave their nodes out of the figures that you act on."
)
_HAMI_COST = (
    "fleetgen does not read HAMi's shares: it counts each pod as one replica, whatever part of the card the pod asks "
    "for, and the exporter cannot name HAMi's pods. Set the pool's `sharing.replicas` to HAMi's `deviceSplitCount`, "
    "and take each pod's true share from the metrics of HAMi's scheduler."
)
_KAI_COST = (
    "The pods that use these cards have a `gpu-fraction` or `gpu-memory` annotation and no GPU request. The totals "
    "are right, but the cards are billed to the reservation pods' namespace, and not to the teams that use them."
)
_CLAIMED = Candidate(
    "Dynamic Resource Allocation (DRA) hands out the cards.",
    f"`kubectl get resourceclaims -A` lists the pods' claims, which kube-state-metrics shows from v2.20.0. {_DRA_COST}",
)
_RENAMED = Candidate(
    "The pods request GPUs under a resource name that the spec does not know.",
    "`kubectl describe pod` then shows it. Name it in the pool's `sharing.resource`.",
)
_REQUESTS_DROPPED = Candidate(
    "A relabeling drops the series of their requests.", "`kubectl describe pod` then shows `nvidia.com/gpu`."
)


def _why_unrequested(doctor: DoctorContext) -> list[Candidate]:
    """The exporter learns of a card's holder from the kubelet, which knows only device plugins' devices and DRA's."""
    extended = 'kube_pod_container_resource_requests{resource!~"cpu|memory|storage|ephemeral_storage|hugepages_.+"}'
    renamed = doctor.ask(f"group({extended} and on (namespace, pod) {UNREQUESTED})")
    requests_kept = doctor.ask(f"group({CONTAINER_REQUESTS})")
    offered = doctor.ask(f"group(kube_node_status_capacity{{$gpu_resource}} > 0 and on (node) {UNREQUESTED})")
    return [_CLAIMED, *([_RENAMED] if renamed else []), *([] if requests_kept and not offered else [_REQUESTS_DROPPED])]


def _has_pods(doctor: DoctorContext) -> bool:
    return bool(doctor.ask("group(kube_pod_container_resource_requests)"))


def _dra(doctor: DoctorContext) -> Findings:
    if claimed := pods_of(doctor, f"{DRA_CLAIMED} or {DRA_LABELLED}"):
        yield Finding("These pods hold GPUs by Dynamic Resource Allocation (DRA)", _DRA_COST, claimed)
    if unexplained := [pod for pod in pods_of(doctor, UNREQUESTED) if pod not in claimed]:
        yield Finding.caused_by(
            "The exporter names these pods on cards, and they request no GPU", _why_unrequested(doctor), unexplained
        )
    claims = f"kube_pod_resourceclaim_info unless on (namespace, pod) ({CONTAINER_REQUESTS} or {FINISHED})"
    if perhaps := [pod for pod in pods_of(doctor, claims) if pod not in claimed]:
        fix = f"`kubectl get resourceclaims -A -o yaml` shows whether their driver is `gpu.nvidia.com`. {_DRA_COST}"
        yield Finding("These pods have DRA claims, which may be for GPUs", fix, perhaps, warning=True)
    if targets := doctor.by("instance", 'group by (instance) (up{job=~".*dcgm-exporter-dra"})'):
        yield Finding("The GPU Operator runs in DRA mode, by the job name of these targets", _DRA_COST, sorted(targets))
    elif exporters := pods_of(doctor, 'kube_pod_info{pod=~"nvidia-dcgm-exporter-dra-[a-z0-9]{5}"}'):
        yield Finding("The GPU Operator runs in DRA mode, by the names of these exporters", _DRA_COST, exporters)
    if _has_pods(doctor):
        yield "no pod shows a claim for Dynamic Resource Allocation"


def _fractions(doctor: DoctorContext) -> Findings:
    if sized := pods_of(doctor, HAMI_REQUESTS):
        evidence = "HAMi splits the cards: these pods request `nvidia.com/gpucores` or `nvidia.com/gpumem`"
        yield Finding(evidence, _HAMI_COST, sized)
    holding = nodes_of(doctor, f"{CONTAINER_REQUESTS} > 0 unless on (namespace, pod) {FINISHED}")
    for node in sorted(nodes_of(doctor, HAMI_PLUGINS) - nodes_of(doctor, HAMI_REQUESTS)):
        evidence = "HAMi splits the cards: its device plugin runs on these nodes"
        yield Finding(evidence, _HAMI_COST, [node], warning=node not in holding)
    # KAI's reservation namespace can be changed, and the names of its pod and container cannot.
    reservations = " or ".join(
        f"kube_pod_container_resource_requests{{$gpu_resource, {matchers}}}"
        for matchers in (
            'namespace=~"kai-resource-reservation|runai-reservation"',
            'pod=~"gpu-reservation-.+", container="resource-reservation"',
        )
    )
    if reserving := pods_of(doctor, f"({reservations}) unless on (namespace, pod) {FINISHED}"):
        evidence = "KAI Scheduler, or Run:ai, hands out fractions of the cards that these reservation pods hold"
        yield Finding(evidence, _KAI_COST, reserving)
    if _has_pods(doctor):
        yield "no pod shows that a scheduler hands out parts of cards"


PACK = Pack(
    "nvidia-doctor-allocators",
    (DoctorCheck("dra", 14, _dra), DoctorCheck("fractions", 16, _fractions)),
    vendor=NVIDIA,
)
