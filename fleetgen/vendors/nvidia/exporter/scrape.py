"""How Prometheus scrapes dcgm-exporter."""

from __future__ import annotations

from fleetgen.model.context import ClusterContext
from fleetgen.model.scrapes import Relabel, ScrapeJob, Services
from fleetgen.vendors.nvidia.vendor import dcgm_settings

_HOLDER_LABELS = ("namespace", "pod", "container")


def scrape_job(context: ClusterContext) -> ScrapeJob:
    exporter = dcgm_settings(context.cluster)
    selector = {key: (value,) for key, value in exporter.selector.items()}
    keeps_old_fields = exporter.keeps_fields and not exporter.scraped_elsewhere
    kept = (row.name for row in exporter.counters if row.kind != "label")
    exported = (Relabel.copy(label, f"exported_{label}") for label in _HOLDER_LABELS)
    return ScrapeJob(
        Services(selector, exporter.port, (exporter.namespace,)),
        name="dcgm-exporter",
        file="dcgm-exporter-monitor.yaml",
        sample_limit=context.sample_limit,
        keep_metrics=tuple(kept) if keeps_old_fields else (),
        metric_relabelings=tuple(exported) if exporter.exported_labels else (),
    )
