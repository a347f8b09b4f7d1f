"""KAI Scheduler as an allocation provider: a reservation pod requests a card, and annotated pods share it.

The fractions go to those pods, and what they leave of the card is free. Whole cards are the device plugin's.
"""

from __future__ import annotations

from dataclasses import replace

from fleetgen import names
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record, SimNode, SimPod, SimUnit
from fleetgen.model.allocation import SimAllocation
from fleetgen.model.metrics import PodAnnotations
from fleetgen.packs.allocation.fractions import (
    KAI_DEVICES,
    KAI_FRACTION,
    KAI_GROUP,
    KAI_MEMORY,
    KAI_NAMESPACE,
    KAI_RESERVATIONS,
    MIB_DIGITS,
    number_in,
    share_of_memory,
)
from fleetgen.packs.allocation.providers import FINISHED, NAMED
from fleetgen.packs.allocation.requests import PLUGIN
from fleetgen.promql.text import bracket, substitute
from fleetgen.spec.allocation import KAI

_SHARERS = 'pod:gpu_kai_request:sum{node!=""}'
# Where no pod of a node shows a fraction, its reservations go on holding their cards, which no other pod can have.
_REPLACED = f"({KAI_RESERVATIONS} and on (node) {_SHARERS})"

# For fractions that wait, KAI starts pods that request whole cards, since an autoscaler reads no annotations.
_SCALING_PODS = 'kube_pod_container_resource_requests{namespace="kai-scale-adjust"}'


def _annotated(context: ClusterContext) -> str:
    """KAI refuses a pod that asks for a fraction and for whole cards, so such a pod's annotation is another tool's."""
    labels = [names.state_annotation(key) for key in (KAI_FRACTION, KAI_MEMORY, KAI_DEVICES)]
    pods = """
        group by (namespace, pod, $labels) (kube_pod_annotations{$fraction!=""} or kube_pod_annotations{$memory!=""})
        unless on (namespace, pod) $finished
        unless on (namespace, pod) kube_pod_container_resource_requests{$gpu_resource} > 0
        """
    template = """
        $pods
        * on (namespace, pod) group_left (node) topk by (namespace, pod) (
          1, group by ($pod) (kube_pod_info{node!=""} or kube_pod_container_resource_requests{node!=""})
        )
        or on (namespace, pod)
        $pods
        """
    filled = substitute(pods, labels=", ".join(labels), fraction=labels[0], memory=labels[1], finished=FINISHED)
    return substitute(template, pods=bracket(filled))


def _requested(context: ClusterContext) -> str:
    def number(key: str, digits: int, decimals: int = 0) -> str:
        return number_in("pod:gpu_kai_sharer:info", names.state_annotation(key), "$pod", digits, decimals)

    template = """
        clamp_max(
          $fraction > 0
          or
          $memory > 0,
          1
        )
        * on ($pod) (
          $devices > 0
          or group by ($pod) (pod:gpu_kai_sharer:info)
        )
        """
    memory = share_of_memory(context, number(KAI_MEMORY, MIB_DIGITS), KAI)
    return substitute(template, fraction=number(KAI_FRACTION, 1, 4), memory=memory, devices=number(KAI_DEVICES, 2))


def _held(context: ClusterContext) -> str:
    template = """
        sum by ($pod) ($sharers)
        or
        $requests
        unless on ($pod) $replaced
        """
    return substitute(template, sharers=_SHARERS, requests=bracket(PLUGIN.held(context)), replaced=_REPLACED)


def _holders(context: ClusterContext) -> str:
    """The GPU exporter names the reservation pod, whose group leads to the pods that share its card."""
    group = names.state_label(KAI_GROUP)
    template = """
        sum by ($device, namespace, pod) (
          $sharers * on (namespace, pod) group_left ($group) $groups
          * on (node, $group) group_left (gpu, UUID, GPU_I_ID) topk by (node, $group) (
            1, ($named ^ 0 and on ($pod) $reservations) * on (namespace, pod) group_left ($group) $groups
          )
        )
        or
        $named * 1 unless on ($pod) $replaced
        """
    groups = f'topk by (namespace, pod) (1, group by (namespace, pod, {group}) (kube_pod_labels{{{group}!=""}}))'
    parts = {"sharers": _SHARERS, "reservations": KAI_RESERVATIONS, "replaced": _REPLACED}
    return substitute(template, group=group, groups=groups, named=NAMED, **parts)


class _Simulation(SimAllocation):
    """A simulated notebook asks for half a card. Other pods request whole ones."""

    def listed(self, pod: SimPod, node: SimNode) -> list[SimPod]:
        if not (reservation := self._reservation(pod)):
            return [pod]
        sharer = replace(pod, requests={}, annotations={KAI_FRACTION: "0.5"}, labels=pod.labels | reservation.labels)
        return [sharer, reservation] if pod.bound and pod.phase == "Running" else [sharer]

    def named(self, pod: SimPod, unit: SimUnit) -> SimPod:
        return self._reservation(pod) or pod

    @staticmethod
    def _reservation(pod: SimPod) -> SimPod | None:
        if pod.state.get("workload") != "notebook":
            return None
        return SimPod(KAI_NAMESPACE, f"gpu-reservation-{pod.name}", pod.node, pod.requests, {KAI_GROUP: pod.name})


PACK = Pack(
    "kai",
    (
        replace(
            PLUGIN,
            name=KAI.name,
            held=_held,
            pending=lambda context: 'sum by (namespace, pod) (pod:gpu_kai_request:sum{node=""})',
            stand_ins=lambda context: _SCALING_PODS,
            holders=_holders,
            untraceable=lambda context: _SHARERS,
            simulation=_Simulation(),
        ),
        PodAnnotations((KAI_FRACTION, KAI_MEMORY, KAI_DEVICES)),
        KubeLabels("pods", lambda context: (KAI_GROUP,)),
        Record(
            "pod:gpu_kai_sharer:info",
            "1 for each unfinished pod that asks KAI for a fraction, with its annotations and its `node`, if any.",
            _annotated,
            lambda context: 0,
        ),
        Record(
            "pod:gpu_kai_request:sum",
            "The GPUs that an unfinished pod asks KAI for as fractions. A pod that waits has no `node`.",
            _requested,
            lambda context: 0,
        ),
    ),
    enabled=lambda context: bool(context.pools_by(KAI)),
    group="ledger",
)
