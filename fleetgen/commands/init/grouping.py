"""Groups nodes into pools by their hardware, and finds selectors that tell the pools apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleetgen.commands.init import cloud_labels
from fleetgen.commands.init.node_hardware import Hardware, UnreadableError, hardware
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import Selector
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, PRODUCT_LABEL, REPLICAS_LABEL

LEFT_OUT = Check("init/node-left-out", "A GPU node that is in no pool counts under `undeclared`.", warning=True)
GUESSED = Check("init/guess", "A node's labels do not say all that a pool declares.", warning=True)

_HOSTNAME = "kubernetes.io/hostname"
_COUNTS = (COUNT_LABEL, *cloud_labels.COUNT_LABELS)
_PREFERRED = (  # labels that a new node of the same kind will also have
    *(*_COUNTS, cloud_labels.GKE_PARTITION, cloud_labels.GKE_REPLICAS),
    *("nvidia.com/mig.config", REPLICAS_LABEL, cloud_labels.INSTANCE_TYPE, *cloud_labels.POOL_LABELS),
)
_LAST_RESORTS = re.compile(r"nvidia\.com/(mig-.*\.count|device-plugin\.config)|[^/]*")


@dataclass(frozen=True)
class NodeGroup:
    hardware: Hardware
    nodes: Sequence[KubernetesNode]
    selector: Selector


def group_nodes(nodes: Sequence[KubernetesNode]) -> tuple[list[NodeGroup], list[Problem]]:
    """Pools in an order in which each node's first match is its own, and warnings."""
    waiting: dict[Hardware, list[KubernetesNode]] = defaultdict(list)
    remarks: dict[tuple[Check, str], list[KubernetesNode]] = defaultdict(list)
    for node in nodes:
        try:
            if found := hardware(node):
                waiting[found].append(node)
                for doubt in found.doubts:
                    remarks[GUESSED, doubt].append(node)
        except UnreadableError as error:
            remarks[LEFT_OUT, str(error)].append(node)
    # Feature discovery may yet reach the nodes that lack its label, and a spec is checked as if it had.
    labels = {node: {PRODUCT_LABEL: kind.product, **node.labels} for kind in waiting for node in waiting[kind]}
    groups: list[NodeGroup] = []
    while waiting:
        if group := _next_group(waiting, labels):
            groups.append(group)
            del waiting[group.hardware]
            if _HOSTNAME in group.selector:
                remarks[GUESSED, "only host names tell them from another pool, so give them a label"] += group.nodes
        else:
            remarks[LEFT_OUT, "no label tells this hardware from another pool's"] += waiting.popitem()[1]
    fixes = {LEFT_OUT: "If it should be monitored, add a pool for it by hand.", GUESSED: "Check it in the spec."}
    return groups, [check(None, f"{_listed(on)}: {cause}", fixes[check]) for (check, cause), on in remarks.items()]


def _next_group(
    waiting: Mapping[Hardware, list[KubernetesNode]], labels: Mapping[KubernetesNode, Mapping[str, str]]
) -> NodeGroup | None:
    """The largest whose selector takes no node of a pool that is still to come. Host names are the last resort."""
    for more_keys in ([], [_HOSTNAME]):
        for kind, members in sorted(waiting.items(), key=lambda entry: -entry[0].cards * len(entry[1])):
            own = set(members)
            rivals = [node for node in labels if node not in own]
            resorts = sorted(filter(_LAST_RESORTS.fullmatch, members[0].labels))
            selector: dict[str, tuple[str, ...]] = {}
            for key in (kind.label, *_PREFERRED, *resorts, *more_keys):
                values = {node.labels.get(key, "") for node in members}
                left = [node for node in rivals if labels[node].get(key) in values]
                # Karpenter may bring the same model in a smaller node, which must not seem to be missing cards.
                pins_size = key in _COUNTS and cloud_labels.KARPENTER_POOL in members[0].labels and len(selector) == 1
                if "" not in values and (not selector or len(left) < len(rivals) or pins_size):
                    selector[key], rivals = tuple(sorted(values)), left
            if selector and all(set(rivals).isdisjoint(others) for others in waiting.values()):
                return NodeGroup(kind, members, selector)
    return None


def _listed(nodes: Sequence[KubernetesNode]) -> str:
    return ", ".join(node.name for node in nodes[:5]) + (f" and {len(nodes) - 5} more" if len(nodes) > 5 else "")
