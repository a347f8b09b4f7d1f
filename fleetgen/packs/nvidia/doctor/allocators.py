"""Doctor's checks for GPUs that are handed out in a way that their pool does not declare: DRA, HAMi and KAI.

They run first, because these also leave the inventory and the exporter's series looking wrong.
"""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding
from fleetgen.packs.doctor.allocation import RESERVATIONS, declare, undeclared
from fleetgen.packs.doctor.common import FINISHED, Findings, nodes_of
from fleetgen.packs.nvidia.doctor.common import (
    CONTAINER_REQUESTS,
    DRA_CLAIMED,
    DRA_LABELLED,
    HAMI_PLUGINS,
    HAMI_REQUESTS,
    HOLDER,
    ONLY_SLICES,
    POWER,
    UNREQUESTED,
    pods_of,
)
from fleetgen.spec.allocation import DRA, HAMI, KAI
from fleetgen.vendors.nvidia.exporter.claims import DRA_MODE_APP, with_plugin
from fleetgen.vendors.nvidia.vendor import NVIDIA, nvidia_pools

_DRA_COST = "Until then no team is billed for claimed GPUs."
_HAMI_COST = (
    "Set `sharing.replicas` too if HAMi's `deviceSplitCount` is not 10. Until then a pod's size is not read, and its "
    "use is unmeasured."
)
_KAI_COST = (
    "Until then the cards are billed to the reservation pods' namespace, and not to the teams whose pods have a "
    "`gpu-fraction` or `gpu-memory` annotation."
)
_RENAMED = Candidate(
    "The pods request GPUs under a resource name that the spec does not know.",
    "`kubectl describe pod` then shows it. Name it in the pool's `sharing.resource`.",
)
_REQUESTS_DROPPED = Candidate(
    "A relabeling drops the series of their requests.", "`kubectl describe pod` then shows `nvidia.com/gpu`."
)


def _why_unrequested(doctor: DoctorContext, change: str) -> list[Candidate]:
    """The exporter learns of a card's holder from the kubelet, which knows only device plugins' devices and DRA's."""
    extended = 'kube_pod_container_resource_requests{resource!~"cpu|memory|storage|ephemeral_storage|hugepages_.+"}'
    renamed = doctor.ask(f"group({extended} and on (namespace, pod) {UNREQUESTED})")
    requests_kept = doctor.ask(f"group({CONTAINER_REQUESTS})")
    offered = doctor.ask(f"group(kube_node_status_capacity{{$gpu_resource}} > 0 and on (node) {UNREQUESTED})")
    claimed = Candidate(
        "Dynamic Resource Allocation (DRA) hands out the cards.",
        f"`kubectl get resourceclaims -A` then lists the pods' claims. {change} {_DRA_COST}",
    )
    return [claimed, *([_RENAMED] if renamed else []), *([] if requests_kept and not offered else [_REQUESTS_DROPPED])]


def _has_pods(doctor: DoctorContext) -> bool:
    return bool(doctor.ask("group(kube_pod_container_resource_requests)"))


def _dra(doctor: DoctorContext) -> Findings:
    labelled = f"({DRA_LABELLED} and {POWER}{{{HOLDER}}})"
    claimed = {pod: change for _, pod, change in undeclared(doctor, DRA, f"{DRA_CLAIMED} or {labelled}")}
    for pod, change in claimed.items():
        yield Finding("These pods hold GPUs by Dynamic Resource Allocation (DRA)", f"{change} {_DRA_COST}", [pod])
    for _, pod, change in undeclared(doctor, DRA, f"{UNREQUESTED} unless on (namespace, pod) fleetgen_dra_held_cards"):
        if pod not in claimed:
            evidence = "The exporter names these pods on cards, and they request no GPU"
            yield Finding.caused_by(evidence, _why_unrequested(doctor, change), [pod])
    yield from _dra_mode(doctor)
    if doctor.context.pools_by(DRA):  # fleetgen's own exporter then tells which claims are for GPUs
        return
    for node, _, change in undeclared(doctor, DRA, f"group by (node) ({ONLY_SLICES})"):  # by an earlier spec's exporter
        evidence = "ResourceSlices list the cards of these nodes, and no device plugin offers them"
        yield Finding(evidence, f"{change} {_DRA_COST}", [node])
    claims = f"kube_pod_resourceclaim_info unless on (namespace, pod) ({CONTAINER_REQUESTS} or {FINISHED})"
    if perhaps := [pod for pod in pods_of(doctor, claims) if pod not in claimed]:
        fix = (
            "`kubectl get resourceclaims -A -o yaml` shows whether their driver is `gpu.nvidia.com`. If it is, add "
            f"`allocation: dra` to their nodes' pool. {_DRA_COST}"
        )
        yield Finding("These pods have DRA claims, which may be for GPUs", fix, perhaps, warning=True)
    if _has_pods(doctor):
        yield "no pod shows a claim for Dynamic Resource Allocation"


def _dra_mode(doctor: DoctorContext) -> Findings:
    """The operator's mode holds for the whole cluster, so it leaves no pool a device plugin."""
    if not (pools := with_plugin(nvidia_pools(doctor.context.cluster))):
        return
    fix = " ".join([*(declare(DRA, pool, whole=True) for pool in pools), _DRA_COST])
    if targets := doctor.by("instance", 'group by (instance) (up{job=~".*dcgm-exporter-dra"})'):
        yield Finding("The GPU Operator runs in DRA mode, by the job name of these targets", fix, sorted(targets))
    elif exporters := pods_of(doctor, f'kube_pod_info{{pod=~"{DRA_MODE_APP}-[a-z0-9]{{5}}"}}'):
        yield Finding("The GPU Operator runs in DRA mode, by the names of these exporters", fix, exporters)


def _fractions(doctor: DoctorContext) -> Findings:
    for _, pod, change in undeclared(doctor, HAMI, HAMI_REQUESTS):
        evidence = "HAMi splits the cards: these pods request `nvidia.com/gpucores` or `nvidia.com/gpumem`"
        yield Finding(evidence, f"{change} {_HAMI_COST}", [pod])
    holding = nodes_of(doctor, f"{CONTAINER_REQUESTS} > 0 unless on (namespace, pod) {FINISHED}")
    for node, _, change in undeclared(doctor, HAMI, f"{HAMI_PLUGINS} unless on (node) {HAMI_REQUESTS}"):
        evidence = "HAMi splits the cards: its device plugin runs on these nodes"
        yield Finding(evidence, f"{change} {_HAMI_COST}", [node], warning=node not in holding)
    for _, pod, change in undeclared(doctor, KAI, RESERVATIONS):
        evidence = "KAI Scheduler, or Run:ai, hands out fractions of the cards that these reservation pods hold"
        yield Finding(evidence, f"{change} {_KAI_COST}", [pod])
    if _has_pods(doctor):
        declared = doctor.context.pools_by(HAMI, KAI)
        yield f"no {'other pool' if declared else 'pod'} shows that a scheduler hands out parts of cards"


PACK = Pack(
    "nvidia-doctor-allocators",
    (DoctorCheck("dra", 14, _dra), DoctorCheck("fractions", 16, _fractions)),
    vendor=NVIDIA,
)
