"""What stays in a cluster after it has left the output: objects, Helm releases, and Thanos' compactor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fleetgen import names
from fleetgen.commands.diff.wording import first_few, listed
from fleetgen.compiler import Compiled
from fleetgen.model.storage import hub_clusters
from fleetgen.targets.artifacts import manifest_owners

_COMPACTOR = names.object_name("thanos-compact")
_CLUSTER_WIDE = ("ClusterRole", "ClusterRoleBinding")


class _ObjectId(NamedTuple):
    """What makes a Kubernetes object the same one in two outputs."""

    cluster: str
    namespace: str  # empty if its kind has none
    kind: str
    name: str


def leftovers(old: Compiled, new: Compiled) -> Iterator[str]:
    """The lines on what must be deleted. A removed cluster is reported whole, by `risks`."""
    before, after = _objects(old), _objects(new)
    yield from _second_compactor(before, after)
    yield from _releases(old, new)
    clusters, hubs = {c.name: c for c in new.plan.fleet.clusters}, {c.name for c in hub_clusters(new.plan.fleet)}
    gone: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    unpruned = set()
    for removed, owner in before.items():
        if removed in after or not (cluster := clusters.get(removed.cluster)):
            continue
        folder = f"`{owner}`" if owner else "`fleet`" if cluster.name in hubs else f"`fleet` in `{cluster.name}`"
        gone[group := (folder, removed.namespace, removed.kind)].add(removed.name)
        if not cluster.stack.kube_prometheus or removed.namespace not in ("", cluster.stack.namespace):
            unpruned.add(group)
    if gone:
        yield (
            "`kubectl apply` leaves removed objects running, so prune or delete these. "
            "The output's README has a command that does so in the stack's namespace."
        )
    for (folder, namespace, kind), found in sorted(gone.items()):
        where = f"{folder}, namespace `{namespace}`" if namespace else folder
        # What the README's command does not reach is named in full.
        named = listed(sorted(found)) if (folder, namespace, kind) in unpruned else first_few(sorted(found))
        yield f"Removed from {where}: {kind} {named}."


def _objects(compiled: Compiled) -> dict[_ObjectId, str | None]:
    """Each object in each cluster that it is applied in, with the cluster whose folder has it, or None for `fleet/`."""
    fleet, found = compiled.plan.fleet, {}
    for cluster in fleet.clusters:
        owners = manifest_owners(fleet, cluster)
        for manifest in (manifest for manifest in compiled.deployment.manifests if manifest.cluster in owners):
            for data in manifest.objects:
                kind, metadata = data["kind"], data["metadata"]
                namespace = "" if kind in _CLUSTER_WIDE else metadata.get("namespace", cluster.stack.namespace)
                found[_ObjectId(cluster.name, namespace, kind, metadata["name"])] = manifest.cluster
    return found


def _second_compactor(before: dict[_ObjectId, str | None], after: dict[_ObjectId, str | None]) -> Iterator[str]:
    was, now = ({o for o in side if (o.kind, o.name) == ("StatefulSet", _COMPACTOR)} for side in (before, after))
    if now - was:
        for old in sorted(was - now):
            yield (
                f"Thanos' compactor moves, and two would damage the bucket. Before the apply, run this in "
                f"`{old.cluster}`: `kubectl delete statefulset {_COMPACTOR} --cascade=foreground "
                f"--namespace {old.namespace}`."
            )


def _releases(old: Compiled, new: Compiled) -> Iterator[str]:
    for cluster in new.plan.clusters:
        kept = {(release.name, release.namespace) for release in new.deployment.releases(cluster.name)}
        for release in old.deployment.releases(cluster.name):
            if not release.existing and (release.name, release.namespace) not in kept:
                line = f"A Helm release leaves the output of `{cluster.name}`, and runs on until `{release.undo()}`."
                yield line + (
                    " That also removes all else that the chart runs." if release.chart.uninstall_warning else ""
                )
