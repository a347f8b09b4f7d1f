"""How the install changes dcgm-exporter's series for the queries that a cluster already has."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import listed
from fleetgen.vendors.nvidia.exporter.counters_file import counters_file
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER, dcgm_fields
from fleetgen.vendors.nvidia.vendor import dcgm_settings


def series_changes(cluster: ClusterPlan) -> Iterator[str]:
    exporter = dcgm_settings(cluster.context.cluster)
    if exporter.scraped_elsewhere:
        yield (
            f'Your own scrape of the exporter stays as it is. Ours is a second one, with `job="{exporter.job}"` and no '
            "`exported_*` labels, so a query on `exported_pod` or on your own `job` keeps its answer. **A `DCGM_*` "
            f'query with neither now sees these fields twice**, and needs `job!="{exporter.job}"`: '
            f"{listed([field.name for field in dcgm_fields(cluster.scraped)])}."
        )
    else:
        yield from _replaced_scrape(cluster)
    if exporter.install != "existing":
        yield from _exporter_changes(cluster)


def _replaced_scrape(cluster: ClusterPlan) -> Iterator[str]:
    exporter = dcgm_settings(cluster.context.cluster)
    yield from _own_job(exporter.job) if cluster.context.cluster.stack.mode == "plain" else _own_monitor(cluster)
    for published, stored in cluster.scrape_of(DCGM_EXPORTER).renamed.items():
        yield f"**`{published}` is stored as `{stored}`**, another name of the same field."
    read = {field.name for field in dcgm_fields(cluster.scraped)} | cluster.scrape_of(DCGM_EXPORTER).renamed.keys()
    if exporter.install == "existing" and not exporter.keeps_fields:
        gone = [row.name for row in exporter.counters if row.name not in read and row.kind != "label"]
        yield f"**These are no longer stored:** {listed(gone)}."


def _own_job(job: str) -> Iterator[str]:
    yield (
        f'`prometheus.yml` scrapes the exporter as `job="{job}"`. **If a job of yours does too, your sums would '
        "double**: remove it, or set `exporter.scraped_elsewhere: true` and build again."
    )
    yield "On `DCGM_*` series, `namespace`, `pod` and `container` name the card's holder, and `instance` its node."


def _own_monitor(cluster: ClusterPlan) -> Iterator[str]:
    exporter = dcgm_settings(cluster.context.cluster)
    yield (
        f"The generated ServiceMonitor replaces the exporter's own, as `job=\"{exporter.job}\"`, without that one's "
        "relabelings. **If anything else scrapes the exporter into this Prometheus, sums would double**: remove it, "
        "or set `exporter.scraped_elsewhere: true` and build again."
    )
    exported = "stay" if exporter.exported_labels else "**go**"
    yield (
        f"On `DCGM_*` series, `exported_namespace`, `exported_pod` and `exported_container` {exported}. `namespace`, "
        "`pod` and `container` now name the card's holder, and no longer the exporter. `instance` is the node's name, "
        "`node` and `cluster` are new, and `service` and `endpoint` go. So each series starts anew, once."
    )


def _exporter_changes(cluster: ClusterPlan) -> Iterator[str]:
    exporter = dcgm_settings(cluster.context.cluster)
    before = [row.name for row in exporter.counters]
    after = [row.name for row in counters_file(cluster.context, cluster.scraped)]
    if gone := [name for name in before if name not in after]:
        yield f"**The exporter stops publishing** {listed(gone)}."
    else:
        yield (
            f"The {len(before)} rows of the exporter's counters stay. If it does not run with NVIDIA's default list or "
            "one in your values, name its file in `exporter.counters` and build again."
        )
    if added := [name for name in after if name not in before]:
        yield f"The exporter also publishes {listed(added)}."
    yield f"The exporter samples every {cluster.context.fleet.interval} seconds, or more often if your values say so."
    if exporter.virtual_gpus:
        yield (
            "**A shared card has series for each of its pods**, where by default it names only one, so a plain sum "
            "counts the card several times. `exporter.virtual_gpus: false` avoids that, and leaves the other pods "
            "unmeasured."
        )
    if exporter.needs_host_pids:
        yield (
            "From exporter 4.8.2, a pod's `DCGM_FI_DEV_GPU_UTIL` and `DCGM_FI_DEV_FB_USED` are then its own use and "
            "not its card's, on unshared cards too. They would read 0 without `hostPID` and `enablePodUID`, which are "
            "set."
        )
    if exporter.reports_partitioned_cards:
        yield "A MIG card has series of its own, with no pod, beside those of its instances."
    if exporter.enables_dra:
        yield "A card that a claim holds has series for each container that uses the claim, with `dra_*` labels."
    if exporter.gke_plugin:
        yield "The exporter finds a card's pod by the device's name, as GKE's device plugin needs."
