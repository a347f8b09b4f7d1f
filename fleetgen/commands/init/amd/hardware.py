"""Works out a node's physical AMD cards. No label counts them, and the capacity counts partitions."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import replace

from fleetgen.commands.init.amd.models import find_model, labelled
from fleetgen.commands.init.cloud_labels import COUNT_LABELS
from fleetgen.commands.init.node_hardware import MAX_CARDS, Disagreement, Hardware, UnreadableError
from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.spec.allocation import DEVICE_PLUGIN, DRA, HAMI, PASSTHROUGH, Allocation
from fleetgen.spec.hardware import Model
from fleetgen.vendors.amd.labels import GPU_RESOURCE, PARTITION_LABEL, PARTITIONS, PRESENT_LABEL, VIRTUAL_PRESENT_LABEL
from fleetgen.vendors.amd.vendor import AMD

RESOURCES = rf"amd\.com/(gpu|({'|'.join(PARTITIONS)})_nps[0-9])"

_MODE_LABEL = "amd.com/gpu.mode"  # `container`, `pf-passthrough` or `vf-passthrough`
_DRA_DRIVER = "gpu.amd.com"
_HAMI_REGISTER = "hami.io/node-amd-register"
_COMPUTE_UNITS = {"mi300x": 304, "mi325x": 304, "mi355x": 256}  # of a whole card, by alias
_FULL_BOARD = 8  # the cards on a baseboard of the models that can be partitioned
_RECOUNT = "Run `amd-smi list` on the node, restart the node labeller and the device plugin, and run `init` again."


def hardware(node: KubernetesNode) -> Hardware | None:
    """The node's AMD GPUs, or None if it shows no sign of any."""
    label, model, doubts = find_model(node)
    node, allocation = replace(node, capacity=_gpu_capacity(node)), _allocation(node)
    present = tuple(key for key in (PRESENT_LABEL, VIRTUAL_PRESENT_LABEL) if node.labels.get(key) == "true")
    if not label and not node.capacity and allocation is DEVICE_PLUGIN:
        if present:
            raise UnreadableError("no label names the GPU model, and the capacity has no GPU")
        return None
    found = Hardware(AMD, model.product, 0, label, GPU_RESOURCE, model, allocation=allocation, doubts=tuple(doubts))
    found = replace(found, marks=() if label else present)
    if allocation is PASSTHROUGH:
        # A card may have many virtual functions, and each is one unit of the capacity.
        cards = sum(node.capacity.values()) if node.labels[_MODE_LABEL].startswith("pf") else 0
        found = replace(found, cards=cards, marks=(_MODE_LABEL,))
    else:
        found = _counted(found, node)
    if found.cards > MAX_CARDS:
        raise UnreadableError("neither labels nor capacity give a believable number of cards")
    return found


def _gpu_capacity(node: KubernetesNode) -> dict[str, int]:
    """The node's capacity of GPUs. When the partitions or their naming change, the old resource lingers unoffered."""
    capacity = {name: count for name, count in node.capacity.items() if re.fullmatch(RESOURCES, name)}
    return {name: count for name, count in capacity.items() if name in (node.allocatable or ())} or capacity


def _allocation(node: KubernetesNode) -> Allocation:
    if node.labels.get(_MODE_LABEL, "").endswith("-passthrough"):
        return PASSTHROUGH
    if _DRA_DRIVER in node.slices and not node.offers(RESOURCES):
        return DRA
    return HAMI if _HAMI_REGISTER in node.annotations else DEVICE_PLUGIN


def _counted(found: Hardware, node: KubernetesNode) -> Hardware:
    """The hardware with its cards and partitions."""
    doubts, disputes, model = list(found.doubts), [], found.model
    # Only a card has a PCI id, so the labeller's count of ids leaves out the partitions.
    by_ids = sum(labelled(node, "device-id")[1].values()) or node.number(*COUNT_LABELS)
    devices = sum(node.capacity.values()) or sum(labelled(node, "cu-count")[1].values())
    signs = _partition_signs(node, model)
    if len(set(signs.values())) > 1:
        sides = ", and ".join(f"{sign} makes {count} partition(s) of a card" for sign, count in signs.items())
        disputes.append(Disagreement(sides, f"The labels may be stale after a change of partitions. {_RECOUNT}"))
    partitions = next(iter(signs.values()), 0)
    if not model.partitions and by_ids and devices // by_ids in range(2, 9) and not devices % by_ids:
        partitions = devices // by_ids  # CPX makes fewer than 8 partitions of some models
    elif not model.partitions and partitions == PARTITIONS["cpx"]:
        doubts.append(f"CPX is taken to make {partitions} partitions of a card, and makes fewer of some models")
    elif not partitions:
        partitions = _guessed_partitions(model, devices, by_ids, doubts)
    by_mode = _by_mode(node)
    cards = math.ceil(devices / partitions)
    if len(by_mode) > 1:
        cards = sum(math.ceil(count / parts) for parts, count in by_mode.items())
        doubts.append("the cards are not all partitioned alike, so `partitions` is the most that one has")
    elif devices % partitions or (devices and by_ids not in (0, cards)):
        counted = f"{by_ids} card(s) of " if by_ids else ""
        sides = f"the labels make {counted}{partitions} partition(s), and the node has {devices} device(s)"
        disputes.append(Disagreement(sides, f"A card may be lost, or the device plugin misses some. {_RECOUNT}"))
    if node.has_status and not node.capacity:
        fix = "The device plugin is down or still starting. fleetgen cannot count AMD's GPUs if DRA hands them out."
        disputes.append(Disagreement("the labels say that the node has GPUs, and the capacity has no GPU", fix))
    if model.partitions and partitions not in model.partitions:
        raise UnreadableError(f"{model.product} cannot be split into {partitions} partitions")
    return replace(
        found, cards=max(cards, by_ids), partitions=partitions, doubts=tuple(doubts), disagreements=tuple(disputes)
    )


def _by_mode(node: KubernetesNode) -> Counter[int]:
    """The node's devices by the partitions of their card, where the resources are named after the compute mode."""
    found: Counter[int] = Counter()
    for name, count in node.capacity.items():
        if parts := PARTITIONS.get(name.removeprefix("amd.com/")[:3]):
            found[parts] += count
    return found


def _partition_signs(node: KubernetesNode, model: Model) -> dict[str, int]:
    """Each thing that shows how many partitions a card has, with that number. The most trusted comes first."""
    if len(by_mode := _by_mode(node)) > 1:
        return {listed(node.capacity): max(by_mode)}
    signs = {listed(node.capacity): parts for parts in by_mode}
    if parts := PARTITIONS.get(node.labels.get(PARTITION_LABEL, "")[:3], 0):
        signs[listed({PARTITION_LABEL: node.labels[PARTITION_LABEL]})] = parts
    # These labels describe one partition. The memory is asked last, as its size also depends on the memory mode.
    whole_units = next((_COMPUTE_UNITS[alias] for alias in model.aliases if alias in _COMPUTE_UNITS), 0)
    for fact, whole in (("cu-count", whole_units), ("vram", model.memory_gb or 0)):
        label, values = labelled(node, fact)
        size = re.fullmatch("([1-9][0-9]{0,5})G?", node.labels.get(label, "")) if len(values) == 1 else None
        if size and (parts := round(whole / int(size[1]))) in model.partitions and (fact != "vram" or not signs):
            signs[listed({label: size[0]})] = parts
    return signs


def _guessed_partitions(model: Model, devices: int, by_ids: int, doubts: list[str]) -> int:
    """The partitions of a card where no label or resource name shows them."""
    parts, rest = divmod(devices, by_ids or _FULL_BOARD)
    if model.partitions == (1,) or (by_ids and parts <= 1):
        return 1
    if rest or parts not in (model.partitions or PARTITIONS.values()):
        parts = 1
    if not by_ids and (model.partitions or devices > _FULL_BOARD) and devices > 1:
        reading = f"{parts} partitions of each of {_FULL_BOARD} cards" if parts > 1 else "whole cards"
        doubts.append(f"no label shows whether the cards are partitioned, so {devices} devices are read as {reading}")
    return parts
