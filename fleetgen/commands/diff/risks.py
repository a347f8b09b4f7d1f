"""What a change can break or lose once it is installed."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.commands.diff import amd_risks, nvidia_risks
from fleetgen.commands.diff.volumes import volume_risks
from fleetgen.compiler import Compiled
from fleetgen.durations import format_duration
from fleetgen.model.storage import local_retention
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION, Retention


def risks(old: Compiled, new: Compiled) -> Iterator[str]:
    before, after = old.plan.fleet, new.plan.fleet
    yield from _retention(RETENTION.of(before), RETENTION.of(after))
    yield from volume_risks(old, new)
    yield from _names(before, after)
    clusters = {cluster.name: cluster for cluster in after.clusters}
    for cluster in before.clusters:
        if cluster.name in clusters:
            yield from _cluster(cluster, clusters[cluster.name], old, new)
        else:
            yield f"The cluster `{cluster.name}` is removed. If it is renamed, its history stays under the old name."


def _retention(old: Retention, new: Retention) -> Iterator[str]:
    if old.backend and old.backend != new.backend:
        to = f"moves to `{new.backend}`" if new.backend else "ends"
        yield f"Long-term storage in `{old.backend}` {to}. Its history is not carried over."
    for tier, was in old.kept.items():
        if 0 < (now := new.kept.get(tier, 0)) < was:
            kept = f"{tier} data is kept for {format_duration(now)}, down from {format_duration(was)}."
            yield f"{kept} What is older is deleted for good."


def _names(old: Fleet, new: Fleet) -> Iterator[str]:
    if old.name != new.name:
        yield "The fleet's name changes, and with it every dashboard's uid: links and bookmarks break."
    if (hub := HUB.of(old)) and hub.cluster != getattr(HUB.of(new), "cluster", None):
        yield f"`{hub.cluster}` is no longer the hub. The fleet's history stays there."


def _cluster(before: Cluster, after: Cluster, old: Compiled, new: Compiled) -> Iterator[str]:
    was, now = before.stack, after.stack
    if was.mode != now.mode and not (was.kube_prometheus and now.kube_prometheus):
        yield (
            f"The stack in `{after.name}` goes from `{was.mode}` to `{now.mode}`. Its history is not carried over, and "
            "the old stack goes on scraping and paging until you uninstall it by the old output's README."
        )
    elif now.mode == "plain":
        yield from _plain_retention(before, after, old.plan.fleet, new.plan.fleet)
    elif now.managed and (was.release, was.namespace) != (now.release, now.namespace):
        yield f"The stack in `{after.name}` becomes another Helm release, whose Prometheus starts with an empty volume."
    yield from nvidia_risks.exporter_risks(before, after, old, new)
    yield from amd_risks.exporter_risks(after.name, old, new)


def _plain_retention(before: Cluster, after: Cluster, old: Fleet, new: Fleet) -> Iterator[str]:
    """The retention is a flag, which no reload changes."""
    if (was := local_retention(old, before)) != (now := local_retention(new, after)):
        flag = f"`--storage.tsdb.retention.time={format_duration(now)}`"
        lost = f" What is older, back to {format_duration(was)}, is deleted for good." if now < was else ""
        yield f"Prometheus in `{after.name}` must be restarted with {flag}.{lost}"
