"""Groups nodes into pools by their hardware, and finds selectors that tell the pools apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleetgen.commands.init import cloud_labels
from fleetgen.commands.init.node_hardware import (
    Disagreement,
    Hardware,
    NodeReader,
    UnreadableError,
    UnsupportedError,
    node_hardware,
)
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.load.catalogue import LEAVE_OUT
from fleetgen.problems import Check, Problem
from fleetgen.spec.allocation import DEVICE_PLUGIN, KAI
from fleetgen.spec.fleet import Selector

LEFT_OUT = Check("init/node-left-out", "A GPU node that is in no pool counts under `undeclared`.", warning=True)
UNSUPPORTED = Check(
    "init/unsupported", "fleetgen can collect nothing from these accelerators, so they get no pool.", warning=True
)
GUESSED = Check(
    "init/guess", "A node's labels do not give every fact that a pool declares, so some are guessed.", warning=True
)
DISAGREE = Check(
    "init/sources-disagree",
    "A node's labels, capacity and allocatable differ, so a pool that is read from one of them may be wrong.",
    warning=True,
)

_HOSTNAME = "kubernetes.io/hostname"
_FIXES = {
    LEFT_OUT: "To monitor these nodes, add a pool for them by hand.",
    UNSUPPORTED: LEAVE_OUT,
    GUESSED: "Check it in the spec.",
}


@dataclass(frozen=True)
class NodeGroup:
    """The nodes that will be one pool."""

    hardware: Hardware
    nodes: Sequence[KubernetesNode]
    selector: Selector
    disagreements: Sequence[str] = ()  # each names its nodes and both sides
    doubts: Sequence[str] = ()  # those of all its nodes


def group_nodes(
    nodes: Sequence[KubernetesNode], readers: Sequence[NodeReader]
) -> tuple[list[NodeGroup], list[Problem]]:
    """The pools, ordered so that the first selector to match a node is its own pool's, and warnings."""
    waiting: dict[Hardware, list[KubernetesNode]] = defaultdict(list)
    remarks: dict[tuple[Check, str], list[KubernetesNode]] = defaultdict(list)
    disputed: dict[tuple[Hardware, Disagreement], list[KubernetesNode]] = defaultdict(list)
    readings: dict[KubernetesNode, Hardware] = {}
    for node in nodes:
        try:
            if found := node_hardware(node, readers):
                readings[node] = found
        except UnreadableError as error:
            remarks[LEFT_OUT, str(error)].append(node)
        except UnsupportedError as error:
            remarks[UNSUPPORTED, str(error)].append(node)
    readings = dict(_with_kai(readings))
    for node, found in readings.items():
        waiting[found].append(node)
        for doubt in found.doubts:
            remarks[GUESSED, doubt].append(node)
        for disagreement in found.disagreements:
            disputed[found, disagreement].append(node)
    # A node may get its vendor's product label later, and a spec's selectors are checked as if every node had it.
    labels = {
        node: {kind.vendor.product_label: kind.product, **node.labels} for kind in waiting for node in waiting[kind]
    }
    outsiders = [node for node in nodes if node not in readings]
    groups: list[NodeGroup] = []
    while waiting:
        if group := _next_group(waiting, labels, outsiders, readers):
            own = (f"{_listed(on)}: {what.sides}" for (kind, what), on in disputed.items() if kind == group.hardware)
            doubts = dict.fromkeys(doubt for node in group.nodes for doubt in readings[node].doubts)
            groups.append(replace(group, disagreements=tuple(own), doubts=tuple(doubts)))
            del waiting[group.hardware]
            if _HOSTNAME in group.selector:
                remarks[GUESSED, "only host names tell them from other nodes, so give them a label"] += group.nodes
        else:
            remarks[LEFT_OUT, "no label tells this hardware from another pool's"] += waiting.popitem()[1]
    warnings = [check(None, f"{_listed(on)}: {cause}", _FIXES[check]) for (check, cause), on in remarks.items()]
    for (kind, what), on in disputed.items():
        warnings.append(DISAGREE(None, f"{_listed(on)}: {what.sides}; `init` reads that as {kind.summary}", what.fix))
    return groups, warnings


def may_use_kai(hardware: Hardware) -> bool:
    """Whether KAI Scheduler could be giving out fractions of these cards, which a node does not show."""
    whole = hardware.replicas == hardware.partitions == 1 and not hardware.mig_strategy
    return whole and hardware.allocation is DEVICE_PLUGIN and KAI.name not in hardware.vendor.unsupported


def _with_kai(readings: Mapping[KubernetesNode, Hardware]) -> Iterator[tuple[KubernetesNode, Hardware]]:
    """KAI Scheduler may place a fraction on any node, so one node with its pods decides for all that are like it."""
    seen = {found for node, found in readings.items() if node.kai_pods}
    for node, found in readings.items():
        doubts = []
        if found in seen and may_use_kai(found):
            found = replace(found, allocation=KAI)
        elif found in seen:
            doubts.append("pods here have KAI Scheduler's fractions, which are not counted on cards such as these")
        elif seen and may_use_kai(found):
            doubts.append("KAI Scheduler splits other nodes' cards, so if it may split these, add `allocation: kai`")
        yield node, replace(found, doubts=(*found.doubts, *doubts))


def _next_group(
    waiting: Mapping[Hardware, list[KubernetesNode]],
    labels: Mapping[KubernetesNode, Mapping[str, str]],
    outsiders: Sequence[KubernetesNode],
    readers: Sequence[NodeReader],
) -> NodeGroup | None:
    """The largest waiting pool for which a selector matches no other waiting node. Host names are the last resort.

    Without a label that names the model, a selector must also match none of the `outsiders`, which are in no pool.
    """
    for more_keys in ([], [_HOSTNAME]):
        for kind, members in sorted(waiting.items(), key=lambda entry: -entry[0].cards * len(entry[1])):
            own, barred = set(members), () if kind.model_label else outsiders
            rivals = [node for node in (*labels, *barred) if node not in own]
            reader = next(reader for reader in readers if reader.vendor is kind.vendor)
            selector: dict[str, tuple[str, ...]] = {}
            for key in (kind.model_label, *kind.marks, *_selector_keys(reader, members[0]), *more_keys):
                values = {node.labels.get(key, "") for node in members}
                left = [node for node in rivals if labels.get(node, node.labels).get(key) in values]
                # Karpenter may bring the same model in a smaller node, which must not seem to be missing cards.
                is_count = key in _count_labels(reader)
                pins_size = is_count and cloud_labels.KARPENTER_POOL in members[0].labels and len(selector) == 1
                if "" not in values and (not selector or key in kind.marks or len(left) < len(rivals) or pins_size):
                    selector[key], rivals = tuple(sorted(values)), left
            if selector and all(set(rivals).isdisjoint(others) for others in (*waiting.values(), barred)):
                return NodeGroup(kind, members, selector)
    return None


def _count_labels(reader: NodeReader) -> tuple[str, ...]:
    return reader.vendor.count_label, *cloud_labels.COUNT_LABELS


def _selector_keys(reader: NodeReader, node: KubernetesNode) -> list[str]:
    """The labels that may tell pools of one model apart. Those that a new node of the pool will also have go first."""
    lasting = [*_count_labels(reader), *reader.layout_labels, cloud_labels.INSTANCE_TYPE, *cloud_labels.POOL_LABELS]
    others = (key for key in node.labels if "/" not in key or re.fullmatch(reader.fallback_labels, key))
    return lasting + sorted(key for key in others if not re.fullmatch(reader.passing_labels, key))


def _listed(nodes: Sequence[KubernetesNode]) -> str:
    """The nodes' names, on one line that is safe in a YAML comment."""
    shown = ", ".join(re.sub(r"[^ -~]", "?", node.name) for node in nodes[:5])
    return f"{shown} and {len(nodes) - 5} more" if len(nodes) > 5 else shown
