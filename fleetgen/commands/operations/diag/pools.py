"""Finds the pool of the node that is to be checked."""

from __future__ import annotations

from collections.abc import Mapping

from fleetgen.problems import Check, RefusedError, suggest
from fleetgen.spec.fleet import Cluster, Pool

NO_POOL = Check("diag/no-pool", "A node's pool says which cards it should have.")


def pool_of(cluster: Cluster, name: str | None, labels: Mapping[str, str] | None) -> Pool:
    """The pool of this name; or else the first that selects the node's labels; or without those, the only one."""
    pools = {pool.name: pool for pool in cluster.pools}
    if name:
        if name not in pools:
            raise RefusedError(NO_POOL(None, f"Cluster {cluster.name} has no pool `{name}`.", suggest(name, pools)))
        return pools[name]
    if labels is None:
        found = cluster.pools if len(pools) == 1 else ()
        cause = f"Cluster {cluster.name} has several pools."
    else:
        found = tuple(p for p in cluster.pools if all(labels.get(key) in values for key, values in p.selector.items()))
        cause = f"No pool of cluster {cluster.name} selects the node, as may happen when it has lost its driver."
    if not found:
        raise RefusedError(NO_POOL(None, cause, f"Give --pool with one of: {', '.join(pools)}."))
    return found[0]
