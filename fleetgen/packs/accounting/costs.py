"""The ledger's quantities in money, and the GPUs that have no price. Each node's own price is used, never a mean."""

from __future__ import annotations

from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.spec.fleet import Pool

_PRICED = "* on (node) group_left () node:gpu_hourly_price:max"
_UNPRICED = "unless on (node) node:gpu_hourly_price:max"


def _by_team(of_pods: str) -> str:
    return (
        "sum by (team, pool) (\n"
        f"  sum by (namespace, pool) (({of_pods}) * on (node) group_left (pool) $pools)\n"
        "  * on (namespace) group_left (team) $teams\n)"
    )


def _priced_pools(context: ClusterContext) -> list[Pool]:
    return [pool for pool in context.pools if pool.priced]


def _team_cost(use: str) -> Record:
    return Record(
        f"team:gpu_{use}_cost_per_hour:sum",
        f"The hourly cost of the team's {use} GPUs. It is part of `team:gpu_cost_per_hour:sum`.",
        _by_team(f"pod:gpus_{use}:sum {_PRICED}"),
        lambda context: sum(min(context.teams, pool.units) for pool in _priced_pools(context)),
        basis="upper bound",
        rollup="sum",
    )


def _pool_cost(use: str) -> Record:
    return Record(
        f"pool:gpu_{use}_cost_per_hour:sum",
        f"The hourly cost of the pool's {use} GPUs, which no team pays.",
        f"sum by (pool) (node:gpus_{use}:sum {_PRICED})",
        lambda context: sum(bool(pool.nodes.max) for pool in _priced_pools(context)),
        rollup="sum",
    )


PACK = Pack(
    "costs",
    (
        *map(_team_cost, ("stranded", "idle", "unmeasured")),
        *map(_pool_cost, ("free", "unavailable")),
        Record(
            "team:gpus_unpriced:sum",
            "The GPUs that the team holds on nodes without a price.",
            f"{_by_team(f'pod:gpus_allocated:sum {_UNPRICED}')}\nor 0 * sum by (team, pool) (team:gpus_allocated:sum)",
            lambda context: sum(min(context.teams, pool.units) for pool in context.pools),
            basis="upper bound",
            rollup="sum",
        ),
        Record(
            "pool:gpus_unpriced:sum",
            "The pool's installed GPUs that have no price.",
            f"sum by (pool) (node:gpus_installed:sum {_UNPRICED} or 0 * node:gpus_installed:sum)",
            lambda context: sum(bool(pool.nodes.max) for pool in context.pools),
            rollup="sum",
        ),
    ),
)
