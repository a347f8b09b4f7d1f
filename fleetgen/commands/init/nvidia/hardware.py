"""Works out a node's physical NVIDIA cards. Under MIG and sharing, neither its labels nor its capacity count them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from fleetgen.commands.init.node_hardware import MAX_CARDS, MAX_REPLICAS, Disagreement, Hardware, UnreadableError
from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.commands.init.nvidia.allocators import beside_device_plugin, split_by_hami, without_device_plugin
from fleetgen.commands.init.nvidia.cloud_cards import GKE_PARTITION, cloud_cards
from fleetgen.commands.init.nvidia.layouts import (
    PROFILE,
    RENAMED,
    disagreements,
    labelled_layout,
    mig_capacity,
    plain_capacity,
    settled,
)
from fleetgen.commands.init.nvidia.models import find_model
from fleetgen.spec.hardware import Model, profile_slices
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, GPU_RESOURCE, PRESENT_LABEL, PRODUCT_LABEL, REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA

RESOURCES = r"nvidia\.com/(gpu|mig-\dg\.\d+gb([.-](me|gfx|all))*)(\.shared)?"

_PRODUCT = re.compile(rf"(.+?)(?:-MIG-(INVALID|{PROFILE}))?(-SHARED)?")
_SIGNS_OF_A_CARD = (
    PRESENT_LABEL,
    "feature.node.kubernetes.io/pci-10de.present",
    "kubernetes.azure.com/accelerator",
)


def hardware(node: KubernetesNode) -> Hardware | None:
    """The node's NVIDIA GPUs, or None if it shows no sign of any."""
    if not node.offers(RESOURCES) and (found := without_device_plugin(node)):
        return found
    if found := split_by_hami(node) or _by_device_plugin(replace(node, capacity=_gpu_capacity(node))):
        return replace(found, disagreements=(*found.disagreements, *beside_device_plugin(node)))
    return None


def _by_device_plugin(node: KubernetesNode) -> Hardware | None:
    if product := _PRODUCT.fullmatch(node.labels.get(PRODUCT_LABEL, "")):
        label, (name, single, suffixed) = PRODUCT_LABEL, product.groups()
        stated = node.number(COUNT_LABEL)
    elif cloud := cloud_cards(node):
        label, name, stated, suffixed = cloud.model_label, cloud.model, cloud.count, None
        single = next(iter(re.findall(PROFILE, node.labels.get(GKE_PARTITION, ""))), None)
    elif node.capacity:
        raise UnreadableError(f"no label names the GPU model, although the capacity is {listed(node.capacity)}")
    elif any(node.labels.get(key) in ("true", "nvidia") for key in _SIGNS_OF_A_CARD):
        raise UnreadableError("no label names the GPU model")
    else:
        return None
    if single == "INVALID":
        raise UnreadableError("the MIG layout is invalid under the `single` strategy")
    labelled = labelled_layout(node, stated, single)
    model, doubts = find_model(name, node, sliced=bool(single or labelled.mixed or mig_capacity(node)))
    if single and label != PRODUCT_LABEL:  # NVIDIA's label counts instances, and a cloud provider's counts cards
        labelled = replace(labelled, devices=stated * _most_on_a_card(single, model))
    layout = settled(node, labelled, lambda profile: _fitting(profile, model) or 1)
    devices, mixed, replicas, offered = layout.devices, layout.mixed, layout.replicas, plain_capacity(node)
    single, disputes = layout.single if model.mig_slices else None, list(disagreements(node, labelled))
    per_card = _most_on_a_card(single, model) if single else 1
    if mixed:
        cards, profiles = _mixed(node, model, mixed, devices, offered // replicas, doubts)
    else:
        devices = devices or offered // replicas
        cards = math.ceil(devices / per_card)
        profiles = {single: per_card} if single else {}
        if devices % per_card:
            doubts.append(f"{devices} instances do not fill whole cards of {per_card}, so the card count is a guess")
    if label == PRODUCT_LABEL and (machine := cloud_cards(node)) and machine.count not in (0, cards):
        sides = f"NVIDIA's labels make {cards} card(s), and the cloud provider's give the machine {machine.count}"
        disputes.append(Disagreement(sides, "A card may be lost. Count them with `nvidia-smi -L` on the node."))
        cards = max(cards, machine.count)
    if not 0 < cards <= MAX_CARDS or replicas > MAX_REPLICAS:
        sides = "".join(f": {dispute.sides}" for dispute in disputes[:1])
        raise UnreadableError(f"neither labels nor capacity give a believable number of cards{sides}")
    renamed = any(resource.endswith(".shared") for resource in node.capacity)
    if not node.capacity and label == PRODUCT_LABEL:  # `-SHARED` is added only if the resource keeps its name
        renamed = not suffixed and not any(value.endswith("-SHARED") for value in node.labels.values())
    return Hardware(
        vendor=NVIDIA,
        product=model.product,
        cards=cards,
        mig_strategy="single" if single else "mixed" if mixed else None,
        profiles=tuple((re.sub(r"gb\.", "gb+", profile), count) for profile, count in sorted(profiles.items())),
        replicas=replicas,
        resource=RENAMED if renamed and replicas > 1 else GPU_RESOURCE,
        model=model,
        model_label=label,
        doubts=tuple(doubts),
        disagreements=tuple(disputes),
    )


def _gpu_capacity(node: KubernetesNode) -> dict[str, int]:
    """The node's capacity of GPUs. When sharing renames a resource, the old name lingers with none allocatable."""
    offered = node.allocatable or {}

    def lingers(resource: str) -> bool:
        other_name = resource.removesuffix(".shared") if resource.endswith(".shared") else f"{resource}.shared"
        return resource not in offered and other_name in offered

    return {key: count for key, count in node.capacity.items() if re.fullmatch(RESOURCES, key) and not lingers(key)}


def _fitting(profile: str, model: Model) -> int:
    """How many instances of the profile fit a card's compute slices, its memory and its one set of media engines."""
    size = int(re.split(r"g\.|gb", profile)[1])
    by_memory = round(model.memory_gb / size) if model.memory_gb and size else model.mig_slices
    return min(model.mig_slices // profile_slices(profile), 1 if ".me" in profile else max(1, by_memory))


def _most_on_a_card(profile: str, model: Model) -> int:
    if not (most := _fitting(profile, model)):
        raise UnreadableError(f"{model.product} cannot hold an instance of `{profile}`")
    return most


def _mixed(
    node: KubernetesNode, model: Model, instances: Mapping[str, int], stated: int, whole: int, doubts: list[str]
) -> tuple[int, dict[str, int]]:
    """The number of cards and the MIG layout of one of them, under the `mixed` strategy.

    `stated` is the card count in the node's labels, and `whole` the number of unpartitioned cards in its capacity. If a
    node has both kinds of card, NVIDIA's label counts only the whole ones.
    """
    slices = sum(profile_slices(profile) * count for profile, count in instances.items())
    fewest = max(math.ceil(count / _most_on_a_card(profile, model)) for profile, count in instances.items())
    fewest = max(fewest, math.ceil(slices / model.mig_slices))
    if not node.capacity and node.number(REPLICAS_LABEL) and stated < fewest:
        whole = stated
    elif not node.capacity and node.number(REPLICAS_LABEL):
        doubts.append("labels alone do not say whether whole cards sit beside the sliced ones")
    sliced = stated - whole
    if sliced < fewest:
        sliced = fewest
        doubts.append(f"no label counts the sliced cards, so {fewest}, the fewest that hold the instances, is a guess")
    layout = {profile: count // sliced for profile, count in instances.items()}
    for profile in sorted(instances, key=lambda profile: (layout[profile], profile)):
        used = sum(profile_slices(other) * count for other, count in layout.items())
        if instances[profile] % sliced and used + profile_slices(profile) <= model.mig_slices:
            layout[profile] += 1
    if whole or any(count % sliced for count in instances.values()):
        doubts.append("the cards are not all partitioned alike, so `profiles` is an approximation for the budget")
    return sliced + whole, {profile: count for profile, count in layout.items() if count}
