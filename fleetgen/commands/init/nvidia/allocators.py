"""Reads nodes whose NVIDIA cards the device plugin does not hand out: by DRA, by HAMi, or to virtual machines.

GPU Feature Discovery seldom runs on such a node, so its labels are used where they exist and are not needed.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fleetgen.commands.init.node_hardware import MAX_CARDS, MAX_REPLICAS, Disagreement, Hardware, unnamed_model
from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.commands.init.nvidia.cloud_cards import cloud_cards
from fleetgen.commands.init.nvidia.layouts import plain_capacity
from fleetgen.commands.init.nvidia.models import find_model
from fleetgen.commands.init.objects import texts
from fleetgen.spec.allocation import DRA, HAMI, PASSTHROUGH, Allocation
from fleetgen.spec.hardware import product_label, profile_slices
from fleetgen.vendors.nvidia.labels import (
    COUNT_LABEL,
    DEPLOY_SANDBOX_LABEL,
    GPU_RESOURCE,
    PRESENT_LABEL,
    PRODUCT_LABEL,
    REPLICAS_LABEL,
    VM_WORKLOADS,
    WORKLOAD_LABEL,
)
from fleetgen.vendors.nvidia.vendor import NVIDIA

# The GPU Operator gives these to each GPU node in its DRA mode.
DRA_MODE_LABELS = ("nvidia.com/gpu.deploy.dra-driver", "nvidia.com/gpu.deploy.dcgm-exporter-dra")
HAMI_LABEL = ("gpu", "on")  # the default node selector of HAMi's device plugin

_HAMI_REGISTER = "hami.io/node-nvidia-register"
_VGPU_LABEL = "nvidia.com/gpu.deploy.vgpu-device-manager"
# KubeVirt's device plugin names a resource after the card's PCI name, which is its chip and then its model.
_PCI_RESOURCE = re.compile(r"nvidia\.com/[A-Z]{2}[0-9]{3}[A-Z]*_(?!.*(?:NVSWITCH|AUDIO|USB))([A-Z0-9_]+)")
_KATA_RESOURCE = "nvidia.com/pgpu"
_PCI_SPELLINGS = {  # the PCI names that differ from the driver's, each with the catalogue's alias
    "A100_PCIE_80GB": "a100-80gb-pcie",
    "A30_PCIE": "a30",
    "H100_SXM5_80GB": "h100",
    "H100L_94GB": "h100-nvl",
    "H200_SXM_141GB": "h200",
}
_PROFILE = r"[1-8]g\.[0-9]{1,3}gb([+.-][a-z.]+)?"  # as the driver spells it, with `+me`
_SLICES = "run `kubectl get nodes,resourceslices -o json`, and give `init` that"


def without_device_plugin(node: KubernetesNode) -> Hardware | None:
    """The cards of a node that offers no GPU resource, if something shows that DRA or virtual machines have them."""
    if _dra_devices(node):
        return _from_slices(node)
    if any(node.labels.get(key, "false") != "false" for key in DRA_MODE_LABELS):
        found = _cards(node, DRA, "", 0, DRA_MODE_LABELS)
        doubt = f"without ResourceSlices the cards and their MIG instances cannot be seen: {_SLICES}"
        return replace(found, doubts=(*found.doubts, doubt))
    return _passthrough(node)


def beside_device_plugin(node: KubernetesNode) -> list[Disagreement]:
    """The signs that something else hands out cards on a node where the device plugin does."""
    sides = []
    if _dra_devices(node):
        sides.append((f"ResourceSlices of `{NVIDIA.dra_driver}` list its cards", DRA))
    if whole := _vm_resources(node):
        sides.append((f"{listed(whole)} gives cards to virtual machines", PASSTHROUGH))
    elif (workload := node.labels.get(WORKLOAD_LABEL)) in VM_WORKLOADS:
        sides.append((f"`{WORKLOAD_LABEL}={workload}` asks for virtual machines", PASSTHROUGH))
    fix = "A pool has one `allocation`, and cards handed out in the other way are not counted as held. "
    return [
        Disagreement(
            f"the device plugin offers GPUs, and {side}",
            f"{fix}If the device plugin is being removed, set `allocation: {allocation.name}`.",
        )
        for side, allocation in sides
    ]


def _cards(node: KubernetesNode, allocation: Allocation, name: str, count: int, marks: Sequence[str]) -> Hardware:
    """A node's whole cards. `name` and `count` are what the allocator shows, and labels fill in or check them."""
    label, labelled_name, labelled_count = _labelled(node)
    name = name or labelled_name
    model, doubts = find_model(name, node, sliced=False) if name else unnamed_model(NVIDIA)
    disputes = []
    if count and labelled_count not in (0, count):
        sides = f"{allocation.title} shows {count} card(s), and the labels make {labelled_count}"
        disputes.append(Disagreement(sides, "A card may be lost. Count them with `lspci -d 10de:` on the node."))
    cards = max(count, labelled_count)
    return Hardware(
        vendor=NVIDIA,
        product=model.product,
        cards=cards if cards <= MAX_CARDS else 0,
        model_label=label,
        resource=GPU_RESOURCE,
        model=model,
        allocation=allocation,
        marks=(*[key for key in marks if key in node.labels][:1], *([] if label else [PRESENT_LABEL])),
        doubts=tuple(doubts),
        disagreements=tuple(disputes),
    )


def _labelled(node: KubernetesNode) -> tuple[str, str, int]:
    """The label that names the node's model, that model, and the cards that the labels count. Each may be empty."""
    if product := node.labels.get(PRODUCT_LABEL):
        return PRODUCT_LABEL, NVIDIA.product_in(product), 0 if "-MIG-" in product else node.number(COUNT_LABEL)
    cloud = cloud_cards(node)
    return (cloud.model_label, cloud.model, cloud.count) if cloud else ("", "", 0)


def _commonest(names: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The model of most of a node's cards, and a doubt if some are of another."""
    counts = Counter(filter(None, (product_label(name)[:63] for name in names)))
    doubts = (f"the cards are of several models ({listed(counts)}), and the pool names the commonest",)
    return max(counts, key=counts.__getitem__, default=""), doubts if len(counts) > 1 else ()


def _dra_devices(node: KubernetesNode) -> list[Mapping[str, str]]:
    published = node.slices.get(NVIDIA.dra_driver)
    return [device for device in published.devices if {"uuid", "parentUUID"} & device.keys()] if published else []


def _from_slices(node: KubernetesNode) -> Hardware:
    by_card = defaultdict(list)
    for device in _dra_devices(node):
        by_card[device.get("parentUUID") or device.get("uuid")].append(device)
    name, doubts = _commonest([devices[0].get("productName", "") for devices in by_card.values()])
    # Under dynamic MIG the slices list every instance that could exist, and none of them has a UUID yet.
    layouts = [
        Counter(one["profile"] for one in devices if "uuid" in one and re.fullmatch(_PROFILE, one.get("profile", "")))
        for devices in by_card.values()
    ]
    found = _cards(node, DRA, name, len(by_card), DRA_MODE_LABELS)
    if layout := max(layouts, key=Counter.total):
        model = find_model(found.product, node, sliced=True)[0]
        if sum(profile_slices(profile) * count for profile, count in layout.items()) <= model.mig_slices:
            found = replace(found, model=model, mig_strategy="mixed", profiles=tuple(sorted(layout.items())))
        if any(other != layout for other in layouts) or not found.profiles:
            doubts += ("the cards are not all partitioned alike, so `profiles` is an approximation for the budget",)
    elif any("profile" in device for device in _dra_devices(node)):
        doubts += ("MIG instances are made on demand, so the budget counts whole cards unless you add a usual `mig`",)
    if not node.slices[NVIDIA.dra_driver].complete:
        doubts += ("the input lacks some of the node's ResourceSlices, so there may be more cards",)
    return replace(found, doubts=(*found.doubts, *doubts))


def _vm_resources(node: KubernetesNode) -> dict[str, int]:
    """The node's capacity of whole cards for virtual machines."""
    return {key: count for key, count in node.capacity.items() if _PCI_RESOURCE.fullmatch(key) or key == _KATA_RESOURCE}


def _passthrough(node: KubernetesNode) -> Hardware | None:
    whole, workload = _vm_resources(node), node.labels.get(WORKLOAD_LABEL)
    if not whole and workload not in VM_WORKLOADS and node.labels.get(DEPLOY_SANDBOX_LABEL) != "true":
        return None
    matches = ((_PCI_RESOURCE.fullmatch(key), min(count, MAX_CARDS)) for key, count in whole.items())
    names = [_PCI_SPELLINGS.get(m[1], m[1].replace("_", "-")) for m, count in matches if m for _ in range(count)]
    name, doubts = _commonest(names)
    if workload == VM_WORKLOADS[1] or _VGPU_LABEL in node.labels:
        doubts += ("virtual machines get vGPUs, whose resources do not count the cards",)
    marks = (WORKLOAD_LABEL, DEPLOY_SANDBOX_LABEL) if workload in VM_WORKLOADS else (DEPLOY_SANDBOX_LABEL,)
    found = _cards(node, PASSTHROUGH, "" if PRODUCT_LABEL in node.labels else name, sum(whole.values()), marks)
    return replace(found, doubts=(*found.doubts, *doubts))


def split_by_hami(node: KubernetesNode) -> Hardware | None:
    """The cards of a node that HAMi splits. Its capacity is their number times the split count."""
    devices, capacity = _registered(node), plain_capacity(node)
    name, doubts = _commonest([device.get("type", "").removeprefix("NVIDIA-") for device in devices])
    labelled = node.labels.get(HAMI_LABEL[0]) == HAMI_LABEL[1]
    if devices:
        cards, split = len(devices), max(_number(device.get("count", "")) for device in devices)
    elif labelled and node.number(REPLICAS_LABEL) <= 1 and "-MIG-" not in node.labels.get(PRODUCT_LABEL, ""):
        cards = _labelled(node)[2]
        split = capacity // cards if cards and not capacity % cards else 0
        doubts += ("only the label `gpu=on` and a capacity that is a multiple of the cards suggest HAMi",)
    else:
        return None
    # The annotation outlives HAMi, so it counts only while the capacity is multiplied, or HAMi's label is there.
    if not 1 < split <= MAX_REPLICAS or capacity == cards or not (labelled or capacity == cards * split):
        return None
    found = _cards(node, HAMI, name, cards, HAMI_LABEL[:1] if labelled else ())
    if any(device.get("mode") == "mig" for device in devices):
        doubts += ("HAMi makes MIG instances on demand here, and `replicas` is the most that one card can have",)
    elif node.has_status and capacity != cards * split:
        sides = f"HAMi registers {cards} card(s) split {split} ways, and the capacity is `{GPU_RESOURCE}={capacity}`"
        fix = "HAMi's device plugin is down, or its `resourceName` is another. Its log on the node says which."
        found = replace(found, disagreements=(*found.disagreements, Disagreement(sides, fix)))
    return replace(found, replicas=split, doubts=(*found.doubts, *doubts))


def _registered(node: KubernetesNode) -> list[dict[str, str]]:
    """The cards in HAMi's annotation. Newer versions write JSON, and older ones `id,count,memory,cores,type,...:`."""
    text = node.annotations.get(_HAMI_REGISTER, "")
    with suppress(ValueError, RecursionError):
        devices = json.loads(text)
        return [texts(device) for device in devices] if isinstance(devices, list) else []
    keys = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
    return [dict(zip(keys, entry.split(","), strict=False)) for entry in text.split(":") if entry.count(",") >= 4]


def _number(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0
