"""How Prometheus scrapes dcgm-exporter."""

from __future__ import annotations

from fleetgen.model.context import ClusterContext
from fleetgen.model.scrapes import Relabel, ScrapeJob, Services
from fleetgen.vendors.nvidia.exporter.claims import ADMIN_PODS, with_claims
from fleetgen.vendors.nvidia.vendor import dcgm_settings, nvidia_pools

_HOLDER_LABELS = ("namespace", "pod", "container")
# The copies of a card's series for admin claims lose their pod, which holds nothing. `dra_claim_name` keeps them apart.
_WITHOUT_ADMINS = tuple(Relabel.copy("pod", label, ADMIN_PODS, "") for label in ("namespace", "container", "pod"))


def scrape_job(context: ClusterContext) -> ScrapeJob:
    exporter = dcgm_settings(context.cluster)
    keeps_old_fields = exporter.keeps_fields and not exporter.scraped_elsewhere
    kept = (row.name for row in exporter.counters if row.kind != "label")
    exported = (Relabel.copy(label, f"exported_{label}") for label in _HOLDER_LABELS)
    without_admins = _WITHOUT_ADMINS if with_claims(nvidia_pools(context.cluster)) else ()
    return ScrapeJob(
        Services(exporter.selector, exporter.port, (exporter.namespace,)),
        name="dcgm-exporter",
        file="dcgm-exporter-monitor.yaml",
        sample_limit=context.sample_limit,
        keep_metrics=tuple(kept) if keeps_old_fields else (),
        metric_relabelings=(*without_admins, *(exported if exporter.exported_labels else ())),
    )
