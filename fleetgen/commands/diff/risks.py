"""What a change can break or lose once it is installed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fleetgen.commands.diff import nvidia_risks
from fleetgen.compiler import Compiled
from fleetgen.durations import format_duration
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION, Retention

_BYTES = {"": 1} | {u + i: base**n for n, u in enumerate("KMGTP", 1) for i, base in (("", 1000), ("i", 1024))}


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
    kept = {name for name, _, _ in _objects(new)}
    if gone := [name for name, where, _ in _objects(old) if name not in kept and where in (None, *clusters)]:
        yield f"`kubectl apply` leaves removed objects running, so prune or delete: {', '.join(gone)}."


def _retention(old: Retention, new: Retention) -> Iterator[str]:
    if old.backend and old.backend != new.backend:
        to = f"moves to `{new.backend}`" if new.backend else "ends"
        yield f"Long-term storage in `{old.backend}` {to}. Its history is not carried over."
    for tier, was in old.kept.items():
        if 0 < (now := new.kept.get(tier, 0)) < was:
            yield (
                f"{tier} data is kept for {format_duration(now)}, down from {format_duration(was)}. What is older is "
                "deleted for good."
            )


def _claims(data: Any, path: str = "") -> Iterator[tuple[str, str, str | None]]:
    """The place, size and storage class of each volume claim in Helm values or an object."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        if key == "resources" and isinstance(value, dict) and "storage" in (value.get("requests") or ()):
            yield path, str(value["requests"]["storage"]), data.get("storageClassName")
        else:
            yield from _claims(value, path or str(key))


def _all_claims(compiled: Compiled) -> dict[str, tuple[str, str | None]]:
    found = {
        f"`{part}` in `{cluster}`": (size, kind)
        for (cluster, _), values in compiled.deployment.values.items()
        for part, size, kind in _claims(values)
    }
    return found | {name: (size, kind) for name, _, data in _objects(compiled) for _, size, kind in _claims(data)}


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
    if (before.stack.release, before.stack.namespace) != (
        after.stack.release,
        after.stack.namespace,
    ) and after.stack.managed:
        yield f"The stack in `{after.name}` becomes another Helm release, whose Prometheus starts with an empty volume."
    yield from nvidia_risks.exporter_risks(before, after, old, new)


def _objects(compiled: Compiled) -> Iterator[tuple[str, str | None, Any]]:
    """Each Kubernetes object, with its name for a reader and its cluster."""
    for manifest in compiled.deployment.manifests:
        for data in manifest.objects:
            yield (
                f"{data['kind']} `{data['metadata']['name']}` in `{manifest.cluster or 'fleet'}`",
                manifest.cluster,
                data,
            )
