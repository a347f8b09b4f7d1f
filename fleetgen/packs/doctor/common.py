"""What doctor's checks share: above all the GPU nodes, read from scraped series so that no rule of ours is needed."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from fleetgen import names
from fleetgen.dataclass import dataclass
from fleetgen.model.doctor import DoctorContext, ExporterLabels, Finding, PrometheusApiError
from fleetgen.model.exporters import GpuExporter
from fleetgen.model.scrapes import Pods, Services
from fleetgen.promql.text import quote
from fleetgen.spec.allocation import DEVICE_PLUGIN, DRA, Allocation
from fleetgen.spec.fleet import Pool, Selector
from fleetgen.spec.hardware import Model
from fleetgen.spec.vendor import Vendor

Findings = Iterator[Finding | str]  # what a check yields
T = TypeVar("T")

LASTING_MINUTES = 15  # a disagreement that is younger may be a restart or a new layout in progress
_GAP_MINUTES = 2
FINISHED = 'kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1'
# Pods that have run for long enough to be in the scrapes of both kube-state-metrics and the exporter.
SETTLED = """(
    kube_pod_status_phase{phase="Running"} == 1 and kube_pod_status_phase{phase="Running"} offset $window == 1
)"""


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
    reporting: int  # how many cards its exporter shows
    cards_in_slices: int = 0  # how many its ResourceSlices list, if fleetgen's DRA exporter runs
    cards_in_machines: int = 0  # how many of those its claims have taken from the exporter, for virtual machines
    offers_to_machines: bool = False  # it has capacity of a resource that only virtual machines request

    @property
    def allocation(self) -> Allocation:
        """How the spec says that its cards are handed out."""
        return self.pool.allocation if self.pool else DEVICE_PLUGIN

    @property
    def has_capacity(self) -> bool:
        """Whether a device plugin offers its cards to pods. A former plugin's resources linger at 0."""
        return any(self.capacity.values())

    def label(self, key: str) -> str:
        return self.labels.get(names.state_label(key), "")

    @property
    def excused(self) -> bool:
        """Whether the node may lack an exporter for now, as it is new or the vendor's operator has paused it."""
        pause_labels = self.vendor.pause_label, self.vendor.dra_pause_label
        return self.new or any(self.label(key).startswith("paused-") for key in pause_labels)

    @property
    def partitioned(self) -> bool:
        """Whether the node's labels or resources show partitioned cards, of which both may count the parts."""
        resources = [resource for resource, count in self.capacity.items() if count]
        return self.vendor.is_partitioned(self.label(self.vendor.product_label), resources)

    def number(self, key: str) -> int | None:
        """A label's value, if it is a number."""
        return int(text) if re.fullmatch("[0-9]{1,9}", text := self.label(key)) else None

    @property
    def cards(self) -> int | None:
        """The node's physical cards, or None under MIG or passthrough.

        A count on which the exporter and the spec agree outranks the node's slices and label, and those outrank its
        capacity, which sharing and partitions multiply. The node never has fewer cards than report.
        """
        in_equal_parts = self.pool and self.pool.partitions > 1
        if (self.partitioned and not in_equal_parts) or not self.allocation.has_exporter:
            return None
        if self.reporting and self.pool and self.reporting == self.pool.gpus_per_node.fixed:
            return self.reporting
        if self.allocation is DRA and self.cards_in_slices:
            return max(self.cards_in_slices, self.reporting)
        if (count := self.number(self.vendor.count_label)) is not None:
            return max(count, self.reporting)
        # Where partitions are offered as cards are, the capacity alone cannot tell that the spec has them wrong.
        if not self.pool or self.pool.mig or not (self.reporting or "partitions" in self.vendor.unsupported):
            return None
        count = int(sum(self.capacity.values())) // (self.pool.replicas * self.pool.partitions)
        if self.reporting and count > self.pool.gpus_per_node.max:
            return self.pool.gpus_per_node.fixed if self.short_of_spec else self.reporting
        return max(count, self.reporting) if count else None

    @property
    def short_of_spec(self) -> bool:
        """Whether the exporter shows fewer cards than the pool declares for every node."""
        return self.reporting + self.cards_in_machines < ((self.pool and self.pool.gpus_per_node.fixed) or 0)

    @property
    def expected(self) -> int:
        """How many cards the node's exporter should show."""
        return (self.cards or (self.pool and self.pool.gpus_per_node.fixed) or 1) - self.cards_in_machines

    def model(self, models: Iterable[Model]) -> Model | None:
        product = self.vendor.product_in(self.label(self.vendor.product_label))
        return next((model for model in models if model.product == product), None)


def node_pools(doctor: DoctorContext) -> dict[str, Pool]:
    """The first pool that selects each node, whether or not the node shows a GPU."""
    found: dict[str, Pool] = {}
    for pool in doctor.context.pools:
        wanted = [(names.state_label(key), values) for key, values in pool.selector.items()]
        for labels, _ in doctor.ask("kube_node_labels"):
            if all(labels.get(label) in values for label, values in wanted):
                found.setdefault(labels.get("node", ""), pool)
    return found


def is_by_plugin(doctor: DoctorContext, pool: Pool) -> bool:
    """Whether the pool's nodes have GPUs as capacity. Otherwise only its selector shows which nodes they are."""
    return doctor.context.providers[pool.allocation.name].by_plugin


def gpu_nodes(doctor: DoctorContext) -> list[GpuNode]:
    labels = {row.labels.get("node", ""): row.labels for row in doctor.ask("kube_node_labels")}
    capacity: dict[str, dict[str, float]] = {}
    for row in doctor.ask("max by (node, resource) (kube_node_status_capacity{$gpu_resource})"):
        if math.isfinite(row.value):
            capacity.setdefault(row.labels.get("node", ""), {})[row.labels.get("resource", "")] = row.value
    ready = doctor.by("node", 'max by (node) (kube_node_status_condition{condition="Ready", status="true"})')
    new = doctor.by("node", "time() - max by (node) (kube_node_created) < 15 * 60")
    reporting, pools, hosts = _cards_reporting(doctor), node_pools(doctor), _offering_to_machines(doctor)
    # A deleted node's slices may outlast it.
    in_slices = counts(doctor, "max by (node) (fleetgen_dra_cards) and on (node) kube_node_status_capacity")
    in_machines = counts(doctor, "max by (node) (fleetgen_dra_vfio_cards)")
    found = []
    for name in sorted({*labels, *capacity, *in_slices}):
        node_labels, resources, pool = labels.get(name, {}), capacity.get(name, {}), pools.get(name)
        vendor = pool.vendor if pool else _vendor(list(doctor.context.cluster.vendors), node_labels, resources)
        node = GpuNode(
            name,
            node_labels,
            resources,
            pool,
            vendor,
            ready=bool(ready.get(name, True)),
            new=name in new,
            reporting=reporting.get(name, 0),
            cards_in_slices=in_slices.get(name, 0),
            cards_in_machines=in_machines.get(name, 0),
            offers_to_machines=name in hosts,
        )
        offers = node.has_capacity or node.cards_in_slices or node.offers_to_machines
        if (
            offers
            or node.label(vendor.present_label) == "true"
            or (pool and (resources or not is_by_plugin(doctor, pool)))
        ):
            found.append(node)
    return found


def _cards_reporting(doctor: DoctorContext) -> dict[str, int]:
    """The cards on each node. Where an exporter's series have no `UUID`, only its vendor's rules can count them."""
    scraped = " or ".join(f'{exporter.default_metric}{{$exporter, UUID!=""}}' for exporter in doctor.context.exporters)
    unnamed = " or ".join(f'{exporter.default_metric}{{$exporter, UUID=""}}' for exporter in doctor.context.exporters)
    recorded = f"count by (node) (group by (node, gpu) (gpu:reporting:info)) and on (node) ({unnamed})"
    return counts(doctor, f"count by (node) (group by (node, UUID) ({scraped})) or {recorded}")


def _offering_to_machines(doctor: DoctorContext) -> set[str]:
    patterns = "|".join(filter(None, (vendor.vm_resource_pattern for vendor in doctor.context.cluster.vendors)))
    return nodes_of(doctor, f"kube_node_status_capacity{{resource=~{quote(patterns)}}} > 0") if patterns else set()


def runs_virtual_machines(doctor: DoctorContext, node: GpuNode) -> bool:
    """Whether the node has no exporter by design. Where one runs, a label that says so has had no effect."""
    if not node.allocation.has_exporter or node.expected <= 0:
        return True
    pairs = [pair for labels in doctor.context.declared(ExporterLabels) for pair in labels.by_design]
    labelled = any(node.label(key) == value for key, value in filter(None, [*pairs, node.vendor.passthrough_label]))
    return (labelled or (node.offers_to_machines and not node.has_capacity)) and node.name not in exporters_up(doctor)


def _vendor(vendors: Sequence[Vendor], labels: Mapping[str, str], resources: Iterable[str]) -> Vendor:
    """The vendor of a node that is in no pool, by its labels and resources."""
    for vendor in vendors:
        has_resource = any(re.fullmatch(vendor.resource_pattern, resource) for resource in resources)
        if has_resource or names.state_label(vendor.present_label) in labels:
            return vendor
    return vendors[0]


def counted(count: float, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:.0f} {noun}s"


def some(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def counts(doctor: DoctorContext, query: str) -> dict[str, int]:
    """The result of a query that counts something on each node."""
    return {node: round(count) for node, count in doctor.by("node", query).items() if math.isfinite(count)}


def nodes_of(doctor: DoctorContext, query: str) -> set[str]:
    return set(doctor.by("node", f"group by (node) ({query})"))


def lasting(condition: str) -> str:
    """A query for the condition's series that are there now, and have been for LASTING_MINUTES bar a scrape gap."""
    window = f"[{LASTING_MINUTES + _GAP_MINUTES}m:1m]"
    return f"(({condition}) and count_over_time(({condition}){window}) >= {LASTING_MINUTES})"


def detail(request: Callable[[], T | None]) -> T | None:
    """The answer to a request that only sharpens a finding. Its failure must not replace that finding."""
    try:
        return request()
    except PrometheusApiError:
        return None


def exporter_discovery(doctor: DoctorContext, exporter: GpuExporter) -> Services | Pods:
    discovery = exporter.scrape_job(doctor.context).discovery
    assert isinstance(discovery, Services | Pods), "a GPU exporter runs in a pod on each node"
    return discovery


def in_namespace(doctor: DoctorContext, exporter: GpuExporter) -> str:
    """The flag that points `kubectl` at the exporter's pods."""
    return next((f"-n {namespace}" for namespace in exporter_discovery(doctor, exporter).namespaces), "-A")


def label_selector(selector: Selector) -> str:
    """The selector as the argument of `kubectl -l`."""
    terms = (
        f"{key} in ({','.join(values)})" if values[1:] else f"{key}={values[0]}" for key, values in selector.items()
    )
    return shlex.quote(",".join(terms))


def exporters_up(doctor: DoctorContext) -> dict[str, float]:
    """The value of `up` for the GPU exporter on each node that has one as a target."""
    return doctor.by("node", "max by (node) (up{$exporter})")


def reporting_nodes(doctor: DoctorContext) -> list[GpuNode]:
    """The GPU nodes that should have an exporter, and whose exporter answers."""
    up = exporters_up(doctor)
    return [node for node in gpu_nodes(doctor) if up.get(node.name) and node.allocation.has_exporter]
