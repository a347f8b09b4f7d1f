"""A node's GPUs as a pool declares them, and what a vendor provides so that `init` can read them from a node."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from fleetgen.commands.init.cloud_labels import MODEL_LABELS
from fleetgen.commands.init.nodes import KubernetesNode, listed
from fleetgen.spec.allocation import DEVICE_PLUGIN, DRA, PASSTHROUGH, Allocation
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor
from fleetgen.vendors.unsupported import maker_of_model, maker_of_node

MAX_CARDS, MAX_REPLICAS = 128, 999  # the most that a pool may declare

_ANY_GPU_RESOURCE = re.compile(r"[a-z.]+/gpu(\.shared)?")


class UnreadableError(Exception):
    """A node has GPUs that cannot be described. The message says why."""


class UnsupportedError(Exception):
    """A node has accelerators that fleetgen cannot monitor. The message says which."""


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
    cards: int  # physical ones; 0 if nothing counts them
    model_label: str  # the node label that names the model, and so the first key of the pool's selector; may be empty
    resource: str  # what a pod requests
    model: Model = field(compare=False)
    mig_strategy: str | None = None
    profiles: tuple[tuple[str, int], ...] = ()  # each MIG profile, with its instances on one card
    replicas: int = 1  # how many pods can share a device
    partitions: int = 1
    allocation: Allocation = DEVICE_PLUGIN
    # The labels that show the allocation or the vendor. The selector has those that all of the pool's nodes have.
    marks: tuple[str, ...] = field(default=(), compare=False)
    doubts: tuple[str, ...] = field(default=(), compare=False)  # what was guessed, for the user to check
    disagreements: tuple[Disagreement, ...] = field(default=(), compare=False)

    @property
    def summary(self) -> str:
        mig = f" under MIG `{self.mig_strategy}`" if self.mig_strategy else ""
        parts = f" of {self.partitions} partitions" if self.partitions > 1 else ""
        replicas = f" with {self.replicas} replicas" if self.replicas > 1 else ""
        allocation = "" if self.allocation is DEVICE_PLUGIN else f" under `allocation: {self.allocation.name}`"
        return f"{self.cards or 'some'} card(s){mig}{parts}{replicas}{allocation}"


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
    passing_labels: str = ""  # a regex for its labels that come and go, which selectors never use


def unnamed_model(vendor: Vendor) -> tuple[Model, list[str]]:
    """A stand-in for a model that nothing on the node names, and the doubt. It asks for what every card reports."""
    name = f"unknown-{vendor.title}"
    doubt = f"nothing names the GPU model, so `{name}` stands in for it until you replace it"
    return Model(name, profiling=False, row_remap=False), [doubt]


def node_hardware(node: KubernetesNode, readers: Sequence[NodeReader]) -> Hardware | None:
    """The GPUs that the first of the readers finds on the node, or None if it has no accelerators.

    Another maker's accelerator does not hide a supported card beside it, as it may be the CPU's own graphics.
    """
    found, errors = [], []
    for reader in readers:
        try:
            if hardware := reader.hardware(node):
                found.append(_checked(hardware, node, reader))
        except UnreadableError as error:
            errors.append(error)
    if found:
        others = (f"a pool has one vendor, so the node's {one.vendor.title} GPUs are left out" for one in found[1:])
        return replace(found[0], doubts=(*found[0].doubts, *others, *map(str, errors)))
    if errors:
        raise errors[0]
    named = (maker_of_model(node.labels.get(key, "")) for key in MODEL_LABELS)
    if maker := maker_of_node(node.labels, node.capacity) or next(filter(None, named), None):
        raise UnsupportedError(f"{maker.title} accelerators are not supported")
    for resource in filter(_ANY_GPU_RESOURCE.fullmatch, node.capacity):
        raise UnreadableError(f"`{resource}` is not a GPU of {vendor_titles(readers)}")
    return None


def _checked(found: Hardware, node: KubernetesNode, reader: NodeReader) -> Hardware:
    if found.allocation.name in reader.vendor.unsupported:
        raise UnsupportedError(f"{reader.vendor.title}'s GPUs are not supported under {found.allocation.title}")
    if not found.cards:
        found = replace(found, doubts=(*found.doubts, "nothing counts the cards, so `gpus_per_node` is a guess"))
    if found.allocation in (DRA, PASSTHROUGH):  # any capacity is what a device plugin has left behind
        return found
    return replace(found, disagreements=(*found.disagreements, *_withheld(node, reader.resources)))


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
