"""A node's GPUs as a pool declares them, and what a vendor provides so that `init` can read them from a node."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor

_ANY_GPU_RESOURCE = re.compile(r"[a-z.]+/gpu(\.shared)?")


class UnreadableError(Exception):
    """A node has GPUs that cannot be described. The message says why."""


@dataclass(frozen=True)
class Disagreement:
    """Two things that one node says of its GPUs, which cannot both be the whole truth."""

    sides: str
    fix: str


@dataclass(frozen=True)
class Hardware:
    """The GPUs of one node. Nodes with equal hardware make a pool."""

    vendor: Vendor
    product: str
    cards: int  # physical ones
    model_label: str  # the node label that names the model, and so the first key of the pool's selector
    resource: str  # what a pod requests
    model: Model = field(compare=False)
    mig_strategy: str | None = None
    profiles: tuple[tuple[str, int], ...] = ()  # each MIG profile, with its instances on one card
    replicas: int = 1  # how many pods can share a device
    doubts: tuple[str, ...] = field(default=(), compare=False)  # what was guessed, for the user to check
    disagreements: tuple[Disagreement, ...] = field(default=(), compare=False)

    @property
    def summary(self) -> str:
        mig = f" under MIG `{self.mig_strategy}`" if self.mig_strategy else ""
        return f"{self.cards} card(s){mig}" + (f" with {self.replicas} replicas" if self.replicas > 1 else "")


@dataclass(frozen=True)
class NodeReader:
    """A vendor's part of `init`. List it in `readers.py`."""

    vendor: Vendor
    # Returns None for a node without this vendor's GPUs, and raises UnreadableError if they cannot be described.
    hardware: Callable[[KubernetesNode], Hardware | None]
    resources: str  # a regex for the vendor's GPU resources, as a node's capacity spells them
    # The spec's lines about the vendor's exporter, given the keys of all labels on the vendor's nodes.
    exporter_lines: Callable[[Collection[str]], str] = lambda label_keys: ""
    # The labels that say how cards are partitioned or shared, in the order in which selectors try them.
    layout_labels: tuple[str, ...] = ()
    fallback_labels: str = ""  # a regex for more of the vendor's labels, which selectors use if nothing else will do


def node_hardware(node: KubernetesNode, readers: Sequence[NodeReader]) -> Hardware | None:
    """The GPUs that the first of the readers finds on the node, or None if it has no GPUs."""
    for resource in filter(_ANY_GPU_RESOURCE.fullmatch, node.capacity):
        if not any(re.fullmatch(reader.resources, resource) for reader in readers):
            raise UnreadableError(f"`{resource}` is not a GPU of {vendor_titles(readers)}")
    for reader in readers:
        if found := reader.hardware(node):
            return replace(found, disagreements=(*found.disagreements, *_withheld(node, reader.resources)))
    return None


def _withheld(node: KubernetesNode, resources: str) -> Iterator[Disagreement]:
    """The disagreement of a node whose allocatable GPUs are not its capacity."""
    if node.allocatable is None:
        return
    names = [name for name in {**node.capacity, **node.allocatable} if re.fullmatch(resources, name)]
    if differing := [name for name in names if node.capacity.get(name) != node.allocatable.get(name)]:
        capacity, allocatable = ({n: side.get(n, 0) for n in differing} for side in (node.capacity, node.allocatable))
        yield Disagreement(
            f"the capacity is {listed(capacity)}, and the allocatable is {listed(allocatable)}",
            "The device plugin holds a device to be unhealthy, or has stopped. Its log on the node says which. Leave "
            "the pool at the full count, so that the card shows as unavailable.",
        )


def vendor_titles(readers: Sequence[NodeReader]) -> str:
    return " or ".join(reader.vendor.title for reader in readers)
