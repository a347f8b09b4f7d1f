"""The latency targets and the price of a GPU-hour that a spec gives for an endpoint."""

from __future__ import annotations

from fleetgen.commands.operations.bench.steps import LatencyTargets
from fleetgen.problems import Check, RefusedError, suggest
from fleetgen.spec.fleet import Cluster, Fleet, Pool

WHICH_POOL = Check("bench/pool", "The targets are those of the serving pool's cluster, and the price is the pool's.")
NO_PRICE = Check("bench/price", "The cost of a token needs one price, and an endpoint does not say which nodes it has.")

_INFERENCE = "sources.inference"  # the key of a pack's section


def serving_pools(fleet: Fleet, name: str | None) -> list[tuple[Cluster, Pool]]:
    """The pool that `--pool` names, or without a name all that could serve the endpoint."""
    pools = {f"{cluster.name}/{pool.name}": (cluster, pool) for cluster in fleet.clusters for pool in cluster.pools}
    if name is None:
        return list(pools.values())
    found = {path: pair for path, pair in pools.items() if name in (path, pair[1].name)}
    if not found:
        raise RefusedError(WHICH_POOL(None, f"The spec has no pool `{name}`.", suggest(name, pools)))
    if len(found) > 1:
        raise RefusedError(WHICH_POOL(None, f"Several clusters have a pool `{name}`.", _choose(list(found.values()))))
    return list(found.values())


def targets_of(pools: list[tuple[Cluster, Pool]]) -> LatencyTargets:
    """The targets of `sources.inference`, or none if no cluster of these pools has that key."""
    serving = [(cluster, pool) for cluster, pool in pools if cluster.settings[_INFERENCE]]
    targets = {LatencyTargets(**cluster.settings[_INFERENCE].targets) for cluster, _ in serving}
    if len(targets) > 1:
        raise RefusedError(WHICH_POOL(None, "The spec's clusters have different latency targets.", _choose(serving)))
    return targets.pop() if targets else LatencyTargets()


def price_of(pools: list[tuple[Cluster, Pool]], moment: float) -> float:
    """The price of a GPU-hour, if there is one pool and all its nodes have the same price at that moment."""
    if len(pools) > 1:
        raise RefusedError(WHICH_POOL(None, "The spec has several pools to take the price from.", _choose(pools)))
    ((_, pool),) = pools
    rates = _rates(pool, moment)
    if len(rates) == 1 and (rate := next(iter(rates))) is not None:
        return rate
    known = sorted(rate for rate in rates if rate is not None)
    choices = " or ".join([*(f"{rate:g}" for rate in known), *(["has no price"] if None in rates else [])])
    cause = f"Today a GPU-hour of `{pool.name}` {'costs ' if known else ''}{choices}."
    raise RefusedError(NO_PRICE(pool.at, cause, "Give the price of the endpoint's GPUs with `--cost-per-gpu-hour`."))


def _rates(pool: Pool, moment: float) -> set[float | None]:
    """Each rate that a GPU of the pool may have, with None if it may have none."""
    commitments = pool.commitments_at(moment)
    rates: set[float | None] = {commitment.per_gpu_hour for commitment in commitments}
    if not pool.prices and sum(commitment.gpus for commitment in commitments) >= pool.cards:
        return rates or {None}
    for price in pool.prices:
        if moment in price.term:
            rates.add(price.per_gpu_hour)
            if not price.selector:
                return rates
    return rates | {None}


def _choose(pools: list[tuple[Cluster, Pool]]) -> str:
    names = ", ".join(f"{cluster.name}/{pool.name}" for cluster, pool in pools)
    return f"Name the pool that serves the endpoint with `--pool`: one of {names}."
