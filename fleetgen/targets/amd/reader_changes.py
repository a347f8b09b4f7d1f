"""How the install changes the series of AMD's exporter for the queries that a cluster already has."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import listed
from fleetgen.vendors.amd.exporter.config_reader import setting
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER, EXTRA_LABELS
from fleetgen.vendors.amd.vendor import amd_settings


def series_changes(cluster: ClusterPlan) -> Iterator[str]:
    exporter = amd_settings(cluster.context.cluster)
    read = sorted(metric.name for metric in cluster.scraped if metric.source is AMD_EXPORTER)
    yield (
        f'Any scrape of AMD\'s exporter that you have stays as it is. Ours is another, with `job="{exporter.job}"`, '
        "and stores names without a prefix. **If yours does too, a query that names no `job` sees these twice**, and "
        f'needs `job!="{exporter.job}"`: {listed(read)}.'
    )
    theirs = {label.lower() for label in setting(exporter.config, "GPUConfig", "Labels") or ()}
    added = [label.lower() for label in EXTRA_LABELS if label.lower() not in theirs]
    if exporter.install == "operator" and added:
        yield f"AMD's exporter keeps its fields. Their series gain {listed(added)}, and so start anew, once."
