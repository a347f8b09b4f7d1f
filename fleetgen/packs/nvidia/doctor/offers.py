"""Holds a node's capacity against what is allocatable, and against its labels, the spec and the exporter's UUIDs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial

from fleetgen.model.doctor import Candidate, DoctorContext
from fleetgen.packs.doctor.common import LASTING_MINUTES, GpuNode, counted, counts, lasting, nodes_of, some
from fleetgen.packs.nvidia.doctor.common import CARDS, HARMLESS_XIDS, Conflict, cordoned_nodes, hami_nodes, recent_xids
from fleetgen.spec.allocation import HAMI
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import dcgm_settings

_CAPACITY = "sum by (node) (max by (node, resource) (kube_node_status_capacity{$gpu_resource}))"
_ALLOCATABLE = "sum by (node) (max by (node, resource) (kube_node_status_allocatable{$gpu_resource}))"
# A partitioned card counts as its instances, whether or not the exporter also reports the card.
_INSTANCES = """group by ($device) (
    DCGM_FI_DEV_POWER_USAGE{$exporter, GPU_I_ID!=""} or DCGM_FI_DEV_FB_USED{$exporter, GPU_I_ID!=""}
)"""
_DEVICES = f"count by (node) ({_INSTANCES} or on ($card) group by ($card) {CARDS})"
_MARKED_UNHEALTHY = Candidate(
    "The device plugin has marked a card as unhealthy, which it does after most XIDs until it is restarted.",
    "Its log then names the card. Follow that XID's runbook, and then delete the plugin's pod on the node.",
)
_PLUGIN_AWAY = Candidate(
    "The device plugin does not run, or has not registered with the kubelet.",
    "`kubectl get pods -A -o wide --field-selector spec.nodeName=NODE` then shows it missing or restarting.",
)
_PLUGIN_BLIND = Candidate(
    "The device plugin started before all the cards or MIG instances were there.",
    "Delete its pod on the node, and the capacity rises.",
)
_BY_DRA = Candidate(
    "Dynamic Resource Allocation (DRA) hands out the cards, which then are no capacity of the node.",
    "`kubectl get resourceslices` then lists the node with the driver `gpu.nvidia.com`. Add `allocation: dra` to "
    "its pool.",
)
_UNDECLARED_SHARING = Candidate(
    "A device plugin shares the cards, as HAMi's and GKE's do without the label that says so.",
    "The capacity is then a multiple of the cards. Give that multiple as the pool's `sharing.replicas`, and for "
    "HAMi add `allocation: hami`.",
)
_STALE_CAPACITY = Candidate(
    "The node still advertises cards that are gone, or the resources of an earlier layout.",
    "`kubectl describe node` shows each resource. Delete the device plugin's pod, and the capacity falls.",
)
_NO_HAMI = Candidate(
    "Another device plugin than HAMi's runs on the node, or HAMi's `deviceSplitCount` is 1.",
    "`kubectl get pods -A --field-selector spec.nodeName=NODE` shows which. If it is not HAMi's, remove "
    "`allocation: hami` from the pool.",
)
_STALE_LABEL = Candidate(
    "The label is out of date, or was set by hand.",
    "Delete the node's `gpu-feature-discovery` pod, and the label changes.",
)


def withheld(doctor: DoctorContext) -> Iterator[Conflict]:
    """Capacity against allocatable."""
    condition = f"{_ALLOCATABLE} < {_CAPACITY}"
    for node, offered in counts(doctor, condition).items():
        evidence = f"The node's capacity is {counts(doctor, _CAPACITY).get(node)}, and only {offered} are allocatable"
        causes = [_MARKED_UNHEALTHY, *([] if offered else [_PLUGIN_AWAY])]
        if xids := sorted(recent_xids(doctor).get(node, set()).difference(HARMLESS_XIDS)):
            evidence += f", after XID {some(xids)}"
        lasts = node in nodes_of(doctor, lasting(condition))
        yield Conflict(node, evidence, causes, lasts, warning=node in cordoned_nodes(doctor))


def miscounted(doctor: DoctorContext, nodes: list[GpuNode]) -> Iterator[Conflict]:
    """Capacity against the labels, the spec and the exporter's UUIDs."""
    devices = counts(doctor, _DEVICES)
    instances = counts(doctor, f"count by (node) ({_INSTANCES})")
    steady = cache(partial(_steady, doctor))
    for node in nodes:
        for evidence, causes, warning in _miscounts(
            doctor, node, devices.get(node.name, 0), instances.get(node.name, 0)
        ):
            yield Conflict(node.name, evidence, causes, node.name in steady() and not node.excused, warning)


def _steady(doctor: DoctorContext) -> set[str]:
    """The nodes whose labels, capacity and devices have all stayed as they are."""
    past = f"[{LASTING_MINUTES}m:1m]"
    capacity = f"{_CAPACITY} or 0 * group by (node) (kube_node_status_capacity)"
    labelled = f"group by (node) {lasting('max without (instance, namespace, pod) (kube_node_labels)')}"
    changed = f"changes(({capacity}){past}) > 0 or changes(({_DEVICES}){past}) > 0"
    return nodes_of(doctor, f"{labelled} unless ({changed}) unless ({_DEVICES} unless {lasting(_DEVICES)})")


def _miscounts(
    doctor: DoctorContext, node: GpuNode, devices: int, instances: int
) -> Iterator[tuple[str, list[Candidate], bool]]:
    """The evidence and causes of each disagreement on one node's counts, and whether it is only a warning."""
    capacity = round(sum(node.capacity.values()))
    partitioned = node.partitioned or bool(instances)
    if dcgm_settings(doctor.context.cluster).hides_free_cards or not devices:
        devices = 0 if partitioned else node.cards or 0
    if not devices:
        return
    labelled, declared = node.number(REPLICAS_LABEL) or None, node.pool.replicas if node.pool else None
    if node.allocation is HAMI:  # feature discovery knows nothing of HAMi's replicas
        labelled = None
    undeclared_hami = node.allocation is not HAMI and node.name in hami_nodes(doctor)
    replicas = {labelled or 1, declared or 1}
    sides = _sides(node, capacity, instances)
    # MIG may leave a card without instances, which the node does not offer.
    least = instances if partitioned else devices
    if capacity > devices * max(replicas):
        if not undeclared_hami:
            causes = [*([] if capacity % devices else [_UNDECLARED_SHARING]), _STALE_CAPACITY]
            yield f"The node offers more than its cards and their declared sharing explain. {sides}", causes, False
    elif capacity < least * min(replicas) and capacity != least:
        if node.reporting:
            causes = [_PLUGIN_BLIND] if capacity else [_PLUGIN_AWAY, _BY_DRA]
            yield (
                f"Cards report, and the node does not offer them all. {sides}",
                causes,
                node.name in cordoned_nodes(doctor),
            )
    elif not partitioned and {labelled, declared} - {None, capacity / devices} and not undeclared_hami:
        wrong_spec = Candidate("The spec's sharing is not the node's.", "Correct the pool's `sharing.replicas`.")
        wrong_label = Candidate(
            f"`{REPLICAS_LABEL}` does not describe the device plugin that runs.",
            "It is out of date, or another plugin shares the cards, as HAMi's does.",
        )
        wrong = ((wrong_label, labelled), (wrong_spec, declared))
        causes = [cause for cause, count in wrong if count not in (None, capacity / devices)]
        if capacity % devices:
            causes = [_PLUGIN_BLIND, _STALE_CAPACITY]
        elif node.allocation is HAMI and capacity == devices:
            causes = [_NO_HAMI]
        yield f"The sources disagree on how the cards are shared. {sides}", causes, True
    if not partitioned and node.number(COUNT_LABEL) not in (None, devices):
        mixed = Candidate("The node has cards of several models.", "The label then counts those of one model only.")
        causes = [_STALE_LABEL, *([mixed] if (node.number(COUNT_LABEL) or 0) < devices else [])]
        yield f"The sources disagree on the count of cards. {sides}", causes, True


def _sides(node: GpuNode, capacity: int, instances: int) -> str:
    """What each source says of a node."""
    sides = [f"Its capacity is {capacity}"]
    if node.reporting:
        partitions = f" with {counted(instances, 'MIG instance')}" if instances else ""
        sides.append(f"the exporter shows {counted(node.reporting, 'card')}{partitions}")
    if labels := [f"`{key}={node.label(key)}`" for key in (COUNT_LABEL, REPLICAS_LABEL) if node.label(key)]:
        sides.append(f"its labels say {' and '.join(labels)}")
    if pool := node.pool:
        cards = counted(pool.gpus_per_node.max, "card")
        sharing = f"with {pool.replicas} replicas each" if pool.replicas > 1 else "without sharing"
        sides.append(f"the spec says {'' if pool.gpus_per_node.fixed else 'up to '}{cards} {sharing}")
    return "; ".join(sides)
