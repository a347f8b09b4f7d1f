"""What a change can break or lose once it is installed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fleetgen.commands.diff import amd_risks, nvidia_risks
from fleetgen.commands.diff.wording import first_few
from fleetgen.compiler import Compiled
from fleetgen.durations import format_duration
from fleetgen.model.storage import local_retention
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION, Retention

_BYTES = {"": 1} | {u + i: base**n for n, u in enumerate("KMGTP", 1) for i, base in (("", 1000), ("i", 1024))}


class _ObjectId(NamedTuple):
    """What makes a Kubernetes object the same one in two outputs."""

    cluster: str | None  # None for the fleet's manifests
    namespace: str
    kind: str
    name: str


def risks(old: Compiled, new: Compiled) -> Iterator[str]:
    before, after = old.plan.fleet, new.plan.fleet
    yield from _retention(RETENTION.of(before), RETENTION.of(after))
    yield from _volumes(old, new)
    yield from _names(before, after)
    clusters = {cluster.name: cluster for cluster in after.clusters}
    for cluster in before.clusters:
        if cluster.name in clusters:
            yield from _cluster(cluster, clusters[cluster.name], old, new)
        else:
            yield f"The cluster `{cluster.name}` is removed. If it is renamed, its history stays under the old name."


def objects_to_prune(old: Compiled, new: Compiled) -> Iterator[str]:
    """One line for each kind of object that leaves each folder of manifests. A removed cluster is reported whole."""
    kept, clusters = _objects(new), {cluster.name for cluster in new.plan.clusters}
    gone = defaultdict(list)
    for removed in _objects(old):
        if removed not in kept and removed.cluster in (None, *clusters):
            gone[removed.cluster or "fleet", removed.namespace, removed.kind].append(removed.name)
    if gone:
        yield (
            "`kubectl apply` leaves removed objects running, so prune or delete these. "
            "The output's README has a command that does so in the stack's namespace."
        )
    for (folder, namespace, kind), names in sorted(gone.items()):
        where = f"`{folder}`, namespace `{namespace}`" if namespace else f"`{folder}`"
        yield f"Removed from {where}: {kind} {first_few(sorted(names))}."


def _retention(old: Retention, new: Retention) -> Iterator[str]:
    if old.backend and old.backend != new.backend:
        to = f"moves to `{new.backend}`" if new.backend else "ends"
        yield f"Long-term storage in `{old.backend}` {to}. Its history is not carried over."
    for tier, was in old.kept.items():
        if 0 < (now := new.kept.get(tier, 0)) < was:
            kept = f"{tier} data is kept for {format_duration(now)}, down from {format_duration(was)}."
            yield f"{kept} What is older is deleted for good."


def _claims(data: Any, path: str = "") -> Iterator[tuple[str, str, str | None]]:
    """The place, size and storage class of each volume claim in Helm values or an object."""
    if isinstance(data, list):
        data = dict(enumerate(data))
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        if key == "resources" and isinstance(value, dict) and "storage" in (value.get("requests") or ()):
            yield path, str(value["requests"]["storage"]), data.get("storageClassName")
        else:
            yield from _claims(value, path or str(key))


def _all_claims(compiled: Compiled) -> dict[str, tuple[str, str | None]]:
    """The size and storage class of each volume claim of an output, by the words that name its owner."""
    found = {
        f"`{part}` in `{cluster}`": (size, kind)
        for (cluster, _), values in compiled.deployment.values.items()
        for part, size, kind in _claims(values)
    }
    return found | {
        f"{owner.kind} `{owner.name}` in `{owner.cluster or 'fleet'}`": (size, kind)
        for owner, data in _objects(compiled).items()
        for _, size, kind in _claims(data)
    }


def _volumes(old: Compiled, new: Compiled) -> Iterator[str]:
    after = _all_claims(new)
    for name, (size, kind) in _all_claims(old).items():
        new_size, new_kind = after.get(name, (size, kind))
        if _bytes(new_size) < _bytes(size):
            yield f"The volume of {name} would go from {size} to {new_size}, and a volume cannot shrink."
        elif _bytes(new_size) > _bytes(size):
            yield f"The volume of {name} must grow from {size} to {new_size}. Expand its existing claim by hand."
        if new_kind != kind:
            yield f"The volume of {name} changes storage class, which an existing claim cannot do."


def _bytes(quantity: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]i?)?", quantity)
    return float(match[1]) * _BYTES[match[2] or ""] if match else 0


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


def _objects(compiled: Compiled) -> dict[_ObjectId, Any]:
    return {
        _ObjectId(manifest.cluster, data["metadata"].get("namespace", ""), data["kind"], data["metadata"]["name"]): data
        for manifest in compiled.deployment.manifests
        for data in manifest.objects
    }
