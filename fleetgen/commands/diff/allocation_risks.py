"""What a change of a pool's vendor, `allocation` or `partitions` does to its figures, and to a cluster's objects."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.commands.diff.wording import code
from fleetgen.compiler import Compiled
from fleetgen.model.dra_exporter import NAME
from fleetgen.spec.allocation import DEVICE_PLUGIN, DRA, HAMI, KAI, PASSTHROUGH
from fleetgen.spec.fleet import Cluster, Pool

_HELD = {  # what `gpus_allocated` means under each allocation
    DEVICE_PLUGIN: "pods hold the cards, instances or replicas that they request",
    DRA: "ResourceClaims hold the cards, and pods' requests are not counted",
    HAMI: "a pod holds its share of a card's cores or memory",
    KAI: "a fraction goes to its pod's team, and not to the reservation",
    PASSTHROUGH: "no card is free or measured, and a missing exporter does not page",
}


def allocation_risks(old: Compiled, new: Compiled) -> Iterator[str]:
    before = {cluster.name: cluster for cluster in old.plan.fleet.clusters}
    for cluster in new.plan.fleet.clusters:
        if earlier := before.get(cluster.name):
            pools = {pool.name: pool for pool in earlier.pools}
            for pool in cluster.pools:
                if pool.name in pools:
                    yield from _pool(code(f"{cluster.name}/{pool.name}"), pools[pool.name], pool)
            yield from _dra_exporter(earlier, cluster)
            yield from _new_rights(cluster.name, old, new)


def _pool(name: str, was: Pool, now: Pool) -> Iterator[str]:
    if was.vendor is not now.vendor:
        yield (
            f"{name} goes from {was.vendor.title}'s cards to {now.vendor.title}'s. Another exporter measures them, so "
            "its busy and stranded figures do not compare with its history, and other hardware alerts apply."
        )
    if was.allocation is not now.allocation:
        yield (
            f"{name} is counted under {now.allocation.title}: {_HELD[now.allocation]}. Apply this when its nodes "
            "change, since its held, free and cost figures are wrong while the two differ. History is not recounted."
        )
    if was.partitions != now.partitions:
        yield (
            f"One device of {name} is {_share(now)}, and was {_share(was)}. That sizes the budget, and sets a pod's "
            "bill where neither the exporter nor the node shows the partitions. fleetgen does not repartition cards."
        )


def _share(pool: Pool) -> str:
    return f"1/{pool.partitions} of a card" if pool.partitions > 1 else "a whole card"


def _dra_exporter(before: Cluster, after: Cluster) -> Iterator[str]:
    was, now = (any(pool.allocation is DRA for pool in cluster.pools) for cluster in (before, after))
    if now and not was:
        yield (
            f"`{after.name}` gets the DRA exporter, the Deployment `{NAME}` in `{after.stack.namespace}`. It needs "
            "Kubernetes 1.34 or later, and the `dra` pools have no held or free figures until it runs."
        )
    elif was and not now:
        yield f"`{after.name}` loses the DRA exporter, so cards that ResourceClaims still hold are no longer billed."


def _new_rights(cluster: str, old: Compiled, new: Compiled) -> Iterator[str]:
    """Whoever applies the manifests may have rights in namespaces only. `objects_to_prune` lists those that go."""
    was, now = (
        {
            f"{data['kind'].lower()}/{data['metadata']['name']}"
            for manifest in side.deployment.manifests
            for data in manifest.objects
            if manifest.cluster == cluster and data["kind"] in ("ClusterRole", "ClusterRoleBinding")
        }
        for side in (old, new)
    )
    if added := sorted(now - was):
        yield f"Applying `{cluster}` now needs the right to create {', '.join(map(code, added))}, in no namespace."
