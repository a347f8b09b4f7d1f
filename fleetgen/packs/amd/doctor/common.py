"""What doctor's checks of AMD's cards share: each node's devices, read from the exporter's raw series."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from fleetgen.dataclass import dataclass
from fleetgen.model import Metric
from fleetgen.model.doctor import DoctorContext
from fleetgen.packs.amd.metrics import ACTIVITY, HEALTH, MEMORY_USED
from fleetgen.packs.doctor.common import GpuNode, gpu_nodes
from fleetgen.promql.text import quote
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.labels import PARTITIONS
from fleetgen.vendors.amd.vendor import AMD

LISTING = (MEMORY_USED, ACTIVITY, HEALTH)  # the rules know of a device that has any of these


class ListedDevice(NamedTuple):
    """A whole card or a partition, as the exporter lists it."""

    mode: str  # its card's compute mode
    serial: str  # its card's; empty in a virtual machine


@dataclass(frozen=True)
class AmdNode:
    """A node whose exporter answers."""

    node: GpuNode
    devices: tuple[ListedDevice, ...]

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def capacity(self) -> int:
        """The devices that Kubernetes knows of."""
        return round(sum(self.node.capacity.values()))

    @property
    def virtual(self) -> bool:
        """Whether the cards look like virtual functions, which lack many fields."""
        return not any(device.serial for device in self.devices)

    def partitions(self, mode: str) -> int:
        """How many devices a card in this mode is. CPX makes one of each compute die, and models differ in those."""
        declared = self.node.pool.partitions if self.node.pool else 1
        if mode != "cpx":
            return PARTITIONS.get(mode, 1)
        largest = max(Counter(device.serial for device in self.devices if device.mode == mode).values())
        return declared if declared > 1 and (declared == largest or declared > PARTITIONS["qpx"]) else PARTITIONS[mode]

    @property
    def cards(self) -> float:
        """The cards that the exporter shows. A card with only some of its partitions is a fraction."""
        return sum(count / self.partitions(mode) for mode, count in Counter(d.mode for d in self.devices).items())

    @property
    def shortfall(self) -> tuple[float, int, str] | None:
        """What the exporter shows, what it should, and of what; or None if it lacks nothing."""
        if fixed := self.node.pool and self.node.pool.gpus_per_node.fixed:
            return (self.cards, fixed, "card") if self.cards < fixed else None
        wanted = self.capacity or 1
        return (len(self.devices), wanted, "device") if len(self.devices) < wanted else None


def ours(doctor: DoctorContext, metric: Metric, matchers: str = "") -> str:
    """A selector for the metric in the generated scrape."""
    return f"{metric.name}{{job={quote(AMD_EXPORTER.job(doctor.context))}{', ' if matchers else ''}{matchers}}}"


def listed(doctor: DoctorContext, matchers: str = "") -> str:
    """A query with at least one series for each device."""
    return f"({' or '.join(ours(doctor, metric, matchers) for metric in LISTING)})"


def nodes_with(doctor: DoctorContext, query: str) -> set[str]:
    return set(doctor.by("node", f"group by (node) ({query})"))


def answering(doctor: DoctorContext) -> list[AmdNode]:
    """AMD's nodes whose exporter answers, except those of a pool that is meant to have none."""
    up = nodes_with(doctor, f"up{{job={quote(AMD_EXPORTER.job(doctor.context))}}} == 1")
    devices: dict[str, dict[str, ListedDevice]] = {}
    with_id = listed(doctor, 'gpu_id!=""')
    for labels, _ in doctor.ask(f"group by (node, gpu_id, gpu_compute_partition_type, serial_number) {with_id}"):
        device = ListedDevice(labels.get("gpu_compute_partition_type", ""), labels.get("serial_number", ""))
        devices.setdefault(labels.get("node", ""), {})[labels.get("gpu_id", "")] = device
    return [
        AmdNode(node, tuple(devices.get(node.name, {}).values()))
        for node in gpu_nodes(doctor)
        if node.vendor is AMD and node.name in up and (not node.pool or node.pool.allocation.has_exporter)
    ]
