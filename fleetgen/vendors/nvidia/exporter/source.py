"""Declares dcgm-exporter as a source of metrics, and a DCGM field as one of its metrics."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from fleetgen.model.context import ClusterContext
from fleetgen.model.exporters import EXPORTER, GpuExporter
from fleetgen.model.metrics import Kind, Metric
from fleetgen.model.queries import CARD
from fleetgen.model.simulation import Sample, SimDevice
from fleetgen.spec.fleet import Cluster
from fleetgen.vendors.nvidia.exporter.counters import DRIVER, VBIOS
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.scrape import scrape_job
from fleetgen.vendors.nvidia.exporter.series import field_series
from fleetgen.vendors.nvidia.exporter.simulation import samples
from fleetgen.vendors.nvidia.exporter.versions import KNOWN
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings, nvidia_pools

_HOLDER_LABELS = ("namespace", "pod", "container", "vgpu")
# The host label is not among them, because its case differs between versions.
_FIELD_LABELS = (
    *(*CARD, "modelName", "device", "pci_bus_id", "GPU_I_ID", "GPU_I_PROFILE"),
    *(DRIVER.name, VBIOS.name, *_HOLDER_LABELS),
)
_MAX_INSTANCES, _MAX_CARDS = 8, 16


def dcgm_field(
    name: str,
    doc: str,
    simulate: Callable[[SimDevice], float | Iterable[Sample]] = lambda device: 0,
    kind: Kind = "gauge",
    labels: tuple[str, ...] = (),
    starts_at: float = 0,
) -> Metric:
    """Declares a DCGM field. Reading it puts it in the counters file, with `doc` as its help text."""
    return Metric(
        name,
        DCGM_EXPORTER,
        (*_FIELD_LABELS, *labels),
        lambda context: field_series(context, name),
        partial(samples, fields()[name], simulate),
        kind,
        "upper bound",
        doc=doc,
        starts_at=starts_at,
    )


def dcgm_fields(metrics: Iterable[Metric]) -> list[Metric]:
    """The metrics among these that are DCGM fields."""
    return [metric for metric in metrics if metric.source is DCGM_EXPORTER]


class _DcgmExporter(GpuExporter):
    def catalogue(self) -> Collection[str]:
        return fields().keys()

    def metric(self, name: str, doc: str, kind: Kind = "gauge", labels: tuple[str, ...] = ()) -> Metric:
        return dcgm_field(name, doc, kind=kind, labels=labels)

    def is_rate(self, name: str) -> bool:
        return fields()[name].is_rate

    def published_as(self, context: ClusterContext, metric: Metric) -> str | None:
        """The field's name in this cluster. Most fields have two, and the user's counters file may use the other."""
        exporter, field = dcgm_settings(context.cluster), fields()[metric.name]
        if not exporter.reports(field):
            return None
        return row.name if (row := exporter.row(field)) else metric.name

    def sample_limit(self, context: ClusterContext) -> int:
        """One sample over the limit discards the whole scrape, so the limit is twice what the largest node could need.

        That may be a node that no pool declares, or one whose cards are all partitioned at run time.
        """
        field_count = len(dcgm_fields(context.declared(Metric))) + len(dcgm_settings(context.cluster).old_fields)
        replicas = max(pool.gpus_per_node.max * pool.replicas for pool in nvidia_pools(context.cluster))
        return 2 * field_count * max(replicas, _MAX_CARDS) * _MAX_INSTANCES

    def kept_for_others(self, context: ClusterContext, read: Sequence[Metric]) -> list[Metric]:
        exporter = dcgm_settings(context.cluster)
        if exporter.scraped_elsewhere:
            return []
        read_fields = [fields()[metric.name] for metric in dcgm_fields(read)]
        old = (row for row in exporter.old_fields if not any(map(row.stands_for, read_fields)))
        return [dcgm_field(row.name, row.help, kind="counter" if row.kind == "counter" else "gauge") for row in old]

    def series_scraped_elsewhere(self, context: ClusterContext, read: Sequence[Metric]) -> int:
        exporter = dcgm_settings(context.cluster)
        if not exporter.scraped_elsewhere:
            return 0
        published = {row.name for row in exporter.old_fields}
        if exporter.install != "existing":
            published.update(metric.name for metric in dcgm_fields(read))
        return sum(field_series(context, name) for name in published)

    def names_every_holder(self, context: ClusterContext) -> bool:
        return dcgm_settings(context.cluster).virtual_gpus

    def hides_free_cards(self, context: ClusterContext) -> bool:
        return dcgm_settings(context.cluster).hides_free_cards

    def at_newest_version(self, cluster: Cluster) -> Cluster:
        newest = replace(dcgm_settings(cluster), versions=KNOWN[-1:], reports_partitioned_cards=True)
        return replace(cluster, vendors={**cluster.vendors, NVIDIA: newest})


DCGM_EXPORTER = _DcgmExporter(
    EXPORTER,
    lambda context: dcgm_settings(context.cluster).job,
    per_node=True,
    scrape=scrape_job,
    core=True,
    holder_labels=_HOLDER_LABELS,
    unread_labels=2,  # the host's name and the pod's uid, which no query may read
    later_labels=(VBIOS.name,),
    vendor=NVIDIA,
    title="dcgm-exporter",
    metric_prefix="DCGM_",
    default_metric="DCGM_FI_DEV_POWER_USAGE",
    later_metrics=(
        "DCGM_FI_DEV_DEC_UTIL",
        "DCGM_FI_DEV_ENC_UTIL",
        "DCGM_FI_DEV_MEMORY_TEMP",
        "DCGM_FI_DEV_RETIRED_PENDING",
    ),
)
