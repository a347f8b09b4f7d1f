"""Holds the layout that a node's labels give its NVIDIA cards against the node's capacity."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from fleetgen.commands.init.cloud_labels import COUNT_LABELS, INSTANCE_TYPE
from fleetgen.commands.init.node_hardware import Disagreement
from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.commands.init.nvidia.cloud_cards import GKE_PARTITION, GKE_REPLICAS
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, GPU_RESOURCE, PRODUCT_LABEL, REPLICAS_LABEL

PROFILE = r"[1-8]g\.[0-9]{1,3}gb(?:[.-](?:me|gfx|all))*"
RENAMED = f"{GPU_RESOURCE}.shared"

_NONE = (
    "The device plugin is down or still starting. If `kubectl get resourceslices` lists the cards, set `allocation: "
    "dra`, and if virtual machines have them, `allocation: passthrough`."
)
_MORE = (
    "Time-slicing or MPS that no label shows multiplies the capacity. So does a MIG layout, and so does HAMi, which "
    "needs `allocation: hami`. If none is in use, the labels are stale. Count the cards with `nvidia-smi -L` on the "
    "node, and correct the pool."
)
_OTHER = (
    "Either a card is lost, or the labels or the capacity are stale after a change of MIG or sharing. List the devices "
    "with `nvidia-smi -L` on the node, restart gpu-feature-discovery and the device plugin, and run `init` again."
)


@dataclass(frozen=True)
class Layout:
    """How a node's cards are divided."""

    devices: int  # cards or, under MIG `single`, instances; 0 if no label counts them
    single: str | None  # the profile under the `single` strategy
    mixed: Mapping[str, int]  # the node's instances under the `mixed` strategy, by profile
    replicas: int  # how many pods can share a device


def labelled_layout(node: KubernetesNode, devices: int, single: str | None) -> Layout:
    counts = (re.fullmatch(rf"nvidia\.com/mig-({PROFILE})\.count", key) for key in node.labels)
    mixed = {match[1]: node.number(match[0]) for match in counts if match and node.number(match[0]) and not single}
    keys = [_replicas_label(profile) for profile in mixed] or [REPLICAS_LABEL, GKE_REPLICAS]
    return Layout(devices, single, mixed, max(1, *map(node.number, keys)))


def _replicas_label(profile: str) -> str:
    return f"nvidia.com/mig-{profile}.replicas"


def plain_capacity(node: KubernetesNode) -> int:
    """The node's capacity in the resources that name no MIG profile."""
    return node.capacity.get(GPU_RESOURCE, 0) + node.capacity.get(RENAMED, 0)


def mig_capacity(node: KubernetesNode) -> dict[str, int]:
    """The node's capacity under the `mixed` strategy, by profile."""
    found: Counter[str] = Counter()
    for resource, count in node.capacity.items():
        if match := re.fullmatch(rf"nvidia\.com/mig-({PROFILE})(\.shared)?", resource):
            found[match[1]] += count
    return dict(found)


def settled(node: KubernetesNode, labelled: Layout, per_card: Callable[[str], int]) -> Layout:
    """The layout to declare. The labels count the cards, and where they are stale the capacity tells their division."""
    plain, instances = plain_capacity(node), mig_capacity(node)
    cards = labelled.devices // per_card(labelled.single) if labelled.single else labelled.devices
    if not node.capacity or (instances and instances.keys() == labelled.mixed.keys()):
        return labelled
    if instances:
        return Layout(cards, None, instances, 1)
    if labelled.mixed:
        labelled = Layout(cards, None, {}, 1)
    if not labelled.devices or plain == labelled.devices * labelled.replicas:
        return labelled
    wanted = re.fullmatch(f"all-({PROFILE})", node.labels.get("nvidia.com/mig.config", ""))
    if wanted and plain == cards * per_card(wanted[1]):
        return Layout(plain, wanted[1], {}, 1)
    if plain == cards:
        return Layout(cards, None, {}, 1)
    lost_cards = labelled.devices < plain < labelled.devices * labelled.replicas and not plain % labelled.replicas
    if lost_cards or plain % labelled.devices:
        return labelled
    return replace(labelled, replicas=plain // labelled.devices)


def disagreements(node: KubernetesNode, labelled: Layout) -> Iterator[Disagreement]:
    """Each way in which the node's capacity is not what its labels make it."""
    labels, capacity = f"the labels say {_evidence(node)}", listed(node.capacity)
    plain, instances = plain_capacity(node), mig_capacity(node)
    if not node.capacity:
        if node.has_status:
            yield Disagreement(f"{labels}, and the capacity has no GPU", _NONE)
    elif labelled.mixed:
        expected = {name: n * (node.number(_replicas_label(name)) or 1) for name, n in labelled.mixed.items()}
        if instances != expected or plain > labelled.devices * (node.number(REPLICAS_LABEL) or 1) > 0:
            yield Disagreement(f"{labels}, and the capacity is {capacity}", _OTHER)
    elif instances:
        if PRODUCT_LABEL in node.labels:  # a cloud provider's labels say nothing of the `mixed` strategy
            yield Disagreement(f"{labels}, and the capacity is {capacity}", _OTHER)
    elif not labelled.devices:
        if PRODUCT_LABEL in node.labels:
            cause = f"{labels} without a count of cards, and the capacity is {capacity}"
            yield Disagreement(cause, "The capacity may count replicas. Count the cards with `nvidia-smi -L`.")
    elif plain != (units := labelled.devices * labelled.replicas):
        cause = f"{labels}, which would offer {units}, and the capacity is {capacity}"
        yield Disagreement(cause, _MORE if plain > units else _OTHER)


def _evidence(node: KubernetesNode) -> str:
    """The labels from which the layout was read."""
    keys = [INSTANCE_TYPE, *COUNT_LABELS, GKE_PARTITION, GKE_REPLICAS]
    if PRODUCT_LABEL in node.labels:
        keys = [PRODUCT_LABEL, COUNT_LABEL, REPLICAS_LABEL]
    keys += [key for key in node.labels if re.fullmatch(rf"nvidia\.com/mig-{PROFILE}\.(count|replicas)", key)]
    return listed({key: node.labels[key] for key in keys if key in node.labels}) or "that the node has GPUs"
