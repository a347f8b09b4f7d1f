"""Holds the exporter's readings of activity against one another, against power, and against pods' requests."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.common import FINISHED, counted, counts, lasting, nodes_of
from fleetgen.packs.nvidia.doctor.common import INIT_REQUESTS, NAMED, POWER, RUNNING_UNITS, Conflict, recent_xids

_UTILIZATION = 'max by ($card) (DCGM_FI_DEV_GPU_UTIL{$exporter, GPU_I_ID=""} <= 101)'
_SM_ACTIVE = "max by ($card) (DCGM_FI_PROF_SM_ACTIVE{$exporter} <= 1.01)"
_WATTS = f"max by ($card) ({POWER}{{$exporter}})"
_LIMIT = "max by ($card) (DCGM_FI_DEV_ENFORCED_POWER_LIMIT{$exporter})"
_WORKING_POWER = f"({_WATTS} >= 20 + 0.35 * {_LIMIT})"  # more than an idle card draws
# The smallest kernel has next to no SM activity, but keeps the engine active and draws little power.
_PROFILING_TOO_LOW = f"""(
    ({_SM_ACTIVE} == 0 and {_WORKING_POWER} unless {_UTILIZATION} < 20)
    or ({_SM_ACTIVE} < 0.02 and {_WORKING_POWER} and {_UTILIZATION} >= 20)
    or (
        {_SM_ACTIVE} == 0 and {_UTILIZATION} >= 20
        unless max by ($card) (DCGM_FI_PROF_GR_ENGINE_ACTIVE{{$exporter}}) > 0
        unless {_WATTS} < 0.25 * {_LIMIT}
    )
)"""
# No SM is active without a kernel.
_ABOVE_UTILIZATION = f"({_SM_ACTIVE} - {_UTILIZATION} / 100 > 0.3)"

WORKING = f"""group by ($device) (
    {_UTILIZATION} >= 20
    or DCGM_FI_PROF_SM_ACTIVE{{$exporter, GPU_I_ID!=""}} >= 0.05 <= 1.01
    or DCGM_FI_PROF_GR_ENGINE_ACTIVE{{$exporter, GPU_I_ID!=""}} >= 0.2 <= 1.01
    or ({_SM_ACTIVE} >= 0.05 unless on ($card) {POWER}{{$exporter, GPU_I_ID!=""}} unless {_ABOVE_UTILIZATION})
)"""
_REQUESTS = f"(max by ($pod) ({RUNNING_UNITS} or {INIT_REQUESTS}) unless on (namespace, pod) {FINISHED})"
_PLACED = f"group by ($device, namespace, pod, vgpu) ({NAMED} and on ($pod) {_REQUESTS})"
_NONE = "0 * group by (node) (kube_node_status_capacity)"
# Each requested unit that the exporter places on no device explains one working device, even if it is only a replica.
_UNREQUESTED_WORK = f"""(
    count by (node) ({WORKING} unless on ($device) {_PLACED})
    > clamp_min((sum by (node) {_REQUESTS} or {_NONE}) - (count by (node) ({_PLACED}) or {_NONE}), 0)
    and on () kube_pod_container_resource_requests
)"""

WHY_UNREQUESTED = [
    Candidate(
        "A pod takes cards without requesting them, by `NVIDIA_VISIBLE_DEVICES`, as a privileged container or by DRA.",
        "`nvidia-smi` on the node gives the process id, and `/proc/PID/cgroup` then has the uid of a running pod.",
    ),
    Candidate("A process has outlived its pod.", "No running pod then has that uid. Stop the process."),
    Candidate("A process outside Kubernetes uses them.", "`/proc/PID/cgroup` then has no `kubepods`."),
]
_RESTART = "Delete the exporter's pod, and the node's `nvidia-dcgm` pod if it has one, and the fields come back."
_PROFILING_STOPPED = Candidate("DCGM's profiling has stopped, as it can after XID 31.", _RESTART)
_PROFILER = Candidate(
    "A profiler such as Nsight holds the cards' counters.", "The fields then stay stuck until that program ends."
)
_UTILIZATION_STUCK = Candidate("`GPU_UTIL` is stuck.", "`nvidia-smi` on the node then shows work, or no utilization.")


def unrequested_work(doctor: DoctorContext) -> Iterator[Conflict]:
    for node, unexplained in counts(doctor, _UNREQUESTED_WORK).items():
        working = counts(doctor, f"count by (node) ({WORKING})").get(node, 0)
        held = counts(doctor, f"sum by (node) {_REQUESTS}").get(node, 0)
        evidence = (
            f"The exporter shows work on {counted(working, 'device')}, and names no pod with a request on "
            f"{unexplained} of them. Pods on the node request {counted(held, 'GPU')}"
        )
        yield Conflict(node, evidence, WHY_UNREQUESTED, node in nodes_of(doctor, lasting(_UNREQUESTED_WORK)))


def stuck_readings(doctor: DoctorContext) -> Iterator[Conflict]:
    contradictions = {
        _PROFILING_TOO_LOW: [_PROFILING_STOPPED, _PROFILER],
        f"({_ABOVE_UTILIZATION} and {_WORKING_POWER})": [_UTILIZATION_STUCK],
        f"({_ABOVE_UTILIZATION} unless {_WORKING_POWER})": [_PROFILING_STOPPED, _UTILIZATION_STUCK],
    }
    sides = {
        "profiling shows an SM activity of {:.2f}": _SM_ACTIVE,
        "`GPU_UTIL` is {:.0f}%": _UTILIZATION,
        "power is {:.0f} W": _WATTS,
    }
    for condition, causes in contradictions.items():
        for node, cards in counts(doctor, f"count by (node) {condition}").items():
            means = {text: doctor.by("node", f"avg by (node) ({side} and {condition})") for text, side in sides.items()}
            said = "; ".join(text.format(mean[node]) for text, mean in means.items() if node in mean)
            after = ", after XID 31" if "31" in recent_xids(doctor).get(node, ()) else ""
            evidence = f"The readings of {counted(cards, 'card')} contradict one another{after}. On average, {said}"
            yield Conflict(node, evidence, causes, node in nodes_of(doctor, lasting(condition)))
