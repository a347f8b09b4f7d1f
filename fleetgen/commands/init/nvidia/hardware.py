"""Works out a node's physical NVIDIA cards. Under MIG and sharing, neither its labels nor its capacity count them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from fleetgen.commands.init.node_hardware import Hardware, UnreadableError
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.commands.init.nvidia.cloud_cards import GKE_PARTITION, GKE_REPLICAS, cloud_cards
from fleetgen.spec.hardware import USUAL_MIG_SLICES, Model, profile_slices
from fleetgen.vendors.nvidia.hardware.models import catalogue, model_key
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, GPU_RESOURCE, PRESENT_LABEL, PRODUCT_LABEL, REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA

RESOURCES = r"nvidia\.com/(gpu|mig-\dg\.\d+gb([.-](me|gfx|all))*)(\.shared)?"

_PROFILE = r"[1-8]g\.[0-9]{1,3}gb(?:[.-](?:me|gfx|all))*"
_PRODUCT = re.compile(rf"(.+?)(?:-MIG-(INVALID|{_PROFILE}))?(-SHARED)?")
_RENAMED = f"{GPU_RESOURCE}.shared"
_SIGNS_OF_A_CARD = (
    PRESENT_LABEL,
    "feature.node.kubernetes.io/pci-10de.present",
    "kubernetes.azure.com/accelerator",
)
_MAX_CARDS, _MAX_REPLICAS = 128, 999


def hardware(node: KubernetesNode) -> Hardware | None:
    """The node's NVIDIA GPUs, or None if it shows no sign of any."""
    node = replace(node, capacity={key: count for key, count in node.capacity.items() if re.fullmatch(RESOURCES, key)})
    if product := _PRODUCT.fullmatch(node.labels.get(PRODUCT_LABEL, "")):
        label, (name, single, suffixed) = PRODUCT_LABEL, product.groups()
        stated = node.number(COUNT_LABEL)
    elif cloud := cloud_cards(node):
        label, name, stated, suffixed = cloud.model_label, cloud.model, cloud.count, None
        single = next(iter(re.findall(_PROFILE, node.labels.get(GKE_PARTITION, ""))), None)
    elif node.capacity or any(node.labels.get(key) in ("true", "nvidia") for key in _SIGNS_OF_A_CARD):
        raise UnreadableError("no label names the GPU model")
    else:
        return None
    if single == "INVALID":
        raise UnreadableError("the MIG layout is invalid under the `single` strategy")
    mixed = {} if single else _instances(node)
    model, doubts = _model(name, node, sliced=bool(single or mixed))
    per_card = _most_on_a_card(single, model) if single else 1
    devices = stated if label == PRODUCT_LABEL else stated * per_card  # NVIDIA's label counts instances
    offered = node.capacity.get(GPU_RESOURCE, 0) + node.capacity.get(_RENAMED, 0)
    replicas = _replicas(node, mixed) or (offered // devices if devices and not mixed else 0) or 1
    if mixed:
        cards, profiles = _mixed(node, model, mixed, devices, offered // replicas, doubts)
    else:
        devices = devices or offered // replicas
        cards = math.ceil(devices / per_card)
        profiles = {single: per_card} if single else {}
        if devices % per_card:
            doubts.append(f"{devices} instances do not fill whole cards of {per_card}, so the card count is a guess")
    if not 0 < cards <= _MAX_CARDS or replicas > _MAX_REPLICAS:
        raise UnreadableError("neither labels nor capacity give a believable number of cards")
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
        resource=_RENAMED if renamed and replicas > 1 else GPU_RESOURCE,
        model=model,
        model_label=label,
        doubts=tuple(doubts),
    )


def _model(name: str, node: KubernetesNode, sliced: bool) -> tuple[Model, list[str]]:
    """The catalogue's model of this name or else a guessed one, and the doubts about it."""
    for model in catalogue():
        if model_key(name) in map(model_key, (model.product, *model.aliases)):
            if sliced and not model.mig_slices:
                raise UnreadableError(f"there are MIG instances, but {model.product} has no MIG")
            return model, []
    generation = node.number("nvidia.com/gpu.compute.major") or 8
    virtual = node.labels.get("nvidia.com/vgpu.present") == "true" or re.search(r"-\d+[ABCQ]$|^GRID-", name)
    data_centre = not virtual and not re.search(r"(?i)geforce|quadro|titan", name)
    has_mig = sliced or node.labels.get("nvidia.com/mig.capable") == "true"
    guessed = Model(
        product=name,
        mig_slices=USUAL_MIG_SLICES if has_mig else 0,
        profiling=data_centre and generation >= 7,
        row_remap=data_centre and generation >= 8,
    )
    return guessed, [f"`{name}` is not in the catalogue, so its facts under `models` are guessed from its labels"]


def _instances(node: KubernetesNode) -> dict[str, int]:
    """The node's MIG instances under the `mixed` strategy."""
    by_label = {
        match[1]: node.number(key)
        for key in node.labels
        if (match := re.fullmatch(rf"nvidia\.com/mig-({_PROFILE})\.count", key)) and node.number(key)
    }
    return by_label or {
        match[1]: count
        for resource, count in node.capacity.items()
        if (match := re.fullmatch(rf"nvidia\.com/mig-({_PROFILE})", resource))
    }


def _replicas(node: KubernetesNode, mixed: Mapping[str, int]) -> int:
    """How many pods can share a device, or 0 if no label says that devices are shared."""
    keys = [f"nvidia.com/mig-{profile}.replicas" for profile in mixed] or [REPLICAS_LABEL, GKE_REPLICAS]
    most = max(map(node.number, keys))
    return most if most > 1 else 0


def _most_on_a_card(profile: str, model: Model) -> int:
    """How many instances of the profile fit a card's compute slices, its memory and its one set of media engines."""
    size = int(re.split(r"g\.|gb", profile)[1])
    by_memory = round(model.memory_gb / size) if model.memory_gb and size else model.mig_slices
    if profile_slices(profile) > model.mig_slices:
        raise UnreadableError(f"{model.product} cannot hold an instance of `{profile}`")
    return 1 if ".me" in profile else max(1, min(model.mig_slices // profile_slices(profile), by_memory))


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
