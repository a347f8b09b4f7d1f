"""Builds a Fleet from a spec's validated values."""

from __future__ import annotations

from typing import cast

from fleetgen.durations import MINUTE
from fleetgen.load import values as spec_files
from fleetgen.load.catalogue import Catalogue
from fleetgen.load.pools import resolve_pools
from fleetgen.load.settings import resolve_sections
from fleetgen.load.teams import resolve_teams
from fleetgen.load.values import raw_values
from fleetgen.problems import Check
from fleetgen.spec.fleet import LEAN, Cluster, Fleet, Pool
from fleetgen.spec.keys import Sections
from fleetgen.spec.kubernetes_names import check_release
from fleetgen.spec.sections.alloy import ALLOY_CHART, ALLOY_INTERVAL, ALLOY_SELECTORS, check_alloy_keys
from fleetgen.spec.sections.plain import check_plain_keys
from fleetgen.spec.stack import SELECTORS, STACK_CHART, Stack
from fleetgen.spec.value import Value
from fleetgen.vendors import all_vendors

NOT_EXISTING = Check(
    "stack/no-effect", "A managed stack's Prometheus URL is derived from its release name, and `alloy` has none."
)
NO_POOL = Check(
    "spec/unused-vendor-key",
    "A vendor's keys describe its exporter, which runs only in a cluster that has a pool for it.",
    warning=True,
)
SAME_FOLDER = Check("spec/same-folder", "Each cluster has an output folder, and some file systems ignore case.")


def resolve(spec: Value, included: list[Value], sections: Sections) -> Fleet:
    # A spec's own rules and its remote store may name one vendor's metrics, and its limits suit that vendor's series.
    cautious = bool(spec["custom"] or spec["budgets"] or spec["retention"]["remote_write"])
    catalogue = Catalogue(all_vendors(), spec["models"], cautious)
    clusters = tuple(_cluster(name, value, catalogue, sections) for name, value in spec["clusters"].items())
    folders: dict[str, str] = {}
    for name, value in spec["clusters"].items():
        check_plain_keys(value["stack"], spec["retention"])
        if folders.setdefault(name.lower(), name) != name:
            value.report(SAME_FOLDER, f"`{name}` differs from another cluster only in case", "Rename it.", key=True)
    return Fleet(
        name=spec["name"].scalar,
        clusters=clusters,
        teams=resolve_teams(spec, included, sections),
        team_label=spec["team_label"].scalar,
        models=catalogue.models,
        interval=_interval(spec["collection"], clusters),
        detail=cast(str, spec["collection"]["detail"].scalar),
        detail_at=spec["collection"]["detail"].at,
        settings=resolve_sections(spec, sections, "fleet"),
        at=spec.at,
    )


def _interval(collection: Value, clusters: tuple[Cluster, ...]) -> int:
    """The fleet's one interval. Its default is longer for a lean fleet, and for a store that bills by the point."""
    if not (given := collection["interval"]):
        if any(cluster.stack.mode == "alloy" for cluster in clusters):
            return ALLOY_INTERVAL
        if collection["detail"].scalar == LEAN:
            return MINUTE
    return cast(int, given.scalar)


def _cluster(name: str, value: Value, catalogue: Catalogue, sections: Sections) -> Cluster:
    pools = resolve_pools(value["pools"], catalogue, sections)
    stack = _stack(value["stack"])
    if not value["pools"].flawed:
        _warn_of_unused_vendor_keys(value, pools)
    vendors = {
        vendor: vendor.resolve(value, vendor_pools, stack, spec_files)
        for vendor in all_vendors()
        if (vendor_pools := tuple(pool for pool in pools if pool.vendor is vendor))
    }
    return Cluster(name, stack, pools, vendors, resolve_sections(value, sections, "cluster"), value.key_at)


def _warn_of_unused_vendor_keys(cluster: Value, pools: tuple[Pool, ...]) -> None:
    exporting = dict.fromkeys(pool.vendor for pool in pools if pool.allocation.has_exporter)
    instead = " or ".join(f"`{key}`" for vendor in exporting for key in vendor.cluster_keys())
    fix = f"Remove it, or move its settings to {instead}." if instead else "Remove it."
    for vendor in (vendor for vendor in all_vendors() if vendor not in exporting):
        for key in (key for key in vendor.cluster_keys() if cluster[key]):
            cause = f"`{key}` has no effect, since no pool of this cluster runs {vendor.title}'s exporter"
            cluster[key].report(NO_POOL, cause, fix, key=True)


def _stack(value: Value) -> Stack:
    check_alloy_keys(value)
    alloy = value["mode"].scalar == "alloy"
    release = ALLOY_CHART if alloy and not value["release"] else value["release"].scalar
    raw = raw_values(value, ALLOY_CHART if alloy else STACK_CHART)
    managed = value["mode"].scalar == "managed"
    if not value["mode"].flawed:
        check_release(value["release"], managed or alloy)
    if value["prometheus_url"] and (managed or alloy) and not value["mode"].flawed:
        cause = (
            "`prometheus_url` applies only to an existing stack" if managed else "an `alloy` cluster has no Prometheus"
        )
        fix = "Remove it, or set `stack.mode: existing`." if managed else "Remove it."
        value["prometheus_url"].report(NOT_EXISTING, cause, fix, key=True)
    selector_labels = {
        key: str(label.scalar)
        for path in (ALLOY_SELECTORS if alloy else (f"{path}Selector.matchLabels" for path in SELECTORS.values()))
        for labels in raw.find(path)
        for key, label in labels.items()
        if label.scalar is not None and "{{" not in str(label.scalar)
    }
    return Stack(
        mode=value["mode"].scalar,
        release=release,
        namespace=value["namespace"].scalar,
        labels=value["labels"].data or {"release": release} | selector_labels,
        raw=raw,
        own_url=value["prometheus_url"].scalar,
        at=value["mode"].at,
    )
