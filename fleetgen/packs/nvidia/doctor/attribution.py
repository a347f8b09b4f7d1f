"""Doctor's check that dcgm-exporter names each pod that Kubernetes says holds a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen.model import Pack
from fleetgen.model.doctor import Candidate, DoctorCheck, DoctorContext, Finding, Remark
from fleetgen.packs.doctor.common import SETTLED, Findings, GpuNode, counted, nodes_of, some
from fleetgen.packs.doctor.stacks import (
    OTHER_JOB,
    by_stack,
)
from fleetgen.packs.nvidia.doctor.common import (
    CARDS,
    CONTAINER_REQUESTS,
    HOLDER,
    NAMED,
    POWER,
    RUNNING_UNITS,
    SIDECAR_REQUESTS,
    dra_nodes,
    frozen_nodes,
    hami_nodes,
    nodes_lacking_cards,
    nvidia_nodes,
)
from fleetgen.spec.allocation import DRA, HAMI
from fleetgen.vendors.nvidia.labels import REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_UNREACHABLE = Candidate(
    "The exporter does not ask the kubelet, or cannot reach its pod-resources socket.",
    "It then lacks `DCGM_EXPORTER_KUBERNETES=true`, or its log has an error about that socket.",
)
_OTHER_IDS = Candidate(
    "The device plugin names its cards in a way that the exporter does not expect, as GKE's and HAMi's do.",
    "The exporter's log then has no error. For GKE, the spec's `exporter` can ask for the `device-name` id type.",
)
_LABEL_DROPPED = Candidate(
    "A metric relabeling drops the label `pod`.", "The exporter's own metrics page then has that label."
)
_ONE_HOLDER = Candidate(
    "The cards are shared, and without `KUBERNETES_VIRTUAL_GPUS=true` the exporter names one pod on each.",
    "Declare the pool's `sharing`, and install the exporter with the output's values, which set that variable.",
)
_UNKNOWN_RESOURCE = Candidate(
    "The pods request a renamed resource, which the exporter follows only if `NVIDIA_RESOURCE_NAMES` lists it.",
    "Name it in the pool's `sharing.resource`, and install the exporter with the output's values.",
)
_SIDECAR = Candidate(
    "A native sidecar holds the GPU, and the kubelet or the exporter leaves sidecars out.",
    "The exporter then names no sidecar on any node. Request the GPU in an ordinary container.",
)
_FORGOTTEN = Candidate(
    "The kubelet's record of the pod's devices is missing or out of date, as after a restart or a new MIG layout.",
    "A new exporter pod then does not name it either, and a restart of the workload helps.",
)
_STALE_EXPORTER = Candidate(
    "The exporter does not match the pod's devices to its cards.",
    "Delete the exporter's pod, which disturbs no job, and read the new one's log.",
)


def _attribution(doctor: DoctorContext) -> Findings:
    if renamed := _renamed(doctor):
        evidence = "The pod on each card is in `exported_namespace` and `exported_pod`, and `pod` names the exporter"
        fix = (
            "This scrape is not the output's ServiceMonitor, which drops the target's labels. Apply that one, and "
            "switch the other off: the output's values do so for the exporter's chart."
        )
        yield Finding(evidence, by_stack(doctor, fix, plain=OTHER_JOB, alloy=fix), sorted(renamed))
    held = _by_pod(doctor, f"{RUNNING_UNITS} and on (namespace, pod) {SETTLED} and on (node) {CARDS}")
    # One scrape in which the kubelet did not answer has no holders, so any scrape of the window counts.
    lately = f"last_over_time({POWER}{{$exporter, {HOLDER}}}[$window])"
    named = _by_pod(doctor, f"count by ($pod) (group by ($pod, UUID, GPU_I_ID) ({NAMED} or {lately}))")
    declared = {node.name for node in nvidia_nodes(doctor) if node.allocation in (DRA, HAMI)}
    if elsewhere := held.keys() & (declared | hami_nodes(doctor) | dra_nodes(doctor)):
        yield Remark(f"not judged on {counted(len(elsewhere), 'node')} whose GPUs HAMi or DRA hands out")
    judged = held.keys() - elsewhere - renamed
    # A card that is missing or frozen cannot name its holder, and is a finding of its own layer.
    excused = nodes_lacking_cards(doctor) | frozen_nodes(doctor)
    for node in nvidia_nodes(doctor):
        if node.name in judged and not (node.name in excused and node.name in named):
            yield from _unnamed(doctor, node, held[node.name], named.get(node.name, {}))
    if judged:
        yield f"the exporter names the pods that hold cards on {counted(len(judged), 'node')}"


def _renamed(doctor: DoctorContext) -> set[str]:
    """The nodes whose scrape has moved the holder to `exported_pod`. A migration keeps that as a copy of `pod`."""
    if not doctor.ask(f"group {CARDS}") and not dcgm_settings(doctor.context.cluster).scraped_elsewhere:
        return set(doctor.by("instance", f'group by (instance) ({POWER}{{exported_pod!=""}})'))
    rows = doctor.ask(f'group by (node, instance, pod, exported_pod) ({POWER}{{$exporter, exported_pod!=""}})')
    return {
        row.labels.get("node") or row.labels.get("instance", "")
        for row in rows
        if row.labels.get("pod") != row.labels["exported_pod"]
    }


def _by_pod(doctor: DoctorContext, query: str) -> dict[str, dict[str, float]]:
    """A query's values by node, and then by `namespace/pod`."""
    found: dict[str, dict[str, float]] = {}
    for labels, value in doctor.ask(query):
        pod = f"{labels.get('namespace', '')}/{labels.get('pod', '')}"
        found.setdefault(labels.get("node", ""), {})[pod] = value
    return found


def _unnamed(
    doctor: DoctorContext, node: GpuNode, held: Mapping[str, float], named: Mapping[str, float]
) -> Iterator[Finding]:
    """Compares the units that each of a node's pods holds with the devices on which the exporter names it."""
    missing = sorted(held.keys() - named.keys())
    # Several replicas of one pod may be on one device.
    shared = _is_shared(node)
    short = [] if shared else sorted(pod for pod in held.keys() & named.keys() if named[pod] < held[pod])
    if not missing and not short:
        return
    usual = 'resource=~"nvidia_com_(gpu|mig_.+)", resource!~".+_shared"'
    renamed = _by_pod(doctor, f"{CONTAINER_REQUESTS} unless kube_pod_container_resource_requests{{{usual}}}")
    causes = [
        cause
        for cause, pods in ((_UNKNOWN_RESOURCE, renamed), (_SIDECAR, _by_pod(doctor, SIDECAR_REQUESTS)))
        if pods.get(node.name, {}).keys() & {*missing, *short}
    ]
    if not named:
        causes += [_UNREACHABLE, _OTHER_IDS, _LABEL_DROPPED]
        yield Finding.caused_by("Pods hold GPUs, and the exporter names none of them", causes, [node.name])
        return
    if missing:
        evidence = f"The exporter names {len(held) - len(missing)} of the {len(held)} pods that hold GPUs"
        evidence += f", and not {some(missing)}"
    else:
        evidence = (
            f"{short[0]} holds {counted(held[short[0]], 'GPU')}, and the exporter names it on {named[short[0]]:g}"
        )
    if shared and node.name not in nodes_of(doctor, f'{POWER}{{$exporter, vgpu!=""}}'):
        # The spec may know of this, and `check` has then said what it costs.
        declared = bool(node.pool and node.pool.replicas > 1 and not dcgm_settings(doctor.context.cluster).virtual_gpus)
        yield Finding.caused_by(evidence, [_ONE_HOLDER], [node.name], warning=declared)
    else:
        yield Finding.caused_by(evidence, [*causes, _FORGOTTEN, _STALE_EXPORTER], [node.name])


def _is_shared(node: GpuNode) -> bool:
    if (node.pool and node.pool.replicas > 1) or (node.number(REPLICAS_LABEL) or 0) > 1:
        return True
    return sum(node.capacity.values()) >= 2 * node.reporting > 0 and not node.partitioned


PACK = Pack("nvidia-doctor-attribution", (DoctorCheck("attribution", 60, _attribution),), vendor=NVIDIA)
