"""What doctor's checks share: above all the GPU nodes, read from scraped series so that no rule of ours is needed."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleetgen import names
from fleetgen.model.doctor import DoctorContext, Finding
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor

Findings = Iterator[Finding | str]  # what a check yields


@dataclass(frozen=True)
class GpuNode:
    """A node with GPUs, as kube-state-metrics describes it."""

    name: str
    labels: Mapping[str, str]  # as kube-state-metrics spells them
    capacity: Mapping[str, float]  # by GPU resource
    pool: Pool | None
    vendor: Vendor
    ready: bool  # true unless Kubernetes says otherwise
    new: bool  # under 15 minutes old

    def label(self, key: str) -> str:
        return self.labels.get(names.state_label(key), "")

    @property
    def excused(self) -> bool:
        """Whether the node may lack an exporter for now, as it is new or the vendor's operator has paused it."""
        return self.new or self.label(self.vendor.pause_label).startswith("paused-")

    @property
    def cards(self) -> int | None:
        """The node's physical cards by its labels or capacity. None under MIG, where both count instances."""
        resources = [resource for resource, count in self.capacity.items() if count]
        if self.vendor.is_partitioned(self.label(self.vendor.product_label), resources):
            return None
        if re.fullmatch("[0-9]{1,9}", count := self.label(self.vendor.count_label)):
            return int(count)
        if not self.pool or self.pool.mig:
            return None
        return int(sum(self.capacity.values())) // self.pool.replicas or None

    def model(self, models: Iterable[Model]) -> Model | None:
        product = self.vendor.product_in(self.label(self.vendor.product_label))
        return next((model for model in models if model.product == product), None)


def gpu_nodes(doctor: DoctorContext) -> list[GpuNode]:
    labels = {row.labels.get("node", ""): row.labels for row in doctor.ask("kube_node_labels")}
    capacity: dict[str, dict[str, float]] = {}
    for row in doctor.ask("max by (node, resource) (kube_node_status_capacity{$gpu_resource})"):
        if math.isfinite(row.value):
            capacity.setdefault(row.labels.get("node", ""), {})[row.labels.get("resource", "")] = row.value
    ready = doctor.by("node", 'max by (node) (kube_node_status_condition{condition="Ready", status="true"})')
    new = doctor.by("node", "time() - max by (node) (kube_node_created) < 15 * 60")
    found = []
    for name in sorted({*labels, *capacity}):
        node_labels, resources = labels.get(name, {}), capacity.get(name, {})
        pools = (
            pool
            for pool in doctor.context.pools
            if all(node_labels.get(names.state_label(key)) in values for key, values in pool.selector.items())
        )
        pool = next(pools, None)
        vendor = pool.vendor if pool else _vendor(list(doctor.context.cluster.vendors), node_labels, resources)
        node = GpuNode(name, node_labels, resources, pool, vendor, bool(ready.get(name, True)), name in new)
        if any(resources.values()) or node.label(vendor.present_label) == "true" or (resources and node.pool):
            found.append(node)
    return found


def _vendor(vendors: Sequence[Vendor], labels: Mapping[str, str], resources: Iterable[str]) -> Vendor:
    """The vendor of a node that is in no pool, by its labels and resources."""
    for vendor in vendors:
        has_resource = any(re.fullmatch(vendor.resource_pattern, resource) for resource in resources)
        if has_resource or names.state_label(vendor.present_label) in labels:
            return vendor
    return vendors[0]


def counted(count: float, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:.0f} {noun}s"


def exporters_up(doctor: DoctorContext) -> dict[str, float]:
    """The value of `up` for the GPU exporter on each node that has one as a target."""
    return doctor.by("node", "max by (node) (up{$exporter})")


def reporting_nodes(doctor: DoctorContext) -> list[GpuNode]:
    """The GPU nodes whose exporter answers."""
    up = exporters_up(doctor)
    return [node for node in gpu_nodes(doctor) if up.get(node.name)]
