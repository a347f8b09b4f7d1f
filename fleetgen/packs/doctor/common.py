"""The GPU nodes that Kubernetes lists, as doctor sees them without any rule of ours."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fleetgen import names
from fleetgen.model.doctor import DoctorContext, Finding
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor


@dataclass(frozen=True)
class GpuNode:
    name: str
    labels: Mapping[str, str]  # as kube-state-metrics spells them
    capacity: Mapping[str, float]  # by GPU resource
    pool: Pool | None
    vendor: Vendor
    ready: bool
    new: bool

    def label(self, key: str) -> str:
        return self.labels.get(names.state_label(key), "")

    @property
    def excused(self) -> bool:
        """Whether it may have no exporter for now."""
        return self.new or self.label(self.vendor.pause_label).startswith("paused-")

    @property
    def cards(self) -> int | None:
        """By Kubernetes' word alone, which under MIG counts instances and so says nothing."""
        resources = [resource for resource, count in self.capacity.items() if count]
        if self.vendor.is_partitioned(self.label(self.vendor.product_label), resources):
            return None
        if (count := self.label(self.vendor.count_label)).isdecimal():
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
        capacity.setdefault(row.labels.get("node", ""), {})[row.labels["resource"]] = row.value
    ready = doctor.by("node", 'max by (node) (kube_node_status_condition{condition="Ready", status="true"})')
    new = doctor.by("node", "time() - max by (node) (kube_node_created) < 15 * 60")
    found = []
    for name in sorted({*labels, *capacity}):
        its, units = labels.get(name, {}), capacity.get(name, {})
        pools = (
            pool
            for pool in doctor.context.pools
            if all(its.get(names.state_label(key)) in values for key, values in pool.selector.items())
        )
        pool = next(pools, None)
        vendor = pool.vendor if pool else _vendor(list(doctor.context.cluster.vendors), its, units)
        node = GpuNode(name, its, units, pool, vendor, bool(ready.get(name)), name in new)
        if any(units.values()) or node.label(vendor.present_label) == "true" or (units and node.pool):
            found.append(node)
    return found


def _vendor(vendors: Sequence[Vendor], labels: Mapping[str, str], resources: Iterable[str]) -> Vendor:
    """The vendor of a node that is in no pool, by its labels and resources."""
    for vendor in vendors:
        if names.state_label(vendor.present_label) in labels or any(
            re.fullmatch(vendor.resource_pattern, r) for r in resources
        ):
            return vendor
    return vendors[0]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


Findings = Iterator[Finding | str]


def exporters_up(doctor: DoctorContext) -> dict[str, float]:
    return doctor.by("node", "max by (node) (up{$exporter})")


def reporting_nodes(doctor: DoctorContext) -> list[GpuNode]:
    up = exporters_up(doctor)
    return [node for node in gpu_nodes(doctor) if up.get(node.name)]
