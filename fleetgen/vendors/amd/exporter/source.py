"""Declares AMD's device-metrics-exporter as a source of metrics, and how Prometheus scrapes it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from fleetgen.model.context import ClusterContext
from fleetgen.model.exporters import EXPORTER, GpuExporter
from fleetgen.model.metrics import Kind, Metric
from fleetgen.model.scrapes import Relabel, ScrapeJob, Services
from fleetgen.vendors.amd.exporter.series import Reach
from fleetgen.vendors.amd.exporter.simulation import Reading, samples
from fleetgen.vendors.amd.vendor import AMD, amd_pools, amd_settings

# The labels that the exporter adds only if its configuration lists them. The rules also work without them.
EXTRA_LABELS = ("card_series", "driver_version", "vbios_version")
# The `clock_type` of a compute die's clock, and its spelling before v1.4.2.
COMPUTE_CLOCKS = ("system", "GPU_CLOCK_TYPE_SYSTEM")

_EXAMPLE_PREFIX = "amd_"  # AMD's example configuration sets it, and without a configuration there is none
_HOLDER_LABELS = ("namespace", "pod", "container")
_LABELS = (
    *("hostname", "gpu_id", "serial_number", "card_model", "deployment_mode"),
    *("gpu_partition_id", "gpu_compute_partition_type", "gpu_memory_partition_type"),
    *EXTRA_LABELS,
    *_HOLDER_LABELS,
)
_MAX_PARTITIONS, _MAX_CARDS = 8, 16


def amd_metric(
    name: str,
    doc: str,
    reach: Reach,
    reading: Reading,
    *,
    kind: Kind = "gauge",
    index_label: str = "",
    fixed: Mapping[str, str] | None = None,
    starts_at: float = 0,
) -> Metric:
    """Declares a metric by its name without a prefix. The exporter types each as a gauge, even one that counts up."""
    labels = (*_LABELS, *filter(None, [index_label]), *(fixed or ()))
    simulate = partial(samples, reach, reading, index_label, fixed or {})
    return Metric(name, AMD_EXPORTER, labels, reach.series, simulate, kind, "upper bound", doc=doc, starts_at=starts_at)


def _scrape_job(context: ClusterContext) -> ScrapeJob:
    settings = amd_settings(context.cluster)
    selector = {key: (value,) for key, value in settings.selector.items()}
    return ScrapeJob(
        Services(selector, settings.port, (settings.namespace,)),
        name="amd-exporter",
        sample_limit=context.sample_limit,
        prefixes=tuple(filter(None, dict.fromkeys((settings.prefix, _EXAMPLE_PREFIX)))),
        keep_labels={"clock_type": COMPUTE_CLOCKS},
        metric_relabelings=(
            # Only a card's first partition has a power sensor. The others may read 0.
            Relabel("drop", ("__name__", "gpu_partition_id"), regex="gpu_(power_usage|package_power);[1-7]"),
            # Exporter v1.4.2 always sets this label, which would start new series with each process on a device.
            Relabel("labeldrop", regex="kfd_process_id"),
        ),
    )


class _AmdExporter(GpuExporter):
    def sample_limit(self, context: ClusterContext) -> int:
        """Twice what the largest node could need, if its cards were all partitioned and each part had every metric."""
        metrics = [metric for metric in context.declared(Metric) if metric.source is self]
        cards = max(pool.gpus_per_node.max for pool in amd_pools(context.cluster))
        return 2 * len(metrics) * max(cards, _MAX_CARDS) * _MAX_PARTITIONS


AMD_EXPORTER = _AmdExporter(
    EXPORTER,
    lambda context: amd_settings(context.cluster).job,
    per_node=True,
    scrape=_scrape_job,
    core=True,
    holder_labels=_HOLDER_LABELS,
    vendor=AMD,
    title="device-metrics-exporter",
    never_reports="SM activity, power limit or link state",
    default_metric="gpu_used_vram",
)
