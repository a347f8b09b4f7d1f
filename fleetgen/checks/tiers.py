"""Refuses tiers and hubs that would install without complaint and then lose data."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import DAY, format_duration
from fleetgen.model.storage import hub_clusters, stores
from fleetgen.plan.model import Plan
from fleetgen.plan.rollups import kept_records
from fleetgen.problems import Check, Problem, suggest
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import BACKEND_KEYS, RETENTION, Retention

OUT_OF_ORDER = Check("retention/order", "A coarser tier that ends before a finer one holds nothing of use.")
NEVER_DOWNSAMPLED = Check(
    "retention/downsampling", "Thanos makes each tier from large blocks of the one before, which must live long enough."
)
TWO_COMPACTORS = Check("retention/compactors", "Two Thanos compactors on one bucket damage its blocks.")
POD_ROLLUP = Check("retention/pod-rollup", "A long tier that kept `pod` would index every pod that ever ran.")
NOT_COLLECTED = Check("retention/unknown-metric", "A metric that is not in the plan can be neither sent nor budgeted.")
NO_URL = Check("hub/url", "A cluster cannot reach a Service in another cluster.")
NO_ALERTMANAGER = Check(
    "hub/no-alertmanager", "The fleet's alerts are sent to the Alertmanager of the hub's stack.", warning=True
)

# By tier: its least retention, the tier that Thanos downsamples it to, and the span that its blocks need for that.
_THANOS_LEAST = {"raw": (3 * DAY, "5m", "40 hours"), "5m": (21 * DAY, "1h", "10 days")}


def problems(plan: Plan) -> Iterator[Problem]:
    retention = RETENTION.of(plan.fleet)
    yield from _hub(plan.fleet, retention)
    if not retention.backend:
        return
    yield from _lengths(retention)
    for rule_set in (*plan.clusters, plan.hub):
        for record in kept_records(rule_set.groups):
            if "pod" in rule_set.metrics[record.name].labels:
                cause = f"{record.name} is to be kept in the long tiers, and has a `pod` label"
                yield POD_ROLLUP(record.at, cause, "Sum it by namespace or team, and keep that.")
    if not retention.datasource and not all(store.url for store in stores(plan.fleet)):
        fix = "Add `datasource`, the uid that Grafana knows the store by, or `query_url`."
        yield BACKEND_KEYS(retention.at, "nothing says where dashboards can read the store", fix)
    if not retention.remote:
        return
    for name, at in retention.remote.also.items():
        if not any(name in cluster.metrics for cluster in plan.clusters):
            fix = suggest(name, plan.hub.metrics, "Declare it under `custom.metrics`.")
            yield NOT_COLLECTED(at, f"{name} is to be sent, and nothing collects or records it", fix)


def _lengths(retention: Retention) -> Iterator[Problem]:
    kept, at = retention.kept, retention.kept_at
    for finer, coarser in (("raw", "5m"), ("5m", "1h")):
        if kept[coarser] < kept[finer]:
            cause = (
                f"`{coarser}` is kept for {format_duration(kept[coarser])}, and the finer `{finer}` for "
                f"{format_duration(kept[finer])}"
            )
            yield OUT_OF_ORDER(at.get(coarser) or at.get(finer), cause, f"Keep `{coarser}` at least as long.")
    if retention.backend != "thanos":
        return
    for tier, (least, downsampled, span) in _THANOS_LEAST.items():
        if kept[tier] < least:
            cause = (
                f"Thanos downsamples to {downsampled} only `{tier}` blocks that span {span} or more. "
                f"With `{tier}` kept for {format_duration(kept[tier])}, some or all are deleted before they grow that "
                f"large, and are lost to {downsampled}"
            )
            yield NEVER_DOWNSAMPLED(at.get(tier), cause, f"Keep `{tier}` for {format_duration(least)} or more.")


def _hub(fleet: Fleet, retention: Retention) -> Iterator[Problem]:
    hub, several = HUB.of(fleet), len(fleet.clusters) > 1
    if not hub:
        if several and retention.backend == "thanos":
            cause = "without a hub, each cluster would run a compactor of its own on the bucket"
            yield TWO_COMPACTORS(retention.at, cause, "Add `hub: {cluster: ..., url: ...}`.")
        return
    if not hub.url and (hub.ingress or (several and stores(fleet).tier_servers)):
        cause = "nothing says where the other clusters reach the hub's tier servers"
        yield NO_URL(hub.at, cause, "Add `url`, such as `https://metrics.example.com`.")
    stack = hub_clusters(fleet)[0].stack
    evaluates = stores(fleet).live.server or retention.backend == "thanos"
    if evaluates and (enabled := stack.raw.last("alertmanager.enabled")) and enabled.scalar is False:
        cause = "your values switch the hub's Alertmanager off, so nobody may hear of a silent cluster"
        yield NO_ALERTMANAGER(enabled.at, cause, f"Switch it on, or run an Alertmanager object in `{stack.namespace}`.")
