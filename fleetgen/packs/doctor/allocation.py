"""What doctor's checks of a pool's `allocation` share: the signs of KAI Scheduler, and what to change in the spec."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model.doctor import DoctorContext
from fleetgen.packs.allocation.fractions import KAI_RESERVATIONS
from fleetgen.packs.doctor.common import FINISHED, node_pools
from fleetgen.spec.allocation import DEVICE_PLUGIN, DRA, PASSTHROUGH, Allocation
from fleetgen.spec.fleet import Pool

_POD = ("node", "namespace", "pod")
RESERVATIONS = f"({KAI_RESERVATIONS} unless on (namespace, pod) {FINISHED})"


def declare(allocation: Allocation, pool: Pool | None, whole: bool = False) -> str:
    """Says how to declare the allocation for nodes of this pool, or of none.

    With `whole`, the evidence is of all the pool's nodes.
    """
    line = f"`allocation: {allocation.name}`"
    if not pool:
        return f"No pool selects their nodes: give them one, with a `selector` and {line}."
    if pool.allocation is not DEVICE_PLUGIN:
        change = f"Change `allocation: {pool.allocation.name}` to {line} in the pool `{pool.name}`"
    else:
        change = f"Add {line} to the pool `{pool.name}`"
    if allocation in (DRA, PASSTHROUGH) and not pool.own_selector:
        change += ", and give it a `selector`"
    if whole:
        return f"{change}."
    return f"{change}. If that holds for only some of its nodes, give those a pool of their own."


def undeclared(doctor: DoctorContext, allocation: Allocation, sign: str) -> Iterator[tuple[str, str, str]]:
    """The node, the `namespace/pod` and the fix for each series of a sign whose pool has another allocation.

    Once some pool declares the allocation, a node in no pool is a finding of the layer `spec` or `inventory`.
    """
    pools, rows = node_pools(doctor), doctor.ask(f"group by ($pod) ({sign})")
    for node, namespace, pod in sorted(tuple(row.labels.get(key, "") for key in _POD) for row in rows):
        pool = pools.get(node)
        if pool.allocation is not allocation if pool else not doctor.context.pools_by(allocation):
            yield node, f"{namespace}/{pod}", declare(allocation, pool)
