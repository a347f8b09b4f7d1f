"""The GPU nodes that Kubernetes lists, as doctor sees them without any rule of ours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fleetgen import names
from fleetgen.model.doctor import DoctorContext
from fleetgen.spec.fleet import Pool
from fleetgen.vendors.nvidia.hardware.models import Model


@dataclass(frozen=True)
class GpuNode:
    name: str
    labels: Mapping[str, str]  # as kube-state-metrics spells them
    capacity: Mapping[str, float]  # by GPU resource
    pool: Pool | None
    ready: bool
    new: bool

    def label(self, key: str) -> str:
        return self.labels.get(names.state_label(key), "")

    @property
    def excused(self) -> bool:
        """Whether it may have no exporter for now."""
        return self.new or self.label(names.DEPLOY_EXPORTER_LABEL).startswith("paused-")

    @property
    def cards(self) -> int | None:
        """By Kubernetes' word alone, which under MIG counts instances and so says nothing."""
        if "-MIG-" in self.label(names.PRODUCT_LABEL) or any("_mig_" in r for r, n in self.capacity.items() if n):
            return None
        if (count := self.label(names.COUNT_LABEL)).isdecimal():
            return int(count)
        if not self.pool or self.pool.mig:
            return None
        return int(sum(self.capacity.values())) // self.pool.replicas or None

    def model(self, models: Iterable[Model]) -> Model | None:
        product = self.label(names.PRODUCT_LABEL).removesuffix("-SHARED").partition("-MIG-")[0]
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
        node = GpuNode(name, its, units, next(pools, None), bool(ready.get(name)), name in new)
        if any(units.values()) or node.label(names.PRESENT_LABEL) == "true" or (units and node.pool):
            found.append(node)
    return found


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
